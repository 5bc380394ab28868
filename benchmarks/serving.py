"""The server under load on loopback, beside batch `identify` on the same cores.

    python benchmarks/serving.py [--model FILE] [--corpus TABLE] [--seconds 8] [--clients 1 8 64]

The clients run on this machine too, so their work counts against the server. So does its request log.
The CPU times include every process, and stay comparable on a machine that isn't idle.
"""

import argparse
import http.client
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
from timing import run_cli, time_once
from workload import QUICKSTART

import lidframe
from lidframe.identification.models import resolve_model
from lidframe.runtime.workers import resolve_job_count

FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=lidframe-benchmark"}
_STATUS_INTERVAL_SECONDS = 0.25


@contextmanager
def run_server(*options: object) -> Iterator[tuple[psutil.Popen, int]]:
    """Start `lidframe serve`, and yield its process and port."""
    argv = [sys.executable, "-m", "lidframe", "serve", "--port", "0", *map(str, options)]
    process = psutil.Popen(argv, stderr=subprocess.PIPE, text=True)
    try:
        for line in process.stderr:
            if ready := re.search(r"http://127.0.0.1:(\d+)", line):
                break
        else:
            sys.exit(line)
        with ThreadPoolExecutor(1) as relay:
            relay.submit(sys.stderr.writelines, (line for line in process.stderr if "model=" not in line))
            try:
                yield process, int(ready[1])
            finally:
                process.terminate()
    finally:
        process.wait()


def encode_form(audio: bytes) -> bytes:
    part = b'Content-Disposition: form-data; name="audio_file"; filename="audio"'
    return b"--lidframe-benchmark\r\n%s\r\n\r\n%s\r\n--lidframe-benchmark--\r\n" % (part, audio)


def open_connection(port: int) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120))


def send_request(
    connection: http.client.HTTPConnection, path: str, form: bytes | None = None
) -> tuple[int, Any]:
    connection.request("POST" if form else "GET", path, form, FORM_HEADERS if form else {})
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def generate_load(port: int, forms: list[bytes], n_clients: int) -> tuple[float, list[float], list[float]]:
    """Return the total seconds, each request's latency, and the latencies of concurrent /status requests."""
    queue = iter(forms)

    def time_request(connection: http.client.HTTPConnection, path: str, form: bytes | None = None) -> float:
        started = time.perf_counter()
        status, answer = send_request(connection, path, form)
        assert status == 200, answer
        return time.perf_counter() - started

    def run_client() -> tuple[float, list[float]]:
        with open_connection(port) as connection:
            latencies = [time_request(connection, "/identify", form) for form in queue]
        return time.perf_counter(), latencies

    started, status_latencies = time.perf_counter(), []
    with ThreadPoolExecutor(n_clients) as pool:
        futures = [pool.submit(run_client) for _ in range(n_clients)]
        while not all(item.done() for item in futures):
            wait(futures, _STATUS_INTERVAL_SECONDS)
            with open_connection(port) as connection:
                status_latencies.append(time_request(connection, "/status"))
    ends, latencies = zip(*(item.result() for item in futures), strict=True)
    return max(ends) - started, [latency for item in latencies for latency in item], status_latencies


def read_cpu_seconds() -> float:
    """The CPU time of this process and of its running descendants."""
    process = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in [process, *process.children(recursive=True)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path, help="a model file or a recipe, such as whisper")
    parser.add_argument("--corpus", type=Path, default=QUICKSTART)
    parser.add_argument("--seconds", type=float, default=8, help="about how long each measurement takes")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 8, 64])
    arguments = parser.parse_args()
    options, n_cores = ["--model", arguments.model] if arguments.model else [], resolve_job_count(None)
    model, corpus = resolve_model(arguments.model, {}, []), lidframe.Corpus.read(arguments.corpus)
    paths = [Path(utterance.location) for utterance in corpus]
    paths = [paths[index] for index in np.random.default_rng(0).permutation(len(paths))]

    def time_batch(files: list[Path]) -> float:
        return time_once(list, model.identify_many(files, jobs=n_cores))

    time_batch(paths[: 4 * n_cores])  # starts the workers
    count = round(arguments.seconds * len(paths[:32]) / time_batch(paths[:32]))
    with TemporaryDirectory() as directory:
        # Copies, because a batch decodes a repeated path only once.
        files = [Path(directory, str(index)) for index in range(count)]
        forms = []
        for file, path in zip(files, islice(cycle(paths), count), strict=True):
            file.write_bytes(audio := path.read_bytes())
            forms.append(encode_form(audio))
        Path(directory, "list.txt").write_text("\n".join(map(str, files)), "utf-8")
        command_seconds = time_once(run_cli, "identify", *options, Path(directory, "list.txt"))
        cpu_start, warm_seconds = read_cpu_seconds(), time_batch(files)
        warm_cpu_seconds = read_cpu_seconds() - cpu_start

    print(
        f"{count} clips on {n_cores} cores. "
        f"Batch identify: {count / command_seconds:.1f} per second by command, ",
        end="",
    )
    print(f"{count / warm_seconds:.1f} in Python with its workers started, ", end="")
    print(f"at {1000 * warm_cpu_seconds / count:.2f} ms of CPU a clip.\n")
    print(
        "| Clients | Clips per second | Of the command | Of Python | Median, ms | 99th percentile, ms ",
        end="",
    )
    print("| Slowest /status, ms | CPU a clip, ms | Memory, MB |\n" + "|---" * 9 + "|")
    with run_server(*options) as (process, port):
        generate_load(port, forms[: 4 * n_cores], n_cores)
        for n_clients in arguments.clients:
            cpu_start = read_cpu_seconds()
            seconds, latencies, status_latencies = generate_load(port, forms, n_clients)
            cpu_seconds = read_cpu_seconds() - cpu_start
            memory_bytes = sum(each.memory_info().rss for each in [process, *process.children()])
            median, p99 = 1000 * np.percentile(latencies, [50, 99])
            print(
                f"| {n_clients} | {count / seconds:.1f} | {command_seconds / seconds:.0%} "
                f"| {warm_seconds / seconds:.0%} "
                f"| {median:.0f} | {p99:.0f} | {1000 * max(status_latencies):.0f} "
                f"| {1000 * cpu_seconds / count:.2f} | {memory_bytes / 1e6:.0f} |"
            )


if __name__ == "__main__":
    main()
