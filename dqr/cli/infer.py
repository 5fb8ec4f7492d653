"""`dqr infer`: standard errors for a saved model, from the data that it was fitted to."""

from argparse import Namespace

from dqr.cli.cluster import running
from dqr.cli.csv_types import Spelling
from dqr.cli.fit import method_of, named_roles, save_and_print
from dqr.cli.inputs import open_table
from dqr.cli.messages import stage
from dqr.cli.predict import fitted_to_a_table
from dqr.cli.roles import Role, design_roles, limit_roles, response_roles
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

    roles = named_roles(args) | limit_roles(getattr(model, "censored_at", None))
    roles |= response_roles(response) if response else {args.response: Role.VALUE}
    roles |= design_roles(model._design, Spelling.of(args).missing_marks)
    with running(args), open_table(files, args, " ".join(roles)) as table:
        frame = table.read(roles)
        with stage("estimating the errors"):
            model.infer(frame, args.response, args.weights, args.groups, method)
        save_and_print(saved, args)
