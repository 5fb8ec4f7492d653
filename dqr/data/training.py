"""The data of a fit, with the design that is learnt from it."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dqr.data.column_types import types_of
from dqr.data.designs import Design, WholeArray, table_design
from dqr.data.encoding import Encoder, with_integers
from dqr.data.findings import Report
from dqr.data.layouts import is_xarray
from dqr.data.levels import TooManyLevels
from dqr.data.partitions import columns_of, is_in_files, is_lazy
from dqr.data.source import Handling, Inputs, into_blocks, open_partitions, to_read, with_response
from dqr.engine.dataset import Dataset

if TYPE_CHECKING:  # formulaic is slow to import, and arrays have no need of it
    from dqr.data.formula.parsing import Formula
    from dqr.data.panels import Absorption


class Specification(NamedTuple):
    formula: str | None
    intercept: bool
    max_columns: int
    cannot_absorb: str | None  # the option or the estimator that stands in the way, if any


class Training(NamedTuple):
    data: Dataset
    design: Design  # without its absorbed factors, whose levels are not all known yet
    absorption: Absorption | None


@contextmanager
def training_data(inputs: Inputs, model: Specification, handling: Handling) -> Iterator[Training]:
    """Learn a design from the data, reading it only if levels or transforms require that.

    A factor that turns out to have too many levels for dummy columns is absorbed.
    """
    formula, columns = _parsed(inputs, model), inputs.features
    if formula is not None:  # in the frame's order, so that there is often no copy
        columns = [name for name in inputs.example.columns if name in formula.columns]
    if is_in_files(inputs.X):  # later files may have wider types than the first
        inputs = Inputs(X := inputs.X[to_read(inputs, columns or [])], inputs.vectors, X.example)
    too_large: list[Hashable] = []  # without a formula, the columns to absorb
    while True:
        combinations = _combinations(formula, too_large)
        handling = handling._replace(is_grouped=bool(combinations))
        with open_partitions(inputs, columns, formula and formula.required, handling) as data:
            try:
                design = _design(data, inputs, columns, formula, too_large, model)
            except TooManyLevels as error:
                if model.cannot_absorb or (formula and not formula.absorbing(error.args[0])):
                    raise
                formula = formula and formula.absorbing(error.args[0])
                too_large += [name for name in columns or () if str(name) == error.args[0]]
                continue
            if combinations:
                read = [name for each in combinations for name in each.columns(columns)]
                read = list(dict.fromkeys([*(design.columns or ()), *read]))
                design = replace(design, intercept=False, columns=tuple(read))
            else:
                _check_width(len(design.names), model.max_columns)
            yield _encoded(data, inputs, Encoder(design, handling.drop), combinations, handling)
            return


@contextmanager
def own_panel(
    inputs: Inputs, encoder: Encoder, estimator: str, handling: Handling
) -> Iterator[Training]:
    """The data of a finished fit with absorbed factors, laid out as it was for that fit."""
    design, columns = encoder.design, with_response(inputs, encoder.design, estimator)
    combinations = tuple(factor.combination for factor in design.absorbed)
    encoder = encoder._replace(design=replace(design, absorbed=()), aliasing=None)
    with open_partitions(inputs, columns, (), handling._replace(is_grouped=True)) as data:
        yield _encoded(data, inputs, encoder, combinations, handling)


def check_absorbing(formula: str | None, obstacle: str | None) -> None:
    if obstacle and absorbs(formula):
        raise ValueError(
            f"{obstacle} takes no absorbed factors, which the formula has after its '|'. Add them "
            "as dummies, with '+' and C()."
        )


def absorbs(formula: str | None) -> bool:
    """Whether a formula has a bar outside its expressions. That needs no data."""
    if not isinstance(formula, str) or "|" not in formula:
        return False
    from dqr.data.formula.formulaic_internals import has_bar

    return has_bar(formula)


def are_several(y: Any, formula: str | None) -> bool:
    """Whether there is more than one response."""
    if isinstance(y, list | tuple):
        return len(y) > 1 and (
            (isinstance(y[0], str) and len(set(y)) == len(y)) or np.size(y[0]) > 1
        )
    shape: Any = getattr(y, "shape", ())
    is_wide = len(shape) > 1 and (shape[1] > 1 or is_xarray(y))
    return is_wide or _adds_responses(formula)


def _adds_responses(formula: str | None) -> bool:
    if not isinstance(formula, str) or "+" not in formula.partition("~")[0]:
        return False
    from dqr.data.formula.formulaic_internals import adds_responses

    return adds_responses(formula)


def _parsed(inputs: Inputs, model: Specification) -> Formula | None:
    if model.formula is None:
        width = inputs.example.shape[1] if inputs.features is None else len(inputs.features)
        _check_width(model.intercept + width, model.max_columns)
        return None
    from dqr.data.formula.parsing import Formula

    if (features := inputs.features) is None:
        raise ValueError("A formula needs a data frame, whose columns it can name.")
    formula = Formula.parse(model.formula, features, list(inputs.example.columns), model.intercept)
    check_absorbing(model.formula, model.cannot_absorb)
    return formula


def _combinations(formula: Formula | None, too_large: list[Any]) -> tuple[Any, ...]:
    if not (formula.absorbed if formula else too_large):
        return ()
    from dqr.data.absorbed import Combination
    from dqr.data.formula.expressions import Expression, expressions_of

    if formula is None:
        return tuple(Combination((Expression(name, is_column=True),)) for name in too_large)
    return tuple(Combination(tuple(expressions_of([term]))) for term in formula.absorbed)


def _design(
    data: Dataset,
    inputs: Inputs,
    columns: list[Hashable] | None,
    formula: Formula | None,
    too_large: list[Hashable],
    model: Specification,
) -> Design:
    if columns is None:
        return Design((WholeArray(inputs.example.shape[1]),), model.intercept, None)
    if formula is None:
        example = columns_of(inputs.example, [name for name in columns if name not in too_large])
        return table_design(data, example, model.intercept or bool(too_large), model.max_columns)
    from dqr.data.formula.design import formula_design

    example = columns_of(inputs.example, columns)
    if is_lazy(inputs.X):  # a gap turns integers into floats in just its own partition
        data.amend(partial(with_integers, types=types_of(example)))
    check_width = partial(_check_width, limit=model.max_columns)
    return formula_design(data, formula, example, model.max_columns, check_width)


def _encoded(
    data: Dataset, inputs: Inputs, encoder: Encoder, combinations: Any, handling: Handling
) -> Training:
    absorption = None
    if combinations:
        from dqr.data.panels import Absorption

        absorption = Absorption.of(data, combinations, encoder.design, handling.device)
    into_blocks(data, inputs, encoder, handling.device, absorption)

    def judge(report: Report) -> None:
        report.check_digits()
        report.warn()
        if absorption is not None:
            absorption.labels = report.labels

    data.watch(attrgetter("report"), judge)
    return Training(data, encoder.design, absorption)


def _check_width(n_columns: int, limit: int) -> None:
    if not n_columns:
        raise ValueError("The model has no columns and no intercept, so there is nothing to fit.")
    if n_columns > limit:
        raise ValueError(
            f"The model has {n_columns} columns, and the limit is {limit}. The limit grows with "
            "the Dask setting 'dqr.memory.client'. To select among this many columns, use "
            "dqr.PenalizedQuantileRegression with a penalty such as 'l1' and solver='auto'."
        )
