"""Measure `audit`, `embed`, `export` and the default worker count, for docs/results.md and docs/speed.md.

python benchmarks/curation.py export
python benchmarks/curation.py workers
python benchmarks/curation.py audit CORPUS --cache DIR [--seeds 5] [--languages a,b]
python benchmarks/curation.py groups CORPUS --cache DIR
"""

import argparse
import json
import os
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
from timing import Timing, run_cli, time_once, time_with_memory
from workload import QUICKSTART, RATE, Workload

import lidframe
from lidframe.storage.text import format_rows


def time_export(directory: Path, count: int = 10_000) -> None:
    """Time exports of 10-minute recordings with 20 segments each. They are hard links, to save disk."""
    soundfile.write(directory / "0.wav", np.zeros(600 * RATE, np.int16), RATE)
    for index in range(1, count):
        os.link(directory / "0.wav", directory / f"{index}.wav")
    segments = [{"start": 30 * n, "end": 30 * n + 28, "language": ["en", "fr"][n % 2]} for n in range(20)]
    header = ["path", "uri", "language", "probability", "seconds", "segments"]
    paths = (directory / f"{index}.wav" for index in range(count))
    rows = ([path.name, path.as_uri(), "en", 0.9, 600, json.dumps(segments)] for path in paths)
    (answers := directory / "answers.tsv").write_text(format_rows([header, *rows]), "utf-8")
    print(Timing.HEADER)
    for export_format in ("textgrid", "eaf", "audacity", "kaldi", "lhotse"):
        seconds, gigabytes = time_with_memory(
            run_cli,
            "export",
            answers,
            "--to",
            export_format,
            "--output",
            directory / export_format,
            include_self=False,
        )
        print(
            Timing(
                f"`export --to {export_format}`", f"{count:,} recordings", seconds, note=f"{gigabytes:.2f} GB"
            )
        )


def time_workers(directory: Path) -> None:
    """Compare the default worker count with `--jobs 1`."""
    workload, model = Workload(QUICKSTART, directory, large=False), directory / "model.lid"
    lidframe.Pipeline.from_recipe("gsv-svm").fit(QUICKSTART).save(model)
    print(Timing.HEADER)
    for name, count, seconds in [("short", 2400, 5), ("long", 4, 3600)]:
        (audio_directory := directory / name).mkdir()
        soundfile.write(audio_directory / "0.wav", workload.generate_speech(seconds), RATE)
        for index in range(1, count):
            os.link(audio_directory / "0.wav", audio_directory / f"{index}.wav")
        serial_seconds, parallel_seconds = (
            time_once(run_cli, "identify", "--model", model, audio_directory, *jobs)
            for jobs in (["--jobs", 1], [])
        )
        print(
            Timing(
                "`identify`, `gsv-svm`",
                f"{count:,} files of {seconds} s",
                parallel_seconds,
                "`--jobs 1`",
                serial_seconds,
            )
        )


def corrupt_labels(
    corpus: lidframe.Corpus, seed: int, whole_speaker: bool
) -> tuple[lidframe.Corpus, set[str]]:
    """Change 10% of the labels at random, or all labels of one speaker who has at least five clips."""
    rng, languages = np.random.default_rng(seed), corpus.languages
    if whole_speaker:
        speaker = rng.choice(
            [name for name, n in Counter(utterance.speaker for utterance in corpus).items() if n >= 5]
        )
        shift = rng.integers(1, len(languages))
        shifts = {utterance.id: shift for utterance in corpus if utterance.speaker == speaker}
    else:
        indices = rng.choice(len(corpus), round(len(corpus) / 10), replace=False)
        shifts = {corpus[index].id: rng.integers(1, len(languages)) for index in indices}
    changed = (
        replace(
            utterance,
            language=languages[
                (languages.index(utterance.language) + shifts.get(utterance.id, 0)) % len(languages)
            ],
        )
        for utterance in corpus
    )
    return lidframe.Corpus(changed, corpus.name), set(shifts)


def measure_audit(corpus: lidframe.Corpus, cache: Path, seeds: int) -> None:
    true_languages = {utterance.id: utterance.language for utterance in corpus}
    report = lidframe.audit(corpus, cache=cache)
    print(
        f"{len(corpus)} unchanged rows:", {kind: len(findings) for kind, findings in report.problems.items()}
    )
    for seed in range(seeds):
        data, changed = corrupt_labels(corpus, seed, whole_speaker=False)
        findings = lidframe.audit(data, cache=cache).findings
        top_ranked = {f.utterance.id for f in findings[: int(0.12 * len(corpus))]}
        flagged = {f.utterance.id for f in findings if "wrong label" in f.problems}
        n_corrected = sum(
            f.suggested == true_languages[f.utterance.id] for f in findings if f.utterance.id in changed
        )
        print(
            f"seed {seed}: of {len(changed)} changed, {len(changed & top_ranked)} in the first 12%, "
            f"{len(changed & flagged)} flagged, {n_corrected} correctly suggested; "
            f"{len(flagged - changed)} others flagged"
        )
        data, changed = corrupt_labels(corpus, seed, whole_speaker=True)
        report = lidframe.audit(data, cache=cache)
        flagged = {f.utterance.id for f in report.problems.get("wrong label", [])}
        is_speaker_correct = [
            {f.utterance.id for f in findings} <= changed for findings in report.speakers.values()
        ]
        print(
            f"  one speaker: {len(changed & flagged)} of {len(changed)} flagged; "
            f"named correctly: {is_speaker_correct}"
        )


def measure_clustering(corpus: lidframe.Corpus, cache: Path) -> None:
    """Measure the manual's clustering example on the default model's vectors."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.cluster import SpectralClustering
    from sklearn.metrics.cluster import contingency_matrix
    from sklearn.preprocessing import StandardScaler, normalize

    embeddings = lidframe.embed(corpus, cache=cache)
    vectors = normalize(StandardScaler().fit_transform(embeddings.vectors))
    labels = SpectralClustering(
        len(corpus.languages), affinity="nearest_neighbors", random_state=0
    ).fit_predict(vectors)
    counts = contingency_matrix([utterance.language for utterance in embeddings.corpus], labels)
    n_correct = counts[linear_sum_assignment(-counts)].sum()
    print(
        f"{n_correct / len(labels):.1%} of {len(labels)} clips are in their language's cluster, "
        f"of {len(counts)} clusters"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figure", choices=["export", "workers", "audit", "groups"])
    parser.add_argument("corpus", nargs="?", type=Path, default=QUICKSTART)
    parser.add_argument("--languages")
    parser.add_argument("--cache", type=Path, default=Path("exp/neural/cache"))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    corpus = lidframe.Corpus.read(arguments.corpus)
    corpus = corpus.with_languages(arguments.languages.split(",")) if arguments.languages else corpus
    if arguments.figure == "audit":
        measure_audit(corpus, arguments.cache, arguments.seeds)
    elif arguments.figure == "groups":
        measure_clustering(corpus, arguments.cache)
    else:
        with tempfile.TemporaryDirectory() as work_directory:
            {"export": time_export, "workers": time_workers}[arguments.figure](Path(work_directory))
