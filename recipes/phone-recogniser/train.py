"""Train the head of the component `ipa` from a table of recordings and their transcripts."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from g2p import convert_to_phones, split_phones

import lidframe
from lidframe.audio.decode import resample
from lidframe.audio.windows import Window, read_windows
from lidframe_plugins import Attributes, Augment, Ipa, Vad, Whisper
from lidframe_plugins.frontends.phonotactics.ipa import SILENCE, average_frame_pairs, write_head

SAMPLE_RATE = 16000
#: As in the recipe `dfe`.
_PADDING = 0.5
#: A phone that occurs less often than this can't be learnt, and is left out of the transcripts.
_MIN_PHONE_COUNT = 10


class Clip(NamedTuple):
    path: Path
    language: str
    phones: list[str]


def read_clips(path: Path) -> list[Clip]:
    """The table's rows that have phones: their own `ipa`, or what espeak-ng makes of their `text`."""
    table = lidframe.read_table(path, ["path", "language"])
    if not {"text", "ipa"} & set(table.columns):
        raise lidframe.LidframeError(f"{path} needs a column `text`, or `ipa` with a space between phones.")
    clips = []
    for row in table.rows.values():
        phones = (
            split_phones(row["ipa"])
            if row.get("ipa")
            else convert_to_phones(row.get("text", ""), row["language"])
        )
        if phones:
            clips.append(Clip(path.parent / row["path"], row["language"], phones))
    print(f"{len(clips)} of {len(table.rows)} transcripts can be converted to IPA.", flush=True)
    return clips


def encode_clip(clip: Clip, whisper: Whisper, copies: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The frames of the clip's speech and of its augmented copies; none if it has no speech."""
    first, *more = read_windows(clip.path, [lidframe.Utterance("").span])
    if not isinstance(first, Window) or more:
        problem = (
            "it is over 30 s long; cut it into sentences." if isinstance(first, Window) else first.reason
        )
        raise lidframe.LidframeError(f"{clip.path}: {problem}")
    speech = Vad(sample_rate=SAMPLE_RATE).transform_one(resample(first.samples, first.rate, SAMPLE_RATE))
    if not len(speech):
        return []
    augmented = Augment(sample_rate=SAMPLE_RATE, copies=copies, telephone=0.7).augment(speech, rng)
    return whisper.transform_named([speech, *augmented], ["frames"])["frames"]


def compute_edit_distance(first: Sequence[object], second: Sequence[object]) -> int:
    row = list(range(len(second) + 1))
    for item in first:
        above, row = row, [row[0] + 1]
        for index, other in enumerate(second):
            row.append(min(above[index] + (item != other), above[index + 1] + 1, row[index] + 1))
    return row[-1]


def print_phone_errors(ipa: Ipa, clips: Sequence[Clip], frames: Sequence[np.ndarray]) -> None:
    """Print the edits needed for each 100 of the transcripts' phones, manners and places."""
    attributes = Attributes()
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(4))
    for clip, x in zip(clips, frames, strict=True):
        reference, hypothesis = clip.phones, [phone for phone in ipa.transform_one(x) if phone != SILENCE]
        symbols = [
            [phone, *rest]
            for phone, rest in zip(
                reference + hypothesis, attributes.transform_one(reference + hypothesis), strict=True
            )
        ]
        edits = [
            compute_edit_distance(each[: len(reference)], each[len(reference) :])
            for each in zip(*symbols, strict=True)
        ]
        totals[clip.language] += [len(reference), *edits]
    print("| Unseen language | Phones | Phone error, % | Manner | Place |\n" + "|---" * 5 + "|")
    for name, (count, *edits) in [*sorted(totals.items()), ("all", sum(totals.values()))]:
        print(f"| {name} | {count:.0f} |", " | ".join(f"{100 * each / count:.1f}" for each in edits), "|")


def run_training(arguments: argparse.Namespace) -> None:
    lidframe.require_extra("neural", "torch")
    from network import HeadConfig, train_head

    if arguments.output.exists():
        raise lidframe.LidframeError(f"{arguments.output} exists. Choose another name, or move it.")
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    whisper = Whisper(model=arguments.model, frames_layer=arguments.layer, padding=_PADDING)
    whisper.prepare()
    clips, rng = read_clips(arguments.table), np.random.default_rng(0)
    unseen = set(filter(None, arguments.unseen.split(",")))
    if missing := unseen - {clip.language for clip in clips}:
        raise lidframe.LidframeError(f"no usable transcript is in {', '.join(sorted(missing))}.")
    versions_by_clip = {
        index: [
            average_frame_pairs(x).astype(np.float16)
            for x in encode_clip(clip, whisper, arguments.copies, rng)
        ]
        for index, clip in enumerate(clips)
        if clip.language not in unseen
    }
    versions_by_clip = {index: versions for index, versions in versions_by_clip.items() if versions}
    names, counts = np.unique(
        [phone for index in versions_by_clip for phone in clips[index].phones], return_counts=True
    )
    phone_ids = {phone: index for index, phone in enumerate(names[counts >= _MIN_PHONE_COUNT].tolist(), 1)}
    if not phone_ids:
        raise lidframe.LidframeError("there is too little transcribed speech to train on.")
    targets = [
        [phone_ids[phone] for phone in clips[index].phones if phone in phone_ids]
        for index in versions_by_clip
    ]
    weights = train_head(
        list(versions_by_clip.values()),
        targets,
        len(phone_ids),
        HeadConfig(epoch_count=arguments.epochs, bf16=arguments.bf16),
    )
    columns = whisper.column_names("frames")
    layer = f" at frames_layer = {arguments.layer:g}"
    write_head(arguments.output, weights, list(phone_ids), columns, Path(arguments.model).name + layer)

    if tests := [clip for clip in clips if clip.language in unseen]:
        ipa = Ipa(head=arguments.output)
        ipa.prepare(columns)
        print_phone_errors(
            ipa, tests, [next(iter(encode_clip(clip, whisper, 0, rng)), np.empty(0)) for clip in tests]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="with the columns path, language, and text or ipa")
    parser.add_argument("output", type=Path, help="a new .safetensors file")
    parser.add_argument("--unseen", default="", metavar="A,B", help="languages to test on, not to train on")
    parser.add_argument(
        "--model", default="openai/whisper-small", help="on the Hugging Face hub, or a folder"
    )
    parser.add_argument("--layer", type=float, default=0.67, help="the option frames_layer of `whisper`")
    parser.add_argument("--copies", type=int, default=1, help="augmented copies of each clip")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--bf16", action="store_true", help="faster, on processors that have bfloat16")
    try:
        run_training(parser.parse_args())
    except lidframe.LidframeError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
