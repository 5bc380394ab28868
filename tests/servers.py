"""Servers on loopback for the tests, and clients for them."""

import io
import json
import socket
import threading
import time
from contextlib import contextmanager
from http.client import HTTPResponse

import av
import httpx
import numpy as np
import soundfile
import uvicorn
from conftest import CORPUS, read_clip
from websockets.sync.client import connect

import lidframe

ENGLISH_OGG = (CORPUS / "test" / "en-000.ogg").read_bytes()
TOKEN = "a-token/with+signs=and,commas"
FORM_START = b'--x\r\nContent-Disposition: form-data; name="audio_file"; filename="a"\r\n\r\n'
FORM_END = b"\r\n--x--\r\n"


class Client(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=60, trust_env=False, verify=False)  # no TLS to set up
        self.address = self.base_url.host, self.base_url.port

    def upload_audio(self, audio, path="/identify", name="a.ogg", headers=None, **options):
        return self.post(path, files={"audio_file": (name, audio)}, params=options, headers=headers)

    def open_stream(self, query="sample_rate=8000", **options):
        return connect(
            str(self.base_url.copy_with(scheme="ws").join(f"stream?{query}")), proxy=None, **options
        )

    def begin_upload(self, length, sent=b"", query=""):
        """A raw socket that has sent an upload's headers, and `sent` of its body."""
        connection = socket.create_connection(self.address, timeout=60)
        framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
        content_type = "Content-Type: multipart/form-data; boundary=x"
        target = f"{self.base_url.path}identify?{query}"
        connection.sendall(
            f"POST {target} HTTP/1.1\r\nHost: localhost\r\n{content_type}\r\n{framing}\r\n\r\n".encode()
        )
        connection.sendall(sent)
        return connection

    def wait_for_load(self, **counts):
        wait_until(lambda: counts.items() <= self.get("/status").json().items())


@contextmanager
def run_server(model, token_file=None, allow_hosts=(), languages=None, budget=None, jobs=1, **limits):
    options = {"token_file": token_file, "allow_hosts": allow_hosts, "languages": languages, "budget": budget}
    server = lidframe.Server(model, port=0, jobs=jobs, limits=lidframe.Limits(**limits), **options)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        with Client(server.url) as client:
            yield client
    finally:
        server.stop()
        thread.join()


@contextmanager
def run_app(app, prefix):
    """Serve an ASGI application with a stock uvicorn, and yield a client for the service at `prefix`."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with Client(url) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    raise TimeoutError


def read_status_code(connection):
    return int(connection.recv(4096).split()[1])


def read_response(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.read()


def receive_messages(call):
    return [json.loads(text) for text in call]


def load_speech(*languages, clips=3):
    """16-bit samples at 8 kHz: some clips of each language in turn."""
    joined = np.concatenate([read_clip(f"{name}-{n:03d}") for name in languages for n in range(clips)])
    return (joined.clip(-1, 1) * 32767).astype("<i2")


def encode_audio(samples, rate=8000, container="WAV", subtype=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=container)
    return file.getvalue()


def encode_video(samples_by_tag, stereo_tags=()):
    """A Matroska video with an AC-3 track, which browsers can't play, for each language tag."""
    file = io.BytesIO()
    with av.open(file, "w", "matroska") as container:
        video = container.add_stream("libvpx", 1, width=16, height=16)
        streams = {
            tag: container.add_stream("ac3", 48000, layout="stereo" if tag in stereo_tags else "mono")
            for tag in samples_by_tag
        }
        packets = []
        for tag, stream in streams.items():
            stream.metadata["language"] = tag
            frame = av.AudioFrame.from_ndarray(samples_by_tag[tag][None], "fltp", "mono")
            frame.rate, frame.pts = 8000, 0
            packets += stream.encode(frame) + stream.encode(None)
        container.mux(packets + video.encode(av.VideoFrame(16, 16, "yuv420p")) + video.encode(None))
    return file.getvalue()
