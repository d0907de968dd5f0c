"""Landmarks from tables, Slicer's markups and elastix's point files. Their frame is never guessed."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lungreg.errors import InputError, OutputError
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.references import image_levels
from lungreg.geometry.scan import Scan
from lungreg.io.files import describe, existing_file
from lungreg.io.output import output_file
from lungreg.io.points.elastix import read_elastix
from lungreg.io.points.found import Found
from lungreg.io.points.markups import fcsv_text, markups_text, read_markups
from lungreg.io.points.table import read_point_text, read_point_workbook
from lungreg.io.tables import write_table
from lungreg.io.tables.text import read_text
from lungreg.io.tables.workbook import WORKBOOK_SUFFIXES, is_workbook

FRAMES = ("lps", "ras", "index0", "index1")
"""Millimetres in DICOM's or Slicer's frame, or voxels (column, row, slice) counted from 0 or from 1."""
POINT_SUFFIXES = (".csv", ".tsv", ".txt", ".pts", ".fcsv", ".json", *WORKBOOK_SUFFIXES)


@dataclass(frozen=True, eq=False)
class Points:
    """Rows of LPS mm, each with a label, which may be empty."""

    positions_mm: Array
    labels: tuple[str, ...]


type PointSource = "str | os.PathLike[str] | Points | Array"


def is_points_file(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in POINT_SUFFIXES


def load_points(
    source: PointSource, name: str = "the point list", *, frame: str | None = None, grid: Scan | Grid | None = None
) -> Points:
    """Read points from a file, or check an array of them.

    Parameters
    ----------
    frame
        One of `FRAMES`. A file that does not name its frame needs it; an array is in LPS without it.
    grid
        The scan that voxel indices count in. Those of a DICOM series count its images, even if it was resampled.
    """
    if isinstance(source, Points):
        return source
    what = _what(source, name)
    if frame is not None and (frame := frame.strip().lower()) not in FRAMES:
        raise InputError(f"The frame of points must be one of {', '.join(FRAMES)}, not {frame!r}.", option="frame")
    if isinstance(source, str | os.PathLike):
        found = _read(existing_file(source, name), what)
    else:
        found = Found(source, [], frame or "lps")
    try:
        values = np.array(found.rows, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be rows of three numbers.") from error
    if values.size == 0:
        raise InputError(f"{what} holds no points.")
    if values.ndim != 2 or values.shape[1] != 3 or not np.isfinite(values).all():
        raise InputError(f"{what} must be rows of three numbers.")
    positions_mm = _in_lps(values, _settled_frame(found.frame, frame, what), grid, what)
    return Points(positions_mm, tuple(found.labels or [""] * len(values)))


def load_point_pairs(
    first: PointSource,
    second: PointSource,
    *,
    frame: str | None = None,
    grids: tuple[Scan | Grid | None, Scan | Grid | None] = (None, None),
    names: tuple[str, str] = ("the first point list", "the second point list"),
) -> tuple[Array, Array]:
    """Two lists that hold the same landmarks row by row, in LPS mm. Each must lie in its scan, if that is given."""
    sources = first, second
    a, b = (load_points(sources[n], names[n], frame=frame, grid=grids[n]) for n in range(2))
    if len(a.labels) != len(b.labels):
        raise InputError(
            f"{_what(first, names[0])} has {len(a.labels)} points, but {names[1]} has {len(b.labels)}. "
            "They must be the same landmarks, row by row."
        )
    for points, source, name, grid in zip((a, b), sources, names, grids, strict=True):
        if grid is not None:
            _check_inside(points.positions_mm, grid if isinstance(grid, Grid) else grid.grid, _what(source, name))
    if set(a.labels) == set(b.labels) and len(set(a.labels)) == len(a.labels) and a.labels != b.labels:
        raise InputError(f"{_what(first, names[0])} has the same labels as {names[1]}, in another order. Sort them.")
    return a.positions_mm, b.positions_mm


def write_points(points: Points | Array, path: str | os.PathLike[str]) -> None:
    """Write LPS mm in the format that the suffix names: `.csv`, `.mrk.json` or `.fcsv`."""
    points = load_points(points)
    labelled = list(zip(points.labels, points.positions_mm.round(4).tolist(), strict=True))
    suffix = Path(path).suffix.lower()
    if suffix in (".json", ".fcsv"):
        with output_file(path) as file:
            file.write_text((markups_text if suffix == ".json" else fcsv_text)(labelled), "utf-8")
    elif suffix in (".csv", ".txt"):
        rows = [{"label": label, **dict(zip("lps", position, strict=True))} for label, position in labelled]
        write_table(rows, path, ["label", *"lps"] if any(points.labels) else list("lps"))
    else:
        raise OutputError(f"Cannot write {path}: points are written as .csv, .mrk.json or .fcsv.")


def _what(source: PointSource, name: str) -> str:
    return describe(name, Path(source) if isinstance(source, str | os.PathLike) else None)


def _read(file: Path, what: str) -> Found:
    if is_workbook(file):
        return read_point_workbook(file, what)
    text = read_text(file, what)
    if text.lstrip().startswith("{"):
        return read_markups(text, what)
    return read_elastix(text, what) or read_point_text(text, what)


def _settled_frame(stated: str | None, asked: str | None, what: str) -> str:
    """What the file says holds, so that one `frame` serves a pair of which only one names its own."""
    if stated in FRAMES:
        return stated
    if asked and asked.startswith(stated or ""):
        return asked
    choices = "index0 (voxels counted from 0) or index1 (from 1, as DIR-Lab's are)"
    if stated:
        raise InputError(f"{what} holds voxel indices. Say how they count, as its frame: {choices}.", option="frame")
    raise InputError(
        f"{what} does not say what frame its points are in. Give it the header l,p,s or r,a,s, or name the frame: "
        f"lps, ras, {choices}.",
        option="frame",
    )


def _in_lps(values: Array, frame: str, grid: Scan | Grid | None, what: str) -> Array:
    if frame in ("lps", "ras"):
        return values * (-1, -1, 1) if frame == "ras" else values
    if grid is None:
        raise InputError(f"{what} holds voxel indices, which need the scan that they count in.")
    index = values - int(frame[-1])
    if isinstance(grid, Grid):
        return grid.to_mm(index)
    if grid.dicom_slices:
        levels = image_levels(grid)
        numbers = np.arange(len(levels))
        index[:, 2] += np.interp(index[:, 2], numbers, levels - numbers)
    return grid.grid.to_mm(index)


def _check_inside(positions_mm: Array, grid: Grid, what: str) -> None:
    outside = np.flatnonzero(np.any(np.abs(grid.to_index(positions_mm) - (grid.size - 1) / 2) > grid.size / 2 + 1, 1))
    if outside.size:
        raise InputError(
            f"{what} has {outside.size} of its {len(positions_mm)} points outside its scan, first number "
            f"{outside[0] + 1}. Is it in another frame, or from another scan?"
        )
