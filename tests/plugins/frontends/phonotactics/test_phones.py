import numpy as np
import pytest
import soxr
from conftest import read_clip

from lidframe_plugins import Phones


def test_phones_do_not_depend_on_the_previous_utterance():
    pytest.importorskip("pocketsphinx")
    first, other = (soxr.resample(read_clip(name), 8000, 16000) for name in ("en-000", "de-001"))
    noise = np.random.default_rng(0).normal(0, 0.2, 16000)
    before, _, _, after, nothing = Phones().transform([first, other, noise, first, first[:0]])
    assert before == after and len(before) > 10 and nothing == []
