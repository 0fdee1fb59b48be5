"""The online filter."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from conftest import LIGHTS, ROOT, forward_backward

import verger

FILTERED, SMOOTHED, LOG_EVIDENCE = forward_backward(LIGHTS)


def means(live: verger.Filter, lights: list[bool]) -> list[float]:
    return [live.step({"light": light})["open"].mean[0] for light in lights]


def test_each_step_is_the_filtering_posterior(doorway: verger.Model) -> None:
    live = doorway.filter("readings")
    steps = [live.step(row) for _, row in pd.DataFrame({"light": LIGHTS}).iterrows()]
    assert [step["open"].mean[0] for step in steps] == pytest.approx(FILTERED)
    assert steps[-1]["open"].index == [6] and steps[-1].exact
    assert live.rows == 7 and live.exact and live.log_evidence == pytest.approx(LOG_EVIDENCE)


def test_a_lag_holds_predictions_back(doorway: verger.Model) -> None:
    live = doorway.filter("readings", lag=2)
    assert [len(live.step({"light": light})) for light in LIGHTS] == [0, 0, 1, 1, 1, 1, 1]
    assert live.finish()["open"].mean == pytest.approx(SMOOTHED[5:])
    with pytest.raises(verger.Fault, match="finished"):
        live.step({"light": True})


def test_it_goes_on_from_a_checkpoint_or_a_pickle(doorway: verger.Model, tmp_path: Path) -> None:
    path = tmp_path / "door.checkpoint"
    with doorway.filter("readings", checkpoint=path) as live:
        means(live, LIGHTS[:3])
    for again in [doorway.filter("readings", checkpoint=path), pickle.loads(pickle.dumps(live))]:
        assert again.rows == 3 and means(again, LIGHTS[3:]) == pytest.approx(FILTERED[3:])
    with pytest.raises(verger.Fault, match="checkpoint"):
        verger.compile(doorway.text.replace("0.8", "0.7")).filter("readings", checkpoint=path)
    with pytest.raises(verger.Fault, match="cannot write"):
        doorway.filter("readings", checkpoint=tmp_path / "nowhere" / "door.checkpoint")


def test_the_command_opens_its_checkpoint(doorway: verger.Model, tmp_path: Path) -> None:
    live = doorway.filter("readings")
    means(live, LIGHTS[:6])
    live.save(tmp_path / "door.checkpoint")
    flags = "--data readings=- --filtering --format jsonl --checkpoint door.checkpoint".split()
    command = [sys.executable, "-m", "verger", "run", str(ROOT / "programs/doorway.ppl"), *flags]
    printed = subprocess.run(command, input=b"light\ntrue\n", capture_output=True, check=True, cwd=tmp_path).stdout
    assert json.loads(printed)["mean"] == pytest.approx(FILTERED[6])


def test_a_bad_row_does_not_count(doorway: verger.Model) -> None:
    live = doorway.filter("readings")
    with pytest.raises(verger.Fault, match="did you mean :lihgt"):
        live.step({"lihgt": True})
    means(live, LIGHTS[:3])
    with pytest.raises(verger.Fault):
        live.step({"light": "dim"})
    assert live.rows == 3 and means(live, LIGHTS[3:]) == pytest.approx(FILTERED[3:])


def test_an_impossible_row_can_be_skipped() -> None:
    model = verger.compile("(defquery q [rows] (doseq [row rows] (observe (categorical {:a 1}) row) (predict :x 1)))")
    live = model.filter("rows", on_impossible="skip")
    live.step("a")
    with pytest.warns(verger.InferenceWarning, match="row 2 is impossible"):
        live.step("b")
    with pytest.raises(verger.Fault) as caught:
        model.filter("rows").step("b")
    assert caught.value.kind == "impossible"
