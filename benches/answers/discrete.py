"""Checks of the workloads whose draws are all discrete."""

import csv
import itertools
import math
from collections.abc import Iterator

import numpy as np

from truths import Array, forward, normal, poisson
from wide_inputs import GRADES, REACH, network_nodes

from .chain import Chain, by_matrix, certain
from .compare import chances, equal, evidence, field, near, require, rounded
from .run import Run

BOOLEANS = "false", "true"
STICKY = np.array([[0.95, 0.05], [0.05, 0.95]])
AGEING = np.array([0.9 * np.eye(10), 0.09 * np.eye(10)[[*range(1, 10), 9]], 0.01 * np.eye(10)[[0] * 10]])
WEAR = AGEING.sum(0)
VIBRATION = 0.3 * np.arange(10) - 1


def stream(run: Run, label: str, values: tuple[str, ...] | range, truth: Array, log_evidence: Array) -> None:
    chances(label, run.series(label), values, truth)
    equal("the log evidence", field(run.series(label), "log_evidence"), log_evidence)


def regimes(ys: Array) -> Chain:
    return by_matrix(certain(0, 2), STICKY, normal(ys[:, None], [-1, 1], 1))


def last_regime(run: Run) -> None:
    states, log_evidence = regimes(run.columns()[0]).filter()
    chances("result", run.series("result"), BOOLEANS, states[-1])
    evidence(run.answer, log_evidence[-1])


def regimes_table(run: Run) -> None:
    rows = [row for row in csv.DictReader(run.output.splitlines()) if (row["label"], row["value"]) == (":high", "true")]
    equal(":high", [float(row["probability"]) for row in rows], regimes(run.columns()[0]).smooth()[0][:, 1])


def regimes_stream(run: Run) -> None:
    stream(run, ":high", BOOLEANS, *regimes(run.columns()[0]).filter())


def hosted(run: Run, log_evidence: float) -> None:
    equal("the log evidence", float(run.printed(r"Some\((.*)\)")[0]), log_evidence)


def host_filter(run: Run) -> None:
    hosted(run, regimes(np.sin(np.arange(run.size) / 10)).filter()[1][-1])


def host_dice(run: Run) -> None:
    hosted(run, math.log(normal(5, np.hypot(*np.indices((6, 6)) + 1), 1).mean()))


def wear_stream(run: Run) -> None:
    stream(run, ":grade", range(10), *by_matrix(certain(0, 10), WEAR, normal(run.columns().T, VIBRATION, 0.8)).filter())


def wear_path(run: Run) -> None:
    """The best run takes the likeliest draw that gives each step. Runs may tie, so their densities are compared."""
    logs = np.log(normal(run.columns().T, VIBRATION, 0.8))
    with np.errstate(divide="ignore"):
        best, steps = np.log(certain(0, 10)), np.log(AGEING.max(0))
    for log in logs:
        best = np.max(best[:, None] + steps, 0) + log
    path = field(run.series(":grade"), "mean").astype(int)
    equal("the number of steps", len(path), run.size)
    found = np.sum(steps[np.append(0, path[:-1]), path] + logs[np.arange(run.size), path])
    equal("the log density of the path", found, best.max())


def wear_simulated(run: Run) -> str:
    rows = list(csv.DictReader(run.output.splitlines()))
    equal("the number of rows", len(rows), run.size)
    grades, ys = np.array([int(row["grade"]) for row in rows]), np.array([float(row["y"]) for row in rows])
    counts = np.bincount(10 * grades[:-1] + grades[1:], minlength=100).reshape(10, 10)
    visits = counts.sum(1, keepdims=True)
    near("the share of a change of grade", counts / visits, WEAR, np.sqrt(WEAR * (1 - WEAR) / visits))
    stays = np.trace(counts) / visits.sum(), np.diag(WEAR) @ visits / visits.sum()
    near("the share of steps with no change", *stays, np.sqrt(np.diag(WEAR * (1 - WEAR)) @ visits) / visits.sum())
    near("the vibration", np.bincount(grades, ys) / np.bincount(grades), VIBRATION, 0.8 / np.sqrt(np.bincount(grades)))
    near("the noise", np.std(ys - VIBRATION[grades]), 0.8, 0.8 / math.sqrt(2 * run.size))
    return "recovers"


def walkers(run: Run) -> None:
    ys, inside = run.columns()[0], np.sum(np.indices([5] * 5) == 0, 0)

    def roll(state: Array, by: int) -> Array:
        return np.asarray(np.mean([np.roll(state, by, walker) for walker in range(5)], 0))

    states, log_evidence = Chain(
        np.asarray(inside == 5, float),
        lambda _, state: roll(state, 1),
        lambda _, ahead: roll(ahead, -1),
        lambda t: normal(ys[t], np.arange(6) - 1, 1)[inside],
        run.size,
    ).filter()
    stream(run, ":inside", range(6), states.reshape(run.size, -1) @ np.eye(6)[inside.ravel()], log_evidence)


def crowd(run: Run) -> None:
    readings = run.made_up("(for [reading readings, fired reading] (if fired 1 0))").reshape(-1, 3)
    firing = np.array([np.where(np.any(np.indices([12] * 4) == room, 0), 0.9, 0.05) for room in (0, 4, 8)])

    def wander(_: int, state: Array) -> Array:
        for person in range(4):
            state = 0.6 * state + 0.2 * (np.roll(state, 1, person) + np.roll(state, -1, person))
        return state

    def likelihood(t: int) -> Array:
        return np.asarray(np.where(readings[t].reshape(3, 1, 1, 1, 1), firing, 1 - firing).prod(0))

    states, log_evidence = Chain(np.full([12] * 4, 12.0**-4), wander, wander, likelihood, run.size).smooth()
    chances(":first", run.series(":first"), range(12), states.sum((2, 3, 4)))
    evidence(run.answer, log_evidence)


def queue(run: Run) -> None:
    lengths = range(151)
    stay = np.array([[math.comb(n, k) * 0.8**k * 0.2 ** (n - k) for k in lengths] for n in lengths])
    arrive = np.zeros((151, 151))
    for waiting, arrivals in itertools.product(lengths, range(60)):
        arrive[waiting, min(150, waiting + arrivals)] += poisson(arrivals, np.array(3.0))
    counts = [poisson(int(count), 0.1 + 0.3 * np.array(lengths)) for count in run.made_up("counts")]
    states, log_evidence = by_matrix(certain(10, 151), stay @ arrive, counts).smooth()
    chances(":waiting", run.series(":waiting"), lengths, states)
    evidence(run.answer, log_evidence)


def layers(run: Run) -> None:
    """A state is a whole layer."""
    nodes = np.array(list(itertools.product((0, 1), repeat=8)))
    on = np.array([[0.1, 0.4], [0.55, 0.85]])[nodes, np.roll(nodes, -1, 1)][:, None]
    step = np.where(nodes, on, 1 - on).prod(2)
    seen = [np.where(nodes[:, layer % 8] == (layer // 3 % 2 == 0), 0.8, 0.2) for layer in range(run.size)]
    states, log_evidence = by_matrix(certain(0, 256), step, seen).smooth()
    chances(":first", run.series(":first"), range(2), states @ np.eye(2)[nodes[:, 0]])
    evidence(run.answer, log_evidence)


def findings(run: Run) -> None:
    """A state is the grades of the last few nodes, among which are the next one's parents."""
    tables = []
    for node, (parents, rows) in enumerate(network_nodes(run.size)):
        tables.append(np.reshape(rows, [3 if other in parents else 1 for other in range(node - REACH, node)] + [3]))
    states, log_evidence = Chain(
        certain(0, 3**REACH).reshape([3] * REACH),
        lambda node, state: np.sum(state[..., None] * tables[node], 0),
        lambda node, ahead: np.sum(tables[node] * ahead, -1) * np.ones([3] * REACH),
        lambda node: certain(node % 3, 3) if node % 5 == 4 else np.ones(3),
        run.size,
    ).smooth()
    hidden, by_label = (
        [node for node in range(run.size) if node % 5 != 4],
        {one["label"]: one for one in run.answer["predictions"]},
    )
    equal("the number of nodes reported", len(by_label), len(hidden))
    truth = states.reshape(run.size, -1, 3).sum(1)[hidden]
    chances("a node", [by_label[f'"n{node}"'] for node in hidden], (f'"{grade}"' for grade in GRADES), truth)
    evidence(run.answer, log_evidence)


def porter(run: Run) -> None:
    """The rules of porter.pddl, written out. A world is the rooms of the porter and the boxes, with -1 for one held."""
    kinds, keenness = (":walk", ":lift", ":drop"), (3, 2, 1)
    worlds = [world for world in itertools.product(range(5), range(-1, 5), range(-1, 5)) if world[1:] != (-1, -1)]
    states = list(itertools.product(worlds, range(3), (1, 2, 3)))
    numbers: dict[object, int] = {state: number for number, state in enumerate(states)}

    def options(world: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], int]]:
        room = world[0]
        yield from (((there, *world[1:]), 0) for there in (room - 1, room + 1) if 0 <= there < 5)
        for box in 1, 2:
            if world[box] == -1:
                yield (*world[:box], room, *world[box + 1 :]), 2
            elif world[box] == room and -1 not in world:
                yield (*world[:box], -1, *world[box + 1 :]), 1

    def begin(world: tuple[int, ...]) -> Array:
        weights = np.zeros(len(states))
        for after, kind in options(world):
            weights[numbers[after, kind, 1]] = keenness[kind]
        return np.asarray(weights / weights.sum())

    step = np.array([begin(world) / (4 - age) for world, _, age in states])
    for number, (world, kind, age) in enumerate(states):
        if age < 3:
            step[number, numbers[world, kind, age + 1]] = 1 - 1 / (4 - age)
    seen = normal(run.columns().T, [world[0] / 2 - 1 for world, _, _ in states], 1)
    chain = by_matrix(begin((2, 0, 1)), step, seen)._replace(forth=lambda t, state: state @ step if t else state)
    smoothed, log_evidence = chain.smooth()
    chances(":doing", run.series(":doing"), kinds, smoothed @ np.eye(3)[[kind for _, kind, _ in states]])
    equal(
        ":delivered", field(run.series(":delivered"), "mean"), smoothed @ [state[0][1:] == (4, 4) for state in states]
    )
    evidence(run.answer, log_evidence)


def nested(run: Run) -> None:
    """A row for what is said, and a column for the number."""
    listener = np.triu(np.ones((20, 20)))
    for _ in range(run.size):
        listener /= listener.sum(1, keepdims=True)
        listener /= listener.sum(0)
    chances("result", run.series("result"), range(20), listener[5] / listener[5].sum())


def sixes(run: Run) -> None:
    """Both settle long before the small size, so this checks only where they settle."""
    lead = (2 / 3) ** run.size
    chances(":pair-off", run.series(":pair-off"), BOOLEANS, np.array([1 - lead, 1 + lead]) / 2)
    roll = np.mean([np.roll(np.eye(10), die, 1) for die in range(1, 7)], 0)
    chances(":last-digit", run.series(":last-digit"), range(10), np.linalg.matrix_power(roll, run.size)[0])


def tickets(run: Run) -> None:
    places = "door", "printer", "coffee-machine", "paper-stack"

    def text(ticket: int) -> str:
        people = (f"{{:at :{places[ticket // person % 4]}, :holding :nothing}}" for person in range(1, 22))
        return f"{{:people [{' '.join(people)}], :ticket {ticket}}}"

    chances("result", run.series("result"), map(text, range(run.size)), np.full(run.size, 1 / run.size))


def sides(run: Run) -> None:
    """The REPL prints an answer after each roll."""
    faces = np.arange(6, 20)
    joint = (6 / faces) ** np.arange(1, run.size + 1)[:, None] / len(faces)
    log_evidence = np.log(joint.sum(1)) - np.arange(1, run.size + 1) * math.log(6)
    rounded("the log evidence", run.printed(r"^log evidence (\S+)"), log_evidence)
    rounded("the mean", run.printed(r"^ *sides +(?:mean )?(\S+)"), joint @ faces / joint.sum(1))


def comparison(run: Run) -> None:
    """The rows give no errors of their own, but each says whether it disagrees with the reference."""
    step = np.array([[0.7, 0.25, 0.05], [0.3, 0.4, 0.3], [0.1, 0.4, 0.5]])
    days = (normal(pressure, [1022, 1013, 1002], 5) for pressure in run.made_up("(map :pressure days)"))
    log_evidence = forward(certain(0, 3), step, days)[1]
    evidence(run.answer["reference"], log_evidence)
    for row in run.answer["rows"]:
        require(not row["problem"], f"{row['backend']} has a problem: {row['problem']}")
        require(not row["disagreement"] or row["warnings"], f"{row['backend']} disagrees, and does not warn")
        if row["exact"]:
            evidence(row, log_evidence)
    require(run.answer["recommendation"]["backend"] == "marginal", "it does not recommend the exact backend")
