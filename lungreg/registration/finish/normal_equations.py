"""The data term of a Gauss-Newton step, lumped at the control points."""

from __future__ import annotations

from typing import Any

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import inner, kernel
from lungreg.kernels.simd import LANES, gather, load, minimum, padded, ramp, splat, store, store_first, truncate
from lungreg.kernels.threads import parallel_range

CELL = 4
"""Voxels from one control point to the next. The images have one more on every side, for the gradients."""

_TERMS = 9


def normal_equations(fixed: Array, warped: Array, active: Array, scale: float) -> Array:
    """`[9, k, j, i]`: `w g gᵀ` as xx, yy, zz, xy, xz, yz and then `w g r`, averaged under each control point's tent.

    `r` is the difference of the images, `g` the mean of their gradients per voxel, and `w` the weight of a Cauchy
    loss of this scale. Cells that are not `active` may be left out.
    """
    layers, rows, columns = active.shape
    halves = np.empty((layers, 2, _TERMS, rows + 1, columns + 1), np.float32)

    def lump(start: int, stop: int) -> None:
        room = np.empty((2, 2, _TERMS, padded(CELL * columns) + 2 * LANES), np.float32)
        _lump(start, stop, fixed, warped, active, np.float32(1 / scale**2), room, halves)

    parallel_range(lump, layers)
    sums = np.zeros((_TERMS, layers + 1, rows + 1, columns + 1), np.float32)
    sums[:, :-1] = halves[:, 0].swapaxes(0, 1)
    sums[:, 1:] += halves[:, 1].swapaxes(0, 1)
    return sums


@inner
def _slope(fixed: Array, warped: Array, at: int, step: int) -> Any:
    return (load(fixed, at + step) - load(fixed, at - step) + load(warped, at + step) - load(warped, at - step)) * 0.25


@inner
def _add(room: Array, at: int, both: Any, far: Any, share: float) -> None:
    """Share out a sum over a cell's rows among its four edges. `far` is the part that goes to the next row."""
    edge, near = room.size // 4, both - far
    store(room, at, load(room, at) + near * (1 - share))
    store(room, at + edge, load(room, at + edge) + near * share)
    store(room, at + 2 * edge, load(room, at + 2 * edge) + far * (1 - share))
    store(room, at + 3 * edge, load(room, at + 3 * edge) + far * share)


@kernel
def _lump(
    start: int, stop: int, fixed: Array, warped: Array, active: Array, softness: float, room: Array, out: Array
) -> None:
    """`room[row, layer, term, voxel]` gathers a row of cells; its first row is then complete and is summed along i."""
    _, rows, columns = active.shape
    width, plane, length = fixed.shape[2], fixed.shape[1] * fixed.shape[2], room.shape[3]
    zero, half = splat(np.float32(0)), room.size // 2
    for layer in range(start, stop):
        for at in range(0, room.size, LANES):
            store(room, at, zero)
        for row in range(rows + 1):
            for column in range(0, columns if row < rows else 0, LANES // CELL):
                wanted = False
                for cell in range(column, min(column + LANES // CELL, columns)):
                    wanted |= active[layer, row, cell]
                for k in range(CELL if wanted else 0):
                    xx = yy = zz = xy = xz = yz = xr = yr = zr = zero
                    xx2 = yy2 = zz2 = xy2 = xz2 = yz2 = xr2 = yr2 = zr2 = zero
                    for j in range(CELL):
                        at = (layer * CELL + k + 1) * plane + (row * CELL + j + 1) * width + column * CELL + 1
                        r = load(warped, at) - load(fixed, at)
                        w = 1 / (r * r * softness + 1)
                        x, y, z = _slope(fixed, warped, at, 1), _slope(fixed, warped, at, width), _slope(fixed, warped, at, plane)
                        wx, wy, wz, far = w * x, w * y, w * z, (j + 0.5) / CELL
                        xx, yy, zz, xy, xz, yz = xx + wx * x, yy + wy * y, zz + wz * z, xy + wx * y, xz + wx * z, yz + wy * z
                        xr, yr, zr = xr + wx * r, yr + wy * r, zr + wz * r
                        wx, wy, wz = wx * far, wy * far, wz * far
                        xx2, yy2, zz2, xy2, xz2 = xx2 + wx * x, yy2 + wy * y, zz2 + wz * z, xy2 + wx * y, xz2 + wx * z
                        yz2, xr2, yr2, zr2 = yz2 + wy * z, xr2 + wx * r, yr2 + wy * r, zr2 + wz * r
                    at, share = LANES + column * CELL, (k + 0.5) / CELL
                    _add(room, at, xx, xx2, share)
                    _add(room, at + length, yy, yy2, share)
                    _add(room, at + 2 * length, zz, zz2, share)
                    _add(room, at + 3 * length, xy, xy2, share)
                    _add(room, at + 4 * length, xz, xz2, share)
                    _add(room, at + 5 * length, yz, yz2, share)
                    _add(room, at + 6 * length, xr, xr2, share)
                    _add(room, at + 7 * length, yr, yr2, share)
                    _add(room, at + 8 * length, zr, zr2, share)
            for line in range(2 * _TERMS):
                store(room, line * length + LANES + columns * CELL, zero)
                to = ((layer * 2 * _TERMS + line) * (rows + 1) + row) * (columns + 1)
                for column in range(0, columns + 1, LANES):
                    first = truncate(minimum(ramp() + column, columns) * CELL) + (line * length + LANES)
                    sums = zero
                    for i in range(CELL):
                        sums += (gather(room, first + i) + gather(room, first - (i + 1))) * ((CELL - i - 0.5) / CELL**4)
                    store_first(out, to + column, sums, columns + 1 - column)
            for at in range(0, half, LANES):
                store(room, at, load(room, half + at))
                store(room, half + at, zero)
