"""`dqr infer`: standard errors for a saved model, from the data that it was fitted to."""

from argparse import Namespace

from dqr.cli.cluster import running
from dqr.cli.fit import method_of, save_and_print
from dqr.cli.inputs import open_table
from dqr.cli.messages import stage
from dqr.cli.predict import fitted_to_a_table
from dqr.cli.writing import check_output
from dqr.data.files import find_files
from dqr.inference import methods
from dqr.storage import load


def run(args: Namespace) -> None:
    saved, files = load(args.model), find_files(args.data)
    if not hasattr(model := getattr(saved, "best_estimator_", saved), "infer"):
        raise ValueError(f"{args.model} holds a {type(model).__name__}, which has no such errors.")
    fitted_to_a_table(saved, args.model)._check_one_fit()
    response = model._design.response
    if (response is None) == (args.response is None):
        raise ValueError("Pass --response if, and only if, the model was fitted without a formula.")
    method = method_of(args, getattr(args, "inference", None)) or "auto"
    methods.resolve(method, args.groups is not None, model._is_smooth)
    check_output(args.output, files)

    needs = model._needs(args.response, args.weights, args.groups, model._design)
    with running(args), open_table(files, args, needs) as frame:
        with stage("estimating the errors"):
            model.infer(frame, args.response, args.weights, args.groups, method)
        save_and_print(saved, args)
