"""Scores that need no held-out rows. Less is better."""

import numpy as np

from dqr.typing import Floats


def bic(mean_losses: Floats, n_params: Floats, n_rows: float, n_columns: int) -> Floats:
    """Schwarz's criterion for the check loss, extended for the search among many columns.

    The extension is Chen and Chen's (2008). A model with half as many parameters as rows is near
    to interpolating them, which the criterion would reward, so it is ruled out.
    """
    price = (np.log(n_rows) + 2 * np.log(n_columns)) / (2 * n_rows)
    values = np.log(np.maximum(mean_losses, 1e-300)) + price * n_params
    return np.where(n_params <= max(n_rows / 2, 1), values, np.inf)
