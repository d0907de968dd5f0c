"""A job's declaration as a Typer command."""

from __future__ import annotations

import inspect
import tomllib
from collections import Counter
from collections.abc import Callable
from dataclasses import MISSING
from pathlib import Path
from typing import Annotated, Any, override

import typer
from typer.core import TyperCommand

from lungreg.cli.console import conclude, progress_bar
from lungreg.errors import InputError, LungRegError
from lungreg.jobs.batch import BatchJob
from lungreg.jobs.declaration import Job, Registering
from lungreg.jobs.option import Option, Takes

_CHANGES = Option(
    "", "Change one of the settings.", count="many", metavar="NAME=VALUE", flags=("--set",), name="changes", default=()
)
_QUIET = Option("", "Print only errors and failed checks.", bool, flags=("--quiet", "-q"), name="quiet", default=False)


class Command(TyperCommand):
    """Refuses an option that takes one value and is given twice, of which the parser would keep the last."""

    @override
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for parameter, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not parameter.multiple and not getattr(parameter, "is_flag", False):
                raise InputError(f"{parameter.opts[0]} was given {count} times, but can be given only once.")
        return super().parse_args(ctx, args)


def command_for(kind: type[Job[Any]]) -> Callable[..., None]:
    declared = {option.name: option for option in kind.options() if option.on_command != "absent"}

    def command(quiet: bool, changes: list[str] | None = None, **given: Any) -> None:
        given = {name: value for name, value in given.items() if value is not None}
        try:
            _run(kind.of(**given, **({"changes": dict(map(_change, changes))} if changes else {})), quiet)
        except LungRegError as error:
            if error.option in declared:
                error.args = (f"{error} (See {declared[error.option].flag}.)",)
            raise

    options = [*declared.values(), *[_CHANGES] * issubclass(kind, Registering), _QUIET]
    parameters = [_parameter(option) for option in options]
    command.__doc__ = inspect.getdoc(kind)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(command)["__signature__"] = inspect.Signature(parameters)
    return command


def _run(job: Job[Any], quiet: bool) -> None:
    if isinstance(job, BatchJob):
        from lungreg.cli.batch import run_batch

        run_batch(job, quiet)
        return
    with progress_bar(quiet) as progress:
        answer = job.run(progress)
    conclude(job.outcome(answer), quiet)


def _parameter(option: Option) -> inspect.Parameter:
    one: Any = Path if isinstance(option.takes, Takes) else option.takes
    kind = {"one": one, "two": tuple[one, one], "many": list[one]}[option.count]
    is_required = option.default is MISSING or option.on_command == "required"
    default = inspect.Parameter.empty if is_required else None if option.default == () else option.default
    text = option.help + f" One of: {', '.join(option.choices)}." * bool(option.choices and option.metavar)
    if option.on_command == "argument":
        details = typer.Argument(metavar=option.metavar or None, help=text)
    else:
        text += " May be repeated." * (option.count == "many")
        text += f"  [default: {option.default_text}]" * bool(option.default_text)
        is_switch = one is bool and option.default is not False
        flags = option.flags or [option.flag + f"/--no-{option.flag[2:]}" * is_switch]
        metavar = "A B" if option.count == "two" else "|".join(option.choices) or ("FILE" if one is Path else None)
        details = typer.Option(*flags, metavar=option.metavar or metavar, help=text)
    annotation = Annotated[kind | None if default is None else kind, details]  # type: ignore[valid-type]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _change(text: str) -> tuple[str, object]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or name in ("method", "preset"):
        raise InputError(f"--set needs a setting's NAME=VALUE, such as alpha=0.5, not {text!r}.")
    try:
        return name.replace("-", "_"), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return name.replace("-", "_"), value  # a word without quotes
