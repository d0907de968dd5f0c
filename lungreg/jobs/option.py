"""How an input or option of a job is declared. Every interface builds its own form of it from this."""

from __future__ import annotations

import os
from dataclasses import MISSING, Field, dataclass, field
from enum import Enum, auto
from typing import Any, Literal

type FileName = str | os.PathLike[str]


class Takes(Enum):
    """What an input is. On the command line each is a path, and in Slicer a node."""

    SCAN = auto()
    PHASES = auto()
    """A whole 4DCT."""
    MAP = auto()
    """A volume whose values are used as they are."""
    MASK = auto()
    """One region, however many labels or segments it has."""
    SEGMENTS = auto()
    """Regions by label or name."""
    STRUCTURES = auto()
    """A plan's contours, of which few are used."""
    DOSE = auto()
    POINTS = auto()
    TRANSFORM = auto()
    RESULT = auto()
    ITEM = auto()
    """Anything that can be moved."""
    PATH = auto()
    """A file or folder in every interface."""
    OBJECT = auto()
    """Something that only Python can give."""


@dataclass(frozen=True)
class Option:
    label: str
    """What the panel calls it."""
    help: str
    takes: Takes | type[str | int | float | bool] = str
    count: Literal["one", "two", "many"] = "one"
    choices: tuple[str, ...] = ()
    """For the help and the panel. The job itself refuses other values."""
    metavar: str = ""
    unit: str = ""
    default_text: str = ""
    """What happens if it is not given, where the default value does not say."""
    flags: tuple[str, ...] = ()
    """In place of the name with hyphens."""
    on_command: Literal["option", "required", "argument", "absent"] = "option"
    name: str = ""
    default: object = None
    """`MISSING` if it must be given."""

    @property
    def flag(self) -> str:
        return self.flags[0] if self.flags else "--" + self.name.replace("_", "-")

    @property
    def usual(self) -> str:
        """The default in words, or nothing if it goes without saying."""
        is_plain = isinstance(self.default, str | int | float) and self.default is not False
        return self.default_text or (str(self.default).removesuffix(".0") if is_plain else "")

    @property
    def words(self) -> str:
        """What a message calls it, such as "the planning CT"."""
        return f"the {self.label[:1].lower()}{self.label[1:]}"

    @classmethod
    def of_setting(cls, declared: Field[Any]) -> Option:
        """A field of a settings class, as an option that leaves it alone unless it is given."""
        rules, usual = declared.metadata, declared.default
        return cls(
            rules["label"],
            rules["help"],
            rules["kind"],
            choices=tuple(map(str, rules.get("choices", ()))),
            metavar=rules.get("unit", "").upper(),
            unit=rules.get("unit", ""),
            default_text=("on" if usual else "off") if isinstance(usual, bool) else str(usual).removesuffix(".0"),
            name=declared.name,
        )


def option(default: object, label: str, help: str, *, positional: bool = False, **details: Any) -> Any:
    """A job's field, with `MISSING` as the default of one that must be given. `details` are those of `Option`.

    An argument of the command, and what is `positional`, may be given without its keyword in Python.
    """
    declared = Option(label, help, **details)
    by_keyword = not positional and declared.on_command != "argument"
    return field(default=default, kw_only=by_keyword, metadata={"option": declared})


def argument(label: str, help: str, takes: Takes, **details: Any) -> Any:
    """An input that must be given, and by its position on the command line."""
    return option(MISSING, label, help, takes=takes, on_command="argument", **details)


def output_option(default: object, label: str, help: str, **details: Any) -> Any:
    """The file or folder that a job writes."""
    return option(default, label, help, takes=Takes.PATH, flags=("--output", "-o"), **details)
