"""Table rows whose `path` is another corpus, for content that has no file of its own, such as a vector."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from lidframe.audio.windows import Span
from lidframe.corpus.formats import kaldi, manifests
from lidframe.corpus.utterance import Utterance
from lidframe.errors import LidframeError

_SUFFIXES = (".npy", ".npz", *kaldi.SUFFIXES, *manifests.SUFFIXES)


def resolve_references(
    rows: Iterable[Utterance], read_corpus: Callable[[Path], Iterable[Utterance]]
) -> Iterator[Utterance]:
    """Give each such row the content of the utterance with its id, and its span if the row has none."""

    @cache
    def index_corpus(path: Path) -> dict[str, Utterance]:
        if not path.is_file():
            raise LidframeError(f"{path}: no such file. Check the table's `path` column.")
        return {utterance.id: utterance for utterance in read_corpus(path)}

    for row in rows:
        if not isinstance(path := row.audio, Path) or not path.name.lower().endswith(_SUFFIXES):
            yield row
            continue
        if (source := index_corpus(path).get(row.id)) is None:
            raise LidframeError(f"{path} has no utterance {row.id!r}. Check the table's `utt` column.")
        span = source.span if row.span == Span() else row.span
        yield replace(row, audio=source.audio, vector=source.vector, corpus_path=path, **span._asdict())
