"""What every job's declaration builds on. The function, the command, the batch and Slicer all read those."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Self, override

from lungreg.io.output import check_output_folder, output_folder
from lungreg.jobs.option import FileName, Option, Takes, argument, option, output_option
from lungreg.progress import Progress, ProgressCallback
from lungreg.settings import METHODS, PRESETS, check_seed, load_settings
from lungreg.settings.registration import RegistrationSettings

if TYPE_CHECKING:
    from lungreg.analysis.checks.verdict import Check
    from lungreg.io.scans import Source
    from lungreg.results.registration import Registration

type Preset = FileName | RegistrationSettings

FRAMES = ("lps", "ras", "index0", "index1")
_PROGRESS = "Called with the share that is done and the name of the stage that starts."


@dataclass(frozen=True)
class Outcome:
    """What the user is told when a job is done."""

    checks: Sequence[Check]
    lines: Sequence[str]


@dataclass(frozen=True, eq=False)
class Job[Answer]:
    """A job's inputs and options. Its docstring is its help, and `__post_init__` refuses what is plainly wrong.

    The module `run` beside the declaration has `run(job, progress)`, and for a command `outcome(job, answer)`.
    """

    is_command: ClassVar[bool] = True

    threads: int | None = option(
        None, "Threads", "The most threads to use.", takes=int, metavar="N", default_text="all cores"
    )

    def __post_init__(self) -> None:
        for declared in self.options():
            if declared.count == "many" and declared.takes is not Takes.PHASES and hasattr(self, declared.name):
                value = getattr(self, declared.name)
                is_several = isinstance(value, list | tuple | set | frozenset)
                object.__setattr__(self, declared.name, () if value is None else (*value,) if is_several else (value,))

    @classmethod
    def options(cls) -> list[Option]:
        """The inputs in their order, then the job's own options, and last those that it shares."""
        owners = [vars(base).get("__dataclass_fields__", {}) for base in cls.__mro__]
        declared = [part for part in fields(cls) if "option" in part.metadata]
        declared.sort(key=lambda part: (part.kw_only, part.kw_only and sum(part.name in own for own in owners)))
        return [replace(part.metadata["option"], name=part.name, default=part.default) for part in declared]

    @classmethod
    def of(cls, *inputs: object, **options: Any) -> Self:
        """The job that a call with these arguments stands for."""
        return cls(*inputs, **options)  # type: ignore[arg-type]

    @classmethod
    def function(cls, name: str) -> Callable[..., Answer]:
        """The job as a function, with its signature and docstring."""

        def call(*inputs: object, progress: ProgressCallback | None = None, **options: object) -> Answer:
            return cls.of(*inputs, **options).run(progress)

        helps = {declared.name: _described(declared) for declared in cls.options()} | {"progress": _PROGRESS}
        listed = "\n".join(f"{key}\n{textwrap.indent(textwrap.fill(text, 100), '    ')}" for key, text in helps.items())
        call.__doc__ = f"{inspect.getdoc(cls)}\n\nParameters\n----------\n{listed}"
        call.__module__, call.__name__, call.__qualname__ = "lungreg", name, name
        vars(call)["__signature__"] = inspect.Signature(cls._parameters())
        return call

    def run(self, progress: ProgressCallback | None = None) -> Answer:
        from lungreg.kernels.threads import using_threads

        bar = Progress(progress)
        with using_threads(self.threads):
            answer = self._work(bar)
        bar.report(1, "Done")
        return answer

    def outcome(self, answer: Answer) -> Outcome:
        return self._module().outcome(self, answer)

    def _work(self, progress: Progress) -> Answer:
        return self._module().run(self, progress)

    def _module(self) -> ModuleType:
        return import_module(f"{type(self).__module__}.run")

    @classmethod
    def _parameters(cls) -> list[inspect.Parameter]:
        kinds = inspect.Parameter
        positional = {part.name for part in fields(cls) if not part.kw_only}
        return [
            kinds(
                declared.name,
                kinds.POSITIONAL_OR_KEYWORD if declared.name in positional else kinds.KEYWORD_ONLY,
                default=kinds.empty if declared.default is MISSING else declared.default,
            )
            for declared in cls.options()
        ] + [kinds("progress", kinds.KEYWORD_ONLY, default=None)]


@dataclass(frozen=True, eq=False)
class Saving[Answer](Job[Answer]):
    """A job whose answer becomes a new folder. Its module `run` has `write(job, answer, folder)` too."""

    output: FileName | None = output_option(
        None, "Folder", "The folder for the results.", metavar="DIR", on_command="required"
    )
    overwrite: bool = option(False, "Overwrite", "Replace an earlier result in that folder.", takes=bool)

    @override
    def _work(self, progress: Progress) -> Answer:
        if self.output is None:
            return super()._work(progress)
        check_output_folder(self.output, self.overwrite)
        answer = super()._work(progress)
        with output_folder(self.output, self.overwrite) as staging:
            self._module().write(self, answer, staging)
        return answer


@dataclass(frozen=True, eq=False)
class Registering[Answer](Job[Answer]):
    """A job that registers. In Python, a keyword that it does not declare changes one of the preset's settings."""

    method: str | None = option(
        None,
        "Method",
        "Heinrich et al. (2013), or Szmul et al. (2016).",
        choices=METHODS,
        default_text="the preset's, or tree",
    )
    preset: Preset = option(
        "default", "Preset", "A preset, or your own TOML file.", metavar="|".join(PRESETS) + "|FILE"
    )
    seed: int = option(0, "Seed", "The same seed gives the same result.", takes=int, metavar="N")
    changes: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """Single settings by name."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.settings
        check_seed(self.seed)

    @classmethod
    @override
    def of(cls, *inputs: object, **options: Any) -> Self:
        own = {part.name: options.pop(part.name) for part in fields(cls) if part.name in options}
        given = {name: value for name, value in options.items() if value is not None or not cls._declares(name)}
        return super().of(*inputs, **own | {"changes": own.get("changes", {}) | given})

    @cached_property
    def settings(self) -> RegistrationSettings:
        changes = {name: value for name, value in self.changes.items() if not self._declares(name)}
        return load_settings(self.method, self.preset, **changes)

    @classmethod
    def _declares(cls, name: str) -> bool:
        return any(declared.name == name for declared in cls.options())

    @classmethod
    @override
    def _parameters(cls) -> list[inspect.Parameter]:
        return [*super()._parameters(), inspect.Parameter("settings", inspect.Parameter.VAR_KEYWORD)]


@dataclass(frozen=True, eq=False)
class OnResult[Answer](Job[Answer]):
    """A job that builds on an earlier one's result."""

    result: Registration | FileName = argument(
        "Result", "An earlier result, or its folder.", Takes.RESULT, metavar="DIR"
    )
    scans: Sequence[Source] = option(
        (),
        "Scans",
        "One of the result's scans, if it has no copy and they are not where they were on this computer.",
        takes=Takes.PATH,
        count="many",
        metavar="SCAN",
        flags=("--scan",),
    )

    @cached_property
    def loaded(self) -> Registration:
        from lungreg.results.loading import load

        return load(self.result, scans=self.scans)


def frame_option() -> Any:
    return option(None, "Frame", "The frame of points whose file does not name one.", choices=FRAMES)


def _described(declared: Option) -> str:
    choices = f" One of: {', '.join(declared.choices)}." * bool(declared.choices)
    return declared.help + choices + f" By default: {declared.default_text}." * bool(declared.default_text)
