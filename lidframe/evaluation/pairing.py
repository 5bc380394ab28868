"""Making systems with different languages comparable on one key."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lidframe.errors import format_list
from lidframe.evaluation.metrics import Trials


def pair_trials(systems: Mapping[str, Trials]) -> tuple[dict[str, Trials], list[str]]:
    """Give all `systems`, which share a corpus, the same in-set utterances. Also returns caveats.

    A language of the key is in the set if any system has it. The others are always wrong on it.
    """
    key_languages = set(next(iter(systems.values())).corpus.languages)
    in_set = key_languages & {language for trials in systems.values() for language in trials.languages}
    paired, caveats = dict(systems), []
    if out_of_set := sorted(key_languages - in_set):
        caveats.append(
            f"There are no scores for {format_list(out_of_set, 12)}, which count only as out-of-set trials."
        )
    for name, trials in systems.items():
        if missing := sorted(in_set.difference(trials.languages)):
            paired[name] = _add_losing_languages(trials, missing)
            caveats.append(
                f"{name} has no scores for {format_list(missing, 12)}, so those utterances count as errors, "
                "and its other metrics are undefined."
            )
        predictions = np.array(trials.languages)[trials.scores[~trials.unscored].argmax(axis=1)].tolist()
        if len(systems) > 1 and (outside := [label for label in predictions if label not in key_languages]):
            caveats.append(
                f"{name} gives {len(outside)} utterance(s) a language that the key lacks "
                f"({format_list(sorted(set(outside)))}). To compare systems on the same candidates, "
                "run them with the same --languages."
            )
    return paired, caveats


def _add_losing_languages(trials: Trials, languages: list[str]) -> Trials:
    """The constant row of an unscored utterance stays constant."""
    floor = trials.scores.min(axis=1) - np.ptp(trials.scores, axis=1)
    scores = np.column_stack([trials.scores, *[floor] * len(languages)])
    return replace(trials, languages=[*trials.languages, *languages], scores=scores, has_scores=False)
