"""One motion from the two directions' fields (section 3.5)."""

from __future__ import annotations

from lungreg.geometry.field import Field, Motion
from lungreg.geometry.field_algebra import compose
from lungreg.kernels.threads import parallel_map

_FIXED_POINT_STEPS = 5


def average_with_inverses(forward: Field, backward: Field) -> Motion:
    """Eqs. 9 and 10: each field's mean with the inverse of the other."""

    def averaged(fields: tuple[Field, Field]) -> Field:
        own, other = fields
        return Field((own.vectors_mm + fixed_point_inverse(other, own).vectors_mm) / 2, own.grid)

    return Motion(*parallel_map(averaged, [(forward, backward), (backward, forward)]))


def fixed_point_inverse(field: Field, start: Field) -> Field:
    """Repeat `v(x) = −u(x + v(x))` (Chen et al., 2008) on the grid of `start`.

    Where a field tears there is no inverse for Newton's method to find, whereas `v` stays among the field's own values.
    """
    inverse = Field(start.vectors_mm.copy(), start.grid)
    for _ in range(_FIXED_POINT_STEPS):
        inverse.vectors_mm[...] -= compose(inverse, field).vectors_mm
    return inverse
