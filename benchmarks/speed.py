"""Time components and commands beside their peers, and print a Markdown table of ratios.

Each benchmark runs in a process of its own, on one thread unless it says otherwise. A peer that isn't
installed is skipped. Run it on an idle machine.
"""

import argparse
import inspect
import os
import platform
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import acoustic
import commands
import encoders
import scale
import vectors
from threadpoolctl import threadpool_limits
from timing import Timing
from workload import QUICKSTART, Workload

BENCHMARKS = {
    f"{module.__name__}.{name.removeprefix('time_')}": function
    for module in (acoustic, vectors, encoders, commands, scale)
    for name, function in vars(module).items()
    if name.startswith("time_") and inspect.isgeneratorfunction(function)
}


def run_benchmark(name: str, corpus: Path, large: bool) -> None:
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        for timing in BENCHMARKS[name](Workload(corpus, Path(directory), large)):
            print(timing, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"prefixes of the benchmarks to run, from: {' '.join(BENCHMARKS)}"
    )
    parser.add_argument("--corpus", type=Path, default=QUICKSTART, help="speech to join and perturb")
    parser.add_argument("--size", choices=["small", "large"], help="by default, both")
    arguments = parser.parse_args()

    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print(Timing.HEADER, flush=True)
    for name in (name for name in BENCHMARKS if name.startswith(tuple(arguments.names or [""]))):
        for size in [arguments.size] if arguments.size else ["small", "large"]:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                process.submit(run_benchmark, name, arguments.corpus, size == "large").result()


if __name__ == "__main__":
    main()
