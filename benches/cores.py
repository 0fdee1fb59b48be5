#!/usr/bin/env python3
"""Times some of the race's workloads on one thread and on two, and prints a Markdown table.

    benches/cores.py --verger target/release/verger

The ceiling is what the machine gains from two runs side by side, on one thread each, which share nothing.
The exit status is 1 if the two gave different answers.
"""

import argparse
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import race
from contestants import Run, Verger
from figures import duration, figure, print_header, print_row

REPEATS = 9


def entries() -> dict[str, Verger]:
    known = {workload.name: workload.verger[0] for workload in race.workloads()}
    chains = replace(known["mh-mixture"], flags="--backend mh --chains 4 --warmup 3000 --samples 4000000", chains=1)
    return {"`sv`": known["sv"], "`office-21`": known["office-21"], "`mh-mixture`, 4 chains of a million": chains}


def side_by_side(entry: Verger) -> Run:
    """The slower of two runs at once."""
    with ThreadPoolExecutor(2) as pool:
        return max(pool.map(Verger.run, [entry, entry]), key=lambda run: run.seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--verger", type=Path, metavar="PATH", required=True, help="the binary to time")
    binary = str(parser.parse_args().verger.resolve())
    print_header(("workload", "one thread", "two", "ratio", "ceiling", "answers"))
    agreements = []
    for name, entry in entries().items():
        alone, shared = (replace(entry, binary=binary, threads=threads) for threads in (1, 2))
        rounds = [(alone.run(), shared.run(), side_by_side(alone)) for _ in range(REPEATS)]
        one, two, beside = (statistics.median(run.seconds for run in runs) for runs in zip(*rounds, strict=True))
        agreements.append(all(first.chains == second.chains for first, second, _ in rounds))
        ratios = [figure(one / two), figure(2 * one / beside)]
        print_row([name, duration(one), duration(two), *ratios, "equal" if agreements[-1] else "differ"])
    return int(not all(agreements))


if __name__ == "__main__":
    sys.exit(main())
