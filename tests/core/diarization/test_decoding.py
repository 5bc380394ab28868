"""Viterbi decoding and the entry penalty."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lidframe import DiarizationConfig
from lidframe.diarization.decoding import decode_languages, decode_viterbi


@given(st.integers(0, 1000))
def test_viterbi_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    scores, penalties = rng.normal(size=(5, 3)), rng.uniform(0, 2, 5)

    def score_path(path):
        return scores[range(5), path].sum() - penalties[1:] @ (np.diff(path) != 0)

    assert score_path(decode_viterbi(scores, penalties)) == pytest.approx(
        max(map(score_path, itertools.product(range(3), repeat=5)))
    )


def test_language_below_the_entry_penalty_is_removed_unless_confirmed():
    log_scores, centres = np.array([[0, -4.0]] * 6 + [[-3.0, 0]] * 2), 3.0 * np.arange(8)
    config = DiarizationConfig(entry_penalty=7, entry_penalty_per_doubling=0)
    expected = [0] * 6 + [1] * 2  # the second language's margin is 2 × 3
    assert decode_languages(log_scores, centres, config).tolist() == [0] * 8
    assert decode_languages(log_scores, centres, config, confirmed=[1]).tolist() == expected
    assert decode_languages(log_scores, centres, replace(config, entry_penalty=5)).tolist() == expected
