"""Chunking, sampling, and the map from speech-only time to recording time."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lidframe import DiarizationConfig
from lidframe.diarization.chunking import ChunkSampler, SpeechChunker, concatenate_chunks

CONFIG = DiarizationConfig()


@given(st.lists(st.integers(1, 300), min_size=1, max_size=20), st.integers(1, 30))
def test_chunks_are_independent_of_block_sizes_and_sampled_evenly(lengths, count):
    chunker, sampler, chunks, rate = SpeechChunker(CONFIG), ChunkSampler(count), [], 10
    for start, end in itertools.pairwise(np.cumsum([0, *lengths])):
        new_chunks = chunker.add_speech(
            np.arange(start, end, dtype=np.float32), rate, np.array([[start, end]]) / rate + start
        )
        sampler.add_chunks(new_chunks)
        chunks += new_chunks
    assert [chunk.samples.tolist() for chunk in chunks] == [
        [*range(first, first + 30)] for first in range(0, sum(lengths) - 29, 15)
    ]
    ends = sorted(chunk.end for chunk in sampler.pop_chunks())
    assert len(ends) == min(count, len(chunks))
    assert np.diff([*ends, chunker.seconds]).max(initial=0) <= 2 * chunker.seconds / max(len(ends), 1)


def test_concatenation_drops_overlaps():
    chunks = SpeechChunker(CONFIG).add_speech(np.arange(100.0), 10, np.array([[0, 10]]))
    (joined,) = concatenate_chunks([chunks[4], chunks[1], chunks[0]], max_seconds=15)
    assert joined.samples.tolist() == [*range(45), *range(60, 90)]


@given(st.lists(st.booleans(), min_size=1, max_size=60).filter(any), st.data())
def test_speech_time_maps_to_the_seconds_of_the_recording_that_hold_speech(is_speech, data):
    speech_seconds, chunker = np.flatnonzero(is_speech), SpeechChunker(CONFIG)
    for second in speech_seconds:
        chunker.add_speech(np.zeros(10), 10, np.array([[second, second + 1.0]]))
    discarded, start, end = sorted(data.draw(st.integers(0, len(speech_seconds))) for _ in range(3))
    chunker.discard_before(discarded)
    intervals = chunker.map_to_recording(start, end)
    assert [second for interval in intervals for second in np.arange(*interval)] == speech_seconds[
        start:end
    ].tolist()
