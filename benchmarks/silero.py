"""Silero VAD as a peer, with its default settings. speech_detector.py runs this in Silero's own environment:

python -m venv DIR && DIR/bin/pip install silero-vad onnxruntime
"""

import json
import sys
from time import process_time

import numpy as np
import silero_vad
import torch

RATE = 16000


def main(task: str, clips_file: str) -> object:
    with np.load(clips_file) as file:
        clips = list(file.values())
    sequence = silero_vad.load_silero_vad(sequence=True)
    if task == "spans":
        timestamps = (silero_vad.get_speech_timestamps_sequence(x, sequence) for x in clips)
        return [[[span["start"] / RATE, span["end"] / RATE] for span in spans] for spans in timestamps]
    default, onnx = silero_vad.load_silero_vad(), silero_vad.load_silero_vad(onnx=True)
    detectors = {
        "its default": lambda x: silero_vad.get_speech_timestamps(torch.from_numpy(x), default),
        "`onnx=True`": lambda x: silero_vad.get_speech_timestamps(torch.from_numpy(x), onnx),
        "`sequence=True`": lambda x: silero_vad.get_speech_timestamps_sequence(x, sequence),
    }
    seconds = {}
    for name, detect in detectors.items():
        detect(clips[0])
        started = process_time()
        for x in clips:
            detect(x)
        seconds[name] = process_time() - started
    return seconds


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
