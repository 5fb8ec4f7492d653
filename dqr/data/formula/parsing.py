"""From a formula's text to its terms, refusing what would silently mean something else."""

import ast
import re
from collections.abc import Hashable
from typing import NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from dqr.data.formula import formulaic_internals, rowwise
from dqr.data.formula.evaluation import fills_missing
from dqr.data.formula.expressions import Expression, columns_read, expressions_of

_MARKUP = re.compile(r"\x1b\[[\d;]*m|[⧛⧚]")  # with which formulaic highlights an error


class Formula(NamedTuple):
    responses: tuple[Expression, ...]
    terms: list[Term]
    columns: tuple[str, ...]  # all that it reads, the response's included
    absorbed: tuple[Term, ...] = ()  # those after "|"

    @property
    def of_slopes(self) -> list[Expression]:
        """The expressions before any "|", the response's included."""
        return [*self.responses, *expressions_of(self.terms)]

    @property
    def expressions(self) -> list[Expression]:
        return [*self.of_slopes, *expressions_of(self.absorbed)]

    def absorbing(self, code: str) -> Formula | None:
        """With a factor moved after the "|", if it is a term of its own and in no other."""
        terms = [term for term in self.terms if code in [each.expr for each in term.factors]]
        if len(terms) != 1 or len(terms[0].factors) != 1:
            return None
        others = _with_intercept([term for term in self.terms if term not in terms])
        return self._replace(terms=others, absorbed=(*self.absorbed, *terms))

    @property
    def required(self) -> tuple[str, ...]:
        """The columns in which a missing value is sure to leave the row incomplete."""
        own = self.responses if len(self.responses) > 1 else ()  # each drops its own rows
        strict = (each for each in self.expressions if not (each in own or fills_missing(each)))
        return columns_read(strict, self.columns)

    @classmethod
    def parse(
        cls, text: str, features: list[Hashable], available: list[Hashable], intercept: bool
    ) -> Formula:
        """A dot stands for the `features`, but any available column can be named."""
        dot = list(map(str, features))
        try:
            check_formula(text)
            parsed = formulaic_internals.parse_formula(text, dot)
        except (FormulaicError, SyntaxError) as error:
            reason = " ".join(_MARKUP.sub("", str(error)).partition("\n\n")[0].split())
            hint = " For a power write I(), as in I(x**0.5)." if "`**`" in reason else ""
            if isinstance(error, SyntaxError) and ")." in text:
                hint = " Put a chain of methods inside I(), as in I(x.fillna(0).clip(0))."
            raise ValueError(f"Cannot read the formula {text!r}: {reason}{hint}") from None
        lhs, rhs = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
        if isinstance(lhs, tuple) or (isinstance(rhs, tuple) and len(rhs) > 2):
            raise ValueError(
                "A formula takes one '|', before the absorbed factors, as in 'y ~ x | a + b'. "
                "dqr has no instrumental variables."
            )
        rhs, absorbed = rhs if isinstance(rhs, tuple) else (rhs, ())
        if absorbed != () and not (absorbed := tuple(term for term in absorbed if term != "1")):
            raise ValueError(f"The formula {text!r} names no factor after its '|'.")
        if lhs is None or rhs is None or {len(term.factors) for term in lhs} != {1}:
            raise ValueError(f"The formula needs a response, as in 'y ~ x', but is {text!r}.")
        if re.search(r"[*^:]", text):
            _refuse_lost_powers(text, dot)

        terms = [term for term in rhs if intercept or term != "1"]
        responses, names = tuple(Expression.of(term.factors[0]) for term in lhs), set(available)
        if absorbed:
            terms = _with_intercept([term for term in terms if term not in absorbed])
            _refuse_learning(expressions_of(absorbed))
        expressions = [*responses, *expressions_of([*terms, *absorbed])]
        columns = columns_read(expressions, names)
        for expression in expressions:
            expression.check_row_wise(names)
            _refuse_false_friends(expression, names)
        return cls(responses, terms, columns, absorbed)


def check_formula(text: str) -> None:
    """Check that the text names only listed operations, since parsing evaluates parts of it."""
    if "as.factor(" in text:  # which Python cannot parse
        raise ValueError("In a formula, write R's as.factor() as C().")
    for code in formulaic_internals.python_tokens(text):
        Expression(code, is_column=False).check_listed()


def _with_intercept(terms: list[Term]) -> list[Term]:
    """Absorbed effects span the intercept, so other factors are coded as if there were one."""
    return terms if "1" in terms else [Term([Factor("1", eval_method="literal")]), *terms]


def _refuse_learning(absorbed: list[Expression]) -> None:
    for expression in absorbed:
        if expression.learnt_calls:
            raise ValueError(f"{expression.code!r} is no factor, so it cannot stand after the '|'.")


def _refuse_lost_powers(text: str, dot: list[str]) -> None:
    """Between terms, these operators make interactions, and that of x with itself is x."""
    for symbol, left, right, left_is_sum, (base, exponent) in formulaic_internals.operations(
        text, dot
    ):
        if symbol in ("**", "^") and not left_is_sum and exponent != "1":
            meant = f"I({base}**{exponent})"
        elif symbol in ("*", ":") and len(left) == 1 and left == right:
            meant = f"I({left[0]}**2)"
        else:
            continue
        raise ValueError(
            f"In a formula, {base}{symbol}{exponent} is the interaction of a term with itself, "
            f"which is just that term. For a power, write {meant}."
        )


def _refuse_false_friends(expression: Expression, columns: set[Hashable]) -> None:
    """Python that runs, but does not do what it seems to."""
    if not expression.columns(columns):
        raise ValueError(f"The formula's {expression.code!r} reads no column.")
    for node in ast.walk(expression.tree):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
            meant = re.sub(r" \^ ", "**", expression.code)
            raise ValueError(
                f"In {expression.code!r}, ^ is Python's exclusive or. For a power, write {meant}. "
                "For exclusive or, write !=."
            )
        name = rowwise.name_of(node) if isinstance(node, ast.Call) else ""
        if name in ("log", "np.log") and len(getattr(node, "args", ())) > 1:
            raise ValueError("log() takes no base. Use log2(), log10(), or I(log(x) / log(5)).")
        if name == "exp10":
            raise ValueError("formulaic's exp10(x) is x**10. Write I(10**x) or I(x**10).")
