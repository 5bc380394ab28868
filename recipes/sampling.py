"""Shared by the corpus recipes: segmenting recordings, and sampling utterances per language."""

import random
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence

from lidframe import Corpus, LidframeError, Utterance


def cut_segments(corpus: Corpus, seconds: float) -> Corpus:
    """Cut into segments of `seconds`, omitting unreadable files and remainders under two thirds of that."""
    segments = corpus.split_into_segments(seconds)
    for location in {utterance.location for utterance in segments if utterance.end is None}:
        print(f"warning: {location} can't be read, and is left out.", file=sys.stderr)
    return segments.filter_utterances(
        lambda utterance: utterance.end is not None and utterance.end - utterance.start >= seconds * 2 / 3
    )


def sample_splits(
    corpus: Corpus, sizes: Sequence[int], *, by_speaker: bool = True, seed: int = 0
) -> list[Corpus]:
    """Return one corpus for each of `sizes`, with at most that many utterances per language.

    With `by_speaker`, each speaker (or recording, if the speaker is unknown) goes to only one of them.
    """
    rng = random.Random(seed)
    splits: list[list[Utterance]] = [[] for _ in sizes]
    split_of_group: dict[object, int] = {}
    for language in corpus.languages:
        groups = defaultdict(list)
        for utterance in corpus:
            if utterance.language == language:
                groups[(utterance.speaker or utterance.recording) if by_speaker else utterance.id].append(
                    utterance
                )
        candidates: list[list[Utterance]] = [[] for _ in sizes]
        for key, members in rng.sample(list(groups.items()), len(groups)):
            fill_ratios = [
                len(split_candidates) / size for split_candidates, size in zip(candidates, sizes, strict=True)
            ]
            candidates[split_of_group.setdefault(key, fill_ratios.index(min(fill_ratios)))] += members
        for split, split_candidates, size in zip(splits, candidates, sizes, strict=True):
            if not split_candidates:
                raise LidframeError(f"{corpus.name}: {language} has too few speakers for {len(sizes)} parts.")
            if len(split_candidates) < size:
                print(
                    f"warning: {language} has {len(split_candidates)} segments, not {size}.", file=sys.stderr
                )
            split += [
                split_candidates[index]
                for index in sorted(
                    rng.sample(range(len(split_candidates)), min(size, len(split_candidates)))
                )
            ]
    return [Corpus(split, corpus.name) for split in splits]


def run_script(main: Callable[[], None]) -> None:
    try:
        main()
    except LidframeError as error:
        sys.exit(f"error: {error}")
