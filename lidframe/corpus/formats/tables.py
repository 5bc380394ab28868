"""A corpus as a TSV or CSV table, and a plain list of files."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from lidframe.audio.limits import Channel
from lidframe.corpus.formats.columns import FILE_COLUMNS, Columns
from lidframe.corpus.formats.shards import SampleIndex
from lidframe.corpus.utterance import Utterance
from lidframe.errors import LidframeError
from lidframe.storage.text import NoHeaderError, Table, normalize_label, read_table, read_text

_CHANNELS: dict[str, Channel] = {
    "": None,
    "mix": "mix",
    "a": 0,
    "b": 1,
    "left": 0,
    "right": 1,
    "l": 0,
    "r": 1,
}


def read_utterances(path: Path) -> Iterator[Utterance]:
    try:
        table = read_table(path, ["path", "phones"])
    except NoHeaderError:
        with suppress(NoHeaderError):  # tried second, since a title line may contain the word `audio`
            return build_utterances(Columns.from_table(read_table(path, FILE_COLUMNS)))
        raise
    return build_utterances(Columns.from_table(table))


def build_utterances(columns: Columns, *, search_working_directory: bool = False) -> Iterator[Utterance]:
    """Yield one utterance per row. Paths are relative to the table."""
    table = columns.table
    sample_index = SampleIndex()
    resolve_file = partial(
        resolve_path, directory=table.path.parent, search_working_directory=search_working_directory
    )
    has_phones = any(row.get("phones") for _, row in columns.iterate_rows())
    times = zip(*map(columns.parse_seconds, ["start", "end", "duration"]), strict=True)
    rows = zip(columns.iterate_rows(), times, iterate_cells(table), strict=True)
    for (line_number, row), (start, end, duration), cells in rows:
        file = row.get("path", "")
        if not file and not has_phones:
            raise table.build_error(line_number, "the path is blank. Fill it in, or delete the row.")
        is_segment = start or end or (start is not None and duration)
        if duration and duration != -1:
            end = round((start or 0) + duration, 9)
        name = file + (f"@{start or 0:g}-{end or ''}" if is_segment else "")
        name += "".join(
            f"{delimiter}{row[key]}" for delimiter, key in [("#", "channel"), ("~", "track")] if row.get(key)
        )
        try:
            yield Utterance(
                row.get("utt") or (name if file else f"line-{line_number}"),
                *extract_labels(row),
                audio=(sample_index.find_sample(file, resolve_file) or resolve_file(file)) if file else None,
                start=start or 0.0,
                end=None if end == -1 else end,
                channel=parse_channel(row.get("channel", "")),
                track=_parse_index("track", row["track"], "") if row.get("track") else None,
                tokens=row["phones"].split() if has_phones else None,
                cells=cells,
            )
        except LidframeError as error:
            raise table.build_error(line_number, str(error)) from None


def iterate_cells(table: Table) -> Iterator[dict[str, str]]:
    """Yield each row's cells, by the names as the header spells them."""
    columns = dict(zip(table.header, table.columns, strict=True))
    for row in table.rows.values():
        yield {name: row[column] for name, column in columns.items()}


def read_file_list(path: Path) -> list[Utterance]:
    """Read one path per line, relative to the list or else to the working directory, as from `find`."""
    lines = dict.fromkeys(line.strip().strip('"') for line in read_text(path).split("\n"))
    files = {line: resolve_path(line, path.parent, search_working_directory=True) for line in lines if line}
    return [Utterance(line, audio=file) for line, file in files.items() if line[0] != "#" or file.exists()]


def extract_labels(row: Mapping[str, object]) -> tuple[str, str, str]:
    return (
        normalize_label(row.get("language")),
        normalize_label(row.get("speaker")),
        normalize_label(row.get("domain")),
    )


def resolve_path(file: str, directory: Path, search_working_directory: bool = False) -> Path:
    """Resolve `file` against `directory`, accepting ~/ and the backslashes of Windows."""
    path = directory / Path(file).expanduser() if file.startswith("~/") else directory / file
    if "\\" in file and not path.exists():
        path = directory / file.replace("\\", "/")
    return Path(file) if search_working_directory and not path.exists() and Path(file).exists() else path


def parse_channel(text: str) -> Channel:
    return _CHANNELS[text.lower()] if text.lower() in _CHANNELS else _parse_index("channel", text, ", A, B")


def _parse_index(name: str, text: str, alternatives: str) -> int:
    number = text.removesuffix(".0")
    if not number.isdecimal():
        raise LidframeError(
            f"the {name} is {text!r}; it should be a number counted from 0{alternatives} or blank."
        )
    return int(number)
