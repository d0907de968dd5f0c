"""The `lungreg` command. Each subcommand is made from its job's declaration."""

from __future__ import annotations

import gc
import glob
import os
import signal
import sys
from collections.abc import Iterable, Sequence

import click

from lungreg.cli.command import Command
from lungreg.cli.console import BAD_INPUT, FAILED_CHECKS, INTERRUPTED
from lungreg.errors import FailedChecksError, LungRegError
from lungreg.jobs import JOBS, job_class
from lungreg.version import VERSION

_ABOUT = "Register lung CT, and turn the motion into a ventilation map. For research: not a medical device."


def application(names: Iterable[str] = JOBS) -> click.Group:
    commands = [Command(name, kind) for name in names if (kind := job_class(name)).is_command]
    return click.version_option(VERSION, message="lungreg %(version)s")(click.Group("lungreg", commands, help=_ABOUT))


def run(arguments: Sequence[str]) -> int:
    """Run a command line in this process, and return its exit status."""
    arguments = [str(argument) for argument in arguments]
    group = application([name for name in arguments[:1] if name in JOBS] or JOBS)
    try:
        with group.make_context("lungreg", arguments) as context:
            group.invoke(context)
    except click.exceptions.Exit as end:
        return end.exit_code
    except SystemExit as end:
        return int(end.code or 0)
    except click.ClickException as error:
        error.show()
        return BAD_INPUT
    except KeyboardInterrupt:
        print("Interrupted. Nothing was left half written.", file=sys.stderr)
        return INTERRUPTED
    except LungRegError as error:
        print(f"Error: {error}", file=sys.stderr)
        return FAILED_CHECKS if isinstance(error, FailedChecksError) else BAD_INPUT
    except MemoryError:
        print("Error: There is not enough memory. Crop the scans to the chest, or give the job more.", file=sys.stderr)
        return BAD_INPUT
    return 0


def with_wildcards_expanded(arguments: Sequence[str]) -> list[str]:
    """Windows' shells leave this to the program. Only * and ? are wildcards, since no file name there holds them."""
    expanded = []
    for word in arguments:
        is_pattern = "*" in word or "?" in word
        expanded += (sorted(glob.glob(word.replace("[", "[[]"))) if is_pattern else []) or [word]  # noqa: PTH207
    return expanded


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin beside ours
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a job that a scheduler ends cleans up
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    gc.set_threshold(200_000)  # importing numba makes many objects and no garbage
    status = run(with_wildcards_expanded(sys.argv[1:]) if os.name == "nt" else sys.argv[1:])
    gc.freeze()
    sys.exit(status)
