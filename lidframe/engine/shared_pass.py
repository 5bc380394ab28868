"""One pass over a window, from which backends score any of its intervals."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lidframe.components.base import get_sample_rate, overrides_method
from lidframe.engine.forward import ForwardPass, drop_empty_rows
from lidframe.engine.graph import Graph, Stage, add_stage_context, get_stage_name
from lidframe.engine.rows import Rows


def find_interval_stages(graph: Graph, backends: Sequence[str]) -> list[Stage]:
    """The first stage with `encode_intervals` on each path to `backends`. None unless every path has one."""
    stages, pending = {}, list(backends)
    while pending:
        if (name := get_stage_name(pending.pop())) not in graph:  # the source
            return []
        stage = graph[name]
        if overrides_method(
            stage.component, "encode_intervals", "transform_named", "transform", "transform_one"
        ):
            stages[name] = stage
        else:
            pending += stage.inputs
    # An earlier stage's tokens or posteriors would have no regular timing.
    earlier = graph.get_ancestors(*(name for stage in stages.values() for name in stage.inputs))
    is_aligned = all(stage.component.gives in ("audio", "frames") for stage in earlier)
    return list(stages.values()) if is_aligned else []


class SharedPass:
    """Runs the stages before `interval_stages` on one window, and those after them on each interval."""

    def __init__(self, forward: ForwardPass, interval_stages: list[Stage], inputs: dict[str, Rows]) -> None:
        self._forward = forward
        #: Each stage, its input, and what its `encode_intervals` returned if that has a row.
        self._encoded: list[tuple[Stage, Rows, Any]] = []
        outputs = forward.run(inputs, [stage.inputs[0] for stage in interval_stages])
        for stage in interval_stages:
            rows = outputs[stage.inputs[0]].resample_audio(get_sample_rate(stage.component))
            with add_stage_context(stage.name):
                self._encoded.append(
                    (stage, rows, stage.component.encode_intervals(rows.values[0]) if len(rows) else None)
                )

    def score_intervals(self, fractions: np.ndarray, backends: Collection[str]) -> dict[str, Rows]:
        """Each backend's rows for (n, 2) `fractions` of the window. An interval's index is its utterance."""
        graph = self._forward.graph
        shared = [output for stage, *_ in self._encoded for output in stage.outputs]
        required = {
            name for stage in graph.get_ancestors(*backends, available=shared) for name in stage.inputs
        }
        inputs: dict[str, Rows] = {}
        for stage, window, transform_intervals in self._encoded:
            names = {output: name for output, name in stage.outputs.items() if output in required}
            if not (len(window) and names):
                inputs |= dict.fromkeys(names, window)
                continue
            length = len(window.values[0])
            starts = (fractions[:, 0] * length).astype(int)
            intervals = np.column_stack(
                [starts, np.maximum((fractions[:, 1] * length).astype(int), starts + 1)]
            )
            with self._forward.enter_stage(stage):
                values = transform_intervals(intervals, list(names.values()))
            ids = window.ids.repeat(len(fractions))
            ids["utterance"] = range(len(ids))
            rows = Rows(ids, window.seconds * np.diff(fractions).ravel(), [], window.rate)
            for output, name in names.items():
                inputs[output] = drop_empty_rows(
                    replace(rows, values=list(values[name])), graph.get_output_kind(output)
                )
        return self._forward.run(inputs, backends)
