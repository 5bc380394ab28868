"""Speed of each command, through the command line and through Python."""

from collections.abc import Iterator

import kaldi
import numpy as np
from timing import Timing, run_cli, run_python, time_best, time_once
from workload import RATE, Workload

import lidframe


def time_startup(workload: Workload) -> Iterator[Timing]:
    if workload.large:
        return
    yield Timing("import lidframe", "", time_best(run_python, "-c", "import lidframe"))
    yield Timing("lidframe --help", "", time_best(run_cli, "--help"))
    path = workload.directory / "model.lid"
    model = lidframe.Pipeline.from_recipe("gsv-svm").fit(workload.write_corpus("train", 60, 10))
    model.save(path)
    cold_seconds = min(
        time_best(run_cli, "identify", "--model", path, workload.directory / "0.wav") for _ in range(3)
    )
    import_seconds = min(time_best(run_python, "-c", "import sklearn.svm") for _ in range(3))
    yield Timing("identify, cold, command", "10 s", cold_seconds, "import sklearn.svm", import_seconds)
    yield Timing("identify, warm, Python", "10 s", time_best(model.identify, workload.directory / "0.wav"))


def time_workflow(workload: Workload) -> Iterator[Timing]:
    count, directory = workload.select_size(200, 1000), workload.directory
    size, exp = f"{count} x 5 s", directory / "exp"
    train, test = (
        workload.write_corpus("train", count, 5),
        workload.write_corpus("test", count, 5, first=count),
    )
    peer: dict[str, float] = {}
    if kaldi.INSTALLED:
        for step, table, script in (("train", train, kaldi.TRAIN), ("identify", test, kaldi.SCORE)):
            kaldi.write_corpus(table)
            peer[step] = time_best(kaldi.run_script, script, directory)
        peer["run"] = peer["train"] + peer["identify"]

    def iter_timings(step: str, seconds_by_interface: dict[str, float], note: str = "") -> Iterator[Timing]:
        peer_seconds = peer.get(step.split()[0])
        for interface, seconds in seconds_by_interface.items():
            yield Timing(
                f"{step}, {interface}",
                size,
                seconds,
                "Kaldi's i-vectors" if peer_seconds else "",
                peer_seconds,
                note,
            )

    lidframe.run("quickstart")  # warm-up
    for recipe in ("ivector", "gsv-svm"):
        run = "run", recipe, "--train", train, "--test", test, "--exp", exp / recipe, "--jobs", 1
        yield from iter_timings(f"run {recipe}", {"command": time_once(run_cli, *run)})
    runs = []
    seconds = time_once(lambda: runs.append(lidframe.run("gsv-svm", train, test, exp=directory / "python")))
    (results,), model = runs, runs[0].model
    overhead = 1 - sum(stage["seconds"] or 0 for stage in results.stages.values()) / seconds
    yield from iter_timings(
        "run gsv-svm", {"Python": seconds}, f"{overhead:.0%} outside the stages and reading"
    )
    rerun = time_best(lidframe.run, "gsv-svm", train, test, exp=directory / "python")
    yield from iter_timings("rerun", {"command": time_best(run_cli, *run), "Python": rerun})

    identify = "identify", "--model", directory / "python" / "model.lid", "--jobs", 1
    corpus = lidframe.Corpus.read(test)
    batch = time_best(lambda: list(model.identify_many(corpus)))
    yield from iter_timings("identify", {"command": time_best(run_cli, *identify, test)})
    yield from iter_timings("identify", {"Python": batch}, f"{count * 5 / batch:.0f} times real time")
    check = time_best(lidframe.check, corpus)
    yield from iter_timings(
        "check", {"command": time_best(run_cli, "check", test, "--jobs", 1), "Python": check}
    )
    trials, scores = results.trials["svm"]["test"], directory / "python" / "scores" / "svm" / "test.tsv"
    evaluate = time_best(
        lidframe.evaluate, trials.scores, [utterance.language for utterance in corpus], trials.languages
    )
    yield from iter_timings(
        "evaluate and report", {"command": time_best(run_cli, "evaluate", scores, test, "--exp", exp)}
    )
    yield from iter_timings("evaluate", {"Python": evaluate})
    yield from iter_timings(
        "evaluate and report", {"Python": time_best(lidframe.evaluate_scores, scores, test, exp=exp)}
    )

    size, long_recording = f"{count} s", workload.write_corpus("long", 1, count).with_name("0.wav")
    yield from iter_timings(
        "timeline",
        {
            "command": time_best(run_cli, *identify, "--timeline", long_recording),
            "Python": time_best(model.timeline, long_recording),
        },
    )
    chunks, stream = np.split(workload.generate_speech(count), count * 50), model.stream(RATE)
    yield from iter_timings("stream", {"Python": time_once(lambda: [stream.feed(chunk) for chunk in chunks])})
