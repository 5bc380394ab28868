"""scikit-learn's output API, and annotations that are defined only for type checkers."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import lidframe
from lidframe.testing import check_component
from lidframe_plugins import Normalize, Pca

if TYPE_CHECKING:
    from decimal import Decimal

    from numpy.typing import NDArray

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 4)), range(100, 112), list("abcd"))


class Identity(lidframe.Transform):
    table: ClassVar[NDArray | None] = None
    gain: float = 1.0
    offset: Decimal | None = None

    def transform(self, X: NDArray) -> NDArray:
        return X


def test_pandas_output_has_same_values_with_names_and_index():
    pipeline = make_pipeline(Normalize(), Pca(n_components=2))
    output = clone(clone(pipeline).set_output(transform="pandas")).fit_transform(FRAME)
    np.testing.assert_allclose(output, pipeline.fit_transform(FRAME))
    assert list(output.columns) == list(pipeline.get_feature_names_out()) == ["pca0", "pca1"]
    assert output.index.equals(FRAME.index)
    assert type(pipeline.set_output(transform="default").transform(FRAME)) is np.ndarray


def test_feature_names_require_input_width():
    with pytest.raises(NotFittedError):
        Normalize().get_feature_names_out()
    assert Identity().get_feature_names_out(["x", "y"]).tolist() == ["identity0", "identity1"]
    assert Identity().set_output(transform="pandas").transform(np.eye(2))["identity1"].tolist() == [0, 1]


def test_deferred_annotations_fail_only_when_option_is_set():
    check_component(Identity(gain=2))
    with pytest.raises(lidframe.LidframeError, match=r"option offset.*TYPE_CHECKING"):
        lidframe.Pipeline([Identity(offset=1)])
