"""The posterior mean of `:x` in each model of hard/, by quadrature, a filter on a grid or a closed form."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
TRUTHS: dict[str, Callable[[], float]] = {}


def truth(derive: Callable[[], float]) -> Callable[[], float]:
    TRUTHS[derive.__name__.replace("_", "-")] = derive
    return derive


def normal(x: ArrayLike, mean: ArrayLike, sd: ArrayLike) -> Array:
    return np.asarray(np.exp(-0.5 * (np.subtract(x, mean) / sd) ** 2) / np.multiply(sd, np.sqrt(2 * np.pi)))


def laplace(x: ArrayLike, centre: ArrayLike, scale: float) -> Array:
    return np.asarray(np.exp(-np.abs(np.subtract(x, centre)) / scale) / (2 * scale))


def gamma(x: Array, shape: float, rate: float) -> Array:
    return np.asarray(np.exp(shape * math.log(rate) - math.lgamma(shape) + (shape - 1) * np.log(x) - rate * x))


def poisson_evidence(counts: list[int], shape: float, rate: float) -> float:
    """Of counts that share a rate with a gamma prior, but for their factorials."""
    prior = shape * math.log(rate) - math.lgamma(shape)
    return math.exp(prior + math.lgamma(shape + sum(counts)) - (shape + sum(counts)) * math.log(rate + len(counts)))


def product(factors: Iterable[Array]) -> Array:
    total = np.ones(1)
    for factor in factors:
        total = total * factor
    return total


def mean(values: ArrayLike, weights: Array) -> float:
    return float(np.sum(np.multiply(weights, values)) / np.sum(weights))


def grid(low: float, high: float, cells: int) -> Array:
    """The middles of equal cells."""
    return np.asarray(low + (np.arange(cells) + 0.5) * (high - low) / cells)


def forward(first: Array, step: Array, likelihoods: Iterable[Array]) -> tuple[Array, float]:
    """The last filtered state and the log evidence, where each reading follows a step from row to column."""
    log_evidence = 0.0
    for likelihood in likelihoods:
        first = first @ step * likelihood
        log_evidence += float(np.log(first.sum()))
        first = first / first.sum()
    return first, log_evidence


def linear_evidence(design: Array, ys: Array, prior_sd: float, noise_sd: float) -> float:
    """That of a regression with Gaussian noise and independent Gaussian coefficients."""
    covariance = prior_sd**2 * design @ design.T + noise_sd**2 * np.eye(len(ys))
    return float(np.exp(-0.5 * (ys @ np.linalg.solve(covariance, ys) + np.linalg.slogdet(covariance)[1])))


@truth
def level_jump() -> float:
    x = grid(-5, 8, 2600)
    readings = (laplace(y, x, 0.5) for y in [0] * 30 + [5] * 10)
    return mean(x, forward(normal(x, 0, 1), normal(x, x[:, None], 0.1), readings)[0])


@truth
def outliers() -> float:
    x = grid(-60, 60, 200_000)
    ys = [-8.2, -8.0, -7.7, -7.9, 11.6, 12.0, 12.3, 12.2]
    return mean(x, normal(x, 0, 20) * product(1 / (1 + ((y - x) / 0.2) ** 2) for y in ys))


@truth
def long_series() -> float:
    x = grid(-6, 6, 2400)
    readings = (laplace(2 * np.sin(1 + 0.4 * t), x, 0.3) for t in reversed(range(150)))
    return mean(x, normal(x, 0, 1) * forward(np.ones_like(x), normal(x[:, None], 0.9 * x, 0.5), readings)[0])


@truth
def static_drift() -> float:
    x, drifts = grid(-2, 4, 600), grid(0.1, 0.9, 60)
    log_evidence = []
    for drift in drifts:
        start = normal(x, drift, 0.3) * laplace(1, x, 0.3)
        readings = (laplace(1 + 0.5 * np.sin(1.7 * t), x, 0.3) for t in range(1, 50))
        log_evidence.append(forward(start, normal(x, 0.5 * x[:, None] + drift, 0.3), readings)[1])
    return mean(drifts, normal(drifts, 0, 2) * np.exp(np.array(log_evidence) - max(log_evidence)))


@truth
def rare_disease() -> float:
    x = grid(-12, 12, 100_000)
    well, sick = (np.sum(normal(x, 0, 1) * laplace(5.9, x + shift, 0.15)) for shift in (0, 8))
    return mean([0, 1], np.array([(1 - 1e-6) * well, 1e-6 * sick]))


@truth
def rare_fault() -> float:
    return mean([0, 1], np.array([(1 - 1e-6) * 1.5e-7, 1e-6 * 0.9]))


@truth
def square_root() -> float:
    x = grid(-6, 6, 1_000_000)
    return mean(x, normal(x, 3, 6) * laplace(25, x * x, 0.02))


@truth
def spike_and_slab() -> float:
    level, slope = grid(-1, 3, 800)[:, None], grid(-2, 4, 1200)
    rows = [(i / 10 - 1, 1 + 1.3 * (i / 10 - 1) + 0.6 * np.sin(2.3 * i)) for i in range(20)]
    without = normal(level, 0, 10) * product(laplace(y, level, 0.5) for _, y in rows)
    within = normal(level, 0, 10) * product(laplace(y, level + slope * x, 0.5) for x, y in rows)
    return mean([0, 1], np.array([without.sum(), np.sum(within * normal(slope, 0, 1000)) * 6 / 1200]))


@truth
def funnel() -> float:
    log_spread, score = grid(-12, 5, 850), grid(-8, 8, 8000)[:, None]
    ys = [0.4, -0.9, 1.1, 0.2, -0.5, 0.7]
    groups = (np.sum(normal(score, 0, 1) * laplace(y, score * np.exp(log_spread), 0.7), axis=0) for y in ys)
    return mean(log_spread, normal(log_spread, 0, 2) * product(groups))


@truth
def polynomial() -> float:
    x = np.arange(12) / 2 - 3
    ys = 0.085 * x**3 + 0.4 * x**2 + 0.4 * np.sin(2.3 * np.arange(12))
    return mean(range(5), np.array([linear_evidence(np.vander(x, degree + 1), ys, 1, 0.5) for degree in range(5)]))


@truth
def two_clusters() -> float:
    other = grid(-7, 7, 1400)
    one = other[:, None]
    ys = [-5.1, -4.9, -5.3, -4.7, 5.1, 4.9, 5.3, 4.7, 5.0, 5.2]
    likelihood = product(0.55 * laplace(y, one, 0.3) + 0.45 * laplace(y, other, 0.3) for y in ys)
    return mean(one, normal(one, 0, 10) * normal(other, 0, 10) * likelihood)


@truth
def change_point() -> float:
    counts = [9, 8, 10, 9, 4, 5, 4, 5, 4, 5, 4, 5, 4, 5, 4, 1, 1, 0, 1, 1]
    splits = [poisson_evidence(counts[:k], 2, 0.5) * poisson_evidence(counts[k:], 2, 0.5) for k in range(1, 21)]
    return mean(grid(0, 20, 20), np.array(splits))


@truth
def contaminated() -> float:
    slope = grid(-25, 25, 500_000)
    points = [(1, 2.1), (2, 3.9), (3, 6.1), (4, 8.0), (1.5, -4.4), (2.5, -7.6), (3.5, -10.5), (4.5, -13.4)]
    likelihood = product(0.3 * normal(y, 0, 10) + 0.7 * laplace(y, slope * x, 0.1) for x, y in points)
    return mean(slope, normal(slope, 0, 5) * likelihood)


@truth
def frequency() -> float:
    x = grid(0, 12, 100_000)
    return mean(x, product(normal(np.sin(2.2 * t), np.sin(x * t), 0.2) for t in [1.0, 2.0, 3.05, 4.0, 5.02, 7.0]))


@truth
def volatility() -> float:
    x = grid(-5, 5, 1000)
    readings = (normal(25 if t == 12 else 0.5 * np.sin(1 + 2.3 * t), 0, np.exp(x)) for t in reversed(range(100)))
    return mean(x, normal(x, 0, 1) * forward(np.ones_like(x), normal(x[:, None], 0.97 * x, 0.2), readings)[0])


@truth
def static_scale() -> float:
    x, scales = grid(-5, 5, 1000), grid(0.05, 1.05, 100)
    log_evidence = []
    for scale in scales:
        readings = (laplace(np.sin(0.2 * t) + 0.6 * np.sin(2.3 * t), x, 0.5) for t in range(1, 40))
        log_evidence.append(
            forward(normal(x, 0, scale) * laplace(0, x, 0.5), normal(x, x[:, None], scale), readings)[1]
        )
    return mean(scales, np.exp(np.array(log_evidence) - max(log_evidence)))


@truth
def rare_pair() -> float:
    demand = grid(0, 20, 200_000)
    usual, both = (np.sum(gamma(demand, 4, 4) * laplace(9.2, gain * demand, 0.4)) for gain in (1, 10))
    return mean([0, 1], np.array([(1 - 1e-4) * usual, 1e-4 * ((1 - 2e-4) * usual + 2e-4 * both)]))


@truth
def bursts() -> float:
    total, counts = grid(7, 11, 40_000), range(1, 15)
    return mean(counts, np.array([0.7**n * np.sum(gamma(total, 20 * n, 10) * laplace(9, total, 0.05)) for n in counts]))


@truth
def dispersion() -> float:
    log_shapes = grid(-10, 14, 2400)
    shapes = np.exp(log_shapes) + 0.5
    evidence = [math.prod(poisson_evidence([n], shape, shape / 5) for n in [4, 6, 5, 3, 7, 5]) for shape in shapes]
    return mean(log_shapes, normal(log_shapes, 2, 2) * evidence)


@truth
def ridges() -> float:
    one, noise = grid(-12, 12, 4800), grid(-1, 1, 2000)[:, None]
    likelihood = np.sum(laplace(noise, 0, 0.05) * normal(4 + noise, 0, 2 * np.abs(one)), axis=0)
    return mean(one, normal(one, 0.5, 2) * likelihood)


@truth
def far_mode() -> float:
    x = grid(-40, 25, 100_000)
    return mean(x, normal(x, 5, 30) * normal(0, (x - 10) * (x + 25), 20))


@truth
def rare_jumps() -> float:
    x = grid(-6, 9, 3000)
    step = 1e-5 * normal(x, x[:, None], 5) + (1 - 1e-5) * normal(x, x[:, None], 0.05)
    return mean(x, forward(normal(x, 0, 1), step, (laplace(y, x, 0.5) for y in [0] * 12 + [3] * 3))[0])


@truth
def easy_logistic() -> float:
    slope = grid(-15, 15, 10_000)
    signs = [(i / 3 - 1.5) * np.sign(i - 4.5 + 4 * np.sin(2.3 * i)) for i in range(10)]
    return mean(slope, normal(slope, 0, 2) * product(1 / (1 + np.exp(-slope * sign)) for sign in signs))


@truth
def easy_regimes() -> float:
    readings = (laplace(y, [0, 1], 1) for y in [0.2, 1.3, 0.9, -0.1, 0.6])
    return mean([0, 1], forward(np.array([1.0, 0.0]), np.array([[0.7, 0.3], [0.2, 0.8]]), readings)[0])


@truth
def easy_walk() -> float:
    x = grid(-8, 8, 1600)
    start = normal(x, 0, 0.7) * laplace(0.3, x, 1)
    return mean(x, forward(start, normal(x, x[:, None], 0.7), (laplace(y, x, 1) for y in [0.9, 0.4]))[0])
