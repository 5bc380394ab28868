"""faster-whisper's `detect_language`, in int8 on one thread: a JSON line a file, with its CPU seconds.

Run it with the Python of an environment that has faster-whisper and soundfile:

    python faster_whisper_peer.py CONVERTED_MODEL FILE ...      # 16 kHz, mono
"""

import json
import sys
from time import process_time

if __name__ == "__main__":
    for name in ("torch", "transformers"):  # only its converter needs them, and they would slow its start
        sys.modules[name] = None
    import soundfile
    from faster_whisper import WhisperModel

    whisper = WhisperModel(sys.argv[1], "cpu", compute_type="int8", cpu_threads=1)
    for path in sys.argv[2:]:
        started = process_time()
        ranked = whisper.detect_language(soundfile.read(path, dtype="float32")[0])[2]
        print(json.dumps({"path": path, "probabilities": dict(ranked), "seconds": process_time() - started}))
