"""Decoding audio in blocks. FFmpeg defines the result; soundfile is a fast path where the two agree."""

import math
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType

import numpy as np
import soundfile

from lidframe.audio import concatenation
from lidframe.audio.chunks import BYTES_PER_SAMPLE, decode_pcm
from lidframe.audio.limits import check_duration, check_format, check_track
from lidframe.audio.sources import (
    BLOCK_FRAMES,
    Block,
    FileSlice,
    OpenFile,
    Samples,
    Source,
    Track,
    convert_to_float,
    open_source,
)
from lidframe.errors import AudioError, EmptyAudioError, RecordingTooLongError

#: The encoding and sample rate of headerless files, by the suffixes of Asterisk, FreeSWITCH and SoX.
HEADERLESS_FORMATS = {
    **dict.fromkeys([".ul", ".ulaw", ".ulw", ".mu", ".mulaw", ".pcmu"], ("mulaw", 8000)),
    **dict.fromkeys([".al", ".alaw", ".alw", ".pcma"], ("alaw", 8000)),
    **{f".sln{khz}": ("s16le", 1000 * khz) for khz in (8, 12, 16, 24, 32, 48, 96, 192)},
    **{".sln": ("s16le", 8000), ".slin": ("s16le", 8000), ".sln44": ("s16le", 44100)},
    **{".gsm": ("gsm", 8000), ".g722": ("g722", 16000), ".g729": ("g729", 8000)},
}
#: These imply no sample rate, and FFmpeg would assume one.
_UNKNOWN_RATE_SUFFIXES = (".raw", ".pcm", ".sw", ".sb", ".uw", ".ub")
#: The formats that soundfile decodes correctly. It misreads MP3 with a variable bitrate.
_SOUNDFILE_SIGNATURES = (b"RIFF", b"RIFX", b"RF64", b"riff", b"fLaC", b"OggS", b"NIST", b"FORM", b".snd")
#: soundfile reports more frames than this if the header has no length.
_UNKNOWN_FRAME_COUNT = 1 << 48
#: A gap between these bounds is filled with silence, so that lost packets don't fragment speech.
_MIN_GAP_SECONDS, _MAX_FILLED_GAP_SECONDS = 0.05, 2.0
#: soundfile omits an Ogg stream's gaps and lost pages. A short stream is read in full first, to detect them.
_MAX_SOUNDFILE_OGG_SECONDS = 60
#: Tags other than cover art lie within this many bytes of the start of a file.
_TAG_BYTES = 1 << 16
_EMPTY_MESSAGE = "it is empty: there are no samples."


class _SequentialSoundFile(soundfile.SoundFile):
    """Prevents soundfile's seek after every read, which is slow and repeats samples after a gap."""

    def seekable(self) -> bool:
        return False


def decode(source: Source, track: int | None = None) -> Iterator[Block]:
    """Yield at least one block of finite float32 samples, all at one sample rate, or raise `AudioError`."""
    rate = channel_count = position = frame_count = 0
    for block in _read_blocks(source, track):
        check_format(block.rate, block.samples.shape[1])
        rate, channel_count = rate or block.rate, channel_count or block.samples.shape[1]
        samples = resample(convert_to_float(block.samples), block.rate, rate)
        if samples.shape[1] == 1 < channel_count:  # a mono part of a stereo stream plays on both channels
            samples = samples.repeat(channel_count, axis=1)
        if (gap_seconds := block.start - position / rate) > _MIN_GAP_SECONDS:
            if frame_count and gap_seconds < _MAX_FILLED_GAP_SECONDS:
                samples = np.pad(samples, [(round(gap_seconds * rate), 0), (0, 0)])
            else:
                position += round(gap_seconds * rate)
        block = block._replace(samples=samples, rate=rate, start=position / rate)
        position, frame_count = position + len(samples), frame_count + len(samples)
        if not isinstance(source, Samples):
            check_duration(frame_count / rate)
        if isinstance(source, OpenFile):
            source.on_progress(block.end)
        yield block
    if not rate:
        raise EmptyAudioError(_EMPTY_MESSAGE)


def list_tracks(source: Source) -> list[Track]:
    """Return the audio tracks in a recording's header. Exactly one is the default."""
    if isinstance(source, Samples):
        return [Track(0, source.rate, source.data.shape[1])]
    with open_source(source) as file:
        encoding, rate = detect_headerless_format(file)
        if encoding:
            return [Track(0, rate, 1)]
        file = concatenation.split_file(file)[0]
        if sound_file := open_with_soundfile(file):
            with sound_file:
                rate, channel_count = sound_file.samplerate, sound_file.channels
            return [Track(0, rate, channel_count, _read_language_tag(file))]
        return _import_ffmpeg().list_tracks(file)


def measure_duration(source: Source, track: int | None = None, max_seconds: float = math.inf) -> float:
    """Return a track's end time to within a packet, without decoding. It may stop beyond `max_seconds`."""
    if isinstance(source, Samples):
        return len(source.data) / source.rate
    with open_source(source) as file:
        encoding, rate = detect_headerless_format(file)
        if encoding in BYTES_PER_SAMPLE:
            return file.size // BYTES_PER_SAMPLE[encoding] / rate
        seconds = 0.0
        for part in concatenation.split_file(file):
            if sound_file := open_with_soundfile(part):
                with sound_file:
                    seconds += sound_file.frames / sound_file.samplerate
            else:
                seconds += _import_ffmpeg().measure_duration(part, encoding, track, max_seconds - seconds)
        return seconds


def resample(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    if rate == new_rate:
        return samples
    import soxr

    resampled: np.ndarray = soxr.resample(samples, rate, new_rate)
    return resampled


def detect_headerless_format(file: FileSlice) -> tuple[str | None, int]:
    """Return the encoding and sample rate that the suffix implies, or (None, 0) if the file has a header."""
    header = file.read_at(0, 1024)
    if not header:
        raise EmptyAudioError(_EMPTY_MESSAGE)
    if header.startswith(b"NIST_1A") and b"shorten" in header and b"law" in header:
        raise AudioError(
            "it is mu-law SPHERE compressed with shorten, which only sph2pipe decodes. "
            "Convert it: sph2pipe -f wav -p IN.sph OUT.wav"
        )
    if header.startswith((*_SOUNDFILE_SIGNATURES, b"ID3\3", b"ID3\4")):
        return None, 0
    if file.suffix in _UNKNOWN_RATE_SUFFIXES:
        raise AudioError(
            f"it has no header, and {file.suffix} implies no sample rate. Rename it to .ulaw or .alaw "
            "(8 kHz), or for 16-bit samples to .sln (8 kHz), .sln16, .sln44 or .sln48."
        )
    return HEADERLESS_FORMATS.get(file.suffix, (None, 0))


def open_with_soundfile(file: FileSlice, max_channels: float = math.inf) -> soundfile.SoundFile | None:
    """Return None if the file needs FFmpeg: another codec, several streams, or a header without a length."""
    if not file.read_at(0, 4).startswith(_SOUNDFILE_SIGNATURES) or concatenation.is_multiplexed_ogg(file):
        return None
    file.seek(0)
    try:
        # By path if possible: with I/O callbacks, soundfile treats KeyboardInterrupt as end of file.
        sound_file = _SequentialSoundFile(file.path or file)
    except soundfile.SoundFileError, TypeError, UnicodeError:
        return None
    is_ogg = sound_file.format == "OGG"
    max_frames = _MAX_SOUNDFILE_OGG_SECONDS * sound_file.samplerate if is_ogg else _UNKNOWN_FRAME_COUNT
    is_supported = sound_file.channels <= max_channels and not sound_file.subtype.startswith("MPEG")
    if 0 < sound_file.frames < max_frames and is_supported:
        return sound_file
    sound_file.close()
    return None


def _read_blocks(source: Source, track: int | None) -> Iterator[Block]:
    if isinstance(source, Samples):
        check_track(track, 1)
        check_format(source.rate, 1)
        for start in range(0, len(source.data), BLOCK_FRAMES):
            yield Block(source.data[start : start + BLOCK_FRAMES], source.rate, start / source.rate)
        return
    with open_source(source) as file:
        encoding, rate = detect_headerless_format(file)
        if encoding in BYTES_PER_SAMPLE:
            check_track(track, 1)
            width = BYTES_PER_SAMPLE[encoding]
            check_duration(file.size // width / rate)
            for start in range(0, file.size // width, BLOCK_FRAMES):
                samples = decode_pcm(file.read_at(start * width, BLOCK_FRAMES * width), encoding)
                yield Block(samples[:, None], rate, start / rate)
        else:
            yield from _read_parts(concatenation.split_file(file), encoding, track)


def _read_parts(parts: list[FileSlice], format_name: str | None, track: int | None) -> Iterator[Block]:
    end, first_error = 0.0, None
    for part in parts:
        offset = end
        try:
            for block in _read_part(part, format_name, track):
                yield (block := block._replace(start=offset + block.start))
                end = block.end
        except AudioError as error:
            if end > offset or isinstance(error, RecordingTooLongError):
                raise
            first_error = first_error or error  # a captured stream may contain a fragment of an Ogg link
    if first_error and not end:
        raise first_error


def _read_part(file: FileSlice, format_name: str | None, track: int | None) -> Iterator[Block]:
    """If soundfile stops before the header's length, FFmpeg continues from that time."""
    decoded_seconds = 0.0
    # soundfile reports no channel layout, and leaves Ogg's channels in the order of Vorbis.
    if sound_file := open_with_soundfile(file, max_channels=2):
        with sound_file:
            check_track(track, 1)
            check_duration(sound_file.frames / sound_file.samplerate)
            position, arrays, language = 0, _read_soundfile(sound_file), _read_language_tag(file)
            if sound_file.format == "OGG":
                buffered = list(arrays)
                arrays = iter(buffered if sum(map(len, buffered)) >= sound_file.frames else [])
            for samples in arrays:
                yield Block(samples, sound_file.samplerate, position / sound_file.samplerate, (), language)
                position += len(samples)
            if position >= sound_file.frames:
                return
            decoded_seconds = position / sound_file.samplerate
    for block in _import_ffmpeg().read_blocks(file, format_name, track):
        if (skip_count := max(round((decoded_seconds - block.start) * block.rate), 0)) < len(block.samples):
            yield block._replace(
                samples=block.samples[skip_count:], start=block.start + skip_count / block.rate
            )


def _read_language_tag(file: FileSlice) -> str | None:
    """soundfile doesn't read that tag. Only FLAC and Ogg have it, among the formats that it decodes."""
    if (
        file.read_at(0, 4) not in (b"fLaC", b"OggS")
        or b"language=" not in file.read_at(0, _TAG_BYTES).lower()
    ):
        return None
    with suppress(AudioError):
        language: str | None = _import_ffmpeg().list_tracks(file.slice(0, file.size))[0].language
        return language
    return None


def _read_soundfile(sound_file: soundfile.SoundFile) -> Iterator[np.ndarray]:
    dtype = "int16" if sound_file.subtype == "PCM_16" else "float32"  # NumPy converts faster than libsndfile
    try:
        for start in range(0, sound_file.frames, BLOCK_FRAMES):
            samples = sound_file.read(min(BLOCK_FRAMES, sound_file.frames - start), dtype, always_2d=True)
            if not len(samples):
                return
            yield samples
    except soundfile.SoundFileError:
        return


def _import_ffmpeg() -> ModuleType:
    """Importing PyAV takes longer than identifying a clip."""
    from lidframe.audio import ffmpeg

    return ffmpeg
