"""The posterior of one label."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from . import _native
from ._data import to_array, to_index
from ._draws import variables

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from numpy.typing import ArrayLike, NDArray

    from ._answer import Answer

    Doubles = NDArray[np.float64]

MOST_LISTED = 12


def missing(key: object, known: list[Any], noun: str) -> KeyError:
    listed = ", ".join(map(repr, known[:MOST_LISTED])) + (", ..." if len(known) > MOST_LISTED else "")
    return KeyError(f"there is no {noun} {key!r}; " + (f"the {noun}s are {listed}" if known else "there are none"))


@dataclasses.dataclass(frozen=True)
class Accuracy:
    """A series of predictions, scored against its true values."""

    share: float
    """The share of the steps at which the true value is the most probable."""
    log_loss: float
    """The mean of minus the log probability of the true value."""
    confusion: pd.DataFrame = dataclasses.field(repr=False, compare=False)
    """For each true value, the number of steps at which each value is the most probable."""


class Posterior:
    """The posterior of one label. The k-th time that a run predicts the label is its index k.

    Each figure is an array by index, with a further dimension for each level if the values are vectors, and with NaN
    where there is none. If the values are maps or vectors, `posterior[key]` is the posterior of one part of them.
    """

    __slots__ = ("_answer", "_native")
    # Otherwise Python would iterate by asking for the parts 0, 1, 2 and so on.
    __iter__ = None

    def __init__(self, native: _native.Posterior, answer: Answer) -> None:
        self._native = native
        self._answer = answer

    def __getitem__(self, key: Any) -> Posterior:
        native = self._native.part(key)
        if native is None:
            raise missing(key, self.keys(), "part")
        return Posterior(native, self._answer)

    def __reduce__(self) -> tuple[Any, ...]:
        return _follow, (self._answer, self._native.keys_from_answer())

    def __repr__(self) -> str:
        return self._native.text().rstrip()

    def _repr_html_(self) -> str:
        return self._native.html()

    def keys(self) -> list[Any]:
        """The keys of the parts of its values."""
        return self._native.keys()

    def _check_numbers(self) -> _native.Posterior:
        if not self._native.has_numbers():
            instead = f"pick one of the parts {self.keys()}" if self.keys() else "ask for `probabilities` or `mode`"
            raise ValueError(f"these values are not numbers: {instead}")
        return self._native

    @property
    def index(self) -> NDArray[np.int64]:
        """The index of each row. In the answer of a filter's step, it goes on from the steps before."""
        return self._native.index()

    @property
    def mean(self) -> Doubles:
        """The mean of numbers, or the probability of true."""
        return self._check_numbers().statistic("mean")

    @property
    def sd(self) -> Doubles:
        """The standard deviation."""
        return self._check_numbers().statistic("sd")

    @property
    def median(self) -> Doubles:
        """The median of numbers."""
        return self.quantile(0.5)

    def quantile(self, q: ArrayLike) -> Doubles:
        """The quantile of numbers at `q`. As in numpy, several quantiles lie along a new first dimension."""
        return _each(self._check_numbers().quantile, q)

    def cdf(self, x: ArrayLike) -> Doubles:
        """The probability of a number no greater than `x`. Several lie along a new first dimension."""
        return _each(self._check_numbers().cdf, x)

    @property
    def probabilities(self) -> pd.DataFrame:
        """A row for each index, and a column for each value. Vectors and maps are tuples there."""
        import pandas as pd

        values, cells = self._native.probabilities()
        return pd.DataFrame(cells, pd.Index(self.index, name="index"), to_index(values), copy=False)

    @property
    def mode(self) -> NDArray[Any]:
        """The most probable value."""
        return to_array(self._native.mode())

    @property
    def mass(self) -> Doubles:
        """The probability that a run makes the prediction. The other figures take it as given that it does."""
        return self._native.mass()

    @property
    def standard_error(self) -> Doubles:
        """In a `Fit`, the standard error of a number that follows from the parameters alone."""
        return self._native.statistic("standard_error")

    @property
    def mcse(self) -> Doubles:
        """The Monte Carlo standard error of the mean or, for categories, the greatest of any probability."""
        return self._native.statistic("mcse")

    @property
    def ess(self) -> Doubles:
        """The effective sample size; for chains, that of the bulk."""
        return self._native.statistic("ess")

    @property
    def ess_tail(self) -> Doubles:
        """The effective sample size of chains for the 5% and 95% quantiles."""
        return self._native.statistic("ess_tail")

    @property
    def r_hat(self) -> Doubles:
        """The rank-normalised split R-hat of chains."""
        return self._native.statistic("r_hat")

    @property
    def draws(self) -> NDArray[Any]:
        """Its part of `Answer.draws`, by chain, draw and index."""
        found = variables(*self._answer._with_draws().variables(self._native))
        if len(found) != 1 or found[0].name:
            raise ValueError("these values do not make one array: pick a part of them, or use `Answer.draws`")
        return found[0].values()

    def accuracy(self, truth: Any) -> Accuracy:
        """Scores it against a true value for each index. An index whose value is None or NaN does not count."""
        import pandas as pd

        found = self._native.accuracy(truth)
        rows, columns = (to_index(found["classes"], name) for name in ("true", "predicted"))
        return Accuracy(found["share"], found["log_loss"], pd.DataFrame(found["confusion"], rows, columns))


def _each(figure: Any, at: ArrayLike) -> Doubles:
    import numpy as np

    points = np.asarray(at, float)
    return np.array([_each(figure, point) for point in points] if points.ndim else figure(float(points)))


def _follow(whole: Any, keys: list[Any]) -> Any:
    for key in keys:
        whole = whole[key]
    return whole
