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
from dqr.typing import Floats, Indices, Mask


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


def infer_censored(
    context: Context, method: Method, columns: Columns, unidentified: Mask
) -> Covariance:
    """Each quantile has rows of its own."""
    parts, p = [], len(columns.names)
    for k, params in enumerate(context.params):
        if unidentified[k].sum() >= context.summary.basis.rank:
            part = Covariance(
                "", np.zeros((1, p, 1)), np.eye(1), np.ones((1, p)), np.ones((1, p), bool)
            )
        else:
            scale = typical_size(context.sample_residuals[k], noise := float(context.noise[k]))
            step = partial(uncensored, params=params, noise=noise, scale=scale, seed=context.seed)
            part = _beside(context.data.view(step), columns, context, method, params[None], [k])
        parts.append(part._replace(undefined=part.undefined | unidentified[k]))
    return _side_by_side(parts, p)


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


def _side_by_side(parts: Sequence[Covariance], p: int) -> Covariance:
    """As if the quantiles were independent, which no interval for one of them depends on."""

    def stacked(name: str) -> Floats:
        return np.vstack([np.broadcast_to(getattr(part, name), (1, p)) for part in parts])

    names = ("df", "undefined", "rounding", "resolution", "shift")
    factors = block_diag(*(np.sqrt(part.mix[0, 0]) * part.factors[0] for part in parts))
    replicates = [part.replicates for part in parts if part.replicates is not None]
    are_alike = len(replicates) == len(parts) and len(set(map(len, replicates))) == 1
    return max(parts, key=lambda part: bool(part.method))._replace(
        method=" and ".join(dict.fromkeys(part.method for part in parts if part.method)) or "none",
        factors=factors.reshape(len(parts), p, -1),
        mix=np.ones((len(parts), len(parts))),
        replicates=np.hstack(replicates) if are_alike else None,
        warnings=tuple(dict.fromkeys(text for part in parts for text in part.warnings)),
        is_joint=len(parts) == 1,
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

    def reduce(self, block: Block) -> Block:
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
        data = context.data.view(self.reduce)
        own = _beside(data, reduced, context, method, context.params[:, self.free])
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
