"""Stages that are fitted once, and fits that resume from a checkpoint."""

from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lidframe
from lidframe import Corpus, Fusion, Pipeline, Stage, Utterance
from lidframe.engine.rows import ORIGINAL, ROW_ID_DTYPE
from lidframe.training.labels import HOLDOUT, RowFolds

SPEAKER_COUNT = 18
#: The speakers that each fit or calibration received, by stage.
CALLS = {}


def make_corpus(speakers=range(SPEAKER_COUNT)):
    """Each speaker has four vectors, in one language. A vector holds its speaker's number."""
    return Corpus(
        Utterance(f"{speaker}-{n}", "abc"[speaker % 3], str(speaker), vector=np.array([speaker, n], float))
        for speaker in speakers
        for n in range(4)
    )


def record_speakers(name, X):
    if X.shape[1] != 8:  # not the serializability check on synthetic vectors
        CALLS.setdefault(name, []).append(set(X[:, 0].astype(int).tolist()))


class TransformSpy(lidframe.Transform):
    name: str = ""

    def fit(self, X, y):
        record_speakers(self.name, X)
        return self

    def transform(self, X):
        return X


class NetworkSpy(TransformSpy):
    fits_once: ClassVar = True


class BackendSpy(lidframe.Backend):
    name: str = ""

    def fit(self, X, y):
        record_speakers(self.name, X)
        return self

    def scores_and_familiarity(self, X):
        return np.eye(3)[X[:, 0].astype(int) % 3], X[:, 0]


def fit_spies(monkeypatch, **arguments):
    calibrate = Fusion.calibrate

    def record_calibration(self, scores, *others):
        for in_set_scores in scores.in_set_scores:
            record_speakers("calibration", in_set_scores.round()[:, None])
        return calibrate(self, scores, *others)

    monkeypatch.setattr(Fusion, "calibrate", record_calibration)
    CALLS.clear()
    stages = [
        Stage("before", TransformSpy(name="before")),
        Stage("network", NetworkSpy(name="network")),
        Stage("after", TransformSpy(name="after")),
        Stage("backend", BackendSpy(name="backend")),
        Stage("other", BackendSpy(name="other"), ("source",)),
        Stage("fusion", Fusion(), ("backend", "other")),
    ]
    Pipeline(stages).fit(make_corpus(), **arguments)


def test_network_is_fitted_once_and_calibrated_on_speakers_that_it_never_saw(monkeypatch):
    fit_spies(monkeypatch)
    everyone, (seen,) = set(range(SPEAKER_COUNT)), CALLS["network"]
    assert len(seen) == 15
    assert CALLS["calibration"] == [everyone - seen] * 2
    assert CALLS["before"] == [seen]
    assert sorted(CALLS["after"], key=len) == sorted(CALLS["backend"], key=len) == [seen, everyone]
    assert sorted(map(len, CALLS["other"])) == [12, 12, 12, 18]


def test_network_is_fitted_on_every_speaker_when_there_are_development_data(monkeypatch):
    fit_spies(monkeypatch, dev=make_corpus(range(30, 36)))
    assert CALLS["network"] == CALLS["backend"] == [set(range(SPEAKER_COUNT))]
    assert CALLS["calibration"] == [set(range(30, 36))] * 2


def test_cached_fit_on_every_speaker_is_not_reused_for_the_holdout(monkeypatch, tmp_path):
    fit_spies(monkeypatch, dev=make_corpus(range(30, 36)), cache=tmp_path)
    fit_spies(monkeypatch, cache=tmp_path)
    assert [len(speakers) for speakers in CALLS["before"] + CALLS["network"]] == [15, 15]


@given(st.lists(st.integers(2, 14), min_size=2, max_size=3), st.integers(0, 9))
def test_holdout_takes_whole_speakers_and_leaves_every_language_to_train_on(speaker_counts, seed):
    corpus = make_corpus([3 * n + index for index, count in enumerate(speaker_counts) for n in range(count)])
    ids = np.array([(index, 0, ORIGINAL) for index in range(len(corpus))], ROW_ID_DTYPE)
    folds = RowFolds(corpus, ids, seed)
    is_held_out = folds.select_held_out_rows(ids, HOLDOUT)
    assert (folds.select_training_rows(ids, HOLDOUT) == ~is_held_out).all()
    speakers = np.array([int(u.speaker) for u in corpus])
    assert set(speakers[is_held_out]).isdisjoint(speakers[~is_held_out])
    assert len(set(speakers[~is_held_out] % 3)) == len(speaker_counts)
    assert len(set(speakers[is_held_out] % 3)) >= sum(count >= 3 for count in speaker_counts)


class Counting(lidframe.Transform):
    """It is interrupted at the step that `CALLS` names."""

    step_count: int = 5

    def fit(self, X, y=None, context=None):
        first_step = context.load_checkpoint() or 0
        for step in context.track(range(first_step, self.step_count if X.shape[1] == 2 else 0)):
            if step == CALLS.get("interruption"):
                raise KeyboardInterrupt
            CALLS["steps"].append(step)
            context.save_checkpoint(step + 1)
        return self

    def transform(self, X):
        return X


@pytest.mark.parametrize(("step_count", "expected"), [(5, [3, 4]), (4, [0, 1, 2, 3])])
def test_interrupted_fit_resumes_unless_an_option_has_changed(step_count, expected, tmp_path, monkeypatch):
    totals = {}

    def record_total(self, items, total, label):
        totals[label] = total
        return iter(items)

    monkeypatch.setattr(lidframe.Progress, "track", record_total)
    CALLS.update(steps=[], interruption=3)
    with pytest.raises(KeyboardInterrupt):
        Pipeline([Counting(), BackendSpy()]).fit(make_corpus(), cache=tmp_path)
    CALLS.update(steps=[], interruption=None)
    pipeline = Pipeline([Stage("counting", Counting(step_count=step_count)), BackendSpy()])
    pipeline.fit(make_corpus(), cache=tmp_path)
    assert CALLS["steps"] == expected
    assert totals["training counting"] == len(expected)
