"""Streams: online diarization, finalization and chunk decoding."""

import array
import gc
import io
import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from tones import (
    RATE,
    SAMPLED,
    EnergyVad,
    Pitch,
    PitchBackend,
    encoded_durations,
    get_intervals,
    get_languages,
    synthesize_turns,
)

from lidframe import LidframeError, Pipeline

CALL = synthesize_turns((None, 3), ("en", 10), (None, 1), ("es", 8), (None, 6), ("en", 5), ("de", 7))


def encode_raw(samples, subtype="PCM_16"):
    soundfile.write(file := io.BytesIO(), samples, RATE, subtype, format="RAW", endian="LITTLE")
    return file.getvalue()


def feed_stream(samples, **options):
    """The stream, and `now` after each second."""
    stream = SAMPLED.stream(RATE, **options)
    return stream, [stream.now for second in samples.reshape(-1, RATE) if stream.feed(second)]


def test_now_follows_a_change_within_four_seconds_and_is_none_in_silence():
    _, now = feed_stream(CALL)
    for language, first, last in (
        (None, 1, 3),
        ("en", 5, 14),
        ("es", 18, 24),
        (None, 25, 28),
        ("de", 37, 40),
    ):
        assert set(now[first - 1 : last]) == {language}


def test_segments_and_shares_match_those_of_the_recording():
    stream, _ = feed_stream(CALL)
    result, recorded = stream.result(), SAMPLED.identify(CALL, RATE, timeline=True)
    assert get_languages(stream.segments) == get_languages(result.segments) == ["en", "es", "en", "de"]
    np.testing.assert_allclose(get_intervals(result.segments), get_intervals(recorded.segments), atol=0.05)
    assert result.shares == pytest.approx({"en": 15 / 30, "es": 8 / 30, "de": 7 / 30}, abs=0.01)
    assert stream.shares == pytest.approx(result.shares, abs=0.02)
    assert result.seconds == stream.seconds == 40


def test_single_word_gets_a_language_and_silence_gets_none():
    assert feed_stream(synthesize_turns(("zh", 0.6), (None, 1.4)))[1][-1] == "zh"
    for stream in (SAMPLED.stream(RATE), feed_stream(synthesize_turns((None, 5)))[0]):
        assert (stream.result().reason, stream.result().segments, stream.shares) == ("no speech", [], {})


def test_now_is_none_for_an_out_of_set_language():
    stream, now = feed_stream(CALL, languages=["en", "de"])
    assert (now[12], now[20]) == ("en", None)
    assert get_languages(stream.segments) == ["en", None, "en", "de"]


@settings(max_examples=8)
@given(st.sampled_from([641, 5001, 10**6]), st.sampled_from([bytes, bytearray, memoryview]), st.booleans())
def test_result_is_independent_of_chunk_type_and_size(size, buffer_type, requests_results):
    data = encode_raw(CALL[10 * RATE : 20 * RATE])
    single_feed, stream = SAMPLED.stream(RATE), SAMPLED.stream(RATE)
    single_feed.feed(array.array("h", data))
    for start in range(0, len(data), size):
        stream.feed(buffer_type(data[start : start + size]))
        stream.feed(b"")
        if requests_results and not start % 7:
            stream.result()
    assert stream.result() == single_feed.result()


@pytest.mark.parametrize(("encoding", "subtype"), [("mulaw", "ULAW"), ("alaw", "ALAW")])
def test_mulaw_and_alaw_are_decoded(encoding, subtype):
    stream = SAMPLED.stream(RATE, encoding=encoding)
    stream.feed(encode_raw(synthesize_turns((None, 2), ("fr", 4)), subtype))
    assert (stream.now, stream.seconds, get_intervals(stream.result().segments)) == ("fr", 6, [[2, 6]])


def test_invalid_option_is_refused_at_once_and_invalid_chunk_changes_nothing():
    for rate, options in ((RATE, {"encoding": "opus"}), (10, {}), (RATE, {"languages": ["xx"]})):
        with pytest.raises(LidframeError):
            SAMPLED.stream(rate, **options)
    stream, _ = feed_stream(synthesize_turns(("fr", 4)))
    before = stream.result()
    with pytest.raises(LidframeError, match="NaN"):
        stream.feed(np.full(RATE, np.nan))
    assert stream.result() == before


def test_long_stream_is_encoded_about_twice_in_constant_memory():
    minute = synthesize_turns(("en", 25), (None, 5), ("fr", 10), ("en", 19), (None, 1))
    stream, memory_sizes = SAMPLED.stream(RATE), []
    encoded_durations.clear()
    tracemalloc.start()
    for _ in range(3):
        stream.feed(np.tile(minute, 2))
        gc.collect()
        memory_sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sum(encoded_durations) < 2.2 * 54 * 6
    assert memory_sizes[2] - memory_sizes[1] < 30_000
    assert stream.shares == pytest.approx({"en": 44 / 54, "fr": 10 / 54}, abs=0.01)
    french = [segment for segment in stream.segments if segment.language == "fr"]
    np.testing.assert_allclose(
        get_intervals(french), [[60 * n + 30, 60 * n + 40] for n in range(6)], atol=0.3
    )
    assert get_languages(stream.segments) == ["en", *["fr", "en"] * 6]


def test_finite_budget_is_refused():
    with pytest.raises(LidframeError, match="budget is 60"):
        SAMPLED.stream(RATE, budget=60)
    assert feed_stream(synthesize_turns(("fr", 4)), budget=np.inf)[1][-1] == "fr"


@pytest.mark.parametrize("horizon_seconds", [5, 7.3])
def test_finalization_loses_no_speech_and_leaves_earlier_segments_unchanged(horizon_seconds):
    diarization = {"stream_horizon_seconds": horizon_seconds}
    model = Pipeline(
        [EnergyVad(), Pitch(), PitchBackend()],
        diarization=diarization,
        plugins=[EnergyVad, Pitch, PitchBackend],
    )
    stream = model.stream(RATE)
    stream.feed(CALL)
    earlier_segments = stream.segments[:2]
    stream.feed(CALL)
    result = stream.result()
    assert result.segments[:2] == earlier_segments
    assert get_languages(earlier_segments) == ["en", "es"]
    assert result.speech_seconds == pytest.approx(60)
    assert result.shares == pytest.approx({"en": 15 / 30, "es": 8 / 30, "de": 7 / 30}, abs=0.05)
