"""Duplicate detection: exact, by hash; and acoustic, for copies with another gain, sample rate or codec."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from lidframe.audio.sources import Command, Samples, Source, hash_content, open_source
from lidframe.audio.windows import SpanFailure, read_windows
from lidframe.corpus.measurement import Measurement, preemphasize
from lidframe.corpus.utterance import Utterance
from lidframe.errors import AudioError

_MIN_SPECTRUM_SIMILARITY, _MIN_WAVEFORM_CORRELATION = 0.8, 0.8
_MAX_CANDIDATES, _BLOCK_ROWS = 3, 256
_PROBE_BYTES = 256


def find_duplicates(utterances: Sequence[Utterance], measurements: Sequence[Measurement]) -> list[list[int]]:
    """Return the indices of each group of duplicates. Silent and unreadable audio is in no group.

    Modulation spectra, where `measurements` has them, select candidates that the waveforms then confirm.
    """
    first_by_hash: dict[str, int] = {}
    originals = {}  # for each index, that of its first exact duplicate
    for index, (utterance, measurement) in enumerate(zip(utterances, measurements, strict=True)):
        digest = measurement.digest or _hash_features(utterance)
        if digest and not measurement.error and not measurement.is_silent:
            originals[index] = first_by_hash.setdefault(digest, index)
    roots = {index: index for index in first_by_hash.values()}
    spectra = {index: s for index in roots if (s := measurements[index].modulation_spectrum) is not None}
    for earlier, later in _find_candidates(spectra):
        if roots[later] == later and _has_matching_waveforms(utterances[earlier], utterances[later]):
            roots[later] = roots[earlier]
    groups = defaultdict(list)
    for index, original in originals.items():
        groups[roots[original]].append(index)
    return [group for group in groups.values() if len(group) > 1]


def compute_content_keys(utterances: Sequence[Utterance]) -> list[Hashable]:
    """Return keys that are equal for byte-identical recordings, and for equal vectors or transcripts.

    Nothing is decoded, and a file is read in full only if its size and a sample of its bytes match another's.
    """
    candidates = defaultdict(list)
    for source in dict.fromkeys(u.audio for u in utterances if u.audio is not None):
        with suppress(AudioError):  # reported where the audio is decoded
            candidates[_probe_content(source)].append(source)
    hashes: dict[Source, Hashable] = {
        source: hash_content(source)
        for sources in candidates.values()
        if len(sources) > 1
        for source in sources
        if not isinstance(source, Command)
    }
    return [_hash_features(u) or u if u.audio is None else hashes.get(u.audio, u.audio) for u in utterances]


def _probe_content(source: Source) -> Hashable:
    """Return a cheap key that is equal for equal content. Pipes and commands are not consumed."""
    if isinstance(source, Samples):
        return source.data.shape
    if isinstance(source, Command) or (isinstance(source, Path) and not source.is_file()):
        return source
    with open_source(source) as file:
        return file.size, file.read_at(file.size // 2, _PROBE_BYTES)


def _hash_features(utterance: Utterance) -> str:
    """Hash the vector or the tokens. Return "" if both are empty."""
    vector = b"" if utterance.vector is None else np.asarray(utterance.vector, np.float32).tobytes()
    content = vector + " ".join(map(str, () if utterance.tokens is None else utterance.tokens)).encode()
    return xxhash.xxh3_128_hexdigest(content) if content else ""


def _find_candidates(spectra_by_index: dict[int, np.ndarray]) -> Iterator[tuple[int, int]]:
    """Yield the indices (earlier, later) of the earlier spectra that correlate best with each spectrum."""
    if not spectra_by_index:
        return
    indices, spectra = list(spectra_by_index), np.array(list(spectra_by_index.values()))
    spectra -= spectra.mean(axis=1, keepdims=True)
    spectra /= np.maximum(np.linalg.norm(spectra, axis=1, keepdims=True), 1e-20)
    for start in range(0, len(spectra), _BLOCK_ROWS):
        stop = start + _BLOCK_ROWS
        for later, similarities in enumerate(spectra[start:stop] @ spectra[:stop].T, start):
            similar = np.flatnonzero(similarities[:later] > _MIN_SPECTRUM_SIMILARITY)
            for earlier in similar[np.argsort(-similarities[similar])[:_MAX_CANDIDATES]]:
                yield indices[earlier], indices[later]


def _has_matching_waveforms(*pair: Utterance) -> bool:
    """Return whether the first windows of two utterances correlate at some lag."""
    waveforms = []
    for utterance in pair:
        assert utterance.audio is not None
        window = next(read_windows(utterance.audio, [utterance.span]))
        if isinstance(window, SpanFailure):
            return False
        waveforms.append(preemphasize(window))
    fft_size = 1 << sum(map(len, waveforms)).bit_length()
    first, second = (np.fft.rfft(samples / (np.linalg.norm(samples) or 1), fft_size) for samples in waveforms)
    # The envelope of the cross-correlation is insensitive to a fractional lag and to a filter's phase.
    return bool(2 * np.abs(np.fft.ifft(first * second.conj(), fft_size)).max() > _MIN_WAVEFORM_CORRELATION)
