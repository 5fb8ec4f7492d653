"""Grid search across the cluster."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from os import PathLike
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from dqr import options
from dqr.data.source import Inputs
from dqr.engine.numbering import count_rows
from dqr.estimators.base import Estimator
from dqr.estimators.candidates import as_candidates, criteria, uses_groups
from dqr.exceptions import SearchWarning, warn
from dqr.selection.folds import Fold, check_splitter, make_folds
from dqr.selection.trials import Trials, run_trials
from dqr.solvers.summary import no_rows_error
from dqr.typing import Floats

_SHAPE_THE_DATA = ("formula", "fit_intercept", "missing", "device", "weight_type", "censored_at")
_NATURAL_EDGES = {"l1_ratio": 1}  # and 0, for any parameter


class GridSearchCV(RegressorMixin, MetaEstimatorMixin, BaseEstimator):
    """Choose a dqr estimator's options by their held-out loss, and refit on all the data.

    Small data is sent once to each worker, and the candidates are scattered. Large data stays
    where it is, and all candidates and folds share its passes.

    Parameters
    ----------
    estimator : a dqr estimator
    param_grid : dict, or list of dicts
        Lists of values, by option.
    cv : int, splitter, "bic" or "gcv"
        A number gives contiguous folds, or folds of whole clusters if `fit` has `groups`.
        "bic" is for linear models and "gcv" for kernel models. Both fit each candidate once.

    Attributes
    ----------
    cv_results_, best_index_, best_score_, best_params_, best_estimator_ : as in scikit-learn.
        With a list of quantiles, each gets its own alpha in `best_params_`.
    winners_ : each quantile's own best candidate, by its label, such as "q0.9".
    n_passes_ : sweeps over the data, the refit's included.

    Other attributes and methods, such as `coef_` and `summary`, are the best estimator's.

    Examples
    --------
    >>> formulas = ["foodexp ~ 1", "foodexp ~ income"]
    >>> dqr.GridSearchCV(dqr.QuantileRegression(), {"formula": formulas}).fit(engel).best_params_
    {'formula': 'foodexp ~ income'}
    """

    def __init__(
        self,
        estimator: Estimator,
        param_grid: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]],
        *,
        cv: Any = 5,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.cv = cv

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """The arguments are as for the estimator. `groups` go to the folds, and to the refit."""
        grid = list(ParameterGrid(self.param_grid))
        models = self._models(grid, groups is not None)
        cv = self.cv if self._criterion else check_splitter(self.cv, groups is not None)
        cv = list(cv) if isinstance(cv, Iterable) and not self._criterion else cv

        order: list[int] = []
        parts: list[Trials] = []
        n_passes = 0
        for places in _alike(grid, _SHAPE_THE_DATA):
            first = models[places[0]]
            inputs = first._inputs(X, y, sample_weight, groups)
            tried, trials, passes = self._try(inputs, cv, grid, models, places)
            order, parts, n_passes = order + tried, [*parts, trials], n_passes + passes
        trials = Trials._make(
            np.concatenate(each)[np.argsort(order)] for each in zip(*parts, strict=True)
        )

        scores = -trials.losses.mean(axis=1)
        chosen = _choose(grid, scores)
        params = dict(grid[chosen[0]])
        if len(set(chosen)) > 1:
            params["alpha"] = [grid[i]["alpha"] for i in chosen]
        best = clone(self.estimator).set_params(**params)
        best.fit(X, y, sample_weight, groups if uses_groups(best) else None)

        self.best_estimator_, self.best_params_ = best, params
        self.best_score_ = float(np.mean(scores[chosen, range(len(chosen))]))
        self.cv_results_ = _results(grid, trials, best._labels)
        self.best_index_ = int(np.argmax(self.cv_results_["mean_test_score"]))
        self.winners_ = {
            label: grid[i] for label, i in zip(best._labels, scores.argmax(axis=0), strict=True)
        }
        self.n_splits_, self.n_passes_ = trials.losses.shape[1], n_passes + best.n_passes_
        for warning in _warnings(grid, chosen, trials):
            warn(str(warning), type(warning))
            best._warnings += (str(warning),)
        return self

    def predict(self, X: Any, rearrange: bool = True) -> Any:
        check_is_fitted(self)
        return self.best_estimator_.predict(X, rearrange)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        check_is_fitted(self)
        return self.best_estimator_.score(X, y, sample_weight)

    def plot(self, parameter: str | None = None) -> Any:
        """A matplotlib figure of the validation curve along one option of the grid."""
        from dqr.estimators.plots import validation_plot

        check_is_fitted(self)
        grid, labels = self.cv_results_["params"], self.best_estimator_._labels
        names = list(grid[self.best_index_])
        parameter = parameter or ("alpha" if "alpha" in names else next(iter(names), ""))
        if parameter not in names:
            raise ValueError(f"{parameter!r} is not in the grid, which has {names}.")
        line = next(each for each in _alike(grid, None, parameter) if self.best_index_ in each)
        suffixes = [f"_{label}" for label in labels] if len(labels) > 1 else [""]
        means, spreads = (
            np.array([self.cv_results_[f"{kind}_test_score{end}"][line] for end in suffixes])
            for kind in ("mean", "std")
        )
        values = [grid[i][parameter] for i in line]
        measure = (self._criterion or "").upper() or "Held-out loss"
        errors = spreads / np.sqrt(max(self.n_splits_ - 1, 1))
        return validation_plot(parameter, values, measure, labels, -means, errors)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the search, with its best estimator, to a file that `dqr.load` reads."""
        from dqr.storage import save

        check_is_fitted(self)
        save(self, path)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "best_estimator_" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.best_estimator_, name)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags, tags.regressor_tags = inner.input_tags, inner.regressor_tags
        return tags

    @property
    def _criterion(self) -> str | None:
        return self.cv if isinstance(self.cv, str) and self.cv in ("bic", "gcv") else None

    def _models(self, grid: list[dict[str, Any]], clustered: bool) -> list[Estimator]:
        """The candidates, checked, and without the standard errors that only the refit needs."""
        if not isinstance(self.estimator, Estimator):
            raise ValueError(
                f"estimator must be one of dqr's, not {type(self.estimator).__name__}. For others "
                "and for pipelines, use scikit-learn's GridSearchCV."
            )
        if not grid:
            raise ValueError("param_grid has no candidates.")
        if any("quantile" in params for params in grid):
            raise ValueError(
                "Losses at different quantiles cannot be compared. Give the estimator a list of "
                "quantiles, and each will get its own winner."
            )
        models = [clone(self.estimator).set_params(**params) for params in grid]
        for model in models:
            model._check_all(clustered and uses_groups(model))
            if self._criterion and self._criterion not in criteria(model):
                raise ValueError(
                    f"cv={self.cv!r} does not apply to {model}. Use folds, as in cv=5."
                )
            if hasattr(model, "inference"):
                model.set_params(inference=None)
        return models

    def _try(
        self,
        inputs: Inputs,
        cv: Any,
        grid: list[dict[str, Any]],
        models: list[Estimator],
        places: list[int],
    ) -> tuple[list[int], Trials, int]:
        """Trials of candidates that share a design, the order that they are in, and the passes."""
        with models[places[0]]._training_data(inputs, type(self).__name__) as (data, _, columns):
            n_rows, n_bytes = count_rows(data)
            if not n_rows:
                raise no_rows_error(0)
            folds: Sequence[Fold | None] = [None]
            if not self._criterion:
                folds = make_folds(cv, data, n_rows, columns.clustered)
            order, groups = [], []
            for path in _paths([grid[i] for i in places]):
                model, members = models[places[path[0]]], [places[i] for i in path]
                alphas = None
                if len(members) > 1:
                    members.sort(key=lambda i: -grid[i]["alpha"])
                    alphas = [grid[i]["alpha"] for i in members]
                seed = options.check_seed(model.random_state)
                groups.append(as_candidates(model, columns, seed, alphas, self._criterion))
                order += members
            return (
                order,
                run_trials(data, n_bytes, len(columns.names), groups, folds),
                data.n_passes,
            )


def _alike(
    grid: list[dict[str, Any]], names: Sequence[str] | None, but: str | None = None
) -> list[list[int]]:
    """The places of candidates that agree in these options, or in all but one."""
    places: dict[Any, list[int]] = {}
    for i, params in enumerate(grid):
        compared = [name for name in params if name != but and (names is None or name in names)]
        key = tuple((name, _identity(params[name])) for name in compared)
        places.setdefault((key, but in params), []).append(i)
    return list(places.values())


def _identity(value: Any) -> Any:
    return value if isinstance(value, str | Real) else id(value)


def _paths(grid: list[dict[str, Any]]) -> list[list[int]]:
    """The places of candidates that differ only in a number for alpha."""
    paths = []
    for places in _alike(grid, None, but="alpha"):
        numeric = [i for i in places if isinstance(grid[i].get("alpha"), Real)]
        paths += [[i] for i in places if i not in numeric] + [numeric] * bool(numeric)
    return paths


def _choose(grid: list[dict[str, Any]], scores: Floats) -> list[int]:
    """A candidate for each quantile. They share one estimator, so they differ in alpha at most."""
    path = max(_paths(grid), key=lambda places: scores[places].max(axis=0).mean())
    return [path[i] for i in scores[path].argmax(axis=0)]


@np.errstate(invalid="ignore")  # a criterion may be infinite
def _results(grid: list[dict[str, Any]], trials: Trials, labels: list[str]) -> dict[str, Any]:
    results: dict[str, Any] = {"params": grid}
    for name in dict.fromkeys(name for params in grid for name in params):
        column = results[f"param_{name}"] = np.ma.masked_all(len(grid), dtype=object)
        for i in (i for i, params in enumerate(grid) if name in params):
            column[i] = grid[i][name]
    scores = {"": -trials.losses.mean(axis=2)}
    results |= {f"split{k}_test_score": fold for k, fold in enumerate(scores[""].T)}
    if len(labels) > 1:
        scores |= {f"_{label}": -trials.losses[..., k] for k, label in enumerate(labels)}
    for end, values in scores.items():
        results[f"mean_test_score{end}"] = values.mean(axis=1)
        results[f"std_test_score{end}"] = values.std(axis=1)
        results[f"rank_test_score{end}"] = rankdata(-values.mean(axis=1), "min").astype(np.int32)
    results["mean_fit_time"] = trials.seconds.mean(axis=1)
    results["std_fit_time"] = trials.seconds.std(axis=1)
    results["converged"] = trials.converged.all(axis=1)
    return results


def _warnings(grid: list[dict[str, Any]], chosen: list[int], trials: Trials) -> Iterable[Warning]:
    edges = []
    for name in grid[chosen[0]]:
        tried = {each[name] for each in grid if isinstance(each.get(name), Real)}
        best = {grid[i][name] for i in chosen if isinstance(grid[i][name], Real)}
        if len(tried) > 2:
            on_edge = best & {min(tried), max(tried)} - {0, _NATURAL_EDGES.get(name)}
            edges += [f"{name}={value:g}" for value in sorted(on_edge)]
    if edges:
        yield SearchWarning(
            f"The best value is on the edge of the grid ({', '.join(edges)}), so a better one may "
            "lie beyond it."
        )
    if n_lost := int(trials.lost_column.any(axis=0).sum()):
        yield SearchWarning(
            f"{n_lost} of {trials.losses.shape[1]} folds lost a rare level or column from their "
            "training rows, and gave it no effect."
        )
    if n_short := int((~trials.converged).sum()):
        yield ConvergenceWarning(
            f"{n_short} of the search's {trials.converged.size} fits are not certified. See "
            "cv_results_['converged'], and raise max_iter."
        )
