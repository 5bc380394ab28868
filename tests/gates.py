"""A tone model that a test can pause and observe through files, in any process."""

import os
import time
from pathlib import Path

from tones import RATE, CheapPitch, EnergyVad, PitchBackend

import lidframe

#: The duration of a clip selects what happens to it. Others pass.
PAUSE_SECONDS, ERROR_SECONDS, CRASH_SECONDS = 0.5, 0.6, 0.7


class GatedPitch(CheapPitch):
    directory: str = ""

    def transform_one(self, x):
        seconds = round(len(x) / RATE, 2)
        if seconds == PAUSE_SECONDS:
            with Path(self.directory, "paused").open("a", encoding="ascii") as file:
                print(os.getpid(), file=file)
            for _ in range(3000):
                time.sleep(0.11)  # a worker process polls for cancellation every 0.1 s
                if Path(self.directory, "resume").exists():
                    break
        if seconds == ERROR_SECONDS:
            raise lidframe.LidframeError("this clip is refused.")
        if seconds == CRASH_SECONDS:
            os._exit(1)
        return super().transform_one(x)


class RecordingBackend(PitchBackend):
    directory: str = ""

    def language_scores(self, X):
        with Path(self.directory, "scored").open("a", encoding="ascii") as file:
            print(len(X), file=file)
        return super().language_scores(X)


class Gate:
    def __init__(self, directory):
        self._directory = directory
        stages = [
            EnergyVad(),
            GatedPitch(directory=str(directory)),
            RecordingBackend(directory=str(directory)),
        ]
        self.model = lidframe.Pipeline(stages, plugins=[EnergyVad, GatedPitch, RecordingBackend])

    def reset(self):
        for file in self._directory.iterdir():
            file.unlink()

    def resume(self):
        (self._directory / "resume").touch()

    def read_paused_process_ids(self):
        return self._read_integers("paused")

    def read_scored_batch_sizes(self):
        return self._read_integers("scored")

    def _read_integers(self, name):
        path = self._directory / name
        return [int(text) for text in path.read_text("ascii").split()] if path.exists() else []
