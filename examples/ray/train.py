"""Fits a linear model on a Ray cluster. Each node computes a gradient, and the driver saves."""

import argparse
import os
import signal
from pathlib import Path

import numpy as np
import ray

STATE = Path("outputs/state.npz")
SAVE_EVERY = 100


@ray.remote
def gradient(weights: np.ndarray, step: int) -> tuple[np.ndarray, int]:
    rank = int(os.environ["SKYPILOT_NODE_RANK"])
    inputs = np.random.default_rng([step, rank]).normal(size=(50_000, len(weights)))
    errors = inputs @ (weights - np.arange(len(weights)))
    return inputs.T @ errors / len(inputs), rank


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--nodes", type=int, default=2)
    options = parser.parse_args()

    ray.init()
    signals = []
    # After ray.init(), which sets a handler of its own.
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))

    weights, step = np.zeros(16), 0
    if STATE.exists():
        with np.load(STATE) as state:
            weights, step = state["weights"], int(state["step"])
    print(f"starting after step {step}")

    STATE.parent.mkdir(exist_ok=True)
    tasks = [gradient.options(resources={f"rank-{rank}": 1}) for rank in range(options.nodes)]
    stopping = False
    while step < options.steps and not stopping:
        gradients, ranks = zip(*ray.get([t.remote(weights, step) for t in tasks]), strict=True)
        weights, step = weights - 0.01 * np.mean(gradients, axis=0), step + 1
        stopping = bool(signals)
        if stopping or step % SAVE_EVERY == 0 or step == options.steps:
            np.savez(STATE, weights=weights, step=step)
            print(f"saved step {step}, computed on ranks {ranks}")
    print(f"stopped after step {step}")


if __name__ == "__main__":
    main()
