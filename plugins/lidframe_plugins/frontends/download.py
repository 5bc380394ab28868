"""Downloading a checkpoint from the Hugging Face hub, without printing.

Each required file is requested by name, so an interrupted download is resumed and never passes for a
complete one. The client verifies a file's size before it enters the cache, and retries HTTP 429 after the
delay in the `RateLimit` header.
"""

import errno
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import lidframe

_WEIGHTS_FILE, _SHARD_INDEX_FILE = "model.safetensors", "model.safetensors.index.json"
_MIN_PROGRESS_BYTES, _PROGRESS_STEP_COUNT = 10**7, 5
_logger = logging.getLogger("lidframe.hub")


def download_checkpoint(
    model: str,
    revision: str | None,
    optional_files: Sequence[str] = (),
    check_config: Callable[[Path], object] = lambda directory: None,
) -> Path:
    """Return the snapshot directory of `model`. If it is already complete, no connection is opened.

    It holds config.json, any safetensors weights, and those of `optional_files` that the repository has.
    `check_config` may refuse the directory once it holds config.json, before the weights are downloaded.
    """
    from huggingface_hub import constants

    # The client reads this variable on import, which may have happened before lidframe set it.
    constants.HF_HUB_DISABLE_TELEMETRY |= os.environ.get("HF_HUB_DISABLE_TELEMETRY") == "1"
    try:
        with _redirect_client_log():
            if config := _fetch_file(model, revision, "config.json"):
                check_config(config.parent)
                for name in optional_files:
                    _fetch_file(model, config.parent.name, name)
                _fetch_weights(model, config.parent)
                return config.parent
    except lidframe.LidframeError:
        raise
    except Exception as error:  # the client also raises the exceptions of its HTTP library
        raise lidframe.LidframeError(_describe_failure(model, error)) from error
    raise lidframe.LidframeError(f"{model} has no config.json, so it isn't a transformers checkpoint.")


def _fetch_weights(model: str, snapshot: Path) -> None:
    if not (snapshot / _SHARD_INDEX_FILE).is_file() and _fetch_file(model, snapshot.name, _WEIGHTS_FILE):
        return
    if index := _fetch_file(model, snapshot.name, _SHARD_INDEX_FILE):
        for shard in sorted(set(json.loads(index.read_bytes())["weight_map"].values())):
            _fetch_file(model, snapshot.name, shard)


def _fetch_file(model: str, revision: str | None, name: str) -> Path | None:
    """Return the cached file, downloading it if necessary, or None if the repository has no such file."""
    import huggingface_hub as hub
    from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError

    if (cached := hub.try_to_load_from_cache(model, name, revision=revision)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    # Without a network this request fails at once, whereas a download retries for 23 seconds.
    with suppress(HfHubHTTPError):
        size = hub.get_hf_file_metadata(hub.hf_hub_url(model, name, revision=revision)).size or 0
        if name.endswith(".safetensors"):
            _logger.info("Downloading %s (%s, %s MB). This happens once.", model, name, f"{size / 1e6:,.0f}")
    try:
        return Path(hub.hf_hub_download(model, name, revision=revision, tqdm_class=_create_progress_class()))
    except RemoteEntryNotFoundError:
        return None


def _create_progress_class() -> type:
    from huggingface_hub.utils import tqdm

    class LoggedProgress(tqdm):
        """A hidden progress bar that logs each step of a large download."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs | {"disable": True})

        def update(self, n: float | None = 1) -> None:
            previous, self.n = self.n, self.n + (n or 0)  # type: ignore[has-type]
            step = (self.total or 0) // _PROGRESS_STEP_COUNT
            if (self.total or 0) >= _MIN_PROGRESS_BYTES and self.n // step > previous // step:
                _logger.info("Downloaded %.0f%%.", 100 * self.n / self.total)

    return LoggedProgress


@contextmanager
def _redirect_client_log() -> Iterator[None]:
    """The client writes its warnings, such as those about retries, to stderr. Log them at INFO instead."""
    handler = logging.Handler()
    handler.emit = lambda record: _logger.info("%s", record.getMessage())  # type: ignore[method-assign]
    from huggingface_hub.utils.logging import get_logger

    client_logger = get_logger()
    original = client_logger.handlers, client_logger.propagate
    client_logger.handlers, client_logger.propagate = [handler], False
    try:
        yield
    finally:
        client_logger.handlers, client_logger.propagate = original


def _describe_failure(model: str, error: BaseException) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__ or error
    status = getattr(getattr(error, "response", None), "status_code", None)
    match error:
        case errors.GatedRepoError():
            terms = f"https://huggingface.co/{model}"
            return f"{model} is gated. Accept its terms at {terms}, and run `hf auth login`."
        case errors.HFValidationError():
            return f"{model}: no such directory."
        case errors.RevisionNotFoundError():
            return f"the Hugging Face hub no longer has the required revision of {model}. Train again."
        case errors.EgressLimitError():
            return f"the Hugging Face hub refused to send {model}: {error.server_message}"
        case _ if status == 429:
            return (
                f"the Hugging Face hub's rate limit (HTTP 429) still blocks {model} after several retries. "
                "Try again in five minutes, or run `hf auth login` for a higher limit."
            )
        case _ if status in (401, 403, 404):
            return (
                f"{model!r} is not a directory, and the Hugging Face hub has no such model that you can "
                "access. Check the name; for a private model, run `hf auth login`."
            )
        case _ if status:
            return f"the Hugging Face hub answered HTTP {status} for {model}. Try again later."
        case OSError(errno=errno.ENOSPC | errno.EACCES | errno.EROFS):
            return f"{model} can't be saved ({error.strerror}). Set HF_HOME to another directory."
    return (
        f"{model} has to be downloaded once, and the Hugging Face hub can't be reached "
        f"({type(error).__name__}). Connect, or run `lidframe bundle whisper.lid` on a machine that can, "
        "and pass that file here with --model."
    )
