"""The whole plugin surface: four hooks, each returning {name in recipes: component class}."""

import pluggy

hookspec = pluggy.HookspecMarker("lidframe")
hookimpl = pluggy.HookimplMarker("lidframe")


@hookspec
def lidframe_frontends() -> dict[str, type] | None:
    """Components that turn audio into frames, tokens or one vector an utterance."""


@hookspec
def lidframe_transforms() -> dict[str, type] | None:
    """Components that turn vectors into vectors."""


@hookspec
def lidframe_compensations() -> dict[str, type] | None:
    """Components that remove channel, speaker or domain variability."""


@hookspec
def lidframe_backends() -> dict[str, type] | None:
    """Components that turn vectors into one score a language."""
