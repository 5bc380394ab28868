"""Phone recognition with pocketsphinx's English model."""

import threading
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import lidframe

_DECODER_LOCK = threading.Lock()  # a decoder holds one utterance at a time


class Phones(lidframe.Frontend):
    """Decode ARPAbet phones, an approximation for any language. Needs the extra `phones`."""

    gives: ClassVar = "tokens"
    costly: ClassVar = True
    sample_rate: ClassVar[int] = 16000

    fast: bool = lidframe.option(False, "Score every other frame with fewer Gaussians: twice the speed.")

    def prepare(self) -> None:
        lidframe.require_extra("phones", "pocketsphinx")

    def transform_one(self, x: np.ndarray) -> list[str]:
        if len(x) < self.sample_rate // 10:
            return []
        pcm = (np.clip(x, -1, 1) * 32767).astype(np.int16).tobytes()
        with _DECODER_LOCK:
            decoder = _load_decoder(self.fast)
            decoder.reinit_feat()  # resets the previous utterance's noise estimate
            decoder.start_utt()
            decoder.process_raw(pcm, full_utt=True)
            decoder.end_utt()
            phones = [
                "sil" if segment.word[0] == "+" else segment.word.lower() for segment in decoder.seg() or []
            ]
        return phones if set(phones) - {"sil"} else []


@cache
def _load_decoder(fast: bool) -> Any:
    lidframe.require_extra("phones", "pocketsphinx")
    from pocketsphinx import Decoder, get_model_path

    language_model = Path(get_model_path(), "en-us", "en-us-phone.lm.bin")
    pruning_options = {"ds": 2, "topn": 2} if fast else {}
    return Decoder(
        allphone=str(language_model), allphone_ci=True, lm=None, dict=None,
        beam=1e-10, pbeam=1e-10, lw=2.0, loglevel="FATAL", **pruning_options,
    )  # fmt: skip
