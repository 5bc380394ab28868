"""Tables on standard output and progress on standard error. Markup and control characters are escaped."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter

import rich.progress
from rich import box
from rich.console import Console
from rich.table import Table

from lidframe.runtime.progress import Progress
from lidframe.storage.text import escape_control_characters


def create_console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 250
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def print_warning(text: str, console: Console | None = None) -> None:
    (console or create_console(stderr=True)).print(
        f"warning: {escape_control_characters(text)}", style="yellow", soft_wrap=True
    )


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], first_numeric_column: int | None = None
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        is_number = first_numeric_column is not None and index >= first_numeric_column
        table.add_column(
            escape_control_characters(name), justify="right" if is_number else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(escape_control_characters, row))
    create_console().print(table)


class ProgressBars(Progress):
    """Progress bars on a terminal. Each finished task prints its duration, unless `quiet`."""

    def __init__(self, quiet: bool = False) -> None:
        self._console, self._quiet = create_console(stderr=True), quiet
        self._reported_caveats: set[str] = set()
        self._display = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )

    def __enter__(self) -> ProgressBars:
        self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._display.disable:
            self._display.stop()

    def track[T](self, items: Iterable[T], total: int, label: str) -> Iterator[T]:
        with self._track_task(label, total) as task:
            for item in items:
                yield item
                self._display.advance(task)

    @contextmanager
    def step(self, label: str) -> Iterator[None]:
        with self._track_task(label, None):
            yield

    def caveat(self, text: str) -> None:
        if text not in self._reported_caveats:
            self._reported_caveats.add(text)
            print_warning(text, self._console)

    @contextmanager
    def _track_task(self, label: str, total: int | None) -> Iterator[rich.progress.TaskID]:
        label = escape_control_characters(label)
        start_time, task = perf_counter(), self._display.add_task(label, total=total)
        try:
            yield task
        finally:
            self._display.remove_task(task)
        if not self._quiet:
            self._console.print(f"{perf_counter() - start_time:6.1f} s  {label}", style="dim", soft_wrap=True)
