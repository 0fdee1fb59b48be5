"""Calls as data, and their parts as tasks on a `concurrent.futures` executor. Rust splits the work, and pools it."""

from __future__ import annotations

import copyreg
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from ._faults import Fault

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

    from ._model import Model


class Call(NamedTuple):
    """All that one call of a method is given."""

    method: str
    inputs: _native.Inputs
    functions: dict[str, Callable[..., Any]]
    options: dict[str, Any]

    def changed(self, **options: Any) -> Call:
        return self._replace(options=self.options | options)


def draw_seed() -> int:
    """A short seed, which is easy to type. It comes from the system, so that the children of a fork differ."""
    return int.from_bytes(os.urandom(4))


class Task:
    """A worker's share of a call. It can be done again, if its worker is lost."""

    def __init__(self, model: Model, call: Call, part: bytes | None = None, data_set: object = None) -> None:
        self.model = model
        # The executor has as many workers as there are cores to use.
        self.call = call.changed(threads=call.options.get("threads") or 1)
        self.part = part
        self.data_set = data_set
        self.is_cancelled = False

    def _observe(self, done: int, total: int | None, unit: str) -> None:
        if self.is_cancelled:
            from concurrent.futures import CancelledError

            raise CancelledError


def verger_task(task: Task) -> Any:
    """Does a part of the task's call, or with none all of it. Dask's dashboard shows this function's name."""
    if task.part is None:
        return infer_data_set(task.model, task.call, task._observe, task.data_set)
    return task.model._program.perform(task.call, task._observe, task.part)


def infer_data_set(model: Model, call: Call, observer: Callable[..., None], key: object) -> Any:
    try:
        return model._program.infer(call, observer, None)
    except Fault as fault:
        fault.add_note(f"in data set {key!r}")
        raise


class Batch:
    """Tasks that have been submitted together."""

    def __init__(self, executor: Executor, tasks: Iterable[Task]) -> None:
        self._tasks = list(tasks)
        self._futures: list[Future[Any]] = []
        try:
            self._futures.extend(executor.submit(verger_task, task) for task in self._tasks)
        except BaseException:
            self.close()
            raise
        self._pending = set(self._futures)

    def wait(self, seconds: float) -> int:
        """How many are finished after at most so long. It raises the exception of any that has failed."""
        from concurrent.futures import FIRST_EXCEPTION, wait

        finished, self._pending = wait(self._pending, seconds, FIRST_EXCEPTION)
        for future in finished:
            future.result()
        return len(self._futures) - len(self._pending)

    def close(self) -> list[Any]:
        """The result of each task, or None if it has none yet. Those are cancelled, as far as the executor can."""
        results = [_result_so_far(future) for future in self._futures]
        for task, future in zip(self._tasks, self._futures, strict=False):
            task.is_cancelled = True
            future.cancel()
        return results


def _result_so_far(future: Future[Any]) -> Any:
    return future.result() if future.done() and not future.cancelled() and future.exception() is None else None


def _from_bytes(name: str, data: bytes) -> Any:
    return getattr(_native, name).from_bytes(data)


def _reduce(native: Any) -> tuple[Any, ...]:
    return _from_bytes, (type(native).__name__, native.to_bytes())


for _class in (_native.Inputs, _native.Answer, _native.Comparison):
    copyreg.pickle(_class, _reduce)
