"""The backend `lda-cosine`: the cosine to each language's mean, in the LDA subspace of those means."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

import lidframe
from lidframe_plugins.backends.lda_cosine.compensation import Compensator
from lidframe_plugins.backends.pretrained import PretrainedBackend
from lidframe_plugins.linalg import compute_class_means, compute_squared_norms
from lidframe_plugins.state_file import describe_columns, read_state_file, write_state_file

#: For each of these outputs of `whisper`, as the recipe `pretrained` sets it.
BUILTIN_STATES = {
    output: Path(__file__).with_name(f"{output}.safetensors")
    for output in ("shallow_means", "frame_means", "vectors")
}
_KIND = "state of lda-cosine"
#: A new dialect starts from its language's mean, with the weight of this many clips.
_PARENT_CLIP_COUNT = 5
_MIN_SIGNAL_FRACTION = 0.25


class LdaCosine(PretrainedBackend):
    """Compare `whisper`'s vectors with built-in language means. It needs no training, and can enrol.

    The means are kept in the full compensated space, and the LDA subspace is derived from them, because a
    subspace that was fixed before enrolment would lack a new language's direction.
    """

    state: Path | None = lidframe.option(
        None, "A file from recipes/pretrained; by default, the built-in one for its input."
    )

    def prepare(self, columns: Sequence[str] | None = None) -> None:
        actual = describe_columns(columns)
        for path in [self.state] if self.state else BUILTIN_STATES.values():
            tensors, metadata = read_state_file(path, _KIND, "recipes/pretrained")
            if metadata["vectors"] == actual:
                break
        else:
            raise lidframe.LidframeError(
                f"its state was fitted on other vectors: those of {metadata['source']} "
                f"({metadata['vectors']['first']}, ...), not {actual['first']}, ... Give it those, or make a "
                "state for yours with recipes/pretrained and set the option `state`."
            )
        self.means_, self.counts_ = tensors.pop("means"), tensors.pop("counts")
        self.compensator_, self.clip_variance_ = tensors, metadata["clip_variance"]
        self.n_features_in_ = self.means_.shape[1]
        self.set_codes(metadata["languages"])

    def fit(self, X: Any, y: Any) -> Self:
        """Enrol the training data, and score only its languages."""
        self.enroll(X, np.asarray(y)).restrict_classes(X, y)
        return self

    def enroll(self, X: Any, y: np.ndarray) -> Self:
        Z = self._compensator.transform(self.vectors(X))
        codes, means, counts = list(self.codes_), list(self.means_.astype(np.float32)), list(self.counts_)
        for label in np.unique(y).tolist():
            if label not in codes:
                parent = lidframe.find_language(str(label), self.codes_)
                means.append(means[codes.index(parent)] if parent else 0 * means[0])
                counts.append(_PARENT_CLIP_COUNT if parent else 0)
                codes.append(label)
            index, class_vectors = codes.index(label), Z[y == label]
            means[index] = (counts[index] * means[index] + class_vectors.sum(axis=0)) / (
                counts[index] + len(class_vectors)
            )
            counts[index] += len(class_vectors)
        self.means_, self.counts_, self.codes_ = np.array(means, np.float16), np.array(counts), codes
        self.classes_ = np.union1d(self.classes_, y)
        self.columns_ = np.array([codes.index(label) for label in self.classes_.tolist()])
        vars(self).pop("_subspace", None)
        return self

    def language_scores(self, X: Any) -> np.ndarray:
        means, inverse_gram, mean_norms = self._subspace
        products = self._compensator.transform(self.vectors(X).astype(np.float32)) @ means.T
        projected_norms = np.sqrt(np.einsum("nk,nk->n", products @ inverse_gram, products))
        return (products / np.maximum(projected_norms, 1e-12)[:, None] / mean_norms)[:, self.columns_]

    @cached_property
    def _compensator(self) -> Compensator:
        return Compensator(**{name: tensor.astype(np.float32) for name, tensor in self.compensator_.items()})

    @cached_property
    def _subspace(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The means, the inverse of their Gram matrix, and their norms."""
        means = self.means_.astype(float)
        gram = means @ means.T
        # Sampling noise lengthens a mean of few clips, and would lower all its cosines.
        squared_norms = np.maximum(
            gram.diagonal() - self.clip_variance_ / self.counts_, _MIN_SIGNAL_FRACTION * gram.diagonal()
        )
        return means, np.linalg.pinv(gram, 1e-4, hermitian=True), np.sqrt(squared_norms)


def write_state(
    path: Path, compensator: Compensator, X: np.ndarray, y: np.ndarray, columns: Sequence[str], source: str
) -> None:
    """Save `compensator` and the means of the languages `y`. `source` describes `columns` for people."""
    languages, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    Z = compensator.transform(X)
    means = compute_class_means(Z, labels)
    clip_variance = compute_squared_norms(Z - means[labels]).sum() / (len(Z) - len(languages))
    tensors = {name: tensor.astype(np.float32) for name, tensor in compensator._asdict().items()}
    tensors |= {
        "axes": compensator.axes.astype(np.float16),
        "means": means.astype(np.float16),
        "counts": counts,
    }
    metadata = {"languages": languages.tolist(), "clip_variance": float(clip_variance), "source": source}
    write_state_file(path, _KIND, tensors, vectors=describe_columns(columns), **metadata)
