"""Cut CallFriend's conversations into the DFE paper's training, development and test documents."""

import argparse
from pathlib import Path

from lidframe_recipes.sampling import cut_segments, run_script, sample_splits

from lidframe import Corpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="a table: path, language, and channel and speaker")
    parser.add_argument("output", type=Path, help="the directory for train.tsv, dev.tsv and test.tsv")
    parser.add_argument(
        "--split", choices=["speaker", "random"], default="speaker", help="the paper's is random"
    )
    parser.add_argument("--sizes", type=int, nargs=3, default=[400, 200, 200], metavar="N")
    parser.add_argument("--seconds", type=float, default=30)
    arguments = parser.parse_args()

    segments = cut_segments(Corpus.read(arguments.recordings), arguments.seconds)
    parts = sample_splits(segments, arguments.sizes, by_speaker=arguments.split == "speaker")
    for name, part in zip(["train", "dev", "test"], parts, strict=True):
        part.write(arguments.output / f"{name}.tsv")


if __name__ == "__main__":
    run_script(main)
