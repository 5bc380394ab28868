"""What the backends with built-in languages share: matching a user's labels, and enrolment by proxy."""

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self, cast

import numpy as np

import lidframe

_LARGE_SCORE = 1e6


class PretrainedBackend(lidframe.Backend):
    """It can score the languages `codes_`. `classes_` are those that it gives, at the indices `columns_`."""

    pretrained: ClassVar = True

    def set_codes(self, codes: Sequence[str]) -> None:
        self.codes_ = list(codes)
        self.classes_, self.columns_ = np.array(self.codes_), np.arange(len(self.codes_))

    def restrict_classes(self, X: Any, y: Any) -> None:
        """Give only the labels in `y`, matched by code or name: `zh-CN` and `English` are zh and en."""
        self.training_data(X, y)
        codes = [lidframe.find_language(str(label), self.codes_) for label in self.classes_]
        is_known = np.array([code is not None for code in codes])
        if not is_known.all():
            missing = ", ".join(map(str, self.classes_[~is_known]))
            message = f"it has no language code for {missing}, so it gives no evidence on them."
            warnings.warn(message, lidframe.LidframeWarning, stacklevel=3)
        self.classes_ = self.classes_[is_known]
        self.columns_ = np.array([self.codes_.index(code) for code in codes if code is not None], int)


class ProxyBackend(PretrainedBackend):
    """A backend whose own scores are fixed, and which enrols by proxy. Implement `score_codes`.

    A dialect gets its language's score, so other backends decide between the two. Any other new language gets
    a mixture of the codes that its clips score high on, capped at its clips' median: speech that matches
    those codes better than that is evidence for them, and not for it.
    """

    #: For each enrolled class, after those of `columns_`: the log weight of each code, and the cap.
    proxies_ = cast(Sequence[dict[str, Any]], ())  # not annotated, which would make it an option

    def score_codes(self, X: Any) -> np.ndarray:
        """(rows, `codes_`) log-likelihoods."""
        raise NotImplementedError

    def language_scores(self, X: Any) -> np.ndarray:
        return self.select_classes(self.score_codes(X))

    def select_classes(self, code_scores: np.ndarray) -> np.ndarray:
        """From (rows, `codes_`) to (rows, `classes_`)."""
        mixtures = [
            np.minimum(np.logaddexp.reduce(code_scores + proxy["log_weights"], axis=1), proxy["cap"])
            for proxy in self.proxies_
        ]
        return np.column_stack([code_scores[:, self.columns_], *mixtures])

    def enroll(self, X: Any, y: np.ndarray) -> Self:
        scores = self.score_codes(X)
        for label in np.setdiff1d(y, self.classes_).tolist():
            if parent := lidframe.find_language(label, self.codes_):
                log_weights, cap = np.where(np.array(self.codes_) == parent, 0, -_LARGE_SCORE), _LARGE_SCORE
            else:
                class_scores = scores[y == label]
                log_weights = np.logaddexp.reduce(
                    class_scores - np.logaddexp.reduce(class_scores, axis=1, keepdims=True)
                )
                log_weights -= log_weights.max()
                cap = float(np.median(np.logaddexp.reduce(class_scores + log_weights, axis=1)))
            self.proxies_ = [*self.proxies_, {"log_weights": log_weights, "cap": cap}]
            self.classes_ = np.append(self.classes_, label)
        return self
