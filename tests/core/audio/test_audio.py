"""Identification is independent of the audio format."""

import io
import tracemalloc

import av
import numpy as np
import pytest
import soundfile
import soxr
from conftest import parse_json_lines, read_clip, run_cli
from hypothesis import given
from hypothesis import strategies as st

import lidframe
from lidframe.audio.decode import decode
from lidframe.audio.sources import Samples
from lidframe.audio.windows import Span, SpanFailure, read_windows

SPEECH = read_clip("es-000")


def encode_file(path, samples, rate, codec, container=None, options=None, **settings):
    with av.open(str(path), "w", container, options) as output:
        stream = output.add_stream(codec, rate, layout="mono", **settings)
        if codec == "libmp3lame":
            stream.codec_context.qscale = True
        frame = av.AudioFrame.from_ndarray(soxr.resample(samples, 8000, rate)[None], "flt", "mono")
        frame.rate, frame.pts = rate, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return path


def compute_probabilities(model, *audio, **options):
    return model.identify(*audio, **options).probabilities


@pytest.mark.parametrize(
    ("name", "subtype", "rate"),
    [
        *(
            ("a.wav", subtype, 8000)
            for subtype in ["PCM_U8", "PCM_24", "PCM_32", "DOUBLE", "ULAW", "ALAW", "GSM610"]
        ),
        ("a.WAV", "PCM_16", 44100),
        ("a.flac", "PCM_16", 22050),
        ("a.ogg", "VORBIS", 16000),
        ("a.ogg", "OPUS", 48000),
        ("a.nist", "ALAW", 8000),
    ],
)
def test_soundfile_formats_are_decoded(model, tmp_path, name, subtype, rate):
    soundfile.write(tmp_path / name, soxr.resample(SPEECH, 8000, rate), rate, subtype)
    result = model.identify(tmp_path / name)
    assert result.language == "es" and result.speech_seconds == pytest.approx(len(SPEECH) / 8000, abs=0.4)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "settings"),
    [
        ("a.mp3", "libmp3lame", 44100, {}),
        ("a.m4a", "aac", 44100, {}),
        ("a.mp4", "aac", 16000, {}),
        ("a.webm", "libopus", 48000, {}),
        ("a.amr", "libopencore_amrnb", 8000, {"bit_rate": 12200}),
        ("a.g722", "g722", 16000, {}),
        ("g722.wav", "g722", 16000, {}),
    ],
)
def test_pyav_formats_are_decoded(model, tmp_path, name, codec, rate, settings):
    if codec.startswith("lib") and codec not in av.codecs_available:
        pytest.skip(f"this build of PyAV can't write {codec}")
    result = model.identify(encode_file(tmp_path / name, SPEECH, rate, codec, **settings))
    assert result.language == "es" and result.speech_seconds == pytest.approx(len(SPEECH) / 8000, abs=0.4)


def test_headerless_vbr_mp3_is_decoded_completely(tmp_path):
    samples = np.concatenate([np.tile(SPEECH, 3), np.zeros(8000 * 25, np.float32)])
    path = encode_file(
        tmp_path / "named-wrongly.wav", samples, 16000, "libmp3lame", "mp3", {"write_xing": "0"}
    )
    assert list(decode(path))[-1].end == pytest.approx(len(samples) / 8000, abs=0.2)


@pytest.mark.parametrize("size", [b"\0\0\0\0", b"\xff\xff\xff\x7f"])
def test_stdin_wav_with_placeholder_size_is_decoded(model_path, size):
    soundfile.write(file := io.BytesIO(), SPEECH, 8000, format="WAV")
    wav = file.getvalue()
    process = run_cli("identify", "--model", model_path, "--json", "-", stdin=wav[:40] + size + wav[44:])
    assert parse_json_lines(process.stdout)[0]["language"] == "es"


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x * 1e-4,
        lambda x: x.astype(float) * 30000,
        lambda x: x + 0.2,
        lambda x: np.column_stack([x, x]),
        lambda x: np.column_stack([x, -x]),
        lambda x: np.column_stack([0 * x, x]),
        lambda x: np.array([0 * x] * 5 + [x]),
        lambda x: np.round(x * 32767).astype(np.int16),
        lambda x: x.tolist(),
    ],
    ids=["quiet", "loud", "offset", "both", "inverted", "right", "channels first", "int16", "list"],
)
def test_scores_are_invariant_to_level_and_channel_layout(model, transform):
    assert compute_probabilities(model, transform(SPEECH), 8000) == pytest.approx(
        compute_probabilities(model, SPEECH, 8000), abs=2e-3
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"not audio at all" * 50, "not audio"),
        (b"RIFF\0\0\0\0WAVE", "damaged"),
        (
            b"NIST_1A\n   1024\nsample_coding -s27 ulaw,embedded-shorten-v2.00\nend_head\n".ljust(2000),
            "sph2pipe",
        ),
    ],
)
def test_invalid_file_error_names_cause(model, tmp_path, content, message):
    (tmp_path / "bad.wav").write_bytes(content)
    with pytest.raises(lidframe.AudioError, match=f"bad.wav.*{message}"):
        model.identify(tmp_path / "bad.wav")


def test_path_with_nul_character_is_audio_error(tmp_path):
    with pytest.raises(lidframe.AudioError, match="NUL"):
        next(decode(tmp_path / "a\0.wav"))


def test_playlist_cannot_open_other_files(model, tmp_path):
    soundfile.write(tmp_path / "private.wav", SPEECH, 8000)
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile private.wav\n", encoding="utf-8")
    with pytest.raises(lidframe.AudioError):
        model.identify(tmp_path / "list.wav")


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (np.full(800, np.nan), 8000, "NaN"),
        (SPEECH, None, "sample_rate"),
        (SPEECH, 8, "limits"),
        (SPEECH[:0], 8000, "empty"),
    ],
)
def test_invalid_samples_error_names_cause(model, audio, rate, message):
    with pytest.raises(lidframe.LidframeError, match=message):
        model.identify(audio, rate)


@given(
    st.lists(
        st.tuples(st.integers(0, 199), st.integers(1, 200), st.sampled_from([0, 1])), min_size=1, max_size=5
    )
)
def test_windows_cover_each_span_exactly(segments):
    data = np.arange(200 * 2000 * 2, dtype=np.float32).reshape(-1, 2)
    spans = [Span(start, min(start + length, 200), channel) for start, length, channel in segments]
    windows = list(read_windows(Samples(data, 2000), spans))
    for index, span in enumerate(spans):
        span_windows = [window.samples for window in windows if window.span_index == index]
        np.testing.assert_array_equal(
            np.concatenate(span_windows), data[span.start * 2000 : span.end * 2000, span.channel]
        )
        assert max(map(len, span_windows)) <= 30 * 2000 and (
            len(span_windows) == 1 or min(map(len, span_windows)) >= 15 * 2000
        )


def test_segment_may_overshoot_by_half_second():
    results = read_windows(
        Samples(np.ones((8000, 1)), 8000), [Span(0, 1.4), Span(0, 1.6), Span(2, None), Span(channel=1)]
    )
    assert sorted(item.span_index for item in results if isinstance(item, SpanFailure)) == [1, 2, 3]


def test_memory_is_independent_of_recording_length(model, tmp_path):
    peaks = []
    for repeats in (1, 40, 400):
        soundfile.write(tmp_path / "long.wav", np.tile(SPEECH, repeats), 8000)
        tracemalloc.start()
        assert model.identify(tmp_path / "long.wav").language == "es"
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_non_utf8_tags_are_ignored(tmp_path):
    path = tmp_path / "tagged.mp3"
    with av.open(path, "w") as output:
        output.metadata["title"] = "cafe noir"
        stream = output.add_stream("mp3", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(read_clip("en-000")[None], "flt", "mono")
        frame.rate = 8000
        output.mux([*stream.encode(frame), *stream.encode(None)])
    expected = [block.samples for block in decode(path)]
    assert b"cafe noir" in path.read_bytes()
    tagged = path.read_bytes().replace(b"cafe noir", b"caf\xe9 noir")
    np.testing.assert_array_equal([block.samples for block in decode(tagged)], expected)
