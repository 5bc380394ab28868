"""The plan of a training, and the keys that decide what is served from the cache."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from conftest import TINY, TINY_FLAGS, run_cli

import lidframe
from lidframe import Corpus, Stage, Utterance
from lidframe.cache import fingerprint
from lidframe.cache.store import MemoryStore
from lidframe.components import source_code
from lidframe.engine.graph import SOURCE, Graph
from lidframe.runtime.workers import Workers
from lidframe.training import jobs
from lidframe.training.dataset import Dataset
from lidframe.training.plan import Plan
from lidframe_plugins import GmmSupervector, Lda, Mfcc, Normalize, Svm

STAGES = {"mfcc": Mfcc(), "gsv": GmmSupervector(), "normalize": Normalize(), "lda": Lda(), "svm": Svm()}
#: A plan never decodes these.
ROWS = [Utterance(str(n), "ab"[n % 2], f"s{n % 6}", audio=b"not audio %d" % n) for n in range(12)]


def get_step_keys(train=ROWS, test=ROWS[:2], dev=None, seed=0, **fingerprint_changes):
    def build_dataset(rows, name):
        training = name == "train"
        return Dataset(
            Corpus(rows, name), "audio", MemoryStore(), Workers(), training=training, cropped=False
        )

    graph = Graph.from_stages(Stage(*pair) for pair in STAGES.items())
    fingerprints = dict.fromkeys([SOURCE, *STAGES], "") | fingerprint_changes
    dev = dev and build_dataset(dev, "dev")
    steps = Plan(
        graph, fingerprints, build_dataset(train, "train"), dev, [build_dataset(test, "test")], seed
    ).steps
    assert all(
        steps.index(dependency) < steps.index(step) for step in steps for dependency in step.dependencies
    )
    return {str(step): step.key for step in steps}


def find_changed_fits(**changes):
    baseline = get_step_keys()
    return {
        step.split()[1]
        for step, key in get_step_keys(**changes).items()
        if "fit" in step and key != baseline[step]
    }


def test_only_supervised_stages_and_those_after_them_are_refitted_for_folds():
    assert {step.split()[1] for step in get_step_keys() if "without fold" in step} == {"lda", "svm"}
    assert not [step for step in get_step_keys(dev=ROWS[:4]) if "fold" in step]


def test_key_changes_only_with_its_dependencies():
    assert find_changed_fits(test=ROWS[4:]) == set()
    assert find_changed_fits(svm="edited") == {"svm"}
    assert find_changed_fits(normalize="edited") == {"normalize", "lda", "svm"}
    assert find_changed_fits(train=[replace(ROWS[0], language="b"), *ROWS[1:]]) == {"lda", "svm"}
    assert (
        find_changed_fits(train=[replace(ROWS[0], speaker="new"), *ROWS[1:]])
        == find_changed_fits(seed=1)
        == {"lda", "svm"}
    )
    assert (
        find_changed_fits(train=ROWS[1:])
        == find_changed_fits(source="edited")
        == {"gsv", "normalize", "lda", "svm"}
    )


def test_dry_run_writes_nothing_and_predicts_pending_steps(small_corpus, evaluation_corpus, tmp_path):
    def run_recipe(**settings):
        options = TINY | settings.pop("options", {})
        return lidframe.run(
            "gsv-svm", small_corpus, evaluation_corpus, exp=tmp_path / "exp", options=options, **settings
        )

    def get_pending_steps(**settings):
        return {
            step.work: step.why
            for step in run_recipe(dry_run=True, **settings).plan
            if step.status == "to do"
        }

    assert "fitting gsv" in get_pending_steps()
    assert not (tmp_path / "exp").exists()
    run_recipe()
    assert get_pending_steps() == {}
    assert get_pending_steps(stage="svm")["fitting svm"] == "--stage asks for it"
    steps = get_pending_steps(options={"svm.C": 3})
    assert all("svm" in work for work in steps)
    assert set(steps.values()) == {"svm.C was 1.0 and is 3.0"}
    assert "to do" in run_cli("run", "quickstart", "--dry-run", *TINY_FLAGS, cwd=tmp_path).stdout


PLUGIN = """
import lidframe
import narrowing
class Narrow(lidframe.Transform):
    def transform(self, X):
        return X[:, : narrowing.WIDTH]
@lidframe.hookimpl
def lidframe_transforms():
    return {"narrow": Narrow}
"""


def test_sibling_module_of_plugin_is_hashed_by_source(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "plugin.py").write_text(PLUGIN, "utf-8")
    (tmp_path / "r.toml").write_text('stage = [{use = "narrow"}, {use = "svm"}]', "utf-8")
    X, labels = np.random.default_rng(0).normal(size=(30, 8)), ["a", "b"] * 15
    for width in (2, 3):
        (tmp_path / "narrowing.py").write_text(f'__version__ = "1"\nWIDTH = {width}', "utf-8")
        pipeline = lidframe.Pipeline.from_recipe(tmp_path / "r.toml", plugins=[tmp_path / "plugin.py"])
        assert pipeline.fit(X, labels, cache=tmp_path / "cache").stages["svm"].coef_.shape == (2, width)
    assert len(list(pipeline.identify_many(X[:2], jobs=2))) == 2


@pytest.mark.parametrize(
    "import_source",
    [
        "import lidframe\nlidframe.assign_folds",
        "import lidframe as lf\nlf.assign_folds",
        "def later():\n    from lidframe import assign_folds",
    ],
)
def test_key_covers_only_core_modules_that_plugin_uses(import_source, tmp_path, monkeypatch):
    (tmp_path / "caller.py").write_text(import_source, "utf-8")
    (tmp_path / "edited.py").write_text("", "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    get_source_file, before = source_code.find_source_file, fingerprint.compute_code_fingerprint("caller")
    for module, is_covered in {"lidframe.corpus.folds": True, "lidframe.experiment.run": False}.items():
        monkeypatch.setattr(
            source_code,
            "find_source_file",
            lambda name, m=module: get_source_file("edited" if name == m else name),
        )
        assert (fingerprint.compute_code_fingerprint("caller") != before) == is_covered


def test_parallel_fits_give_the_same_model(tmp_path, monkeypatch):
    X, labels = np.random.default_rng(0).normal(size=(60, 8)), ["a", "b", "c"] * 20
    serial = lidframe.Pipeline([Lda(), Svm()]).fit(X, labels).identify(X[0])
    monkeypatch.setattr(jobs, "_MIN_PARALLEL_BYTES", 0)
    parallel = lidframe.Pipeline([Lda(), Svm()]).fit(X, labels, jobs=2, cache=tmp_path).identify(X[0])
    assert parallel.probabilities == pytest.approx(serial.probabilities)
