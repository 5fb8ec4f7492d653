"""The values of an estimator's `inference` option."""

from dataclasses import dataclass
from math import isqrt
from numbers import Integral

from dqr import config
from dqr.inference.bandwidth import RULES
from dqr.options import check_choice
from dqr.passes.densities import KERNELS

_BOOTSTRAPS = ("weighted", "pairs", "score", "blb")


@dataclass(frozen=True, kw_only=True)
class Sandwich:
    """Powell's kernel estimator, which stays valid when the spread of y depends on x.

    Parameters
    ----------
    kernel : {"epa", "gau", "biw", "cos", "par"}
    bandwidth : {"hsheather", "bofinger", "chamberlain"}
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
    method : {"weighted", "pairs", "score", "blb"}
        "weighted" refits exactly under exponential weights, and "pairs" under Poisson counts.
        "score" takes one Newton step from the fit. "blb" is the bag of little bootstraps.
    """

    n_replicates: int = 200
    method: str = "weighted"

    def __post_init__(self) -> None:
        check_choice("method", self.method, _BOOTSTRAPS)
        if not (isinstance(self.n_replicates, Integral) and self.n_replicates >= 2):
            raise ValueError(f"n_replicates must be an integer from 2, not {self.n_replicates!r}.")


Method = Sandwich | Bootstrap | str


def resolve(inference: object, clustered: bool, smooth: bool = False) -> Method | None:
    if smooth:
        _check_smooth(inference)
    if inference is None:
        if clustered:
            raise ValueError("groups affects only standard errors, so pass inference= as well.")
        return None
    if isinstance(inference, Sandwich | Bootstrap):
        return inference
    check_choice("inference", inference, ("sandwich", "nid", "iid", "bootstrap"))
    if inference in ("sandwich", "bootstrap"):
        return Sandwich() if inference == "sandwich" else Bootstrap()
    if clustered:
        raise ValueError(
            f"inference={inference!r} assumes independent rows, so it takes no groups. Use "
            "'sandwich' or 'bootstrap'."
        )
    return str(inference)


def _check_smooth(inference: object) -> None:
    if isinstance(inference, Sandwich) and inference.kernel != Sandwich().kernel:
        raise ValueError("A smooth loss is its own kernel, so leave Sandwich's kernel out.")
    name = inference.method if isinstance(inference, Bootstrap) else inference
    if isinstance(name, str) and name in ("nid", "blb"):
        raise ValueError(
            f"{name!r} is for the check loss, not for a smooth one. Use 'sandwich', 'iid', or the "
            "'weighted', 'pairs' or 'score' bootstrap."
        )


def check_size(method: Method | None, clustered: bool, n_params: int) -> None:
    """Clusters' scores have one entry for each term of each quantile, and all pairs covary."""
    limit = isqrt(config.client_memory() // 64)
    if clustered and isinstance(method, Sandwich) and n_params > limit:
        raise ValueError(
            f"A clustered sandwich can take {limit} terms over all quantiles, and this has "
            f"{n_params}. Use Bootstrap(method='score'), or raise 'dqr.memory.client'."
        )
