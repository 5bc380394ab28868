"""The base classes that plugins build on. Every member that the core looks for is declared here."""

import copy
import dataclasses
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from lidframe.components.estimator import Estimator, inspect_arguments, wrap_output
from lidframe.components.options import reject_retired_options
from lidframe.corpus.utterance import TARGET
from lidframe.errors import LidframeError
from lidframe.runtime.requirements import require_memory
from lidframe.storage.archive import is_sparse

#: "audio", "frames", "tokens", "vectors" or "scores"; or a name of a plugin's own, for a kind of value
#: that is made one utterance at a time, as frames are, from arrays and JSON values.
Kind = str
_FLOAT_TYPES = [np.float64, np.float32]
_EMPTY_MAPPING: Mapping[str, Any] = MappingProxyType({})


@dataclasses.dataclass(frozen=True)
class Chart:
    """A plot of a stage's fitted state, for the report: a curve if `x` holds numbers, bars if text."""

    title: str
    x: Sequence[float] | Sequence[str]
    y: Sequence[float]
    x_label: str = ""
    y_label: str = ""


class Component(Estimator):
    """One step of a pipeline: a scikit-learn estimator whose annotated attributes are its options.

    Subclass `Frontend`, `Transform`, `Compensation` or `Backend`. All that is declared here is optional.
    """

    #: The kind of value that it reads.
    takes: ClassVar[Kind]
    #: The kind of its default output.
    gives: ClassVar[Kind]
    #: The kind of each output, by name, if one pass makes several. The first is the default.
    outputs: ClassVar[Mapping[str, Kind]] = _EMPTY_MAPPING
    #: The output that it reads from a stage that has one of this name, unless the recipe names another.
    reads: ClassVar[str | None] = None
    #: Slow, and has no `fit`: each output is cached by the content of its input. A model with such a stage
    #: uses the diarization strategy "sampled" unless its recipe sets one.
    costly: ClassVar[bool] = False
    #: Usable after `prepare`, although it has a `fit`.
    pretrained: ClassVar[bool] = False
    #: Supervised, but also receives the rows that have no language. Their `y` is "".
    uses_unlabelled: ClassVar[bool] = False
    #: Supervised, and too slow to refit for each calibration fold. Without development data it is fitted
    #: once, without a sixth of the training speech, whose speakers then calibrate the systems that follow it.
    fits_once: ClassVar[bool] = False
    #: Raise this when saved options, state or output change meaning, and convert them in `upgrade_*`.
    state_version: ClassVar[int] = 1
    #: Options that were removed, each with a sentence that tells users what to do instead.
    retired_options: ClassVar[Mapping[str, str]] = _EMPTY_MAPPING
    #: Set by a `fit` that tunes options. The calibration folds reuse them rather than tune again.
    best_params_ = _EMPTY_MAPPING

    def __new__(cls, *args: Any, **options: Any) -> Self:
        reject_retired_options(cls, options)
        return super().__new__(cls)

    if TYPE_CHECKING:  # each component declares the arguments that it needs

        def prepare(self, *args: Any, **kwargs: Any) -> None: ...
        def fit(self, X: Any, *args: Any, **kwargs: Any) -> Self: ...
        def transform(self, X: Any, *args: Any, **kwargs: Any) -> Any: ...

    else:

        def prepare(self) -> None:
            """Called before any audio is read: check dependencies, and pin outside resources as state.

            It may name `columns`, and then receives the `column_names` of the output that it reads.
            """

        def fit(self, X: Any, y: Any = None) -> Self:
            """Learn from the training rows `X`, keep it in attributes that end in `_`, and return self.

            It receives `y`, the languages, if that has no default, which makes the stage supervised. If it
            names them, it receives `domains` and `speakers`, one a row; `dev`, an `(X, y)` or None;
            `input_widths`, each input's column count; and `context`, a `FitContext`.
            """
            return self

    def transform_named(self, X: Any, names: Sequence[str]) -> Mapping[str, Any]:
        """For a component with `outputs`: those in `names`, each as `transform(X)` would return it."""
        raise NotImplementedError(f"{type(self).__name__} must implement transform_named(X, names)")

    def column_names(self, output: str) -> Sequence[str] | None:
        """Return the name of each column of `output`, once prepared, or None if they have no names."""
        return None

    def charts(self) -> list[Chart]:
        """Return plots of the fitted state, for the report."""
        return []

    def get_saved_options(self) -> dict[str, Any]:
        """Return the options to save. Override it to leave out a path that isn't a `Path`."""
        return self.get_params()

    def get_state(self) -> dict[str, Any]:
        """Return the state to save: arrays and JSON values, which lists and dicts may nest."""
        return {name: value for name, value in vars(self).items() if name[-1] == "_" and name[0] != "_"}

    def bundled_state(self) -> dict[str, Any]:
        """Return the state to save in a bundle, including any external resource that it would fetch."""
        return self.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore the `state` that `get_state` or `bundled_state` returned."""
        self.__dict__.update(state)

    @classmethod
    def upgrade_options(cls, options: dict[str, Any], version: int) -> dict[str, Any]:
        """Return the options that mean today what `options` meant when `state_version` was `version`."""
        return options

    def upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        """Return today's form of a `state` that was saved when `state_version` was `version`."""
        raise LidframeError(
            f"{type(self).__name__} can't read its state of version {version}. Install the version of "
            "the plugin that saved the model, or train again."
        )

    def upgrade_output(self, version: int) -> Sequence[str]:
        """The `outputs` that, joined, are the default output of an older `version`. Empty if unchanged."""
        return ()


class Frontend(Component):
    """A step on one utterance at a time. Set `takes` and `gives`, and implement `transform_one`.

    Audio is a float32 array of at most 30 s; frames are (time, features); tokens are a list.
    """

    takes: ClassVar[Kind] = "audio"
    gives: ClassVar[Kind] = "frames"
    #: Faster on several utterances at once, with the same answers: the core gives `transform` batches.
    batched: ClassVar[bool] = False
    if not TYPE_CHECKING:  # it may be a constant or an option
        #: Of the audio that it takes, in hertz. None becomes the rate that later stages require.
        sample_rate = None

    def transform_one(self, x: Any) -> Any:
        """Return the output for one utterance, `x`. An empty one means that there is no speech."""
        if overrides_method(self, "cut_audio"):
            return self.cut_audio(x)[0]
        if self.outputs:
            return self.transform_named([x], [get_default_output(self)])[get_default_output(self)][0]
        if overrides_method(self, "transform", "transform_one"):
            return self.transform([x])[0]
        raise NotImplementedError(f"{type(self).__name__} must implement transform_one(x)")

    def transform(self, X: Sequence[Any]) -> list[Any]:
        """One output for each utterance in `X`. An override may name `domains`, as `Transform`'s may."""
        return [self.transform_one(x) for x in X]

    def cut_audio(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Instead of `transform_one`, for a stage that leaves parts of the audio out.

        Returns the samples, and the (n, 2) start and end of each kept part of `x`, in seconds.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement cut_audio(x)")

    def encode_intervals(self, x: Any) -> Callable[[np.ndarray, Sequence[str]], Mapping[str, Sequence[Any]]]:
        """Optional, where several outputs or intervals of the audio or frames `x` can share their work.

        Returns a function from (n, 2) start and stop indices into `x`, and the names of outputs, to each
        output's n values. The interval (0, len(x)) must give what `transform_one` or `transform_named` does.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement encode_intervals(x)")

    def uses_gpu(self) -> bool:
        """Whether it computes on a GPU under the current settings. Workers are then threads that share it."""
        return False

    def augment(self, x: Any, rng: np.random.Generator) -> Sequence[Any]:
        """More outputs for the training input `x`, drawn with `rng`. They are fitted on, never held out."""
        return []


class _VectorComponent(Component):
    """scikit-learn's input checks, for components that take a matrix with one row an utterance."""

    takes: ClassVar[Kind] = "vectors"
    #: Whether CSR matrices are passed on as they are, rather than made dense.
    keeps_sparse: ClassVar[bool] = False

    def training_vectors(self, X: Any) -> Any:
        """Check the input of an unsupervised `fit`, record its width, and return it as floats."""
        from sklearn.utils.validation import validate_data

        return self._densify_if_needed(validate_data(self, X, accept_sparse="csr", dtype=_FLOAT_TYPES))

    def training_data(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        """Check the input of a supervised `fit`. Sets `classes_`; returns `X`, and `y` as indices into it."""
        from sklearn.utils.multiclass import check_classification_targets
        from sklearn.utils.validation import validate_data

        if self.takes == "vectors":
            X, y = validate_data(self, X, y, accept_sparse="csr", dtype=_FLOAT_TYPES)
        y = np.asarray(y)
        check_classification_targets(y if y.dtype.kind in "fO" else y[:2])  # only these can be continuous
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise LidframeError("there is only one class to learn from; give at least two languages.")
        return self._densify_if_needed(X), labels

    def vectors(self, X: Any) -> Any:
        """Check the input of a fitted component, and return it as floats."""
        values = X.data if is_sparse(X) and X.format == "csr" else X
        has_fitted_width = type(values) is np.ndarray and X.shape[1:] == (vars(self).get("n_features_in_"),)
        if not (has_fitted_width and X.shape[0] and X.dtype in _FLOAT_TYPES and np.isfinite(values).all()):
            from sklearn.utils.validation import check_is_fitted, validate_data

            check_is_fitted(self)
            X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=_FLOAT_TYPES)
        return self._densify_if_needed(X)

    def _densify_if_needed(self, X: Any) -> Any:
        if not is_sparse(X) or self.keeps_sparse:
            return X
        remedy = "Use fewer features, or a component that works on sparse vectors."
        require_memory(X.shape[0] * X.shape[1] * X.dtype.itemsize, "making these vectors dense", remedy)
        return X.toarray()

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, TransformerTags

        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.requires_fit = is_trainable(self)
        tags.target_tags.required = is_supervised(self)
        if self.gives == "scores":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.transformer_tags = TransformerTags()
        return tags


class Transform(_VectorComponent):
    """Vectors to vectors. Implement `transform`, and usually `fit`."""

    gives: ClassVar[Kind] = "vectors"

    if not TYPE_CHECKING:

        def __init_subclass__(cls, **kwargs: Any) -> None:
            super().__init_subclass__(**kwargs)
            if inspect.isfunction(vars(cls).get("transform")):
                cls.transform = wrap_output(cls.transform)

        @wrap_output
        def transform(self, X: Any) -> Any:
            """One new row for each row of `X`.

            It may name `domains`, as `fit` does. Outside the training data, every row's is the target.
            """
            return self.transform_named(X, [get_default_output(self)])[get_default_output(self)]

    def fit_transform(self, X: Any, y: Any = None, **metadata: Any) -> Any:
        """For scikit-learn: `fit(X, y, **metadata)`, then return `transform(X)`. The core never calls it."""
        accepted = {
            name: metadata[name] for name in metadata.keys() & inspect_arguments(type(self).transform)
        }
        return self.fit(X, y, **metadata).transform(X, **accepted)

    def set_output(self, *, transform: str | None = None) -> Self:
        """For scikit-learn: make `transform` return a "pandas" or "polars" frame, or the "default" array."""
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}  # `clone` copies this attribute
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """For scikit-learn: the `column_names`, or else the class's name and an index, as in `pca0`."""
        names = self.column_names(get_default_output(self))
        if names is None:
            from sklearn.exceptions import NotFittedError

            if input_features is None and not hasattr(self, "n_features_in_"):
                raise NotFittedError(f"{self!r} has no `n_features_in_`. Fit it, or pass `input_features`.")
            row = np.ones((1, vars(self).get("n_features_in_") or len(input_features)))
            unwrapped = copy.copy(self).set_output(transform="default")
            with warnings.catch_warnings(action="ignore"):
                width = unwrapped.transform(row, **get_transform_arguments(self, np.array([TARGET]))).shape[1]
            names = [f"{type(self).__name__.lower()}{index}" for index in range(width)]
        return np.array(names, dtype=object)


class Compensation(Transform):
    """A transform that removes channel, speaker or domain variability."""


class Backend(_VectorComponent):
    """Vectors to scores. Implement `fit(X, y)`, which sets `classes_`, and `language_scores`.

    With `takes = "frames"`, `X` is a sequence of (time, features) arrays, one a row.
    """

    gives: ClassVar[Kind] = "scores"

    def language_scores(self, X: Any) -> np.ndarray:
        """Score each vector for each language.

        Args:
            X: (n, features), as in `fit`.

        Returns:
            (n, languages) in the order of `classes_`. Higher is likelier, on any scale: the core calibrates.
        """
        if overrides_method(self, "scores_and_familiarity", "language_scores"):
            return self.scores_and_familiarity(X)[0]
        raise NotImplementedError(f"{type(self).__name__} must implement language_scores(X)")

    def score_samples(self, X: Any) -> np.ndarray:
        """The (n,) in-set scores of `X`'s rows: higher for languages that were learnt. By default, zeros."""
        if overrides_method(self, "scores_and_familiarity"):
            return self.scores_and_familiarity(X)[1]
        return np.zeros(X.shape[0] if is_sparse(X) else len(X))

    def scores_and_familiarity(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return `language_scores(X)` and `score_samples(X)`. Implement this where they share their work."""
        return self.language_scores(X), self.score_samples(X)

    def enroll(self, X: Any, y: np.ndarray) -> Self:
        """Optional: learn the labels `y` from the few rows `X`, keep every class, and return self.

        A new label is added to `classes_`. It is called on a copy, restored from `get_state`.
        """
        raise NotImplementedError(f"{type(self).__name__} can't enrol a language")

    def decision_function(self, X: Any) -> np.ndarray:
        """`language_scores(X)` as scikit-learn wants them: for two languages, the (n,) difference."""
        scores = self.language_scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The (n,) labels of the best language for each row of `X`."""
        best = self.language_scores(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The fraction of `X`'s rows whose best language is that in `y`, weighted by any `sample_weight`."""
        return float(np.average(self.predict(X) == np.ravel(y), weights=sample_weight))


def find_defining_class(component: Component, member: str) -> type | None:
    """Return the class that defines `member`, or None if it is one of the core's defaults."""
    owner = next((cls for cls in type(component).__mro__ if member in vars(cls)), None)
    return None if owner is None or owner.__module__ in (__name__, Estimator.__module__) else owner


def overrides_method(component: Component, method: str, *alternatives: str) -> bool:
    """Return whether it overrides `method`, and no later subclass overrides one of `alternatives`."""
    owner = find_defining_class(component, method)
    return owner is not None and all(
        issubclass(owner, find_defining_class(component, name) or object) for name in alternatives
    )


def get_default_output(component: Component) -> str:
    return next(iter(component.outputs), "")


def get_sample_rate(component: Any) -> int:
    """Return the rate of the audio that a wired component takes, or 0 if it takes none."""
    return int(component.sample_rate) if component.takes == "audio" else 0


def is_trainable(component: Component) -> bool:
    return overrides_method(component, "fit")


def is_supervised(component: Component) -> bool:
    return inspect_arguments(type(component).fit).get("y", False)


def get_fit_arguments(component: Component) -> set[str]:
    """Return the names of the metadata arguments that the component's `fit` accepts."""
    parameters = {"domains", "speakers", "dev", "input_widths", "context"} & inspect_arguments(
        type(component).fit
    ).keys()
    return parameters | {"y"} if is_supervised(component) else parameters


def get_transform_arguments(component: Any, domains: Any) -> dict[str, Any]:
    """Return the keyword arguments for the component's `transform`."""
    accepts_domains = overrides_method(component, "transform") and "domains" in inspect_arguments(
        type(component).transform
    )
    return {"domains": domains} if accepts_domains else {}
