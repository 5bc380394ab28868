"""report.html: one page, self-contained except for the recordings that it plays."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lidframe.components.base import Chart
from lidframe.components.fusion import log_softmax
from lidframe.evaluation.bootstrap import SIGNIFICANCE_LEVEL
from lidframe.evaluation.metrics import Trials, compute_costs
from lidframe.evaluation.plots import Axis, Plot, build_calibration_plot, build_det_plot
from lidframe.experiment.results import Results
from lidframe.pages.audio import AudioSources, PathScript
from lidframe.pages.rendering import render_template

_PAGE_NAME = "report.html"
#: The names that `render_report_files` may return.
REPORT_FILES = [_PAGE_NAME, PathScript(Path(_PAGE_NAME)).path.name]
_DURATION_EDGES = [2, 4, 8, 16, 32]
_MAX_ERRORS_SHOWN = 12
#: The width of a confusion matrix's cells on A4 or Letter paper, in digits.
_PRINTED_WIDTH = 120


def render_report_files(results: Results, directory: Path, embed_audio: bool) -> dict[str, str]:
    """The text of each file to write in `directory`: the page, and the script with its links, if any."""
    path_script = PathScript(directory / _PAGE_NAME)
    page = render_template(
        Path(__file__).with_name("report.html.jinja"),
        title=results.title,
        caveats=results.caveats,
        audio=AudioSources(path_script, embed_audio),
        results=results,
        significance_level=SIGNIFICANCE_LEVEL,
        tests=[_build_test_section(results, test) for test in results.tests],
        figures=[_build_figure(stage, chart) for stage, charts in results.charts.items() for chart in charts],
        times=[
            (name, stage["seconds"]) for name, stage in results.stages.items() if stage["seconds"] is not None
        ],
    )
    script = {path_script.path.name: path_script.format_source()} if path_script.entries else {}
    return {_PAGE_NAME: page, **script}


def _build_test_section(results: Results, test: str) -> dict[str, Any]:
    systems = {name: trials.in_set for name, trials in results.get_trials(test).items()}
    scored_systems = {name: trials for name, trials in systems.items() if trials.has_scores}
    is_error = {name: compute_costs(trials)["error"] for name, trials in systems.items()}
    last = list(systems.values())[-1]
    groupings: dict[str, Sequence[Any]] = {"language": [u.language for u in last.corpus]}
    if last.seconds is not None:
        groupings["seconds of speech"] = _bin_durations(last.seconds)
    if any(u.domain for u in last.corpus):
        groupings["domain"] = [u.domain or "(none)" for u in last.corpus]
    return {
        "name": test,
        "metrics": {name: results.systems[name][test] for name in systems},
        "plots": [
            build(scored_systems) for build in (build_det_plot, build_calibration_plot) if scored_systems
        ],
        "has_audio": "audio" in last.corpus.kinds,
        "breakdowns": {title: _compute_group_errors(groups, is_error) for title, groups in groupings.items()},
        "confusions": {name: _build_confusion_matrix(trials) for name, trials in systems.items()},
        "worst_errors": {
            name: _find_worst_errors(trials, is_error[name]) for name, trials in systems.items()
        },
    }


def _bin_durations(seconds: np.ndarray) -> list[tuple[int, str]]:
    spans = (f"{low} to {high}" for low, high in zip([0, *_DURATION_EDGES], _DURATION_EDGES, strict=False))
    names = [*spans, f"over {_DURATION_EDGES[-1]}"]
    return [(index, names[index]) for index in np.searchsorted(_DURATION_EDGES, seconds).tolist()]


def _compute_group_errors(
    groups: Sequence[Any], is_error: dict[str, np.ndarray]
) -> list[tuple[str, int, list[float]]]:
    """Each group's name, size, and share of errors by system. A group may be (sort order, name)."""
    names = {group: index for index, group in enumerate(sorted(set(groups)))}
    codes = np.array([names[group] for group in groups])
    sizes = np.bincount(codes)
    rates = np.array([np.bincount(codes, errors) / sizes for errors in is_error.values()]).T
    return [
        (group if isinstance(group, str) else group[1], int(sizes[index]), rates[index].tolist())
        for group, index in names.items()
    ]


def _predict_languages(trials: Trials) -> np.ndarray:
    """The likeliest language's index. A tie counts as an error, so it goes to a non-target language."""
    is_best = trials.scores == trials.scores.max(axis=1, keepdims=True)
    predictions: np.ndarray = (is_best * np.where(trials.is_target, 1, 2)).argmax(axis=1)
    return predictions


def _build_confusion_matrix(trials: Trials) -> dict[str, Any]:
    """Each true language's counts by prediction, then any unscored count; and the columns that paper fits."""
    language_count = len(trials.languages)
    counts = np.zeros((language_count, language_count + trials.unscored.any()), int)
    np.add.at(
        counts, (trials.truth, np.where(trials.unscored, language_count, _predict_languages(trials))), 1
    )
    return {
        "columns": [*trials.languages, *["not scored"] * bool(trials.unscored.any())],
        "rows": {name: row for name, row in zip(trials.languages, counts.tolist(), strict=True) if any(row)},
        "printed_column_count": _PRINTED_WIDTH // (max(len(str(counts.max())), 2) + 1),
    }


def _find_worst_errors(trials: Trials, is_error: np.ndarray) -> list[dict[str, Any]]:
    posteriors = np.exp(log_softmax(trials.scores))
    unscored = trials.unscored
    predictions = _predict_languages(trials)
    worst_first = [index for index in np.argsort(posteriors[trials.is_target]) if is_error[index]]
    return [
        {
            "utterance": trials.corpus[index],
            "prediction": None if unscored[index] else trials.languages[predictions[index]],
            "probability": posteriors[index].max() if trials.has_scores else None,
            "tied": trials.scores[index, predictions[index]] == trials.scores[index, trials.truth[index]],
        }
        for index in worst_first[:_MAX_ERRORS_SHOWN]
    ]


def _build_figure(stage: str, chart: Chart) -> Plot | tuple[str, list[tuple[Any, float]], str]:
    title = f"{stage}: {chart.title}"
    if isinstance(chart.x[0], str):
        return title, list(zip(chart.x, chart.y, strict=True)), chart.y_label
    x, y = [float(value) for value in chart.x], [float(value) for value in chart.y]
    return Plot(title, Axis.from_values(chart.x_label, x), Axis.from_values(chart.y_label, y), {"": (x, y)})
