"""Checks of the workloads that follow a continuous state."""

import math

import numpy as np

from truths import Array, normal

from .chain import Chain
from .compare import Moments, chances, equal, evidence, field, moments, require, rounded, unless_warned
from .integrate import around, newton
from .run import Run

DRIFT = 0.3**2  # the variance of a step in level.ppl


def walk(ys: Array, smoothed: bool) -> tuple[Array, Array, Array]:
    """The Kalman filter or smoother of level.ppl: the means, the sds, and the log evidence after each reading."""
    means, variances, logs, mean, variance = [], [], [], 0.0, 0.0
    for y in ys.tolist():
        total = variance + DRIFT + 1
        logs.append(-0.5 * ((y - mean) ** 2 / total + math.log(2 * math.pi * total)))
        variance = (variance + DRIFT) / total
        mean += variance * (y - mean)
        means.append(mean)
        variances.append(variance)
    for t in reversed(range(len(ys) - 1)) if smoothed else ():
        gain = variances[t] / (variances[t] + DRIFT)
        means[t] += gain * (means[t + 1] - means[t])
        variances[t] += gain**2 * (variances[t + 1] - variances[t] - DRIFT)
    return np.array(means), np.sqrt(variances), np.cumsum(logs)


def level_filtered(run: Run) -> None:
    means, sds, log_evidence = walk(run.made_up("(map :y rows)"), False)
    moments(":level", run.series(":level"), Moments(means, sds))
    evidence(run.answer, log_evidence[-1])


def level_smoothed(run: Run) -> str | None:
    """An early step rests on so few particles that its error is rough, but over all steps the errors must be true."""
    (means, sds, log_evidence), levels = walk(run.made_up("(map :y rows)"), True), run.series(":level")
    evidence(run.answer, log_evidence[-1])
    typical = np.sqrt(np.mean(((field(levels, "mean") - means) / field(levels, "mcse")) ** 2))
    require(typical < 1.5, f"the mean of :level is typically {typical:.1f} standard errors from the truth")
    return unless_warned(run.answer, lambda: moments(":level", levels, Moments(means, sds)))


def level_stream(run: Run) -> None:
    """A stream of particles gives no error for its log evidence."""
    means, sds, log_evidence = walk(run.columns()[0], False)
    moments(":level", run.series(":level"), Moments(means, sds))
    if "smc" not in run.command:
        equal("the log evidence", field(run.series(":level"), "log_evidence"), log_evidence)


def level_table(run: Run) -> None:
    means, sds, log_evidence = walk(run.columns()[0], True)
    rounded("the log evidence", run.printed(r"^log evidence (\S+)"), log_evidence[-1])
    steps, shown_means, shown_sds = zip(*map(str.split, run.printed(r"^ +\d+ +\S+ +\S+")))
    equal("the last step", int(steps[-1]), run.size - 1)
    rounded("the mean of :level", shown_means, means[list(map(int, steps))])
    rounded("the sd of :level", shown_sds, sds[list(map(int, steps))])


def tracker(run: Run) -> None:
    motion, jitter = np.eye(4) + np.eye(4, k=2), np.diag([0.05, 0.05, 0.01, 0.01])
    blur = np.array([[1, 0.3], [0.3, 1]])
    mean, covariance, log_evidence = np.array([0, 0, 1, 0.5]), jitter, 0.0
    for sighting in run.made_up("(map vec sightings)").reshape(-1, 2):
        miss, precision = sighting - mean[:2], np.linalg.inv(covariance[:2, :2] + blur)
        log_evidence += (math.log(np.linalg.det(precision)) - miss @ precision @ miss) / 2 - math.log(2 * math.pi)
        gain = covariance[:, :2] @ precision
        mean = motion @ (mean + gain @ miss)
        covariance = motion @ (covariance - gain @ covariance[:2]) @ motion.T + jitter
    moments("the state", run.elements("result"), Moments(mean, np.sqrt(np.diag(covariance))))
    evidence(run.answer, log_evidence)


def switching(run: Run) -> str | None:
    """On a grid of levels that is finer than the narrowest step, where sums of Gaussians are as good as integrals."""
    ys, (levels, width) = run.made_up("levels"), np.linspace(-6, 6, 241, retstep=True)
    switch = np.array([[0.9, 0.08, 0.02], [0.2, 0.7, 0.1], [0.1, 0.3, 0.6]])
    dynamics = (0.95, 0.1), (0.8, 0.5), (0.5, 1.5)
    moves = np.array([width * normal(levels, pull * levels[:, None], spread) for pull, spread in dynamics])
    states, log_evidence = Chain(
        np.outer([1, 0, 0], abs(levels) < width / 2).astype(float),
        lambda _, state: np.einsum("ri,rij->rj", switch.T @ state, moves),
        lambda _, ahead: switch @ np.einsum("rij,rj->ri", moves, ahead),
        lambda t: normal(ys[t], levels, 0.5),
        len(ys),
    ).smooth()
    last = states[-1].sum(0)
    evidence(run.answer, log_evidence)
    moments("the level", run.series("result"), Moments(last @ levels, np.sqrt(np.cov(levels, aweights=last, ddof=0))))
    regimes, names, truth = run.series(":regime"), (":calm", ":rough", ":wild"), states.sum(2)
    # Only a step for which Verger can give no error is excused.
    chances(":regime", [one | {"mcse": 1} if one.get("mcse", 0) is None else one for one in regimes], names, truth)
    return unless_warned(run.answer, lambda: chances(":regime", regimes, names, truth))


def boat(run: Run) -> None:
    """The path is linear in standard normal scores: for each axis, one of the start and one of each change of speed."""
    ranges, bearings = run.made_up("(map (juxt :range :bearing) fixes)").reshape(-1, 2).T
    steps = len(ranges)
    times = np.arange(steps + 1)
    effects = 0.05 * np.maximum(0, times[:, None] - times)
    effects[:, 0] = 1

    def path(scores: Array) -> tuple[Array, Array]:
        return 10 + times + scores[..., : steps + 1] @ effects.T, 20 + times + scores[..., steps + 1 :] @ effects.T

    def misses(scores: Array) -> Array:
        x, y = (axis[..., :-1] for axis in path(scores))
        return np.concatenate([ranges - np.hypot(x, y), (bearings - np.arctan2(y, x)) / 0.05], -1)

    def derivatives(scores: Array) -> tuple[Array, Array]:
        nudges = 1e-4 * np.eye(len(scores))
        slopes = (misses(scores - nudges) - misses(scores + nudges)) / 2e-4
        return slopes @ misses(scores) - scores, slopes @ slopes.T + np.eye(len(scores))

    def log_density(scores: Array) -> Array:
        squares = np.hstack([scores, misses(scores)]) ** 2
        return np.asarray(-0.5 * np.sum(squares + math.log(2 * math.pi), 1) - steps * math.log(0.05))

    drawn = around(log_density, *newton(derivatives, np.zeros(2 * steps + 2)), 20_000)
    speeds = 1 + 0.05 * drawn.points.reshape(-1, 2, steps + 1)[:, :, 1:].sum(2)
    ends = np.column_stack([speeds, *(axis[:, -1] for axis in path(drawn.points))])
    moments("[dx dy x y]", run.elements("result"), drawn.moments(ends))
    evidence(run.answer, *drawn.log_evidence())
