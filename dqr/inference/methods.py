"""The values of an estimator's `inference` option."""

from dataclasses import dataclass
from math import isqrt
from numbers import Integral

from dqr import config
from dqr.inference.bandwidth import RULES
from dqr.options import check_choice
from dqr.passes.densities import KERNELS
from dqr.solvers.summary import Columns

_BOOTSTRAPS = ("weighted", "pairs", "score", "blb", "block")


@dataclass(frozen=True, kw_only=True)
class Sandwich:
    """Powell's kernel estimator, which stays valid when the spread of y depends on x.

    Parameters
    ----------
    kernel : {"epa", "gau", "biw", "cos", "par"}
    bandwidth : {"hsheather", "bofinger", "chamberlain"}

    Examples
    --------
    >>> model = dqr.QuantileRegression(formula="foodexp ~ income").fit(engel)
    >>> model.infer(engel, method=dqr.Sandwich(kernel="gau")).stderr_.round(3)
    array([30.215,  0.037])
    """

    kernel: str = "epa"
    bandwidth: str = "hsheather"

    def __post_init__(self) -> None:
        check_choice("kernel", self.kernel, KERNELS)
        check_choice("bandwidth", self.bandwidth, RULES)


@dataclass(frozen=True)
class Bootstrap:
    """Standard errors from replicates, which share passes over the data.

    Parameters
    ----------
    n_replicates : int
    method : {"weighted", "pairs", "score", "blb", "block"}
        "weighted" refits exactly under exponential weights, and "pairs" under Poisson counts.
        "score" takes one Newton step from the fit. "blb" is the bag of little bootstraps.
        "block" is for rows in time order: it is "weighted", with one weight for a run of rows.
    block_size : "auto" or int
        The rows in such a run. "auto" measures how far the dependence reaches.

    Examples
    --------
    >>> model = dqr.QuantileRegression(formula="foodexp ~ income").fit(engel)
    >>> model.infer(engel, method=dqr.Bootstrap(500)).bootstrap_params_.shape
    (500, 2)
    """

    n_replicates: int = 200
    method: str = "weighted"
    block_size: int | str = "auto"

    def __post_init__(self) -> None:
        check_choice("method", self.method, _BOOTSTRAPS)
        if not (isinstance(self.n_replicates, Integral) and self.n_replicates >= 2):
            raise ValueError(f"n_replicates must be an integer from 2, not {self.n_replicates!r}.")
        size = self.block_size
        if size != "auto" and not (isinstance(size, Integral) and int(size) >= 1):
            raise ValueError(f"block_size must be 'auto' or a positive integer, not {size!r}.")
        if size != "auto" and self.method != "block":
            raise ValueError("block_size applies only to the method 'block'.")


Method = Sandwich | Bootstrap | str


def resolve(inference: object, clustered: bool, smooth: bool = False) -> Method | None:
    if smooth:
        _check_smooth(inference)
    if inference is None:
        if clustered:
            raise ValueError(
                "groups affects only standard errors, so pass inference='auto' as well."
            )
        return None
    if clustered and is_block(inference):
        raise ValueError("A block bootstrap makes its own clusters, so it takes no groups.")
    if isinstance(inference, Sandwich | Bootstrap):
        return inference
    check_choice("inference", inference, ("auto", "sandwich", "nid", "iid", "bootstrap"))
    if inference in ("sandwich", "bootstrap"):
        return Sandwich() if inference == "sandwich" else Bootstrap()
    if clustered and inference != "auto":
        raise ValueError(
            f"inference={inference!r} assumes independent rows, so it takes no groups. Use 'auto'."
        )
    return str(inference)


def is_block(method: object) -> bool:
    return isinstance(method, Bootstrap) and method.method == "block"


def refits(method: object) -> bool:
    return isinstance(method, Bootstrap) and method.method != "score"


def _check_smooth(inference: object) -> None:
    if isinstance(inference, Sandwich) and inference.kernel != Sandwich().kernel:
        raise ValueError("A smooth loss is its own kernel, so leave Sandwich's kernel out.")
    name = inference.method if isinstance(inference, Bootstrap) else inference
    if isinstance(name, str) and name in ("nid", "blb"):
        raise ValueError(f"{name!r} is for the check loss. For a smooth one use inference='auto'.")


def most_clustered_terms() -> int:
    """Clusters' scores have one entry for each term of each quantile, and all pairs covary."""
    return isqrt(config.client_memory() // 64)


def check_data(method: Method | None, columns: Columns, n_fits: int) -> None:
    """Refuse a method that does not suit this data, before the fit."""
    if columns.counted and is_block(method):
        raise ValueError("Rows with frequency weights have no order, so they form no blocks.")
    if columns.absorption is not None:
        check_panel(method, columns.counted)
    limit, n_params = most_clustered_terms(), n_fits * len(columns.names)
    if columns.clustered and isinstance(method, Sandwich) and n_params > limit:
        raise ValueError(
            f"A clustered sandwich can take {limit} terms over all quantiles, and this has "
            f"{n_params}. Use inference='auto', or raise 'dqr.memory.client'."
        )


def check_panel(method: Method | None, counted: bool) -> None:
    """Refuse what has no counterpart with absorbed factors."""
    is_weighted = isinstance(method, Bootstrap) and method.method == "weighted"
    if not (is_weighted or method in (None, "auto", Sandwich())):
        raise ValueError(
            f"With absorbed factors, inference must be 'auto', 'sandwich' or a weighted bootstrap, "
            f"not {method!r}."
        )
    if counted and method is not None:
        raise ValueError(
            "With absorbed factors, inference takes no frequency weights. Repeat the rows instead."
        )
