"""Other exact solvers. Each returns its best time and its coefficients, intercept first.

They get a ready matrix and are asked for coefficients only, so none pays for inference.
"""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

R_SCRIPT = Path(__file__).with_name("quantreg.R")
PATIENCE = 60  # seconds, after which R is given up on


def best_time(function, budget=2.0, most=200):
    """The least time of repeated calls, at least three unless they are slow, and the result."""
    times = []
    while len(times) < most and sum(times) < (budget if len(times) >= 3 else 4 * budget):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def verdict(target, met):
    return f"(target {target}: {'met' if met else 'MISSED'})"


def with_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


def pinball(X, y, taus, method):
    from pinball import get_solver

    X, solver = with_intercept(X), get_solver(method)
    return best_time(lambda: [solver.solve(X, y, tau).coefficients for tau in taus])


def pyqreg(X, y, taus, method):
    from pyqreg import QuantReg
    from pyqreg.utils import rng_generator

    model = QuantReg(y, with_intercept(X))
    if method == "ipm":
        return best_time(lambda: [model.fit_ipm(tau) for tau in taus])
    return best_time(lambda: [model.fit_preproc_ipm(tau, rng_generator(0)) for tau in taus])


def quantreg(X, y, taus, method):
    result = in_r(R_SCRIPT, np.column_stack([y, with_intercept(X)]), method, *taus)
    return result[0], result[1:].reshape(len(taus), -1)


def in_r(script, table, *arguments, patience=PATIENCE):
    """The numbers with which a script overwrites the table's file."""
    if not shutil.which("Rscript"):
        raise ImportError("Rscript is not on the PATH")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data"
        table.T.tofile(path)
        subprocess.run(
            ["Rscript", script, *map(str, [path, len(table), *arguments])],
            check=True,
            capture_output=True,
            timeout=patience,
        )
        return np.fromfile(path)


def contenders(n_rows, n_quantiles):
    """The peers and methods that can be fastest at this size."""
    if n_quantiles > 1:
        return [(quantreg, "pfnb")]
    if n_rows < 50_000:
        return [(pyqreg, "ipm"), (pinball, "fn"), (pinball, "pfn"), (quantreg, "pfn")]
    return [(pyqreg, "preproc"), (pinball, "pfn"), (quantreg, "pfn")]
