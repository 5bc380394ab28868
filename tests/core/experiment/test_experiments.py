"""Runs: what is cached, what is recomputed, what is held out, and what is refused early."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from conftest import TINY, read_rows

import lidframe
from lidframe import Corpus, LidframeError, Utterance

AUDIO_STAGES = {"vad", "mfcc", "rasta", "sdc", "cmvn"}


def get_recomputed_stages(results):
    return {name for name, stage in results.stages.items() if "use" in stage and stage["seconds"] is not None}


def get_scores(results):
    return next(iter(results.trials["svm"].values())).scores


def replace_utterance(corpus, index, **changes):
    return Corpus(
        [replace(u, **changes) if position == index else u for position, u in enumerate(corpus)], corpus.name
    )


@pytest.fixture
def run_recipe(small_corpus, evaluation_corpus, tmp_path):
    def run_tiny(train=small_corpus, test=evaluation_corpus, options=(), recipe="gsv-svm", **settings):
        return lidframe.run(
            recipe, train, test, options=TINY | dict(options), **{"exp": tmp_path / "exp"} | settings
        )

    return run_tiny


def test_quickstart_is_accurate_and_writes_documented_files(experiment_directory):
    metrics = json.loads((experiment_directory / "results.json").read_bytes())["systems"]["svm"]["test"]
    assert metrics["error"] < 0.15
    assert metrics["cllr"] < 0.6
    assert metrics["intervals"]["error"][0] <= metrics["error"] <= metrics["intervals"]["error"][1]
    assert list(read_rows(experiment_directory / "scores" / "svm" / "test.tsv")[0]) == [
        "utt",
        "de",
        "en",
        "es",
    ]


def test_only_dependent_stages_are_recomputed(run_recipe, small_corpus):
    first = run_recipe()
    assert get_recomputed_stages(run_recipe()) == set()
    assert get_recomputed_stages(run_recipe(options={"svm.C": 3})) <= {"normalize", "svm"}
    assert "gsv" in get_recomputed_stages(run_recipe(options={"sdc.k": 3}))
    relabelled = run_recipe(replace_utterance(small_corpus, 0, language=small_corpus[-1].language))
    assert "svm" in get_recomputed_stages(relabelled)
    assert not get_recomputed_stages(relabelled) & {*AUDIO_STAGES, "gsv"}
    assert not np.allclose(get_scores(relabelled), get_scores(first))
    forced = run_recipe(stage="normalize")
    assert get_recomputed_stages(forced) == {"normalize", "svm"}
    np.testing.assert_allclose(get_scores(forced), get_scores(first), atol=1e-6)


def test_run_stops_at_stage_and_resumes(run_recipe, tmp_path):
    assert run_recipe(stop_stage="gsv").model is None
    assert not (tmp_path / "exp" / "model.lid").exists()
    assert "svm" in get_recomputed_stages(run_recipe())


def test_edited_audio_is_not_served_from_the_cache(run_recipe, evaluation_corpus, tmp_path):
    path = shutil.copy(evaluation_corpus[0].audio, tmp_path / "clip.ogg")
    test = replace_utterance(evaluation_corpus, 0, audio=path)
    before = get_scores(run_recipe(test=test))
    shutil.copy2(evaluation_corpus[len(evaluation_corpus) - 1].audio, path)
    np.testing.assert_allclose(get_scores(run_recipe(test=test))[0], before[-1], atol=1e-5)


def test_edited_plugin_code_is_not_served_from_the_cache(run_recipe, tmp_path):
    source = """
import lidframe
class Cut(lidframe.Transform):
    def transform(self, X):
        return X[:, :WIDTH]
@lidframe.hookimpl
def lidframe_transforms():
    return {"cut": Cut}
"""
    recipe, plugin = tmp_path / "cut.toml", tmp_path / "cut.py"
    recipe.write_text(
        'extends = "gsv-svm"\nuntil = "gsv"\n[[stage]]\nuse = "cut"\n[[stage]]\nuse = "svm"', "utf-8"
    )
    for width in (10, 20):
        plugin.write_text(source.replace("WIDTH", str(width)), "utf-8")
        assert run_recipe(recipe=recipe, plugins=[plugin]).model.stages["svm"].coef_.shape == (3, width)


def test_model_is_independent_of_test_data(run_recipe, evaluation_corpus):
    first, second = (
        run_recipe(),
        run_recipe(test=evaluation_corpus.filter_utterances(lambda u: u.id < "test-en-005"), exp=None),
    )
    np.testing.assert_allclose(
        get_scores(second), get_scores(first)[[u.id < "test-en-005" for u in evaluation_corpus]], atol=1e-5
    )


def test_without_test_data_speakers_are_held_out_and_then_everything_is_used(
    run_recipe, small_corpus, evaluation_corpus
):
    results = run_recipe(test=())
    (trials,) = results.trials["svm"].values()
    speakers = {u.speaker for u in trials.corpus}
    assert len(trials.corpus) == sum(u.speaker in speakers for u in small_corpus) < len(small_corpus)
    np.testing.assert_allclose(
        results.model.stages["svm"].coef_, run_recipe().model.stages["svm"].coef_, atol=1e-6
    )


def test_one_recording_a_language_trains_with_a_caveat(run_recipe, train_corpus, tmp_path):
    recordings = []
    for language in train_corpus.languages:
        samples = np.concatenate([soundfile.read(u.audio)[0] for u in train_corpus if u.language == language])
        soundfile.write(path := tmp_path / f"{language}.wav", np.tile(samples, 2), 8000)
        recordings.append(Utterance(language, language, audio=path))
    results = run_recipe(Corpus(recordings), ())
    assert results.model.languages == train_corpus.languages
    assert any("recognising voices" in caveat for caveat in results.model.caveats)


def test_corrupt_file_is_skipped_in_training_and_is_an_error_in_testing(
    run_recipe, small_corpus, evaluation_corpus, tmp_path
):
    (corrupt_path := tmp_path / "bad.wav").write_bytes(b"not audio")
    results = run_recipe(
        replace_utterance(small_corpus, 0, audio=corrupt_path),
        replace_utterance(evaluation_corpus, 0, audio=corrupt_path),
    )
    metrics = results.systems["svm"]["test"]
    assert (metrics["utterances"], metrics["unscored"]) == (len(evaluation_corpus), 1)
    assert metrics["error"] >= 1 / len(evaluation_corpus)
    assert {row["data"] for row in read_rows(tmp_path / "exp" / "skipped.tsv")} == {"train", "test"}


def test_many_corrupt_files_stop_the_run(run_recipe, small_corpus, tmp_path):
    for index in range(8):
        (corrupt_path := tmp_path / f"{index}.wav").write_bytes(b"not audio")
        small_corpus = replace_utterance(small_corpus, index, audio=corrupt_path)
    with pytest.raises(LidframeError, match="8 recordings can't be used"):
        run_recipe(small_corpus)


def test_shared_speaker_is_reported(run_recipe, small_corpus, evaluation_corpus):
    assert any(
        "speaker(s) are in both" in text
        for text in run_recipe(
            test=replace_utterance(evaluation_corpus, 0, speaker=small_corpus[0].speaker)
        ).caveats
    )


def test_unusable_data_are_refused_before_any_work(run_recipe, small_corpus, evaluation_corpus, tmp_path):
    cases = {
        "absent.wav": {"train": replace_utterance(small_corpus, 3, audio=tmp_path / "absent.wav")},
        "two languages": {"train": small_corpus.filter_utterances(lambda u: u.language == "en")},
        "xx": {"test": replace_utterance(evaluation_corpus, 0, language="xx")},
        "Did you mean 'svm'": {"stage": "smv"},
    }
    for message, arguments in cases.items():
        with pytest.raises(LidframeError, match=message):
            run_recipe(**arguments)
    assert not (tmp_path / "exp").exists()


def test_durations_cut_the_test_utterances(run_recipe):
    trials = run_recipe(durations=[1.5]).trials["svm"]
    assert trials["test@1.5s"].seconds.max() <= 1.5 < trials["test"].seconds.max()


def test_fusion_tolerates_uninformative_input(run_recipe, train_corpus, tmp_path):
    recipe = tmp_path / "fused.toml"
    recipe.write_text(
        """extends = "gsv-svm"
        stage = [
            {use = "pca", input = "gsv", n_components = 1},
            {use = "logistic"},
            {use = "fusion", input = ["svm", "logistic"]},
        ]""",
        "utf-8",
    )
    cllr = {
        name: tests["test"]["cllr"] for name, tests in run_recipe(train_corpus, recipe=recipe).systems.items()
    }
    assert cllr["fusion"] < cllr["svm"] + 0.05 < cllr["logistic"]
