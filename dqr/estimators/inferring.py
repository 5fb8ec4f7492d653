"""Unpenalised linear models: how they pose their data, and add errors to a finished fit."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import numpy as np

from dqr import options
from dqr.blocks.checks import check_counts
from dqr.data.designs import Design
from dqr.data.source import Handling, Inputs, choose_device, held_out_data
from dqr.data.training import own_panel
from dqr.engine.dataset import Dataset
from dqr.engine.threads import single_threaded_blas
from dqr.estimators.inference_results import InferenceResults
from dqr.estimators.outcome import Outcome
from dqr.inference import methods
from dqr.inference.context import Context
from dqr.inference.covariance import Covariance
from dqr.inference.infer import infer
from dqr.inference.panel.context import PanelContext
from dqr.inference.panel.infer import infer as infer_panel
from dqr.losses import Check, Smooth
from dqr.passes.evaluate import total_loss
from dqr.passes.histogram import Histogram
from dqr.passes.moments import Moments
from dqr.solvers.dither import dither
from dqr.solvers.exact import solver as exact
from dqr.solvers.panel.solver import evaluate
from dqr.solvers.problem import Problem
from dqr.solvers.sample import Sample
from dqr.solvers.summary import Columns
from dqr.typing import Floats

_SAME = 1e-8  # sums of the same rows agree to this, in any order


class InferringEstimator(InferenceResults):
    inference: methods.Method | None
    weight_type: str
    dither: float | str | None
    _moments: Floats | None = None  # of the fit's data, by which `infer` knows it again
    _takes_two_ways = True

    @property
    @abstractmethod
    def _is_smooth(self) -> bool: ...

    @property
    def _is_plain(self) -> bool:
        """Whether it minimises the check loss of y itself, exactly and with nothing added."""
        return False

    @abstractmethod
    def _fitted_loss(self) -> Smooth | None:
        """As `Context.loss`, from the fitted attributes."""

    def infer(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        method: methods.Method = "auto",
    ) -> Self:
        """Add standard errors to a fitted or loaded model, or replace them, without a refit.

        Parameters
        ----------
        X, y, sample_weight
            As they were given to `fit`. Other data raises a `ValueError`.
        groups : optional
            As for `fit`, whatever the fit itself was given.
        method
            Any value of the `inference` option.

        Returns
        -------
        self

        Examples
        --------
        >>> model = dqr.QuantileRegression(formula="foodexp ~ income").fit(engel)
        >>> model.infer(engel).stderr_.shape
        (2,)
        """
        self._check_one_fit()
        if (resolved := methods.resolve(method, groups is not None, self._is_smooth)) is None:
            raise ValueError("infer needs a method, such as 'auto'.")
        inputs = self._inputs(X, y, sample_weight, groups, self._design)
        columns = self._columns(inputs, self._design)
        methods.check_data(resolved, columns, len(self._taus))
        seed = options.check_seed(self.random_state) if self._seed is None else self._seed
        with single_threaded_blas(), self._own_data(inputs, resolved) as (data, absorption):
            self._prepare(data, columns, seed, getattr(self, "dither_", 0.0))
            context = self._context(data, columns._replace(absorption=absorption), seed, resolved)
            self._expect_own_data(context, columns)
            pseudo_r2 = self._defer_pseudo_r2(context, np.atleast_1d(self.objective_))
            self._covariance = self._covariance_of(context, resolved, columns, self._scale)
            for name, values in pseudo_r2().items():
                setattr(self, name, self._by_quantile(values))
        self._warn_of_errors()
        return self

    @contextmanager
    def _own_data(self, inputs: Inputs, method: methods.Method) -> Iterator[tuple[Dataset, Any]]:
        """With the layout of its absorbed factors, if it has any."""
        encoder, name, device = (
            self._encoder,
            type(self).__name__,
            choose_device(self.device, inputs),
        )
        if not self._design.absorbed:
            with held_out_data(inputs, encoder, name, device) as data:
                yield data, None
            return
        methods.check_panel(method, self._columns(inputs, self._design).counted)
        with own_panel(inputs, encoder, name, Handling(encoder.drop, device)) as training:
            yield training.data, training.absorption

    def _context(
        self, data: Dataset, columns: Columns, seed: int, method: methods.Method
    ) -> Context | PanelContext:
        """For the finished fit."""
        taus, params, loss = self._taus, self._curves.params, self._fitted_loss()
        (problem, *_), sample = exact.pose(data, columns, taus.tolist(), exact.TOL, seed)
        return Context(data, problem.summary, sample, taus, params, seed, loss)

    def _check_all(self, clustered: bool) -> None:
        super()._check_all(clustered)
        methods.resolve(self.inference, clustered, self._is_smooth)
        options.check_choice("weight_type", self.weight_type, ("sampling", "frequency"))
        if self.dither is not None:
            options.check_width("dither", self.dither)
            if self.weight_type == "frequency":
                raise ValueError(
                    "Each repeated row would need noise of its own, so dither takes no frequency "
                    "weights. Repeat the rows instead."
                )

    def _columns(self, inputs: Inputs, design: Design) -> Columns:
        counted = self.weight_type == "frequency" and "sample_weight" in inputs.vectors
        return super()._columns(inputs, design)._replace(counted=counted)

    def _prepare(
        self, data: Dataset, columns: Columns, seed: int, setting: float | str | None
    ) -> float:
        """Check any counts, and dither y as `setting` says. Returns the step."""
        if columns.counted:
            data.amend(check_counts)
        return dither(data, setting, seed) if setting else 0.0

    def _pose(
        self, data: Dataset, columns: Columns, taus: Floats, tol: float, seed: int
    ) -> tuple[Sequence[Problem], Sample]:
        return exact.pose(data, columns, taus.tolist(), tol, seed, self._starts(columns))

    def _fit(self, data: Dataset, columns: Columns, seed: int) -> Outcome:
        method = methods.resolve(self.inference, columns.clustered)
        methods.check_data(method, columns, np.size(getattr(self, "quantile", 0.5)))
        outcome = self._solve(data, columns, seed)
        if method is None or outcome.context is None:
            return outcome
        scale = outcome.by_quantile.get("scale_", [1.0])[0]
        pseudo_r2 = self._defer_pseudo_r2(outcome.context, outcome.objective)
        covariance = self._covariance_of(outcome.context, method, columns, scale)
        found = {**outcome.by_quantile, **pseudo_r2()}
        return outcome._replace(covariance=covariance, by_quantile=found)

    def _defer_pseudo_r2(self, context: Any, losses: Floats) -> Callable[[], dict[str, Floats]]:
        """Koenker and Machado's (1999), for the check loss. It shares a pass with the inference."""
        if self._is_smooth or self._limits:
            return dict
        histogram = context.data.defer(Histogram.of)

        def attributes() -> dict[str, Floats]:
            least = np.array([histogram().least_loss(tau) for tau in context.taus.tolist()])
            return {"pseudo_r2_": 1 - losses / np.where(least > 0, least, np.nan)}

        return attributes

    def _covariance_of(
        self, context: Any, method: methods.Method, columns: Columns, scale: float
    ) -> Covariance:
        if isinstance(context, PanelContext):
            return infer_panel(context, method, columns)
        return infer(context, method, columns)

    def _store(self, outcome: Outcome) -> None:
        super()._store(outcome)
        self._moments = None if outcome.context is None else _fingerprint(outcome.context.moments)
        if self.dither is not None:
            self.dither_ = outcome.dither

    @property
    def _scale(self) -> float:
        """What `objective_` was divided by."""
        return getattr(self, "scale_", 1.0)

    def _least_share_of_objective(self) -> float:
        """That the mean of `_fitted_loss` can be, on the fit's own data."""
        return 1.0

    def _expect_own_rows(self, n_rows: int, moments: Moments) -> None:
        if n_rows != self.n_samples_:
            raise _other_data(f"It has {n_rows:,} rows, and the fit had {self.n_samples_:,}")
        own = self._moments
        if own is not None and not np.allclose(_fingerprint(moments), own, rtol=_SAME, atol=0):
            raise _other_data("Its values or weights differ")

    def _expect_own_data(self, context: Context | PanelContext, columns: Columns) -> None:
        """Raise now if the rows' count or moments differ, and in the next pass if the loss does."""
        self._expect_own_rows(context.n_rows, context.moments)
        objective = np.atleast_1d(self.objective_) * self._scale
        slack = _SAME * np.abs(objective) + context.noise

        def judge(sums: Sequence[Floats]) -> None:
            mean, least = sums[0] / sums[1], self._least_share_of_objective()
            if (mean > objective + slack).any() or (mean < least * objective - slack).any():
                raise _other_data("The fit has another loss on it")

        if isinstance(context, PanelContext):
            fits = list(zip(context.coefficients, context.taus.tolist(), strict=True))
            losses = [each.loss for each in evaluate(context.data, context.panel, fits)]
            judge([np.array(losses), np.array(context.moments.weight)])
            return
        loss, names = context.loss or Check(context.taus), [*columns.names, columns.response]
        context.data.watch(partial(total_loss, curves=self._curves, loss=loss, names=names), judge)

    def _facts(self) -> dict[str, str]:
        step = getattr(self, "dither_", 0.0)
        return ({"Dither": f"steps of {step:g}"} if step else {}) | super()._facts()


def _fingerprint(moments: Moments) -> Floats:
    return np.append(moments.squares, [moments.weight, moments.y_magnitude])


def _other_data(evidence: str) -> ValueError:
    return ValueError(
        f"This is not the data that the model was fitted to. {evidence}. Pass the same rows and "
        "weights, and with dither in the same order."
    )
