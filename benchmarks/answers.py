"""Print Markdown tables of calibration, open-set, diarization and streaming results, for docs/results.md."""

import argparse
import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
from conversations import RATE, Conversation, SpeechSampler, add_noise, apply_telephone_band
from workload import load_samples

import lidframe
from lidframe import Identification, Segment
from lidframe.diarization.chunking import Chunk
from lidframe.engine.source import create_audio_row
from lidframe.identification.models import resolve_model

FIVE_LANGUAGES = ["de", "en", "es", "fr", "it"]
TWELVE_LANGUAGES = [*FIVE_LANGUAGES, "ca", "cy", "et", "fa", "nl", "pl", "tr"]
CANDIDATE_LISTS, REJECTION_RATES = (FIVE_LANGUAGES, ["en", "es"], ["en", "zh"]), (0.01, 0.05, 0.2)
Row = tuple[object, ...]


@dataclass
class Evaluation:
    model: lidframe.Pipeline
    directory: Path
    table: str
    scale: float

    def create_sampler(self, table: str = "") -> SpeechSampler:
        return SpeechSampler(self.directory / f"{table or self.table}.tsv", self.model.languages)

    def scale_count(self, count: int) -> int:
        return max(round(count * self.scale), 1)

    @cached_property
    def mixed_languages(self) -> list[str]:
        """The languages used in mixed-language recordings."""
        return [
            name
            for name in TWELVE_LANGUAGES
            if name in self.model.languages and name in self.create_sampler().clips
        ]


def fit_calibration(evaluation: Evaluation) -> Iterator[Row]:
    """Fit the three calibration options of the recipe `whisper` by maximum likelihood on `wide-train`."""
    from scipy.optimize import minimize

    yield "Clips", "half_seconds", "hesitation", "doubt"
    sampler = evaluation.create_sampler("wide-train")
    scorer, model_languages = evaluation.model.scorer, evaluation.model.languages
    channels = [
        lambda x: (x, RATE),
        lambda x: (apply_telephone_band(add_noise(x, 20, sampler.rng)), 8000),
        lambda x: (x, RATE),
        lambda x: (add_noise(x, 5, sampler.rng), RATE),
    ]
    chunks, labels = [], []
    for seconds in (1, 2, 3, 5, 8):
        for name, apply_channel in zip(sampler.cycle_languages(evaluation.scale_count(310)), cycle(channels)):
            window = create_audio_row(*apply_channel(sampler.draw_speech(name, seconds)))
            if len(speech := scorer.detect_speech(window)):
                chunks.append(Chunk(speech.values[0], speech.rate))
                labels.append(model_languages.index(name))
    backend_scores = scorer.score_chunks(chunks)

    def compute_loss(parameters: np.ndarray) -> float:
        fusion = lidframe.Fusion(half_seconds=parameters[0], hesitation=parameters[1], doubt=parameters[2])
        fusion.initialize_state(model_languages, ["untrained"])
        return -float(fusion.compute_log_likelihoods(backend_scores)[range(len(labels)), labels].mean())

    yield len(labels), *minimize(compute_loss, [1, 0, 0.03], bounds=[(0.01, 9), (0, 5), (0, 0.9)]).x.round(2)


def measure_calibration(evaluation: Evaluation) -> Iterator[Row]:
    yield "Source", "Seconds", "Clips", "Mean confidence", "Accuracy"
    sources = {
        "Common Voice": evaluation.table,
        "FLEURS, 12 languages": "twelve-fleurs",
        "FLEURS, others": "world",
        "Telephone prompts": "twelve-telephone",
        "Simulated telephone line": "transfer-test",
    }
    confusions: Counter[tuple[str, str]] = Counter()
    trials: Counter[str] = Counter()
    for source, table in sources.items():
        sampler = evaluation.create_sampler(table)
        for seconds in (1, 3, 10):
            references = list(
                sampler.cycle_languages(evaluation.scale_count({1: 250, 3: 150, 10: 60}[seconds]))
            )
            scored = [
                (reference, answer)
                for reference in references
                if (
                    answer := evaluation.model.identify(sampler.draw_speech(reference, seconds), RATE)
                ).language
            ]
            mean_confidence = np.mean([answer.probabilities[answer.language] for _, answer in scored])
            yield (
                source,
                seconds,
                len(scored),
                _format_percent(mean_confidence),
                _format_percent([reference == a.language for reference, a in scored]),
            )
            if seconds > 1:
                trials.update(reference for reference, _ in scored)
                confusions.update(
                    (reference, a.language) for reference, a in scored if reference != a.language
                )
    pairs = sorted(confusions, key=lambda pair: -confusions[pair] / (trials[pair[0]] + 3))[:16]
    yield (
        "Confused most",
        ", ".join(f"{a} as {b} ({confusions[a, b]}/{trials[a]})" for a, b in pairs),
        "",
        "",
        "",
    )


def measure_out_of_set(evaluation: Evaluation) -> Iterator[Row]:
    yield "Speech", "Clips", *(f"`unknown` with {','.join(candidates)}" for candidates in CANDIDATE_LISTS)
    sampler = evaluation.create_sampler()
    others = [name for name in sampler.clips if name not in [*FIVE_LANGUAGES, "zh"]]
    corpus = lidframe.Corpus.read(evaluation.directory / "accents.tsv")
    conditions = {
        "Other languages, 8 s": [
            sampler.draw_speech(name, 8)
            for name in sampler.cycle_languages(evaluation.scale_count(125), others)
        ],
        "Other languages, 3 s": [
            sampler.draw_speech(name, 3)
            for name in sampler.cycle_languages(evaluation.scale_count(75), others)
        ],
        "English, 3 s": [sampler.draw_speech("en", 3) for _ in range(evaluation.scale_count(40))],
        "English with a Mandarin accent": [load_samples(utterance, RATE) for utterance in corpus],
    }
    for condition, clips in conditions.items():
        answers = [
            evaluation.model.identify_many(clips, RATE, languages=candidates)
            for candidates in CANDIDATE_LISTS
        ]
        yield condition, len(clips), *map(_format_rejection_rate, answers)


def measure_false_rejections(evaluation: Evaluation) -> Iterator[Row]:
    yield "Candidates", "Clips", *(f"`unknown` at {rate}" for rate in REJECTION_RATES)
    corpus = lidframe.Corpus.read(evaluation.directory / "twelve-test.tsv")
    for candidates in (TWELVE_LANGUAGES, evaluation.model.languages):
        answers = [
            evaluation.model.identify_many(corpus, languages=candidates, open_set=rate)
            for rate in REJECTION_RATES
        ]
        yield len(candidates), len(corpus), *map(_format_rejection_rate, answers)


def measure_shares(evaluation: Evaluation) -> Iterator[Row]:
    yield "Recordings", "Number", "Every share within 10 points", "Mean largest error", "One entry"
    sampler = evaluation.create_sampler()

    def draw_mixed_conversation(
        n_languages: int, n_turns: int, min_seconds: float, max_seconds: float
    ) -> Conversation:
        names = np.resize(sampler.draw_languages(n_languages, evaluation.mixed_languages), n_turns).tolist()
        return sampler.draw_conversation(
            [(name, sampler.rng.uniform(min_seconds, max_seconds)) for name in names], pause=0.5
        )

    conditions = {
        "Two languages, 10 to 30 s": [
            draw_mixed_conversation(2, 2, 5, 15) for _ in range(evaluation.scale_count(40))
        ],
        "Two languages, 30 s to 2 minutes": [
            draw_mixed_conversation(2, 2, 15, 60) for _ in range(evaluation.scale_count(10))
        ],
        "Three languages, 1 to 3 minutes": [
            draw_mixed_conversation(3, 6, 10, 30) for _ in range(evaluation.scale_count(10))
        ],
        "Two languages in 10 s turns, 10 minutes": [
            draw_mixed_conversation(2, 60, 5, 15) for _ in range(evaluation.scale_count(5))
        ],
        "One language, 20 s": [
            sampler.draw_conversation([(name, 20)])
            for name in sampler.cycle_languages(evaluation.scale_count(31))
        ],
        "One language, 2 minutes": [
            sampler.draw_conversation([(name, 120)])
            for name in sampler.cycle_languages(evaluation.scale_count(31))
        ],
    }
    for condition, conversations in conditions.items():
        predicted = [
            evaluation.model.identify(conversation.samples, RATE).shares for conversation in conversations
        ]
        errors = np.array(
            [
                _compute_max_share_error(matching, conversation)
                for matching, conversation in zip(predicted, conversations, strict=True)
            ]
        )
        is_monolingual = [len(matching) == 1 for matching in predicted]
        yield (
            condition,
            len(conversations),
            _format_percent(errors <= 0.1),
            f"{100 * errors.mean():.1f}",
            _format_percent(is_monolingual),
        )


def measure_timelines(evaluation: Evaluation) -> Iterator[Row]:
    yield "Turns of 10 s", "Candidates", "Turns", "Speech labelled correctly", "Median error of a boundary"
    for condition, pause in (
        ("With no pause", 0.0),
        ("With a pause of 0.3 s", 0.3),
        ("With a pause of 1 s", 1.0),
    ):
        sampler = evaluation.create_sampler()
        language_sequences = [
            np.resize(sampler.draw_languages(2 + n % 2, evaluation.mixed_languages), 6).tolist()
            for n in range(evaluation.scale_count(10))
        ]
        conversations = [
            sampler.draw_conversation([(name, sampler.rng.uniform(9, 11)) for name in sequence], pause)
            for sequence in language_sequences
        ]
        for candidates in (evaluation.model.languages, evaluation.mixed_languages):
            predicted = [
                evaluation.model.timeline(conversation.samples, RATE, languages=candidates)
                for conversation in conversations
            ]
            pairs = list(zip(predicted, conversations, strict=True))
            correct = [_compute_label_accuracy(segments, conversation) for segments, conversation in pairs]
            errors = [
                error
                for segments, conversation in pairs
                for error in _iter_boundary_errors(segments, conversation)
            ]
            yield (
                condition,
                len(candidates),
                6 * len(conversations),
                _format_percent(correct),
                f"{np.median(errors):.2f} s",
            )


def measure_streaming(evaluation: Evaluation) -> Iterator[Row]:
    yield "On 8 kHz mu-law, five candidates", "Trials", "Result"
    sampler, candidates = (
        evaluation.create_sampler(),
        [name for name in FIVE_LANGUAGES if name in evaluation.mixed_languages],
    )

    def stream_samples(samples: np.ndarray) -> list[str | None]:
        """Return `stream.now` after each half second of `samples`."""
        stream, line = evaluation.model.stream(8000, encoding="mulaw", languages=candidates), io.BytesIO()
        soundfile.write(line, apply_telephone_band(samples) / 2, 8000, "ULAW", format="RAW")
        line.seek(0)
        return [stream.now for chunk in iter(lambda: line.read(4000), b"") if stream.feed(chunk)]

    references = list(sampler.cycle_languages(evaluation.scale_count(150), candidates))
    correct = [stream_samples(sampler.draw_speech(reference, 3))[-1] == reference for reference in references]
    yield "`now` is correct after 3 s of speech", len(correct), _format_percent(correct)
    delays, steady_state_correct = [], []
    for _ in range(evaluation.scale_count(14)):
        names = np.resize(sampler.draw_languages(2, candidates), 5).tolist()
        conversation = sampler.draw_conversation(
            [(name, sampler.rng.uniform(9, 11)) for name in names], pause=0.3
        )
        now = np.array(stream_samples(conversation.samples))
        times = np.arange(1, len(now) + 1) / 2
        for turn in conversation.turns[1:]:
            is_correct = (now == turn.language)[inside := (times > turn.start) & (times <= turn.end)]
            delays.append(times[inside][is_correct.argmax()] - turn.start if is_correct.any() else np.inf)
            steady_state_correct += is_correct[times[inside] > turn.start + 4].tolist()
    yield "A change is followed within 4 s", len(delays), _format_percent(np.array(delays) <= 4)
    yield "The median delay", len(delays), f"{np.median(delays):.1f} s"
    yield "`now` is correct later in a turn", len(steady_state_correct), _format_percent(steady_state_correct)


def _format_percent(values: object) -> str:
    return f"{100 * np.mean(np.asarray(values, float)):.1f}%"


def _format_rejection_rate(answers: Iterator[Identification]) -> str:
    return _format_percent([answer.reason == "unknown" for answer in answers])


def _compute_max_share_error(predicted: dict[str, float], conversation: Conversation) -> float:
    return max(
        abs(predicted.get(str(name), 0) - conversation.shares.get(name, 0))
        for name in {*predicted, *conversation.shares}
    )


def _compute_label_accuracy(segments: Sequence[Segment], conversation: Conversation) -> float:
    """Return the fraction of speech labelled correctly. Speech outside every segment is an error."""
    matching_pairs = [
        (predicted, turn)
        for predicted in segments
        for turn in conversation.turns
        if predicted.language == turn.language
    ]
    correct = sum(max(min(a.end, b.end) - max(a.start, b.start), 0) for a, b in matching_pairs)
    return correct / sum(turn.end - turn.start for turn in conversation.turns)


def _iter_boundary_errors(segments: Sequence[Segment], conversation: Conversation) -> Iterator[float]:
    """Yield the distance from each turn's start and end to the nearest one in the same language."""
    for turn in conversation.turns:
        matching = [segment for segment in segments if segment.language == turn.language]
        yield min((abs(segment.start - turn.start) for segment in matching), default=np.inf)
        yield min((abs(segment.end - turn.end) for segment in matching), default=np.inf)


PARTS: dict[str, Callable[[Evaluation], Iterator[Row]]] = {
    "probabilities": measure_calibration,
    "off_list": measure_out_of_set,
    "open_set": measure_false_rejections,
    "shares": measure_shares,
    "timelines": measure_timelines,
    "live": measure_streaming,
    "fit": fit_calibration,
}


def print_table(rows: Iterator[Row]) -> None:
    header = next(rows)
    print(f"\n| {' | '.join(map(str, header))} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS)[:-1])
    parser.add_argument("--model", help="a model.lid or a recipe, if not the default; `fit` needs whisper")
    parser.add_argument("--table", default="wide-test", help="the table that supplies the speech")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of trials")
    options = parser.parse_args()
    lidframe.configure(threads=1)
    model = resolve_model(options.model, None, ())
    for name in options.only:
        print_table(PARTS[name](Evaluation(model, options.directory, options.table, options.scale)))


if __name__ == "__main__":
    main()
