"""DATA as a lazy table. The copy of a CSV lasts as long as the command."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path

from dqr.cli.messages import say, stage
from dqr.data.csv.options import Csv
from dqr.data.csv.parsing import parse
from dqr.data.files import is_parquet, is_remote
from dqr.data.needs import Needs
from dqr.data.parquet import ParquetTable
from dqr.data.roles import roles_of
from dqr.data.scratch import Scratch, check_workers_see
from dqr.engine.runners import current_client


@contextmanager
def open_table(files: list[str], args: Namespace, needs: Needs) -> Iterator[ParquetTable]:
    if is_parquet(files[0]):
        if not is_remote(files[0]):
            check_workers_see(files[0], "Put the data on a file system that they share.")
        table = ParquetTable.of(files)
        yield table[roles_of(needs, table)]
        return
    options = Csv(args.data, **{each.name: getattr(args, each.name) for each in fields(Csv)[1:]})
    # Each node has a temporary folder of its own, while a job's folder is usually shared.
    parent = args.scratch or (Path.cwd() if current_client() else None)
    with closing(Scratch(parent, "Pass --scratch with a folder that they share.")) as scratch:
        with stage("reading the CSV"):
            table = parse(files, options, needs, scratch, lambda note: say(f"note: {note}"))
        yield table
