"""Checks of the workloads that cluster their data, by Gibbs samplers."""

import math
import random

import numpy as np

from .compare import Moments, moments, unless_warned
from .run import Run


def summary(chain: list[float]) -> Moments:
    """Leaves out the first fifth, and finds the error from ten batches."""
    kept = np.array(chain[len(chain) // 5 :])
    return Moments(kept.mean(), kept.std(), kept.reshape(10, -1).mean(1).std(ddof=1) / math.sqrt(10))


def occupied(run: Run) -> Moments:
    """The number of clusters, with their centres integrated out. A table is the count and the sum of its points."""
    points, rng = run.made_up("points").tolist(), random.Random(1)
    tables: list[list[float]] = []
    seats: dict[int, list[float]] = {}
    counts: list[float] = []

    def pull(y: float, count: float, total: float) -> float:
        variance = 1 / (count + 1 / 25)
        return (count or 1) * math.exp(-0.5 * (y - total * variance) ** 2 / (1 + variance)) / math.sqrt(1 + variance)

    for _ in range(600_000 // len(points)):
        for index, y in enumerate(points):
            if left := seats.get(index):
                left[:] = left[0] - 1, left[1] - y
            tables = [table for table in tables if table[0]] + [[0, 0]]
            seat = seats[index] = rng.choices(tables, [pull(y, *table) for table in tables])[0]
            seat[:] = seat[0] + 1, seat[1] + y
        counts.append(sum(table[0] > 0 for table in tables))
    return summary(counts)


def restaurant(run: Run) -> None:
    moments("the number of clusters", run.series("result"), occupied(run))


def restaurant_chain(run: Run) -> str | None:
    return unless_warned(run.answer, lambda: restaurant(run))


def topics(run: Run) -> str | None:
    words, rng = run.made_up("documents").astype(int), np.random.default_rng(1)
    documents = np.arange(len(words)) // 20
    topic, chain = rng.integers(3, size=len(words)), []
    for _ in range(1000):
        uses = rng.gamma(0.5 + np.bincount(3 * words + topic, minlength=90).reshape(30, 3))
        shares = rng.gamma(1 + np.bincount(3 * documents + topic, minlength=3 * run.size).reshape(-1, 3))
        uses /= uses.sum(0)
        ladder = np.cumsum(uses[words] * shares[documents], 1)
        topic = np.sum(ladder < rng.random((len(words), 1)) * ladder[:, -1:], 1)
        chain.append(uses[0].sum())
    return unless_warned(run.answer, lambda: moments(":first-word", run.series(":first-word"), summary(chain)))
