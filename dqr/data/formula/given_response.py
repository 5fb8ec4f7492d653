"""A y beside a formula, as scikit-learn's `cross_val_score` and pipelines pass one."""

from typing import Any

import numpy as np
import pandas as pd

from dqr.data.findings import Findings
from dqr.data.formula.expressions import columns_read
from dqr.data.formula.parsing import Formula
from dqr.data.formula.terms import Response
from dqr.data.pairing import check_labels_in_memory
from dqr.data.partitions import as_features, as_vector, check_lengths, is_foreign_table, is_lazy


def with_given_response(X: Any, y: Any, formula: str) -> pd.DataFrame:
    """X, once y is found to be its response. If X lacks the response's column, y becomes that."""
    is_table = isinstance(X, pd.DataFrame) or (is_foreign_table(X) and hasattr(X, "to_pandas"))
    if not is_table or is_lazy(y) or isinstance(y, str):
        raise ValueError("The formula names the response, so leave y out.")
    check_labels_in_memory({"X": (X := as_features(X)), "y": y})
    check_lengths(len(X), len(values := as_vector(y, "y")), "y")
    if (name := formula.partition("~")[0].strip(" `")).isidentifier() and name not in X:
        return X.assign(**{name: values})
    parsed = Formula.parse(formula, list(X.columns), list(X.columns), intercept=True)
    (expression,) = parsed.responses
    forms = [X[column] for column in columns_read([expression], parsed.columns)]
    if not expression.learnt_calls:
        forms.append(Response(expression, {}, ()).encode(X, Findings(len(X), True)))
    for form in forms:
        if np.allclose(as_vector(form, expression.code), values, 1e-6, 0, equal_nan=True):
            return X
    raise ValueError(f"y is not the formula's response, {expression.code}, so leave y out.")
