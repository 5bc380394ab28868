"""Speech detection and scoring in graphs of different shapes."""

import numpy as np
import pytest
from tones import (
    EXHAUSTIVE,
    RATE,
    CheapPitch,
    EnergyVad,
    Pitch,
    PitchBackend,
    build_tone_model,
    get_intervals,
    get_languages,
    synthesize_turns,
)

import lidframe
from lidframe import LidframeError, Pipeline, Stage


def test_timelines_work_with_several_speech_detectors_or_none():
    branches = [
        stage
        for n in "12"
        for stage in (
            Stage(f"gate{n}", EnergyVad(), ("source",)),
            (f"pitch{n}", Pitch()),
            (f"head{n}", PitchBackend()),
        )
    ]
    forked = build_tone_model(*branches, Stage("fusion", lidframe.Fusion(), ("head1", "head2")))
    recording = synthesize_turns((None, 4), ("en", 10), ("de", 10))
    np.testing.assert_allclose(get_intervals(forked.timeline(recording, RATE)), [[4, 14], [14, 24]], atol=0.3)
    assert get_languages(build_tone_model(Pitch(), PitchBackend()).timeline(recording[4 * RATE :], RATE)) == [
        "en",
        "de",
    ]


def test_stage_that_shortens_audio_without_cut_audio_is_named():
    class Trimmer(lidframe.Frontend):
        gives = "audio"

        def transform_one(self, x):
            return EnergyVad().cut_audio(x)[0]

    model = Pipeline([("trim", Trimmer()), Pitch(), PitchBackend()], plugins=[Trimmer, Pitch, PitchBackend])
    with pytest.raises(LidframeError, match=r"stage trim .* cut_audio"):
        model.timeline(synthesize_turns((None, 8), ("en", 12)), RATE)


def test_backend_on_frames_matches_one_on_vectors_and_gets_one_window_at_a_time():
    class PitchFrames(lidframe.Frontend):
        gives = "frames"
        sample_rate: int = RATE

        def transform_one(self, x):
            return np.tile(CheapPitch().transform_one(x), (4, 1))

    class FrameBackend(PitchBackend):
        takes = "frames"

        def language_scores(self, X):
            batch_sizes.append(len(X))
            return super().language_scores([frames.mean(axis=0) for frames in X])

    batch_sizes = []
    stages = [
        ("gate", EnergyVad()),
        CheapPitch(),
        ("on-vectors", PitchBackend()),
        Stage("frames", PitchFrames(), ("gate",)),
        ("on-frames", FrameBackend()),
        Stage("fusion", lidframe.Fusion(), ("on-vectors", "on-frames")),
    ]
    model = Pipeline(stages, plugins=[EnergyVad, CheapPitch, PitchBackend, PitchFrames, FrameBackend])
    recording = synthesize_turns(("en", 50), (None, 40), ("de", 30))
    result, expected = (each.identify(recording, RATE, timeline=True) for each in (model, EXHAUSTIVE))
    assert (result.segments, result.probabilities) == (
        expected.segments,
        pytest.approx(expected.probabilities),
    )
    assert set(batch_sizes) == {1}
