"""A sweep's runs as means, paired comparisons, and a choice of setting.

Runs share their test speakers, so they are averaged over subsets and seeds before a test over speakers.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lidframe.evaluation.bootstrap import HalfSampleMetrics

Row = dict[str, Any]
#: One value for each varied option, as (STAGE.OPTION, text) pairs.
Setting = tuple[tuple[str, str], ...]
CHANGE_COLUMNS = ["change", "change_low", "change_high", "p"]


class Outcome(NamedTuple):
    """One system's `metrics` on one data set in one run. `condition` has the `ways` and the `test`."""

    setting: Setting
    condition: dict[str, Any]
    system: str
    metrics: dict[str, Any]
    half_samples: HalfSampleMetrics


class _Estimate(NamedTuple):
    """One metric over several runs."""

    metric: str
    values: list[float]
    half_samples: HalfSampleMetrics

    @classmethod
    def from_outcomes(cls, outcomes: Sequence[Outcome], metric: str) -> _Estimate:
        half_samples = HalfSampleMetrics.average_runs([outcome.half_samples for outcome in outcomes])
        return cls(metric, [outcome.metrics[metric] for outcome in outcomes], half_samples)

    def summarise(self) -> Row:
        low, high = self.half_samples.compute_interval(self.metric)
        return {
            "runs": len(self.values),
            self.metric: float(np.mean(self.values)),
            "deviation": float(np.std(self.values, ddof=1)) if len(self.values) > 1 else None,
            "low": low,
            "high": high,
        }

    def compare_to(self, reference: _Estimate) -> Row:
        if reference is self:
            return dict.fromkeys(CHANGE_COLUMNS)
        change = float(np.mean(self.values) - np.mean(reference.values))
        paired = self.half_samples.compare_to_baseline(reference.half_samples, self.metric, change)
        return dict(zip(CHANGE_COLUMNS, [change, *paired["interval"], paired["p"]], strict=True))


def format_setting_name(setting: Setting) -> str:
    return ", ".join(f"{name} = {value}" for name, value in setting)


def summarise_outcomes(outcomes: Sequence[Outcome], metric: str) -> list[Row]:
    """A row for each setting, condition and system, with its change from the first system."""
    summary = []
    for labels, group in _group_outcomes(outcomes, lambda o: (*o.setting, *o.condition.items())).items():
        estimates = _estimate_groups(group, lambda outcome: outcome.system, metric)
        baseline = next(iter(estimates.values()))
        summary += [
            dict(labels) | {"system": system} | estimate.summarise() | estimate.compare_to(baseline)
            for system, estimate in estimates.items()
        ]
    return summary


def compare_settings(outcomes: Sequence[Outcome], metric: str, first: Setting) -> list[Row]:
    """A row for each condition, system and pair of settings. `first` is the `reference` of all its pairs."""
    comparisons = []
    for labels, group in _group_outcomes(
        outcomes, lambda o: (*o.condition.items(), ("system", o.system))
    ).items():
        estimates = _estimate_groups(group, lambda outcome: outcome.setting, metric)
        comparisons += [
            dict(labels)
            | {"setting": format_setting_name(setting), "reference": format_setting_name(reference)}
            | estimates[setting].compare_to(estimates[reference])
            for reference, setting in itertools.combinations(sorted(estimates, key=first.__ne__), 2)
        ]
    return comparisons


def rank_settings(outcomes: Sequence[Outcome], metric: str) -> dict[Setting, Row]:
    """Each setting's row, with its change from the best, which comes first. Cllr breaks ties.

    A setting is judged by its last system, or by an earlier one if no setting changes the later ones.
    """
    systems = [
        _group_outcomes(group, lambda o: o.system)
        for group in _group_outcomes(outcomes, lambda o: o.setting).values()
    ]
    # Each candidate has, for every setting, the runs of one system; the last system comes first.
    candidates = list(zip(*(reversed(by_system.values()) for by_system in systems), strict=False))
    groups = next(
        (groups for groups in candidates if len({_compute_mean(runs, "cllr") for runs in groups}) > 1),
        candidates[0],
    )
    ranked = sorted(groups, key=lambda runs: (_compute_mean(runs, metric), _compute_mean(runs, "cllr")))
    estimates = [_Estimate.from_outcomes(runs, metric) for runs in ranked]
    return {
        runs[0].setting: {"setting": format_setting_name(runs[0].setting), "system": runs[0].system}
        | estimate.summarise()
        | estimate.compare_to(estimates[0])
        for runs, estimate in zip(ranked, estimates, strict=True)
    }


def _compute_mean(outcomes: Sequence[Outcome], metric: str) -> float:
    """Rounded, so that the order of a sum can't break a tie."""
    return round(float(np.mean([outcome.metrics[metric] for outcome in outcomes])), 12)


def _group_outcomes[Key: Hashable](
    outcomes: Sequence[Outcome], get_key: Callable[[Outcome], Key]
) -> dict[Key, list[Outcome]]:
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[get_key(outcome)].append(outcome)
    return groups


def _estimate_groups[Key: Hashable](
    outcomes: Sequence[Outcome], get_key: Callable[[Outcome], Key], metric: str
) -> dict[Key, _Estimate]:
    groups = _group_outcomes(outcomes, get_key)
    return {key: _Estimate.from_outcomes(group, metric) for key, group in groups.items()}
