"""Enrolment, on a model whose languages are tones of known pitch."""

from typing import ClassVar

import numpy as np
import pytest
import soundfile
from conftest import run_cli

import lidframe
from lidframe import Corpus, LidframeError, LidframeWarning

SAMPLE_RATE = 8000


class Pitch(lidframe.Frontend):
    gives: ClassVar = "vectors"
    sample_rate = SAMPLE_RATE

    def transform_one(self, x):
        return np.array([np.abs(np.fft.rfft(x, SAMPLE_RATE)).argmax()] if x.any() else [], float)


class NearestMean(lidframe.Backend):
    pretrained: ClassVar = True

    def prepare(self):
        self.pitches_ = {"de": [500.0], "en": [1000.0]}
        self.classes_ = np.array(list(self.pitches_))

    def enroll(self, X, y):
        for (pitch,), label in zip(X.tolist(), y.tolist(), strict=True):
            self.pitches_.setdefault(label, []).append(pitch)
        self.classes_ = np.array(list(self.pitches_))
        return self

    def language_scores(self, X):
        return -np.abs(X - [np.mean(pitches) for pitches in self.pitches_.values()]) / 10


PLUGINS = [Pitch, NearestMean]


def synthesize_tone(pitch):
    return np.sin(2 * np.pi * pitch * np.arange(SAMPLE_RATE) / SAMPLE_RATE).astype(np.float32) / 2


def build_corpus(label, pitches, speakers="abc" * 4):
    tones = [synthesize_tone(pitch) for pitch in pitches]
    speakers = list(speakers[: len(tones)])
    return Corpus.from_lists(tones, [label] * len(tones), speakers=speakers, sample_rate=SAMPLE_RATE)


def identify_pitches(model, *pitches):
    return [model.identify(synthesize_tone(pitch), SAMPLE_RATE).language for pitch in pitches]


@pytest.fixture
def tone_model():
    fusion = lidframe.Fusion(offsets={"en": 1.0}, enrollment_offset=2.0)
    return lidframe.Pipeline([Pitch(), NearestMean(), fusion], plugins=PLUGINS)


def test_language_is_added_saved_and_added_to_again(tone_model, tmp_path):
    enrolled = lidframe.enroll(build_corpus("qaa", [2000] * 12), tone_model, output=tmp_path / "a.lid")
    assert tone_model.languages == ["de", "en"] and identify_pitches(tone_model, 2000) == ["en"]
    assert enrolled.enrollment == lidframe.Enrollment(
        [lidframe.EnrolledLanguage("qaa", True, 12, 3, 0.0, {})], []
    )
    again = lidframe.enroll(build_corpus("My dialect", [3000] * 12), tmp_path / "a.lid", plugins=PLUGINS)
    assert identify_pitches(again, 500, 1000, 2000, 3000) == ["de", "en", "qaa", "My dialect"]


def test_error_is_cross_validated_by_speaker(tone_model):
    # Speaker c is nearer to `en` than to a and b, but nearer still to a mean that includes c.
    (result,) = tone_model.enroll(build_corpus("qaa", [2000, 2000, 1450] * 4)).enrollment.languages
    assert (result.error, result.confusions) == (pytest.approx(1 / 3), {"en": 4})
    assert identify_pitches(tone_model, 1450) == ["qaa"]


@pytest.mark.parametrize(
    ("label", "expected"), [("English", "en"), ("eng", "en"), ("EN", "en"), ("en-IN", "en-IN")]
)
def test_name_of_a_known_language_adapts_it_and_a_variety_is_added(tone_model, label, expected):
    (result,) = tone_model.enroll(build_corpus(label, [1200] * 12)).enrollment.languages
    assert (result.language, result.is_new) == (expected, expected != "en")
    assert tone_model.languages == sorted({"de", "en", expected})


def test_new_language_gets_the_prior_of_its_confusions():
    fusion = lidframe.Fusion(offsets={"en": 1.0}, enrollment_offset=2.0).initialize_state(["de", "en"], ["a"])
    fusion.add_languages({"ar": np.array([0.5, 0.5]), "en-IN": np.array([0.0, 1.0])})
    assert dict(zip(fusion.languages_, fusion.offsets_, strict=True)) == {
        "ar": 1.5,
        "de": 0,
        "en": 1,
        "en-IN": 1,
    }


def test_too_few_clips_and_speakers_and_skipped_clips_are_reported(tone_model):
    with pytest.warns(LidframeWarning) as caught:
        tone_model.enroll(build_corpus("qaa", [2000, 0], "aa"))
    messages = " ".join(str(warning.message) for warning in caught)
    assert all(text in messages for text in ("only 1 clip", "only 1 speaker", "Skipped 1 of 2", "no speech"))
    assert tone_model.enrollment.languages[0].error is None


def test_unusable_data_is_refused_and_changes_nothing(tone_model):
    with pytest.raises(LidframeError, match="no usable speech in qaa"):
        tone_model.enroll(build_corpus("qaa", [0, 0]))
    with pytest.raises(LidframeError, match="no language is given"):
        tone_model.enroll(build_corpus("", [2000]))
    assert tone_model.languages == ["de", "en"]


def test_command_refuses_a_model_that_cannot_enrol_and_keeps_a_foreign_output(model_path, tmp_path):
    (tmp_path / "qaa").mkdir()
    soundfile.write(tmp_path / "qaa" / "a.wav", synthesize_tone(300), SAMPLE_RATE)
    arguments = "enroll", tmp_path, "--model", model_path, "--output", tmp_path / "mine.lid"
    assert "can't enrol" in run_cli(*arguments, status=1).stderr
    (tmp_path / "mine.lid").write_bytes(b"another program's file")
    assert "mine.lid" in run_cli(*arguments, status=1).stderr
    assert (tmp_path / "mine.lid").read_bytes() == b"another program's file"
