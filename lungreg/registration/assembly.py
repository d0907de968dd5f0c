"""One fold-free motion over both whole scans, from the fields of the body and of the lungs."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.field import Field, Motion
from lungreg.geometry.field_algebra import field_on, fitted, invert, move_points
from lungreg.geometry.grid import Array, Box, Grid
from lungreg.geometry.resample import regrid
from lungreg.kernels.threads import side_by_side
from lungreg.registration.pair import Pair
from lungreg.registration.unfolding import unfolded
from lungreg.registration.view import View

_RAMP = 0.15, 0.45  # the shares of lung in a point's surroundings between which the lungs' field takes over
_LUNG_MOBILITY = 0.05
_FIT_SPACING = 0.73  # of the field's, so that the points fall everywhere in its cells
_FINEST_MM, _WIDEST_MM = 2.5, 5.0  # of the saved fields


def assembled(pair: Pair, body: Field, lungs: Field | None, backward: Field) -> Motion:
    """`backward` is a rough inverse to start from."""
    lattice = (lungs or body).grid
    widest_mm = max(_WIDEST_MM, 1.5 * pair.voxel_mm)
    spacing_mm = lattice.spacing_mm / np.ceil(lattice.spacing_mm / widest_mm - 1e-6)
    spacing_mm *= np.ceil(_FINEST_MM / spacing_mm - 1e-6)
    grid = _over_scan(pair.body[0], Grid(lattice.shape, spacing_mm, lattice.origin_mm))
    forward, share = joined(body, lungs, pair.lungs[0], grid)
    forward = unfolded(forward, _mobility(share))
    grid = _over_scan(pair.body[1], grid)

    def lung_points() -> tuple[Array, Array]:
        fine = pair.lungs[0].grid(_FIT_SPACING * spacing_mm)
        points_mm = fine.points_mm(_lung_share(pair.lungs[0], fine)[0] >= 1)
        moved_mm = move_points(forward, points_mm)
        return moved_mm, points_mm - moved_mm

    inverse, returns, mobility = side_by_side(
        lambda: invert(forward, grid, backward),
        lung_points,
        lambda: _mobility(_lung_share(pair.lungs[1], grid)[0]),
    )
    return Motion(forward, unfolded(fitted(inverse, *returns), mobility))


def joined(body: Field, lungs: Field | None, view: View, grid: Grid) -> tuple[Field, Array]:
    """The lungs' field in the lungs and the body's around them, on a grid; and the lungs' share at each point."""
    share, box = _lung_share(view, grid)
    vectors_mm = field_on(body, grid).vectors_mm.copy()
    if lungs:
        slip_mm = field_on(lungs, grid.cropped(box)).vectors_mm - vectors_mm[box]
        vectors_mm[box] += share[box][..., None] * slip_mm
    return Field(vectors_mm, grid), share


def _over_scan(view: View, lattice: Grid) -> Grid:
    return lattice.continued(view.scan.grid.corners_mm(0.52))


def _lung_share(view: View, grid: Grid) -> tuple[Array, Box]:
    """1 in the lungs up to the pleura, falling to 0 in the chest wall; and the box that holds all but zeros."""
    index = grid.to_index(view.corners_mm)
    ends = zip(np.floor(index.min(axis=0)).astype(int) - 1, np.ceil(index.max(axis=0)).astype(int) + 2, strict=True)
    box = tuple(slice(max(first, 0), last) for first, last in ends)[::-1]
    share = np.zeros(grid.shape, np.float32)
    share[box] = np.clip((regrid(view.region, grid.cropped(box)).voxels - _RAMP[0]) / (_RAMP[1] - _RAMP[0]), 0, 1)
    return share, box


def _mobility(lung_share: Array) -> Array:
    return np.where(lung_share < 1, np.float32(1), np.float32(_LUNG_MOBILITY))
