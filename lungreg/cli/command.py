"""A job's declaration as a Click command."""

from __future__ import annotations

import inspect
import tomllib
from collections import Counter
from dataclasses import MISSING
from pathlib import Path
from typing import Any, override

import click

from lungreg.cli.console import conclude, progress_bar
from lungreg.errors import InputError, LungRegError
from lungreg.jobs.batch import BatchJob
from lungreg.jobs.declaration import Job, Registering
from lungreg.jobs.option import Option, Takes

_CHANGES = Option(
    "", "Change one of the settings.", count="many", metavar="NAME=VALUE", flags=("--set",), name="changes", default=()
)
_QUIET = Option("", "Print only errors and failed checks.", bool, flags=("--quiet", "-q"), name="quiet", default=False)


class Command(click.Command):
    def __init__(self, name: str, kind: type[Job[Any]]) -> None:
        self._kind = kind
        self._declared = {option.name: option for option in kind.options() if option.on_command != "absent"}
        options = [*self._declared.values(), *[_CHANGES] * issubclass(kind, Registering), _QUIET]
        super().__init__(name, callback=self._start, params=list(map(_parameter, options)), help=inspect.getdoc(kind))

    @override
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuses an option that takes one value and is given twice, of which the parser would keep the last."""
        for parameter, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not parameter.multiple and not getattr(parameter, "is_flag", False):
                raise InputError(f"{parameter.opts[0]} was given {count} times, but can be given only once.")
        return super().parse_args(ctx, args)

    @override
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        arguments = [option for option in self._declared.values() if option.on_command == "argument"]
        if arguments:
            with formatter.section("Arguments"):
                formatter.write_dl([(option.metavar or option.name.upper(), option.help) for option in arguments])
        super().format_options(ctx, formatter)

    def _start(self, quiet: bool | None, changes: tuple[str, ...] = (), **values: object) -> None:
        given = {name: value for name, value in values.items() if value not in (None, ())}
        try:
            _run(self._kind.of(**given | ({"changes": dict(map(_change, changes))} if changes else {})), bool(quiet))
        except LungRegError as error:
            if error.option in self._declared:
                error.args = (f"{error} (See {self._declared[error.option].flag}.)",)
            raise


def _run(job: Job[Any], quiet: bool) -> None:
    if isinstance(job, BatchJob):
        from lungreg.cli.batch import run_batch

        run_batch(job, quiet)
        return
    with progress_bar(quiet) as progress:
        answer = job.run(progress)
    conclude(job.outcome(answer), quiet)


def _parameter(option: Option) -> click.Parameter:
    """It is None unless it is given, so that the job's own default applies."""
    is_path, is_many = isinstance(option.takes, Takes), option.count == "many"
    kind = click.Path(readable=False, path_type=Path) if is_path else option.takes
    required = option.default is MISSING or option.on_command == "required"
    if option.on_command == "argument":
        name = (option.metavar or option.name.upper()) + "..." * is_many
        metavar = name if required else f"[{name}]"
        return click.Argument([option.name], required, type=kind, nargs=-1 if is_many else 1, metavar=metavar)
    text = option.help + f" One of: {', '.join(option.choices)}." * bool(option.choices and option.metavar)
    text += " May be repeated." * is_many + f"  [default: {option.usual}]" * bool(option.usual)
    if option.takes is bool:
        flags = option.flags or [option.flag + f"/--no-{option.flag[2:]}" * (option.default is not False)]
        return click.Option([*flags, option.name], is_flag=True, default=None, help=text)
    is_pair = option.count == "two"
    return click.Option(
        [*(option.flags or [option.flag]), option.name],
        type=kind,
        required=required,
        multiple=is_many,
        nargs=2 if is_pair else 1,
        metavar=option.metavar or ("A B" if is_pair else "|".join(option.choices) or ("FILE" if is_path else None)),
        help=text,
    )


def _change(text: str) -> tuple[str, object]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or name in ("method", "preset"):
        raise InputError(f"--set needs a setting's NAME=VALUE, such as alpha=0.5, not {text!r}.")
    try:
        return name.replace("-", "_"), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return name.replace("-", "_"), value  # a word without quotes
