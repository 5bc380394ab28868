"""Running Whisper's graphs on ONNX Runtime."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import lidframe
from lidframe_plugins.frontends.onnx_runtime import create_session, create_session_options, uses_gpu
from lidframe_plugins.frontends.whisper.weights import Shape, Tensors

#: Each network's sessions hold their own copy of its weights.
_MAX_NETWORK_COUNT = 2
_sessions: dict[object, list[Any]] = {}
_lock = threading.Lock()


class Weights(NamedTuple):
    """A converted checkpoint. Its tensors are read only to open sessions."""

    shape: Shape
    precision: str
    read: Callable[[], Tensors]
    #: Whether anything may be kept in the machine's cache.
    cached: bool


class EncoderPass:
    """One clip's pass. A layer runs when it is first needed. Clips are never batched, so share no scale."""

    def __init__(self, weights: Weights, inputs: Tensors) -> None:
        self._weights, self._inputs = weights, inputs
        self._states: list[np.ndarray] = []

    def compute_layer(self, number: int) -> np.ndarray:
        """The (tokens, width) output of this layer, counted from 1. Layer 0 is the embedding."""
        sessions, inputs = _get_sessions(self._weights, number + 1), self._inputs
        # In the lower layers the padding tokens are only keys and values. Then they join the others.
        padding_states = inputs["padding_states"]
        for part in range(len(self._states), number + 1):
            if part == 0:
                feed = {name: inputs[name] for name in ("mels", "positions")}
            else:
                frozen = padding_states[part - 1] if part < len(padding_states) else padding_states[0, :0]
                feed = {
                    "hidden": self._states[-1],
                    "frozen": frozen[None],
                    "log_counts": inputs["log_counts"],
                }
            (hidden,) = sessions[part].run(None, feed)
            if part == len(padding_states) - 1:
                hidden = np.concatenate([hidden, padding_states[-1:]], axis=1)
            self._states.append(hidden)
        return self._states[number][0]

    def run_decoder(self) -> tuple[np.ndarray, np.ndarray]:
        """The decoder's state, and its logit for each of the checkpoint's languages."""
        depth = self._weights.shape.encoder_layers
        session = _get_sessions(self._weights, depth + 2)[-1]
        feed = {"hidden": self.compute_layer(depth)[None], "log_counts": self._inputs["log_counts"]}
        (state,), (logits,) = session.run(None, feed)
        return state, logits


def _get_sessions(weights: Weights, part_count: int) -> list[Any]:
    """The sessions of at least the first `part_count` parts."""
    settings = lidframe.settings()
    key = weights.shape, weights.precision, settings.device, settings.threads
    with _lock:
        sessions = _sessions[key] = _sessions.pop(key, [])
        while len(_sessions) > _MAX_NETWORK_COUNT:
            del _sessions[next(iter(_sessions))]
        if parts := range(len(sessions), part_count):
            sessions += _create_sessions(weights, parts)
    return sessions


def _create_sessions(weights: Weights, parts: range) -> list[Any]:
    import onnxruntime

    _register_arena()
    on_cpu, tensors = not uses_gpu(), weights.read()

    def serialize_graphs() -> list[tuple[np.ndarray, list[str]]]:
        from lidframe_plugins.frontends.whisper.graph import build_graph

        part_count = weights.shape.encoder_layers + 2
        graphs = (build_graph(weights.shape, tensors, part, on_cpu) for part in range(part_count))
        return [(np.frombuffer(graph, np.uint8), names) for graph, names in graphs]

    layout = [(name, tensor.dtype.str, tensor.shape) for name, tensor in tensors.items()]
    key = "whisper graph", _read_graph_source(), weights.shape, layout, on_cpu
    graphs = lidframe.prepared(key, serialize_graphs) if weights.cached else serialize_graphs()
    sessions = []
    for graph, names in graphs[parts.start : parts.stop]:
        options = create_session_options()
        options.add_session_config_entry("session.use_env_allocators", "1")
        if on_cpu:  # the graph is already fused
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(tensors[name]) for name in names]
        options.add_external_initializers(names, values)
        sessions.append(create_session(graph.tobytes(), options))
    return sessions


@cache
def _register_arena() -> None:
    """One memory arena serves all the parts. It grows only by what is requested."""
    import onnxruntime

    allocator, memory_type = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    with suppress(Exception):  # the program has registered its own, and the error has no public class
        onnxruntime.create_and_register_allocator(
            onnxruntime.OrtMemoryInfo("Cpu", allocator, 0, memory_type),
            onnxruntime.OrtArenaCfg({"arena_extend_strategy": 1}),
        )


@cache
def _read_graph_source() -> str:
    return Path(__file__).with_name("graph.py").read_text(encoding="utf-8")
