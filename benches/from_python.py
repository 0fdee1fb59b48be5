#!/usr/bin/env python3
"""Times the Python package, and prints a Markdown table.

    python benches/from_python.py [--only NAME] [--events FILE.csv]

Run it where the package, hmmlearn and Dask are installed, as benches/run does. It makes its own data, unless --events
gives recordings with the columns of programs/data/two-residents.csv. The exit status is 1 if an answer was wrong.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import verger
from distributed import Client
from hmmlearn.hmm import CategoricalHMM

from figures import duration, figure, print_header, print_row

ROOT = Path(__file__).parents[1]
MILLION = 1_000_000

HMM = """
(def next-state (mapv discrete transition))
(def reading (mapv discrete emission))

(defquery recognise [events]
  (loop [prior (discrete start), events events]
    (when (seq events)
      (let [state (sample prior)]
        (observe (nth reading state) (:reading (first events)))
        (predict :state state)
        (recur (nth next-state state) (rest events))))))
"""

LOGISTIC = """
(defquery logistic [rows]
  (let [[w0 w1 w2 w3 :as weights] (vec (repeatedly 4 #(sample (normal 0 2))))]
    (doseq [{:keys [a b c y]} rows]
      (observe (flip (/ 1 (+ 1 (exp (- (+ w0 (* w1 a) (* w2 b) (* w3 c))))))) y))
    weights))
"""


class Row(NamedTuple):
    workload: str
    seconds: float
    is_right: bool
    against: str = ""
    their_seconds: float | None = None


def timed(work: Callable[[], Any], rounds: int, calls: int = 1) -> tuple[float, Any]:
    """The median time of one call, and the last result."""
    times = []
    for _ in range(rounds):
        result = None
        started = time.perf_counter()
        for _ in range(calls):
            result = work()
        times.append((time.perf_counter() - started) / calls)
    return statistics.median(times), result


def made_up_events(rng: np.random.Generator) -> pd.DataFrame:
    """26 recordings of 663 events, with 28 states that last and 74 readings, as many as the CASAS recordings have."""
    transition = 0.95 * np.eye(28) + 0.05 * rng.dirichlet(np.full(28, 0.1), 28)
    emission = rng.dirichlet(np.full(74, 0.1), 28)
    rows = []
    for pair in range(26):
        state = int(rng.integers(28))
        for _ in range(663):
            rows.append((pair, state, rng.choice(74, p=emission[state])))
            state = rng.choice(28, p=transition[state])
    return pd.DataFrame(rows, columns=["pair", "state", "reading"])


def recorded_events(path: Path) -> pd.DataFrame:
    events = pd.read_csv(path)
    tasks = events.groupby("pair")[["task1", "task2"]].ffill().groupby(events.pair).bfill()
    state = tasks.groupby(["task1", "task2"]).ngroup()
    return pd.DataFrame({"pair": events.pair, "state": state, "reading": events.groupby(["sensor", "value"]).ngroup()})


def smoothing(path: Path | None) -> Iterator[Row]:
    events = recorded_events(path) if path else made_up_events(np.random.default_rng(1))

    def shares(rows: Any, columns: Any, extra: float) -> Any:
        counts = pd.crosstab(rows, columns).reindex(index=range(states), fill_value=0).to_numpy() + extra
        return counts / counts.sum(axis=1, keepdims=True)

    states = events.state.max() + 1
    start = np.full(states, 1 / states)
    transition = shares(events.state, np.roll(events.state, -1), 0.01)
    emission = shares(events.state, events.reading, 0.1)
    recordings = [recording[["reading"]] for _, recording in events.groupby("pair")]

    def ours() -> list[pd.DataFrame]:
        model = verger.compile(HMM).bind({"start": start, "transition": transition, "emission": emission})
        return [model.run({"events": each}, threads=1)["state"].probabilities for each in recordings]

    def theirs(implementation: str) -> list[pd.DataFrame]:
        model = CategoricalHMM(states, n_features=emission.shape[1], implementation=implementation)
        model.startprob_, model.transmat_, model.emissionprob_ = start, transition, emission
        return [pd.DataFrame(model.predict_proba(each.to_numpy())) for each in recordings]

    seconds, smoothed = timed(ours, 9)
    for name, implementation in [("hmmlearn", "log"), ("hmmlearn, scaled", "scaling")]:
        their_seconds, expected = timed(lambda: theirs(implementation), 9)
        is_right = np.allclose(pd.concat(smoothed), pd.concat(expected), rtol=0, atol=1e-9)
        workload = f"smoothing {len(recordings)} sequences of {len(events):,} events, frames in and out"
        yield Row(workload, seconds, is_right, name, their_seconds)


def columns(_: object) -> Iterator[Row]:
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"y": rng.normal(size=MILLION), "count": rng.poisson(3, MILLION)})
    frame["sensor"] = rng.choice([f"M{number}" for number in range(40)], MILLION)
    model = verger.compile("(defquery q [rows] (+ (count rows) (:y (peek rows))))")
    seconds, answer = timed(lambda: model.run({"rows": frame}), 5)
    is_right = answer["result"].mean[0] == MILLION + frame.y.iloc[-1]
    yield Row("a frame of a million rows in: doubles, integers and strings", seconds, is_right)

    model = verger.compile("(defquery q (let [x (sample (normal 3 1))] (predict :x x) (predict :sign (pos? x))))")
    answer = model.run(backend="importance", samples=MILLION, draws=True)
    seconds, draws = timed(lambda: answer.draws, 5)
    is_right = len(draws) == MILLION and abs(draws.x.mean() - 3) < 0.01
    yield Row("a million draws out, as a frame of two columns", seconds, is_right)


def calls(_: object) -> Iterator[Row]:
    doorway = verger.load(ROOT / "programs/doorway.ppl")
    live, row = doorway.filter("readings"), {"light": True}
    seconds, answer = timed(lambda: live.step(row), 9, 5000)
    # The filter settles where the odds o of an open door satisfy o = 4 (0.9 o + 0.1) / (0.1 o + 0.9).
    odds = max(np.roots([0.1, -2.7, -0.4]))
    yield Row("`step` of the doorway's filter", seconds, np.isclose(answer["open"].mean[0], odds / (1 + odds)))
    seconds, mean = timed(lambda: live.step(row)["open"].mean, 9, 5000)
    yield Row("the same, and reading a mean", seconds, np.isclose(mean[0], odds / (1 + odds)))

    readings = [{"light": light} for light in [False, True, False, False, True, True, True]]
    seconds, answer = timed(lambda: doorway.run({"readings": readings}), 9, 500)
    yield Row("`run` of the doorway, on the data of the last call", seconds, answer.exact)

    def on_new_data() -> verger.Answer:
        readings.append(readings.pop(0))
        return doorway.run({"readings": readings})

    seconds, answer = timed(on_new_data, 9, 500)
    yield Row("the same, on new data", seconds, answer.exact)


def chains(_: object) -> Iterator[Row]:
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.normal(size=(10_000, 3)), columns=["a", "b", "c"])
    model = verger.compile(LOGISTIC).bind({"rows": rows.assign(y=rng.logistic(rows.a - rows.b / 2) > 0)})

    def on_workers(count: int) -> tuple[float, Any]:
        with Client(n_workers=count, threads_per_worker=1, dashboard_address="127.0.0.1:0") as client:
            client.run(lambda: verger.__version__)
            pool = client.get_executor(pure=False)
            return timed(lambda: model.run(backend="nuts", chains=8, samples=160_000, seed=1, executor=pool), 1)

    (one, alone), (two, shared) = on_workers(1), on_workers(2)
    yield Row(
        "eight chains of 20,000 draws on two Dask workers",
        two,
        shared.summary().equals(alone.summary()),
        "one worker",
        one,
    )


def main() -> int:
    workloads = {workload.__name__: workload for workload in [smoothing, columns, calls, chains]}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", action="append", choices=workloads, help="time only this; may be repeated")
    parser.add_argument("--events", type=Path, metavar="FILE.csv", help="recordings to smooth")
    arguments = parser.parse_args()
    print_header(("workload", "Verger", "against", "its time", "ratio", "answer"))
    are_right = []
    for name in arguments.only or workloads:
        for row in workloads[name](arguments.events):
            are_right.append(row.is_right)
            ratio = figure(row.their_seconds and row.their_seconds / row.seconds)
            theirs = [row.against, duration(row.their_seconds), ratio]
            print_row([row.workload, duration(row.seconds), *theirs, "right" if row.is_right else "wrong"])
    return int(not all(are_right))


if __name__ == "__main__":
    sys.exit(main())
