"""Precomputed vectors in .npz or .npy files."""

from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from lidframe.corpus.formats.columns import Columns
from lidframe.corpus.formats.tables import extract_labels, iterate_cells
from lidframe.corpus.utterance import Utterance
from lidframe.errors import LidframeError, build_unknown_name_error
from lidframe.storage.text import read_table

_COLUMNS = ["utt", "language", "speaker", "domain"]
#: A row's labels by field, and its `Utterance.cells`.
type _Row = tuple[dict[str, str], dict[str, str] | None]


def read_utterances(path: Path) -> Iterator[Utterance]:
    """Read `vectors` and label arrays from one .npz, or a matrix and the table with the same stem."""
    arrays = _load_arrays(path)
    vectors = arrays.pop("vectors", None)
    if vectors is None or vectors.ndim != 2 or vectors.dtype.kind not in "iuf":
        raise LidframeError(f"{path} should contain a matrix of numbers (in a .npz, called `vectors`).")
    if not (is_finite := np.isfinite(vectors).all(axis=1)).all():
        raise LidframeError(
            f"{path}: row {is_finite.argmin()} contains NaN or infinity. Remove or recompute it."
        )
    rows = _transpose_labels(arrays, path) if arrays else _read_label_table(path, len(vectors))
    if len(rows) != len(vectors):
        raise LidframeError(f"{path} has {len(vectors)} vectors, but labels for {len(rows)}.")
    for index, ((row, cells), vector) in enumerate(zip(rows, vectors, strict=True)):
        utt = row.get("utt") or str(index)
        yield Utterance(utt, *extract_labels(row), vector=vector, cells=cells, corpus_path=path)


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"vectors": loaded}
        with loaded:
            return dict(loaded)
    except ValueError, BadZipFile, EOFError:
        raise LidframeError(
            f"{path} is damaged, or contains Python objects, which aren't loaded. Save labels with dtype=str."
        ) from None


def _transpose_labels(arrays: dict[str, np.ndarray], path: Path) -> list[_Row]:
    for name in arrays:
        if name not in (*_COLUMNS, "shard", "key"):  # `embed` adds these two, for joins
            raise LidframeError(f"{path}: {build_unknown_name_error('array', name, ['vectors', *_COLUMNS])}")
    columns = [array.astype(str).ravel().tolist() for array in arrays.values()]
    if len(set(map(len, columns))) > 1:
        raise LidframeError(f"{path}: the arrays of labels differ in length.")
    return [(dict(zip(arrays, cells, strict=True)), None) for cells in zip(*columns, strict=True)]


def _read_label_table(path: Path, row_count: int) -> list[_Row]:
    for suffix in (".tsv", ".csv"):
        if path.with_suffix(suffix).exists():
            table = read_table(path.with_suffix(suffix), _COLUMNS)
            labels = (row for _, row in Columns.from_table(table).iterate_rows())
            return list(zip(labels, iterate_cells(table), strict=True))
    return [({}, None)] * row_count
