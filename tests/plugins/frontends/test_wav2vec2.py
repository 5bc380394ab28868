"""`wav2vec2`, against the layers of transformers' whole model."""

import json
import shutil

import numpy as np
import pytest
import soxr
from checkpoints import write_encoder
from conftest import read_clip
from safetensors.numpy import load_file, save_file

from lidframe import LidframeError
from lidframe.testing import check_component, synthesize_speech
from lidframe_plugins import Wav2Vec2
from lidframe_plugins.frontends import wav2vec2

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

#: It has an odd number of filterbank frames, which w2v-BERT's feature extractor pads by default.
SPEECH = soxr.resample(read_clip("en-000"), 8000, 16000)[: 400 + 160 * 100]
XLS_R = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
ARCHITECTURES = {
    **{name: {"model_type": name, "extractor_options": {}} for name in wav2vec2._MODEL_TYPES},
    "xls-r": {**XLS_R, "extractor_options": {"return_attention_mask": True}},
    "unnormalized": {**XLS_R, "extractor_options": {"do_normalize": False}},
    "no extractor": XLS_R,
}


@pytest.fixture
def checkpoint(tmp_path):
    return write_encoder(tmp_path / "encoder")


def assert_matches_layer_outputs(encoder, numbers):
    directory, states = encoder.get_directory(), []
    reference = transformers.AutoModel.from_pretrained(directory)
    for layer in reference.encoder.layers:
        layer.register_forward_hook(
            lambda _, __, output: states.append(output[0] if isinstance(output, tuple) else output)
        )
    extractor = transformers.Wav2Vec2FeatureExtractor()
    if (directory / "preprocessor_config.json").exists():
        extractor = transformers.AutoFeatureExtractor.from_pretrained(directory)
    inputs = extractor(SPEECH, sampling_rate=16000, return_tensors="pt")
    with torch.inference_mode():
        reference(**inputs)
    frame_count = int(inputs.attention_mask.sum()) if "input_features" in inputs else None
    layers = [states[number - 1][0, :frame_count] for number in numbers]
    results = encoder.transform_named([SPEECH], ["vectors", "frames"])
    expected = torch.cat([part for layer in layers for part in torch.std_mean(layer, dim=0)])
    np.testing.assert_allclose(results["vectors"][0], expected, atol=1e-3)
    np.testing.assert_allclose(results["frames"][0], layers[-1], atol=2e-3)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_frames_and_pooled_states_match_layer_outputs(architecture, tmp_path):
    directory = str(write_encoder(tmp_path, **ARCHITECTURES[architecture]))
    assert_matches_layer_outputs(Wav2Vec2(model=directory, layers=[1, 0.67]), [1, 2])
    assert_matches_layer_outputs(Wav2Vec2(model=directory, layers=[-1]), [3])


@pytest.mark.downloads
def test_published_model_matches_layer_outputs():
    assert_matches_layer_outputs(Wav2Vec2(layers=[1, 2]), [1, 2])


def test_frames_may_come_from_a_layer_above_those_pooled(checkpoint):
    first, second = (Wav2Vec2(model=str(checkpoint), layers=[number], frames_layer=3) for number in (1, 3))
    np.testing.assert_equal(*(encoder.transform_named([SPEECH], ["frames"]) for encoder in (first, second)))


def test_feature_extractor_is_read_from_a_saved_processor(tmp_path):
    path = write_encoder(tmp_path, **ARCHITECTURES["unnormalized"]) / "preprocessor_config.json"
    expected = Wav2Vec2(model=str(tmp_path), layers=[1]).transform_one(SPEECH)
    processor = {"feature_extractor": json.loads(path.read_bytes())}
    path.rename(tmp_path / "processor_config.json").write_text(json.dumps(processor), "utf-8")
    np.testing.assert_equal(Wav2Vec2(model=str(tmp_path), layers=[1]).transform_one(SPEECH), expected)


def test_checkpoint_with_missing_weight_is_rejected(checkpoint):
    tensors = load_file(path := checkpoint / "model.safetensors")
    del tensors["feature_projection.projection.weight"]
    save_file(tensors, path, {"format": "pt"})
    with pytest.raises(LidframeError, match=r"lacks feature_projection\.projection\.weight"):
        Wav2Vec2(model=str(checkpoint), layers=[1]).transform_one(SPEECH)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", {"model_type": "bert"}, "model_type is 'bert'"),
        ("config.json", {"model_type": "whisper"}, "Use the component `whisper`"),
        ("config.json", {"num_hidden_layers": 1}, "no layer 2; it has 1 to 1"),
        ("config.json", {"intermediate_size": 48}, "disagrees with config.json"),
        ("config.json", {"hidden_size": "wide"}, "can't be loaded"),
        ("config.json", b"{", "config.json can't be read"),
        ("model.safetensors", b"truncated", "can't be loaded"),
        ("preprocessor_config.json", b'{"sampling_rate": 24000}', "24000 Hz"),
    ],
)
def test_unsupported_checkpoint_is_rejected_with_the_cause(checkpoint, name, content, message):
    if isinstance(content, dict):
        content = json.dumps(json.loads((checkpoint / name).read_bytes()) | content).encode()
    (checkpoint / name).write_bytes(content)
    with pytest.raises(LidframeError, match=message):
        Wav2Vec2(model=str(checkpoint), layers=[2]).transform_one(SPEECH)


@pytest.mark.parametrize("architecture", ["unnormalized", "wavlm", "wav2vec2-bert"])
def test_component_conforms_and_bundled_state_needs_no_checkpoint(architecture, tmp_path):
    checkpoint = write_encoder(tmp_path / "encoder", **ARCHITECTURES[architecture])
    encoder, bundled = (Wav2Vec2(model=str(checkpoint), layers=[0.67]) for _ in range(2))
    check_component(encoder, [synthesize_speech(seconds, 16000) for seconds in (0.1, 0.5)])
    expected = encoder.transform_one(SPEECH)
    bundled.set_state(encoder.bundled_state())
    shutil.rmtree(checkpoint)
    wav2vec2._encoders.clear()
    np.testing.assert_allclose(bundled.transform_one(SPEECH), expected, atol=1e-6)


def test_loading_prints_nothing(checkpoint, capfd):
    capfd.readouterr()
    wav2vec2._encoders.clear()
    Wav2Vec2(model=str(checkpoint), layers=[1]).transform_one(SPEECH)
    assert capfd.readouterr() == ("", "")
