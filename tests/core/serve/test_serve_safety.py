"""The server's access control, limits and shutdown."""

import json
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from conftest import build_command
from servers import (
    ENGLISH_OGG,
    FORM_END,
    FORM_START,
    TOKEN,
    Client,
    encode_audio,
    load_speech,
    read_status_code,
    run_server,
    wait_until,
)
from websockets.exceptions import ConnectionClosedError, InvalidStatus

import lidframe
from lidframe.serve.access import AccessPolicy
from lidframe.serve.jobs import Job
from lidframe.serve.limits import HttpError

BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def server(model):
    with run_server(model, allow_hosts=["Lid.example"], max_megabytes=3, max_seconds=200) as client:
        yield client


@pytest.fixture
def decoding(monkeypatch):
    """Blocks the decoding of a long recording until `.unblocked` is set. `.seconds` is its progress."""
    open_audio, state = Job.open_audio, SimpleNamespace(unblocked=threading.Event(), seconds=0)

    def open_blocking_audio(job):
        audio = open_audio(job)

        def report_progress(seconds):
            audio.on_progress(seconds)
            state.seconds = max(state.seconds, seconds)
            assert seconds < 70 or state.unblocked.wait(60)

        return replace(audio, on_progress=report_progress)

    monkeypatch.setattr(Job, "open_audio", open_blocking_audio)
    return state


def encode_silence(seconds):
    return encode_audio(np.zeros(seconds * 8000, "i2"), container="FLAC")


def test_non_loopback_address_requires_a_token_or_no_token(model, monkeypatch):
    for empty in ("", " \n"):
        monkeypatch.setenv("LIDFRAME_TOKEN", empty)
        for host in ("0.0.0.0", "0", "::"):
            with pytest.raises(lidframe.LidframeError, match="needs a token"):
                lidframe.Server(model, host)

    policy = AccessPolicy("0.0.0.0", None, True, [])
    policy.check_token({}, [])
    policy.check_connection({"host": "a-container:9000"}, "")
    with pytest.raises(HttpError):
        policy.check_connection({"host": "rebound.example:9000", "origin": "http://rebound.example:9000"}, "")


def test_token_protects_everything_but_the_page_and_health(model, tmp_path):
    file = tmp_path / "token"
    file.write_text("\n")
    with pytest.raises(lidframe.LidframeError, match="only the token"):
        lidframe.Server(model, port=0, token_file=file)
    file.write_text(f"{TOKEN}\r\n", "utf-8-sig")
    with run_server(model, token_file=file) as server:
        for invalid_headers in (
            {},
            {"Authorization": f"Bearer {TOKEN[:-1]}"},
            {"Authorization": b"Bearer \xff"},
        ):
            for path in ("/status", "/metrics", "/openapi.json", "/page/%2e%2e/status"):
                assert server.get(path, headers=invalid_headers).status_code == 401
            assert server.upload_audio(ENGLISH_OGG, headers=invalid_headers, token=TOKEN).status_code == 401
        assert server.get("/").status_code == server.get("/health").status_code == 200
        assert server.upload_audio(ENGLISH_OGG, headers=BEARER).json()["language"] == "en"

        with (
            pytest.raises(InvalidStatus, match="401"),
            server.open_stream(subprotocols=["lidframe", "token.00"]),
        ):
            pass
        with server.open_stream(additional_headers=BEARER):
            pass
        with server.open_stream(subprotocols=["lidframe", f"token.{TOKEN.encode().hex()}"]) as call:
            assert call.subprotocol == "lidframe"


@pytest.mark.parametrize("origin", ["http://other.example", "null", "http://127.0.0.1:1", ""])
def test_other_origins_are_refused(server, origin):
    assert server.upload_audio(ENGLISH_OGG, headers={"Origin": origin}).status_code == 403
    assert server.options("/identify", headers={"Origin": origin}).status_code == 403
    with pytest.raises(InvalidStatus, match="403"), server.open_stream(additional_headers={"Origin": origin}):
        pass


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9000", 200),
        ("[::1]:9000", 200),
        ("lid.example", 200),
        ("rebound.example:9000", 403),
        ("127.0.0.1.example", 403),
        ("localhost.example", 403),
    ],
)
def test_dns_rebinding_is_refused(server, host, status):
    assert server.get("/status", headers={"Host": host}).status_code == status
    assert (
        server.upload_audio(ENGLISH_OGG, headers={"Host": host, "Origin": f"http://{host}"}).status_code
        == status
    )


def test_upload_cannot_reference_files_or_urls(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (private := tmp_path / "private.ogg").write_bytes(ENGLISH_OGG)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.ogg"
        for target in (private.name, str(private), url):
            playlists = {
                "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{target}\n#EXT-X-ENDLIST\n",
                "a.ffconcat": f"ffconcat version 1.0\nfile '{target}'\n",
                "a.txt": target,
                target: "not audio",
            }
            for name, text in playlists.items():
                assert server.upload_audio(text.encode(), name=name).status_code == 422
            assert server.post("/identify", data={"audio_file": target}).status_code == 422
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_oversized_upload_is_refused_before_it_ends(server):
    with server.begin_upload(10**10) as stated:
        assert read_status_code(stated) == 413
    part = FORM_START + bytes(3_100_000)
    with server.begin_upload(None, b"%x\r\n%s\r\n" % (len(part), part)) as chunked:
        assert read_status_code(chunked) == 413
    assert "limit of 3 MB" in server.upload_audio(bytes(9_000_000)).json()["error"]


def test_oversized_headers_and_deep_pipelines_close_the_connection(server):
    with socket.create_connection(server.address, timeout=60) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\nX: ".ljust(2**16 + 1, b"a"))
        assert read_status_code(connection) == 400
    with socket.create_connection(server.address, timeout=60) as connection, suppress(ConnectionResetError):
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n" * 100)
        assert connection.recv(4096) == b""


def test_overlong_recording_is_refused_before_scoring(server, decoding):
    response = server.upload_audio(encode_silence(201))
    assert response.status_code == 413 and "limit of 200 s" in response.json()["error"]
    assert decoding.seconds <= 60


def test_duration_limit_applies_to_decoded_audio_despite_the_header(server, monkeypatch):
    monkeypatch.setattr("lidframe.serve.scheduler.measure_duration", lambda *_, max_seconds: 1)
    assert server.upload_audio(encode_silence(201)).status_code == 413
    assert server.upload_audio(encode_silence(200)).json()["reason"] == "no speech"


def test_long_recording_blocks_no_clip_and_is_cancelled_on_disconnect(server, decoding):
    body = FORM_START + encode_silence(190) + FORM_END
    with server.begin_upload(len(body), body):
        wait_until(lambda: decoding.seconds >= 70)
        assert server.upload_audio(ENGLISH_OGG).json()["language"] == "en"
    assert server.get("/status").json()["requests"] == 1
    assert (
        server.upload_audio(ENGLISH_OGG).status_code == 200
    )  # by now the server has seen the other client disconnect
    decoding.unblocked.set()
    server.wait_for_load(requests=0)
    assert decoding.seconds < 100


def test_idle_clients_time_out(model):
    with run_server(model, idle_seconds=0.5) as server:
        silent, unfinished = (socket.create_connection(server.address, timeout=60) for _ in range(2))
        unfinished.sendall(b"GET /status HTTP/1.1\r\nHost: loc")
        stalled, trickling = (server.begin_upload(10**6, FORM_START) for _ in range(2))
        with server.open_stream() as call, silent, unfinished, stalled, trickling:
            with pytest.raises(OSError):
                for _ in range(600):
                    trickling.send(b"a")
                    time.sleep(0.05)
            assert [read_status_code(each) for each in (silent, unfinished, stalled)] == [408] * 3
            assert {"error", "segments"} < set(json.loads(call.recv()))
        server.wait_for_load(requests=0, streams=0)


def test_full_server_returns_503_and_recovers(model):
    with run_server(model, max_requests=2, max_streams=1) as server:
        with server.begin_upload(10**6), server.begin_upload(10**6), server.open_stream():
            server.wait_for_load(requests=2, streams=1)
            response = server.upload_audio(ENGLISH_OGG)
            assert response.status_code == 503 and response.headers["Retry-After"]
            with pytest.raises(InvalidStatus, match="503"), server.open_stream():
                pass
        server.wait_for_load(requests=0, streams=0)
        assert server.upload_audio(ENGLISH_OGG).status_code == 200


def test_concurrent_requests_are_queued(server, model):
    recordings = [encode_audio(load_speech(language, clips=1)) for language in model.languages]
    expected = [model.identify(audio).probabilities for audio in recordings]
    with ThreadPoolExecutor(72) as clients:
        responses = list(clients.map(server.upload_audio, recordings * 24))
    assert [response.json()["probabilities"] for response in responses] == list(
        map(pytest.approx, expected * 24)
    )


def test_upload_file_is_anonymous_and_closed(server, tmp_path, monkeypatch):
    opened, create_file = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **options: opened.append(create_file(**options)) or opened[-1]
    )
    with server.begin_upload(2_900_000, FORM_START + bytes(2_000_000)):
        wait_until(lambda: opened)
        assert list(tmp_path.iterdir()) == []
    assert server.upload_audio(encode_audio(np.zeros(10**6, "i2"))).status_code == 200
    wait_until(lambda: [file.closed for file in opened] == [True, True])


def test_port_in_use_is_reported(server, model):
    with pytest.raises(lidframe.LidframeError, match="in use"):
        lidframe.Server(model, *server.address)


def test_sigterm_finishes_requests_in_progress(model_path):
    arguments = build_command("serve", "--model", model_path, "--port", 0, "--jobs", 2)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            server = Client(re.search(r"http://127.0.0.1:\d+", process.stderr.readline())[0])
            length = len(FORM_START + ENGLISH_OGG + FORM_END)
            with server, server.begin_upload(length, FORM_START) as upload, server.open_stream() as call:
                call.send(load_speech("de", clips=1).tobytes()[:63_000])
                server.wait_for_load(requests=1, streams=1)
                assert [json.loads(call.recv())["seconds"] for _ in range(3)] == [1, 2, 3]
                workers = psutil.Process(process.pid).children()
                for each in (process, *workers):  # as systemd does
                    each.send_signal(signal.SIGTERM)

                last = json.loads(call.recv())
                assert last["language"] == "de" and last["segments"] and "stopping" in last["error"]
                with pytest.raises(ConnectionClosedError, match="1012"):
                    call.recv()
                upload.sendall(ENGLISH_OGG + FORM_END)
                assert b'"language":"en"' in upload.makefile("rb").read()
            assert process.wait(60) == 0
            assert len(workers) == 2 and not any(worker.is_running() for worker in workers)
            log = process.stderr.read()
            assert "endpoint=/identify status=200" in log and all(
                "model=" in line for line in log.splitlines()
            )
        finally:
            process.kill()
