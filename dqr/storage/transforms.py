"""What a stored formula may do. formulaic runs it as Python, so all else is refused."""

import ast
from collections.abc import Collection, Iterator

import numpy as np
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from dqr.data.expressions import LEARNT, Expression
from dqr.storage.codec import Refusal


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


_STATEFUL = LEARNT | {"Q"}
_FUNCTIONS = _STATEFUL | _names(
    """C I hashed log log2 log10 exp exp2 exp10 Treatment Poly Sum Helmert Diff
    abs round pow bool int float str"""
)
_MODULES = {
    "contr": _names("treatment SAS sum helmert diff poly custom"),
    "np": {name for name, value in vars(np).items() if isinstance(value, np.ufunc)}
    | _names(
        """where select clip round around digitize interp isin isclose nan_to_num sinc array
        datetime64 timedelta64 float32 float64 int32 int64 pi e inf nan"""
    ),
}
_ACCESSORS = _names(
    """abs astype between clip fillna isin isna isnull map mask notna notnull replace round where
    add sub mul div floordiv mod pow eq ne lt le gt ge to_numpy values
    str lower upper title strip lstrip rstrip len slice split get zfill contains startswith endswith
    dt year quarter month day hour minute second date dayofweek day_of_week weekday dayofyear
    day_of_year days_in_month is_month_start is_month_end is_leap_year isocalendar week day_name
    month_name days seconds total_seconds floor ceil normalize strftime to_period tz_convert
    tz_localize"""
)
_SYNTAX = (
    *(ast.Expression, ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Set),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Subscript, ast.Slice),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.Load),
)


def check_formula(text: str, columns: Collection[str] | None = None) -> None:
    """Check every expression. Parsing the formula would already evaluate parts of them."""
    for token in tokenize(text):
        if token.kind is Token.Kind.PYTHON:
            check_expression(Expression(token.token, is_column=False), columns)


def check_expression(expression: Expression, columns: Collection[str] | None) -> None:
    """Without `columns`, any name that is not called is taken for one."""
    if expression.is_column:
        return
    tree, aliases = expression.parse()
    variables = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    if columns is not None:
        variables = {name for name in variables if aliases.get(name, name) in set(columns)}
    for node in _forbidden(tree, variables):
        raise Refusal(
            f"The formula's {expression.code!r} uses {ast.unparse(node)!r}, which is not among "
            "the transforms that a model file may hold. Add that term to the data as a column."
        )


def _forbidden(node: ast.AST, variables: set[str]) -> Iterator[ast.AST]:
    match node:
        case ast.Attribute(value=ast.Name(id=module), attr=name) if module in _MODULES:
            if name not in _MODULES[module]:
                yield node
            return
        case ast.Attribute(attr=name):
            allowed = name in _ACCESSORS
        case ast.Name(id=name):
            allowed = name in variables or name in _FUNCTIONS
        case ast.Call(func=ast.Name(id=name)) if name in _STATEFUL:
            # formulaic pastes the text of such a call between double quotes, and runs the result.
            allowed = '"' not in ast.unparse(node)
        case ast.Call(func=ast.Name(id=name)):
            allowed = name in _FUNCTIONS
        case ast.Call(func=function):
            allowed = isinstance(function, ast.Attribute)
        case ast.keyword(arg=name):
            allowed = name is not None and not name.startswith("_")
        case _:
            allowed = isinstance(node, _SYNTAX)
    if not allowed:
        yield node
    for child in ast.iter_child_nodes(node):
        yield from _forbidden(child, variables)
