"""The check of the noisy office, whose states are too many for oracle.py, by a particle filter with the same rules."""

import math

import numpy as np

from oracle import JOBS, MATS, ROOT, SOURCES, USERS, WEIGHTS, Reading, exits, load
from truths import Array

from .compare import chances, evidence
from .run import Run

PLACES = (*MATS, "outside")
HANDS = ("nothing", "coffee", *USERS)
ACTIONS = list(WEIGHTS)
EXITS = np.array([[there in exits(here) for there in PLACES] for here in PLACES])
MAT_BITS = np.array([1 << mat for mat in range(len(MATS))] + [0])
SUPPLY = np.array([HANDS.index(SOURCES.get(place, "nothing")) for place in PLACES])
USER = np.array([PLACES.index(USERS[hand]) if hand in USERS else -1 for hand in HANDS])
PAPER, BREW = 1 << HANDS.index("paper"), 1 << HANDS.index("water") | 1 << HANDS.index("ground-coffee")
REPEATS = 12


def population(agents: int, readings: list[Reading], noise: float, size: int, seed: int) -> tuple[Array, float]:
    """The smoothed chances of the actions, and the log evidence. Particles choose in the light of the next reading."""
    rng, everyone = np.random.default_rng(seed), np.arange(size)
    places, hands = np.full((size, agents), PLACES.index("outside")), np.zeros((size, agents), int)
    stocked, jobs, jammed = np.zeros(size, int), np.full(size, len(JOBS)), np.ones(size, bool)
    history, log_evidence = np.zeros((size, 0), np.int8), 0.0
    for reading in readings:
        wrong = np.bitwise_count(np.arange(1 << len(MATS)) ^ sum(1 << MATS.index(mat) for mat in reading))
        likelihood = noise**wrong * (1 - noise) ** (len(MATS) - wrong)
        bits, idle = MAT_BITS[places], hands == 0
        others = np.column_stack([np.bitwise_or.reduce(np.delete(bits, one, 1), 1) for one in range(agents)])
        chores = {
            "take": idle & (SUPPLY[places] > 0),
            "refill": (USER[hands] == places) & (stocked[:, None] >> hands & 1 == 0),
            "repair": idle & (places == PLACES.index("printer")) & jammed[:, None],
            "make-coffee": idle & (places == PLACES.index("coffee-machine")) & (stocked & BREW == BREW)[:, None],
            "print": (jobs * (~jammed & (stocked & PAPER > 0)))[:, None],
            "jam": ~jammed[:, None],
        }
        # An option is an action, its agent, and the place to which it leads.
        options = [(ACTIONS.index("move"), one, there) for one in range(agents) for there in range(len(PLACES))]
        options += [(ACTIONS.index(name), one, 0) for name, able in chores.items() for one in range(able.shape[1])]
        moves = WEIGHTS["move"] * EXITS[places].reshape(size, -1)
        stays = np.hstack([WEIGHTS[name] * able for name, able in chores.items()])
        moved = moves * likelihood[others[:, :, None] | MAT_BITS].reshape(size, -1)
        joint = np.hstack([moved, stays * likelihood[others[:, :1] | bits[:, :1]]])
        ladder = np.cumsum(joint / (moves.sum(1) + stays.sum(1))[:, None])
        log_evidence += math.log(ladder[-1] / size)
        parent, option = np.divmod(
            np.searchsorted(ladder, (everyone + rng.random(size)) / size * ladder[-1]), len(options)
        )

        action, agent, there = np.array(options)[option].T
        places, hands, stocked, jobs, jammed = (
            places[parent],
            hands[parent],
            stocked[parent],
            jobs[parent],
            jammed[parent],
        )
        did = {name: action == index for index, name in enumerate(ACTIONS)}
        place, hand = places[everyone, agent], hands[everyone, agent]
        places[everyone, agent] = np.where(did["move"], there, place)
        changes = [did["take"], did["refill"], did["make-coffee"]]
        hands[everyone, agent] = np.select(changes, [SUPPLY[place], 0, HANDS.index("coffee")], hand)
        stocked |= did["refill"] << hand
        jobs -= did["print"]
        jammed = jammed & ~did["repair"] | did["jam"]
        history = np.column_stack([history[parent], action.astype(np.int8)])
    return np.array([np.bincount(step, minlength=len(ACTIONS)) / size for step in history.T]), log_evidence


def actions(run: Run) -> None:
    readings = load(ROOT / "programs" / "data" / "office-8.csv")
    shares, logs = map(np.array, zip(*(population(8, readings, 0.05, 10_000, seed) for seed in range(REPEATS))))
    errors = shares.std(0, ddof=1).max(1) / math.sqrt(REPEATS)
    chances(":action", run.series(":action"), (f":{name}" for name in ACTIONS), shares.mean(0), errors)
    evidence(run.answer, np.logaddexp.reduce(logs) - math.log(REPEATS), logs.std(ddof=1) / math.sqrt(REPEATS))
