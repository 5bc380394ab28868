"""Matching language labels, and escaping users' text for tables and terminals."""

import csv
import io
import subprocess
import sys

import langcodes
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lidframe import Corpus, LidframeError, find_language, language_name, match_language, read_table
from lidframe.corpus.languages import _load_common_names
from lidframe.storage.text import escape_control_characters, format_rows, unescape_cell

WHISPER_LABELS = ["en", "zh", "jw", "no", "nn", "tl", "he", "fa", "de"]
FLEURS_LABELS = ["en_us", "cmn_hans_cn", "yue_hant_hk", "nb_no", "fil_ph", "jv_id"]


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        (WHISPER_LABELS, {"en": ["EN", "en-US", "eng", "english", "English (United States)", "en_gb"]}),
        (WHISPER_LABELS, {"zh": ["zho", "chi", "cmn", "Mandarin", "zh-Hant-TW", "Chinese (Simplified)"]}),
        (
            WHISPER_LABELS,
            {"jw": ["jv", "Javanese"], "tl": ["fil", "Tagalog"], "he": ["iw"], "de": ["ger", "Deutsch"]},
        ),
        (
            WHISPER_LABELS,
            {"no": ["nb", "nob", "Norwegian"], "nn": ["nn-NO", "Nynorsk"], "fa": ["Farsi", "pes"]},
        ),
        (FLEURS_LABELS, {"cmn_hans_cn": ["zh-CN", "Mandarin"], "yue_hant_hk": ["Cantonese", "zh-HK"]}),
        (FLEURS_LABELS, {"nb_no": ["no"], "fil_ph": ["tl"], "jv_id": ["jw"], "en_us": ["en-GB"]}),
        (["zh-HK", "zh-CN"], {"zh-HK": ["Cantonese", "yue", "zh-MO"], "zh-CN": ["Mandarin", "zh-TW"]}),
        (["zh", "yue"], {"yue": ["zh-HK", "zh-yue", "Cantonese"], "zh": ["Chinese", "zh-TW", "Mandarin"]}),
        (["lg", "cnh", "sah", "rm"], {"lg": ["Luganda", "lug"], "cnh": ["Hakha Chin"], "rm": ["rm-sursilv"]}),
        (["en", "en-scouse", "en-x-pilots", "qaa"], {"en": ["English", "en-US"], "qaa": ["QAA"]}),
        (["zh-CN", "zh-TW", "en", "en-GB"], {"zh-TW": ["zh-Hant"], "en": ["English", "en-US"]}),
        (
            ["Français", "mandarin", "NA", "na"],
            {"Français": ["fr", "French"], "mandarin": ["cmn"], "NA": ["NA"]},
        ),
    ],
)
def test_language_matches_by_code_tag_or_name(known, expected):
    assert {label: [match_language(name, known) for name in names] for label, names in expected.items()} == {
        label: [label] * len(names) for label, names in expected.items()
    }


@pytest.mark.parametrize("name", ["yue", "Cantonese", "Chinese Cantonese", "Englishx", "und", "", "../en"])
def test_similar_name_does_not_match(name):
    assert find_language(name, WHISPER_LABELS) is None
    with pytest.raises(LidframeError, match="unknown language"):
        match_language(name, WHISPER_LABELS)


@pytest.mark.parametrize(
    ("name", "label"),
    [
        *((name, "zh-HK") for name in ("Mandarin", "cmn", "zh-CN", "zh-TW")),
        ("zh-HK", "zh"),
        ("zh-CN", "yue"),
        ("qab", "qaa"),
        ("qaa-x-north", "qaa-x-south"),
        ("en-x-north", "en-x-south"),
    ],
)
def test_distinct_varieties_do_not_match(name, label):
    assert find_language(name, ["fr", label]) is None


@pytest.mark.parametrize(
    ("name", "known"),
    [("Chinese", FLEURS_LABELS[1:3]), ("Chinese", ["zh-CN", "zh-HK"]), ("eng", ["en-US", "en-GB"])],
)
def test_ambiguous_name_error_lists_candidates(name, known):
    with pytest.raises(LidframeError, match=f"{known[0]}.*{known[1]}"):
        match_language(name, [*known, "fr"])


def test_language_filter_preserves_labels():
    corpus = Corpus.from_lists(["a", "b", "c"], ["Français", "zh-CN", "en"])
    assert corpus.with_languages(["fra", "Chinese"]).languages == ["Français", "zh-CN"]


def test_language_names_equal_langcodes():
    assert _load_common_names() == {code: langcodes.get(code).display_name() for code in _load_common_names()}
    assert language_name("pt-BR") == "Portuguese (Brazil)"
    assert [language_name(label) for label in ("MSA", "Français", "dialect1", "qaa", "")] == [None] * 5


def test_common_codes_do_not_import_langcodes():
    code = (
        "import sys; from lidframe.corpus.languages import *;"
        "names = [language_name(code) for code in ('kab', 'cnh', 'hsb', 'sah', 'iba', 'qaa', 'dialect1')];"
        "assert find_language('qab', ['en', 'qaa']) is None;"
        "print(language_name(match_language('FR', ['en', 'fr'])), 'langcodes' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["French", "False"]


@given(st.lists(st.text("=+-@' \t\r\n\"a", max_size=5), min_size=2, max_size=4))
@example(["=1+1", "'=1", "x" * 200_000])
def test_cells_round_trip_and_are_not_formulas(cells):
    csv.field_size_limit(1 << 20)
    rows = list(csv.reader(io.StringIO(format_rows([cells, cells]), newline=""), delimiter="\t"))
    assert [list(map(unescape_cell, row)) for row in rows] == [cells, cells]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in rows[0])


@given(st.lists(st.text("=' \t\",a", max_size=5), min_size=3, max_size=3))
@example(["a\nb", '"', "x" * 200_000])
def test_read_table_inverts_format_rows(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "cells.tsv"
    path.write_text(format_rows([["utt", "a", "b", "c"], ["u", *cells]]), "utf-8")
    (row,) = read_table(path, ["utt"]).rows.values()
    assert [cell.strip() for cell in row.values()] == ["u", *(cell.strip() for cell in cells)]


def test_negative_numbers_are_not_escaped(tmp_path):
    (tmp_path / "t.tsv").write_text(format_rows([["utt", "=1+1"], ["+4930", -1.5]]), "utf-8")
    assert (tmp_path / "t.tsv").read_text("utf-8") == "utt\t'=1+1\n'+4930\t-1.5\n"
    assert read_table(tmp_path / "t.tsv", ["utt"]).rows == {2: {"utt": "+4930", "=1+1": "-1.5"}}


def test_printable_escapes_only_control_characters():
    assert (
        escape_control_characters("\x1b[0m\x9b\u202e\udce9\n\t", keep="\t")
        == "\\x1b[0m\\x9b\\u202e\\udce9\\n\t"
    )
    assert escape_control_characters("می\u200cروم 中文") == "می\u200cروم 中文"
