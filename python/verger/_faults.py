"""What Verger tells its user: faults, warnings, and what programs print."""

import os
import sys
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import Literal


class Fault(Exception):
    """Something wrong with a program or its data, or a limit that was reached. It prints with the program's line.

    Its `kind` is "impossible" if no run satisfies the evidence, "limit" for a limit, and otherwise "program".
    `file`, `line` and `column` are None if it has no place in the program.
    """

    def __init__(
        self,
        report: str,
        kind: Literal["program", "impossible", "limit"] = "program",
        message: str | None = None,
        help: str | None = None,
        place: tuple[str, tuple[int, int]] | None = None,
    ) -> None:
        super().__init__(report)
        self.kind = kind
        self.message = report if message is None else message
        self.help = help
        self.file = place[0] if place else None
        self.line = place[1][0] if place else None
        self.column = place[1][1] if place else None


class InferenceWarning(UserWarning):
    """A reason to distrust an answer or a fit, with something to try."""


def warn(sentences: Iterable[str]) -> None:
    """Gives each warning at the line that has called into this package."""
    for sentence in sentences:
        frame: FrameType | None = sys._getframe()
        level = 1
        while frame and os.path.dirname(frame.f_code.co_filename) == os.path.dirname(__file__):
            frame, level = frame.f_back, level + 1
        warnings.warn(sentence, InferenceWarning, stacklevel=level)


def warn_if_interrupted(interrupted: bool) -> None:
    if interrupted:
        warn(["Ctrl-C has stopped the work, so this is the result so far"])


def show(text: str) -> None:
    print(text, end="")
