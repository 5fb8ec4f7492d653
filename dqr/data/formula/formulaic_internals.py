"""All that dqr takes from formulaic beyond its documented interface.

`tests/test_library_internals.py` fails if a release of formulaic changes any of it.
"""

import ast
from collections.abc import Iterable, Iterator, Mapping
from math import prod
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, Factor, Term, Token
from formulaic.utils.cast import as_columns
from formulaic.utils.code import format_expr, sanitize_variable_names


class Operation(NamedTuple):
    """An operator of a formula with two operands, as in `a:b` or `(a + b)**2`."""

    symbol: str
    left: list[str]  # the names and Python expressions in the operand
    right: list[str]
    left_is_sum: bool  # whether it expands to several terms
    text: tuple[str, str]


def python_tokens(text: str) -> list[str]:
    """The Python expressions of a formula. Unlike parsing it, this evaluates none of them."""
    return [token.token for token in tokenize(text) if token.kind is Token.Kind.PYTHON]


def has_bar(text: str) -> bool:
    return any(each.kind is Token.Kind.OPERATOR and "|" in each.token for each in tokenize(text))


def adds_responses(text: str) -> bool:
    operators = "".join(each.token for each in tokenize(text) if each.kind is Token.Kind.OPERATOR)
    return "~" in operators and "+" in operators.partition("~")[0]


def parse_formula(text: str, dot: list[str]) -> Any:
    return formulaic.Formula.from_spec(text, context={"__formulaic_variables_available__": dot})


def operations(text: str, dot: list[str]) -> Iterator[Operation]:
    def walk(node: Any) -> Iterator[Any]:
        yield node
        for child in getattr(node, "args", ()):
            yield from walk(child)

    def variables(node: Any) -> list[str]:
        tokens = (each for each in walk(node) if isinstance(each, Token))
        return [_as_typed(each) for each in tokens if each.kind is not Token.Kind.VALUE]

    def symbols(node: Any) -> set[str]:
        return {each.operator.symbol for each in walk(node) if isinstance(each, ASTNode)}

    def spelt(node: Any) -> str:
        if isinstance(node, Token):
            return _as_typed(node)
        return f"({f' {node.operator.symbol} '.join(map(spelt, node.args))})"

    context = {"__formulaic_variables_available__": dot}
    for node in walk(DefaultFormulaParser().get_ast(text, context=context)):
        if isinstance(node, ASTNode) and len(operands := list(node.args)) == 2:
            left, right = map(variables, operands)
            inside = symbols(operands[0])
            is_sum = "." in inside or (len(set(left)) > 1 and bool(inside & {"+", "*"}))
            texts = spelt(operands[0]), spelt(operands[1])
            yield Operation(node.operator.symbol, left, right, is_sum, texts)


def _as_typed(token: Token) -> str:
    is_quoted = token.kind is Token.Kind.NAME and not token.token.isidentifier()
    return f"`{token.token}`" if is_quoted else token.token


def parse_python(code: str) -> tuple[ast.expr, dict[str, str]]:
    """The syntax tree, and the column behind each name that had backticks."""
    aliases: dict[str, str] = {}
    bare = dict.fromkeys(code.replace("`", " ").translate(_PUNCTUATION).split())
    return ast.parse(sanitize_variable_names(code, bare, aliases), mode="eval").body, aliases


_PUNCTUATION = str.maketrans(dict.fromkeys("()[]{},:+-*/%<>=!&|^~@", " "))


def products_of(
    terms: Iterable[Term], spans_intercept: Mapping[str, bool]
) -> list[list[tuple[float, dict[str, bool]]]]:
    """For each term, the products that make its columns while the model stays of full rank.

    A product is a constant and, for each of its factors, whether it leaves out a baseline. That
    depends only on which factors span the intercept, so two made-up rows can stand in for data.
    """
    frame = pd.DataFrame(
        {
            code: pd.Categorical(["a", "b"]) if spans else [1.0, 2.0]
            for code, spans in spans_intercept.items()
        },
        index=range(2),
    )

    def as_column(factor: Factor) -> Factor:
        return Factor(factor.expr, eval_method="lookup") if factor.expr in frame else factor

    columns = [Term(map(as_column, term.factors)) for term in terms]
    formula = formulaic.SimpleFormula(columns, _ordering="none")
    spec = formula.get_model_matrix(frame, output="numpy", na_action="ignore").model_spec

    def scale(term: Term) -> float:
        """formulaic's own is squared wherever it has merged two products."""
        return prod(ast.literal_eval(each.expr) for each in term.factors if each.expr not in frame)

    return [
        [
            (scale(term), {each.factor.expr: each.reduced for each in product.factors})
            for product in products
        ]
        for term, products, _ in spec.structure
    ]


def unwrapped(values: Any) -> Any:
    """A transform's result without formulaic's metadata."""
    return values.__wrapped__ if isinstance(values, FactorValues) else values


def rewrapped(values: Any, original: Any) -> Any:
    """`values` with the metadata of `original`, if that has any."""
    if not isinstance(original, FactorValues):
        return values
    return FactorValues(values, metadata=original.__formulaic_metadata__)


def spans_intercept(values: Any) -> bool:
    return isinstance(values, FactorValues) and values.__formulaic_metadata__.spans_intercept


def named_columns(code: str, values: Any) -> dict[str, Any]:
    """The columns of a numeric result, under the names that formulaic gives them."""
    columns = unwrapped(as_columns(values))
    if not isinstance(columns, dict):
        return {code: columns}
    return {f"{code}[{field}]": column for field, column in columns.items()}


def contrast_names(code: str, coded: Any) -> list[str]:
    """The names of the columns that `encode_contrasts` returned."""
    metadata = coded.__formulaic_metadata__
    return [metadata.format.format(name=code, field=field) for field in metadata.column_names]


def state_key(call: ast.Call) -> str:
    """The name under which a transform keeps what it learnt, in model files too."""
    return format_expr(call)


def spline_range(learnt: Mapping[str, Any]) -> tuple[float, float, list[float]]:
    """The bounds of a B-spline, and its knots, in which each bound stands degree + 1 times."""
    return learnt["lower_bound"], learnt["upper_bound"], learnt["knots"]


def put_exact_moments(learnt: dict[str, Any], count: int, mean: float, squares: float) -> None:
    """Correct what a transform learnt from a sample by the moments of all `count` rows."""
    # A centre or scale that the user gave is stored as an array, and a learnt one is not.
    if isinstance(learnt.get("center"), np.floating):
        learnt["center"] = mean
    if isinstance(learnt.get("scale"), np.floating):
        offset = mean - (learnt["center"] or 0.0)
        learnt["scale"] = np.sqrt((squares + count * offset**2) / (count - learnt["ddof"]))
    if norms := learnt.get("norms2"):  # of the polynomials; that of degree 0 counts the sample
        learnt["norms2"] = {degree: norm * count / norms[0] for degree, norm in norms.items()}
