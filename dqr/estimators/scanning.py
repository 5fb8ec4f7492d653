"""Testing many candidate columns against a fitted null model."""

from typing import Any

import numpy as np
import pandas as pd

from dqr import config
from dqr.blocks.block import join_blocks
from dqr.data.layouts import Layout
from dqr.data.pairing import check_labels_in_memory
from dqr.data.partitions import as_table, is_lazy, is_sparse, on_device
from dqr.data.source import Inputs, held_out_data
from dqr.engine.devices import CPU
from dqr.engine.numbering import collect
from dqr.engine.threads import single_threaded_blas
from dqr.estimators.inferring import InferringEstimator
from dqr.many import tables
from dqr.many.chunks import map_chunks
from dqr.many.rank_scores import NullFit
from dqr.passes.moments import column_moments


class RankTestMixin(InferringEstimator):
    def rank_test(
        self, X: Any, y: Any = None, candidates: Any = None, sample_weight: Any = None
    ) -> pd.DataFrame:
        """Test each candidate column for an effect beyond this model's, without fitting it.

        Parameters
        ----------
        X, y, sample_weight
            As they were given to `fit`. Other data raises a `ValueError`.
        candidates : array, frame or DataArray
            With a row for each row of X. It may be a Dask array of any width, or lie on a GPU.
            Under ``missing="drop"``, a gap takes its column's mean.

        Returns
        -------
        DataFrame
            A row for each `candidate` and `quantile`, with `statistic`, `pvalue` and `pvalue_fdr`.
            Several quantiles add `combined_pvalue` and `combined_pvalue_fdr`. A candidate that the
            model already explains gets NaN.

        Examples
        --------
        >>> null = dqr.QuantileRegression(formula="foodexp ~ 1").fit(engel)
        >>> found = null.rank_test(engel, candidates=engel[["income"]])
        >>> (found.pvalue < 0.001).tolist()
        [True]
        """
        self._check_null_model(candidates)
        inputs = self._inputs(X, y, sample_weight, None, self._design)
        check_labels_in_memory({"X": X, "candidates": candidates})
        if len(candidates.shape) == 1:
            candidates = getattr(candidates, "to_frame", lambda: candidates[:, None])()
        layout, values = Layout.of(candidates, X)
        with single_threaded_blas():
            null = self._null_fit(inputs, values.shape[0])
            if on_device(values) and not is_lazy(values):
                parts, places = [null.scores(values, np.arange(layout.size))], None
            else:
                values = as_table(values, "candidates") if hasattr(values, "columns") else values
                parts, places = map_chunks(null.scores, values)
        scores = np.concatenate(parts)[slice(None) if places is None else np.argsort(places)]
        return _table(null, scores, layout)

    def _check_null_model(self, candidates: Any) -> None:
        self._check_one_fit()
        if not hasattr(candidates, "shape") or is_sparse(candidates):
            raise ValueError(
                "candidates must be a dense array or a frame, with a row for each of X."
            )
        if is_lazy(candidates) and hasattr(candidates, "columns"):
            raise ValueError("For candidates in Dask, pass frame.to_dask_array(lengths=True).")
        if not self._is_plain or self._design.absorbed or self.weight_type == "frequency":
            raise ValueError(
                "rank_test needs a plain exact fit, with no absorbed factors or frequency weights."
            )
        if (
            3 * 8 * self.n_samples_ * (len(self.term_names_) + len(self._taus))
            > config.client_memory()
        ):
            raise ValueError(
                "rank_test holds the null model's rows on the client, and they need more than the "
                "Dask setting 'dqr.memory.client' allows."
            )

    def _null_fit(self, inputs: Inputs, n_rows: int) -> NullFit:
        # The rows' numbers show which of them the fit leaves out.
        inputs = inputs._replace(vectors=inputs.vectors | {"candidates": np.arange(n_rows) * 1.0})
        with held_out_data(inputs, self._encoder, type(self).__name__, CPU) as data:
            block = join_blocks(collect(data))
        self._expect_own_rows(block.n_rows, column_moments(block))
        X, intercept = block.X.dense(block.y), self._design.intercept
        null = NullFit.of(X, block.y, block.weights(), self._curves.params, self._taus, intercept)
        rows = None if block.n_rows == n_rows else block.vectors["candidates"].astype(np.intp)
        return null._replace(rows=rows, drop=self.missing == "drop")


def _table(null: NullFit, scores: Any, layout: Layout) -> pd.DataFrame:
    (m, k), (statistics, pvalues, combined) = scores.shape, null.tests(scores)
    columns = {
        "quantile": np.tile(null.taus, m),
        "statistic": statistics.ravel(),
        "pvalue": pvalues.ravel(),
        "pvalue_fdr": np.column_stack([tables.adjusted(each) for each in pvalues.T]).ravel(),
    }
    if k > 1:
        columns["combined_pvalue"] = np.repeat(combined, k)
        columns["combined_pvalue_fdr"] = np.repeat(tables.adjusted(combined), k)
    labels = layout.index.to_frame(index=False)
    labels = labels.set_axis(["candidate"], axis=1) if labels.shape[1] == 1 else labels
    return tables.beside(labels, np.repeat(np.arange(m), k), pd.DataFrame(columns))
