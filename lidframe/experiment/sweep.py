"""One recipe over options, seeds and subsets of languages, summarised in one table."""

import itertools
import math
import os
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lidframe.cache.store import DiskStore
from lidframe.components.registry import Registry
from lidframe.corpus.leakage import find_leakage
from lidframe.engine.recipe import Recipe
from lidframe.errors import LidframeError, build_unknown_name_error, format_list
from lidframe.evaluation.bootstrap import compute_half_sample_metrics
from lidframe.evaluation.metrics import compute_metrics
from lidframe.experiment.data import Data, Splits
from lidframe.experiment.joining import join_clips
from lidframe.experiment.provenance import format_command
from lidframe.experiment.results import Results
from lidframe.experiment.run import run
from lidframe.experiment.sweep_results import Choice, SweepResults
from lidframe.experiment.sweep_statistics import (
    Outcome,
    Row,
    Setting,
    compare_settings,
    rank_settings,
    summarise_outcomes,
)
from lidframe.experiment.sweep_tables import METRICS, write_tables
from lidframe.runtime.progress import Progress


class _Collector:
    """Reduces each run to its outcomes, so that no model stays in memory."""

    def __init__(self, metric: str, excluded_dev_ids: set[str]) -> None:
        self._metric, self._excluded_dev_ids = metric, excluded_dev_ids
        self._test_speakers: dict[object, int] = {}
        self._dev_speakers: dict[object, int] = {}
        self.runs: list[Row] = []
        self.test_outcomes: list[Outcome] = []
        self.dev_outcomes: list[Outcome] = []
        self.caveats: list[str] = []
        self.provenances: dict[Setting, list[dict[str, Any]]] = {}

    def add_run(self, results: Results, setting: Setting, languages: list[str], seed: int) -> None:
        self.caveats += results.caveats
        self.provenances.setdefault(setting, []).append(results.provenance)
        for test, system in itertools.product(results.tests, results.systems):
            metrics, condition = results.systems[system][test], {"ways": len(languages), "test": test}
            half_samples = compute_half_sample_metrics(
                results.trials[system][test].in_set, self._test_speakers
            )
            self.test_outcomes.append(Outcome(setting, condition, system, metrics, half_samples))
            self.runs.append(
                {
                    **dict(setting),
                    **condition,
                    "system": system,
                    "languages": ",".join(languages),
                    "seed": seed,
                }
                | {name: metrics[name] for name in METRICS}
                | {"p": metrics.get("differences", {}).get(self._metric, {}).get("p")}
            )
        for system, all_trials in results.development.items() if setting else ():
            trials = all_trials.take(
                np.array([u.id not in self._excluded_dev_ids for u in all_trials.corpus])
            )
            if len(trials.corpus):
                half_samples = compute_half_sample_metrics(trials, self._dev_speakers)
                self.dev_outcomes.append(Outcome(setting, {}, system, compute_metrics(trials), half_samples))

    def merge_provenances(self, reference: Setting) -> dict[str, Any]:
        """The recipe of `reference`, and the versions, plugins and data of all the runs."""
        records = [record for group in self.provenances.values() for record in group]
        return {
            "recipe": self.provenances[reference][0]["recipe"],
            "seeds": list(dict.fromkeys(record["seed"] for record in records)),
            "versions": records[-1]["versions"],
            "plugins": {name: entry for record in records for name, entry in record["plugins"].items()},
            "data": list(
                {tuple(data.values()): data for record in records for data in record["data"]}.values()
            ),
        }


def sweep(
    recipe: str | os.PathLike[str],
    train: Data | None = None,
    test: Data | Sequence[Data] = (),
    *,
    exp: str | os.PathLike[str],
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: Sequence[int] = (0,),
    ways: Sequence[int] = (),
    subsets: int = 10,
    metric: str = "error",
    join: Sequence[float] = (),
    **settings: Any,
) -> SweepResults:
    """Run a recipe under every combination of options, seeds and languages, on one cache.

    Args:
        recipe: A TOML file, or the name of a built-in recipe.
        train: The training data; by default, the recipe's own.
        test: One test set or several; without any, some speakers are held out.
        exp: The directory for sweep.html, sweep.tex, sweep.json and the tables.
        vary: The values to try for each "STAGE.OPTION".
        seeds: Seeds to average over.
        ways: Numbers of languages to draw. By default, all are used.
        subsets: The maximum number of sets of languages to draw for each of `ways`.
        metric: "error", "eer", "cavg", "cprimary" or "cllr".
        join: Test on trials of these lengths in seconds, made by joining each language's test clips.
        **settings: Passed to `run`. With `dev`, the best setting is chosen on those data.

    Returns:
        The rows of sweep.tsv: for each condition and system, the metric's mean over `runs`, its `deviation`
        and its 95% interval (`low`, `high`); and the `change` from the recipe's first system, with its
        interval (`change_low`, `change_high`) and `p`. The list also has the attributes `comparisons`, of
        the settings with each other, and `choice`, with the best setting's `options` and `command`.
    """
    if metric not in METRICS:
        raise build_unknown_name_error("metric", metric, list(METRICS))
    directory, vary, parsed_recipe = Path(exp), vary or {}, Recipe.read(recipe)
    if not isinstance(plugins := settings.get("plugins", ()), Registry):
        settings["plugins"] = plugins = list(plugins)
    settings["cache"] = settings.get("cache") or directory / "cache"
    keywords = {"train": train, "test": test, **settings}  # as given, for the commands
    read_options = {name: settings.pop(name, False) for name in ("allow_commands", "transcripts")}
    splits = Splits.read(parsed_recipe, train, settings.pop("dev", None), test, **read_options)
    settings["plugins"] = Registry.from_plugins(plugins)
    progress = settings.get("progress") or Progress()
    fixed_options = settings.pop("options", None) or {}
    grid = _build_grid(vary, fixed_options)
    for options in grid.values():
        parsed_recipe.with_options(options).build(settings["plugins"])
    candidates = settings.pop("languages", None) or splits.train.languages
    language_sets = [
        subset for size in ways or [len(candidates)] for subset in draw_subsets(candidates, size, subsets)
    ]
    plan = list(itertools.product(grid, language_sets, seeds))
    if not plan:
        raise LidframeError("there is nothing to run: give a seed, and a value for each option to vary.")

    shared_ids = set(_find_shared_dev_ids(splits)) if len(grid) > 1 else set()
    tests, collector = splits.tests, _Collector(metric, shared_ids)
    if shared_ids:
        collector.caveats.append(
            f"{len(shared_ids)} development utterance(s) are also test data, so no setting is chosen on them."
        )
    if join:
        if not tests:
            raise LidframeError("joining clips into trials needs test data. Pass --test DATA.")
        collector.caveats += splits.describe_test_leakage()  # joined audio would match no training recording
        store = DiskStore(Path(settings["cache"]))
        tests = [join_clips(corpus, seconds, store) for corpus in tests for seconds in join]
    for caveat in collector.caveats:
        progress.caveat(caveat)
    for setting, languages, seed in progress.track(plan, len(plan), "sweep"):
        arguments = {"dev": splits.dev, "options": grid[setting], "languages": languages, "seed": seed}
        collector.add_run(run(recipe, splits.train, tests, **arguments, **settings), setting, languages, seed)

    reference, choice = next(iter(grid)), None
    if len(grid) > 1 and collector.dev_outcomes:
        ranking = rank_settings(collector.dev_outcomes, metric)
        reference = next(iter(ranking))
        changes = {"options": grid[reference], "seed": seeds[0], "exp": directory / "best"}
        command = format_command("run", [recipe], keywords | changes)
        choice = Choice({name: grid[reference][name] for name in vary}, command, list(ranking.values()))
    keywords |= {"vary": vary, "seeds": seeds, "ways": ways, "subsets": subsets if ways else None}
    command = format_command("sweep", [recipe], keywords | {"metric": metric, "join": join, "exp": exp})
    results = SweepResults(
        metric,
        reference,
        collector.runs,
        compare_settings(collector.test_outcomes, metric, reference),
        choice,
        list(dict.fromkeys(collector.caveats)),
        {"command": command, **collector.merge_provenances(reference)},
    )
    results += summarise_outcomes(collector.test_outcomes, metric)
    write_tables(directory, Path(recipe).stem, results)
    return results


def draw_subsets(languages: Sequence[str], size: int, max_count: int) -> list[list[str]]:
    """All the subsets if there are at most `max_count`; otherwise a fixed random choice of them."""
    if not 2 <= size <= len(languages) or max_count < 1:
        raise LidframeError(f"can't draw {max_count} set(s) of {size} from {len(languages)} languages.")
    if math.comb(len(languages), size) <= max_count:
        return [list(subset) for subset in itertools.combinations(languages, size)]
    rng, drawn = random.Random(0), set[tuple[str, ...]]()
    while len(drawn) < max_count:
        drawn.add(tuple(sorted(rng.sample(list(languages), size))))
    return [list(subset) for subset in sorted(drawn)]


def _build_grid(
    vary: Mapping[str, Sequence[Any]], fixed_options: Mapping[str, Any]
) -> dict[Setting, dict[str, Any]]:
    """All the options of each setting."""
    if conflicts := sorted(fixed_options.keys() & vary.keys()):
        raise LidframeError(f"{format_list(conflicts)} is in both --set and --vary. Remove it from one.")
    for name, values in vary.items():
        if len(set(map(str, values))) < len(values):
            raise LidframeError(f"--vary {name} has a value more than once. Give each only once.")
    combinations = (dict(zip(vary, values, strict=True)) for values in itertools.product(*vary.values()))
    return {
        tuple((name, str(value)) for name, value in options.items()): {**fixed_options, **options}
        for options in combinations
    }


def _find_shared_dev_ids(splits: Splits) -> Iterator[str]:
    """The development utterances whose speech is also in a test set."""
    for leakage in (find_leakage(test, splits.dev) for test in splits.tests if splits.dev):
        yield from (utterance.id for _, utterance in [*leakage.duplicates, *leakage.overlaps])
