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


def cauchy(x: ArrayLike, centre: ArrayLike, scale: ArrayLike) -> Array:
    return np.asarray(1 / (np.pi * np.multiply(scale, 1 + (np.subtract(x, centre) / scale) ** 2)))


def poisson(count: int, rate: Array) -> Array:
    return np.asarray(np.exp(count * np.log(rate) - rate - math.lgamma(count + 1)))


def logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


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


def mean_by_logs(values: Array, log_weights: Iterable[float]) -> float:
    logs = np.fromiter(log_weights, float)
    return mean(values, np.exp(logs - logs.max()))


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
def rate_jump() -> float:
    x = grid(-3, 5, 2000)
    counts = (poisson(n, np.exp(x)) for n in [3] * 25 + [14] * 6)
    return mean(x, forward(normal(x, 1, 1), normal(x, x[:, None], 0.06), counts)[0])


@truth
def heavy_steps() -> float:
    x = grid(-6, 6, 3000)
    readings = (normal(y, x, 0.3) for y in [0.1, -0.2, 0.0, 0.3, -0.1, 0.1, 0.0, -0.3, 1.9, 2.2, 1.8, 2.1])
    return mean(x, forward(normal(x, 0, 1), cauchy(x, x[:, None], 0.05), readings)[0])


@truth
def reset() -> float:
    x = grid(-18, 18, 72_000)
    level = fresh = normal(x, 0, 3) / normal(x, 0, 3).sum()
    for y in [0.3, -0.1, 0.2, 0.0, 0.4, 0.1, -0.2, 0.2, 1.9, 1.7, 2.1]:
        level = (0.998 * level + 0.002 * level.sum() * fresh) * laplace(y, x, 0.5)
    return mean(x, level)


@truth
def two_camps() -> float:
    x = grid(-30, 30, 100_000)
    ys = [-0.3, 0.1, 0.4, 0.0, -0.1, 6.9, 7.0, 7.1, 7.05, 6.2]
    return mean(x, normal(x, 0, 10) * product((1 + ((y - x) / 0.3) ** 2 / 2) ** -1.5 for y in ys))


@truth
def wild_reading() -> float:
    x = grid(-5, 7, 2400)
    ys = [0.2, 0.5, 0.1, 30, 0.3, -0.2, -0.4, 0.0, 0.1, -25, 0.2, 0.0, 3.0, 3.1]
    first, *readings = (0.98 * laplace(y, x, 0.2) + 0.02 * laplace(y, x, 10) for y in ys)
    return mean(x, forward(normal(x, 0, 0.3) * first, normal(x, 0.9 * x[:, None], 0.3), readings)[0])


@truth
def wild_scale() -> float:
    log_scale, stretched = grid(-10, 8, 600), grid(-9, 9, 8000)[:, None]
    # The grid of centres is finest at the core of the readings.
    centre = 1 + 0.01 * np.sinh(stretched)
    likelihood = product(cauchy(y, centre, np.exp(log_scale)) for y in [1.0, 1.02, 0.99, 4, -6, 15, -40])
    evidence = np.sum(likelihood * normal(centre, 0, 5) * np.cosh(stretched), axis=0)
    return mean(log_scale, normal(log_scale, 0, 2) * evidence)


@truth
def long_counts() -> float:
    x = grid(-4, 4, 800)
    first, *counts = (poisson(t * t % 13, 5 * np.exp(x)) for t in range(200))
    return mean(x, forward(normal(x, 0, 0.2) * first, normal(x, 0.95 * x[:, None], 0.2), counts)[0])


@truth
def long_regimes() -> float:
    log_odds = grid(-2, 7, 450)
    readings = [laplace(np.sin(0.15 * t) + np.sin(2.3 * t), [1, -1], 1) for t in range(300)]
    steps = (np.array([[stay, 1 - stay], [1 - stay, stay]]) for stay in logistic(log_odds))
    log_evidence = np.array([forward(np.array([1.0, 0.0]), step, readings)[1] for step in steps])
    return mean_by_logs(log_odds, log_evidence + np.log(normal(log_odds, 0, 3)))


@truth
def long_streaks() -> float:
    x = grid(-8, 8, 1600)
    games = (logistic(x * np.sign(np.cos(0.1 * t) + np.sin(2.3 * t))) for t in reversed(range(120)))
    return mean(x, normal(x, 0, 2) * forward(np.ones_like(x), normal(x, x[:, None], 0.15), games)[0])


@truth
def static_persistence() -> float:
    x, shares = grid(-4, 4, 800), grid(-1, 1, 200)
    first, *readings = (laplace(np.sin(0.5 * t) + 0.5 * np.sin(2.3 * t), x, 0.3) for t in range(40))
    steps = (normal(x, share * x[:, None], 0.5) for share in shares)
    return mean_by_logs(shares, (forward(normal(x, 0, 0.5) * first, step, readings)[1] for step in steps))


@truth
def static_gain() -> float:
    x, log_gains = grid(-4, 4, 2000), grid(0, 2.2, 110)
    step, log_weights = normal(x, 0.8 * x[:, None], 0.5), []
    for log_gain in log_gains:
        first, *readings = (laplace(3 * np.sin(0.7 * t), np.exp(log_gain) * x, 0.5) for t in range(30))
        log_weights.append(forward(normal(x, 0, 0.5) * first, step, readings)[1] - log_gain**2 / 2)
    return mean_by_logs(log_gains, log_weights)


@truth
def static_noise() -> float:
    x, scales = grid(-4, 4, 1000), grid(0.1, 1.6, 150)
    step, log_evidence = normal(x, x[:, None], 0.2), []
    for scale in scales:
        first, *readings = (laplace(np.sin(0.1 * t) + 0.9 * np.sin(2.3 * t), x, scale) for t in range(50))
        log_evidence.append(forward(normal(x, 0, 0.2) * first, step, readings)[1])
    return mean_by_logs(scales, log_evidence)


@truth
def rare_offset() -> float:
    total = grid(-6, 12, 90_000)
    likelihood = product(laplace(y, total, 0.2) for y in [6.1, 5.9, 6.0, 6.2])
    steady, slipped = (np.sum(normal(total, 0, sd) * likelihood) for sd in (1, np.sqrt(101)))
    return mean([0, 1], np.array([(1 - 1e-7) * steady, 1e-7 * slipped]))


@truth
def rare_source() -> float:
    log_rate = grid(-2, 7, 9000)
    evidence = [np.sum(normal(log_rate, centre, 0.35) * poisson(34, np.exp(log_rate))) for centre in (1, 2.2, 3.4)]
    return mean(range(3), np.array([1, 1e-5, 1e-8]) * evidence)


@truth
def rare_load() -> float:
    x = grid(-5, 12, 17_000)
    return mean(x, normal(x, 0, 1) * logistic(8 * (x - 5)))


@truth
def angle() -> float:
    x = grid(0, 6.28, 628_000)
    return mean(x, laplace(0.5, np.cos(3 * x), 0.02) * laplace(1, np.sin(x), 1))


@truth
def beacons() -> float:
    east, north = grid(2, 4, 1000)[:, None], grid(-6, 6, 6000)
    likelihood = laplace(5, np.hypot(east, north), 0.05) * laplace(5, np.hypot(east - 6, north), 0.05)
    return mean(north, normal(north, 2, 5) * np.sum(normal(east, 0, 5) * likelihood, axis=0))


@truth
def cubic() -> float:
    x = grid(-6, 6, 1_200_000)
    return mean(x, normal(x, 1, 3) * laplace(5, x**3 - 16 * x, 0.1))


@truth
def logit_funnel() -> float:
    log_spread, score = grid(-13, 3, 800), grid(-8, 8, 4000)[:, None]
    chance = logistic(score * np.exp(log_spread))
    groups = (normal(score, 0, 1) * chance**n * (1 - chance) ** (20 - n) for n in [9, 11, 12, 8, 10, 13, 9, 10])
    return mean(log_spread, normal(log_spread, -1, 2) * product(group.sum(axis=0) for group in groups))


@truth
def laplace_funnel() -> float:
    log_scale, stretched = grid(-18, 9, 540), grid(-16, 16, 32_000)[:, None]
    score = 1e-5 * np.sinh(stretched)
    prior = laplace(score, 0, 1) * np.cosh(stretched)
    effects = (np.sum(prior * cauchy(y, score * np.exp(log_scale), 0.5), axis=0) for y in [0.2, -0.4, 6.0, 0.1])
    return mean(log_scale, normal(log_scale, 0, 3) * product(effects))


@truth
def sources() -> float:
    total, counts = grid(14, 20, 60_000), range(1, 25)
    evidence = [np.sum(gamma(total, 5 * n, 2) * laplace(17, total, 0.1)) for n in counts]
    return mean(counts, np.array([2.0**n / math.factorial(n) for n in counts]) * evidence)


@truth
def one_or_two() -> float:
    other = grid(-50, 50, 5000)
    one, prior = other[:, None], normal(other, 0, 10) / 50
    ys = [2.6, 3.0, 2.8, 2.7, 4.1, 4.0, 4.3, 3.9]
    likelihood = product((laplace(y, one, 0.3) + laplace(y, other, 0.3)) / 2 for y in ys)
    return mean([0, 1], np.array([np.diagonal(likelihood) @ prior, prior @ likelihood @ prior]))


@truth
def level_drop() -> float:
    x, ys = grid(-9, 6, 3000), [0.1, -0.2, 0.0, 0.2, -0.1, 0.1, -2.4, -2.6, -2.5]
    start = laplace(x, 0, 0.25) * cauchy(ys[0], x, 0.3)
    return mean(x, forward(start, laplace(x, x[:, None], 0.25), (cauchy(y, x, 0.3) for y in ys[1:]))[0])


@truth
def censored() -> float:
    centre = grid(-20, 70, 90_000)
    above = np.array([0.5 * math.erfc((3 - one) / math.sqrt(2)) for one in centre])
    return mean(
        centre, normal(centre, 0, 10) * above**3 * product(cauchy(y, centre, 0.5) for y in [1.2, 0.7, 1.9, -14])
    )


@truth
def long_detection() -> float:
    logits, step = grid(-4, 16, 1000), np.array([[0.85, 0.15], [0.1, 0.9]])
    seen = [math.sin(0.2 * t) + math.sin(2.1 * t) > 0.3 for t in range(200)]
    chances = (np.array([0.05, chance]) for chance in logistic(logits))
    logs = [forward(np.array([1.0, 0.0]), step, (own if y else 1 - own for y in seen))[1] for own in chances]
    return mean_by_logs(logits, logs - np.abs(logits))


@truth
def static_spread() -> float:
    log_steps, x = grid(-3, 1.5, 90), grid(-7, 7, 1400)
    readings = [poisson(count, np.exp(x)) for count in [3, 2, 5, 9, 14, 8, 4, 1, 2, 6, 11, 7]]

    def log_evidence(sd: float) -> float:
        start = normal(x, 1, sd) * readings[0]
        return math.log(start.sum()) + forward(start / start.sum(), normal(x, x[:, None], sd), readings[1:])[1]

    return mean_by_logs(log_steps, (log_evidence(math.exp(log)) - 2 * (log + 1) ** 2 for log in log_steps))


@truth
def rare_triple() -> float:
    log_rate = grid(-1, 3, 4000)
    likelihoods = (product(poisson(count, times * np.exp(log_rate)) for count in [8, 6, 9, 7]) for times in [1, 3])
    return mean([0, 1], np.array([own @ normal(log_rate, 1, 0.2) for own in likelihoods]) * [0.9998, 0.0002])


@truth
def two_roots() -> float:
    x = grid(-8, 5, 1_300_000)
    return mean(x, cauchy(x, 0, 2) * laplace(18, x * x + 3 * x, 0.2))


@truth
def true_values() -> float:
    slope, noise = grid(-3, 5, 1600)[:, None], grid(0, 4, 2000)
    sd = np.sqrt(noise**2 + 0.2 * slope**2)
    rows = (normal(1.7 * math.sin(i) + math.cos(2.3 * i), 0.8 * slope * 1.4 * math.sin(i), sd) for i in range(16))
    return mean(noise, normal(noise, 0, 1) * np.sum(normal(slope, 0, 3) * product(rows), axis=0))


@truth
def matches() -> float:
    strength = grid(-20, 20, 40_000)
    wins = np.where(strength < 0, np.exp(strength) / 2, 1 - np.exp(-strength) / 2)
    return mean(strength, laplace(strength, 0, 1) * wins**3 * (1 - wins))


@truth
def stages() -> float:
    total, counts = grid(0, 60, 120_000), range(1, 11)
    evidence = [np.sum(gamma(total, n, 1) * cauchy(7.5, total, 0.2)) for n in counts]
    return mean(counts, np.array([math.comb(9, n - 1) * 0.25**n for n in counts]) * evidence)


@truth
def extra_zeros() -> float:
    share, log_rate = grid(0, 1, 2000), grid(-2, 3, 1000)[:, None]
    rows = (share * (y == 0) + (1 - share) * poisson(y, np.exp(log_rate)) for y in [0, 3, 1, 0, 2, 4])
    return mean(share, np.sum(normal(log_rate, 0, 2) * product(rows) ** 5, axis=0))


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
