"""The limits on audio, and validation of channel and track indices."""

from numbers import Integral
from typing import Literal

from lidframe.errors import AudioError, LidframeError, RecordingTooLongError
from lidframe.runtime.settings import settings

#: A channel's index from 0; "mix", the mean of all; or None, the rule in `channels.py`.
Channel = int | Literal["mix"] | None

MAX_CHANNELS = 64
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 2_000, 768_000


def check_format(sample_rate: int, channel_count: int) -> None:
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise AudioError(
            f"the sample rate is {sample_rate} Hz; the limits are {MIN_SAMPLE_RATE} and {MAX_SAMPLE_RATE} Hz."
        )
    if not 0 < channel_count <= MAX_CHANNELS:
        raise AudioError(f"it has {channel_count} channels; the limits are 1 and {MAX_CHANNELS}.")


def get_max_seconds() -> float:
    return 3600 * settings().max_recording_hours


def check_duration(seconds: float) -> None:
    if seconds > get_max_seconds():
        raise RecordingTooLongError(
            f"it is longer than the limit of {settings().max_recording_hours:g} hours. Split it, or raise "
            "the limit with `lidframe --max-recording-hours HOURS COMMAND`, LIDFRAME_MAX_RECORDING_HOURS or "
            "lidframe.configure(max_recording_hours=HOURS)."
        )


def check_track(track: int | None, track_count: int) -> None:
    if track is not None and track >= track_count:
        raise AudioError(f"there is no audio track {track}: it has {track_count}, counted from 0.")


def check_index(name: str, value: object) -> None:
    """Raise unless `value`, of the parameter `name`, is None, an integer from 0, or for a channel "mix"."""
    if value is None or (name == "channel" and isinstance(value, str) and value == "mix"):
        return
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 0:
        others = (
            "'mix', or None for those with speech" if name == "channel" else "or None for the default track"
        )
        raise LidframeError(
            f"{name} is {value!r}; it should be one {name}'s number, counted from 0, {others}."
        )


def locate_error[Error: AudioError](error: Error, track: int | None, channel: Channel = None) -> Error:
    """Return `error` with a message that starts with the track and the channel, unless it names them."""
    indices = {"track": track, "channel": None if channel == "mix" else channel}
    names = [f"{name} {index}" for name, index in indices.items() if index is not None]
    missing = ", ".join(name for name in names if f"{name}:" not in str(error))
    return type(error)(f"{missing}: {error}") if missing else error
