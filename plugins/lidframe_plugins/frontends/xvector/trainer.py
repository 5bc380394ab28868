"""The training loop. It runs in rounds, each of which reads its own crops and ends with a checkpoint.

A round's random numbers depend only on the seed and its index, so a resumed run equals an uninterrupted one.
"""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch.optim.adamw import adamw

import lidframe
from lidframe_plugins.frontends.torch_runtime import limit_threads, resolve_device
from lidframe_plugins.frontends.xvector import crops
from lidframe_plugins.frontends.xvector.network import Network

if TYPE_CHECKING:
    from lidframe_plugins.frontends.xvector.frontend import Xvector

#: A round has at most this many steps, and this many bytes of crops, whatever the size of the corpus.
_MAX_ROUND_STEPS, _MAX_ROUND_BYTES = 128, 64 << 20
_WARMUP_FRACTION = 0.05


def train_network(
    options: Xvector,
    X: lidframe.Sharded,
    labels: np.ndarray,
    speakers: np.ndarray,
    context: lidframe.FitContext,
) -> tuple[list[np.ndarray], list[np.ndarray], list[float]]:
    """Return the weights and biases for `compute_embedding`, and each round's mean loss."""
    limit_threads()
    device, feature_count = resolve_device(lidframe.settings().device), X[0].shape[1]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(options.random_state)
        network = Network(feature_count, options.layer_shapes, options.embedding_size, int(labels.max()) + 1)
    optimizer = _AdamW(list(network.to(device).parameters()), options.weight_decay)
    # These share their memory with the network and the optimizer.
    tensors = [*network.state_dict().values(), *optimizer.means, *optimizer.squares, *optimizer.step_counts]
    arrays, losses = context.load_checkpoint() or ([], [])
    for tensor, array in zip(tensors, arrays, strict=False):
        tensor.copy_(torch.tensor(array))

    step_frames = options.crops_per_step * options.crop_frames
    step_count = int(np.ceil(options.n_epochs * X.lengths.sum() / step_frames))
    round_steps = min(_MAX_ROUND_STEPS, max(_MAX_ROUND_BYTES // (4 * step_frames * feature_count), 1))
    probabilities = crops.compute_row_probabilities(X.lengths, labels, speakers)
    for first_step in context.track(range(len(losses) * round_steps, step_count, round_steps)):
        steps = range(first_step, min(first_step + round_steps, step_count))
        rng = np.random.default_rng([options.random_state, first_step])
        rows = rng.choice(len(X), (len(steps), options.crops_per_step), p=probabilities)
        batches = crops.read_crops(X, rows, options.crop_frames, options.stretch, rng)
        loss_sum = 0.0
        for step, batch, batch_labels in zip(steps, batches, labels[rows], strict=True):
            warped = crops.warp_cepstra(batch, options.warp, rng) if options.warp else batch
            logits = network(torch.tensor(crops.mask_crops(warped, options.masking, rng), device=device))
            loss = torch.nn.functional.cross_entropy(logits, torch.tensor(batch_labels, device=device))
            network.zero_grad()
            loss.backward()
            optimizer.update(options.learning_rate * _get_rate_factor((step + 0.5) / step_count))
            loss_sum += loss.item()
        if not np.isfinite(loss_sum):
            raise lidframe.LidframeError(
                f"the loss is {loss_sum} by step {steps.stop}. Check the frames for NaN, put `cmvn` before "
                f"this stage, or lower learning_rate from {options.learning_rate:g}."
            )
        losses = [*losses, loss_sum / len(steps)]
        context.save_checkpoint(([tensor.numpy(force=True).copy() for tensor in tensors], losses))
    return *network.export_weights(), losses


def _get_rate_factor(elapsed_fraction: float) -> float:
    """A linear warm-up, then a linear decay to 0."""
    return min(elapsed_fraction / _WARMUP_FRACTION, (1 - elapsed_fraction) / (1 - _WARMUP_FRACTION))


class _AdamW:
    """torch's class imports its compiler, which takes seconds and makes Triton print warnings at exit."""

    def __init__(self, parameters: list[torch.Tensor], weight_decay: float) -> None:
        self._parameters, self._weight_decay = parameters, weight_decay
        self.means = [torch.zeros_like(parameter) for parameter in parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in parameters]
        self.step_counts = [torch.zeros(()) for _ in parameters]

    def update(self, learning_rate: float) -> None:
        gradients = [parameter.grad for parameter in self._parameters]
        with torch.no_grad():
            adamw(
                self._parameters, gradients, self.means, self.squares, [], self.step_counts,
                lr=learning_rate, weight_decay=self._weight_decay, beta1=0.9, beta2=0.999, eps=1e-8,
                amsgrad=False, maximize=False,
            )  # fmt: skip
