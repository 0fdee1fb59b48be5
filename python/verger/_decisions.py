"""Policies, and the weights that are learnt from episodes."""

from __future__ import annotations

import dataclasses
import os
import pathlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._data import to_frame, to_index
from ._notebook import Progress
from ._tasks import Call, draw_seed

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

    from ._model import Model

    # What it takes to find a policy again: the model, the call, and the agent with its weights and its goal.
    Recipe = tuple[Model, Call, tuple[str, Any, Any]]
    # The methods that have been applied to it since, each with its argument.
    History = tuple[tuple[str, Any], ...]


@dataclasses.dataclass(frozen=True)
class Score:
    """How well a policy predicts some episodes."""

    log_likelihood: float
    """The sum of the log probabilities of the actions, each given what the agent knew."""
    log_loss: float
    """Minus that, for each action."""
    error_rate: float | None
    """The share of the actions that a guess of the likeliest would miss. A linear agent has none."""
    episodes: int
    actions: int


class Policy:
    """What an agent does from some point of its run on. `Model.policy` and `Learnt.policy` give one."""

    def __init__(self, native: _native.Policy, recipe: Recipe, history: History = ()) -> None:
        self._native = native
        self._recipe = recipe
        self._history = history

    @classmethod
    def _solve(cls, recipe: Recipe, history: History) -> Policy:
        model, call, question = recipe
        with Progress(None) as observer:
            native = model._program.beside(question[0]).policy(call, observer, question)
        for method, argument in history:
            native = getattr(native, method)(argument)
        return cls(native, recipe, history)

    @staticmethod
    def _episodes(episodes: Any, goal: str | None, goals: Sequence[Any] | None) -> tuple[Any, ...] | None:
        if episodes is None:
            return None
        return pathlib.Path(episodes) if isinstance(episodes, str | os.PathLike) else episodes, goal, goals

    def __reduce__(self) -> tuple[Any, ...]:
        return self._solve, (self._recipe, self._history)

    def __repr__(self) -> str:
        return f"<verger.Policy with soft value {self.soft_value:.5g}>"

    def _repr_html_(self) -> str | None:
        rule = self._native.rule()
        table = None if "gain" in rule else to_frame(rule).to_html(max_rows=20, index=False)
        return table and f"<p>Soft value {self.soft_value:.5g}, causal entropy {self.causal_entropy:.5g}</p>{table}"

    @property
    def soft_value(self) -> float:
        """The value of the rest of the run, averaged over what is seen first. After a step, it is that step's Q."""
        return self._native.soft_value()

    @property
    def expected_features(self) -> dict[Any, Any]:
        """The expected count of each feature over the rest of the run."""
        return self._native.expectation()[0]

    @property
    def causal_entropy(self) -> float:
        """That of the rest of the run, in nats."""
        return self._native.expectation()[1]

    def _rule(self, is_linear: bool) -> dict[str, Any]:
        rule = self._native.rule()
        if ("gain" in rule) != is_linear:
            raise ValueError("a linear agent has a `gain` and a `covariance`, and any other has `decisions`")
        return rule

    @property
    def decisions(self) -> pd.DataFrame:
        """The next decision: each `seen` with its `chance`, and each `action` with its `probability` and its `q`."""
        return to_frame(self._rule(False))

    @property
    def gain(self) -> NDArray[Any]:
        """The matrix that takes a linear agent's state to its mean action."""
        gain: NDArray[Any] = self._rule(True)["gain"]
        return gain

    @property
    def covariance(self) -> NDArray[Any]:
        """That of a linear agent's action."""
        covariance: NDArray[Any] = self._rule(True)["covariance"]
        return covariance

    def table(self) -> pd.DataFrame:
        """The whole policy, with a row for each action of each decision that the run may come to."""
        frame = to_frame(self._native.table())
        return frame.drop(columns="step") if frame["step"].isna().all() else frame

    def sample(self, episodes: int, *, seed: int | None = None) -> pd.DataFrame:
        """Draws so many episodes, as the frame that `Model.learn` takes."""
        seed = draw_seed() if seed is None else seed
        frame = to_frame(self._native.sample(episodes, seed))
        frame.attrs["seed"] = seed
        return frame

    def score(self, episodes: Any, *, goal: str | None = None, goals: Sequence[Any] | None = None) -> Score:
        """Scores `episodes`, which are given as to `Model.learn`."""
        return Score(*self._native.score(self._episodes(episodes, goal, goals)))

    def after(self, steps: Sequence[tuple[Any, Any]]) -> Policy:
        """The policy once the agent has taken these (seen, action) steps."""
        return Policy(self._native.after(steps), self._recipe, (*self._history, ("after", list(steps))))

    def advance(self, seen: Any, action: Any) -> Policy:
        """The policy once the agent has seen `seen` and taken `action`."""
        return self.after([(seen, action)])

    def toward(self, goal: Any) -> Policy:
        """The policy for a whole run to another goal, with the same weights. This one must have a goal too."""
        return Policy(self._native.toward(goal), self._recipe, (("toward", goal),))


class Learnt:
    """The weights that best explain an agent's episodes. `Model.learn` gives them."""

    def __init__(self, figures: dict[str, Any], policy: Policy) -> None:
        self._figures = figures
        self.weights: dict[Any, Any] = figures["weights"]
        """The weight of each feature; for a linear agent, the matrices Q and R."""
        self.standard_errors: dict[Any, Any] = figures["standard_errors"]
        """Their standard errors, with None for a weight that is fixed or undetermined."""
        self.policy = policy
        """The policy for the weights, and for the first of any goals."""
        self.training = Score(*figures["training"])
        """How well that predicts the episodes."""
        self.test = Score(*figures["test"]) if figures["test"] else None
        """How well it predicts any that were held out."""
        self.log_likelihood = self.training.log_likelihood
        self.log_loss = self.training.log_loss
        self.converged: bool = figures["converged"]
        self.interrupted: bool = figures["interrupted"]
        self.iterations: int = figures["iterations"]
        self.warnings: list[str] = figures["warnings"]

    def __repr__(self) -> str:
        return str(self._figures["text"]).rstrip()

    def _repr_html_(self) -> str:
        return str(self._figures["html"])

    @property
    def covariance(self) -> pd.DataFrame | None:
        """That of the weights which have a standard error, unless they are very many."""
        import pandas as pd

        if self._figures["covariance"] is None:
            return None
        names, rows = self._figures["covariance"]
        names = [name.removeprefix(":") for name in names]
        return pd.DataFrame(rows, names, names)

    def summary(self) -> pd.DataFrame:
        """Each feature's weight and standard error, with its demonstrated and its expected count in an episode."""
        import pandas as pd

        keys = ["weights", "standard_errors", "demonstrated_features", "expected_features"]
        rows = [[self._figures[key].get(feature) for key in keys] for feature in self.weights]
        columns = ["weight", "standard_error", "demonstrated", "expected"]
        return pd.DataFrame(rows, to_index(list(self.weights)), columns)
