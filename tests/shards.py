"""Small shards of tones, whose languages the tone model knows exactly."""

import io
import json
import tarfile
from functools import cache

import pyarrow
import pyarrow.parquet
import soundfile
from tones import PITCHES, RATE, synthesize_turns

LANGUAGES = [*PITCHES]


@cache
def encode_tone(language, seconds=0.5, audio_format="WAV"):
    soundfile.write(file := io.BytesIO(), synthesize_turns((language, seconds)), RATE, format=audio_format)
    return file.getvalue()


def get_languages(count):
    return [LANGUAGES[index % len(LANGUAGES)] for index in range(count)]


def build_members(count, prefix=""):
    """The (name, content) pairs of `count` labelled samples."""
    members = []
    for index, language in enumerate(get_languages(count)):
        labels = json.dumps({"language": language, "speaker": f"s{index}"}).encode()
        members += [
            (f"{prefix}{index:03d}.json", labels),
            (f"{prefix}{index:03d}.wav", encode_tone(language)),
        ]
    return members


def write_tar(path, members, mode="w"):
    """A member's name may be a `TarInfo`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, content in members:
            header = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return path


def build_rows(count, prefix=""):
    return [
        {"audio": {"bytes": encode_tone(language), "path": f"{prefix}{index:03d}.wav"}, "language": language}
        for index, language in enumerate(get_languages(count))
    ]


def write_parquet(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, **options)
    return path
