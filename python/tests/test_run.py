"""Inference, and its answers."""

import json
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
from conftest import LIGHTS, ROOT, forward_backward

import verger

READINGS = {"readings": pd.DataFrame({"light": LIGHTS})}


def test_a_hidden_markov_model_is_exact(doorway: verger.Model) -> None:
    filtered, smoothed, log_evidence = forward_backward(LIGHTS)
    answer = doorway.run(READINGS, backend="marginal", seed=1)
    assert (answer.exact, answer.warnings, answer.backend, list(answer)) == (True, [], "marginal", ["open"])
    assert answer.log_evidence == pytest.approx(log_evidence)
    assert answer["open"].mean == pytest.approx(smoothed)
    assert answer[":open"].sd == pytest.approx(np.sqrt(smoothed * (1 - smoothed)))
    assert answer["open"].probabilities[True].to_numpy() == pytest.approx(smoothed)
    assert answer["open"].mode.tolist() == (smoothed > 0.5).tolist()
    assert answer.summary().loc["open[3]", "mean"] == pytest.approx(smoothed[3])
    assert doorway.run(READINGS, filtering=True)["open"].mean == pytest.approx(filtered)
    assert answer["open"].accuracy([False] * 6 + [None]).share == np.mean(smoothed[:6] < 0.5)
    draws = answer["open"].draws
    assert draws.dtype == bool and draws.mean((0, 1)) == pytest.approx(smoothed, abs=0.02)


def test_each_call_sees_its_own_data_options_and_seed() -> None:
    model = verger.compile("(defquery q [xs] (predict :first (first (vals xs))) (predict :n (count xs)))")
    entries = {"a": 1, "b": 2}
    assert model.run({"xs": entries})["first"].mean == [1]
    assert model.run({"xs": {"b": 2, "a": 1}})["first"].mean == [2]
    bound = model.bind({"xs": entries})
    entries["a"] = 5
    assert [model.run({"xs": entries})["first"].mean, bound.run()["first"].mean] == [5, 1]
    assert [list(bound.run(only="n")), list(bound.run())] == [["n"], ["first", "n"]]
    made_up = verger.compile("(def x (sample* (normal 0 1))) (defquery q x)")
    first, second, again = (made_up.run(seed=seed)["result"].mean for seed in [1, 2, 1])
    assert first == again != second


def test_a_file_is_read_anew(tmp_path: Path) -> None:
    (tmp_path / "count.ppl").write_text('(def rows (read-data "rows.csv")) (defquery q (count rows))')
    model = verger.load(tmp_path / "count.ppl")
    for count in [1, 2]:
        (tmp_path / "rows.csv").write_text("x\n" + "1\n" * count)
        assert model.run()["result"].mean == [count]


def test_vectors_maps_and_labels_have_their_shapes() -> None:
    answer = verger.compile("""
        (defquery q
          (doseq [t (range 2)]
            (let [k (if (sample (flip 0.25)) 1 0)]
              (predict :v [[t k] [k 7]])
              (predict :m {:k k, :twice (* 2 k)})
              (predict [:way t] (if (= k 1) :up :down))
              (when (= k 1) (predict (+ k 1))))))""").run(seed=1, samples=50)
    assert answer["v"].mean.tolist() == [[[0, 0.25], [0.25, 7]], [[1, 0.25], [0.25, 7]]]
    assert answer["m"]["twice"].mean.tolist() == [0.5, 0.5]
    assert answer["way", 1].probabilities.to_dict("records") == [{"down": 0.75, "up": 0.25}]
    assert answer["(+ k 1)"].mass == pytest.approx([1 - 0.75**2, 0.25**2])
    assert answer["v"].quantile([0.1, 0.9])[:, 0, 0, 1].tolist() == [0, 1]
    assert answer["v"].draws.shape == (1, 50, 2, 2, 2)
    draws = answer.draws
    assert (draws["m.k[1]"] == draws["v[1, 0, 1]"]).all() and ((draws["way[1]"] == "up") == draws["m.k[1]"]).all()
    assert (answer["m"]["k"].draws[0, :, 1] == draws["m.k[1]"]).all()
    with pytest.raises(KeyError, match="the labels are 'v', 'm'"):
        answer["w"]
    with pytest.raises(ValueError, match="parts"):
        _ = answer["m"].mean


def test_a_fit_is_least_squares(line: verger.Model, points: pd.DataFrame) -> None:
    flat = verger.compile(line.text.replace("(normal 0 10)", "(flat)").replace("(half-normal 5)", "(half-flat)"))
    fit = flat.fit({"points": points}, seed=1)
    slope, intercept = np.polyfit(points.x, points.y, 1)
    noise = np.std(points.y - intercept - slope * points.x)
    assert fit.converged and fit.parameters == pytest.approx([intercept, slope, noise], abs=1e-4)
    assert fit["slope"].standard_error == pytest.approx(noise / np.sqrt((points.x**2).sum()), rel=1e-3)
    assert fit.log_likelihood == pytest.approx(-10 * np.log(2 * np.pi * noise**2) - 10)
    assert line.run(fixed=fit).log_evidence == pytest.approx(fit.log_likelihood)


def test_a_simulation_can_be_given_back(doorway: verger.Model) -> None:
    frame = doorway.simulate({"readings": [{"light": True}] * 400}, seed=1)
    assert frame.dtypes.to_dict() == {"light": bool, "open": bool}
    assert (frame.light == frame.open).mean() == pytest.approx(0.8, abs=0.07)
    assert doorway.run({"readings": frame})["open"].accuracy(frame.open).share > 0.8


def test_backends_are_compared(doorway: verger.Model) -> None:
    comparison = doorway.compare(READINGS, backends=["smc", "marginal"], sizes=[10, 300], repeats=2, seed=1)
    assert comparison.rows.backend.tolist() == ["smc", "smc", "marginal", "marginal"]
    assert comparison.reference.exact and comparison.recommended == {"backend": "marginal"}
    for text in [repr(pickle.loads(pickle.dumps(comparison))), comparison._repr_html_()]:
        assert 'model.run(args, backend="marginal")' in text


def test_a_fault_shows_its_line_and_names_keywords() -> None:
    with pytest.raises(verger.Fault, match=r"(?s)needs a positive.*2 │ +\(normal 0 sd\)") as caught:
        verger.compile("(defquery q [sd] (sample\n  (normal 0 sd)))", name="m.ppl").run({"sd": -1})
    fault = pickle.loads(pickle.dumps(caught.value))
    assert (fault.kind, fault.file, fault.line, str(fault)) == ("program", "m.ppl", 2, str(caught.value))
    with pytest.raises(verger.Fault, match=r'args=\{"n": \.\.\.\} or \(def n'):
        verger.compile("(defquery q [n] n)").run()
    with pytest.raises(verger.Fault, match="raise `max_steps`") as caught:
        verger.eval("(loop [] (recur))", max_steps=1000)
    assert caught.value.kind == "limit"
    with pytest.raises(verger.Fault):
        verger.compile("(defquery q")
    assert [fault.line for fault in verger.compile("(f 1)\n(g x)").check({"x": 1})] == [1, 2]


def test_a_warning_is_pythons(line: verger.Model) -> None:
    with pytest.warns(verger.InferenceWarning, match='Try backend="smc" or mh, or more `samples`') as caught:
        answer = line.run(backend="importance", samples=100, seed=1)
    assert caught[0].filename == __file__ and answer.warnings == [str(caught[0].message)]
    with pytest.warns(verger.InferenceWarning, match="did you mean :slope"):
        line.run(backend="smc", particles=1, only="slop")


@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"sampels": 5}, TypeError, "did you mean 'samples'"),
        ({"restarts": 5}, TypeError, "no keyword"),
        ({"rows": [1]}, TypeError, "data goes in a dict"),
        ({"samples": 0}, ValueError, "from 1"),
        ({"chains": 1.5}, ValueError, "whole"),
        ({"seed": -1}, ValueError, "from 0"),
        ({"backend": "nut"}, ValueError, "did you mean `nuts`"),
        ({"filtering": "no"}, ValueError, "True or False"),
        ({"max_memory": "lots"}, ValueError, "16G"),
    ],
)
def test_a_wrong_keyword_is_refused(doorway: verger.Model, keywords: Any, error: type[Exception], words: str) -> None:
    with pytest.raises(error, match=words):
        doorway.run(READINGS, **keywords)


def test_a_program_calls_python(capsys: pytest.CaptureFixture[str]) -> None:
    program = "(defquery q (let [k (sample (uniform-discrete 0 4))] (condition (= :odd (parity k))) (square [k])))"
    functions = {"parity": lambda k: ["even", "odd"][k % 2], "square": lambda ks: np.square(ks)[0]}
    assert verger.compile(program, functions=functions).run()["result"].mean == [5]
    assert verger.eval("(defn f [x] 0) (println (f 2))", {"f": lambda x: x + 1}) is None
    assert capsys.readouterr().out == "3\n"
    assert verger.eval("(f 1)", {"f": lambda x: verger.eval("(inc x)", {"x": x})}) == 2
    with pytest.raises(verger.Fault, match=r"(?s)`f` raised ZeroDivisionError.*\(f 0\)") as caught:
        verger.eval("(f 0)", {"f": lambda x: 1 / x})
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_models_and_answers_pickle(doorway: verger.Model) -> None:
    answer = pickle.loads(pickle.dumps(doorway.bind(READINGS))).run(seed=3, samples=20)
    again = pickle.loads(pickle.dumps(answer))
    assert repr(again) == repr(answer) and again.draws.equals(answer.draws)
    assert pickle.loads(pickle.dumps(answer["open"])).mean == pytest.approx(forward_backward(LIGHTS)[1])
    with_lambda = verger.compile("(f)").run({"f": lambda: 2})
    assert pickle.loads(pickle.dumps(with_lambda))["result"].mean == [2]


@pytest.mark.usefixtures("short_chains")
@pytest.mark.parametrize("backend", ["nuts", "mh", "smc"])
def test_the_command_gives_the_same_bits(backend: Any, tmp_path: Path) -> None:
    program = ROOT / "programs/regression.ppl"
    flags = ["--backend", backend, "--samples", "80", "--warmup", "60", "--particles", "50", "--seed", "5"]
    command = [sys.executable, "-m", "verger", "run", str(program), *flags, "--format", "json"]
    printed = json.loads(subprocess.run(command, capture_output=True, check=True, cwd=tmp_path).stdout)
    answer = verger.load(program).run(backend=backend, samples=80, warmup=60, particles=50, seed=5)
    assert [each["mean"] for each in printed["predictions"]] == [posterior.mean[0] for posterior in answer.values()]


def test_the_command_has_its_exit_statuses(tmp_path: Path) -> None:
    for arguments, status in [(["eval", "(+ 1 2)"], 0), (["eval", "(nothing)"], 1), (["run"], 2)]:
        command = [sys.executable, "-m", "verger", *arguments]
        assert subprocess.run(command, capture_output=True, cwd=tmp_path).returncode == status
