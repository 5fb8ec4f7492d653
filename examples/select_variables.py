"""Select the columns that matter to the middle and the upper tail of y, on a local cluster.

Of 200 columns, three move y, and a fourth only widens it.

    python examples/select_variables.py [figure.png]
"""

import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import dqr


def partition(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(0, 1, (2000, 200))).add_prefix("x")
    noise = (0.1 + 2 * table.x99) * rng.standard_t(4, len(table))
    return table.assign(y=3 * table.x0 - 2 * table.x7 + table.x42 + noise)


def main():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster):
        table = dd.from_map(partition, range(4))
        model = dqr.PenalizedQuantileRegression([0.5, 0.9], penalty="scad")
        search = dqr.GridSearchCV(model, {"alpha": np.geomspace(0.2, 0.005, 12)}).fit(table, "y")
        for name, fit in [("Pivotal", model.fit(table, "y")), ("Cross-validated", search)]:
            coefs = pd.DataFrame(fit.coef_.T, fit.term_names_[1:], ["q0.5", "q0.9"])
            print(f"{name} alpha: {fit.alpha_.round(4)}")
            print(coefs[coefs.any(axis=1)].round(2), end="\n\n")
        if len(sys.argv) > 1:
            model.path(table, "y", alphas=20).plot().savefig(sys.argv[1], dpi=120)


if __name__ == "__main__":
    main()
