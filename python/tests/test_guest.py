"""Threads, signals, forks and limits."""

import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from conftest import LIGHTS, forward_backward

import verger

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it needs signals and fork")

# An endless run calls `started` first.
ENDLESS = "(do (started) (loop [n 0] (recur (inc n))))"


@contextmanager
def ctrl_c_after(event: threading.Event) -> Iterator[None]:
    """The thread that presses it can run only if the interpreter's lock is free."""

    def press() -> None:
        if event.wait(60):
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGINT)

    thread = threading.Thread(target=press)
    # A process that a script has put in the background starts with the signal ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread.start()
    try:
        yield
    finally:
        thread.join()
        signal.signal(signal.SIGINT, earlier)


def test_ctrl_c_with_no_answer_is_raised() -> None:
    started = threading.Event()
    with ctrl_c_after(started), pytest.raises(KeyboardInterrupt):
        verger.eval(ENDLESS, {"started": started.set}, max_steps=10**15)


def test_ctrl_c_is_heard_by_a_model_that_was_quick_before() -> None:
    model = verger.compile(f"(defquery q [long] (when long {ENDLESS}))")
    for _ in range(20):
        model.run({"long": False, "started": print}, max_steps=10**15)
    started = threading.Event()
    with ctrl_c_after(started), pytest.raises(KeyboardInterrupt):
        model.run({"long": True, "started": started.set}, max_steps=10**15)


def test_ctrl_c_keeps_the_answer_so_far() -> None:
    started, calls = threading.Event(), iter(range(10**9))
    model = verger.compile("(defquery q (let [x (sample (normal 0 1))] (note x) (observe (normal x 1) 2) x))")
    note = {"note": lambda x: started.set() if next(calls) > 5000 else None}
    with ctrl_c_after(started), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        answer = model.run(note, backend="mh", samples=10**8, warmup=100, seed=1)
    assert answer.interrupted and "so far" in str(caught[0].message)
    assert answer["result"].mean == pytest.approx(1, abs=0.2)


def test_ctrl_c_takes_a_filters_row_back() -> None:
    started = threading.Event()
    model = verger.compile(f"(defquery q [rows] (doseq [long rows] (when long {ENDLESS}) (predict :x 1)))")
    live = model.filter("rows", {"started": started.set}, max_steps=10**15)
    live.step(False)
    with ctrl_c_after(started), pytest.raises(KeyboardInterrupt):
        live.step(True)
    assert live.step(False)["x"].index == [1]


def test_threads_share_a_model(doorway: verger.Model) -> None:
    def last_mean(count: int) -> float:
        return float(doorway.run({"readings": [{"light": light} for light in LIGHTS[:count]]})["open"].mean[-1])

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(last_mean, [*range(1, 8)] * 10)) == pytest.approx([*forward_backward(LIGHTS)[0]] * 10)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_works_whatever_other_threads_were_doing(doorway: verger.Model) -> None:
    is_over = threading.Event()

    def intern_names() -> None:
        while not is_over.is_set():
            verger.eval('(dotimes [n 3000] (keyword (str "k" (mod n 50))))')

    thread = threading.Thread(target=intern_names)
    thread.start()
    try:
        for _ in range(20):
            if (child := os.fork()) == 0:
                signal.alarm(30)
                try:
                    answer = doorway.run({"readings": [{"light": True}]}, backend="importance", samples=500, threads=2)
                    os._exit(0 if answer["open"].mean[0] > 0 else 1)
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        is_over.set()
        thread.join()


@pytest.mark.parametrize(
    "program",
    [
        "(defn f [n] (inc (f n))) (f 0)",
        "(loop [xs []] (recur (conj xs (vec (range 1000)))))",
        "(reduce (fn [inner _] [inner]) [] (range 5000))",
        "(" * 5000 + ")" * 5000,
    ],
    ids=["recursion", "growth", "deep value", "deep text"],
)
def test_a_limit_is_a_fault(program: str) -> None:
    with pytest.raises(verger.Fault):
        verger.eval(program, max_memory="8M")


def test_importing_it_is_light() -> None:
    script = "import sys, verger; sys.exit(bool({'numpy', 'pandas', 'IPython'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", script], check=True)
