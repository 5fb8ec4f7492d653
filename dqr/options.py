"""Checks of constructor arguments, made before any data is read."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from dqr.typing import Floats


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")


def check_quantiles(quantile: Any) -> Floats:
    taus = np.atleast_1d(quantile)
    if taus.dtype.kind not in "fiu" or taus.ndim != 1 or not len(taus):
        raise ValueError(f"quantile must be a number or a list of numbers, not {quantile!r}.")
    if outside := [tau for tau in taus.tolist() if not 0 < tau < 1]:
        hint = f" For a percentage, use {outside[0] / 100:g}." if 1 < outside[0] < 100 else ""
        raise ValueError(f"quantile must lie strictly between 0 and 1, not {outside[0]}.{hint}")
    if len(set(taus.tolist())) < len(taus):
        raise ValueError(f"quantile lists a value twice: {taus.tolist()}.")
    return taus.astype(float)


def check_width(name: str, value: object) -> None:
    """A size in the units of y, or "auto"."""
    is_size = isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) <= 1e140
    if not (is_size or (isinstance(value, str) and value == "auto")):
        raise ValueError(f"{name} must be 'auto' or a positive number, not {value!r}.")


def check_smoothing(smoothing: object, solver: str) -> None:
    if smoothing is not None:
        check_width("smoothing", smoothing)
        if solver != "auto":
            raise ValueError("A smoothed loss is fitted by Newton's method: leave solver out.")


def departure(restriction: str | None, smoothing: object, solver: str) -> str | None:
    """In words, how a fit departs from the plain exact one, if it does."""
    if restriction or smoothing is not None:
        return f"A fit with {restriction or 'smoothing'}"
    return None if solver == "auto" else f"solver={solver!r}"


def check_exact(option: str | None, smoothing: object, solver: str) -> None:
    if option and (other := departure(None, smoothing, solver)):
        raise ValueError(f"{other} cannot be combined with {option}, which needs the exact solver.")


def check_alpha(alpha: Any, n_quantiles: int, positive: bool = False) -> None:
    if isinstance(alpha, str) and alpha == "auto":
        return
    values = np.atleast_1d(alpha)
    is_numeric = values.dtype.kind in "fiu" and values.ndim == 1 and np.isfinite(values).all()
    if not (is_numeric and (values > 0 if positive else values >= 0).all()):
        kind = "positive" if positive else "non-negative"
        raise ValueError(f"alpha must be 'auto' or a {kind} number, not {alpha!r}.")
    if np.ndim(alpha) and len(values) != n_quantiles:
        raise ValueError(
            f"alpha has {len(values)} values for {n_quantiles} quantiles. To try several, use "
            "GridSearchCV."
        )


def check_tol(tol: object, default: float) -> float:
    if tol is None:
        return default
    if not (isinstance(tol, Real) and 0 < float(tol) < 1):
        raise ValueError(f"tol must be None or lie strictly between 0 and 1, not {tol!r}.")
    return float(tol)


def check_max_iter(max_iter: object, default: int) -> int:
    if max_iter is None:
        return default
    if not (isinstance(max_iter, Integral) and int(max_iter) >= 1):
        raise ValueError(f"max_iter must be None or a positive integer, not {max_iter!r}.")
    return int(max_iter)


def check_seed(random_state: Any) -> int:
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31))
