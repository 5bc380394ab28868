"""Training reads channels by the same rule as `identify`."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
from conftest import TINY
from layouts import RATE, SPANISH, generate_music

import lidframe
from lidframe.audio.sources import Samples


def test_loud_music_on_another_channel_does_not_change_the_model(small_corpus):
    music, results = generate_music(30, 0), []
    for has_music in (False, True):
        utterances = []
        for utterance in small_corpus:
            speech = soundfile.read(utterance.audio, dtype="float32")[0]
            channels = [np.resize(music, speech.shape), speech] if has_music else [speech]
            utterances.append(replace(utterance, audio=Samples(np.column_stack(channels), RATE)))
        model = lidframe.Pipeline.from_recipe("gsv-svm", TINY).fit(lidframe.Corpus(utterances, "train"))
        results.append(model.identify(SPANISH, RATE).probabilities)
    assert results[1] == pytest.approx(results[0], abs=1e-4)
