"""Compute the padding tokens that replace a Whisper checkpoint's silent positions. See README.md."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import soundfile
import soxr
from safetensors.numpy import save
from scipy.special import softmax
from sklearn.cluster import KMeans

import lidframe
from lidframe_plugins import Whisper
from lidframe_plugins.frontends.whisper import padding
from lidframe_plugins.frontends.whisper.graph import build_graph
from lidframe_plugins.frontends.whisper.network import EncoderPass, Weights
from lidframe_plugins.frontends.whisper.weights import Tensors

FIRST_POSITION = padding.FIRST_POSITION
#: Silence's level in the features, from digital silence to speech at full scale, and the reference level.
LEVELS, REFERENCE_LEVEL = (padding.MIN_LEVEL, -1.25, -1.0, -0.8, -0.66, -0.5), -0.66
N_DIRECTIONS = 12


class Activations(NamedTuple):
    """The encoder states and attention of one clip."""

    states: np.ndarray  # (layers + 1, tokens, width)
    attention: np.ndarray  # (tokens,), from the speech and from the decoder


class ActivationRecorder:
    """Runs the layers with their queries and keys, and the decoder with its attention, as more outputs."""

    def __init__(self, weights: Weights) -> None:
        self._weights, tensors, self._sessions = weights, weights.read(), []
        for part in range(1, weights.shape.encoder_layers + 2):
            graph_bytes, names = build_graph(weights.shape, tensors, part, on_cpu=True)
            model = onnx.load_from_string(graph_bytes)
            del model.graph.output[:]
            for node in model.graph.node:
                for name in {"MultiHeadAttention": node.input[:2], "Softmax": node.output}.get(
                    node.op_type, []
                ):
                    model.graph.output.add(name=name)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            values = [onnxruntime.OrtValue.ortvalue_from_numpy(tensors[name]) for name in names]
            options.add_external_initializers(names, values)
            self._sessions.append(onnxruntime.InferenceSession(model.SerializeToString(), options))

    def __call__(self, inputs: Tensors, n_spoken: int) -> Activations:
        shape, (*layers, decoder) = self._weights.shape, self._sessions
        states = compute_states(self._weights, inputs, shape.encoder_layers)
        feeds = [{"hidden": hidden[None], "log_counts": inputs["log_counts"]} for hidden in states]
        encoder = []
        for session, feed in zip(layers, feeds, strict=False):
            outputs = session.run(None, feed | {"frozen": inputs["padding_states"]})
            query, key = (each.reshape(each.shape[1], shape.encoder_heads, -1) for each in outputs)
            scores = query[:n_spoken:2].transpose(1, 0, 2) @ key.transpose(1, 2, 0)
            encoder.append(softmax(scores, axis=2).mean(axis=1))
        attention = np.mean(encoder, (0, 1)) + np.mean(decoder.run(None, feeds[-1]), (0, 1))
        return Activations(states.astype(np.float16), attention)


def compute_states(weights: Weights, inputs: Tensors, depth: int) -> np.ndarray:
    """Return the (layers + 1, tokens, width) states, from the embedding to the layer `depth`."""
    return np.array([*map(EncoderPass(weights, inputs).compute_layer, range(depth + 1))])


def get_speech_ends(clips: Sequence[np.ndarray]) -> np.ndarray:
    return np.array(
        [max(padding.count_speech_positions(clip) + padding.MARGIN, FIRST_POSITION) for clip in clips]
    )


def average_silent_positions(arrays: Sequence[np.ndarray], ends: np.ndarray, axis: int) -> np.ndarray:
    """Average each position from FIRST_POSITION along `axis` over the clips that are silent there."""
    silent = np.arange(arrays[0].shape[axis]) >= ends[:, None]
    weights = (silent[:, FIRST_POSITION:] / silent[:, FIRST_POSITION:].sum(axis=0)).astype(np.float32)
    total = sum(
        np.moveaxis(item, axis, -1)[..., FIRST_POSITION:] * weight
        for item, weight in zip(arrays, weights, strict=True)
    )
    return np.moveaxis(total, -1, axis)


def build_full_window(weights: Weights, clip: np.ndarray, level: float) -> Tensors:
    """Return the graph's inputs for `clip`, scaled so that its silence is at `level`."""
    inputs = padding.pad_with_silence(clip / np.abs(clip).max(), weights.shape, 30)
    inputs["mels"] += level - padding.get_silence_level(inputs["mels"])
    return inputs


def compute_level_shifts(weights: Weights, clips: Sequence[np.ndarray], depth: int) -> np.ndarray:
    """Return the silent states' offsets by recording level, as (levels, layers, positions, width)."""

    def compute_mean_states(level: float) -> np.ndarray:
        states = [compute_states(weights, build_full_window(weights, clip, level), depth) for clip in clips]
        return average_silent_positions(states, get_speech_ends(clips), 1)

    mean_states = np.array([*map(compute_mean_states, LEVELS)])
    return mean_states - mean_states[LEVELS.index(REFERENCE_LEVEL)]


def cluster_positions(
    states: np.ndarray, attention: np.ndarray, n_groups: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each position's cluster and each cluster's medoid, by k-means weighted by `attention`."""
    trajectories = states / np.linalg.norm(states, axis=2, keepdims=True)
    trajectories = trajectories.transpose(1, 0, 2).reshape(states.shape[1], -1)
    trajectories -= trajectories.mean(axis=0)
    values, vectors = np.linalg.eigh(trajectories @ trajectories.T)
    points = vectors[:, -128:] * np.sqrt(values[-128:])
    k_means = KMeans(n_groups, n_init=3, random_state=0).fit(points, sample_weight=attention)
    return k_means.labels_, k_means.transform(points).argmin(axis=0)


def build_table(
    activations: list[Activations], ends: np.ndarray, shifts: np.ndarray, n_groups: int
) -> Tensors:
    """Build the table: positions are weighted by attention, and `shifts` reduced to principal directions."""
    states = average_silent_positions([item.states for item in activations], ends, 1)
    attention = average_silent_positions([item.attention for item in activations], ends, 0)
    groups, medoids = cluster_positions(states, attention, n_groups)
    shifts = shifts[:, :, medoids]
    by_layer = shifts.transpose(1, 0, 2, 3).reshape(shifts.shape[1], -1, shifts.shape[3])
    directions = np.linalg.svd(by_layer, full_matrices=False)[2][:, :N_DIRECTIONS]
    float_tables = {"states": states[: len(directions), medoids], "directions": directions}
    float_tables |= {"shifts": shifts @ directions.mT, "counts": attention / attention[medoids][groups]}
    table = {name: np.ascontiguousarray(value, np.float16) for name, value in float_tables.items()}
    return table | {"groups": groups.astype(np.uint8), "levels": np.array(LEVELS)}


def read_clips(table: Path, n_clips: int) -> list[np.ndarray]:
    """Read random recordings, cut to 6 s. The first is cut further, so that every position is silent."""
    utterances = lidframe.Corpus.read(table).utterances
    indices = np.random.default_rng(0).permutation(len(utterances))[:n_clips]
    clips = [soxr.resample(*soundfile.read(utterances[index].audio), 16000)[:96000] for index in indices]
    return [clips[0][len(clips[0]) // 2 :][:5120], clips[1][:32000], *clips[2:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the hub, or a directory")
    parser.add_argument("table", type=Path, help="a table of mono recordings of speech")
    parser.add_argument("--groups", type=int, required=True, help="padding tokens, 255 at most")
    parser.add_argument("--frozen", type=int, required=True, help="layers in which they are looked up")
    parser.add_argument("--clips", type=int, default=20, help="recordings to learn from")
    arguments = parser.parse_args()
    weights = Whisper(model=arguments.model, precision="float32").get_weights()
    clips, record_activations = read_clips(arguments.table, arguments.clips), ActivationRecorder(weights)
    ends = get_speech_ends(clips)
    activations = [
        record_activations(build_full_window(weights, x, REFERENCE_LEVEL), end)
        for x, end in zip(clips, ends, strict=True)
    ]
    table = build_table(
        activations, ends, compute_level_shifts(weights, clips[:2], arguments.frozen), arguments.groups
    )
    path = padding.get_table_path(weights.shape.identity)
    path.write_bytes(save(table, {"model": arguments.model}))
    print(path)


if __name__ == "__main__":
    main()
