"""../../wide/level.ppl in statsmodels, asked only for the states and their variances: level_statsmodels.py SERIES."""

import bench
import numpy as np
from statsmodels.tsa.statespace import kalman_smoother

model = kalman_smoother.KalmanSmoother(1, 1)
model.bind(bench.series())
model["transition"] = model["selection"] = model["design"] = model["obs_cov"] = np.eye(1)
model["state_cov"] = np.eye(1) * 0.3**2
model.initialize_known(np.zeros(1), model["state_cov"])
model.smoother_output = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV


def infer() -> dict[str, float]:
    smoothed = model.smooth()
    return {"log_evidence": smoothed.llf, ":level 5000": smoothed.smoothed_state[0, 5000]}


bench.report(infer, repeats=7)
