"""Checks of the workloads that maximise a density: its value, its slope and its curvature at the estimate."""

import math

import numpy as np

from truths import Array, normal

from .compare import equal, field, require, within
from .integrate import LogDensity
from .run import Run


def at_maximum(log_density: LogDensity, estimate: Array, errors: Array, slack: float) -> None:
    """By finite differences. The estimate may be `slack` standard errors from the maximum."""
    width, count = 1e-4, len(estimate)
    nudges = width * np.eye(count)
    corners = [estimate + one * nudges[:, None] + other * nudges for one in (1, -1) for other in (1, -1)]
    both, first, second, neither = log_density(np.reshape(corners, (-1, count))).reshape(4, count, count)
    covariance = np.linalg.inv((first + second - both - neither) / (4 * width**2))
    truth = np.sqrt(np.diag(covariance))
    within("the estimate", estimate, estimate + covariance @ np.diag(both - neither) / (4 * width), slack * truth)
    within("the standard error", errors, truth, truth / 100)


def spells(run: Run) -> None:
    ys = run.columns()[0]

    def log_likelihood(points: Array) -> Array:
        low, gap, noise, stay = points.T
        high, logs = np.zeros(len(points)), np.zeros(len(points))
        for if_low, if_high in zip(normal(ys[:, None], low, noise), normal(ys[:, None], low + gap, noise)):
            high = 1 - stay + (2 * stay - 1) * high
            total = if_low + (if_high - if_low) * high
            high *= if_high / total
            logs += np.log(total)
        return logs

    def log_posterior(points: Array) -> Array:
        low, gap, noise, stay = points.T
        prior = normal(low, -1, 1) * 2 * normal(gap, 0, 2) * 2 * normal(noise, 0, 2) * 72 * stay**7 * (1 - stay)
        return np.asarray(log_likelihood(points) + np.log(prior))

    predictions = [run.series(label)[0] for label in (":low", ":gap", ":noise", ":stay")]
    estimate = field(predictions, "mean")
    require(run.answer["converged"], "it did not converge")
    equal("the log likelihood", run.answer["log_likelihood"], log_likelihood(estimate[None]))
    equal("the log posterior", run.answer["log_posterior"], log_posterior(estimate[None]))
    at_maximum(log_posterior, estimate, field(predictions, "standard_error"), 0.01)


def maze(run: Run) -> None:
    """By soft value iteration."""
    walks = run.made_up("(for [walk demonstrations, [cell move] walk] [cell (moves move)])").astype(int)
    seen_x, seen_y, dx, dy = walks.reshape(-1, 40, 4).T
    moves = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])
    taken = np.argmax(np.stack([dx, dy], -1) @ moves.T, -1)
    side = round(math.sqrt(run.size))
    x, y = np.indices((side, side))
    east, north = moves.T[:, :, None, None]
    ahead = np.clip(x + east, 0, side - 1), np.clip(y + north, 0, side - 1)

    def log_likelihood(weights: Array) -> float:
        reward, value, total = weights[0] * ((x + 3 * y) % 4 == 0) + weights[1] * east, np.zeros((side, side)), 0.0
        for step in reversed(range(40)):
            worth = reward + 0.9 * value[ahead] + 0.1 * value
            value = np.logaddexp.reduce(worth)
            total += (worth - value)[taken[step], seen_x[step], seen_y[step]].sum()
        return total

    estimate, errors = (
        np.array([run.answer[key][":mud"], run.answer[key][":east"]]) for key in ("weights", "standard_errors")
    )
    equal("the log likelihood", run.answer["log_likelihood"], log_likelihood(estimate))
    # docs/decisions.md lets the default penalty move a weight by a tenth of its standard error.
    at_maximum(lambda points: np.array([log_likelihood(point) for point in points]), estimate, errors, 0.1)
