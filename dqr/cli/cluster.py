"""Where a command runs: this machine's threads, or a Dask cluster that is already up."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dask

from dqr.cli.messages import stage


@contextmanager
def running(args: Namespace) -> Iterator[None]:
    with dask.config.set({"dqr.progress": False} if args.quiet else {}):
        if args.scheduler or args.scheduler_file:
            with _connected(args.scheduler, args.scheduler_file, args.workers, args.wait):
                yield
        elif args.workers:
            raise ValueError("--workers needs a cluster: pass --scheduler or --scheduler-file.")
        else:
            yield


@contextmanager
def _connected(
    address: str | None, file: Path | None, n_workers: int, wait: float
) -> Iterator[None]:
    from distributed import Client

    if file is not None:
        file.stat()  # Dask would wait for ever for a misspelt name
    with stage("connecting to the cluster"):
        client = Client(address, scheduler_file=file)
    with client:
        if n_workers:
            with stage(f"waiting for {n_workers} workers"):
                try:
                    client.wait_for_workers(n_workers, timeout=wait)
                except TimeoutError:
                    raise TimeoutError(
                        f"Only {len(client.nthreads())} of {n_workers} workers joined in {wait:g} "
                        "seconds. Check their logs, or raise --wait."
                    ) from None
        yield
