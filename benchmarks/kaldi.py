"""Kaldi as a peer. Install it with `micromamba create -p DIR -c conda-forge 'kaldi=*=cpu*'`, and put
DIR/bin on the PATH."""

import os
import shutil
import struct
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import lidframe
from lidframe_plugins.frontends.gmm.mixture import Gmm

INSTALLED = shutil.which("gmm-global-acc-stats") is not None
MFCC = "compute-mfcc-feats --sample-frequency=8000 --dither=0 --num-mel-bins=24"
POSTERIORS = "gmm-global-get-post --n=20 --min-post=0.025 ubm ark:frames ark:posteriors"
IVECTORS = "ivector-extract extractor ark:frames ark,s,cs:posteriors ark:ivectors"
_EM_STEP = """ivector-extractor-acc-stats --num-threads=1 extractor ark:frames ark,s,cs:posteriors stats
    ivector-extractor-est --num-threads=1 extractor stats extractor
"""
_FRAMES = f"""{MFCC} --num-ceps=7 scp:wav.scp ark:cepstra
    compute-vad --vad-energy-threshold=5.5 ark:cepstra ark:speech
    apply-cmvn-sliding --center=true --cmn-window=300 ark:cepstra ark:- | add-deltas-sdc ark:- ark:- |
        select-voiced-frames ark:- ark,s,cs:speech ark:frames
"""
_UNIT_LENGTH = "ivector-normalize-length ark:ivectors ark:vectors"


def build_extractor_script(rank: int, n_iterations: int) -> str:
    return f"""{POSTERIORS}
    gmm-global-to-fgmm ubm full
    ivector-extractor-init --ivector-dim={rank} --use-weights=false full extractor
    {_EM_STEP * n_iterations}"""


#: A whole i-vector system of 256 Gaussians and 200 dimensions, on the files that `write_corpus` lists.
TRAIN = f"""{_FRAMES}
    gmm-global-init-from-feats --num-threads=1 --num-gauss=256 --num-gauss-init=128 --num-iters=20 \\
        --num-frames=200000 ark:frames ubm
    {build_extractor_script(200, 5)}
    {IVECTORS}
    {_UNIT_LENGTH}
    logistic-regression-train --max-steps=35 --normalizer=0.001 ark:vectors ark:classes classifier"""
SCORE = "\n".join(
    [
        _FRAMES,
        POSTERIORS,
        IVECTORS,
        _UNIT_LENGTH,
        "logistic-regression-eval classifier ark:vectors ark,t:scores",
    ]
)


def run_script(script: str, directory: Path) -> None:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        cwd=directory,
        env=environment,
        check=True,
        capture_output=True,
    )


def write_corpus(table: Path) -> None:
    corpus = lidframe.Corpus.read(table)
    classes = {language: index for index, language in enumerate(corpus.languages)}
    table.with_name("wav.scp").write_text(
        "".join(f"{utterance.id} {utterance.audio}\n" for utterance in corpus), "utf-8"
    )
    table.with_name("classes").write_text(
        "".join(f"{utterance.id} {classes[utterance.language]}\n" for utterance in corpus), "utf-8"
    )


def write_frames(utterances: Sequence[np.ndarray], directory: Path) -> None:
    with (directory / "frames").open("wb") as file:
        for index, frames in enumerate(utterances):
            shape = struct.pack("<bibi", 4, len(frames), 4, frames.shape[1])
            file.write(b"u%06d \0BFM " % index + shape + frames.astype("<f4").tobytes())


def write_ubm(gmm: Gmm, directory: Path) -> None:
    parameters = {
        "WEIGHTS": gmm.weights[None],
        "MEANS_INVVARS": gmm.means / gmm.variances,
        "INV_VARS": 1 / gmm.variances,
    }
    text = "".join(
        f"<{name}> [ " + "\n".join(" ".join(map(str, row)) for row in matrix) + " ]\n"
        for name, matrix in parameters.items()
    )
    (directory / "ubm.txt").write_text(f"<DiagGMM>\n{text}</DiagGMM>\n", "utf-8")
    run_script("gmm-global-copy ubm.txt ubm", directory)
