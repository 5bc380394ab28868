"""Checks of a corpus that read no audio."""

from collections import defaultdict

from lidframe.audio.sources import get_file_path
from lidframe.corpus.corpus import Corpus
from lidframe.errors import LidframeError, format_list


def find_case_collisions(labels: set[str]) -> list[str]:
    """Return the groups of labels that differ only in letter case, formatted as "en and EN"."""
    groups = defaultdict(list)
    for name in sorted(labels):
        groups[name.casefold()].append(name)
    return [" and ".join(names) for names in groups.values() if len(names) > 1]


def require_files(corpus: Corpus) -> None:
    sources = dict.fromkeys(get_file_path(u.audio) for u in corpus)
    if missing := [path for path in sources if path and not path.exists()]:
        raise LidframeError(
            f"{corpus.name}: {len(missing)} missing file(s): {format_list(missing, 3)}. A table's paths are "
            "relative to the table, and a Kaldi directory's to the working directory."
        )


def require_trainable(corpus: Corpus) -> None:
    if len(corpus.languages) < 2:
        description = (
            f"only one language, {corpus.languages[0]}" if corpus.languages else "no language labels"
        )
        raise LidframeError(
            f"{corpus.name} has {description}. Training needs at least two languages, named in a table's "
            "`language` column, in utt2lang, or by subdirectories."
        )
    if clashes := find_case_collisions(set(corpus.languages)):
        raise LidframeError(
            f"{corpus.name}: these languages differ only in case: {format_list(clashes)}. Use one spelling."
        )


def require_labelled(corpus: Corpus, known: list[str] | None) -> None:
    """Raise unless every utterance has a language, which must be in `known` unless that is None."""
    if not len(corpus):
        raise LidframeError(f"{corpus.name} has no utterances in the chosen languages.")
    if unlabelled := [u.id for u in corpus if not u.language]:
        raise LidframeError(
            f"{corpus.name}: no language is given for {format_list(unlabelled, 3)}. Label them, or use "
            "`lidframe identify` for unlabelled audio."
        )
    if known is not None and (unseen := sorted(set(corpus.languages).difference(known))):
        raise LidframeError(
            f"{corpus.name} has languages that the training data lack: {format_list(unseen, 12)}. Add them "
            f"to the training data, which have {format_list(known, 12)}; or pass --languages or --open-set."
        )
