"""Synthetic labelled vectors, and helpers for comparing vector methods with their definitions."""

import numpy as np
from hypothesis import strategies as st
from scipy.linalg import subspace_angles

from lidframe_plugins import (
    Normalize,
)

FEATURE_COUNTS = st.sampled_from([5, 70])  # fewer and more features than vectors


def generate_blobs(seed=0, sizes=(9, 14, 12), n_features=5, spread=2.0):
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(len(sizes)), sizes)
    return rng.normal(size=(len(y), n_features)) + spread * rng.normal(size=(len(sizes), n_features))[y], y


def generate_two_domains(shift=1.0):
    X, y = generate_blobs(sizes=(40,) * 3, n_features=20, spread=0.6)
    domains = np.where(np.arange(120) % 4 == 0, "target", "source")
    X[domains == "target", 0] += 3 * shift
    return Normalize().fit_transform(X), y, domains


def subtract_class_means(X, y):
    return X - np.array([X[y == k].mean(0) for k in np.unique(y)])[y]


def compute_max_angle(rows, other_rows):
    return subspace_angles(np.transpose(rows), np.transpose(other_rows)).max()
