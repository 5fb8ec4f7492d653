"""The `dqr` command. Nothing heavy is imported until the arguments have been read."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from dqr.cli.arguments import make_parser
from dqr.cli.messages import describe, say


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    # A batch system ends a job with SIGTERM, and temporary files must go then too.
    on_terminate = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda warning, *_, **__: say(f"warning: {describe(warning)}")
            import_module(f"dqr.cli.{args.command}").run(args)
            sys.stdout.flush()
    except KeyboardInterrupt:
        say("interrupted")
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as from `| head`; Python would report it again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if args.traceback:
            raise
        say(f"error: {describe(error)}")
        return 1
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
    return 0
