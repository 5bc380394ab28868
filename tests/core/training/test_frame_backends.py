"""Training with a pretrained backend on frames, and with backends whose classes differ from the labels."""

import weakref
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest

import lidframe
from lidframe import Corpus, Fusion, Pipeline, Stage, Utterance
from lidframe.audio.sources import Samples
from lidframe_plugins import Gaussian

RATE, CLASSES = 2000, ["a", "b", "c", "d"]
FRAME_REFERENCES, LIVE_FRAME_COUNTS = [], []


def make_corpus(name, seed):
    """Each clip has frames of 4 samples, whose mean is highest at the index of its language."""
    rng = np.random.default_rng(seed)
    clips = [rng.normal(np.eye(4)[index % 3], 6, (250, 4)) / 64 for index in range(60)]
    audio = [Samples(clip.reshape(-1, 1).astype(np.float32), RATE) for clip in clips]
    return Corpus(
        (Utterance(f"{name}{n}", CLASSES[n % 3], f"{name}{n}", audio=audio[n]) for n in range(60)), name
    )


class Encoder(lidframe.Frontend):
    """Its vectors lack the column of language c."""

    outputs: ClassVar = {"vectors": "vectors", "frames": "frames"}
    gives: ClassVar = "vectors"
    sample_rate: ClassVar = RATE
    costly: ClassVar = True

    def transform_named(self, X, names):
        frames = [64 * x.reshape(-1, 4) for x in X]
        FRAME_REFERENCES.extend(map(weakref.ref, frames))
        LIVE_FRAME_COUNTS.append(sum(reference() is not None for reference in FRAME_REFERENCES))
        return {"vectors": [matrix.mean(axis=0)[:2] for matrix in frames], "frames": frames}


class FrameMean(lidframe.Backend):
    takes: ClassVar = "frames"
    reads: ClassVar = "frames"
    pretrained: ClassVar = True

    def prepare(self):
        self.classes_ = np.array(CLASSES)

    def language_scores(self, X):
        return np.array([frames.mean(axis=0) for frames in X])[:, np.isin(CLASSES, self.classes_)]


class RestrictedFrameMean(FrameMean):
    def fit(self, X, y):
        assert len(X) == len(y)
        self.classes_ = np.unique(y)
        return self


@pytest.mark.parametrize("has_dev", [False, True], ids=["folds", "dev"])
@pytest.mark.parametrize("backend_class", [FrameMean, RestrictedFrameMean])
def test_fit_encodes_each_clip_once_and_retains_no_frames(backend_class, has_dev):
    FRAME_REFERENCES.clear()
    LIVE_FRAME_COUNTS.clear()
    stages = [
        Stage("encoder", Encoder()),
        Stage("gaussian", Gaussian()),
        Stage("head", backend_class(), ("encoder",)),
        Stage("fusion", Fusion(), ("gaussian", "head")),
    ]
    model = Pipeline(stages).fit(make_corpus("train", 0), dev=make_corpus("dev", 2) if has_dev else None)
    assert len(FRAME_REFERENCES) == (120 if has_dev else 60)
    assert max(LIVE_FRAME_COUNTS) <= 2
    assert (model.languages, model.caveats) == (["a", "b", "c"], [])
    assert np.mean([model.identify(u).language == u.language for u in make_corpus("test", 1)]) > 0.8


@pytest.mark.parametrize("backend_name", ["frame-mean", "restricted-frame-mean"])
def test_run_fuses_frame_and_vector_backends(backend_name, tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text(
        f"""stage = [
            {{use = "encoder"}},
            {{use = "gaussian"}},
            {{use = "{backend_name}", name = "head", input = "encoder"}},
            {{use = "fusion", input = ["gaussian", "head"]}},
        ]""",
        "utf-8",
    )
    test, plugins = make_corpus("test", 1), [Encoder, FrameMean, RestrictedFrameMean]
    means = np.array([u.audio.data.reshape(-1, 4).mean(axis=0) for u in test])
    for languages, columns in ((["a", "b", "c"], [0, 1, 2]), (["a", "c"], [0, 2])):
        results = lidframe.run(
            recipe, make_corpus("train", 0), test, exp=tmp_path / "exp", languages=languages, plugins=plugins
        )
        scores = results.trials["head"]["test"].scores
        expected = means[[u.language in languages for u in test]][:, columns]
        assert np.mean(scores.argmax(axis=1) == expected.argmax(axis=1)) >= 0.95
        assert results.systems["fusion"]["test"]["cllr"] < results.systems["gaussian"]["test"]["cllr"]


def test_frame_backend_alone_is_calibrated():
    model = Pipeline([Encoder(), RestrictedFrameMean()]).fit(make_corpus("train", 0))
    assert np.mean([model.identify(u).language == u.language for u in make_corpus("test", 1)]) > 0.8


def test_label_that_a_pretrained_backend_lacks_is_reported():
    train = Corpus(replace(u, language=u.language.replace("c", "x")) for u in make_corpus("train", 0))
    (caveat,) = Pipeline([Encoder(), FrameMean()]).fit(train).caveats
    assert "no class for x" in caveat


def test_extra_class_of_a_trained_backend_is_reported():
    class FixedClasses(lidframe.Backend):
        def fit(self, X, y):
            self.classes_ = np.array(CLASSES)
            return self

        def language_scores(self, X):
            return np.pad(X, [(0, 0), (0, 2)])

    model = Pipeline([Encoder(), FixedClasses()]).fit(make_corpus("train", 0))
    assert model.caveats == ["fixed-classes: the model omits its classes d, which have no training data."]
