"""The output of a dry run: which steps are cached, which will run, and why."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from lidframe.errors import format_list
from lidframe.experiment.results import PlannedStep
from lidframe.training.plan import Fit, Score, Step
from lidframe.training.training import Training


def describe_plan(training: Training, redo: frozenset[str], directory: Path | None) -> list[PlannedStep]:
    """Steps that only lead to cached ones are left out."""
    executor, changes = training.executor, _find_option_changes(training, directory)

    def explain_step(step: Step) -> str:
        stages = [stage.name for stage in training.graph.get_ancestors(step.stage)]
        if step.stage in redo:
            return "--stage asks for it"
        if relevant_changes := [change for name in stages for change in changes.get(name, [])]:
            return format_list(relevant_changes, 3)
        if refitted := [
            other.stage for other in step.dependencies if isinstance(other, Fit) and other in executor.pending
        ]:
            return f"it follows the new {format_list(dict.fromkeys(refitted), 3)}"
        return "the cache has nothing for these data, options and code"

    def describe_step(step: Step) -> str:
        is_for_calibration = isinstance(step, Score) and step in training.plan.held_out[step.stage]
        return f"{step}, for calibration" if is_for_calibration else str(step)

    return [
        PlannedStep(describe_step(step), "cached")
        if step in executor.results
        else PlannedStep(describe_step(step), "to do", explain_step(step))
        for step in training.plan.steps
        if step in executor.results or step in executor.pending
    ]


def _find_option_changes(training: Training, directory: Path | None) -> dict[str, list[str]]:
    """How each stage's options differ from those of the last run in `directory`."""
    previous: dict[str, Any] = {}
    with suppress(OSError, ValueError, LookupError, TypeError):
        recorded = json.loads((directory / "results.json").read_bytes())["stages"] if directory else {}
        previous = {
            name: dict(recorded[name]["options"]) for name in training.graph.names if name in recorded
        }
    current = {
        stage.name: json.loads(json.dumps(stage.component.get_params(), default=str))
        for stage in training.graph
    }
    return {
        name: [
            f"{name}.{option} was {json.dumps(old)} and is {json.dumps(current[name].get(option))}"
            for option, old in options.items()
            if old != current[name].get(option) and option != "random_state"
        ]
        for name, options in previous.items()
    }
