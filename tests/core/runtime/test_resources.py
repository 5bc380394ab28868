"""CPU and memory limits, read from mock cgroup file systems."""

import os
from types import SimpleNamespace

import psutil
import pytest

import lidframe
from lidframe.runtime import resources
from lidframe.runtime.workers import resolve_job_count

GB = 10**9
HOST = 64, 256 * GB, 200 * GB
V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def mount_cgroups(tmp_path, monkeypatch):
    """Return a function that installs a process's cgroup files on a host with 64 CPUs and 256 GB."""
    monkeypatch.setattr(os, "process_cpu_count", lambda: HOST[0])
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 32)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=HOST[1], available=HOST[2]))
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_CGROUP_MOUNT", tmp_path)

    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n", encoding="utf-8")

    return write_files


LAYOUTS = {
    "no cgroups": ({}, HOST),
    "v2 without limits": ({"membership": "0::/", "cpu.max": "max 100000", "memory.max": "max"}, HOST),
    "v2 container": (
        {
            "membership": "0::/",
            "cpu.max": "150000 100000",
            "memory.max": 4 * GB,
            "memory.current": 3 * GB,
            "memory.stat": f"anon {GB}\nactive_file {GB}\ninactive_file {GB}",
        },
        (2, 4 * GB, 3 * GB),
    ),
    "v2 limits on ancestors": (
        {
            "membership": "0::/slurm/job:1/step",
            "slurm/cpu.max": "400000 100000",
            "slurm/job:1/step/cpu.max": "800000 100000",
            "slurm/job:1/memory.max": 8 * GB,
            "slurm/job:1/memory.current": GB,
            "slurm/job:1/step/memory.max": "max",
        },
        (4, 8 * GB, 7 * GB),
    ),
    "v1 without limits": (
        {
            "membership": "4:memory:/\n1:cpu,cpuacct:/",
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": V1_UNLIMITED,
        },
        HOST,
    ),
    "v1 container mounted as the root": (
        {
            "membership": "4:memory:/docker/abc\n1:cpu,cpuacct:/docker/abc\n0::/",
            "cpu/cpu.cfs_quota_us": 50000,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 2 * GB,
            "memory/memory.usage_in_bytes": 2 * GB,
            "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GB}",
        },
        (1, 2 * GB, GB),
    ),
}


@pytest.mark.parametrize(("files", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_limits_follow_cgroup(mount_cgroups, files, expected):
    mount_cgroups(files)
    actual = resources.get_cpu_count(), resources.get_total_memory(), resources.get_available_memory()
    assert actual == expected
    assert resources.get_cpu_count(physical=True) == min(expected[0], 32)


def test_memory_limit_bounds_default_worker_count(mount_cgroups):
    mount_cgroups({"membership": "0::/", "memory.max": 2 * GB})
    assert [
        resolve_job_count(None),
        resolve_job_count(-1, GB),
        resolve_job_count(None, 3 * GB),
        resolve_job_count(20),
    ] == [6, 2, 1, 20]
    assert lidframe.fits_in_memory(GB) and not lidframe.fits_in_memory(2 * GB)
