"""`xvector`: its NumPy network against torch, its augmentation against formulas, and its training."""

import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import dct

import lidframe
from lidframe.runtime.workers import Workers
from lidframe.testing import check_component
from lidframe_plugins import Plda, Xvector
from lidframe_plugins.frontends.xvector import crops
from lidframe_plugins.frontends.xvector.tdnn import compute_embedding

torch = pytest.importorskip("torch")

from lidframe_plugins.frontends.xvector import trainer  # noqa: E402 (it imports torch)
from lidframe_plugins.frontends.xvector.network import Network  # noqa: E402

create_small = partial(
    Xvector, width=8, dilations=[1], pooling_width=8, embedding_size=4, crop_frames=30, crops_per_step=8
)


def generate_utterances(seed, count=30):
    """White noise, smoothed or differenced over time: the languages have the same variance."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 3
    noises = [rng.standard_normal((int(rng.integers(60, 120)), 4), np.float32) for _ in labels]
    utterances = [x[1:] + np.float32(label - 1) * x[:-1] for x, label in zip(noises, labels, strict=True)]
    return [x / x.std() for x in utterances], labels


@given(st.integers(1, 4), st.lists(st.integers(1, 3), max_size=3), st.integers(1, 40))
def test_numpy_embedding_matches_torch(stride, dilations, frame_count):
    torch.manual_seed(frame_count)
    shapes = create_small(stride=stride, dilations=dilations).layer_shapes
    network, frames = Network(5, shapes, 4, 3), torch.randn(1, frame_count, 5)
    for name, tensor in network.state_dict().items():
        if name.startswith("layers") and tensor.ndim == 1:  # batch normalisation's parameters and statistics
            tensor += 0.5 * torch.rand_like(tensor)
    embedding = compute_embedding(frames[0].numpy(), shapes, *network.export_weights())
    np.testing.assert_allclose(embedding, network.embed(frames)[0].detach(), atol=1e-3)


def test_component_conforms():
    check_component(create_small(n_epochs=0.5, warp=0.04))


def test_network_learns_temporal_structure_and_runs_without_torch(monkeypatch):
    X, y = generate_utterances(0)
    network, restored = create_small(n_epochs=10, stretch=0, learning_rate=0.02).fit(X, y), create_small()
    monkeypatch.setitem(sys.modules, "torch", None)
    restored.set_state(network.get_state())
    test_X, test_y = generate_utterances(1)
    assert Plda().fit(restored.transform(X), y).score(restored.transform(test_X), test_y) >= 0.9


def test_resumed_training_equals_uninterrupted_training(monkeypatch):
    class InterruptingProgress(lidframe.Progress):
        def track(self, items, total, label):
            totals.append(total)
            yield from items[:2]
            if len(items) > 2:
                raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "_MAX_ROUND_STEPS", 3)
    (X, y), totals, context = generate_utterances(0), [], lidframe.FitContext(progress=InterruptingProgress())
    create_network = partial(create_small, n_epochs=1, warp=0.04)
    with pytest.raises(KeyboardInterrupt):
        create_network().fit(X, y, context=context)
    resumed = create_network().fit(X, y, context=context)
    assert totals == [4, 2]
    np.testing.assert_equal(resumed.get_state(), create_network().fit(X, y).get_state())
    assert resumed.losses_ != create_network(random_state=1).fit(X, y).losses_


def test_frames_that_are_not_finite_are_reported():
    X, y = generate_utterances(0)
    with pytest.raises(lidframe.LidframeError, match="loss is nan"):
        create_small(n_epochs=0.1).fit([x * np.nan for x in X], y)


def test_crops_are_read_with_one_shard_in_memory():
    def load_shard(index):
        loaded.append(index)
        return [np.full((10_000, 25), 2 * index + row, np.float32) for row in range(2)]

    loaded, rng = [], np.random.default_rng(0)
    X = lidframe.Sharded([partial(load_shard, n) for n in range(20)], [np.full(2, 10_000)] * 20, Workers())
    rows = rng.integers(40, size=(8, 16))
    tracemalloc.start()
    batches = crops.read_crops(X, rows, 20, 0.1, rng)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (batches == rows[:, :, None, None]).all()
    assert loaded == sorted(set(loaded))
    assert peak_bytes < 5e6  # the corpus has 40 MB


def test_languages_are_drawn_equally_and_speakers_by_the_root_of_their_frames():
    probabilities = crops.compute_row_probabilities(
        np.array([100, 300, 100, 7]), np.array([0, 0, 0, 1]), np.array(["a", "a", "b", "c"])
    )
    np.testing.assert_allclose(probabilities, [1 / 12, 3 / 12, 2 / 12, 1 / 2])


@given(st.lists(st.floats(-0.1, 0.1), min_size=3, max_size=3))
def test_warp_matrix_gives_the_cepstra_of_the_warped_spectrum(amplitudes):
    def compute_cepstra(frequencies):
        return dct(1 + np.cos(frequencies) - 2 * np.cos(4 * frequencies), norm="ortho")[:13]

    frequencies = np.pi * (np.arange(32) + 0.5) / 32
    warped = frequencies + sum(a * np.sin(m * frequencies) / m for m, a in enumerate(amplitudes, 1))
    (matrix,) = crops.build_warp_matrices(np.array([amplitudes]), 13)
    np.testing.assert_allclose(compute_cepstra(frequencies) @ matrix, compute_cepstra(warped), atol=1e-4)


def test_masking_zeroes_its_share_of_frames_and_of_features():
    masked = crops.mask_crops(np.ones((500, 50, 20), np.float32), 0.2, np.random.default_rng(0))
    assert [masked.any(axis=axis).mean() for axis in (1, 2)] == pytest.approx([0.8, 0.8], abs=0.02)
