"""Timers, a memory monitor, and the row type of the result tables."""

import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter
from typing import Any, ClassVar

import psutil

_MAX_REPEATS, _TIME_BUDGET_SECONDS = 7, 3.0


@dataclass(frozen=True)
class Timing:
    """`peer_seconds` is None where there is no peer."""

    HEADER: ClassVar = "| Step | Input | Seconds | Against | Times as fast | Note |\n" + "|---" * 6 + "|"

    step: str
    size: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    note: str = ""

    def __str__(self) -> str:
        ratio = "" if self.peer_seconds is None else f"{self.peer_seconds / self.seconds:.3g}"
        return f"| {self.step} | {self.size} | {self.seconds:.3g} | {self.peer} | {ratio} | {self.note} |"


def time_once(function: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    started = perf_counter()
    function(*args, **kwargs)
    return perf_counter() - started


def time_best(function: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    """Return the minimum seconds of several runs. A slow function runs only once."""
    times = [time_once(function, *args, **kwargs)]
    while len(times) < _MAX_REPEATS and sum(times) < _TIME_BUDGET_SECONDS:
        times.append(time_once(function, *args, **kwargs))
    return min(times)


def time_with_memory(
    function: Callable[..., Any], *args: Any, include_self: bool = True
) -> tuple[float, float]:
    """Return the seconds, and the peak resident gigabytes of child processes and, optionally, this one."""
    finished, peaks, current_process = threading.Event(), [0], psutil.Process()

    def monitor_memory() -> None:
        while not finished.wait(0.05):
            with suppress(psutil.NoSuchProcess):
                peaks.append(
                    sum(
                        process.memory_info().rss
                        for process in [current_process] * include_self + current_process.children(True)
                    )
                )

    threading.Thread(target=monitor_memory, daemon=True).start()
    seconds = time_once(function, *args)
    finished.set()
    return seconds, max(peaks) / 1e9


def run_python(*arguments: object) -> None:
    completed = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if completed.returncode:
        raise RuntimeError(completed.stderr)


def run_cli(*arguments: object) -> None:
    run_python("-m", "lidframe", *arguments)
