"""Programs, and all that can be asked of them."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from . import _native
from ._answer import Answer, Comparison, Fit
from ._data import as_mapping, likely_slips, to_frame
from ._decisions import Learnt, Policy
from ._faults import Fault, warn, warn_if_interrupted
from ._filter import Filter
from ._notebook import INTERVAL, Progress
from ._options import (
    CompareOptions,
    EngineOptions,
    FilterOptions,
    FitOptions,
    LearnOptions,
    PolicyOptions,
    RunOptions,
    SimulateOptions,
)
from ._tasks import Batch, Call, Task, draw_seed, infer_data_set

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd

Args = Mapping[str, Any]
Functions = Mapping[str, Callable[..., Any]]
Key = TypeVar("Key")
Kind = TypeVar("Kind", bound=Answer)


def compile(
    text: str, *, query: str | None = None, functions: Functions | None = None, name: str = "<program>"
) -> Model:
    """The model in the text of a program.

    `query` picks a `defquery`; the default is the last. The program can call the Python `functions` by their names.
    `name` is what a fault calls the text.
    """
    if not isinstance(text, str) or text.endswith(".ppl") and len(text.split()) == 1:
        raise TypeError("compile() takes the text of a program, and load() takes its path")
    return Model(text, name, query).bind(functions)


def load(path: str | os.PathLike[str], *, query: str | None = None, functions: Functions | None = None) -> Model:
    """The model in a .ppl file. The keywords are those of `compile`."""
    path = os.path.abspath(path)
    return compile(_native.Program.read(path), query=query, functions=functions, name=path)


def eval(text: str, args: Args | None = None, **options: Unpack[EngineOptions]) -> Any:
    """Runs `text` as a script, with a name for each of `args`, and gives the value of its last form."""
    return compile(text, name="<expression>").eval(None, args, **options)


class Model:
    """A program that has been read, and that takes new data at each call. `load` and `compile` give one.

    In every method, `args` gives values to the query's parameters and replaces top-level `def`s, by name. A value may
    be a number, string, list, dict, numpy array, pandas or Polars frame, function, or a data file's `pathlib.Path`.
    The other keywords are the flags of the command of the same name. Several threads may use one model at once.
    """

    def __init__(self, text: str, name: str = "<program>", query: str | None = None) -> None:
        self._source = (text, name, query)
        self._program = _native.Program(text, name, query)
        self._inputs = _native.Inputs(self._program, None, {}, True)
        self._functions: dict[str, Callable[..., Any]] = {}

    @property
    def text(self) -> str:
        """The program."""
        return self._source[0]

    def __repr__(self) -> str:
        _, name, query = self._source
        return f"<verger.{type(self).__name__} {name}{f', query {query}' if query else ''}>"

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_program"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._program = _native.Program(*self._source)

    def bind(self, args: Args | None) -> Self:
        """The same model with a copy of `args`, which later calls need not give, convert or compile again."""
        bound = copy.copy(self)
        bound._inputs, bound._functions = self._given(args, lasting=True)
        return bound

    def _given(self, args: Args | None, lasting: bool = False) -> tuple[_native.Inputs, dict[str, Callable[..., Any]]]:
        if args is None:
            return self._inputs, self._functions
        if type(args) is not dict and not isinstance(args, Mapping):
            raise TypeError(f"`args` must be a dict from names to values, as in {{'rows': frame}}, not {type(args)}")
        data = {name: value for name, value in args.items() if not callable(value)}
        functions = {name: value for name, value in {**self._functions, **args}.items() if callable(value)}
        return _native.Inputs(self._program, self._inputs, data, lasting), functions

    def _call(self, method: str, args: Args | None, keywords: Mapping[str, Any]) -> Call:
        options = dict(keywords)
        if options.get("seed") is None:
            options["seed"] = draw_seed()
        for name in ("init", "fixed"):
            if name in options:
                given = options[name]
                options[name] = given.parameters if isinstance(given, Fit) else _weights(given)
        return Call(method, *self._given(args), options)

    def _infer(self, call: Call, args: Args | None, executor: Executor | None, progress: bool | None) -> Any:
        submit = None
        if executor is not None:

            def submit(parts: list[bytes]) -> Batch:
                return Batch(executor, (Task(self, call, part) for part in parts))

        try:
            with Progress(progress) as observer:
                return self._program.infer(call, observer, submit)
        except Fault as fault:
            for note in likely_slips(args or {}):
                fault.add_note(note)
            raise

    def _answer(self, kind: type[Kind], native: _native.Answer, call: Call) -> Kind:
        warn_if_interrupted(native.interrupted)
        warn(native.warnings)
        return kind(native, (self, call))

    def run(
        self,
        args: Args | None = None,
        *,
        executor: Executor | None = None,
        progress: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> Answer:
        """Infers the posterior. Ctrl-C stops the work, and gives the answer so far if there is one.

        Parameters
        ----------
        args
            The data, by name.
        executor
            Any `concurrent.futures.Executor`. Each chain or population becomes a task, and the answer is the same.
        progress
            Whether long work shows a bar. By default it does in a notebook or a terminal.
        backend
            "auto" is exact wherever it can be. The others are "marginal", "nuts", "mh", "tempering", "smc", "pimh",
            "pgibbs", "importance" and "rejection".
        samples, chains, warmup
            The draws that are kept over all chains; the number of chains; and the steps that tune each.
        particles, populations
            The size of a population, or the budget of states; and how many populations are pooled.
        seed, threads
            One seed gives the same answer on any number of threads. Without one, `Answer.seed` has that drawn.
        filtering, best
            Conditions each prediction only on what came before it; or reports the single most probable run.
        only
            The label to report, or a list of them.
        init, fixed
            Where chains start, as a dict by label or a `Fit`; or a `Fit` at whose parameters to hold the model.
        predictive, loo
            Checks the model against "prior" or "posterior" replicates of the data; cross-validates it.
        draws
            Keeps joint draws on any backend, so that `Answer.draws` and `Answer.to_arviz` need not infer again.
        max_memory, max_steps
            The limits on memory, such as "16G", and on the length of one run.
        """
        call = self._call("run", args, options)
        return self._answer(Answer, self._infer(call, args, executor, progress), call)

    def fit(
        self,
        args: Args | None = None,
        *,
        executor: Executor | None = None,
        progress: bool | None = None,
        **options: Unpack[FitOptions],
    ) -> Fit:
        """Finds the most probable parameters, or under flat priors those of maximum likelihood, and their errors.

        It takes the keywords of `run`, and `restarts`: the number of searches, each of which is a task on `executor`.
        """
        call = self._call("fit", args, options)
        return self._answer(Fit, self._infer(call, args, executor, progress), call)

    @overload
    def run_many(
        self,
        many: Mapping[Key, Args],
        *,
        executor: Executor | None = None,
        progress: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> dict[Key, Answer]: ...

    @overload
    def run_many(
        self,
        many: Sequence[Args] | Iterator[Args],
        *,
        executor: Executor | None = None,
        progress: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> list[Answer]: ...

    def run_many(
        self, many: Any, *, executor: Executor | None = None, progress: bool | None = None, **options: Any
    ) -> Any:
        """What `run` gives for each `args` in a list, or in the values of a dict. Each is a task on `executor`.

        After Ctrl-C, a dict has the answers that were finished, and a list has those before the first that was not.
        """
        return self._many("run", Answer, many, executor, progress, options)

    @overload
    def fit_many(
        self,
        many: Mapping[Key, Args],
        *,
        executor: Executor | None = None,
        progress: bool | None = None,
        **options: Unpack[FitOptions],
    ) -> dict[Key, Fit]: ...

    @overload
    def fit_many(
        self,
        many: Sequence[Args] | Iterator[Args],
        *,
        executor: Executor | None = None,
        progress: bool | None = None,
        **options: Unpack[FitOptions],
    ) -> list[Fit]: ...

    def fit_many(
        self, many: Any, *, executor: Executor | None = None, progress: bool | None = None, **options: Any
    ) -> Any:
        """As `run_many`, for `fit`."""
        return self._many("fit", Fit, many, executor, progress, options)

    def _many(
        self,
        method: str,
        kind: type[Answer],
        many: Any,
        executor: Executor | None,
        progress: bool | None,
        options: Mapping[str, Any],
    ) -> Any:
        keyed = many.items() if isinstance(many, Mapping) else enumerate(many)
        calls = {key: self._call(method, args, options) for key, args in keyed}
        with Progress(progress) as observer:
            natives = self._in_turn(calls, observer) if executor is None else self._at_once(calls, executor, observer)
        answers = {}
        for key, native in zip(calls, natives, strict=False):
            if native is None and not isinstance(many, Mapping):
                break
            if native is not None:
                warn(f"in data set {key!r}, {sentence}" for sentence in native.warnings)
                answers[key] = kind(native, (self, calls[key]))
        if calls and not answers:
            raise KeyboardInterrupt
        warn_if_interrupted(len(answers) < len(calls))
        return answers if isinstance(many, Mapping) else list(answers.values())

    def _in_turn(self, calls: dict[Any, Call], observer: Progress) -> list[Any]:
        natives: list[Any] = []

        def observe(*_: object) -> None:
            observer(len(natives), len(calls), "data sets")

        try:
            for key, call in calls.items():
                observe()
                native = infer_data_set(self, call, observe, key)
                if native.interrupted:
                    break
                natives.append(native)
        except KeyboardInterrupt:
            pass
        return natives

    def _at_once(self, calls: dict[Any, Call], executor: Executor, observer: Progress) -> list[Any]:
        batch = Batch(executor, (Task(self, call, data_set=key) for key, call in calls.items()))
        try:
            while (finished := batch.wait(INTERVAL)) < len(calls):
                observer(finished, len(calls), "data sets")
        except KeyboardInterrupt:
            pass
        finally:
            natives = batch.close()
        return [None if native is None or native.interrupted else native for native in natives]

    def simulate(self, args: Args | None = None, **options: Unpack[SimulateOptions]) -> pd.DataFrame:
        """One run from the prior, in which each `observe` draws its value. The frame has a row for each index."""
        call = self._call("simulate", args, options)
        frame = to_frame(dict(self._program.simulate(call, None)))
        frame.attrs["seed"] = call.options["seed"]
        return frame

    def compare(
        self,
        args: Args | None = None,
        *,
        executor: Executor | None = None,
        progress: bool | None = None,
        **options: Unpack[CompareOptions],
    ) -> Comparison:
        """Runs each of `backends` at each of `sizes` against a reference. Each such row is a task on `executor`."""
        call = self._call("compare", args, options)
        comparison = Comparison(self._infer(call, args, executor, progress))
        warn_if_interrupted(comparison.interrupted)
        return comparison

    def filter(
        self,
        name: str,
        args: Args | None = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        **options: Unpack[FilterOptions],
    ) -> Filter:
        """Starts an online filter, whose `step` gives the program the next row of the sequence called `name`.

        With a `checkpoint`, it goes on from that file if there is one. It writes the file about once a second while
        rows come, and when it is closed. `lag` conditions each prediction on so many later rows too, and
        `on_impossible="skip"` counts a row that no run can explain as unobserved.
        """
        return Filter._open(self, name, self._call("filter", args, options), checkpoint, options.get("seed") is None)

    def eval(self, expression: str | None = None, args: Args | None = None, **options: Unpack[EngineOptions]) -> Any:
        """Runs the program as a script, and gives the value of `expression` after it, or else of its last form."""
        model = self._beside(expression or "")
        with Progress(None) as observer:
            return model._program.eval(model._call("eval", args, options), observer, expression)

    def check(self, args: Args | None = None) -> list[Fault]:
        """Every fault that shows without running the program, such as an unknown name."""
        return self._program.check(Call("check", *self._given(args), {}))

    def _beside(self, expression: str) -> Self:
        model = copy.copy(self)
        model._program = self._program.beside(expression)
        return model

    def learn(
        self,
        episodes: Any = None,
        args: Args | None = None,
        *,
        agent: str = "agent",
        goal: str | None = None,
        goals: Sequence[Any] | None = None,
        test: Any = None,
        progress: bool | None = None,
        **options: Unpack[LearnOptions],
    ) -> Learnt:
        """Learns the weights of an agent's features from its decisions, by maximum causal entropy.

        Parameters
        ----------
        episodes
            A frame or a CSV file with the columns episode, seen and action, and a row for each decision; or a list of
            lists of (seen, action) pairs. The default is the program's `demonstrations`.
        agent
            The expression that gives the agent.
        goal, goals
            The column that has each episode's goal, or a list of those. A run ends when the agent sees its goal.
        test
            More episodes, which are scored but not learnt from.
        horizon, discount, backup, objective, l2, init, fixed
            As for `verger learn`.
        """
        if goals is not None and (test is not None or episodes is None):
            raise ValueError("`goals` has a goal for each of `episodes`; for other episodes, name a column with `goal`")
        model = self._beside(agent)
        call = model._call("learn", args, options)
        lesson = (agent, Policy._episodes(episodes, goal, goals), Policy._episodes(test, goal, None))
        with Progress(progress) as observer:
            figures, policy = model._program.learn(call, observer, lesson)
        planning = {name: call.options[name] for name in call.options.keys() & PolicyOptions.__annotations__}
        recipe = (self, call._replace(method="policy", options=planning), (agent, figures["weights"], figures["goal"]))
        warn_if_interrupted(figures["interrupted"])
        warn(figures["warnings"])
        return Learnt(figures, Policy(policy, recipe))

    def policy(
        self,
        weights: Mapping[Any, Any] | Learnt,
        args: Args | None = None,
        *,
        agent: str = "agent",
        goal: Any = None,
        **options: Unpack[PolicyOptions],
    ) -> Policy:
        """The agent's policy for a dict of `weights`. With a `goal`, a run ends when the agent sees that.

        For weights that were `Learnt`, the `horizon`, `discount` and `backup` are those of the fit unless given.
        """
        keywords: dict[str, Any] = dict(options)
        if isinstance(weights, Learnt):
            learnt_with = weights.policy._recipe[1].options
            keywords = {name: learnt_with.get(name) for name in ("horizon", "discount", "backup")} | keywords
        policy = Policy._solve((self, self._call("policy", args, keywords), (agent, _weights(weights), goal)), ())
        warn(policy._native.warnings())
        return policy


def _weights(given: Any) -> Any:
    given = given.weights if isinstance(given, Learnt) else as_mapping(given)
    return dict(given) if isinstance(given, Mapping) else given
