"""From columns of text to numbers and times. A type is chosen only if every row has it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from dqr.data.csv.options import Csv
from dqr.data.csv.text import literal, quoted
from dqr.data.levels import looks_like_number
from dqr.data.roles import Role

_ENTRIES_PER_PARTITION = 2**21
_SAMPLE = 1000
_DATE = re.compile(
    r"""(\d{1,4} ([/.-]) \d\d? \2 \d{1,4}  # 3/1/2024
    | \d\d? [ -] [A-Za-z]{3,9} [ -] \d{2,4}  # 3 Jan 2024
    | [A-Za-z]{3,9} [ ] \d\d?, [ ] \d{4}  # Jan 3, 2024
    ) ([ T].*)?""",
    re.VERBOSE,
)


class Spelling(NamedTuple):
    """How a file writes what CSV leaves open."""

    decimal: str | None  # None is a point, unless the file gives reason to doubt that
    thousands: str
    date_format: str | None
    missing_marks: list[str]

    @classmethod
    def of(cls, options: Csv) -> Self:
        if options.thousands == options.decimal:
            raise ValueError(f"--thousands and --decimal are both {options.decimal!r}.")
        thousands = options.thousands.replace("\N{NO-BREAK SPACE}", " ")  # as in the cells
        decimal = options.decimal or {".": ",", ",": "."}.get(thousands)
        marks = [options.na] if isinstance(options.na, str) else list(options.na or ["NA"])
        return cls(decimal, thousands, options.date_format, marks)


def write_typed(text: Any, roles: Mapping[str, Role], spelling: Spelling, path: Path) -> None:
    columns = (
        f"{_typed(text, name, role, spelling)} AS {quoted(name)}" for name, role in roles.items()
    )
    n_rows = max(_ENTRIES_PER_PARTITION // len(roles), 2**13)
    text.project(", ".join(columns)).write_parquet(str(path), row_group_size=n_rows)


def _typed(text: Any, name: str, role: Role, spelling: Spelling) -> str:
    """The SQL that converts a column."""
    if role is Role.VERBATIM:
        return quoted(name)
    marks = ", ".join(map(literal, spelling.missing_marks))
    cell = f"(CASE WHEN {quoted(name)} NOT IN ({marks}) THEN {quoted(name)} END)"
    if role is Role.TEXT:
        return cell

    misfits = {}
    for kind, conversion in _conversions(cell, role, spelling).items():
        if not (found := _cells(text, cell, f"{conversion} IS NULL")):
            return conversion
        misfits[kind] = found[0]
    if role is Role.VALUE:
        _refuse_ambiguous(name, _cells(text, cell, "true", _SAMPLE), misfits)
    return cell


def _cells(text: Any, cell: str, condition: str, limit: int = 1) -> list[str]:
    found = text.filter(f"{cell} IS NOT NULL AND {condition}").project(cell).limit(limit)
    return [value for (value,) in found.fetchall()]


def _conversions(cell: str, role: Role, spelling: Spelling) -> dict[str, str]:
    """From the narrowest type on. Each gives NULL for a value that is not of its type."""
    number = f"replace({cell}, '\N{MINUS SIGN}', '-')"
    if mark := spelling.thousands:  # only between groups of three digits, or India's of two
        grouped = literal(rf"[-+]?[1-9]\d{{0,2}}(\Q{mark}\E\d{{2,3}})*\Q{mark}\E\d{{3}}([.,]\d*)?")
        joined = f"replace({number}, {literal(mark)}, '')"
        number = f"if(regexp_full_match({number}, {grouped}), {joined}, {number})"
    if spelling.decimal == ",":
        number = f"translate({number}, ',.', '.,')"
    # The patterns are there because casts alone take 2.5 for an integer and 1_2 for 12.
    integer, real = r"[-+]?\d+(\.0+)?", r"[^_]+"
    if role is Role.LABEL:  # with no spare zeros, and no more digits than a float holds
        integer, real = r"(0|-?[1-9]\d*)(\.0+)?", r"-?(0|[1-9]\d{0,14})(\.0|\.\d*[1-9])?"
    time = _cast(cell, r"\d{4}-\d\d-\d\d.*", "TIMESTAMPTZ")
    if spelling.date_format:
        time = f"try_strptime({cell}, {literal(spelling.date_format)})"
    return {
        "integer": _cast(number, integer, "BIGINT"),
        "number": _cast(number, real, "DOUBLE"),
        "flag": _cast(cell, "(?i)true|false", "BOOLEAN"),
        "time": f"{time}::TIMESTAMP",
    }


def _cast(cell: str, pattern: str, kind: str) -> str:
    return f"(CASE WHEN regexp_full_match({cell}, '{pattern}') THEN try_cast({cell} AS {kind}) END)"


def check_points(text: Any, roles: Mapping[str, Role], spelling: Spelling, delimiter: str) -> None:
    """In one file, 1.234 may be over a thousand unless some number shows a decimal point."""
    grouped = r"-?[1-9]\d{0,2}\.\d{3}"

    def first(name: str, pattern: str, unless: str = "") -> list[str]:
        is_like = f"{quoted(name)} SIMILAR TO"
        return _cells(text, quoted(name), f"{is_like} '{pattern}' AND NOT {is_like} '{unless}'")

    is_stated = spelling.decimal or spelling.thousands
    names = [name for name in roles if roles[name] is Role.VALUE and not is_stated]
    doubted = [name for name in names if not first(name, r"[-+]?\d*\.\d+([eE].*)?", grouped)]
    # Commas between fields, or another column, settle it for a column with no whole numbers.
    is_likely_decimal = delimiter == "," or doubted != names
    for name in doubted:
        if (found := first(name, grouped)) and (not is_likely_decimal or first(name, r"-?\d{1,3}")):
            raise ValueError(
                f"Column {name!r} has {found[0]!r}, whose point may be a decimal point or a "
                "separator of thousands. Pass --decimal . or --thousands . to say which."
            )


def _refuse_ambiguous(name: str, sample: list[str], misfits: dict[str, str]) -> None:
    """Text that is mostly dates or numbers was hardly meant as a factor."""
    if 2 * sum(bool(_DATE.fullmatch(value)) for value in sample) > len(sample):
        kind, odd = "dates", misfits["time"]
        remedy = "Give their form, as in --date-format %d/%m/%Y, %m/%d/%Y or '%d %b %Y'."
    elif 2 * sum(map(looks_like_number, sample)) > len(sample):
        kind, odd = "numbers", misfits["number"]
        remedy = "Say how they are written: --decimal , for decimal commas, and --thousands."
        if not re.fullmatch(r"[-+]?[\d\s.,']+", odd):
            remedy = "Write plain numbers, with no units and any minus in front."
    else:
        return
    if odd.startswith("#") or not re.search(r"\d", odd):  # as a spreadsheet's #DIV/0!
        remedy = f"If that marks a missing value, pass --na {odd!r}."
    term = name if name.isidentifier() else f"`{name}`"
    raise ValueError(
        f"Column {name!r} looks like {kind}, but {odd!r} cannot be read as one. {remedy} If the "
        f"values are labels, write C({term}) in the formula."
    )
