"""A sweep's summary as tables: in a paper's layout, in LaTeX and in HTML."""

import math
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from lidframe.evaluation.bootstrap import SIGNIFICANCE_LEVEL
from lidframe.experiment.sweep_results import SweepResults
from lidframe.experiment.sweep_statistics import CHANGE_COLUMNS, Row, format_setting_name
from lidframe.pages.rendering import render_template
from lidframe.pages.text import find_common_directory, hide_directories
from lidframe.storage.files import stage_outputs, write_utf8
from lidframe.storage.text import format_rows


class Metric(NamedTuple):
    """How a metric is shown: multiplied by `factor`, under `title`."""

    title: str
    factor: int
    definition: str


METRICS = {
    "error": Metric("Error, %", 100, "the mean over languages"),
    "eer": Metric("EER, %", 100, "pooled over all trials"),
    "cavg": Metric("Cavg, %", 100, "the mean over languages"),
    "cprimary": Metric("Cprimary", 1, "the mean over languages"),
    "cllr": Metric("Cllr, bits", 1, "the mean over languages"),
}
#: With more settings, only their comparisons with the reference are shown.
_MAX_SETTINGS_IN_PAIRS = 5
_COMPARISONS_FILE = "comparisons.tsv"
#: LaTeX's special characters, those that its default font prints as other glyphs, and the
#: two that the previous row's `\\` would parse as its arguments.
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "†": r"\dag{}"}
    | {'"': r"\texttt{\char34}", "'": r"\textquotesingle{}", "`": r"\textasciigrave{}"}
    | dict.fromkeys([*range(32), 127], " ")
)


class Table(NamedTuple):
    """Text cells. The first `label_count` columns name the row, and the others hold numbers."""

    header: list[str]
    rows: list[list[str]]
    label_count: int
    caption: str
    title: str = ""
    #: The (row, column) indices of the cells to emphasise. The caption says why.
    best_cells: Collection[tuple[int, int]] = ()


def build_paper_table(results: SweepResults) -> Table:
    """Systems are rows, the last varying condition gives the columns, and the others form blocks."""
    metric, reference = results.metric, format_setting_name(results.reference)
    *blocks, column_condition = _find_varying_conditions(results) or ["test"]
    differing = {
        (*_get_group(row), row["setting"])
        for row in results.comparisons
        if row["reference"] == reference and row["p"] < SIGNIFICANCE_LEVEL
    }
    lowest: dict[object, float] = {}
    for row in results:
        lowest[_get_group(row)] = min(row[metric], lowest.get(_get_group(row), math.inf))
    headings = list(
        dict.fromkeys(_format_heading(column_condition, row[column_condition]) for row in results)
    )
    cells: dict[tuple[str, ...], list[str]] = {}
    best_cells = set()
    for row in results:
        setting = format_setting_name(tuple((name, row[name]) for name, _ in results.reference))
        cell = _format_metric(row[metric], metric)
        cell += "" if row["deviation"] is None else f" ± {_format_metric(row['deviation'], metric)}"
        cell += "†" if (*_get_group(row), setting) in differing else ""
        cell += "*" if row["p"] is not None and row["p"] < SIGNIFICANCE_LEVEL else ""
        labels = (*(str(row[name]) for name in blocks), row["system"])
        column = headings.index(_format_heading(column_condition, row[column_condition]))
        cells.setdefault(labels, [""] * len(headings))[column] = cell
        is_best = setting == reference if results.choice else row[metric] == lowest[_get_group(row)]
        if results.comparisons and is_best:
            best_cells.add((list(cells).index(labels), len(labels) + column))

    caption = _describe_metric(metric, "test")
    if any(row["deviation"] is not None for row in results):
        caption += " Mean ± deviation over runs."
    baselines = {"*": results[0]["system"]} if any(row["p"] is not None for row in results) else {}
    for mark, name in (baselines | ({"†": reference} if results.comparisons else {})).items():
        caption += f" {mark}: differs from {name} at p < {SIGNIFICANCE_LEVEL}, paired over test speakers."
    rows = [[*labels, *row_cells] for labels, row_cells in cells.items()]
    return Table([*blocks, "system", *headings], rows, len(blocks) + 1, caption, "Results", best_cells)


def build_interval_table(summary: Sequence[Row], metric: str) -> Table:
    """One row for each condition and system, with its interval and its change from the first system."""
    labels = [*_find_varying_conditions(summary), "system"]
    table = _build_change_table(summary, labels, metric, summary[0]["system"], "test")
    return table._replace(title="Intervals, and the systems compared")


def build_setting_tables(results: SweepResults) -> list[Table]:
    """The settings against each other on the test data, and their ranking on any development data."""
    tables, rows = [], results.comparisons
    if len({row["setting"] for row in rows}) >= _MAX_SETTINGS_IN_PAIRS:
        rows = [row for row in rows if row["reference"] == format_setting_name(results.reference)]
    if rows:
        labels = [*_find_varying_conditions(rows), "system", "setting", "reference"]
        table = _build_change_table(rows, labels, results.metric, "reference", "test")
        tables.append(table._replace(title="The varied values compared"))
    if results.choice:
        labels = ["system", "setting"]
        table = _build_change_table(results.choice.ranking, labels, results.metric, "the best", "development")
        tables.append(
            table._replace(title="The choice, on the development data", best_cells={(0, len(labels))})
        )
    return tables


def describe_choice(results: SweepResults) -> list[str]:
    """Sentences on the setting that was chosen, or on why none was."""
    if not results.choice:
        message = "No setting is chosen, since that needs development data apart from the test data (--dev)."
        return [message] if results.comparisons else []
    best, *others = results.choice.ranking
    closest = max(others, key=lambda row: row["p"])
    sentences = [f"On the development data, {best['setting']} is the best setting for {best['system']}."]
    if closest["p"] < SIGNIFICANCE_LEVEL:
        return [*sentences, f"It is significantly better than any other (p ≤ {closest['p']:.2g})."]
    return [*sentences, f"It isn't significantly better than {closest['setting']} (p = {closest['p']:.2g})."]


def format_latex(table: Table) -> str:
    """A `tabular` that needs no package, with the caption as a comment."""

    def format_line(cells: Sequence[str]) -> str:
        return " & ".join(_escape_latex(cell) for cell in cells) + r" \\"

    columns = "l" * table.label_count + "r" * (len(table.header) - table.label_count)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", format_line(table.header)]
    block = None
    for row in table.rows:
        if block != (block := row[: table.label_count - 1]):
            lines.append(r"\hline")
        lines.append(format_line(row))
    return "\n".join([*lines, r"\hline", r"\end{tabular}", f"% {_escape_latex(table.caption)}", ""])


def write_tables(directory: Path, title: str, results: SweepResults) -> None:
    """Replace all the files together, so that they never describe different sweeps."""
    paper_table = build_paper_table(results)
    row_files = {"runs.tsv": results.runs, "sweep.tsv": results, _COMPARISONS_FILE: results.comparisons}
    texts = {
        name: format_rows([list(rows[0]), *(list(row.values()) for row in rows)])
        for name, rows in row_files.items()
        if rows
    }
    texts |= {
        "sweep.json": results.as_json(),
        "sweep.tex": format_latex(paper_table),
        "sweep.html": _render_page(title, results, paper_table),
    }
    with stage_outputs(directory, "sweep", obsolete=[*row_files | texts]) as staging_directory:
        for name, text in texts.items():
            write_utf8(staging_directory / name, text)


def _render_page(title: str, results: SweepResults, paper_table: Table) -> str:
    """Paths among the varied values keep the directories that tell them apart, and no others."""
    values = (Path(value) for run in results.runs for value in run.values() if isinstance(value, str))
    directory = find_common_directory({path for path in values if path.is_absolute()})

    def shorten_paths(text: str) -> str:
        return hide_directories(text.replace(f"{directory}{os.sep}", f"…{os.sep}") if directory else text)

    def shorten_table(table: Table) -> Table:
        header, *rows = (list(map(shorten_paths, cells)) for cells in [table.header, *table.rows])
        return table._replace(header=header, rows=rows, caption=shorten_paths(table.caption))

    other_tables = [*build_setting_tables(results), build_interval_table(results, results.metric)]
    tables = list(map(shorten_table, [paper_table, *other_tables]))
    latex_source = format_latex(tables[0])  # once escaped, a directory can't be recognized
    if paper_table.best_cells:
        meaning = (
            "the setting chosen on the development data" if results.choice else "each system's lowest figure"
        )
        tables[0] = tables[0]._replace(caption=f"{tables[0].caption} Highlighted: {meaning}.")
    return render_template(
        Path(__file__).with_name("sweep.html.jinja"),
        title=title,
        tables=tables,
        latex_source=latex_source,
        caveats=results.caveats,
        conclusions=list(map(shorten_paths, describe_choice(results))),
        command=results.choice and results.choice.command,
    )


def _build_change_table(
    rows: Sequence[Row], labels: list[str], metric: str, reference: str, data: str
) -> Table:
    """The columns `labels`, the metric if `rows` have it, and the change from `reference` with its p."""

    def format_interval(row: Row, names: Sequence[str], sign: str = "") -> str:
        if row[names[0]] is None:
            return ""
        return "{} ({} to {})".format(*(_format_metric(row[name], metric, sign) for name in names))

    columns = {name: [str(row[name]) for row in rows] for name in labels}
    if metric in rows[0]:
        columns[METRICS[metric].title] = [format_interval(row, [metric, "low", "high"]) for row in rows]
    columns[f"Change from {reference}"] = [format_interval(row, CHANGE_COLUMNS[:3], "+") for row in rows]
    columns["p"] = ["" if row["p"] is None else f"{row['p']:.2g}" for row in rows]
    caption = f"{_describe_metric(metric, data)} 95% intervals and two-sided paired tests, over speakers."
    return Table(list(columns), list(map(list, zip(*columns.values(), strict=True))), len(labels), caption)


def _describe_metric(metric: str, data: str) -> str:
    return f"{METRICS[metric].title}: {METRICS[metric].definition}, on the {data} data."


def _get_group(row: Row) -> tuple[object, ...]:
    """What the rows that differ only in their setting have in common."""
    return row["ways"], row["test"], row["system"]


def _escape_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX_ESCAPES))  # -- would be joined into a dash


def _find_varying_conditions(summary: Sequence[Row]) -> list[str]:
    names = list(summary[0])
    return [name for name in names[: names.index("system")] if len({row[name] for row in summary}) > 1]


def _format_heading(condition: str, value: object) -> str:
    return {"ways": f"{value}-way", "test": str(value)}.get(condition, f"{condition} = {value}")


def _format_metric(value: float, metric: str, sign: str = "") -> str:
    factor = METRICS[metric].factor
    return f"{factor * value:{sign}.{1 if factor == 100 else 3}f}"
