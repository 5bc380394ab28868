"""The component `xvector`."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

import lidframe
from lidframe_plugins.frontends.xvector.tdnn import LayerShape, compute_embedding

_INPUT_KERNEL, _HIDDEN_KERNEL = 5, 3


class Xvector(lidframe.Frontend):
    """The embedding of a time-delay network with statistics pooling, trained to classify the languages.

    Training needs the extra `neural`; a trained model doesn't. Give it normalised frames, as from `cmvn`.
    """

    takes: ClassVar = "frames"
    gives: ClassVar = "vectors"
    fits_once: ClassVar = True

    width: int = lidframe.option(128, "Channels of each time-delay layer.", ge=1)
    stride: int = lidframe.option(3, "The first layer reads 5 frames, at every this many.", ge=1, le=5)
    dilations: Sequence[int] = lidframe.option(
        (1, 2), "One further layer for each, which reads 3 outputs that are this far apart."
    )
    pooling_width: int = lidframe.option(384, "Channels whose mean and deviation are pooled.", ge=1)
    embedding_size: int = lidframe.option(64, "Length of an x-vector.", ge=1)
    n_epochs: float = lidframe.option(15.0, "Training crops add up to this many times the frames.", gt=0)
    crop_frames: int = lidframe.option(150, "Length of a training crop.", ge=10, le=3000)
    crops_per_step: int = lidframe.option(32, "Size of a minibatch.", ge=2)
    learning_rate: float = lidframe.option(0.006, "AdamW's peak rate, which then falls to 0.", gt=0, le=1)
    weight_decay: float = lidframe.option(0.1, "AdamW's decay.", ge=0, le=1)
    stretch: float = lidframe.option(0.15, "Maximum relative change of a crop's tempo.", ge=0, le=0.5)
    masking: float = lidframe.option(0.08, "Share of a crop's frames, and features, set to 0.", ge=0, le=0.5)
    warp: float = lidframe.option(
        0.0, "For cepstra only: deviation of a random warp of the frequency axis, in radians.", ge=0, le=0.2
    )
    random_state: int = lidframe.option(0, "Seed of the initial weights, crops and augmentation.", ge=0)

    def prepare(self) -> None:
        lidframe.require_extra("neural", "torch")
        if min(self.dilations, default=1) < 1:
            raise lidframe.LidframeError(f"dilations is {list(self.dilations)}; each should be 1 or more.")

    def fit(
        self,
        X: Sequence[np.ndarray],
        y: Any,
        speakers: Any = None,
        context: lidframe.FitContext | None = None,
    ) -> Self:
        self.prepare()
        from lidframe_plugins.frontends.xvector.trainer import train_network

        languages, labels = np.unique(y, return_inverse=True)
        if len(languages) < 2:
            raise lidframe.LidframeError(
                "there is only one class to learn from; give at least two languages."
            )
        self.weights_, self.biases_, self.losses_ = train_network(
            self,
            lidframe.Sharded.of(X),
            labels,
            np.arange(len(labels)) if speakers is None else np.asarray(speakers),
            context or lidframe.FitContext(),
        )
        return self

    def transform_one(self, x: np.ndarray) -> np.ndarray:
        if not len(x):
            return np.empty(0, np.float32)
        return compute_embedding(x, self.layer_shapes, self.weights_, self.biases_)

    def charts(self) -> list[lidframe.Chart]:
        epochs = np.linspace(0, self.n_epochs, len(self.losses_) + 1)[1:].tolist()
        return [lidframe.Chart("Training loss", epochs, self.losses_, "Epoch", "Cross-entropy, nats")]

    @property
    def layer_shapes(self) -> list[LayerShape]:
        return [
            LayerShape(self.width, _INPUT_KERNEL, stride=self.stride),
            *(LayerShape(self.width, _HIDDEN_KERNEL, dilation) for dilation in self.dilations),
            LayerShape(self.pooling_width),
        ]
