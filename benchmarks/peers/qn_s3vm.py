"""QN-S3VM. It needs NumPy 1, so another interpreter runs this file as a script."""

import json
import random
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
import scipy.sparse


def run(python, x, y, masks, lam):
    """Its error on each split, and its seconds for all. `lam` weighs the norm."""
    is_sparse = scipy.sparse.issparse(x)
    dense = x.toarray() if is_sparse else x
    with tempfile.TemporaryDirectory() as folder:
        problem = f"{folder}/problem.npz"
        np.savez(problem, x=dense, is_sparse=is_sparse, y=y, masks=masks, lam=lam)
        output = subprocess.check_output([python, "-I", __file__, problem], text=True)
    return json.loads(output.splitlines()[-1])


def solve(x, is_sparse, y, masks, lam):
    from semisupervised import QN_S3VM
    from threadpoolctl import threadpool_limits

    warnings.simplefilter("ignore", PendingDeprecationWarning)
    # Its sparse path calls flatten(1) on a column, which NumPy no longer accepts.
    np.matrix.flatten = lambda matrix, order=None: matrix.reshape(1, -1)
    threadpool_limits(1)  # It runs twice as fast on one thread as on two.

    x, convert = (
        x.astype(float),
        scipy.sparse.csc_matrix if is_sparse else np.ndarray.tolist,
    )
    errors, seconds = [], 0.0
    for mask in masks:
        inputs = convert(x[mask]), y[mask].tolist(), convert(x[~mask])
        start = time.perf_counter()
        predicted = QN_S3VM(*inputs, random.Random(0), lam=float(lam)).train()
        seconds += time.perf_counter() - start
        errors.append(np.mean(np.array(predicted[mask.sum() :]) != y[~mask]))
    return errors, seconds


if __name__ == "__main__":
    print(json.dumps(solve(**np.load(sys.argv[1]))))
