"""Scoring timelines, against analytic cases and against pyannote."""

import json

import pytest
from conftest import run_cli
from hypothesis import given
from hypothesis import strategies as st

import lidframe
from lidframe import LidframeError


def write_rttm(path, *rows, line_type="SPEAKER"):
    lines = (
        f"{line_type} {name} {channel} {start} {duration} <NA> <NA> {language} <NA> <NA>\n"
        for name, channel, start, duration, language in rows
    )
    path.write_text("".join(lines), "utf-8")
    return path


def get_durations(result):
    return [result[key] for key in ("confusion", "missed", "false_alarm", "speech")]


def test_each_error_type_and_the_collar(tmp_path):
    reference = write_rttm(
        tmp_path / "reference.rttm", ("a", 1, 0, 10, "en"), ("a", 1, 10, 10, "fr"), ("b", 1, 0, 5, "en")
    )
    hypothesis = write_rttm(
        tmp_path / "hypothesis.rttm", ("a", 1, 1, 11, "en"), ("a", 1, 12, 11, "fr"), ("c", 1, 0, 4, "fr")
    )
    result = json.loads(run_cli("evaluate", hypothesis, reference, "--json").stdout)
    assert get_durations(result) == [2, 1 + 5, 3 + 4, 25]
    assert result["error"] == 15 / 25
    assert len(result["caveats"]) == 2
    assert get_durations(lidframe.evaluate_timelines(hypothesis, reference, collar=1)["recordings"]["a"]) == [
        1.5,
        0.5,
        2.5,
        18,
    ]


def test_languages_match_across_codes_and_names(tmp_path):
    reference = write_rttm(
        tmp_path / "reference.rttm", ("a", 1, 0, 4, "English"), ("a", 2, 0, 4, "fra"), line_type="LANGUAGE"
    )
    for first, second, error in [("en", "fr", 0), ("fr", "en", 1)]:
        hypothesis = write_rttm(tmp_path / "hypothesis.rttm", ("a", 1, 0, 4, first), ("a", 2, 0, 4, second))
        assert lidframe.evaluate_timelines(hypothesis, reference)["error"] == error


@pytest.mark.parametrize("names", ["12", "01", "AB", "ab", "LR", ["left", "right"]])
def test_swapped_channels_are_errors_in_any_naming_convention(names, tmp_path):
    reference = write_rttm(
        tmp_path / "reference.rttm", ("a", names[0], 0, 4, "en"), ("a", names[1], 0, 4, "fr")
    )
    for first, second, error in [("en", "fr", 0), ("fr", "en", 1)]:
        hypothesis = write_rttm(tmp_path / "hypothesis.rttm", ("a", 1, 0, 4, first), ("a", 2, 0, 4, second))
        result = lidframe.evaluate_timelines(hypothesis, reference)
        assert (result["error"], result["caveats"]) == (error, [])


def test_speech_on_the_silent_channel_is_an_error(tmp_path):
    common = ("a", 1, 0, 4, "en"), ("a", 2, 0, 4, "fr")
    reference = write_rttm(tmp_path / "reference.rttm", *common, ("b", 1, 0, 3, "en"))
    hypothesis = write_rttm(tmp_path / "hypothesis.rttm", *common, ("b", 2, 0, 3, "en"))
    assert get_durations(lidframe.evaluate_timelines(hypothesis, reference)) == [0, 3, 3, 11]


def test_channels_that_do_not_correspond_are_reported(tmp_path):
    reference = write_rttm(
        tmp_path / "reference.rttm", ("a", "agent", 0, 4, "en"), ("a", "client", 0, 4, "fr")
    )
    assert lidframe.evaluate_timelines(reference, reference)["error"] == 0
    hypothesis = write_rttm(tmp_path / "hypothesis.rttm", ("a", 1, 0, 4, "en"))
    assert "scored together" in lidframe.evaluate_timelines(hypothesis, reference)["caveats"][0]
    write_rttm(hypothesis, ("a", 1, 0, 4, "en"), ("a", 2, 0, 4, "fr"))
    with pytest.raises(LidframeError, match="channels 1, 2, and the reference agent, client"):
        lidframe.evaluate_timelines(hypothesis, reference)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (("my call", 1, 0, 4, "en"), "line 1"),
        (("a", 1, 0, -4, "en"), "line 1"),
        (("a", 1, "0,5", 4, "en"), "line 1"),
        (("a", 1, 0, 4, "Swiss German"), "line 1"),
        (("other", 1, 0, 4, "en"), "same names"),
    ],
)
def test_malformed_file_is_refused(fields, message, tmp_path):
    reference = write_rttm(tmp_path / "reference.rttm", ("a", 1, 0, 4, "en"))
    with pytest.raises(LidframeError, match=message):
        lidframe.evaluate_timelines(write_rttm(tmp_path / "hypothesis.rttm", fields), reference)


TIMES = st.integers(0, 200).map(lambda count: count / 10)
LINES = st.lists(
    st.tuples(st.just("a"), st.just(1), TIMES, TIMES, st.sampled_from(["en", "fr", "zh"])),
    min_size=1,
    max_size=8,
)


@pytest.mark.filterwarnings("ignore:'uem' was approximated")
@given(predicted_lines=LINES, expected_lines=LINES, collar=st.sampled_from([0, 0.25, 2]))
def test_error_rate_agrees_with_pyannote(predicted_lines, expected_lines, collar, tmp_path_factory):
    identification = pytest.importorskip("pyannote.metrics.identification")
    from pyannote.database.util import load_rttm

    directory = tmp_path_factory.mktemp("rttm")
    paths = (
        write_rttm(directory / "hypothesis.rttm", *predicted_lines),
        write_rttm(directory / "reference.rttm", *expected_lines),
    )
    predicted, expected = (load_rttm(path)["a"] for path in paths)
    pyannote_result = identification.IdentificationErrorRate(collar=collar)(
        expected, predicted, detailed=True
    )
    result = lidframe.evaluate_timelines(*paths, collar=collar)
    names = ["confusion", "missed detection", "false alarm", "total", "identification error rate"]
    assert [*get_durations(result), result["error"]] == pytest.approx(
        [pyannote_result[name] for name in names], abs=1e-6
    )
