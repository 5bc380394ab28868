"""The fingerprint that names a served model in `/status`, the metrics and the log."""

import warnings
from typing import Any

from lidframe.engine.graph import Graph
from lidframe.engine.option_files import embed_option_files
from lidframe.errors import LidframeError, LidframeWarning
from lidframe.storage.archive import compute_digest


def fingerprint_model(graph: Graph) -> str:
    """A hash of what a model file would hold, so it survives saving, and doesn't depend on any path."""
    stages = []
    for stage in graph:
        with warnings.catch_warnings(action="ignore", category=LidframeWarning):  # those are about saving
            options, files = embed_option_files(stage.component.get_saved_options(), bundle=False)
        values = sorted((options | stage.component.get_state()).items())
        digests = {name: _hash_value(value) for name, value in values}
        stages.append([stage.name, type(stage.component).__name__, list(stage.inputs), digests, files])
    return compute_digest(stages, graph.diarization.as_dict())[:12]


def _hash_value(value: Any) -> str:
    """A model that can't be saved can still be served. Its opaque values count by their type."""
    try:
        return compute_digest(value)
    except LidframeError:
        return type(value).__name__
