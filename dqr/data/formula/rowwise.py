"""The one rule for what a formula may compute, when it is fitted, applied, saved or loaded.

A row's value must depend on that row alone, and on what the transforms in `LEARNT` have stored.
Trying an expression on some rows cannot prove that, so an expression may only combine the
operations listed here. None of them reaches outside its arguments, so a model file runs no code.
"""

import ast
from collections.abc import Callable, Iterator

import numpy as np


class NotRowWiseError(ValueError):
    """An expression goes beyond the listed operations."""


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


LEARNT = _names("center scale standardize poly bs cr cs cc")
TYPES = _names("bool int float str")
FUNCTIONS = LEARNT | TYPES | _names("C I Q hashed Treatment Poly Sum Helmert Diff abs round pow")
FUNCTIONS |= _names("log log2 log10 exp exp2 exp10")
MODULES = {
    "contr": _names("treatment SAS sum helmert diff poly custom"),
    # A ufunc with a signature, such as `matmul`, works on whole vectors.
    "np": {name for name, f in vars(np).items() if isinstance(f, np.ufunc) and not f.signature}
    | _names(
        """where select clip round around digitize interp isin isclose nan_to_num sinc array
        datetime64 timedelta64 float32 float64 int32 int64 pi e inf nan"""
    ),
}
_ATTRIBUTES = _names(
    """abs astype between clip fillna isin isna isnull map mask notna notnull replace round where
    add sub mul div floordiv mod pow eq ne lt le gt ge to_numpy values
    str lower upper title strip lstrip rstrip len slice split get zfill contains startswith endswith
    dt year quarter month day hour minute second date dayofweek day_of_week weekday dayofyear
    day_of_year days_in_month is_month_start is_month_end is_leap_year isocalendar week day_name
    month_name days seconds total_seconds floor ceil normalize strftime to_period tz_convert
    tz_localize"""
)
# These take their rows first. Any further argument is a setting or a table to look values up in.
_ONE_ROW_ARGUMENT = LEARNT | _names(
    "C hashed np.isin np.interp np.digitize np.array .isin .map .replace .get .astype"
)
_SEVERAL_COLUMNS = _names("bs cr cs cc .isocalendar np.divmod np.modf np.frexp")
_REFUSED_KEYWORDS = _names("out inplace axis method limit where")
_SYNTAX = (
    *(ast.Constant, ast.Set, ast.Dict, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Slice),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.Load),
)
_HINTS = {
    "ns": "For a natural cubic spline use cr(), as in cr(x, df=4, constraints='center').",
    "factor": "For a factor use C().",
    "relevel": "To choose the baseline use C(), as in C(g, Treatment('b')).",
    "ifelse": "Use np.where().",
    "pmin": "Use np.minimum().",
    "pmax": "Use np.maximum().",
    **{name: f"Use np.{name}()." for name in MODULES["np"]},
}
_ADVICE = (
    "One that depends on other rows would differ between partitions and at prediction. Use "
    "center() or scale(), or add the term to the data as a column."
)


def name_of(call: ast.Call) -> str:
    """What a call calls: "log", "np.where", or for a method, ".fillna"."""
    match call.func:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name(id=module), attr=name) if module in MODULES:
            return f"{module}.{name}"
        case ast.Attribute(attr=name):
            return f".{name}"
    return ""


def variables(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that may stand for a column: `Q()`, and names other than functions and modules."""
    match node:
        case ast.Name() | ast.Call(func=ast.Name(id="Q")):
            yield node
        case ast.Attribute(value=ast.Name(id=module)) if module in MODULES:
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                if not (isinstance(child, ast.Name) and child is getattr(node, "func", None)):
                    yield from variables(child)


def check(
    code: str,
    tree: ast.AST,
    is_column: Callable[[ast.AST], bool],
    holds_rows: Callable[[ast.AST], bool],
) -> None:
    """A name must be a column or a listed function. Rows may stand only where they stay apart."""
    for node in _breaches(tree, is_column, holds_rows):
        part = ast.unparse(node)
        raise NotRowWiseError(
            f"The formula's {code!r} uses {part!r}, which is not among the transforms that are "
            f"known to work row by row. {_HINTS.get(part, _ADVICE)}"
        )


def _breaches(
    node: ast.AST, is_column: Callable[[ast.AST], bool], holds_rows: Callable[[ast.AST], bool]
) -> Iterator[ast.AST]:
    def has_rows(*nodes: ast.AST) -> bool:
        return any(holds_rows(each) for node in nodes for each in variables(node))

    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Attribute(value=ast.Name(id=module), attr=name) if module in MODULES:
            allowed, children = name in MODULES[module], []
        case ast.Attribute(value=owner, attr="get"):  # on a column, it would pick a row
            allowed = isinstance(owner, ast.Attribute) and owner.attr == "str"
        case ast.Attribute(attr=name):
            allowed = name in _ATTRIBUTES
        case ast.Name(id=name):
            allowed = is_column(node) or name in FUNCTIONS
        case ast.Call(func=ast.Name(id=name) as function) if name not in FUNCTIONS:
            allowed, node = False, function
        case ast.Call(func=ast.Name(id="Q"), args=arguments):
            allowed = [type(each) for each in arguments] == [ast.Constant]
        case ast.Call(args=[ast.List(elts=conditions), ast.List(elts=choices), *rest]) if (
            name_of(node) == "np.select"
        ):
            allowed, children = True, [*conditions, *choices, *rest, *node.keywords]
        case ast.Call(args=arguments, keywords=keywords):
            name = name_of(node)
            settings = arguments if name.startswith(".") or name in TYPES else arguments[1:]
            is_table = name in _ONE_ROW_ARGUMENT | TYPES and has_rows(*settings, *keywords)
            allowed = bool(name) and not is_table
        case ast.keyword(arg=name):
            allowed = not (name is None or name.startswith("_") or name in _REFUSED_KEYWORDS)
        case ast.Subscript(value=indexed, slice=index) if has_rows(indexed):
            allowed = not has_rows(index) and _keeps_rows(indexed, index)
        case ast.Subscript():  # a constant table, which rows may index
            allowed = True
        case ast.List() | ast.Tuple() | ast.Set() | ast.Dict():
            allowed = not has_rows(node)
        case _:
            allowed = isinstance(node, _SYNTAX) and not isinstance(
                getattr(node, "op", 0), ast.MatMult
            )
    # Children come first, so that the message names the innermost cause.
    for child in children if allowed or not isinstance(node, ast.Name) else ():
        yield from _breaches(child, is_column, holds_rows)
    if not allowed:
        yield node


def _keeps_rows(indexed: ast.AST, index: ast.AST) -> bool:
    """Whether an index picks characters of text or a column of a result, and so not rows."""
    match indexed, index:
        case ast.Attribute(attr="str"), _:
            return True
        case _, ast.Tuple(elts=[ast.Slice(lower=None, upper=None, step=None), _]):
            return True
        case ast.Call() as call, ast.Constant():
            expands = any(keyword.arg == "expand" for keyword in call.keywords)
            return expands or name_of(call) in _SEVERAL_COLUMNS
    return False
