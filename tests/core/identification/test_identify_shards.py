"""`identify` on shards: streaming, the result table, and workers."""

import gc
from pathlib import Path

import pytest
from conftest import read_rows
from shards import build_members, build_rows, get_languages, write_parquet, write_tar
from tones import EXHAUSTIVE

import lidframe
from lidframe.cli.identify import format_text
from lidframe.corpus.utterance import Utterance
from lidframe.identification.sheet import Line


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def identify_new(paths, **options):
    results = []
    lidframe.identify(paths, EXHAUSTIVE, output="answers.tsv", on_answer=results.append, **options)
    return results


def read_joined_cells():
    return [(row["shard"], row["key"], row["row"], row["language"]) for row in read_rows("answers.tsv")]


def test_result_names_its_shard_key_and_row():
    _, result = lidframe.identify(write_tar(Path("a.tar"), build_members(2, "d/")), EXHAUSTIVE)
    expected = {"path": "a.tar::d/001", "utt": "d/001", "shard": "a.tar", "key": "d/001", "row": 1}
    assert result.as_dict().items() > expected.items()
    assert format_text(result).startswith("a.tar::d/001\ten (English)")


def test_empty_shard_is_not_a_silent_success():
    with pytest.raises(lidframe.LidframeError, match=r"no audio files in a\.tar"):
        identify_new(write_tar(Path("a.tar"), []))


@pytest.mark.parametrize("stop_count", [20, 35])
def test_table_resumes_in_the_middle_of_a_shard(stop_count):
    write_tar(Path("data/a.tar"), build_members(25))
    write_parquet(Path("data/b.parquet"), build_rows(25), row_group_size=7)
    expected = [
        (f"data/{shard}", f"{row:03d}{suffix}", str(row), language)
        for shard, suffix in [("a.tar", ""), ("b.parquet", ".wav")]
        for row, language in enumerate(get_languages(25))
    ]

    def interrupt_run(result):
        if (result.shard, result.key) == expected[stop_count - 1][:2]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lidframe.identify("data", EXHAUSTIVE, output="answers.tsv", on_answer=interrupt_run)
    with Path("answers.tsv").open("a", encoding="utf-8") as file:
        file.write("::".join(expected[stop_count][:2])[:-1])  # as a killed process leaves it
    assert [result.key for result in identify_new("data")] == [key for _, key, *_ in expected[stop_count:]]
    assert read_joined_cells() == expected
    assert identify_new([Path("data/a.tar").absolute(), "data/b.parquet"]) == []
    saved = lidframe.identify("data", EXHAUSTIVE, output="answers.tsv")
    assert [(r.shard, r.key, str(r.row), r.language) for r in saved] == expected


def test_shard_error_stays_in_the_table_until_the_shard_is_repaired():
    content = write_tar(Path("a.tar"), build_members(3)).read_bytes()
    Path("a.tar").write_bytes(content[:12_000])
    for _ in range(2):
        identify_new("a.tar")
        assert [(row["key"], bool(row["error"])) for row in read_rows("answers.tsv")] == [
            ("000", False), ("001", True), ("", True),
        ]  # fmt: skip
    Path("a.tar").write_bytes(content)
    identify_new("a.tar")
    assert [cells[-1] for cells in read_joined_cells()] == get_languages(3)


def test_samples_and_rows_do_not_accumulate_in_memory():
    def count_objects():
        return sum(type(each) is Line or issubclass(type(each), Utterance) for each in gc.get_objects())

    def record_count(result):
        if result.row == 399:
            counts.append(count_objects() - baseline)

    write_tar(Path("a.tar"), build_members(400))
    gc.collect()
    baseline, counts = count_objects(), []
    lidframe.identify("a.tar", EXHAUSTIVE, output="answers.tsv", on_answer=record_count)
    assert counts[0] < 200


def test_export_cuts_clips_from_shards():
    write_tar(Path("data/a.tar"), build_members(2, "../"))
    write_parquet(Path("data/b.parquet"), build_rows(3))
    identify_new("data")
    lidframe.export("answers.tsv", "clips", output="clips")
    results = lidframe.identify("clips", EXHAUSTIVE)
    assert sorted(result.language for result in results) == ["de", "de", "en", "en", "es"]
