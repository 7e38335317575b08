"""Run by SANSA's own Python, since it needs SuiteSparse: TRAIN.npz HISTORIES.npz L2 DENSITY OUT.npy

Prints the seconds that fitting took and the peak memory by then, in GiB, and saves the top 100.
"""

import resource
import sys
import time

import numpy as np
import sansa
from scipy import sparse

if __name__ == "__main__":
    train, histories, l2, density, out = sys.argv[1:]
    inverter = sansa.UMRUnitLowerTriangleInverterConfig(scans=1, finetune_steps=5)
    factorizer = sansa.ICFGramianFactorizerConfig()
    model = sansa.SANSA(sansa.SANSAConfig(float(l2), float(density), factorizer, inverter))
    started = time.perf_counter()
    model.fit(sparse.load_npz(train))
    print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
    asked, lists = sparse.load_npz(histories), []
    for at in range(0, asked.shape[0], 500):
        scores = model.forward(part := asked[at : at + 500]).toarray()
        scores[part.nonzero()] = -np.inf
        best = np.argpartition(-scores, 100)[:, :100]
        lists.append(np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1))
    np.save(out, np.concatenate(lists))
