"""Save models as this release does, for every later release to open.

    python -m tests.reference.make_models

It writes the folder `models/<release>`. Once a release is out, its folder never changes.
Those in `0.1.0-expressions`, which hold rarer formulas, were written by that release too.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import dqr

MODELS = Path(__file__).parent / "models"


def make_rows():
    rng, n = np.random.default_rng(0), 240
    rows = pd.DataFrame(
        {
            "a": rng.standard_normal(n),
            "b": rng.uniform(1, 5, n),
            "city": rng.choice(["Oslo", "Lima", "Pune"], n),
            "month": rng.integers(1, 4, n),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 3, n), "D"),
        }
    )
    return rows.assign(y=np.exp(rows.a / 2 + (rows.city == "Oslo") + rng.standard_normal(n) / 4))


def make_models():
    splines = "bs(a, df=4) + poly(b, 2):city + C(month, contr.sum) + C(day)"
    return {
        "sandwich": dqr.QuantileRegression(
            [0.25, 0.75], formula="y ~ a + city", inference=dqr.Sandwich(kernel="gau")
        ),
        "bootstrap": dqr.QuantileRegression(
            formula="scale(y) ~ cr(a, df=3) + center(b) - 1", inference=dqr.Bootstrap(20)
        ),
        "smoothed": dqr.QuantileRegression([0.1, 0.9], formula="y ~ a + b", smoothing="auto"),
        "robust": dqr.RobustRegression("huber", formula="y ~ a + city", inference="iid"),
        "splines": dqr.QuantileRegression(0.6, formula=f"np.log(y) ~ {splines}"),
        "penalised": dqr.PenalizedQuantileRegression(
            [0.3, 0.7], formula="y ~ a + b + city + C(month)", penalty="group_scad"
        ),
        "search": dqr.GridSearchCV(
            dqr.PenalizedQuantileRegression(formula="y ~ a + b"), {"alpha": [0.01, 0.1]}, cv=3
        ),
        "kernel": dqr.KernelQuantileRegression(
            [0.2, 0.8],
            formula="y ~ a + city",
            x_error_std={"a": 0.1},
            n_landmarks=20,
            inference=dqr.Bootstrap(20, "score"),
        ),
    }


def results(model, rows):
    """What a loaded model must give again."""
    found = {"predictions": model.predict(rows[:10]), "score": model.score(rows)}
    if hasattr(model, "stderr_"):
        found["stderr"] = model.stderr_
    if hasattr(model, "gradient"):
        found["gradient"] = model.gradient(rows[:10])
        found["bands"] = model.quantile_interval(rows[:10])
    if hasattr(model, "calibration_"):
        found["intervals"] = model.predict_interval(rows[:10])
    return {name: np.asarray(values).tolist() for name, values in found.items()}


if __name__ == "__main__":
    folder, rows, expected = MODELS / dqr.__version__, make_rows(), {}
    folder.mkdir(parents=True, exist_ok=True)
    rows.to_parquet(folder / "rows.parquet")
    for name, model in make_models().items():
        model.fit(rows)
        if name == "smoothed":
            model.calibrate(rows)
        model.save(folder / f"{name}.dqr")
        expected[name] = results(model, rows)
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
