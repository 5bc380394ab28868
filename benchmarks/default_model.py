"""The default model against Whisper alone: errors, what each branch adds, calibration, and enrolment.

    python benchmarks/default_model.py CORPUS [--cache DIR] [--enroll-into MODEL]

Each clip's speech is encoded once, whole, and scored by the model's own backends and fusion.
--enroll-into names a model that was made without wide's languages that Whisper lacks.
"""

import argparse
import copy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from lidframe.components.fusion import BackendScores, Fusion
from lidframe.diarization.decoding import compute_margins
from lidframe.engine.graph import Graph, Stage
from lidframe.engine.rows import ROW_ID_DTYPE, Rows
from lidframe.identification.models import resolve_model
from lidframe.inference.early_exit import list_exits, reweight_scores
from lidframe.inference.enrollment import compute_backend_scores, enroll_rows

sys.path.append(str(Path(__file__).parents[1] / "recipes" / "pretrained"))
from encoding import Clip, Encoder

MAJOR_LANGUAGES = ["ar", "de", "en", "es", "fa", "fr", "it", "ja", "nl", "pl", "pt", "ru", "sv", "tr", "zh"]
#: The half of cross-dev that options were chosen on.
DEVELOPMENT_LANGUAGES = ["as", "br", "fi", "kn", "ky", "sl", "uk", "yue"]
TABLES = ["wide-test", "cross-dev", "twelve-fleurs", "accents", "twelve-telephone"]
WHOLE_SECONDS = 30


def apply_exits(fusion: Fusion, scores: BackendScores) -> BackendScores:
    """From every backend's `scores`, what a request with default options gets."""
    result = reweight_scores(fusion, scores, fusion.scales_.tolist()) if list_exits(fusion) else scores
    for weights, min_log_odds in reversed(list_exits(fusion)):
        early = reweight_scores(fusion, scores, weights)
        is_decisive = compute_margins(fusion.fuse_scores(early)) >= min_log_odds
        result.language_scores[:, is_decisive] = early.language_scores[:, is_decisive]
    return result


class Trials:
    """Encoded clips, as the backends' inputs. A clip without speech has no row, and counts as an error."""

    def __init__(self, encoder: Encoder, clips: list[Clip], graph: Graph) -> None:
        self.labels = np.array([clip.language for clip in clips])
        encodings = {index: each for index, clip in enumerate(clips) if (each := encoder.encode_clip(clip))}
        ids = np.array([(index, 0, 0) for index in encodings], ROW_ID_DTYPE)
        seconds, logits, frames, vectors = zip(*encodings.values(), strict=True)
        values = {
            "whisper.logits": np.array(logits),
            "ipa.posteriors": graph["ipa"].component.transform_named(frames, ["posteriors"])["posteriors"],
            "whisper": np.array(vectors),
        }
        for output in ("frame_means", "shallow_means"):
            values[f"whisper.{output}"] = values["whisper"][:, encoder.find_columns(output)]
        self._scored_stages: list[Stage] = []
        self.inputs = {name: Rows(ids, np.array(seconds), each) for name, each in values.items()}
        self.seconds = np.bincount(ids["utterance"], seconds, len(clips))

    def classify(self, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
        """Each clip's best language, and its probability."""
        *stages, calibration = graph
        fusion = calibration.component
        if stages != self._scored_stages:  # the ablations differ only in their fusion
            self._scores = compute_backend_scores(graph, self.inputs, np.ones(len(self.labels), bool))
            self._scored_stages = stages
        posteriors = np.exp(fusion.compute_log_likelihoods(apply_exits(fusion, self._scores)))
        best = np.array(fusion.languages_)[posteriors.argmax(axis=1)]
        return np.where(self.seconds > 0, best, ""), posteriors.max(axis=1)


def compute_mean_error(is_wrong: np.ndarray, labels: np.ndarray) -> float:
    return 100 * float(np.mean([is_wrong[labels == label].mean() for label in np.unique(labels)]))


def format_difference(differences: np.ndarray, labels: np.ndarray) -> str:
    """The mean over languages, with a 95% interval from a paired bootstrap of each language's clips."""
    rng = np.random.default_rng(0)
    groups = [differences[labels == label] for label in np.unique(labels)]
    means = np.mean([rng.choice(group, (2000, len(group))).mean(axis=1) for group in groups], axis=0)
    low, high = 100 * np.quantile(means, [0.025, 0.975])
    return f"{compute_mean_error(differences, labels):+.1f} ({low:+.1f} to {high:+.1f})"


def remove_branch(graph: Graph, index: int | None) -> Graph:
    """Without early exits, and with this input's weight at 0. Nothing is fitted again."""
    *stages, calibration = graph
    fusion = copy.copy(calibration.component)
    fusion.exit_weights = fusion.exit_log_odds = ()
    fusion.scales_ = fusion.scales_ * (np.arange(len(fusion.scales_)) != index)
    return graph.with_stages([*stages, replace(calibration, component=fusion)])


def print_errors(
    tests: dict[str, Trials], graph: Graph, whisper: Graph, whisper_languages: list[str]
) -> None:
    systems = [whisper, graph, *(remove_branch(graph, index) for index in (None, 0, 1, 2))]
    ablations = " | ".join(f"Without `{name}`" for name in graph[graph.names[-1]].inputs[:3])
    print(
        f"| Test | Clips | `whisper` | `pretrained` | Change | Full depth | {ablations} |\n"
        + "|---" * 9
        + "|"
    )
    for name, trials in tests.items():
        errors = np.array([trials.classify(system)[0] != trials.labels for system in systems], float)
        is_known = np.isin(trials.labels, whisper_languages)
        subsets = {name: is_known}
        if name == "wide-test":
            subsets |= {"  major": np.isin(trials.labels, MAJOR_LANGUAGES), "  not Whisper's": ~is_known}
        if name == "cross-dev":
            is_development = np.isin(trials.labels, DEVELOPMENT_LANGUAGES)
            subsets |= {"  development": is_known & is_development, "  held out": is_known & ~is_development}
        for subset, rows in subsets.items():
            (baseline, fused, full_depth, *ablated), labels = errors[:, rows], trials.labels[rows]
            cells = [f"{compute_mean_error(each, labels):.1f}" for each in (baseline, fused)]
            cells += [format_difference(fused - baseline, labels)]
            cells += [f"{compute_mean_error(full_depth, labels):.1f}"]
            cells += [format_difference(each - full_depth, labels) for each in ablated]
            print(f"| {subset} | {rows.sum()} | {' | '.join(cells)} |", flush=True)


def print_calibration(tests: list[Trials], graph: Graph) -> None:
    best, confidences = np.concatenate([np.array(trials.classify(graph), object) for trials in tests], axis=1)
    labels, seconds = (
        np.concatenate([getattr(each, name) for each in tests]) for name in ("labels", "seconds")
    )
    is_offered = np.isin(labels, graph[graph.names[-1]].component.languages_)
    print("| Languages | Seconds | Clips | Claimed | Observed |\n" + "|---" * 5 + "|")
    for group, is_major in (("major", True), ("rare", False)):
        for low, high in ((0.5, 1.2), (2.5, 3.5), (7, 30)):
            rows = (
                is_offered
                & (np.isin(labels, MAJOR_LANGUAGES) == is_major)
                & (low < seconds)
                & (seconds <= high)
            )
            cells = f"{100 * confidences[rows].mean():.0f} | {100 * (best == labels)[rows].mean():.0f}"
            print(f"| {group} | {low} to {high} | {rows.sum()} | {cells} |")


def print_enrollment(graph: Graph, training: Trials, test: Trials) -> None:
    new_languages = np.unique(training.labels)
    is_other = ~np.isin(test.labels, new_languages)
    ranks = np.array(
        [np.sum(training.labels[:index] == label) for index, label in enumerate(training.labels)]
    )
    before = compute_mean_error((test.classify(graph)[0] != test.labels)[is_other], test.labels[is_other])
    print("| Clips | Enrolled | Their error | The others' change |\n" + "|---" * 4 + "|")
    for clip_count in (5, 20):
        for name, groups in (("one at a time", new_languages[:, None]), ("all at once", [new_languages])):
            results = []
            for group in groups:
                is_selected = np.isin(training.labels, group) & (ranks < clip_count)
                enrolled = enroll_rows(graph, training.inputs, training.labels, is_selected)
                is_wrong = test.classify(enrolled)[0] != test.labels
                subsets = np.isin(test.labels, group), is_other
                results.append([compute_mean_error(is_wrong[rows], test.labels[rows]) for rows in subsets])
            error, after = np.mean(results, axis=0)
            print(f"| {clip_count} | {name} | {error:.1f} | {after - before:+.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path, help="the directory of the tables")
    parser.add_argument("--cache", type=Path, default=Path("exp/pretrained-cache"))
    parser.add_argument("--enroll-into", metavar="MODEL", help="measure enrolment instead")
    arguments = parser.parse_args()
    encoder = Encoder(arguments.cache)

    def read_clips(name: str, seconds: int = WHOLE_SECONDS) -> list[Clip]:
        clips = encoder.read_clips(arguments.corpus / f"{name}.tsv")
        return [clip._replace(excerpt_seconds=seconds) for clip in clips]

    if arguments.enroll_into:
        clips = [clip for clip in read_clips("wide-train") if clip.language not in encoder.whisper_languages]
        clips = [clips[index] for index in np.random.default_rng(0).permutation(len(clips))]
        clips = [
            clip
            for language in {c.language for c in clips}
            for clip in [c for c in clips if c.language == language][:20]
        ]
        graph = resolve_model(arguments.enroll_into, None, ()).scorer.graph
        print_enrollment(
            graph, Trials(encoder, clips, graph), Trials(encoder, read_clips("wide-test"), graph)
        )
        return
    graph, whisper = (resolve_model(name, None, ()).scorer.graph for name in ("pretrained", "whisper"))
    tests = {name: Trials(encoder, read_clips(name), graph) for name in TABLES}
    print_errors(tests, graph, whisper, encoder.whisper_languages)
    excerpts = Trials(encoder, read_clips("wide-test", 1)[::3], graph)
    print_calibration([tests["wide-test"], tests["cross-dev"], tests["twelve-fleurs"], excerpts], graph)


if __name__ == "__main__":
    main()
