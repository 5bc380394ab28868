"""The statistics and tables of a sweep, and the trials that it joins."""

import itertools
import runpy
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
import soundfile
from conftest import ROOT, TINY, read_rows
from scipy.stats import beta

import lidframe
from lidframe import Corpus, Utterance
from lidframe.cache.store import DiskStore
from lidframe.evaluation.bootstrap import compare_systems
from lidframe.evaluation.metrics import Trials
from lidframe.experiment.joining import join_clips
from lidframe.experiment.sweep_tables import Table, format_latex


def make_trials(is_error, speakers):
    """Two alternating languages, with confident predictions that are incorrect where `is_error`."""
    truth = np.arange(len(is_error)) % 2
    corpus = Corpus(
        Utterance(str(index), "ab"[truth[index]], str(speaker)) for index, speaker in enumerate(speakers)
    )
    return Trials(corpus, ["a", "b"], 9 * np.eye(2)[truth ^ np.asarray(is_error, int)])


@pytest.mark.parametrize(("error_count", "count"), [(0, 4), (0, 20), (1, 20), (5, 40), (20, 20)])
def test_intervals_are_near_clopper_and_pearsons(error_count, count):
    result = compare_systems({"a": make_trials(np.arange(count) < error_count, range(count))})["a"][
        "intervals"
    ]["error"]
    low = beta.ppf(0.025, error_count, count - error_count + 1) if error_count else 0
    high = beta.ppf(0.975, error_count + 1, count - error_count) if error_count < count else 1
    assert low - 0.05 < result[0] < low + 0.02 and result[1] == pytest.approx(high, abs=0.03)


def test_few_speakers_give_wide_intervals_despite_many_correct_clips():
    intervals = compare_systems({"a": make_trials(np.zeros(400), np.arange(400) % 4)})["a"]["intervals"]
    assert intervals["error"] == pytest.approx([0, 1 - 0.025 ** (1 / 4)], abs=0.01)
    assert min(intervals[name][1] for name in ("eer", "cavg", "cprimary")) > 0.5


def test_p_value_matches_exact_permutation_test():
    rng, speakers = np.random.default_rng(3), np.arange(60) // 6
    one, other = rng.random(60) < 0.4, rng.random(60) < 0.2
    differences = np.bincount(speakers, one.astype(int) - other)
    exact = np.mean(
        [
            abs(differences @ signs) >= abs(differences.sum())
            for signs in itertools.product([1, -1], repeat=10)
        ]
    )
    result = compare_systems({"one": make_trials(one, speakers), "other": make_trials(other, speakers)})
    assert 0.01 < exact < 0.5
    assert result["other"]["differences"]["error"]["p"] == pytest.approx(exact, abs=0.025)


def test_interval_of_a_difference_contains_it_with_few_speakers():
    rng, corpus = np.random.default_rng(0), make_trials(np.zeros(12), np.arange(12) // 6).corpus
    systems = {str(index): Trials(corpus, ["a", "b"], rng.normal(size=(12, 2))) for index in range(6)}
    for result in list(compare_systems(systems).values())[1:]:
        for difference in result["differences"].values():
            assert difference["interval"][0] <= difference["change"] <= difference["interval"][1]


def test_false_positive_rate_is_low_for_subsets_with_shared_speakers():
    measure_error_rates = runpy.run_path(str(ROOT / "benchmarks" / "statistics_check.py"))[
        "measure_error_rates"
    ]
    false_alarms, covered = measure_error_rates(20, 40, 3)["error"]
    assert false_alarms <= 0.15 and covered >= 0.85


def test_latex_escapes_special_characters():
    table = Table(["system", "noise<5dB|car>"], [["[a]_&", "1 ± 2*"], ['*"b"--\n%', r"\x~^"]], 1, "50%\nless")
    assert format_latex(table).splitlines() == [
        r"\begin{tabular}{lr}",
        r"\hline",
        r"system & noise\textless{}5dB\textbar{}car\textgreater{} \\",
        r"\hline",
        r"{[}a]\_\& & 1 $\pm$ 2{*} \\",
        r"{*}\texttt{\char34}b\texttt{\char34}-{}- \% & "
        r"\textbackslash{}x\textasciitilde{}\textasciicircum{} \\",
        r"\hline",
        r"\end{tabular}",
        r"% 50\% less",
    ]


def test_sweep_lays_out_systems_by_ways_in_a_block_for_each_option(tmp_path):
    rng = np.random.default_rng(0)
    train, test = (
        Corpus(
            [
                Utterance(
                    f"{name}{index}",
                    "abc"[index % 3],
                    f"{name}{index}",
                    vector=rng.normal(np.eye(3)[index % 3], 0.25),
                )
                for index in range(60)
            ],
            name,
        )
        for name in ("train", "<b>")
    )
    (recipe := tmp_path / "r.toml").write_text(
        '[[stage]]\nuse = "normalize"\n[[stage]]\nuse = "gaussian"\n'
        '[[stage]]\nuse = "pca"\ninput = "normalize"\n[[stage]]\nuse = "svm"',
        encoding="utf-8",
    )
    vary = {"pca.n_components": [1, 3]}
    summary = lidframe.sweep(recipe, train, test, exp=tmp_path, vary=vary, ways=[2, 3])
    lines = (tmp_path / "sweep.tex").read_text("utf-8").splitlines()
    assert lines[2] == r"pca.n\_components & system & 2-way & 3-way \\"
    one_component_row = summary[3]
    assert lines[5].startswith("1 & svm & ") and lines[5].endswith(
        rf"{100 * one_component_row['error']:.1f}{{*}} \\"
    )
    assert (
        0 < one_component_row["change_low"] < one_component_row["change"] < one_component_row["change_high"]
        and summary[-1]["p"] > 0.05
    )
    assert len(read_rows(tmp_path / "sweep.tsv")) == 8
    assert lines[2] in unescape((tmp_path / "sweep.html").read_text("utf-8"))

    (tmp_path / "sweep.tex").write_text("my thesis", "utf-8")
    with pytest.warns(lidframe.LidframeWarning, match=r"sweep\.tex\.old"):
        lidframe.sweep(recipe, train, test, exp=tmp_path)
    assert (tmp_path / "sweep.tex.old").read_text("utf-8") == "my thesis"

    class InterruptingProgress(lidframe.Progress):
        def track(self, items, total, label):
            for item in items:
                yield item
                if label == "sweep":
                    raise KeyboardInterrupt

    tables = {path: path.read_bytes() for path in tmp_path.glob("*.tsv")}
    with pytest.raises(KeyboardInterrupt):
        lidframe.sweep(recipe, train, test, exp=tmp_path, vary=vary, progress=InterruptingProgress())
    assert {path: path.read_bytes() for path in tmp_path.glob("*.tsv")} == tables
    with pytest.raises(lidframe.LidframeError, match="both --set and --vary"):
        lidframe.sweep(recipe, train, test, exp=tmp_path, vary=vary, options={"pca.n_components": 2})


def test_joined_trials_have_the_requested_duration_and_share_no_clip(tmp_path):
    clips = []
    for index, (language, speaker, seconds) in enumerate(
        [("en", "a", 1), ("fr", "c", 4), ("en", "b", 2.5), ("en", "a", 0.4), ("en", "b", 3), ("en", "b", 1)]
    ):
        tone = 0.1 * (index + 1) * np.sin(2 * np.pi * 200 * (index + 1) * np.arange(8000 * seconds) / 8000)
        soundfile.write(tmp_path / f"{index}.wav", tone, 8000)
        clips.append(Utterance(str(index), language, speaker, audio=tmp_path / f"{index}.wav"))
    trials = join_clips(Corpus(clips, "test"), 3, DiskStore(tmp_path))
    assert trials.name == "test@3s"
    assert [(u.language, u.speaker) for u in trials] == [("en", "b"), ("en", "b"), ("fr", "c")]
    clip_indices = [
        np.abs(np.fft.rfft(soundfile.read(u.audio)[0].reshape(15, 3200))).argmax(1) // 40 - 1 for u in trials
    ]
    assert [indices.tolist() for indices in clip_indices] == [[0] * 5 + [3] * 2 + [2] * 8, [4] * 15, [1] * 15]
    with pytest.raises(lidframe.LidframeError, match="under 5 s of fr"):
        join_clips(Corpus(clips, "test"), 5, DiskStore(tmp_path))


def test_sweep_agrees_with_single_runs(small_corpus, evaluation_corpus, tmp_path):
    settings = {"cache": tmp_path / "cache", "options": TINY}
    summary = lidframe.sweep(
        "gsv-svm", small_corpus, evaluation_corpus, exp=tmp_path, vary={"svm.C": [10]}, ways=[2], **settings
    )
    settings["options"] = {**TINY, "svm.C": 10}
    errors = [
        lidframe.run("gsv-svm", small_corpus, evaluation_corpus, languages=pair, **settings).systems["svm"][
            "test"
        ]["error"]
        for pair in itertools.combinations(["de", "en", "es"], 2)
    ]
    assert (summary[0]["error"], summary[0]["deviation"]) == pytest.approx(
        (np.mean(errors), np.std(errors, ddof=1))
    )
    assert len(read_rows(tmp_path / "runs.tsv")) == 3


def test_sweep_reports_leakage_of_clips_that_it_joins(small_corpus, evaluation_corpus, tmp_path):
    test = Corpus(
        [
            *evaluation_corpus.filter_utterances(lambda u: int(u.id[-3:]) < 3),
            replace(small_corpus[0], speaker="new"),
        ],
        "test",
    )
    lidframe.sweep("gsv-svm", small_corpus, test, exp=tmp_path, join=[3], options=TINY)
    assert "1 utterance(s) of test are also in train" in (tmp_path / "sweep.html").read_text("utf-8")
