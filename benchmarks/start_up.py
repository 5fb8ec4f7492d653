"""The first fit in a new process, imports included."""

import os
import subprocess
import sys
import tempfile

from benchmarks.peers import verdict

FIRST_FIT = """
import time
start = time.perf_counter()
import numpy as np, dqr
X = np.random.default_rng(0).standard_normal((100_000, 11))
dqr.QuantileRegression(0.9).fit(X[:, 1:], X.sum(axis=1))
print(time.perf_counter() - start)
"""
IMPORTS = """
import time
start = time.perf_counter()
import numba, sklearn.base
print(time.perf_counter() - start)
"""


def run():
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}

        def seconds(code):
            return float(subprocess.check_output([sys.executable, "-c", code], env=environment))

        cold = seconds(FIRST_FIT)
        warm, floor = (min(seconds(code) for _ in range(3)) for code in (FIRST_FIT, IMPORTS))
    print(f"\nstart-up, cold Numba cache: {cold:.1f} s", verdict("15 s", cold < 15))
    print(f"start-up, warm Numba cache: {warm:.1f} s", verdict("3 s", warm < 3))
    print(f"  of which importing scikit-learn and Numba: {floor:.1f} s")
