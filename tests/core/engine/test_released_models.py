"""Models saved by releases keep their answers."""

import json
from pathlib import Path

import pytest
from conftest import CORPUS

import lidframe

MODEL_DIRECTORY = Path(__file__).parents[2] / "models"
#: Their rule-based `vad` becomes the trained detector, which places speech boundaries slightly differently.
WITH_RULE_BASED_VAD = {"format-1", "format-1-neural"}


def list_cases(migrated):
    return [
        pytest.param(
            path,
            id=path.stem,
            marks=[pytest.mark.downloads] if path.stem.endswith(("whisper", "neural", "wav2vec2")) else [],
        )
        for path in sorted(MODEL_DIRECTORY.glob("*.lid"))
        if (path.stem in WITH_RULE_BASED_VAD) == migrated
    ]


def iter_probabilities(path):
    """Yield the actual and the expected probabilities of each recorded input."""
    model = lidframe.load(path)
    for name, expected in json.loads(path.with_suffix(".json").read_bytes()).items():
        clip_or_phones = CORPUS / "test" / name if name.endswith(".ogg") else name
        yield model.identify(clip_or_phones).probabilities, expected


@pytest.mark.parametrize("path", list_cases(migrated=False))
def test_released_model_reproduces_probabilities(path):
    if path.stem.endswith("phones"):
        pytest.importorskip("pocketsphinx")
    for probabilities, expected in iter_probabilities(path):
        assert probabilities == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("path", list_cases(migrated=True))
def test_released_model_with_rule_based_vad_keeps_top_language(path):
    for probabilities, expected in iter_probabilities(path):
        assert max(probabilities, key=probabilities.get) == max(expected, key=expected.get)
        assert probabilities == pytest.approx(expected, abs=0.1)
