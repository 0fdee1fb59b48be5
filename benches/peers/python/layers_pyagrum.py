"""../../wide/layers.ppl in pyAgrum, by its junction tree: layers_pyagrum.py LAYERS."""

import math
import sys

import bench
import numpy as np
import pyagrum

LAYERS, WIDTH = int(sys.argv[1]), 8
TABLE = np.array([[[0.9, 0.1], [0.6, 0.4]], [[0.45, 0.55], [0.15, 0.85]]])

net = pyagrum.BayesNet()
for layer in range(LAYERS):
    for place in range(WIDTH):
        node = net.add(f"{layer} {place}", 2)
        for offset in (1, 0) if layer else ():
            net.addArc((layer - 1) * WIDTH + (place + offset) % WIDTH, node)
        net.cpt(node).fillWith((TABLE if layer else TABLE[0, 0]).ravel().tolist())
likelihoods = {f"{n} {n % WIDTH}": [0.8, 0.2] if n // 3 % 2 else [0.2, 0.8] for n in range(LAYERS)}


def infer() -> dict[str, float]:
    engine = pyagrum.LazyPropagation(net)
    engine.setNumberOfThreads(1)
    engine.setTargets({f"{layer} 0" for layer in range(LAYERS)})
    engine.setEvidence(likelihoods)
    engine.makeInference()
    firsts = {f":first {layer}": engine.posterior(f"{layer} 0")[1] for layer in range(LAYERS)}
    return {**firsts, "log_evidence": math.log(engine.evidenceProbability())}


bench.report(infer, repeats=7)
