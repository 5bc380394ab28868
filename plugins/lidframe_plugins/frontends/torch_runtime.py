"""Applying lidframe's runtime settings to torch."""

from typing import Any

import lidframe


def limit_threads() -> None:
    """torch's default thread count ignores a container's CPU quota."""
    import torch

    threads = lidframe.settings().threads
    torch.set_num_threads(threads or min(torch.get_num_threads(), lidframe.get_cpu_count()))


def resolve_device(device: str) -> Any:
    import torch

    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise lidframe.LidframeError(f"the device {device!r} can't be used: {error}") from None
