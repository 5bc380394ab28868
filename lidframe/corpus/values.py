"""The Python values that stand for audio, and their conversion to a source."""

import io
import os
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from lidframe.audio.sources import OpenFile, Samples, Source
from lidframe.corpus.discovery import is_audio_field
from lidframe.errors import AudioError, LidframeError, format_list


def is_audio_value(value: Any) -> bool:
    """Return whether `value` is one recording, as opposed to an iterable of them."""
    match value:
        case str() | os.PathLike() | bytes() | bytearray() | memoryview() | Mapping():
            return True
        case object(get_all_samples=_) | object(read=_):
            return True
        case (samples, Real()):
            return not is_audio_value(samples)
    return False


def convert_audio_value(value: Any, sample_rate: float | None) -> Source:
    """`sample_rate` is for an array without its own. A file object is read at once, so it may be closed."""
    match value:
        case str() | os.PathLike():
            return Path(value)
        case bytes() | bytearray() | memoryview() if memoryview(value).format in "Bbc":
            return bytes(value)
        case {"bytes": bytes(content)}:  # `datasets`, with Audio(decode=False)
            return _attach_name(content, value.get("path"))
        case {"array": samples, "sampling_rate": rate} if samples is not None:
            return Samples.from_array(samples, np.asarray(rate).item())
        case Mapping():
            return _convert_row(value, sample_rate)
        case (samples, Real() as rate) if np.ndim(samples):
            return Samples.from_array(samples, float(rate))
        case object(get_all_samples=_):  # torchcodec's AudioDecoder, which `datasets` yields by default
            return _decode_samples(value)
        case object(read=_):
            return _attach_name(_read_file_object(value), getattr(value, "name", None))
    return Samples.from_array(value, sample_rate)


def _convert_row(row: Mapping[Any, Any], sample_rate: float | None) -> Source:
    """Convert a dataset's row or a WebDataset sample, by its audio field or else its `path`."""
    fields = [name for name in row if is_audio_field(str(name).lower()) and row[name] is not None]
    if len(fields) > 1 and "audio" not in fields:
        raise LidframeError(f"this dict has several audio fields: {format_list(fields)}. Pass one of them.")
    if fields:
        value = row[field := "audio" if "audio" in fields else fields[0]]
        if isinstance(value, bytes):
            return _attach_name(value, f"audio.{field}")
        return convert_audio_value(value, sample_rate)
    if isinstance(path := row.get("path"), str | os.PathLike):
        return Path(path)
    raise LidframeError(
        f"this dict has no audio: its keys are {format_list(row) or 'none'}. It needs `audio`, `bytes`, "
        "`path`, or `array` and `sampling_rate`."
    )


def _attach_name(content: bytes, name: object) -> OpenFile:
    """The name's suffix gives a headerless file's format. The name is never opened."""
    return OpenFile(io.BytesIO(content), os.fspath(name) if isinstance(name, str | Path) else "")


def _read_file_object(file: Any) -> bytes:
    """Return all of a seekable file, since one that was just written is at its end; or the rest of a pipe."""
    if isinstance(file, io.TextIOBase):
        raise LidframeError("the file object is in text mode. Open it with 'rb'.")
    try:
        if not getattr(file, "seekable", bool)():
            return bytes(file.read())
        position = file.tell()
        file.seek(0)
        content = bytes(file.read())
        file.seek(position)
    except Exception as error:  # a remote or compressed file has its own exceptions
        raise AudioError(f"the file object can't be read: {str(error).rstrip('.')}.") from error
    return content


def _decode_samples(decoder: Any) -> Samples:
    try:
        decoded = decoder.get_all_samples()
    except RuntimeError as error:
        raise AudioError(f"its AudioDecoder failed: {str(error).rstrip('.')}.") from error
    return Samples(np.asarray(decoded.data).T, decoded.sample_rate)
