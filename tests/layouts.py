"""Synthetic speech and effects, arranged in channels and encoded in containers."""

import av
import numpy as np
import soxr
from conftest import read_clip

RATE = 8000
_LEVEL = 0.02


def set_level(samples, level_db=0):
    return (samples * _LEVEL / samples.std() * 10 ** (level_db / 20)).astype(np.float32)


def read_speech(language, seconds=7):
    clips = [read_clip(f"{language}-00{index}") for index in range(3)]
    return set_level(np.concatenate(clips)[: seconds * RATE])


GERMAN, ENGLISH, SPANISH = map(read_speech, ["de", "en", "es"])
SILENCE = np.zeros_like(GERMAN)


def generate_noise(level_db, seed=0, size=SILENCE.size):
    return set_level(np.random.default_rng(seed).standard_normal(size), level_db)


def generate_bass(level_db):
    time = np.arange(SILENCE.size) / RATE
    return set_level(np.sin(2 * np.pi * 45 * time) + np.sin(2 * np.pi * 70 * time), level_db)


def generate_music(level_db, seed):
    """Decaying harmonic notes."""
    time = np.arange(RATE // 4) / RATE
    pitches = 220 * 2 ** (np.random.default_rng(seed).integers(0, 13, SILENCE.size // time.size) / 12)
    notes = sum(np.sin(2 * np.pi * harmonic * np.outer(pitches, time)) / harmonic for harmonic in range(1, 6))
    return set_level((notes * np.exp(-6 * time)).ravel(), level_db)


def delay_samples(samples, seconds):
    return np.pad(samples, (round(seconds * RATE), 0))[: len(samples)]


def add_reverberation(samples, seed):
    """A room with an RT60 of 0.4 s, in which the reverberation is 5 dB above the direct sound."""
    time = np.arange(round(0.4 * RATE)) / RATE
    response = np.random.default_rng(seed).standard_normal(time.size) * 10 ** (-3 * time / 0.4)
    response *= 10 ** (5 / 20) / np.linalg.norm(response)
    response[0] = 1
    size = len(samples) + time.size
    return set_level(np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size))[: len(samples)])


def encode_tracks(path, tracks, codec="pcm_s16le", layout="mono", rate=RATE, tags=None):
    """Write a track for each list of channels, which are in the order of `layout`."""
    with av.open(path, "w") as container:
        streams = [container.add_stream(codec, rate, layout=layout) for _ in tracks]
        for stream, tag in zip(streams, tags or [], strict=False):
            stream.metadata["language"] = tag
        for stream, channels in zip(streams, tracks, strict=True):
            samples = soxr.resample(np.column_stack(channels).astype(np.float32), RATE, rate)
            frame = av.AudioFrame.from_ndarray(
                (samples * 32767).astype(np.int16).reshape(1, -1), "s16", layout
            )
            frame.rate, frame.pts = rate, 0
            container.mux(stream.encode(frame) + stream.encode(None))
    return path
