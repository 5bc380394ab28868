"""CORAL on supervectors, with and without languages for the target domain.

python benchmarks/coral.py DIRECTORY    # holds transfer-train.tsv and transfer-test.tsv
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import lidframe

RECIPE = """
extends = "gsv-svm"
stage = [
    { use = "coral", input = "normalize" },
    { use = "svm", name = "with-coral" },
]
"""


def main(directory: Path) -> None:
    labelled = lidframe.Corpus.read(directory / "transfer-train.tsv")
    unlabelled = lidframe.Corpus(
        replace(utterance, language="") if utterance.domain == lidframe.TARGET else utterance
        for utterance in labelled
    )
    with tempfile.TemporaryDirectory() as work_directory:
        (recipe := Path(work_directory, "coral.toml")).write_text(RECIPE, encoding="utf-8")
        for condition, train in {"labelled": labelled, "unlabelled": unlabelled}.items():
            results = lidframe.run(recipe, train, directory / "transfer-test.tsv", cache=work_directory)
            for system, tests in results.systems.items():
                (metrics,) = tests.values()
                low, high = metrics["intervals"]["error"]
                p = metrics.get("differences", {}).get("error", {}).get("p")
                figures = f"{metrics['error']:.1%} ({low:.1%} to {high:.1%})  EER {metrics['eer']:.1%}"
                print(f"target {condition:10}  {system:10}  {figures}", "" if p is None else f" p = {p:.2g}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
