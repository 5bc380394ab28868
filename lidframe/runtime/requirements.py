"""Preconditions that a component checks before it starts a computation."""

from importlib.util import find_spec

from lidframe.errors import LidframeError
from lidframe.runtime.resources import get_total_memory

_USABLE_MEMORY_FRACTION = 0.7


def require_extra(extra: str, *modules: str) -> None:
    """Raise an error that says to install lidframe's `extra`, unless `modules` can all be imported."""
    for module in modules:
        if find_spec(module) is None:
            raise LidframeError(
                f"this needs {module}, which isn't installed. Install the extra lidframe[{extra}]: "
                f'in lidframe\'s source directory, run pip install ".[{extra}]"'
            )


def fits_in_memory(n_bytes: float) -> bool:
    """Return whether `n_bytes` fit in the total memory, not the free memory, so that runs are repeatable."""
    return bool(n_bytes <= _USABLE_MEMORY_FRACTION * get_total_memory())


def require_memory(n_bytes: float, purpose: str, remedy: str) -> None:
    """Raise an error that names the `purpose` and the `remedy`, unless `n_bytes` fit in memory."""
    if not fits_in_memory(n_bytes):
        raise LidframeError(
            f"{purpose} needs {n_bytes / 1e9:,.1f} GB of memory, and this process is limited to "
            f"{get_total_memory() / 1e9:.1f} GB. {remedy}"
        )
