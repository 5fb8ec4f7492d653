"""`dqr predict`: a saved model's predictions, streamed in the order of the rows."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import dask
import pandas as pd
from toolz import partition_all

from dqr.cli.cluster import running
from dqr.cli.inputs import open_table
from dqr.cli.messages import stage
from dqr.cli.writing import check_format, check_output, write_parts
from dqr.data.files import find_files
from dqr.data.levels import decoded
from dqr.data.needs import Needs
from dqr.data.outputs import LazyTask
from dqr.engine.progress import Progress
from dqr.engine.runners import current_runner
from dqr.estimators.by_group import ByGroup
from dqr.storage import load


def run(args: Namespace) -> None:
    (predict, labels, needs), files = _predictor(args), find_files(args.data)
    keep = list(dict.fromkeys(args.keep))
    if clash := set(keep) & set(labels):
        raise ValueError(f"--keep names {clash.pop()!r}, which is also a column of predictions.")
    check_format(args.output)
    check_output(args.output, [args.model, *files])
    with running(args), open_table(files, args, needs._replace(copied=tuple(keep))) as rows:
        output = rows.map_batches(partial(_side_by_side, predict, keep))
        with stage("predicting"):
            write_parts(_in_order(output.to_delayed()), args.output)


def fitted_to_a_table(saved: Any, path: str) -> Any:
    """The saved estimator, or a search's best."""
    model = getattr(saved, "best_estimator_", saved)
    if model._design.columns is None:
        raise ValueError(
            f"{path} was fitted to an array, so it has no column names to look for. Fit it to a "
            "data frame, or use it from Python."
        )
    return model


def _predictor(args: Namespace) -> tuple[Callable[[Any], Any], list[str], Needs]:
    """The function of a batch, the columns that it makes, and those that it reads."""
    saved = load(args.model)
    is_grouped = isinstance(saved, ByGroup)
    models = saved._examples if is_grouped else [fitted_to_a_table(saved, args.model)]
    for model in [*models, saved._inner] if is_grouped else models:
        model.set_params(missing=args.missing or model.missing)
    if is_grouped:
        return saved.predict, models[0]._labels, saved._needs_to_predict
    function, design = models[0]._predictor(), models[0]._design
    return LazyTask(function, list(design.columns)), function.labels, function.needs


def _side_by_side(predict: Callable[[Any], Any], keep: list[str], rows: pd.DataFrame) -> Any:
    return pd.concat([decoded(rows[keep]), predict(rows)], axis=1)


def _in_order(parts: list[Any]) -> Iterator[pd.DataFrame]:
    """A part for each thread at a time, so that memory does not grow with the data."""
    with closing(Progress()) as progress:
        progress.start_pass(1, len(parts))
        for batch in partition_all(current_runner().n_threads, parts):
            yield from dask.compute(*batch)
            progress.advance(len(batch))
