"""Fields that can be inverted, and one motion from two directions (section II-D)."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.field import Field, Motion
from lungreg.geometry.field_algebra import compose, invert
from lungreg.kernels.threads import parallel_map

_SAFE_CELLS = 0.4  # a linear B-spline cannot fold if no control point moves further than this


def exponential(velocity: Field) -> Field:
    """Scaling and squaring."""
    largest = np.abs(velocity.vectors_mm).reshape(-1, 3).max(axis=0) / velocity.grid.spacing_mm
    squarings = int(np.ceil(np.log2(max(largest.max() / _SAFE_CELLS, 1))))
    field = velocity.scaled(0.5**squarings)
    for _ in range(squarings):
        field = compose(field, field)
    return field


def meet_half_way(forward: Field, backward: Field) -> Motion:
    """Each direction goes half its way, and from there back along half of the other."""

    def joined(fields: tuple[Field, Field]) -> Field:
        there, back = (field.scaled(0.5) for field in fields)
        return invert(back, there.grid, start=fields[0], after=there)

    return Motion(*parallel_map(joined, [(forward, backward), (backward, forward)]))
