"""Draws and checks, as ArviZ takes them."""

import pickle
from typing import Any

import arviz as az
import matplotlib
import numpy as np
import pandas as pd
import pytest

import verger

matplotlib.use("agg")
pytestmark = pytest.mark.usefixtures("short_chains")


def log_normal(value: Any, mean: Any, sd: Any) -> Any:
    return -0.5 * ((value - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


@pytest.mark.parametrize("backend", ["nuts", "mh", "tempering", "smc", "pgibbs", "importance"])
def test_each_draw_has_its_own_log_likelihoods(line: verger.Model, points: pd.DataFrame, backend: Any) -> None:
    answer = line.run(backend=backend, samples=120, chains=3, warmup=50, particles=20, seed=1)
    data = answer.to_arviz()
    draws = {name: data.posterior[name].values[..., None] for name in answer}
    mean = draws["intercept"] + draws["slope"] * points.x.values
    assert data.log_likelihood["y"].values == pytest.approx(log_normal(points.y.values, mean, draws["noise"]))
    assert np.std((data.posterior_predictive["y"].values - mean) / draws["noise"]) == pytest.approx(1, abs=0.1)
    assert data.observed_data["y"].values.tolist() == points.y.tolist()
    assert data.posterior.sizes["chain"] == (1 if backend in ["smc", "importance"] else 3)
    if backend in ["nuts", "mh"]:
        assert data.posterior["slope"].mean() == pytest.approx(answer["slope"].mean[0])


def test_arviz_agrees_with_the_answer(line: verger.Model, monkeypatch: pytest.MonkeyPatch) -> None:
    answer = pickle.loads(pickle.dumps(line.run(samples=800, warmup=150, seed=1, loo=True, predictive="posterior")))
    plain = line.run(samples=800, warmup=150, seed=1)
    monkeypatch.setattr(verger.Model, "_infer", None)  # Chains need not run again.
    data = answer.to_arviz(dims={"y": ["point"]}, coords={"point": range(100, 120)})
    summary = az.summary(data, round_to="none")
    for label, posterior in answer.items():
        assert float(summary.loc[label, "mean"]) == pytest.approx(posterior.mean[0])
        assert float(summary.loc[label, "r_hat"]) == pytest.approx(posterior.r_hat[0], abs=1e-3)
        assert float(summary.loc[label, "ess_bulk"]) == pytest.approx(posterior.ess[0], rel=0.01)
    loo = az.loo(data)
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(answer.loo.elpd, abs=0.05)
    assert data.log_likelihood["y"].point[0] == 100
    assert answer.checks.loc[("y", "mean"), "p_value"] == pytest.approx(0.5, abs=0.15)

    data = plain.to_arviz()
    statistics = data.sample_stats
    assert statistics["diverging"].dtype == bool and statistics["diverging"].sum() == plain.diagnostics["divergences"]
    assert statistics["tree_depth"].max() == plain.diagnostics["tree_depth"]
    assert (statistics["energy"] >= -statistics["lp"]).all() and (statistics["n_steps"] >= 1).all()
    az.plot_trace(data)


def test_series_categories_and_several_labels() -> None:
    answer = verger.compile("""
        (defquery q
          (let [way (sample (categorical {:up 1, :down 1}))]
            (doseq [t (range 3)]
              (observe :lit (flip (if (= way :up) 0.9 0.5)) true)
              (predict :state {:t t, :pair [t 1.5]}))
            (observe :said (categorical (if (= way :up) {:up 3, :down 1} {:up 1, :down 3})) :down)
            (predict :way way)))""").run(seed=1, samples=4000)
    data = answer.to_arviz()
    up = 0.9**3 * 0.25 / (0.9**3 * 0.25 + 0.5**3 * 0.75)
    assert float(az.summary(data).loc["way[up]", "mean"]) == pytest.approx(up, abs=0.03)
    assert data.posterior["state.pair"].shape == (1, 4000, 3, 2)
    assert data.log_likelihood["observed"].observed_dim_0.values.tolist() == ["lit[0]", "lit[1]", "lit[2]", "said[0]"]
    assert data.observed_data["said"].sel(said_value="down").values.tolist() == [1]
    assert list(answer.to_arviz(log_likelihood="by_label").log_likelihood.data_vars) == ["lit", "said"]


def test_the_prior_has_its_own_groups(line: verger.Model) -> None:
    data = line.run(predictive="prior", samples=500, seed=1).to_arviz()
    assert float(data.prior["slope"].std()) == pytest.approx(10, rel=0.15)
    assert data.prior_predictive["y"].shape == (1, 500, 20)


def test_a_model_with_no_observations_still_has_draws() -> None:
    answer = verger.compile("(let [x (sample (normal 0 1))] (factor (- (abs x))) x)").run(backend="mh", samples=40)
    with pytest.warns(verger.InferenceWarning, match="observes nothing"):
        assert answer.to_arviz().posterior["result"].shape == (4, 10)
