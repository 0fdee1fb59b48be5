"""../distances.ppl on ../data/saturday.pddl, grounded by hand: a search forwards over words of bits, and one back."""

from collections import defaultdict
from itertools import permutations

import bench

ROOMS = ["hall", "cellar", "yard", "bedroom", "study"]
GARMENTS = ["shirt", "towel", "sock", "scarf"]
BOOKS = ["atlas", "diary", "novel", "manual", "primer", "album"]
# What each action on a thing needs, adds and deletes. A name that ends in a dash is a fact about that thing.
LIFTING = ("hall idle lying-", "carrying-", "idle lying-")
LAUNDRY = [
    LIFTING,
    ("cellar carrying- soiled-", "wet-", "soiled-"),
    ("yard carrying- wet-", "idle pegged-", "carrying-"),
    ("yard idle pegged-", "dry- carrying-", "idle pegged- wet-"),
    ("bedroom carrying- dry-", "idle tidy-", "carrying-"),
]
SHELVING = [LIFTING, ("study carrying-", "idle tidy-", "carrying-")]

bits: defaultdict[str, int] = defaultdict(lambda: 1 << len(bits))


def word(facts: str, thing: str = "") -> int:
    return sum(bits[fact + thing if fact.endswith("-") else fact] for fact in facts.split())


RULES = [(room, (room, other, room)) for room, other in permutations(ROOMS, 2)]
RULES += [
    (thing, rule) for things, rules in ((GARMENTS, LAUNDRY), (BOOKS, SHELVING)) for thing in things for rule in rules
]
ACTIONS = [(word(needs, thing), word(adds, thing), ~word(deletes, thing)) for thing, (needs, adds, deletes) in RULES]
START = (
    word("study idle") + sum(word("lying-", x) for x in GARMENTS + BOOKS) + sum(word("soiled-", x) for x in GARMENTS)
)
GOAL = sum(word("tidy-", thing) for thing in GARMENTS + BOOKS)


def search() -> dict[str, float]:
    sources: dict[int, list[int]] = {START: []}
    waiting = [START]
    for state in waiting:
        for needs, adds, keeps in ACTIONS:
            if state & needs == needs:
                after = state & keeps | adds
                if after not in sources:
                    sources[after] = []
                    waiting.append(after)
                sources[after].append(state)
    waiting = [state for state in sources if state & GOAL == GOAL]
    distances = dict.fromkeys(waiting, 0)
    for state in waiting:
        for source in sources[state]:
            if source not in distances:
                distances[source] = distances[state] + 1
                waiting.append(source)
    return {":distance": distances[START]}


if __name__ == "__main__":
    bench.report(search)
