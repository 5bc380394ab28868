from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from safetensors.numpy import save_file

import lidframe
from lidframe import LidframeError, Pipeline
from lidframe.storage.archive import read_archive, read_header, write_archive
from lidframe_plugins import Gaussian

leaves = (
    st.none() | st.booleans() | st.integers() | st.text() | arrays("f4", array_shapes()).map(np.transpose)
)
keys = st.text() | st.sampled_from(["@", 3])


@given(
    st.recursive(
        leaves, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(keys, inner), max_leaves=6
    )
)
def test_state_round_trips_in_any_memory_order(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "archive"
    write_archive(path, value, {})
    np.testing.assert_equal(read_archive(path), value)


def test_damaged_foreign_and_newer_files_are_rejected(model_path, tmp_path):
    original, path = model_path.read_bytes(), tmp_path / "model.lid"
    for content in (b"", b"\x80\x04pickle", original[:-9], original[:-1] + bytes([original[-1] ^ 1])):
        path.write_bytes(content)
        with pytest.raises(LidframeError, match="damaged"):
            lidframe.load(path)
    save_file({"weights": np.ones(3)}, path)
    with pytest.raises(LidframeError, match="not a lidframe model"):
        lidframe.load(path)
    write_archive(path, read_archive(model_path), read_header(model_path) | {"format_version": "99"})
    with pytest.raises(LidframeError, match="Upgrade lidframe"):
        lidframe.load(path)


def test_model_has_default_file_mode(experiment_directory):
    assert (experiment_directory / "model.lid").stat().st_mode == (
        experiment_directory / "results.json"
    ).stat().st_mode


def test_older_state_is_upgraded_and_newer_state_is_rejected(tmp_path):
    class Shift(lidframe.Transform):
        def fit(self, X, y=None):
            self.mean_ = X.mean(axis=0)
            return self

        def transform(self, X):
            return X - self.mean_

    old_class = Shift

    class Shift(lidframe.Transform):
        state_version: ClassVar = 2

        def upgrade_state(self, state, version):
            return {"offset_": -state["mean_"]}

        def transform(self, X):
            return X + self.offset_

    X = np.random.default_rng(0).normal(size=(30, 3))
    first = Pipeline([old_class(), Gaussian()]).fit(X, ["a", "b"] * 15)
    first.save(tmp_path / "1.lid")
    second = lidframe.load(tmp_path / "1.lid", plugins=[Shift])
    assert second.identify(X[0]) == first.identify(X[0])
    second.save(tmp_path / "2.lid")
    with pytest.raises(LidframeError, match="newer version"):
        lidframe.load(tmp_path / "2.lid", plugins=[old_class])
