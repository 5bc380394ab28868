"""Whisper as ONNX graphs that name their weights but hold none: one for each part, so a pass can stop early.

Part 0 is the embedding: `mels` (frames, bands) and the `positions` to compute give (1, positions, width).
Part n is encoder layer n. It reads `hidden`; `frozen` (1, tokens, width), padding tokens that are only keys
and values; and `log_counts`, the log of the number of positions that each key represents.
The last part is one step of the decoder, from `hidden` and `log_counts` to its state and the logits.
"""

import math
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from lidframe_plugins.frontends.whisper.weights import Shape, Tensors

_CONTRIB_DOMAIN = "com.microsoft"
#: The magnitude of GELU's minimum.
_GELU_MIN_MAGNITUDE = np.float32(0.17)


def build_graph(shape: Shape, tensors: Tensors, part: int, on_cpu: bool) -> tuple[bytes, list[str]]:
    """Return the serialised graph of one part, and the names of the tensors that it needs."""
    builder = _GraphBuilder(shape, tensors, on_cpu)
    if part == 0:
        outputs = [builder.add_embedding()]
    elif part <= shape.encoder_layers:
        outputs = [builder.add_encoder_layer(f"encoder.layers.{part - 1}")]
    else:
        outputs = builder.add_decoder()
    return builder.serialize_model(outputs), [name for name in tensors if name in builder.initializers]


class _GraphBuilder:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, shape: Shape, tensors: Tensors, on_cpu: bool) -> None:
        self._shape, self._tensors, self._on_cpu = shape, tensors, on_cpu
        self._inputs: list[Any] = []
        self._nodes: list[Any] = []
        self.initializers: dict[str, TensorProto] = {}

    def add_embedding(self) -> str:
        mels = self._add_input("mels", None, self._shape.n_mels)
        positions = self._add_input("positions", None, data_type=TensorProto.INT64)
        x = self._add_convolution("encoder.conv2", self._add_convolution("encoder.conv1", mels, 1), 2)
        encodings = self.add_node("Gather", self._declare_weight("encoder.positions"), positions)
        x = self.add_node("Add", self.add_node("Gather", x, positions), encodings)
        return self.add_node("Unsqueeze", x, self.add_integers(0))

    def add_encoder_layer(self, layer: str) -> str:
        name, width, heads = f"{layer}.self_attn", self._shape.width, self._shape.encoder_heads
        x, frozen = (self._add_input(each, 1, None, width) for each in ("hidden", "frozen"))
        query = self._add_linear(f"{name}.q_proj", self.add_layer_norm(f"{name}_layer_norm", x))
        attended = self.add_layer_norm(f"{name}_layer_norm", self.add_node("Concat", x, frozen, axis=1))
        key, value = (self._add_linear(f"{name}.{part}_proj", attended) for part in "kv")
        last_of_each_head = np.tile(np.eye(width // heads + 1, dtype=np.float32)[-1], heads)
        counts = self.add_node("Unsqueeze", self._add_input("log_counts", None), self.add_integers(1))
        key = self.add_node("Add", key, self.add_node("Mul", counts, self.add_constant(last_of_each_head)))
        if not self._on_cpu:
            query, key = self._align_heads(query), self._align_heads(key)
        attended = self.add_node(
            "MultiHeadAttention", query, key, value, domain=_CONTRIB_DOMAIN, num_heads=heads, scale=1.0
        )
        return self._add_feed_forward(
            layer, self.add_node("Add", x, self._add_linear(f"{name}.out_proj", attended))
        )

    def add_decoder(self) -> list[str]:
        width, heads = self._shape.width, self._shape.decoder_heads
        memory = self.add_layer_norm("encoder.layer_norm", self._add_input("hidden", 1, None, width))
        memory = self.add_node("Squeeze", memory, self.add_integers(0))
        self._add_input("log_counts", None)
        mask = self.add_constant(np.repeat(np.eye(heads, dtype=np.float32), width // heads, axis=1))
        keys, x = self.add_node("Transpose", memory), self._declare_weight("decoder.start")
        for index in range(self._shape.decoder_layers):
            layer = f"decoder.layers.{index}"
            normalised = self.add_layer_norm(f"{layer}.self_attn_layer_norm", x)
            x = self.add_node("Add", x, self._add_linear(f"{layer}.self_attn", normalised))
            attended = self._add_cross_attention(f"{layer}.encoder_attn", x, memory, keys, mask)
            x = self._add_feed_forward(layer, self.add_node("Add", x, attended))
        state = self.add_layer_norm("decoder.layer_norm", x)
        return [state, self.add_node("Gemm", state, self._declare_weight("decoder.languages"), transB=1)]

    def _align_heads(self, x: str) -> str:
        """Pad each head with zeros to a multiple of 8, which CUDA's fused attention kernels require."""
        heads = self._shape.encoder_heads
        pad_count = -(self._shape.width // heads + 1) % 8
        by_head = self.add_node("Reshape", x, self.add_integers(0, 0, heads, -1))
        padded = self.add_node("Pad", by_head, self.add_integers(*[0] * 7, pad_count))
        return self.add_node("Reshape", padded, self.add_integers(0, 0, -1))

    def _add_cross_attention(self, name: str, x: str, memory: str, keys: str, mask: str) -> str:
        """It is cheaper to project each head's one query back than to project every key and value."""
        parts = self.add_node(
            "Mul", self._add_linear(f"{name}.q_proj", self.add_layer_norm(f"{name}_layer_norm", x)), mask
        )
        scale = math.sqrt(self._shape.decoder_heads / self._shape.width)
        scores = self.add_node(
            "Gemm", self._add_linear(f"{name}.k_proj", parts), keys, "log_counts", alpha=scale
        )
        attention = self.add_node("Softmax", scores)
        values = self._add_linear(f"{name}.v_proj", self.add_node("MatMul", attention, memory))
        attended = self.add_node("ReduceSum", self.add_node("Mul", values, mask), self.add_integers(0))
        return self._add_linear(f"{name}.out_proj", attended)

    def _add_convolution(self, name: str, x: str, stride: int) -> str:
        """A kernel of width 3, as a matrix product with each frame and its two neighbours."""
        padded = self.add_node("Pad", x, self.add_integers(1, 0, 1, 0))
        taps = [
            self.add_node("Slice", padded, *map(self.add_integers, (first, end, 0, stride)))
            for first, end in ((0, -2), (1, -1), (2, 2**31))
        ]
        return self.add_node(
            "Gelu", self._add_linear(name, self.add_node("Concat", *taps, axis=1)), domain=_CONTRIB_DOMAIN
        )

    def _add_feed_forward(self, layer: str, x: str) -> str:
        hidden = self._add_linear(f"{layer}.fc1", self.add_layer_norm(f"{layer}.final_layer_norm", x))
        return self.add_node(
            "Add", x, self._add_linear(f"{layer}.fc2", self.add_node("Gelu", hidden, domain=_CONTRIB_DOMAIN))
        )

    def _add_linear(self, name: str, x: str) -> str:
        stored = self._tensors[f"{name}.weight"]
        weight, scales, bias = (
            self._declare_weight(f"{name}.{part}") for part in ("weight", "scales", "bias")
        )
        if stored.ndim == 3:
            n_outputs, n_blocks, block = stored.shape
            sizes = {"K": n_blocks * block, "N": n_outputs, "bits": 8, "block_size": block}
            x = self.add_node(
                "MatMulNBits", x, weight, scales, domain=_CONTRIB_DOMAIN, accuracy_level=4, **sizes
            )
        elif not scales:
            x = self.add_node("MatMul", x, weight)
        elif not self._on_cpu:
            x = self.add_node(
                "MatMul", x, self.add_node("Mul", self.add_node("Cast", weight, to=TensorProto.FLOAT), scales)
            )
        elif name.endswith("fc2"):
            # A few tokens have huge values here. One scale for all would round the others' to zero.
            peaks = self.add_node(
                "Max",
                self.add_node("ReduceMax", x, self.add_integers(-1)),
                self.add_constant(_GELU_MIN_MAGNITUDE),
            )
            x = self.add_node(
                "DynamicQuantizeMatMul",
                self.add_node("Div", x, peaks),
                weight,
                scales,
                domain=_CONTRIB_DOMAIN,
            )
            x = self.add_node("Mul", x, peaks)
        else:
            return self.add_node("DynamicQuantizeMatMul", x, weight, scales, "", bias, domain=_CONTRIB_DOMAIN)
        return self.add_node("Add", x, bias) if bias else x

    def add_layer_norm(self, name: str, x: str) -> str:
        return self.add_node(
            "LayerNormalization",
            x,
            self._declare_weight(f"{name}.weight"),
            self._declare_weight(f"{name}.bias"),
        )

    def add_node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        output = f"{op_type}{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def add_constant(self, value: Any) -> str:
        name = f"constant{len(self.initializers)}"
        self.initializers[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def add_integers(self, *values: int) -> str:
        return self.add_constant(np.array(values, np.int64))

    def _add_input(self, name: str, *dimensions: int | None, data_type: int = TensorProto.FLOAT) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, data_type, dimensions))
        return name

    def _declare_weight(self, name: str) -> str:
        """Declare a tensor that the session will be given. One that the layout lacks is an omitted input."""
        if name not in self._tensors:
            return ""
        tensor = self._tensors[name]
        data_type = helper.np_dtype_to_tensor_dtype(tensor.dtype)
        declared = TensorProto(
            name=name, dims=tensor.shape, data_type=data_type, data_location=TensorProto.EXTERNAL
        )
        declared.external_data.add(key="location", value="memory")
        self.initializers[name] = declared
        return name

    def serialize_model(self, outputs: list[str]) -> bytes:
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(
            self._nodes, "whisper", self._inputs, results, list(self.initializers.values())
        )
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
        return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString())
