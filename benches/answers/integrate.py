"""Posteriors of continuous parameters, by quadrature and by importance sampling."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from truths import Array

from .compare import Moments

LogDensity = Callable[[Array], Array]  # of each row of points
FREEDOM = 5  # of the Student proposal, whose tails are heavier than those of any posterior here


class Weighted(NamedTuple):
    points: Array
    log_weights: Array
    sampled: bool = True

    @property
    def weights(self) -> Array:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return np.asarray(weights / weights.sum())

    @property
    def effective(self) -> float:
        return float(1 / np.sum(self.weights**2))

    def moments(self, values: Array, variances: Array | None = None) -> Moments:
        """Of quantities with a row of values for each point, or of means and variances given that point."""
        if self.sampled and self.effective < 200:
            raise ArithmeticError(f"the reference rests on {self.effective:.0f} draws")
        weights, values = self.weights, values.reshape(len(self.points), -1)
        squares = (values - weights @ values) ** 2
        sd = np.sqrt(weights @ (squares if variances is None else squares + variances))
        return Moments(weights @ values, sd, np.sqrt(weights**2 @ squares) * self.sampled)

    def log_evidence(self) -> tuple[float, float]:
        """With its standard error."""
        count = len(self.points)
        return np.logaddexp.reduce(self.log_weights) - math.log(count), math.sqrt(1 / self.effective - 1 / count)


def newton(derivatives: Callable[[Array], tuple[Array, Array]], point: Array) -> tuple[Array, Array]:
    """The mode and a root of the covariance there, from the gradient and the precision at any point."""
    for _ in range(50):
        gradient, precision = derivatives(point)
        step = np.linalg.solve(precision, gradient)
        point = point + step
        if step @ gradient < 1e-10:
            return point, np.linalg.cholesky(np.linalg.inv(precision))
    raise ArithmeticError("Newton's method did not converge")


def hermite(log_density: LogDensity, mode: Array, root: Array, nodes: int) -> Weighted:
    """Gauss-Hermite quadrature about a mode."""
    places, weights = np.polynomial.hermite_e.hermegauss(nodes)
    cells = np.indices([nodes] * len(mode)).reshape(len(mode), -1).T
    points = mode + places[cells] @ root.T
    return Weighted(points, log_density(points) + np.sum(np.log(weights[cells]) + places[cells] ** 2 / 2, 1), False)


def around(log_density: LogDensity, mode: Array, root: Array, count: int) -> Weighted:
    """Importance sampling from a Gaussian, for many parameters whose posterior is nearly that."""
    scores = np.random.default_rng(1).standard_normal((count, len(mode)))
    points = mode + scores @ root.T
    proposal = -0.5 * np.sum(scores**2 + math.log(2 * math.pi), 1) - np.log(np.diag(root)).sum()
    return Weighted(points, log_density(points) - proposal)


def adapted(log_density: LogDensity, dimensions: int, count: int = 3000) -> Weighted:
    """Importance sampling of a few unconstrained parameters, from a proposal that is refitted to its own draws."""
    rng = np.random.default_rng(1)
    centre = np.zeros(dimensions)
    root: NDArray[np.floating] = np.eye(dimensions)

    def draw(count: int) -> Weighted:
        scores = rng.standard_normal((count, dimensions)) / np.sqrt(rng.chisquare(FREEDOM, (count, 1)) / FREEDOM)
        points = centre + scores @ root.T
        proposal = -(FREEDOM + dimensions) / 2 * np.log1p(np.sum(scores**2, 1) / FREEDOM)
        return Weighted(points, log_density(points) - proposal)

    for _ in range(50):
        flattened = drawn = draw(count // 10)
        while flattened.effective < count / 100:
            flattened = flattened._replace(log_weights=flattened.log_weights * 0.7)
        centre = flattened.weights @ drawn.points
        root = np.linalg.cholesky(np.cov(drawn.points.T, aweights=flattened.weights))
        if drawn.effective > count / 30:
            return draw(count)
    raise ArithmeticError("the proposal did not settle")


def gaussian(precision: Array, shift: Array) -> tuple[Array, Array, Array]:
    """For a stack of exp(shift·x - x·precision·x / 2): the means, variances, and log integrals but for a constant."""
    covariance = np.linalg.inv(precision)
    means = np.einsum("nij,nj->ni", covariance, shift)
    log_integrals = (np.sum(means * shift, 1) - np.linalg.slogdet(precision)[1]) / 2
    return means, np.einsum("nii->ni", covariance), log_integrals
