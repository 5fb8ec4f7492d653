"""From a partition to a block: leave out the rows that do not count, and apply the design."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dqr.arrays import asarray_like, download, namespace, where_true
from dqr.blocks.block import Block
from dqr.blocks.checks import check_columns, check_values, incomplete_rows, missing_error
from dqr.blocks.forms import Dense
from dqr.blocks.limits import LIMITS, censored
from dqr.blocks.matrix import Matrix
from dqr.data.column_types import ColumnTypes, conformed
from dqr.data.designs import Design, Response, Responses
from dqr.data.estimable import Aliasing
from dqr.data.findings import Findings
from dqr.data.groups import LABELS, MISSING
from dqr.data.partitions import (
    RESPONSES,
    Partition,
    as_vector,
    columns_of,
    device_reference,
)
from dqr.typing import Floats


def usable_rows(
    partition: Partition,
    columns: Sequence[Hashable] | None,
    required: Sequence[Hashable] | None,
    drop: bool,
    weight_name: str,
) -> Partition:
    """Without rows of zero weight and, if `drop`, without those missing a `required` value."""
    X, vectors, *_ = partition
    X = X if columns is None else columns_of(X, columns)
    keep, n_dropped, w = None, 0, vectors.get("sample_weight")
    unlabelled = {name: vectors[name] == MISSING for name in LABELS if name in vectors}
    if drop:
        masks = [
            namespace(v).isnan(v) for name, v in vectors.items() if name not in (RESPONSES, *LABELS)
        ]
        if isinstance(X, pd.DataFrame):
            needed = X if required is None else columns_of(X, required)
            masks.append(needed.isna().any(axis=1).to_numpy())
        for mask in [*masks, *unlabelled.values()]:
            keep = ~mask if keep is None else keep & ~mask
        n_dropped = 0 if keep is None else int(namespace(keep).count_nonzero(~keep))
    elif any(namespace(mask).any(mask) for mask in unlabelled.values()):
        raise missing_error("groups")
    for name in vectors.keys() - {"y", RESPONSES, *LABELS}:
        values = vectors[name] if keep is None else vectors[name][keep]
        if name in LIMITS:
            name, values = "censored_at", namespace(values).clip(values, -1.0, 1.0)
        check_values(values, weight_name if name == "sample_weight" else name)
    if w is not None:
        if namespace(w).any(w < 0):
            raise ValueError(f"Negative values in {weight_name} are not allowed.")
        keep = w > 0 if keep is None else keep & (w > 0)
    partition = partition._replace(X=X, n_dropped=n_dropped)
    if keep is None or namespace(keep).all(keep):
        return partition
    return partition.take(where_true(keep))


def with_integers(partition: Partition, types: ColumnTypes) -> Partition:
    """With the columns that the frame declares as integers or flags made so in this partition."""
    whole = {name: each for name, each in types.items() if each["kind"] in ("integers", "flags")}
    return partition._replace(X=conformed(partition.X, whole, Findings(len(partition.X))))


def _values(response: Response | Responses, X: pd.DataFrame, findings: Findings) -> Floats:
    if isinstance(response, Responses):
        return np.array([_values(each, X, findings) for each in response.each])
    return as_vector(response.encode(X, findings), response.name) if len(X) else np.empty(0)


class Encoder(NamedTuple):
    """How rows become the model's columns, for a fit and for all that follows it."""

    design: Design
    drop: bool  # leave out the rows that have no answer, rather than raise
    aliasing: Aliasing | None = None  # of a finished fit
    types: ColumnTypes | None = None  # of the frame that it was fitted to

    def matrix(self, X: Any) -> tuple[Matrix, Findings]:
        """All rows. Those that the findings leave out hold arbitrary values."""
        findings = Findings(X.shape[0], self.drop)
        return self._matrix(self._conformed(X, findings), findings), findings

    def complete_rows(self, partition: Partition) -> pd.DataFrame:
        """The rows of a frame that have a prediction, with the fit's column types."""
        matrix, findings = self.matrix(X := partition.X)
        left_out = incomplete_rows(matrix, np.empty(0))
        if not self.drop and left_out.any():
            check_columns(matrix, self.design.names, np.empty(0))
        if findings.left_out is not None:
            left_out |= findings.left_out
        return self._conformed(X[~left_out], Findings(len(X) - left_out.sum()))

    def _conformed(self, X: Any, findings: Findings) -> Any:
        is_table = self.types is not None and isinstance(X, pd.DataFrame)
        return conformed(X, self.types or {}, findings) if is_table else X

    def _matrix(self, X: Any, findings: Findings) -> Matrix:
        matrix = self.design.encode(X, findings)
        if self.aliasing is not None:
            rows = self.aliasing.not_estimable(matrix, device_reference(X))
            if namespace(rows).any(rows):
                findings.unseen("aliasing", self.aliasing.problem, download(rows))
        return matrix

    def block(self, partition: Partition) -> Block:
        X, vectors, first_row, n_dropped = partition
        vectors = dict(vectors)
        y = vectors.pop(RESPONSES).T if RESPONSES in vectors else vectors.pop("y", None)
        findings = Findings(X.shape[0], self.drop)
        matrix = self._matrix(X := self._conformed(X, findings), findings)
        if (response := self.design.response) is not None:
            y = _values(response, X, findings)
        block = censored(Block(matrix, y, vectors, first_row, n_dropped))
        if self.drop:
            # Arrays show their missing values only here.
            left_out = incomplete_rows(matrix, y)
            if y.ndim == 1:  # each of several responses drops its own rows
                left_out |= namespace(y).isnan(y)
            if findings.left_out is not None:
                left_out |= asarray_like(findings.left_out, y)
            rows = where_true(~left_out)
            if n_lost := block.n_rows - rows.shape[0]:
                block = block.take(rows)._replace(n_dropped=n_dropped + n_lost)
        self._note_ranges(block, findings)
        return block._replace(report=findings.report)

    def _note_ranges(self, block: Block, findings: Findings) -> None:
        def column_name(start: int, j: int) -> str:
            return f"Column {self.design.names[start + j]!r}"

        response = self.design.response
        if block.y.ndim == 1:
            findings.note_range(block.y, f"The response {response.name!r}" if response else "y")
        for form, run in block.X.runs():
            if isinstance(form, Dense):
                findings.note_ranges(form.values, partial(column_name, run.start))
