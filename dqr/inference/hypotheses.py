"""Linear combinations of the coefficients, read from text that names terms as a formula does."""

import re
from collections.abc import Sequence

from dqr.data.designs import spellings_of_term
from dqr.exceptions import listed
from dqr.typing import Floats, Mask

_SPACES = r"[\s`]*"


def parse(parts: Sequence[str], names: list[str], skipped: Mask) -> tuple[Floats, Floats]:
    """The matrix R and the values v of R b = v. A bare sum means that it is zero.

    A whole term, such as a factor, stands for each of its columns but the `skipped` ones.
    """
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    columns: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        for term in () if skipped[j] else spellings_of_term(name):
            columns.setdefault(term, []).append(j)
    columns |= {name: [j] for j, name in enumerate(names)}
    known, text = list(columns), ", ".join(parts)
    marked = [
        f"_{known.index(part)}" if part in columns else _with_marks(part, known) for part in parts
    ]

    def written_out(constraint: str) -> str:
        if alone := re.fullmatch(r"\s*_(\d+)\s*(=[^_]*)?", constraint):
            return ", ".join(f"_{j}{alone[2] or ''}" for j in columns[known[int(alone[1])]])
        return re.sub(r"\b_(\d+)\b", lambda mark: single(known[int(mark[1])]), constraint)

    def single(term: str) -> str:
        if len(columns[term]) > 1:
            raise ValueError(
                f"{term!r} has {len(columns[term])} columns, so it cannot be part of a sum. Name "
                f"one of them, such as {names[columns[term][0]]!r}."
            )
        return f"_{columns[term][0]}"

    constraints = ", ".join(map(written_out, ",".join(marked).split(",")))
    constraints = re.sub(r"=([^,]*)", r"=(\1)", constraints)  # formulaic cannot read "a = -1"
    try:
        parsed = LinearConstraints.from_spec(constraints, [f"_{j}" for j in range(len(names))])
    except FormulaicError, KeyError, RuntimeError:
        raise ValueError(
            f"Cannot read {text!r} as sums of terms and numbers. The terms are {listed(names, 30)}."
        ) from None
    return parsed.constraint_matrix.astype(float), parsed.constraint_values.astype(float)


def _with_marks(text: str, known: list[str]) -> str:
    """With each known name as _0, _1 and so on. Spaces and the kind of quotes do not matter."""
    bare = _bare(text)
    found = sorted(
        (i for i, name in enumerate(known) if _bare(name) in bare), key=lambda i: -len(known[i])
    )
    patterns = []
    for i in found:
        letters = ("['\"]" if letter == "'" else re.escape(letter) for letter in _bare(known[i]))
        patterns.append(rf"(?P<_{i}>`?{_SPACES.join(letters)}`?)")
    whole = rf"(?<![\w.:])(?:{'|'.join(patterns)})(?![\w.:\[(])"
    return re.sub(whole, lambda match: str(match.lastgroup), text) if found else text


def _bare(text: str) -> str:
    return re.sub(r"[\s`]", "", text).replace('"', "'")
