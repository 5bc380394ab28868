"""Print the errors of trained recipes, for docs/results.md.

DIRECTORY holds NAME-train.tsv and NAME-test.tsv for each protocol. Stages are cached under --exp.
"""

import argparse
from pathlib import Path

import lidframe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--recipes", nargs="+", default=["ivector", "gsv-svm", "classic"])
    parser.add_argument("--protocols", nargs="+", default=["five", "transfer"])
    parser.add_argument("--exp", type=Path, default=Path("exp/accuracy"))
    arguments = parser.parse_args()
    print("| Recipe | Protocol | System | Error | EER | Cllr |\n" + "|---" * 6 + "|")
    for protocol in arguments.protocols:
        train, test = (arguments.directory / f"{protocol}-{split}.tsv" for split in ("train", "test"))
        for recipe in arguments.recipes:
            results = lidframe.run(recipe, train, test, cache=arguments.exp / "cache", jobs=-1)
            for system, tests in results.systems.items():
                (metrics,) = tests.values()
                rates = (
                    "{:.1f} ({:.1f}-{:.1f})".format(
                        *(100 * value for value in (metrics[name], *metrics["intervals"][name]))
                    )
                    for name in ("error", "eer")
                )
                print(
                    "", recipe, protocol, system, *rates, f"{metrics['cllr']:.2f}", "", sep=" | ", flush=True
                )


if __name__ == "__main__":
    main()
