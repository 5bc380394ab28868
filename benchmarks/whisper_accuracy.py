"""Whisper's accuracy: padding tokens against the full window, against a peer, and with training."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import softmax
from scipy.stats import binomtest
from workload import load_samples

import lidframe
from lidframe_plugins import Whisper


def measure_agreement(arguments: argparse.Namespace) -> None:
    """Compare the default with float32 padded to 30 s, which the tests check against transformers."""
    utterances = lidframe.Corpus.read(arguments.table).utterances
    indices = np.random.default_rng(0).permutation(len(utterances))[: arguments.clips]
    encoders = Whisper(model=arguments.model), Whisper(model=arguments.model, precision="float32", padding=30)
    clips = [load_samples(utterances[index], 16000)[:480_000] for index in indices]
    approximate, exact = (
        softmax(encoder.transform_named(clips, ["logits"])["logits"], axis=1) for encoder in encoders
    )
    agreement_test = binomtest(int((approximate.argmax(axis=1) == exact.argmax(axis=1)).sum()), len(clips))
    low, high = agreement_test.proportion_ci()
    print(
        f"Same top language on {agreement_test.k} of {agreement_test.n}: "
        f"{agreement_test.statistic:.1%} ({low:.1%} to {high:.1%})"
    )
    print(f"Mean total variation: {np.abs(approximate - exact).sum(axis=1).mean() / 2:.3f}")


def compare_with_peer(arguments: argparse.Namespace) -> None:
    """Compare untrained errors on the clips that the peer answered, in Whisper's languages."""
    lines = map(json.loads, arguments.answers.read_bytes().splitlines())
    peer_probabilities = {Path(line["path"]).resolve(): line["probabilities"] for line in lines}
    model, corpus = lidframe.Pipeline.from_recipe("whisper"), lidframe.Corpus.read(arguments.table)
    codes = {
        utterance.language: lidframe.find_language(utterance.language, model.languages)
        for utterance in corpus
    }
    table_languages = [code for code in codes.values() if code]
    errors_by_candidates: dict[str, list[list[bool]]] = {"all": [], "the table's": []}
    for utterance in corpus:
        if codes[utterance.language] and (
            peer_answer := peer_probabilities.get(Path(utterance.location).resolve())
        ):
            both_probabilities = model.identify(utterance).probabilities, peer_answer
            for rows, candidates in zip(
                errors_by_candidates.values(), (model.languages, table_languages), strict=True
            ):
                rows.append(
                    [
                        not p or max(candidates, key=p.get) != codes[utterance.language]
                        for p in both_probabilities
                    ]
                )
    for name, rows in errors_by_candidates.items():
        lidframe_errors, peer_errors = np.array(rows).T
        only_lidframe, only_peer = (
            int((lidframe_errors & ~peer_errors).sum()),
            int((peer_errors & ~lidframe_errors).sum()),
        )
        p_value = (
            binomtest(only_lidframe, only_lidframe + only_peer).pvalue if only_lidframe + only_peer else 1
        )
        print(
            f"{len(rows)} clips, {name} languages: {lidframe_errors.mean():.1%} wrong, "
            f"the peer {peer_errors.mean():.1%}; "
            f"only here {only_lidframe}, only there {only_peer}, McNemar's p = {p_value:.2f}"
        )


def measure_learning_curve(arguments: argparse.Namespace) -> None:
    """Print the mean error of `neural` and of Whisper alone, by training clips per language."""
    train, tests = lidframe.Corpus.read(arguments.train), [lidframe.Corpus.read(t) for t in arguments.tests]
    rng, languages = np.random.default_rng(0), sorted({utterance.language for utterance in train})
    with tempfile.TemporaryDirectory() as directory:
        for n_clips in (2, 5, 10, 50):
            errors: dict[tuple[str, str], list[float]] = {}
            for _ in range(arguments.draws):
                shuffled = [train[index] for index in rng.permutation(len(train))]
                train_subset = [
                    utterance
                    for code in languages
                    for utterance in [utterance for utterance in shuffled if utterance.language == code][
                        :n_clips
                    ]
                ]
                results = lidframe.run(
                    "neural", lidframe.Corpus(train_subset), tests, exp=directory, cache=arguments.cache
                )
                for system in ("whisper-head", "fusion"):
                    for test, metrics in results.systems[system].items():
                        errors.setdefault((test, system), []).append(metrics["error"])
            cells = [
                f"{test} {system} {np.mean(draw_errors):.1%}"
                for (test, system), draw_errors in sorted(errors.items())
            ]
            print(f"{n_clips} clips: {', '.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    functions = {"agreement": measure_agreement, "peer": compare_with_peer, "curve": measure_learning_curve}
    parsers = {
        function: commands.add_parser(name, help=function.__doc__) for name, function in functions.items()
    }
    for function, subparser in parsers.items():
        subparser.set_defaults(function=function)
        subparser.add_argument("train" if function is measure_learning_curve else "table", type=Path)
    parsers[measure_agreement].add_argument("--model", default="openai/whisper-small")
    parsers[measure_agreement].add_argument("--clips", type=int, default=200)
    parsers[compare_with_peer].add_argument("answers", type=Path, help="what faster_whisper_peer.py printed")
    parsers[measure_learning_curve].add_argument("tests", type=Path, nargs="+")
    parsers[measure_learning_curve].add_argument("--draws", type=int, default=3)
    parsers[measure_learning_curve].add_argument("--cache", type=Path)
    arguments = parser.parse_args()
    arguments.function(arguments)


if __name__ == "__main__":
    main()
