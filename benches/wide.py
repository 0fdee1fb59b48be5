#!/usr/bin/env python3
"""Times everyday workloads at two sizes, through each way in, checks their answers, and prints a Markdown table.

    benches/wide.py --verger target/release/verger                everything
    benches/wide.py --verger target/release/verger --only crowd   some workloads

The checks are in answers/, and need numpy. docs/performance.md explains the columns. The exit status is 1 if a
workload failed, ran out of time or gave a wrong answer.
"""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import os
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from figures import duration, figure, print_header, print_row
from wide_inputs import bif_lines, distance_rows, line_rows, repl_forms, table_rows

ROOT = Path(__file__).resolve().parent.parent
HOST = "wide_host"


@dataclass(frozen=True)
class Workload:
    name: str
    way: str  # a command of the binary, or the name of another way in
    words: str  # with {n} for the size, and {file} for the file of `lines`
    grows: str
    small: int  # the large size is ten times this
    lines: Callable[[int], Iterator[str]] | None = None  # also the standard input
    suffix: str = ".csv"
    parts: int = 1  # the processes that take the rows of a stream in turn

    def command(self, verger: Path, size: int, file: Path) -> list[str]:
        words = [word.format(n=size, file=file) for word in self.words.split()]
        if self.way == "Rust":
            return [str(verger.parent / "examples" / HOST), *words]
        command = {"stream": "run", "doquery": "eval", "REPL": "repl"}.get(self.way, self.way)
        json = (
            ["--format", "json"] if self.way in ("run", "fit", "compare", "learn") and "--format" not in words else []
        )
        return [str(verger), command, *words, *json, "--seed", "1", "--threads", "1"]


OFFICE = "../../programs/office.ppl --data readings=../../programs/data/office"
SMC = "--backend smc --particles"
MH = "--backend mh --chains 1 --warmup"
NUTS = "--backend nuts --chains 1 --warmup"
STREAM = "--data rows=- --filtering --format jsonl"
TABLE = "--data rows={file}"
PDDL = "--data domain=porter.pddl --data problem=corridor.pddl"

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
    Workload("network", "run", "layers.ppl --arg layers={n}", "layers of 8 nodes", 300),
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
    Workload("printing", "run", "tickets.ppl --arg size={n}", "states", 2600),
    Workload("kalman-smoothed", "run", f"level.ppl {TABLE} --format table", "rows", 100_000, table_rows),
    Workload("kalman-tracker", "run", "mvn-tracker.ppl --arg steps={n}", "steps", 10_000),
    Workload("kalman-stream", "stream", f"level.ppl {STREAM}", "rows", 10_000, table_rows),
    Workload("kalman-switching", "run", "switching.ppl --arg steps={n}", "steps", 100),
    Workload("long-table", "run", f"regimes.ppl {TABLE} --only result", "rows", 100_000, table_rows),
    Workload("long-series", "run", f"regimes.ppl {TABLE} --format csv", "rows", 10_000, table_rows),
    Workload("regimes-stream", "stream", f"regimes.ppl {STREAM}", "rows", 10_000, table_rows),
    Workload("walkers-stream", "stream", f"walkers.ppl {STREAM}", "rows", 300, table_rows),
    Workload("level-stream", "stream", f"level.ppl {SMC} 1000 {STREAM}", "rows", 500, table_rows),
    Workload(
        "resumed-stream", "stream", f"wear.ppl {STREAM} --checkpoint {{file}}.json", "rows", 10_000, table_rows, parts=2
    ),
    Workload("best-path", "run", f"wear.ppl {TABLE} --best", "rows", 10_000, table_rows),
    Workload("tempering", "run", f"mirror.ppl {TABLE} --backend tempering --samples 2000", "rows", 40, distance_rows),
    Workload("leave-one-out", "run", f"line.ppl {TABLE} --loo", "rows", 200, line_rows),
    Workload("bif-network", "run", "findings.ppl --data nodes={file}", "nodes", 1000, bif_lines, ".bif"),
    Workload("pddl-porter", "run", f"porter.ppl {PDDL} {TABLE}", "rows", 100, table_rows),
    Workload("spells-fit", "fit", f"spells.ppl {TABLE}", "rows", 2000, table_rows),
    Workload("simulation", "simulate", "wear.ppl --arg rows=(repeat,{n},{{}})", "rows", 50_000),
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


def run(command: list[str], given: Path, output: Path, limit: int) -> Cost:
    with given.open() as data, output.open("a") as answer, tempfile.TemporaryFile("w+") as errors:
        try:
            process = subprocess.Popen(
                command,
                cwd=ROOT / "benches" / "wide",
                stdin=data,
                stdout=answer,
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


def split(table: Path, rows: int, parts: int) -> Iterator[Path]:
    """Equal parts of a table, each with the header."""
    with table.open() as lines:
        header = next(lines)
        for number in range(parts):
            part = table.with_stem(f"part-{number}")
            with part.open("w") as file:
                file.writelines(itertools.chain([header], itertools.islice(lines, rows // parts)))
            yield part


def check(name: str, size: int, given: Path, output: Path, command: list[str]) -> str:
    """The verdict comes from another process, since whatever this one holds counts in a workload's peak memory."""
    words = [sys.executable, "-m", "answers", name, str(size), str(given), str(output), *command]
    checker = subprocess.run(words, cwd=ROOT / "benches", capture_output=True, text=True)
    if checker.returncode:
        reason = checker.stderr.strip().rpartition("\n")[2]
        raise Failure(f"the check failed with exit status {checker.returncode}: {reason}")
    return checker.stdout.strip()


def measure(workload: Workload, verger: Path, size: int, limit: int, folder: Path) -> tuple[Cost, str]:
    given, output = folder / f"given{workload.suffix}", folder / "output"
    with given.open("w") as file:
        file.writelines(f"{line}\n" for line in (workload.lines(size) if workload.lines else ()))
    command = workload.command(verger, size, given)
    parts = split(given, size, workload.parts) if workload.parts > 1 else [given]
    costs = [run(command, part, output, limit) for part in parts]
    total = Cost(sum(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
    return total, check(workload.name, size, given, output, command)


def report(workload: Workload, verger: Path, limit: int) -> bool:
    """Prints the workload's row, and says whether it is whole and has no wrong answer."""
    sizes = workload.small, 10 * workload.small
    cells = [f"`{workload.name}`", workload.way, f"{sizes[0]:,} to {sizes[1]:,} {workload.grows}"]
    seconds, verdicts = [], []
    try:
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                cost, verdict = measure(workload, verger, size, limit, Path(folder))
            cells += cost.cells()
            seconds.append(cost.seconds)
            verdicts.append(verdict)
    except Failure as failure:
        print_row([*cells, str(failure)])
        return False
    print_row([*cells, figure(round(seconds[1] / seconds[0], 1)), "; ".join(dict.fromkeys(verdicts))])
    return not any(verdict.startswith("WRONG") for verdict in verdicts)


def main() -> int:
    known = {workload.name: workload for workload in WORKLOADS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    binary = f"the binary, with examples/{HOST} beside it"
    parser.add_argument("--verger", type=Path, metavar="PATH", required=True, help=binary)
    parser.add_argument("--only", action="append", choices=known, metavar="NAME", help=", ".join(known))
    parser.add_argument("--limit", type=int, default=300, metavar="SECONDS", help="the most CPU time for one run")
    options = parser.parse_args()
    if not importlib.util.find_spec("numpy"):
        parser.error("the checks need numpy")
    verger = options.verger.resolve()
    print_header(("workload", "way in", "what grows", "small", "memory", "large", "memory", "growth", "answer"))
    whole = [report(known[name], verger, options.limit) for name in options.only or known]
    return int(not all(whole))


if __name__ == "__main__":
    sys.exit(main())
