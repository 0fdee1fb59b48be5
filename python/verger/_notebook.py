"""The cell magic, and a progress bar for notebooks and terminals."""

from __future__ import annotations

import sys
import time
from typing import Any

# Work that ends sooner than this, in seconds, shows no bar. A bar then changes no more often than the next.
PATIENCE = 1.0
INTERVAL = 0.2


def _shell() -> Any:
    module = sys.modules.get("IPython")
    return module and module.get_ipython()


def load_ipython_extension(shell: Any) -> None:
    """Adds `%%verger NAME [QUERY]`, which defines the model in a cell as the variable NAME, or else as `model`."""
    from IPython.core.error import UsageError

    from ._model import compile

    def verger(line: str, cell: str) -> None:
        """Defines the Verger model in this cell: %%verger NAME [QUERY]."""
        name, *query = line.split() or ["model"]
        if not name.isidentifier() or len(query) > 1:
            raise UsageError("write %%verger NAME, or %%verger NAME QUERY")
        # The first line of the cell is the magic's own.
        shell.user_ns[name] = compile("\n" + cell, name=f"<{name}>", query=query[0] if query else None)

    shell.register_magic_function(verger, "cell")


def register_if_in_ipython() -> None:
    if shell := _shell():
        load_ipython_extension(shell)


class Progress:
    """Is called with the progress of some work, and shows it. With `wanted` None, it does so where it can be erased."""

    __slots__ = ("_display", "_due", "_wanted", "_width")

    def __init__(self, wanted: bool | None) -> None:
        self._wanted = wanted
        self._due = time.monotonic() + PATIENCE
        self._display: Any = None
        self._width = 0

    def __call__(self, done: int, total: int | None, unit: str) -> None:
        if self._wanted is False or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + INTERVAL
        words = f"{done:,} of {total:,} {unit}" if total else f"{done:,} {unit}" if unit else "working"
        if hasattr(_shell(), "kernel"):
            extent = f' value="{done}" max="{total}"' if total else ""
            self._show({"text/html": f"<progress{extent}></progress> {words}", "text/plain": words})
        elif self._wanted or sys.stderr and sys.stderr.isatty():
            bar = f"[{'#' * (20 * min(done, total) // total):<20}] " if total else ""
            self._write(bar + words)

    def _show(self, contents: dict[str, str]) -> None:
        from IPython.display import display

        if self._display:
            self._display.update(contents, raw=True)
        else:
            self._display = display(contents, raw=True, display_id=True)

    def _write(self, line: str) -> None:
        print(f"\r{line:<{self._width}}\r", end="", file=sys.stderr, flush=True)
        self._width = len(line)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._display:
            self._show({"text/html": "", "text/plain": ""})
        if self._width:
            self._write("")
