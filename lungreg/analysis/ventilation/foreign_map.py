"""A measured map, or another tool's, read in the lungs of its CT."""

from __future__ import annotations

import numpy as np

from lungreg.analysis.checks.verdict import Check, at_least
from lungreg.analysis.ventilation.smoothing import SmoothingInside
from lungreg.features.components import eroded
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid, resample
from lungreg.geometry.segment import pasted
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume

PLACE = "Map lies on the lungs"
LEAST_SIGNAL_IN_PLACE = 0.93
_RIM_MM = 4.0
_DEEP = 0.97  # of what lies nearby is lung, beyond the rim
_FAINT = 0.1  # of an interpolated value must come from voxels with data
_COARSE_MM = 6.0
_FARTHEST_MM = 120.0


def map_in_lungs(map: Volume, lungs: Volume, field: Field | None = None) -> tuple[Volume, Array]:
    """The map, read through a field, on the lungs' grid and 0 outside them; and the lung in which it has no data.

    A map that was cut with another lung mask has zeros or NaN along the pleura. They are filled from the lung nearby.
    """
    box = lungs.bounding_box(3 * _RIM_MM)
    grid, inside = lungs.grid.cropped(box), lungs.voxels[box] != 0
    is_number = np.isfinite(map.voxels)
    numbers = np.where(is_number, map.voxels, 0).astype(np.float32)

    def read(voxels: Array) -> Array:
        return resample(Volume(voxels, map.grid), grid, field, outside=0).voxels

    def nearby(mask: Array) -> Array:
        return gaussian(mask.view(np.uint8), _RIM_MM / grid.spacing_mm[::-1])

    values, share = read(numbers), read(is_number.view(np.uint8))
    unknown = inside & (share <= _FAINT)
    is_cut_out = _is_cut_out(numbers)
    if is_cut_out or unknown.any():
        is_rim = nearby(inside) < _DEEP
        unknown &= ~(is_rim & (nearby(inside & ~unknown) > 1 - _DEEP))
        share = np.where(is_rim, read((numbers != 0).view(np.uint8)), share) if is_cut_out else share
    measured = inside & (share > _FAINT)
    values /= np.maximum(share, np.float32(_FAINT))
    if (inside & ~measured).any():
        values = np.where(measured, values, SmoothingInside(Volume(measured.view(np.uint8), grid), _RIM_MM)(values))
    whole = lungs.grid
    return Volume(pasted(values * inside, box, whole), whole), pasted(unknown, box, whole)


def check_place(map: Volume, lungs: Volume) -> Check:
    """Whether the lungs hold nearly as much of the map's signal as they would after any shift."""
    part = lungs.grid.cropped(lungs.bounding_box())
    tight = Grid.around(part.corners_mm(), _COARSE_MM)
    reach = round(_FARTHEST_MM / _COARSE_MM)
    grid = Grid(np.add(tight.shape, 2 * reach), _COARSE_MM, tight.origin_mm - reach * _COARSE_MM)
    inside = resample(lungs, grid, order="nearest", outside=0).voxels != 0
    numbers = Volume(np.nan_to_num(map.voxels.astype(np.float32), posinf=0, neginf=0), map.grid)
    signal = np.maximum(regrid(numbers, grid).voxels, 0) * map.grid.contains(grid.points_mm())
    if signal[inside].any():  # tracer in the airways or the stomach must not outweigh the lungs
        signal = np.minimum(signal, np.percentile(signal[inside][signal[inside] > 0], 90))
    held = np.fft.irfftn(np.fft.rfftn(signal) * np.conj(np.fft.rfftn(inside)), grid.shape, (0, 1, 2))
    held = np.roll(held, reach, (0, 1, 2))[: 2 * reach + 1, : 2 * reach + 1, : 2 * reach + 1]
    share = float(held[reach, reach, reach] / held.max()) if held.max() > 0 else 0.0
    shift_mm = _COARSE_MM * np.linalg.norm(np.subtract(np.unravel_index(held.argmax(), held.shape), reach))
    finding = f"The lungs hold {share:.0%} of the signal that they would hold after the best shift of the map."
    failure = f"It seems to lie {shift_mm:.0f} mm off. Give the CT that it was taken with."
    return at_least(PLACE, share, LEAST_SIGNAL_IN_PLACE, finding, failure, unit="%")


def _is_cut_out(values: Array) -> bool:
    """A masked map drops to zero from its full height, where a measured one fades."""
    present = values != 0
    edge = present & ~eroded(present)
    return bool(edge.any() and np.median(np.abs(values[edge])) > 0.5 * np.mean(np.abs(values[present])))
