"""A writer replaces or deletes only its own unmodified outputs."""

import errno
import shutil
import stat
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lidframe import LidframeError, LidframeWarning
from lidframe.storage.files import (
    MANIFEST_NAME,
    check_output,
    lock_path,
    stage_output,
    stage_outputs,
    write_output,
)


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST_NAME)
    return {path.relative_to(directory).as_posix(): path.read_text("utf-8") for path in paths}


def test_own_output_is_replaced_in_a_copy_of_the_directory(tmp_path):
    write_output(tmp_path / "first" / "a.txt", "1", "embed")
    copy = shutil.copytree(tmp_path / "first", tmp_path / "second", copy_function=shutil.copyfile)
    check_output(copy / "a.txt", "embed")
    write_output(copy / "a.txt", "2", "embed")
    assert read_files(tmp_path) == {"first/a.txt": "1", "second/a.txt": "2"}


@pytest.mark.parametrize("cause", ["edited", "other writer", "no manifest", "corrupt manifest"])
def test_foreign_file_is_refused_or_backed_up(cause, tmp_path):
    write_output(path := tmp_path / "a.txt", "1" if cause == "edited" else "2", "embed")
    path.write_text("2", "utf-8")
    if cause == "no manifest":
        (tmp_path / MANIFEST_NAME).unlink()
    elif cause == "corrupt manifest":
        (tmp_path / MANIFEST_NAME).write_text("[1", "utf-8")
    writer = "audit" if cause == "other writer" else "embed"
    with pytest.raises(LidframeError, match=rf"a\.txt exists .* `{writer}`"):
        check_output(path, writer)
    with pytest.warns(LidframeWarning, match=r"kept as a\.txt\.old\."):
        write_output(path, "3", writer)
    assert read_files(tmp_path) == {"a.txt": "3", "a.txt.old": "2"}


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(["run", "audit", "user"]), st.sampled_from("ab")), max_size=8))
def test_content_is_lost_only_to_its_own_writer(tmp_path_factory, operations):
    directory = tmp_path_factory.mktemp("outputs")
    expected, last_writes = set(), {}
    for index, (writer, name) in enumerate(operations):
        last_writer, last_content = last_writes.get(name, (None, None))
        if writer in (last_writer, "user"):
            expected.discard(last_content)
        expected.add(content := str(index))
        last_writes[name] = writer, content
        if writer == "user":
            (directory / name).write_text(content, "utf-8")
        else:
            with warnings.catch_warnings(action="ignore"):
                write_output(directory / name, content, writer)
    assert sorted(read_files(directory).values()) == sorted(expected)


def test_obsolete_outputs_are_deleted_unless_edited(tmp_path):
    with stage_outputs(tmp_path, "run") as staging_directory:
        for name in ("x/a", "y/b"):
            (staging_directory / name).parent.mkdir()
            (staging_directory / name).write_text("1", "utf-8")
    (tmp_path / "y/b").write_text("2", "utf-8")
    with pytest.warns(LidframeWarning, match=r"b\.old"), stage_outputs(tmp_path, "run", ["x/a", "y/b"]):
        pass
    assert read_files(tmp_path) == {"y/b.old": "2"}
    assert not (tmp_path / "x").exists()


def test_failed_write_changes_nothing(tmp_path):
    write_output(tmp_path / "a.txt", "1", "embed")
    with pytest.raises(KeyboardInterrupt), stage_output(tmp_path / "a.txt", "embed") as staged_path:
        staged_path.write_text("2", "utf-8")
        raise KeyboardInterrupt
    assert read_files(tmp_path) == {"a.txt": "1"}
    check_output(tmp_path / "a.txt", "embed")


def test_full_disk_error_names_the_directory(tmp_path):
    with pytest.raises(OSError, match=tmp_path.name), stage_output(tmp_path / "a.txt", "embed"):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_only_own_staging_directory_is_stale(tmp_path):
    for name in (".lidframe-staging/b.txt", ".notes.partial/c.txt"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("0", "utf-8")
    write_output(tmp_path / "a.txt", "1", "embed")
    assert read_files(tmp_path) == {"a.txt": "1", ".notes.partial/c.txt": "0"}


def test_directory_is_never_replaced(tmp_path):
    (tmp_path / "a").mkdir()
    with pytest.raises(LidframeError, match="not a regular file"):
        write_output(tmp_path / "a", "1", "embed")


def test_symlink_and_mode_are_preserved(tmp_path):
    write_output(target := tmp_path / "a.txt", "1", "embed")
    target.chmod(0o600)
    (link := tmp_path / "latest.txt").symlink_to(target)
    write_output(link, "2", "embed")
    assert link.is_symlink()
    assert (target.read_text("utf-8"), stat.S_IMODE(target.stat().st_mode)) == ("2", 0o600)


def test_lock_follows_symlink(tmp_path):
    def refuse_waiting():
        raise TimeoutError

    (link := tmp_path / "latest.tsv").symlink_to("a.tsv")
    with lock_path(tmp_path / "a.tsv"), pytest.raises(TimeoutError), lock_path(link, refuse_waiting):
        pass
    assert list(tmp_path.iterdir()) == [link]


def test_concurrent_writers_keep_every_manifest_entry(tmp_path):
    paths = [tmp_path / f"{index}.txt" for index in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: write_output(path, "1", "embed"), paths))
    for path in paths:
        check_output(path, "embed")
    assert len(read_files(tmp_path)) == len(paths)
