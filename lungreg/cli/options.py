"""The options that several commands share."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from lungreg.errors import InputError
from lungreg.settings import METHODS, PRESETS, load_settings
from lungreg.settings.registration import RegistrationSettings

Output = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the results.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier result in that folder.")]
Method = Annotated[
    str | None, typer.Option(metavar="|".join(METHODS), help=f"The registration method.  [default: {METHODS[0]}]")
]
Preset = Annotated[str, typer.Option(metavar="|".join([*PRESETS, "FILE"]), help="A preset, or your own TOML file.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Change one of the preset's settings. May be repeated."),
]
Maps = Annotated[
    list[str] | None,
    typer.Option(
        "--with",
        metavar="MAP",
        help="Also save uncertainty, jacobian, inverse_consistency or supervoxels. May be repeated.",
    ),
]
Seed = Annotated[int, typer.Option(metavar="N", help="The same seed gives the same result.")]
Threads = Annotated[int | None, typer.Option(metavar="N", help="The most threads to use.  [default: all cores]")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print only errors and failed checks.")]


def chosen_settings(method: str | None, preset: str, changes: list[str] | None = None) -> RegistrationSettings:
    """The settings that `--method`, `--preset` and `--set` stand for."""
    return load_settings(method, load_settings(method, preset), **dict(map(_change, changes or ())))


def chosen_maps(maps: list[str] | None) -> list[str]:
    return [name.strip().replace("-", "_") for names in maps or () for name in names.split(",")]


def _change(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or name in ("method", "preset"):
        raise InputError(f"--set needs a setting's NAME=VALUE, such as alpha=0.5, not {text!r}.")
    try:
        return name.replace("-", "_"), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return name.replace("-", "_"), value  # a word without quotes
