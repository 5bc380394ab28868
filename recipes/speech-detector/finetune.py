"""Fine-tune the base weights of train.py for whispered, distant, noisy and narrow-band speech."""

import argparse
from pathlib import Path

import numpy as np
from adverse_mixtures import CONDITION_WEIGHTS, ORDINARY, AdverseMixer
from mixtures import IGNORE
from optimisation import Network, train_network
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from lidframe_plugins.frontends.vad.network import compute_log_odds

#: The result is this mix of the tuned and the base weights, which keeps more of what the base had learnt.
TUNED_FRACTION = 0.8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", type=Path, required=True)
    parser.add_argument("--base", type=Path, required=True, help="the output of train.py")
    parser.add_argument("--output", type=Path, required=True, help="the safetensors file to write")
    parser.add_argument("--batches", type=int, default=3500)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    mixer, network = AdverseMixer(arguments.pools, rng), Network()
    base = {name: matrix.astype(np.float32) for name, matrix in load_file(arguments.base).items()}
    network.load_folded(base)

    def draw_example() -> tuple[np.ndarray, np.ndarray]:
        condition = mixer.draw_category(CONDITION_WEIGHTS)
        features, labels = mixer.draw_in_condition(condition)
        if condition == ORDINARY and (labels == IGNORE).any():
            # The base network labels the edges of speech, so that ordinary clips keep their boundaries.
            labels = np.where(labels == IGNORE, expit(compute_log_odds(features, base)), labels)
        return features, labels

    train_network(
        network,
        draw_example,
        rng,
        batch_count=arguments.batches,
        learning_rate=8e-4,
        use_bfloat16=False,
        output=arguments.output,
    )
    blended = {
        name: np.float16((1 - TUNED_FRACTION) * base[name] + TUNED_FRACTION * np.float32(tuned))
        for name, tuned in load_file(arguments.output).items()
    }
    save_file(blended, arguments.output)


if __name__ == "__main__":
    main()
