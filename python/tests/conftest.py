import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import verger

ROOT = Path(__file__).parents[2]
LIGHTS = [False, True, False, False, True, True, True]

LINE = """
(defquery line [points]
  (let [intercept (sample (normal 0 10))
        slope (sample (normal 0 10))
        noise (sample (half-normal 5))]
    (doseq [{:keys [x y]} points]
      (observe :y (normal (+ intercept (* slope x)) noise) y))
    (predict :intercept intercept)
    (predict :slope slope)
    (predict :noise noise)))
"""


def forward_backward(lights: list[bool]) -> tuple[np.ndarray, np.ndarray, float]:
    """The filtered and the smoothed chance that the door of doorway.ppl is open, and the log evidence."""
    swing = np.array([[0.9, 0.1], [0.1, 0.9]])
    fits = [np.array([0.2, 0.8] if light else [0.8, 0.2]) for light in lights]
    forward, backward = [np.array([1.0, 0.0])], [np.ones(2)]
    for fit in fits:
        forward.append(forward[-1] @ swing * fit)
    for fit in fits[:0:-1]:
        backward.insert(0, swing @ (fit * backward[0]))
    filtered, smoothed = np.array(forward[1:]), np.array(forward[1:]) * backward
    return filtered[:, 1] / filtered.sum(1), smoothed[:, 1] / smoothed.sum(1), float(np.log(forward[-1].sum()))


@pytest.fixture
def doorway() -> verger.Model:
    return verger.load(ROOT / "programs/doorway.ppl")


@pytest.fixture(scope="session")
def points() -> pd.DataFrame:
    x = np.linspace(-2, 2, 20)
    return pd.DataFrame({"x": x, "y": 1 + 2 * x + np.random.default_rng(1).normal(0, 0.5, 20)})


@pytest.fixture
def line(points: pd.DataFrame) -> verger.Model:
    return verger.compile(LINE).bind({"points": points})


@pytest.fixture
def short_chains() -> Iterator[None]:
    """For tests whose chains are too short to be trusted, and need not be."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", verger.InferenceWarning)
        yield
