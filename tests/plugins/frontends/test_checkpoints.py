"""Finding, preparing and bundling the encoders' weights."""

import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from checkpoints import write_whisper
from conftest import CORPUS, build_command, parse_json_lines, run_cli
from safetensors.numpy import load_file, save_file

import lidframe
from lidframe import LidframeError, Pipeline
from lidframe.storage.archive import read_archive
from lidframe_plugins import Whisper
from lidframe_plugins.frontends.whisper import frontend as whisper
from lidframe_plugins.frontends.whisper import network as whisper_network

CLIP = CORPUS / "test" / "en-000.ogg"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LIDFRAME_PREPARED", str(tmp_path / "prepared"))
    clear_process_caches()
    return tmp_path / "prepared"


def clear_process_caches():
    """Simulate a new process."""
    whisper._shapes.clear()
    whisper_network._sessions.clear()


def create_pipeline(directory):
    options = {"whisper.model": str(directory), "whisper.padding": 0.2, "whisper.precision": "int8"}
    return Pipeline.from_recipe("whisper", options)


def test_local_checkpoint_is_found_from_any_directory_until_it_changes(tmp_path, monkeypatch, cache):
    monkeypatch.chdir(write_whisper(tmp_path / "encoder").parent)
    model = create_pipeline("encoder")
    expected = model.identify(CLIP)
    model.save("model.lid")
    monkeypatch.chdir(CORPUS)

    def identify_with_cold_cache():
        clear_process_caches()
        assert lidframe.clean(cache)[0]
        return lidframe.load(tmp_path / "model.lid").identify(CLIP)

    assert identify_with_cold_cache() == expected
    write_whisper(tmp_path / "encoder", seed=1)
    with pytest.raises(LidframeError, match="changed since training"):
        identify_with_cold_cache()
    assert create_pipeline(tmp_path / "encoder").identify(CLIP) != expected
    shutil.rmtree(tmp_path / "encoder")
    with pytest.raises(LidframeError, match="is missing"):
        identify_with_cold_cache()


def test_model_omits_checkpoint_path_and_finds_it_in_working_directory(tmp_path, monkeypatch, cache):
    model = create_pipeline(write_whisper(tmp_path / "secret" / "encoder"))
    expected = model.identify(CLIP)
    for bundle in (True, False):
        model.save(tmp_path / "model.lid", bundle=bundle)
        assert b"secret" not in (tmp_path / "model.lid").read_bytes()
    shutil.rmtree(cache)
    clear_process_caches()
    with pytest.raises(LidframeError, match="put it in the working directory as encoder"):
        lidframe.load(tmp_path / "model.lid").identify(CLIP)
    monkeypatch.chdir((tmp_path / "secret").rename(tmp_path / "moved"))
    assert lidframe.load(tmp_path / "model.lid").identify(CLIP) == expected


def test_sharded_bfloat16_checkpoint_has_same_identity(tmp_path):
    tensors = load_file(write_whisper(tmp_path / "whole") / "model.safetensors")
    halves = [(name, tensor.astype(ml_dtypes.bfloat16)) for name, tensor in tensors.items()]
    save_file({name: half.astype("f4") for name, half in halves}, tmp_path / "whole" / "model.safetensors")
    shards = shutil.copytree(tmp_path / "whole", tmp_path / "shards", ignore=shutil.ignore_patterns("model*"))
    for index in range(2):
        save_file(dict(halves[index::2]), shards / f"model-0000{index + 1}-of-00002.safetensors")
    assert create_pipeline(shards).identify(CLIP) == create_pipeline(tmp_path / "whole").identify(CLIP)
    assert len({Whisper(model=str(f)).column_names("frames")[0] for f in (shards, tmp_path / "whole")}) == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", None, r"\.bin.*save_pretrained"),
        ("model.safetensors", b"truncated", "damaged"),
        ("config.json", None, "lacks config.json"),
        ("config.json", b'{"model_type": "bert"}', "no multilingual"),
        ("generation_config.json", b'{"is_multilingual": false}', r"end in \.en"),
    ],
)
def test_invalid_checkpoint_error_gives_remedy(tmp_path, name, content, message):
    directory = write_whisper(tmp_path / "encoder")
    (directory / name).unlink() if content is None else (directory / name).write_bytes(content)
    with pytest.raises(LidframeError, match=message):
        Whisper(model=str(directory)).prepare()


def test_concurrent_cold_starts_agree_and_warm_start_skips_slow_imports(whisper_directory, cache):
    arguments = build_command(
        "identify", CLIP, "--set", f"whisper.model={whisper_directory}", "--json", "--jobs", 1
    )
    processes = [subprocess.Popen(arguments, stdout=subprocess.PIPE) for _ in range(2)]
    answers = [process.communicate()[0] for process in processes]
    warm = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments[1:]], capture_output=True, check=True
    )
    assert answers == [warm.stdout] * 2
    imported = {line.rpartition("|")[2].strip() for line in warm.stderr.decode().splitlines()}
    assert imported & {"onnxruntime", "onnx", "huggingface_hub", "sklearn", "torch"} == {"onnxruntime"}


def test_damaged_or_unwritable_cache_gives_same_result(whisper_directory, cache):
    expected = create_pipeline(whisper_directory).identify(CLIP)
    for path in cache.glob("*/*"):
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    clear_process_caches()
    assert create_pipeline(whisper_directory).identify(CLIP) == expected
    shutil.rmtree(cache)
    cache.touch()
    clear_process_caches()
    with pytest.warns(lidframe.LidframeWarning, match="LIDFRAME_PREPARED"):
        assert create_pipeline(whisper_directory).identify(CLIP) == expected


def test_bundle_needs_no_checkpoint_or_cache_and_holds_no_graph(tmp_path, cache):
    directory, path = write_whisper(tmp_path / "encoder"), tmp_path / "whole.lid"
    expected = create_pipeline(directory).identify(CLIP)
    create_pipeline(directory).save(tmp_path / "model.lid")
    run_cli("bundle", "--model", tmp_path / "model.lid", path)
    shutil.rmtree(directory)
    shutil.rmtree(cache)
    clear_process_caches()
    lidframe.load(path).save(path := tmp_path / "copy.lid", bundle=True)
    (answer,) = parse_json_lines(run_cli("identify", CLIP, "--model", path, "--json").stdout)
    assert lidframe.load(path).identify(CLIP) == expected
    assert answer["language"] == expected.language
    assert not cache.exists()
    assert b"MultiHeadAttention" not in path.read_bytes()
    tensors = read_archive(path)["stages"][1]["state"]["bundled_"]["tensors"]
    assert tensors["encoder.layers.0.fc1.weight"].dtype == np.int8
