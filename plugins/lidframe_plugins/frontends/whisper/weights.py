"""A Whisper checkpoint's tensors, reduced to what language identification needs, in the graph's layout.

Bundles store this layout, so a change to it needs a new `LAYOUT_VERSION` and a migration in `Whisper`.
"""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from safetensors import SafetensorError, safe_open

import lidframe

LAYOUT_VERSION = 2
#: In the order of their tokens. Only large-v3 and later have the last.
LANGUAGES = (  # noqa: SIM905
    "en zh de es ru ko fr ja pt tr pl ca nl ar sv it id hi fi vi he uk el ms cs ro da hu ta no th ur hr "
    "bg lt la mi ml cy sk te fa lv bn sr az sl kn et mk br eu is hy ne mn bs kk sq sw gl mr pa si km sn "
    "yo so af oc ka be tg sd gu am yi lo uz fo ht ps tk nn mt sa lb my bo tl mg as tt haw ln ha ba jw su "
    "yue "
).split()
_MIN_MULTILINGUAL_VOCABULARY_SIZE, _V3_MELS = 51865, 128
#: In narrower checkpoints (tiny, base), int8 changes about one answer in twenty.
_MIN_INT8_WIDTH = 768

Tensors = dict[str, np.ndarray]


class Shape(NamedTuple):
    """A checkpoint's dimensions, languages and identity."""

    width: int
    n_mels: int
    n_positions: int
    encoder_layers: int
    encoder_heads: int
    decoder_layers: int
    decoder_heads: int
    languages: tuple[str, ...]
    #: A hash of the values that are used, whatever the files that hold them.
    identity: str


def read_checkpoint(directory: Path, precision: str) -> tuple[Shape, Tensors]:
    """Convert the checkpoint in `directory`, reading one tensor at a time."""
    import ml_dtypes  # noqa: F401 (registers bfloat16 with NumPy)

    try:
        config = json.loads((directory / "config.json").read_bytes())
        tokens = _read_language_tokens(directory, config)
        sizes = "d_model num_mel_bins max_source_positions encoder_layers encoder_attention_heads"
        sizes += " decoder_layers decoder_attention_heads"
        shape = Shape._make([*(config[name] for name in sizes.split()), tuple(tokens), ""])
        hashes = {}
        with ExitStack() as stack:
            files = [
                stack.enter_context(safe_open(path, "numpy", backend="pread"))
                for path in _find_weight_files(directory)
            ]
            locations = {key.removeprefix("model."): (file, key) for file in files for key in file.keys()}  # noqa: SIM118

            def read_tensor(name: str) -> np.ndarray:
                file, key = locations[name]
                tensor = np.asarray(file.get_tensor(key), np.float32)
                hashes[name] = xxhash.xxh3_64_hexdigest(tensor.data)
                return tensor

            quantised = precision == "int8" or (precision == "auto" and shape.width >= _MIN_INT8_WIDTH)
            converter = _TensorConverter(read_tensor, shape, quantised)
            output = "proj_out.weight" if "proj_out.weight" in locations else "decoder.embed_tokens.weight"
            embeddings = converter.convert_embeddings(
                config["decoder_start_token_id"], output, list(tokens.values())
            )
            tensors = dict([*embeddings, *converter.convert_encoder(), *converter.convert_decoder()])
        identity = xxhash.xxh3_64_hexdigest("".join(sorted(set(hashes.values()))).encode())
        return shape._replace(identity=identity), tensors
    except KeyError as error:
        raise lidframe.LidframeError(
            f"{directory} is not a complete Whisper model: it lacks {error}."
        ) from None
    except FileNotFoundError:
        raise lidframe.LidframeError(
            f"{directory} is not a complete Whisper model: it lacks config.json."
        ) from None
    except (SafetensorError, json.JSONDecodeError) as error:
        raise lidframe.LidframeError(
            f"{directory} is damaged ({error}). Copy or download it again."
        ) from None


def _find_weight_files(directory: Path) -> list[Path]:
    single_file = directory / "model.safetensors"
    return [single_file] if single_file.is_file() else sorted(directory.glob("model-*.safetensors"))


def _read_language_tokens(directory: Path, config: dict[str, Any]) -> dict[str, int]:
    """Return each language's token id. Fine-tuning may add some, and old checkpoints list none."""
    if config.get("model_type") != "whisper":
        raise lidframe.LidframeError(f"{directory} holds no multilingual Whisper model.")
    file = directory / "generation_config.json"
    generation = json.loads(file.read_bytes()) if file.is_file() else {}
    if token_ids := generation.get("lang_to_id"):
        return {name.strip("<|>"): token_ids[name] for name in sorted(token_ids, key=token_ids.get)}
    if not generation.get("is_multilingual", config["vocab_size"] >= _MIN_MULTILINGUAL_VOCABULARY_SIZE):
        raise lidframe.LidframeError(
            f"{directory} holds no multilingual Whisper model. Use one whose name doesn't end in .en."
        )
    codes = LANGUAGES if config["num_mel_bins"] == _V3_MELS else LANGUAGES[:-1]
    return {code: token for token, code in enumerate(codes, config["decoder_start_token_id"] + 1)}


class _TensorConverter:
    """Yields (name, tensor). A matrix is stored as (inputs, outputs), beside its bias."""

    def __init__(self, read: Callable[[str], np.ndarray], shape: Shape, quantised: bool) -> None:
        self._read_tensor, self._shape, self._quantised = read, shape, quantised

    def convert_embeddings(
        self, start: int, output: str, tokens: list[int]
    ) -> Iterator[tuple[str, np.ndarray]]:
        position = self._read_tensor("decoder.embed_positions.weight")[:1]
        yield "decoder.start", self._read_tensor("decoder.embed_tokens.weight")[start] + position
        yield "decoder.languages", self._read_tensor(output)[tokens]
        yield "encoder.positions", self._read_tensor("encoder.embed_positions.weight")

    def convert_encoder(self) -> Iterator[tuple[str, np.ndarray]]:
        for name in ("encoder.conv1", "encoder.conv2"):
            kernel, bias = self._read_affine(name)
            matrix = kernel.transpose(0, 2, 1).reshape(len(kernel), -1)
            yield from (self._transpose_affine if name[-1] == "1" else self._quantize_by_column)(
                name, matrix, bias
            )
        heads = self._shape.encoder_heads
        for index in range(self._shape.encoder_layers):
            layer = f"encoder.layers.{index}"
            attention = f"{layer}.self_attn"
            yield from self._convert_norms(f"{attention}_layer_norm", f"{layer}.final_layer_norm")
            # Each head's query ends in an extra 1, so that a key's extra element is added to its scores.
            query, bias = (
                part / math.sqrt(len(part) // heads) for part in self._read_affine(f"{attention}.q_proj")
            )
            yield from self._quantize_by_column(
                f"{attention}.q_proj", _append_head_rows(query, heads), _append_head_rows(bias, heads, 1)
            )
            key = _append_head_rows(self._read_tensor(f"{attention}.k_proj.weight"), heads)
            yield from self._quantize_by_column(f"{attention}.k_proj", key, None)
            for name in (f"{attention}.v_proj", f"{attention}.out_proj", f"{layer}.fc1", f"{layer}.fc2"):
                yield from self._quantize_by_column(name, *self._read_affine(name))
        yield from self._convert_norms("encoder.layer_norm")

    def convert_decoder(self) -> Iterator[tuple[str, np.ndarray]]:
        for index in range(self._shape.decoder_layers):
            layer = f"decoder.layers.{index}"
            self_attention, cross_attention = f"{layer}.self_attn", f"{layer}.encoder_attn"
            yield from self._convert_norms(
                f"{self_attention}_layer_norm", f"{cross_attention}_layer_norm", f"{layer}.final_layer_norm"
            )
            # A single token attends only to itself, so its attention is one matrix.
            (value, value_bias), (out, out_bias) = (
                self._read_affine(f"{self_attention}.v_proj"),
                self._read_affine(f"{self_attention}.out_proj"),
            )
            yield from self._quantize_by_block(self_attention, out @ value, out @ value_bias + out_bias)
            yield from self._quantize_by_block(
                f"{cross_attention}.k_proj", self._read_tensor(f"{cross_attention}.k_proj.weight").T, None
            )
            for name in (
                *(f"{cross_attention}.{part}_proj" for part in ("q", "v", "out")),
                f"{layer}.fc1",
                f"{layer}.fc2",
            ):
                yield from self._quantize_by_block(name, *self._read_affine(name))
        yield from self._convert_norms("decoder.layer_norm")

    def _read_affine(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self._read_tensor(f"{name}.weight"), self._read_tensor(f"{name}.bias")

    def _convert_norms(self, *names: str) -> Iterator[tuple[str, np.ndarray]]:
        for name in names:
            yield from zip((f"{name}.weight", f"{name}.bias"), self._read_affine(name), strict=True)

    def _transpose_affine(
        self, name: str, matrix: np.ndarray, bias: np.ndarray | None
    ) -> Iterator[tuple[str, np.ndarray]]:
        yield f"{name}.weight", np.ascontiguousarray(matrix.T)
        if bias is not None:
            yield f"{name}.bias", bias

    def _quantize_by_column(
        self, name: str, matrix: np.ndarray, bias: np.ndarray | None
    ) -> Iterator[tuple[str, np.ndarray]]:
        """int8 with one scale an output, for the fastest products."""
        if self._quantised:
            # AVX2 adds neighbouring products in 16 bits. If their weights' sum fits too, none overflows.
            matrix, scales = _quantize_int8(matrix, np.hstack([matrix, matrix[:, ::2] + matrix[:, 1::2]]))
            yield f"{name}.scales", scales
        yield from self._transpose_affine(name, matrix, bias)

    def _quantize_by_block(
        self, name: str, matrix: np.ndarray, bias: np.ndarray | None
    ) -> Iterator[tuple[str, np.ndarray]]:
        """(outputs, blocks, inputs of a block) with a scale each. For one token this costs no more time."""
        if not self._quantised:
            yield from self._transpose_affine(name, matrix, bias)
            return
        blocks = matrix.reshape(len(matrix), -1, math.gcd(matrix.shape[1], 128))
        blocks, scales = _quantize_int8(blocks, blocks)
        yield f"{name}.weight", np.ascontiguousarray(blocks.view(np.uint8) ^ 128)
        yield f"{name}.scales", np.ascontiguousarray(scales)
        if bias is not None:
            yield f"{name}.bias", bias


def _quantize_int8(values: np.ndarray, range_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 `values` and their scales, which map the last axis of `range_values` onto ±127."""
    scales = np.maximum(np.abs(range_values).max(axis=-1), np.float32(1e-20)) / 127
    return np.rint(values / scales[..., None]).astype(np.int8), scales


def _append_head_rows(rows: np.ndarray, heads: int, value: float = 0) -> np.ndarray:
    """Return `rows` with a row of `value` inserted after those of each head."""
    size = len(rows) // heads
    return np.insert(rows, np.arange(1, heads + 1) * size, value, axis=0)
