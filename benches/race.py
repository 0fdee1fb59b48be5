#!/usr/bin/env python3
"""Times Verger against its peers on the same models, checks every answer, and prints a Markdown table.

    benches/race.py                                   the peers alone
    benches/race.py --verger target/release/verger    with Verger, and the ratios
    benches/race.py --only sv --only hmm --json       some workloads, as JSON

Peers are installed on first use into ${XDG_CACHE_HOME:-~/.cache}/verger-peers. docs/performance.md explains the
columns. The exit status is 1 if a contestant failed or gave a wrong answer.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import shutil
import statistics
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

import oracle
from contestants import (
    EXACT_PACKAGES,
    PEERS,
    Answers,
    Contestant,
    Distribution,
    Failure,
    Json,
    Python,
    Run,
    Rust,
    Stan,
    Verger,
    VergerScript,
    WebPpl,
    bare,
)
from figures import duration, figure, print_header, print_row

PROGRAMS = oracle.ROOT / "programs"
WIDE = oracle.ROOT / "benches" / "wide"


def readings(agents: int) -> Path:
    return PROGRAMS / "data" / f"office-{agents}.csv"


# Distance from the office's exact filter


@cache
def exact_states(agents: int) -> list[Distribution]:
    beliefs = oracle.forward(agents, oracle.load(readings(agents)))
    return [{bare(oracle.state_edn(state)): p for state, p in oracle.states(belief).items()} for belief, _ in beliefs]


def jensen_shannon(exact: Distribution, counts: Distribution) -> float:
    total = sum(counts.values())
    pairs = [(exact.get(state, 0), counts.get(state, 0) / total) for state in exact.keys() | counts.keys()]
    return sum(p * math.log(2 * p / sum(pair)) for pair in pairs for p in pair if p > 0) / 2


# The workloads


@dataclass(frozen=True)
class Truth:
    value: float
    within: float  # the error allowed, after averaging over chains
    sd: float | None = None  # the posterior's, where effective samples are counted


@dataclass(frozen=True)
class Workload:
    name: str
    unit: str
    truths: dict[str, Truth]
    verger: list[Verger]  # ratios are taken against the first
    peers: list[Contestant]
    repeats: int = 1  # the median run is reported
    whole_process: bool = False
    jsd_agents: int | None = None


def exact_answers(name: str) -> Json:
    answers: Json = json.loads((PEERS / "data" / "answers.json").read_text())[name]
    return answers


def office_truth(agents: int, within: float) -> dict[str, Truth]:
    case = json.loads((oracle.ROOT / "tests" / "cases" / "office" / f"office-{agents}.json").read_text())
    return {"log_evidence": Truth(case["log_evidence"], within)}


def office_verger(agents: int, work: int, flags: str, name: str = "Verger") -> Verger:
    data = {"readings": readings(agents)}
    return Verger(PROGRAMS / "office.ppl", work, f"--arg agents={agents} {flags}", data, name=name)


def office_webppl(agents: int, work: int, name: str = "WebPPL", **options: object) -> WebPpl:
    return WebPpl("office", work, {"agents": agents, "data": readings(agents), **options}, name)


def office_smc() -> Workload:
    size = 10_000
    verger = office_verger(8, 26 * size, f"--arg show-state=false --backend smc --particles {size}")
    peer = office_webppl(8, 26 * size, task="smc", particles=size)
    return Workload("office-smc", "particle-step", office_truth(8, 1), [verger], [peer])


def office_exact(agents: int) -> Workload:
    verger = office_verger(agents, 1, "--arg show-state=false --backend marginal --particles 1000000 --filtering")
    peers: list[Contestant] = [
        Rust("office", 1, (readings(agents), agents)),
        office_webppl(agents, 1, task="exact"),
    ]
    return Workload(f"office-{agents}", "run", office_truth(agents, 1e-7), [verger], peers)


def office_jsd() -> Workload:
    """The paper's Figures 8 and 9."""
    settings = (("marginal", 2000), ("marginal", 500), ("smc", 1000), ("smc", 10_000))
    verger = [
        office_verger(8, 1, f"--backend {backend} --particles {size} --filtering", f"Verger {backend} {size}")
        for backend, size in settings
    ]
    peers: list[Contestant] = [
        office_webppl(8, 1, f"WebPPL smc {size}", task="jsd", particles=size) for size in (1000, 10_000)
    ]
    return Workload("office-jsd", "run", office_truth(8, 3), verger, peers, jsd_agents=8)


def volatility() -> Workload:
    data, exact, size, small = PEERS / "data" / "sv.csv", exact_answers("sv"), 100_000, 2000
    truths = {"log_evidence": Truth(exact["log_evidence"], 1), ":last": Truth(exact["labels"][":last"]["mean"], 0.1)}
    verger = Verger(PEERS / "sv.ppl", 500 * size, f"--backend smc --particles {size}", {"series": data})
    peers: list[Contestant] = [
        Rust("sv", 500 * size, (data, size)),
        Python("JAX", "sv_jax", 500 * size, (data, size)),
        Python("particles", "sv_particles", 500 * size, (data, size)),
        WebPpl("sv", 500 * small, {"data": data, "particles": small}),
    ]
    return Workload("sv", "particle-step", truths, [verger], peers)


def hmm() -> Workload:
    data, exact, steps = PEERS / "data" / "hmm.csv", exact_answers("hmm"), 10_000
    truths = {label: Truth(moments["mean"], 1e-7) for label, moments in exact["labels"].items()}
    truths["log_evidence"] = Truth(exact["log_evidence"], 1e-5)
    verger = Verger(PEERS / "hmm.ppl", steps, "--backend marginal", {"series": data})
    return Workload("hmm", "time step", truths, [verger], [Python("hmmlearn", "hmm_hmmlearn", steps, (data,))])


def network() -> Workload:
    truths = {"log_evidence": Truth(-20.9652081006, 1e-9), ":first 15": Truth(0.1845830493, 1e-9)}
    verger = Verger(WIDE / "layers.ppl", 1, "--arg layers=30")
    peer = Python("pyAgrum", "layers_pyagrum", 1, (30,), EXACT_PACKAGES)
    return Workload("network", "run", truths, [verger], [peer], repeats=3)


def kalman() -> Workload:
    data, steps = PEERS / "data" / "hmm.csv", 10_000
    truths = {"log_evidence": Truth(-96087.2604, 1e-3), ":level 5000": Truth(5.65281347, 1e-7)}
    peer = Python("statsmodels", "level_statsmodels", steps, (data,), EXACT_PACKAGES)
    return Workload("kalman", "time step", truths, [Verger(WIDE / "level.ppl", steps, "", {"rows": data})], [peer])


def chain_truths(name: str) -> dict[str, Truth]:
    labels = exact_answers(name)["labels"]
    return {label: Truth(moments["mean"], moments["sd"] / 2, moments["sd"]) for label, moments in labels.items()}


def metropolis(model: str, parameter: str, chains: int, warmup: int, samples: int) -> Workload:
    data, steps = PEERS / "data" / f"{model}.csv", warmup + samples
    flags = f"--backend mh --chains 1 --warmup {warmup} --samples {samples}"
    verger = Verger(PEERS / f"{model}.ppl", steps, flags, {parameter: data}, chains=32)
    options = {"model": model, "data": data, "chains": chains, "warmup": warmup, "samples": samples}
    peers: list[Contestant] = [
        WebPpl("mh", steps, {**options, "method": method}, f"WebPPL {method}") for method in ("MCMC", "incrementalMH")
    ]
    return Workload(f"mh-{model}", "step", chain_truths(model), [verger], peers)


def hamiltonian() -> Workload:
    data, flags = PEERS / "data" / "regression.csv", "--backend nuts --chains 1 --warmup 1000 --samples 1000"
    verger = Verger(PEERS / "regression.ppl", 2000, flags, {"rows": data}, chains=32)
    peers: list[Contestant] = [Stan("regression", 2000, data, chains=32)] if shutil.which("micromamba") else []
    return Workload("nuts", "step", chain_truths("regression"), [verger], peers)


def particle_gibbs() -> Workload:
    data, size, sweeps = PEERS / "data" / "pgibbs.csv", 30, 100
    flags = f"--backend pgibbs --chains 1 --warmup 0 --particles {size} --samples {sweeps}"
    verger = Verger(PEERS / "pgibbs.ppl", 50 * size * sweeps, flags, {"series": data}, chains=32)
    peer = WebPpl("pgibbs", verger.work, {"data": data, "chains": 16, "particles": size, "samples": sweeps})
    return Workload("pgibbs", "particle-step", chain_truths("pgibbs"), [verger], [peer])


def interpretation(name: str, unit: str, work: int, parameter: str, size: int, value: int) -> Workload:
    plain = " --disable memo" if name == "fib" else ""  # memoised, it would make 35 calls
    verger = Verger(PEERS / f"{name}.ppl", work, f"--backend importance --samples 1 --arg {parameter}={size}{plain}")
    return Workload(name, unit, {":value": Truth(value, 0)}, [verger], [WebPpl(name, work, {parameter: size})])


def startup() -> Workload:
    verger, truths = Verger(PEERS / "startup.ppl", 1, "--backend marginal"), {":heads": Truth(0.75, 1e-9)}
    return Workload("startup", "process", truths, [verger], [WebPpl("startup", 1)], repeats=5, whole_process=True)


def inverse_planning() -> Workload:
    fitted = {":mud": -0.869033, ":grass": 0.233175, ":road": 0.247764, ":wall": 0.225838, ":distance": -0.632548}
    truths = {name: Truth(weight, 1e-5) for name, weight in fitted.items()}
    peers: list[Contestant] = [Python("scipy.sparse", "irl_scipy", 1, ()), Python("JAX", "irl_jax", 1, ())]
    return Workload("irl", "fit", truths, [VergerScript(PEERS / "irl.ppl", 1, "")], peers, repeats=3)


def workloads() -> list[Workload]:
    return [
        office_smc(),
        office_exact(13),
        office_exact(21),
        office_jsd(),
        volatility(),
        hmm(),
        network(),
        kalman(),
        metropolis("mixture", "points", chains=10, warmup=3000, samples=9000),
        metropolis("regression", "rows", chains=16, warmup=1000, samples=4000),
        hamiltonian(),
        particle_gibbs(),
        interpretation("fib", "call", 18_454_929, "n", 34, 5_702_887),
        interpretation("collections", "item", 50 * 40_000, "rounds", 40_000, 511_384),
        startup(),
        inverse_planning(),
    ]


# Judging


@dataclass(frozen=True)
class Row:
    workload: str
    contestant: str
    unit: str
    problem: str | None = None
    seconds: float | None = None
    cpu: float | None = None
    seconds_per_unit: float | None = None
    ratio: float | None = None
    ess_per_second: float | None = None
    ess_ratio: float | None = None
    mean_jsd: float | None = None


def disagreement(truths: dict[str, Truth], chains: list[Answers]) -> str | None:
    for label, truth in truths.items():
        got = statistics.fmean(chain[label] for chain in chains)
        if not abs(got - truth.value) <= truth.within:
            return f"{label} is {got:.10g}, want {truth.value:.10g} ± {truth.within:.2g}"
    return None


def effective_samples(truths: dict[str, Truth], chains: list[Answers]) -> float | None:
    """The number of independent draws that would estimate the means as well as these chains did."""
    errors = [((chain[label] - t.value) / t.sd) ** 2 for label, t in truths.items() if t.sd for chain in chains]
    return len(chains) / statistics.fmean(errors) if any(errors) else None


def mean_jsd(agents: int, states: list[Distribution]) -> float:
    return statistics.fmean(jensen_shannon(*pair) for pair in zip(exact_states(agents), states, strict=True))


def measure(workload: Workload, contestant: Contestant) -> Row:
    def clock(run: Run) -> float:
        return run.process_seconds if workload.whole_process else run.seconds

    row = Row(workload.name, contestant.name, workload.unit)
    try:
        run = sorted((contestant.run() for _ in range(workload.repeats)), key=clock)[workload.repeats // 2]
        ess = effective_samples(workload.truths, run.chains)
        return replace(
            row,
            problem=disagreement(workload.truths, run.chains),
            seconds=clock(run),
            cpu=None if workload.whole_process else run.cpu,
            seconds_per_unit=clock(run) / (contestant.work * len(run.chains)),
            ess_per_second=quotient(ess, run.seconds),
            mean_jsd=mean_jsd(workload.jsd_agents, run.states) if workload.jsd_agents else None,
        )
    except Failure as failure:
        return replace(row, problem=str(failure))
    except (LookupError, TypeError, ValueError) as error:
        return replace(row, problem=f"the output has an unexpected shape ({error!r})")


def quotient(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def race(workload: Workload, binary: str | None, threads: int) -> Iterator[Row]:
    entries = [replace(entry, binary=binary, threads=threads) for entry in workload.verger] if binary else []
    ours = [measure(workload, entry) for entry in entries]
    yield from ours
    for peer in workload.peers:
        row = measure(workload, peer)
        if ours and not ours[0].problem and not row.problem:
            ratio = quotient(row.seconds_per_unit, ours[0].seconds_per_unit)
            row = replace(row, ratio=ratio, ess_ratio=quotient(ours[0].ess_per_second, row.ess_per_second))
        yield row


# Printing

HEADER = ("workload", "contestant", "wall", "cpu", "each unit", "ratio", "ESS/s", "ESS ratio", "JSD", "answer")


def cells(row: Row) -> list[str]:
    each = f"{duration(row.seconds_per_unit)}/{row.unit}" if row.seconds_per_unit != row.seconds else ""
    times = duration(row.seconds), duration(row.cpu), each
    figures = map(figure, (row.ratio, row.ess_per_second, row.ess_ratio, row.mean_jsd))
    return [f"`{row.workload}`", row.contestant, *times, *figures, row.problem or "right"]


def main() -> int:
    known = {workload.name: workload for workload in workloads()}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--verger", type=Path, metavar="PATH", help="the binary to race")
    parser.add_argument("--only", action="append", choices=known, metavar="NAME", help=", ".join(known))
    parser.add_argument("--threads", type=int, default=1, help="how many cores every contestant gets")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.verger and not options.verger.is_file():
        parser.error(f"no binary at {options.verger}")

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    binary = str(options.verger.resolve()) if options.verger else None
    rows = []
    if not options.json:
        print_header(HEADER)
    for name in options.only or known:
        for row in race(known[name], binary, options.threads):
            rows.append(row)
            if not options.json:
                print_row(cells(row))
    if options.json:
        print(json.dumps([asdict(row) for row in rows], indent=1))
    return int(any(row.problem for row in rows))


if __name__ == "__main__":
    sys.exit(main())
