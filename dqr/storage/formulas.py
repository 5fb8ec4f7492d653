"""The parts of a design that come from a formula. Loading them checks what they may call."""

import pandas as pd

from dqr.data.absorbed import Absorbed, Combination
from dqr.data.formula.expressions import Expression, State
from dqr.data.formula.terms import Built, Interaction, Product, Response
from dqr.storage.codec import Codec, Fields


def _term_fields(term: Interaction) -> Fields:
    return {
        "factors": {
            each.code: "lookup" if each.is_column else "python" for each in term.expressions
        },
        "products": [product._asdict() for product in term.products],
        "names": list(term.names),
    }


def _term(factors: dict[str, str], products: list[Fields], names: list[str]) -> Interaction:
    """A factor of the kind "literal" is a constant, which the products' scales hold already."""
    expressions = (
        Expression(code, kind == "lookup") for code, kind in factors.items() if kind != "literal"
    )
    return Interaction(
        tuple(expressions), tuple(Product(**each) for each in products), tuple(names)
    )


def _built_fields(built: Built) -> Fields:
    return built._asdict() | {
        "terms": [_term_fields(term) for term in built.terms],
        "levels": {expression.code: levels for expression, levels in built.levels.items()},
    }


def _built(
    terms: list[Fields],
    state: State,
    columns: tuple[str, ...],
    levels: dict[str, pd.Index],
    text_columns: tuple[str, ...],
) -> Built:
    interactions = tuple(_term(**fields) for fields in terms)
    expressions = [each for term in interactions for each in term.expressions]
    for expression in expressions:
        expression.check_listed(columns)
    factors = {each: levels[each.code] for each in expressions if each.code in levels}
    return Built(interactions, state, columns, factors, text_columns)


def _response_fields(response: Response) -> Fields:
    return {**response.expression._asdict(), "state": response.state, "columns": response.columns}


def _response(code: str, is_column: bool, state: State, columns: tuple[str, ...]) -> Response:
    expression = Expression(code, is_column)
    expression.check_listed(columns)
    return Response(expression, state, columns)


def _absorbed_fields(factor: Absorbed) -> Fields:
    expressions = [each._asdict() for each in factor.combination.expressions]
    return {"expressions": expressions, "levels": factor.levels}


def _absorbed(expressions: list[Fields], levels: pd.DataFrame) -> Absorbed:
    combination = Combination(tuple(Expression(**fields) for fields in expressions))
    for expression in combination.expressions:
        expression.check_listed()
    return Absorbed.of(combination, levels)


ABSORBED = Codec(Absorbed, _absorbed_fields, _absorbed)
FORMULA_TERMS = Codec(Built, _built_fields, _built)
RESPONSE = Codec(Response, _response_fields, _response)
