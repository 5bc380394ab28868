"""Compare pretrained encoders under the recipe `encoder`: CPU time a clip, and optionally the error.

DIRECTORY holds the protocols' tables. `twelve` trains on twelve-train.tsv. `cross-dev` trains on the clips of
its languages in wide-train.tsv and world.tsv, whose sources differ from its own. --errors encodes about 1,700
clips with each encoder, which takes hours on a small CPU. It resumes from the cache under --exp.
"""

import argparse
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
from workload import load_samples

import lidframe

#: The layers of the recipe `neural`. No layer above them is run.
_LAYERS = {"layers": [0.55, 0.67, 0.78]}
_WHISPER = {"use": "whisper", "decoder_state": False, "padding": 0.5, **_LAYERS}
ENCODERS: dict[str, dict[str, Any]] = {
    "whisper-small": {**_WHISPER, "model": "openai/whisper-small"},
    "whisper-medium": {**_WHISPER, "model": "openai/whisper-medium"},
    "w2v-bert": {},
}


def get_recipe_options(name: str) -> dict[str, Any]:
    return {f"encoder.{option}": value for option, value in ENCODERS[name].items()}


def measure_cpu_seconds(name: str, clips: list[np.ndarray]) -> float:
    """Return the mean CPU time of a clip on one thread, once the weights are loaded."""
    encoder = lidframe.Pipeline.from_recipe("encoder", get_recipe_options(name)).stages["encoder"]
    encoder.transform_one(clips[0][:8000])
    start_time = process_time()
    encoder.transform(clips)
    return (process_time() - start_time) / len(clips)


def read_protocols(directory: Path) -> dict[str, tuple[lidframe.Corpus, lidframe.Corpus]]:
    def read_table(name: str) -> lidframe.Corpus:
        return lidframe.Corpus.read(directory / f"{name}.tsv")

    test, train = read_table("cross-dev"), []
    for table in ("wide-train", "world"):
        missing = set(test.languages) - {u.language for u in train}
        train += [u for u in read_table(table) if u.language in missing]
    return {
        "twelve": (read_table("twelve-train"), read_table("twelve-test")),
        "cross-dev": (lidframe.Corpus(train, "cross-train"), test),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--encoders", nargs="+", choices=list(ENCODERS), default=list(ENCODERS))
    parser.add_argument("--clips", type=int, default=4, help="the number of clips that are timed")
    parser.add_argument("--errors", action="store_true", help="also train and test on both protocols")
    parser.add_argument("--exp", type=Path, default=Path("exp/encoders"))
    arguments = parser.parse_args()
    lidframe.configure(threads=1)
    protocols = read_protocols(arguments.directory)
    utterances = protocols["twelve"][1].utterances
    clips = [load_samples(u, 16000) for u in utterances[:: len(utterances) // arguments.clips]][
        : arguments.clips
    ]
    print(f"{len(clips)} clips of {np.mean([len(x) for x in clips]) / 16000:.1f} s\n")
    print("| Encoder | CPU seconds a clip | Errors, % |\n|---|---|---|")
    for name in arguments.encoders:
        seconds, errors = measure_cpu_seconds(name, clips), []
        for protocol, (train, test) in protocols.items() if arguments.errors else ():
            options, cache = get_recipe_options(name), arguments.exp / "cache"
            results = lidframe.run("encoder", train, test, options=options, cache=cache, jobs=-1)
            (metrics,) = results.systems["ridge"].values()
            low, high = metrics["intervals"]["error"]
            errors.append(f"{protocol} {100 * metrics['error']:.1f} ({100 * low:.1f}-{100 * high:.1f})")
        print(f"| {name} | {seconds:.2f} | {', '.join(errors) or 'not measured'} |", flush=True)


if __name__ == "__main__":
    main()
