"""Reading text files and tables as people save them, and formatting tables."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lidframe.errors import LidframeError

_SEPARATORS = "\t,;|"
_MAX_TITLE_LINES = 30
_QUOTED_CELL = re.compile(r' *"((?:[^"]|"")*)" *')
#: A spreadsheet evaluates such a cell. Leading apostrophes match too, so that escaping is reversible.
_FORMULA = re.compile(r"['\s]*[=+\-@]")
_GROUPED_DECIMAL = re.compile(r"[+-]?\d{1,3}((?P<mark>[.,])\d{3})+(?!(?P=mark))[.,]\d+")
_NEGATIVE_NUMBER = re.compile(r"-(\d+\.?\d*(e[-+]?\d+)?|inf)")
#: Control characters, bidirectional overrides, and the surrogates of file names that aren't UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class NoHeaderError(LidframeError):
    """No line of a table has any of the required columns."""


def read_text(path: Path) -> str:
    """Read a file in UTF-8, UTF-16 or Windows-1252, with any line ending."""
    from charset_normalizer import from_bytes

    try:
        matches = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=9)
    except OSError as error:
        raise LidframeError(f"{path}: {error.strerror}. Check the path.") from None
    # cp1252 ranks last, since it also decodes most UTF-8.
    match = min(matches, key=lambda candidate: candidate.encoding == "cp1252", default=None)
    if match is None or "\0" in str(match):
        raise LidframeError(f"{path} isn't a text file. Save it as UTF-8 text (from a spreadsheet, as CSV).")
    return re.sub(r"\r\n?", "\n", str(match)).removeprefix("\ufeff")


def normalize_label(text: object) -> str:
    """Convert a label to stripped text in Unicode NFC, so that `é` has one representation."""
    return "" if text is None else unicodedata.normalize("NFC", str(text)).strip()


def escape_control_characters(text: object, keep: str = "") -> str:
    """Escape the control characters of `text`, except those in `keep`, for a terminal."""
    return _UNPRINTABLE.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], str(text))


@dataclass(frozen=True)
class Table:
    """Rows of text under a header. `rows` is keyed by line number, and its cells by normalized name."""

    path: Path
    header: list[str]
    rows: dict[int, dict[str, str]]

    @property
    def columns(self) -> list[str]:
        return [normalize_column_name(name) for name in self.header]

    def parse_numbers(self, column: str) -> list[float | None]:
        """Parse a column with decimal points or commas, and digit grouping. Blank cells are None."""
        cells = {line: row.get(column, "") for line, row in self.rows.items()}
        # A point or a comma groups digits only if some cell also has the other as its decimal mark.
        marks = {match["mark"] for cell in cells.values() if (match := _GROUPED_DECIMAL.fullmatch(cell))}
        grouping = re.compile(rf"(?<=\d)[\s{marks.pop() if len(marks) == 1 else ''}](?=\d{{3}}(?!\d))")
        cells = {line: cell if cell[:1] == "0" else grouping.sub("", cell) for line, cell in cells.items()}
        is_ambiguous = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}").fullmatch
        comma_is_decimal = any("," in cell and not is_ambiguous(cell) for cell in cells.values())
        values: list[float | None] = []
        for line, cell in cells.items():
            if is_ambiguous(cell) and not comma_is_decimal:
                raise self.build_error(
                    line,
                    f"{column} {cell!r} is ambiguous: the comma may separate thousands. Use a decimal point.",
                )
            try:
                values.append(float(cell.replace(",", ".").replace("−", "-")) if cell else None)
            except ValueError:
                raise self.build_error(line, f"{column} is {cell!r}, which is not a plain number.") from None
        return values

    def build_error(self, line: int, message: str) -> LidframeError:
        return LidframeError(f"{self.path}, line {line}: {message}")


def normalize_column_name(name: str) -> str:
    return normalize_label(name).casefold()


def read_table(path: str | os.PathLike[str], any_of: Collection[str], *, notes: bool = False) -> Table:
    """Read a TSV or CSV file, as a person or a spreadsheet saved it.

    Args:
        path: The file.
        any_of: Column names, in lower case. The header is the first line that has one of them.
        notes: Ignore cells beyond the last column. Otherwise they are refused, as a stray separator.

    Returns:
        The table. `rows` maps each line's number to its cells, by their columns' names in lower case.
    """
    path = Path(path)
    lines = read_text(path).split("\n")
    start, separator = _find_header(path, lines, any_of)
    records = _parse_records(path, lines, start, separator)
    table = Table(path, next(records)[1], {})
    columns = table.columns
    for name in columns:
        if name and columns.count(name) > 1:
            raise table.build_error(start + 1, f"the column {name!r} appears twice. Remove one.")
    for line, cells in records:
        if any(cells[len(columns) :]) and not notes:
            raise table.build_error(
                line, f"more cells than the header has. Quote any that contains {separator!r}."
            )
        if any(cells) and cells != table.header:
            table.rows[line] = dict(zip(columns, cells + [""] * len(columns), strict=False))
    return table


def _find_header(path: Path, lines: list[str], any_of: Collection[str]) -> tuple[int, str]:
    for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for separator in _SEPARATORS:
            if any(normalize_column_name(cell).strip('"') in any_of for cell in line.split(separator)):
                return index, separator
    raise NoHeaderError(
        f"{path} has no header with a column called {' or '.join(any_of)}. "
        "Name the columns in the first line, and separate them with tabs or commas."
    )


def _parse_records(
    path: Path, lines: list[str], index: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each record, from the header at `index` on."""
    csv.field_size_limit(2**31 - 1)  # the timeline of a long recording is one cell
    column_count = lines[index].count(separator) + 1
    while index < len(lines):
        try:
            cells, line_count = _parse_record(lines, index, separator, column_count)
        except csv.Error as error:
            raise LidframeError(f"{path}, line {index + 1}: {error}. Check the quotation marks.") from None
        yield index + 1, [unescape_cell(cell.strip()) for cell in cells]
        index += line_count


def _parse_record(lines: list[str], index: int, separator: str, column_count: int) -> tuple[list[str], int]:
    """Return the cells and the line count of one record.

    TSV is written both with and without quoting, so there a quotation mark that delimits no cell is text.
    """
    unparsed = lines[index].split(separator)
    if '"' not in lines[index]:
        return unparsed, 1
    remaining_lines = (lines[i].rstrip(" ") + "\n" for i in range(index, len(lines)))
    reader = csv.reader(remaining_lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        if separator != "\t":
            raise
    else:
        if not (separator == "\t" and len(unparsed) == column_count and "\t" in "".join(cells)):
            if any("\n" in cell and "\t" in cell for cell in cells):
                raise csv.Error("a quoted cell extends into the next row")
            return cells, reader.line_num
    return [m[1].replace('""', '"') if (m := _QUOTED_CELL.fullmatch(cell)) else cell for cell in unparsed], 1


def format_rows(rows: Iterable[Sequence[object]]) -> str:
    """Format TSV lines that `read_table` reads back, and in which a spreadsheet evaluates no formula."""
    return "".join(join_cells(map(escape_cell, row)) for row in rows)


def join_cells(cells: Iterable[object]) -> str:
    """Format one TSV line. With csv's default terminator, a cell that contains CR or LF is quoted."""
    csv.writer(line := io.StringIO(), delimiter="\t").writerow(cells)
    return line.getvalue()[:-2] + "\n"


def escape_cell(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(cell, str | os.PathLike):
        return cell
    text = str(cell)
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
