"""Verger, a probabilistic programming language with exact inference and maximum causal entropy decisions.

>>> import verger
>>> model = verger.compile("(let [rain (sample (flip 0.2))] (observe (flip (if rain 0.9 0.1)) true) rain)")
>>> model.run()["result"].mean.round(3)
array([0.692])
"""

import os

from . import _native
from ._agents import Agent
from ._answer import Answer, Comparison, Fit, Loo
from ._data import Keyword, Opaque, String
from ._decisions import Learnt, Policy, Score
from ._faults import Fault, InferenceWarning
from ._filter import Filter
from ._model import Model, compile, eval, load
from ._notebook import load_ipython_extension, register_if_in_ipython
from ._posterior import Accuracy, Posterior

__version__ = _native.VERSION

__all__ = [
    "Accuracy",
    "Agent",
    "Answer",
    "Comparison",
    "Fault",
    "Filter",
    "Fit",
    "InferenceWarning",
    "Keyword",
    "Learnt",
    "Loo",
    "Model",
    "Opaque",
    "Policy",
    "Posterior",
    "Score",
    "String",
    "compile",
    "eval",
    "load",
    "load_ipython_extension",
]

# Tracebacks, help and pickles then name them as users do.
for _name in __all__:
    globals()[_name].__module__ = __name__

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_native.before_fork, after_in_parent=_native.after_fork, after_in_child=_native.after_fork
    )

register_if_in_ipython()
