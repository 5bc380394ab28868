"""The network in torch, for training."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from lidframe_plugins.frontends.xvector.tdnn import VARIANCE_FLOOR, LayerShape


class Network(nn.Module):
    """Its convolutions are 2-D with a height of 1, since oneDNN is a quarter faster with channels last."""

    def __init__(
        self, feature_count: int, shapes: Sequence[LayerShape], embedding_size: int, language_count: int
    ) -> None:
        super().__init__()
        input_widths = [feature_count, *(shape.width for shape in shapes[:-1])]
        self.layers = nn.Sequential(*map(_build_layer, input_widths, shapes, strict=True))
        self.embedding = nn.Linear(2 * shapes[-1].width, embedding_size)
        self.classifier = nn.Sequential(
            nn.BatchNorm1d(embedding_size), nn.ReLU(), nn.Linear(embedding_size, language_count)
        )
        self.to(memory_format=torch.channels_last)

    def embed(self, crops: torch.Tensor) -> torch.Tensor:
        """From (crops, frames, features) to (crops, embedding_size)."""
        hidden = self.layers(crops.mT[:, :, None])[:, :, 0].mT
        mean = hidden.mean(dim=1)
        variance = (hidden * hidden).mean(dim=1) - mean**2
        return self.embedding(torch.cat([mean, variance.clamp(min=VARIANCE_FLOOR).sqrt()], dim=1))

    def forward(self, crops: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.embed(crops))

    def export_weights(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the weights and biases for `compute_embedding`, with batch normalisation folded in."""
        self.eval()
        fused = [nn.utils.fuse_conv_bn_eval(convolution, norm) for convolution, norm, _ in self.layers]
        weights = [layer.weight[:, :, 0].permute(2, 1, 0).flatten(0, 1) for layer in fused]
        return (
            [weight.numpy(force=True).copy() for weight in [*weights, self.embedding.weight.T]],
            [layer.bias.numpy(force=True).copy() for layer in [*fused, self.embedding]],
        )


def _build_layer(input_width: int, shape: LayerShape) -> nn.Sequential:
    convolution = nn.Conv2d(
        input_width,
        shape.width,
        kernel_size=(1, shape.kernel),
        stride=(1, shape.stride),
        padding=(0, shape.padding),
        dilation=(1, shape.dilation),
        bias=False,
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(shape.width), nn.ReLU(inplace=True))
