"""The Python expressions inside a formula, and the columns that they read."""

import ast
from collections.abc import Collection, Hashable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from formulaic.parser.types import Factor, Term

from dqr.data.formula import rowwise
from dqr.data.formula.formulaic_internals import parse_python

State = dict[str, dict[str, Any]]  # what each transform has learnt, by `state_key`

_parsed = lru_cache(maxsize=1024)(parse_python)


class UnknownColumnError(ValueError):
    def __str__(self) -> str:
        name = self.args[0]
        hint = f" For an attribute, write I({name})." if ".dt." in name else ""
        return f"The formula uses {name!r}, which is not a column of the data.{hint}"


class Expression(NamedTuple):
    code: str
    is_column: bool

    @classmethod
    def of(cls, factor: Factor) -> Expression:
        return cls(factor.expr, factor.eval_method is Factor.EvalMethod.LOOKUP)

    @property
    def tree(self) -> ast.expr:
        return ast.Name(self.code) if self.is_column else _parsed(self.code)[0]

    def column_of(self, node: ast.AST) -> str | None:
        """The column that a node of the tree would name: bare, in backticks or in `Q()`."""
        match node:
            case ast.Name(id=name):
                return name if self.is_column else _parsed(self.code)[1].get(name, name)
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                return name
        return None

    @property
    def is_plain(self) -> bool:
        """Whether it is a column, bare or in `C()`."""
        match self.tree:
            case ast.Call(func=ast.Name(id="C"), args=[ast.Name()], keywords=[]):
                return True
        return self.is_column

    @property
    def factor_column(self) -> str | None:
        """The column, if it is just a column or `C()` of one, with any contrasts."""
        match self.tree:
            case ast.Call(func=ast.Name(id="C"), args=[node, *_]):
                return self.column_of(node)
        return self.column_of(self.tree)

    @property
    def learnt_calls(self) -> list[ast.Call]:
        """Its calls of transforms whose meaning depends on statistics of the training data."""
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return [call for call in calls if rowwise.name_of(call) in rowwise.LEARNT and call.args]

    def columns(self, available: Collection[Hashable]) -> list[str]:
        """The columns that it reads. formulaic's own list misses those inside some transforms."""
        names = []
        for node in rowwise.variables(self.tree):
            if (name := self.column_of(node)) is not None and name in available:
                names.append(name)
            elif self.is_column or name not in rowwise.FUNCTIONS:
                raise UnknownColumnError(name)
        return names

    def check_listed(self, columns: Collection[Hashable] | None = None) -> None:
        """The half of the row-wise rule that makes it safe to parse or load: only listed names.

        Without `columns`, any name that is no known function is taken for one.
        """

        def is_column(node: ast.AST) -> bool:
            return columns is None or self.column_of(node) in columns

        if not self.is_column:
            rowwise.check(self.code, self.tree, is_column, holds_rows=lambda _: False)

    def check_row_wise(self, columns: Collection[Hashable]) -> None:
        def is_column(node: ast.AST) -> bool:
            return self.column_of(node) in columns

        if not self.is_column:
            rowwise.check(self.code, self.tree, is_column, holds_rows=is_column)


def expressions_of(terms: Iterable[Term]) -> list[Expression]:
    factors = (factor for term in terms for factor in term.factors)
    literal = Factor.EvalMethod.LITERAL
    return list({Expression.of(f): 0 for f in factors if f.eval_method is not literal})


def columns_read(expressions: Iterable[Expression], available: Any) -> tuple[str, ...]:
    return tuple({name: 0 for each in expressions for name in each.columns(available)})
