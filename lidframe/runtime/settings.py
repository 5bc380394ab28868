"""The runtime settings of this process. They are never saved in a model, and change no score."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from lidframe.errors import LidframeError

_HOURS_VARIABLE = "LIDFRAME_MAX_RECORDING_HOURS"


@dataclass(frozen=True)
class Settings:
    """The result of `lidframe.settings()`. A setting may change a score by rounding at most."""

    #: Where pretrained encoders run: cpu, cuda, cuda:1 and so on; auto selects a GPU if one is usable.
    device: str = "auto"
    #: Threads for one computation. None leaves the choice to each library; in a worker it is 1.
    threads: int | None = None
    #: The maximum number of utterances that a `batched` component receives at once.
    batch_size: int = 8
    #: Longer recordings are refused. Arrays in memory and live streams are not limited.
    max_recording_hours: float = 48.0


_process_settings: Settings | None = None
_task_settings: ContextVar[Settings] = ContextVar("settings")


def settings() -> Settings:
    """Return the runtime settings in effect, which a component may read as it computes."""
    return _task_settings.get(None) or _get_process_settings()


def configure(
    *,
    device: str | None = None,
    threads: int | None = None,
    batch_size: int | None = None,
    max_recording_hours: float | None = None,
) -> None:
    """Change runtime settings for this process and its workers. Omitted settings keep their values.

    Args:
        device: cpu, cuda, cuda:N or auto.
        threads: The number of threads of a pretrained encoder.
        batch_size: The maximum number of utterances that a component processes at once.
        max_recording_hours: The length above which a recording is refused; `math.inf` for no limit. The
            default is the environment variable LIDFRAME_MAX_RECORDING_HOURS, or 48.
    """
    global _process_settings
    for name, count in {"threads": threads, "batch_size": batch_size}.items():
        if count is not None and count < 1:
            raise LidframeError(f"{name} is {count}; it should be 1 or more.")
    current = _get_process_settings()
    hours = current.max_recording_hours if max_recording_hours is None else max_recording_hours
    _process_settings = Settings(
        device or current.device,
        threads or current.threads,
        batch_size or current.batch_size,
        _parse_hours("max_recording_hours", hours),
    )


@contextmanager
def use_worker_settings(caller_settings: Settings) -> Iterator[None]:
    """Apply `caller_settings` with one thread, since other workers occupy the other cores."""
    token = _task_settings.set(replace(caller_settings, threads=1))
    try:
        yield
    finally:
        _task_settings.reset(token)


def _get_process_settings() -> Settings:
    """The environment is read on first use, so that an invalid value is not an import error."""
    global _process_settings
    if _process_settings is None:
        hours = os.environ.get(_HOURS_VARIABLE) or Settings.max_recording_hours
        _process_settings = Settings(max_recording_hours=_parse_hours(_HOURS_VARIABLE, hours))
    return _process_settings


def _parse_hours(name: str, value: str | float) -> float:
    try:
        hours = float(value)
    except ValueError:
        hours = math.nan
    if not hours > 0:
        raise LidframeError(f"{name} is {value!r}; it should be a positive number, or inf for no limit.")
    return hours
