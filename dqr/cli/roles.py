"""What a command needs each column for. CSV has no types, so this decides how it is read."""

import ast
import re
from collections.abc import Collection, Iterable
from enum import Enum, auto

from dqr.data.absorbed import Absorbed
from dqr.data.designs import Design, Factor
from dqr.data.formula.expressions import Expression, expressions_of
from dqr.data.formula.parsing import Formula
from dqr.data.formula.terms import Built, Response
from dqr.data.levels import holds_text


class Role(Enum):
    VALUE = auto()  # numbers, times or text; a mix of them is an error
    LABEL = auto()  # likewise, but 007 is not 7, and a mix is text
    TEXT = auto()
    VERBATIM = auto()  # text in which not even NA is missing


def formula_roles(formula: Formula) -> dict[str, Role]:
    absorbed = [each.code for each in expressions_of(formula.absorbed) if each.is_column]
    return _roles(formula.columns, formula.expressions) | dict.fromkeys(absorbed, Role.LABEL)


def response_roles(response: Response) -> dict[str, Role]:
    return _roles(response.columns, [response.expression])


def limit_roles(censored_at: Iterable[object] | None) -> dict[str, Role]:
    return {limit: Role.VALUE for limit in censored_at or () if isinstance(limit, str)}


def _roles(columns: Iterable[str], expressions: Iterable[Expression]) -> dict[str, Role]:
    roles = dict.fromkeys(columns, Role.VALUE)
    for expression in expressions:
        for node in ast.walk(expression.tree):
            match node:
                case ast.Attribute(value=used, attr="str"):
                    role = Role.TEXT
                case (
                    ast.Compare(left=used, comparators=[other])
                    | ast.Call(func=ast.Attribute(value=used, attr="isin" | "map"), args=[other])
                ) if re.match(r"[\[({]?['\"]", ast.unparse(other)):  # text, or a table of text
                    role = Role.TEXT
                case ast.Call(func=ast.Name(id="C" | "hashed"), args=[used, *_]):
                    role = Role.LABEL
                case _:
                    continue
            if roles.get(column := expression.column_of(used) or "") in (Role.VALUE, Role.LABEL):
                roles[column] = role
    return roles


def design_roles(design: Design, missing_marks: Collection[str]) -> dict[str, Role]:
    """What was text at the fit is text again, however it looks in this file."""
    roles = dict.fromkeys(map(str, design.columns or ()), Role.VALUE)
    for term in design.terms:
        if isinstance(term, Factor) and holds_text(term.levels):
            roles[str(term.column)] = _text(term.levels, missing_marks)
        elif isinstance(term, Built):
            levels = {level for levels in term.levels.values() for level in levels}
            roles |= dict.fromkeys(term.text_columns, _text(levels, missing_marks))
    for factor in design.absorbed:
        roles |= label_roles(factor, missing_marks)
    return roles


def label_roles(factor: Absorbed, missing_marks: Collection[str]) -> dict[str, Role]:
    pairs = zip(factor.combination.expressions, factor.levels.values.T, strict=True)
    return {
        column: _text(set(labels), missing_marks) if holds_text(labels) else Role.VALUE
        for expression, labels in pairs
        if (column := expression.factor_column)
    }


def _text(levels: Collection[object], missing_marks: Collection[str]) -> Role:
    return Role.VERBATIM if any(mark in levels for mark in missing_marks) else Role.TEXT
