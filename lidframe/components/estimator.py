"""scikit-learn's estimator protocol, without its base classes.

Those take a second to import, which would delay every command, so scikit-learn is imported only on use.
"""

import copy
import dataclasses
import inspect
from annotationlib import Format
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, Self, dataclass_transform

import numpy as np


@dataclass_transform(kw_only_default=True, eq_default=False)
class Estimator:
    """A subclass's annotated attributes are its keyword arguments, and its parameters to scikit-learn."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        dataclasses.dataclass(cls, eq=False, repr=False, kw_only=True)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return every option's value, by name."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {name: getattr(self, name) for name in sorted(field.name for field in fields if field.init)}

    def set_params(self, **params: Any) -> Self:
        """Change options, and return the component."""
        if extra := params.keys() - self.get_params().keys():
            raise ValueError(f"Invalid parameter {min(extra)!r} for estimator {self!r}.")
        vars(self).update(params)
        return self

    def set_fit_request(self, **requests: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for arguments of `fit`, such as `domains=True`."""
        return self._add_requests("fit", requests)

    def set_transform_request(self, **requests: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for arguments of `transform`."""
        return self._add_requests("transform", requests)

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        if "_metadata_request" in vars(self):
            return copy.deepcopy(self._metadata_request)
        routing = MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "transform", "score"):
            for name in inspect_arguments(getattr(type(self), method, None)).keys() - {"y"}:
                getattr(routing, method).add_request(param=name, alias=None)
        return routing

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))

    def __repr__(self) -> str:
        changed = (
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(getattr(type(self), name, None))
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def _add_requests(self, method: str, requests: dict[str, Any]) -> Self:
        routing = self.get_metadata_routing()
        for name, alias in requests.items():
            if name not in getattr(routing, method).requests:
                raise TypeError(f"{type(self).__name__}.{method} has no argument {name!r}.")
            getattr(routing, method).add_request(param=name, alias=alias)
        self._metadata_request: Any = routing  # scikit-learn's `clone` copies this attribute
        return self


def wrap_output(transform: Callable[..., Any]) -> Callable[..., Any]:
    """Make `transform` return the container, such as a pandas DataFrame, that `set_output` chose."""

    @wraps(transform)
    def wrapper(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        output = transform(self, X, *args, **kwargs)
        config = vars(self).get("_sklearn_output_config")
        if not config or config["transform"] == "default":
            return output
        from sklearn.preprocessing import FunctionTransformer

        names = self.get_feature_names_out(None if hasattr(self, "n_features_in_") else range(np.shape(X)[1]))
        converter = FunctionTransformer(lambda _: output, feature_names_out=lambda *_: names)
        return converter.set_output(**config).fit_transform(X)

    return wrapper


@cache
def inspect_arguments(method: Callable[..., Any] | None, skip: int = 2) -> dict[str, bool]:
    """Return whether each named argument is required, after the first `skip`: `self` and the input."""
    if method is None:
        return {}
    parameters = list(inspect.signature(method, annotation_format=Format.STRING).parameters.values())[skip:]
    return {
        p.name: p.default is p.empty for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
