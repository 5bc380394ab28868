"""The table of `identify --output`: resuming it, and reading it back."""

import csv
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from conftest import CORPUS, read_rows
from hypothesis import given
from hypothesis import strategies as st

import lidframe
from lidframe import Identification, LidframeError, Segment
from lidframe.identification.queries import Query
from lidframe.identification.rows import COLUMNS, format_result, parse_results
from lidframe.storage.files import lock_path
from lidframe.storage.text import Table

ENGLISH, SPANISH = CORPUS / "test" / "en-000.ogg", CORPUS / "test" / "es-000.ogg"
TABLE = Path("answers.tsv")


class WarningLog(lidframe.Progress):
    def __init__(self):
        self.messages = []

    def caveat(self, text):
        self.messages.append(text)


@pytest.fixture
def update_table(model, tmp_path, monkeypatch):
    """A function that resumes `TABLE`, and returns the names of the files that it identified."""
    monkeypatch.chdir(tmp_path)
    Path("calls").mkdir()
    shutil.copy(ENGLISH, "calls/a.ogg")
    shutil.copy(SPANISH, "calls/b.ogg")

    def run_identify(paths="calls", output=TABLE, **options):
        results = []
        lidframe.identify(paths, model, output=output, on_answer=results.append, **options)
        return [Path(result.path).name for result in results]

    return run_identify


def read_languages():
    return [row["language"] for row in read_rows(TABLE) if row["stamp"]]


def write_rows(rows):
    with TABLE.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter="\t")
        writer.writeheader()
        writer.writerows(rows)


def edit_row(index, **cells):
    rows = read_rows(TABLE)
    rows[index] |= cells
    write_rows(rows)


def test_resuming_preserves_added_columns_and_notes(update_table):
    update_table()
    header, first_row, second_row = TABLE.read_bytes().splitlines()
    lines = [
        b"checked on Monday, caf\xe9",
        header + b"\tnote",
        first_row + b'\t"two\nlines"\t=1+1',
        b'"an open quote',
        b"",
        second_row + b'\tsaid "hi"',
        b"the end, with no newline",
    ]
    TABLE.write_bytes(edited := b"\r\n".join(lines))
    assert update_table() == []
    assert TABLE.read_bytes() == edited + b"\n"

    shutil.copy(SPANISH, "calls/a.ogg")
    shutil.copy(ENGLISH, "calls/c.ogg")
    assert update_table() == ["a.ogg", "c.ogg"]
    prefix, suffix = TABLE.read_bytes().split(b"a.ogg\tes\t")
    assert prefix.startswith(b"\r\n".join(lines[:2]))
    assert b'\t"two\nlines"\t=1+1\n' + b"\r\n".join(lines[3:]) + b"\ncalls" in suffix


@pytest.mark.parametrize(
    "cells", [{"language": "nl"}, {"speaker": "Ann"}, {"segments": "[]"}, {"probability": "1"}], ids=str
)
def test_edited_row_is_never_replaced(cells, update_table):
    update_table(timeline=True)
    edit_row(0, **cells)
    edited_row, log = read_rows(TABLE)[0], WarningLog()
    for path in Path("calls").iterdir():
        os.utime(path, (0, 0))
    assert update_table(timeline=True, progress=log) == ["b.ogg"]
    assert log.messages == []

    shutil.copy(SPANISH, "calls/a.ogg")
    assert update_table(timeline=True, progress=log) == []
    (message,) = log.messages
    assert "a.ogg" in message
    assert read_rows(TABLE)[0] == edited_row


def test_reformatted_numbers_are_not_an_edit(update_table):
    update_table()
    row = read_rows(TABLE)[0]
    edit_row(
        0, probability=f"{float(row['probability']):.7E}", seconds=row["seconds"].replace(".", ",") + "0"
    )
    shutil.copy(SPANISH, "calls/a.ogg")
    assert update_table() == ["a.ogg"]


@pytest.mark.parametrize("line_ending", ["\r", "\r\n"])
def test_decimal_commas_and_line_endings_do_not_change_the_results(line_ending, update_table, model):
    update_table()
    expected = lidframe.identify("calls", model, output=TABLE)
    text = re.sub(r"(\t\d+)\.", r"\1,", TABLE.read_text("utf-8"))
    TABLE.write_text(text, "utf-8", newline=line_ending)
    assert lidframe.identify("calls", model, output=TABLE) == expected
    assert lidframe.export(TABLE, "rttm", "export").seconds == {r.language: r.seconds for r in expected}


def test_rows_without_a_cell_fingerprint_are_compared_by_language_name(update_table):
    update_table()
    rows = [row | {"stamp": row["stamp"].split("-", 2)[2]} for row in read_rows(TABLE)]
    write_rows([{column: row[column] for column in row if column != "speech_seconds"} for row in rows])
    assert update_table() == []
    edit_row(0, language="nl")
    shutil.copy(SPANISH, "calls/a.ogg")
    shutil.copy(ENGLISH, "calls/b.ogg")
    assert update_table() == ["b.ogg"]
    assert read_languages() == ["nl", "en"]


def test_missing_file_keeps_its_result_and_an_error_is_retried(update_table):
    paths = ["calls/a.ogg", "calls/c.ogg"]
    update_table(paths)
    Path("calls/a.ogg").unlink()
    shutil.copy(SPANISH, "calls/c.ogg")
    assert update_table(paths) == ["a.ogg", "c.ogg"]
    assert read_languages() == ["en", "es"]


def test_resumed_call_returns_saved_and_new_results_in_order(update_table, model):
    options = {"timeline": True, "top": 3, "channel": "each"}
    expected = lidframe.identify("calls", model, **options)
    update_table("calls/b.ogg", **options)
    for _ in range(2):
        for result, original in zip(
            lidframe.identify("calls", model, output=TABLE, **options), expected, strict=True
        ):
            assert result.probabilities == pytest.approx(original.probabilities, rel=1e-5)
            assert result.as_dict(top=0) == original.as_dict(top=0)
    edit_row(0, language="nl")
    corrected = lidframe.identify("calls", model, output=TABLE, **options)[1]
    assert (corrected.language, corrected.shares, corrected.segments[0].language) == ("nl", {"nl": 1}, "nl")


@given(
    languages=st.lists(
        st.sampled_from(["en", "zh-HK", "old norse", "a:b", "7", "é"]), min_size=1, unique=True
    ),
    is_unsure=st.booleans(),
    track=st.none() | st.integers(0, 3),
)
def test_cells_parse_back_to_the_result(languages, is_unsure, track):
    fractions = {language: float(f"5e-{1 + 3 * index}") for index, language in enumerate(languages)}
    result = Identification(
        None if is_unsure else languages[0],
        fractions,
        reason="unsure" if is_unsure else None,
        shares=fractions,
        segments=[Segment(index, index + 0.5, language, 0.25) for index, language in enumerate(languages)],
        seconds=7.5,
        speech_seconds=3.25,
        track=track,
        path="call.wav",
    )
    values = format_result(Query("call.wav"), result, top=10) | {"path": "call.wav"}
    cells = {column: "" if value is None else str(value) for column, value in values.items()}
    row = parse_results(Table(TABLE, COLUMNS, {2: cells}))[2]
    assert (row.result, row.is_corrected) == (result, False)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"probability": "97.3"}, "line 3: probability is 97.3"),
        ({"channel": "0.5"}, "line 3: channel is 0.5"),
        ({"seconds": "-1"}, "line 3: seconds is -1"),
        ({"segments": '[{"start": 0, "e'}, "line 3: segments is not"),
        ({"segments": '[{"start": 2, "end": 1, "language": "en"}]'}, "line 3: a segment can't start at 2"),
    ],
)
def test_invalid_cell_is_reported_with_its_line(cells, message, update_table, model):
    update_table()
    edit_row(1, **cells)
    with pytest.raises(LidframeError, match=message):
        lidframe.export(TABLE, "rttm", "export")
    with pytest.raises(LidframeError, match=message):
        lidframe.identify("calls", model, output=TABLE)


def test_export_skips_and_reports_notes(update_table):
    update_table()
    header, first_row, second_row = TABLE.read_text("utf-8").splitlines()
    lines = ["My calls", header, f"{first_row}\tsure", "Checked\ton Monday\tby Ann", second_row]
    TABLE.write_text("\n".join(lines), "utf-8")
    result = lidframe.export(TABLE, "audacity", "labels")
    assert (set(result.seconds), result.failures) == ({"en", "es"}, {})
    assert "Checked" in result.caveats[0]


@pytest.mark.parametrize("export_format", ["clips", "textgrid"])
def test_export_skips_replaced_audio_but_not_a_copy(export_format, update_table):
    update_table()
    os.utime("calls/a.ogg", (0, 0))
    Path("calls/b.ogg").write_bytes(
        ENGLISH.read_bytes().ljust(SPANISH.stat().st_size)[: SPANISH.stat().st_size]
    )
    result = lidframe.export(TABLE, export_format, "export")
    assert list(result.seconds) == ["en"]
    assert "has changed" in result.failures[str(Path("calls/b.ogg"))]


def test_truncated_row_is_identified_again(update_table):
    update_table(timeline=True)
    content = TABLE.read_bytes()
    for byte_count in [10, 23, *range(2, len(content.splitlines()[-1]), 23)]:
        TABLE.write_bytes(content[:-byte_count])
        assert update_table(timeline=True) == ["b.ogg"]
        assert TABLE.read_bytes() == content


def test_cell_beyond_the_csv_field_limit_resumes(update_table):
    update_table(timeline=True)
    TABLE.write_text(TABLE.read_text("utf-8").replace('"[{', '"[' + " " * 200_000 + "{"), "utf-8")
    csv.field_size_limit(131_072)
    assert update_table(timeline=True) == []


def test_corpus_rows_are_keyed_by_corpus_and_utterance_id(update_table):
    for corpus, file_name in [("one", "a.ogg"), ("one", "b.ogg"), ("two", "a.ogg")]:
        Path(corpus).mkdir(exist_ok=True)
        Path(corpus, "wav.scp").write_text(f"call calls/{file_name}\n", "utf-8")
        assert update_table(corpus) == [file_name]
    assert read_languages() == ["es", "en"]


def test_file_keeps_one_row_when_repeated_or_moved(update_table, tmp_path, monkeypatch):
    update_table(["calls", "calls/a.ogg"])
    assert update_table(tmp_path / "calls") == []
    Path("moved").mkdir()
    for name in ("calls", TABLE):
        shutil.move(name, "moved")
    monkeypatch.chdir("moved")
    assert update_table() == []
    expected_uris = [(Path.cwd() / "calls" / name).as_uri() for name in ("a.ogg", "b.ogg")]
    assert [row["uri"] for row in read_rows(TABLE)] == expected_uris


@pytest.mark.skipif(sys.platform != "linux", reason="needs arbitrary file names")
@pytest.mark.parametrize("name", ["caf\udce9.ogg", "=1+1.ogg", ' "tab\tand\nline".ogg', "a.ogg |"])
def test_special_characters_in_a_file_name_resume_and_export(name, update_table, model):
    shutil.copy(ENGLISH, name)
    assert (update_table(name), update_table(name)) == ([name], [])
    assert [result.path for result in lidframe.identify(name, model, output=TABLE)] == [name]
    (row,) = read_rows(TABLE)
    assert not row["path"].startswith("=")
    for export_format in ("kaldi", "lhotse", "clips"):
        lidframe.export(TABLE, export_format, export_format)
        (result,) = lidframe.identify(export_format, model)
        assert result.language == "en"


@pytest.mark.parametrize(
    "content", [b"path\tlanguage\tstamp\ncalls/a.ogg\tde\t0123abcd-4567abcd\n", ENGLISH.read_bytes()], ids=len
)
def test_foreign_file_is_refused_and_unchanged(content, update_table):
    TABLE.write_bytes(content)
    with pytest.raises(LidframeError, match="stays as it is"):
        update_table()
    assert TABLE.read_bytes() == content


def test_table_with_other_options_is_refused_unchanged_and_unlocked(update_table):
    update_table()
    content = TABLE.read_bytes()
    with pytest.raises(LidframeError, match="other options"):
        update_table(languages=["en", "de"])
    assert TABLE.read_bytes() == content
    assert update_table(languages=[], priors={}) == []


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_symlink_shares_the_lock_and_stays_a_symlink(update_table):
    (link := Path("latest.tsv")).symlink_to(TABLE)
    with lock_path(TABLE), pytest.raises(LidframeError, match="another run"):
        update_table(output=link)
    update_table(output=link)
    assert link.is_symlink()
    assert read_languages() == ["en", "es"]
