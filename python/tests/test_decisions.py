"""Policies, learning, and agents from tables."""

import pickle
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pytest

import verger

SHOP = "(defn agent [] (feature :price ({:plain 3, :fancy 4} (decide :shelf [:plain :fancy]))))"
SALES = pd.DataFrame({"episode": [1, 2, 3], "seen": "shelf", "action": ["plain", "plain", "fancy"]})

TABLE: dict[int, dict[int, list[tuple[float, int, float, bool]]]] = {
    0: {0: [(0.8, 1, -1.0, False), (0.2, 0, -1.0, False)], 1: [(1.0, 2, 0.5, True)]},
    1: {0: [(1.0, 2, 3.0, True)], 1: [(0.5, 0, -2.0, False), (0.5, 0, 0.0, False)]},
    2: {0: [(1.0, 2, 0.0, True)]},
}
EDGES = {"source": ["a", "a", "b", "b", "c"], "target": ["b", "c", "c", "d", "d"], "length": [1.0, 2.5, 1, 3, 1]}


def test_weights_are_learnt_from_episodes_in_any_shape(tmp_path: Path) -> None:
    path = tmp_path / "sales.csv"
    path.write_text("episode,seen,action\n1,:shelf,:plain\n2,:shelf,:plain\n3,:shelf,:fancy\n")
    listed = [[("shelf", action)] for action in SALES.action]
    for episodes in [SALES, pl.DataFrame(SALES.to_dict("list")), listed, path, str(path), pd.read_csv(path)]:
        learnt = verger.compile(SHOP).learn(episodes, l2=0, test=listed[:1])
        assert learnt.converged and learnt.weights == {"price": pytest.approx(np.log(0.5), abs=1e-6)}
    learnt = pickle.loads(pickle.dumps(learnt))
    assert learnt.summary().loc["price", "standard_error"] == pytest.approx(np.sqrt(1 / 2 + 1 / 1), rel=1e-4)
    assert learnt.test.log_loss == pytest.approx(-np.log(2 / 3))
    assert learnt.policy.decisions.set_index("action").probability["plain"] == pytest.approx(2 / 3)
    assert "price" in repr(learnt) and "<svg" in learnt._repr_html_()
    with pytest.raises(verger.Fault, match="not adjacent"):
        verger.compile(SHOP).learn(SALES.assign(episode=[1, 2, 1]))


def test_a_gymnasium_table_is_solved_as_by_soft_value_iteration() -> None:
    values = np.zeros(3)
    for _ in range(300):
        q = {
            state: [
                sum(p * (r + (not ends) * 0.9 * values[to]) for p, to, r, ends in ways) for ways in actions.values()
            ]
            for state, actions in TABLE.items()
        }
        values = np.array([np.logaddexp.reduce(q[state]) for state in TABLE])
    environment = SimpleNamespace(unwrapped=SimpleNamespace(P=TABLE, initial_state_distrib=np.array([1.0, 0, 0])))
    policy = verger.Agent.from_table(environment).policy({"reward": 1}, discount=0.9)
    assert policy.soft_value == pytest.approx(values[0])
    assert policy.table().set_index(["seen", "action"]).q[1, 1] == pytest.approx(q[1][1])
    later = pickle.loads(pickle.dumps(policy.advance(0, 0)))
    assert later.soft_value == pytest.approx(q[0][0])


def test_a_table_of_features_recovers_its_weights() -> None:
    agent = verger.Agent.from_table(TABLE, start=0, features=lambda _, action, to: {"step": 1, "quit": action == 1})
    episodes = agent.policy({"step": -1, "quit": -0.5}, horizon=6).sample(1500, seed=1)
    learnt = agent.learn(episodes, horizon=6)
    for name, weight in {"step": -1, "quit": -0.5}.items():
        assert abs(learnt.weights[name] - weight) < 4 * learnt.standard_errors[name] < 0.5
    assert agent.policy(learnt).score(episodes).log_likelihood == pytest.approx(learnt.log_likelihood)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_graph_weighs_each_route_by_its_length(frame: Any) -> None:
    agent = verger.Agent.from_edges(frame(EDGES), start="a")
    assert agent.policy({"length": -1}).soft_value == pytest.approx(np.logaddexp.reduce([-3, -4, -3.5]))
    assert agent.policy({"length": -1}, goal="d").soft_value == pytest.approx(np.logaddexp.reduce([-3, -4, -3.5]))
    policy = agent.policy({"length": -1}, goal="c")
    assert policy.decisions.set_index("action").q["c"] == pytest.approx(-2.5)
    trips = policy.sample(50, seed=1).assign(to="c")
    learnt = pickle.loads(pickle.dumps(agent.learn(trips, goal="to")))
    assert learnt.policy.score(trips, goal="to").log_likelihood == pytest.approx(learnt.log_likelihood)


def test_bad_tables_are_refused() -> None:
    with pytest.raises(ValueError, match="sum to 0.5"):
        verger.Agent.from_table({0: {0: [(0.5, 0, 0, True)]}})
    with pytest.raises(ValueError, match="'name' must be a number"):
        verger.Agent.from_edges(pd.DataFrame(EDGES).assign(name="High Street"))
    with pytest.raises(KeyError, match="start"):
        verger.Agent.from_edges(pd.DataFrame(EDGES), start="z")


def test_a_linear_agent_has_a_gain() -> None:
    model = verger.compile("(def agent (linear-agent {:A [[1]] :B [[1]] :noise [[1]] :mean [0]}))")
    policy = model.policy({"Q": -np.eye(1), "R": -np.eye(1)}, horizon=2)
    # The first step maximises -a^2 - (s + a)^2.
    assert policy.gain == pytest.approx(-0.5) and policy.covariance == pytest.approx(0.25)
