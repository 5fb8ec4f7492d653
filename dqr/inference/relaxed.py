"""Errors for a restricted fit, from an ordinary fit that stands beside it.

Near a bound, a constrained estimate is far from normal, and even the bootstrap fails (Andrews,
2000). The fit that keeps only the equalities has no such trouble. So its errors are taken, and each
interval spans both estimates, which makes it cover at least as often as that fit's own.

A censored fit is, to first order, the ordinary fit of the rows whose fit lies inside the limits
(Powell, 1986; Bilias, Chen and Ying, 2000), and is treated in the same way.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag, qr

from dqr.arrays import asarray_like, namespace
from dqr.blocks.block import Block
from dqr.blocks.matrix import Matrix
from dqr.engine.dataset import Dataset
from dqr.inference.context import Context
from dqr.inference.covariance import Covariance
from dqr.inference.infer import infer
from dqr.inference.methods import Method
from dqr.passes.censoring import uncensored
from dqr.solvers.constraints import Constraints
from dqr.solvers.exact import solver as exact
from dqr.solvers.quantiles import typical_size
from dqr.solvers.summary import Columns
from dqr.typing import Floats, Indices


def infer_constrained(
    context: Context, method: Method, columns: Columns, constraints: Constraints | None
) -> Covariance:
    """Without `constraints`, the fit's only restriction is that its quantiles do not cross."""
    params, sd = context.params, context.summary.sd
    if constraints is None or not constraints.is_equality.any():
        covariance = _beside(context.data.view(_as_given), columns, context, method, params)
    else:
        elimination = _Elimination.of(constraints, columns.intercept)
        covariance = elimination.covariance(context, method, columns)
    fact = {"Intervals": "span the estimate, and that of the fit without inequalities"}
    if constraints is not None:
        pinned = np.array([constraints.in_units_of_y(sd).pinned(each, sd) for each in params])
        covariance = covariance._replace(undefined=covariance.undefined | pinned)
    return covariance._replace(facts=covariance.facts | fact)


def infer_censored(context: Context, method: Method, columns: Columns) -> Covariance:
    """Each quantile has rows of its own."""
    parts = []
    for k, params in enumerate(context.params):
        if np.isnan(params).any():
            parts.append(None)
            continue
        scale = typical_size(context.sample_residuals[k], noise := float(context.noise[k]))
        step = partial(uncensored, params=params, noise=noise, scale=scale, seed=context.seed)
        parts.append(_beside(context.data.view(step), columns, context, method, params[None], [k]))
    return _side_by_side(parts, context.params.shape[1])


def _as_given(block: Block) -> Block:
    return block.with_vectors(leverage=None)


def _beside(
    data: Dataset,
    columns: Columns,
    context: Context,
    method: Method,
    params: Floats,
    fits: Sequence[int] | slice = slice(None),
) -> Covariance:
    """That of the ordinary fit to `data`, moved to `params`."""
    taus, seed = context.taus[fits], context.seed
    problems, sample = exact.pose(data, columns, taus.tolist(), exact.TOL, seed)
    own = np.array([fit.params for fit in exact.solve(data, problems, exact.MAX_ITER, sample)])
    covariance = infer(Context(data, problems[0].summary, sample, taus, own, seed), method, columns)
    replicates = covariance.replicates
    return covariance._replace(
        shift=own - params, replicates=None if replicates is None else replicates - own + params
    )


def _side_by_side(parts: Sequence[Covariance | None], p: int) -> Covariance:
    """As if the quantiles were independent, which no interval for one of them depends on."""
    if not (known := [part for part in parts if part is not None]):
        raise ValueError("No quantile is identified, so there are no errors to estimate.")
    if len(parts) == 1:
        return known[0]
    first = known[0]
    blank = first._replace(factors=0 * first.factors, undefined=np.ones((1, p), dtype=bool))
    each = [part or blank for part in parts]
    factors = block_diag(*(np.sqrt(part.mix[0, 0]) * part.factors[0] for part in each))

    def stacked(name: str) -> Floats:
        return np.vstack([np.broadcast_to(getattr(part, name), (1, p)) for part in each])

    names = ("df", "undefined", "rounding", "resolution", "shift")
    has_replicates = (
        len({np.shape(part.replicates) for part in each}) == 1 and first.replicates is not None
    )
    return first._replace(
        method=" and ".join(dict.fromkeys(part.method for part in known)),
        factors=factors.reshape(len(each), p, -1),
        mix=np.ones((len(each), len(each))),
        replicates=np.hstack([part.replicates for part in each]) if has_replicates else None,  # type: ignore[misc]
        warnings=tuple(dict.fromkeys(text for part in known for text in part.warnings)),
        is_joint=False,
        **{name: stacked(name) for name in names},  # type: ignore[arg-type]
    )


class _Elimination(NamedTuple):
    """The coefficients that meet the equalities: `origin + directions @ params[free]`."""

    origin: Floats
    directions: Floats
    free: Indices
    intercept: bool  # whether that is free, and in no equality

    @classmethod
    def of(cls, constraints: Constraints, intercept: bool) -> Self:
        rows, bounds = (each[constraints.is_equality] for each in constraints[:2])
        order, rank = qr(rows, mode="r", pivoting=True)[1], np.linalg.matrix_rank(rows)
        solved, free = order[:rank], np.sort(order[rank:])
        origin, directions = np.zeros(rows.shape[1]), np.eye(rows.shape[1])[:, free]
        both = np.linalg.lstsq(rows[:, solved], np.column_stack([bounds, -rows[:, free]]))[0]
        origin[solved], directions[solved] = both[:, 0], both[:, 1:]
        return cls(origin, directions, free, intercept and not rows[:, 0].any())

    def __call__(self, block: Block) -> Block:
        xp = namespace(block.y)
        both = asarray_like(np.vstack([self.origin, self.directions.T[self.intercept :]]), block.y)
        columns = xp.concat(
            [tile.X.matvec(both) for _, tile in block.tiles(len(both))] or [both[:, :0]], axis=1
        )
        X = Matrix.of(columns[1:, :].T, self.intercept)
        return _as_given(block)._replace(X=X, y=block.y - columns[0, :])

    def covariance(self, context: Context, method: Method, columns: Columns) -> Covariance:
        if not len(self.free):
            raise ValueError("The equalities fix every coefficient, so none has an error.")
        names = [columns.names[j] for j in self.free]
        reduced = columns._replace(names=names, intercept=self.intercept, runs=())
        own = _beside(
            context.data.view(self), reduced, context, method, context.params[:, self.free]
        )
        directions, is_used = self.directions, self.directions != 0
        replicates = own.replicates
        return own._replace(
            factors=directions @ own.factors,
            df=np.where(is_used, own.df[:, None], own.df.max()).min(axis=2),
            undefined=own.undefined @ is_used.T,
            replicates=None if replicates is None else self.origin + replicates @ directions.T,
            rounding=own.rounding @ np.abs(directions.T),
            resolution=own.resolution @ np.abs(directions.T),
            shift=own.shift @ directions.T,
        )
