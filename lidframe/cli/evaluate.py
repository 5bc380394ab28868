"""The `evaluate` command."""

from pathlib import Path
from typing import Annotated

import typer

from lidframe.errors import LidframeError

_MAX_RECORDINGS_SHOWN = 20
_MAX_NAME_BYTES = 200


def evaluate(
    systems: Annotated[
        list[Path],
        typer.Argument(
            metavar="SYSTEM...",
            help="A table of log-likelihoods or from `identify`, an experiment directory, or a .rttm file.",
        ),
    ],
    key: Annotated[Path, typer.Argument(help="Any corpus, a table of ids and languages, or a .rttm file.")],
    exp: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the report goes; by default, exp/evaluate/SYSTEM."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    collar: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="For timelines: skip this much, centred on each true boundary."),
    ] = None,
    embed_audio: Annotated[
        bool, typer.Option("--embed-audio", help="Put the worst errors' audio inside the report.")
    ] = False,
) -> None:
    """Measure or compare systems from any tool, or measure the error of timelines."""
    if any(path.suffix.lower() == ".rttm" for path in (*systems, key)):
        if len(systems) > 1:
            raise LidframeError("timelines are evaluated one at a time. Name one .rttm file, then the key.")
        if exp or embed_audio:
            raise LidframeError("timelines get no report, so leave out --exp and --embed-audio.")
        _report_timelines(systems[0], key, collar or 0.0, as_json)
    elif collar is not None:
        raise LidframeError("--collar is for timelines, whose files end in .rttm.")
    else:
        _report_scores(systems, key, exp, embed_audio, as_json)


def _report_scores(
    systems: list[Path], key: Path, exp: Path | None, embed_audio: bool, as_json: bool
) -> None:
    from lidframe.cli.console import print_warning
    from lidframe.cli.results import print_differences, print_results
    from lidframe.cli.terminal import print_json, print_to_stderr
    from lidframe.identification.evaluate import evaluate_scores, name_systems

    name = "-vs-".join(name_systems(systems)).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    exp = exp or Path("exp", "evaluate", name)
    results = evaluate_scores(systems, key, exp=exp, embed_audio=embed_audio)
    for caveat in results.caveats:
        print_warning(caveat)
    if as_json:
        print_json(results.as_json().rstrip())
    else:
        print_results(results)
        if len(systems) > 1:
            print()
            print_differences(results)
    print_to_stderr(f"Report: {exp / 'report.html'}")


def _report_timelines(hypothesis: Path, reference: Path, collar: float, as_json: bool) -> None:
    import json

    from lidframe.cli.console import print_table, print_warning
    from lidframe.cli.terminal import print_json
    from lidframe.evaluation.timelines import evaluate_timelines

    result = evaluate_timelines(hypothesis, reference, collar=collar)
    for caveat in result["caveats"]:
        print_warning(caveat)
    if as_json:
        print_json(json.dumps(result, indent=1, ensure_ascii=False))
        return
    worst_recordings = sorted(result["recordings"].items(), key=lambda item: -item[1]["error"])[
        :_MAX_RECORDINGS_SHOWN
    ]
    rows = (
        [
            name,
            f"{errors['error']:.1%}",
            *(f"{errors[component]:.1f}" for component in ("confusion", "missed", "false_alarm", "speech")),
        ]
        for name, errors in [*worst_recordings, (f"all {len(result['recordings'])}", result)]
    )
    print_table(["recording", "error", "wrong language s", "missed s", "false speech s", "speech s"], rows, 1)
