"""A real Dask scheduler and two workers, on this machine's loopback interface."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import CORPUS, TEST, TINY, TRAIN, parse_json_lines, run_cli
from shards import write_tar

import lidframe
from lidframe.runtime import cluster as dask_runtime

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    def start_dask(*arguments):
        options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *options, "--scheduler-file", tmp_path / "dask.json"],
            stderr=subprocess.DEVNULL,
        )

    processes = [
        start_dask("scheduler", "--port", "0"),
        *(start_dask("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)),
    ]
    try:
        with distributed.Client(scheduler_file=str(tmp_path / "dask.json"), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield client.scheduler.address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_cluster_matches_local_scores_after_worker_is_killed(cluster, tmp_path):
    address, (_, *workers) = cluster

    def compute_scores(**settings):
        return lidframe.run("gsv-svm", TRAIN, TEST, options=TINY, **settings).trials["svm"]["test"].scores

    local = compute_scores()
    np.testing.assert_allclose(
        compute_scores(scheduler=address, exp=tmp_path / "uninterrupted"), local, atol=1e-4
    )
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(compute_scores, scheduler=address, exp=tmp_path / "interrupted")
        while not future.done() and not list(tmp_path.glob("interrupted/cache/*/*.lidcache")):
            time.sleep(0.002)
        workers[0].kill()
        np.testing.assert_allclose(future.result(), local, atol=1e-4)

    flags = ["--model", tmp_path / "uninterrupted" / "model.lid", "--json", "--scheduler", address]
    answers = parse_json_lines(run_cli("identify", "test.tsv", *flags, cwd=CORPUS).stdout)
    np.testing.assert_allclose([a["probabilities"]["de"] for a in answers], np.exp(local[:, 0]), atol=1e-4)


def test_backends_are_fitted_and_shards_are_read_on_workers(cluster, model, tmp_path):
    address, (_, *workers) = cluster

    class PidLogger(lidframe.Backend):
        log: str = ""

        def fit(self, X, y):
            with open(self.log, "a", encoding="utf-8") as file:  # noqa: PTH123
                file.write(f"{os.getpid()}\n")
            return self

        def language_scores(self, X):
            return X

    X = np.random.default_rng(0).normal(size=(30, 2))
    pipeline = lidframe.Pipeline([PidLogger(log=str(tmp_path / "pids"))])
    pipeline.fit(X, ["a", "b"] * 15, cache=tmp_path / "cache", scheduler=address)
    pids = [int(pid) for pid in (tmp_path / "pids").read_text("utf-8").split()]
    assert len(pids) >= 4
    assert set(pids) <= {worker.pid for worker in workers}

    clips = [(path.name, path.read_bytes()) for path in sorted(CORPUS.glob("test/*.ogg"))[::2]]
    expected = [pytest.approx(model.identify(clip).probabilities, abs=1e-4) for _, clip in clips]
    results = []
    lidframe.identify(
        write_tar(tmp_path / "a.tar", clips), model, scheduler=address, on_answer=results.append
    )
    assert [result.probabilities for result in results] == expected
    with distributed.Client(address, set_as_default=False) as client:
        assert client.submit(model.identify, clips[0][1]).result().probabilities == expected[0]


@pytest.mark.parametrize(
    ("killed", "message"),
    [(slice(1, 3), "all the workers"), (slice(1), "stopped answering")],
    ids=["workers", "scheduler"],
)
def test_cluster_failure_is_reported_and_run_resumes(killed, message, cluster, tmp_path, monkeypatch):
    address, processes = cluster
    monkeypatch.setattr(dask_runtime, "_GRACE_SECONDS", 1)

    def run_recipe(**settings):
        return lidframe.run("gsv-svm", TRAIN, TEST, options=TINY, exp=tmp_path, **settings)

    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(run_recipe, scheduler=address)
        while not future.done() and not (finished := list(tmp_path.glob("cache/*/*.lidcache"))):
            time.sleep(0.002)
        for process in processes[killed]:
            process.kill()
        with pytest.raises(lidframe.LidframeError, match=f"{message}.*Finished work is kept"):
            future.result()
    inodes = [path.stat().st_ino for path in finished]
    assert run_recipe().model.languages == ["de", "en", "es"]
    assert [path.stat().st_ino for path in finished] == inodes
