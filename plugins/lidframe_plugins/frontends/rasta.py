"""RASTA filtering (Hermansky and Morgan, 1994)."""

from typing import ClassVar

import numpy as np

import lidframe

_MIN_COEFFICIENT = 1e-8


class Rasta(lidframe.Frontend):
    """Band-pass each coefficient along time, which removes a fixed channel."""

    takes: ClassVar = "frames"

    pole: float = lidframe.option(0.94, "Closer to 1 keeps slower changes.", ge=0, lt=1)

    def transform_one(self, x: np.ndarray) -> np.ndarray:
        filtered = np.zeros(x.shape, np.float32)  # the first four frames only prime the filter
        if len(x) > 4:
            filtered[4:] = 0.2 * (x[4:] - x[:-4]) + 0.1 * (x[3:-1] - x[1:-3])
        # y(t) += pole · y(t - 1), as a prefix scan: each pass doubles the lag.
        lag = 1
        while lag < len(x) and self.pole**lag > _MIN_COEFFICIENT:
            filtered[lag:] += self.pole**lag * filtered[:-lag]
            lag *= 2
        return filtered
