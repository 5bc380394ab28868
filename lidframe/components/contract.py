"""Validating a component: reject declarations that the core would misinterpret or silently ignore."""

import inspect
from difflib import get_close_matches
from types import CodeType, FunctionType
from typing import Any

from lidframe.components.base import (
    Backend,
    Component,
    Frontend,
    Transform,
    find_defining_class,
    get_transform_arguments,
    is_trainable,
    overrides_method,
)
from lidframe.components.estimator import inspect_arguments
from lidframe.errors import LidframeError, format_list

#: A component's output can't rank below its input. A plugin's own kinds rank with frames.
KINDS = {"audio": 0, "frames": 1, "tokens": 1, "vectors": 2, "scores": 3}
#: The arguments that the core can give each method, after its input.
_SUPPORTED_ARGUMENTS = {
    "fit": ["y", "domains", "speakers", "dev", "input_widths", "context"],
    "transform": ["domains"],
    "transform_one": [],
    "cut_audio": [],
    "language_scores": [],
    "score_samples": [],
    "scores_and_familiarity": [],
}
#: An unsupported argument whose name resembles one of these is an error even if it has a default.
_METADATA_NAMES = ["y", "domains", "speakers", "dev", "labels", "languages", "groups", "sample_domain"]
#: A subclass implements at least one of its base class's methods.
_REQUIRED_METHODS = {
    Frontend: ["transform_one", "transform", "transform_named", "cut_audio"],
    Transform: ["transform", "transform_named"],
    Backend: ["language_scores", "scores_and_familiarity"],
}
_UNSUPPORTED_FIT_METHODS = ["fit_transform", "fit_predict", "partial_fit"]
_KNOWN_METHODS = [
    *_SUPPORTED_ARGUMENTS,
    *_UNSUPPORTED_FIT_METHODS,
    "transform_named",
    "augment",
    "prepare",
    "charts",
    "upgrade_state",
]


def check_kinds(component: Component | type[Component]) -> None:
    takes, gives = getattr(component, "takes", None), getattr(component, "gives", None)
    if not (isinstance(takes, str) and isinstance(gives, str)):
        raise LidframeError(
            f"set `takes` and `gives`, each to one of {format_list(KINDS)} or a kind of your own."
        )
    for kind in {takes, gives, *component.outputs.values()} - KINDS.keys():
        if matches := get_close_matches(kind.lower(), KINDS, n=1, cutoff=0.85):
            raise LidframeError(
                f"the kind {kind!r} is too like {matches[0]!r} to be another. Use that, or rename it."
            )
    for kind in (gives, *component.outputs.values()):
        if KINDS.get(kind, 1) < KINDS.get(takes, 1):
            raise LidframeError(f"a component can't turn {takes} back into {kind}.")
    if next(iter(component.outputs.values()), gives) != gives or "scores" in component.outputs.values():
        raise LidframeError("the first of `outputs` must be of the kind in `gives`, and none can be scores.")
    if gives == "scores" and takes not in ("frames", "vectors", "scores"):
        raise LidframeError(
            "a backend takes vectors or frames. Make them in a front end, as a stage of its own."
        )


def check_contract(component: Any) -> None:
    if not isinstance(component, Component):
        raise LidframeError(f"{component!r} is not an instance of a lidframe component.")
    check_kinds(component)
    if component.takes == "scores":
        return
    is_frontend = component.takes != "vectors" and component.gives != "scores"
    if component.costly and (
        is_trainable(component) or not is_frontend or get_transform_arguments(component, ())
    ):
        raise LidframeError(
            "a `costly` component can't have a `fit`, name `domains`, take vectors or give scores."
        )
    if overrides_method(component, "augment") and not is_frontend:
        raise LidframeError("`augment` works on audio, frames or tokens, not on vectors or in a backend.")
    if overrides_method(component, "cut_audio") and (component.gives != "audio" or component.outputs):
        raise LidframeError("`cut_audio` is for a component whose only output is audio.")
    if bool(component.outputs) != overrides_method(component, "transform_named"):
        raise LidframeError(
            "`outputs` and `transform_named` go together: declare the one and implement the other."
        )
    _check_methods(component)
    _check_arguments(component)


def _check_methods(component: Component) -> None:
    base = next((base for base in _REQUIRED_METHODS if isinstance(component, base)), None)
    if base is None:
        raise LidframeError("it must be a subclass of Frontend, Transform, Compensation or Backend.")
    methods = {
        name: inspect.unwrap(member)
        for cls in reversed(type(component).__mro__)
        for name, member in vars(cls).items()
        if isinstance(member, FunctionType) and find_defining_class(component, name) is cls
        if not cls.__module__.startswith("sklearn.")
    }
    referenced = {
        name
        for method in methods.values()
        for name in _find_referenced_names(method.__code__) - {method.__name__}
    }
    for name in sorted(methods.keys() - referenced):
        if name in _UNSUPPORTED_FIT_METHODS:
            raise LidframeError(
                f"lidframe would never call `{name}`. Learn in `fit`, from all the rows at once."
            )
        if (
            name[0] != "_"
            and not hasattr(base, name)
            and (matches := get_close_matches(name, _KNOWN_METHODS, 1, 0.88))
        ):
            remedy = (
                f"Call it `{matches[0]}`"
                if hasattr(base, matches[0])
                else f"A {base.__name__} has none. Remove it"
            )
            raise LidframeError(f"lidframe would never call `{name}`. {remedy}, or begin its name with `_`.")
    if not any(overrides_method(component, name) for name in _REQUIRED_METHODS[base]):
        raise LidframeError(f"{type(component).__name__} must implement `{_REQUIRED_METHODS[base][0]}`.")


def _check_arguments(component: Component) -> None:
    for method, supported in _SUPPORTED_ARGUMENTS.items():
        for name, required in inspect_arguments(getattr(type(component), method, None)).items():
            is_metadata = name != "y" and get_close_matches(name, _METADATA_NAMES, 1, 0.8)
            if name not in supported and (required or is_metadata):
                choices = (
                    f"It may name {format_list(supported)}." if supported else "It receives only its input."
                )
                raise LidframeError(f"`{method}` would never be given its argument `{name}`. {choices}")


def _find_referenced_names(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *(_find_referenced_names(c) for c in code.co_consts if isinstance(c, CodeType))
    )
