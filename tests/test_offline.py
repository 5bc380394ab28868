"""With its checkpoint cached, a run opens no connection and writes only to its documented directories.

An audit hook observes every Python process of the run. Native code is invisible to it, so the tests also
check that telemetry is disabled before its library loads, and that the home directory stays empty.
"""

import json
import os
import subprocess
import sys

import pytest
from checkpoints import write_whisper
from conftest import CORPUS

MODEL, COMMIT = "test/whisper", "a" * 40
CLIPS = [str(CORPUS / "test" / f"{language}-000.ogg") for language in ("de", "en", "es")]
TELEMETRY_VARIABLES = {"onnxruntime": "ORT_DISABLE_TELEMETRY", "huggingface_hub": "HF_HUB_DISABLE_TELEMETRY"}
#: As sitecustomize.py, it runs in worker processes too. It blocks the violations that it records.
AUDIT_HOOK = f"""
import json, os, sys

log = os.open(os.environ["AUDIT_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)

def record_event(kind, value):
    os.write(log, (json.dumps([kind, str(value), os.getpid()]) + "\\n").encode())
    if kind == "violation":
        raise RuntimeError(value)

def audit_event(event, args):
    if event == "import" and (variable := {TELEMETRY_VARIABLES!r}.get(args[0].partition(".")[0])):
        record_event("import" if os.environ.get(variable) == "1" else "violation", args[0].partition(".")[0])
    elif event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        address = args[1] if event in ("socket.connect", "socket.sendto") else args[0]
        if address not in ("127.0.0.1", getattr(sys, "test_server_address", "127.0.0.1")):
            record_event("violation", (event, address))
    elif event == "os.mkdir" or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
        if not isinstance(args[0], int):
            record_event("write", os.path.abspath(os.fsdecode(args[0])))

sys.addaudithook(audit_event)
"""
SERVER_SCRIPT = f"""
import http.client, pathlib, sys, threading, lidframe

model = lidframe.Pipeline.from_recipe("pretrained", {{"whisper.model": {MODEL!r}}})
server = lidframe.Server(model, port=0, jobs=1)
thread = threading.Thread(target=server.run)
thread.start()
try:
    sys.test_server_address = "127.0.0.1", int(server.url.rpartition(":")[2])
    connection = http.client.HTTPConnection(*sys.test_server_address, timeout=120)
    header = b'--x\\r\\nContent-Disposition: form-data; name="audio_file"; filename="a"\\r\\n\\r\\n'
    body = header + pathlib.Path({CLIPS[0]!r}).read_bytes() + b"\\r\\n--x--\\r\\n"
    connection.request("POST", "/identify", body, {{"Content-Type": "multipart/form-data; boundary=x"}})
    print(connection.getresponse().read().decode())
    connection.close()
finally:
    server.stop()
    thread.join()
"""
COMMAND = ["-m", "lidframe", "identify", *CLIPS, "--json", "--set", f"whisper.model={MODEL}", "--jobs"]


@pytest.mark.parametrize(
    ("arguments", "uses_workers"),
    [([*COMMAND, "1"], False), ([*COMMAND, "2"], True), (["-c", SERVER_SCRIPT], False)],
    ids=["command", "workers", "server"],
)
def test_cached_run_is_offline_and_writes_only_documented_directories(arguments, uses_workers, tmp_path):
    home, temporary, site, hub = (tmp_path / name for name in ("home", "temporary", "site", "hub"))
    for directory in (home, temporary, site):
        directory.mkdir()
    repository = hub / f"models--{MODEL.replace('/', '--')}"
    write_whisper(repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT, "utf-8")
    (site / "sitecustomize.py").write_text(AUDIT_HOOK, "utf-8")
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": home,
        "TMPDIR": temporary,
        "PYTHONPATH": site,
        "PYTHONDONTWRITEBYTECODE": "1",
        "HF_HUB_CACHE": hub,
        "AUDIT_LOG": tmp_path / "audit.jsonl",
    }
    with subprocess.Popen(
        [sys.executable, *arguments], env=environment, cwd=home, stdout=subprocess.PIPE, text=True
    ) as process:
        output = process.communicate()[0]

    events = [json.loads(line) for line in environment["AUDIT_LOG"].read_text("utf-8").splitlines()]
    assert [value for kind, value, _ in events if kind == "violation"] == []
    assert process.returncode == 0
    assert json.loads(output.splitlines()[0])["probabilities"]
    encoder_pids = {pid for kind, value, pid in events if (kind, value) == ("import", "onnxruntime")}
    assert encoder_pids and bool(encoder_pids - {process.pid}) == uses_workers
    cache = home / ".cache" / "lidframe"
    allowed_prefixes = str(cache), str(temporary), "/dev/shm/", os.devnull
    written = {value for kind, value, _ in events if kind == "write"} - {str(cache.parent)}
    assert [path for path in written if not path.startswith(allowed_prefixes)] == []
    assert [path for path in home.rglob("*") if cache not in path.parents] == [cache.parent, cache]
    assert list(temporary.iterdir()) == []
