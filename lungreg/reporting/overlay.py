"""Two scans in one picture: the first in magenta, the second in green, and grey where they agree."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import AIR_HU
from lungreg.geometry.volume import Volume

WINDOW_HU = (-1000.0, 200.0)
_GAMMA = 0.75  # lifts small vessels out of the dark
PLANES = {  # the LPS directions to the right of the picture, down it, and through it: as radiologists view them
    "axial": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "coronal": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    "sagittal": ((0, 1, 0), (0, 0, -1), (-1, 0, 0)),
}


def plane_grid(name: str, centre_mm: ArrayLike, around: Grid, pixel_mm: float = 1.0) -> Grid:
    """One slice through `centre_mm` that spans `around`. `voxels[0]` of a volume on it is an upright picture."""
    axes = np.array(PLANES[name], float).T
    box = Grid.around(around.corners_mm(), pixel_mm, axes)
    return Grid((1, *box.shape[1:]), pixel_mm, box.to_mm((0, 0, box.to_index(centre_mm)[2])), axes)


def overlay_planes(
    first: Volume,
    second: Volume,
    centre_mm: ArrayLike,
    *,
    around: Grid | None = None,
    field: Field | None = None,
    pixel_mm: float = 1.0,
) -> dict[str, Array]:
    """The three planes through `centre_mm` as RGB pictures, with `second` read through `field`."""
    pictures = {}
    for name in PLANES:
        grid = plane_grid(name, centre_mm, around or first.grid, pixel_mm)
        magenta, green = grey(first, grid), grey(second, grid, field)
        pictures[name] = np.stack([magenta, green, magenta], axis=-1)
    return pictures


def grey(volume: Volume, plane: Grid, field: Field | None = None) -> Array:
    """A scan on a `plane_grid`, as a picture in the lung window."""
    hu = resample(volume, plane, field, outside=AIR_HU).voxels[0]
    return np.rint(255 * np.interp(hu, WINDOW_HU, (0, 1)) ** _GAMMA).astype(np.uint8)
