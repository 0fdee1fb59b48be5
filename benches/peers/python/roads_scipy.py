"""../roads.ppl by sparse solves: `roads_scipy.py make|fit|guess FOLDER SIDE GOALS`.

With M for exp of the utility of each road, G = (I - M)⁻¹ sums over all paths, and exp V(b) = G(b, d) / G(d, d) for the
goal d. So one LU factorisation serves every goal.
"""

import json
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

Vector = NDArray[np.float64]

TASK, FOLDER, SIDE, GOALS = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
SIZE, TRIPS, REACH, CANDIDATES, BLOCK = SIDE * SIDE, 2000, 25, 15, 50
KINDS = {"motorway": 0.1, "avenue": -0.1, "lane": -0.4}
HAZARDS = {"toll": -0.8, "signal": -0.4, "tunnel": -0.3, "slope": -0.5, "bumps": -0.3, "school": -0.2, "tram": -0.2}
TRUTH = {"length": -1.6, **KINDS, **HAZARDS, "gravel": -0.6}

rng = random.Random(1)
streets = [(a, b) for a in range(SIZE) for b in (a + 1, a + SIDE) if b < SIZE and (b % SIDE or b == a + SIDE)]


def street() -> list[float]:
    kind = int(4 * rng.random())
    marks = [kind == own for own in range(3)] + [rng.random() < 0.15 for _ in range(8)]
    return [round(0.9 + 0.6 * rng.random(), 2), *marks]


FEATURES = np.array([street() for _ in streets] * 2)
FROM, TO = np.array(streets + [(b, a) for a, b in streets]).T


def factorised(weights: Vector) -> tuple[Vector, Any]:
    worths = np.exp(FEATURES @ weights)
    matrix = sparse.identity(SIZE) - sparse.csr_matrix((worths, (FROM, TO)), (SIZE, SIZE))
    return worths, splu(matrix.tocsc(), permc_spec="MMD_AT_PLUS_A")


def sums_to(factors: Any, goals: NDArray[np.int64]) -> Vector:
    units = np.zeros((SIZE, len(goals)), order="F")
    units[goals, range(len(goals))] = 1
    return np.ascontiguousarray(factors.solve(units))


def make() -> None:
    worths, factors = factorised(np.array(list(TRUTH.values())))
    leaving: list[list[int]] = [[] for _ in range(SIZE)]
    for road, junction in enumerate(FROM):
        leaving[junction].append(road)
    trips = []
    for goal in rng.sample(range(SIZE), GOALS):
        sums = sums_to(factors, np.array([goal]))[:, 0]
        for _ in range(TRIPS // GOALS):
            trip = [goal]
            while trip == [goal]:
                x, y = (min(SIDE - 1, max(0, own + rng.randint(-REACH, REACH))) for own in divmod(goal, SIDE))
                trip = [x * SIDE + y]
            while trip[-1] != goal:
                roads = leaving[trip[-1]]
                trip.append(int(TO[rng.choices(roads, worths[roads] * sums[TO[roads]])[0]]))
            trips.append(trip)
    header = ",".join(["from", "to", *TRUTH])
    np.savetxt(FOLDER / "edges.csv", np.c_[FROM, TO, FEATURES], "%.7g", ",", header=header, comments="")
    steps = [(number, a, b, trip[-1]) for number, trip in enumerate(trips) for a, b in zip(trip, trip[1:])]
    np.savetxt(FOLDER / "trips.csv", steps, "%d", ",", header="episode,seen,action,goal", comments="")
    (FOLDER / "trips.json").write_text(json.dumps(trips))
    (FOLDER / "some-trips.json").write_text(json.dumps(trips[: CANDIDATES * TRIPS // GOALS]))
    (FOLDER / "truth.json").write_text(json.dumps(TRUTH))


def fit(trips: list[list[int]]) -> None:
    road_of = {ends: road for road, ends in enumerate(zip(FROM.tolist(), TO.tolist()))}
    shown = FEATURES[[road_of[ends] for trip in trips for ends in zip(trip, trip[1:])]].sum(0)
    starts = np.array([trip[0] for trip in trips])
    goals, own_goals = np.unique([trip[-1] for trip in trips], return_inverse=True)

    def loss(weights: Vector) -> tuple[float, Vector]:
        worths, factors = factorised(weights)
        value, flows = -shown @ weights, np.zeros(len(FROM))
        for first in range(0, GOALS, BLOCK):
            ahead = sums_to(factors, goals[first : first + BLOCK])
            chosen = own_goals // BLOCK == first // BLOCK
            columns, sources = own_goals[chosen] - first, np.zeros(ahead.shape, order="F")
            for ends, sign in ((starts[chosen], 1), (goals[own_goals[chosen]], -1)):
                if (ahead[ends, columns] <= 0).any():
                    return 1e3, np.ones(len(weights))
                value += sign * np.log(ahead[ends, columns]).sum()
                np.add.at(sources, (ends, columns), sign / ahead[ends, columns])
            flows += np.einsum("ij,ij->i", np.ascontiguousarray(factors.solve(sources, "T"))[FROM], ahead[TO])
        return float(value) / (10 * TRIPS), ((worths * flows) @ FEATURES - shown) / (10 * TRIPS)

    def weights() -> dict[str, float]:
        # The bounds keep the search from where the sums diverge.
        start, bounds = [-2.0] + [0.0] * 11, [(None, -1.45)] + [(None, 0.2)] * 11
        found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
        return {f":{name}": weight for name, weight in zip(TRUTH, found.x)}

    bench.report(weights)


def share_guessed(trips: list[list[int]]) -> dict[str, float]:
    goals = np.unique([trip[-1] for trip in trips])
    sums = sums_to(factorised(np.array(list(TRUTH.values())))[1], goals)

    def guess(path: list[int]) -> int:
        return int(goals[np.argmax(sums[path[-1]] / sums[path[0]] * ~np.isin(goals, path[:-1]))])

    return {":share": float(np.mean([guess(trip[: len(trip) // 2]) == trip[-1] for trip in trips]))}


if TASK == "make":
    make()
elif TASK == "fit":
    fit(json.loads((FOLDER / "trips.json").read_text()))
else:
    some = json.loads((FOLDER / "some-trips.json").read_text())
    bench.report(lambda: share_guessed(some), repeats=3)
