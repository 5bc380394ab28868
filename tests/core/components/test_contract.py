"""What a component may declare, and that the core either supports each declaration or rejects it by name."""

import signal
from typing import ClassVar

import numpy as np
import pytest
from conftest import CORPUS
from hypothesis import given
from hypothesis import strategies as st

import lidframe
from lidframe import Corpus, LidframeError, Pipeline, Stage
from lidframe.engine.forward import ForwardPass
from lidframe.engine.graph import SOURCE, Graph
from lidframe.engine.rows import Rows, map_intervals
from lidframe.engine.source import create_audio_row
from lidframe.runtime import settings
from lidframe.runtime.workers import Workers
from lidframe.testing import ConformanceError, check_component
from lidframe_plugins import Augment, Gaussian, Mfcc, Normalize, Sdc, Svm

CLIP = CORPUS / "test" / "en-000.ogg"
CALLS = []


@pytest.fixture(autouse=True)
def reset_state(monkeypatch):
    CALLS.clear()
    monkeypatch.setattr(settings, "_process_settings", settings.Settings())


class Encoder(lidframe.Frontend):
    gives: ClassVar = "vectors"
    outputs: ClassVar = {"means": "vectors", "spreads": "vectors", "frames": "frames"}
    sample_rate: ClassVar = 8000
    batched: ClassVar = True
    costly: ClassVar = True

    def transform_named(self, X, names):
        CALLS.append((len(X), tuple(names)))
        frames = Mfcc().transform(X)
        pooled = {"means": [f.mean(axis=0) for f in frames], "spreads": [f.std(axis=0) for f in frames]}
        return {name: pooled.get(name, frames) for name in names}

    def column_names(self, output):
        return [f"{output} {index}" for index in range(13)]


class DeviationBackend(Gaussian):
    reads: ClassVar = "spreads"

    def prepare(self, columns):
        self.columns_ = columns


def test_one_pass_computes_only_requested_outputs(small_corpus):
    stages = [Encoder(), Svm(), Stage("second", DeviationBackend(), ("encoder",))]
    model = Pipeline([*stages, Stage("fusion", lidframe.Fusion(), ("svm", "second"))]).fit(small_corpus)
    assert {names for _, names in CALLS} == {("means", "spreads")}
    assert model.stages["second"].columns_[0] == "spreads 0"
    np.testing.assert_allclose(
        model.embed(CLIP, stage="encoder.spreads")[0], model.embed(CLIP, stage="encoder.frames").std(axis=0)
    )


def test_concatenated_inputs_survive_saving(small_corpus, tmp_path):
    joined = Stage("normalize", Normalize(center=False, length=False), ("encoder.spreads", "encoder.means"))
    Pipeline([Encoder(), joined, Svm()]).fit(small_corpus).save(tmp_path / "m.lid")
    model = lidframe.load(tmp_path / "m.lid", plugins=[Encoder])
    frames = model.embed(CLIP, stage="encoder.frames")
    np.testing.assert_allclose(model.embed(CLIP)[0], [*frames.std(axis=0), *frames.mean(axis=0)])


@pytest.mark.parametrize(
    ("component", "inputs", "message"),
    [
        (Svm(), ("encoder.spread",), "Did you mean 'spreads'"),
        (Svm(), ("encoder.frames",), "takes vectors, but encoder.frames gives frames"),
        (Sdc(), (), "Set its `input` to encoder.frames"),
    ],
)
def test_invalid_input_is_named(component, inputs, message):
    with pytest.raises(LidframeError, match=message):
        Pipeline([Encoder(), Stage("reader", component, inputs)])


def test_batch_size_affects_neither_scores_nor_cache_keys(small_corpus, tmp_path):
    def fit_model(batch_size, cache):
        CALLS.clear()
        lidframe.configure(batch_size=batch_size, device="cpu" if batch_size == 1 else "auto")
        model = Pipeline([Augment(copies=1), Encoder(), Svm()]).fit(small_corpus, cache=tmp_path / cache)
        model.save(tmp_path / "m.lid")
        return max((size for size, _ in CALLS), default=0), (tmp_path / "m.lid").stat().st_size, model

    (one, size, unbatched), (five, other_size, batched) = fit_model(1, "a"), fit_model(5, "b")
    assert (one, five, fit_model(3, "a")[0], size) == (1, 5, 0, other_size)
    assert unbatched.identify(CLIP) == batched.identify(CLIP)


def test_workers_inherit_settings_with_one_thread():
    lidframe.configure(device="cuda:1", threads=4)
    for workers in (Workers(2), Workers(2, threads=True)):
        assert set(workers.map(lambda _: lidframe.settings(), range(2))) == {settings.Settings("cuda:1", 1)}
    assert lidframe.settings().threads == 4


def test_workers_ignore_sigint():
    assert set(Workers(2).map(signal.getsignal, [signal.SIGINT] * 2)) == {signal.SIG_IGN}


class Peaks(lidframe.Frontend):
    takes: ClassVar = "frames"
    gives: ClassVar = "extremes"

    def transform_one(self, x):
        return {"low": x.min(axis=0), "high": x.max(axis=0), "note": "any JSON"}


class Ranges(lidframe.Frontend):
    takes: ClassVar = "extremes"
    gives: ClassVar = "vectors"

    def fit(self, X, y=None):
        self.floor_ = np.min([x["low"] for x in X], axis=0)
        return self

    def transform_one(self, x):
        return x["high"] - self.floor_


def test_plugin_may_define_its_own_kind(small_corpus, tmp_path):
    check_component(Peaks())
    check_component(Ranges(), [Peaks().transform_one(np.eye(3) * n) for n in range(24)])
    on_disk = Pipeline([Mfcc(), Peaks(), Ranges(), Svm()]).fit(small_corpus, cache=tmp_path)
    in_memory = Pipeline([Mfcc(), Peaks(), Ranges(), Svm()]).fit(small_corpus)
    assert on_disk.identify(CLIP) == in_memory.identify(CLIP)
    with pytest.raises(LidframeError, match="takes vectors, but peaks gives extremes"):
        Pipeline([Mfcc(), Peaks(), Svm()])


class QuarterSelector(lidframe.Frontend):
    """Keeps the second and fourth quarters."""

    gives: ClassVar = "audio"
    sample_rate: ClassVar = 8000

    def cut_audio(self, x):
        quarter = len(x) // 4
        intervals = np.array([[1, 2], [3, 4]]) * quarter
        return np.concatenate([x[start:end] for start, end in intervals]), intervals / 8000


def test_speech_intervals_propagate_through_two_cuts():
    check_component(QuarterSelector())
    graph = Graph.from_stages(
        [Stage("once", QuarterSelector()), Stage("twice", QuarterSelector()), Stage("mfcc", Mfcc())]
    )
    timestamps = (30 + np.arange(64000) / 8000).astype(np.float32)
    outputs = ForwardPass(graph).run(
        {SOURCE: create_audio_row(timestamps, 8000, start=30)}, ["twice", "mfcc"]
    )
    assert outputs["mfcc"].speech_intervals[0].tolist() == [[33, 34], [37, 38]]
    assert outputs["twice"].values[0][[0, 8000]].tolist() == [33, 37]


interval_lists = st.lists(st.integers(0, 40), unique=True, min_size=2).map(
    lambda edges: np.reshape(sorted(edges)[: len(edges) // 2 * 2], (-1, 2))
)


@given(interval_lists, interval_lists)
def test_interval_mapping_matches_sample_indices(outer, parts):
    def list_sample_indices(edges):
        return [index for start, end in edges for index in range(int(start), int(end))]

    joined = list_sample_indices(outer)
    assert list_sample_indices(map_intervals(outer, parts)) == [
        joined[index] for index in list_sample_indices(parts) if index < len(joined)
    ]


def test_two_augmenting_stages_assign_unique_ids():
    graph = Graph.from_stages([Stage("once", Augment()), Stage("twice", Augment())])
    row = create_audio_row(lidframe.testing.synthesize_speech(1, 16000), 16000)
    ids = ForwardPass(graph, augment_seed=0).run({SOURCE: row}, ["twice"])["twice"].ids
    assert sorted(ids["variant"]) == list(range(9))


def create_vector_corpus(domains=None):
    labels = np.arange(60) % 2
    X = np.random.default_rng(0).normal(size=(60, 4)) + 4 * labels[:, None]
    return Corpus.from_lists(X, labels, domains=domains, kind="vectors")


def test_transform_receives_training_domains_then_target(tmp_path):
    class DomainFlag(lidframe.Transform):
        def transform(self, X, domains):
            return np.column_stack([X, domains == lidframe.TARGET])

    for count in (10, 30):  # on one cache, which must notice that only the domains changed
        data = create_vector_corpus(["target"] * count + ["studio"] * (60 - count))
        model = Pipeline([DomainFlag(), Normalize(), Gaussian()]).fit(data, cache=tmp_path)
        assert model.stages["normalize"].mean_[-1] == pytest.approx(count / 60)
    assert model.embed(data[59].vector, stage="domain-flag")[0, -1] == 1


def test_scores_are_computed_once_and_score_samples_is_used():
    class CountingSvm(Svm):
        def vectors(self, X):
            CALLS.append(len(X))
            return super().vectors(X)

    class DistanceSvm(Svm):
        def score_samples(self, X):
            return -np.abs(X[:, 0] - 2)

    model = Pipeline([CountingSvm()]).fit(create_vector_corpus())
    CALLS.clear()
    model.identify(np.zeros(4))
    assert CALLS == [1]
    model = Pipeline([DistanceSvm()]).fit(create_vector_corpus())
    assert [model.identify(np.full(4, x), open_set=0.1).reason for x in (2.5, 40)] == [None, "unknown"]


def test_retired_option_is_rejected_in_recipe_and_dropped_from_model(tmp_path):
    class Scale(lidframe.Transform):
        percent: float = 50
        gpu: bool = False

        def transform(self, X):
            return X * self.percent / 100

    old = Pipeline([Scale(percent=20, gpu=True), Gaussian()]).fit(create_vector_corpus())
    old.save(tmp_path / "m.lid")

    class Scale(lidframe.Transform):
        state_version: ClassVar = 2
        retired_options: ClassVar = {"gpu": "Use --device.", "percent": "Use share."}
        share: float = 0.5

        @classmethod
        def upgrade_options(cls, options, version):
            return options | {"share": options["percent"] / 100}

        def upgrade_state(self, state, version):
            return state

        def transform(self, X):
            return X * self.share

    assert lidframe.load(tmp_path / "m.lid", plugins=[Scale]).stages["scale"].share == 0.2
    (tmp_path / "r.toml").write_text('stage = [{use = "scale", gpu = true}]', "utf-8")
    for attempt in (
        lambda: Scale(gpu=True),
        lambda: Pipeline.from_recipe(tmp_path / "r.toml", plugins=[Scale]),
    ):
        with pytest.raises(LidframeError, match=r"gpu is gone\. Use --device"):
            attempt()


def return_input(self, X):
    return X


@pytest.mark.parametrize(
    ("base", "members", "message"),
    [
        (lidframe.Transform, {"fit_transform": return_input}, "never call `fit_transform`"),
        (lidframe.Transform, {"partial_fit": return_input}, "never call `partial_fit`"),
        (lidframe.Transform, {"fit": lambda self, X, y=None, domain=None: self}, "`domain`.*domains"),
        (lidframe.Transform, {"fit": lambda self, X, y, groups=None: self}, "`groups`.*speakers"),
        (lidframe.Transform, {"fit": lambda self, X, weights: self}, "`weights`"),
        (lidframe.Transform, {"transform": lambda self, X, speakers=None: X}, "`speakers`"),
        (lidframe.Transform, {"score_samples": return_input}, "`score_samples`. A Transform has none"),
        (lidframe.Transform, {"chart": lambda self: []}, "`chart`. Call it `charts`"),
        (lidframe.Transform, {"augment": return_input}, "not on vectors"),
        (lidframe.Transform, {"gives": "vector"}, "too like 'vectors'"),
        (lidframe.Transform, {"outputs": {"a": "vectors"}}, "go together"),
        (lidframe.Frontend, {"transform_one": lambda self, x, rate: x}, "`rate`"),
        (Gaussian, {"score_sample": return_input}, "Call it `score_samples`"),
        (lidframe.Backend, {"predict_proba": return_input}, "must implement `language_scores`"),
    ],
)
def test_unsupported_member_is_rejected_by_check_and_pipeline(base, members, message):
    component = type(
        "Mine", (base,), ({"transform": return_input} if base is lidframe.Transform else {}) | members
    )()
    with pytest.raises(ConformanceError, match=message):
        check_component(component)
    with pytest.raises(LidframeError, match=f"stage mine: .*{message}"):
        Pipeline([component])


def test_helper_methods_and_optional_arguments_are_allowed():
    class Mine(lidframe.Transform):
        def fit(self, X, y=None, sample_weight=None, **ignored):
            return self.partial_fit(X)

        def partial_fit(self, X):
            self.mean_ = X.mean(axis=0)
            return self

        def transform(self, X, copy=True):
            return X - self.mean_

        def inverse_transform(self, X):
            return X + self.mean_

    check_component(Mine())


class MeanFrameBackend(lidframe.Backend):
    takes: ClassVar = "frames"

    def fit(self, X, y):
        X, labels = self.training_data(X, y)
        means = np.array([frames.mean(axis=0) for frames in X])
        self.means_ = np.array([means[labels == index].mean(axis=0) for index in range(len(self.classes_))])
        return self

    def language_scores(self, X):
        return np.array([-np.linalg.norm(self.means_ - frames.mean(axis=0), axis=1) for frames in X])


def test_backend_scores_frames_of_different_lengths():
    check_component(MeanFrameBackend())
    frames = [np.full((3, 2), 1.0), np.full((5, 2), 4.0)]
    graph = Graph.from_stages([Stage("backend", MeanFrameBackend().fit(frames, ["b", "a"]))])
    rows = Rows.concatenate([Rows.from_value((index, 0, 0), 1, x) for index, x in enumerate(frames)])
    scores = ForwardPass(graph, ["a", "b"]).run({SOURCE: rows}, ["backend"])["backend"]
    np.testing.assert_allclose(scores.values, -np.sqrt(18) * np.eye(2))


def test_workers_consume_items_lazily():
    items = iter(range(10**4))
    assert next(Workers(1).map(abs, items)) == 0
    assert next(items) == 1
