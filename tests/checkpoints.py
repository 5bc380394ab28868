"""Tiny checkpoints with random weights, in their publishers' layouts."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from lidframe_plugins.frontends.whisper.weights import LANGUAGES

WIDTH, N_LAYERS, START = 32, 3, 5


def write_whisper(directory, *, languages=LANGUAGES[:99], n_mels=80, seed=0):
    """Its outputs are arbitrary, but depend on the audio. `languages` follow the start token."""
    rng, tensors = np.random.default_rng(seed), {}

    def add_tensor(name, *shape, scale=1.0):
        tensors[f"model.{name}"] = (scale * rng.normal(size=shape)).astype(np.float32)

    def add_affine(name, *shape):
        add_tensor(f"{name}.weight", *shape, scale=np.prod(shape[1:]) ** -0.5)
        if not name.endswith("k_proj"):
            add_tensor(f"{name}.bias", shape[0], scale=0.1)

    def add_layer_norm(name):
        add_tensor(f"{name}.weight", WIDTH, scale=0.1)
        add_tensor(f"{name}.bias", WIDTH, scale=0.1)
        tensors[f"model.{name}.weight"] += 1

    add_affine("encoder.conv1", WIDTH, n_mels, 3)
    add_affine("encoder.conv2", WIDTH, WIDTH, 3)
    add_tensor("encoder.embed_positions.weight", 1500, WIDTH, scale=0.1)
    add_tensor("decoder.embed_positions.weight", 8, WIDTH, scale=0.1)
    add_tensor("decoder.embed_tokens.weight", START + 3 + len(languages), WIDTH, scale=0.5)
    config = {"model_type": "whisper", "d_model": WIDTH, "num_mel_bins": n_mels}
    for part, attentions in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"])):
        config |= {f"{part}_layers": N_LAYERS, f"{part}_attention_heads": 2, f"{part}_ffn_dim": 2 * WIDTH}
        add_layer_norm(f"{part}.layer_norm")
        for layer in (f"{part}.layers.{index}" for index in range(N_LAYERS)):
            for attention in attentions:
                add_layer_norm(f"{layer}.{attention}_layer_norm")
                for projection in ("q", "k", "v", "out"):
                    add_affine(f"{layer}.{attention}.{projection}_proj", WIDTH, WIDTH)
            add_layer_norm(f"{layer}.final_layer_norm")
            add_affine(f"{layer}.fc1", 2 * WIDTH, WIDTH)
            add_affine(f"{layer}.fc2", WIDTH, 2 * WIDTH)
    config |= {"max_source_positions": 1500, "max_target_positions": 8, "decoder_start_token_id": START}
    config |= {
        "vocab_size": START + 3 + len(languages),
        "pad_token_id": 0,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    tokens = {f"<|{code}|>": token for token, code in enumerate(languages, START + 1)}
    directory.mkdir(parents=True, exist_ok=True)
    save_file(tensors, directory / "model.safetensors", {"format": "pt"})
    (directory / "config.json").write_text(json.dumps(config), encoding="utf-8")
    (directory / "generation_config.json").write_text(json.dumps({"lang_to_id": tokens}), encoding="utf-8")
    return directory


@pytest.fixture(scope="session")
def whisper_directory(tmp_path_factory):
    """For the option `whisper.model`. It pads to 30 s, at about 30 ms a clip, unless `padding` is set."""
    return write_whisper(tmp_path_factory.mktemp("whisper"))


def write_encoder(directory, model_type="wav2vec2", *, extractor_options=None, **config_options):
    """A three-layer checkpoint for `wav2vec2`. With `extractor_options`, it has a feature extractor."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2}
    extractor_class = transformers.SeamlessM4TFeatureExtractor
    if model_type != "wav2vec2-bert":
        extractor_class = transformers.Wav2Vec2FeatureExtractor
        sizes["conv_dim"] = [16] * len(transformers.AutoConfig.for_model(model_type).conv_dim)
    config = transformers.AutoConfig.for_model(model_type, **sizes, **config_options)
    network = transformers.AutoModel.from_config(config)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    network.save_pretrained(directory)
    if extractor_options is not None:
        extractor_class(**extractor_options).save_pretrained(directory)
    return directory
