"""Language tags that contradict their tracks, and errors that name the track and the channel."""

import pytest
from conftest import read_rows
from layouts import GERMAN, SILENCE, SPANISH, encode_tracks

import lidframe
from lidframe.cli.identify import format_text, identify
from lidframe.inference.tags import is_tag_wrong

LANGUAGES = ["de", "en", "jw", "nn", "no", "pt", "tl", "yue", "zh"]


@pytest.mark.parametrize(
    ("tag", "shares", "expected"),
    [
        *((tag, {"de": 1}, False) for tag in ["ger", "deu", "de", "DEU", "de-AT", "German"]),
        *((tag, {"de": 1}, True) for tag in ["eng", "en-US", "chi", "nor"]),
        *((tag, {"de": 1}, None) for tag in [None, "und", "mul", "zxx", "qaa", "zul", "???"]),
        *((tag, {label: 1}, False) for tag, label in [("nor", "nn"), ("nob", "no"), ("chi", "yue")]),
        *((tag, {label: 1}, False) for tag, label in [("jav", "jw"), ("fil", "tl"), ("pt-BR", "pt")]),
        ("eng", {"de": 0.7, "en": 0.3}, False),
        ("eng", {"de": 0.95, "en": 0.05}, True),
    ],
)
def test_tag_is_compared_by_language_and_share(tag, shares, expected):
    result = lidframe.Identification(next(iter(shares)), shares, shares=shares, track_language=tag)
    assert is_tag_wrong(result, LANGUAGES, LANGUAGES) is expected


@pytest.mark.parametrize(
    ("tag", "language", "reason", "expected"),
    [
        ("eng", "de", None, False),  # the model hesitates between the two
        ("eng", None, "unsure", None),
        ("eng", None, "unknown", True),
        ("por", None, "unknown", None),
        ("por", "de", None, True),
    ],
)
def test_tag_is_wrong_only_if_the_decision_excludes_it(tag, language, reason, expected):
    shares = {"unknown" if reason == "unknown" else "de": 1}
    result = lidframe.Identification(
        language, {"de": 0.6, "en": 0.4}, reason, shares=shares, track_language=tag
    )
    assert is_tag_wrong(result, LANGUAGES, ["de", "en"]) is expected


@pytest.fixture(scope="module")
def film_path(tmp_path_factory):
    tracks = [[GERMAN], [GERMAN], [SPANISH], [SILENCE]]
    return encode_tracks(
        tmp_path_factory.mktemp("films") / "a.mkv", tracks, tags=["eng", "ger", "und", "spa"]
    )


def test_wrong_tag_is_in_text_json_and_table(model, film_path, tmp_path):
    for _ in range(2):  # the second run reads the table
        results = lidframe.identify(film_path, model, track="each", output=tmp_path / "table.tsv")
        assert [result.as_dict().get("wrong_tag") for result in results] == [True, False, None, None]
        assert [format_text(result).endswith("\twrong tag: eng") for result in results] == [
            True,
            *[False] * 3,
        ]
    assert [row["wrong_tag"] for row in read_rows(tmp_path / "table.tsv")] == ["yes", "no", "", ""]


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "flac"), ("a.opus", "libopus"), ("a.m4a", "alac")])
def test_default_track_is_checked_too(model, tmp_path, name, codec):
    path = encode_tracks(tmp_path / name, [[GERMAN]], codec, tags=["spa"])
    (result,) = lidframe.identify(path, model)
    assert (result.track, result.track_language, result.wrong_tag) == (None, "spa", True)
    assert format_text(result).split("\t")[::2] == [str(path), "wrong tag: spa"]


def test_one_command_lists_the_wrong_tags(model_path, film_path, capsys):
    identify([str(film_path.parent)], model_path, wrong_tags=True, jobs=1)
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith(f"{film_path} [track 0, tagged eng]\tde (German)")


def test_error_names_its_track_and_channel(model, film_path, tmp_path):
    path = tmp_path / "damaged.mkv"
    head, _, tail = film_path.read_bytes().rpartition(b"A_PCM/INT/LIT")
    path.write_bytes(head + b"A_UNKNOWN/XYZ" + tail)
    *readable, failed = lidframe.identify(
        path, model, track="each", channel="each", output=tmp_path / "t.tsv"
    )
    assert not any(result.error for result in readable)
    assert format_text(failed).startswith(f"error: {path}: track 3, channel 0: FFmpeg has no decoder")
    assert failed.as_dict() == {"path": str(path), "error": failed.error, "track": 3, "channel": 0}
    assert [read_rows(tmp_path / "t.tsv")[-1][column] for column in ("track", "channel")] == ["3", "0"]
    with pytest.raises(lidframe.AudioError, match="mkv: track 1: there is no channel 4"):
        model.identify(path, track=1, channel=4)
    path.write_bytes(film_path.read_bytes().replace(b"A_PCM/INT/LIT", b"A_UNKNOWN/XYZ"))
    with pytest.raises(lidframe.AudioError, match="mkv: track 0: FFmpeg has no decoder"):
        model.identify(path)
