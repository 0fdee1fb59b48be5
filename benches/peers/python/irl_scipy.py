"""../irl.ppl in sparse matrices, with arcs laid out move by move so that each softmax runs over contiguous rows."""

import numpy as np
from irl_world import CHANCE, FEATURES, HORIZON, TARGET, Vector, report
from scipy import sparse

CELLS = len(FEATURES)
sure = [sparse.csr_matrix((np.ones(CELLS), (np.arange(CELLS), to)), (CELLS, CELLS)) for to in TARGET]
FORWARD = sparse.vstack([sum(p * move for p, move in zip(row, sure)) for row in CHANCE]).tocsr()
BACKWARD = FORWARD.T.tocsr()


def solve(weights: Vector, starts: Vector) -> tuple[float, Vector]:
    reward, value, policy = FEATURES @ weights, np.zeros(CELLS), np.empty((HORIZON, 4, CELLS))
    for step in reversed(range(HORIZON)):
        q = (FORWARD @ value).reshape(4, CELLS)
        best = q.max(0)
        odds = np.exp(q - best, out=policy[step])
        total = odds.sum(0)
        odds /= total
        value = reward + best + np.log(total)
    mass, visits = starts, np.zeros(CELLS)
    for step in range(HORIZON):
        visits += mass
        mass = BACKWARD @ (policy[step] * mass).ravel()
    return float(starts @ value), visits @ FEATURES


if __name__ == "__main__":
    report(solve)
