"""Each export format, read back by its own ecosystem's library and by lidframe."""

import json
import os
import shutil
import tracemalloc
from dataclasses import asdict
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pympi
import pytest
import soundfile
from conftest import CORPUS, run_cli
from praatio import textgrid

import lidframe
from lidframe import Corpus, LidframeError, Segment
from lidframe.audio.windows import read_windows
from lidframe.storage.files import open_staging_directory
from lidframe.storage.text import format_rows

SAMPLE_RATE = 8000
UNSAFE_LABEL = '../=a "b" <c>'
#: By file and channel: start, end, language and confidence.
TIMELINES = {
    ("monday/my call.wav", None): [(0.5, 2, "en", 0.9), (2, 3, None, 0.8), (4, 5.25, UNSAFE_LABEL, 0.6)],
    ("tuesday/my call.wav", None): [(1, 4, "fr", 0.99)],
    ("stereo.flac", 0): [(0, 3, "en", 0.7)],
    ("stereo.flac", 1): [(2, 6, "fr", 0.95)],
    ("raw.sln", None): [(3, 4, "en", 0.5)],
    ("quiet.wav", None): [],
}
FORMATS = ["textgrid", "eaf", "audacity", "rttm", "kaldi", "lhotse", "clips"]


def generate_samples(name):
    rng = np.random.default_rng(list(name.encode()))
    return rng.integers(-9000, 9000, (6 * SAMPLE_RATE, 2 if "stereo" in name else 1), np.int16)


def get_expected_clips(predicate=lambda *segment: True):
    """The language and the samples of each segment that a corpus should get."""
    return sorted(
        (
            language,
            generate_samples(name)[int(start * SAMPLE_RATE) : int(end * SAMPLE_RATE), channel or 0].tobytes(),
        )
        for (name, channel), segments in TIMELINES.items()
        for start, end, language, confidence in segments
        if language and predicate(end - start, language, confidence)
    )


def encode_pcm(samples):
    return np.round(samples * 32768).astype(np.int16).tobytes()


def read_clips(directory):
    return sorted(
        (u.language, b"".join(encode_pcm(window.samples) for window in read_windows(u.audio, [u.span])))
        for u in Corpus.read(directory)
    )


def replace_spaces(pairs):
    return sorted((language.replace(" ", "_"), samples) for language, samples in pairs)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write_table(path, columns, rows):
    path.write_text(format_rows([columns, *rows]), "utf-8")


def format_segments(segments):
    return json.dumps([asdict(Segment(*fields)) for fields in segments])


def write_result_table(path, timelines):
    rows = (
        [name, segments[0][2] if segments else None, 0.9, channel, format_segments(segments)]
        for (name, channel), segments in timelines.items()
    )
    write_table(path, ["path", "language", "probability", "channel", "segments"], rows)
    return path


@pytest.fixture
def table_path(tmp_path):
    for name, _ in TIMELINES:
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(generate_samples(name).tobytes()) if "raw" in name else soundfile.write(
            path, generate_samples(name), SAMPLE_RATE
        )
    return write_result_table(tmp_path / "answers.tsv", TIMELINES)


def get_expected_intervals(name, channel=None):
    return [(start, end, language or "unknown") for start, end, language, _ in TIMELINES[name, channel]]


def test_textgrid_spans_the_recording_with_one_tier_per_channel(table_path, tmp_path):
    result = lidframe.export(table_path, "textgrid", tmp_path / "out")
    grids = {path.stem: textgrid.openTextgrid(path, includeEmptyIntervals=False) for path in result.files}
    assert set(grids) == {"monday-my call", "tuesday-my call", "stereo", "raw", "quiet"}
    assert {grid.maxTimestamp for grid in grids.values()} == {6}
    assert list(map(tuple, grids["monday-my call"].getTier("language").entries)) == get_expected_intervals(
        "monday/my call.wav"
    )
    assert list(map(tuple, grids["stereo"].getTier("language-channel1").entries)) == get_expected_intervals(
        "stereo.flac", 1
    )
    assert result.seconds == {"fr": 7, "en": 5.5, UNSAFE_LABEL: 1.25}


def test_eaf_has_the_segments_and_links_the_recording(table_path, tmp_path):
    lidframe.export(table_path, "eaf", tmp_path / "out")
    document = pympi.Eaf(tmp_path / "out" / "monday-my call.eaf")
    intervals = [
        (start / 1000, end / 1000, text)
        for start, end, text in document.get_annotation_data_for_tier("language")
    ]
    assert sorted(intervals) == get_expected_intervals("monday/my call.wav")
    (media,) = document.get_linked_files()
    assert media["MIME_TYPE"] == "audio/x-wav"
    assert media["MEDIA_URL"] == (tmp_path / "monday" / "my call.wav").as_uri()
    assert (tmp_path / "out" / unquote(media["RELATIVE_MEDIA_URL"])).is_file()


def test_audacity_has_one_file_per_channel_and_rttm_one_in_all(table_path, tmp_path):
    lidframe.export(table_path, "audacity", output_directory := tmp_path / "out")
    assert (output_directory / "stereo-channel1.txt").read_text("utf-8") == "2.000000\t6.000000\tfr\n"
    (rttm_path,) = lidframe.export(table_path, "rttm", output_directory).files
    assert "SPEAKER tuesday-my_call 1 1.000 3.000 <NA> <NA> fr <NA> <NA>" in rttm_path.read_text("utf-8")


@pytest.mark.parametrize("export_format", ["kaldi", "lhotse", "clips"])
def test_corpus_reads_back_sample_for_sample(export_format, table_path, tmp_path):
    lidframe.export(table_path, export_format, tmp_path / "my corpus")
    assert read_clips(tmp_path / "my corpus") == (
        replace_spaces(get_expected_clips()) if export_format == "kaldi" else get_expected_clips()
    )


def test_lhotse_validates_and_loads_its_manifests_and_the_kaldi_directory(table_path, tmp_path):
    lhotse = pytest.importorskip("lhotse")

    def load_clips(recordings, supervisions):
        lhotse.validate_recordings_and_supervisions(recordings, supervisions, read_data=True)
        return sorted(
            (s.language, encode_pcm(recordings[s.recording_id].load_audio(s.channel, s.start, s.duration)))
            for s in supervisions
        )

    manifests = [
        path for path in lidframe.export(table_path, "lhotse", tmp_path / "l").files if path.suffix == ".gz"
    ]
    assert load_clips(*map(lhotse.load_manifest, manifests)) == get_expected_clips()
    lidframe.export(table_path, "kaldi", tmp_path / "k")
    assert load_clips(*lhotse.load_kaldi_data_dir(tmp_path / "k", SAMPLE_RATE)[:2]) == replace_spaces(
        get_expected_clips()
    )


def test_filters_select_segments(table_path, tmp_path):
    flags = ["--languages", "English,fra,de", "--min-confidence", 0.6, "--min-seconds", 2, "--max-seconds", 3]
    result = run_cli("export", table_path, "--to", "clips", "--output", tmp_path / "out", *flags)
    assert "No segment is in de" in result.stderr
    assert read_clips(tmp_path / "out") == get_expected_clips(
        lambda seconds, language, confidence: (
            language != UNSAFE_LABEL and confidence >= 0.6 and 2 <= seconds <= 3
        )
    )
    with pytest.raises(LidframeError, match="no such segments"):
        lidframe.export(table_path, "clips", tmp_path / "none", min_seconds=60)


@pytest.mark.parametrize("export_format", FORMATS)
def test_nothing_is_replaced_or_written_elsewhere(export_format, table_path, tmp_path):
    original_files, output_directory = read_files(tmp_path), tmp_path / "deep" / "out"
    exported_paths = lidframe.export(table_path, export_format, output_directory).files
    assert read_files(tmp_path) == original_files | read_files(output_directory)
    assert (
        sorted(read_files(output_directory))
        == exported_paths
        == lidframe.export(table_path, export_format, output_directory).files
    )
    exported_paths[0].unlink()
    exported_paths[-1].write_bytes(b"edited")
    original_files = read_files(tmp_path)
    with pytest.raises(LidframeError, match="already has"):
        lidframe.export(table_path, export_format, output_directory)
    assert read_files(tmp_path) == original_files


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_symlink_in_the_output_directory_is_not_followed(table_path, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "en").symlink_to(tmp_path / "monday")
    with pytest.raises(LidframeError, match="already has"):
        lidframe.export(table_path, "clips", tmp_path / "out")
    assert len(read_files(tmp_path / "monday")) == 1


@pytest.mark.parametrize("export_format", ["kaldi", "lhotse", "clips"])
def test_missing_recording_is_reported_and_the_others_are_exported(export_format, table_path, tmp_path):
    (tmp_path / "stereo.flac").unlink()
    assert list(lidframe.export(table_path, export_format, tmp_path / "out").failures) == ["stereo.flac"]
    assert len(Corpus.read(tmp_path / "out")) == len(get_expected_clips()) - 2


def test_corpus_keeps_its_times_and_speakers_through_identify_and_export(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(CORPUS / "test" / "en-000.ogg", "one.ogg")
    rows = [["u1", "one.ogg", "a-b", 0, 1.5], ["u2", "one.ogg", "a", 0.5, 2]]
    write_table(Path("data.tsv"), ["utt", "path", "speaker", "start", "end"], rows)
    lidframe.identify("data.tsv", model, output="answers.tsv")
    monkeypatch.chdir(CORPUS)
    lidframe.export(tmp_path / "answers.tsv", "kaldi", output_directory := tmp_path / "out")
    assert [(u.speaker, u.start, u.end) for u in Corpus.read(output_directory)] == [
        ("a", 0.5, 2),
        ("a-b", 0, 1.5),
    ]
    pairs = [line.split() for line in (output_directory / "utt2spk").read_text("utf-8").splitlines()]
    assert pairs == sorted(pairs) == sorted(pairs, key=lambda pair: pair[::-1])  # as Kaldi requires
    (grid,) = lidframe.export(tmp_path / "answers.tsv", "textgrid", output_directory).files
    assert textgrid.openTextgrid(grid, False).tierNames == ("language", "language-2")


def test_memory_does_not_grow_with_the_audio(tmp_path):
    soundfile.write(tmp_path / "long.wav", np.ones(3600 * SAMPLE_RATE, np.int16), SAMPLE_RATE)
    table_path = write_result_table(tmp_path / "answers.tsv", {("long.wav", None): [(1, 3599, "en", 1)]})
    tracemalloc.start()
    clip_path = lidframe.export(table_path, "clips", tmp_path / "out").files[0]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert soundfile.info(clip_path).duration == 3598
    assert peak < clip_path.stat().st_size / 4


MIXED = [(0, 3, "de", 0.5), (3, 5, "es", 0.75)]


@pytest.mark.parametrize(
    ("language", "reason", "shares", "segments", "expected_seconds"),
    [
        ("nl", "", "de:0.6 es:0.4", MIXED, {"nl": 3, "es": 2}),
        ("es", "", "de:0.6 es:0.4", MIXED, {"es": 5}),
        ("", "", "de:0.6 es:0.4", MIXED, {"es": 2}),
        ("de", "unsure", "de:0.6 es:0.4", MIXED, {"de": 3, "es": 2}),
        ("nl", "", "", MIXED, {"nl": 3, "es": 2}),
        ("nl", "unknown", "unknown:1", [(0, 3, None, 0.5)], {"nl": 3}),
        ("nl", "no speech", "", [], {"nl": 6}),
        ("nl", "", "de:1", None, {"nl": 6}),
    ],
)
def test_edited_language_is_exported_with_full_confidence(
    language, reason, shares, segments, expected_seconds, tmp_path
):
    cells = {"path": "call.wav", "language": language, "probability": 0.5, "reason": reason, "shares": shares}
    cells |= {"seconds": 6, "segments": None if segments is None else format_segments(segments)}
    write_table(table_path := tmp_path / "answers.tsv", list(cells), [list(cells.values())])
    result = lidframe.export(table_path, "rttm", tmp_path / "out", min_confidence=0.7)
    assert result.seconds == expected_seconds
    assert "edited language" in result.caveats[0]


def test_export_removes_the_staging_directory_of_a_killed_export(table_path, tmp_path):
    with open_staging_directory(output_directory := tmp_path / "out") as staging_directory:
        pass
    staging_directory.mkdir()
    (staging_directory / "incomplete.wav").touch()
    assert lidframe.export(table_path, "rttm", output_directory).files == list(output_directory.iterdir())


def test_utterances_without_times_are_refused(tmp_path):
    write_table(tmp_path / "old.tsv", ["path", "language", "probability", "utt"], [["a.wav", "en", 1, "u"]])
    with pytest.raises(LidframeError, match=r"lacks the column\(s\) end, start"):
        lidframe.export(tmp_path / "old.tsv", "rttm", tmp_path / "out")
