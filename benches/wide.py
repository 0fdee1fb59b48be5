#!/usr/bin/env python3
"""Times everyday workloads at two sizes, through each way in, and prints a Markdown table.

    benches/wide.py --verger target/release/verger                everything
    benches/wide.py --verger target/release/verger --only crowd   some workloads

docs/performance.md explains the columns. The exit status is 1 if a workload failed or ran out of time.
"""

from __future__ import annotations

import argparse
import math
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from figures import duration, figure, print_header, print_row

ROOT = Path(__file__).resolve().parent.parent
HOST = "wide_host"


def table_rows(size: int) -> Iterator[str]:
    rng = random.Random(1)
    yield "y"
    yield from (f"{rng.gauss(math.sin(row / 10), 1):.3f}" for row in range(size))


def repl_forms(size: int) -> Iterator[str]:
    yield "(assume sides (sample (uniform-discrete 6 20)))"
    for roll in range(size):
        yield f"(observe (uniform-discrete 0 sides) {roll % 6})"
        yield "(predict sides)"


@dataclass(frozen=True)
class Workload:
    name: str
    way: str  # a command of the binary, or the name of another way in
    words: str  # with {n} for the size, and {file} for the file of `lines`
    grows: str
    small: int  # the large size is ten times this
    lines: Callable[[int], Iterator[str]] | None = None  # also the standard input

    def command(self, verger: Path, size: int, file: Path) -> list[str]:
        words = [word.format(n=size, file=file) for word in self.words.split()]
        if self.way == "Rust":
            return [str(verger.parent / "examples" / HOST), *words]
        command = {"stream": "run", "doquery": "eval", "REPL": "repl"}.get(self.way, self.way)
        return [str(verger), command, *words, "--seed", "1", "--threads", "1"]


OFFICE = "../../programs/office.ppl --data readings=../../programs/data/office"
SMC = "--backend smc --particles"
MH = "--backend mh --chains 1 --warmup"
NUTS = "--backend nuts --chains 1 --warmup"
STREAM = "--data rows=- --filtering --format jsonl"

WORKLOADS = (
    Workload("float-map", "run", f"float-map.ppl {SMC} {{n}}", "particles", 10_000),
    Workload("switching", "run", f"switching.ppl {SMC} {{n}}", "particles", 5000),
    Workload("level-smoothed", "run", f"level.ppl {SMC} 5000 --arg steps={{n}}", "steps", 100),
    Workload("level-filtered", "run", f"level.ppl {SMC} {{n}} --filtering", "particles", 10_000),
    Workload("mvn-tracker", "run", f"mvn-tracker.ppl {SMC} {{n}}", "particles", 1000),
    Workload("logistic", "run", f"logistic.ppl {MH} 500 --samples 500 --arg size={{n}}", "rows", 1000),
    Workload("hierarchy", "run", f"hierarchy.ppl {MH} 10000 --samples 90000 --arg groups={{n}}", "groups", 20),
    Workload("league", "run", f"league.ppl {MH} 10000 --samples 90000 --arg players={{n}}", "players", 50),
    Workload("hinge", "run", f"hinge.ppl {MH} 2000 --samples 8000 --arg size={{n}}", "rows", 1000),
    Workload("garch", "run", f"garch.ppl {MH} 2000 --samples 8000 --arg size={{n}}", "rows", 1000),
    Workload("logistic-nuts", "run", f"logistic.ppl {NUTS} 150 --samples 150 --arg size={{n}}", "rows", 100_000),
    Workload("hierarchy-nuts", "run", f"hierarchy.ppl {NUTS} 150 --samples 150 --arg groups={{n}}", "groups", 1000),
    Workload("garch-nuts", "run", f"garch.ppl {NUTS} 400 --samples 1000 --arg size={{n}}", "rows", 1000),
    Workload("kernel-nuts", "run", f"kernel.ppl {NUTS} 200 --samples 500 --arg size={{n}}", "points", 20),
    Workload("crp-mixture", "run", f"crp-mixture.ppl {MH} 1000 --samples 5000 --arg size={{n}}", "points", 100),
    Workload("crp-mixture-smc", "run", f"crp-mixture.ppl {SMC} 1000 --arg size={{n}}", "points", 100),
    Workload("topics", "run", f"topics.ppl {MH} 20000 --samples 200000 --arg size={{n}}", "documents", 100),
    Workload("nested", "run", "nested.ppl --arg depth={n}", "levels", 9),
    Workload("sixes", "run", "sixes.ppl --arg rolls={n}", "rolls", 1000),
    Workload("network", "run", "layers.ppl --format json --arg layers={n}", "layers of 8 nodes", 300),
    Workload("option", "run", "option.ppl --samples {n}", "runs", 100_000),
    Workload("queue", "run", "queue.ppl --arg steps={n}", "steps", 20),
    Workload("crowd", "run", "crowd.ppl --arg steps={n}", "steps", 20),
    Workload(
        "noisy-office",
        "run",
        f"{OFFICE}-8.csv --arg agents=8 --arg noise=0.05 --only :action --backend marginal --particles {{n}}",
        "states",
        10_000,
    ),
    Workload("printing", "run", "tickets.ppl --format json --arg size={n}", "states", 2600),
    Workload("kalman-smoothed", "run", "level.ppl --data rows={file}", "rows", 100_000, table_rows),
    Workload("kalman-tracker", "run", "mvn-tracker.ppl --arg steps={n}", "steps", 10_000),
    Workload("kalman-stream", "stream", f"level.ppl {STREAM}", "rows", 10_000, table_rows),
    Workload("kalman-switching", "run", "switching.ppl --arg steps={n}", "steps", 100),
    Workload("long-table", "run", "regimes.ppl --data rows={file} --only result", "rows", 100_000, table_rows),
    Workload("long-series", "run", "regimes.ppl --data rows={file} --format csv", "rows", 10_000, table_rows),
    Workload("regimes-stream", "stream", f"regimes.ppl {STREAM}", "rows", 10_000, table_rows),
    Workload("walkers-stream", "stream", f"walkers.ppl {STREAM}", "rows", 300, table_rows),
    Workload("level-stream", "stream", f"level.ppl {SMC} 1000 {STREAM}", "rows", 500, table_rows),
    Workload("backends", "compare", "../../programs/hmm.ppl --sizes {n} --repeats 1", "draws", 300),
    Workload("maze", "learn", "maze.ppl --horizon 40 --arg cells={n}", "cells", 1000),
    Workload("observations", "REPL", "", "observations", 30, repl_forms),
    Workload("draws", "doquery", "--file draws.ppl --arg size={n}", "draws", 50_000),
    Workload("host-filter", "Rust", "filter {n}", "rows", 10_000),
    Workload("host-infer", "Rust", "infer {n}", "inferences", 1000),
)


class Failure(Exception):
    """A workload gave no answer."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float

    def cells(self) -> tuple[str, str]:
        return duration(self.seconds), f"{self.megabytes:,.0f} MB"


def measure(workload: Workload, verger: Path, size: int, limit: int) -> Cost:
    with tempfile.NamedTemporaryFile("w+", suffix=".csv") as data, tempfile.TemporaryFile("w+") as errors:
        data.writelines(f"{line}\n" for line in (workload.lines(size) if workload.lines else ()))
        data.seek(0)
        try:
            process = subprocess.Popen(
                workload.command(verger, size, Path(data.name)),
                cwd=ROOT / "benches" / "wide",
                stdin=data,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (limit, limit + 1)),
            )
        except OSError as error:
            raise Failure(str(error)) from None
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode == -signal.SIGXCPU:
            raise Failure(f"over {limit} s")
        if process.returncode:
            errors.seek(0)
            raise Failure(f"exit status {process.returncode}: {errors.readline().strip()}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def report(workload: Workload, verger: Path, limit: int) -> bool:
    """Prints the workload's row, and says whether it is whole."""
    sizes = workload.small, 10 * workload.small
    cells = [f"`{workload.name}`", workload.way, f"{sizes[0]:,} to {sizes[1]:,} {workload.grows}"]
    costs = []
    try:
        for size in sizes:
            costs.append(measure(workload, verger, size, limit))
            cells += costs[-1].cells()
    except Failure as failure:
        print_row([*cells, str(failure)])
        return False
    print_row([*cells, figure(round(costs[1].seconds / costs[0].seconds, 1))])
    return True


def main() -> int:
    known = {workload.name: workload for workload in WORKLOADS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    binary = f"the binary, with examples/{HOST} beside it"
    parser.add_argument("--verger", type=Path, metavar="PATH", required=True, help=binary)
    parser.add_argument("--only", action="append", choices=known, metavar="NAME", help=", ".join(known))
    parser.add_argument("--limit", type=int, default=300, metavar="SECONDS", help="the most CPU time for one run")
    options = parser.parse_args()
    verger = options.verger.resolve()
    print_header(("workload", "way in", "what grows", "small", "memory", "large", "memory", "growth"))
    whole = [report(known[name], verger, options.limit) for name in options.only or known]
    return int(not all(whole))


if __name__ == "__main__":
    sys.exit(main())
