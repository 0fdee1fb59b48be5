"""Prints the verdict on one run of wide.py: python -m answers NAME SIZE INPUT OUTPUT COMMAND..."""

import sys
from collections.abc import Callable
from pathlib import Path

from . import clusters, discrete, estimates, office, parameters, tracking
from .compare import Wrong
from .run import Run

# A check raises `Wrong`, or returns its verdict if that is less than "right".
CHECKS: dict[str, Callable[[Run], str | None]] = {
    "float-map": tracking.boat,
    "switching": tracking.switching,
    "level-smoothed": tracking.level_smoothed,
    "level-filtered": tracking.level_filtered,
    "mvn-tracker": tracking.tracker,
    "logistic": parameters.logistic_regression,
    "hierarchy": parameters.hierarchy,
    "league": parameters.league,
    "hinge": parameters.hinge,
    "garch": parameters.garch,
    "logistic-nuts": parameters.logistic_regression,
    "hierarchy-nuts": parameters.hierarchy,
    "garch-nuts": parameters.garch,
    "kernel-nuts": parameters.kernel,
    "crp-mixture": clusters.restaurant_chain,
    "crp-mixture-smc": clusters.restaurant,
    "topics": clusters.topics,
    "nested": discrete.nested,
    "sixes": discrete.sixes,
    "network": discrete.layers,
    "option": parameters.option,
    "queue": discrete.queue,
    "crowd": discrete.crowd,
    "noisy-office": office.actions,
    "printing": discrete.tickets,
    "kalman-smoothed": tracking.level_table,
    "kalman-tracker": tracking.tracker,
    "kalman-stream": tracking.level_stream,
    "kalman-switching": tracking.switching,
    "long-table": discrete.last_regime,
    "long-series": discrete.regimes_table,
    "regimes-stream": discrete.regimes_stream,
    "walkers-stream": discrete.walkers,
    "level-stream": tracking.level_stream,
    "resumed-stream": discrete.wear_stream,
    "best-path": discrete.wear_path,
    "tempering": parameters.mirror,
    "leave-one-out": parameters.leave_one_out,
    "bif-network": discrete.findings,
    "pddl-porter": discrete.porter,
    "spells-fit": estimates.spells,
    "simulation": discrete.wear_simulated,
    "backends": discrete.comparison,
    "maze": estimates.maze,
    "observations": discrete.sides,
    "draws": parameters.batches,
    "host-filter": discrete.host_filter,
    "host-infer": discrete.host_dice,
}


def verdict(name: str, run: Run) -> str:
    try:
        return CHECKS[name](run) or "right"
    except Wrong as wrong:
        return f"WRONG: at {run.size:,}, {wrong}"


if __name__ == "__main__":
    name, size, given, output, *command = sys.argv[1:]
    print(verdict(name, Run(int(size), Path(given), Path(output).read_text(), command)))
