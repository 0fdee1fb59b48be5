"""Tasks on executors, which give the answers that one process gives."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import pytest
from conftest import LIGHTS, forward_backward
from distributed import Client, LocalCluster

import verger

pytestmark = pytest.mark.usefixtures("short_chains")


class Counting(Executor):
    def __init__(self, inner: Executor) -> None:
        self.inner = inner
        self.tasks = 0

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        self.tasks += 1
        return self.inner.submit(function, *arguments, **keywords)


@pytest.fixture(scope="module")
def client() -> Iterator[Any]:
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module", params=["threads", "processes", "dask"])
def pool(request: pytest.FixtureRequest) -> Iterator[Executor]:
    if request.param == "dask":
        yield request.getfixturevalue("client").get_executor()
        return
    spawning = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(2) if request.param == "threads" else ProcessPoolExecutor(2, spawning) as executor:
        yield executor


def assert_same(shared: verger.Answer, alone: verger.Answer) -> None:
    pd.testing.assert_frame_equal(shared.summary(), alone.summary(), check_exact=True)
    for figure in ["backend", "diagnostics", "log_evidence", "warnings"]:
        assert getattr(shared, figure) == getattr(alone, figure)


@pytest.mark.parametrize(
    ("method", "keywords"),
    [
        ("run", {"chains": 3, "samples": 90, "warmup": 60}),
        ("run", {"backend": "pgibbs", "chains": 3, "samples": 30, "warmup": 5, "particles": 5}),
        ("run", {"populations": 3, "particles": 100, "draws": True, "samples": 30}),
        ("fit", {"restarts": 3, "draws": True, "samples": 2}),
    ],
)
def test_one_seed_gives_one_answer(line: verger.Model, pool: Executor, method: str, keywords: dict[str, Any]) -> None:
    counting = Counting(pool)
    shared, alone = (getattr(line, method)(seed=2, executor=executor, **keywords) for executor in [counting, None])
    assert_same(shared, alone)
    assert counting.tasks == 3 and shared.draws.equals(alone.draws)


def test_rows_of_a_comparison_are_tasks(doorway: verger.Model, pool: Executor) -> None:
    model, counting = doorway.bind({"readings": pd.DataFrame({"light": LIGHTS})}), Counting(pool)
    shared, alone = (
        model.compare(backends=["smc", "mh"], sizes=[20, 100], repeats=2, seed=1, executor=executor).rows
        for executor in [counting, None]
    )
    assert counting.tasks == 4 and shared[["size", "mean_jsd"]].equals(alone[["size", "mean_jsd"]])


@pytest.mark.parametrize("is_shared", [False, True])
def test_data_sets_are_tasks(doorway: verger.Model, pool: Executor, is_shared: bool) -> None:
    executor = pool if is_shared else None
    many: dict[int, Any] = {count: {"readings": pd.DataFrame({"light": LIGHTS[:count]})} for count in range(1, 8)}
    answers = doorway.run_many(many, executor=executor)
    assert [answers[count]["open"].mean[-1] for count in many] == pytest.approx(forward_backward(LIGHTS)[0])
    with pytest.raises(verger.Fault, match="did you mean :lihgt") as caught:
        doorway.run_many([many[1], {"readings": [{"lihgt": True}]}], executor=executor)
    assert caught.value.__notes__ == ["in data set 1"]


def test_a_fault_in_a_task_shows_its_line(pool: Executor) -> None:
    model = verger.compile("(defquery q (let [x (sample (normal 0 1))]\n (observe (normal 0 (+ x 2.5)) 1) x))")
    with pytest.raises(verger.Fault, match="positive") as caught:
        model.run(populations=2, executor=pool, seed=1)
    assert caught.value.line == 2


@pytest.mark.skipif(os.name != "posix", reason="it needs SIGKILL")
def test_a_worker_is_killed_in_the_middle_of_a_chain(client: Any, tmp_path: Path) -> None:
    coordinator, marker, calls = os.getpid(), tmp_path / "killed", [0]

    def shifted(x: float) -> float:
        calls[0] += os.getpid() != coordinator
        if calls[0] == 300:
            try:
                marker.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
        return x + 1

    program = "(defquery q (let [x (sample (normal 0 1))] (observe (normal (shifted x) 1) 3) x))"
    model = verger.compile(program, functions={"shifted": shifted})
    alone = model.run(backend="mh", chains=4, samples=4000, warmup=200, seed=1)
    shared = model.run(backend="mh", chains=4, samples=4000, warmup=200, seed=1, executor=client.get_executor())
    assert_same(shared, alone)
    assert shared["result"].mean == pytest.approx(1, abs=0.15)
    assert marker.exists()
