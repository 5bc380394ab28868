import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
from checkpoints import whisper_directory  # noqa: F401 (a fixture)
from hypothesis import settings
from threadpoolctl import threadpool_limits

import lidframe

ROOT = Path(__file__).parent.parent
CORPUS = ROOT / "recipes" / "quickstart" / "corpus"
TRAIN, TEST = CORPUS / "train.tsv", CORPUS / "test.tsv"
#: A small UBM, for tests that aren't about accuracy.
TINY = {"gsv.n_components": 8, "gsv.n_iterations": 2}
TINY_FLAGS = [text for name, value in TINY.items() for text in ("--set", f"{name}={value}")]

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")
# The tests already run in parallel.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ[name] = "1"
threadpool_limits(1)  # NumPy has already read them


def pytest_configure(config):
    """Prepared weights go beside pytest's own cache, not into the user's."""
    os.environ.setdefault("LIDFRAME_PREPARED", str(ROOT / ".pytest_cache" / "prepared"))


def build_command(*arguments):
    return [sys.executable, "-m", "lidframe", *map(str, arguments)]


def run_cli(*arguments, status=0, stdin=b"", **options):
    """Run the real command line, and check its exit status and that it shows no traceback."""
    process = subprocess.run(build_command(*arguments), capture_output=True, input=stdin, **options)
    process.stdout, process.stderr = process.stdout.decode(), process.stderr.decode()
    assert process.returncode == status, process.stderr
    assert "Traceback" not in process.stderr
    return process


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def read_rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def read_clip(name):
    """The samples of a test clip, at 8 kHz."""
    return soundfile.read(CORPUS / "test" / f"{name}.ogg", dtype="float32")[0]


@pytest.fixture(scope="session")
def experiment_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("quickstart")
    lidframe.run("quickstart", exp=directory)
    return directory


@pytest.fixture(scope="session")
def model_path(experiment_directory):
    return experiment_directory / "model.lid"


@pytest.fixture(scope="session")
def model(model_path):
    return lidframe.load(model_path)


@pytest.fixture(scope="session")
def train_corpus():
    return lidframe.Corpus.read(TRAIN)


@pytest.fixture(scope="session")
def small_corpus(train_corpus):
    """Twelve clips a language, from nine speakers."""
    return train_corpus.filter_utterances(lambda u: int(u.id[-3:]) < 12)


@pytest.fixture(scope="session")
def evaluation_corpus():
    return lidframe.Corpus.read(TEST)
