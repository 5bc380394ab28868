"""Listing directories of audio, and reporting what is skipped."""

import os
import warnings
from collections import defaultdict

import pytest
from conftest import write_files

import lidframe
from lidframe.corpus.discovery import SkipReason, find_audio_files

BINARY_CONTENT = b"\0\xff\xfe\1" * 50


def list_names(directory):
    """Return the relative names of the audio files, and of the skipped paths by reason."""
    skipped = defaultdict(list)
    paths = find_audio_files(directory, skipped)

    def make_relative(paths):
        return [path.relative_to(directory).as_posix() for path in paths]

    return make_relative(paths), {reason: make_relative(paths) for reason, paths in skipped.items()}


@pytest.fixture
def deny_listing(monkeypatch):
    """Make directories called `private` unreadable. Permission bits would not restrict root."""
    scandir = os.scandir

    def scan_unless_private(path):
        if str(path).rstrip(os.sep).endswith("private"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_unless_private)


def test_skipped_paths_are_grouped_by_reason(tmp_path, deny_listing):
    names = ["a.wav", "private/b.wav", "c.codec2x", "d.tar", "e.tar.gz", "f.parquet", "g.wav.part", "h.zip"]
    write_files(tmp_path, dict.fromkeys(names, BINARY_CONTENT))
    (tmp_path / "unmounted").symlink_to(tmp_path / "absent")
    assert list_names(tmp_path) == (
        ["a.wav"],
        {
            SkipReason.UNREADABLE: ["private", "unmounted"],
            SkipReason.UNSUPPORTED: ["c.codec2x"],
            SkipReason.ARCHIVE: ["h.zip"],
            SkipReason.SHARD: ["d.tar", "e.tar.gz", "f.parquet"],
            SkipReason.DOWNLOAD: ["g.wav.part"],
        },
    )


def test_documents_and_hidden_files_cause_no_warning(tmp_path):
    text_files = {"README": "Recordings.\n", "VERSION": "1.0", "_SUCCESS": "", "notes.rst": "Café\n"}
    binary_names = ["a.wav", "cover.jpg", "Thumbs.db", ".DS_Store", "._a.wav", ".git/index", "cuts.jsonl.gz"]
    write_files(tmp_path, text_files | dict.fromkeys(binary_names, BINARY_CONTENT))
    with warnings.catch_warnings(action="error"):
        assert find_audio_files(tmp_path) == [tmp_path / "a.wav"]


def test_warning_has_count_and_first_paths(tmp_path):
    write_files(tmp_path, {f"{index}.zip": "" for index in range(7)})
    with pytest.warns(lidframe.LidframeWarning, match=r"archives.* \(7\): .*0\.zip, .* and 2 more") as record:
        find_audio_files(tmp_path)
    assert len(record) == 1


def test_linked_directory_is_listed_once_under_its_own_name(tmp_path):
    write_files(tmp_path, {"root/b/1.wav": "", "external/2.wav": ""})
    for name, target in {"a": "root/b", "b/cycle": "root", "c": "external"}.items():
        (tmp_path / "root" / name).symlink_to(tmp_path / target)
    names, skipped = list_names(tmp_path / "root")
    assert names == ["b/1.wav", "c/2.wav"]
    assert sorted(skipped[SkipReason.REPEATED_DIRECTORY]) == ["a", "b/cycle"]


def test_check_lists_unreadable_directory_as_problem(tmp_path, deny_listing):
    write_files(tmp_path, {"fr/a.wav": "", "private/b.wav": ""})
    with pytest.warns(lidframe.LidframeWarning, match="private"):
        problems = lidframe.check(tmp_path).problems
    assert problems["paths that can't be read"] == [str(tmp_path / "private")]
