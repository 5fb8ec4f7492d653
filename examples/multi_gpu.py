"""A grid search and a bootstrap over Parquet files, on every GPU of this machine.

    python examples/multi_gpu.py [ROWS]

It needs the cuda12 or cuda13 extra. The same job then runs on the CPU, for comparison.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask_cuda import LocalCUDACluster
from distributed import Client

import dqr

N_FILES, N_COLUMNS = 8, 12


def write_files(folder, n_rows):
    """Only x0, x1 and the region move y."""
    for i in range(N_FILES):
        rng, n = np.random.default_rng(i), n_rows // N_FILES
        rows = pd.DataFrame(rng.standard_normal((n, N_COLUMNS))).add_prefix("x")
        rows["region"] = rng.choice(["north", "south", "west"], n)
        rows["y"] = 2 * rows.x0 - rows.x1 + (rows.region == "west") + rng.standard_t(3, n)
        rows.to_parquet(Path(folder, f"part-{i}.parquet"))


def job(rows, device):
    """Choose a lasso's strength by cross-validation, and bootstrap a plain fit."""
    lasso = dqr.PenalizedQuantileRegression(0.9, formula="y ~ .", device=device)
    search = dqr.GridSearchCV(lasso, {"alpha": [0, 0.001, 0.01, 0.1]}, cv=3).fit(rows)
    model = dqr.QuantileRegression(
        0.9, formula="y ~ x0 + x1 + region", inference=dqr.Bootstrap(100), device=device
    )
    return search, model.fit(rows)


if __name__ == "__main__":
    with (
        TemporaryDirectory() as folder,
        LocalCUDACluster(protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0") as gpus,
        Client(gpus),
    ):
        write_files(folder, int(sys.argv[1]) if sys.argv[1:] else 2_000_000)
        rows = dd.read_parquet(folder)
        search, model = job(rows, "auto")  # which recognises a dask-cuda cluster
        print(f"{len(gpus.workers)} GPUs; fitted on {search.device_} and {model.device_}")
        print(f"Best of the search: {search.best_params_}\n\n{model.summary()}\n")

        cpu_search, cpu_model = job(rows, "cpu")
        scores = (each.cv_results_["mean_test_score"] for each in (search, cpu_search))
        print("Largest differences from the CPU")
        print(f"  held-out loss   {np.abs(np.subtract(*scores)).max():.1e}")
        print(f"  estimates       {np.abs(model.params_ - cpu_model.params_).max():.1e}")
        print(f"  standard errors {np.abs(model.stderr_ - cpu_model.stderr_).max():.1e}")
