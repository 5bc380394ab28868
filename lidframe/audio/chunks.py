"""Headerless PCM: the chunks of a live stream, and the files of telephone systems."""

import io
from functools import cache
from typing import Any

import numpy as np
import soundfile

from lidframe.audio.limits import Channel, check_format, check_index
from lidframe.audio.mixing import Mixer
from lidframe.audio.sources import Samples, convert_to_float
from lidframe.errors import LidframeError, build_unknown_name_error

BYTES_PER_SAMPLE = {"s16le": 2, "mulaw": 1, "alaw": 1}


class ChunkDecoder:
    """Converts the chunks of one live source to (time, channels) float32 samples; one channel if selected."""

    def __init__(self, sample_rate: int, encoding: str = "s16le", channel: Channel = None) -> None:
        self.rate = Samples.from_array([], sample_rate).rate
        check_format(self.rate, 1)
        check_index("channel", channel)
        if encoding not in BYTES_PER_SAMPLE:
            raise build_unknown_name_error("encoding", str(encoding), BYTES_PER_SAMPLE)
        self._encoding, self._mixer = encoding, None if channel is None else Mixer(self.rate, channel)
        self._remainder, self._channel_count = b"", 0

    def decode(self, chunk: Any) -> np.ndarray:
        """Decode bytes in the encoding, or an array of samples. An incomplete sample is buffered."""
        if (data := self._extract_bytes(chunk)) is not None:
            data = self._remainder + data
            complete_size = len(data) - len(data) % BYTES_PER_SAMPLE[self._encoding]
            block = decode_pcm(data[:complete_size], self._encoding)[:, None]
            self._remainder = data[complete_size:]
        elif np.shape(chunk)[1:] == (self._channel_count,):  # even with fewer samples than channels
            block = Samples.from_array(np.ravel(chunk), self.rate).data.reshape(-1, self._channel_count)
        else:
            block = Samples.from_array(chunk, self.rate).data
        if not block.size:
            return np.empty((0, 1), np.float32)
        check_format(self.rate, block.shape[1])
        self._channel_count = block.shape[1]
        samples = convert_to_float(block)
        if self._mixer:
            samples = self._mixer.downmix(samples)[:, None]
        return samples.copy()  # since callers reuse their buffers

    def _extract_bytes(self, chunk: Any) -> bytes | None:
        if isinstance(chunk, str):
            raise LidframeError("a chunk is bytes or an array of samples, not text.")
        if isinstance(chunk, np.ndarray):
            return (
                chunk.tobytes()
                if chunk.itemsize == BYTES_PER_SAMPLE[self._encoding] == chunk.ndim == 1
                else None
            )
        try:
            view = memoryview(chunk)
        except TypeError:
            return None
        return view.tobytes() if view.itemsize == 1 else None


def decode_pcm(data: bytes, encoding: str) -> np.ndarray:
    """Return 16-bit samples. An incomplete last sample is dropped."""
    if encoding == "s16le":
        return np.frombuffer(data, "<i2", len(data) // 2)
    return _build_g711_table(encoding)[np.frombuffer(data, np.uint8)]


@cache
def _build_g711_table(encoding: str) -> np.ndarray:
    subtype = {"mulaw": "ULAW", "alaw": "ALAW"}[encoding]
    codes = io.BytesIO(bytes(range(256)))
    return soundfile.read(codes, dtype="int16", samplerate=8000, channels=1, format="RAW", subtype=subtype)[0]
