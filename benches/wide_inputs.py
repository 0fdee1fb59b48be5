"""The lines of the files that the wide benchmark gives to its workloads."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import NamedTuple

GRADES = ("low", "middle", "high")
REACH = 4  # how far back a node's parents may be


def table_rows(size: int) -> Iterator[str]:
    rng = random.Random(1)
    yield "y"
    yield from (f"{rng.gauss(math.sin(row / 10), 1):.3f}" for row in range(size))


def repl_forms(size: int) -> Iterator[str]:
    yield "(assume sides (sample (uniform-discrete 6 20)))"
    for roll in range(size):
        yield f"(observe (uniform-discrete 0 sides) {roll % 6})"
        yield "(predict sides)"


def line_rows(size: int) -> Iterator[str]:
    rng = random.Random(1)
    yield "x,y"
    for _ in range(size):
        x = rng.gauss(0, 1)
        yield f"{x:.3f},{rng.gauss(1 + 2 * x, 0.7):.3f}"


def distance_rows(size: int) -> Iterator[str]:
    rng = random.Random(1)
    yield "station,distance"
    for station in itertools.islice(itertools.cycle((-4, 0, 4, 8)), size):
        yield f"{station},{rng.gauss(math.hypot(3 - station, 4), 1):.3f}"


class Node(NamedTuple):
    parents: list[int]
    rows: list[list[float]]  # the last parent's grade changes fastest


def network_nodes(size: int) -> Iterator[Node]:
    rng = random.Random(1)
    for node in range(size):
        parents = sorted(rng.sample(range(max(0, node - REACH), node), min(node, 2)))
        cuts = (sorted(rng.sample(range(1, 100), 2)) for _ in range(len(GRADES) ** len(parents)))
        yield Node(parents, [[low / 100, (high - low) / 100, (100 - high) / 100] for low, high in cuts])


def bif_lines(size: int) -> Iterator[str]:
    yield "network band { }"
    for node in range(size):
        yield f"variable n{node} {{ type discrete [ {len(GRADES)} ] {{ {', '.join(GRADES)} }}; }}"
    for node, (parents, rows) in enumerate(network_nodes(size)):
        given = " | " + ", ".join(f"n{parent}" for parent in parents) if parents else ""
        yield f"probability ( n{node}{given} ) {{"
        for grades, row in zip(itertools.product(GRADES, repeat=len(parents)), rows):
            head = f"({', '.join(grades)})" if parents else "table"
            yield f"  {head} {', '.join(map(str, row))};"
        yield "}"
