"""The queue of clips: cancellation on threads and in processes, batching, and a worker's death."""

import json
import os
import threading
from contextlib import ExitStack

import pytest
from fastapi import FastAPI
from gates import CRASH_SECONDS, ERROR_SECONDS, PAUSE_SECONDS, Gate
from servers import FORM_END, FORM_START, encode_audio, read_response, run_app, run_server, wait_until
from tones import CheapPitch, EnergyVad, PitchBackend, build_tone_model, synthesize_turns

import lidframe

WORKER_COUNT = 2


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return Gate(tmp_path_factory.mktemp("gate"))


@pytest.fixture(scope="module")
def process_server(gate):
    with run_server(gate.model, jobs=WORKER_COUNT) as server:
        yield server


@pytest.fixture(scope="module")
def mounted_server(gate):
    """The host's middleware stands between the connection and the application."""
    host = FastAPI()
    host.middleware("http")(lambda request, call_next: call_next(request))
    host.mount("/lid", lidframe.create_app(gate.model, jobs=WORKER_COUNT))
    with run_app(host, "/lid") as server:
        yield server


def encode_clip(language, seconds):
    return encode_audio(synthesize_turns((language, seconds)))


def send_clip(server, language, seconds, query=""):
    body = FORM_START + encode_clip(language, seconds) + FORM_END
    return server.begin_upload(len(body), body, query)


@pytest.fixture
def occupy_workers(gate):
    """A function that pauses each worker of a server, and returns the connections of those requests."""
    with ExitStack() as stack:

        def occupy(server):
            gate.reset()
            connections = []
            for count in range(1, WORKER_COUNT + 1):
                connections.append(stack.enter_context(send_clip(server, "en", PAUSE_SECONDS)))
                wait_until(lambda count=count: len(gate.read_paused_process_ids()) == count)
            return connections

        yield occupy
        gate.resume()


@pytest.mark.parametrize("server_fixture", ["process_server", "mounted_server"])
def test_disconnect_cancels_running_and_queued_clips(server_fixture, request, gate, occupy_workers):
    server = request.getfixturevalue(server_fixture)
    abandoned, awaited = occupy_workers(server)
    with send_clip(server, "de", 1), send_clip(server, "de", 1):
        server.wait_for_load(requests=4)
        abandoned.close()
    server.wait_for_load(requests=2)  # queued requests are released at once
    gate.resume()

    assert json.loads(read_response(awaited))["language"] == "en"
    server.wait_for_load(requests=0)
    assert gate.read_scored_batch_sizes() == [1]
    assert 'lidframe_requests_total{endpoint="/identify",status="499"} 3.0' in server.get("/metrics").text


def test_waiting_clips_are_batched_and_answered_separately(process_server, gate, occupy_workers):
    occupy_workers(process_server)
    assert len(set(gate.read_paused_process_ids()) - {os.getpid()}) == WORKER_COUNT
    clips = [("de", 1), ("es", 1), ("fr", 1), ("zh", 1), ("zh", 1, "languages=fr,zh")]
    clips += [("de", ERROR_SECONDS), ("es", 61), ("fr", 1), ("en", 1), ("en", 1)]
    with ExitStack() as stack:
        connections = []
        for count, clip in enumerate(clips, WORKER_COUNT + 1):
            connections.append(stack.enter_context(send_clip(process_server, *clip)))
            process_server.wait_for_load(requests=count)
        gate.resume()
        results = [json.loads(read_response(connection)) for connection in connections]

    assert 4 in gate.read_scored_batch_sizes()
    assert [len(result["probabilities"]) for result in results[3:5]] == [5, 2]
    assert "this clip is refused" in results[5]["error"]
    expected = ["de", "es", "fr", "zh", "zh", None, "es", "fr", "en", "en"]
    assert [result.get("language") for result in results] == expected
    alone = gate.model.identify(encode_clip("es", 1))
    assert results[1]["probabilities"] == pytest.approx(alone.probabilities)


def test_dead_worker_costs_one_request_and_is_replaced(process_server, gate, occupy_workers):
    response = process_server.upload_audio(encode_clip("en", CRASH_SECONDS))
    assert response.status_code == 503 and "worker process died" in response.json()["error"]
    connections = occupy_workers(process_server)
    gate.resume()
    assert [json.loads(read_response(each))["language"] for each in connections] == ["en"] * WORKER_COUNT


def test_model_that_cannot_be_pickled_is_served_on_threads(caplog):
    model = build_tone_model(EnergyVad(), CheapPitch(), PitchBackend())
    list(model.scorer.graph)[1].component.lock_ = threading.Lock()
    with run_server(model, jobs=WORKER_COUNT) as server:
        assert server.upload_audio(encode_clip("fr", 1)).json()["language"] == "fr"
    assert "runs on threads" in caplog.text
