"""Downloads, against a mock Hugging Face hub on the loopback interface."""

import hashlib
import json
import logging
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from checkpoints import write_whisper
from huggingface_hub import constants

from lidframe import LidframeError
from lidframe_plugins import Wav2Vec2, Whisper
from lidframe_plugins.frontends import download
from lidframe_plugins.frontends.download import download_checkpoint
from lidframe_plugins.frontends.whisper import frontend

MODEL, MAIN_COMMIT = "test/whisper", "a" * 40
RATE_LIMIT = 429, {"RateLimit": '"resolvers";r=0;t=17'}


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.files`, after the (status, headers) in `server.failures[method, name]`."""

    def do_HEAD(self):
        *_, revision, name = self.path.split("/")
        self.server.requests.append((revision, name))
        content = self.server.files.get(name, b"")
        status, headers = (200, {}) if content else (404, {"X-Error-Code": "EntryNotFound"})
        if failures := self.server.failures.get((self.command, name)):
            (status, headers), content = failures.pop(), b""
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.send_header("X-Repo-Commit", MAIN_COMMIT if revision == "main" else revision)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        checkpoint = write_whisper(tmp_path / "repository", languages=["de", "kab"])
        server.files = {path.name: path.read_bytes() for path in checkpoint.iterdir()}
        server.failures, server.requests, server.delays = {}, [], []
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(time, "sleep", server.delays.append)
        monkeypatch.setattr(frontend, "_shapes", {})
        monkeypatch.setenv("LIDFRAME_PREPARED", str(tmp_path / "prepared"))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_download_is_logged_not_printed_and_happens_once(hub, caplog, capfd, monkeypatch):
    monkeypatch.setattr(download, "_MIN_PROGRESS_BYTES", 10**5)
    with caplog.at_level(logging.INFO, "lidframe"):
        directory = download_checkpoint(MODEL, None, ["generation_config.json", "absent.json"])
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == hub.files
    assert f"Downloading {MODEL}" in caplog.text and "Downloaded 100%" in caplog.text
    assert capfd.readouterr() == ("", "")
    hub.requests.clear()
    assert download_checkpoint(MODEL, None, ["generation_config.json", "absent.json"]) == directory
    assert not hub.requests


def test_default_checkpoint_is_requested_at_pinned_revision(hub):
    Whisper().prepare()
    assert {revision for revision, _ in hub.requests} == {"973afd24965f72e36ca33b3055d56a652f456b4d"}


@pytest.mark.parametrize("name", ["config.json", "generation_config.json", "model.safetensors"])
def test_incomplete_snapshot_is_completed(hub, name):
    (download_checkpoint(MODEL, None, Whisper.optional_files) / name).unlink()
    assert Whisper(model=MODEL).column_names("logits") == ["de", "kab"]


def test_failed_shard_is_downloaded_by_next_call(hub):
    shards = {"model-00001-of-00002.safetensors": b"1", "model-00002-of-00002.safetensors": b"2"}
    index = json.dumps({"weight_map": dict(enumerate(shards))}).encode()
    hub.files = {"config.json": b"{}", "model.safetensors.index.json": index, **shards}
    hub.failures["GET", max(shards)] = [(400, {})]
    with pytest.raises(LidframeError, match="HTTP 400"):
        download_checkpoint(MODEL, None)
    assert {path.name for path in download_checkpoint(MODEL, None).iterdir()} == hub.files.keys()


@pytest.mark.parametrize(("method", "count"), [("HEAD", 3), ("GET", 1)])
def test_rate_limit_is_retried_after_delay_in_header(hub, method, count, capfd):
    hub.failures[method, "model.safetensors"] = [RATE_LIMIT] * count
    path = download_checkpoint(MODEL, None) / "model.safetensors"
    assert path.read_bytes() == hub.files["model.safetensors"]
    assert len(hub.delays) == 1 and hub.delays[0] >= 17
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("method", "response", "message"),
    [
        ("HEAD", RATE_LIMIT, r"rate limit \(HTTP 429\)"),
        ("GET", RATE_LIMIT, r"rate limit \(HTTP 429\)"),
        ("HEAD", (503, {}), "HTTP 503"),
        ("HEAD", (403, {"X-Error-Code": "GatedRepo"}), "Accept its terms"),
        ("HEAD", (401, {"X-Error-Code": "RepoNotFound"}), "Check the name"),
        ("HEAD", (404, {"X-Error-Code": "RevisionNotFound"}), "no longer has"),
        ("HEAD", (404, {"X-Error-Code": "EntryNotFound"}), "no config.json"),
    ],
)
def test_persistent_failure_reports_its_cause(hub, method, response, message):
    hub.failures[method, "config.json"] = [response] * 50
    with pytest.raises(LidframeError, match=message):
        download_checkpoint(MODEL, None)


@pytest.mark.parametrize(
    ("error", "message"),
    [(ConnectionError(), "lidframe bundle"), (OSError(28, "No space left on device"), "No space.*HF_HOME")],
)
def test_local_failure_reports_remedy_without_retries(hub, monkeypatch, error, message):
    def raise_error(*args, **kwargs):
        raise error

    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", raise_error)
    with pytest.raises(LidframeError, match=message):
        download_checkpoint(MODEL, None)
    assert not hub.delays


def test_unsupported_encoder_is_refused_before_its_weights_are_downloaded(hub, monkeypatch):
    monkeypatch.setattr("lidframe.require_extra", lambda *_: None)
    hub.files["config.json"] = b'{"model_type": "bert"}'
    with pytest.raises(LidframeError, match="model_type is 'bert'"):
        Wav2Vec2(model=MODEL).prepare()
    assert {name for _, name in hub.requests} == {"config.json"}
