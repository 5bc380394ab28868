"""The writer of `identify --output`: a table that grows with each result, and that a later run resumes."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from time import monotonic
from typing import NoReturn

from lidframe.audio.shards import ShardSample
from lidframe.corpus.languages import language_name
from lidframe.errors import LidframeError
from lidframe.identification.queries import Query
from lidframe.identification.rows import (
    COLUMNS,
    LOCATION_COLUMNS,
    RESULT_COLUMNS,
    format_location,
    format_result,
    parse_results,
    parse_uri,
)
from lidframe.identification.sheet import Line, Sheet, encode_cells
from lidframe.identification.stamp import (
    NO_CONTENT,
    Stamp,
    fingerprint_cells,
    fingerprint_content,
    fingerprint_input,
    fingerprint_metadata,
)
from lidframe.inference.result import Identification
from lidframe.storage.disk_set import DiskSet
from lidframe.storage.files import lock_path
from lidframe.storage.text import Table, unescape_cell

#: The interval between rewrites of the table, as a multiple of the duration of the last one.
_SAVE_INTERVAL_FACTOR = 30


@contextmanager
def open_result_table(path: Path, settings_fingerprint: str, top: int | None) -> Iterator[ResultTable]:
    """Lock the table against other runs, and save it on exit."""
    if path.suffix.lower() == ".csv" and not path.exists():
        raise LidframeError(f"the table is tab-separated, so call it {path.with_suffix('.tsv')}.")

    def raise_locked() -> NoReturn:
        raise LidframeError(f"another run is writing {path}. Wait for it, or choose another.")

    try:
        with (
            lock_path(path, raise_locked),
            closing(Sheet(path, COLUMNS, ["path", "uri", "stamp"], Stamp.parse)) as sheet,
        ):
            table = ResultTable(path, sheet, settings_fingerprint, top)
            try:
                yield table
            finally:
                table.close()
    except sqlite3.OperationalError as error:
        raise LidframeError(
            f"the temporary index of {path} failed: {error}. Set TMPDIR to a directory with space for three "
            "times the table, and run again."
        ) from None


class ResultTable:
    """Replaces a row only if it is stale or an error, and nobody has edited its cells."""

    def __init__(self, path: Path, sheet: Sheet, settings_fingerprint: str, top: int | None) -> None:
        self._path, self._sheet, self._settings_fingerprint, self._top = (
            path,
            sheet,
            settings_fingerprint,
            top,
        )
        for row in sheet.iterate_rows():
            if self._get_stamp(row).settings != settings_fingerprint:
                raise LidframeError(
                    f"{path} was made by another model or other options. Choose another name."
                )
            location = self._get_cells(row, LOCATION_COLUMNS)
            sheet.index_row(row, _get_row_key(location))
            sheet.index_row(row, _get_display_key(location))
        #: The queries whose rows were edited, and are kept although their recordings have changed.
        self.conflicts: list[Query] = []
        #: The number of queries so far that need no new result.
        self.saved_count = 0
        #: The old rows and the input fingerprint of each query that awaits its results.
        self._pending: dict[Query, tuple[list[Line], str]] = {}
        self._fingerprint_content = lru_cache(1)(fingerprint_content)  # a recording's segments are adjacent
        self._is_dirty, self._next_save_time = True, 0.0
        #: The key of each query so far, and the number of each matched row, so that neither is used twice.
        self._claims = DiskSet()

    def select_pending(
        self, queries: Iterable[Query], languages: list[str], saved_rows: dict[Query, list[Line]] | None
    ) -> Iterator[Query]:
        """Yield the queries that need a new result. The others go into `saved_rows`, unless it is None."""
        sheet = self._sheet
        for query in queries:
            location = encode_cells(format_location(query))
            if not self._claims.add_new(_get_row_key(location)):
                continue
            if sheet.last_line.number and _is_truncated_row(sheet.last_line, location["path"], languages):
                sheet.remove_line(sheet.last_line)
                sheet.last_line, self._is_dirty = Line("", []), True
            if isinstance(query.audio, ShardSample) and query.audio.row == 0:
                # The shard's own error is written again if it persists.
                for row in sheet.find_rows((location["uri"], "")):
                    if not self._is_edited(row):
                        self._remove_row(row)
            rows = self._match_rows(location)
            # Taken before the audio is read, so that a file that grows meanwhile is stale on the next run.
            input_fingerprint = fingerprint_input(query)
            if self._needs_result(query, rows, input_fingerprint):
                self._pending[query] = rows, input_fingerprint
                yield query
            else:
                self.saved_count += 1
                if saved_rows is not None:
                    saved_rows[query] = rows

    def parse_saved_rows(self, saved_rows: dict[Query, list[Line]]) -> dict[Query, list[Identification]]:
        """The results in `saved_rows`, with any correction of `language` applied."""
        cells = {
            row.number: {name: unescape_cell(cell) for name, cell in self._get_cells(row, COLUMNS).items()}
            for rows in saved_rows.values()
            for row in rows
        }
        parsed = parse_results(Table(self._path, COLUMNS, cells))
        return {query: [parsed[row.number].result for row in rows] for query, rows in saved_rows.items()}

    def write_results(self, query: Query, results: list[Identification]) -> None:
        """New rows are appended. Replaced rows keep their position, and the columns that the user added."""
        sheet, (old_rows, input_fingerprint) = self._sheet, self._pending.pop(query)
        content = self._fingerprint_content(query.audio)
        if (
            results[0].error
            and content == NO_CONTENT
            and old_rows
            and not sheet.get_cell(old_rows[0], "error")
        ):
            return  # an unmounted disk must not erase its results
        metadata = fingerprint_metadata(input_fingerprint, len(results))
        rows = [*old_rows, *(Line("", []) for _ in results[len(old_rows) :])]
        for row, result in zip(rows, results, strict=False):
            cells = encode_cells(format_result(query, result, self._top))
            stamp = Stamp(fingerprint_cells(cells), content, self._settings_fingerprint, metadata)
            sheet.set_cells(row, cells | encode_cells(format_location(query)) | {"stamp": str(stamp)})
        for row in rows[len(results) :]:
            self._remove_row(row)
        sheet.append_rows(rows[len(old_rows) :])
        self._is_dirty |= bool(old_rows)
        if monotonic() > self._next_save_time:
            self.flush()

    def flush(self) -> None:
        if self._is_dirty:
            self._save()

    def close(self) -> None:
        self._claims.close()
        self.flush()

    def _match_rows(self, location: dict[str, str]) -> list[Line]:
        """Match by corpus and id or by file URI; or else, for a file that has moved, by the path as given."""
        sheet = self._sheet
        if (rows := sheet.find_rows(_get_row_key(location))) and self._claims.add_new(rows[0].number):
            return rows
        rows_by_key: dict[tuple[str, str], list[Line]] = {}
        for row in sheet.find_rows(_get_display_key(location)):
            rows_by_key.setdefault(_get_row_key(self._get_cells(row, LOCATION_COLUMNS)), []).append(row)
        for rows in reversed(rows_by_key.values()):
            old_path = parse_uri(sheet.get_cell(rows[0], "uri"))
            if not (old_path and old_path.exists()) and self._claims.add_new(rows[0].number):
                for row in rows:
                    sheet.set_cells(row, location)
                self._is_dirty = True
                return rows
        return []

    def _needs_result(self, query: Query, rows: list[Line], input_fingerprint: str) -> bool:
        metadata = fingerprint_metadata(input_fingerprint, len(rows))
        is_stale = any(self._get_stamp(row).metadata != metadata for row in rows)
        if rows and not is_stale and not any(self._sheet.get_cell(row, "error") for row in rows):
            return False
        if not any(map(self._is_edited, rows)):
            return True
        if is_stale:
            content = self._fingerprint_content(query.audio)
            if content == NO_CONTENT or content != self._get_stamp(rows[0]).content:
                self.conflicts.append(query)
        return False

    def _remove_row(self, row: Line) -> None:
        """The cells that the user added to it become a note."""
        path_cell = self._sheet.get_cell(row, "path")
        self._sheet.set_cells(row, dict.fromkeys(COLUMNS, ""))
        if any(row.cells):
            self._sheet.set_cells(row, {"path": path_cell})
        else:
            self._sheet.remove_line(row)
        self._is_dirty = True

    def _is_edited(self, row: Line) -> bool:
        cells = self._get_cells(row, RESULT_COLUMNS)
        if fingerprint := self._get_stamp(row).cells:
            return fingerprint != fingerprint_cells(cells)
        return cells["name"] != (language_name(cells["language"]) or "")

    def _get_stamp(self, row: Line) -> Stamp:
        stamp = Stamp.parse(self._sheet.get_cell(row, "stamp"))
        assert stamp
        return stamp

    def _get_cells(self, row: Line, columns: list[str]) -> dict[str, str]:
        return {column: self._sheet.get_cell(row, column) for column in columns}

    def _save(self) -> None:
        start_time = monotonic()
        self._sheet.save()
        self._is_dirty = False
        self._next_save_time = start_time + _SAVE_INTERVAL_FACTOR * (monotonic() - start_time)


def _get_row_key(location: Mapping[str, str]) -> tuple[str, str]:
    if location["corpus"]:
        return location["corpus"], location["utt"] or location["path"]
    return location["uri"] or location["path"], location["utt"]


def _get_display_key(location: Mapping[str, str]) -> dict[str, str]:
    return {"path": location["path"], "utt": location["utt"]}


def _is_truncated_row(line: Line, path: str, languages: list[str]) -> bool:
    """Whether `line` is the prefix of a row for `path` that a crash left incomplete."""
    if line.cells or line.text.endswith(("\n", "\r")):
        return False
    first_cell, *other_cells = line.text.split("\t")
    if not other_cells:
        return path.startswith(first_cell)
    return first_cell == path and any(language.startswith(other_cells[0]) for language in languages)
