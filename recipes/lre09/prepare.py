"""Draw the SDTMKL paper's training segments, and make one test table for each of the key's durations."""

import argparse
from dataclasses import replace
from pathlib import Path

from lidframe_recipes.sampling import cut_segments, run_script, sample_splits

from lidframe import TARGET, Corpus, LidframeError, Utterance, read_table

LANGUAGES = "cantonese,farsi,hindi,korean,mandarin,russian,urdu,vietnamese"
DURATIONS = [30, 10, 3]


def sample_training_segments(table: Path, domain: str, languages: list[str], count: int) -> list[Utterance]:
    (segments,) = sample_splits(cut_segments(Corpus.read(table).with_languages(languages), 30), [count])
    return [replace(utterance, id=f"{domain}-{utterance.id}", domain=domain) for utterance in segments]


def build_test_sets(key: Path, audio: Path, languages: list[str]) -> dict[int, Corpus]:
    """Return the telephone trials in `languages`, by nominal duration."""
    table = read_table(key, ["segmentid"])
    if missing := {"language", "duration"}.difference(table.columns):
        raise LidframeError(f"{key} needs the column(s) {', '.join(sorted(missing))}.")
    files = {path.stem: path for path in audio.rglob("*") if path.suffix.lower() in (".sph", ".wav", ".flac")}
    language_by_casefold = {language.casefold(): language for language in languages}
    trials: dict[int, list[Utterance]] = {seconds: [] for seconds in DURATIONS}
    for (line, row), seconds in zip(table.rows.items(), table.parse_numbers("duration"), strict=True):
        name, language = Path(row["segmentid"]).stem, language_by_casefold.get(row["language"].casefold())
        if language is None or row.get("source", "cts").lower() != "cts":
            continue
        if name not in files or seconds not in DURATIONS:
            raise table.build_error(
                line, f"{name} needs a file under {audio}, and a duration among {DURATIONS}."
            )
        trials[int(seconds)].append(Utterance(name, language, row.get("speaker", ""), TARGET, files[name]))
    return {seconds: Corpus(utterances) for seconds, utterances in trials.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("broadcast", type=Path, help="a table of VOA recordings: path, language")
    parser.add_argument("telephone", type=Path, help="a table of telephone recordings: path, language")
    parser.add_argument("key", type=Path, help="the evaluation's key: segmentid, language, duration, source")
    parser.add_argument("audio", type=Path, help="the directory of the evaluation's segments")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--languages", default=LANGUAGES)
    parser.add_argument("--sizes", type=int, nargs=2, default=[1000, 100], metavar="N")
    arguments = parser.parse_args()

    languages = arguments.languages.split(",")
    for seconds, corpus in build_test_sets(arguments.key, arguments.audio, languages).items():
        corpus.write(arguments.output / f"test-{seconds}s.tsv")
    source = sample_training_segments(arguments.broadcast, "source", languages, arguments.sizes[0])
    target = sample_training_segments(arguments.telephone, TARGET, languages, arguments.sizes[1])
    Corpus(source + target).write(arguments.output / "train.tsv")


if __name__ == "__main__":
    run_script(main)
