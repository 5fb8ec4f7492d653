"""200 replicates, fit included, beside quantreg's fastest bootstrap."""

import warnings
from functools import partial

import numpy as np

import dqr
from benchmarks.peers import best_time, quantreg, verdict
from benchmarks.workloads import synthetic

TARGETS = {"weighted": 22, "score": 30, "pairs": None, "blb": None}


def run():
    X, y = synthetic(100_000, 20)
    print("\nbootstrap: 100,000 x 20, tau 0.9, 200 replicates")
    row = "  {:14} {:7.3f} s   mean standard error {:.5f}".format
    try:
        theirs, errors = quantreg(X, y, [0.9], "pwxy")
        print(row("quantreg pwxy", theirs, errors.mean()))
    except ImportError as error:
        theirs = np.nan
        print(f"  quantreg pwxy  no result: {error}")
    for method, target in TARGETS.items():
        model = dqr.QuantileRegression(0.9, inference=dqr.Bootstrap(200, method))
        ours, _ = best_time(lambda model=model: model.fit(X, y))
        goal = verdict(f"{target}x", theirs >= target * ours) if target and theirs > 0 else ""
        print(row(method, ours, model.stderr_.mean()), f"  {theirs / ours:.1f}x", goal)


def cost_of_auto():
    print("\nauto: 100,000 x 20, fit included, beside the method that it picks")
    X, y = synthetic(100_000, 20)
    skewed = np.column_stack([np.exp(3 * X[:, 0]), X[:, 1:]])
    for name, data in {
        "tidy": (X, y),
        "a skewed x": (skewed, y),
        "rounded": (X, y.round()),
    }.items():
        model = dqr.QuantileRegression(0.9, inference="auto")
        with warnings.catch_warnings(action="ignore", category=dqr.InferenceWarning):
            auto, _ = best_time(partial(model.fit, *data))
            picked = "bootstrap" if hasattr(model, "bootstrap_params_") else "sandwich"
            named, _ = best_time(partial(model.set_params(inference=picked).fit, *data))
        goal = verdict("twice", auto <= 2 * named)
        print(f"  {name:11} {auto:.3f} s, {picked:9} {named:.3f} s", goal)
