"""`create_app` in a host application, and what operators see: health, metrics, fingerprint and log."""

import logging
import re

import pytest
from conftest import ROOT
from fastapi import FastAPI
from prometheus_client.parser import text_string_to_metric_families
from servers import ENGLISH_OGG, TOKEN, encode_audio, encode_video, receive_messages, run_app
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient
from tones import EXHAUSTIVE, CheapPitch, EnergyVad, PitchBackend, synthesize_turns

import lidframe
from lidframe.serve.fingerprint import fingerprint_model

GERMAN = synthesize_turns(("de", 2))
FORM = {"audio_file": ("private-name.wav", encode_audio(GERMAN))}
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def token_variable(monkeypatch):
    monkeypatch.setenv("LIDFRAME_TOKEN", TOKEN)


def read_metrics(client):
    families = text_string_to_metric_families(client.get("/metrics", headers=BEARER).text)
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


@pytest.mark.parametrize("host_class", [FastAPI, Starlette])
def test_mounted_application_keeps_its_endpoints_token_and_limits(host_class, token_variable):
    host = host_class(routes=[Mount("/other", lidframe.create_app(EXHAUSTIVE, languages=["en", "fr"]))])
    host.mount("/api/lid", lidframe.create_app(EXHAUSTIVE, limits=lidframe.Limits(max_seconds=3)))
    with run_app(host, "/api/lid") as server:
        page = server.get(str(server.base_url).rstrip("/"), follow_redirects=True)
        links = re.findall(r'(?:href|src)="(page/.*?)"', page.text)
        assert links and all(server.get(page.url.join(link)).status_code == 200 for link in links)
        assert server.get("/page/missing.js").status_code == 404
        assert [server.get(path).status_code for path in ("/status", "/metrics", "/x")] == [401] * 3

        server.headers.update(BEARER)
        assert server.post("/identify", files=FORM).json()["language"] == "de"
        assert server.upload_audio(encode_audio(synthesize_turns(("de", 4)))).status_code == 413
        assert "no channel 1" in server.post("/identify?channel=1", files=FORM).json()["error"]
        assert server.get("/openapi.json").json()["servers"] == [{"url": "/api/lid"}]
        assert server.get(server.base_url.join("/other/status")).json()["default_languages"] == ["en", "fr"]
        with server.open_stream(additional_headers=BEARER) as call:
            call.send((GERMAN * 32767).astype("<i2").tobytes())
            call.send("end")
            assert receive_messages(call)[-1]["language"] == "de"


@pytest.mark.parametrize(
    ("local_address", "host", "options", "status"),
    [
        ("testserver", "testserver", {}, 200),
        ("127.0.0.1", "localhost", {}, 200),
        ("127.0.0.1", "lid.example", {}, 403),
        ("127.0.0.1", "lid.example", {"allow_hosts": "lid.example"}, 200),
        ("127.0.0.1", "lid.example", {"no_token": True}, 200),
        ("192.0.2.1", "localhost", {}, 403),
        ("192.0.2.1", "lid.example", {"no_token": True}, 200),
    ],
)
def test_application_without_a_token_serves_only_loopback(local_address, host, options, status):
    """The test client calls the application in process, with `local_address` in the scope."""
    app = lidframe.create_app(EXHAUSTIVE, **options)
    with TestClient(app, f"http://{local_address}", headers={"Host": host}) as client:
        assert client.post("/identify", files=FORM).status_code == status
        assert client.get("/status", headers={"Origin": "http://other.example"}).status_code == 403
        assert client.get("/health").json() == {"status": "ok"}


def test_metrics_and_log_count_each_request_and_hold_nothing_from_clients(token_variable, caplog):
    caplog.set_level(logging.INFO, "lidframe")
    client = TestClient(lidframe.create_app(EXHAUSTIVE))
    fingerprint = client.get("/status", headers=BEARER).json()["fingerprint"]
    assert client.get("/health").json() == {"status": "ok"}
    for headers in (BEARER, BEARER, {"Authorization": "Bearer private-guess"}):
        client.post("/identify", files=FORM, headers=headers)
    client.post("/identify?languages=private-query", files=FORM, headers=BEARER)
    client.request("PRIVATE", "/private-path", headers=BEARER)
    with client.websocket_connect("/stream?sample_rate=8000", headers=dict(BEARER)) as call:
        call.send_text("end")
        assert call.receive_json()["reason"] == "no speech"
        assert call.receive()["type"] == "websocket.close"

    lines = [record.getMessage() for record in caplog.records if record.name == "lidframe.serve"]
    assert re.findall(r"endpoint=(\S+) status=(\d+)", "\n".join(lines)) == [
        ("/status", "200"),
        ("/health", "200"),
        *(("/identify", status) for status in ("200", "200", "401", "422")),
        ("other", "404"),
        ("/stream", "101"),
    ]
    assert all(f"model={fingerprint}" in line for line in lines)
    metrics = read_metrics(client)
    expected = {
        ("lidframe_requests_total", "/identify", "200"): 2,
        ("lidframe_requests_total", "/identify", "401"): 1,
        ("lidframe_requests_total", "/stream", "101"): 1,
        ("lidframe_request_duration_seconds_bucket", "+Inf", "/identify"): 4,
        ("lidframe_results_total", "de"): 2,
        ("lidframe_results_total", "no speech"): 1,
        ("lidframe_audio_seconds_total",): 4,
        ("lidframe_open_uploads",): 0,
        ("lidframe_model_info", *sorted([fingerprint, lidframe.__version__])): 1,
    }
    assert {key: metrics[key] for key in expected} == expected
    published = f"{lines} {metrics}".lower()
    assert "private" not in published and TOKEN not in published


def test_unexpected_error_is_counted_as_500(monkeypatch):
    client = TestClient(lidframe.create_app(EXHAUSTIVE), raise_server_exceptions=False)
    monkeypatch.setattr(PitchBackend, "language_scores", lambda self, X: 1 / 0)
    assert client.post("/identify", files=FORM).status_code == 500
    assert read_metrics(client)["lidframe_requests_total", "/identify", "500"] == 1


def test_fingerprint_survives_saving_and_follows_state_and_settings(model_path, tmp_path):
    model = lidframe.load(model_path)
    original = fingerprint_model(model.scorer.graph)
    model.identify(ENGLISH_OGG)
    model.save(tmp_path / "copy.lid")
    assert fingerprint_model(lidframe.load(tmp_path / "copy.lid").scorer.graph) == original
    model.stages["svm"].classes_ = model.stages["svm"].classes_[::-1]
    assert fingerprint_model(model.scorer.graph) != original

    graphs = [
        lidframe.Pipeline(stages, diarization=diarization, plugins=map(type, stages)).scorer.graph
        for rate, diarization in [(8000, None), (16000, None), (8000, {"strategy": "sampled"})]
        for stages in [[EnergyVad(), CheapPitch(sample_rate=rate), PitchBackend()]]
    ]
    assert len(set(map(fingerprint_model, graphs))) == 3


def test_deployment_example_in_the_manual_runs(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.lid")
    (tmp_path / "token").write_text(TOKEN)
    monkeypatch.setattr(logging, "basicConfig", lambda **options: None)
    manual, namespace = (ROOT / "docs/deployment.md").read_text("utf-8"), {}
    exec(re.search(r"```py\n(.*?)```", manual, re.S)[1], namespace)
    client = TestClient(namespace["app"], "http://testserver/language/")
    assert (
        client.post("identify", files={"audio_file": ENGLISH_OGG}, headers=BEARER).json()["language"] == "en"
    )
    assert client.get("status").status_code == 401
    exposed = client.get("metrics", headers=BEARER).text
    assert [name for name in re.findall(r"lidframe_[a-z_]+", manual) if name not in exposed] == []


def test_one_unreadable_track_does_not_cost_the_others():
    form = {"audio_file": encode_video({"ger": GERMAN, "eng": GERMAN}, stereo_tags=["eng"])}
    client = TestClient(lidframe.create_app(EXHAUSTIVE))
    mono, stereo = client.post("/identify?track=each&channel=1", files=form).json()
    assert "no channel 1" in mono["error"] and stereo["language"] == "de"
    assert client.post("/identify?track=each&channel=2", files=form).status_code == 422
