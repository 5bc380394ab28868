"""The rows that each fit receives. Spies record their input, in which every row encodes its origin."""

from dataclasses import replace
from itertools import compress
from typing import ClassVar, NamedTuple

import numpy as np
import pytest
from scipy.special import log_softmax

import lidframe
from lidframe import Corpus, Fusion, Pipeline, Utterance
from lidframe.audio.sources import Samples
from lidframe.components.fusion import BackendScores
from lidframe.engine.rows import ORIGINAL, ROW_ID_DTYPE
from lidframe.training.labels import RowFolds
from lidframe_plugins import Gaussian

RATE, SECONDS, LANGUAGES = 2000, 4, ["a", "b", "c"]
TRAIN, DEV, TEST = 0, 1, 2


class Row(NamedTuple):
    split: int
    speaker: int
    clip: int
    is_copy: bool
    is_crop: bool


def decode_rows(X):
    return {Row(*map(round, vector[:5])) for vector in X}


def make_corpus(split, named_speakers=True):
    """A clip is a constant whose value is its number. Each speaker has four clips, in one language."""
    numbers = range(1000 * split, 1000 * split + 72)
    return Corpus(
        [
            Utterance(
                str(n),
                LANGUAGES[n // 4 % 3],
                f"speaker {n // 4}" if named_speakers else "",
                audio=Samples(np.full((SECONDS * RATE, 1), (n + 1) / 4096, np.float32), RATE),
            )
            for n in numbers
        ],
        ["train", "dev", "test"][split],
    )


class Augmenter(lidframe.Frontend):
    gives: ClassVar = "audio"
    sample_rate: ClassVar = RATE

    def transform_one(self, x):
        return x

    def augment(self, x, rng):
        return [-x]


class RowEncoder(lidframe.Frontend):
    """One frame: the fields of a `Row`."""

    sample_rate: ClassVar = RATE

    def transform_one(self, x):
        clip = round(abs(x[0]) * 4096) - 1
        return np.array([[clip // 1000, clip // 4, clip, x[0] < 0, len(x) < SECONDS * RATE]], float)


class FrameSpy(lidframe.Frontend):
    takes: ClassVar = "frames"
    gives: ClassVar = "vectors"

    def fit(self, X, y=None, domains=None):
        is_target = domains == lidframe.TARGET
        CALLS["target"].append({round(frames[0, 2]) for frames in compress(X, is_target)})
        CALLS["frames"].append(decode_rows(frames[0] for frames in X))
        return self

    def transform_one(self, x):
        return x[0]


class TuningSpy(lidframe.Transform):
    """Supervised. It passes on the clips that it learnt from, as columns of 0 and 1."""

    tuned: bool = False

    def fit(self, X, y, speakers, dev):
        if X.shape[1] == 5:  # not the serializability check on synthetic vectors
            CALLS["tuner"].append((decode_rows(X), self.tuned, dev and decode_rows(dev[0]), X, y, speakers))
        self.learnt_ = np.isin(np.arange(72), X[:, 2])
        self.best_params_ = {"tuned": True}
        return self

    def transform(self, X):
        return np.hstack([X, np.tile(self.learnt_, (len(X), 1))])


class BackendSpy(lidframe.Backend):
    """Its in-set score encodes the scored row, which identifies the input of calibration."""

    def fit(self, X, y):
        self.seen_ = X[:, :5]
        return self

    def scores_and_familiarity(self, X):
        tuner_clips = set(np.flatnonzero(X[0, 5:]))
        CALLS["scored"].append((decode_rows(X), decode_rows(self.seen_), tuner_clips))
        return np.eye(3)[X[:, 1].astype(int) % 3], X[:, 2] * 4 + X[:, 3] * 2 + X[:, 4]


CALLS = {}
STAGES = [Augmenter, RowEncoder, FrameSpy, TuningSpy, BackendSpy]


@pytest.fixture
def run_spies(tmp_path, monkeypatch):
    calibrate = Fusion.calibrate

    def record_calibration(self, backend_scores, *arguments):
        codes = backend_scores.in_set_scores[0].round().astype(int)
        CALLS["calibrated"].append({Row(c // 4000, c // 16, c // 4, c & 2, c & 1) for c in codes.tolist()})
        return calibrate(self, backend_scores, *arguments)

    def run_recipe(train, test, dev=None, **settings):
        CALLS.update(frames=[], target=[], tuner=[], scored=[], calibrated=[])
        names = ["augmenter", "row-encoder", "frame-spy", "tuning-spy", "backend-spy"]
        (tmp_path / "spies.toml").write_text("".join(f'[[stage]]\nuse = "{n}"\n' for n in names), "utf-8")
        return lidframe.run(tmp_path / "spies.toml", train, test, dev=dev, plugins=STAGES, **settings)

    monkeypatch.setattr(Fusion, "calibrate", record_calibration)
    return run_recipe


def get_fitted_rows():
    return [*CALLS["frames"], *(fit[0] for fit in CALLS["tuner"]), *(fit for _, fit, _ in CALLS["scored"])]


@pytest.mark.parametrize("dev", [None, make_corpus(DEV)], ids=["folds", "dev"])
def test_fits_receive_only_uncropped_training_rows(run_spies, dev):
    run_spies(make_corpus(TRAIN), make_corpus(TEST), dev)
    for rows in get_fitted_rows():
        assert {(row.split, row.is_crop) for row in rows} == {(TRAIN, False)}
        assert {row.clip for row in rows if row.is_copy} == {row.clip for row in rows if not row.is_copy}


def test_fold_is_scored_by_stages_fitted_without_its_speakers(run_spies):
    run_spies(make_corpus(TRAIN), make_corpus(TEST))
    folds = [call for call in CALLS["scored"] if next(iter(call[0])).split == TRAIN]
    assert len(folds) == 3
    for scored, fitted, tuner_clips in folds:
        speakers = {row.speaker for row in scored}
        assert speakers.isdisjoint(row.speaker for row in fitted)
        assert speakers.isdisjoint(clip // 4 for clip in tuner_clips)
        assert len(speakers | {row.speaker for row in fitted}) == 18


@pytest.mark.parametrize(("dev", "split"), [(None, TRAIN), (make_corpus(DEV), DEV)], ids=["folds", "dev"])
def test_calibration_receives_only_held_out_clips_and_crops(run_spies, dev, split):
    run_spies(make_corpus(TRAIN), make_corpus(TEST), dev)
    (rows,) = CALLS["calibrated"]
    assert {(row.split, row.is_copy) for row in rows} == {(split, False)}
    assert sum(not row.is_crop for row in rows) == 72 < len(rows)


def test_tuning_happens_once_on_whole_development_rows_and_the_folds_reuse_it(run_spies):
    run_spies(make_corpus(TRAIN), make_corpus(TEST), make_corpus(DEV))
    ((_, _, dev, *_),) = CALLS["tuner"]
    assert {(row.split, row.is_copy, row.is_crop) for row in dev} == {(DEV, False, False)}
    run_spies(make_corpus(TRAIN), make_corpus(TEST))
    assert [(tuned, dev) for _, tuned, dev, *_ in CALLS["tuner"]] == [(False, None)] + [(True, None)] * 3


@pytest.mark.parametrize("named_speakers", [True, False])
def test_stage_that_tunes_by_speaker_keeps_copies_with_their_originals(run_spies, named_speakers):
    run_spies(make_corpus(TRAIN, named_speakers), make_corpus(TEST))
    *_, X, y, speakers = CALLS["tuner"][0]
    folds = lidframe.assign_folds(y, speakers).row_folds
    groups = X[:, 1 if named_speakers else 2]
    assert set(folds) == {0, 1, 2}
    assert all(len(set(folds[groups == group])) == 1 for group in groups)


def test_held_out_speakers_are_excluded_from_the_evaluated_system(run_spies):
    results = run_spies(make_corpus(TRAIN), ())
    held_out = {int(u.id) // 4 for u in results.trials["backend-spy"]["held-out"].corpus}
    evaluated, final = ({row.speaker for row in rows} for rows in CALLS["frames"])
    assert held_out and held_out.isdisjoint(evaluated) and final == held_out | evaluated
    assert held_out.isdisjoint(row.speaker for row in CALLS["calibrated"][0])


def make_segmented_corpus(get_speaker):
    """The clips of `make_corpus`, with each speaker's four as segments of one recording."""
    clips, segments = list(make_corpus(TRAIN)), []
    for start in range(0, len(clips), 4):
        group = clips[start : start + 4]
        audio = Samples(np.concatenate([clip.audio.data for clip in group]), RATE)
        segments += [
            replace(
                clip, audio=audio, speaker=get_speaker(clip), start=index * SECONDS, end=(index + 1) * SECONDS
            )
            for index, clip in enumerate(group)
        ]
    return Corpus(segments, "train")


@pytest.mark.parametrize(
    "get_speaker", [lambda _: "", lambda clip: clip.language], ids=["no ids", "one speaker"]
)
def test_segments_of_one_recording_share_a_fold(run_spies, get_speaker):
    run_spies(make_segmented_corpus(get_speaker), make_corpus(TEST))
    folds = [call for call in CALLS["scored"] if next(iter(call[0])).split == TRAIN]
    assert len(folds) == 3
    for scored, fitted, _ in folds:
        assert {row.clip // 4 for row in scored}.isdisjoint(row.clip // 4 for row in fitted)
    assert {row.clip for scored, _, _ in folds for row in scored} == set(range(72))


def test_segments_of_one_recording_are_held_out_together(run_spies):
    results = run_spies(make_segmented_corpus(lambda _: ""), ())
    held_out = {int(u.id) // 4 for u in results.trials["backend-spy"]["held-out"].corpus}
    assert held_out and held_out.isdisjoint(row.clip // 4 for row in CALLS["frames"][0])


def test_windows_of_one_recording_share_a_fold():
    corpus = Corpus(Utterance(str(n), "ab"[n % 2], audio=b"%d" % n) for n in range(12))
    ids = np.array(
        [(utterance, window, ORIGINAL) for utterance in range(12) for window in range(5)], ROW_ID_DTYPE
    )
    folds = RowFolds(corpus, ids, seed=0)
    masks = np.array([folds.select_held_out_rows(ids, fold) for fold in range(3)])
    assert sorted(masks.reshape(3, 12, 5).sum(axis=2).ravel()) == [0] * 24 + [5] * 12


def assign_domains(corpus, is_telephone):
    return Corpus([replace(u, domain="Phone" if is_telephone(u) else "radio") for u in corpus], corpus.name)


@pytest.mark.parametrize("target_domain", ["phone", "radio"])
def test_fits_and_calibration_follow_the_target_domain(run_spies, target_domain):
    train = assign_domains(make_corpus(TRAIN), lambda u: int(u.id) < 24)
    results = run_spies(train, make_corpus(TEST), target_domain=target_domain)
    expected = set(range(24) if target_domain == "phone" else range(24, 72))
    assert CALLS["target"] == [expected]
    assert {row.clip for row in CALLS["calibrated"][0]} == expected
    assert not results.caveats


def test_calibration_uses_every_domain_if_the_target_lacks_a_language(run_spies):
    train = assign_domains(make_corpus(TRAIN), lambda u: u.language != "c")
    run_spies(train, make_corpus(TEST), target_domain="phone")
    assert {row.clip for row in CALLS["calibrated"][0]} == set(range(72))


def test_missing_or_misspelt_target_domain_is_reported(run_spies):
    train = assign_domains(make_corpus(TRAIN), lambda u: int(u.id) < 24)
    assert any("--target-domain" in caveat for caveat in run_spies(train, make_corpus(TEST)).caveats)
    with pytest.raises(lidframe.LidframeError, match="Did you mean 'radio'"):
        run_spies(train, make_corpus(TEST), target_domain="raido")


def test_changing_the_target_domain_invalidates_cached_fits(run_spies, tmp_path):
    train = assign_domains(make_corpus(TRAIN), lambda u: int(u.id) < 24)
    for target_domain in ("radio", "phone"):
        run_spies(train, make_corpus(TEST), target_domain=target_domain, cache=tmp_path / "cache")
    assert CALLS["target"] == [set(range(24))]


@pytest.mark.parametrize(("source", "destination"), [(TRAIN, DEV), (TRAIN, TEST), (DEV, TEST)])
@pytest.mark.parametrize(("start", "message"), [(0, "are also in"), (1, "overlap segments of")])
def test_run_reports_audio_shared_between_splits(run_spies, source, destination, start, message):
    splits = [make_corpus(split) for split in (TRAIN, DEV, TEST)]
    leaked = replace(splits[source][0], id="leaked", speaker="new", start=start)
    splits[destination] = Corpus([*splits[destination], leaked], splits[destination].name)
    (caveat,) = run_spies(splits[TRAIN], splits[TEST], splits[DEV], durations=[2]).caveats
    assert f"of {splits[destination].name} {message} {splits[source].name}" in caveat


def test_fit_reports_vectors_shared_with_dev_and_stores_no_id():
    vectors = np.random.default_rng(0).normal(size=(60, 3))
    utterances = [Utterance(f"secret{n}", "ab"[n % 2], f"s{n}", vector=vectors[n]) for n in range(60)]
    train = Corpus(utterances[:40])
    assert not Pipeline([Gaussian()]).fit(train, dev=Corpus(utterances[40:])).caveats
    dev = Corpus(replace(u, speaker="") for u in utterances[39:])
    with pytest.warns(lidframe.LidframeWarning, match="secret39") as record:
        (caveat,) = Pipeline([Gaussian()]).fit(train, dev=dev).caveats
    assert len(record) == 1
    assert "overlap the training data" in caveat and "secret" not in caveat


def test_calibration_recovers_known_likelihoods_from_scaled_and_shifted_scores():
    rng = np.random.default_rng(0)
    labels = np.arange(6000) % 3
    true_scores = 1.5 * (
        1.5 * np.eye(3)[labels] + rng.standard_normal((len(labels), 3))
    )  # unit Gaussians' ratios
    noise = rng.standard_normal(true_scores.shape)
    backend_scores = BackendScores(
        np.stack([7 * true_scores + [3, 0, -2], noise]), np.zeros((2, 6000)), np.full(6000, 30.0)
    )
    fusion = Fusion(offset_penalty=0).initialize_state(LANGUAGES, ["good", "noise"])
    fusion.calibrate(backend_scores, labels, np.full(6000, True))
    posteriors = np.exp(fusion.compute_log_likelihoods(backend_scores))
    assert np.abs(posteriors - np.exp(log_softmax(true_scores, axis=1))).mean() < 0.01


def test_pipeline_gives_true_posteriors_despite_class_imbalance():
    rng, means = np.random.default_rng(0), 1.5 * np.eye(3)
    labels = rng.choice(3, 3000, p=[0.6, 0.3, 0.1])
    pipeline = Pipeline([Gaussian()]).fit(means[labels] + rng.standard_normal((3000, 3)), labels)
    X = means[np.arange(90) % 3] + rng.standard_normal((90, 3))
    posteriors = [
        [p for _, p in sorted(answer.probabilities.items())] for answer in pipeline.identify_many(X)
    ]
    assert np.abs(posteriors - np.exp(log_softmax(X @ means, axis=1))).mean() < 0.02


def test_saved_model_names_no_recording_or_speaker(small_corpus, evaluation_corpus, tmp_path):
    (corrupt_path := tmp_path / "secret-call.wav").write_bytes(b"not audio")
    train = Corpus(
        [*small_corpus, Utterance("secret-id", "en", "secret-speaker", audio=corrupt_path)], "secret-corpus"
    )
    test = Corpus(
        [*evaluation_corpus, Utterance("again", "en", "secret-speaker", audio=corrupt_path)], "secret-test"
    )
    results = lidframe.run("gsv-svm", train, test, exp=tmp_path / "exp", options={"gsv.n_components": 8})
    assert all(any(name in text for text in results.caveats) for name in ("secret-call", "secret-speaker"))
    assert "Skipped 1 of 37 training utterances." in lidframe.load(tmp_path / "exp" / "model.lid").caveats
    assert b"secret" not in (tmp_path / "exp" / "model.lid").read_bytes()
