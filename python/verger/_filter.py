"""The online filter."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, Any, Self

from . import _native
from ._answer import Answer
from ._data import as_mapping
from ._faults import warn

if TYPE_CHECKING:
    from ._model import Model
    from ._tasks import Call

# The least time between two checkpoints, in seconds, and how many times as long as one takes to write it is at least.
CHECKPOINT_INTERVAL = 1.0
INTERVAL_PER_WRITE = 20


class Filter:
    """A running inference that takes a row at a time, in bounded memory. `Model.filter` starts one.

    Use it in a `with` block, or `close` it, to have its checkpoint written at the end.
    """

    def __init__(self, model: Model, name: str, call: Call, saved: str | None = None, place: str = "a pickle") -> None:
        self._origin = (model, name, call)
        self._native = model._program.filter(call, name, saved, place)
        self._path: str | None = None
        self._due = 0.0

    @classmethod
    def _open(cls, model: Model, name: str, call: Call, path: str | os.PathLike[str] | None, any_seed: bool) -> Self:
        if path is None:
            return cls(model, name, call)
        path = os.path.abspath(path)
        # An empty file is what `mkstemp` leaves, and is never a checkpoint that was cut short.
        saved = _native.Program.read(path) if os.path.exists(path) and os.path.getsize(path) else None
        if saved is not None and any_seed:
            call = call.changed(seed=_native.checkpoint_seed(saved, path))
        live = cls(model, name, call, saved, path)
        live._path = path
        # What cannot be written is refused now, and not after hours of rows.
        live.save()
        return live

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (*self._origin, self._native.checkpoint())

    def __repr__(self) -> str:
        return f"<verger.Filter of {self._origin[1]} in {self._origin[0]._source[1]}>"

    def step(self, row: Any) -> Answer:
        """Gives the program its next row, and returns the predictions that are then final.

        A row that raises a `Fault` does not count, and the filter can go on with the next.
        """
        # Saving before the row means that no checkpoint passes over an answer which the caller has yet to see.
        if self._path is not None and time.monotonic() >= self._due:
            self.save()
        native = self._native.step(as_mapping(row))
        if sentences := native.warnings:
            warn(sentences)
        return Answer(native)

    @property
    def rows(self) -> int:
        """How many rows it has taken, those before its checkpoint among them."""
        return self._native.status()[0]

    @property
    def exact(self) -> bool:
        """Whether nothing has been sampled, truncated or pruned so far."""
        return self._native.status()[1]

    @property
    def log_evidence(self) -> float:
        """The log of the probability of the rows so far."""
        return self._native.status()[2]

    def save(self, path: str | os.PathLike[str] | None = None) -> None:
        """Writes a checkpoint to `path`, or else to its own. The file changes only once it is complete."""
        if path is not None:
            return self._native.save(os.fspath(path))
        if self._path is None:
            raise ValueError("give save() a path, or start the filter with checkpoint=")
        started = time.monotonic()
        self._native.save(self._path)
        ended = time.monotonic()
        self._due = ended + max(CHECKPOINT_INTERVAL, INTERVAL_PER_WRITE * (ended - started))

    def close(self) -> None:
        """Writes its checkpoint for the last time, if it has one."""
        if self._path is not None:
            self.save()
            self._path = None

    def finish(self) -> Answer:
        """Closes it and ends the rows. The answer has the predictions that no step has returned, as under a lag."""
        self.close()
        return Answer(self._native.finish())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
