"""Another tool's registration of a pair, as a motion that our checks can judge."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from lungreg.analysis.checks.registration import INVERSE
from lungreg.analysis.checks.verdict import Check
from lungreg.analysis.ventilation.direction import runs_from_exhale
from lungreg.errors import InputError
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.grid import Array
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.transforms import read_field
from lungreg.jobs.given_transform import Transform, start_motion

DIRECTION = "Direction of the transform"


@dataclass(frozen=True, eq=False)
class Judged:
    motion: Motion
    is_reversed: bool
    """Whether the transform aligns the scans only if it takes moving points to the fixed scan."""
    has_inverse: bool

    def checks(self, usual: list[Check]) -> list[Check]:
        """An inverse that we made says nothing of the other tool's consistency."""
        one_way = Check(INVERSE, "not assessed", "The transform came in one direction, and was inverted here.")
        checks = [one_way if check.name == INVERSE and not self.has_inverse else check for check in usual]
        turned = "The transform takes moving points to the fixed scan, so it was judged that way round."
        return checks + [Check(DIRECTION, "pass", turned, note=turned)] * self.is_reversed


def in_units(transform: Transform | Array, units: str, scans: tuple[Scan, Scan]) -> Transform:
    """A field in voxels lies over the fixed scan, as in Learn2Reg."""
    if units == "mm":
        if isinstance(transform, np.ndarray):
            raise InputError("An array is a field in voxels. For one in mm, give a Field.", option="field_units")
        return transform
    from lungreg.io.voxel_fields import read_voxel_field

    if isinstance(transform, Field | Motion):
        raise InputError("A Field or a Motion is in mm.", option="field_units")
    steps = read_voxel_field(transform, "the transform") if isinstance(transform, str | os.PathLike) else transform
    return Field.from_voxels(steps, scans[0].grid, scans[1].grid)


def judged(transform: Transform, scans: tuple[Scan, Scan], lungs: tuple[Volume, Volume]) -> Judged:
    """A transform runs as ITK's do, unless it clearly aligns the scans the other way. A poor one is not refused."""
    if isinstance(transform, str | os.PathLike):
        with suppress(InputError):  # it is of another kind, or `start_motion` names its fault
            transform = read_field(transform)
    ways = [_as_given(transform, scans)]
    ways.append(ways[0] if isinstance(transform, Motion) else _as_given(transform, scans[::-1]))
    is_reversed = False
    with suppress(InputError):  # neither way is clearly right
        is_reversed = not runs_from_exhale(scans, lungs, [way.forward for way in ways])
    return Judged(ways[1].swapped() if is_reversed else ways[0], is_reversed, isinstance(transform, Motion))


def _as_given(transform: Transform, scans: tuple[Scan, Scan]) -> Motion:
    """A field keeps its own grid, since a coarser one would smooth its folds away."""
    motion = start_motion(transform, scans)
    return replace(motion, forward=transform) if isinstance(transform, Field) else motion
