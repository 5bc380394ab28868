"""Channel layouts: one numbering for every container, and the roles of a surround track's channels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

#: FFmpeg's channel names, in the order of WAV.
_CHANNEL_ORDER = [
    *("FL", "FR", "FC", "LFE", "BL", "BR", "FLC", "FRC", "BC", "SL", "SR"),
    *("TC", "TFL", "TFC", "TFR", "TBL", "TBC", "TBR"),
]
#: Encoders label any three or four channels as 2.1, 3.0 or 4.0, so such a layout says nothing about speech.
_MIN_SURROUND_CHANNELS = 5
#: An LFE channel has at most this fraction of its power above this frequency.
_MAX_LFE_HIGH_FRACTION, _LFE_CUTOFF_HZ = 0.003, 250
_SPECTRUM_SECONDS, _MAX_SPECTRUM_COUNT = 0.125, 64


class Surround(NamedTuple):
    """The indices of the centre channel, if there is one, and of the low-frequency effects channels."""

    centre: int | None
    lfe: frozenset[int]


def sort_channels(samples: np.ndarray, layout: tuple[str, ...]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return (time, channels) `samples` and their `layout` in the order of WAV. MP4 allows any order."""
    ranks = [_CHANNEL_ORDER.index(name) if name in _CHANNEL_ORDER else len(_CHANNEL_ORDER) for name in layout]
    if ranks == sorted(ranks):
        return samples, layout
    order = np.argsort(ranks, stable=True)
    return samples[:, order], tuple(layout[index] for index in order)


def find_surround(blocks: Sequence[np.ndarray], rate: int, layout: tuple[str, ...]) -> Surround | None:
    """Return the roles in a surround track's (time, channels) `blocks`, or None for any other track.

    Plain WAV, PCM in Matroska and arrays declare no layout, and their six or eight channels may be separate
    microphones. They count as 5.1 or 7.1 if channel 3 has only bass, or is silent while a later one is not.
    """
    if layout:
        if len(layout) < _MIN_SURROUND_CHANNELS:
            return None
        lfe = frozenset(index for index, name in enumerate(layout) if name.startswith("LFE"))
        return Surround(layout.index("FC") if "FC" in layout else None, lfe)
    if blocks[0].shape[1] not in (6, 8) or not any(block[:, 3:].any() for block in blocks):
        return None
    has_lfe = _has_only_bass(np.concatenate([block[:, 3] for block in blocks]), rate)
    return Surround(2, frozenset({3})) if has_lfe else None


def _has_only_bass(samples: np.ndarray, rate: int) -> bool:
    size = min(round(_SPECTRUM_SECONDS * rate), len(samples))
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    frames = frames[:: len(frames) // _MAX_SPECTRUM_COUNT + 1].astype(float)
    spectra = np.fft.rfft((frames - frames.mean(axis=1, keepdims=True)) * np.hanning(size))
    power = (np.abs(spectra) ** 2).sum(axis=0)
    return bool(power[_LFE_CUTOFF_HZ * size // rate :].sum() <= _MAX_LFE_HIGH_FRACTION * power.sum())
