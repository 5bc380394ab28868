import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lidframe_plugins import Ngrams

SLOTS = st.lists(
    st.sampled_from([{"a": 1.0}, {"a": 0.5}, {"a": 0.3, "b": 0.7}, {"b": 0.4, "c": 0.3}]), max_size=5
)


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=25), st.integers(1, 4))
def test_counts_equal_brute_force(tokens, order):
    actual = Ngrams(order=order, weighting="counts").fit([["a", "b"]]).transform_one(tokens).toarray()[0]
    expected = []
    for n in range(1, order + 1):
        counts = Counter("".join(tokens[index : index + n]) for index in range(len(tokens) - n + 1))
        expected += [counts[f"{code:0{n}b}".translate(str.maketrans("01", "ab"))] for code in range(2**n)]
    assert actual.tolist() == expected


@given(st.lists(SLOTS, min_size=1, max_size=3), st.integers(1, 3))
def test_expected_counts_equal_the_mean_over_every_path(utterances, order):
    model = Ngrams(order=order, weighting="counts").fit([["a", "b"]])
    for slots, actual in zip(utterances, model.transform(utterances), strict=True):
        expected = 0
        for path in itertools.product(*({**slot, "": 1 - sum(slot.values())}.items() for slot in slots)):
            counts = model.transform_one([symbol for symbol, _ in path if symbol]).toarray()
            expected += counts * np.prod([probability for _, probability in path])
        np.testing.assert_allclose(actual.toarray(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("weighting", "expected"),
    [
        ("relative", [0.75, 0.25]),
        ("sqrt", np.sqrt([0.75, 0.25])),
        ("tfllr", [0.75 / 0.375**0.5, 0.25 / 0.625**0.5]),
    ],
)
def test_weighting_equals_its_definition(weighting, expected):
    model = Ngrams(order=1, weighting=weighting).fit([list("aaab"), list("bb")])
    np.testing.assert_allclose(model.transform_one(list("aaab")).toarray()[0], expected, rtol=1e-6)
