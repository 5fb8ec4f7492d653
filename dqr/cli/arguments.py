"""The command's options. The estimators check the values, so their choices are only named here."""

import re
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

MODELS = {
    "quantile": "QuantileRegression",
    "penalized": "PenalizedQuantileRegression",
    "robust": "RobustRegression",
    "kernel": "KernelQuantileRegression",
}
# Arguments with this prefix go to the estimator's constructor.
PARAMETER = "parameter."

_DATA = "Parquet or CSV: a file, a folder, a quoted glob or a URL"
_METHODS = "auto, sandwich, nid, iid or bootstrap"


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def auto_or_numbers(text: str) -> str | float | list[float]:
    return text if text == "auto" else numbers(text) if "," in text else float(text)


def auto_or_integer(text: str) -> str | int:
    return text if text == "auto" else int(text)


def signs(text: str) -> dict[str, int]:
    return {name: int(sign) for name, sign in (part.rsplit("=", 1) for part in text.split(","))}


def limits(text: str) -> tuple[object, object]:
    def limit(part: str) -> object:
        return float(part) if re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", part) else part or None

    lower, upper = text.split(",")
    return limit(lower), limit(upper)


_PARAMETERS: list[tuple[str, str, Callable[[str], object], str]] = [
    ("--penalty", "NAME", str, "penalized: l1, l2, elasticnet, scad, mcp, group_lasso, ..."),
    ("--alpha", "X", auto_or_numbers, "penalized, kernel: the penalty's strength, or auto"),
    ("--l1-ratio", "X", float, "penalized: the elastic net's share of l1"),
    ("--smoothing", "X", auto_or_numbers, "quantile, penalized: a bandwidth, or auto"),
    ("--loss", "NAME", str, "robust: logcosh, huber, cauchy, rank or squared"),
    ("--scale", "X", auto_or_numbers, "robust: the scale of the residuals, or auto"),
    ("--length-scale", "X", auto_or_numbers, "kernel: one, one for each column, or auto"),
    ("--error-ratio", "X", auto_or_numbers, "kernel: the weight of errors in the inputs"),
    ("--x-error-std", "X", auto_or_numbers, "kernel: the known error of the inputs"),
    ("--n-landmarks", "N", auto_or_integer, "kernel: how many, or auto"),
    ("--inference", "NAME", str, f"standard errors: {_METHODS}"),
    ("--weight-type", "NAME", str, "quantile, robust: sampling (default), or frequency for counts"),
    ("--dither", "X", auto_or_numbers, "quantile, robust: the step of a rounded y, or auto"),
    ("--constraints", "TEXT", str, "quantile, penalized: such as 'a >= 0, a + b = 1'"),
    ("--monotonic-cst", "COLUMN=SIGN,...", signs, "quantile, penalized: such as age=1,price=-1"),
    ("--censored-at", "LOWER,UPPER", limits, "quantile: numbers or columns, as in ',1000'"),
    ("--missing", "HOW", str, "raise (default), or drop incomplete rows"),
    ("--device", "NAME", str, "auto (default), cpu or cuda"),
    ("--solver", "NAME", str, "auto (default), or a solver by name"),
    ("--tol", "X", float, "the relative gap that counts as converged"),
    ("--max-iter", "N", int, "the most iterations"),
]


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"dqr: error: {message} (see {self.prog} --help)\n")


def make_parser() -> ArgumentParser:
    parser = _Parser(prog="dqr", description="Quantile regression on files of any size.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose, add_own in [
        ("fit", "fit a model and print its summary", _add_fit),
        ("infer", "add standard errors to a saved model and print its summary", _add_infer),
        ("predict", "write a saved model's predictions", _add_predict),
    ]:
        # An abbreviation in a batch script would break when a release adds an option.
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        add_own(command)
        _add_csv(command)
        _add_running(command)
    return parser


def _add_fit(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=_DATA)
    add("formula", metavar="FORMULA", help="such as 'y ~ x + C(month)'")
    add("-o", "--output", metavar="MODEL", help="save the model in this file")
    _add_format(parser)

    add = parser.add_argument_group("the model", argument_default=SUPPRESS).add_argument
    add("--model", choices=MODELS, default="quantile", help="default: quantile")
    add(
        *("-q", "--quantile"),
        dest=f"{PARAMETER}quantile",
        type=numbers,
        action="extend",
        metavar="Q[,Q...]",
        help="such as 0.9, or 0.1,0.5,0.9 (default: 0.5)",
    )
    for flag, metavar, kind, purpose in _PARAMETERS:
        add(
            flag,
            dest=PARAMETER + flag[2:].replace("-", "_"),
            metavar=metavar,
            type=kind,
            help=purpose,
        )
    add(
        "--by",
        action="append",
        default=None,
        metavar="COLUMN",
        help="fit each group that these columns make",
    )
    for flag, purpose in [
        ("positive", "quantile, penalized: keep every slope at 0 or above"),
        ("non-crossing", "quantile: fit the quantiles jointly, so that none crosses another"),
    ]:
        add(f"--{flag}", dest=PARAMETER + flag.replace("-", "_"), action="store_true", help=purpose)
    add("--seed", dest=f"{PARAMETER}random_state", type=int, metavar="N", help="default: 0")
    _add_errors(add)


def _add_infer(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a file that dqr fit -o wrote")
    add("data", metavar="DATA", help="what the model was fitted to")
    add("-o", "--output", metavar="MODEL", help="save the model with its errors")
    add("--response", metavar="COLUMN", help="y, if the model has no formula")
    _add_format(parser)
    add = parser.add_argument_group("the errors", argument_default=SUPPRESS).add_argument
    add("--inference", metavar="NAME", help=f"{_METHODS} (default: auto)")
    _add_errors(add)


def _add_format(parser: ArgumentParser) -> None:
    styles = ["text", "json", "csv"]
    parser.add_argument("--format", choices=styles, default="text", help="of the summary")


def _add_errors(add: Callable[..., object]) -> None:
    add("--replicates", type=int, metavar="N", help="of the bootstrap (default: 200)")
    add("--bootstrap", metavar="NAME", help="weighted (default), pairs, score, blb or block")
    add("--block-size", type=auto_or_integer, metavar="N", help="rows in a block (default: auto)")
    add("--weights", default=None, metavar="COLUMN", help="the rows' weights")
    add(
        "--groups",
        action="append",
        default=None,
        metavar="COLUMN",
        help="labels of clusters of dependent rows; give it twice for two-way clusters",
    )


def _add_predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a file that dqr fit -o wrote")
    add("data", metavar="DATA", help=_DATA)
    add("-o", "--output", metavar="OUT", help=".csv or .parquet (default: CSV on stdout)")
    add(
        "--keep",
        type=lambda text: text.split(","),
        action="extend",
        default=[],
        metavar="COLUMN[,COLUMN...]",
        help="copy these columns to the output",
    )
    add(
        "--missing",
        choices=["raise", "drop"],
        help="drop leaves the predictions of incomplete or unseen rows empty (default: as fitted)",
    )


def _add_csv(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("CSV input").add_argument
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' (default) or ','")
    add("--thousands", default="", metavar="MARK", help="the separator of thousands, if any")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y (default: ISO 8601)")
    add("--na", action="append", metavar="TEXT", help="marks a missing value (default: NA)")
    add("--delimiter", metavar="MARK", help="default: detected")
    add("--skip", type=int, metavar="N", help="lines above the header (default: detected)")


def _add_running(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("where it runs (default: this machine's threads)")
    add = group.add_mutually_exclusive_group().add_argument
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster")
    add("--scheduler-file", type=Path, metavar="FILE", help="that a Dask scheduler wrote")
    add = group.add_argument
    add("--workers", type=int, default=0, metavar="N", help="wait for this many before starting")
    add("--wait", type=float, default=600, metavar="SECONDS", help="for them (default: 600)")
    add(
        "--scratch",
        type=Path,
        metavar="FOLDER",
        help="for a temporary copy of CSV input, which workers must see (default: the system's "
        "temporary folder, or with a cluster the current one)",
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.add_argument("--traceback", action="store_true", help="show where an error arose")
