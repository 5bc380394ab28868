"""Reading the tables, and encoding each clip once into what the backends read."""

import hashlib
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

import lidframe
from lidframe.audio.decode import resample
from lidframe.audio.windows import Window, read_windows
from lidframe_plugins import Augment

SAMPLE_RATE = 16000
#: Longer speech is cropped, or duration would tell the corpora apart.
_MAX_SECONDS, _CROP_SECONDS = 7, 6
#: Options of `augment`.
_AUGMENTATIONS = {"telephone": {"telephone": 1.0}, "mixed": {"telephone": 0.4, "reverberation": 0.25}}


class Clip(NamedTuple):
    path: Path
    language: str
    speaker: str
    source: str
    #: If set, only this many seconds from the middle are encoded.
    excerpt_seconds: int = 0
    #: A key of `_AUGMENTATIONS`, or "" for the clip as it is.
    augmentation: str = ""

    def compute_hash(self) -> int:
        """For random choices that don't depend on the other clips."""
        return zlib.crc32(self.path.name.encode())


class Encoding(NamedTuple):
    seconds: float
    logits: np.ndarray
    frames: np.ndarray
    vector: np.ndarray


class Encoder:
    """The frontends of the recipe `pretrained`, with a cache of one file for each clip."""

    def __init__(self, cache_directory: Path) -> None:
        stages = lidframe.Pipeline.from_recipe("pretrained").stages
        self.vad, self.whisper = stages["vad"], stages["whisper"]
        self.whisper.prepare()
        self.whisper_languages: list[str] = self.whisper.column_names("logits")
        self.cache_directory = cache_directory
        cache_directory.mkdir(parents=True, exist_ok=True)

    def read_clips(self, table_path: Path) -> list[Clip]:
        """Languages get Whisper's codes. Without a `source` column, the table is one source."""
        return [
            Clip(
                table_path.parent / row["path"],
                lidframe.find_language(row["language"], self.whisper_languages) or row["language"],
                row.get("speaker", ""),
                row.get("source") or table_path.stem,
            )
            for row in lidframe.read_table(table_path, ["path", "language"]).rows.values()
        ]

    def encode_clip(self, clip: Clip) -> Encoding | None:
        """None if it has no speech."""
        if not (path := self.get_cache_path(clip)).exists():
            if not len(speech := _crop_speech(self._read_speech(clip), clip.excerpt_seconds)):
                return None
            outputs = self.whisper.transform_named([speech], ["logits", "frames", "vectors"])
            staged_path = path.with_suffix(".partial.npz")
            np.savez(
                staged_path, seconds=len(speech) / SAMPLE_RATE, **{name: x for name, (x,) in outputs.items()}
            )
            staged_path.replace(path)
        with np.load(path) as cached:
            return Encoding(float(cached["seconds"]), cached["logits"], cached["frames"], cached["vectors"])

    def find_columns(self, output: str) -> np.ndarray:
        """The indices in `Encoding.vector` of this output of `whisper`."""
        indices = {name: index for index, name in enumerate(self.whisper.column_names("vectors"))}
        return np.array([indices[name] for name in self.whisper.column_names(output)])

    def measure_cropped_seconds(self, clip: Clip, encoding: Encoding) -> float:
        """The duration of the speech after the part that was encoded."""
        if encoding.seconds != _CROP_SECONDS:
            return 0
        return max(len(self._read_speech(clip)) / SAMPLE_RATE - _CROP_SECONDS, 0)

    def get_cache_path(self, clip: Clip) -> Path:
        key = clip.path.read_bytes() + repr((clip.excerpt_seconds, self.whisper)).encode()
        key += clip.augmentation.encode()
        return self.cache_directory / f"{hashlib.sha256(key).hexdigest()[:32]}.npz"

    def _read_speech(self, clip: Clip) -> np.ndarray:
        window = next(read_windows(clip.path, [lidframe.Utterance("").span]))
        if not isinstance(window, Window):
            raise lidframe.LidframeError(f"{clip.path}: {window.reason}")
        speech = self.vad.transform_one(resample(window.samples, window.rate, SAMPLE_RATE))
        if clip.augmentation:
            augment = Augment(sample_rate=SAMPLE_RATE, copies=1, **_AUGMENTATIONS[clip.augmentation])
            speech = next(
                iter(augment.augment(speech, np.random.default_rng(clip.compute_hash()))), speech[:0]
            )
        return speech


def _crop_speech(speech: np.ndarray, excerpt_seconds: int) -> np.ndarray:
    if length := excerpt_seconds * SAMPLE_RATE:
        return speech[max(len(speech) - length, 0) // 2 :][:length]
    return speech[: _CROP_SECONDS * SAMPLE_RATE] if len(speech) > _MAX_SECONDS * SAMPLE_RATE else speech
