"""`onnx`, on small graphs whose outputs have a formula."""

import shutil

import numpy as np
import onnx
import pytest
from conftest import CORPUS

import lidframe
from lidframe import LidframeError, Pipeline
from lidframe.testing import check_component, synthesize_speech
from lidframe_plugins import Gaussian, Onnx
from lidframe_plugins.frontends import onnx_encoder

HOP, WIDTH = 80, 6
SPEECH, CLIP = synthesize_speech(1, 16000), CORPUS / "test" / "en-000.ogg"


@pytest.fixture(autouse=True)
def isolate_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("LIDFRAME_PREPARED", str(tmp_path / "prepared"))
    onnx_encoder._sessions.clear()


def generate_filters(seed=0):
    return np.random.default_rng(seed).standard_normal((WIDTH, 1, HOP), np.float32)


def write_network(path, *, inputs="float[1, T] samples", body="", functions="", seed=0, **save_options):
    """Its outputs are the magnitudes of strided filters: time first, time last, and their maximum."""
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 18, "own": 1, "com.microsoft": 1]>
        network ({inputs}) => (float[1, N, D] states, float[1, D, N] channels, float[1, D, 1] embedding) {{
            axis = Constant <value_ints = [1]> ()
            expanded = Unsqueeze(samples, axis)
            filtered = Conv <strides = [{HOP}]> (expanded, filters)
            {body or "channels = Abs(filtered)"}
            states = Transpose <perm = [0, 2, 1]> (channels)
            embedding = GlobalMaxPool(channels)
        }} {functions}"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(generate_filters(seed), "filters"))
    path.parent.mkdir(exist_ok=True)
    onnx.save_model(model, path, **save_options)
    return path


def compute_frames(x):
    return np.abs(x.reshape(-1, HOP) @ generate_filters()[:, 0].T)


def define_function(domain, name, operator):
    header = f'<domain: "{domain}", opset_import: ["": 18, "com.microsoft": 1]>'
    return f"{header} {name} (x) => (y) {{ y = {operator}(x) }}"


@pytest.mark.parametrize(
    ("network_options", "output"),
    [
        ({}, None),
        ({}, "channels"),
        ({"inputs": "float[B, T] samples, int64[B, T] attention_mask"}, None),
        ({"save_as_external_data": True, "location": "weights.data"}, None),
        ({"body": "channels = own.Size(filtered)", "functions": define_function("own", "Size", "Abs")}, None),
    ],
)
def test_frames_and_vectors_match_the_formula(network_options, output, tmp_path):
    encoder = Onnx(model=write_network(tmp_path / "network.onnx", **network_options), output=output)
    results, frames = encoder.transform_named([SPEECH], ["frames", "vectors"]), compute_frames(SPEECH)
    np.testing.assert_allclose(results["frames"][0], frames, atol=1e-5)
    np.testing.assert_allclose(results["vectors"][0], [*frames.std(axis=0), *frames.mean(axis=0)], atol=1e-5)


def test_embedding_is_not_pooled_and_has_no_frames(tmp_path):
    encoder = Onnx(model=write_network(tmp_path / "network.onnx"), output="embedding", standardize=True)
    expected = compute_frames((SPEECH - SPEECH.mean()) / SPEECH.std()).max(axis=0)
    np.testing.assert_allclose(encoder.transform_one(SPEECH), expected, rtol=1e-4)
    assert not len(encoder.transform_one(SPEECH[:50]))
    with pytest.raises(LidframeError, match="no frames"):
        encoder.transform_named([SPEECH], ["frames"])


def test_component_conforms(tmp_path):
    check_component(Onnx(model=write_network(tmp_path / "network.onnx")))


@pytest.mark.parametrize(
    ("network_options", "message"),
    [
        ({"body": "channels = own.Magic(filtered)"}, "custom operator 'Magic'"),
        ({"body": "channels = com.microsoft.Gelu(filtered)"}, "custom operator 'Gelu'"),
        (
            {
                "body": "channels = own.Wrapper(filtered)",
                "functions": define_function("own", "Wrapper", "com.microsoft.Gelu"),
            },
            "custom operator 'Gelu'",
        ),
        (
            {
                "body": "channels = com.microsoft.Gelu(filtered)",
                "functions": define_function("com.microsoft", "Gelu", "Abs"),
            },
            "custom operator 'Gelu'",
        ),
        (
            {
                "body": """flag = Constant <value = bool {1}> ()
                channels = If (flag) <
                    then_branch = first () => (float[1, D, N] a) { a = Abs(filtered) },
                    else_branch = second () => (float[1, D, N] b) { b = own.Magic(filtered) }>"""
            },
            "custom operator 'Magic'",
        ),
        ({"inputs": "float[1, 16000] samples"}, "dynamic length"),
        ({"inputs": "float[1, T] samples, int64[1] lengths"}, r"lengths tensor\(int64\)"),
        ({"body": "channels = Abs(undefined)"}, "can't be loaded"),
    ],
)
def test_unsupported_network_is_refused_with_the_cause(network_options, message, tmp_path):
    with pytest.raises(LidframeError, match=message):
        Onnx(model=write_network(tmp_path / "network.onnx", **network_options)).prepare()


def test_wrong_file_or_output_is_refused_with_the_cause(tmp_path):
    path = write_network(tmp_path / "network.onnx", save_as_external_data=True, location="weights.data")
    with pytest.raises(LidframeError, match="has states, channels, embedding"):
        Onnx(model=path, output="logits").prepare()
    (tmp_path / "weights.data").unlink()
    (tmp_path / "truncated.onnx").write_bytes(path.read_bytes()[:200])
    for model, message in {
        path: r"weights\.data",
        tmp_path / "truncated.onnx": "not an ONNX model",
        CLIP: "not an ONNX model",
        tmp_path / "absent.onnx": "No such file",
        None: "set `model`",
    }.items():
        with pytest.raises(LidframeError, match=message):
            Onnx(model=model).prepare()


def test_saved_model_refers_to_the_network_by_hash_and_a_bundle_holds_it(small_corpus, tmp_path):
    external = {"save_as_external_data": True, "location": "weights.data"}
    path = write_network(tmp_path / "networks" / "network.onnx", **external)
    model = Pipeline([Onnx(model=path), Gaussian()]).fit(small_corpus)
    model.save(tmp_path / "model.lid")
    model.save(tmp_path / "bundle.lid", bundle=True)
    content = (tmp_path / "model.lid").read_bytes()
    assert str(tmp_path).encode() not in content and path.read_bytes() not in content

    def identify_in_new_process(name):
        onnx_encoder._sessions.clear()
        return lidframe.load(tmp_path / name).identify(CLIP)

    expected = model.identify(CLIP)
    assert identify_in_new_process("model.lid") == expected
    moved = path.parent.rename(tmp_path / "moved")
    assert identify_in_new_process("bundle.lid") == expected
    with pytest.raises(LidframeError, match=r"network\.onnx is missing"):
        identify_in_new_process("model.lid")
    shutil.copy(tmp_path / "model.lid", moved)
    assert identify_in_new_process("moved/model.lid") == expected
    (moved / "weights.data").write_bytes(generate_filters(seed=1).tobytes())
    with pytest.raises(LidframeError, match="changed since training"):
        identify_in_new_process("moved/model.lid")
