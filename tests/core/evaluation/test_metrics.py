import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from sklearn.metrics import balanced_accuracy_score, roc_curve

import lidframe
from lidframe.evaluation.bootstrap import compare_systems
from lidframe.evaluation.metrics import Trials, compute_eer, compute_metrics
from lidframe.evaluation.score_files import read_key, read_trials

SCORES = [
    [2, 0, 0],
    [1, 1.2, -3],
    [0, 2, 0],
    [3, -1, 1],
    [0, 2, 1],
    [0, 1, 1.1],
    [0, 0, 3],
    [1, 0, 0.5],
    [-1, 0, 2],
]
TRUTH = list("aaaabbccc")


def make_random_trials(seed, count=120, languages="abcd", speakers=None, margin=1.5):
    rng = np.random.default_rng(seed)
    truth = np.concatenate(
        [np.arange(len(languages)), rng.integers(len(languages), size=count - len(languages))]
    )
    scores = rng.normal(size=(count, len(languages))) + margin * np.eye(len(languages))[truth]
    speaker_ids = [""] * count if speakers is None else speakers
    corpus = lidframe.Corpus(
        lidframe.Utterance(str(i), languages[k], speaker_ids[i]) for i, k in enumerate(truth)
    )
    return Trials(corpus, list(languages), scores)


def test_reference_values():
    result = lidframe.evaluate(SCORES, TRUTH, list("abc"))
    assert result["cavg"] == pytest.approx(5 / 24)
    assert result["cllr"] == pytest.approx(0.959537, abs=1e-6)
    assert result["cprimary"] == pytest.approx(0.555556, abs=1e-6)
    assert result["error"] == pytest.approx((2 / 4 + 1 / 2 + 1 / 3) / 3)


def test_constant_scores_give_chance_metrics_and_count_as_errors():
    result = lidframe.evaluate(np.full((9, 3), 0.3), TRUTH, list("abc"))
    assert (result["error"], result["eer"], result["cavg"], result["unscored"]) == (1, 0.5, 0.5, 9)
    assert result["cllr"] == pytest.approx(np.log2(3))


@given(st.integers(0, 1000))
def test_against_the_definitions_and_scikit_learn(seed):
    trials = make_random_trials(seed)
    scores, truth = trials.scores, trials.truth
    llrs = np.column_stack(
        [scores[:, t] - logsumexp(np.delete(scores, t, 1), 1) + np.log(3) for t in range(4)]
    )
    acceptance_rates = [[np.mean(llrs[truth == k, t] > 0) for k in range(4)] for t in range(4)]
    cavg = np.mean(
        [0.5 * (1 - row[t]) + 0.5 / 3 * (sum(row) - row[t]) for t, row in enumerate(acceptance_rates)]
    )
    false_alarm, hit, _ = roc_curve(trials.is_target.ravel(), llrs.ravel(), drop_intermediate=False)
    result = compute_metrics(trials)
    assert result["cavg"] == pytest.approx(cavg)
    assert result["error"] == pytest.approx(1 - balanced_accuracy_score(truth, scores.argmax(1)))
    assert result["eer"] == pytest.approx(np.interp(0, false_alarm + hit - 1, false_alarm))


@given(st.integers(0, 1000))
def test_adding_a_constant_to_a_row_changes_nothing(seed):
    trials = make_random_trials(seed)
    shifts = np.random.default_rng(seed).normal(size=(120, 1)) * 100
    assert compute_metrics(Trials(trials.corpus, trials.languages, trials.scores + shifts)) == pytest.approx(
        compute_metrics(trials)
    )


def test_eer_of_two_gaussians_two_deviations_apart():
    is_target = np.arange(200_000) % 2 == 0
    scores = np.random.default_rng(0).normal(size=200_000) + 2 * is_target
    assert compute_eer(scores, is_target) == pytest.approx(0.1587, abs=0.003)


def test_open_set_cavg_matches_analytic_value():
    corpus = lidframe.Corpus(lidframe.Utterance(str(i), name) for i, name in enumerate("aabbxx"))
    scores = np.array([[3, 0], [0, 3], [0, 3], [0, 3], [3, 0], [3, 0]], float)
    result = compute_metrics(
        Trials(corpus, ["a", "b"], scores, in_set_scores=np.array([1, 1, 1, 1, 1, -1]), threshold=0)
    )
    # a: half missed, and half the out-of-set trials accepted; b: accepts half of a.
    assert result["open_set_cavg"] == pytest.approx(((0.5 * 0.5 + 0.2 * 0.5) + 0.3 * 0.5) / 2)
    assert (result["error"], result["unknown_accepted"]) == (0.25, 0.5)


def test_intervals_match_the_binomial_and_widen_with_repeated_speakers():
    trials = make_random_trials(0, 2000)
    result = compare_systems({"a": trials})["a"]
    low, high = result["intervals"]["error"]
    assert high - low == pytest.approx(
        2 * 1.96 * np.sqrt(result["error"] * (1 - result["error"]) / 2000), rel=0.15
    )
    assert result["intervals"]["eer"][0] < result["eer"] < result["intervals"]["eer"][1]
    indices = np.repeat(np.arange(200), 10)
    repeated_corpus = lidframe.Corpus(
        lidframe.Utterance(str(i), trials.corpus[k].language, str(k)) for i, k in enumerate(indices)
    )
    wide_interval = compare_systems({"a": Trials(repeated_corpus, trials.languages, trials.scores[indices])})[
        "a"
    ]["intervals"]["error"]
    assert wide_interval[1] - wide_interval[0] > 2.5 * (high - low)


def test_differences_are_paired():
    weak, strong = make_random_trials(0, 400), make_random_trials(0, 400, margin=2.0)
    result = compare_systems({"weak": weak, "same": weak, "strong": strong})
    assert result["same"]["differences"]["error"] == {"change": 0, "interval": [0, 0], "p": 1}
    assert result["strong"]["differences"]["error"]["p"] < 0.01


def test_score_table_ignores_text_columns_and_keeps_languages_missing_from_key(tmp_path):
    (tmp_path / "key.csv").write_text("utt,language\na,en\nb,fr\n", "utf-8")
    (tmp_path / "scores.csv").write_text("utt,en,fr,de,notes\na,−1,−2,−3,ok\nb,−4,−5,−6,\n", "utf-8")
    trials, _ = read_trials(tmp_path / "scores.csv", read_key(tmp_path / "key.csv"))
    assert (trials.languages, trials.scores.tolist()) == (["en", "fr", "de"], [[-1, -2, -3], [-4, -5, -6]])
