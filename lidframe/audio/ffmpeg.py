"""Decoding any container and codec through PyAV, with the track selection and timing of a media player."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import av

from lidframe.audio.layouts import sort_channels
from lidframe.audio.limits import check_duration, check_format, check_track, get_max_seconds, locate_error
from lidframe.audio.sources import BLOCK_FRAMES, Block, FileSlice, Track
from lidframe.errors import AudioError

#: With no protocol allowed, a playlist can't make FFmpeg open another file or a connection.
_NO_PROTOCOL_OPTIONS = {"protocol_whitelist": "none"}
#: A broadcast format has no track list, so a track that starts late is found only by probing up to it.
_DEEP_PROBE_OPTIONS = {"probesize": str(1 << 28), "analyzeduration": str(600 * av.time_base)}
#: These have no timestamps: FFmpeg derives them from the first frame's rate.
_ELEMENTARY_FORMATS = {"mp3", "aac", "ac3", "eac3", "loas", "dts", "wav"}
#: Timestamps deviate by up to this much where no audio is missing.
_JITTER_SECONDS = 0.1
#: In a broadcast format, a longer jump is a timestamp discontinuity, as between concatenated recordings.
_DISCONTINUITY_SECONDS = 60
#: Fewer valid packets than this, among twice as many invalid ones, are false synchronisations.
_MIN_VALID_PACKETS = 50
#: A recording with less audio than this is decoded, whatever duration its timestamps imply.
_HEADER_VERIFICATION_SECONDS = 600


def list_tracks(file: FileSlice) -> list[Track]:
    with _open_container(file) as container:
        default_index = _select_stream(container, None).index
        return [
            Track(
                index, *_get_format(stream), _get_language(container, stream), stream.index == default_index
            )
            for index, stream in enumerate(container.streams.audio)
        ]


def read_blocks(file: FileSlice, format_name: str | None, track: int | None) -> Iterator[Block]:
    with _open_container(file, format_name) as container:
        if (container.duration or 0) / av.time_base > get_max_seconds():
            _check_stated_duration(file.slice(0, file.size), format_name, track)
        stream = _select_stream(container, track)
        try:
            yield from _read_stream(container, stream)
        except (AudioError, av.FFmpegError) as error:
            indices = [each.index for each in container.streams.audio]
            is_ambiguous = track is None and len(indices) > 1  # the caller names a track that it selected
            raise locate_error(
                _convert_error(error), indices.index(stream.index) if is_ambiguous else None
            ) from None


def measure_duration(
    file: FileSlice, format_name: str | None, track: int | None, max_seconds: float
) -> float:
    """Return the end time of the last packet, or of the first one beyond `max_seconds`."""
    with _open_container(file, format_name) as container:
        stream = _select_stream(container, track)
        clock = _Clock(container, stream)
        for packet in _demux(container, stream):
            clock.advance(packet.pts, (packet.duration or 0) * clock.time_base)
            if clock.seconds > max_seconds:
                break
        return clock.seconds


def measure_stated_and_actual_seconds(file: FileSlice) -> tuple[float, float]:
    """Return the duration in the header (0 if it has none), and the end time of the last packet."""
    with _open_container(file) as container:
        stated, actual, first_offset = (container.duration or 0) / av.time_base, 0.0, None
        bit_rate = getattr(_select_stream(container, None).codec_context, "bit_rate", 0) or 0
        for packet in _demux(container):
            if packet.pts is not None:
                actual = max(actual, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
                first_offset = packet.pos if first_offset is None else first_offset
        # FFmpeg estimates an elementary stream's duration, unless a header frame states it, as in most MP3s.
        header = file.read_at(max((first_offset or 0) - 2048, 0), min(first_offset or 0, 2048))
        is_stated = re.search(rb"Xing|Info|VBRI|fact", header) and stated * bit_rate / 8 > file.size
        return stated if is_stated or container.format.name not in _ELEMENTARY_FORMATS else 0.0, actual


def _read_stream(container: Any, stream: Any) -> Iterator[Block]:
    clock, buffer, language = _Clock(container, stream), None, _get_language(container, stream)
    for frame in _decode_frames(container, stream):
        start, follows_gap = clock.advance(frame.pts, frame.samples / frame.sample_rate)
        frame_format = frame.format.name, frame.layout.nb_channels, frame.sample_rate
        if buffer is None or follows_gap or frame_format != buffer.frame_format:
            yield from buffer.flush() if buffer else ()
            buffer = _FrameBuffer(frame_format, start, language)
        frame.pts = None
        buffer.fifo.write(frame)
        if buffer.fifo.samples >= BLOCK_FRAMES:
            yield from buffer.flush()
    yield from buffer.flush() if buffer else ()


def _check_stated_duration(file: FileSlice, format_name: str | None, track: int | None) -> None:
    """Verify an excessive duration against the packets, since it may be an estimate or a timestamp error."""
    with _open_container(file, format_name) as container:
        stream, is_estimate = _select_stream(container, track), container.format.name in _ELEMENTARY_FORMATS
        time_base = float(stream.time_base or 0)
        for seconds in accumulate((packet.duration or 0) * time_base for packet in _demux(container, stream)):
            is_verified = seconds > _HEADER_VERIFICATION_SECONDS and not is_estimate
            check_duration(container.duration / av.time_base if is_verified else seconds)


@contextmanager
def _open_container(file: FileSlice, format_name: str | None = None) -> Iterator[Any]:
    """Open a container that has audio. A headerless file needs FFmpeg's `format_name`."""

    def open_with(options: dict[str, str]) -> Any:
        file.seek(0)
        return av.open(file, "r", format_name, container_options=_NO_PROTOCOL_OPTIONS | options)

    try:
        container = open_with({})
        if not container.streams.audio or not all(_get_format(s)[0] for s in container.streams.audio):
            container.close()
            container = open_with(_DEEP_PROBE_OPTIONS)
        with container:
            if not container.streams.audio:
                raise AudioError("it has no audio track.")
            yield container
    except av.FFmpegError as error:
        raise _convert_error(error) from None


def _convert_error(error: AudioError | av.FFmpegError) -> AudioError:
    if isinstance(error, AudioError):
        return error
    return AudioError(f"it is damaged, or is not audio ({error.strerror}).")


def _demux(container: Any, *streams: Any) -> Iterator[Any]:
    """Yield packets up to the end of the file, or to the first demuxing error."""
    try:
        yield from container.demux(*streams)
    except av.FFmpegError:
        return


def _select_stream(container: Any, track: int | None) -> Any:
    streams = container.streams.audio
    if track is None:
        default = av.stream.Disposition.default
        return max(streams, key=lambda stream: (_get_format(stream)[0] > 0, default in stream.disposition))
    check_track(track, len(streams))
    return streams[track]


def _get_format(stream: Any) -> tuple[int, int]:
    """Return the sample rate and the channel count, which are 0 if unknown."""
    codec = stream.codec_context
    return (codec.sample_rate or 0, codec.layout.nb_channels) if codec else (0, 0)


def _get_language(container: Any, stream: Any) -> str | None:
    container_tags = container.metadata if len(container.streams.audio) == 1 else {}
    tags = {key.lower(): value for key, value in (container_tags | stream.metadata).items()}
    return None if tags.get("language", "") in ("", "und") else tags["language"]


def _decode_frames(container: Any, stream: Any) -> Iterator[Any]:
    """Skip invalid packets, unless nearly all are invalid."""
    if not (codec := stream.codec_context):
        raise AudioError("FFmpeg has no decoder for its audio. It may be encrypted.")
    packet_count, invalid_count, last_error = 0, 0, None
    for packet in _demux(container, stream):
        packet_count += packet.size > 0
        try:
            yield from codec.decode(packet)
        except av.FFmpegError as error:
            invalid_count, last_error = invalid_count + 1, error
    if last_error and packet_count - invalid_count < min(invalid_count / 2, _MIN_VALID_PACKETS):
        raise last_error


class _Clock:
    """Maps timestamps to playback time, which starts at the first frame of any stream and never decreases."""

    def __init__(self, container: Any, stream: Any) -> None:
        self.seconds, self.time_base = 0.0, float(stream.time_base or 0)
        self._has_timestamps = container.format.name not in _ELEMENTARY_FORMATS
        self._origin = None if container.start_time is None else container.start_time / av.time_base
        allows_discontinuity = container.format.flags & av.format.Flags.ts_discont.value
        self._max_gap = _DISCONTINUITY_SECONDS if allows_discontinuity else math.inf

    def advance(self, timestamp: int | None, duration: float) -> tuple[float, bool]:
        """Return the start time of the next frame, and whether a gap precedes it."""
        gap = 0.0
        if self._has_timestamps and timestamp is not None:
            if self._origin is None:
                self._origin = timestamp * self.time_base
            gap = timestamp * self.time_base - self._origin - self.seconds
            if self.seconds and abs(gap) > self._max_gap:
                self._origin, gap = self._origin + gap, 0.0
        start = self.seconds + gap if gap > _JITTER_SECONDS else self.seconds
        self.seconds = start + duration
        return start, gap > _JITTER_SECONDS


class _FrameBuffer:
    """Contiguous frames of one (sample format, channel count, rate). Converting them together is faster."""

    def __init__(self, frame_format: tuple[str, int, int], start: float, language: str | None) -> None:
        check_format(frame_format[2], frame_format[1])
        self.frame_format, self._start, self._language = frame_format, start, language
        self.fifo, self._interleaver = av.AudioFifo(), av.AudioResampler("flt")

    def flush(self) -> Iterator[Block]:
        if (frame := self.fifo.read()) is None:
            return
        sample_format, channel_count, rate = self.frame_format
        frame.pts = None
        if sample_format == "fltp" and channel_count <= 2:  # most lossy audio; a resampler is slow to set up
            arrays = [frame.to_ndarray().T]
        else:
            arrays = [f.to_ndarray().reshape(-1, channel_count) for f in self._interleaver.resample(frame)]
        names = [channel.name for channel in frame.layout.channels] if channel_count > 2 else []
        for array in arrays:
            samples, layout = sort_channels(array, () if "NONE" in names else tuple(names))
            yield (block := Block(samples, rate, self._start, layout, self._language))
            self._start = block.end
