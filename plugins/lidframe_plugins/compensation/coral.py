"""Correlation alignment (Sun, Feng and Saenko, 2016)."""

import warnings
from typing import Any, Self

import numpy as np

import lidframe
from lidframe_plugins.covariance import Covariance
from lidframe_plugins.linalg import compute_principal_axes


class Coral(lidframe.Compensation):
    """Give the source domains the target's mean and covariance. The target needs no language labels.

    A source row becomes (x - μs) Cs^(-1/2) Ct^(1/2) + μt, where C is a domain's covariance plus λI.
    """

    regularization: float = lidframe.option(
        1.0, "λ, in units of the mean variance along the axes that the data span.", gt=0
    )

    def fit(self, X: Any, y: Any = None, domains: Any = None) -> Self:
        X = self.training_vectors(X)
        in_target = np.zeros(len(X), bool) if domains is None else np.asarray(domains) == lidframe.TARGET
        #: [mean, axes, variances] of the source, then of the target. Empty if either domain is missing.
        self.domains_: list[list[np.ndarray]] = []
        if min(in_target.sum(), (~in_target).sum()) < 2:
            message = f"without both a {lidframe.TARGET!r} and a source domain, nothing is aligned."
            warnings.warn(message, lidframe.LidframeWarning, stacklevel=2)
            return self
        for rows in (X[~in_target], X[in_target]):
            variances, axes = compute_principal_axes(rows, np.zeros(len(rows), int))
            self.domains_.append([rows.mean(axis=0), axes, variances.astype(float)])
        mean_variance = X.var(axis=0, dtype=float).sum() / min(len(X) - 1, X.shape[1])
        self.ridge_ = float(self.regularization * mean_variance) or 1.0
        return self

    def transform(self, X: Any, domains: Any = None) -> np.ndarray:
        X = self.vectors(X)
        if (
            domains is None
            or not self.domains_
            or not (in_source := np.asarray(domains) != lidframe.TARGET).any()
        ):
            return X
        (source_mean, source), (target_mean, target) = (
            (mean, Covariance(axes, variances + self.ridge_, self.ridge_))
            for mean, axes, variances in self.domains_
        )
        aligned = X.copy()
        aligned[in_source] = (
            target.apply_power(source.apply_power(X[in_source] - source_mean, -0.5), 0.5) + target_mean
        )
        return aligned
