"""Draw training and test tables from Common Voice or FLEURS, as downloaded."""

import argparse
from pathlib import Path

from lidframe_recipes.sampling import run_script, sample_splits

from lidframe import Corpus
from lidframe.corpus.formats import downloads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("download", type=Path, help="a directory with one subdirectory per language")
    parser.add_argument("output", type=Path, help="the directory for train.tsv and test.tsv")
    parser.add_argument("--languages", help="only these, separated by commas")
    parser.add_argument(
        "--sizes", type=int, nargs=2, default=[1000, 300], metavar="N", help="clips per language"
    )
    arguments = parser.parse_args()

    languages = arguments.languages and arguments.languages.split(",")
    for split, size in zip(["train", "test"], arguments.sizes, strict=True):
        corpus = Corpus(downloads.read_utterances(arguments.download, split), split)
        (sample,) = sample_splits(corpus.with_languages(languages) if languages else corpus, [size])
        sample.write(arguments.output / f"{split}.tsv")


if __name__ == "__main__":
    run_script(main)
