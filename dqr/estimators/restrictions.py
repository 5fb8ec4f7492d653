"""The options `constraints`, `positive` and `monotonic_cst`, as one set of linear constraints."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dqr import options
from dqr.exceptions import listed
from dqr.inference import hypotheses
from dqr.solvers.constraints import Constraints
from dqr.solvers.summary import Columns
from dqr.typing import Floats

_OPTIONS = {"constraints": None, "positive": False, "monotonic_cst": None}


class _Row(NamedTuple):
    """`lower <= weights @ params <= upper`"""

    name: str
    weights: Floats
    lower: float
    upper: float


def first_set(model: Any) -> str | None:
    """The first of these options that the model uses."""
    is_set = (name for name, off in _OPTIONS.items() if getattr(model, name) is not off)
    return next((name for name in is_set if name != "positive" or model.positive), None)


def check(model: Any) -> None:
    options.check_flag("positive", model.positive)
    if not all(isinstance(each, str) or hasattr(each, "lb") for each in _listed(model.constraints)):
        raise ValueError(
            "constraints must be text such as 'a >= 0, a + b = 1', a scipy.optimize."
            f"LinearConstraint, or a list of those, not {model.constraints!r}."
        )
    signs = model.monotonic_cst
    signs = [] if signs is None else list(signs.values()) if isinstance(signs, Mapping) else signs
    if np.ndim(signs) != 1 or not set(signs) <= {-1, 0, 1}:
        raise ValueError(
            f"monotonic_cst must give each column 1, -1 or 0, not {model.monotonic_cst!r}."
        )


def constraints_of(model: Any, columns: Columns) -> Constraints | None:
    """It raises if they cannot all hold."""
    if first_set(model) is None:
        return None
    names, first = list(columns.names), int(columns.intercept)
    rows = [row for each in _listed(model.constraints) for row in _given(each, names, first)]
    if model.positive:
        rows += [_rising(f"positive: {names[j]} >= 0", names, j) for j in range(first, len(names))]
    rows += _monotone(model.monotonic_cst, names, first)
    _check_feasible(rows)
    sides = [
        (sign * row.weights, sign * bound, row.lower == row.upper)
        for row in rows
        for sign, bound in [(1, row.lower), (-1, row.upper)]
        if np.isfinite(bound) and row.weights.any()
    ]
    return Constraints._make(map(np.array, zip(*sides, strict=True))) if sides else None


def _listed(constraints: Any) -> Sequence[Any]:
    if constraints is None:
        return []
    return constraints if isinstance(constraints, list | tuple) else [constraints]


def _given(constraint: Any, names: list[str], first: int) -> Iterator[_Row]:
    if isinstance(constraint, str):
        for text in _split(constraint, ",")[::2]:
            yield from _from_text(text.strip(), names)
        return
    matrix = (
        constraint.A.toarray() if hasattr(constraint.A, "toarray") else np.atleast_2d(constraint.A)
    )
    if matrix.shape[1] not in (len(names), len(names) - first):
        raise ValueError(
            f"A LinearConstraint has {matrix.shape[1]} columns. It needs one for each of the "
            f"{len(names) - first} slopes, and may have one for the intercept before them."
        )
    matrix = np.pad(matrix.astype(float), [(0, 0), (len(names) - matrix.shape[1], 0)])
    for i, row in enumerate(zip(matrix, constraint.lb, constraint.ub, strict=True)):
        yield _Row(f"row {i} of the LinearConstraint", *row)


def _from_text(text: str, names: list[str]) -> Iterator[_Row]:
    """Such as "a + b = 1", or "0 <= a <= 1"."""
    parts = _split(text, "[<>=]=|[<>=]")
    if len(parts) < 3 or {"<", ">"} & set(parts[1::2]):
        raise ValueError(f"The constraint {text!r} needs <=, >= or = between its sides.")
    for (left, right), symbol in zip(pairwise(parts[::2]), parts[1::2], strict=True):
        if re.fullmatch(r"[-+\s\d.e]+", left):  # a whole term can stand only on the left
            left, right, symbol = right, left, symbol.translate(str.maketrans("<>", "><"))
        matrix, values = hypotheses.parse([f"{left} = {right}"], names, np.zeros(len(names), bool))
        for weights, value in zip(matrix, values.tolist(), strict=True):
            lower, upper = (
                end if symbol[0] == mark else value for mark, end in [("<", -np.inf), (">", np.inf)]
            )
            yield _Row(repr(text), weights, lower, upper)


def _split(text: str, pattern: str) -> list[str]:
    """The pieces and the marks between them, but for marks inside a term's brackets or quotes."""
    pieces, start, depth = list[str](), 0, 0
    for mark in re.finditer(rf"`[^`]*`|[(\[]|[)\]]|({pattern})", text):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        if mark[1] and not depth:
            pieces, start = [*pieces, text[start : mark.start()], mark[1]], mark.end()
    return [*pieces, text[start:]]


def _rising(name: str, names: list[str], j: int, before: int | None = None, sign: int = 1) -> _Row:
    """Coefficient j is at least another, or 0."""
    weights = np.zeros(len(names))
    weights[j] = sign
    if before is not None:
        weights[before] = -sign
    return _Row(name, weights, 0.0, np.inf)


def _monotone(signs: Any, names: list[str], first: int) -> Iterator[_Row]:
    """A B-spline is monotone if its coefficients are. One that the formula leaves out is 0."""
    if signs is not None and not isinstance(signs, Mapping):
        if len(signs) != len(names) - first:
            raise ValueError(
                f"monotonic_cst has {len(signs)} signs for {len(names) - first} columns."
            )
        signs = dict(zip(names[first:], signs, strict=True))
    for column, sign in (signs or {}).items():
        word = re.escape(column := str(column))
        uses = [j for j, name in enumerate(names) if re.search(rf"(?<![\w.]){word}(?![\w.])", name)]
        if not uses:
            raise ValueError(
                f"monotonic_cst names {column!r}, but the terms are {listed(names, 30)}."
            )
        for j in uses if sign else ():
            spline = re.fullmatch(rf"bs\(`?{word}`?(?:,[^:]*)?\)\[(\d+)\]", names[j])
            label = f"monotonic_cst: {column} {'rises' if sign > 0 else 'falls'}"
            if names[j] == column:
                yield _rising(label, names, j, None, sign)
            elif spline is None and re.search(r"[(:\[]", names[j]):  # and so is no other column
                raise ValueError(
                    f"monotonic_cst takes plain terms and bs(), but {column!r} is also in "
                    f"{names[j]!r}. Name that term itself, or use constraints."
                )
            elif spline and names[j - 1] == f"{names[j].rpartition('[')[0]}[{int(spline[1]) - 1}]":
                yield _rising(label, names, j, j - 1, sign)
            elif spline and int(spline[1]):
                yield _rising(label, names, j, None, sign)


def _check_feasible(rows: list[_Row]) -> None:
    def is_feasible(some: list[_Row]) -> bool:
        from scipy.optimize import LinearConstraint, milp

        _, matrix, lower, upper = map(np.array, zip(*some, strict=True))
        sizes = np.abs(matrix).max(axis=1) + ~matrix.any(axis=1)
        scaled = LinearConstraint(matrix / sizes[:, None], lower / sizes, upper / sizes)
        return bool(milp(0 * matrix[0], constraints=scaled, bounds=(-np.inf, np.inf)).status != 2)

    if all(row.lower <= 0 <= row.upper for row in rows) or is_feasible(rows):
        return
    for row in rows.copy():  # until each that is left is needed for the conflict
        if (others := [each for each in rows if each is not row]) and not is_feasible(others):
            rows = others
    names = listed(list(dict.fromkeys(row.name for row in rows)), 10)
    raise ValueError(f"These constraints cannot all hold: {names}.")
