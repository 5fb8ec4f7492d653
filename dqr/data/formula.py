"""Designs from formulas. formulaic builds the columns; plain factors stay codes."""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor as ParsedFactor
from formulaic.parser.types import Term as ParsedTerm

from dqr.blocks.forms import Dense, Form, Sparse
from dqr.data.designs import Design, Factor, Numbers, Term
from dqr.data.expressions import Expression, State
from dqr.data.levels import codes_of, holds_text, is_categorical
from dqr.data.partitions import column_values
from dqr.data.statistics import gather_statistics, transform_state
from dqr.engine.dataset import Dataset, MemoryDataset

# Lazy input with more rows than this has its knots placed from a sample of this size.
SAMPLE_ROWS = 250_000


class Formula(NamedTuple):
    response: Expression
    terms: formulaic.SimpleFormula
    columns: tuple[str, ...]  # all that it reads, the response's included

    @property
    def expressions(self) -> list[Expression]:
        return [self.response, *_expressions(self.terms)]

    @classmethod
    def parse(
        cls, text: str, features: list[Hashable], available: list[Hashable], intercept: bool
    ) -> "Formula":
        """A dot stands for the `features`, but any available column can be named."""
        try:
            parsed: Any = formulaic.Formula.from_spec(
                text, context={"__formulaic_variables_available__": list(map(str, features))}
            )
        except (FormulaicError, SyntaxError) as error:
            raise ValueError(f"Cannot read the formula {text!r}: {error}") from None
        lhs, rhs = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
        if isinstance(lhs, tuple) or isinstance(rhs, tuple):
            raise ValueError("'|' is not supported in formulas. Add factors with '+'.")
        if lhs is None or rhs is None or len(lhs) != 1 or len(lhs[0].factors) != 1:
            raise ValueError(f"The formula needs one response, as in 'y ~ x', but is {text!r}.")
        terms = formulaic.SimpleFormula([term for term in rhs if intercept or term != "1"])
        response = Expression.of(lhs[0].factors[0])
        return cls(response, terms, _columns([response, *_expressions(terms)], available))


class Response(NamedTuple):
    expression: Expression
    state: State
    columns: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.expression.code

    def encode(self, X: pd.DataFrame) -> Any:
        frame = X if self.expression.is_column else _widen(X[list(self.columns)])
        return self.expression.values(frame, self.state)


class Built(NamedTuple):
    """Terms that formulaic writes out. Those with a factor in them are mostly zeros."""

    spec: formulaic.ModelSpec
    columns: tuple[str, ...]
    levels: dict[Expression, pd.Index]
    text_columns: tuple[str, ...]  # which a file without types must supply as text again

    @property
    def names(self) -> list[str]:
        return list(self.spec.column_names)

    @property
    def widths(self) -> list[int]:
        return [len(columns) for columns in self.spec.term_indices.values()]

    @np.errstate(all="ignore")
    def encode(self, X: pd.DataFrame) -> Form:
        if not len(X):
            return Dense(np.empty((0, len(self.names))))
        frame = _prepare(X[list(self.columns)], self.spec, self.levels)
        try:
            if self.levels:
                return Sparse(
                    self.spec.get_model_matrix(frame, output="sparse").tocsr().astype(float)
                )
            return Dense(np.asarray(self.spec.get_model_matrix(frame, output="numpy"), dtype=float))
        except FormulaicError as error:
            raise ValueError(str(error)) from error


def formula_design(
    data: Dataset, formula: Formula, example: pd.DataFrame, max_levels: int
) -> Design:
    expressions = _expressions(formula.terms)
    columns = _columns(expressions, example.columns)
    response = Response(formula.response, State(), _columns([formula.response], example.columns))
    if _is_just_numbers(formula, example):
        return Design((Numbers(columns),), "1" in formula.terms, columns, response)
    learners = [each for each in formula.expressions if each.learnt_calls()]
    stand_in = _stand_in(example)
    maybe_factors = [
        each
        for each in expressions
        if each not in learners and _may_be_factor(each, example, stand_in)
    ]
    state, found = State(), {}
    if learners or maybe_factors or _needs_real_rows(formula.response, example):
        statistics = data.reduce(
            partial(
                gather_statistics,
                maybe_factors=maybe_factors,
                learners=learners,
                max_levels=max_levels,
                sample_size=np.inf if isinstance(data, MemoryDataset) else SAMPLE_ROWS,
            )
        )
        if statistics is None:
            raise ValueError("There are no rows to fit.")
        state, stand_in = transform_state(statistics, learners), statistics.example.frame
        found = {each: levels.in_order() for each, levels in statistics.levels.items()}

    stand_in = _widen(stand_in)
    for expression in formula.expressions:
        _refuse_unless_row_wise(expression, stand_in, state)
    if unlearnt := [each for each in learners if each.labels(stand_in, state)]:
        raise ValueError(
            f"{unlearnt[0].code!r} makes a factor from a learnt transform. Add it as a column."
        )
    spec = _model_spec(formula, stand_in, state, found)
    # `C(x, levels=...)` overrides what was found.
    levels = {
        each: pd.Index(spec.encoder_state[each.code][1]["categories"], dtype=object)
        for each in found
    }
    terms = tuple(_terms(spec, levels, stand_in[list(columns)]))
    return Design(terms, "1" in formula.terms, columns, response._replace(state=state))


def _is_just_numbers(formula: Formula, example: pd.DataFrame) -> bool:
    """Whether it only lists numeric columns, so that there is nothing to learn or to build."""
    factors = [term.factors for term in formula.terms if term != "1"]
    if not factors or max(map(len, factors)) > 1 or len(factors) + 1 != len(formula.expressions):
        return False
    kinds = {name: dtype.kind for name, dtype in example.dtypes.items()}
    return all(each.is_column and kinds[each.code] in "iuf" for each in formula.expressions)


def unfitted_spec(
    terms: formulaic.SimpleFormula, state: State, found: Mapping[Expression, Iterable[Any]]
) -> formulaic.ModelSpec:
    """It knows the levels and the transforms' state, but not yet which columns they make."""
    return formulaic.ModelSpec(
        formula=terms,
        na_action="ignore",
        transform_state=state,
        encoder_state={
            each.code: (ParsedFactor.Kind.CATEGORICAL, {"categories": list(levels)})
            for each, levels in found.items()
        },
    )


def _model_spec(
    formula: Formula, frame: pd.DataFrame, state: State, found: dict[Expression, list[Any]]
) -> formulaic.ModelSpec:
    spec = unfitted_spec(formula.terms, state, found)
    frame = _prepare(frame, spec, {each: pd.Index(found[each], dtype=object) for each in found})
    try:
        with np.errstate(all="ignore"):
            return spec.get_model_matrix(frame, output="sparse").model_spec
    except FormulaicError as error:
        raise ValueError(str(error)) from error


def _terms(
    spec: formulaic.ModelSpec, levels: dict[Expression, pd.Index], example: pd.DataFrame
) -> Iterable[Term]:
    def kind(term: ParsedTerm) -> str:
        used = _expressions([term])
        has_factor = any(each in levels for each in used)
        if len(term.factors) == 1 and used[0].is_plain:
            return "factor" if has_factor else "numbers"
        return "sparse" if has_factor else "dense"

    for label, group in groupby((term for term in spec.terms if term != "1"), kind):
        run = list(group)
        used = _expressions(run)
        columns = _columns(used, example.columns)
        if label == "numbers":
            yield Numbers(columns)
        elif label == "factor":
            for term, each in zip(run, used, strict=True):
                names = tuple(spec.column_names[spec.term_slices[term]])
                (column,) = each.columns(columns)
                yield Factor(column, levels[each], len(names) < len(levels[each]), names)
        else:
            factors = {each: levels[each] for each in used if each in levels}
            text = tuple(name for name in columns if holds_text(example[name]))
            yield Built(spec.subset(run, ordering="none"), columns, factors, text)


def _expressions(terms: Iterable[ParsedTerm]) -> list[Expression]:
    factors = (factor for term in terms for factor in term.factors)
    literal = ParsedFactor.EvalMethod.LITERAL
    return list({Expression.of(f): 0 for f in factors if f.eval_method is not literal})


def _columns(expressions: list[Expression], available: Any) -> tuple[str, ...]:
    return tuple({name: 0 for each in expressions for name in each.columns(available)})


def _widen(frame: pd.DataFrame) -> pd.DataFrame:
    """Types in which arithmetic does not wrap or lose digits, and that formulaic knows."""
    wider: dict[Hashable, Any] = {}
    for name, dtype in frame.dtypes.items():
        if dtype.kind in "iuf":
            wider[name] = np.float64 if dtype.kind == "f" or frame[name].hasnans else np.int64
        elif isinstance(dtype, pd.StringDtype | pd.ArrowDtype) and dtype.kind in "OU":
            wider[name] = object
    return frame.astype(
        {name: dtype for name, dtype in wider.items() if frame[name].dtype != dtype}
    )


def _prepare(
    frame: pd.DataFrame, spec: formulaic.ModelSpec, levels: dict[Expression, pd.Index]
) -> pd.DataFrame:
    """Check the factors, since formulaic would code an unseen level as the baseline."""
    frame, columns = _widen(frame).reset_index(drop=True), {}
    for each in _expressions(spec.formula):
        if each in levels:
            codes = codes_of(
                pd.Series(each.values(frame, spec.transform_state)), levels[each], each.code
            )
            if each.is_column:
                columns[each.code] = pd.Categorical.from_codes(codes, levels[each])
        elif each.is_column:
            columns[each.code] = column_values(frame[each.code], f"Column {each.code!r}") * 1.0
    return frame.assign(**columns)


def _stand_in(example: pd.DataFrame) -> pd.DataFrame:
    """Made-up numbers, on which numeric expressions can be tried without reading any data."""
    numbers = np.array([3, 1, 4, 2, 9, 5, 8, 6])
    return pd.DataFrame(
        {
            name: numbers.astype(dtype.kind + "8" if dtype.kind in "iuf" else float)
            for name, dtype in example.dtypes.items()
        }
    )


def _may_be_factor(expression: Expression, example: pd.DataFrame, stand_in: pd.DataFrame) -> bool:
    if expression.is_column:
        return is_categorical(example[expression.code])
    return _needs_real_rows(expression, example) or bool(expression.labels(stand_in, {}))


def _needs_real_rows(expression: Expression, example: pd.DataFrame) -> bool:
    columns = [] if expression.is_column else expression.columns(example.columns)
    return any(example[name].dtype.kind not in "iuf" for name in columns)


def _refuse_unless_row_wise(expression: Expression, frame: pd.DataFrame, state: State) -> None:
    if expression.is_column or len(frame) < 2:
        return

    def values(rows: pd.DataFrame) -> pd.DataFrame:
        result = expression.values(rows.reset_index(drop=True), state)
        return pd.DataFrame(result if isinstance(result, dict) else np.asarray(result))

    half = len(frame) // 2
    halves = pd.concat([values(frame[:half]), values(frame[half:])], ignore_index=True)
    try:
        pd.testing.assert_frame_equal(values(frame), halves, check_dtype=False, atol=0, rtol=1e-9)
    except AssertionError:
        raise ValueError(
            f"{expression.code!r} depends on other rows than its own, so it would differ from "
            "partition to partition and at prediction. Use center() or scale(), or add it to "
            "the data as a column."
        ) from None
