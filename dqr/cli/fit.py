"""`dqr fit`: from files and a formula to a summary and a saved model."""

from argparse import Namespace
from importlib import import_module
from inspect import signature
from typing import Any

from dqr.cli.arguments import MODELS, PARAMETER
from dqr.cli.cluster import running
from dqr.cli.inputs import Table, open_table
from dqr.cli.messages import stage
from dqr.cli.roles import Role, formula_roles, limit_roles
from dqr.cli.writing import check_output, print_summary
from dqr.data.files import find_files
from dqr.data.formula.expressions import UnknownColumnError
from dqr.data.formula.parsing import Formula
from dqr.inference.methods import Bootstrap


def run(args: Namespace) -> None:
    model, files = _estimator(args), find_files(args.data)
    model._check_all(clustered=args.groups is not None)
    check_output(args.output, files)
    with running(args), open_table(files, args, args.formula) as table:
        frame = table.read(_roles(table, args))
        with stage("fitting"):
            model.fit(frame, sample_weight=args.weights, groups=args.groups)
        save_and_print(model, args)


def save_and_print(model: Any, args: Namespace) -> None:
    try:
        if args.output:
            model.save(args.output)
    finally:  # a disk that has filled up meanwhile need not cost the estimates too
        print_summary(model.summary(), args.format)


def method_of(args: Namespace, inference: str | None) -> Bootstrap | str | None:
    """The value of --inference, with the bootstrap's options if there are any."""
    names = {"replicates": "n_replicates", "bootstrap": "method", "block_size": "block_size"}
    if not (options := {names[flag]: getattr(args, flag) for flag in names if flag in args}):
        return inference
    if inference not in (None, "bootstrap"):
        raise ValueError(
            "--replicates, --bootstrap and --block-size apply only to --inference bootstrap."
        )
    if "block_size" in options:
        options.setdefault("method", "block")
    return Bootstrap(**options)


def named_roles(args: Namespace) -> dict[str, Role]:
    """Of the columns of weights and groups."""
    weights = {args.weights: Role.VALUE} if args.weights else {}
    return weights | dict.fromkeys(args.groups or (), Role.LABEL)


def _estimator(args: Namespace) -> Any:
    options = {
        name.removeprefix(PARAMETER): value
        for name, value in vars(args).items()
        if name.startswith(PARAMETER)
    }
    if len(options.get("quantile", ())) == 1:
        (options["quantile"],) = options["quantile"]
    if method := method_of(args, options.get("inference")):
        options["inference"] = method

    cls = getattr(import_module("dqr"), MODELS[args.model])
    for name in options:
        if name not in signature(cls).parameters:
            raise ValueError(f"--{name.replace('_', '-')} does not apply to --model {args.model}.")
    model = cls(formula=args.formula, **options)
    return import_module("dqr").ByGroup(model, args.by) if args.by else model


def _roles(table: Table, args: Namespace) -> dict[str, Role]:
    named = named_roles(args) | dict.fromkeys(args.by or (), Role.LABEL)
    named |= limit_roles(vars(args).get(f"{PARAMETER}censored_at"))
    features = [name for name in table.columns if name not in named]
    try:
        formula = Formula.parse(args.formula, list(features), list(table.columns), intercept=True)
    except UnknownColumnError as error:
        raise table.lacks(str(error)) from None
    roles = named | formula_roles(formula)
    # In the file's order, which is that of the terms that a dot stands for.
    return {name: roles[name] for name in table.columns if name in roles} | roles
