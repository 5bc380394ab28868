"""Fitting one component, and capturing exactly the state that a model file would store."""

import copy
import warnings
from typing import Any

import numpy as np

from lidframe.components.base import Backend, Component, get_fit_arguments, overrides_method
from lidframe.corpus.utterance import TARGET
from lidframe.engine.graph import Stage, add_stage_context
from lidframe.engine.model_file import get_validated_state
from lidframe.errors import LidframeError, LidframeWarning, format_list
from lidframe.training.context import FitContext


def fit_and_capture_state(component: Component, X: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Fit `component`. Returns its state, its warnings, its tuned options, its classes and its charts."""
    initial_names = set(vars(component))
    if isinstance(component, Backend) and "y" in arguments:
        component.classes_ = np.unique(arguments["y"][arguments["y"] != ""])
    with warnings.catch_warnings(record=True) as recorded:
        warnings.simplefilter("always", LidframeWarning)
        component.fit(X, **arguments)
    caveats = [
        str(warning.message) for warning in recorded if not issubclass(warning.category, DeprecationWarning)
    ]
    return {
        "state": _get_complete_state(component, initial_names),
        "caveats": list(dict.fromkeys(caveats)),
        "tuned": dict(component.best_params_),
        "classes": list_classes(component),
        "charts": [{**vars(chart), "x": list(chart.x), "y": list(chart.y)} for chart in component.charts()],
    }


def list_classes(component: Component) -> list[str]:
    return [str(label) for label in getattr(component, "classes_", ())]


def restore_component(unfitted: Component, state: dict[str, Any]) -> Component:
    component = copy.copy(unfitted)
    component.set_state(state)
    return component


def check_serializable(stage: Stage) -> None:
    """Fit a copy on a few synthetic vectors, to detect unserializable state before training starts."""
    component = copy.deepcopy(stage.component)
    initial_names = set(vars(component))
    X, labels = np.random.default_rng(0).random((24, 8)), make_synthetic_labels(24)
    try:
        with warnings.catch_warnings(action="ignore"):
            component.fit(X, **{name: labels[name] for name in get_fit_arguments(component)})
    except Exception:
        return  # it needs real data, so its state is checked after the real fit
    with add_stage_context(stage.name):
        _get_complete_state(component, initial_names)


def make_synthetic_labels(row_count: int) -> dict[str, Any]:
    rows = np.arange(row_count)
    return {
        "y": np.array(["en", "es", "fr"])[rows % 3],
        "domains": np.array(["source", TARGET])[rows // 3 % 2],
        "speakers": np.char.add("speaker-", (rows % 12).astype(str)),
        "dev": None,
        "input_widths": [],
        "context": FitContext(),
    }


def _get_complete_state(component: Component, initial_names: set[str]) -> dict[str, Any]:
    if not overrides_method(component, "get_state"):
        unsaved_names = [
            name for name in set(vars(component)) - initial_names if name[0] != "_" and name[-1] != "_"
        ]
        if unsaved_names:
            raise LidframeError(
                f"{type(component).__name__}.fit sets {format_list(sorted(unsaved_names))}, which wouldn't "
                "be saved. End the names of learnt attributes with an underscore."
            )
    return get_validated_state(component)
