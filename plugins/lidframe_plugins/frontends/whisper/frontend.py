"""Whisper (Radford et al., 2022), reduced to language identification: the encoder and one decoder step."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, ClassVar, Literal

import numpy as np

import lidframe
from lidframe_plugins.frontends.hub import PretrainedFrontend
from lidframe_plugins.frontends.onnx_runtime import uses_gpu
from lidframe_plugins.frontends.whisper import padding
from lidframe_plugins.frontends.whisper.network import EncoderPass, Weights
from lidframe_plugins.frontends.whisper.weights import LANGUAGES, LAYOUT_VERSION, Shape, read_checkpoint

#: The logit of a language that the checkpoint lacks.
_MISSING_LOGIT = -1e4
_POOLS: dict[str, Callable[..., Any]] = {"std": partial(np.std, ddof=1), "mean": np.mean}
#: For each value of `pooling`, its statistics in column order.
_STATISTICS = {"mean-std": ["std", "mean"], "mean": ["mean"]}
_shapes: dict[str, Shape] = {}


class Whisper(PretrainedFrontend):
    """Whisper's pooled layers (`vectors`), its languages' `logits`, and one layer's `frames`.

    `frame_means` and `shallow_means` are one layer's mean over time. They need only the layers up to it.
    """

    outputs: ClassVar = {
        "vectors": "vectors",
        "logits": "vectors",
        "frames": "frames",
        "frame_means": "vectors",
        "shallow_means": "vectors",
    }
    state_version: ClassVar = 2
    pinned_revisions: ClassVar = {"openai/whisper-small": "973afd24965f72e36ca33b3055d56a652f456b4d"}
    optional_files: ClassVar = ["generation_config.json"]

    model: str = lidframe.option("openai/whisper-small", "A model on the Hugging Face hub, or a directory.")
    precision: Literal["auto", "int8", "float32"] = lidframe.option(
        "auto", "int8 is three times as fast. auto selects it, except for tiny and base, which it degrades."
    )
    padding: float | None = lidframe.option(
        None, "Seconds of silence added. None fills the 30 s, with padding tokens if they exist.", ge=0, le=30
    )
    n_layers: int = lidframe.option(3, "Top encoder layers that are pooled in `vectors`.", ge=0)
    layers: Sequence[float] | None = lidframe.option(
        None, "Instead, these layers: counted from 1, from -1 at the top, or as fractions of the depth."
    )
    pooling: Literal["mean-std", "mean"] = lidframe.option(
        "mean-std", "Each layer's statistics over time in `vectors`: deviation and mean, or the mean only."
    )
    decoder_state: bool = lidframe.option(True, "Whether `vectors` end with the decoder's state.")
    frames_layer: float = lidframe.option(0.67, "The layer that gives `frames`, specified as in `layers`.")
    shallow_layer: float = lidframe.option(0.5, "The layer that gives `shallow_means`, specified likewise.")
    languages: Sequence[str] | None = lidframe.option(
        None, "The codes in `logits`; by default, the checkpoint's. One that it lacks gets -10,000."
    )

    def prepare(self) -> None:
        super().prepare()
        self._resolve_layer(self.frames_layer)
        self._resolve_layer(self.shallow_layer)
        if not self._get_pooled_layers() and not self.decoder_state:
            raise lidframe.LidframeError(
                "`vectors` would be empty. Set `n_layers`, `layers` or `decoder_state`."
            )
        self.stand_ins_ = padding.load_table(self._get_shape().identity) if self.padding is None else None

    def column_names(self, output: str) -> list[str]:
        shape = self._get_shape()
        if output == "logits":
            return list(self.languages or shape.languages)
        if output == "frames":
            blocks = [f"layer{self._resolve_layer(self.frames_layer)}"]
        else:
            blocks = [f"layer{number}/{name}" for number, name in self._list_statistics(output)]
            blocks += ["decoder/state"] if self.decoder_state and output == "vectors" else []
        return [f"whisper-{shape.identity}/{block}/{i}" for block in blocks for i in range(shape.width)]

    def transform_named(self, X: Sequence[np.ndarray], names: Sequence[str]) -> dict[str, list[np.ndarray]]:
        outputs = [self.encode_intervals(x)(np.array([[0, len(x)]]), names) for x in X]
        return {name: [each[name][0] for each in outputs] for name in names}

    def encode_intervals(self, x: np.ndarray) -> Callable[[np.ndarray, Sequence[str]], dict[str, list[Any]]]:
        """One pass, only as deep as its outputs need. The decoder's are always those of all of `x`."""
        if not hasattr(self, "stand_ins_"):
            self.prepare()
        weights, speech_length = self.get_weights(), padding.count_speech_positions(x)
        if self.stand_ins_:
            inputs = padding.pad_with_tokens(x, weights.shape, self.stand_ins_)
        else:
            inputs = padding.pad_with_silence(x, weights.shape, 30 if self.padding is None else self.padding)
        encoder = EncoderPass(weights, inputs)
        run_decoder = cache(encoder.run_decoder)
        get_frames = cache(lambda layer: _normalize_states(encoder.compute_layer(layer)[:speech_length]))

        def compute_output(name: str, span: slice) -> np.ndarray:
            if name == "logits":
                return self._select_logits(run_decoder()[1])
            if name == "frames":
                return get_frames(self._resolve_layer(self.frames_layer))[span].astype(np.float16)
            # Requesting the deepest part first opens all the sessions in one read of the weights.
            state = [run_decoder()[0]] if self.decoder_state and name == "vectors" else []
            statistics = self._list_statistics(name)
            return np.concatenate(
                [*(_POOLS[pool](get_frames(n)[span], axis=0) for n, pool in statistics), *state]
            )

        def transform_intervals(intervals: np.ndarray, names: Sequence[str]) -> dict[str, list[Any]]:
            bounds = (intervals * speech_length // max(len(x), 1)).tolist()
            spans = [slice(start, max(stop, start + 2)) for start, stop in bounds]
            return {name: [compute_output(name, span) for span in spans] for name in names}

        return transform_intervals

    def uses_gpu(self) -> bool:
        return uses_gpu()

    def get_weights(self) -> Weights:
        """Return the converted checkpoint, from the bundle or from this machine's cache."""
        if bundled := vars(self).get("bundled_"):
            return Weights(self._get_shape(), self.precision, lambda: bundled["tensors"], cached=False)
        return Weights(
            self._get_shape(), self.precision, lambda: self._load_converted()["tensors"], cached=True
        )

    def bundled_state(self) -> dict[str, Any]:
        state = self.get_state()
        return state if "bundled_" in state else state | {"bundled_": self._load_converted()}

    @classmethod
    def upgrade_options(cls, options: dict[str, Any], version: int) -> dict[str, Any]:
        return options | {"precision": "float32", "languages": LANGUAGES}

    def upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return state | {"stand_ins_": None}

    def upgrade_output(self, version: int) -> Sequence[str]:
        return "vectors", "logits"

    def _load_converted(self) -> dict[str, Any]:
        def convert_checkpoint() -> dict[str, Any]:
            shape, tensors = read_checkpoint(self.get_directory(), self.precision)
            return {"shape": tuple(shape), "tensors": tensors}

        return lidframe.prepared(
            ("whisper", LAYOUT_VERSION, self.get_revision(), self.precision), convert_checkpoint
        )

    def _get_shape(self) -> Shape:
        if bundled := vars(self).get("bundled_"):
            return Shape(*bundled["shape"])
        revision = self.get_revision()
        if revision not in _shapes:
            key = "whisper shape", LAYOUT_VERSION, revision
            _shapes[revision] = Shape(*lidframe.prepared(key, lambda: self._load_converted()["shape"]))
        return _shapes[revision]

    def _select_logits(self, logits: np.ndarray) -> np.ndarray:
        by_code = dict(zip(self._get_shape().languages, logits, strict=True))
        return np.array([by_code.get(code, _MISSING_LOGIT) for code in self.languages or by_code], np.float32)

    def _list_statistics(self, output: str) -> list[tuple[int, str]]:
        """The layer and the statistic of each block of this output's columns."""
        if output == "vectors":
            return [
                (number, name) for number in self._get_pooled_layers() for name in _STATISTICS[self.pooling]
            ]
        return [
            (
                self._resolve_layer(self.frames_layer if output == "frame_means" else self.shallow_layer),
                "mean",
            )
        ]

    def _get_pooled_layers(self) -> list[int]:
        if self.layers is None:
            return list(range(self._get_shape().encoder_layers, 0, -1))[: self.n_layers]
        return [self._resolve_layer(layer) for layer in self.layers]

    def _resolve_layer(self, layer: float) -> int:
        return self._resolve_layer_number(layer, self._get_shape().encoder_layers)


def _normalize_states(states: np.ndarray) -> np.ndarray:
    centred = states - states.mean(axis=1, keepdims=True)
    centred /= np.sqrt(np.einsum("ij,ij->i", centred, centred) / states.shape[1] + 1e-5)[:, None]
    return centred
