#!/usr/bin/env python3
"""Times some of the race's workloads on one thread and on two, and prints a Markdown table.

    benches/cores.py --verger target/release/verger

The exit status is 1 if the two gave different answers.
"""

import argparse
import statistics
import sys
from dataclasses import replace
from pathlib import Path

import race
from contestants import Verger
from figures import duration, figure, print_header, print_row

REPEATS = 5


def entries() -> dict[str, Verger]:
    known = {workload.name: workload.verger[0] for workload in race.workloads()}
    chains = replace(known["mh-mixture"], flags="--backend mh --chains 4 --warmup 3000 --samples 4000000", chains=1)
    return {"`sv`": known["sv"], "`office-21`": known["office-21"], "`mh-mixture`, 4 chains of a million": chains}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--verger", type=Path, metavar="PATH", required=True, help="the binary to time")
    binary = str(parser.parse_args().verger.resolve())
    print_header(("workload", "one thread", "two", "ratio", "answers"))
    agreements = []
    for name, entry in entries().items():
        pairs = [[replace(entry, binary=binary, threads=threads).run() for threads in (1, 2)] for _ in range(REPEATS)]
        one, two = (statistics.median(run.seconds for run in runs) for runs in zip(*pairs, strict=True))
        agreements.append(all(alone.chains == shared.chains for alone, shared in pairs))
        print_row([name, duration(one), duration(two), figure(one / two), "equal" if agreements[-1] else "differ"])
    return int(not all(agreements))


if __name__ == "__main__":
    sys.exit(main())
