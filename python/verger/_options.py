"""The keywords of the methods. Each is the command's flag of that name, and None stands for its default."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from ._answer import Fit

Backend = Literal[
    "auto", "marginal", "nuts", "mh", "tempering", "smc", "pimh", "pgibbs", "pmcmc", "importance", "rejection"
]
Labels = Hashable | list[Any]


class EngineOptions(TypedDict, total=False):
    seed: int | None
    threads: int | None
    max_memory: int | str | None
    max_steps: int | None
    disable: str | Sequence[str] | None


class SimulateOptions(EngineOptions, total=False):
    only: Labels
    fixed: Fit | Sequence[Any] | None


class PopulationOptions(SimulateOptions, total=False):
    backend: Backend | None
    particles: int | None


class FilterOptions(PopulationOptions, total=False):
    lag: int | None
    on_impossible: Literal["stop", "skip"] | None


class InferenceOptions(PopulationOptions, total=False):
    samples: int | None
    chains: int | None
    warmup: int | None
    populations: int | None
    init: Fit | Mapping[Any, Any] | Sequence[Any] | None
    filtering: bool | None
    best: bool | None


class RunOptions(InferenceOptions, total=False):
    draws: bool | None
    predictive: Literal["prior", "posterior"] | None
    loo: bool | None


class FitOptions(RunOptions, total=False):
    restarts: int | None


class CompareOptions(InferenceOptions, total=False):
    backends: Sequence[Backend] | None
    sizes: Sequence[int] | None
    repeats: int | None
    time_limit: float | None
    epsilon: float | None


class PolicyOptions(EngineOptions, total=False):
    horizon: int | None
    discount: float | None
    backup: Literal["causal", "optimal", "latent-crf"] | None


class LearnOptions(PolicyOptions, total=False):
    objective: Literal["likelihood", "feature-matching"] | None
    l2: float | None
    init: Mapping[Any, Any] | None
    fixed: Mapping[Any, Any] | None
