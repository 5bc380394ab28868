"""The tables that `run` and `evaluate` print."""

from typing import Any

from lidframe.cli.console import print_table
from lidframe.cli.terminal import print_text
from lidframe.evaluation.bootstrap import SIGNIFICANCE_LEVEL
from lidframe.experiment.results import Results

#: Each metric's heading and format.
_METRICS = {
    "error": ("error", ".1%"),
    "eer": ("EER", ".1%"),
    "cavg": ("Cavg", ".1%"),
    "cllr": ("Cllr", ".3f"),
    "open_set_cavg": ("open Cavg", ".1%"),
    "open_set_eer": ("unknown EER", ".1%"),
}


def print_results(results: Results) -> None:
    """Print each system's metrics; and of several, which has the lowest error on each test."""
    rows = []
    for test in results.tests:
        for system, tests in results.systems.items():
            metrics = tests[test]
            error, *others = (_format_metric(metrics[name], name) for name in _METRICS if name in metrics)
            low, high = metrics["intervals"]["error"]
            rows.append([test, system, error, f"{100 * low:.1f}-{100 * high:.1f}", *others])
    error, *others = (heading for heading, _ in _METRICS.values())
    print_table(["test", "system", error, "95% interval", *others][: max(map(len, rows))], rows, 2)
    for test in results.tests if len(results.systems) > 1 else ():
        metrics = {system: tests[test] for system, tests in results.systems.items()}
        print_text(f"On {test}, {_describe_lead(metrics)}")


def print_differences(results: Results) -> None:
    """Print each system's paired differences from the first."""
    rows = [
        [
            system,
            _METRICS[name][0],
            _format_metric(difference["change"], name, "+"),
            " to ".join(_format_metric(bound, name, "+") for bound in difference["interval"]),
            f"{difference['p']:.2g}",
        ]
        for system, tests in results.systems.items()
        for metrics in tests.values()
        for name in _METRICS
        if (difference := metrics.get("differences", {}).get(name))
    ]
    print_table(
        ["system", "metric", f"change from {next(iter(results.systems))}", "95% interval", "p"], rows, 2
    )


def _describe_lead(systems: dict[str, dict[str, Any]]) -> str:
    best = next(iter(systems.values()))["best"]
    p_values = {
        name: systems[name]["differences_from_best"]["error"]["p"] for name in systems if name != best
    }
    closest = max(p_values, key=p_values.__getitem__)
    if (p := p_values[closest]) < SIGNIFICANCE_LEVEL:
        return f"{best} has a significantly lower error than any other system (p ≤ {p:.2g})."
    return f"{best} has the lowest error, but isn't significantly better than {closest} (p = {p:.2g})."


def _format_metric(value: float | None, name: str, sign: str = "") -> str:
    return "-" if value is None else format(value, sign + _METRICS[name][1])
