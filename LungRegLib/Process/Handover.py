"""Passes nested values between the application and the worker: JSON, with each array in a raw .npy file beside it.

Unlike a pickle, this holds when the two processes have different versions of NumPy.
"""

import dataclasses
import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

from lungreg.analysis.checks.verdict import Check
from lungreg.analysis.table import Column, Table
from lungreg.errors import InputError
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.grid import Grid
from lungreg.geometry.segment import Segment
from lungreg.geometry.volume import Volume
from lungreg.results.format import Summary
from lungreg.settings import METHODS, settings_class

_TYPE = "$type"
_CLASSES: dict[str, type] = {
    cls.__name__: cls
    for cls in (Check, Column, Field, Grid, Motion, Segment, Table, Volume, *map(settings_class, METHODS))
}


def handed[Kind: type](cls: Kind) -> Kind:
    """Let a dataclass pass between the processes."""
    _CLASSES[f"{cls.__module__}.{cls.__name__}"] = cls
    return cls


@handed
@dataclasses.dataclass(frozen=True, eq=False)
class Shown(Volume):
    """A node's voxels as they are stored, where the views show them."""

    name: str
    dicomFile: Path | str | None = None
    """One file of the series that the node was read from."""


@handed
@dataclasses.dataclass(frozen=True, eq=False)
class ShownDose(Shown):
    units: str = "GY"


@handed
@dataclasses.dataclass(frozen=True, eq=False)
class ShownResult:
    """What the worker needs to rebuild the engine's result. Each pair has the fixed scan's first."""

    summary: Summary
    scans: list[Shown]
    lungs: list[Volume]
    motion: Motion
    volumes: dict[str, Volume]
    """The others that a result of its kind always has, by the stem of their files."""
    maps: dict[str, Volume]


def send(value: Any, path: Path) -> None:
    """Write `value`. The JSON file appears last, so whoever finds it finds the arrays complete."""
    numbers, names = itertools.count(), {cls: name for name, cls in _CLASSES.items()}

    def encode(item: Any) -> Any:
        if known := next((cls for cls in type(item).__mro__ if cls in names), None):
            return {_TYPE: names[known]} | {part.name: getattr(item, part.name) for part in dataclasses.fields(known)}
        if isinstance(item, np.ndarray):
            name = f"{path.stem}-{next(numbers)}.npy"
            np.save(path.with_name(name), item)
            return {_TYPE: "array", "file": name}
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, Path):
            return str(item.expanduser().absolute())
        raise InputError(f"A {type(item).__name__} is not expected here.")

    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(value, default=encode), "ascii")
    partial.replace(path)


def receive(path: Path) -> Any:
    """Read what `send` wrote. The arrays leave the disk as they are read."""

    def decode(item: dict[str, Any]) -> Any:
        kind = item.pop(_TYPE, None)
        if kind == "array":
            array = np.load(path.with_name(item["file"]))
            path.with_name(item["file"]).unlink()
            return array
        return _CLASSES[kind](**item) if kind else item

    return json.loads(path.read_text("ascii"), object_hook=decode)
