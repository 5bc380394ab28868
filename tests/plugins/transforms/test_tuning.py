import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lidframe_plugins.transforms.tuning import subsample_by_class

pytestmark = pytest.mark.filterwarnings("ignore::lidframe.LidframeWarning")


@given(st.integers(2, 12), st.integers(30, 400), st.integers(10, 50))
def test_tuning_subsample_keeps_every_language(n_languages, n_rows, max_rows):
    labels = np.append(np.arange(n_rows) % n_languages, n_languages)  # round-robin, plus one rare class
    indices = subsample_by_class(labels, max_rows)
    assert set(labels[indices]) == set(labels) and len(indices) <= max(max_rows, 2 * (n_languages + 1))
