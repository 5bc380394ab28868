"""Extending the base phone head with the transcribed clips."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from encoding import Clip, Encoder, Encoding

import lidframe
from lidframe_plugins import Ipa
from lidframe_plugins.frontends.phonotactics.ipa import BUILTIN_HEADS, average_frame_pairs, write_head

sys.path.append(str(Path(__file__).parents[1] / "phone-recogniser"))
from g2p import convert_to_phones

_STEPS_PER_SECOND = 25
_LEARNING_RATE = 1.5e-3


def read_transcripts(table_paths: Sequence[Path], clips: Sequence[Clip]) -> dict[Clip, list[str]]:
    """The phones of those `clips` whose path has a transcript that can be converted."""
    texts = {
        (table_path.parent / row["path"]).resolve(): row["text"]
        for table_path in table_paths
        for row in lidframe.read_table(table_path, ["path", "text"]).rows.values()
    }
    return {
        clip: phones
        for clip in clips
        if (text := texts.get(clip.path.resolve())) and (phones := convert_to_phones(text, clip.language))
    }


def extend_head(
    encoder: Encoder,
    encodings: Mapping[Clip, Encoding],
    transcripts: Mapping[Clip, list[str]],
    epoch_count: int,
    initial_path: Path = BUILTIN_HEADS["base"],
) -> Path:
    """Continue training the head in `initial_path` on `transcripts`. Returns a file in the cache."""
    if not transcripts:
        return initial_path
    key = repr(
        ([(encoder.get_cache_path(clip).name, each) for clip, each in transcripts.items()], epoch_count)
    )
    digest = hashlib.sha256(initial_path.read_bytes() + key.encode()).hexdigest()[:32]
    if (path := encoder.cache_directory / f"{digest}.safetensors").exists():
        return path
    lidframe.require_extra("neural", "torch")
    from network import HeadConfig, train_head

    ipa = load_head(encoder, initial_path)
    phone_ids = {phone: index for index, phone in enumerate(ipa.phones_, 1)}
    weights = train_head(
        [[average_frame_pairs(encodings[clip].frames).astype(np.float16)] for clip in transcripts],
        [[phone_ids[phone] for phone in phones if phone in phone_ids] for phones in transcripts.values()],
        len(phone_ids),
        HeadConfig(epoch_count=epoch_count, learning_rate=_LEARNING_RATE),
        ipa.weights_,
        [
            round(_STEPS_PER_SECOND * encoder.measure_cropped_seconds(clip, encodings[clip]))
            for clip in transcripts
        ],
    )
    _save_head(encoder, path, weights, ipa.phones_)
    return path


def average_with_base(encoder: Encoder, path: Path) -> Path:
    """The mean of this head's weights and the base head's. Returns a file in the cache.

    Training makes a head read related languages as those that it has seen most, and this limits that.
    """
    base, extended = (load_head(encoder, each) for each in (BUILTIN_HEADS["base"], path))
    weights = {name: (array + extended.weights_[name]) / 2 for name, array in base.weights_.items()}
    _save_head(encoder, output_path := encoder.cache_directory / f"mean-{path.name}", weights, base.phones_)
    return output_path


def load_head(encoder: Encoder, path: Path) -> Ipa:
    ipa = Ipa(head=path)
    ipa.prepare(encoder.whisper.column_names("frames"))
    return ipa


def _save_head(encoder: Encoder, path: Path, weights: Mapping[str, np.ndarray], phones: list[str]) -> None:
    source = f"{Path(encoder.whisper.model).name} at frames_layer = {encoder.whisper.frames_layer:g}"
    write_head(path, weights, phones, encoder.whisper.column_names("frames"), source)
