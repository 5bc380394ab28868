"""A corpus as a table that has all its own columns, and that is read the same from any directory."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from lidframe.audio.shards import ShardSample
from lidframe.audio.sources import get_file_path, make_absolute
from lidframe.corpus.formats import parquet, webdataset
from lidframe.corpus.formats.columns import Columns
from lidframe.corpus.formats.tables import build_utterances
from lidframe.corpus.utterance import Utterance
from lidframe.errors import LidframeError
from lidframe.storage.text import Table, normalize_column_name, normalize_label

#: The attribute of `Utterance` that each standard column holds.
_ATTRIBUTES = {"utt": "id", "phones": "tokens"} | {
    name: name for name in ["language", "speaker", "domain", "start", "end", "channel", "track"]
}
#: The names that other formats prescribe for the language.
_LANGUAGE_COLUMNS = ["language", "lang", "locale", "label"]


class CorpusTable:
    """The utterances' own cells, an absolute `path`, and the standard columns that these don't supply.

    Attributes:
        columns: The cells of each column, by its normalized name.
        header: The spelling of each normalized name.
        language_columns: The columns that hold the label.
    """

    def __init__(self, utterances: Sequence[Utterance]) -> None:
        self._utterances = utterances
        self.columns: dict[str, list[str]] = {}
        self.header: dict[str, str] = {}
        self._add_own_columns()
        paths = [format_path(utterance) for utterance in utterances]
        own_paths = zip(self.columns.get("path", paths), paths, strict=True)
        if all(PureWindowsPath(own_path).name in path for own_path, path in own_paths if own_path != path):
            self.columns.pop("path", None)  # the same files, so there is nothing to keep
        if any(paths) or "path" in self.header:
            self.set_column("path", paths)
        mapping = self._add_standard_columns()
        labels = [utterance.language for utterance in utterances]
        self.language_columns = [
            name
            for name in self.header
            if name in (mapping.get("language"), *_LANGUAGE_COLUMNS)
            and list(map(normalize_label, self.columns[name])) == labels
        ]

    def set_column(self, name: str, cells: list[str]) -> None:
        """A column with this name and other cells is kept as `original_NAME`."""
        if self.columns.get(name, cells) != cells:
            self.set_column(f"original_{name}", self.columns[name])
        self.columns[name] = cells
        self.header.setdefault(name, name)

    def format_standard_column(self, name: str) -> list[str]:
        if name == "path":
            return list(map(format_path, self._utterances))
        if name == "phones":
            return [" ".join(utterance.tokens or ()) for utterance in self._utterances]
        values = (getattr(utterance, _ATTRIBUTES[name]) for utterance in self._utterances)
        return ["" if value is None or (name == "start" and not value) else str(value) for value in values]

    def _add_own_columns(self) -> None:
        rows = _collect_own_cells(self._utterances)
        for name in dict.fromkeys(name for row in rows for name in row):
            self.header.setdefault(key := normalize_column_name(name), name)
            column = self.columns.setdefault(key, [""] * len(self._utterances))
            for index, row in enumerate(rows):
                cell = row.get(name, column[index])
                # `read_table` takes a cell with both a line break and a tab for an unclosed quotation.
                column[index] = cell.replace("\t", " ") if "\n" in cell else cell

    def _add_standard_columns(self) -> dict[str, str]:
        """Read the table back, and add the columns whose values it lacks. Return its columns by field."""
        cells = dict(self.columns)
        if "path" in cells:
            cells["path"] = ["audio"] * len(self._utterances)  # a real path would make it list the shards
        rows = (dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True))
        try:
            columns = Columns.from_table(Table(Path(), list(self.header.values()), dict(enumerate(rows))))
            pairs = list(zip(self._utterances, build_utterances(columns), strict=False))
        except LidframeError:  # an ambiguous column, such as `label`, is ignored beside the standard ones
            mapping, missing = dict[str, str](), set(_ATTRIBUTES)
        else:
            mapping = columns.mapping
            missing = {
                name
                for name, attribute in _ATTRIBUTES.items()
                if not pairs or any(getattr(a, attribute) != getattr(b, attribute) for a, b in pairs)
            }
        if "start" in missing:
            missing.add("end")  # a `duration` would count from the new start
        for name in _ATTRIBUTES:
            if name in missing:
                self.set_column(name, self.format_standard_column(name))
        return {name: column for name, column in mapping.items() if name not in missing}


def get_content_path(utterance: Utterance) -> Path | None:
    """The file that a table names for the utterance: its audio, its shard, or the corpus that defines it."""
    path = _get_referenced_corpus(utterance) or get_file_path(utterance.audio)
    return path and path.absolute()


def format_path(utterance: Utterance) -> str:
    """The utterance's `path` cell, which is blank for a transcript and for data in memory."""
    source = _get_referenced_corpus(utterance) or (get_file_path(utterance.audio) and utterance.audio)
    return str(make_absolute(source)) if source else ""


def _collect_own_cells(utterances: Sequence[Utterance]) -> list[Mapping[str, str]]:
    """A shard's utterances have no `cells`, to save memory, so its metadata is read here."""
    samples = {u: u.audio for u in utterances if u.cells is None and isinstance(u.audio, ShardSample)}
    shards = {path: _read_shard_metadata(path) for path in {sample.path for sample in samples.values()}}
    metadata = {u: shards[sample.path].get(sample.row, {}) for u, sample in samples.items()}
    return [utterance.cells or metadata.get(utterance, {}) for utterance in utterances]


def _read_shard_metadata(path: Path) -> dict[int | None, dict[str, str]]:
    """The cells of each sample, by `ShardSample.row`."""

    def format_cells(values: dict[str, Any]) -> dict[str, str]:
        return {name: str(value) for name, value in values.items() if not isinstance(value, bytes | None)}

    rows: dict[int | None, dict[str, str]] = {}
    with suppress(LidframeError):  # reading the corpus has reported the damage
        if path.suffix.lower() == ".parquet":
            return {number - 1: format_cells(values) for number, values in parquet.read_items(path).items()}
        for sample, values in webdataset.read_samples(path):
            rows[sample.row] = format_cells(values)
    return rows


def _get_referenced_corpus(utterance: Utterance) -> Path | None:
    return None if isinstance(utterance.audio, Path) else utterance.corpus_path
