"""In-place editing of a TSV file that its user edits too: every other line is preserved byte for byte."""

import csv
import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, islice, tee
from pathlib import Path

from lidframe.errors import LidframeError
from lidframe.storage.files import replace_atomically
from lidframe.storage.text import escape_cell, join_cells, normalize_column_name

_MAX_PREAMBLE_LINES = 30
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE lines (number INTEGER PRIMARY KEY, content TEXT);
    CREATE TABLE keys (key TEXT, number INTEGER, PRIMARY KEY (key, number)) WITHOUT ROWID;
"""


@dataclass(eq=False)
class Line:
    """`text` is as in the file. `cells` is empty unless it is a row. `number` is 0 if it is new."""

    text: str
    cells: list[str]
    number: int = 0


class Sheet:
    """The lines are kept in a temporary database on disk, so that memory doesn't grow with the table.

    Cells are as `encode_cells` returns them. An existing file must have `key_columns`, and is given the rest
    of `header`. `is_row` tells rows from notes by the last of `key_columns`.
    """

    def __init__(
        self, path: Path, header: Sequence[str], key_columns: Sequence[str], is_row: Callable[[str], object]
    ) -> None:
        csv.field_size_limit(2**31 - 1)  # the timeline of a long recording is one cell
        if path.exists() and not path.is_file():
            raise LidframeError(f"{path} is not a regular file. Choose another name.")
        self._path, self._database = path, sqlite3.connect("")
        self._database.executescript(_SCHEMA)
        is_new = not path.exists() or not path.stat().st_size
        try:
            with (
                nullcontext([join_cells(header)])
                if is_new
                else path.open(encoding="utf-8", errors="surrogateescape", newline="")
            ) as file:
                #: The last line of the file as it was read.
                self.last_line = self._load_lines(iter(file), header, key_columns, is_row)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._database.close()

    def iterate_rows(self) -> Iterator[Line]:
        return (line for line in self._select_lines("lines") if line.cells)

    def index_row(self, row: Line, key: object) -> None:
        """Let `find_rows` find `row` by `key`, which is any JSON value."""
        self._database.execute("INSERT INTO keys VALUES (?, ?)", (json.dumps(key), row.number))

    def find_rows(self, key: object) -> list[Line]:
        return list(self._select_lines("keys JOIN lines USING (number) WHERE key = ?", json.dumps(key)))

    def get_cell(self, row: Line, column: str) -> str:
        index = self.columns.index(column)
        return row.cells[index] if index < len(row.cells) else ""

    def set_cells(self, row: Line, cells: Mapping[str, str]) -> None:
        row.cells += [""] * (len(self.columns) - len(row.cells))
        for column, cell in cells.items():
            row.cells[self.columns.index(column)] = cell
        row.text = join_cells(row.cells)
        if row.number:
            self._store_line(row)

    def remove_line(self, line: Line) -> None:
        self._store_line(Line("", [], line.number))  # not deleted, so that its number is never reused

    def append_rows(self, rows: Sequence[Line]) -> None:
        """Append to the saved file, without rewriting it."""
        for row in rows:
            self._store_line(row)
        with self._path.open("ab") as file:
            file.write("".join(row.text for row in rows).encode())

    def save(self) -> None:
        with replace_atomically(self._path.resolve()) as temporary_path, temporary_path.open("wb") as file:
            for line in self._select_lines("lines"):
                text = line.text if line.text.endswith(("\n", "\r")) else f"{line.text}\n"
                file.write(text.encode("utf-8", "surrogateescape"))

    def _load_lines(
        self,
        texts: Iterator[str],
        header: Sequence[str],
        key_columns: Sequence[str],
        is_row: Callable[[str], object],
    ) -> Line:
        """Missing columns go before the last key column, so that cells beyond the header's end stay there."""
        for number, text in enumerate(islice(texts, _MAX_PREAMBLE_LINES + 1), 1):
            self.columns = [normalize_column_name(cell) for cell in _split_cells(text.removeprefix("\ufeff"))]
            if set(key_columns) <= set(self.columns):
                break
            self._store_line(Line(text, [], number))
        else:
            raise LidframeError(
                f"{self._path} exists and isn't a tab-separated UTF-8 table with the columns "
                f"{', '.join(key_columns)}, so it stays as it is. Choose another name, or move it."
            )
        index = self.columns.index(key_columns[-1])
        missing_columns = [column for column in header if column not in self.columns]
        self.columns[index:index] = missing_columns
        header_line = Line(text, _split_cells(text), number)
        for line in chain([header_line], _parse_lines(texts, number + 1, index, is_row)):
            if line.cells and missing_columns:
                line.cells[index:index] = (
                    missing_columns if line is header_line else [""] * len(missing_columns)
                )
                line.text = join_cells(line.cells)
            self._store_line(Line(line.text, [], number) if line is header_line else line)
        return line

    def _store_line(self, line: Line) -> None:
        content = json.dumps([line.text, line.cells]) if line.text else None  # JSON escapes surrogates
        self._database.execute("REPLACE INTO lines VALUES (?, ?)", (line.number or None, content))

    def _select_lines(self, source: str, *parameters: str) -> Iterator[Line]:
        query = f"SELECT number, content FROM {source} ORDER BY number"
        for number, content in self._database.execute(query, parameters):
            if content:
                text, cells = json.loads(content)
                yield Line(text, cells, number)


def encode_cells(values: Mapping[str, object]) -> dict[str, str]:
    """Values as the file holds them: valid UTF-8, with formulas escaped."""
    texts = {column: "" if value is None else str(escape_cell(value)) for column, value in values.items()}
    return {column: text.encode("utf-8", "backslashreplace").decode() for column, text in texts.items()}


def _parse_lines(
    texts: Iterator[str], number: int, marker_index: int, is_row: Callable[[str], object]
) -> Iterator[Line]:
    """A row's quoted cell may span several lines, but an unbalanced quote in a note affects only its line."""
    while text := next(texts, ""):
        texts, lookahead = tee(texts)
        reader = csv.reader(chain([text], lookahead), delimiter="\t", strict=True)
        try:
            cells, line_count = next(reader), reader.line_num
        except csv.Error:
            cells, line_count = _split_cells(text.rstrip("\r\n")), 1
        if len(cells) <= marker_index or not is_row(cells[marker_index]):
            cells, line_count = [], 1
        yield Line(text + "".join(islice(texts, line_count - 1)), cells, number)
        number += line_count


def _split_cells(text: str) -> list[str]:
    return next(csv.reader([text], delimiter="\t"), [])
