"""Make the default model's state from tables of labelled clips and directories of text."""

import argparse
import json
import shutil
import sys
import tempfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from calibration import BACKENDS, compute_log_posteriors, fit_fusion_options
from encoding import Clip, Encoder, Encoding
from phone_head import average_with_base, extend_head, load_head, read_transcripts
from texts import Texts, read_texts, write_ngram_table

import lidframe
from lidframe.components.fusion import BackendScores
from lidframe_plugins import Ipa, LdaCosine, PhoneLm, WhisperHead
from lidframe_plugins.backends.lda_cosine.backend import write_state
from lidframe_plugins.backends.lda_cosine.compensation import estimate_compensator

_FOLD_COUNT = 3
_TABLE_NAME, _HEAD_NAME = "phone_lm.safetensors", "ipa_extended.safetensors"
#: For each output of `whisper` that has an `lda-cosine`, in the order of `BACKENDS`.
_WHITENING_RANKS = {"vectors": 400, "frame_means": 200, "shallow_means": 200}
_SHRINKAGE, _MIN_CORPUS_LANGUAGE_COUNT = 0.3, 10
#: The phone head's epochs without the first fold's speakers, and then on all of them.
_HELD_OUT_EPOCH_COUNT, _FINAL_EPOCH_COUNT = 8, 4
#: A clip from another source than its language's training clips is the realistic trial, so it counts more.
_CROSS_SOURCE_WEIGHT = 5.0
#: One trial in this many is also scored on one second, which teaches calibration about duration.
_EXCERPT_INTERVAL = 6
#: One clip in this many is also trained on through a simulated telephone line.
_TELEPHONE_INTERVAL = 11
#: A language that Whisper lacks is kept if most of this many unseen clips or more are found, and if it takes
#: at most this fraction of the clips in Whisper's languages.
_MIN_TRIAL_COUNT, _MAX_FALSE_ALARM_RATE = 8, 0.007


class Trainer:
    """Holds the encoded clips, and writes the backends' files for any subset of them."""

    def __init__(self, encoder: Encoder, clips: Sequence[Clip], texts: Texts) -> None:
        self.encoder, self.texts = encoder, texts
        self.encodings = self.encode_clips(clips)

    def encode_clips(self, clips: Sequence[Clip]) -> dict[Clip, Encoding]:
        print(f"Encoding {len(clips)} clips.", flush=True)
        return {clip: encoding for clip in clips if (encoding := self.encoder.encode_clip(clip))}

    def write_embedding_states(
        self, directory: Path, clips: Sequence[Clip], languages: Sequence[str]
    ) -> None:
        """Every clip serves for compensation, but only `languages` become classes."""
        vectors = np.array([self.encodings[clip].vector for clip in clips])
        # Not every language has `mixed` clips, so they count as a corpus, whose direction is removed.
        y, corpora = np.array(
            [(clip.language, clip.source + "+" * (clip.augmentation == "mixed")) for clip in clips]
        ).T
        labels, is_class = np.unique(y, return_inverse=True)[1], np.isin(y, languages)
        whisper = self.encoder.whisper
        source = f"{Path(whisper.model).name} with layers = {list(whisper.layers)}, pooled by their means"
        for output, rank in _WHITENING_RANKS.items():
            X = vectors[:, self.encoder.find_columns(output)]
            compensator = estimate_compensator(
                X, labels, corpora, rank, _SHRINKAGE, _MIN_CORPUS_LANGUAGE_COUNT
            )
            path = directory / f"{output}.safetensors"
            write_state(path, compensator, X[is_class], y[is_class], whisper.column_names(output), source)

    def score_clips(
        self, encodings: Sequence[Encoding], ipa: Ipa, directory: Path, languages: list[str]
    ) -> BackendScores:
        """With the states in `directory`, in the order of `BACKENDS`."""
        whisper = self.encoder.whisper
        seconds, logits, frames, vectors = zip(*encodings, strict=True)
        posteriors = ipa.transform_named(frames, ["posteriors"])["posteriors"]
        backends = [
            (WhisperHead(), whisper.column_names("logits"), np.array(logits)),
            (PhoneLm(table=directory / _TABLE_NAME), ipa.column_names("posteriors"), posteriors),
        ]
        for output in _WHITENING_RANKS:
            X = np.array(vectors)[:, self.encoder.find_columns(output)]
            backends.append(
                (LdaCosine(state=directory / f"{output}.safetensors"), whisper.column_names(output), X)
            )
        scores = np.full((len(backends), len(encodings), len(languages)), np.nan)
        for backend_scores, (backend, columns, X) in zip(scores, backends, strict=True):
            backend.prepare(columns)
            backend_scores[:, [languages.index(name) for name in backend.classes_]] = backend.language_scores(
                X
            )
        return BackendScores(scores, np.zeros(scores.shape[:2]), np.array(seconds))


def assign_trial_folds(clips: Sequence[Clip]) -> tuple[dict[Clip, int], set[Clip]]:
    """The fold of each clip that can be held out honestly, and those of them that are cross-source trials.

    A language's main source is the one with most languages. It is divided by speaker, and is never held out
    if it has no speaker ids. The language's other sources are held out whole.
    """
    language_counts = Counter(source for source, _ in {(clip.source, clip.language) for clip in clips})
    sources = defaultdict(set)
    for clip in clips:
        sources[clip.language].add(clip.source)
    main_sources = {
        language: max(sorted(source_names), key=language_counts.__getitem__)
        for language, source_names in sources.items()
    }
    cross_source = {clip for clip in clips if clip.source != main_sources[clip.language]}
    keys = {clip: clip.language if clip in cross_source else clip.speaker for clip in clips}
    return {clip: zlib.crc32(key.encode()) % _FOLD_COUNT for clip, key in keys.items() if key}, cross_source


def cross_validate(
    trainer: Trainer, folds: dict[Clip, int], trial_clips: Sequence[Clip], ipa: Ipa, languages: list[str]
) -> tuple[list[Clip], BackendScores]:
    """The trials and their scores. Excerpts follow their clips' folds, and other clips join the first."""
    trial_folds = {clip: folds.get(clip, 0) for clip in trial_clips}
    trial_folds |= {
        clip._replace(excerpt_seconds=1): folds[clip]
        for clip in trial_clips
        if clip in folds and clip.compute_hash() % _EXCERPT_INTERVAL == 0 and not clip.augmentation
    }
    encodings = trainer.encodings | trainer.encode_clips(
        [c for c in trial_folds if c not in trainer.encodings]
    )
    trials, parts = [], []
    with tempfile.TemporaryDirectory() as directory:
        write_ngram_table(Path(directory, _TABLE_NAME), trainer.texts, languages)
        for fold in sorted(set(trial_folds.values())):
            training_clips = [clip for clip in trainer.encodings if folds.get(clip) != fold]
            trainer.write_embedding_states(Path(directory), training_clips, languages)
            held_out = [
                clip for clip in encodings if trial_folds.get(clip) == fold and clip.language in languages
            ]
            parts.append(
                trainer.score_clips([encodings[clip] for clip in held_out], ipa, Path(directory), languages)
            )
            trials += held_out
    return trials, BackendScores.concatenate(parts)


def select_languages(trials: list[Clip], predictions: np.ndarray, whisper_languages: list[str]) -> list[str]:
    """Whisper's languages, and the others whose recall and false alarm rate pass the thresholds."""
    is_original = np.array([not clip.excerpt_seconds and not clip.augmentation for clip in trials])
    truth, predictions = np.array([clip.language for clip in trials])[is_original], predictions[is_original]
    selected = list(whisper_languages)
    for language in sorted(set(truth.tolist()) - set(whisper_languages)):
        is_correct = predictions[truth == language] == language
        false_alarm_rate = np.mean(predictions[np.isin(truth, whisper_languages)] == language)
        if is_selected := (
            len(is_correct) >= _MIN_TRIAL_COUNT
            and is_correct.mean() > 0.5
            and false_alarm_rate <= _MAX_FALSE_ALARM_RATE
        ):
            selected.append(language)
        print(
            f"{language} is {'kept' if is_selected else 'left out'}:",
            f"{is_correct.sum()} of {len(is_correct)} found,",
            f"{false_alarm_rate:.2%} false alarms",
        )
    return sorted(selected)


def format_recipe(options: dict[str, Any]) -> str:
    lines = ['extends = "pretrained"', "", "[set]"]
    lines += [f'"ipa.head" = "{_HEAD_NAME}"', f'"phone-lm.table" = "{_TABLE_NAME}"']
    lines += [
        f'"{stage}.state" = "{output}.safetensors"'
        for stage, output in zip(BACKENDS[2:], _WHITENING_RANKS, strict=True)
    ]
    for name, value in options.items():
        if isinstance(value, dict):
            text = "{ " + ", ".join(f"{json.dumps(key)} = {offset}" for key, offset in value.items()) + " }"
        else:
            text = json.dumps(np.round(value, 3).tolist())
        lines.append(f'"fusion.{name}" = {text}')
    return "\n".join(lines) + "\n"


def run_training(arguments: argparse.Namespace) -> None:
    if arguments.output.exists():
        raise lidframe.LidframeError(f"{arguments.output} exists. Choose another --output, or move it.")
    encoder = Encoder(arguments.cache)
    clips, augmented_clips, dev_clips = (
        [clip for path in paths for clip in encoder.read_clips(path)]
        for paths in (arguments.tables, arguments.augmented, arguments.dev)
    )
    clips += [
        clip._replace(augmentation="telephone")
        for clip in clips
        if clip.compute_hash() % _TELEPHONE_INTERVAL == 0
    ]
    clips += [clip._replace(augmentation="mixed") for clip in augmented_clips]
    trainer = Trainer(encoder, clips, read_texts(arguments.text, arguments.transcripts))
    folds, cross_source = assign_trial_folds(list(trainer.encodings))
    candidates = sorted({*encoder.whisper_languages, *(clip.language for clip in [*folds, *dev_clips])})
    transcripts = read_transcripts(arguments.transcripts, list(trainer.encodings))
    # Only what the phone head hasn't been extended with can be a trial.
    head_transcripts = {clip: phones for clip, phones in transcripts.items() if folds.get(clip) != 0}
    head_path = extend_head(encoder, trainer.encodings, head_transcripts, _HELD_OUT_EPOCH_COUNT)
    ipa = load_head(encoder, average_with_base(encoder, head_path))
    trial_clips = [*(clip for clip in folds if clip not in head_transcripts), *dev_clips]
    trials, scores = cross_validate(trainer, folds, trial_clips, ipa, candidates)

    def fit_options(languages: list[str]) -> dict[str, Any]:
        """On the training folds alone, with only `languages` as candidates."""
        originals = [clip._replace(excerpt_seconds=0) for clip in trials]
        rows = np.flatnonzero([clip in folds and clip.language in languages for clip in originals])
        trial_scores = scores.take(rows)
        trial_scores = BackendScores(
            trial_scores.language_scores[:, :, np.isin(candidates, languages)],
            trial_scores.in_set_scores,
            trial_scores.seconds,
        )
        labels = np.searchsorted(languages, [trials[row].language for row in rows])
        weights = np.array([_CROSS_SOURCE_WEIGHT if originals[row] in cross_source else 1.0 for row in rows])
        # Of the transcribed clips, only one fold's are trials.
        weights *= [_FOLD_COUNT if originals[row] in transcripts else 1 for row in rows]
        return fit_fusion_options(trial_scores, labels, weights, languages)

    log_posteriors = compute_log_posteriors(fit_options(candidates), scores, candidates)
    predictions = np.array(candidates)[log_posteriors.argmax(axis=1)]
    languages = select_languages(trials, predictions, encoder.whisper_languages)
    recipe = format_recipe(fit_options(languages))
    head_path = extend_head(encoder, trainer.encodings, transcripts, _FINAL_EPOCH_COUNT, head_path)
    arguments.output.mkdir(parents=True)
    shutil.copy(average_with_base(encoder, head_path), arguments.output / _HEAD_NAME)
    write_ngram_table(arguments.output / _TABLE_NAME, trainer.texts, languages)
    trainer.write_embedding_states(arguments.output, list(trainer.encodings), languages)
    (arguments.output / "recipe.toml").write_text(recipe, encoding="utf-8")
    print(
        f"Wrote a model of {len(languages)} languages. Use it with --model {arguments.output / 'recipe.toml'}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    paths: dict[str, Any] = {"type": Path, "nargs": "+", "default": []}
    parser.add_argument("tables", **paths, help="with the columns path, language, speaker and source")
    parser.add_argument(
        "--augmented", **paths, help="more tables, whose clips are used only in degraded form"
    )
    parser.add_argument("--text", **paths, required=True, help="directories of files named LANGUAGE.txt")
    parser.add_argument("--transcripts", **paths, help="tables with the columns path and text")
    parser.add_argument("--dev", **paths, help="tables that only help decide which languages to keep")
    parser.add_argument("--cache", type=Path, default=Path("exp/pretrained-cache"), help="for encoded clips")
    parser.add_argument("--output", type=Path, required=True, help="a new directory")
    try:
        run_training(parser.parse_args())
    except lidframe.LidframeError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
