"""The results of an experiment."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from lidframe import __version__
from lidframe.evaluation.bootstrap import compare_systems
from lidframe.evaluation.metrics import Trials

if TYPE_CHECKING:
    from lidframe.components.base import Chart
    from lidframe.pipeline import Pipeline


class PlannedStep(NamedTuple):
    """One step of a run: a description of its `work`, whether it is cached or will run, and `why` it will."""

    work: str
    status: Literal["cached", "to do"]
    why: str = ""


@dataclass
class Results:
    """`systems[SYSTEM][TEST]` holds the metrics, as in results.json; `trials[SYSTEM][TEST]`, the scores."""

    title: str
    trials: dict[str, dict[str, Trials]] = field(default_factory=dict, repr=False)
    caveats: list[str] = field(default_factory=list)
    #: The last system, fitted. None if the run stopped before it.
    model: Pipeline | None = None
    #: Each stage's component, inputs, options, fingerprint, and seconds (None if it was cached).
    stages: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    charts: dict[str, list[Chart]] = field(default_factory=dict, repr=False)
    #: The utterances that were left out of training or couldn't be scored: data, id, location and reason.
    skipped: list[tuple[str, str, str, str]] = field(default_factory=list, repr=False)
    #: From a dry run, which has nothing else: each step, and whether it is cached.
    plan: list[PlannedStep] = field(default_factory=list, repr=False)
    #: Each system's scores on the development data, if there are any. They were calibrated on those data.
    development: dict[str, Trials] = field(default_factory=dict, repr=False)
    #: What made them: the `command`, `versions` and `data`, and a run's `recipe`, `seed` and `plugins`.
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)
    systems: dict[str, dict[str, dict[str, Any]]] = field(init=False)

    def __post_init__(self) -> None:
        self.systems = {system: {} for system in self.trials}
        for test in self.tests:
            for system, result in compare_systems(self.get_trials(test)).items():
                self.systems[system][test] = result

    @property
    def tests(self) -> list[str]:
        """The names of the test sets."""
        return list(next(iter(self.trials.values()), {}))

    def get_trials(self, test: str) -> dict[str, Trials]:
        """Each system's scores on the test set called `test`."""
        return {system: tests[test] for system, tests in self.trials.items()}

    def as_json(self) -> str:
        """The text of results.json."""
        record = {
            "systems": self.systems,
            "caveats": self.caveats,
            "stages": self.stages,
            "provenance": self.provenance,
            "lidframe": __version__,
        }
        return json.dumps(record, indent=1, ensure_ascii=False, default=str) + "\n"
