from dataclasses import replace

import numpy as np
import pytest
from checkpoints import write_encoder
from phone_heads import write_random_head

import lidframe
from lidframe import Corpus, LidframeError, Pipeline
from lidframe.components.registry import Registry
from lidframe.diarization.config import DiarizationConfig
from lidframe.engine.model_file import read_model
from lidframe.engine.recipe import Recipe, find_named_recipes


def build_pipeline(text, tmp_path, **options):
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8")
    return Pipeline.from_recipe(tmp_path / "mine.toml", options)


PAPER_SYSTEMS = ["gsv-svm", "nap", "sdtmkl", "nap-sdtmkl"]
SYSTEMS = {
    "classic": ["long", "short", "narrow", "line", "fusion"],
    "dfe": ["full", "pca", "lda", "dfe"],
    **dict.fromkeys(["sdtmkl", "sdtmkl-paper", "sdtmkl-whisper"], PAPER_SYSTEMS),
}


def test_fused_recipe_has_exactly_the_stages_of_its_two_parts():
    def describe_stages(name, system):
        stages = Recipe.read(name).build(Registry()).get_ancestors(system)
        return [(stage.name, stage.inputs, stage.component.get_params()) for stage in stages]

    for name, system in {"xvector": "plda", "classic": "fusion"}.items():
        assert describe_stages("xvector-classic", system) == describe_stages(name, system)
    assert describe_stages("xvector-classic", "combined")[-1][1] == ("fusion", "plda")


@pytest.mark.parametrize("name", sorted(find_named_recipes().keys() - {"xvector-classic"}))  # see above
def test_named_recipe_trains_and_saved_model_reproduces_scores(
    name, train_corpus, evaluation_corpus, whisper_directory, tmp_path
):
    reduced_options = {
        "gmm-supervector": {"n_components": 8, "n_iterations": 2},
        "ivector": {"n_components": 16, "rank": 20},
        "xvector": {"width": 16, "pooling_width": 32, "n_epochs": 4, "crop_frames": 80, "crops_per_step": 16},
        "augment": {"copies": 1},
        "nap": {"rank": 2},
        "frame-pca": {"n_components": 16},
        "whisper": {"model": str(whisper_directory), "padding": 0.2},
        "ipa": {"head": write_random_head(tmp_path, whisper_directory)},
    }
    recipe = Recipe.read(name)
    if "whisper" in recipe.stages:  # another checkpoint may select a fallback, which has other stages
        recipe = recipe.with_options({"whisper.model": str(whisper_directory)})
    stages = recipe.stages.values()
    if any(stage.use == "wav2vec2" for stage in stages):
        reduced_options["wav2vec2"] = {"model": str(write_encoder(tmp_path / "encoder"))}
    if any(stage.use == "xvector" for stage in stages):
        pytest.importorskip("torch")
    options = {
        f"{s.name}.{key}": value for s in stages for key, value in reduced_options.get(s.use, {}).items()
    }
    domains = Corpus(
        replace(u, domain=["source", "target"][index // 3 % 2]) for index, u in enumerate(train_corpus)
    )
    results = lidframe.run(name, domains, evaluation_corpus, options=options)
    *_, last = results.systems
    assert list(results.systems) == SYSTEMS.get(name, list(results.systems))
    if not any(stage.use in ("whisper", "wav2vec2") for stage in stages):  # the checkpoint has random weights
        assert results.systems[last]["test"]["error"] < 0.5
    results.model.save(tmp_path / "model.lid")
    answer = lidframe.load(tmp_path / "model.lid").identify(evaluation_corpus[0], open_set=0)
    scored = np.exp(results.trials[last]["test"].scores[0])
    assert [answer.probabilities[code] for code in train_corpus.languages] == pytest.approx(scored, abs=1e-3)


def test_options_override_recipe_and_recipe_overrides_base(tmp_path):
    text = 'extends = "quickstart"\n[set]\nsvm.C = 5\n"sdc.k" = 2'
    stages = build_pipeline(text, tmp_path, **{"sdc.k": 3}).stages
    assert (stages["gsv"].n_components, stages["svm"].C, stages["sdc"].k) == (64, 5, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('stage = [{use = "mfc"}]', "Did you mean 'mfcc'"),
        ('stage = [{use = "mfcc", n_cepstrum = 3}]', "stage mfcc.*Did you mean 'n_cepstra'"),
        ('stage = [{use = "mfcc", n_cepstra = "many"}]', "n_cepstra is 'many'"),
        ('stage = [{use = "svm", C = -1}]', "greater than 0"),
        ('stage = [{use = "svm", kernel = "rfb"}]', "'rbf'"),
        ('stage = [{use = "mfcc"}, {use = "svm"}]', "takes vectors, but mfcc gives frames"),
        ('stage = [{use = "mfcc"}, {use = "sdc", input = "mfc"}]', "Did you mean 'mfcc'"),
        ('stage = [{use = "vad"}, {use = "vad"}]', "two stages are called 'vad'"),
        ('stage = [{use = "svm", name = "../x"}]', "only letters"),
        ('[stage]\nuse = "vad"', "two brackets"),
        ('extends = "gsv"', "Did you mean 'gsv-svm'"),
        ('extends = "mine.toml"', "extends itself"),
        ('extends = "gsv-svm"\nset = {"smv.C" = 1}', "Did you mean 'svm'"),
        ("[[stage]]\nuse = vad", "line 2"),
        (f"description = {'[' * 2000}{']' * 2000}", "nested too deeply"),
        ('extends = "gsv-svm"\n[diarization]\nchunk_second = 1', "diarization.*mean 'chunk_seconds'"),
        ('extends = "gsv-svm"\nset.diarization.strategy = "fast"', "diarization.*'sampled'"),
        ('extends = "gsv-svm"\nfallback = {recipe = "dfe"}', "write `fallback` as"),
        ('extends = "gsv-svm"\nfallback = {recipe = "dfe", when = ["svm.tol"]}', "'svm.tol'"),
        ("", "at least one stage"),
    ],
)
def test_invalid_recipe_error_names_file_and_cause(text, message, tmp_path):
    with pytest.raises(LidframeError, match=f"mine.toml.*{message}"):
        build_pipeline(text, tmp_path)


def test_long_extends_chain_is_resolved(tmp_path):
    for index in range(1100):
        (tmp_path / f"{index}.toml").write_text(f'extends = "{index + 1}.toml"', "utf-8")
    (tmp_path / "1100.toml").write_text('stage = [{use = "svm"}]', "utf-8")
    assert list(Pipeline.from_recipe(tmp_path / "0.toml").stages) == ["svm"]


def test_stage_may_be_named_calibration(tmp_path):
    pipeline = build_pipeline('stage = [{use = "normalize", name = "calibration"}, {use = "svm"}]', tmp_path)
    pipeline.fit([[1.0, 0], [0, 1.0]] * 9, ["a", "b"] * 9).save(tmp_path / "m.lid")
    assert lidframe.load(tmp_path / "m.lid").identify([1.0, 0]).language == "a"


def test_diarization_table_is_inherited_overridden_and_saved(tmp_path):
    base = 'stage = [{use = "svm"}]\n[diarization]\nchunk_seconds = 4\nhop_seconds = 1'
    (tmp_path / "base.toml").write_text(base, "utf-8")
    text = 'extends = "base.toml"\n[diarization]\nhop_seconds = 2\nentry_penalty = 1'
    pipeline = build_pipeline(text, tmp_path, **{"diarization.entry_penalty": 3})
    pipeline.fit([[1.0, 0], [0, 1.0]] * 9, ["a", "b"] * 9).save(tmp_path / "model.lid")
    graph, _ = read_model(tmp_path / "model.lid", Registry())
    assert graph.diarization == DiarizationConfig(chunk_seconds=4, hop_seconds=2, entry_penalty=3)


def test_default_strategy_follows_stages_of_selected_system(tmp_path):
    stages = '{use = "whisper"}, {use = "svm"}, {use = "mfcc", input = "source"}, {use = "ivector"}'
    (tmp_path / "mine.toml").write_text(f'stage = [{stages}, {{use = "gaussian"}}]', "utf-8")
    recipe = Recipe.read(tmp_path / "mine.toml")
    graph = recipe.build(Registry())
    assert [graph.select_system(name).diarization.strategy for name in graph.systems] == [
        "sampled",
        "exhaustive",
    ]
    graph = recipe.with_options({"diarization.strategy": "exhaustive"}).build(Registry())
    assert graph.select_system("svm").diarization.strategy == "exhaustive"


@pytest.fixture
def fitted_recipe(tmp_path):
    """A recipe whose `nap` stage and SVM options suit only `pca.n_components = 8`."""
    generic = 'stage = [{use = "pca", n_components = 8}, {use = "svm", C = 2}]'
    fitted = """
        fallback = { recipe = "generic.toml", when = ["pca.n_components"] }
        stage = [{use = "pca", n_components = 8}, {use = "nap"}, {use = "svm", C = 7, kernel = "rbf"}]
        diarization = { chunk_seconds = 5 }
    """
    (tmp_path / "generic.toml").write_text(generic, "utf-8")
    (tmp_path / "fitted.toml").write_text(fitted, "utf-8")
    return tmp_path / "fitted.toml"


def test_fallback_applies_only_when_option_differs(fitted_recipe):
    recipe = Recipe.read(fitted_recipe).with_options({"pca.n_components": 8, "diarization.hop_seconds": 1})
    assert list(recipe.stages) == ["pca", "nap", "svm"]
    changed = recipe.with_options({"pca.n_components": 4})
    graph = changed.build(Registry())
    assert graph.names == ["pca", "svm"]
    assert (graph["pca"].component.n_components, graph["svm"].component.C) == (4, 2)
    assert graph.diarization == DiarizationConfig(hop_seconds=1)
    assert changed.with_options({"pca.n_components": 8}).stages == recipe.stages


def test_fallback_keeps_settings_and_stages_of_extending_recipe(fitted_recipe, tmp_path):
    text = 'extends = "fitted.toml"\nstage = [{use = "gaussian", input = "pca"}]\n[set]\nsvm.C = 7'
    for stages in (
        build_pipeline(text + "\npca.n_components = 4", tmp_path).stages,
        build_pipeline(text, tmp_path, **{"pca.n_components": 4}).stages,
    ):
        assert list(stages) == ["pca", "svm", "gaussian"]
        assert (stages["svm"].C, stages["svm"].kernel) == (7, "linear")


def test_fallback_rejects_setting_of_omitted_stage(fitted_recipe):
    assert Pipeline.from_recipe(fitted_recipe, {"nap.rank": 2}).stages["nap"].rank == 2
    with pytest.raises(LidframeError, match=r"n_components isn't 8.*recipe generic: unknown stage 'nap'"):
        Pipeline.from_recipe(fitted_recipe, {"nap.rank": 2, "pca.n_components": 4})
