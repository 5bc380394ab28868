"""The identification error rate of timelines: language confusion, missed speech and false alarms."""

import math
import os
import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lidframe.corpus.segment import Segment
from lidframe.errors import LidframeError, format_list
from lidframe.evaluation.rttm import Timelines, read_rttm
from lidframe.evaluation.spelling import match_labels

_ERROR_TYPES = ["confusion", "missed", "false_alarm"]
#: The conventions for naming channels, each from the first channel on.
_CHANNEL_CONVENTIONS = [
    [str(number) for number in range(1, 65)],
    [str(number) for number in range(64)],
    ["l", "r"],
    ["left", "right"],
    list(string.ascii_lowercase),
]
#: Seconds of "speech", and of each error type.
_Durations = dict[str, float]


def evaluate_timelines(
    hypothesis: str | os.PathLike[str], reference: str | os.PathLike[str], *, collar: float = 0.0
) -> dict[str, Any]:
    """The identification error rate of one RTTM file against another.

    Args:
        hypothesis: A system's output, as `identify --rttm` writes it.
        reference: The ground truth. Where its segments overlap, each counts.
        collar: Seconds left unscored at each boundary of the reference, half on either side.

    Returns:
        `speech`, the seconds scored; `confusion`, `missed` and `false_alarm`, in seconds; and `error`,
        their sum over `speech`. `recordings` has the same for each recording, and `caveats` lists warnings.
    """
    if not 0 <= collar < math.inf:
        raise LidframeError(f"the collar is {collar:g}; it should be 0 or more seconds.")
    predicted, expected = read_rttm(Path(hypothesis)), read_rttm(Path(reference))
    if not expected:
        raise LidframeError(f"{reference} has no SPEAKER or LANGUAGE lines to score against.")
    if predicted and predicted.keys().isdisjoint(expected):
        raise LidframeError(
            f"no recording in {hypothesis} (such as {next(iter(predicted))}) is in {reference} "
            f"(such as {next(iter(expected))}). Give them the same names."
        )
    label_map, caveats = match_labels(_get_languages(predicted), _get_languages(expected))
    for channels in predicted.values():
        for segments in channels.values():
            segments[:] = [
                replace(segment, language=label_map[segment.language or ""]) for segment in segments
            ]
    if missing := sorted(expected.keys() - predicted.keys()):
        caveats.append(f"{hypothesis} lacks {format_list(missing)}, whose speech counts as missed.")
    if extra := sorted(predicted.keys() - expected.keys()):
        caveats.append(f"{reference} lacks {format_list(extra)}, whose speech counts as false alarms.")
    channel_maps = _match_channels(_get_channels(predicted), _get_channels(expected), caveats)
    recordings = {}
    for name in [*expected, *extra]:
        pairs: dict[str, tuple[list[Segment], list[Segment]]] = defaultdict(lambda: ([], []))
        for index, timelines in enumerate([predicted, expected]):
            for channel, segments in timelines.get(name, {}).items():
                pairs[channel_maps[index][channel]][index].extend(segments)
        recordings[name] = _sum_durations(
            [durations for pair in pairs.values() for durations in _score_intervals(*pair, collar)]
        )
    return _sum_durations(list(recordings.values())) | {"recordings": recordings, "caveats": caveats}


def _get_languages(timelines: Timelines) -> set[str]:
    return {
        segment.language or ""
        for channels in timelines.values()
        for segments in channels.values()
        for segment in segments
    }


def _get_channels(timelines: Timelines) -> list[str]:
    return sorted({channel for channels in timelines.values() for channel in channels})


def _match_channels(predicted: list[str], expected: list[str], caveats: list[str]) -> list[dict[str, str]]:
    """For the hypothesis and the reference, a map from channel names to the keys that are scored together."""
    description = (
        f"The hypothesis has the channels {format_list(predicted)}, and the reference {format_list(expected)}"
    )
    if min(len(predicted), len(expected)) < 2:
        if predicted and len(predicted) != len(expected):
            caveats.append(f"{description}, so each recording's channels are scored together.")
        return [dict.fromkeys(names, "") for names in (predicted, expected)]
    channel_maps = [_number_channels(names) for names in (predicted, expected)]
    if all(channel_maps):
        return channel_maps
    if set(predicted) <= set(expected) or set(expected) <= set(predicted):
        return [{name: name for name in names} for names in (predicted, expected)]
    raise LidframeError(f"{description}. Name them alike, or as 1 and 2, 0 and 1, A and B, or L and R.")


def _number_channels(names: list[str]) -> dict[str, str]:
    """Each channel's index in the first convention that has all of `names`. Empty if there is none."""
    for convention in _CHANNEL_CONVENTIONS:
        if all(name.lower() in convention for name in names):
            return {name: str(convention.index(name.lower())) for name in names}
    return {}


def _score_intervals(
    predicted: list[Segment], expected: list[Segment], collar: float
) -> Iterator[_Durations]:
    """The durations between each boundary and the next, by a sweep over the boundaries."""
    expected = [segment for segment in expected if segment.duration > 0]
    boundaries = [time for segment in expected for time in (segment.start, segment.end)]
    layers = {
        "predicted": predicted,
        "expected": expected,
        "collar": [Segment(time - collar / 2, time + collar / 2, None) for time in boundaries if collar],
    }
    events = [
        (time, change, layer, segment.language or "")
        for layer, segments in layers.items()
        for segment in segments
        for time, change in ((segment.start, 1), (segment.end, -1))
    ]
    active: dict[str, Counter[str]] = {layer: Counter() for layer in layers}
    previous_time = 0.0
    for time, change, layer, language in sorted(events):
        if time > previous_time and not active["collar"].total():
            predicted_count, expected_count = active["predicted"].total(), active["expected"].total()
            paired_count = min(predicted_count, expected_count)
            counts = {
                "speech": expected_count,
                "confusion": paired_count - (active["predicted"] & active["expected"]).total(),
                "missed": expected_count - paired_count,
                "false_alarm": predicted_count - paired_count,
            }
            yield {key: count * (time - previous_time) for key, count in counts.items()}
        active[layer][language] += change
        previous_time = time


def _sum_durations(parts: Sequence[_Durations]) -> _Durations:
    """The totals, and their error rate."""
    totals = {key: round(math.fsum(part[key] for part in parts), 9) for key in ["speech", *_ERROR_TYPES]}
    error_seconds = sum(totals[key] for key in _ERROR_TYPES)
    error_rate = error_seconds / totals["speech"] if totals["speech"] else float(error_seconds > 0)
    return {"error": error_rate, **totals}
