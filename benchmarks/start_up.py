"""The first fit in a new process, imports included."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.peers import verdict

FIRST_FIT = """
import numpy as np, dqr
X = np.random.default_rng(0).standard_normal((100_000, 11))
dqr.QuantileRegression(0.9).fit(X[:, 1:], X.sum(axis=1))
"""


def run():
    print()
    with tempfile.TemporaryDirectory() as cache:
        for label, target in (("cold", 20), ("warm", 3)):
            start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run([sys.executable, "-c", FIRST_FIT], env=environment, check=True)
            seconds = time.perf_counter() - start
            print(
                f"start-up, {label} Numba cache: {seconds:.1f} s",
                verdict(f"{target} s", seconds < target),
            )
