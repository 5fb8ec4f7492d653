"""Problems that are hard for a solver, as X, y and tau."""

import numpy as np

from tests.oracle import regression

N = 12_000


def hard_problems():
    rng = np.random.default_rng(1)
    X, y = regression(N, 4)
    cauchy = rng.standard_cauchy((N, 4))
    level = rng.integers(1, 4, N)
    dummies = np.eye(4)[level][:, 2:]
    rare = np.zeros((N, 2))
    rare[-3:, 0] = rare[17, 1] = 1
    level[:2] = 0
    many = rng.choice(12, N, p=np.arange(1, 13) ** 2 / 650)
    half = (np.arange(N) % 2)[:, None]
    return {
        "plain": (X, y, 0.9),
        "tau 0.001": (X, y, 0.001),
        "tau 0.9995": (X, y, 0.9995),
        "60% zeros": (X, y * (rng.random(N) > 0.6), 0.5),
        "edge of the zeros": (X, np.exp(y / 9) * (rng.random(N) > 0.6), 0.6),
        "censored": (X, np.maximum(y, 0), 0.1),
        "counts on dummies": (dummies, rng.poisson(1 + 2 * dummies[:, 0]), 0.5),
        "tied in one group only": (
            np.column_stack([half, X[:, :2] * half, X[:, 2:] * (1 - half)]),
            np.where(half[:, 0], y, rng.poisson(2, N)),
            0.5,
        ),
        "rounded y on many levels": (np.eye(12)[many][:, 1:], np.round(4 * y) + many, 0.5),
        "constant y": (X, np.full(N, 3.3), 0.3),
        "all zeros": (X, np.zeros(N), 0.5),
        "noiseless line": (X, X @ [1.0, 2, 3, 4] + 0.1, 0.7),
        "gap at the quantile": (X, y + 1000 * half[:, 0], 0.5),
        "cauchy": (cauchy, cauchy.sum(axis=1) + rng.standard_cauchy(N), 0.5),
        "rare dummies": (np.column_stack([X, rare]), y + rare @ [50, -9], 0.9),
        "rare baseline": (np.eye(4)[level][:, 1:], y + level, 0.5),
        "correlated": (X + 100 * X[:, :1], y, 0.25),
        "300 x 100": (*regression(300, 100), 0.5),
    }


HARD = hard_problems()
