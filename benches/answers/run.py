"""Reads what a workload was given and what it printed."""

import itertools
import json
import re
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from oracle import ROOT, Json
from truths import Array

from .compare import require


@dataclass
class Run:
    size: int
    given: Path
    output: str
    command: list[str]

    @property
    def is_stream(self) -> bool:
        return "jsonl" in self.command

    @cached_property
    def answer(self) -> Json:
        """For a stream, its last line with every line as a prediction."""
        if not self.is_stream:
            return dict(json.loads(self.output))
        lines = [json.loads(line) for line in self.output.splitlines()]
        require(bool(lines), "nothing was printed")
        return {**lines[-1], "predictions": lines}

    def series(self, label: str) -> list[Json]:
        found = [one for one in self.answer["predictions"] if one["label"] == label]
        require(bool(found), f"there is no {label}")
        require([one["index"] for one in found] == list(range(len(found))), f"{label} skips or repeats a step")
        return found

    def elements(self, label: str) -> list[Json]:
        return list(self.series(label)[0]["elements"])

    def columns(self) -> Array:
        return np.loadtxt(self.given, delimiter=",", skiprows=1, ndmin=2).T

    def printed(self, pattern: str) -> list[str]:
        found = re.findall(pattern, self.output, re.MULTILINE)
        require(bool(found), f"nothing like `{pattern}` was printed")
        return found

    def made_up(self, expression: str) -> Array:
        """The numbers in an expression of the program's top level, which makes the same data from the same seed."""
        verger, _, program, *flags = self.command
        kept = [word for pair in itertools.pairwise(flags) if pair[0] in ("--arg", "--seed") for word in pair]
        command = [verger, "eval", "--file", program, expression, *kept]
        text = subprocess.check_output(command, cwd=ROOT / "benches" / "wide", text=True)
        return np.fromstring(text.translate(str.maketrans("[]()", "    ")), sep=" ")
