"""One fit for each group of a frame's rows, in memory or lazy."""

from collections.abc import Hashable, Sequence
from functools import partial
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from dqr.blocks.block import join_blocks
from dqr.data.absorbed import Combination, keys_by_row
from dqr.data.designs import Numbers
from dqr.data.findings import Findings
from dqr.data.grouping import gathered, shard_of, stable_order
from dqr.data.level_survey import LevelSurvey
from dqr.data.levels import decoded
from dqr.data.partitions import Partition, map_frames
from dqr.data.source import Handling, Inputs, open_partitions
from dqr.engine.dataset import Dataset, even_slices
from dqr.engine.devices import CPU
from dqr.engine.jobs import map_problems
from dqr.engine.numbering import collect
from dqr.engine.threads import thread_map
from dqr.estimators.outcome import Outcome
from dqr.exceptions import collecting_warnings
from dqr.losses import Check
from dqr.many.fits import TOO_FEW, Fits
from dqr.passes.evaluate import Linear
from dqr.solvers import tuning
from dqr.solvers.small_fits import SmallFits, fit_small
from dqr.typing import Array, Indices

_SHARD_BYTES = 2**25
_RUNS_AT_ONCE = 2000  # for a thread


class GroupFits(NamedTuple):
    """Groups that took the compiled loop have their results in `fits`, and others a model each."""

    labels: pd.DataFrame  # indexed by key
    fits: Fits  # its facts are of all the groups
    template: Any  # a model with the compiled fits' design, if there are any
    models: dict[int, Any]

    @classmethod
    def joined(cls, parts: Sequence[Self], order: Indices | None = None) -> Self:
        """As for `Fits`."""
        template = next((part.template for part in parts if part.template is not None), None)
        shape = next(part.fits.params.shape[1:] for part in parts if part.template is template)
        padded = [
            part.fits if part.fits.params.shape[1:] == shape else _reshaped(part.fits, shape)
            for part in parts
        ]
        labels = pd.concat([part.labels for part in parts])
        places = np.arange(len(labels)) if order is None else order
        starts = np.cumsum([0, *(len(part.labels) for part in parts)])
        models = {
            int(places[start + j]): model
            for start, part in zip(starts, parts, strict=False)
            for j, model in part.models.items()
        }
        return cls(labels.iloc[np.argsort(places)], Fits.joined(padded, order), template, models)


def _reshaped(fits: Fits, shape: tuple[int, ...]) -> Fits:
    empty = Fits.empty(len(fits.params), shape[0], shape[1])
    return fits._replace(params=empty.params, errors=empty.errors)


class GroupJob(NamedTuple):
    estimator: Any
    by: Combination
    arguments: dict[str, Any]  # of `fit` after X, as names of columns
    features: list[Hashable]  # the columns that a group's fit is given

    @property
    def inner(self) -> Any:
        return getattr(self.estimator, "estimator", self.estimator)

    @property
    def n_quantiles(self) -> int:
        return int(np.size(getattr(self.inner, "quantile", 0.5)))

    def codes(self, frame: pd.DataFrame) -> tuple[Indices, pd.DataFrame]:
        """Each row's group, or -1, and the groups' labels."""
        codes, labels = self.by.factorised(
            frame, Findings(len(frame), self.inner.missing == "drop")
        )
        if labels.index.is_unique:
            return codes, labels
        merged, _ = pd.factorize(labels.index)  # two Unicode forms of one text
        return np.append(merged, -1)[codes], labels[~labels.index.duplicated()]


def fit_in_memory(job: GroupJob, frame: pd.DataFrame) -> GroupFits:
    codes, labels = job.codes(frame)
    frame, sizes = frame[job.features], np.bincount(codes + 1, minlength=len(labels) + 1)[1:]
    fits, template = _compiled(job, frame, codes, sizes)
    is_open = ~fits.converged
    is_open[list(fits.notes)] = False
    models: dict[int, Any] = {}
    if len(left := np.flatnonzero(is_open)):
        rows = np.flatnonzero(np.append(is_open, False)[codes])
        pieces = np.split(rows[stable_order(codes[rows] << 32)], np.cumsum(sizes[left])[:-1])
        results = map_problems(_fit_rows, job, [frame.iloc[each] for each in pieces])
        for j, result in zip(left.tolist(), results, strict=True):
            models |= _record(fits, j, int(sizes[j]), *result)
    return GroupFits(labels, fits, template, models)


def fit_lazily(job: GroupJob, X: Any) -> list[GroupFits]:
    """Groups are shuffled together, but one too large for that gets the whole cluster in turn."""
    columns = list(dict.fromkeys([*job.features, *job.by.names]))
    inputs, handling = Inputs.of(X), Handling(False, CPU, is_grouped=True)
    data: Any
    with open_partitions(inputs, columns, None, handling) as data:
        survey = data.reduce(partial(LevelSurvey.of, combinations=(job.by,), limit=0))
        (groups,), n_bytes = survey.factors, 8 * survey.n_rows * (len(columns) + 1)
        large, n_shards = np.empty(0, np.int64), max(ceil(n_bytes / _SHARD_BYTES), 2)
        if len(groups.split):
            is_large = groups.counts * n_bytes > _SHARD_BYTES * survey.n_rows
            large = np.array(groups.counts.index[is_large])
            data.regroup(partial(_deal, job, large, n_shards), n_shards, _join, n_bytes)
        parts: list[GroupFits] = data.reduce(partial(_fit_partition, job))
    for key in large.tolist():
        only = partial(_rows_of_group, job, key)
        rows = map_frames(X[columns], only)
        labels = job.codes(rows.map_partitions(pd.DataFrame.head, 1).compute())[1]
        fits = Fits.empty(1, job.n_quantiles, 0)
        models = _record(fits, 0, int(groups.counts[key]), *_fit_rows(job, rows[job.features]))
        parts.append(GroupFits(labels, fits, None, models))
    return parts


def model_from(template: Any, fits: Fits, j: int) -> Any:
    """The estimator that one of the compiled fits stands for."""
    model, taus = clone(template), template._taus
    vars(model).update(vars(template))
    model._store(_outcome(fits, j, taus))
    return model


def _outcome(fits: Fits, j: int, taus: Array) -> Outcome:
    curves, converged = Linear(fits.params[j]), fits.converged[[j]]
    facts = fits.objective[j], fits.gap[j], converged, 1, 1, int(fits.n_rows[j]), 0
    return Outcome(taus, curves, Check(taus), *facts)


def _compiled(
    job: GroupJob, frame: pd.DataFrame, codes: Indices, sizes: Indices
) -> tuple[Fits, Any]:
    """For plain fits, if the design is the same for any rows. It leaves the others open."""
    model, none = clone(job.estimator), Fits.empty(len(sizes), job.n_quantiles, 0)
    is_plain = getattr(model, "_is_plain", False) and model.inference is None
    if not (is_plain and model.device != "cuda" and model.weight_type == "sampling" and len(sizes)):
        return none, None
    lenient = clone(model).set_params(missing="drop")
    inputs = lenient._inputs(frame, **job.arguments)
    inputs = inputs._replace(vectors=inputs.vectors | {"member": codes})
    try:
        with collecting_warnings(), lenient._training_data(inputs, "The compiled loop") as training:
            data, design, columns = training
            if not all(map(_is_fixed, [*design.terms, design.response])):
                return none, None
            small = _fit_runs(data, len(sizes), np.atleast_1d(model.quantile) * 1.0)
    except ValueError:  # which is some group's fault, and so its own fit will say
        return none, None
    if model.missing == "raise":
        small.objective[small.n_rows < sizes] = np.nan
    fits = Fits.of(small)
    is_short = (small.n_rows < len(design.names)) & (
        (small.n_rows == sizes) | (model.missing == "drop")
    )
    fits.notes.update(dict.fromkeys(np.flatnonzero(is_short).tolist(), TOO_FEW))
    model._remember(inputs, design, None, 0)
    model._begin_results(data, design, columns)
    model._store(_outcome(fits, 0, np.atleast_1d(model.quantile) * 1.0))
    return fits, model


def _is_fixed(term: Any) -> bool:
    """Whether it has learnt nothing from the rows."""
    if term is None or isinstance(term, Numbers):
        return True
    return not (getattr(term, "state", True) or getattr(term, "levels", None))


def _fit_runs(data: Dataset, n_groups: int, taus: Array) -> SmallFits:
    block = join_blocks(collect(data))
    members = block.vectors["member"].astype(np.int64)
    order = stable_order(members << 32)
    edges = np.cumsum(np.bincount(members + 1, minlength=n_groups + 1))
    X = gathered(block.X.dense(block.y).T, order)
    y, w = block.y.take(order), block.weights().take(order)

    def fit(runs: slice) -> SmallFits:
        own = edges[runs.start : runs.stop + 1]
        if (is_small := tuning.is_small_fit(np.diff(own), len(X))).all():
            return fit_small(X, y[:, None], w[None], taus, own)
        if len(is_small) == 1:
            return fit_small(X, y[:, None], w[None], taus, own[[0, 0]])._replace(
                n_rows=np.diff(own)
            )
        middle = (runs.start + runs.stop) // 2
        return _joined([fit(slice(runs.start, middle)), fit(slice(middle, runs.stop))])

    return _joined(list(thread_map(fit, even_slices(n_groups, _RUNS_AT_ONCE))))


def _joined(parts: list[SmallFits]) -> SmallFits:
    return SmallFits._make(map(np.concatenate, zip(*parts, strict=True)))


def _fit_rows(job: GroupJob, rows: Any) -> tuple[Any, str]:
    """The model, or None, and its warnings or its error."""
    with collecting_warnings() as notes:
        try:
            model = clone(job.estimator).fit(rows, **job.arguments)
        except (ValueError, ArithmeticError) as error:
            return None, str(error)
    # Redundant columns would give such a group slopes of 0, which look like estimates.
    if getattr(model, "_aliasing", None) and model.n_samples_ < len(model.term_names_):
        return None, TOO_FEW
    return model, " ".join(notes)


def _record(fits: Fits, j: int, n_rows: int, model: Any, note: str) -> dict[int, Any]:
    fits.n_rows[j] = n_rows if model is None else model.n_samples_
    fits.notes.update({j: note} if note else {})
    if model is None:
        return {}
    fits.objective[j], fits.gap[j], fits.converged[j] = (
        model.objective_,
        model.gap_,
        model.converged_,
    )
    return {j: model}


def _keys(job: GroupJob, frame: pd.DataFrame) -> Array:
    return keys_by_row(*job.codes(frame))


def _rows_of_group(job: GroupJob, key: int, frame: pd.DataFrame) -> pd.DataFrame:
    return decoded(frame[_keys(job, frame) == key])


def _deal(job: GroupJob, large: Array, n_shards: int, partition: Partition) -> list[pd.DataFrame]:
    frame = decoded(partition.X)
    keys = _keys(job, frame)
    shards = np.where(np.isin(keys, large), n_shards, shard_of(keys, n_shards))
    order, edges = (
        np.argsort(shards, kind="stable"),
        np.cumsum(np.bincount(shards, minlength=n_shards)),
    )
    return [frame.take(rows) for rows in np.split(order, edges)[:n_shards]]


def _join(shard: int, pieces: list[pd.DataFrame]) -> Partition:
    return Partition(pd.concat([each for each in pieces if len(each)] or pieces[:1]), {}, shard)


def _fit_partition(job: GroupJob, partition: Partition) -> list[GroupFits]:
    return [fit_in_memory(job, decoded(partition.X))] if len(partition.X) else []
