"""`dqr fit`: from files and a formula to a summary and a saved model."""

from argparse import Namespace
from importlib import import_module
from inspect import signature
from typing import Any

from dqr.cli.arguments import MODELS, PARAMETER
from dqr.cli.cluster import running
from dqr.cli.inputs import open_table
from dqr.cli.messages import stage
from dqr.cli.writing import check_output, print_summary
from dqr.data.files import find_files
from dqr.inference.methods import Bootstrap


def run(args: Namespace) -> None:
    model, files = _estimator(args), find_files(args.data)
    model._check_all(clustered=args.groups is not None)
    check_output(args.output, files)
    needs = getattr(model, "estimator", model)._needs(None, args.weights, args.groups, None)
    with running(args), open_table(files, args, needs.naming(labels=args.by)) as frame:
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
