"""Every public option with every other, and with every kind of input, in pairs.

A pair must either fit, predict, print and save, or be refused by name before any row is read.
"""

import re
from inspect import signature
from itertools import combinations

import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import scipy.sparse
import xarray as xr

import dqr
from dqr.engine.dataset import Dataset
from dqr.estimators import group_fitting

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SHARED = {
    "formula": ["y ~ x0 + x1 + x2", "y ~ x0 + x1 + x2 | firm"],
    "fit_intercept": [False],
    "missing": ["drop"],
    "device": ["cpu"],
    "tol": [1e-6],
    "max_iter": [30],
    "random_state": [None],
    # Arguments of `fit`, and what may wrap the estimator
    "sample_weight": ["w"],
    "groups": ["user"],
    "responses": [True],
    "ByGroup": [True],
    "GridSearchCV": [True],
}
RESTRICTED = {
    "quantile": [[0.3, 0.7]],
    "smoothing": ["auto"],
    "solver": ["irls"],
    "constraints": ["x0 + x1 = 2"],
    "positive": [True],
    "monotonic_cst": [{"x2": 1}],
    "warm_start": [True],
}
INFERRING = {
    "inference": ["auto", "nid", dqr.Bootstrap(5)],
    "weight_type": ["frequency"],
    "dither": [0.1],
    "warm_start": [True],
}
OPTIONS = {
    dqr.QuantileRegression: {
        **RESTRICTED,
        **INFERRING,
        "non_crossing": [True],
        "censored_at": [(None, 4.0)],
    },
    dqr.PenalizedQuantileRegression: {
        **RESTRICTED,
        "penalty": ["elasticnet", "group_scad"],
        "alpha": [0.01],
        "l1_ratio": [0.3],
        "concavity": [4.0],
        "feature_groups": [[0, 0, 1]],
        "penalty_weights": [{"x0": 0}],
        "standardize": [False],
    },
    dqr.RobustRegression: {**INFERRING, "loss": ["rank"], "scale": [1.0]},
    dqr.KernelQuantileRegression: {
        "quantile": [[0.3, 0.7]],
        "alpha": [0.01],
        "length_scale": [2.0],
        "error_ratio": [0.1],
        "x_error_std": [0.1],
        "n_landmarks": [6],
        "inference": [dqr.Bootstrap(5, "score")],
    },
}
# Quick settings for the options that are not in the pair
BASE = {dqr.KernelQuantileRegression: {"n_landmarks": 8, "alpha": 0.1, "length_scale": 1.0}}
# What an error may call an option, or the value that it has here
ALIASES = {"formula": "absorb|formula", "responses": "response", "sample_weight": "weight"}
FEATURES = ["x0", "x1", "x2"]

ARRAYS = {
    "NumPy": np.asarray,
    "sparse": scipy.sparse.csr_array,
    "Dask array": lambda X: da.from_array(X, (100, -1)),
}
TABLES = {
    "Polars": lambda rows, _: pl.from_pandas(rows),
    "Arrow": lambda rows, _: pa.table(rows),
    "Dask frame": lambda rows, _: dd.from_pandas(rows, 2),
    "Parquet": lambda rows, folder: rows.to_parquet(path := folder / "rows.parquet") or path,
    "CSV": lambda rows, folder: rows.to_csv(path := folder / "rows.csv", index=False) or path,
    "lazy Polars": lambda rows, _: pl.from_pandas(rows).lazy(),
    "DuckDB": lambda rows, _: duckdb.from_df(rows),
    "Arrow dataset": lambda rows, _: ds.dataset(pa.table(rows)),
    "xarray": lambda rows, _: xr.Dataset.from_dataframe(rows),
    "dict": lambda rows, _: rows.to_dict("list"),
}


def make_rows(n=200):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(n, 3)), columns=FEATURES)
    y, z = rows.sum(axis=1).to_numpy() + rng.normal(size=(2, n))
    labels = {"firm": np.arange(n) % 5, "user": np.arange(n) % 33, "shop": np.arange(n) % 2}
    return rows.assign(y=y, z=z, w=rng.integers(1, 4, n), **labels)


def prepare(cls, chosen, folder):
    """The model, and the arguments of its `fit`."""
    options, kind, rows = BASE.get(cls, {}) | chosen, chosen.get("input"), make_rows()
    named = {name: options.pop(name) for name in ("sample_weight", "groups") if name in options}
    y, used = ["y", "z"] if "responses" in chosen else "y", [*FEATURES, *named.values()]
    if "formula" in options:
        options["formula"] = " + ".join(y) + options["formula"][1:]
    else:
        rows, named["y"] = rows[[*used, *y, *["shop"] * ("ByGroup" in chosen)]], y
    model = cls(**{name: options[name] for name in options if name in signature(cls).parameters})
    if "GridSearchCV" in chosen:
        model = dqr.GridSearchCV(model, {"random_state": [0, 1]}, cv=2)
    if "ByGroup" in chosen:
        model = dqr.ByGroup(model, "shop")
    if kind in ARRAYS:
        arguments = {role: rows[name].to_numpy() for role, name in named.items()}
        return model, ARRAYS[kind](rows[FEATURES].to_numpy()), arguments
    return model, TABLES[kind](rows, folder) if kind else rows, named


def fault_of(cls, chosen, folder, passes):
    passes.clear()
    model, X, arguments = prepare(cls, chosen, folder)
    try:
        model.fit(X, **arguments)
    except ValueError as error:
        if passes or not any(re.search(ALIASES.get(k, k), str(error)) for k in chosen):
            return f"late or unnamed: {error}"
        return None
    predicted = model.predict(X)
    if not np.isfinite(np.asarray(predicted, dtype=float)).any():
        return "no predictions"
    model.save(folder / "model.dqr")
    return (
        None if str(dqr.load(folder / "model.dqr").summary()) == str(model.summary()) else "saving"
    )


@pytest.fixture
def passes(monkeypatch):
    """It grows with each reading of the rows."""
    seen = []
    for owner, name in [(Dataset, "reduce"), (group_fitting.GroupFits, "joined")]:
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=original: seen.append(f) or f(*a))
    return seen


@pytest.mark.parametrize("cls", OPTIONS)
def test_no_option_is_left_out(cls):
    assert set(signature(cls).parameters) <= {*OPTIONS[cls], *SHARED}


@pytest.mark.parametrize("with_inputs", [False, True])
@pytest.mark.parametrize("cls", OPTIONS)
def test_pairs(cls, with_inputs, tmp_path, passes):
    settings = [(k, value) for k, values in (OPTIONS[cls] | SHARED).items() for value in values]
    pairs = [dict(pair) for pair in combinations(settings, 2) if pair[0][0] != pair[1][0]]
    if with_inputs:
        pairs = [{"input": kind, k: value} for kind in ARRAYS | TABLES for k, value in settings]
    faults = {}
    for chosen in pairs:
        try:
            faults[str(chosen)] = fault_of(cls, chosen, tmp_path, passes)
        except Exception as error:
            faults[str(chosen)] = repr(error)
    assert not [f"{pair}: {fault}" for pair, fault in faults.items() if fault]
