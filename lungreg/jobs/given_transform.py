"""A transform that the user gives: a file of any tool, a field or a motion, in either direction."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lungreg.analysis.ventilation.direction import runs_from_exhale
from lungreg.errors import InputError
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.field_algebra import field_on, invert
from lungreg.geometry.grid import Grid
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.transforms import is_dicom_transform, read_field, read_transform

type Transform = str | os.PathLike[str] | Field | Motion

_FIELD_MM = 3.0
_LEAST_STEPS = 80  # along the longest side of a scan, so that a small subject keeps its detail


def given_motion(transform: Transform, scans: Sequence[Scan], lungs: Sequence[Volume]) -> Motion:
    """Another tool's transform and its inverse, with the forward field over the first scan."""
    if isinstance(transform, Motion):
        fields = transform.forward, transform.forward
        return transform if runs_from_exhale(scans, lungs, fields) else transform.swapped()
    grids = _grids(scans)
    if isinstance(transform, str | os.PathLike) and is_dicom_transform(transform):
        transform, _ = _registration_object(transform, scans)
    over = _read_over(transform, grids)
    side = 0 if runs_from_exhale(scans, lungs, over) else 1
    motion = Motion(over[side], invert(over[side], grids[1 - side]))
    return motion.swapped() if side else motion


def start_motion(start: Transform, scans: Sequence[Scan]) -> Motion:
    """A start is too rough to show its direction, so a file or a field is taken to lie over the first scan.

    A DICOM registration may say that it lies over the second.
    """
    if isinstance(start, Motion):
        return start
    if isinstance(start, str | os.PathLike) and is_dicom_transform(start):
        start, side = _registration_object(start, scans)
        if side == 1:
            return start_motion(start, scans[::-1]).swapped()
    here, there = _grids(scans)
    (forward,) = _read_over(start, [here])
    return Motion(forward, invert(forward, there))


def _registration_object(path: str | os.PathLike[str], scans: Sequence[Scan]) -> tuple[Field, int | None]:
    from lungreg.io.dicom.given_registration import read_registration  # loads pydicom

    return read_registration(path, scans)


def _grids(scans: Sequence[Scan]) -> list[Grid]:
    field_mm = min(_FIELD_MM, max((scan.grid.size * scan.grid.spacing_mm).max() for scan in scans) / _LEAST_STEPS)
    return [scan.grid.respaced(np.maximum(scan.grid.spacing_mm, field_mm)) for scan in scans]


def _read_over(transform: str | os.PathLike[str] | Field, grids: list[Grid]) -> list[Field]:
    if isinstance(transform, str | os.PathLike):
        path = Path(transform)
        try:
            transform = read_field(path)
        except InputError:  # any other kind is evaluated by ITK, which also names the fault of a bad file
            return [read_transform(path, grid) for grid in grids]
    if not isinstance(transform, Field):
        raise InputError(f"The transform must be a path, a Field or a Motion, not {type(transform).__name__}.")
    if not np.isfinite(transform.vectors_mm).all():
        raise InputError("The transform holds displacements that are not numbers.")
    return [field_on(transform, grid) for grid in grids]
