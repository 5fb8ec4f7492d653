"""Awkward panels, and their optimum from HiGHS."""

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.optimize import linprog

KINDS = ["plain", "counts", "zeros", "outliers", "skewed", "offset", "uneven", "islands", "exact"]


def awkward_panel(kind, seed=0, n_levels=150):
    """In random order, with singletons. "islands" has two sets of firms that no worker connects."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    sizes = rng.integers(1, 14, n_levels)
    if kind == "uneven":
        sizes = 1 + 3 * n_levels // np.arange(1, n_levels + 1)
    worker = rng.permutation(np.repeat(np.arange(n_levels), sizes))
    n = len(worker)
    firm = rng.integers(5, size=n) + 5 * (worker % 2) * (kind == "islands")
    x, z = rng.normal(size=n) + np.sin(worker), 1.0 * (rng.random(n) < 0.3)
    x = {"skewed": np.exp(2 * x), "counts": np.round(x), "offset": x + 1e6}.get(kind, x)
    noise = (1 + z) * rng.standard_t(3, n) * (kind != "exact")
    y = x - 2 * z + 3 * np.cos(worker) + firm / 3 + noise
    y = {
        "counts": np.round(y / 2),
        "zeros": np.maximum(y, 0) * (rng.random(n) < 0.5),
        "outliers": y + 1e9 * (rng.random(n) < 0.003),
    }.get(kind, y)
    columns = {
        "y": y,
        "x": x,
        "z": z,
        "worker": worker,
        "firm": firm,
        "year": rng.integers(3, size=n),
    }
    return pd.DataFrame(columns).assign(w=rng.lognormal(size=n))


def design(frame, slopes, factors):
    keys = [frame.groupby(factor.split(":")).ngroup().to_numpy() for factor in factors]
    dummies = [scipy.sparse.eye_array(each.max() + 1, format="csr")[each] for each in keys]
    return scipy.sparse.hstack([(frame[slopes] - frame[slopes].median()).to_numpy(), *dummies])


def optimal_loss(frame, slopes, factors, tau, w=None, l1=0.0):
    """The least mean check loss, plus `l1` times the sizes of the slopes."""
    X, w = design(frame, slopes, factors), np.ones(len(frame)) if w is None else np.asarray(w)
    y = frame.y - frame.y.median()
    slack = scipy.sparse.eye_array(X.shape[1], len(slopes))
    bounds = [
        *zip((tau - 1) * w, tau * w, strict=True),
        *[(-l1 * w.sum(), l1 * w.sum())] * len(slopes),
    ]
    result = linprog(
        np.append(-y, np.zeros(len(slopes))),
        A_eq=scipy.sparse.hstack([X.T, slack]),
        b_eq=np.zeros(X.shape[1]),
        bounds=bounds,
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    assert result.status == 0, result.message
    return -result.fun / w.sum()
