#!/usr/bin/env python3
"""Asks whether each sampler's errors are true, on the hard models of hard/, and prints a Markdown table.

    benches/calibration.py --verger target/release/verger
    benches/calibration.py --verger target/release/verger --only funnel --backends auto mh --seeds 5
    benches/calibration.py --write-truths        after adding a model to hard/ and truths.py; it needs numpy

docs/performance.md explains the cells. The exit status is 1 if one of them fails.
"""

from __future__ import annotations

import argparse
import json
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from figures import print_header, print_row

MODELS = Path(__file__).resolve().parent / "hard"
TRUTHS = MODELS / "truths.json"
# The defaults, but for the particles of a sweep, which would make the study take a day.
BACKENDS = {
    "auto": [],
    "rejection": [],
    "importance": [],
    "smc": [],
    "mh": [],
    "nuts": [],
    "tempering": [],
    "pimh": ["--particles", "10"],
    "pgibbs": ["--particles", "10"],
}
# An exact answer is held to the precision of the quadrature.
LEAST_ERROR = 1e-4
# A cell is left once its first so many runs have all said that they failed.
HOPELESS = 3
# Calibrated errors miss by two of them in one run of 22. This many of 30 do so by chance once in 500 cells.
MOST_MISSES_IN_30 = 5


@dataclass(frozen=True)
class Cell:
    """For each run that gave an answer with no warning, how many of its errors it is from the truth."""

    distances: list[float]
    runs: int

    def faults(self, is_easy: bool) -> list[str]:
        misses = sum(distance > 2 for distance in self.distances)
        checks = {
            "misses too often": misses > max(2, MOST_MISSES_IN_30 * self.runs / 30),
            "far off in silence": any(distance > 5 for distance in self.distances),
            "false alarm": is_easy and len(self.distances) < self.runs,
        }
        return [fault for fault, holds in checks.items() if holds]

    def text(self, is_easy: bool) -> str:
        near = sum(distance <= 2 for distance in self.distances)
        counts = f"{near}/{len(self.distances)}" if self.distances else "–"
        return f"**{counts}: {', '.join(faults)}**" if (faults := self.faults(is_easy)) else counts


def distance(verger: Path, model: str, backend: str, seed: int, truth: float, seconds: int) -> float | None:
    """None if the run says that it failed, or does not end within its seconds of CPU."""
    words = ["--backend", backend, *BACKENDS[backend], "--seed", str(seed), "--threads", "1", "--format", "json"]
    with subprocess.Popen(
        [verger, "run", MODELS / f"{model}.ppl", *words], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (seconds, seconds))
        output = process.communicate()[0]
    if process.returncode != 0 or (answer := json.loads(output))["warnings"]:
        return None
    prediction = next(each for each in reversed(answer["predictions"]) if each["label"] == ":x")
    return float(abs(prediction["mean"] - truth) / max(prediction.get("mcse") or 0, LEAST_ERROR))


def study(options: argparse.Namespace, model: str, backend: str, truth: float) -> Cell:
    seconds = options.auto_seconds if backend == "auto" or model.startswith("easy") else options.seconds
    distances: list[float] = []
    for seed in range(1, options.seeds + 1):
        if (found := distance(options.verger, model, backend, seed, truth, seconds)) is not None:
            distances.append(found)
        if seed == HOPELESS and not distances:
            return Cell(distances, seed)
    return Cell(distances, options.seeds)


def write_truths() -> None:
    from truths import TRUTHS as DERIVATIONS

    TRUTHS.write_text(json.dumps({name: round(derive(), 6) for name, derive in DERIVATIONS.items()}, indent=2) + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--verger", type=Path, default=Path("target/release/verger"))
    parser.add_argument("--only", nargs="+", metavar="MODEL")
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--seconds", type=int, default=2, help="of CPU, for a run of a named sampler")
    parser.add_argument("--auto-seconds", type=int, default=30)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--write-truths", action="store_true")
    options = parser.parse_args()
    if options.write_truths:
        write_truths()
        return 0

    truths = {name: truth for name, truth in json.loads(TRUTHS.read_text()).items() if name in (options.only or [name])}
    print_header(["model", *options.backends])
    has_failed = False
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = {
            model: [pool.submit(study, options, model, backend, truth) for backend in options.backends]
            for model, truth in truths.items()
        }
        for model, row in rows.items():
            cells, is_easy = [cell.result() for cell in row], model.startswith("easy")
            print_row([model, *(cell.text(is_easy) for cell in cells)])
            has_failed |= any(cell.faults(is_easy) for cell in cells)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
