"""Checks of the workloads that sample continuous parameters."""

import math

import numpy as np

from truths import Array, grid, logistic, normal

from .compare import Moments, evidence, field, moments, near
from .integrate import Weighted, adapted, around, gaussian, hermite, newton
from .run import Run


def log_logistic(x: Array) -> Array:
    return np.asarray(np.minimum(x, 0) - np.log1p(np.exp(-abs(x))))


def wins_mode(signed: Array, prior_sd: float) -> tuple[Array, Array]:
    """Of weights under which each row of `signed` gives the log odds of something that happened."""

    def derivatives(weights: Array) -> tuple[Array, Array]:
        lost = logistic(-signed @ weights)
        precision = signed.T * (lost * (1 - lost)) @ signed + np.eye(len(weights)) / prior_sd**2
        return lost @ signed - weights / prior_sd**2, precision

    return newton(derivatives, np.zeros(signed.shape[1]))


def logistic_regression(run: Run) -> None:
    rows = run.made_up("(map (fn [row] (conj (:xs row) (if (:y row) 1 -1))) rows)").reshape(-1, 5)
    signed = rows[:, :4] * rows[:, 4:]

    def log_density(points: Array) -> Array:
        return np.array([log_logistic(signed @ weights).sum() - weights @ weights / 8 for weights in points])

    # The more rows there are, the nearer the posterior is to a Gaussian.
    nodes = hermite(log_density, *wins_mode(signed, 2), 5 if len(rows) < 100_000 else 3)
    moments("the weights", run.elements("result"), nodes.moments(nodes.points))


def league(run: Run) -> None:
    winners, losers = run.made_up("games").astype(int).reshape(-1, 2).T
    players = np.eye(run.size)

    def log_density(points: Array) -> Array:
        return np.array([log_logistic(skill[winners] - skill[losers]).sum() - skill @ skill / 2 for skill in points])

    mode, root = wins_mode(players[winners] - players[losers], 1)
    # The posterior is a little wider than its curvature at the mode says.
    drawn = around(log_density, mode, 1.02 * root, 10_000)
    moments(":lead", run.series(":lead"), drawn.moments(drawn.points[:, 0] - drawn.points[:, 1]))


def hierarchy(run: Run) -> None:
    """Given the two scales, the rest is Gaussian: each group's mean row and the rows' deviations are independent."""
    rows = run.made_up("(map (fn [row] (conj (into [1] (:xs row)) (:y row))) rows)").reshape(run.size, 30, 5)
    means = rows.mean(1)
    deviations = (rows - means[:, None]).reshape(-1, 5)
    between, inside = 30 * means.T @ means, deviations.T @ deviations

    def given(points: Array) -> tuple[Array, Array, Array]:
        spread, noise = np.exp(points.T)
        total = noise**2 + 30 * spread**2
        squares = between / total[:, None, None] + inside / noise[:, None, None] ** 2
        centres, variances, logs = gaussian(squares[:, :4, :4] + np.diag([1 / 25, 1, 1, 1]), squares[:, :4, 4])
        logs -= squares[:, 4, 4] / 2 + run.size * (29 * np.log(noise) + np.log(total) / 2)
        return centres, variances, logs + 2 * points.sum(1) - spread - noise

    drawn = adapted(lambda points: given(points)[2], 2)
    predictions = run.series(":centre") + run.elements(":slopes")
    moments("[centre & slopes]", predictions, drawn.moments(*given(drawn.points)[:2]))


def hinge(run: Run) -> None:
    """On a grid of the bend and the noise, given which the slopes are Gaussian."""
    x = np.arange(run.size) / run.size
    y = np.maximum(x, 3 * x - 1.2) + 0.1 * np.sin(977 * x)
    bends, noises = grid(0.5, 0.7, 1000), grid(0.05, 0.1, 200)
    tables = (np.array([np.minimum(x, bend), np.maximum(0, x - bend), y]) for bend in bends)
    squares = (np.array([table @ table.T for table in tables])[:, None] / noises[:, None, None] ** 2).reshape(-1, 3, 3)
    bend, noise = np.repeat(bends, len(noises)), np.tile(noises, len(bends))
    slopes, variances, logs = gaussian(squares[:, :2, :2] + np.eye(2) / 25, squares[:, :2, 2])
    cells = Weighted(bend, logs - squares[:, 2, 2] / 2 - run.size * np.log(noise) - noise, False)
    moments(":bend", run.series(":bend"), cells.moments(bend))
    moments(":after", run.series(":after"), cells.moments(slopes[:, 1], variances[:, 1:]))


def garch(run: Run) -> None:
    times = np.arange(run.size)
    squares = ((1 + 0.6 * np.sin(0.05 * times)) * np.sin(12.9 * times * times)) ** 2

    def log_density(points: Array) -> Array:
        base, (shock, memory) = np.exp(points[:, 0]), logistic(points[:, 1:].T)
        logs = np.log(base * shock * (1 - shock) ** 4 * memory**4 * (1 - memory) ** 2) - 5 * base
        variance = np.ones(len(points))
        for square in squares:
            logs -= (square / variance + np.log(variance)) / 2
            variance = base + shock * square + memory * variance
        return np.asarray(logs)

    drawn = adapted(log_density, 3, 6000)
    moments(":memory", run.series(":memory"), drawn.moments(logistic(drawn.points[:, 2])))


def kernel(run: Run) -> None:
    xs, ys = run.made_up("[xs ys]").reshape(2, -1)
    squares = (xs - xs[:, None]) ** 2

    def log_density(height: float, noise: float, width: float) -> float:
        covariance = height**2 * np.exp(-0.5 * np.minimum(squares / width**2, 200)) + noise**2 * np.eye(len(xs))
        log_likelihood = -(ys @ np.linalg.solve(covariance, ys) + np.linalg.slogdet(covariance)[1]) / 2
        return float(log_likelihood + math.log(height * noise * width**4) - height**2 / 18 - noise**2 / 2 - 2 * width)

    drawn = adapted(lambda points: np.array([log_density(*np.exp(point)) for point in points]), 3, 400_000 // len(xs))
    moments("[height noise width]", run.elements("result"), drawn.moments(np.exp(drawn.points)))


def mirror(run: Run) -> None:
    stations, distances = run.columns()
    width = 0.02
    east, north = (axis.ravel() for axis in np.meshgrid(np.arange(1, 5, width), np.arange(-7, 7, width)))
    logs = np.log(normal(east, 0, 5) * normal(north, 2, 5) * width**2) - run.size * math.log(2 * math.pi) / 2
    for station in np.unique(stations):
        own = distances[stations == station]
        logs -= len(own) * (own.var() + (own.mean() - np.hypot(east - station, north)) ** 2) / 2
    truth = Weighted(east, logs, False).moments(np.column_stack([east, north]))
    moments("[east north]", run.series(":east") + run.series(":north"), truth)
    evidence(run.answer, np.logaddexp.reduce(logs))


def leave_one_out(run: Run) -> None:
    """Given the noise, a row's prediction from the other rows follows from its residual and its leverage."""
    x, y = run.columns()
    design, noise = np.column_stack([np.ones(run.size), x]), grid(0.45, 1.05, 300)
    precision = design.T @ design / noise[:, None, None] ** 2 + np.eye(2) / 25
    lines, variances, logs = gaussian(precision, y @ design / noise[:, None] ** 2)
    cells = Weighted(noise, logs - y @ y / (2 * noise**2) - run.size * np.log(noise) - noise**2 / 8, False)
    moments(":slope", run.series(":slope"), cells.moments(lines[:, 1], variances[:, 1:]))
    moments(":noise", run.series(":noise"), cells.moments(noise))

    sd, residuals = noise[:, None], y - lines @ design.T
    leverage = np.einsum("ri,nij,rj->nr", design, np.linalg.inv(precision), design) / sd**2
    elpd = -np.log(cells.weights @ (1 / normal(residuals / (1 - leverage), 0, sd / np.sqrt(1 - leverage))))
    # The error of a row's figure is about that of the mean of its log likelihood.
    typical = np.log(normal(residuals, 0, sd)) - leverage / 2
    spread = cells.moments(typical, leverage * (residuals / sd) ** 2 + leverage**2 / 2).sd
    draws = min(4000, *field(run.answer["predictions"], "ess_tail"))
    near("the elpd of a row", field(run.answer["pointwise"], "elpd"), elpd, np.divide(spread, math.sqrt(draws)))
    # Over the rows, a draw's effects add up to a chi-squared of the three parameters, whose variance is 6.
    near("the elpd", run.answer["loo"]["elpd"], elpd.sum(), math.sqrt(6 / draws))


def option(run: Run) -> None:
    drift, sd = 250 * 0.0002, 0.01 * math.sqrt(250)

    def above(power: int) -> float:
        """The part of the growth's moment that comes from gains, as in Black and Scholes's formula."""
        share = math.erfc(-(drift / sd + power * sd) / math.sqrt(2)) / 2
        return math.exp(power * drift + (power * sd) ** 2 / 2) * share

    mean, square = above(1) - above(0), above(2) - 2 * above(1) + above(0)
    moments(":payoff", run.series(":payoff"), Moments(100 * mean, 100 * math.sqrt(square - mean**2)))


def batches(run: Run) -> None:
    means = np.array(run.printed(r"[-\d.e]+"), float)
    truth = (1 / 4 + 9 + 8 + 7.5) / (1 / 4 + 3)
    near("the mean", means.mean(), truth, means.std(ddof=1) / math.sqrt(len(means)))
