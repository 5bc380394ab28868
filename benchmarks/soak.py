"""Soak test: valid, invalid and dropped connections to a server on loopback, with every response checked.

    python benchmarks/soak.py [--model FILE] [--minutes 60] [--rate 4]

It reports the server's memory periodically, and exits with 1 if any response was wrong.
"""

import argparse
import io
import json
import random
import socket
import struct
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from serving import FORM_HEADERS, encode_form, open_connection, run_server, send_request
from websockets.sync.client import ClientConnection
from websockets.sync.client import connect as connect_socket
from workload import QUICKSTART, RATE, load_samples

import lidframe
from lidframe.identification.models import resolve_model

_IDLE_SECONDS, _MAX_SECONDS, _REPORT_COUNT = 10, 600, 12
#: The relative frequency of each method of `Scenarios`.
_SCENARIO_WEIGHTS = {
    "upload_clip": 50,
    "upload_long_recording": 1,
    "stream_call": 6,
    "upload_non_audio": 8,
    "send_invalid_option": 4,
    "exceed_max_size": 3,
    "exceed_max_duration": 1,
    "send_non_http": 2,
    "stall_upload": 2,
    "drop_upload": 8,
    "drop_before_response": 5,
    "drop_stream": 6,
}


def _encode_audio(samples: np.ndarray, audio_format: str) -> bytes:
    soundfile.write(file := io.BytesIO(), samples, RATE, format=audio_format)
    return file.getvalue()


def _check_response(response: dict[str, Any], expected: lidframe.Identification) -> None:
    assert response["language"] == expected.language, response
    assert response["probabilities"].keys() == expected.probabilities.keys(), response
    assert all(abs(response["probabilities"][name] - p) < 1e-4 for name, p in expected.probabilities.items())


class Scenarios:
    """The client scenarios of `_SCENARIO_WEIGHTS`. Expected results come from the Python API."""

    def __init__(self, model: lidframe.Pipeline, port: int) -> None:
        self._port = port
        clips = [load_samples(utterance, RATE) for utterance in list(lidframe.Corpus.read(QUICKSTART))[::5]]
        files = [_encode_audio(clip, ("WAV", "FLAC", "OGG", "MP3")[n % 4]) for n, clip in enumerate(clips)]
        *self._clips, self._long = (
            (encode_form(file), model.identify(file))
            for file in [*files, _encode_audio(np.concatenate(clips), "WAV")]
        )
        self._too_long = encode_form(_encode_audio(np.zeros(2 * _MAX_SECONDS * RATE, "i2"), "FLAC"))
        self._calls = []
        for clip in clips[::4]:
            stream = model.stream(RATE)
            stream.feed(audio := (clip.clip(-1, 1) * 32767).astype("<i2").tobytes())
            self._calls.append((audio, stream.result()))

    def upload_clip(self) -> None:
        form, expected = random.choice(self._clips)
        _check_response(self._post_form(form, 200), expected)

    def upload_long_recording(self) -> None:
        _check_response(self._post_form(self._long[0], 200), self._long[1])

    def stream_call(self) -> None:
        (audio, expected), size = random.choice(self._calls), random.randrange(321, 30_000)
        with self._open_stream() as websocket:
            for start in range(0, len(audio), size):
                websocket.send(audio[start : start + size])
            websocket.send("end")
            _check_response(json.loads(list(websocket)[-1]), expected)

    def upload_non_audio(self) -> None:
        start = random.choice([b"", b"RIFF", b"OggS", b"fLaC", b"#EXTM3U\n"])
        self._post_form(encode_form(start + b"words " * random.randrange(3000)), 422)

    def send_invalid_option(self) -> None:
        self._post_form(self._clips[0][0], 422, f"?languages=x{random.getrandbits(60)}")

    def exceed_max_size(self) -> None:
        with self._start_upload(10**11, b"") as connection:
            assert b" 413 " in connection.recv(99)

    def exceed_max_duration(self) -> None:
        self._post_form(self._too_long, 413)

    def send_non_http(self) -> None:
        with socket.create_connection(("127.0.0.1", self._port), 120) as connection:
            connection.sendall(b"hello\r\n\r\n")
            assert b" 400 " in connection.recv(99)

    def stall_upload(self) -> None:
        with self._start_upload(len(self._long[0]), self._long[0][:999]) as connection:
            assert b" 408 " in connection.recv(99)

    def drop_upload(self) -> None:
        form = self._long[0]
        _drop_connection(self._start_upload(len(form), form[: random.randrange(len(form))]))

    def drop_before_response(self) -> None:
        form = random.choice([*self._clips[:3], self._long])[0]
        _drop_connection(self._start_upload(len(form), form))

    def drop_stream(self) -> None:
        with self._open_stream() as websocket:
            websocket.send(random.choice(self._calls)[0][:40_001])
            websocket.recv()
            websocket.socket.shutdown(socket.SHUT_RDWR)

    def _post_form(self, form: bytes, expected_status: int, query: str = "") -> dict[str, Any]:
        with open_connection(self._port) as connection:
            status, answer = send_request(connection, f"/identify{query}", form)
        assert status == expected_status, answer
        return answer

    def _start_upload(self, length: int, sent: bytes) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self._port), 120)
        headers = FORM_HEADERS | {"Host": "localhost", "Content-Length": length}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        connection.sendall(f"POST /identify HTTP/1.1\r\n{lines}\r\n".encode() + sent)
        return connection

    def _open_stream(self) -> ClientConnection:
        return connect_socket(f"ws://127.0.0.1:{self._port}/stream?sample_rate={RATE}", proxy=None)


def _drop_connection(connection: socket.socket) -> None:
    """Close `connection` after a short delay, half of the time with a TCP reset."""
    time.sleep(random.uniform(0, 0.02))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", random.getrandbits(1), 0))
    connection.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", type=Path, help="a model file or a recipe, such as whisper")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--rate", type=float, default=4, help="connections a second")
    arguments = parser.parse_args()
    options = ["--idle-seconds", _IDLE_SECONDS, "--max-seconds", _MAX_SECONDS]
    options += ["--model", arguments.model] if arguments.model else []
    scenario_counts, failures = Counter(), []
    random.seed(0)

    def run_scenario(scenario: str) -> None:
        try:
            getattr(scenarios, scenario)()
        except Exception as error:
            failures.append(scenario)
            print(f"{scenario}: {error!r}", file=sys.stderr)

    with run_server(*options) as (process, port):
        scenarios, started = Scenarios(resolve_model(arguments.model, {}, []), port), time.monotonic()
        print("| Minutes | Connections | Wrong | Memory, MB | Open files | Threads |\n" + "|---" * 6 + "|")
        with ThreadPoolExecutor(32) as clients:
            for minutes in np.linspace(0, arguments.minutes, _REPORT_COUNT + 1)[1:]:
                while time.monotonic() < started + 60 * minutes:
                    for scenario in random.choices(
                        list(_SCENARIO_WEIGHTS), list(_SCENARIO_WEIGHTS.values()), k=8
                    ):  # concurrent
                        scenario_counts[scenario] += 1
                        clients.submit(run_scenario, scenario)
                    time.sleep(8 / arguments.rate)
                resource_usage = (
                    f"{process.memory_info().rss / 1e6:.1f} | {process.num_fds()} | {process.num_threads()}"
                )
                print(
                    f"| {minutes:.3g} | {scenario_counts.total()} | {len(failures)} | {resource_usage} |",
                    flush=True,
                )
        time.sleep(2)
        with open_connection(port) as connection:
            status = send_request(connection, "/status")[1]
    print(
        f"\n{dict(scenario_counts)}\nStill open: {status['requests']} requests, {status['streams']} streams."
    )
    sys.exit(bool(failures or status["requests"] or status["streams"]))


if __name__ == "__main__":
    main()
