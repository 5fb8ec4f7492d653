"""Tables 1 to 3 of the KBOQR paper, run again on a local cluster, beside the paper's figures.

Each cell is the mean squared error of a fitted quantile curve at 50 new, noiseless inputs, after a
fit to 50 noisy ones. All settings are automatic: the fits know nothing of the three models.

    python examples/kboqr.py        # 4 data sets a cell
    python examples/kboqr.py 100    # as many as the paper has
"""

import sys
from itertools import product

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scipy import stats

import dqr

TAUS = [0.1, 0.5, 0.9]
N_ROWS, NOISE_SD = 50, 0.1**0.5
LAWS = {"normal": stats.norm(), "t4": stats.t(4, scale=0.5**0.5)}  # both of variance 1
ERROR_RATIOS = {"KBOQR": "auto", "SVQR": 0.0}

# Model, error ratio and law: KBOQR's test MSE at each quantile, and then SVQR's. SVQR's first row
# for Model 3 is left out, since the paper repeats Model 1's there.
PAPER = {
    (1, 0.75, "normal"): [0.0761, 0.0274, 0.0735, 0.1348, 0.0710, 0.1309],
    (1, 0.75, "t4"): [0.1838, 0.0411, 0.1773, 0.2949, 0.1156, 0.2791],
    (1, 1.00, "normal"): [0.0820, 0.0300, 0.0779, 0.1465, 0.0837, 0.1384],
    (1, 1.00, "t4"): [0.1774, 0.0444, 0.1729, 0.3074, 0.0962, 0.2728],
    (1, 1.25, "normal"): [0.0919, 0.0349, 0.0780, 0.1565, 0.0834, 0.1396],
    (1, 1.25, "t4"): [0.1591, 0.0492, 0.1766, 0.2846, 0.1083, 0.2770],
    (2, 0.75, "normal"): [0.0633, 0.0322, 0.0525, 0.2839, 0.1802, 0.2807],
    (2, 0.75, "t4"): [0.1306, 0.0453, 0.1036, 0.3975, 0.2570, 0.4244],
    (2, 1.00, "normal"): [0.0720, 0.0364, 0.0598, 0.2909, 0.2361, 0.3192],
    (2, 1.00, "t4"): [0.1286, 0.0525, 0.1050, 0.4346, 0.2824, 0.4261],
    (2, 1.25, "normal"): [0.0801, 0.0414, 0.0662, 0.2980, 0.2244, 0.3289],
    (2, 1.25, "t4"): [0.1379, 0.0586, 0.1091, 0.4598, 0.3342, 0.4731],
    (3, 0.75, "normal"): [0.0816, 0.0689, 0.0771, np.nan, np.nan, np.nan],
    (3, 0.75, "t4"): [0.1038, 0.0761, 0.1045, 0.7987, 0.8251, 0.8149],
    (3, 1.00, "normal"): [0.0816, 0.0700, 0.0762, 0.4662, 0.4914, 0.4783],
    (3, 1.00, "t4"): [0.1063, 0.0779, 0.1004, 0.7518, 0.7314, 0.7409],
    (3, 1.25, "normal"): [0.0817, 0.0709, 0.0766, 0.4651, 0.4629, 0.4955],
    (3, 1.25, "t4"): [0.1059, 0.0798, 0.1032, 0.7623, 0.7850, 0.7486],
}


def draw(model, n, rng):
    """True inputs, and the curve at them."""
    if model == 1:
        x = rng.uniform(-np.pi, np.pi, n)
        return x[:, None], 1 + np.sin(x)
    if model == 2:
        X = rng.uniform(0, 2, (n, 2))
        return X, X[:, 0] * np.exp(-(X[:, 1] ** 2) / 2)
    a, b, c = rng.uniform(size=n), rng.normal(size=n), 3 * rng.uniform(size=n) ** (1 / 3)
    hump = 4.5 - 64 * a**2 * (1 - a) ** 2 - 16 * (a - 0.5) ** 2
    return np.column_stack([a, b, c]), hump / 2 + 0.4 * np.exp(b / 2) + 0.7 * np.sin(np.pi * c / 4)


def squared_errors(job):
    """Each method's test MSE at each quantile, on one data set."""
    (model, ratio, name), repeat = job
    law, rng = LAWS[name], np.random.default_rng([list(PAPER).index(job[0]), repeat])
    (X, curve), (X_new, curve_new) = (draw(model, N_ROWS, rng) for _ in range(2))
    X = X + ratio**0.5 * NOISE_SD * law.rvs(X.shape, random_state=rng)
    y = curve + NOISE_SD * law.rvs(N_ROWS, random_state=rng)
    truth = curve_new[:, None] + NOISE_SD * law.ppf(TAUS)
    fits = [dqr.KernelQuantileRegression(TAUS, error_ratio=each) for each in ERROR_RATIOS.values()]
    return np.ravel([((fit.fit(X, y).predict(X_new) - truth) ** 2).mean(axis=0) for fit in fits])


def tables(n_repeats):
    """Ours and the paper's."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        errors = client.gather(client.map(squared_errors, list(product(PAPER, range(n_repeats)))))
    rows = pd.MultiIndex.from_tuples(PAPER, names=["model", "ratio", "errors"])
    columns = pd.MultiIndex.from_product([ERROR_RATIOS, TAUS])
    ours = np.reshape(errors, (len(PAPER), n_repeats, -1)).mean(axis=1)
    return pd.DataFrame(ours, rows, columns), pd.DataFrame(PAPER.values(), rows, columns)


def main(n_repeats=4):
    ours, paper = tables(n_repeats)
    print(f"Test MSE over {n_repeats} data sets, with the paper's in brackets\n")
    print((ours.map("{:.3f} ".format) + paper.map("({:.3f})".format)).to_string(), end="\n\n")
    for method in ERROR_RATIOS:
        ratios = (ours[method] / paper["KBOQR"]).to_numpy()
        print(
            f"Our {method} over the paper's KBOQR: {stats.gmean(ratios.ravel()):.3f} in geometric "
            f"mean, and at most {ratios.max():.2f}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
