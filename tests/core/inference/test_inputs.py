"""Channels, tracks, intervals of a file, and lazy or invalid inputs."""

import itertools

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from tones import (
    PITCHES,
    RATE,
    SAMPLED,
    get_intervals,
    synthesize_turns,
)

from lidframe import LidframeError, Utterance
from lidframe.corpus.batches import map_in_batches
from lidframe.runtime.workers import Workers


def test_each_channel_gets_a_result():
    stereo = np.c_[synthesize_turns(("fr", 3)), synthesize_turns(("zh", 3))]
    results = SAMPLED.identify(stereo, RATE, channel="each")
    assert [(result.channel, result.language) for result in results] == [(0, "fr"), (1, "zh")]
    assert [*SAMPLED.identify_many([stereo] * 2, RATE, channel="each")] == results * 2
    assert SAMPLED.identify(stereo, RATE, channel=1) == results[1]
    for method in (
        SAMPLED.timeline,
        SAMPLED.embed,
        lambda _, rate, channel: SAMPLED.stream(rate, channel=channel),
    ):
        with pytest.raises(LidframeError, match="number"):
            method(stereo, RATE, channel="each")
    for invalid in ("left", -1, 1.5, True):
        with pytest.raises(LidframeError, match="a number from 0, or mix or each"):
            SAMPLED.identify(stereo, RATE, channel=invalid)


def test_each_track_gets_a_result_with_its_language_tag(tmp_path):
    import av

    with av.open(tmp_path / "dubbed.mkv", "w") as container:
        tracks = {name: container.add_stream("pcm_f32le", RATE, layout="mono") for name in ("fr", "zh")}
        tracks["fr"].metadata["language"], tracks["zh"].metadata["language"] = "fre", "eng"
        for name, track in tracks.items():
            frame = av.AudioFrame.from_ndarray(synthesize_turns((name, 3))[None], "flt", "mono")
            frame.sample_rate, frame.pts = RATE, 0
            container.mux(track.encode(frame))
    results = SAMPLED.identify(tmp_path / "dubbed.mkv", track="each")
    assert [(r.track, r.track_language, r.language) for r in results] == [(0, "fre", "fr"), (1, "eng", "zh")]
    with pytest.raises(LidframeError, match="track 2"):
        SAMPLED.identify(tmp_path / "dubbed.mkv", track=2)


def test_intervals_of_one_file_are_reported_in_file_time(tmp_path):
    soundfile.write(
        path := tmp_path / "talk.wav", synthesize_turns(("en", 20), (None, 4), ("de", 10), ("es", 16)), RATE
    )
    utterances = [Utterance("a", audio=path, start=2, end=22), Utterance("b", audio=path, start=21, end=45)]
    first, second = SAMPLED.identify_many(utterances, timeline=True)
    assert (get_intervals(first.segments), first.seconds) == ([[2, 20]], 20)
    np.testing.assert_allclose(get_intervals(second.segments), [[24, 34], [34, 45]], atol=0.3)


def test_identify_many_consumes_an_endless_generator_lazily_and_in_order(tmp_path):
    for language in PITCHES:
        soundfile.write(tmp_path / f"{language}.wav", synthesize_turns((language, 1)), RATE)
    counter = itertools.count()
    paths = (tmp_path / f"{[*PITCHES][index // 4 % 5]}.wav" for index in counter)
    results = SAMPLED.identify_many(paths)
    assert next(results).language == "de"
    assert [result.language for result in itertools.islice(results, 39)] == np.repeat([*PITCHES] * 2, 4)[
        1:
    ].tolist()
    assert next(counter) < 50


@pytest.mark.parametrize("container", [list, iter])
def test_identify_many_reports_each_invalid_item_in_its_position(container):
    clip = synthesize_turns(("fr", 1))
    invalid_items = [
        None,
        7,
        {"a": 1},
        [[1, 2], [3]],
        np.full(RATE, np.nan),
        b"",
        "absent.wav",
        Utterance("u", tokens=["a"]),
    ]
    items = [item for invalid_item in invalid_items for item in (invalid_item, clip)]
    results = list(SAMPLED.identify_many(container(items), RATE, channel="each"))
    assert [(result.language, bool(result.error)) for result in results] == [(None, True), ("fr", False)] * 8


@given(st.lists(st.integers(1, 6), max_size=40), st.sampled_from([list, iter]))
def test_batches_keep_the_order_and_never_split_a_recording(interval_counts, container):
    utterances = [
        Utterance(f"{index}-{start}", audio=b"%d" % index, start=start, end=start + 1)
        for index, count in enumerate(interval_counts)
        for start in range(count)
    ]
    batches = list(map_in_batches(lambda batch: [batch], container(utterances), Workers()))
    assert [utterance.id for batch in batches for utterance in batch] == [u.id for u in utterances]
    assert all(batch[0].start == 0 for batch in batches)
