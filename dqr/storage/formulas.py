"""The parts of a design that come from a formula, in terms that do not depend on formulaic's."""

from typing import Any

import pandas as pd
from formulaic import SimpleFormula
from formulaic.materializers.base import EncodedTermStructure
from formulaic.materializers.types import EvaluatedFactor, FactorValues, ScopedFactor, ScopedTerm
from formulaic.parser.types import Factor, Term

from dqr.data.expressions import Expression, State
from dqr.data.formula import Built, Response, unfitted_spec
from dqr.storage.codec import Codec, Fields
from dqr.storage.transforms import check_expression


def _term_fields(term: EncodedTermStructure) -> Fields:
    """A term's columns are products of its factors, each coded with or without a baseline."""
    return {
        "factors": {factor.expr: factor.eval_method.value for factor in term.term.factors},
        "products": [
            {
                "scale": product.scale,
                "has_baseline": {each.factor.expr: each.reduced for each in product.factors},
            }
            for product in term.scoped_terms
        ],
        "names": list(term.columns),
    }


def _term(factors: dict[str, str], products: list[Fields], names: list[str]) -> Any:
    parsed = {code: Factor(code, eval_method=method) for code, method in factors.items()}

    def product(scale: float, has_baseline: dict[str, bool]) -> ScopedTerm:
        coded = [
            ScopedFactor(EvaluatedFactor(parsed[code], FactorValues(None)), reduced)
            for code, reduced in has_baseline.items()
        ]
        return ScopedTerm(coded, scale)

    scoped = [product(**fields) for fields in products]
    return EncodedTermStructure(Term(parsed.values()), scoped, names)


def _built_fields(built: Built) -> Fields:
    return {
        "terms": [_term_fields(term) for term in built.spec.structure or ()],
        "state": built.spec.transform_state,
        "columns": built.columns,
        "levels": {expression.code: levels for expression, levels in built.levels.items()},
        "text_columns": built.text_columns,
    }


def _built(
    terms: list[Fields],
    state: State,
    columns: tuple[str, ...],
    levels: dict[str, pd.Index],
    text_columns: tuple[str, ...],
) -> Built:
    structure = [_term(**fields) for fields in terms]
    expressions = [Expression.of(factor) for each in structure for factor in each.term.factors]
    for expression in expressions:
        check_expression(expression, columns)
    factors = {each: levels[each.code] for each in expressions if each.code in levels}
    formula = SimpleFormula([each.term for each in structure], _ordering="none")
    spec = unfitted_spec(formula, state, factors).update(structure=structure)
    return Built(spec, columns, factors, text_columns)


def _response_fields(response: Response) -> Fields:
    return {**response.expression._asdict(), "state": response.state, "columns": response.columns}


def _response(code: str, is_column: bool, state: State, columns: tuple[str, ...]) -> Response:
    expression = Expression(code, is_column)
    check_expression(expression, columns)
    return Response(expression, state, columns)


FORMULA_TERMS = Codec(Built, _built_fields, _built)
RESPONSE = Codec(Response, _response_fields, _response)
