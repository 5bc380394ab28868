"""The results of a sweep."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from lidframe.experiment.sweep_statistics import Row, Setting


@dataclass(frozen=True)
class Choice:
    """The best of a sweep's settings on the development data."""

    #: Its value for each varied STAGE.OPTION.
    options: dict[str, Any]
    #: The shell command that trains it.
    command: str
    #: Each setting's figures on the development data, best first, with its change from the best.
    ranking: list[Row]


@dataclass(eq=False, repr=False)
class SweepResults(list[Row]):
    """A list of the rows of sweep.tsv, with the sweep's other results as attributes."""

    metric: str
    #: The setting that the others are compared with: the chosen one, or else the first.
    reference: Setting
    #: The rows of runs.tsv.
    runs: list[Row]
    #: The rows of comparisons.tsv: every pair of settings, for each number of ways, test and system.
    comparisons: list[Row]
    #: None without development data, or with only one setting.
    choice: Choice | None
    caveats: list[str]
    provenance: dict[str, Any]

    def as_json(self) -> str:
        """The text of sweep.json."""
        record = {
            "metric": self.metric,
            "choice": self.choice and asdict(self.choice),
            "caveats": self.caveats,
            "provenance": self.provenance,
        }
        return json.dumps(record, indent=1, ensure_ascii=False, default=str) + "\n"
