"""Learning a design from a formula and the data. Plain columns and factors are not written out."""

import ast
from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from formulaic.parser.types import Term as ParsedTerm

from dqr.data.designs import Design, Factor, Numbers, Responses, Term
from dqr.data.formula.evaluation import Labels, evaluate, evaluate_part, operation
from dqr.data.formula.expressions import Expression, State, columns_read, expressions_of
from dqr.data.formula.formulaic_internals import products_of, spans_intercept
from dqr.data.formula.parsing import Formula
from dqr.data.formula.statistics import gather_statistics, transform_state
from dqr.data.formula.terms import (
    Built,
    Interaction,
    Product,
    Response,
    column_names,
    product_names,
)
from dqr.data.levels import Levels, check_levels, holds_text, is_categorical
from dqr.engine.dataset import Dataset

# Lazy input with more rows than this has its knots placed from a sample of this size.
SAMPLE_ROWS = 250_000


def formula_design(
    data: Dataset,
    formula: Formula,
    example: pd.DataFrame,
    max_levels: int,
    check_width: Callable[[int], None],
) -> Design:
    """`check_width` is given the number of columns before any of them is named or built."""
    expressions, intercept = expressions_of(formula.terms), "1" in formula.terms
    columns = columns_read(expressions, example.columns)

    def response(state: State) -> Response | Responses:
        each = [Response(y, state, columns_read([y], example.columns)) for y in formula.responses]
        return each[0] if len(each) == 1 else Responses(tuple(each))

    if _is_just_numbers(formula, example):
        return Design((Numbers(columns),), intercept, columns, response({}))

    rows, state, found = _learn(data, formula, example, max_levels)
    for expression in formula.of_slopes:
        _refuse_confused_flags(expression, rows, state)
    values = {each: evaluate(each, rows, state) for each in expressions}
    # Joining the rows of partitions with different categories has made those plain values.
    values |= {each: Labels(values[each]) for each in found if not isinstance(values[each], Labels)}
    levels = {
        each: _levels(each, labels, found)
        for each, labels in values.items()
        if isinstance(labels, Labels)
    }
    alone = {each.code: len(own) for each, own in levels.items() if formula.absorbing(each.code)}
    check_levels(alone, max_levels)
    interactions = _interactions(formula.terms, values, levels, check_width)
    terms = tuple(_terms(interactions, state, levels, rows[list(columns)]))
    return Design(terms, intercept, columns, response(state))


def _is_just_numbers(formula: Formula, example: pd.DataFrame) -> bool:
    """Whether it only lists numeric columns, so that there is nothing to learn or to build."""
    factors = [term.factors for term in formula.terms if term != "1"]
    if (
        not factors
        or max(map(len, factors)) > 1
        or len(factors) + len(formula.responses) != len(formula.of_slopes)
    ):
        return False
    kinds = {name: dtype.kind for name, dtype in example.dtypes.items()}
    return all(each.is_column and kinds[each.code] in "iuf" for each in formula.of_slopes)


def _learn(
    data: Dataset, formula: Formula, example: pd.DataFrame, max_levels: int
) -> tuple[pd.DataFrame, State, dict[Expression, Levels]]:
    """Rows to try the expressions on, the transforms' state, and the factors' levels.

    Numeric expressions that learn nothing are tried on made-up rows, which saves a pass.
    """
    numbers = np.array([3, 1, 4, 2, 9, 5, 8, 6])
    kinds = {name: dtype.kind for name, dtype in example.dtypes.items()}
    made_up = pd.DataFrame(
        {name: numbers.astype(int if kind in "iu" else float) for name, kind in kinds.items()}
    )

    def needs_real_rows(expression: Expression) -> bool:
        if expression.is_column:
            return is_categorical(example[expression.code])
        if any(kinds[name] not in "iuf" for name in expression.columns(kinds)):
            return True
        values = evaluate(expression, made_up, {})
        # Made-up rows may all lie outside its domain, which would hide what it gives.
        return isinstance(values, Labels) or (isinstance(values, pd.Series) and not values.count())

    learners = [each for each in formula.of_slopes if each.learnt_calls]
    others = [each for each in formula.of_slopes if not each.learnt_calls]
    maybe_factors = list(filter(needs_real_rows, others))
    if not (learners or maybe_factors):
        return made_up, {}, {}
    statistics = data.reduce(
        partial(
            gather_statistics,
            maybe_factors=[each for each in maybe_factors if each not in formula.responses],
            learners=learners,
            max_levels=max_levels,
            sample_size=np.inf if data.passes_are_local else SAMPLE_ROWS,
        )
    )
    if statistics is None:
        raise ValueError("There are no rows to fit.")
    return statistics.example.frame, transform_state(statistics, learners), statistics.levels


def _refuse_confused_flags(expression: Expression, rows: pd.DataFrame, state: State) -> None:
    """Operators that mean one thing for conditions and another for numbers."""

    def kind(node: ast.AST) -> str:
        values = evaluate_part(expression, node, rows, state)
        return str(values.dtype.kind) if isinstance(values, pd.Series) else ""

    for node in ast.walk(expression.tree):
        if operation(node) == "add" and kind(node) == "b":
            raise ValueError(
                f"{expression.code!r} adds two conditions, which NumPy takes for 'or'. To count "
                "them, put '1 *' before the first. For 'or', write |."
            )
        if operation(node) == "invert" and kind(node) in ("i", "u"):
            raise ValueError(
                f"{expression.code!r} applies ~ to integers, which turns 0 and 1 into -1 and -2. "
                "For 'not', write == 0."
            )


def _levels(expression: Expression, labels: Labels, found: dict[Expression, Levels]) -> pd.Index:
    if expression not in found:
        raise ValueError(
            f"{expression.code!r} makes a factor from a learnt transform. Add it as a column."
        )
    levels = found[expression].in_order() if labels.levels is None else list(labels.levels)
    return pd.Index(levels, dtype=object)


def _interactions(
    terms: list[ParsedTerm],
    values: dict[Expression, Any],
    levels: dict[Expression, pd.Index],
    check_width: Callable[[int], None],
) -> list[Interaction]:
    spans = {
        each.code: value.spans_intercept if each in levels else spans_intercept(value)
        for each, value in values.items()
    }
    products = [[Product(*each) for each in term] for term in products_of(terms, spans)]
    by_code = {each.code: each for each in values}
    used = {key for term in products for each in term for key in each.has_baseline.items()}
    names = {
        (code, baseline): column_names(
            code, values[by_code[code]], levels.get(by_code[code]), baseline
        )
        for code, baseline in used
    }

    def factor_names(product: Product) -> list[list[str]]:
        return [names[key] for key in product.has_baseline.items()]

    check_width(sum(prod(map(len, factor_names(each))) for term in products for each in term))
    return [
        Interaction(
            tuple(expressions_of([term])),
            tuple(its_products),
            tuple(name for each in its_products for name in product_names(factor_names(each))),
        )
        for term, its_products in zip(terms, products, strict=True)
        if term != "1"
    ]


def _terms(
    interactions: list[Interaction],
    state: State,
    levels: dict[Expression, pd.Index],
    rows: pd.DataFrame,
) -> Iterable[Term]:
    def kind(term: Interaction) -> str:
        has_factor = any(each in levels for each in term.expressions)
        is_alone = len(term.expressions) == 1 and [each.scale for each in term.products] == [1]
        if is_alone and term.expressions[0].is_plain:
            return "factor" if has_factor else "numbers"
        return "sparse" if has_factor else "dense"

    if constants := [term for term in interactions if not term.expressions]:
        raise ValueError(f"The formula has a constant as a term: {constants[0].products[0].scale}.")
    for label, group in groupby(interactions, kind):
        run = tuple(group)
        used = [each for term in run for each in term.expressions]
        columns = columns_read(used, rows.columns)
        if label == "numbers":
            yield Numbers(columns)
        elif label == "factor":
            for term, each in zip(run, used, strict=True):
                (column,) = each.columns(columns)
                yield Factor(column, levels[each], len(term.names) < len(levels[each]), term.names)
        else:
            factors = {each: levels[each] for each in used if each in levels}
            text = tuple(name for name in columns if holds_text(rows[name]))
            yield Built(run, state, columns, factors, text)
