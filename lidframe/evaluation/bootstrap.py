"""Intervals and paired tests, from random half-samples of the test speakers.

A metric varies over half-samples as it would over new test sets. And a difference between two systems
changes sign on a half-sample exactly when exchanging the systems on its speakers would make the whole
difference larger, so the fraction of such half-samples is the p of a paired permutation test.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from lidframe.evaluation.metrics import (
    Trials,
    compute_costs,
    compute_error_rates,
    compute_metrics,
    interpolate_eer,
)

_HALF_SAMPLE_COUNT, _BATCH_SIZE = 2000, 100
_THRESHOLD_COUNT = 400
SIGNIFICANCE_LEVEL = 0.05
_TAIL_PROBABILITY = SIGNIFICANCE_LEVEL / 2
_TOLERANCE = 1e-12


class HalfSampleMetrics(NamedTuple):
    """One system's metrics on each random half of the speakers."""

    values: dict[str, np.ndarray]
    #: The part of the test set's weight that lies in each half. It may be 0.
    shares: np.ndarray
    #: Kish's effective sample size of the weighted speakers.
    effective_speaker_count: float
    #: Each metric's cost for a confident error. Cllr is unbounded, so it takes the worst speaker's.
    max_costs: dict[str, float]

    @classmethod
    def average_runs(cls, runs: Sequence[HalfSampleMetrics]) -> HalfSampleMetrics:
        """The weighted mean over runs that share their speaker indices."""
        total = np.sum([run.shares for run in runs], axis=0)
        values = {
            name: sum(run.values[name] * run.shares for run in runs) / np.maximum(total, _TOLERANCE)
            for name in runs[0].values
        }
        return cls(
            values, total / len(runs), max(run.effective_speaker_count for run in runs), runs[0].max_costs
        )

    def compute_interval(self, metric: str) -> list[float]:
        """95%. Each end allows for one more speaker, all right or all wrong, as Clopper and Pearson's do."""
        values = self.values[metric][self.shares > 0]
        # That speaker's weight is Beta(1, n).
        weight = 1 - np.random.default_rng(0).permutation(np.linspace(0, 1, len(values))) ** (
            1 / self.effective_speaker_count
        )
        upper_values = values + weight * np.maximum(self.max_costs[metric] - values, 0)
        return [
            float(np.quantile(values * (1 - weight), _TAIL_PROBABILITY)),
            float(np.quantile(upper_values, 1 - _TAIL_PROBABILITY)),
        ]

    def compare_to_baseline(self, baseline: HalfSampleMetrics, metric: str, change: float) -> dict[str, Any]:
        """The `change` from the baseline on all speakers, with its 95% `interval` and two-sided `p`."""
        changes = self.values[metric] - baseline.values[metric]
        tail = min((changes <= _TOLERANCE).sum(), (changes >= -_TOLERANCE).sum())
        low, high = np.quantile(changes, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY]).tolist()
        return {
            "change": change,
            # The EER isn't a mean over speakers, so with few of them it can lie outside all the halves'.
            "interval": [min(low, change), max(high, change)],
            "p": min(2 * (int(tail) + 1) / (_HALF_SAMPLE_COUNT + 1), 1.0),
        }


def compare_systems(systems: Mapping[str, Trials]) -> dict[str, dict[str, Any]]:
    """Each system's metrics on one test set, with 95% intervals.

    Of several systems, each also has its differences from the first, and from the `best` by error.
    All must have the same in-set utterances.
    """
    results = {name: compute_metrics(trials) for name, trials in systems.items()}
    half_samples = {name: compute_half_sample_metrics(trials.in_set, {}) for name, trials in systems.items()}

    def compute_differences(name: str, reference: str) -> dict[str, dict[str, Any]]:
        return {
            metric: half_samples[name].compare_to_baseline(
                half_samples[reference], metric, results[name][metric] - results[reference][metric]
            )
            for metric in half_samples[name].values
            if metric in half_samples[reference].values
        }

    baseline, best = next(iter(systems)), min(systems, key=lambda name: round(results[name]["error"], 12))
    for name, result in results.items():
        result["intervals"] = {
            metric: half_samples[name].compute_interval(metric) for metric in half_samples[name].values
        }
        if name != baseline:
            result |= {"baseline": baseline, "differences": compute_differences(name, baseline)}
        if len(systems) > 1:
            result["best"] = best
        if name != best:
            result["differences_from_best"] = compute_differences(name, best)
    return results


def compute_half_sample_metrics(trials: Trials, speaker_indices: dict[object, int]) -> HalfSampleMetrics:
    """New speakers are added to `speaker_indices`. Calls that share it use the same half-samples."""
    speakers = np.array(
        [speaker_indices.setdefault(u.speaker or u.recording, len(speaker_indices)) for u in trials.corpus]
    )
    weights = 1 / np.bincount(trials.truth)[trials.truth]
    weights /= weights.sum()
    speaker_weights = np.bincount(speakers, weights, len(speaker_indices))
    speaker_costs = {
        name: np.bincount(speakers, weights * cost, len(speaker_indices))
        for name, cost in compute_costs(trials).items()
    }
    edges = np.unique(np.quantile(trials.llrs[trials.is_target], np.linspace(0, 1, _THRESHOLD_COUNT)))
    cells = np.repeat(speakers, len(trials.languages)), np.searchsorted(edges, trials.llrs).ravel()
    targets, nontargets = (
        sparse.csr_array((kind.ravel().astype(float), cells), shape=(len(speaker_indices), len(edges) + 1))
        for kind in (trials.is_target, ~trials.is_target)
    )

    values: dict[str, list[float]] = {name: [] for name in [*speaker_costs, "eer"]}
    shares: list[float] = []
    for seed in range(_HALF_SAMPLE_COUNT // _BATCH_SIZE):
        # Drawn speaker by speaker, so that adding speakers doesn't change the draws of earlier ones.
        is_selected = np.random.default_rng(seed).random((len(speaker_indices), _BATCH_SIZE)).T.round()
        shares.extend(share := is_selected @ speaker_weights)
        for name, cost in speaker_costs.items():
            values[name].extend(is_selected @ cost / np.maximum(share, _TOLERANCE))
        eers = map(
            interpolate_eer,
            *compute_error_rates(is_selected @ targets, is_selected @ nontargets),
            strict=False,
        )
        values["eer"].extend(np.where(share > 0, list(eers), 0))
    false_alarm = 1 / max(len(np.unique(trials.truth)) - 1, 1)
    max_costs = {"error": 1, "eer": 1, "cavg": (1 + false_alarm) / 2, "cprimary": 1 + 5 * false_alarm}
    max_costs["cllr"] = (speaker_costs["cllr"] / np.maximum(speaker_weights, _TOLERANCE)).max()
    return HalfSampleMetrics(
        {name: np.array(samples) for name, samples in values.items() if trials.has_scores or name == "error"},
        np.array(shares),
        float(1 / (speaker_weights @ speaker_weights)),
        max_costs,
    )
