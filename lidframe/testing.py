"""Conformance checks for components. Every built-in passes them, and any plugin's tests can call them.

def test_conforms():
    lidframe.testing.check_component(MyComponent())
"""

import copy
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from lidframe.components.base import (
    Component,
    get_fit_arguments,
    get_sample_rate,
    get_transform_arguments,
    overrides_method,
)
from lidframe.components.contract import KINDS, check_contract
from lidframe.corpus.utterance import TARGET
from lidframe.engine.graph import Graph, Stage
from lidframe.errors import LidframeError, LidframeWarning
from lidframe.storage.archive import check_storable, read_archive, write_archive
from lidframe.training.context import FitContext
from lidframe.training.sharded import Sharded
from lidframe.training.state import fit_and_capture_state, make_synthetic_labels, restore_component

_UTTERANCE_COUNT, _COMPARED_COUNT = 24, 4
_DURATION_TOLERANCE_SECONDS = 0.1
_EXPECTED_SHAPES = {
    "audio": "a 1-D array of floats",
    "frames": "a 2-D array (time, features)",
    "tokens": "a list",
    "vectors": "one vector, always of the same length,",
    "scores": "one score for each of `classes_`",
}


class ConformanceError(AssertionError):
    """A component breaks the contract. The message says what to change."""


def check_component(component: Component, X: Any = None, y: Sequence[str] | None = None) -> None:
    """Check declared kinds, finite output, untouched input, determinism, batch independence and saving.

    It generates input of the right kind, unless `X` (and `y`, its languages) give some that suits the
    component better. It raises `ConformanceError`, an `AssertionError` that says what to change.
    """
    name = type(component).__name__
    try:
        check_contract(component)
        with warnings.catch_warnings(action="ignore", category=LidframeWarning):
            _run_checks(component, X, y)
    except (ConformanceError, LidframeError) as error:
        raise ConformanceError(f"{name}: {error}") from error


def synthesize_speech(seconds: float, sample_rate: int, seed: int = 0) -> np.ndarray:
    """Synthesise a harmonic signal whose formants and level change every syllable, like speech.

    Returns:
        `seconds` of float32 samples at `sample_rate`, the same for the same `seed`.
    """
    rng = np.random.default_rng(seed)
    time = np.arange(round(0.2 * sample_rate)) / sample_rate
    syllables = []
    for _ in range(int(np.ceil(seconds / 0.2))):
        harmonics = np.arange(pitch := rng.uniform(100, 180), 3800, pitch)
        formants = rng.uniform([300, 900, 2200], [850, 2100, 3400])
        gains = np.exp(-(((harmonics[:, None] - formants) / 150) ** 2)).sum(axis=1)
        syllables.append(gains @ np.sin(2 * np.pi * harmonics[:, None] * time) * np.hanning(len(time)))
    samples = np.concatenate(syllables)[: round(seconds * sample_rate)]
    return np.float32(0.08) * (samples + 0.002 * rng.standard_normal(len(samples))).astype(np.float32)


def _run_checks(component: Component, X: Any, y: Sequence[str] | None) -> None:
    unfitted = Graph([Stage("component", component)]).prepare_copy()["component"].component
    X = _generate_input(unfitted) if X is None else X
    labels = make_synthetic_labels(X.shape[0] if hasattr(X, "shape") else len(X))
    labels["y"] = labels["y"] if y is None else np.asarray(y)
    original = copy.deepcopy(X)

    def fit_copy() -> tuple[Any, dict[str, Any]]:
        duplicate, available = copy.deepcopy(unfitted), labels | {"context": FitContext()}
        arguments = {name: available[name] for name in get_fit_arguments(unfitted)}
        return duplicate, fit_and_capture_state(
            duplicate, X if duplicate.takes == "vectors" else Sharded.of(X), arguments
        )["state"]

    first, state = fit_copy()
    _require(
        _is_close(X, original, 0), "fit changes its input. Work on a copy: `X = X - mean`, not `X -= mean`."
    )
    outputs = _compute_outputs(first, X[:_COMPARED_COUNT])
    _require(
        _is_close(X, original, 0), "it changes its input. Work on a copy: `x = x * gain`, not `x *= gain`."
    )
    _check_outputs(first, first.gives, outputs)
    _check_other_outputs(first, X[:_COMPARED_COUNT])
    if first.gives == "audio" and not overrides_method(first, "cut_audio"):
        tolerance = _DURATION_TOLERANCE_SECONDS * get_sample_rate(first)
        _require(
            all(
                not len(output) or abs(len(output) - len(x)) < tolerance
                for x, output in zip(X, outputs, strict=False)
            ),
            "it changes the audio's duration. Implement `cut_audio`, which also returns the intervals.",
        )
    _require(
        _is_close(outputs, _compute_outputs(fit_copy()[0], X[:_COMPARED_COUNT]))
        and _is_close(outputs, _compute_outputs(first, X[:_COMPARED_COUNT])),
        "it gives different results each time. Take randomness from a `random_state` option, and keep "
        "nothing from one call to the next.",
    )
    unbatched = [_compute_outputs(first, X[index : index + 1])[0] for index in reversed(range(len(outputs)))]
    _require(
        _is_close(outputs, unbatched[::-1]),
        "an utterance's result depends on the others in its batch. Learn any statistics in fit.",
    )
    with tempfile.TemporaryDirectory() as directory:
        write_archive(Path(directory, "state"), state, {})
        reloaded = restore_component(unfitted, read_archive(Path(directory, "state")))
    message = (
        "it isn't the same after saving and loading. Keep all that fit learns in attributes ending in `_`."
    )
    try:
        _require(_is_close(outputs, _compute_outputs(reloaded, X[:_COMPARED_COUNT])), message)
    except AttributeError as error:
        raise ConformanceError(f"{message} ({error})") from error
    if overrides_method(first, "augment"):
        copies = [first.augment(X[0], np.random.default_rng(0)) for _ in range(2)]
        _require(_is_close(*copies), "augment must take all its randomness from `rng`.")
        _require(_is_close(X, original, 0), "augment changes its input. Work on a copy.")
        _check_outputs(first, first.gives, copies[0])


def _generate_input(component: Component) -> Any:
    rng = np.random.default_rng(0)
    rows = range(_UTTERANCE_COUNT)
    if component.takes == "audio":
        return [synthesize_speech(1.5 + row / 20, get_sample_rate(component), row) for row in rows]
    if component.takes == "frames":
        return [(rng.standard_normal((80 + row, 13)) + row % 3).astype(np.float32) for row in rows]
    if component.takes == "tokens":
        return [rng.choice(["sil", "aa", "iy", "p", "t", "s", "m"], 30 + row).tolist() for row in rows]
    _require(component.takes in KINDS, f"it takes {component.takes}, so pass some as `X`.")
    return rng.standard_normal((_UTTERANCE_COUNT, 10)) + 3 * np.eye(3, 10)[np.arange(_UTTERANCE_COUNT) % 3]


def _compute_outputs(component: Any, X: Any) -> list[Any]:
    if component.gives == "scores":
        return _split_rows(component.language_scores(X), X)
    domains = np.full(len(X) if isinstance(X, list) else X.shape[0], TARGET)
    return _split_rows(component.transform(X, **get_transform_arguments(component, domains)), X)


def _check_other_outputs(component: Any, X: Any) -> None:
    """Check the named outputs, the in-set scores, and the intervals of `cut_audio`."""
    named_outputs = component.transform_named(X, list(component.outputs)) if component.outputs else {}
    for name, kind in component.outputs.items():
        _require(name in named_outputs, f"transform_named doesn't give the output {name!r}.")
        outputs = _split_rows(named_outputs[name], X)
        _check_outputs(component, kind, outputs)
        unbatched = [
            _split_rows(component.transform_named(X[index : index + 1], [name])[name], X[:1])[0]
            for index in range(len(outputs))
        ]
        _require(
            _is_close(outputs, unbatched),
            f"the output {name!r} depends on its batch, or on which others are asked for.",
        )
    if component.gives == "scores":
        separate = component.language_scores(X), component.score_samples(X)
        _require(
            np.shape(separate[1]) == (len(separate[0]),), "score_samples must return one number for each row."
        )
        _require(
            _is_close(component.scores_and_familiarity(X), separate),
            "scores_and_familiarity disagrees with language_scores or score_samples.",
        )
    for samples, intervals in map(component.cut_audio, X) if overrides_method(component, "cut_audio") else ():
        edges = np.ravel(intervals)
        seconds = np.diff(edges)[::2].sum()
        _require(
            (np.diff(edges) >= 0).all() and abs(seconds - len(samples) / get_sample_rate(component)) < 0.01,
            "cut_audio must give the start and end of each kept part, in order, in seconds of its input.",
        )


def _split_rows(result: Any, X: Any) -> list[Any]:
    outputs = list(result.toarray() if sparse.issparse(result) else result)
    expected = X.shape[0] if hasattr(X, "shape") else len(X)
    _require(
        len(outputs) == expected, f"it gives {len(outputs)} results for {expected} utterances. Give one each."
    )
    return [output.toarray().ravel() if sparse.issparse(output) else output for output in outputs]


def _check_outputs(component: Any, kind: str, outputs: list[Any]) -> None:
    if kind not in KINDS:
        check_storable(outputs, f"its output of the kind {kind!r}")
        return
    shape = _EXPECTED_SHAPES[kind]
    message = f"it declares gives = {kind!r}, so give {shape} for each utterance, or change `gives`."
    if kind == "tokens":
        _require(all(isinstance(output, list) for output in outputs), message)
        return
    arrays = [np.asarray(output) for output in outputs if np.size(output)]
    _require(all(a.dtype.kind in "fiu" and a.ndim == (2 if kind == "frames" else 1) for a in arrays), message)
    widths = {a.shape[-1] for a in arrays} | ({len(component.classes_)} if kind == "scores" else set())
    _require(kind == "audio" or len(widths) < 2, message)
    _require(
        all(np.isfinite(a).all() for a in arrays),
        "it gives NaN or infinity. Guard divisions and logarithms with a small floor.",
    )


def _is_close(first: Any, second: Any, tolerance: float = 1e-4) -> bool:
    if isinstance(first, dict):
        return _is_close(list(first.items()), list(second.items()), tolerance)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(
            _is_close(a, b, tolerance) for a, b in zip(first, second, strict=True)
        )
    a, b = (np.asarray(value.toarray() if sparse.issparse(value) else value) for value in (first, second))
    if a.shape != b.shape or a.dtype.kind != "f":
        return np.array_equal(a, b)
    return np.allclose(a, b, rtol=0, atol=tolerance * np.abs(a).max(initial=0))


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ConformanceError(message)
