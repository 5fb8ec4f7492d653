"""From the arguments of `fit` to the fits of several responses, by one of two routes.

If X is small, each thread or worker gets a copy, and takes chunks of responses. Otherwise the
responses travel with the rows, and their fits share the passes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from dqr.blocks.block import Block, join_blocks
from dqr.blocks.checks import check_columns
from dqr.data.designs import Design, Responses
from dqr.data.estimable import Aliasing
from dqr.data.groups import by_way
from dqr.data.layouts import Layout, is_xarray
from dqr.data.opening import opened
from dqr.data.pairing import check_labels_in_memory
from dqr.data.partitions import (
    RESPONSES,
    AllNamed,
    as_table,
    check_lengths,
    is_lazy,
    on_device,
)
from dqr.data.source import Inputs
from dqr.engine.dataset import Dataset
from dqr.engine.numbering import collect, count_rows
from dqr.estimators.outcome import aliasing_of
from dqr.exceptions import collecting_warnings
from dqr.inference import methods
from dqr.inference.methods import Bootstrap
from dqr.many.bootstrap import Replication
from dqr.many.chunks import map_chunks
from dqr.many.fits import ERRORS, Fits
from dqr.many.responses import Job, SharedDesign, count_values, fit_each
from dqr.solvers.basis import find_basis
from dqr.solvers.summary import Columns, no_rows_error
from dqr.typing import Indices

_SHARED_ROWS = 50_000  # with more, a pass is long enough to be worth sharing


class Fitted(NamedTuple):
    fits: Fits
    layout: Layout
    inputs: Inputs
    data: Dataset
    design: Design
    columns: Columns
    aliasing: Aliasing | None  # of all the responses


def several_inputs(
    model: Any, X: Any, Y: Any, weights: Any, groups: Any, design: Design | None = None
) -> tuple[Inputs, Any]:
    """The inputs with Y beside the rows, and the layout unless a formula gives it."""
    X, layout = opened(X, model._needs(Y, weights, groups, design)), None
    if model.censored_at is not None:
        raise ValueError("censored_at takes one response.")
    if model.formula is not None and Y is not None:
        raise ValueError("The formula names the responses, so leave y out.")
    if isinstance(Y, list | tuple) and isinstance(Y[0], str):
        layout, Y = Layout.named(Y), AllNamed(tuple(Y))
    elif Y is not None:
        Y = np.asarray(Y) if isinstance(Y, list | tuple) else Y
        if len(Y.shape) > 2 and not is_xarray(Y):
            raise ValueError(f"y has {Y.ndim} dimensions. For more than two, pass a DataArray.")
        layout, values = Layout.of(Y, X)
        check_labels_in_memory({"X": X, "y": Y[layout.row_dimension] if is_xarray(Y) else Y})
        Y = values
    return Inputs.of(X, sample_weight=weights, **{RESPONSES: Y}, **by_way(groups, X)), layout


def fit_several(model: Any, X: Any, Y: Any, weights: Any, groups: Any, seed: int) -> Fitted:
    inputs, layout = several_inputs(model, X, Y, weights, groups)
    vectors = dict(inputs.vectors)
    if is_apart := _stays_apart(model, inputs, Y := vectors.get(RESPONSES)):
        # The rows' numbers stand in for y, and so show which rows are left out.
        check_lengths(int(inputs.X.shape[0]), Y.shape[0], "y")
        vectors["y"] = np.arange(len(vectors.pop(RESPONSES)), dtype=float)
    else:
        vectors = flattened(inputs).vectors
    training = model._training_data(inputs._replace(vectors=vectors), "A fit of several responses")
    with training as (data, design, columns):
        if isinstance(design.response, Responses):
            layout = Layout.named([each.name for each in design.response.each])
        taus, method = (
            np.atleast_1d(model.quantile) * 1.0,
            methods.resolve(model.inference, columns.clustered),
        )
        methods.check_data(method, columns, len(taus))
        fit_one = partial(_fit_one, clone(model).set_params(warm_start=False), columns, seed)
        drop, p = model.missing == "drop", len(columns.names)
        job = Job(fit_one, taus, p, drop, method is not None, layout.label)
        n_rows, n_bytes = count_rows(data)
        if not n_rows:
            raise no_rows_error(0)
        if not (is_apart or (n_rows <= _SHARED_ROWS and data.device.is_cpu and not is_lazy(Y))):
            counts = data.reduce_rows(partial(count_values, job=job, responses=range(layout.size)))
            fits = fit_each(job, data, counts, n_bytes + 8 * n_rows * layout.size)
            return Fitted(fits, layout, inputs, data, design, columns, None)

        block, rows = join_blocks(collect(data))._replace(first_row=0), None
        if not is_apart:
            Y, block = block.y.T, block._replace(y=np.zeros(n_rows))
        elif n_rows < len(Y):
            rows = block.y.astype(np.intp)
        shared, aliasing = _shared(model, job, block, rows, columns, seed)
        Y = Y if is_lazy(Y) else as_table(Y, "y")
        parts, places = map_chunks(
            partial(_fit_chunk, shared), Y, shared.X is None or job.has_errors
        )
        return Fitted(Fits.joined(parts, places), layout, inputs, data, design, columns, aliasing)


def flattened(inputs: Inputs) -> Inputs:
    """With one axis for all responses of a grid."""
    Y: Any = inputs.vectors.get(RESPONSES)
    if getattr(Y, "ndim", 2) > 2:
        return inputs._replace(vectors=inputs.vectors | {RESPONSES: Y.reshape(Y.shape[0], -1)})
    return inputs


def _stays_apart(model: Any, inputs: Inputs, Y: Any) -> bool:
    """Whether Y is an array whose chunks of responses can each meet a copy of X."""
    if not hasattr(Y, "shape") or model.device == "cuda" or inputs.on_device:
        return False
    if not (hasattr(inputs.X, "shape") and isinstance(inputs.X.shape[0], int)):
        return False
    if not is_lazy(Y):
        return not on_device(Y) and Y.shape[0] <= _SHARED_ROWS
    is_array = hasattr(Y, "numblocks") and isinstance(Y.shape[0], int)
    return is_array and (Y.shape[0] <= _SHARED_ROWS or Y.numblocks[0] == 1)


def _shared(
    model: Any, job: Job, block: Block, rows: Indices | None, columns: Columns, seed: int
) -> tuple[SharedDesign, Aliasing | None]:
    check_columns(block.X, columns.names, block.y)
    w, method = block.weights(), methods.resolve(model.inference, columns.clustered)
    basis = find_basis(block.X.dense(block.y), w, columns.intercept)
    errors: Callable[..., Replication] | None = None
    method = Bootstrap() if (is_auto := method == "auto") else method
    if isinstance(method, Bootstrap) and method.method == "weighted" and not columns.clustered:
        options: Any = {"n_replicates": method.n_replicates, "seed": seed, "checks_order": is_auto}
        errors = partial(Replication.of, taus=job.taus, **options)
    is_plain = model._is_plain and not columns.counted and (errors is not None or method is None)
    shared = SharedDesign.of(job, block, rows, basis, is_plain, errors)
    return shared, aliasing_of(basis, float(w.mean()), columns.names)


def _fit_chunk(shared: SharedDesign, Y: Any, responses: Indices) -> Fits:
    return shared.fit(as_table(Y, "y"), responses)


def _fit_one(model: Any, columns: Columns, seed: int, data: Dataset) -> Fits:
    with collecting_warnings() as notes:
        outcome = model._fit(data, columns, seed)
    params, covariance = outcome.curves.params, outcome.covariance
    errors = np.empty((*params.shape, 0))
    if covariance is not None:
        each, multiples = covariance.coefficients(params), covariance.critical_values(0.95, False)
        errors = np.column_stack([each.stderr, each.pvalues(), each.intervals(multiples.ravel())])
        errors, notes = errors.reshape(*params.shape, len(ERRORS)), [*notes, *covariance.warnings]
    notes += map(str, outcome.warnings)
    notes += [] if (converged := outcome.converged.all()) else [model._shortfall(outcome)]
    arrays = params, outcome.objective, outcome.gap, converged, outcome.n_rows, errors
    aliasing = {0: outcome.aliasing.direction} if outcome.aliasing else {}
    return Fits._make(
        [*(np.array([each]) for each in arrays), {0: " ".join(notes)} if notes else {}, aliasing]
    )
