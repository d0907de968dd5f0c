"""The sizes that an image may have. Readers check them on the header, before any voxel is read."""

from __future__ import annotations

import math

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry.grid import Grid

MAX_VOXELS = 1024 * 1024 * 2000
MAX_SIDE_VOXELS = 8192
MAX_SIDE_MM = 3000.0
MAX_PHASES = 100
MAX_TEXT_BYTES = 32 << 20
MIN_SCAN_SIDE_VOXELS = 4
MIN_SCAN_DIAGONAL_MM = 10.0  # a mouse pup's chest


def check_grid(grid: Grid, what: str) -> None:
    """Refuse a grid that is past the limits or is no grid at all. `what` starts the message."""
    size = "×".join(map(str, grid.size))
    if math.prod(grid.shape) > MAX_VOXELS or max(grid.shape) > MAX_SIDE_VOXELS:
        raise InputError(
            f"{what} is too large: {size} voxels. The limit is {MAX_VOXELS:,} voxels, and {MAX_SIDE_VOXELS} a side."
        )
    if min(grid.shape) < 1:
        raise InputError(f"{what} has no voxels.")
    if (
        not np.isfinite(grid.index_to_mm).all()
        or grid.spacing_mm.min() <= 0
        or abs(np.linalg.det(grid.direction)) < 0.1
    ):
        raise InputError(
            f"{what} has no valid geometry: its spacing, origin or axes are zero, parallel or not numbers."
        )
    if (longest_mm := (grid.size * grid.spacing_mm).max()) > MAX_SIDE_MM:
        raise InputError(
            f"{what} is {longest_mm:.0f} mm across; the limit is {MAX_SIDE_MM:.0f} mm. Is its spacing in millimetres?"
        )


def check_frames(grid: Grid, count: int, what: str) -> None:
    """Refuse a file of several volumes that is too large as a whole."""
    if count > MAX_PHASES or count * math.prod(grid.shape) > 3 * MAX_VOXELS:
        raise InputError(
            f"{what} is too large: {count} volumes of {'×'.join(map(str, grid.size))} voxels. The limit is "
            f"{MAX_PHASES} volumes, and {3 * MAX_VOXELS:,} voxels in all."
        )


def check_scan_grid(grid: Grid, what: str) -> None:
    """Also refuse what is too small to be a scan of a chest."""
    check_grid(grid, what)
    if (slices := min(grid.shape)) < MIN_SCAN_SIDE_VOXELS:
        found = "is a 2D image" if slices == 1 else f"has only {slices} slices"
        raise InputError(f"{what} {found}; a 3D scan of {MIN_SCAN_SIDE_VOXELS} slices or more is needed.")
    if (diagonal_mm := np.linalg.norm(grid.size * grid.spacing_mm)) < MIN_SCAN_DIAGONAL_MM:
        raise InputError(f"{what} is only {diagonal_mm:.2g} mm across. Is its spacing in millimetres?")
