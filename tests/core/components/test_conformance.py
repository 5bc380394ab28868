"""Every built-in passes `check_component`, and each of its checks can fail."""

from typing import ClassVar

import numpy as np
import pytest

import lidframe
import lidframe_plugins
from lidframe.testing import ConformanceError, check_component

#: These are tested beside their state, or with their extra.
NEURAL = {"Whisper", "Wav2Vec2", "WhisperHead", "Ipa", "PhoneLm", "LdaCosine", "Onnx", "Xvector"}
REDUCED_OPTIONS = {"GmmSupervector": {"n_components": 8}, "Ivector": {"n_components": 8, "rank": 4}}


@pytest.mark.parametrize("name", sorted(set(lidframe_plugins.__all__) - NEURAL))
def test_built_in_component_conforms(name):
    if name == "Phones":
        pytest.importorskip("pocketsphinx")
    check_component(getattr(lidframe_plugins, name)(**REDUCED_OPTIONS.get(name, {})))


def create_transform(function, fit_function=lambda self, X: None):
    class Faulty(lidframe.Transform):
        def fit(self, X, y=None):
            fit_function(self, X)
            return self

        def transform(self, X):
            return function(self, X)

    return Faulty()


class WrongOutputKind(lidframe.Frontend):
    def transform_one(self, x):
        return x


class UnseededAugmenter(lidframe.Frontend):
    gives: ClassVar = "audio"

    def transform_one(self, x):
        return x

    def augment(self, x, rng):
        return [x * np.random.default_rng().random(len(x))]


class UndeclaredCut(lidframe.Frontend):
    gives: ClassVar = "audio"

    def transform_one(self, x):
        return x[: len(x) // 2]


class WrongScoreCount(lidframe.Backend):
    def fit(self, X, y):
        return self

    def language_scores(self, X):
        return X[:, :2]


@pytest.mark.parametrize(
    ("component", "message"),
    [
        (WrongOutputKind(), "declares gives = 'frames'"),
        (UndeclaredCut(), "Implement `cut_audio`"),
        (WrongScoreCount(), "one score for each"),
        (UnseededAugmenter(), "from `rng`"),
        (create_transform(lambda _, X: X + np.random.default_rng().random(X.shape)), "random_state"),
        (create_transform(lambda _, X: X - X.mean(axis=0)), "others in its batch"),
        (create_transform(lambda _, X: np.negative(X, out=X)), "changes its input"),
        (create_transform(lambda _, X: X, lambda _, X: X.sort()), "fit changes its input"),
        (create_transform(lambda _, X: X * np.nan), "NaN"),
        (create_transform(lambda _, X: X[:1]), "Give one each"),
        (
            create_transform(lambda self, X: X - self._mean, lambda self, X: setattr(self, "_mean", 1)),
            "after saving",
        ),
        (create_transform(lambda _, X: X, lambda self, X: setattr(self, "words_", {"a"})), "can't be saved"),
    ],
)
def test_violation_is_reported_with_remedy(component, message):
    with pytest.raises(ConformanceError, match=message):
        check_component(component)
