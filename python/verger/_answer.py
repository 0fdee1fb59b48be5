"""What inference gives."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from . import _native
from ._data import to_frame
from ._draws import Variable, draws_frame, inference_data, variables
from ._faults import Fault, warn
from ._notebook import Progress
from ._posterior import Posterior, missing

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd

    from ._model import Model
    from ._tasks import Call


@dataclasses.dataclass(frozen=True)
class Loo:
    """Leave-one-out cross-validation, by Pareto smoothed importance sampling."""

    elpd: float
    """The expected log predictive density. Of two models of the same data, the greater predicts better."""
    standard_error: float
    p_loo: float
    """The effective number of parameters."""
    unreliable: int
    """How many observations have a Pareto k above `greatest_good_k`."""
    greatest_good_k: float
    pointwise: pd.DataFrame = dataclasses.field(repr=False, compare=False)
    """The `elpd` and the `pareto_k` of each observation."""


class Answer(Mapping[Any, Posterior]):
    """What an inference found. It maps each label to its `Posterior`.

    The label `:open` is `answer["open"]`, `[:level 7]` is `answer["level", 7]`, and the query's own value is
    `answer["result"]`.
    """

    __slots__ = ("_drawn", "_native", "_origin")
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, native: _native.Answer, origin: tuple[Model, Call] | None = None) -> None:
        self._native = native
        self._origin = origin
        self._drawn: _native.Answer | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        import pickle

        origin = self._origin
        try:
            pickle.dumps(origin and origin[1].functions)
        except (pickle.PicklingError, AttributeError, TypeError):
            # The results are worth keeping even if the model has a lambda. They can then give no new draws.
            origin = None
        return type(self), (self._native, origin)

    def __getitem__(self, label: Any) -> Posterior:
        native = self._native.posterior(label)
        if native is None:
            raise missing(label, self._native.labels(), "label")
        return Posterior(native, self)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._native.labels())

    def __len__(self) -> int:
        return len(self._native.labels())

    def __repr__(self) -> str:
        return self._native.text().rstrip()

    def _repr_html_(self) -> str:
        return self._native.html()

    def _ipython_key_completions_(self) -> list[Any]:
        return list(self)

    @property
    def exact(self) -> bool:
        """Whether nothing was sampled, truncated or pruned."""
        return self._native.exact

    @property
    def log_evidence(self) -> float | None:
        """The log of the marginal likelihood. Chains may have none."""
        return self._native.log_evidence

    @property
    def warnings(self) -> list[str]:
        """The reasons to distrust it, which were also given as warnings."""
        return self._native.warnings

    @property
    def backend(self) -> str:
        """The backend that ran."""
        return self._native.backend

    @property
    def seed(self) -> int:
        """The seed that repeats it."""
        return self._native.seed

    @property
    def seconds(self) -> float:
        """The time that inference took."""
        return self._native.seconds

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C stopped the work, so that this is the answer so far."""
        return self._native.interrupted

    @property
    def diagnostics(self) -> dict[str, Any]:
        """The other figures of the command's JSON, such as `reason`, `chains`, `divergences` and `peak_states`."""
        return self._native.figures()

    def summary(self) -> pd.DataFrame:
        """A row for each prediction, or for each of its parts, with those figures that it has."""
        frame = to_frame(self._native.summary()).set_index("name").rename_axis(None).dropna(axis=1, how="all")
        return frame.drop(columns="mass") if "mass" in frame and (frame["mass"] == 1).all() else frame

    @property
    def loo(self) -> Loo:
        """Its cross-validation, after `loo=True`."""
        found = self._native.loo()
        if found is None:
            raise ValueError("the answer was not cross-validated: pass loo=True")
        return Loo(**found[0], pointwise=to_frame(found[1]).set_index("name").rename_axis(None))

    @property
    def checks(self) -> pd.DataFrame:
        """After `predictive=`, statistics of the data beside the central 90% of those of the replicates."""
        import pandas as pd

        rows = self._native.statistics()
        if not rows:
            raise ValueError('the answer has no predictive checks: pass predictive="posterior"')
        index = pd.MultiIndex.from_tuples([row[:2] for row in rows], names=["label", "statistic"])
        return pd.DataFrame([row[2] for row in rows], index)

    @property
    def draws(self) -> pd.DataFrame:
        """Equally weighted joint draws, with a row for each chain and draw.

        Chains have kept theirs. Any other backend runs again under the same seed, unless it was given `draws=True`.
        """
        return draws_frame(variables(*self._with_draws().variables(None)))

    def _with_draws(self, executor: Executor | None = None) -> _native.Answer:
        if self._native.draws is not None:
            return self._native
        self._drawn = self._drawn or self._again(executor)
        return self._drawn

    def _again(self, executor: Executor | None, **options: Any) -> _native.Answer:
        if self._origin is None:
            raise ValueError("this answer has no draws, and no model to make them: pass draws=True to run()")
        model, call = self._origin
        native: _native.Answer = model._infer(call.changed(draws=True, **options), None, executor, None)
        if native.interrupted:
            raise KeyboardInterrupt
        return native

    def _with_checks(self, kinds: list[str], executor: Executor | None) -> tuple[_native.Answer, _native.Answer]:
        """An answer with draws, and one with these kinds of checks of those same draws."""
        own = self._native
        if own.draws is not None and all(own.checked_draws(kind) == own.draws for kind in kinds):
            return own, own
        options: dict[str, Any] = {"loo": "log_likelihood" in kinds}
        options["predictive"] = next((kind.split("_")[0] for kind in kinds if kind.endswith("_predictive")), None)
        if own.draws is not None and self._origin:
            model, call = self._origin
            with Progress(None) as observer:
                if checks := model._program.check_draws(call.changed(**options), observer, own):
                    return own, checks
        if self.interrupted or self._origin is None:
            raise Fault("the runs of its draws cannot be made again")
        self._drawn = self._again(executor, **options)
        return self._drawn, self._drawn

    def to_arviz(
        self,
        *,
        log_likelihood: bool | Literal["by_label"] = True,
        predictive: bool = True,
        dims: Mapping[str, Sequence[str]] | None = None,
        coords: Mapping[str, Any] | None = None,
        executor: Executor | None = None,
    ) -> Any:
        """The draws as ArviZ holds them: an xarray `DataTree`, or before ArviZ 1.0 an `InferenceData`.

        It has the groups posterior, sample_stats, log_likelihood, posterior_predictive and observed_data. After
        `predictive="prior"` it has prior and prior_predictive in place of those about the posterior.

        `nuts` and `mh` have kept what that takes. Any other backend runs again under the same seed, on `executor` if
        one is given, unless it was given `draws=True`, `loo=True` and `predictive="posterior"`.

        Parameters
        ----------
        log_likelihood, predictive
            Whether to have those groups, which hold a number for each observation and draw. The log likelihoods of
            several labels are one variable, `observed`, so that `az.loo` scores them all; "by_label" keeps them apart.
        dims, coords
            The names of each variable's dimensions, and the coordinates of each dimension, as in `az.from_dict`.
        """
        is_prior = self._origin is not None and self._origin[1].options.get("predictive") == "prior"
        main = "prior" if is_prior else "posterior"
        kinds = ["log_likelihood"] * (bool(log_likelihood) and not is_prior) + [f"{main}_predictive"] * predictive
        try:
            drawn, checked = self._with_checks(kinds, executor) if kinds else (self._with_draws(executor), None)
        except Fault as fault:
            drawn, checked = self._with_draws(executor), None
            warn([f"there is no {' or '.join(kinds)} for ArviZ: {fault.message}"])
        chains, found = drawn.variables(None)
        groups = {main: variables(chains, found)}
        if statistics := drawn.trajectories():
            groups["sample_stats"] = [Variable.of_statistic(*each, chains) for each in statistics.items()]
        if checked:
            groups |= {kind: variables(chains, checked.checked(kind)) for kind in kinds}
            groups["observed_data"] = variables(1, checked.checked("observed_data"))
            if log_likelihood is True and len(groups.get("log_likelihood", ())) > 1:
                groups["log_likelihood"] = [Variable.joined("observed", groups["log_likelihood"])]
        about = {"inference_library": "verger", "inference_library_version": _native.VERSION, "backend": self.backend}
        return inference_data(groups, dims or {}, coords or {}, about)


class Fit(Answer):
    """The best parameters of a model, and the answer given them. Its predictions have a `standard_error`."""

    __slots__ = ()

    @property
    def converged(self) -> bool:
        """Whether the parameters are at a maximum."""
        return bool(self.diagnostics["converged"])

    @property
    def log_likelihood(self) -> float:
        """The log of the probability of the observations, given the parameters."""
        return float(self.diagnostics["log_likelihood"])

    @property
    def log_posterior(self) -> float:
        """The same, with the logs of the parameters' prior densities added. This is what was maximised."""
        return float(self.diagnostics["log_posterior"])

    @property
    def parameters(self) -> list[Any]:
        """The value of each continuous draw in order, or None for one that was summed out."""
        return list(self.diagnostics["parameters"])


class Comparison:
    """Several backends on one model, against a reference."""

    def __init__(self, native: _native.Comparison) -> None:
        self._native = native
        self._figures = native.figures()

    def __repr__(self) -> str:
        return self._native.text().rstrip()

    def _repr_html_(self) -> str:
        return self._native.html()

    @property
    def rows(self) -> pd.DataFrame:
        """A row for each backend and size, with its `seconds`, its error `mean_jsd`, and any `problem`."""
        import pandas as pd

        return pd.DataFrame(self._figures["rows"])

    @property
    def reference(self) -> Answer:
        """The exact answer where there is one, and otherwise a long run."""
        return Answer(self._native.reference())

    @property
    def mixing_time(self) -> dict[str, int | None]:
        """For each backend, the least size from which its error stays under epsilon."""
        return dict(self._figures["mixing_time"])

    @property
    def recommended(self) -> dict[str, Any] | None:
        """The keywords for the row to use, as in `model.run(args, **comparison.recommended)`."""
        return self._native.recommended()

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C stopped the work, so that rows are missing."""
        return bool(self._figures["interrupted"])
