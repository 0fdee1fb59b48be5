"""The race's contestants: how each is installed, run and read."""

from __future__ import annotations

import csv
import fcntl
import hashlib
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import oracle

PEERS = oracle.ROOT / "benches" / "peers"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "verger-peers"
NPM_PACKAGES = ("webppl@0.9.15",)
PIP_PACKAGES = ("particles==0.4", "jax==0.7.1", "hmmlearn==0.3.3")
EXACT_PACKAGES = ("pyagrum==3.3.1", "statsmodels==0.15.0")  # apart, since `particles` needs an old NumPy
CMDSTAN = "cmdstan=2.39.0"
SECONDS = 120
ENVIRONMENT = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

Json = dict[str, Any]
Answers = dict[str, float]  # "log_evidence", or the mean of "LABEL" or "LABEL INDEX"
Distribution = dict[str, float]  # by `bare` EDN


class Failure(Exception):
    """A contestant could not be installed, or gave no answer."""


@dataclass(frozen=True)
class Run:
    """What a contestant did. The times cover all its chains."""

    seconds: float
    cpu: float
    process_seconds: float
    chains: list[Answers]
    states: list[Distribution] = field(default_factory=list)  # the office's :state at each step, where asked for


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    cpu: float


def execute(*words: object, timeout: float = SECONDS) -> Finished:
    def children_cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    command, start, cpu = [str(word) for word in words], time.perf_counter(), children_cpu()
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=timeout, stdin=subprocess.DEVNULL, env=ENVIRONMENT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(str(error)) from None
    if done.returncode:
        raise Failure(f"exit status {done.returncode}: {' '.join((done.stderr or done.stdout).split())[-300:]}")
    return Finished(done.stdout, time.perf_counter() - start, children_cpu() - cpu)


# Installing the peers


def installed(name: str, recipe: object, install: Callable[[Path], object]) -> Path:
    """A folder of the cache that `install` has filled. A change of `recipe` gives a new folder."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:10]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            print(f"race: installing {name}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            install(folder)
            (folder / "ready").touch()
    return folder


def install_webppl(folder: Path) -> None:
    execute("npm", "install", "--prefix", folder, "--ignore-scripts", *NPM_PACKAGES, timeout=600)


def python_with(packages: tuple[str, ...]) -> Path:
    def install(folder: Path) -> None:
        execute(sys.executable, "-m", "venv", folder)
        execute(folder / "bin" / "pip", "install", *packages, timeout=600)

    return installed("python", (packages, sys.version), install) / "bin" / "python"


def install_stan(source: Path, folder: Path) -> None:
    prefix = folder / "conda"
    execute("micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", CMDSTAN, timeout=900)
    shutil.copy(source, folder)
    make = ("micromamba", "run", "--prefix", prefix, "make", "-C", prefix / "bin" / "cmdstan")
    flags = ("PRECOMPILED_HEADERS=false", "STAN_NO_RANGE_CHECKS=true", "STANCFLAGS=--O1")
    execute(*make, *flags, folder / source.stem, timeout=900)


# The contestants


class Contestant(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def work(self) -> int:
        """How many of the workload's units one chain does."""

    def run(self) -> Run: ...


def peer_run(done: Finished) -> Run:
    report = json.loads(done.output.splitlines()[0])
    states = [{office_state(json.loads(text)): count for text, count in step} for step in report.get("tallies", [])]
    cpu = report.get("cpu", done.cpu / report.get("repeats", 1))
    return Run(report["seconds"], cpu, done.seconds, report["chains"], states)


@dataclass(frozen=True)
class WebPpl:
    program: str
    work: int
    options: Json = field(default_factory=dict)
    name: str = "WebPPL"

    def run(self) -> Run:
        webppl = installed("webppl", NPM_PACKAGES, install_webppl) / "node_modules" / "webppl" / "webppl"
        folder = PEERS / "webppl"
        flags = ["--no-debug", "--random-seed", "1", "--require", folder / "bench"]
        options = [f"--{name}={value}" for name, value in self.options.items()]
        return peer_run(execute("node", webppl, folder / f"{self.program}.wppl", *flags, "--", *options))


@dataclass(frozen=True)
class Python:
    name: str
    script: str
    work: int
    args: tuple[object, ...]
    packages: tuple[str, ...] = PIP_PACKAGES

    def run(self) -> Run:
        return peer_run(execute(python_with(self.packages), PEERS / "python" / f"{self.script}.py", *self.args))


@dataclass(frozen=True)
class Stan:
    """CmdStan at its defaults, by its own clock. Its data are the columns of a table, and `rows`."""

    program: str
    work: int
    table: Path
    chains: int
    name: str = "Stan"

    def run(self) -> Run:
        source = PEERS / "stan" / f"{self.program}.stan"
        model = installed("stan", (CMDSTAN, source.read_text()), partial(install_stan, source)) / self.program
        given, finished, chains, seconds = columns(self.table), [], [], 0.0
        with tempfile.TemporaryDirectory() as folder:
            data, draws = Path(folder) / "data.json", Path(folder) / "draws.csv"
            data.write_text(json.dumps({**given, "rows": max(map(len, given.values()))}))
            for seed in range(1, self.chains + 1):
                files = ("data", f"file={data}", "output", f"file={draws}", "refresh=0")
                finished.append(execute(model, "sample", "random", f"seed={seed}", *files))
                seconds += float(finished[-1].output.split(" seconds (Total)")[0].split()[-1])
                chains.append({f":{k}".removesuffix(".1"): statistics.fmean(v) for k, v in columns(draws).items()})
        return Run(seconds, sum(done.cpu for done in finished), sum(done.seconds for done in finished), chains)


def columns(table: Path) -> dict[str, list[float]]:
    names, *rows = csv.reader(line for line in table.read_text().splitlines() if not line.startswith("#"))
    return {name: [json.loads(row[place]) for row in rows] for place, name in enumerate(names)}


@dataclass(frozen=True)
class Rust:
    program: str
    work: int
    args: tuple[object, ...]
    name: str = "Rust by hand"

    def run(self) -> Run:
        source = PEERS / "rust" / f"{self.program}.rs"
        rustc = ("rustc", "--edition", "2021", "-O", source, "--out-dir")
        folder = installed(f"rust-{self.program}", source.read_text(), lambda folder: execute(*rustc, folder))
        return peer_run(execute(folder / self.program, *self.args))


@dataclass(frozen=True)
class Verger:
    program: Path
    work: int
    flags: str
    data: dict[str, Path] = field(default_factory=dict)
    chains: int = 1  # each is a process with a seed of its own
    name: str = "Verger"
    binary: str = "verger"
    threads: int = 1

    def run(self) -> Run:
        data = [word for name, path in self.data.items() for word in ("--data", f"{name}={path}")]
        words = [self.binary, "run", self.program, *self.flags.split(), *data, "--format", "json"]
        finished = [execute(*words, "--threads", self.threads, "--seed", seed + 1) for seed in range(self.chains)]
        reports = [json.loads(done.output) for done in finished]
        return Run(
            seconds=sum(report["seconds"] for report in reports),
            cpu=sum(done.cpu for done in finished),
            process_seconds=sum(done.seconds for done in finished),
            chains=[verger_answers(report) for report in reports],
            states=verger_states(reports[0]) if "--filtering" in words else [],
        )


def verger_answers(report: Json) -> Answers:
    means = {
        f"{prediction['label']} {prediction['index']}".removesuffix(" 0"): prediction["mean"]
        for prediction in report["predictions"]
        if "mean" in prediction
    }
    return {**means, "log_evidence": report["log_evidence"]}


def verger_states(report: Json) -> list[Distribution]:
    series = sorted((p for p in report["predictions"] if p["label"] == ":state"), key=lambda p: p["index"])
    return [{bare(row["value"]): row["probability"] for row in step["distribution"]} for step in series]


@dataclass(frozen=True)
class VergerScript(Verger):
    """A script whose value is a map of numbers. Its time is the whole process's."""

    def run(self) -> Run:
        done = execute(self.binary, "eval", "--file", self.program, "--threads", self.threads)
        entries = (entry.split() for entry in done.output.strip("{}\n").split(","))
        return Run(done.seconds, done.cpu, done.seconds, [{key: float(value) for key, value in entries}])


def bare(edn: str) -> str:
    return "".join(edn.replace(",", " ").split())


def office_state(state: Json) -> str:
    places = tuple((*oracle.MATS, "outside")[place] for place in state["places"])
    stocked, jobs = frozenset(state["stocked"]), frozenset(state["jobs"])
    return bare(oracle.state_edn(oracle.State(places, tuple(state["hands"]), stocked, jobs, state["jammed"])))
