"""The corpus recipes' preparation scripts, on synthetic data."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import soundfile
from conftest import ROOT

from lidframe import Corpus


def run_script(script, *arguments):
    subprocess.run([sys.executable, ROOT / "recipes" / script, *map(str, arguments)], check=True)


def write_silence(path, seconds):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.zeros(seconds * 8000), 8000, format="WAV")


@pytest.fixture
def recordings(tmp_path):
    """Two languages of eight speakers, each with 95 s."""
    rows = [f"{language}{n}.wav,{language},{language}{n}" for language in ("hindi", "urdu") for n in range(8)]
    for row in rows:
        write_silence(tmp_path / row.split(",")[0], 95)
    (tmp_path / "recordings.csv").write_text("\n".join(["path,language,speaker", *rows]), "utf-8")
    return tmp_path / "recordings.csv"


def test_callfriend_splits_30_second_documents_by_speaker(recordings, tmp_path):
    run_script("callfriend/prepare.py", recordings, tmp_path, "--sizes", 8, 4, 4)
    parts = [Corpus.read(tmp_path / f"{name}.tsv") for name in ("train", "dev", "test")]
    assert [Counter(utterance.language for utterance in part) for part in parts] == [
        {"hindi": n, "urdu": n} for n in (8, 4, 4)
    ]
    assert {utterance.end - utterance.start for part in parts for utterance in part} == {30}
    assert (
        max(
            Counter(
                speaker for part in parts for speaker in {utterance.speaker for utterance in part}
            ).values()
        )
        == 1
    )


def test_lre09_draws_both_domains_and_follows_the_key(recordings, tmp_path):
    trials = ["a Hindi 30 cts", "b urdu 10 cts", "c urdu 3 cts", "d urdu 3 voa", "e french 3 cts"]
    (tmp_path / "key.csv").write_text(
        "\n".join(["segmentid language duration source", *trials]).replace(" ", ","), "utf-8"
    )
    for name in "abcde":
        write_silence(tmp_path / "eval" / f"{name}.sph", 1)
    options = ["--output", tmp_path, "--languages", "hindi,urdu", "--sizes", 10, 2]
    run_script("lre09/prepare.py", recordings, recordings, tmp_path / "key.csv", tmp_path / "eval", *options)
    assert Counter(utterance.domain for utterance in Corpus.read(tmp_path / "train.tsv")) == {
        "source": 20,
        "target": 4,
    }
    assert [
        [utterance.id for utterance in Corpus.read(tmp_path / f"test-{n}s.tsv")] for n in (30, 10, 3)
    ] == [
        ["a"],
        ["b"],
        ["c"],
    ]


def test_downloads_keep_their_own_splits(tmp_path):
    for language in ("cy", "eu"):
        (tmp_path / "cv" / language / "clips").mkdir(parents=True)
        for split in ("train", "test"):
            rows = "".join(f"{split}{n}\t{split}{n}.mp3\n" for n in range(5))
            (tmp_path / "cv" / language / f"{split}.tsv").write_text(f"client_id\tpath\n{rows}", "utf-8")
    run_script("splits.py", tmp_path / "cv", tmp_path, "--sizes", 3, 2)
    for split, size in (("train", 3), ("test", 2)):
        counts = Counter(
            (utterance.language, utterance.speaker[:-1])
            for utterance in Corpus.read(tmp_path / f"{split}.tsv")
        )
        assert counts == {("cy", split): size, ("eu", split): size}


def test_telephone_lists_the_spoken_prompts(tmp_path):
    for voice in ("en_US_f_One", "fr_CA_m_Two"):
        for name, seconds in (("welcome", 3), ("beep", 3), ("yes", 1)):
            write_silence(tmp_path / voice / f"{name}.wav", seconds)
    run_script("telephone/prepare.py", tmp_path / "prompts.tsv", "--sounds", tmp_path)
    assert [
        (utterance.language, utterance.speaker) for utterance in Corpus.read(tmp_path / "prompts.tsv")
    ] == [
        ("en", "One"),
        ("fr", "Two"),
    ]
