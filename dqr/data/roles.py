"""What a job needs each column for. CSV has no types, so this decides how it is read."""

import ast
import re
from collections.abc import Collection, Iterable
from enum import Enum, auto
from typing import Protocol

from dqr.data.absorbed import Absorbed
from dqr.data.designs import Design, Factor
from dqr.data.formula.expressions import Expression, UnknownColumnError, expressions_of
from dqr.data.formula.parsing import Formula
from dqr.data.formula.terms import Built
from dqr.data.levels import holds_text
from dqr.data.needs import Needs


class Role(Enum):
    VALUE = auto()  # numbers, times or text; a mix of them is an error
    LABEL = auto()  # likewise, but 007 is not 7, and a mix is text
    TEXT = auto()
    VERBATIM = auto()  # text in which not even NA is missing


class Header(Protocol):
    @property
    def columns(self) -> list[str]: ...

    def lacks(self, problem: str) -> ValueError:
        """The error for a column that is not there, with what is."""


def roles_of(needs: Needs, header: Header, missing_marks: Collection[str] = ()) -> dict[str, Role]:
    roles = _known_roles(needs, missing_marks)
    if needs.formula is not None:
        features = [name for name in header.columns if name not in roles]
        try:
            formula = Formula.parse(needs.formula, [*features], [*header.columns], intercept=True)
        except UnknownColumnError as error:
            raise header.lacks(str(error)) from None
        absorbed = [each.code for each in expressions_of(formula.absorbed) if each.is_column]
        roles |= _roles(formula.columns, formula.expressions) | dict.fromkeys(absorbed, Role.LABEL)
    elif not needs.designs or needs.designs[0].columns is None:
        roles = dict.fromkeys(header.columns, Role.VALUE) | roles
    # A model with no columns still needs one to count the rows by.
    roles = roles or {header.columns[0]: Role.VERBATIM}
    # In the file's order, which is that of the terms that a dot stands for.
    return {name: roles[name] for name in header.columns if name in roles} | roles


def words_of(needs: Needs) -> str:
    """Text in which the needed columns occur, by which a CSV's header is found."""
    return " ".join([needs.formula or "", *_known_roles(needs, ())])


def _known_roles(needs: Needs, missing_marks: Collection[str]) -> dict[str, Role]:
    roles = dict.fromkeys(needs.copied, Role.VERBATIM) | dict.fromkeys(needs.values, Role.VALUE)
    roles |= dict.fromkeys(needs.labels, Role.LABEL)
    for design in needs.designs:
        if needs.with_response and design.response is not None:
            for response in getattr(design.response, "each", [design.response]):
                roles |= _roles(response.columns, [response.expression])
        roles |= _design_roles(design, missing_marks)
    for factor in needs.factors:
        roles |= _label_roles(factor, missing_marks)
    return roles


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


def _design_roles(design: Design, missing_marks: Collection[str]) -> dict[str, Role]:
    """What was text at the fit is text again, however it looks in this file."""
    roles = dict.fromkeys(map(str, design.columns or ()), Role.VALUE)
    for term in design.terms:
        if isinstance(term, Factor) and holds_text(term.levels):
            roles[str(term.column)] = _text(term.levels, missing_marks)
        elif isinstance(term, Built):
            levels = {level for levels in term.levels.values() for level in levels}
            roles |= dict.fromkeys(term.text_columns, _text(levels, missing_marks))
    for factor in design.absorbed:
        roles |= _label_roles(factor, missing_marks)
    return roles


def _label_roles(factor: Absorbed, missing_marks: Collection[str]) -> dict[str, Role]:
    pairs = zip(factor.combination.expressions, factor.levels.values.T, strict=True)
    return {
        column: _text(set(labels), missing_marks) if holds_text(labels) else Role.VALUE
        for expression, labels in pairs
        if (column := expression.factor_column)
    }


def _text(levels: Collection[object], missing_marks: Collection[str]) -> Role:
    return Role.VERBATIM if any(mark in levels for mark in missing_marks) else Role.TEXT
