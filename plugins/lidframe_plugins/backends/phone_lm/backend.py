"""The backend `phone-lm`: one phone n-gram model for each language, on a confusion network."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

import lidframe
from lidframe_plugins.backends.phone_lm.ngrams import NgramTable
from lidframe_plugins.backends.pretrained import ProxyBackend
from lidframe_plugins.frontends.phonotactics.ipa import BLANK
from lidframe_plugins.state_file import read_state_file, write_state_file

BUILTIN_TABLE = Path(__file__).with_name("phone_lm.safetensors")
_KIND = "phone n-gram table"


class PhoneLm(ProxyBackend):
    """Score `ipa`'s posteriors with each language's phone n-grams. It needs no training.

    The n-grams are estimated from text, so it knows a language by its phone sequences, not by its speakers.
    """

    takes: ClassVar = "frames"
    reads: ClassVar = "posteriors"

    table: Path | None = lidframe.option(
        None, "N-grams from recipes/pretrained; by default, the built-in ones."
    )
    reference_rank: int = lidframe.option(4, "Scores are relative to the language of this rank.", ge=1)
    max_penalty: float = lidframe.option(8.0, "The most nats by which a score lies below that one.", gt=0)
    max_margin: float = lidframe.option(12.0, "The most nats by which a score lies above it.", gt=0)
    max_phone_count: int = lidframe.option(
        50, "A margin over more candidate phones than this is scaled down to this many.", ge=1
    )

    def prepare(self, columns: Sequence[str] | None = None) -> None:
        if not columns or columns[0] != BLANK:
            raise lidframe.LidframeError("it must read the `ipa` stage's posteriors. Set its `input`.")
        self.tensors_, metadata = read_state_file(self.table or BUILTIN_TABLE, _KIND, "recipes/pretrained")
        self.order_, self.phone_class_count_ = metadata["order"], len(metadata["phone_classes"])
        class_ids = build_class_ids(metadata["phone_classes"])
        # A phone outside every class counts as no phone.
        self.phone_classes_ = np.array([class_ids.get(phone, 0) for phone in columns])
        self.set_codes(metadata["languages"])

    def fit(self, X: Any, y: Any) -> Self:
        self.restrict_classes(X, y)
        return self

    def score_codes(self, X: Sequence[np.ndarray]) -> np.ndarray:
        membership = np.eye(1 + self.phone_class_count_, dtype=np.float32)[self.phone_classes_]
        scores = np.array([self._ngram_table.score_confusion_network(slots @ membership) for slots in X])
        # Only the best few are reliable: recognition errors make the rest arbitrarily low.
        reference = np.sort(scores, axis=1)[:, [-min(self.reference_rank, scores.shape[1])]]
        margins = scores - reference
        # The recogniser's errors in a language are systematic, so they too grow with duration.
        scale = np.array([[self.max_phone_count / max(len(slots), self.max_phone_count)] for slots in X])
        return np.clip(np.minimum(margins, margins * scale), -self.max_penalty, self.max_margin)

    @cached_property
    def _ngram_table(self) -> NgramTable:
        return NgramTable(self.phone_class_count_, self.order_, **self.tensors_)


def build_class_ids(phone_classes: Sequence[Sequence[str]]) -> dict[str, int]:
    """The class of each phone, counted from 1."""
    return {phone: class_id for class_id, phones in enumerate(phone_classes, 1) for phone in phones}


def write_table(
    path: Path, table: NgramTable, languages: Sequence[str], phone_classes: Sequence[Sequence[str]]
) -> None:
    tensors = {"ngram_ids": table.ngram_ids, "log_ratios": table.log_ratios}
    write_state_file(
        path, _KIND, tensors, order=table.order, languages=languages, phone_classes=phone_classes
    )
