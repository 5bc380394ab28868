"""A universal phone recogniser: a small CTC network on Whisper's frames.

recipes/phone-recogniser trains it. Pairs of frames are averaged, projected, passed through residual
convolutions of width 3, and read out as the blank and the phones.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

import lidframe
from lidframe_plugins.state_file import describe_columns, read_state_file, write_state_file

BUILTIN_HEADS = {
    "base": Path(__file__).with_name("ipa.safetensors"),
    "extended": Path(__file__).with_name("ipa_extended.safetensors"),
}
SILENCE, BLANK = "sil", "<blank>"
_KIND = "phone head"
#: This many steps of 40 ms without a phone are a pause.
_PAUSE_STEPS = 8
_MIN_PHONE_PROBABILITY = 0.02
#: An alternative is dropped below this fraction of the best one's probability.
_MIN_ALTERNATIVE_ODDS = 0.05


class Ipa(lidframe.Frontend):
    """Recognise the phones of any language, as IPA letters, from the frames of `whisper`.

    `posteriors` is the confusion network: for each candidate phone, the probabilities of none and of each.
    """

    takes: ClassVar = "frames"
    gives: ClassVar = "tokens"
    outputs: ClassVar = {"tokens": "tokens", "posteriors": "frames"}
    reads: ClassVar = "frames"

    head: Path | None = lidframe.option(
        None, "Weights from recipes/phone-recogniser. The built-in ones are for whisper-small."
    )
    builtin_head: Literal["base", "extended"] = lidframe.option(
        "base",
        "Without `head`: `extended` has also learnt the languages that the papers' systems are tested on.",
    )
    alternatives: bool = lidframe.option(
        False, "Give each phone as a dict of its alternatives and their probabilities, for expected counts."
    )
    temperature: float = lidframe.option(1.0, "Above 1, the alternatives are more even.", ge=0.1, le=10)

    def prepare(self, columns: Sequence[str] | None = None) -> None:
        """The weights become state, so a saved model keeps its answers whatever is shipped later."""
        self.weights_, metadata = _read_head(self.head or BUILTIN_HEADS[self.builtin_head])
        self.phones_: list[str] = metadata["phones"]
        if metadata["frames"] != (actual := describe_columns(columns)):
            raise lidframe.LidframeError(
                f"this phone head was trained on other frames: those of {metadata['source']} "
                f"({metadata['frames']['first']}, ...), not {actual['first']}, ... Give it those, or train "
                "a head for yours with recipes/phone-recogniser and set the option `head`."
            )

    def column_names(self, output: str) -> list[str] | None:
        return [BLANK, *self.phones_] if output == "posteriors" else None

    def transform_named(self, X: Sequence[np.ndarray], names: Sequence[str]) -> dict[str, list[Any]]:
        networks = [
            build_confusion_network(
                self.compute_posteriors(x) if len(x) else np.empty((0, 1 + len(self.phones_)))
            )
            for x in X
        ]
        return {
            name: [
                slots if name == "posteriors" else self._decode_tokens(steps, slots)
                for steps, slots in networks
            ]
            for name in names
        }

    def _decode_tokens(self, steps: np.ndarray, slots: np.ndarray) -> list[Any]:
        tokens: list[Any] = []
        last_phone_step = None
        for step, slot in zip(steps.tolist(), slots, strict=True):
            if is_phone := slot[0] < 0.5:
                if last_phone_step is not None and step - last_phone_step > _PAUSE_STEPS:
                    tokens.append({SILENCE: 1.0} if self.alternatives else SILENCE)
                last_phone_step = step
            if self.alternatives:
                tokens.append(self._list_alternatives(slot))
            elif is_phone:
                tokens.append(self.phones_[slot[1:].argmax()])
        return [] if last_phone_step is None else tokens

    def _list_alternatives(self, slot: np.ndarray) -> dict[str, float]:
        """The likelier phones, which share the probability that the slot isn't blank."""
        odds = (slot[1:] / slot[1:].max()) ** (1 / self.temperature)
        likely = np.flatnonzero(odds >= _MIN_ALTERNATIVE_ODDS)
        shares = (1 - slot[0]) * odds[likely] / odds[likely].sum()
        return {self.phones_[k]: round(share, 4) for k, share in zip(likely, shares.tolist(), strict=True)}

    def compute_posteriors(self, frames: np.ndarray) -> np.ndarray:
        """(steps of 40 ms, 1 + phones): the probabilities of the blank and of each of `phones_`."""

        def apply_linear(name: str, x: np.ndarray) -> np.ndarray:
            return x @ self.weights_[f"{name}.weight"].T + self.weights_[f"{name}.bias"]

        x = apply_linear("input", average_frame_pairs(frames))
        for block in range(len(self.weights_) // 2 - 2):
            padded = np.pad(_normalise_layer(x), [(1, 1), (0, 0)])
            x += np.maximum(
                apply_linear(f"blocks.{block}", np.hstack([padded[:-2], padded[1:-1], padded[2:]])), 0
            )
        logits = apply_linear("output", _normalise_layer(x))
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)


def average_frame_pairs(frames: np.ndarray) -> np.ndarray:
    """The mean of each two frames. An odd last frame is kept as it is."""
    even = np.vstack([frames, frames[len(frames) // 2 * 2 :]], dtype=np.float32)
    return (even[::2] + even[1::2]) / 2


def build_confusion_network(posteriors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The step and the posteriors of each slot, which is a candidate phone.

    Consecutive steps with the same best phone are one slot, represented by its least blank step.
    """
    steps = np.flatnonzero(posteriors[:, 0] < 1 - _MIN_PHONE_PROBABILITY)
    best_phones = posteriors[steps, 1:].argmax(axis=1)
    slots = np.cumsum((np.diff(best_phones, prepend=-1) != 0) | (np.diff(steps, prepend=-1) > 1))
    order = np.lexsort((posteriors[steps, 0], slots))
    peaks = steps[order[np.diff(slots, prepend=0) != 0]]
    return peaks, posteriors[peaks]


def write_head(
    path: Path, weights: Mapping[str, np.ndarray], phones: Sequence[str], columns: Sequence[str], source: str
) -> None:
    """Save a head for the frames with these `columns`. `source` describes those for people."""
    tensors = {name: array.astype(np.float16) for name, array in weights.items()}
    write_state_file(
        path, _KIND, tensors, phones=list(phones), frames=describe_columns(columns), source=source
    )


def _read_head(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    tensors, metadata = read_state_file(path, _KIND, "recipes/phone-recogniser")
    layers = ["input", *(f"blocks.{index}" for index in range(len(tensors) // 2 - 2)), "output"]
    if tensors.keys() != {f"{layer}.{part}" for layer in layers for part in ("weight", "bias")}:
        raise lidframe.LidframeError(f"{path} lacks some tensors of a phone head.")
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}, metadata


def _normalise_layer(x: np.ndarray) -> np.ndarray:
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt(np.square(centred).mean(axis=1, keepdims=True) + 1e-5)
