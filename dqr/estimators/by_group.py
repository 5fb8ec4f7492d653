"""One model for each group of rows."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from os import PathLike
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils.validation import check_is_fitted

from dqr.data.absorbed import Absorbed, Combination, keys_of, label_order
from dqr.data.findings import Findings
from dqr.data.formula.expressions import Expression
from dqr.data.formula.parsing import Formula
from dqr.data.groups import by_way
from dqr.data.levels import decoded
from dqr.data.needs import Needs
from dqr.data.opening import opened
from dqr.data.pairing import check_labels_in_memory
from dqr.data.partitions import check_lengths, is_lazy, map_frames
from dqr.data.source import Inputs
from dqr.data.training import are_several
from dqr.estimators import many_results
from dqr.estimators.base import Estimator
from dqr.estimators.group_fitting import GroupFits, GroupJob, fit_in_memory, fit_lazily, model_from
from dqr.estimators.intervals import ranks_at
from dqr.estimators.report import Summary
from dqr.many import tables
from dqr.many.fits import Fits
from dqr.typing import Floats, Indices


class ByGroup(MetaEstimatorMixin, BaseEstimator):
    """Fit a copy of an estimator to each group of a table's rows.

    Groups may be tiny or larger than a worker, and lie in any partitions. One that cannot be fitted
    is reported in `status_`, and stops no other.

    Parameters
    ----------
    estimator : a dqr estimator, or a GridSearchCV of one
    by : str or list of str
        The columns whose values make a group.

    Attributes
    ----------
    estimates_ : a frame with a row for each group and quantile, and a column for each term.
    status_ : a frame with each group's rows, certificate, and error or warnings.
    converged_ : whether every group that could be fitted has converged.
    warnings_ : how many groups failed or gave a warning.

    Examples
    --------
    >>> import dqr, pandas as pd
    >>> rows = pd.DataFrame({"shop": [*"aaabbb"], "x": [0, 1, 2] * 2, "y": [0, 1, 2, 0, 2, 4]})
    >>> shops = dqr.ByGroup(dqr.QuantileRegression(formula="y ~ x"), by="shop").fit(rows)
    >>> shops.estimates_["x"].round(6).to_dict()
    {'a': 1.0, 'b': 2.0}
    """

    _groups: Absorbed
    _fits: Fits
    _template: Any
    _models: dict[int, Any]

    def __init__(self, estimator: Any, by: Hashable | Sequence[Hashable]) -> None:
        self.estimator = estimator
        self.by = by

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """The arguments are the estimator's, and X is a table. If it is lazy, they name columns."""
        self._check_all(groups is not None)
        job, X = self._job(X, y, sample_weight, groups)
        parts = fit_lazily(job, X) if is_lazy(X) else [fit_in_memory(job, X)]
        if not any(len(part.labels) for part in parts):
            raise ValueError("There are no rows to fit.")
        order = np.argsort(label_order(pd.concat([part.labels for part in parts])))
        labels, fits, template, models = GroupFits.joined(parts, order)
        if np.isnan(fits.gap).all():
            raise ValueError(f"No group could be fitted. {fits.notes[0]}")
        self._groups, self._fits = Absorbed.of(job.by, labels), fits
        self._template, self._models = template, models
        self.converged_ = bool((fits.converged | np.isnan(fits.gap[:, 0])).all())
        self.warnings_ = many_results.troubles(fits, self._label, "groups")
        many_results.warn_of(tuple(self.warnings_))
        return self

    def predict(self, X: Any, rearrange: bool = True) -> Any:
        """Each row's values from its group's model, and NaN if that could not be fitted."""
        check_is_fitted(self)
        X = opened(X, self._needs_to_predict)
        return self._map_frames(X, partial(self._predict, rearrange=rearrange))

    def predict_interval(self, X: Any, level: float | None = None) -> Any:
        """The columns "lower" and "upper": the outer quantiles, or the two that cover `level`."""
        check_is_fitted(self)
        (first := self._examples[0])._check_two_quantiles()
        order = np.argsort(first._taus)
        ranks = (0, -1) if level is None else ranks_at(level, first._taus[order])
        ends = {first._labels[order[ranks[0]]]: "lower", first._labels[order[ranks[1]]]: "upper"}
        return self.predict(X)[list(ends)].rename(columns=ends)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """As the estimator's, over the rows of the groups that have a model."""
        check_is_fitted(self)
        job, X = self._job(X, y, sample_weight, None)
        totals = self._map_frames(X, partial(self._scores, arguments=job.arguments))
        total, weight = (totals.compute() if is_lazy(totals) else totals).sum()
        if not weight:
            raise ValueError("There are no rows to score.")
        return float(total / weight)

    def summary(self) -> Summary:
        """It prints how the estimates spread. `to_frame()` gives each group's."""
        check_is_fitted(self)
        first = self._examples[0]
        title = f"{first._title} of {first._response}, by {self._groups.combination.name}"
        return many_results.summary_of(title, self._fits, self._table(), self.warnings_)

    @property
    def estimates_(self) -> pd.DataFrame:
        table, index = self._table(), self._groups.index
        keys = list(table.columns[: index.nlevels + self._has_quantile_axis])
        estimates = table.pivot(index=keys, columns="term", values="estimate")
        return estimates[table["term"].unique()].reindex(
            None if len(keys) > index.nlevels else index
        )

    @property
    def status_(self) -> pd.DataFrame:
        return many_results.status_of(self._fits, self._groups.index)

    def __getitem__(self, key: Any) -> Any:
        """One group's fitted estimator. With several columns, the key is a tuple."""
        check_is_fitted(self)
        labels = pd.DataFrame([key if isinstance(key, tuple) else (key,)])
        if (j := int(self._groups.keys.get_indexer(keys_of(labels))[0])) < 0:
            j = self._groups.index.get_loc(key)  # as for a date in words; it raises KeyError
        if j not in self._models and np.isnan(self._fits.gap[j]).any():
            raise ValueError(f"The group {key!r} could not be fitted. {self._fits.notes[j]}")
        return self._model(j)

    __iter__ = None  # or Python would try the keys 0, 1, 2

    def save(self, path: str | PathLike[str]) -> None:
        """Write all the fitted models to a file that `dqr.load` reads."""
        from dqr.storage import save

        check_is_fitted(self)
        save(self, path)

    @property
    def _inner(self) -> Any:
        return getattr(self.estimator, "estimator", self.estimator)

    @property
    def _has_quantile_axis(self) -> bool:
        return bool(np.ndim(getattr(self._inner, "quantile", 0.5)))

    @property
    def _examples(self) -> list[Any]:
        """Fitted estimators, with every design that some group has."""
        models = [getattr(each, "best_estimator_", each) for each in self._models.values()]
        return models if self._template is None else [self._template, *models]

    @property
    def _needs_to_predict(self) -> Needs:
        designs = tuple(model._design for model in self._examples)
        keeps_empty_rows = self._inner.missing == "drop"
        return Needs(designs=designs, factors=(self._groups,), keeps_empty_rows=keeps_empty_rows)

    def _label(self, j: int) -> Any:
        return self._groups.index[[j]].tolist()[0]

    def _check_all(self, clustered: bool) -> None:
        if not isinstance(self._inner, Estimator):
            raise ValueError(
                f"estimator must be one of dqr's, not {type(self.estimator).__name__}."
            )
        self._inner._check_all(clustered and self._inner is self.estimator)

    def _job(self, X: Any, y: Any, weights: Any, groups: Any) -> tuple[GroupJob, Any]:
        """With X, to which any arguments that are values have been added as columns."""
        by, model = list(self.by) if isinstance(self.by, list | tuple) else [self.by], self._inner
        if are_several(y, model.formula):
            raise ValueError("ByGroup takes one response.")
        X = opened(X, model._needs(y, weights, groups, None).naming(labels=by))
        inputs, y = model._inputs(X, y, weights, groups), None if model.formula else y
        _check_table(inputs, by)
        X, named = inputs.X, {}
        for role, values in {"y": y, "sample_weight": weights, **by_way(groups, X)}.items():
            if values is not None and not isinstance(values, str):
                if inputs.is_lazy:
                    raise ValueError(f"With lazy rows, ByGroup needs {role} as a column's name.")
                check_labels_in_memory({"X": X, role: values})
                check_lengths(len(X), len(values), role)
                name = getattr(values, "name", None) or role
                name = name if isinstance(name, str) and name not in X else f"({role})"
                X, values = X.assign(**{name: np.ravel(values)}), name
            named[role] = values
        used = [*inputs.named, *(name for name in named.values() if name is not None)]
        features = [name for name in inputs.features or () if name not in by]
        if model.formula is not None:
            features = list(Formula.parse(model.formula, features, list(X.columns), True).columns)
        ways = [named.pop(role) for role in ("groups", "second_groups") if role in named]
        arguments = named | {"groups": ways if len(ways) > 1 else ways[0]}
        combination = Combination(tuple(Expression(cast(str, name), is_column=True) for name in by))
        columns = [name for name in X.columns if name in {*features, *used}]
        return GroupJob(self.estimator, combination, arguments, columns), X

    def _table(self) -> pd.DataFrame:
        labels, fits = self._groups.index.to_frame(index=False), self._fits
        parts = {
            j: getattr(each, "best_estimator_", each)._table() for j, each in self._models.items()
        }
        sizes = [len(part) for part in parts.values()]
        pieces, places = list(parts.values()), [np.repeat(np.array(list(parts), np.intp), sizes)]
        if self._template is not None:
            table = tables.tidy(fits, labels[[]], self._template._taus, self._template.term_names_)
            own = np.repeat(np.arange(len(labels)), fits.params[0].size)
            is_own = ~np.isin(own, list(parts))
            pieces, places = [*pieces, table[is_own]], [*places, own[is_own]]
        order = np.argsort(groups := np.concatenate(places), kind="stable")
        return tables.beside(labels, groups[order], pd.concat(pieces).iloc[order])

    def _map_frames(self, X: Any, function: Callable[[pd.DataFrame], Any]) -> Any:
        _check_table(inputs := Inputs.of(X, min_rows=0), self._groups.combination.names)
        if not inputs.is_lazy:
            return function(inputs.X)
        return map_frames(inputs.X[list(inputs.X.columns)], function)

    def _scores(self, X: pd.DataFrame, arguments: dict[str, Any]) -> pd.DataFrame:
        """Each group's score times its weight, and that weight."""
        y, w, X = arguments["y"], arguments["sample_weight"], decoded(X)
        found = []
        for j, rows in X.groupby(self._codes(X)):
            if j >= 0 and not np.isnan(self._fits.gap[j]).any():
                model = self._model(j)
                losses, weight = getattr(model, "best_estimator_", model)._total_losses(rows, y, w)
                found.append((-losses.mean(), weight))
        return pd.DataFrame(found, columns=["total", "weight"], dtype=float)

    def _model(self, j: int) -> Any:
        return self._models[j] if j in self._models else model_from(self._template, self._fits, j)

    def _codes(self, X: pd.DataFrame) -> Indices:
        """Each row's group, or -1 if it is left out."""
        findings = Findings(len(X), self._inner.missing == "drop")
        codes = self._groups.encode(X, findings).values
        codes = codes if findings.left_out is None else np.where(findings.left_out, -1, codes)
        findings.report.warn()
        return codes

    def _predict(self, X: pd.DataFrame, rearrange: bool) -> Any:
        first, codes = self._examples[0], self._codes(X := decoded(X))
        values = np.full((len(X), len(first._taus)), np.nan)
        has_model = np.isin(codes, list(self._models))
        if self._template is not None and len(rows := np.flatnonzero(~has_model & (codes >= 0))):
            values[rows] = self._predict_compiled(X.iloc[rows], codes[rows], rearrange)
        for j, rows in pd.Series(own := np.flatnonzero(has_model)).groupby(codes[own]):
            fitted = self._models[j].predict(X.iloc[rows], rearrange)
            values[rows] = np.reshape(np.asarray(fitted), (len(rows), -1))
        result = pd.DataFrame(values, X.index, first._labels)
        return result if self._has_quantile_axis else result.iloc[:, 0]

    def _predict_compiled(self, X: pd.DataFrame, codes: Indices, rearrange: bool) -> Floats:
        template = self._template
        columns = template._map_rows(X, _transposed, template.term_names_).to_numpy()
        values = np.einsum("ij,ikj->ik", columns, self._fits.params[codes])
        return np.sort(values)[:, np.argsort(np.argsort(template._taus))] if rearrange else values


def _transposed(X: Any, like: Any) -> Floats:
    return X.dense(like).T


def _check_table(inputs: Inputs, by: Sequence[Hashable]) -> None:
    if inputs.features is None:
        raise ValueError("ByGroup needs a table, in which `by` names columns.")
    if absent := [name for name in by if name not in inputs.example.columns]:
        raise ValueError(f"by names {absent[0]!r}, which is not a column of X.")
