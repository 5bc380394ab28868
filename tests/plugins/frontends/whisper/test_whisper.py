"""Whisper on ONNX Runtime, against transformers' own model."""

import json
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soxr
from checkpoints import WIDTH, write_whisper
from conftest import CORPUS, ROOT, TRAIN, parse_json_lines, read_clip, run_cli
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import lidframe
from lidframe.testing import check_component
from lidframe_plugins import Whisper, WhisperHead
from lidframe_plugins.frontends.onnx_runtime import select_providers
from lidframe_plugins.frontends.whisper import network as whisper_network
from lidframe_plugins.frontends.whisper import padding as whisper_padding
from lidframe_plugins.frontends.whisper.graph import build_graph
from lidframe_plugins.frontends.whisper.weights import LANGUAGES

TINY = "openai/whisper-tiny"
SPEECH = soxr.resample(read_clip("en-000"), 8000, 16000)


def compute_outputs(encoder, x=SPEECH, names=("vectors", "logits", "frames")):
    return {name: values[0] for name, values in encoder.transform_named([x], names).items()}


def compute_logits(encoder, x=SPEECH):
    return compute_outputs(encoder, x, ["logits"])["logits"]


def assert_matches_transformers(model):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    encoder = Whisper(model=str(model), precision="float32", padding=30, layers=[-2], frames_layer=1)
    actual, directory = compute_outputs(encoder), encoder.get_directory()
    reference = transformers.WhisperForConditionalGeneration.from_pretrained(directory).eval()
    extract = transformers.WhisperFeatureExtractor(reference.config.num_mel_bins)
    features = extract(SPEECH, sampling_rate=16000, return_tensors="pt").input_features
    start = torch.tensor([[reference.config.decoder_start_token_id]])
    with torch.inference_mode():
        output = reference(features, decoder_input_ids=start, output_hidden_states=True)
    tokens = json.loads((directory / "generation_config.json").read_bytes())["lang_to_id"]
    columns = [tokens[f"<|{code}|>"] for code in encoder.column_names("logits")]
    first, second_from_top = (
        torch.nn.functional.layer_norm(states[0, : len(SPEECH) // 320], [reference.config.d_model])
        for states in (output.encoder_hidden_states[1], output.encoder_hidden_states[-2])
    )
    vector = torch.cat([*torch.std_mean(second_from_top, dim=0), output.decoder_hidden_states[-1][0, 0]])
    assert len(columns) == len(tokens)
    np.testing.assert_allclose(actual["logits"], output.logits[0, 0, columns], atol=2e-3)
    np.testing.assert_allclose(actual["vectors"], vector, atol=2e-3)
    np.testing.assert_allclose(actual["frames"], first, atol=2e-3, rtol=1e-3)


def test_outputs_match_transformers_with_added_tokens_and_128_bands(whisper_directory, tmp_path):
    assert_matches_transformers(whisper_directory)
    assert_matches_transformers(write_whisper(tmp_path, languages=[*LANGUAGES, "kab"], n_mels=128, seed=1))


@pytest.mark.downloads
def test_published_tiny_matches_transformers():
    assert_matches_transformers(TINY)


@pytest.mark.downloads
@pytest.mark.parametrize("gain", [1, 0.03])
def test_shipped_padding_tokens_approximate_full_window(gain):
    clips = [
        gain * soxr.resample(read_clip(f"{code}-00{n}"), 8000, 16000)
        for code in ("de", "es")
        for n in range(4)
    ]

    def compute_probabilities(**options):
        odds = np.exp(
            Whisper(model=TINY, **options).transform_named(clips, ["logits"])["logits"], dtype=float
        )
        return odds / odds.sum(axis=1, keepdims=True)

    exact = compute_probabilities(precision="float32", padding=30)
    token_error, truncation_error = (
        np.abs(compute_probabilities(padding=p) - exact).sum(1).mean() / 2 for p in (None, 1)
    )
    assert 0 < token_error < 0.08 < truncation_error


@pytest.mark.downloads
def test_identify_runs_without_training():
    flags = ["--set", f"whisper.model={TINY}", "--json", "--languages", "en,de,zh"]
    (answer,) = parse_json_lines(run_cli("identify", CORPUS / "test" / "en-000.ogg", *flags).stdout)
    assert max(answer["probabilities"], key=answer["probabilities"].get) == "en"


@pytest.mark.downloads
def test_neural_recipe_reaches_low_error(small_corpus, evaluation_corpus, tmp_path):
    test = evaluation_corpus.filter_utterances(lambda u: int(u.id[-3:]) < 5)
    results = lidframe.run("neural", small_corpus, test, exp=tmp_path, options={"whisper.model": TINY})
    assert results.systems["fusion"]["test"]["error"] < 0.3


def test_neural_recipe_saves_scored_model_and_reuses_encodings(
    small_corpus, evaluation_corpus, whisper_directory, tmp_path
):
    test, options = (
        evaluation_corpus.filter_utterances(lambda u: u.id.endswith("000")),
        {"whisper.model": str(whisper_directory)},
    )
    options["whisper.padding"] = 0.2
    first = lidframe.run("neural", small_corpus, test, exp=tmp_path, options=options, jobs=1)
    saved = lidframe.load(tmp_path / "model.lid").identify(test[0]).probabilities
    scored = np.exp(first.trials["fusion"]["test"].scores[0])
    np.testing.assert_allclose([saved[name] for name in first.model.languages], scored, atol=1e-3)
    second = lidframe.run(
        "neural", small_corpus, test, exp=tmp_path, options=options | {"fusion.doubt": 0}, jobs=1
    )
    assert second.stages["whisper"]["seconds"] is None


def test_pretrained_model_embeds_same_vectors_by_either_call(whisper_directory):
    model = lidframe.Pipeline.from_recipe("whisper", {"whisper.model": str(whisper_directory)})
    vectors = model.embed(path := CORPUS / "test" / "en-000.ogg")
    np.testing.assert_array_equal(vectors, model.embed(path, stage="whisper.vectors"))
    np.testing.assert_allclose(lidframe.embed(path, model).vectors, vectors, atol=1e-6)


def test_int8_approximates_float32_in_cpu_and_gpu_graphs(whisper_directory, monkeypatch):
    exact = compute_logits(Whisper(model=str(whisper_directory), precision="float32", padding=1))
    encoder = Whisper(model=str(whisper_directory), precision="int8", padding=1)
    on_cpu, weights = compute_logits(encoder), encoder.get_weights()
    monkeypatch.setattr(whisper_network, "_sessions", {})
    monkeypatch.setattr(whisper_network, "uses_gpu", lambda: True)
    for actual in (on_cpu, compute_logits(encoder)):
        assert 0 < np.abs(actual - exact).max() < 0.15 * exact.std()
    graphs = [build_graph(weights.shape, weights.read(), part, on_cpu=False)[0] for part in range(5)]
    assert not any(b"DynamicQuantize" in graph for graph in graphs)


@given(st.integers(0, 40_000), st.floats(0, 4))
def test_logits_are_independent_of_batch_outputs_and_thread(whisper_directory, length, gain):
    encoder, x = Whisper(model=str(whisper_directory), precision="int8", padding=0.1), gain * SPEECH[:length]
    unbatched = compute_logits(encoder, x)
    batched = encoder.transform_named([100 * SPEECH[:4000], x], ["frames", "logits"])["logits"][1]
    with ThreadPoolExecutor(2) as pool:
        threaded, _ = pool.map(compute_logits, [encoder] * 2, [x, SPEECH[:9000]])
    assert np.isfinite(unbatched).all()
    np.testing.assert_array_equal([batched, threaded], [unbatched, unbatched])


def test_pass_opens_and_runs_only_the_required_layers(whisper_directory, monkeypatch):
    monkeypatch.setattr(whisper_network, "_sessions", {})
    encoder = prepare_encoder(whisper_directory, padding=0, shallow_layer=1, layers=[1, 3], pooling="mean")
    transform_intervals, whole = encoder.encode_intervals(SPEECH), np.array([[0, len(SPEECH)]])
    (shallow,) = transform_intervals(whole, ["shallow_means"])["shallow_means"]
    assert [len(sessions) for sessions in whisper_network._sessions.values()] == [2]
    (resumed,) = transform_intervals(whole, ["vectors"])["vectors"]
    np.testing.assert_array_equal(resumed, encoder.transform_one(SPEECH))
    np.testing.assert_array_equal(shallow, resumed[:WIDTH])
    assert encoder.column_names("shallow_means") == encoder.column_names("vectors")[:WIDTH]


def test_intervals_pool_the_frames_of_one_pass(whisper_directory):
    encoder, x = prepare_encoder(whisper_directory, padding=0), SPEECH[:32_000]
    frames = compute_outputs(encoder, x, ["frames"])["frames"].astype(float)
    actual = encoder.encode_intervals(x)(np.array([[0, 6400], [3200, 32_000]]), ["frame_means"])
    np.testing.assert_allclose(actual["frame_means"], [frames[:20].mean(0), frames[10:].mean(0)], atol=1e-3)


@pytest.mark.parametrize("n_frozen", [1, 3])
def test_exact_precomputed_states_leave_logits_unchanged(whisper_directory, n_frozen):
    weights = Whisper(model=str(whisper_directory)).get_weights()
    inputs = whisper_padding.pad_with_silence(SPEECH, weights.shape, 2)
    full_window = whisper_network.EncoderPass(weights, inputs)
    states = np.array([full_window.compute_layer(number)[-50:] for number in range(n_frozen + 1)])
    shortened = inputs | {"positions": inputs["positions"][:-50], "padding_states": states}
    _, actual = whisper_network.EncoderPass(weights, shortened).run_decoder()
    np.testing.assert_allclose(actual, full_window.run_decoder()[1], atol=1e-4)


@pytest.fixture
def checkpoint_with_table(tmp_path, monkeypatch):
    """The recipe's table for a checkpoint with only four kinds of position, so that groups lose nothing."""
    directory = write_whisper(tmp_path / "whisper")
    tensors = load_file(directory / "model.safetensors")
    positions = tensors["model.encoder.embed_positions.weight"]
    positions[:] = 10 * positions[np.arange(1500) % 10 // 3]
    tensors["model.encoder.layers.0.self_attn.out_proj.weight"][:] = (
        0  # first-layer padding states are independent of the speech
    )
    save_file(tensors, directory / "model.safetensors")
    monkeypatch.setattr(whisper_padding, "get_table_path", lambda identity: tmp_path / identity)
    assert not prepare_encoder(directory).stand_ins_
    arguments = [directory, TRAIN, "--groups", 6, "--frozen", 1, "--clips", 3]
    monkeypatch.setattr(sys, "argv", ["make.py", *map(str, arguments)])
    runpy.run_path(str(ROOT / "recipes" / "whisper-stand-ins" / "make.py"), run_name="__main__")
    return directory


def prepare_encoder(directory, **options):
    encoder = Whisper(model=str(directory), precision="float32", **options)
    encoder.prepare()
    return encoder


def test_padding_tokens_match_full_window_at_any_length_and_level(checkpoint_with_table):
    with_tokens, full_window, truncated = (
        prepare_encoder(checkpoint_with_table, padding=seconds) for seconds in (None, 30, 1)
    )
    assert with_tokens.stand_ins_
    long = np.resize(SPEECH, 480_000)
    for x in (SPEECH[:300], SPEECH, SPEECH / 50, long[:400_000], long[:474_700], long[:479_000], long):
        np.testing.assert_allclose(compute_logits(with_tokens, x), compute_logits(full_window, x), atol=0.03)
    assert np.abs(compute_logits(truncated) - compute_logits(full_window)).max() > 0.3


@pytest.mark.parametrize(
    ("options", "width"),
    [
        ({}, 7 * WIDTH),
        ({"n_layers": 0}, WIDTH),
        ({"n_layers": 9}, 7 * WIDTH),
        ({"layers": [0.5, -1], "decoder_state": False}, 4 * WIDTH),
    ],
)
def test_options_determine_vector_width(whisper_directory, options, width):
    assert prepare_encoder(whisper_directory, padding=0, **options).transform_one(SPEECH).shape == (width,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": [4]}, "no layer 4"),
        ({"frames_layer": 1.5}, "no layer 1.5"),
        ({"n_layers": 0, "decoder_state": False}, "empty"),
        ({"device": "cpu"}, "--device"),
    ],
)
def test_invalid_option_is_named(whisper_directory, options, message):
    with pytest.raises(lidframe.LidframeError, match=message):
        prepare_encoder(whisper_directory, **options)


def test_provider_selection_uses_gpu_or_raises():
    cpu, gpu = "CPUExecutionProvider", "CUDAExecutionProvider"
    choose = select_providers
    assert choose("auto", [cpu]) == choose("cpu", [gpu, cpu]) == [cpu]
    assert choose("auto", [gpu, cpu])[0][0] == gpu
    assert choose("cuda:1", [gpu, cpu])[0][1]["device_id"] == "1"
    for device, message in (("cuda", "onnxruntime-gpu"), ("tpu9", "tpu9")):
        with pytest.raises(lidframe.LidframeError, match=message):
            choose(device, [cpu])


def test_encoder_conforms(whisper_directory):
    check_component(Whisper(model=str(whisper_directory), padding=0.2))


def test_head_conforms_and_matches_regional_codes_and_names():
    X = np.random.default_rng(0).normal(size=(24, 99))
    check_component(WhisperHead(), X)
    with pytest.warns(lidframe.LidframeWarning, match="kab, yue"):
        head = WhisperHead().fit(X, ["zh-CN", "English", "kab", "yue"] * 6)
    odds = np.diff(head.language_scores(X))[:, 0]
    assert head.classes_.tolist() == ["English", "zh-CN"]
    np.testing.assert_allclose(odds, X[:, LANGUAGES.index("zh")] - X[:, LANGUAGES.index("en")])


@pytest.mark.parametrize(("n_mels", "n_languages"), [(80, 99), (128, 100)])
def test_unlisted_languages_default_by_mel_count(tmp_path, n_mels, n_languages):
    directory = write_whisper(tmp_path, languages=LANGUAGES, n_mels=n_mels)
    (directory / "generation_config.json").write_text('{"is_multilingual": true}', encoding="utf-8")
    model = lidframe.Pipeline.from_recipe("whisper", {"whisper.model": str(directory)})
    assert sorted(model.languages) == sorted(LANGUAGES[:n_languages])


def test_mean_pooling_selects_mean_columns_by_name(whisper_directory):
    both, means = (
        prepare_encoder(whisper_directory, padding=0, pooling=name) for name in ("mean-std", "mean")
    )
    by_name = dict(zip(both.column_names("vectors"), both.transform_one(SPEECH), strict=True))
    names = means.column_names("vectors")
    assert names == [name for name in by_name if "/std/" not in name]
    assert names[0] == both.column_names("frames")[0].replace("layer2", "layer3/mean")
    np.testing.assert_array_equal(means.transform_one(SPEECH), [by_name[name] for name in names])
