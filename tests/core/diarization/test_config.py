"""The thresholds and the strategy in DiarizationConfig decide what the diarizer does."""

import pytest
from tones import (
    RATE,
    CheapPitch,
    EnergyVad,
    Pitch,
    PitchBackend,
    encoded_durations,
    get_intervals,
    measure_encoding,
    synthesize_turns,
)

import lidframe
from lidframe import DiarizationConfig, LidframeError, Pipeline


def build_model(encoder, **diarization):
    return Pipeline(
        [EnergyVad(), encoder(), PitchBackend()],
        diarization=diarization,
        plugins=[EnergyVad, encoder, PitchBackend],
    )


@pytest.mark.parametrize("encoder", [Pitch, CheapPitch])
@pytest.mark.parametrize(("strategy", "expected_seconds"), [("sampled", 60), ("exhaustive", 300 + 60)])
def test_strategy_selects_the_algorithm_whether_or_not_the_encoder_is_costly(
    encoder, strategy, expected_seconds
):
    model = build_model(encoder, strategy=strategy)
    result, encoded_seconds = measure_encoding(model.identify, synthesize_turns(("fr", 300)), RATE)
    assert (result.language, encoded_seconds, model.diarization.strategy) == (
        "fr",
        expected_seconds,
        strategy,
    )


def test_chunk_length_and_hop_reach_the_encoder():
    model = build_model(Pitch, chunk_seconds=2, hop_seconds=2)
    segments, _ = measure_encoding(model.timeline, synthesize_turns(("en", 10), (None, 1), ("de", 10)), RATE)
    assert encoded_durations == [2] * 10
    assert get_intervals(segments) == [[0, 10], [11, 21]]


def test_max_pause_applies_to_recordings_and_streams():
    recording = synthesize_turns(("en", 4), (None, 3), ("en", 4))
    for max_pause_seconds, expected in ((2, [[0, 4], [7, 11]]), (4, [[0, 11]])):
        model = build_model(Pitch, max_pause_seconds=max_pause_seconds)
        stream = model.stream(RATE)
        stream.feed(recording)
        assert (
            get_intervals(model.timeline(recording, RATE))
            == expected
            == get_intervals(stream.result().segments)
        )


def test_merge_threshold_decides_whether_a_second_language_is_reported():
    recording = synthesize_turns(("en", 12), ("de", 8))
    assert list(build_model(Pitch).identify(recording, RATE).shares) == ["en", "de"]
    assert list(build_model(Pitch, merge_min_margin=50).identify(recording, RATE).shares) == ["en"]


def test_saved_model_keeps_its_thresholds(tmp_path):
    build_model(Pitch, transition_penalty=5).save(tmp_path / "model.lid")
    model = lidframe.load(tmp_path / "model.lid", plugins=[EnergyVad, Pitch, PitchBackend])
    assert model.diarization == DiarizationConfig(strategy="sampled", transition_penalty=5)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"strategy": "fast"}, "'exhaustive' or 'sampled'"),
        ({"chunk_second": 2}, "Did you mean 'chunk_seconds'"),
        ({"transition_penalty": -1}, "transition_penalty is -1"),
        ({"hop_seconds": 4}, "hop_seconds is 4; it should not exceed chunk_seconds"),
    ],
)
def test_invalid_field_is_named(values, message):
    with pytest.raises(LidframeError, match=message):
        DiarizationConfig.from_dict(values)
