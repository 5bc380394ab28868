"""Simulate test sets with two equally good systems, and measure the false positive rate and coverage."""

import argparse
import itertools

import numpy as np

from lidframe import Corpus, Utterance
from lidframe.evaluation.bootstrap import compute_half_sample_metrics
from lidframe.evaluation.metrics import Trials, compute_metrics
from lidframe.experiment.sweep_statistics import Outcome, summarise_outcomes

LANGUAGES = list("abcd")
METRICS = ["error", "eer", "cllr"]


def simulate_systems(rng: np.random.Generator, n_speakers: int) -> dict[str, Trials]:
    """Simulate speakers with 1 to about 20 clips, and both shared and system-specific speaker effects."""
    speakers = np.repeat(np.arange(n_speakers), rng.geometric(0.25, n_speakers))
    truth = speakers % len(LANGUAGES)
    corpus = Corpus(
        Utterance(str(index), LANGUAGES[truth[index]], str(speaker)) for index, speaker in enumerate(speakers)
    )

    def draw_noise() -> np.ndarray:
        shape = len(LANGUAGES)
        return (rng.normal(size=(n_speakers, shape))[speakers] + rng.normal(size=(len(truth), shape))) / 2

    shared = 2 * np.eye(len(LANGUAGES))[truth] + draw_noise()
    return {name: Trials(corpus, LANGUAGES, 2 * (shared + draw_noise())) for name in ("one", "other")}


def simulate_sweep(systems: dict[str, Trials], ways: int) -> dict[str, list[dict]]:
    """Return what `sweep --ways` would report for each metric. All subsets share the test speakers."""
    speaker_indices, runs = {}, []
    for subset in itertools.combinations(range(len(LANGUAGES)), ways):
        for name, all_trials in systems.items():
            rows = all_trials.take(np.isin(all_trials.truth, subset))
            trials = Trials(rows.corpus, [LANGUAGES[k] for k in subset], rows.scores[:, subset])
            runs.append((name, compute_metrics(trials), compute_half_sample_metrics(trials, speaker_indices)))
    return {
        metric: summarise_outcomes(
            [Outcome((), {}, name, values, half_samples) for name, values, half_samples in runs], metric
        )
        for metric in METRICS
    }


def measure_error_rates(n_sets: int, n_speakers: int, ways: int) -> dict[str, tuple[float, float]]:
    """Return, for each metric, the fraction of test sets with p < 0.05, and the intervals' coverage."""
    rng, error_rates = np.random.default_rng(0), {}
    sweeps = [simulate_sweep(simulate_systems(rng, n_speakers), ways) for _ in range(n_sets)]
    for metric in METRICS:
        rows = [row for sweep in sweeps for row in sweep[metric]]
        true_value = np.mean([row[metric] for row in rows])
        error_rates[metric] = (
            np.mean([row["p"] < 0.05 for row in rows if row["p"] is not None]),
            np.mean([row["low"] <= true_value <= row["high"] for row in rows]),
        )
    return error_rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=500)
    n_sets = parser.parse_args().sets
    print("| Speakers | Ways | Metric | p < 0.05 | Interval holds the truth |\n" + "|---" * 5 + "|")
    for n_speakers, ways in [(12, 4), (100, 4), (100, 3)]:
        for metric, (false_positive_rate, coverage) in measure_error_rates(n_sets, n_speakers, ways).items():
            print(
                f"| {n_speakers} | {ways} | {metric} | {false_positive_rate:.1%} | {coverage:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
