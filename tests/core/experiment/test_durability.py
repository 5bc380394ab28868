"""After a run is killed or fails, the next one gives the same scores as an uninterrupted run."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from conftest import TEST, TINY, TINY_FLAGS, TRAIN, build_command, run_cli

import lidframe
from lidframe.audio.decode import decode

pytestmark = pytest.mark.filterwarnings("ignore:.*is kept as model.lid.old")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def build_arguments(exp, jobs=1):
    return ["run", "gsv-svm", "--train", TRAIN, "--test", TEST, "--exp", exp, "--jobs", jobs, *TINY_FLAGS]


def start_cli(*arguments):
    return subprocess.Popen(
        build_command(*arguments),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def list_cache_entries(exp):
    return {path: path.stat().st_ino for path in exp.glob("cache/*/*.lidcache")}


def wait_for_entries(count, exp, process):
    while len(list_cache_entries(exp)) < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


@pytest.fixture(scope="module")
def assert_run_completes():
    """Run to completion in a directory, and compare with an uninterrupted run."""

    def compute_scores(exp):
        return lidframe.run("gsv-svm", TRAIN, TEST, exp=exp, options=TINY).trials["svm"]["test"].scores

    expected_scores = compute_scores(None)
    return lambda exp: np.testing.assert_allclose(compute_scores(exp), expected_scores, atol=1e-4)


@posix_only
@pytest.mark.parametrize(
    ("name", "count", "jobs"), [("SIGKILL", 2, 2), ("SIGKILL", 9, 1), ("SIGINT", 2, 2), ("SIGINT", 6, 1)]
)
def test_interrupted_run_preserves_cache_and_previous_model(
    name, count, jobs, assert_run_completes, model_path, tmp_path
):
    (tmp_path / "model.lid").write_bytes(model_path.read_bytes())
    process = start_cli(*build_arguments(tmp_path, jobs))
    wait_for_entries(count, tmp_path, process)
    os.killpg(process.pid, getattr(signal, name))
    assert "Traceback" not in process.communicate()[1]
    assert lidframe.load(tmp_path / "model.lid").languages == ["de", "en", "es"]
    finished = list_cache_entries(tmp_path)
    assert_run_completes(tmp_path)
    assert finished.items() <= list_cache_entries(tmp_path).items()


def test_dead_worker_is_reported(assert_run_completes, tmp_path):
    process = start_cli(*build_arguments(tmp_path, 2))
    wait_for_entries(1, tmp_path, process)
    next(
        child
        for child in psutil.Process(process.pid).children()
        if "LokyProcess" in " ".join(child.cmdline())
    ).kill()
    stderr = process.communicate()[1]
    # A worker that dies between tasks is simply replaced.
    assert process.returncode == 0 or "a worker process died" in stderr
    assert "Traceback" not in stderr
    assert_run_completes(tmp_path)


@posix_only
@pytest.mark.parametrize("cached", [False, True], ids=["caching", "saving the model"])
def test_full_disk_preserves_previous_model(cached, assert_run_completes, model_path, tmp_path):
    import resource

    if cached:
        assert_run_completes(tmp_path)
    (tmp_path / "model.lid").write_bytes(model_path.read_bytes())
    process = run_cli(
        *build_arguments(tmp_path),
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
    )
    assert "Finished work is kept" in process.stderr
    assert (tmp_path / "model.lid").read_bytes() == model_path.read_bytes()
    assert_run_completes(tmp_path)
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_corrupt_cache_entries_are_recomputed(stride, assert_run_completes, tmp_path):
    assert_run_completes(tmp_path)
    for index, path in enumerate(sorted(list_cache_entries(tmp_path))[::stride]):
        expected = path.read_bytes()
        path.write_bytes(
            [expected[: len(expected) // 2], b"", expected[:-1] + bytes([expected[-1] ^ 1])][index % 3]
        )
    assert_run_completes(tmp_path)


def test_concurrent_runs_in_one_directory_are_serialized(assert_run_completes, tmp_path):
    processes = [start_cli(*build_arguments(tmp_path)) for _ in range(2)]
    logs = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert sum("fitting gsv" in log for log in logs) == 1
    assert_run_completes(tmp_path)


@posix_only
def test_interrupt_is_never_treated_as_end_of_file():
    path = TRAIN.parent / "train" / "en-000.ogg"
    expected = sum(len(block.samples) for block in decode(path))
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for attempt in range(1, 40):
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, attempt / 4000)
                for _ in range(500):
                    assert sum(len(block.samples) for block in decode(path)) == expected
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)
