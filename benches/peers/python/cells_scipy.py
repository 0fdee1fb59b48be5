"""../cells.ppl by soft policy iteration and L-BFGS, with no standard errors: `cells_scipy.py make|fit FOLDER`."""

import random
import sys
from pathlib import Path
from typing import Any

import bench
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import minimize
from scipy.sparse.linalg import splu
from scipy.special import logsumexp

Vector = NDArray[np.float64]

TASK, WALKS = sys.argv[1], Path(sys.argv[2]) / "walks.csv"
SIDE, STEPS, SLIP, DISCOUNT, L2 = 40, 30, 0.1, 0.95, 0.1
CELLS = SIDE * SIDE
MOVES = {":north": (0, 1), ":south": (0, -1), ":east": (1, 0), ":west": (-1, 0)}

x, y = np.divmod(np.arange(CELLS), SIDE)
TARGETS = [np.clip(x + dx, 0, SIDE - 1) * SIDE + np.clip(y + dy, 0, SIDE - 1) for dx, dy in MOVES.values()]
sure = [sparse.csr_matrix((np.ones(CELLS), (np.arange(CELLS), to)), (CELLS, CELLS)) for to in TARGETS]
AHEAD = DISCOUNT * sparse.vstack([(1 - SLIP) * move + SLIP / 4 * sum(sure) for move in sure]).tocsr()


def solve(weights: Vector, values: Vector) -> tuple[Vector, Any]:
    """Brings `values` to their fixed point, and gives the log policy, by move and cell, and its chain in factors."""
    while True:
        q = weights + (AHEAD @ values).reshape(4, CELLS)
        backed_up = logsumexp(q, axis=0)
        chain = sparse.hstack([sparse.diags(shares) for shares in np.exp(q - backed_up)]) @ AHEAD
        factors = splu((sparse.identity(CELLS) - chain).tocsc(), permc_spec="MMD_AT_PLUS_A")
        if abs(backed_up - values).max() < 1e-7:
            return q - backed_up, factors
        values += factors.solve(backed_up - values)


def make() -> None:
    rng = random.Random(1)
    policy = np.exp(solve(np.array([rng.gauss(0, 0.5) for _ in range(CELLS)]), np.zeros(CELLS))[0])
    rows = ["episode,seen,action"]
    for walk in range(CELLS):
        cell = rng.randrange(CELLS)
        for _ in range(STEPS):
            move = rng.choices(range(4), policy[:, cell].tolist())[0]
            rows.append(f"{walk},{cell},{list(MOVES)[move]}")
            cell = TARGETS[rng.randrange(4) if rng.random() < SLIP else move][cell]
    WALKS.write_text("\n".join(rows) + "\n")


def fit() -> None:
    counts, values = np.zeros((4, CELLS)), np.zeros(CELLS)
    for _, cell, move in (row.split(",") for row in WALKS.read_text().split()[1:]):
        counts[list(MOVES).index(move), int(cell)] += 1

    def loss(weights: Vector) -> tuple[float, Vector]:
        log_policy, factors = solve(weights, values)
        surprises = AHEAD.T @ (counts - counts.sum(0) * np.exp(log_policy)).ravel()
        return L2 / 2 * weights @ weights - (counts * log_policy).sum(), L2 * weights - factors.solve(surprises, "T")

    def weights() -> dict[str, float]:
        found = minimize(loss, np.zeros(CELLS), jac=True, method="L-BFGS-B", options={"ftol": 1e-11})
        return {str(cell): weight for cell, weight in enumerate(found.x)}

    bench.report(weights)


if TASK == "make":
    make()
else:
    fit()
