"""The server returns the results of the command and of the Python API."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import soxr
from conftest import ROOT, parse_json_lines, run_cli
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import ENGLISH_OGG, encode_audio, load_speech, receive_messages, run_server
from websockets.exceptions import ConnectionClosedError

import lidframe
from lidframe.serve.whisper_names import get_whisper_name_and_code


@pytest.fixture(scope="module")
def server(model):
    with run_server(model) as client:
        yield client


def round_floats(value):
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 4))


def test_identify_matches_the_command(server, model_path, tmp_path):
    left, right = load_speech("en"), load_speech("de")
    length = min(len(left), len(right))
    audio = encode_audio(np.column_stack([left[:length], right[:length]]))
    (tmp_path / "call.wav").write_bytes(audio)
    options = {
        "channel": "each",
        "top": 2,
        "priors": "en=0.5",
        "min-confidence": 0.4,
        "languages": "de,en,es",
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    printed = run_cli(
        "identify", "--model", model_path, "--json", "--timeline", *flags, "call.wav", cwd=tmp_path
    )

    served = server.upload_audio(audio, name="call.wav", timeline=True, **options).json()
    assert [result["language"] for result in served] == ["en", "de"]
    assert round_floats(served) == round_floats(parse_json_lines(printed.stdout))
    schema = server.get("/openapi.json").json()["components"]["schemas"]["Identification"]
    assert set(schema["required"]) <= set(served[0]) <= set(schema["properties"])
    assert {"channel_shares", "wrong_tag"} <= set(schema["properties"])


def test_long_upload_matches_the_python_api(server, model):
    audio = encode_audio(load_speech("en", "es", clips=15))
    expected = model.identify(audio)
    assert len(audio) > 1 << 20 and expected.seconds > 60  # so it is on disk, and not among the clips
    assert round_floats(server.upload_audio(audio).json()) == round_floats(
        {"path": "a.ogg"} | expected.as_dict()
    )


def test_request_overrides_the_default_languages(model):
    with run_server(model, languages=["de", "es"]) as server:
        assert set(server.upload_audio(ENGLISH_OGG).json()["probabilities"]) == {"de", "es"}
        assert set(server.upload_audio(ENGLISH_OGG, languages=["English", "es"]).json()["probabilities"]) == {
            "en",
            "es",
        }


@pytest.mark.parametrize(
    ("audio", "options", "cause"),
    [
        (b"", {}, "empty"),
        (b"words, not sound\n" * 99, {}, "not audio"),
        (ENGLISH_OGG, {"channel": 3}, "no channel 3"),
        (ENGLISH_OGG, {"languages": "en,xx"}, "unknown language 'xx'"),
        (ENGLISH_OGG, {"language": "en"}, "Did you mean 'languages'"),
        (ENGLISH_OGG, {"priors": "en"}, "en=0.7"),
        (ENGLISH_OGG, {"priors": "en=0.5,en=0.2"}, "en twice"),
        (ENGLISH_OGG, {"priors": ["en=0.5", "English=0.2"]}, "en twice"),
        (ENGLISH_OGG, {"top": 0}, "the option top"),
        (ENGLISH_OGG, {"open_set": "nan"}, "the option open_set"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_request_gets_422_with_its_cause(server, audio, options, cause):
    response = server.upload_audio(audio, **options)
    assert response.status_code == 422 and cause in response.json()["error"]


def test_option_in_the_form_is_refused(server):
    response = server.post("/identify", files={"audio_file": ENGLISH_OGG}, data={"languages": "de,es"})
    assert response.status_code == 422 and "?languages=" in response.json()["error"]


def test_detect_language_matches_the_whisper_webservice_format(server, model):
    raw_samples = soxr.resample(load_speech("de"), 8000, 16000)
    confidence = model.identify(raw_samples, 16000).probabilities["de"]
    detection = server.upload_audio(
        raw_samples.tobytes(), "/detect-language", encode=False, video_file="/films/a.mkv"
    ).json()
    assert detection == {
        "detected_language": "german",
        "language_code": "de",
        "confidence": pytest.approx(confidence),
    }
    assert server.upload_audio(ENGLISH_OGG, "/detect-language").json()["language_code"] == "en"
    assert server.upload_audio(bytes(64000), "/detect-language", encode=False).json() == {}
    assert server.get("/status").json()["version"] == lidframe.__version__


def test_labels_map_to_whisper_names_and_codes():
    cases = {"cmn_hans_cn": "zh", "French": "fr", "deu": "de", "nb_no": "no", "fil": "tl", "jv": "jw"}
    assert {label: get_whisper_name_and_code(label)[1] for label in cases} == cases
    assert get_whisper_name_and_code("caller") == ("caller", "caller")
    whisper_languages = pytest.importorskip("transformers.models.whisper.tokenization_whisper").LANGUAGES
    assert [get_whisper_name_and_code(code) for code in whisper_languages] == [
        (name, code) for code, name in whisper_languages.items()
    ]


@settings(max_examples=5)
@given(size=st.integers(99, 200_000), encoding=st.sampled_from(["s16le", "mulaw", "alaw"]))
def test_stream_sends_a_result_each_second_for_any_chunk_size(server, model, size, encoding):
    audio, width = load_speech("en", clips=1).tobytes(), 2 if encoding == "s16le" else 1
    if encoding != "s16le":
        audio = encode_audio(
            load_speech("en", clips=1), container="RAW", subtype=encoding.upper().replace("MU", "U")
        )
    with server.open_stream(f"sample_rate=8000&encoding={encoding}&languages=en,de") as call:
        for start in range(0, len(audio), size):
            call.send(audio[start : start + size])
        call.send("end")
        *updates, last = receive_messages(call)

    seconds = len(audio) / width / 8000
    assert [result["seconds"] for result in updates] == list(range(1, int(seconds) + 1))
    assert all("now" in result and "segments" not in result for result in updates)
    stream = model.stream(8000, encoding=encoding, languages=["en", "de"])
    stream.feed(audio)
    assert round_floats(last) == round_floats(
        stream.result().as_dict() | {"seconds": seconds, "now": stream.now}
    )
    assert last["language"] == "en" and last["segments"]


def test_client_in_the_manual_runs(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "call.wav").write_bytes(encode_audio(load_speech("en", clips=1)))
    client = re.search(r"```py\n(import asyncio.*?)```", (ROOT / "docs/serve.md").read_text("utf-8"), re.S)[1]
    exec(client.replace("9000", str(server.base_url.port)), {})
    *_, now, segments = capsys.readouterr().out.splitlines()
    assert now == "3.6 s: en" and "'language': 'en'" in segments


def test_default_budget_does_not_apply_to_streams(model):
    with run_server(model, budget=30) as server, server.open_stream() as call:
        call.send("end")
        assert receive_messages(call)[-1]["reason"] == "no speech"


def test_empty_stream_has_no_speech(server):
    with server.open_stream() as call:
        call.send("end")
        (last,) = receive_messages(call)
    assert (last["reason"], last["segments"], last["now"]) == ("no speech", [], None)


@pytest.mark.parametrize(
    ("query", "text", "cause", "code"),
    [
        ("", None, "sample_rate", 1008),
        ("sample_rate=0", None, "Hz", 1008),
        ("sample_rate=8000&encoding=mp3", None, "'mulaw'", 1008),
        ("sample_rate=8000&languages=xx", None, "unknown language", 1008),
        ("sample_rate=8000", "call.wav", "binary", 1003),
    ],
)
def test_invalid_stream_gets_its_cause(server, query, text, cause, code):
    with server.open_stream(query) as call:
        if text:
            call.send(text)
        assert cause in json.loads(call.recv())["error"]
        with pytest.raises(ConnectionClosedError, match=str(code)):
            call.recv()


def test_command_line_imports_no_server_library():
    check = "import sys, lidframe.cli; assert not {'starlette', 'uvicorn', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
