"""Settings and presets. They need the standard library only, so that `--help` and the panels can read them."""

from __future__ import annotations

import difflib
import os
import tomllib
from dataclasses import asdict, fields, replace
from importlib import import_module
from numbers import Integral
from pathlib import Path
from typing import Any

from lungreg.errors import InputError
from lungreg.settings.registration import RegistrationSettings

METHODS = ("tree", "supervoxel")
PRESETS = ("default", "fast", "paper")
PRESET_FORMAT = 1


def settings_class(method: str) -> type[RegistrationSettings]:
    if method not in METHODS:
        raise InputError(f"There is no method called {method!r}. Choose from: {', '.join(METHODS)}.")
    return getattr(import_module(f"lungreg.settings.{method}"), f"{method.title()}Settings")


def load_settings(
    method: str | None = None, preset: str | os.PathLike[str] | RegistrationSettings = "default", **overrides: Any
) -> RegistrationSettings:
    """The settings of a preset, with single values changed by keyword.

    Parameters
    ----------
    method
        "tree" or "supervoxel". By default the one that the preset names, or else "tree".
    preset
        "default", "fast", "paper", the path of a TOML file, or settings made earlier.
    """
    if isinstance(preset, RegistrationSettings):
        values = {"method": preset.method, **asdict(preset)}
    elif preset in PRESETS:
        values = {"based_on": preset, "preset": preset}
    else:
        values = {**_read(Path(preset).expanduser()), "preset": Path(preset).name}
    named = values.pop("method", method or METHODS[0])
    if method and named != method:
        settings_class(method)
        raise InputError(f"The preset {values['preset']} is for the {named} method, not for {method}.")
    kind, base = settings_class(named), values.pop("based_on", PRESETS[0])
    if base not in PRESETS:
        raise InputError(f"A preset can be based on {', '.join(PRESETS)}, not on {base!r}.")
    if base != PRESETS[0]:
        values = _read(Path(__file__).with_name("presets") / f"{named}-{base}.toml") | values
    values |= overrides
    known = [declared.name for declared in fields(kind)]
    for name in values.keys() - known:
        guess = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, known, 1))
        raise InputError(f"The {named} method has no setting called {name}.{guess}")
    return kind(**values)


def stored_settings(method: str, values: dict[str, Any]) -> RegistrationSettings:
    """The settings of a saved result. Those that its release did not have yet are its preset's."""
    preset = values["preset"] if values["preset"] in PRESETS else PRESETS[0]
    return replace(load_settings(method, preset), **values)


def check_seed(seed: int) -> None:
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"The seed must be a whole number, 0 or more, not {seed!r}.")


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no preset called {path}. Give one of {', '.join(PRESETS)}, or a TOML file.")
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"The preset {path} cannot be read as TOML in UTF-8: {error}.") from error
    if (version := values.pop("format_version", PRESET_FORMAT)) != PRESET_FORMAT:
        raise InputError(f"The preset {path} has format {version!r}, from a later release. Upgrade to use it.")
    return values
