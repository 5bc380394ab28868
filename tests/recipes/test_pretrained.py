"""The default model, and the recipe that makes its state."""

import importlib

import numpy as np
import pytest
from conftest import CORPUS, ROOT, parse_json_lines, run_cli

import lidframe
from lidframe.engine.recipe import Recipe
from lidframe_plugins.backends.lda_cosine.backend import BUILTIN_STATES
from lidframe_plugins.backends.phone_lm.backend import BUILTIN_TABLE
from lidframe_plugins.frontends.phonotactics.ipa import BUILTIN_HEADS


@pytest.fixture
def training_recipe(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "recipes" / "pretrained")
    return importlib.import_module("train")


def test_state_is_at_most_15_megabytes():
    paths = *BUILTIN_STATES.values(), BUILTIN_TABLE, *BUILTIN_HEADS.values()
    assert sum(path.stat().st_size for path in paths) <= 15e6


def test_another_checkpoint_gets_whispers_own_classifier():
    options = {"whisper.model": "openai/whisper-base"}
    pretrained, whisper = (
        Recipe.read(name).with_options(options).stages for name in ("pretrained", "whisper")
    )
    assert {name: spec.options for name, spec in pretrained.items()} == {
        name: spec.options for name, spec in whisper.items()
    }


def test_trials_share_no_speaker_with_training_and_minor_sources_are_held_out_whole(training_recipe):
    rows = [(code, f"{code}{index % 6}", "main") for code in ("de", "en") for index in range(18)]
    rows += [("en", f"child{index}", "school") for index in range(6)] + [("zu", "", "anonymous")] * 3
    clips = [training_recipe.Clip(CORPUS / str(index), *row) for index, row in enumerate(rows)]
    folds, cross_source = training_recipe.assign_trial_folds(clips)
    assert set(folds) == set(clips[:-3]) and cross_source == set(clips[36:-3])
    assert len({(clip.speaker, fold) for clip, fold in folds.items()}) == 18
    assert len({folds[clip] for clip in cross_source}) == 1 < len(set(folds.values()))


def test_extra_language_is_kept_only_if_found_and_harmless(training_recipe):
    pairs = [("en", "en")] * 90 + [("en", "fy")] * 10 + [("fy", "fy"), ("rw", "rw"), ("ab", "en")] * 10
    trials = [training_recipe.Clip(CORPUS, language, "", "") for language, _ in pairs]
    predictions = np.array([prediction for _, prediction in pairs])
    assert training_recipe.select_languages(trials, predictions, ["en"]) == ["en", "rw"]


@pytest.mark.downloads
def test_default_model_identifies_synthetic_speech_among_all_its_languages(evaluation_corpus):
    model, clips = lidframe.load(), [u for u in evaluation_corpus if int(u.id[-3:]) < 4]
    assert {*lidframe.Pipeline.from_recipe("whisper").languages, "rw", "yue"} <= set(model.languages)
    answers = [answer.language for answer in model.identify_many(clips)]
    assert sum(answer != clip.language for answer, clip in zip(answers, clips, strict=True)) <= 1


@pytest.mark.downloads
def test_command_enrols_and_the_model_keeps_its_languages(tmp_path):
    rows = "".join(f"{CORPUS}/train/es-00{index}.ogg\tqaa\t{index}\n" for index in range(4))
    (tmp_path / "new.tsv").write_text("path\tlanguage\tspeaker\n" + rows, "utf-8")
    result = run_cli("enroll", tmp_path / "new.tsv", "--output", tmp_path / "mine.lid", "--jobs", 1)
    assert "added" in result.stdout and "only 4 clip" in result.stderr
    assert set(lidframe.load(tmp_path / "mine.lid").languages) == {*lidframe.load().languages, "qaa"}
    clips = [CORPUS / "test" / f"{name}.ogg" for name in ("es-000", "de-000", "en-000")]
    answers = parse_json_lines(run_cli("identify", *clips, "--model", tmp_path / "mine.lid", "--json").stdout)
    assert [answer["language"] for answer in answers] == ["qaa", "de", "en"]


@pytest.mark.downloads
def test_training_keeps_only_the_datas_labels(train_corpus):
    clips = [u for u in train_corpus if int(u.id[-3:]) < 2 and u.language != "de"]
    labels = [{"en": "English", "es": "es-MX"}[clip.language] for clip in clips]
    model = lidframe.Pipeline.from_recipe("pretrained").fit([clip.audio for clip in clips], labels)
    assert model.languages == ["English", "es-MX"]
    assert model.identify(CORPUS / "test" / "es-001.ogg").language == "es-MX"
