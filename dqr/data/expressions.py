"""The Python expressions inside a formula: what they read, and how they are evaluated."""

import ast
import builtins
import re
from collections.abc import Collection, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import format_expr, sanitize_variable_names
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval

from dqr.data.levels import is_categorical

# Transforms whose meaning depends on statistics of the training data.
LEARNT = frozenset({"center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc"})

_KNOWN = {*TRANSFORMS, *dir(builtins)}

State = dict[str, dict[str, Any]]


class UnknownColumnError(ValueError):
    def __str__(self) -> str:
        return f"The formula uses {self.args[0]!r}, which is not a column of the data."


class LearntCall(NamedTuple):
    key: str  # of its entry in formulaic's transform state
    argument: "Expression"


class Expression(NamedTuple):
    code: str
    is_column: bool

    @classmethod
    def of(cls, factor: Factor) -> "Expression":
        return cls(factor.expr, factor.eval_method is Factor.EvalMethod.LOOKUP)

    @property
    def is_plain(self) -> bool:
        """Whether it is a column, bare or in `C()`."""
        return self.is_column or bool(re.fullmatch(r"C\((\w+|`[^`]+`)\)", self.code))

    def columns(self, available: Collection[Hashable]) -> list[str]:
        """The columns that it reads. formulaic's own list misses those inside some transforms."""
        if self.is_column:
            names = [self.code]
        else:
            tree, aliases = self.parse()
            functions = {node.func for node in _calls(tree)}
            names = [
                aliases.get(node.id, node.id)
                for node in ast.walk(tree)
                if isinstance(node, ast.Name) and node not in functions
            ]
            names += [ast.literal_eval(call.args[0]) for call in _calls(tree) if _name(call) == "Q"]
        for name in names:
            if name not in available and (self.is_column or name not in _KNOWN):
                raise UnknownColumnError(name)
        return [name for name in names if name in available]

    def learnt_calls(self) -> list[LearntCall]:
        if self.is_column:
            return []
        tree, aliases = self.parse()
        calls = []
        for call in _calls(tree):
            if _name(call) in LEARNT and call.args:
                key, argument = format_expr(call), ast.parse(ast.unparse(call.args[0]))
                for node in ast.walk(argument):
                    if isinstance(node, ast.Name) and node.id in aliases:
                        node.id = f"`{aliases[node.id]}`"
                calls.append(LearntCall(key, Expression(ast.unparse(argument), False)))
        return calls

    @np.errstate(all="ignore")  # a NaN that this makes is reported with its term's name
    def evaluate(self, frame: pd.DataFrame, state: State) -> Any:
        """Transforms that find nothing in `state` learn from `frame`, and store it there."""
        if self.is_column:
            return frame[self.code]
        scope = LayeredMapping(LayeredMapping(frame, name="data"), TRANSFORMS)
        try:
            return stateful_eval(self.code, scope, None, state, None)
        except Exception as error:
            raise ValueError(f"Cannot evaluate {self.code!r} in the formula: {error}") from error

    def values(self, frame: pd.DataFrame, state: State) -> Any:
        """The result without formulaic's metadata."""
        values = self.evaluate(frame, state)
        return values.__wrapped__ if isinstance(values, FactorValues) else values

    def labels(self, frame: pd.DataFrame, state: State) -> tuple[pd.Series, bool] | None:
        """If it makes a factor: the values, and whether `C` declared them one."""
        values = self.evaluate(frame, state)
        declared = isinstance(values, FactorValues)
        if declared:
            if values.__formulaic_metadata__.kind is not Factor.Kind.CATEGORICAL:
                return None
            values = values.__wrapped__
        if np.ndim(values) != 1:
            return None
        values = pd.Series(values)
        return (values, declared) if declared or is_categorical(values) else None

    def parse(self) -> tuple[ast.AST, dict[str, str]]:
        """The tree that formulaic runs, and the column behind each name that had backticks."""
        aliases: dict[str, str] = {}
        return ast.parse(sanitize_variable_names(self.code, {}, aliases), mode="eval"), aliases


def _calls(tree: ast.AST) -> Iterator[ast.Call]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.Call))


def _name(call: ast.Call) -> str:
    return call.func.id if isinstance(call.func, ast.Name) else ""
