"""Embeddings from transformers' speech encoders: wav2vec 2.0, XLS-R, MMS, HuBERT, WavLM and w2v-BERT."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import lidframe
from lidframe_plugins.frontends.hub import PretrainedFrontend
from lidframe_plugins.frontends.torch_runtime import limit_threads, resolve_device

_FILTERBANK_TYPE = "wav2vec2-bert"
#: The supported values of `model_type` in config.json. All but the first take samples.
_MODEL_TYPES = [
    _FILTERBANK_TYPE, "wav2vec2", "wav2vec2-conformer", "hubert", "wavlm", "data2vec-audio", "sew",
    "unispeech", "unispeech-sat",
]  # fmt: skip
_TRAINING_ONLY_WEIGHTS = {"masked_spec_embed"}
_encoders: dict[object, tuple[Any, Any]] = {}


class Wav2Vec2(PretrainedFrontend):
    """A wav2vec 2.0, HuBERT, WavLM or w2v-BERT encoder's pooled layers (`vectors`), and one layer's `frames`.

    Needs the extra `neural`. `vectors` has each layer's deviation and mean over time. A layer's states are
    its own output: the norm that ends XLS-R's encoder is never applied to them.
    """

    outputs: ClassVar = {"vectors": "vectors", "frames": "frames"}
    pinned_revisions: ClassVar = {
        "facebook/wav2vec2-base-960h": "22aad52d435eb6dbaf354bdad9b0da84ce7d6156",
        "facebook/w2v-bert-2.0": "da985ba0987f70aaeb84a80f2851cfac8c697a7b",
    }
    #: The settings of the checkpoint's feature extractor. Without any, the samples are standardised.
    extractor_config_ = None

    model: str = lidframe.option(
        "facebook/wav2vec2-base-960h", "A model on the Hugging Face hub, or a directory."
    )
    layers: Sequence[float] = lidframe.option(
        (4, 5, 6), "Layers pooled: counted from 1, from -1 at the top, or as fractions of the depth."
    )
    frames_layer: float | None = lidframe.option(
        None, "The layer that gives `frames`; by default, the last of `layers`. Layers above both aren't run."
    )

    def prepare(self) -> None:
        lidframe.require_extra("neural", "torch", "transformers")
        if not self.layers:
            raise lidframe.LidframeError("layers is empty; it should list at least one layer.")
        super().prepare()
        self._resolve_layers(self._read_config(self.get_directory()))  # download before any worker starts
        self.extractor_config_ = self._read_extractor_config()
        if (rate := (self.extractor_config_ or {}).get("sampling_rate", 16000)) != self.sample_rate:
            raise lidframe.LidframeError(f"{self.model} takes audio at {rate} Hz; only 16000 is supported.")

    def transform_named(self, X: Sequence[np.ndarray], names: Sequence[str]) -> dict[str, list[np.ndarray]]:
        results = [self._encode(x) for x in X]
        return {name: [result[name] for result in results] for name in names}

    def bundled_state(self) -> dict[str, Any]:
        network, _ = self._get_encoder()
        tensors = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
        return {
            "revision_": self.get_revision(),
            "extractor_config_": self.extractor_config_,
            "bundled_": {
                "config": json.dumps(network.config.to_dict() | {"_name_or_path": ""}),
                "tensors": tensors,
            },
        }

    def _encode(self, x: np.ndarray) -> dict[str, np.ndarray]:
        if len(x) < self.sample_rate // 10:
            return {"vectors": np.empty(0, np.float32), "frames": np.empty((0, 0), np.float32)}
        network, extractor = self._get_encoder()
        import torch

        if extractor is None:
            features = ((x - x.mean()) / (x.std() + 1e-7))[None]
        else:  # without padding, no attention mask is needed
            batch = extractor(x, sampling_rate=self.sample_rate, pad_to_multiple_of=None, return_tensors="np")
            features = batch[network.main_input_name]
        *pooled_layers, frames_layer = self._resolve_layers(vars(network.config))
        limit_threads()
        with torch.inference_mode():
            inputs = torch.tensor(features, dtype=torch.float32, device=network.device)
            states = network(inputs, output_hidden_states=True).hidden_states
            pooled = [part for number in pooled_layers for part in torch.std_mean(states[number][0], dim=0)]
        return {"vectors": torch.cat(pooled).cpu().numpy(), "frames": states[frames_layer][0].cpu().numpy()}

    def _resolve_layers(self, config: dict[str, Any]) -> list[int]:
        """Return the numbers of `layers`, then that of the layer that gives `frames`."""
        layers = [*self.layers, self.layers[-1] if self.frames_layer is None else self.frames_layer]
        return [self._resolve_layer_number(layer, config["num_hidden_layers"]) for layer in layers]

    def _check_config(self, directory: Path) -> None:
        self._read_config(directory)

    def _read_config(self, directory: Path) -> dict[str, Any]:
        config = _read_json(directory / "config.json")
        if (model_type := config.get("model_type")) not in _MODEL_TYPES or "num_hidden_layers" not in config:
            remedy = "Use the component `whisper`" if model_type == "whisper" else "Export it for `onnx`"
            raise lidframe.LidframeError(
                f"{self.model} isn't a supported encoder: its model_type is {model_type!r}, and wav2vec2 "
                f"takes {', '.join(_MODEL_TYPES)}. {remedy}."
            )
        return config

    def _read_extractor_config(self) -> dict[str, Any] | None:
        """A feature extractor that was saved as part of a processor is in the second file."""
        if (path := self.get_directory(name := "preprocessor_config.json") / name).is_file():
            return _read_json(path)
        if (path := self.get_directory(name := "processor_config.json") / name).is_file():
            return _read_json(path).get("feature_extractor")
        return None

    def _get_encoder(self) -> tuple[Any, Any]:
        """Return the network and its feature extractor, which all stages of this process share."""
        lidframe.require_extra("neural", "torch", "transformers")
        device = lidframe.settings().device
        key = self.get_revision(), *self.layers, self.frames_layer, str(self.extractor_config_), device
        if key not in _encoders:
            network = _enable_onednn(self._load_truncated_network().float().eval().to(resolve_device(device)))
            _encoders[key] = network, _create_extractor(network.config.model_type, self.extractor_config_)
        return _encoders[key]

    def _load_truncated_network(self) -> Any:
        import torch
        from transformers import AutoConfig, AutoModel

        bundled = vars(self).get("bundled_")
        config = json.loads(bundled["config"]) if bundled else self._read_config(self.get_directory())
        truncation = {"num_hidden_layers": max(self._resolve_layers(config))}
        try:
            if bundled:
                truncated = AutoConfig.for_model(**config | truncation | {"attn_implementation": None})
                network = AutoModel.from_config(truncated, trust_remote_code=False)
            else:
                network = _load_pretrained(self.get_directory(), truncation)
        except Exception as error:  # transformers also raises the exceptions of the libraries that it uses
            raise lidframe.LidframeError(f"{self.model} can't be loaded: {error}") from None
        network.config.num_hidden_layers = config[
            "num_hidden_layers"
        ]  # `layers` is relative to the full depth
        if getattr(network.config, "do_stable_layer_norm", False):
            # Some versions of transformers give the last layer's states after this norm, and some before.
            network.encoder.layer_norm = torch.nn.Identity()
        if bundled:
            network.load_state_dict({name: torch.tensor(array) for name, array in bundled["tensors"].items()})
        return network


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise lidframe.LidframeError(f"the checkpoint's {path.name} can't be read: {error}") from None


def _create_extractor(model_type: str, config: dict[str, Any] | None) -> Any:
    """The class follows from `model_type`, so that no model file can name code to run."""
    import transformers

    if model_type == _FILTERBANK_TYPE:
        return transformers.SeamlessM4TFeatureExtractor(**config or {})
    return None if config is None else transformers.Wav2Vec2FeatureExtractor(**config)


def _load_pretrained(directory: Path, config_changes: dict[str, Any]) -> Any:
    """Suppresses transformers' progress bar, and its warning about the unused layers."""
    from transformers import AutoModel, logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda create, args, kwargs: create(*args, **kwargs | {"disable": True}))
    try:
        network, report = AutoModel.from_pretrained(
            directory,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **config_changes,
        )
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)
    if missing := sorted(set(report["missing_keys"]) - _TRAINING_ONLY_WEIGHTS):
        raise ValueError(f"it lacks {missing[0]}.")
    if mismatched := sorted(report["mismatched_keys"]):
        raise ValueError(f"the shape of {mismatched[0][0]} disagrees with config.json.")
    return network


def _enable_onednn(network: Any) -> Any:
    """Run its matrix products on oneDNN, which on AMD's processors is twice as fast as torch's default."""
    import torch

    if network.device.type == "cpu" and torch.backends.mkldnn.is_available():
        for module in network.modules():
            if type(module) is torch.nn.Linear:
                module.register_forward_pre_hook(lambda _, inputs: inputs[0].to_mkldnn())
                module.register_forward_hook(lambda _, __, output: output.to_dense())
    return network
