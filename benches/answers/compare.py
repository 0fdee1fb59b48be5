"""How near an answer must be to the truth."""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from oracle import Json
from truths import Array

ROUNDING = 1e-8  # of an exact figure, as a share of it if it is above 1
ERRORS = 5  # the standard errors within which a sampled figure must be, as in `verger compare`


class Wrong(Exception):
    """An answer is not the truth."""


class Moments(NamedTuple):
    mean: ArrayLike
    sd: ArrayLike
    error: ArrayLike = 0  # of the mean, if it was itself sampled


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Wrong(otherwise)


def within(what: str, found: ArrayLike, truth: ArrayLike, tolerance: ArrayLike) -> None:
    found, truth = np.atleast_1d(np.asarray(found, float)), np.atleast_1d(np.asarray(truth, float))
    require(found.shape == truth.shape, f"{what} has the shape {found.shape}, not {truth.shape}")
    allowed = np.broadcast_to(np.asarray(tolerance, float) + ROUNDING * np.maximum(1, abs(truth)), truth.shape)
    excess = abs(found - truth) / allowed
    worst = np.unravel_index(np.argmax(excess), excess.shape)
    place = f"[{', '.join(map(str, worst))}]" * (excess.size > 1)
    require(excess[worst] <= 1, f"{what}{place} is {found[worst]:.9g}, not {truth[worst]:.9g} ± {allowed[worst]:.2g}")


def equal(what: str, found: ArrayLike, truth: ArrayLike) -> None:
    within(what, found, truth, 0)


def near(what: str, found: ArrayLike, truth: ArrayLike, error: ArrayLike) -> None:
    within(what, found, truth, ERRORS * np.asarray(error, float))


def rounded(what: str, printed: Sequence[str], truth: ArrayLike) -> None:
    halves = [0.5 * 10.0 ** int(Decimal(text).as_tuple().exponent) for text in printed]
    within(what, [float(text) for text in printed], truth, halves)


def field(predictions: Iterable[Json], key: str) -> Array:
    """NaN for a null, and 0 for a key that is absent, as `mcse` is from an exact answer."""
    return np.array([one.get(key, 0) for one in predictions], float)


def moments(what: str, predictions: Sequence[Json], truth: Moments) -> None:
    near(
        f"the mean of {what}", field(predictions, "mean"), truth.mean, np.hypot(field(predictions, "mcse"), truth.error)
    )
    draws = np.array([min(one.get("ess", np.inf), one.get("ess_tail", np.inf)) for one in predictions])
    near(f"the sd of {what}", field(predictions, "sd"), truth.sd, np.hypot(truth.sd / np.sqrt(draws), truth.error))


def chances(
    what: str, predictions: Sequence[Json], values: Iterable[object], truth: Array, error: ArrayLike = 0
) -> None:
    """The truth has a row for each prediction, and a column for each value as it is printed."""
    columns = {str(value): column for column, value in enumerate(values)}
    found = np.zeros((len(predictions), len(columns)))
    for row, prediction in zip(found, predictions):
        for entry in prediction["distribution"]:
            require(entry["value"] in columns, f"{what} cannot be {entry['value']:.60}")
            row[columns[entry["value"]]] += entry["probability"]
    require(len(found) == len(np.atleast_2d(truth)), f"{what} has {len(found)} steps")
    near(f"the chance of {what}", found, np.atleast_2d(truth), np.hypot(field(predictions, "mcse"), error)[:, None])


def unless_warned(answer: Json, comparison: Callable[[], None]) -> str | None:
    """For a workload that is too short to converge: it may miss the truth, but not in silence."""
    try:
        comparison()
    except Wrong:
        if not answer["warnings"]:
            raise
        return "off, and warns"
    return None


def evidence(answer: Json, truth: float, error: float = 0) -> None:
    near("the log evidence", answer["log_evidence"], truth, np.hypot(field([answer], "log_evidence_mcse"), error))
