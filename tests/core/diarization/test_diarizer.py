"""Shares, timelines and the budget, on a model whose correct results are known."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from tones import (
    EXHAUSTIVE,
    PITCHES,
    RATE,
    SAMPLED,
    encoded_durations,
    get_intervals,
    get_languages,
    measure_encoding,
    synthesize_turns,
)

from lidframe import LidframeError

LANGUAGE = st.sampled_from([*PITCHES])


@pytest.mark.parametrize("model", [SAMPLED, EXHAUSTIVE])
def test_short_clip_is_encoded_once(model):
    result, _ = measure_encoding(model.identify, synthesize_turns((None, 1), ("es", 5), (None, 2)), RATE)
    assert encoded_durations == [5]
    assert (result.language, result.shares, result.speech_seconds, result.seconds) == ("es", {"es": 1}, 5, 8)


@given(
    st.lists(st.tuples(LANGUAGE, st.integers(8, 40)), min_size=2, max_size=4),
    st.sampled_from([SAMPLED, EXHAUSTIVE]),
)
def test_shares_equal_each_languages_fraction_of_the_speech(turns, model):
    result = model.identify(synthesize_turns(*(part for turn in turns for part in (turn, (None, 1)))), RATE)
    expected = {name: sum(s for n, s in turns if n == name) / sum(s for _, s in turns) for name, _ in turns}
    assert result.shares == pytest.approx(expected, abs=0.03)
    assert result.language == next(iter(result.shares)) == max(result.shares, key=result.shares.get)
    assert {name: result.probabilities[name] for name in expected} == pytest.approx(expected, abs=0.05)
    assert sum(result.probabilities.values()) == pytest.approx(1)


def test_language_change_in_a_short_clip_lowers_confidence():
    clip = synthesize_turns(("de", 4), ("fr", 6))
    assert SAMPLED.identify(clip, RATE).shares == pytest.approx({"fr": 0.6, "de": 0.4}, abs=0.03)
    unsure_result = SAMPLED.identify(clip, RATE, min_confidence=0.9)
    assert (unsure_result.language, unsure_result.reason, [*unsure_result.shares]) == (
        None,
        "unsure",
        ["fr", "de"],
    )


def test_similar_languages_with_alternating_margins_are_merged():
    alternating = [({"es": 0.6, "fr": 0.4}, 20), ({"es": 0.45, "fr": 0.55}, 20)] * 4
    result = SAMPLED.identify(synthesize_turns(*alternating), RATE, timeline=True)
    assert (result.shares, get_languages(result.segments)) == ({"es": 1}, ["es"])


@pytest.mark.parametrize("budget", [None, 30, 1])
def test_budget_is_respected_and_sampled_from_the_whole_recording(budget):
    recording = synthesize_turns(("en", 240), ("zh", 480))
    result, encoded_seconds = measure_encoding(SAMPLED.identify, recording, RATE, budget=budget)
    assert encoded_seconds <= (budget or 180) + 2 * 24  # each language is rescored on concatenated chunks
    assert result.speech_seconds == pytest.approx(720)
    if budget != 1:
        assert result.shares == pytest.approx({"zh": 2 / 3, "en": 1 / 3}, abs=0.07)


def test_infinite_budget_and_timeline_score_all_speech():
    recording = synthesize_turns(("en", 403), ("zh", 7), ("en", 400))
    for options in ({"budget": math.inf}, {"timeline": True, "budget": 10}):
        assert SAMPLED.identify(recording, RATE, **options).shares["zh"] == pytest.approx(7 / 810, rel=0.1)


@pytest.mark.parametrize("budget", [0, -1, math.nan])
def test_budget_must_be_positive(budget):
    with pytest.raises(LidframeError, match="budget"):
        SAMPLED.identify(synthesize_turns(("en", 1)), RATE, budget=budget)


@pytest.mark.parametrize(("powers", "rescored"), [({"fr": 1}, []), ({"fr": 0.6, "es": 0.4}, [12, 12])])
def test_long_recording_is_rescored_on_concatenated_chunks_unless_they_are_decisive(powers, rescored):
    result, _ = measure_encoding(SAMPLED.identify, synthesize_turns((powers, 600)), RATE)
    assert (result.language, encoded_durations) == ("fr", [3] * 20 + rescored)


@given(st.lists(st.integers(800, 3000), min_size=1, max_size=4))
def test_timeline_encodes_each_moment_once_except_at_changes(frame_counts):
    turns = [(["en", "de"][index % 2], count / 50) for index, count in enumerate(frame_counts)]
    segments, encoded_seconds = measure_encoding(SAMPLED.timeline, synthesize_turns(*turns), RATE)
    assert get_languages(segments) == [name for name, _ in turns]
    assert 0 <= encoded_seconds - sum(frame_counts) / 50 + 0.25 <= 3.25 + 6 * (len(turns) - 1)


@pytest.mark.parametrize("options", [{}, {"timeline": True}])
def test_memory_does_not_grow_with_duration(tmp_path, options):
    def measure_peak(minutes):
        soundfile.write(path := tmp_path / "long.wav", synthesize_turns(("en", 60 * minutes)), RATE)
        tracemalloc.start()
        SAMPLED.identify(path, **options)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak(15) < 1.25 * measure_peak(4)


@given(
    st.lists(st.tuples(LANGUAGE, st.integers(250, 600), st.sampled_from([0, 1, 5])), min_size=1, max_size=5)
)
def test_segments_begin_and_end_with_the_speech(plan):
    plan = [next(run) for _, run in itertools.groupby(plan, lambda turn: turn[0])]
    turns = [part for name, frames, pause in plan for part in ((None, pause), (name, frames / 50))]
    segments = SAMPLED.timeline(synthesize_turns(*turns, (None, 3)), RATE)
    assert get_languages(segments) == [name for name, *_ in plan]
    edges = np.cumsum([seconds for _, seconds in turns]).reshape(-1, 2)
    has_pauses = all(pause for *_, pause in plan[1:])
    np.testing.assert_allclose(get_intervals(segments), edges, atol=0.021 if has_pauses else 0.5)
    assert all(0.9 < segment.confidence <= 1 for segment in segments)


def test_only_a_long_pause_ends_a_segment():
    segments = SAMPLED.timeline(
        synthesize_turns(("en", 1), (None, 1), ("en", 1), (None, 40), ("en", 1)), RATE
    )
    assert get_intervals(segments) == [[0, 3], [43, 44]]
    assert SAMPLED.timeline(synthesize_turns((None, 5)), RATE) == []


def test_each_segment_has_its_own_confidence():
    clear, ambiguous = SAMPLED.timeline(
        synthesize_turns(("en", 10), (None, 5), ({"en": 0.52, "de": 0.48}, 10)), RATE
    )
    assert (clear.language, ambiguous.language) == ("en", "en")
    assert clear.confidence > 0.99 > 0.8 > ambiguous.confidence


def test_pause_of_exactly_the_maximum_never_ends_a_segment():
    for seconds in np.arange(1, 3, 0.06):
        assert (
            len(
                SAMPLED.timeline(
                    synthesize_turns((None, seconds), ("en", seconds), (None, 2), ("en", 1)), RATE
                )
            )
            == 1
        )
