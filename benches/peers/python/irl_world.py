"""The world of ../irl.ppl as arrays, and the fit that its peers share."""

import re
from collections.abc import Callable
from pathlib import Path

import bench
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

Vector = NDArray[np.float64]

SIZE, HORIZON, SLIP, L2 = 32, 100, 0.2, 0.01
MOVES = {"north": (0, 1), "south": (0, -1), "east": (1, 0), "west": (-1, 0)}
NAMES = ["mud", "grass", "road", "wall", "distance"]

x, y = np.divmod(np.arange(SIZE * SIZE), SIZE)
# FEATURES[cell, name]; TARGET[move, cell]; CHANCE[chosen move, actual move]
FEATURES = np.stack(
    [
        (7 * x + 13 * y + x * y) % 5 == 0,
        (x // 4 + y // 4) % 2 == 0,
        (x % 8 == 3) | (y % 8 == 3),
        (np.minimum(x, y) == 0) | (np.maximum(x, y) == SIZE - 1),
        (abs(x - 24) + abs(y - 20)) / 32,
    ],
    axis=1,
).astype(float)
TARGET = np.stack([np.clip(x + dx, 0, SIZE - 1) * SIZE + np.clip(y + dy, 0, SIZE - 1) for dx, dy in MOVES.values()])
CHANCE = (1 - SLIP) * np.eye(4) + SLIP / 4


def demonstrations() -> tuple[Vector, Vector]:
    """How many episodes start in each cell, and their total feature counts."""
    text = (Path(__file__).parent.parent / "irl.ppl").read_text()
    steps = re.findall(r"\[\[(\d+) (\d+)\] :\w+\]", text)
    cells = np.array([int(a) * SIZE + int(b) for a, b in steps]).reshape(-1, HORIZON)
    return np.bincount(cells[:, 0], minlength=SIZE * SIZE).astype(float), FEATURES[cells].sum((0, 1))


def report(solve: Callable[[Vector, Vector], tuple[float, Vector]]) -> None:
    """`solve(weights, starts)` gives the starts' total soft value and expected feature counts."""
    starts, shown = demonstrations()
    zero = np.zeros(len(NAMES))

    def dual(weights: Vector) -> tuple[float, Vector]:
        value, expected = solve(weights, starts)
        loss = float(value) - weights @ shown + L2 / 2 * weights @ weights
        return float(loss), np.asarray(expected) - shown + L2 * weights

    def fit() -> dict[str, float]:
        found = minimize(dual, zero, jac=True, method="L-BFGS-B", options={"ftol": 0, "gtol": 1e-4})
        return {f":{name}": weight for name, weight in zip(NAMES, found.x)}

    dual(zero)  # compiles it, for JAX
    bench.report(fit, repeats=3)
