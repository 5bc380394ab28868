"""Shifted delta cepstra."""

from typing import ClassVar

import numpy as np

import lidframe


class Sdc(lidframe.Frontend):
    """N-d-P-k shifted deltas: N statics, then block i is c(t + iP + d) - c(t + iP - d)."""

    takes: ClassVar = "frames"

    n: int = lidframe.option(7, "N: cepstra used.", ge=1)
    d: int = lidframe.option(1, "d: frames on each side of a difference.", ge=1)
    p: int = lidframe.option(3, "P: frames between blocks.", ge=1)
    k: int = lidframe.option(7, "k: blocks.", ge=0)

    def transform_one(self, x: np.ndarray) -> np.ndarray:
        if self.n > x.shape[1]:
            raise lidframe.LidframeError(
                f"n is {self.n}, but the frames have only {x.shape[1]} coefficients."
            )
        c = x[:, : self.n]
        times = np.arange(len(c) + self.k * self.p)
        deltas = c.take(times + self.d, axis=0, mode="clip") - c.take(times - self.d, axis=0, mode="clip")
        # Gathering whole rows is several times as fast as joining narrow columns.
        block_starts = np.append(0, len(c) + self.p * np.arange(self.k))
        rows = np.add.outer(block_starts, times[: len(c)]).T
        return np.vstack([c, deltas]).take(rows, axis=0).reshape(len(c), self.n * (self.k + 1))
