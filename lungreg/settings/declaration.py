"""How a setting is declared, so that the command line, the panels and presets all treat it alike."""

from __future__ import annotations

import math
from dataclasses import Field, field
from typing import Any

from lungreg.errors import InputError


def setting(default: Any, label: str, help: str, **rules: Any) -> Any:
    """A dataclass field. `rules` may give `unit`, `choices`, or `limits` as (least, most).

    A tuple holds one value for each level; its `kind` is the type of those.
    """
    kind = rules.pop("kind", None) or type(default[0] if isinstance(default, tuple) else default)
    return field(default=default, metadata={"label": label, "help": help, "kind": kind, **rules})


def checked(declared: Field[Any], value: Any) -> Any:
    """The value in the setting's own type, or an error that names the setting."""
    if not isinstance(declared.default, tuple):
        return _checked_item(declared, value)
    if not isinstance(value, list | tuple):
        raise InputError(f"The setting {declared.name} needs a list with one value for each level, not {value!r}.")
    return tuple(_checked_item(declared, item) for item in value)


def _checked_item(declared: Field[Any], value: Any) -> Any:
    rules = declared.metadata
    kind = rules["kind"]
    if "choices" in rules:
        fits, wanted = value in rules["choices"], "one of " + ", ".join(map(str, rules["choices"]))
    elif kind is bool:
        fits, wanted = isinstance(value, bool), "true or false"
    else:
        least, most = rules["limits"]
        is_number = hasattr(value, "__float__") and not isinstance(value, bool) and math.isfinite(value)
        fits = is_number and least <= value <= most and kind(value) == value
        wanted = f"a {'whole ' * (kind is int)}number from {least:g} to {most:g}"
    if not fits:
        raise InputError(f"The setting {declared.name} must be {wanted}, not {value!r}.")
    return kind(value)
