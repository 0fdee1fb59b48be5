#!/usr/bin/env python3
"""Times learning and planning at their real size against the Python that a researcher would write.

    benches/decisions.py --verger target/release/verger                    everything
    benches/decisions.py --verger target/release/verger --only distances   some workloads

docs/performance.md explains the workloads. The exit status is 1 if a contestant failed, or if the two disagree.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from contestants import PEERS, PIP_PACKAGES, Answers, Failure, Python, execute, installed, python_with
from figures import duration, figure, print_header, print_row

Timed = tuple[float, Answers]  # CPU seconds, and the answer


def made(script: str, *sizes: int) -> Path:
    """The folder of the data that a peer's script makes."""
    python = python_with(PIP_PACKAGES)
    path = PEERS / "python" / f"{script}.py"
    return installed(script, (path.read_text(), sizes), lambda folder: execute(python, path, "make", folder, *sizes))


def peer(script: str, *words: object) -> Timed:
    run = Python(script, script, 1, words).run()
    return run.cpu, run.chains[0]


def learnt(verger: Path, *words: object) -> Timed:
    done = execute(verger, "learn", *words, "--threads", 1, "--format", "json")
    return done.cpu, json.loads(done.output)["weights"]


def routes(verger: Path, side: int, goals: int) -> tuple[Timed, Timed]:
    folder = made("roads_scipy", side, goals)
    files = "--data", f"edges={folder / 'edges.csv'}", "--episodes", folder / "trips.csv"
    return learnt(verger, PEERS / "roads.ppl", *files, "--goal", "goal"), peer(
        "roads_scipy", "fit", folder, side, goals
    )


def destination(verger: Path) -> tuple[Timed, Timed]:
    """The REPL first explores the agent, for a policy that looks no step ahead, and only then is timed."""
    folder = made("roads_scipy", 142, 200)
    words = [str(verger), "repl", str(PEERS / "roads.ppl"), "--threads=1", f"--data=edges={folder / 'edges.csv'}"]
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as repl:

        def ask(forms: str) -> tuple[float, str]:
            """The value of the last form, which is a string, with the CPU seconds so far."""
            assert repl.stdin and repl.stdout
            print(forms, file=repl.stdin, flush=True)
            value = next((line for line in repl.stdout if line.startswith(('"', "error"))), "no answer")
            if not value.startswith('"'):
                raise Failure(value.strip())
            threads = Path(f"/proc/{repl.pid}/task").glob("*/schedstat")
            return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9, json.loads(value)

        start, _ = ask(
            f"""(def trips (read-data "{folder / "some-trips.json"}"))
                (def weights (read-data "{folder / "truth.json"}"))
                (str (soft-value (soft-policy agent weights {{:goal 0, :discount 0}})))"""
        )
        end, share = ask("(str (double (share-guessed trips weights)))")
    return (end - start, {":share": float(share)}), peer("roads_scipy", "guess", folder, 142, 200)


def cells(verger: Path) -> tuple[Timed, Timed]:
    folder = made("cells_scipy")
    ours = learnt(verger, PEERS / "cells.ppl", "--episodes", folder / "walks.csv", "--discount", 0.95, "--l2", 0.1)
    return ours, peer("cells_scipy", "fit", folder)


def distances(verger: Path) -> tuple[Timed, Timed]:
    files = f"--data=domain={PEERS / 'data' / 'chores.pddl'}", f"--data=problem={PEERS / 'data' / 'saturday.pddl'}"
    done = execute(verger, "eval", "--file", PEERS / "distances.ppl", *files, "--threads", 1)
    label, distance = done.output.strip("{}\n").split()
    return (done.cpu, {label: float(distance)}), peer("distances_python")


WORKLOADS: dict[str, Callable[[Path], tuple[Timed, Timed]]] = {
    "routes-200": lambda verger: routes(verger, 142, 200),
    "routes-1": lambda verger: routes(verger, 142, 1),
    "routes-large": lambda verger: routes(verger, 449, 1),
    "destination": destination,
    "cell-weights": cells,
    "distances": distances,
}
GREATEST_DIFFERENCE = 0.01


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--verger", type=Path, metavar="PATH", required=True, help="the binary to time")
    parser.add_argument("--only", action="append", choices=WORKLOADS, metavar="NAME", help=", ".join(WORKLOADS))
    options = parser.parse_args()

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    print_header(("workload", "Verger", "Python", "ratio", "greatest difference"))
    has_failed = False
    for name in options.only or WORKLOADS:
        try:
            (ours, found), (theirs, expected) = WORKLOADS[name](options.verger.resolve())
            difference = max(abs(found[label] - number) for label, number in expected.items())
            print_row([f"`{name}`", duration(ours), duration(theirs), figure(theirs / ours), f"{difference:.1g}"])
            has_failed |= not difference <= GREATEST_DIFFERENCE
        except Failure as failure:
            print_row([f"`{name}`", "", "", "", str(failure)])
            has_failed = True
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
