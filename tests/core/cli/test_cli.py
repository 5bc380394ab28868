"""The real command line, run in subprocesses."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from conftest import CORPUS, TEST, TINY_FLAGS, TRAIN, parse_json_lines, read_clip, read_rows, run_cli

ENGLISH, SPANISH = CORPUS / "test" / "en-000.ogg", CORPUS / "test" / "es-000.ogg"


@pytest.fixture
def run_identify(model_path):
    return lambda *arguments, **options: run_cli("identify", "--model", model_path, *arguments, **options)


def test_run_separates_results_from_progress_in_non_ascii_directory(tmp_path):
    exp = tmp_path / "expérience 語"
    process = run_cli(
        "run", "gsv-svm", "--train", TRAIN, "--test", TEST, "--exp", exp, "--jobs", 2, *TINY_FLAGS
    )
    error = json.loads((exp / "results.json").read_bytes())["systems"]["svm"]["test"]["error"]
    assert f"{error:.1%}" in process.stdout
    assert "fitting gsv" in process.stderr
    assert "fitting" not in process.stdout
    assert "Deleted 0 " in run_cli("clean", exp, "--older-than", 1).stdout
    run_cli("clean", exp)
    assert not list(exp.rglob("*.lidcache"))
    assert (exp / "model.lid").exists()


def test_identify_preserves_order_and_continues_after_unreadable_file(run_identify, model, tmp_path):
    soundfile.write(tmp_path / "quiet.wav", np.zeros(8000), 8000)
    (tmp_path / "empty.wav").touch()
    paths = [SPANISH, tmp_path / "empty.wav", tmp_path / "quiet.wav", "-"]
    lines = parse_json_lines(
        run_identify(*paths, "--json", "--top", 2, stdin=ENGLISH.read_bytes(), status=1).stdout
    )
    assert [line["path"] for line in lines] == list(map(str, paths))
    assert lines[0]["probabilities"] == pytest.approx(
        dict(list(model.identify(SPANISH).probabilities.items())[:2]), abs=1e-5
    )
    assert set(lines[1]) == {"path", "error"}
    assert (lines[2]["language"], lines[2]["reason"], lines[3]["language"]) == (None, "no speech", "en")


def test_each_channel_gets_a_language_and_timeline(run_identify, tmp_path):
    channels = [
        np.concatenate([read_clip(f"{name}-00{n}") for n in range(6)])[:96000] for name in ("de", "es")
    ]
    soundfile.write(call := tmp_path / "my call.wav", np.column_stack(channels), 8000)
    lines = parse_json_lines(
        run_identify(call, "--json", "--channel", "each", "--rttm", tmp_path / "t.rttm").stdout
    )
    assert [(line["channel"], line["language"]) for line in lines] == [(0, "de"), (1, "es")]
    segments = lines[1]["segments"]
    assert {segment["language"] for segment in segments} == {"es"}
    assert (segments[0]["start"], segments[-1]["end"]) == pytest.approx((0, 12), abs=0.5)
    start, duration = segments[-1]["start"], segments[-1]["end"] - segments[-1]["start"]
    last_line = (tmp_path / "t.rttm").read_text("utf-8").splitlines()[-1]
    assert last_line == f"SPEAKER my_call 2 {start:.3f} {duration:.3f} <NA> <NA> es <NA> <NA>"
    assert "no channel 2" in run_identify(call, "--channel", 2, status=1).stderr


def test_output_table_resumes_and_detects_modified_files(run_identify, tmp_path):
    directory, output = shutil.copytree(CORPUS / "test", tmp_path / "archive"), tmp_path / "answers.tsv"
    run_identify(directory, "--output", output, "--jobs", 2)
    all_rows = read_rows(output)
    lines = output.read_bytes().splitlines(keepends=True)
    output.write_bytes(b"".join(lines[:41]) + lines[41][:20])
    shutil.copy(SPANISH, directory / "de-000.ogg")
    assert (
        len(parse_json_lines(run_identify(directory, "--output", output, "--json").stdout))
        == len(all_rows) - 40 + 1
    )
    assert [row["language"] for row in read_rows(output)] == [
        "es",
        *(row["language"] for row in all_rows[1:]),
    ]
    assert (
        "other options"
        in run_identify(directory, "--output", output, "--languages", "en,de", status=1).stderr
    )


def test_output_never_overwrites_another_file(run_identify, tmp_path):
    notes = shutil.copy(TEST, tmp_path / "notes.tsv")
    run_identify(ENGLISH, "--output", notes, status=1)
    assert notes.read_bytes() == TEST.read_bytes()


def test_evaluate_reproduces_run_from_own_and_nist_formats(experiment_directory, tmp_path):
    expected = json.loads((experiment_directory / "results.json").read_bytes())["systems"]["svm"]["test"]
    own_scores, nist, key = (
        experiment_directory / "scores" / "svm" / "test.tsv",
        tmp_path / "nist.tsv",
        tmp_path / "key.tsv",
    )
    nist.write_text(own_scores.read_text("utf-8").replace("utt", "segmentid"), "utf-8")
    key.write_text(
        "segmentid\tlanguage_code\n" + "".join(f"{r['utt']}.sph\t{r['language']}\n" for r in read_rows(TEST)),
        "utf-8",
    )
    for files in ((own_scores, TEST), (nist, key)):
        (tests,) = json.loads(run_cli("evaluate", *files, "--json", "--exp", tmp_path).stdout)[
            "systems"
        ].values()
        (metrics,) = tests.values()
        for metric in ("error", "eer", "cavg", "cllr"):
            assert metrics[metric] == pytest.approx(expected[metric])
    assert (tmp_path / "report.html").exists()


def test_check_accepts_valid_corpus_and_reports_invalid_one(tmp_path):
    assert "No problems" in run_cli("check", TRAIN, TEST).stdout
    (table := tmp_path / "bad.csv").write_text(f"path,language\n{ENGLISH},en\ngone.wav,EN\n", "utf-8")
    report = run_cli("check", table, TEST, status=1).stdout
    assert all(text in report for text in ("gone.wav", "en-000", "EN"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "quickstrat"], "Did you mean 'quickstart'"),
        (["run", "gsv-svm"], "--train"),
        (["run", "quickstart", "--set", "svm.c=1"], "Did you mean 'C'"),
        (["identify", "--model", "absent.lid", ENGLISH], "no such model"),
        (["run", "quickstart", "--set", "svm.C=1", "--set", "svm.C =2"], "--set has svm.C more than once"),
        (
            ["run", "quickstart", "--test=a", "--test", "b", "--exp=a", "--exp", "b"],
            "has --exp more than once",
        ),
        (["sweep", "quickstart", "--vary", "svm.C=1", "--vary", "svm.C=2"], "--vary has svm.C more than"),
        (["sweep", "quickstart", "--seeds", "1,2,1"], "--seeds has 1 more than once"),
        (["plugins", "smv"], "Did you mean 'svm'"),
    ],
)
def test_user_error_prints_one_line(arguments, message, tmp_path):
    (line,) = run_cli(*arguments, status=1, cwd=tmp_path).stderr.splitlines()
    assert message in line


def test_warnings_and_log_records_go_to_stderr(tmp_path):
    (tmp_path / "plugin.py").write_text(
        "import logging, warnings, lidframe\nfrom lidframe_plugins import Svm\n"
        "logger = logging.getLogger('lidframe.hub')\n"
        "logger.debug('hidden'), logger.info('downloading %s', 'x'), logger.warning('retrying')\n"
        "warnings.warn('outdated', lidframe.LidframeWarning)\n"
        "@lidframe.hookimpl\n"
        "def lidframe_backends():\n"
        "    return {'plugin-svm': Svm}\n",
        "utf-8",
    )
    process = run_cli("plugins", "--plugin", tmp_path / "plugin.py")
    assert process.stderr.splitlines() == ["downloading x", "warning: retrying", "warning: outdated"]


def test_plugins_and_recipes_are_listed_and_shown():
    assert "gmm-supervector" in run_cli("plugins").stdout
    assert "relevance" in run_cli("plugins", "gmm-supervector").stdout
    assert "sdtmkl" in run_cli("recipes").stdout
    assert 'use = "rasta"' in run_cli("recipes", "gsv-svm").stdout


def test_import_and_help_load_no_slow_library():
    code = (
        "import sys, lidframe.cli; lidframe.cli.app(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {"numpy", "sklearn", "lidframe_plugins"}.isdisjoint(loaded)
