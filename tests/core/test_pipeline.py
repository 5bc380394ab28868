"""The Python API: fitting, identifying, and that scores never depend on how they were asked for."""

import os
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest
import soundfile
import soxr
import tones
from conftest import CORPUS, TINY, read_clip, read_rows
from threadpoolctl import threadpool_info, threadpool_limits

import lidframe
from lidframe import LidframeError, Pipeline
from lidframe_plugins import Gaussian, GmmSupervector, Lda, Mfcc, Normalize, Svm, Vad

PATHS = [CORPUS / "test" / f"{language}-00{n}.ogg" for language in ("de", "en", "es") for n in range(3)]
TIME = np.arange(40 * 8000) / 8000
RINGING = 0.2 * (np.sin(2 * np.pi * 440 * TIME) + np.sin(2 * np.pi * 480 * TIME)) * (TIME % 6 < 2)


def stack_probabilities(results):
    return np.array([[p for _, p in sorted(result.probabilities.items())] for result in results])


def load_speech(language, count=5):
    return np.concatenate([read_clip(f"{language}-00{n}") for n in range(count)])


def test_scores_are_independent_of_batching_workers_and_input_type(model, experiment_directory):
    expected = stack_probabilities(map(model.identify, PATHS))
    scored = {row.pop("utt"): row for row in read_rows(experiment_directory / "scores" / "svm" / "test.tsv")}
    with ThreadPoolExecutor(4) as threads:
        variants = [
            stack_probabilities(model.identify_many(PATHS)),
            stack_probabilities(model.identify_many(PATHS[::-1], jobs=2))[::-1],
            stack_probabilities(model.identify(read_clip(path.stem), sample_rate=8000) for path in PATHS),
            stack_probabilities(model.identify(path.read_bytes()) for path in PATHS),
            stack_probabilities(threads.map(model.identify, PATHS)),
            np.exp([[float(score) for score in scored[f"test-{path.stem}"].values()] for path in PATHS]),
        ]
    for variant in variants:
        np.testing.assert_allclose(variant, expected, atol=1e-5)


def test_training_is_independent_of_cache_workers_and_saving(small_corpus, tmp_path):
    def fit_pipeline(**options):
        return Pipeline.from_recipe("gsv-svm", TINY).fit(small_corpus, **options)

    first = fit_pipeline()
    first.save(tmp_path / "模型.lid")
    for other in (
        fit_pipeline(jobs=2),
        fit_pipeline(jobs=2, cache=tmp_path / "é"),
        lidframe.load(tmp_path / "模型.lid"),
    ):
        np.testing.assert_allclose(
            stack_probabilities(other.identify_many(PATHS)),
            stack_probabilities(first.identify_many(PATHS)),
            atol=1e-5,
        )


def test_fitting_from_lists_has_no_side_effects(small_corpus, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    names = {"de": "no", "en": "nan", "es": "Français"}
    clips = [soundfile.read(u.audio, dtype="int16")[0] for u in small_corpus]
    import_module("sklearn")  # which sets variables of its own
    environment, random_state = dict(os.environ), np.random.get_state()[1].copy()
    pipeline = Pipeline([Vad(), Mfcc(), GmmSupervector(n_components=8), Normalize(), Svm()])
    pipeline.fit(clips, [names[u.language] for u in small_corpus], sample_rate=8000)
    assert pipeline.identify(clips[0], 8000).language == names[small_corpus[0].language]
    assert (capfd.readouterr(), list(tmp_path.iterdir()), dict(os.environ)) == (("", ""), [], environment)
    np.testing.assert_array_equal(np.random.get_state()[1], random_state)
    pipeline.save("model.lid")
    assert lidframe.load("model.lid").languages == ["Français", "nan", "no"]


def test_pipeline_can_start_from_vectors():
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    X = rng.normal(size=(90, 6)) + 5 * np.eye(3, 6)[labels]
    pipeline = Pipeline([Lda(), Gaussian()]).fit(X, np.array(["a", "b", "c"])[labels])
    assert [pipeline.identify(5 * row).language for row in np.eye(3, 6)] == ["a", "b", "c"]


@pytest.mark.parametrize("prefix", [0 * TIME, RINGING], ids=["silence", "ringing"])
def test_long_non_speech_prefix_does_not_change_the_language(model, prefix):
    prefix_result = model.identify(prefix, 8000)
    assert (prefix_result.language, prefix_result.reason, prefix_result.probabilities) == (
        None,
        "no speech",
        {},
    )
    for language in model.languages:
        assert model.identify(np.concatenate([prefix, load_speech(language)]), 8000).language == language


def test_whole_file_is_scored(model):
    opening = np.resize(load_speech("en"), 30 * 8000)
    assert (
        model.identify(np.concatenate([opening, np.resize(load_speech("es"), 120 * 8000)]), 8000).language
        == "es"
    )


def test_result_is_independent_of_gain_sample_rate_and_channel_layout(model):
    x = load_speech("de")
    variants = [x * 1e-4, (x * 30000).astype(np.int16), np.c_[x, 0 * x], np.c_[x, -x], np.array([0 * x, x])]
    results = [
        *(model.identify(variant, 8000) for variant in variants),
        model.identify(soxr.resample(x, 8000, 44100), 44100),
    ]
    np.testing.assert_allclose(
        stack_probabilities(results), stack_probabilities([model.identify(x, 8000)] * 6), atol=0.02
    )


def test_one_second_never_gets_near_certainty(model):
    results = [model.identify(read_clip(path.stem)[2000:10000], 8000) for path in PATHS]
    assert 0.4 < stack_probabilities(result for result in results if result.language).max() < 0.99


def test_languages_and_priors_follow_bayes_rule(model):
    x = read_clip("en-001")[:12000]
    de, en, es = stack_probabilities([model.identify(x, 8000)])[0]
    assert model.identify(x, 8000, languages=["de", "es"]).probabilities["es"] == pytest.approx(
        es / (de + es)
    )
    expected = 0.8 * de / (0.8 * de + 0.1 * en + 0.1 * es)
    assert model.identify(x, 8000, priors={"de": 0.8}).probabilities["de"] == pytest.approx(expected)
    assert model.identify(x, 8000, min_confidence=0.9999).reason == "unsure"
    with pytest.raises(LidframeError, match=r"unknown language 'enn'\. Did you mean 'en'"):
        model.identify(x, 8000, languages=["enn"])


def test_open_set_rejects_an_unknown_language_more_often(train_corpus, evaluation_corpus):
    results = lidframe.run(
        "quickstart", train_corpus, evaluation_corpus, languages=["de", "es"], open_set=0.2
    )
    metrics = results.systems["svm"]["test"]
    assert 1 - metrics["unknown_accepted"] > metrics["known_rejected"]
    reasons = [result.reason for result in results.model.identify_many(evaluation_corpus, open_set=0.2)]
    rejected = metrics["known_rejected"] * 30 + (1 - metrics["unknown_accepted"]) * 15
    assert reasons.count("unknown") == round(rejected)


def test_timeline_is_in_file_time(model):
    first, second, pause = load_speech("es"), load_speech("de"), np.zeros(8 * 8000)
    segments = model.timeline(np.concatenate([pause, first, second, pause]), 8000)
    assert [segment.language for segment in segments] == ["es", "de"]
    edges = np.cumsum([len(pause), len(first), len(second)]) / 8000
    np.testing.assert_allclose([segments[0].start, segments[1].start, segments[1].end], edges, atol=1)


def test_stream_result_is_independent_of_chunk_size(model):
    pcm = (load_speech("es", 8) * 32767).astype("<i2")
    small_chunks, whole = model.stream(8000), model.stream(8000)
    results = [small_chunks.feed(pcm[start : start + 160].tobytes()) for start in range(0, len(pcm), 160)]
    whole.feed(pcm)
    assert (results[0].reason, results[-1].language) == ("no speech", "es")
    assert small_chunks.result() == whole.result()


def test_stream_ignores_ringing_and_follows_a_language_change(model):
    stream, now = model.stream(8000), []
    for part in (RINGING[: 12 * 8000], load_speech("es"), load_speech("de")):
        stream.feed(part)
        now.append(stream.now)
    assert now == [None, "es", "de"]
    assert [segment.language for segment in stream.segments] == ["es", "de"]
    assert stream.segments[0].start == pytest.approx(12, abs=0.5)


def test_embed_returns_any_stages_output(model):
    assert model.embed(PATHS[0], stage="sdc").shape[1] == 56
    np.testing.assert_allclose(
        model.embed(PATHS[0]), model.stages["normalize"].transform(model.embed(PATHS[0], stage="gsv"))
    )
    with pytest.raises(LidframeError, match="Did you mean 'gsv'"):
        model.embed(PATHS[0], stage="gvs")


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (np.ones(8000), None, "sample_rate"),
        (np.full(8000, np.nan), 8000, "NaN"),
        (np.empty(0), 8000, "empty"),
        ("absent.wav", None, "absent.wav"),
    ],
)
def test_invalid_audio_raises_with_its_cause(model, audio, rate, message):
    with pytest.raises(LidframeError, match=message):
        model.identify(audio, rate)


def test_untrained_pipeline_raises():
    with pytest.raises(LidframeError, match="hasn't been trained"):
        Pipeline.from_recipe("gsv-svm").identify(PATHS[0])


def test_blas_has_one_thread_beside_an_encoder_and_is_restored():
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}

    class ThreadCountRecorder(tones.Pitch):
        def transform_one(self, x):
            thread_counts.append(get_thread_counts())
            return super().transform_one(x)

    thread_counts = []
    model = lidframe.Pipeline(
        [ThreadCountRecorder(), tones.PitchBackend()], plugins=[ThreadCountRecorder, tones.PitchBackend]
    )
    clip = tones.synthesize_turns(("en", 1))
    with threadpool_limits(2):
        before = get_thread_counts()
        model.identify(clip, tones.RATE)
        assert (thread_counts, get_thread_counts()) == ([{1} if before else set()], before)


def test_load_without_a_path_builds_the_pretrained_recipe():
    default, expected = lidframe.load(), Pipeline.from_recipe("pretrained")
    assert [(name, stage.get_params()) for name, stage in default.stages.items()] == [
        (name, stage.get_params()) for name, stage in expected.stages.items()
    ]


def test_fit_warns_when_development_data_share_speakers_with_training_data():
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    train, dev = (
        lidframe.Corpus.from_lists(
            rng.normal(size=(60, 3)), labels, speakers=np.arange(60) % 6, kind="vectors"
        )
        for _ in range(2)
    )
    with pytest.warns(lidframe.LidframeWarning, match="speaker"):
        Pipeline([Gaussian()]).fit(train, dev=dev)
