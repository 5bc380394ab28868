"""Cutting a recording into the windows that components receive."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lidframe.audio.decode import decode
from lidframe.audio.limits import MAX_SAMPLE_RATE, Channel, locate_error
from lidframe.audio.mixing import Mixer
from lidframe.audio.sources import Block, Source
from lidframe.errors import AudioError, SegmentRangeError

WINDOW_SECONDS = 30
#: A window with more samples than this in all its channels is shorter: 16 channels at 48 kHz still fit.
_MAX_WINDOW_SAMPLES = WINDOW_SECONDS * MAX_SAMPLE_RATE
#: How far a segment may extend past the end of its recording, as in Kaldi.
_MAX_OVERSHOOT_SECONDS = 0.5


class Span(NamedTuple):
    """Part of a recording, in playback time.

    `track` None is the default track, and `limit` is a maximum duration.
    """

    start: float = 0.0
    end: float | None = None
    channel: Channel = None
    limit: float | None = None
    track: int | None = None


class Window(NamedTuple):
    """Mono samples from the span with index `span_index`, which begin `start` seconds into the recording."""

    span_index: int
    samples: np.ndarray
    rate: int
    start: float


class MultichannelWindow(NamedTuple):
    """A window as consecutive (time, channels) `blocks`. They have one channel unless the span's is None."""

    span_index: int
    blocks: list[np.ndarray]
    rate: int
    start: float
    #: As in `Block`.
    layout: tuple[str, ...]
    track_language: str | None


class SpanFailure(NamedTuple):
    """The span with index `span_index` can't be used, including any windows already yielded."""

    span_index: int
    error: AudioError

    @property
    def reason(self) -> str:
        return str(self.error)


def read_windows(source: Source, spans: Sequence[Span]) -> Iterator[Window | SpanFailure]:
    """As `read_multichannel_windows`, for callers without a model: a span without a channel is mixed."""
    mono_spans = [span._replace(channel="mix") if span.channel is None else span for span in spans]
    for item in read_multichannel_windows(source, mono_spans):
        if isinstance(item, SpanFailure):
            yield item
        else:
            yield Window(item.span_index, np.concatenate(item.blocks)[:, 0], item.rate, item.start)


def read_multichannel_windows(
    source: Source, spans: Sequence[Span]
) -> Iterator[MultichannelWindow | SpanFailure]:
    """Yield every span's windows, in one pass per track and bounded memory. No window crosses a gap."""
    for track in dict.fromkeys(span.track for span in spans):
        track_spans = {index: span for index, span in enumerate(spans) if span.track == track}
        for item in _read_track(source, track, track_spans):
            if isinstance(item, SpanFailure):
                yield item._replace(error=locate_error(item.error, track, spans[item.span_index].channel))
            else:
                yield item


def _read_track(
    source: Source, track: int | None, spans: dict[int, Span]
) -> Iterator[MultichannelWindow | SpanFailure]:
    pending = deque(sorted(spans, key=lambda index: spans[index].start))
    active: dict[int, _SpanBuffer] = {}
    try:
        for block in decode(source, track):
            while pending and spans[pending[0]].start < block.end:
                index = pending.popleft()
                active[index] = _SpanBuffer(index, spans[index], block)
            for index, buffer in list(active.items()):
                yield from buffer.feed(block)
                if buffer.is_complete:
                    del active[index]
            if not pending and not active:
                return
    except AudioError as error:
        yield from (SpanFailure(index, error) for index in [*active, *pending])
        return
    for index in [*active, *pending]:
        if index in active and (spans[index].end or 0) <= block.end + _MAX_OVERSHOOT_SECONDS:
            yield from active[index].flush()
        else:
            message = f"the segment extends past the end of the recording, at {block.end:.2f} s."
            yield SpanFailure(index, SegmentRangeError(message))


class _SpanBuffer:
    """Buffers one span's samples. The last two windows have equal lengths, so that neither is very short."""

    def __init__(self, index: int, span: Span, first_block: Block) -> None:
        self.index, self.rate, self.track_language = index, first_block.rate, first_block.track_language
        self.mixer = None if span.channel is None else Mixer(self.rate, span.channel)
        self.channel_count, self.layout = 1, first_block.layout
        start = max(span.start, first_block.start)
        end = min(span.end or math.inf, start + (span.limit or math.inf))
        #: The buffer contains `buffered_count` samples, starting at sample index `position`.
        self.position, self.buffered_count = round(start * self.rate), 0
        self.end_position = round(min(end * self.rate, 2**62))
        self.arrays: list[np.ndarray] = []
        self.is_complete = False

    @property
    def window_size(self) -> int:
        return min(WINDOW_SECONDS * self.rate, _MAX_WINDOW_SAMPLES // self.channel_count)

    def feed(self, block: Block) -> Iterator[MultichannelWindow | SpanFailure]:
        block_position = round(block.start * self.rate)
        if block_position > self.position + self.buffered_count:
            yield from self.flush()
            self.position = block_position
        offset = self.position + self.buffered_count - block_position
        samples = block.samples[offset : max(self.end_position - block_position, 0)]
        if self.mixer:
            try:
                samples = self.mixer.downmix(samples)[:, None]
            except AudioError as error:
                self.is_complete = True
                yield SpanFailure(self.index, error)
                return
        elif (samples.shape[1], block.layout) != (self.channel_count, self.layout):
            yield from self.flush()  # a broadcast may switch between stereo and 5.1
            self.channel_count, self.layout = samples.shape[1], block.layout
        if len(samples):
            self.arrays.append(samples)
        self.buffered_count += len(samples)
        while self.buffered_count > 2 * self.window_size:
            yield self._pop_window(self.window_size)
        if self.end_position <= block_position + len(block.samples):
            self.is_complete = True
            yield from self.flush()

    def flush(self) -> Iterator[MultichannelWindow]:
        for window_count in range(math.ceil(self.buffered_count / self.window_size), 0, -1):
            yield self._pop_window(math.ceil(self.buffered_count / window_count))

    def _pop_window(self, size: int) -> MultichannelWindow:
        """Remove the first `size` buffered samples, without copying them."""
        parts, missing_count = [], size
        while missing_count:
            parts.append(self.arrays[0][:missing_count])
            self.arrays[:1] = [self.arrays[0][missing_count:]] if len(self.arrays[0]) > missing_count else []
            missing_count -= len(parts[-1])
        start = self.position / self.rate
        self.position, self.buffered_count = self.position + size, self.buffered_count - size
        return MultichannelWindow(self.index, parts, self.rate, start, self.layout, self.track_language)
