"""JSON manifests. The flat manifests of NeMo and Hugging Face are read as tables."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lidframe.corpus.formats import tables
from lidframe.corpus.formats.columns import FILE_COLUMNS, Columns
from lidframe.corpus.utterance import Utterance
from lidframe.errors import LidframeError
from lidframe.storage.text import Table, normalize_column_name, read_text

SUFFIXES = (".jsonl", ".jsonl.gz", ".json", ".json.gz")
Item = dict[str, Any]
_WHITESPACE = re.compile(r"\s*")


def is_manifest(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and not path.is_dir()


def read_items(path: Path) -> dict[int, Item]:
    """Read JSON Lines or a JSON array. Keys are line numbers, incremented where items share a line."""
    items: dict[int, Any] = {}
    try:
        is_compressed = path.suffix.lower() == ".gz"
        text = gzip.decompress(path.read_bytes()).decode("utf-8-sig") if is_compressed else read_text(path)
        decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
        while (next_start := _WHITESPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            line, start = line + text.count("\n", start, next_start), next_start
            value, end = decoder.raw_decode(text, start)
            for item in value if isinstance(value, list) else [value]:
                items[max(line, next(reversed(items), 0) + 1)] = item
    except LidframeError:
        raise
    except (ValueError, OSError, EOFError, RecursionError, zlib.error) as error:
        raise LidframeError(f"{path} can't be read as JSON: {error}.") from None
    if not all(isinstance(item, dict) for item in items.values()):
        raise LidframeError(f"{path} should contain one JSON object for each utterance.")
    return items


def convert_to_table(path: Path, items: dict[int, Item]) -> Table:
    rows = {
        line: {normalize_column_name(key): value for key, value in item.items()}
        for line, item in items.items()
    }
    keys = dict.fromkeys(key for item in items.values() for key in item)
    header = {normalize_column_name(key): key for key in keys}
    cells = {line: {key: _format_cell(row.get(key)) for key in header} for line, row in rows.items()}
    return Table(path, list(header.values()), cells)


def find_file_column(table: Table) -> str | None:
    """Hugging Face also accepts any name that ends in `_file_name`."""
    candidates = ["path", *FILE_COLUMNS, *(name for name in table.columns if name.endswith("_file_name"))]
    return next((name for name in candidates if name in table.columns), None)


def read_utterances(table: Table) -> Iterator[Utterance]:
    """Both toolkits call the target column `label`. NeMo also searches the working directory."""
    language_columns = [name for name in ("language", "lang", "locale", "label") if name in table.columns]
    fixed_columns = {"path": find_file_column(table) or "path"} | (
        {"language": language_columns[0]} if language_columns else {}
    )
    if "audio_filepath" in table.columns and "channel_selector" in table.columns:
        fixed_columns["channel"] = "channel_selector"
    return tables.build_utterances(Columns.from_table(table, fixed_columns), search_working_directory=True)


def _format_cell(value: Any) -> str:
    return "" if value is None else str(value).strip()
