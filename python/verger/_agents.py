"""Agents whose worlds are tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from ._data import Keyword, is_instance
from ._model import Model

PROGRAM = """\
;; `starts` pairs each state with its chance. `moves` maps a state to a map of its actions, each of which pairs its
;; outcomes with their chances. An outcome is the next state, the features with their amounts, and whether the run ends.
(defn agent []
  (loop [state (sample (categorical starts))]
    (when-let [actions (seq (keys (get moves state)))]
      (let [action (decide state actions)
            [to features ends] (sample (categorical (get-in moves [state action])))]
        (doseq [[name amount] features]
          (feature name amount))
        (when-not ends
          (recur to))))))
"""


class Agent(Model):
    """A model whose agent sees the state of a Markov decision process. Use its `policy` and `learn`."""

    @classmethod
    def _of(cls, moves: dict[Any, Any], start: Any) -> Self:
        chances = start if isinstance(start, Mapping) else {start: 1.0}
        if start is None:
            chances = {state: 1.0 for state, actions in moves.items() if actions}
        for state in chances:
            if state not in moves:
                raise KeyError(f"the start {state!r} is not one of the states")
        return cls(PROGRAM, "<agent>").bind({"moves": moves, "starts": list(chances.items())})

    @classmethod
    def from_table(
        cls,
        table: Any,
        *,
        features: Callable[[Any, Any, Any], Mapping[Any, float]] | None = None,
        start: Any = None,
    ) -> Self:
        """The agent of a Gymnasium environment that has a table `P`, or of such a table.

        Parameters
        ----------
        table
            `table[state][action]` is a list of (probability, next state, reward, terminated).
        features
            A function of the state, the action and the next state, which gives a dict of the step's features. Without
            it, the one feature is "reward".
        start
            The first state, or a dict of the chance of each. The default is the environment's, or else any state.
        """
        world = getattr(table, "unwrapped", table)
        if start is None and hasattr(world, "initial_state_distrib"):
            start = {state: chance for state, chance in enumerate(world.initial_state_distrib) if chance > 0}
        moves: dict[Any, Any] = {state: {} for state, _ in _entries(getattr(world, "P", world))}
        for state, actions in _entries(getattr(world, "P", world)):
            for action, outcomes in _entries(actions):
                pairs = moves[state][action] = []
                for chance, to, reward, ends in outcomes:
                    if not ends and to not in moves:
                        raise KeyError(f"action {action!r} leads from {state!r} to {to!r}, which is not in the table")
                    counted = features(state, action, to) if features else {"reward": reward}
                    pairs.append(((to, _named(counted.items()), bool(ends)), chance))
                if abs((total := sum(pair[1] for pair in pairs)) - 1) > 1e-6:
                    raise ValueError(f"the probabilities of action {action!r} in state {state!r} sum to {total}")
        return cls._of(moves, start)

    @classmethod
    def from_edges(
        cls,
        edges: Any,
        *,
        source: str = "source",
        target: str = "target",
        action: str | None = None,
        features: Sequence[str] | None = None,
        start: Any = None,
    ) -> Self:
        """The agent that walks a directed graph.

        Its run ends at its goal, or at any node with no way out, where its one action is "stop". So if a trip must
        end at its goal, give every other node a way out.

        Parameters
        ----------
        edges
            A pandas or Polars frame with a row for each edge.
        source, target
            The columns of the nodes that an edge leaves and enters. The agent sees the node that it is at.
        action
            The column that names an edge among those of its source. By default an action is the node that it enters.
        features
            The columns that count as features, under their own names. The default is all the others.
        start
            The first node, or a dict of the chance of each. The default is any node.
        """
        action = action or target
        names = [name for name in edges.columns if name not in (source, target, action)]
        names = names if features is None else list(features)
        moves: dict[Any, Any] = {}
        columns = [edges[name].to_list() for name in (source, target, action, *names)]
        for leaves, enters, taken, *amounts in zip(*columns, strict=True):
            if taken in moves.setdefault(leaves, {}):
                raise ValueError(
                    f"two edges from {leaves!r} are both {taken!r}: name a column of actions with `action`"
                )
            moves[leaves][taken] = [((enters, _named(zip(names, amounts, strict=True)), False), 1.0)]
        start = dict.fromkeys(moves, 1.0) if start is None else start
        # A node must offer an action to be seen, and must be seen to be a goal.
        for enters in columns[1]:
            moves.setdefault(enters, {Keyword("stop"): [((enters, [], True), 1.0)]})
        return cls._of(moves, start)


def _entries(table: Any) -> Iterable[tuple[Any, Any]]:
    return table.items() if isinstance(table, Mapping) or is_instance(table, "pandas", "Series") else enumerate(table)


def _named(features: Iterable[tuple[Any, Any]]) -> list[tuple[Any, float]]:
    pairs = []
    for name, amount in features:
        try:
            number = float(amount)
        except (TypeError, ValueError):
            number = float("nan")
        if number != number:
            raise ValueError(f"the feature {name!r} must be a number, but is {amount!r}")
        pairs.append((Keyword(name) if isinstance(name, str) else name, number))
    return pairs
