"""`phone-lm`, against enumeration of every path and against the smoothing formula."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lidframe
from lidframe_plugins import PhoneLm
from lidframe_plugins.backends.phone_lm.backend import write_table
from lidframe_plugins.backends.phone_lm.ngrams import estimate_table

COLUMNS = ["<blank>", "a", "ɑ", "t", "s", "ʔ"]
PHONE_CLASSES = [["a", "ɑ"], ["t"], ["s"]]
#: The three languages have the same phones, equally often, in different orders.
CYCLES = {"de": [1, 2, 3], "en": [1, 3, 2], "es": [1, 1, 2, 2, 3, 3]}


def look_up_log_ratios(table, phones):
    """The row of the longest suffix of `phones` that the table has."""
    rows = dict(zip(table.ngram_ids.tolist(), table.log_ratios / 16, strict=True))
    for start in range(max(len(phones) - table.order, 0), len(phones) + 1):
        if (ngram_id := int("".join(map(str, [0, *phones[start:]])), 1 + table.phone_count)) in rows:
            return rows[ngram_id]


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(0, 5))
def test_forward_algorithm_sums_over_every_path(seed, order, slot_count):
    rng = np.random.default_rng(seed)
    table = estimate_table(rng.integers(1, 4, (2, 3, 12)).tolist(), 3, order=order, max_ngram_count=12)
    slots = rng.dirichlet(np.ones(4), slot_count) * 0.8 + 0.05
    total = np.zeros(2)
    for path in itertools.product(range(4), repeat=slot_count):
        phones = [phone for phone in path if phone]
        log_ratio = sum(look_up_log_ratios(table, phones[: end + 1]) for end in range(len(phones)))
        total += np.prod(slots[np.arange(slot_count), np.array(path, int)]) * np.exp(log_ratio)
    np.testing.assert_allclose(table.score_confusion_network(slots), np.log(total), atol=1e-4)


def test_bigram_is_smoothed_towards_background_times_unigram_ratio():
    texts = ["1121312", "2232123321"]
    table = estimate_table([[list(map(int, text))] for text in texts], 3, order=2, prior_count=2)

    def compute_background(ngram):
        frequencies = Counter()
        for text in texts:
            ngrams = [text[start : start + len(ngram)] for start in range(len(text) - len(ngram) + 1)]
            for each in ngrams:
                frequencies[each] += each[:-1] == ngram[:-1] and 1 / len(ngrams)
        return frequencies[ngram] / frequencies.total()

    unigram_ratio = (texts[0].count("2") / compute_background("2") + 2) / (len(texts[0]) + 2)
    probability = (2 + 2 * compute_background("12") * unigram_ratio) / (4 + 2)  # 12 follows 2 of the four 1s
    expected = np.log(0.8 * probability / compute_background("12") + 0.2)
    assert look_up_log_ratios(table, [1, 2])[0] == pytest.approx(expected, abs=1 / 32)


@pytest.fixture
def backend(tmp_path):
    table = estimate_table([[cycle * 50] for cycle in CYCLES.values()], 3, order=3)
    write_table(tmp_path / "table", table, list(CYCLES), PHONE_CLASSES)
    backend = PhoneLm(table=tmp_path / "table", reference_rank=2)
    backend.prepare(COLUMNS)
    return backend


def build_slots(phones):
    return 0.7 * np.eye(len(COLUMNS))[[COLUMNS.index(phone) for phone in phones]] + 0.05


def test_languages_are_told_apart_by_phone_order_whatever_the_notation(backend):
    X = [build_slots(phones * 3) for phones in ("atsɑtʔs", "ɑst", "aɑttss")]
    assert backend.predict(X).tolist() == ["de", "en", "es"]
    scores = np.sort(backend.language_scores(X), axis=1)
    assert (scores[:, 1] == 0).all() and (scores >= -8).all()


def test_margin_stops_growing_with_duration(backend):
    backend.set_params(max_phone_count=6, max_margin=1000)
    short, long = backend.language_scores([build_slots("ats" * count) for count in (20, 80)]).max(axis=1)
    assert 0 < long == pytest.approx(short, rel=0.05)
    assert backend.set_params(max_margin=0.5).language_scores([build_slots("ats" * 20)]).max() == 0.5


def test_training_labels_are_matched_by_name_and_an_unknown_one_is_reported(backend):
    X = [build_slots("ats" * 3), build_slots("ast" * 3), build_slots("a")]
    with pytest.warns(lidframe.LidframeWarning, match="qaa"):
        backend.fit(X, ["German", "en-GB", "qaa"])
    assert backend.predict(X[:2]).tolist() == ["German", "en-GB"]


def test_enrolled_dialect_gets_its_languages_score_and_a_new_language_a_capped_one(backend):
    weak, strong = build_slots("ats"), build_slots("ats" * 8)
    backend.enroll([strong, weak], np.array(["en-IN", "qaa"]))
    weak_scores, strong_scores = (
        dict(zip(backend.classes_, row, strict=True)) for row in backend.language_scores([weak, strong])
    )
    assert strong_scores["en-IN"] == pytest.approx(strong_scores["en"])
    assert strong_scores["qaa"] == pytest.approx(weak_scores["qaa"])
    assert weak_scores["de"] <= strong_scores["qaa"] < strong_scores["de"]


def test_other_input_and_other_files_are_refused(tmp_path):
    with pytest.raises(lidframe.LidframeError, match="posteriors"):
        PhoneLm().prepare(["layer8/0"])
    (tmp_path / "table").write_text("a b c", "utf-8")
    with pytest.raises(lidframe.LidframeError, match="n-gram table"):
        PhoneLm(table=tmp_path / "table").prepare(COLUMNS)
