"""Landmarks that the user gives, and the target registration error (TRE) in each direction."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Array
from lungreg.io.points import PointSource, load_point_pairs
from lungreg.results.registration import Registration
from lungreg.results.ventilation import Ventilation


@dataclass(frozen=True, eq=False)
class LandmarkError:
    """The distances between the points of one scan, mapped onto the other, and that scan's own."""

    direction: str
    """Such as "inhale to exhale"."""
    before_mm: Array
    after_mm: Array


def landmark_errors(
    result: Registration, points: tuple[PointSource, PointSource], frame: str | None
) -> tuple[LandmarkError, LandmarkError]:
    """The error that is quoted, and the one in the opposite direction.

    The first maps the fixed points, or for ventilation the inhale points, as DIR-Lab's tables do. A ventilation result
    took its scans in either order, and so takes the lists: the wrong one doubles the distance.
    """
    fixed, moving = result.roles
    grids, names = (result.fixed, result.moving), (f"the {fixed} point list", f"the {moving} point list")
    is_ventilation = isinstance(result, Ventilation)
    found, refusals = [], []
    for first, second in (points, points[::-1]) if is_ventilation else (points,):
        try:
            fixed_mm, moving_mm = load_point_pairs(first, second, frame=frame, grids=grids, names=names)
        except InputError as error:
            refusals.append(error)
            continue
        before_mm, there_mm, back_mm = np.linalg.norm(
            [
                fixed_mm - moving_mm,
                move_points(result.motion.forward, fixed_mm) - moving_mm,
                move_points(result.motion.backward, moving_mm) - fixed_mm,
            ],
            axis=-1,
        )
        there = LandmarkError(f"{fixed} to {moving}", before_mm, there_mm)
        back = LandmarkError(f"{moving} to {fixed}", before_mm, back_mm)
        found.append((back, there) if is_ventilation else (there, back))
    if not found:
        raise refusals[0]
    return min(found, key=lambda errors: errors[0].after_mm.mean())
