"""Passes nested values between the application and the worker: JSON, with each array in a raw .npy file beside it.

Unlike a pickle, this holds when the two processes have different versions of NumPy.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lungreg.analysis.checks.verdict import Check
from lungreg.analysis.table import Column, Table
from lungreg.errors import InputError
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.segment import Segment
from lungreg.geometry.volume import Volume
from lungreg.io.output import rename
from lungreg.results.format import Summary
from lungreg.settings import METHODS, settings_class

_TYPE = "$type"
_PART_BYTES = 16 << 20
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
    sliceStarts: Array | None = None
    """Where the views show the first pixel of each of its images, if the voxels' own slices do not say."""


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
    report: Summary | None = None
    """The date, the checks and the UIDs of its last report."""


@handed
@dataclasses.dataclass(frozen=True, eq=False)
class ShownCycle:
    """The same for a result of `phases`. The lists are in breathing order."""

    summary: Summary
    scans: list[Shown]
    reference: int
    fields: list[Field]
    midPosition: Volume
    drawn: dict[str, Segment] | None
    itv: dict[str, Segment] | None
    report: Summary | None = None


def sending(value: Any, path: Path) -> Iterator[Array | None]:
    """Write `value` in parts, and give each array when it is out. The JSON appears last, so it finds them all there."""
    names = {cls: name for name, cls in _CLASSES.items()}
    arrays: dict[str, Array] = {}

    def encode(item: Any) -> Any:
        if known := next((cls for cls in type(item).__mro__ if cls in names), None):
            return {_TYPE: names[known]} | {part.name: getattr(item, part.name) for part in dataclasses.fields(known)}
        if isinstance(item, np.ndarray):
            name = f"{path.stem}-{len(arrays)}.npy"
            arrays[name] = item
            return {_TYPE: "array", "file": name}
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, Path):
            return str(item.expanduser().absolute())
        raise InputError(f"A {type(item).__name__} is not expected here.")

    text = json.dumps(value, default=encode)
    for name, array in arrays.items():
        whole = np.asarray(array, order="C")
        with path.with_name(name).open("wb") as file:
            np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(whole))
            for part in np.array_split(whole.reshape(-1), 1 + whole.nbytes // _PART_BYTES):
                part.tofile(file)
                yield None
        yield array
    partial = path.with_suffix(".partial")
    partial.write_text(text, "ascii")
    rename(partial, path, replacing=True)


def send(value: Any, path: Path) -> None:
    for _ in sending(value, path):
        pass


def arraysOf(path: Path) -> Iterator[tuple[str, Array]]:
    """The arrays that were sent with a value, by name. They leave the disk as they are read."""
    for file in list(path.parent.glob(f"{path.stem}-*.npy")):
        array = np.load(file)
        file.unlink()
        yield file.name, array


def receive(path: Path, arrays: Mapping[str, Array] | None = None) -> Any:
    """Read what `send` wrote, with its `arrays` if those have been read already."""
    read = dict(arraysOf(path)) if arrays is None else arrays

    def decode(item: dict[str, Any]) -> Any:
        kind = item.pop(_TYPE, None)
        if kind == "array":
            return read[item["file"]]
        return _CLASSES[kind](**item) if kind else item

    return json.loads(path.read_text("ascii"), object_hook=decode)
