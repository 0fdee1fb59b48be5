"""The forward and backward algorithms, for a Markov chain whose states are the cells of an array."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from truths import Array


class Chain(NamedTuple):
    """Each reading follows a step, and `likelihood` takes the reading's number."""

    start: Array
    forth: Callable[[int, Array], Array]
    back: Callable[[int, Array], Array]
    likelihood: Callable[[int], Array]
    steps: int

    def filter(self) -> tuple[Array, Array]:
        """The state and the log evidence after each reading."""
        states, totals, state = np.empty((self.steps, *self.start.shape)), np.empty(self.steps), self.start
        for step in range(self.steps):
            state = self.forth(step, state) * self.likelihood(step)
            totals[step] = state.sum()
            states[step] = state = state / totals[step]
        return states, np.cumsum(np.log(totals))

    def smooth(self) -> tuple[Array, float]:
        """Each state given every reading, and the log evidence."""
        (states, log_evidence), ahead = self.filter(), np.ones(self.start.shape)
        for step in reversed(range(self.steps)):
            ahead /= np.vdot(ahead, states[step])
            states[step] *= ahead
            ahead = self.back(step, ahead * self.likelihood(step))
        return states, float(log_evidence[-1])


def by_matrix(start: Array, step: Array, likelihoods: Sequence[Array] | Array) -> Chain:
    """A step goes from row to column."""
    return Chain(start, lambda _, x: x @ step, lambda _, x: step @ x, lambda t: likelihoods[t], len(likelihoods))


def certain(state: int, states: int) -> Array:
    return np.asarray(np.arange(states) == state, float)
