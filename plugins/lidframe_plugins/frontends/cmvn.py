"""Cepstral mean and variance normalisation."""

from typing import ClassVar

import numpy as np

import lidframe


class Cmvn(lidframe.Frontend):
    """Give each coefficient zero mean and unit variance over the utterance."""

    takes: ClassVar = "frames"

    variance: bool = lidframe.option(True, "Scale as well as centre.")

    def transform_one(self, x: np.ndarray) -> np.ndarray:
        centred = x - np.einsum("td->d", x) / len(x)  # faster than `mean` on narrow rows
        if self.variance:
            centred /= np.sqrt(np.einsum("td,td->d", centred, centred) / len(x) + 1e-10)
        return centred
