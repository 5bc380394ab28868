"""Boundary refinement by pauses and speaker changes."""

import numpy as np
import pytest
from tones import (
    RATE,
)

from lidframe import DiarizationConfig
from lidframe.diarization.boundaries import LogFilterbank, refine_boundary, score_speaker_change

CONFIG = DiarizationConfig()


@pytest.mark.parametrize("change", [9.2, 10.0, 10.6])
@pytest.mark.parametrize("cue", ["pause", "speaker"])
def test_ambiguous_boundary_moves_to_a_pause_or_a_speaker_change(cue, change):
    rng = np.random.default_rng(0)
    x, index = rng.standard_normal(20 * RATE).astype(np.float32), round(change * RATE)
    if cue == "pause":
        x[index - RATE // 10 : index + RATE // 10] /= 1000
    else:
        x[index:] = np.convolve(x[index:], [0.5, 0.7, 0.5], "same")
    filterbank, no_pauses = LogFilterbank(), (np.empty(0), np.empty(0))
    filterbank.add_speech(x, RATE, 0)
    centres, margins = np.arange(4.75, 16, 1.5), np.array([9, 9, 9, 0, 0, -9, -9, -9])
    assert refine_boundary(centres, margins, no_pauses, filterbank, CONFIG) == pytest.approx(change, abs=0.12)


def test_one_speaker_has_zero_change_score():
    frames = np.random.default_rng(0).standard_normal((300, 12))
    assert not score_speaker_change(np.arange(300) * 0.04, frames, 6, CONFIG).any()
