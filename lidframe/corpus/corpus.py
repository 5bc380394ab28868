"""A corpus is a sequence of utterances."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lidframe.audio.decode import decode
from lidframe.audio.shards import ShardSample
from lidframe.audio.sources import make_absolute
from lidframe.corpus.discovery import SkippedPaths, SkipReason, warn_about_skipped
from lidframe.corpus.formats.reading import read_utterances
from lidframe.corpus.formats.shards import expand_shard_pattern, read_shards
from lidframe.corpus.languages import match_language
from lidframe.corpus.utterance import TARGET, DataKind, Utterance, group_by_recording
from lidframe.corpus.values import convert_audio_value
from lidframe.errors import AudioError, LidframeError, format_list
from lidframe.storage.archive import is_sparse
from lidframe.storage.files import write_output
from lidframe.storage.text import format_rows, normalize_label

#: A corpus's file or directory; or its shards, as a list or a pattern.
type CorpusPath = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Corpus:
    """A sequence of utterances.

    Args:
        utterances: Utterances with distinct ids.
        name: Its name in results and messages.
    """

    def __init__(self, utterances: Iterable[Utterance], name: str = "data") -> None:
        self.utterances = list(utterances)
        self.name = name
        #: The paths that `read` skipped, by reason.
        self.skipped: SkippedPaths = defaultdict(list)
        repeated = [id_ for id_, count in Counter(u.id for u in self.utterances).items() if count > 1]
        if repeated:
            raise LidframeError(
                f"{name}: each utterance needs its own id, but these repeat: {format_list(repeated)}."
            )

    @classmethod
    def read(cls, path: CorpusPath, *, allow_commands: bool = False, transcripts: bool = False) -> Corpus:
        """Read a table, a Kaldi data directory, a directory per language, or another format in docs/data.md.

        Args:
            path: The file or directory. Of a directory with splits, the training split is read.
                Several shards are a list, or a pattern such as `data/test-*.parquet` or `{000..099}.tar`.
            allow_commands: Run the commands in `wav.scp` or a Lhotse manifest.
            transcripts: Read a Kaldi directory's `text`, as phones, instead of its audio.

        Returns:
            The corpus, named after `path`. No audio is decoded. Skipped files get a `LidframeWarning`.
        """
        named_paths = [Path(path)] if isinstance(path, str | os.PathLike) else list(map(Path, path))
        if not named_paths:
            raise LidframeError("the list of shards is empty.")
        paths = [expanded for named_path in named_paths for expanded in expand_shard_pattern(named_path)]
        if missing := [each for each in paths if not each.exists()]:
            raise LidframeError(f"{format_list(missing, 3)}: no such file or directory. Check the path.")
        skipped: SkippedPaths = defaultdict(list)
        if len(paths) == 1:
            utterances = read_utterances(paths[0], allow_commands, transcripts, skipped)
        else:
            utterances = read_shards(paths, skipped)
        corpus = cls(utterances, _name_corpus(paths))
        corpus.skipped = skipped
        warn_about_skipped(skipped)
        if not len(corpus):
            raise LidframeError(
                f"{format_list(named_paths, 3)} contains no utterances. "
                + next(iter(skipped.get(SkipReason.DAMAGED, [])), "docs/data.md lists the corpus formats.")
            )
        return corpus

    @classmethod
    def from_lists(
        cls,
        data: Any,
        languages: Sequence[Any] | None = None,
        *,
        speakers: Sequence[Any] | None = None,
        domains: Sequence[Any] | None = None,
        sample_rate: int | None = None,
        kind: DataKind = "audio",
    ) -> Corpus:
        """Build a corpus from lists.

        Args:
            data: Audio in any form that `Pipeline.identify` takes; lists of tokens; or the rows of a matrix.
            languages, speakers, domains: One label for each item of `data`.
            sample_rate: The rate of arrays of samples, in hertz.
            kind: Which of those three kinds `data` contains.

        Returns:
            The corpus, whose ids count from 0.
        """
        items = list(data.toarray() if is_sparse(data) else data)
        columns = {"language": languages, "speaker": speakers, "domain": domains}
        label_columns = {name: list(column) for name, column in columns.items() if column is not None}
        for name, column in label_columns.items():
            if len(column) != len(items):
                raise LidframeError(f"there are {len(items)} utterances, but {len(column)} {name} labels.")
        return cls(
            Utterance(
                str(index),
                **{name: normalize_label(column[index]) for name, column in label_columns.items()},  # type: ignore[arg-type]
                **_build_content(item, kind, sample_rate),
            )
            for index, item in enumerate(items)
        )

    def __len__(self) -> int:
        return len(self.utterances)

    def __iter__(self) -> Iterator[Utterance]:
        return iter(self.utterances)

    def __getitem__(self, index: int) -> Utterance:
        return self.utterances[index]

    @property
    def languages(self) -> list[str]:
        """The distinct language labels, sorted."""
        return sorted({u.language for u in self} - {""})

    @property
    def kinds(self) -> list[DataKind]:
        """The kinds of data that every utterance has, the most processed first."""
        distinct_kinds = {tuple(u.kinds) for u in self}
        return [
            kind for kind in next(iter(distinct_kinds), ()) if all(kind in kinds for kinds in distinct_kinds)
        ]

    def group_by_recording(self) -> list[list[int]]:
        """Return the indices of each recording's utterances."""
        return group_by_recording(self.utterances)

    def filter_utterances(self, keep: Callable[[Utterance], bool]) -> Corpus:
        """Return a corpus of the utterances for which `keep` is true."""
        return Corpus(filter(keep, self), self.name)

    def with_languages(self, languages: Iterable[str]) -> Corpus:
        """Return the utterances in `languages` (labels, codes or names), and the unlabelled ones."""
        known = self.languages
        selected = {match_language(language, known) for language in languages}
        return self.filter_utterances(lambda u: u.language in selected or not u.language)

    def with_target(self, domain: str) -> Corpus:
        """Return a copy in which `domain`, in any letter case, is renamed to `TARGET`."""

        def rename_domain(u: Utterance) -> Utterance:
            if u.domain.casefold() == domain.casefold():
                return replace(u, domain=TARGET)
            return replace(u, domain=f"not {TARGET}") if u.domain.casefold() == TARGET else u

        return Corpus(map(rename_domain, self), self.name)

    def truncate_utterances(self, seconds: float) -> Corpus:
        """Return a corpus of the first `seconds` of each utterance."""
        if "audio" not in self.kinds or not 0 < seconds < math.inf:
            raise LidframeError(
                f"{self.name} can't be cut to {seconds:g} s: that needs audio, and a positive length."
            )
        return Corpus((replace(u, limit=seconds, tokens=None) for u in self), f"{self.name}@{seconds:g}s")

    def split_into_segments(self, seconds: float) -> Corpus:
        """Return a corpus of consecutive segments, each `seconds` long. A shorter last one is kept."""
        return Corpus((part for u in self for part in _split_utterance(u, seconds)), self.name)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a table with absolute paths. A file at `path` from any other source is kept as a backup."""
        if not all(isinstance(u.audio, Path | ShardSample) for u in self):
            raise LidframeError("only a corpus of audio files or shards can be written as a table.")
        fields = ["language", "speaker", "domain", "start", "end", "channel", "track"]
        rows = (
            [u.id, str(make_absolute(u.audio)), *(getattr(u, name) for name in fields)]
            for u in self
            if u.audio
        )
        write_output(Path(path), format_rows([["utt", "path", *fields], *rows]), "Corpus.write")


def read_corpus(data: Corpus | CorpusPath, **options: bool) -> Corpus:
    """Return `data` if it is a corpus already, and otherwise `Corpus.read(data, **options)`."""
    return data if isinstance(data, Corpus) else Corpus.read(data, **options)


def _name_corpus(paths: list[Path]) -> str:
    """Several shards are named by the name that they share, less its numbering, or by their directory."""
    if len(paths) == 1:
        return paths[0].resolve().name if paths[0].is_dir() else Path(paths[0].name.removesuffix(".gz")).stem
    stems = {re.sub(r"[-_\d]*(-of-\d+.*)?$", "", path.name.partition(".")[0]) for path in paths}
    return (len(stems) == 1 and stems.pop()) or paths[0].resolve().parent.name


def _build_content(item: Any, kind: DataKind, sample_rate: int | None) -> dict[str, Any]:
    if kind == "tokens":
        if isinstance(item, os.PathLike) or (isinstance(item, str) and os.path.isfile(item)):  # noqa: PTH113 (accepts any text)
            raise LidframeError(f"this pipeline starts from transcripts, not from audio such as {item}.")
        return {"tokens": item.split() if isinstance(item, str) else list(item)}
    if kind == "vectors":
        if isinstance(item, str | os.PathLike):
            raise LidframeError(f"this pipeline starts from vectors, not from audio such as {item}.")
        return {"vector": np.asarray(item)}
    return {"audio": convert_audio_value(item, sample_rate)}


def _split_utterance(utterance: Utterance, seconds: float) -> list[Utterance]:
    if utterance.audio is None:
        return [utterance]
    try:
        end = utterance.end or max(block.end for block in decode(utterance.audio, utterance.track))
    except AudioError:
        return [utterance]  # reported where the audio is decoded
    starts = np.arange(utterance.start, end - 1e-3, seconds).tolist()
    if len(starts) < 2:
        return [replace(utterance, end=end)] if starts else [utterance]
    return [
        replace(utterance, id=f"{utterance.id}-{index:04d}", start=start, end=min(start + seconds, end))
        for index, start in enumerate(starts)
    ]
