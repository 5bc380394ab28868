"""A phone head with random weights, for the frames of a random checkpoint."""

import numpy as np

from lidframe_plugins import Whisper
from lidframe_plugins.frontends.phonotactics.ipa import write_head

PHONES = ["a", "ə", "i", "y", "m", "l", "s", "tʃ", "θ", "k", "h"]


def write_random_head(directory, whisper_directory):
    """Its phones mean nothing, but they depend on the audio. Returns its path, as text."""
    rng, columns = np.random.default_rng(0), Whisper(model=str(whisper_directory)).column_names("frames")
    shapes = {"input": (16, len(columns)), "blocks.0": (16, 48), "output": (1 + len(PHONES), 16)}
    weights = {f"{name}.weight": rng.normal(size=shape) for name, shape in shapes.items()}
    weights |= {f"{name}.bias": np.zeros(shape[0]) for name, shape in shapes.items()}
    write_head(directory / "head.safetensors", weights, PHONES, columns, "a random checkpoint")
    return str(directory / "head.safetensors")
