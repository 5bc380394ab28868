"""Comparing experiments, score files and result tables on one key."""

import itertools
import json

import numpy as np
import pytest
from conftest import TEST, read_rows
from typer.testing import CliRunner

import lidframe
from lidframe import LidframeError
from lidframe.cli import app
from lidframe.storage.text import format_rows

LANGUAGES = ["de", "en", "es"]
TRUTH = np.arange(12) % 3
RESULT_HEADER = ["path", "language", "probability", "reason", "channel"]


def write_table(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(format_rows([header, *rows]), "utf-8")
    return path


def write_scores(path, predictions, languages=LANGUAGES):
    scores = -5.0 * (1 - np.eye(len(languages))[predictions])
    return write_table(path, ["utt", *languages], ([f"u{n}", *row] for n, row in enumerate(scores.tolist())))


@pytest.fixture
def key(tmp_path):
    return write_table(
        tmp_path / "key.tsv", ["utt", "language"], ([f"u{n}", LANGUAGES[k]] for n, k in enumerate(TRUTH))
    )


def get_metrics(results):
    return {system: tests[results.tests[0]] for system, tests in results.systems.items()}


def test_difference_and_p_equal_an_exact_permutation_test(key, tmp_path):
    first_errors, second_errors = np.arange(12) < 7, np.arange(12) >= 11
    paths = [
        write_scores(tmp_path / name / "scores.tsv", (TRUTH + errors) % 3)
        for name, errors in {"a": first_errors, "b": second_errors}.items()
    ]
    metrics = get_metrics(lidframe.evaluate_scores(paths, key))
    differences = second_errors.astype(int) - first_errors
    exact_p = np.mean([abs(differences @ signs) >= 6 for signs in itertools.product([1, -1], repeat=12)])
    difference = metrics["b-scores"]["differences"]["error"]
    assert difference["change"] == pytest.approx(-6 / 12) and difference["p"] == pytest.approx(
        exact_p, abs=0.02
    )
    assert metrics["a-scores"]["best"] == "b-scores"
    assert metrics["a-scores"]["differences_from_best"]["error"]["p"] == difference["p"]


def test_language_that_one_system_lacks_counts_as_its_errors(key, tmp_path):
    paths = [
        write_scores(tmp_path / "two.tsv", TRUTH % 2, LANGUAGES[:2]),
        write_scores(tmp_path / "all.tsv", TRUTH),
    ]
    assert get_metrics(lidframe.evaluate_scores(paths[0], key))["two"]["error"] == 0
    results = lidframe.evaluate_scores(paths, key, exp=tmp_path / "exp")
    metrics = get_metrics(results)
    assert (metrics["two"]["error"], metrics["two"]["cllr"]) == (pytest.approx(1 / 3), None)
    assert list(metrics["all"]["differences"]) == ["error"]
    assert "two has no scores for es" in results.caveats[0]


def test_result_table_is_matched_by_file_name_and_its_abstentions_are_errors(key, tmp_path):
    rows = [[f"calls/u{n}.wav", ["deu", "eng", "spa"][k], 0.9, "", ""] for n, k in enumerate(TRUTH)]
    rows[0][1], rows[1][1:4] = "nld", ["", 0.4, "unsure"]
    table = write_table(
        tmp_path / "answers.tsv", RESULT_HEADER, [*rows[:-1], ["other.wav", "eng", 1, "", ""]]
    )
    results = lidframe.evaluate_scores(table, key)
    metrics = get_metrics(results)["answers"]
    assert (metrics["error"], metrics["eer"], metrics["unscored"]) == (pytest.approx(3 / 12), None, 2)
    assert "u1 (unsure)" in " ".join(results.caveats)

    write_table(table, RESULT_HEADER, [*rows, ["elsewhere/u3.wav", "eng", 0.9, "", ""]])
    with pytest.raises(LidframeError, match="several rows for u3"):
        lidframe.evaluate_scores(table, key)


def test_key_with_audio_is_matched_by_path_and_channel_but_not_by_name(tmp_path):
    key = write_table(
        tmp_path / "key.tsv", ["path", "language", "channel"], [["call.wav", "de", 0], ["call.wav", "en", 1]]
    )
    rows = [[tmp_path / "call.wav", "en", 0.9, "", 1], [tmp_path / "call.wav", "de", 0.9, "", 0]]
    table = write_table(tmp_path / "answers.tsv", RESULT_HEADER, rows)
    assert get_metrics(lidframe.evaluate_scores(table, key))["answers"]["error"] == 0
    write_table(table, RESULT_HEADER, [["elsewhere/call.wav", "de", 0.9, "", 0]])
    with pytest.raises(LidframeError, match="no row of"):
        lidframe.evaluate_scores(table, key)


def test_command_compares_an_experiment_with_its_models_result_tables(experiment_directory, model, tmp_path):
    rows = [row for row in read_rows(TEST) if int(row["utt"][-3:]) < 3]
    key = write_table(
        tmp_path / "key.tsv",
        ["utt", "path", "language"],
        ([r["utt"], TEST.parent / r["path"], r["language"]] for r in rows),
    )
    lidframe.identify(key, model, output=tmp_path / "full.tsv", top=3)
    lidframe.identify([TEST.parent / row["path"] for row in rows], model, output=tmp_path / "plain.tsv")
    arguments = [experiment_directory, tmp_path / "full.tsv", tmp_path / "plain.tsv", key, "--exp", tmp_path]
    result = CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False)
    assert f"change from {experiment_directory.name}" in result.stdout
    record = json.loads((tmp_path / "results.json").read_bytes())
    experiment, full, plain = (tests["key"] for tests in record["systems"].values())
    assert experiment["error"] == full["error"] == plain["error"]
    assert full["cllr"] == pytest.approx(experiment["cllr"], abs=1e-3) and plain["cllr"] is None
    assert [data["role"] for data in record["provenance"]["data"]] == ["system"] * 3 + ["key"]


def test_directory_without_scores_for_the_key_is_refused(experiment_directory, key, tmp_path):
    with pytest.raises(LidframeError, match="scores for test, but for no utterance of key"):
        lidframe.evaluate_scores(experiment_directory, key)
    with pytest.raises(LidframeError, match="holds no scores of a run"):
        lidframe.evaluate_scores(tmp_path, key)
