"""The network of the component `ipa` in torch, and its CTC training. It uses a GPU if there is one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_STEPS_PER_BATCH = 1600
_WARMUP_SHARE = 0.05


@dataclass(frozen=True)
class HeadConfig:
    """The network's size and regularisation."""

    width: int = 192
    block_count: int = 3
    epoch_count: int = 20
    learning_rate: float = 3e-3
    input_dropout: float = 0.2
    dropout: float = 0.15
    weight_decay: float = 0.1
    bf16: bool = False


class Head(nn.Module):
    def __init__(self, feature_count: int, phone_count: int, config: HeadConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.input = nn.Linear(feature_count, width)
        self.blocks = nn.ModuleList(nn.Linear(3 * width, width) for _ in range(config.block_count))
        self.output = nn.Linear(width, 1 + phone_count)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """(clips, steps, features) to logits. `mask` is 0 on the steps that pad the batch."""
        # The same features are dropped throughout a clip, so that neighbouring steps can't restore them.
        x = self.input(
            x * functional.dropout(torch.ones_like(x[:, :1]), self.config.input_dropout, self.training)
        )
        for block in self.blocks:
            padded = functional.pad(functional.layer_norm(x, [self.config.width]) * mask, (0, 0, 1, 1))
            context = torch.cat([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], dim=2)
            x = x + functional.dropout(block(context).relu(), self.config.dropout, self.training)
        return self.output(functional.layer_norm(x, [self.config.width]))


def train_head(
    clips: Sequence[Sequence[np.ndarray]],
    targets: Sequence[list[int]],
    phone_count: int,
    config: HeadConfig,
    initial_weights: Mapping[str, np.ndarray] | None = None,
    cropped_step_counts: Sequence[int] | None = None,
) -> dict[str, np.ndarray]:
    """The weights. Each clip is a list of versions of its (steps, features), of which an epoch sees one.

    `cropped_step_counts` are the steps that were cut from each clip's end, while its target stayed whole.
    They get the symbols' prior probabilities, so CTC sums over every division of the target.
    """
    torch.manual_seed(0)
    rng, device = np.random.default_rng(0), "cuda" if torch.cuda.is_available() else "cpu"
    sample = np.vstack([versions[0][::20] for versions in clips], dtype=np.float32)
    mean, deviation = (
        torch.tensor(x, device=device) for x in (sample.mean(axis=0), sample.std(axis=0) + 1e-3)
    )
    tensors = [[torch.as_tensor(x, device=device) for x in versions] for versions in clips]
    head = Head(len(mean), phone_count, config).to(device)
    if initial_weights:
        state = {name: torch.tensor(array, device=device) for name, array in initial_weights.items()}
        state["input.bias"] += state["input.weight"] @ mean
        state["input.weight"] *= deviation
        head.load_state_dict(state)
    cropped_counts = torch.tensor(cropped_step_counts or [0] * len(clips))
    symbol_counts = np.bincount(np.concatenate(targets).astype(int), minlength=1 + phone_count) + 1.0
    symbol_counts[0] = max(
        sum(len(each[0]) for each in clips) + int(cropped_counts.sum()) - symbol_counts.sum(), 1
    )
    log_priors = torch.tensor(np.log(symbol_counts / symbol_counts.sum()), device=device).float()
    optimiser = torch.optim.AdamW(
        head.parameters(), betas=(0.9, 0.98), weight_decay=config.weight_decay, fused=True
    )
    for epoch in range(config.epoch_count):
        inputs = [versions[rng.integers(len(versions))] for versions in tensors]
        batches, losses = _make_batches([len(x) for x in inputs], rng), []
        for batch_index, batch in enumerate(batches):
            progress = (epoch + (batch_index + 0.5) / len(batches)) / config.epoch_count
            schedule = min(progress / _WARMUP_SHARE, (1 - progress) / (1 - _WARMUP_SHARE))
            optimiser.param_groups[0]["lr"] = config.learning_rate * schedule
            lengths = torch.tensor([len(inputs[index]) for index in batch])
            x = nn.utils.rnn.pad_sequence([inputs[index] for index in batch], batch_first=True)
            mask = (torch.arange(x.shape[1]) < lengths[:, None])[:, :, None].to(device)
            with torch.autocast(device, torch.bfloat16, enabled=config.bf16):
                logits = head((x.float() - mean) / deviation, mask)
            labels = torch.tensor([phone for index in batch for phone in targets[index]], device=device)
            log_posteriors = torch.cat([
                torch.where(mask, logits.float().log_softmax(dim=2), log_priors),
                log_priors.expand(len(batch), int(cropped_counts[batch].max()), -1),
            ], dim=1)  # fmt: skip
            loss = functional.ctc_loss(
                log_posteriors.transpose(0, 1), labels, lengths + cropped_counts[batch],
                torch.tensor([len(targets[index]) for index in batch]), reduction="sum", zero_infinity=True,
            ) / len(labels)  # fmt: skip
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(head.parameters(), 1.0)
            optimiser.step()
            losses.append(loss.detach())
        print(
            f"epoch {epoch + 1} of {config.epoch_count}: {sum(losses) / len(losses):.3f} nats a phone",
            flush=True,
        )
    weights = head.state_dict()
    weights["input.weight"] /= deviation
    weights["input.bias"] -= weights["input.weight"] @ mean
    return {name: tensor.cpu().numpy() for name, tensor in weights.items()}


def _make_batches(lengths: list[int], rng: np.random.Generator) -> list[list[int]]:
    """Clips of about one length together, in random order."""
    batches: list[list[int]] = [[]]
    for index in np.argsort(lengths * rng.uniform(0.9, 1.1, len(lengths))).tolist():
        if batches[-1] and (len(batches[-1]) + 1) * lengths[index] > _STEPS_PER_BATCH:
            batches.append([])
        batches[-1].append(index)
    return [batches[index] for index in rng.permutation(len(batches))]
