"""Recorded, broadcast and downloaded files decode to the samples and times of a opened_container player."""

import io
import socket
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import lidframe
from lidframe.audio import ffmpeg
from lidframe.audio.chunks import ChunkDecoder
from lidframe.audio.decode import decode, list_tracks, measure_duration
from lidframe.audio.sources import OpenFile, Samples
from lidframe.audio.truncation import detect_truncation
from lidframe.audio.windows import Span, SpanFailure, read_windows
from lidframe.corpus.discovery import find_audio_files
from lidframe.errors import RecordingTooLongError
from lidframe.runtime import settings

LOW_HERTZ, HIGH_HERTZ = 400, 1000
NOISE = np.random.default_rng(0).bytes(3000)
#: Each suffix's container and codec.
FORMATS = {
    "wav": ("wav", "pcm_s16le"),
    "flac": ("flac", "flac"),
    "opus": ("ogg", "libopus"),
    "oga": ("ogg", "flac"),
    "mp3": ("mp3", "libmp3lame"),
    "aac": ("adts", "aac"),
    "ac3": ("ac3", "ac3"),
    "ts": ("mpegts", "mp2"),
    "mkv": ("matroska", "flac"),
    "webm": ("webm", "libopus"),
    "mp4": ("mp4", "aac"),
    "avi": ("avi", "mp2"),
    "mpg": ("mpeg", "mp2"),
    "wmv": ("asf", "mp2"),
    "flv": ("flv", "aac"),
}


def generate_tone(hertz, seconds, rate):
    return (0.3 * np.sin(2 * np.pi * hertz / rate * np.arange(round(seconds * rate)))).astype(np.float32)


class Pipe(io.BytesIO):
    seek = tell = None


def encode_tones(suffix, *tracks, rate=48000, layout="mono", video_seconds=0, default=None, file=None):
    """Return a file's bytes. Each track is a list of (start, seconds, hertz)."""
    container, codec = FORMATS[suffix]
    file = file or io.BytesIO()
    with av.open(file, "w", container) as opened_container:
        streams = [opened_container.add_stream(codec, rate, layout=layout) for _ in tracks]
        for index, stream in enumerate(streams if default is not None else []):
            stream.disposition = int(index == default)
            stream.metadata["language"] = ["fre", "ger"][index]
        packets = []
        if video_seconds:
            video = opened_container.add_stream("mpeg4", 1, width=16, height=16)
            for second in range(video_seconds):
                frame = av.VideoFrame(16, 16, "yuv420p")
                frame.pts, frame.time_base = second, Fraction(1)
                packets += video.encode(frame)
            packets += video.encode(None)
        for stream, parts in zip(streams, tracks, strict=True):
            samples = np.concatenate([generate_tone(hertz, seconds, rate) for _, seconds, hertz in parts])
            frame = av.AudioFrame.from_ndarray(
                np.tile(samples, (stream.codec_context.channels, 1)), "fltp", layout
            )
            frame.rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
            ends = np.cumsum([seconds for _, seconds, _ in parts])
            for packet in stream.encode(frame) + stream.encode(None):
                if packet.pts is not None:
                    part = min(np.searchsorted(ends, packet.pts * packet.time_base, "right"), len(parts) - 1)
                    delay = parts[part][0] - (ends[part] - parts[part][1])
                    packet.pts = packet.dts = packet.pts + round(delay / float(packet.time_base))
                packets.append(packet)
        opened_container.mux(packets)
    return file.getvalue()


def detect_tones(source, **span):
    """Return the (start, end, hertz) of each tone, to the nearest half second."""
    results = []
    for window in read_windows(source, [Span(**span)]):
        assert not isinstance(window, SpanFailure), window.reason
        size, first = window.rate // 2, round(2 * window.start) / 2
        for step in range(round(len(window.samples) / size)):
            spectrum = np.abs(np.fft.rfft(window.samples[step * size : (step + 1) * size], size))
            start, hertz = first + step / 2, round(2 * spectrum.argmax(), -2) * (spectrum.max() > size / 30)
            if results and results[-1][1:] == (start, hertz):
                start = results.pop()[0]
            results.append((start, first + step / 2 + 0.5, hertz))
    return results


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("suffix", ["wav", "flac", "opus", "oga", "mp3", "aac", "ts", "webm"])
@pytest.mark.parametrize("second_format", [{}, {"rate": 16000, "layout": "stereo"}])
def test_concatenated_files_are_decoded_completely(suffix, second_format):
    if suffix == "webm":
        second_format = {}  # its header is read only once
    concatenated = encode_tones(suffix, [(0, 2, LOW_HERTZ)]) + encode_tones(
        suffix, [(0, 2, HIGH_HERTZ)], **second_format
    )
    assert detect_tones(concatenated) == [(0, 2, LOW_HERTZ), (2, 4, HIGH_HERTZ)]


def test_chained_vorbis_may_start_mid_link_and_change_channels():
    links = []
    for samples, rate in [
        (np.column_stack([generate_tone(LOW_HERTZ, 2, 8000)] * 2), 8000),
        (generate_tone(HIGH_HERTZ, 2, 22050), 22050),
    ]:
        soundfile.write(file := io.BytesIO(), samples, rate, format="OGG")
        links.append(file.getvalue())
    fragment = links[1][links[1].rindex(b"OggS") :]
    assert detect_tones(fragment + links[0] + links[1] + links[0][:40], channel=1) == [
        (0, 2, LOW_HERTZ),
        (2, 4, HIGH_HERTZ),
    ]


@pytest.mark.parametrize("suffix", ["wav", "flac", "opus", "mp3", "aac", "ac3", "ts", "mkv"])
@pytest.mark.parametrize("junk", [bytes(4096), NOISE, b"LYRICSBEGIN" + b"[00:01]a line\r\n" * 80])
def test_trailing_junk_is_ignored(suffix, junk):
    assert detect_tones(encode_tones(suffix, [(0, 2, LOW_HERTZ)]) + junk) == [(0, 2, LOW_HERTZ)]


def test_long_trailing_junk_is_ignored():
    assert detect_tones(
        encode_tones("aac", [(0, 2, LOW_HERTZ)]) + np.random.default_rng(0).bytes(2_000_000)
    ) == [(0, 2, LOW_HERTZ)]


@pytest.mark.parametrize("suffix", ["flac", "mp3", "aac", "ac3", "ts", "opus"])
def test_corruption_drops_only_affected_packets(suffix):
    content = encode_tones(suffix, [(0, 4, LOW_HERTZ), (4, 2, HIGH_HERTZ)])
    offset = len(content) // 3
    tones = detect_tones(content[:offset] + NOISE[:100] + content[offset + 100 :])
    assert tones[0][::2] == (0, LOW_HERTZ) and tones[-1] == (4, 6, HIGH_HERTZ)
    assert detect_tones(content[: -len(content) // 50])[0] == (0, 4, LOW_HERTZ)


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "mkv"])
def test_piped_file_is_not_truncated(suffix):
    piped = encode_tones(suffix, [(0, 2, LOW_HERTZ)], file=Pipe())
    assert detect_tones(piped) == [(0, 2, LOW_HERTZ)] and detect_truncation(piped) is None


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "mkv", "webm", "opus"])
def test_truncation_is_detected(suffix):
    content = encode_tones(suffix, [(0, 6, LOW_HERTZ)])
    assert detect_truncation(content) is None and detect_truncation(content + NOISE) is None
    assert detect_truncation(content[: len(content) // 2])


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "ts"])
def test_times_are_playback_times(suffix):
    content = encode_tones(
        suffix, [(10, 2, LOW_HERTZ), (22, 2, HIGH_HERTZ), (25, 1, LOW_HERTZ)], video_seconds=26
    )
    assert detect_tones(content) == [
        (10, 12, LOW_HERTZ),
        (22, 24, HIGH_HERTZ),
        (24, 25, 0),
        (25, 26, LOW_HERTZ),
    ]
    assert detect_tones(content, start=11, end=23) == [(11, 12, LOW_HERTZ), (22, 23, HIGH_HERTZ)]
    assert detect_tones(content, start=1, end=9) == detect_tones(content, start=13, end=21) == []
    assert detect_tones(content, limit=1) == [(10, 11, LOW_HERTZ)]
    assert measure_duration(content) == pytest.approx(26, abs=0.1)


def test_timestamp_gaps_are_preserved_without_padding():
    assert detect_tones(encode_tones("opus", [(0, 2, LOW_HERTZ), (12, 2, HIGH_HERTZ)])) == [
        (0, 2, LOW_HERTZ),
        (12, 14, HIGH_HERTZ),
    ]
    assert detect_tones(encode_tones("mkv", [(0, 1, LOW_HERTZ), (10**6, 1, HIGH_HERTZ)]))[-1] == (
        10**6,
        10**6 + 1,
        HIGH_HERTZ,
    )


@pytest.fixture
def limit_seconds(monkeypatch):
    """Return a function that sets the length limit for the duration of the test."""
    monkeypatch.setattr(settings, "_process_settings", None)
    return lambda seconds: lidframe.configure(max_recording_hours=seconds / 3600)


@pytest.mark.parametrize("suffix", ["wav", "flac", "opus", "mp3", "aac", "mkv"])
@pytest.mark.parametrize("is_piped", [False, True])
def test_recording_over_limit_is_refused(limit_seconds, suffix, is_piped):
    content = encode_tones(suffix, [(0, 3, LOW_HERTZ)], file=Pipe() if is_piped else None)
    limit_seconds(2)
    with pytest.raises(RecordingTooLongError, match="LIDFRAME_MAX_RECORDING_HOURS"):
        list(decode(content))
    limit_seconds(4)
    assert detect_tones(content) == [(0, 3, LOW_HERTZ)]


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "mkv"])
def test_header_over_limit_is_refused_before_first_block(limit_seconds, suffix):
    limit_seconds(39)
    with pytest.raises(RecordingTooLongError):
        next(decode(encode_tones(suffix, [(0, 40, LOW_HERTZ)], rate=8000)))


def test_stated_duration_is_trusted_once_enough_packets_confirm_it(monkeypatch):
    content = encode_tones("mkv", [(0, 2, LOW_HERTZ), (10**6, 1, HIGH_HERTZ)])
    monkeypatch.setattr(ffmpeg, "_HEADER_VERIFICATION_SECONDS", 1)
    with pytest.raises(RecordingTooLongError, match="48 hours"):
        next(decode(content))


@pytest.mark.parametrize("second_seconds", [1, 3])
def test_limit_applies_to_concatenated_files(limit_seconds, second_seconds):
    limit_seconds(2.5)
    with pytest.raises(RecordingTooLongError):
        list(decode(b"".join(encode_tones("wav", [(0, n, LOW_HERTZ)]) for n in (2, second_seconds))))


def test_limit_exempts_arrays_and_live_chunks(limit_seconds):
    limit_seconds(1)
    samples = generate_tone(LOW_HERTZ, 3, 8000)
    assert detect_tones(Samples.from_array(samples, 8000)) == [(0, 3, LOW_HERTZ)]
    assert len(ChunkDecoder(8000).decode(samples)) == len(samples)


@pytest.mark.parametrize(
    ("text", "expected"), [("", 48), ("100", 100), ("inf", np.inf), ("0", None), ("a", None)]
)
def test_environment_sets_limit(limit_seconds, monkeypatch, text, expected):
    monkeypatch.setenv("LIDFRAME_MAX_RECORDING_HOURS", text)
    if expected is None:
        with pytest.raises(lidframe.LidframeError, match="LIDFRAME_MAX_RECORDING_HOURS is"):
            lidframe.settings()
    else:
        assert lidframe.settings().max_recording_hours == expected


def test_broadcast_timestamp_discontinuity_is_removed():
    concatenated = encode_tones("ts", [(5000, 2, LOW_HERTZ)]) + encode_tones("ts", [(9000, 2, HIGH_HERTZ)])
    assert detect_tones(concatenated) == [(0, 2, LOW_HERTZ), (2, 4, HIGH_HERTZ)]


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_default_track_is_used_unless_specified(suffix):
    content = encode_tones(suffix, [(0, 1, LOW_HERTZ)], [(0, 1, HIGH_HERTZ)], default=1)
    assert [(t.index, t.language, t.default) for t in list_tracks(content)] == [
        (0, "fre", False),
        (1, "ger", True),
    ]
    assert (detect_tones(content), detect_tones(content, track=0)) == (
        [(0, 1, HIGH_HERTZ)],
        [(0, 1, LOW_HERTZ)],
    )
    results = list(read_windows(content, [Span(track=2), Span(track=1), Span(track=0)]))
    assert "no audio track 2" in results[0].reason and [window.span_index for window in results[1:]] == [1, 2]


@pytest.mark.parametrize(
    ("suffix", "subtype", "rate"),
    [
        *((suffix, "ULAW", 8000) for suffix in ["ul", "ULAW", "pcmu"]),
        *((suffix, "ALAW", 8000) for suffix in ["al", "alaw"]),
        *[("sln", "PCM_16", 8000), ("SLN16", "PCM_16", 16000), ("sln44", "PCM_16", 44100)],
        ("gsm", "GSM610", 8000),
    ],
)
def test_telephony_suffix_implies_encoding_and_rate(tmp_path, suffix, subtype, rate):
    soundfile.write(
        path := tmp_path / f"call.{suffix}",
        generate_tone(HIGH_HERTZ, 2, rate),
        rate,
        subtype,
        "LITTLE",
        "RAW",
    )
    assert (
        detect_tones(path) == detect_tones(write_file(path, path.read_bytes()[:-1])) == [(0, 2, HIGH_HERTZ)]
    )
    assert detect_tones(OpenFile(io.BytesIO(path.read_bytes()), path.name)) == [(0, 2, HIGH_HERTZ)]
    assert detect_tones(write_file(path, encode_tones("wav", [(0, 1, LOW_HERTZ)]))) == [
        (0, 1, LOW_HERTZ)
    ]  # the header overrides the suffix


def test_gsm_of_any_length_is_decoded(tmp_path):
    soundfile.write(
        path := tmp_path / "a.gsm", generate_tone(HIGH_HERTZ, 1, 8000), 8000, "GSM610", format="RAW"
    )
    content = path.read_bytes()
    for size in range(33, 600, 25):
        assert (
            sum(len(block.samples) for block in decode(write_file(path, content[:size]))) == size // 33 * 160
        )


def test_unknown_sample_rate_is_refused(tmp_path):
    with pytest.raises(lidframe.AudioError, match=r"implies no sample rate.*\.sln16"):
        next(decode(write_file(tmp_path / "call.sw", NOISE)))


def test_directory_yields_every_audio_container(tmp_path):
    audio_paths = [
        write_file(tmp_path / f"a.{suffix.upper()}", encode_tones(suffix, [(0, 0.5, LOW_HERTZ)]))
        for suffix in FORMATS
    ]
    audio_paths += [
        write_file(tmp_path / "in" / name, encode_tones("mp3", [(0, 1, LOW_HERTZ)]))
        for name in ("bare", "odd.rec")
    ]
    audio_paths += [
        write_file(tmp_path / name, NOISE) for name in ("call.al", "call.sln16", "broken.wav", "rateless.raw")
    ]
    for name in ("index.ts", "project.sln", "notes", "a.txt", "._a.wav"):
        write_file(tmp_path / name, b"export const answer = 42;\n" * 50)
    for name in ("data.bin", "broken.raw"):
        write_file(tmp_path / name, NOISE)
    with pytest.warns(lidframe.LidframeWarning, match=r"\(1\): .*data\.bin"):
        assert find_audio_files(tmp_path) == sorted(audio_paths)


@pytest.mark.parametrize("name", ["list.m3u8", "list.ffconcat", "list.mpd", "list.mp3", "list"])
def test_playlist_opens_no_file_or_connection(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    private = write_file(tmp_path / "private.ts", encode_tones("ts", [(0, 1, LOW_HERTZ)]))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in (private.name, private, f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"):
            for text in (
                f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n",
                f"ffconcat version 1.0\nfile {target}\n",
            ):
                for source in (
                    write_file(tmp_path / name, text.encode()),
                    OpenFile(io.BytesIO(text.encode()), name),
                ):
                    with pytest.raises(lidframe.AudioError):
                        next(decode(source))
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    "channels",
    [
        lambda x, other: [x + 0.4, 0.4 - x],
        lambda x, other: [x + 0.4, -0.4 - 0.7 * x],
        lambda x, other: [x + 3 * generate_tone(50, 20, 8000), 3 * generate_tone(50, 20, 8000) - x],
        lambda x, other: [3 * other, x, -x],
    ],
    ids=["same offset", "opposite offset", "hum", "beside a louder channel"],
)
def test_inverted_channels_do_not_cancel(channels):
    signal = generate_tone(LOW_HERTZ, 20, 8000)
    data = np.column_stack(channels(signal, generate_tone(730, 20, 8000)))
    (window,) = read_windows(Samples(data, 8000), [Span()])
    assert window.samples @ signal / (signal @ signal) > 0.6


@given(
    st.sampled_from([("s16le", "PCM_16"), ("mulaw", "ULAW"), ("alaw", "ALAW")]),
    st.lists(st.integers(0, len(NOISE)), max_size=8),
    st.sampled_from([bytes, bytearray, memoryview]),
)
def test_chunk_boundaries_do_not_affect_samples(encoding, offsets, buffer_type):
    edges, decoder = [0, *sorted(offsets), len(NOISE)], ChunkDecoder(8000, encoding[0])
    results = [decoder.decode(buffer_type(NOISE[a:b])) for a, b in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    with av.open(io.BytesIO(NOISE), format=encoding[0]) as opened_container:
        expected = np.concatenate([frame.to_ndarray()[0] for frame in opened_container.decode(audio=0)])
    np.testing.assert_array_equal(np.concatenate(results)[:, 0] * 32768, expected)


def test_typed_buffers_and_short_chunks_are_decoded():
    samples = generate_tone(LOW_HERTZ, 0.01, 8000)
    np.testing.assert_array_equal(ChunkDecoder(8000).decode(memoryview(samples))[:, 0], samples)
    decoder, stereo = ChunkDecoder(8000, channel=1), np.column_stack([0 * samples, samples])
    np.testing.assert_array_equal(
        np.r_[decoder.decode(stereo[:-1]), decoder.decode(stereo[-1:])][:, 0], samples
    )


@pytest.mark.parametrize("value", ["each", -1, 0.5, True])
def test_channel_and_track_must_be_indices(value):
    for name in ("channel", "track"):
        with pytest.raises(lidframe.LidframeError, match=f"one {name}'s number"):
            lidframe.Utterance("a", **{name: value})
