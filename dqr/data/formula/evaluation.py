"""Evaluating a formula's expression on some rows.

Python's own `eval` would give silently wrong values in three ways, so the tree is walked here:

- A missing value would count as false in a comparison. Here an operation sees only the rows in
  which its arguments are complete, and its result is missing in the others.
- Integers would wrap around. Here they turn into floats first.
- Equal text in two Unicode forms would differ.
"""

import ast
import builtins
import operator
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from dqr.data.findings import Findings
from dqr.data.formula import operands, rowwise
from dqr.data.formula.expressions import Expression, State
from dqr.data.formula.formulaic_internals import spline_range, state_key, unwrapped
from dqr.data.levels import is_categorical
from dqr.data.partitions import column_values

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
# Operations that say themselves what becomes of a missing value. & and | follow Kleene's logic,
# in which "false and missing" is false.
_FILLERS = {"fillna", "isna", "isnull", "notna", "notnull", "replace", "and_", "or_"}
_FILLERS |= {"isnan", "isnat", "isfinite", "nan_to_num", "fmax", "fmin"}
# Those that choose between values need only their condition, which has this place, to be known.
_CONDITIONS = {"np.where": 0, ".where": 1, ".mask": 1}

_check_row_wise = lru_cache(maxsize=1024)(Expression.check_row_wise)


class Labels(NamedTuple):
    """The values of a factor, and the options of `C()`."""

    values: pd.Series
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True
    declared: bool = False  # rather than taken for a factor because it is text
    n_buckets: int | None = None  # of `hashed()`, which has a column for each, used or not


def evaluate(
    expression: Expression, frame: pd.DataFrame, state: State, findings: Findings | None = None
) -> Any:
    """`Labels`, a series, or a transform's several columns.

    A transform that finds nothing in `state` learns from `frame`, and stores that there.
    """
    _check_row_wise(expression, tuple(frame.columns.tolist()))
    values = evaluate_part(expression, expression.tree, frame, state, findings)
    return Labels(values) if isinstance(values, pd.Series) and is_categorical(values) else values


@np.errstate(all="ignore")  # a NaN that this makes is reported with its term's name
def evaluate_part(
    expression: Expression,
    node: ast.AST,
    frame: pd.DataFrame,
    state: State,
    findings: Findings | None = None,
) -> Any:
    try:
        return _Walk(expression, frame, state, findings or Findings(len(frame))).value(node)
    except Exception as error:
        raise ValueError(f"Cannot evaluate {expression.code!r} in the formula: {error}") from error


def fills_missing(expression: Expression) -> bool:
    """Whether it may have a value in a row where one of its columns has none."""
    return any(_needed_arguments(node) is not None for node in ast.walk(expression.tree))


def operation(node: ast.AST) -> str:
    """The name that an operator, a function and a method share, as "add" for + and `np.add`."""
    if isinstance(node, ast.Call):
        return rowwise.name_of(node).rpartition(".")[2]
    return getattr(_OPERATORS.get(type(getattr(node, "op", None))), "__name__", "")


def _needed_arguments(node: ast.AST) -> list[int] | None:
    """The places of the arguments that must not be missing, or None if that is all of them."""
    if operation(node) in _FILLERS:
        return []
    if not isinstance(node, ast.Call):
        return None
    name = rowwise.name_of(node)
    if name in _CONDITIONS:
        return [_CONDITIONS[name]]
    maps_by_table = name == ".map" and [type(each) for each in node.args] == [ast.Dict]
    has_default = any(keyword.arg in ("na", "fill_value") for keyword in node.keywords)
    return [] if maps_by_table or has_default or name == "np.select" else None


class _Walk(NamedTuple):
    expression: Expression
    frame: pd.DataFrame
    state: State
    findings: Findings

    def value(self, node: Any) -> Any:
        if (column := self.expression.column_of(node)) is not None and column in self.frame:
            return operands.tidy(self.frame[column].reset_index(drop=True))
        match node:
            case None:
                return None
            case ast.Constant(value=constant):
                return constant
            case ast.Name(id=name):
                return _function(name)
            case ast.List(elts=items) | ast.Set(elts=items):
                return list(map(self.value, items))
            case ast.Tuple(elts=items):
                return tuple(map(self.value, items))
            case ast.Dict(keys=keys, values=values):
                return dict(zip(map(self.value, keys), map(self.value, values), strict=True))
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*map(self.value, (lower, upper, step)))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return self.apply(node, _OPERATORS[type(op)], [self.value(operand)])
            case (
                ast.BinOp(op=op, left=left, right=right)
                | ast.Compare(ops=[op], left=left, comparators=[right])
            ) if type(op) in _OPERATORS:
                return self.apply(node, _OPERATORS[type(op)], [self.value(left), self.value(right)])
            case ast.Attribute(value=ast.Name(id=module), attr=name) if module in rowwise.MODULES:
                return getattr(TRANSFORMS[module], name)
            case ast.Attribute():
                owner, get = _owner(node)
                return self.apply(node, get, [self.value(owner)])
            case ast.Subscript(value=indexed, slice=index):
                owner, get = _owner(indexed)
                arguments = [self.value(owner), self.value(index)]
                return self.apply(node, lambda values, key: get(values)[key], arguments)
            case ast.Call():
                return self.call(node)
        raise ValueError(
            f"{ast.unparse(node)!r} does not work on columns. Join conditions with &, | and ~, "
            "as in (0 < x) & (x < 1), and test membership with isin()."
        )

    def call(self, node: ast.Call) -> Any:
        name, arguments = rowwise.name_of(node), list(map(self.value, node.args))
        keywords = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        if name == "I":
            return TRANSFORMS["I"](*arguments, **keywords)
        if name == "C":
            return _declared(*arguments, **keywords)
        if name == "hashed":
            return _hashed(*arguments, **keywords)
        if name == "np.select":
            return self.select(*arguments, **keywords)
        if name.startswith("."):
            owner, get = _owner(node.func)
            arguments.insert(0, self.value(owner))

            def function(values: Any, *arguments: Any, **keywords: Any) -> Any:
                return get(values)(*arguments, **keywords)
        elif name in rowwise.LEARNT:
            function = partial(self.transform, node)
        else:
            function = self.value(node.func) if "." in name else _function(name)
        return self.apply(node, function, arguments, keywords)

    def apply(
        self,
        node: ast.AST,
        function: Callable[..., Any],
        arguments: list[Any],
        keywords: dict[str, Any] | None = None,
    ) -> Any:
        """The function's result in the complete rows, and a missing value in the others."""
        items = chain(enumerate(arguments), (keywords or {}).items())
        given: dict[Any, Any] = {key: operands.as_argument(value) for key, value in items}
        places = _needed_arguments(node)
        if operation(node) in ("and_", "or_") and not all(map(operands.is_flag, given.values())):
            places = None
        complete = np.ones(len(self.frame), dtype=bool)
        for key, value in given.items():
            if isinstance(value, pd.Series) and (places is None or key in places):
                complete &= pd.notna(value.array)
        if not complete.all():
            given = {key: operands.take(value, complete) for key, value in given.items()}
        # pandas' integers and flags with gaps take neither NumPy's functions nor fractions.
        is_numpy = isinstance(node, ast.Call) and rowwise.name_of(node).startswith("np.")
        if is_numpy or any(map(operands.is_fraction, given.values())):
            given = {key: operands.gaps_as_nan(value) for key, value in given.items()}

        def run(given: dict[Any, Any]) -> Any:
            named = {key: value for key, value in given.items() if isinstance(key, str)}
            return function(*(given[i] for i in range(len(arguments))), **named)

        try:
            result = operands.without_wrapping(run, given, operation(node))
        except AttributeError, TypeError, ValueError:
            if complete.any():
                raise
            result = np.empty(0)  # a column with no values at all can be of any type
        if not any(map(operands.has_rows, given.values())):
            return result
        result = operands.put_back(result, complete)
        if not isinstance(result, pd.Series) or result.dtype.kind == "f":
            for value in filter(operands.is_integers, given.values()):
                self.findings.note_range(
                    value.to_numpy(float, na_value=np.nan), f"A column in {self.expression.code!r}"
                )
        return result

    def transform(self, call: ast.Call, values: Any, *arguments: Any, **keywords: Any) -> Any:
        name, learnt = rowwise.name_of(call), self.state.setdefault(state_key(call), {})
        if isinstance(values, pd.Series):
            values = column_values(values, "Its argument").astype(float, copy=False)
        run = partial(TRANSFORMS[name], _state=learnt)
        if name != "bs" or "extrapolation" in keywords:
            return run(values, *arguments, **keywords)

        run = partial(run, extrapolation="extend")
        if not learnt:
            run(values, *arguments, **keywords)
        lower, upper, knots = spline_range(learnt)
        if np.min(values) < lower or np.max(values) > upper:
            self.findings.warn(
                f"Some values lie beyond the range from {lower:.6g} to {upper:.6g} that "
                f"{self.expression.code!r} was fitted on, so its curve is continued there."
            )
            # Where many rows share a bound, knots do too, and the last piece has no length.
            degree = min(knots.count(lower), knots.count(upper))
            low = lower if knots.count(lower) > degree else -np.inf
            values = np.clip(values, low, upper if knots.count(upper) > degree else np.inf)
        return run(values, *arguments, **keywords)

    def select(self, conditions: list[Any], choices: list[Any], default: Any = 0) -> Any:
        """`np.select` as nested `np.where`, so that a row needs no condition after its own."""
        where = ast.parse("np.where()", mode="eval").body
        for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
            default = self.apply(where, np.where, [condition, choice, default])
        return default


def _function(name: str) -> Any:
    if name not in rowwise.FUNCTIONS:
        raise NameError(f"{name!r} is not a column of the data")
    return TRANSFORMS[name] if name in TRANSFORMS else getattr(builtins, name)


def _owner(node: ast.AST) -> tuple[ast.AST, Callable[[Any], Any]]:
    """For `x.str.lower`: x, and how to get from it to the attribute. `x.str` itself has no rows."""
    match node:
        case ast.Attribute(value=ast.Attribute(value=owner, attr="str" | "dt" as kind), attr=name):
            return owner, operator.attrgetter(f"{kind}.{name}")
        case ast.Attribute(value=owner, attr=name):
            return owner, operator.attrgetter(name)
    return node, lambda values: values


def _declared(
    data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True
) -> Labels:
    values = data.values if isinstance(data, Labels) else data
    if not isinstance(values, pd.Series):
        raise ValueError("C() takes one column")
    return Labels(values, contrasts, levels, spans_intercept, declared=True)


def _hashed(
    data: pd.Series, levels: int, contrasts: Any = None, *, spans_intercept: bool = False
) -> Labels:
    data = data.astype(object) if operands.is_packed_text(data) else data
    complete = data.notna().to_numpy()
    buckets = np.empty(0, dtype=int)
    if complete.any():
        buckets = unwrapped(TRANSFORMS["hashed"](operands.take(data, complete), levels))
    return Labels(
        operands.put_back(buckets, complete), contrasts, None, spans_intercept, True, levels
    )
