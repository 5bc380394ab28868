"""Synthetic music: random melodies on every General MIDI instrument, rendered by FluidSynth."""

import subprocess
import tempfile
from pathlib import Path

import mido
import numpy as np
from sources import iter_excerpts

SECONDS = 8
_TICKS_PER_SECOND, _DRUM_CHANNEL = 960, 9
#: Strings, choirs, brass, reeds, pipes and leads: the instruments most like a voice.
_VOCAL_PROGRAMS = [21, 22, 26, 29, 30, *range(40, 44), *range(52, 88), 109, 110, 111]


def render_music(soundfont: Path, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Render `count` pieces of one to four parts each."""
    events = [
        (index * SECONDS + time, message) for index in range(count) for time, message in _compose_piece(rng)
    ]
    events.sort(key=lambda event: event[0])
    ticks = np.diff([round(time * _TICKS_PER_SECOND) for time, _ in events], prepend=0).tolist()
    track = mido.MidiTrack(message.copy(time=tick) for tick, (_, message) in zip(ticks, events, strict=True))
    with tempfile.TemporaryDirectory() as directory:
        midi_path, wav_path = Path(directory, "tunes.mid"), Path(directory, "tunes.wav")
        mido.MidiFile(tracks=[track]).save(midi_path)
        command = [
            "fluidsynth",
            "-niq",
            "-R0",
            "-C0",
            "-r16000",
            "-Ofloat",
            "-F",
            wav_path,
            soundfont,
            midi_path,
        ]
        subprocess.run(command, check=True, capture_output=True)
        return list(iter_excerpts(wav_path, SECONDS, count))


def _compose_piece(rng: np.random.Generator) -> list[tuple[float, mido.Message]]:
    beat, key = rng.uniform(0.09, 0.3), rng.integers(12)
    scale = [note for note in range(24, 100) if (note - key) % 12 in (0, 2, 4, 5, 7, 9, 11)]
    channels = [0, *rng.permutation([1, 2, _DRUM_CHANNEL])[: rng.choice([0, 0, 1, 2, 3])].tolist()]
    return [event for channel in channels for event in _compose_part(channel, beat, scale, rng)]


def _compose_part(
    channel: int, beat: float, scale: list[int], rng: np.random.Generator
) -> list[tuple[float, mido.Message]]:
    events = []

    def add_event(time: float, kind: str, **values: float) -> None:
        values = {name: int(value) for name, value in values.items()}
        events.append((min(time, SECONDS - 0.01), mido.Message(kind, channel=channel, **values)))

    program = rng.choice(_VOCAL_PROGRAMS) if channel == 0 and rng.random() < 0.6 else rng.integers(120)
    add_event(0, "program_change", program=0 if channel == _DRUM_CHANNEL else program)
    add_event(0, "control_change", control=1, value=rng.choice([0, rng.integers(128)]))
    add_event(0, "pitchwheel", pitch=0)
    degree, legato, bend_probability = (
        rng.integers(9, 30),
        rng.uniform(0.4, 1.1),
        rng.choice([0, 0, 0.3, 0.8]),
    )
    chord, time = [0, 2, 4] if channel == 1 else [0], 0.0
    while time < SECONDS - 0.1:
        length = beat * rng.choice([1, 1, 1, 2, 2, 3, 4])
        degree = np.clip(degree + rng.integers(-3, 4), 5, 36)
        if rng.random() < 0.85:
            for step in chord:
                note = rng.integers(35, 82) if channel == _DRUM_CHANNEL else scale[degree + step]
                add_event(time, "note_on", note=note, velocity=rng.integers(60, 127) - 20 * (channel > 0))
                add_event(time + legato * length, "note_off", note=note)
        if rng.random() < bend_probability:
            depth = rng.uniform(-8000, 8000)
            for fraction in np.linspace(0, 1, 10):
                add_event(time + fraction * min(length, 0.2), "pitchwheel", pitch=depth * (1 - fraction))
        time += length
    return events
