"""The recordings that sources.toml and the user's tables name, as 8 kHz samples."""

import random
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

RATE = 8000
SOURCES = tomllib.loads(Path(__file__).with_name("sources.toml").read_text("utf-8"))


def list_files(packages: Path, category: str, split: str = "train") -> list[Path]:
    """List the files of one category and split. `packages` has a directory per unpacked package."""
    selected = []
    for package, source in SOURCES[category].items():
        if source.get("use", "train") != split:
            continue
        directory, exclude_pattern = packages / package, re.compile(source.get("without", "^$"))
        paths = sorted(path for pattern in source["files"] for path in directory.glob(pattern))
        paths = [
            p
            for p in paths
            if not p.is_symlink() and not exclude_pattern.search(str(p.relative_to(directory)))
        ]
        if not paths:
            raise SystemExit(f"{directory} has no {' or '.join(source['files'])}. Unpack the package there.")
        selected += random.Random(0).sample(paths, min(source.get("most", len(paths)), len(paths)))
    return selected


def iter_excerpts(
    path: Path, seconds: float = 20, max_excerpts: int = 1, rate: int = RATE
) -> Iterator[np.ndarray]:
    """Yield up to `max_excerpts` evenly spaced excerpts, or all of a shorter file. Skip silent ones."""
    with soundfile.SoundFile(path) as file:
        length = round(seconds * file.samplerate)
        count = min(max(file.frames // length, 1), max_excerpts)
        for index in range(count):
            if file.frames > length:
                file.seek(round((index + 0.5) * file.frames / count - length / 2))
            channels = file.read(length, "float32", always_2d=True)
            x = soxr.resample(channels @ np.ones(file.channels, np.float32), file.samplerate, rate)
            if x.any():
                yield x / np.abs(x).max()
