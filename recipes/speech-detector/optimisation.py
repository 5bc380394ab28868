"""The network in PyTorch, its loss, and the training loop that train.py and finetune.py share."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from mixtures import IGNORE, SPEECH, STEPS
from safetensors.numpy import save_file
from torch import nn
from torch.nn import functional

from lidframe_plugins.frontends.vad.features import N_FEATURES
from lidframe_plugins.frontends.vad.network import DILATIONS

CHANNELS = 64
#: Generating an example costs more than training on it, so each batch also replays hard earlier examples.
NEW_PER_BATCH, REPLAYED_PER_BATCH, REPLAY_BUFFER_SIZE = 8, 24, 12_000


class Network(nn.Module):
    """The VAD's network with batch normalisation, which `fold_batch_norm` merges into the weights."""

    def __init__(self) -> None:
        super().__init__()
        sizes = {"input": N_FEATURES} | {f"block{n}": 3 * CHANNELS for n in range(len(DILATIONS))}
        self.layers = nn.ModuleDict({name: nn.Linear(size, CHANNELS, False) for name, size in sizes.items()})
        self.norms = nn.ModuleDict({name: nn.BatchNorm1d(CHANNELS, momentum=0.02) for name in sizes})
        self.output = nn.Linear(CHANNELS, 1)
        for norm in list(self.norms.values())[1:]:
            nn.init.constant_(norm.weight, 0.4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        def apply_layer(name: str, inputs: torch.Tensor) -> torch.Tensor:
            return self.norms[name](self.layers[name](inputs.flatten(0, 1))).unflatten(0, inputs.shape[:2])

        hidden = apply_layer("input", x).relu()
        for index, dilation in enumerate(DILATIONS):
            padded = functional.pad(hidden, (0, 0, dilation, dilation))
            taps = torch.cat([padded[:, : x.shape[1]], hidden, padded[:, 2 * dilation :]], 2)
            hidden = (hidden + apply_layer(f"block{index}", taps)).relu()
        return self.output(hidden)[..., 0].float()

    @torch.no_grad()
    def fold_batch_norm(self) -> dict[str, np.ndarray]:
        matrices = {"output": torch.vstack([self.output.weight.T, self.output.bias])}
        for name, norm in self.norms.items():
            scale = norm.weight / (norm.running_var + norm.eps).sqrt()
            bias = norm.bias - scale * norm.running_mean
            matrices[name] = torch.vstack([self.layers[name].weight.T * scale, bias])
        return {name: matrix.half().contiguous().numpy() for name, matrix in matrices.items()}

    @torch.no_grad()
    def load_folded(self, matrices: dict[str, np.ndarray]) -> None:
        """Invert `fold_batch_norm`. Each normalisation becomes a gain and a bias, so stay in eval mode."""
        for name, layer in [*self.layers.items(), ("output", self.output)]:
            matrix = torch.from_numpy(matrices[name]).float()
            weight, bias = matrix[:-1].T, matrix[-1]
            if name == "output":
                layer.load_state_dict({"weight": weight, "bias": bias})
                continue
            # Rows of equal magnitude get equal relative updates.
            scale = 10 * weight.square().mean(1).sqrt() + 1e-6
            layer.weight.copy_(weight / scale[:, None])
            norm = self.norms[name]
            norm.weight.copy_(scale * (norm.running_var + norm.eps).sqrt())
            norm.bias.copy_(bias)
        self.eval()


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon` with `match_rms_adamw`, in float32: its bfloat16 is slow on many processors."""

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                update = weight.grad.lerp(momentum.lerp_(weight.grad, 0.05), 0.95)
                update /= update.norm() + 1e-7
                for _ in range(5):  # Newton-Schulz iterations, which orthogonalise the update
                    gram = update @ update.T
                    update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update, alpha=0.2 * group["lr"] * max(weight.shape) ** 0.5)


def compute_losses(log_odds: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return each example's mean cross-entropy plus that of its top-scoring 0.2 s, which decides a file."""
    speech = labels == SPEECH
    step_losses = functional.binary_cross_entropy_with_logits(log_odds, labels.clamp(0), reduction="none")
    top_logits = log_odds.topk(5).values.mean(1)
    miss_loss, false_alarm_loss = (
        (speech.sum(1) > 5) * functional.softplus(-top_logits),
        ~labels.any(1) * functional.softplus(top_logits),
    )
    return (step_losses * (labels != IGNORE)).mean(1) + 0.15 * (miss_loss + false_alarm_loss)


def train_network(
    network: Network,
    draw_example: Callable[[], tuple[np.ndarray, np.ndarray]],
    rng: np.random.Generator,
    *,
    batch_count: int,
    learning_rate: float,
    use_bfloat16: bool,
    output: Path,
) -> None:
    """Train, and write the folded weights to `output`. A label is a probability of speech, or IGNORE."""
    adam_parameters = [*network.norms.parameters(), *network.output.parameters()]
    optimisers = [
        Muon(network.layers.parameters(), {"lr": learning_rate, "weight_decay": 0.05}),
        torch.optim.AdamW(adam_parameters, learning_rate, weight_decay=0),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda n: min((n + 1) / 50, 1, 1.4 * (1 - n / batch_count))
        )
        for optimiser in optimisers
    ]
    inputs = torch.empty(REPLAY_BUFFER_SIZE, STEPS, N_FEATURES, dtype=torch.bfloat16)
    labels = torch.empty(REPLAY_BUFFER_SIZE, STEPS, dtype=torch.float32)
    priorities, recent_losses = np.zeros(REPLAY_BUFFER_SIZE), []
    for batch in range(batch_count):
        new_rows = (batch * NEW_PER_BATCH + np.arange(NEW_PER_BATCH)) % REPLAY_BUFFER_SIZE
        for row in new_rows:
            x, y = draw_example()
            inputs[row], labels[row] = torch.from_numpy(x), torch.from_numpy(y)
        priorities[new_rows] = 0.1
        rows = np.append(
            new_rows, rng.choice(REPLAY_BUFFER_SIZE, REPLAYED_PER_BATCH, p=priorities / priorities.sum())
        )
        # A stream gives short windows.
        length = rng.choice([12, 25, 50, 100, STEPS], p=[0.04, 0.1, 0.14, 0.22, 0.5])
        # Half of the windows cover the median speech step, so that an isolated word is seldom cropped.
        speech_counts = (labels[rows] == SPEECH).cumsum(1)
        median_steps = (2 * speech_counts < speech_counts[:, -1:]).sum(1).numpy()
        starts = np.where(
            (median_steps > 0) & (rng.random(len(rows)) < 0.5),
            np.clip(median_steps - rng.uniform(0.3, 0.7, len(rows)) * length, 0, STEPS - length).astype(int),
            rng.integers(STEPS - length + 1, size=len(rows)),
        )
        crop = rows[:, None], starts[:, None] + np.arange(length)
        with torch.autocast("cpu", torch.bfloat16, enabled=use_bfloat16):
            log_odds = network(inputs[crop].float())
        loss = compute_losses(log_odds, labels[crop])
        loss.mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        priorities[rows] = loss.detach().numpy().clip(0.03, 0.6)  # capped, as some labels are wrong
        recent_losses.append(loss[:NEW_PER_BATCH].mean().item())
        if len(recent_losses) == 250 or batch + 1 == batch_count:
            print(
                f"batch {batch + 1}: loss {np.mean(recent_losses):.3f} on new examples, "
                f"{time.process_time():.0f} s",
                flush=True,
            )
            save_file(network.fold_batch_norm(), output)
            recent_losses.clear()
