"""Train the speech detector's base weights on mixtures of the pools that gather.py made."""

import argparse
from pathlib import Path

import numpy as np
import torch
from mixtures import Mixer
from optimisation import Network, train_network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True, help="the safetensors file to write")
    parser.add_argument("--batches", type=int, default=27_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    rng = np.random.default_rng(arguments.seed)
    train_network(
        Network(),
        Mixer(arguments.pools, rng).draw_example,
        rng,
        batch_count=arguments.batches,
        learning_rate=4e-3,
        use_bfloat16=True,
        output=arguments.output,
    )


if __name__ == "__main__":
    main()
