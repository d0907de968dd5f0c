"""The data term of a Gauss-Newton step, lumped at the control points."""

from __future__ import annotations

from typing import Any

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import inner, kernel
from lungreg.kernels.simd import LANES, gather, load, minimum, padded, ramp, splat, store, store_first, truncate
from lungreg.kernels.threads import parallel_range

TERMS = 9
"""`w g gᵀ` as xx, yy, zz, xy, xz, yz, and then `w g r`."""
CURVATURE = 0.77
"""A factor on `w g gᵀ`, which lumping overstates. Without it every step would fall short."""


def normal_equations(fixed: Array, warped: Array, weights: Array, spans: Array, cell: int, scale: float) -> Array:
    """`[term, k, j, i]`, averaged under each control point's tent and multiplied by its weight.

    `r` is the difference of the images, `g` the mean of their gradients per voxel, and `w` the weight of a Cauchy
    loss of this `scale`. A cell is `cell` voxels wide. The images have one more voxel on every side, for the
    gradients, and a vector's room after each row. `spans` comes from `cell_spans`.
    """
    layers, _, columns = np.subtract(weights.shape, 1)
    sums = np.empty(TERMS * weights.size + LANES, np.float32)
    parallel_range(lambda start, stop: sums[start:stop].fill(0), len(sums), least=200_000)
    weights_with_room = np.concatenate([weights.ravel(), np.zeros(LANES)], dtype=np.float32)
    softness = np.float32(scale**-2)

    def lump(start: int, stop: int, parity: int) -> None:
        room = np.zeros((2, 2, TERMS, padded(cell * (columns + 1)) + 2 * LANES), np.float32)
        for layer in range(2 * start + parity, 2 * stop + parity, 2):
            _lump(layer, fixed, warped, weights_with_room, spans, cell, softness, room, sums)

    for parity in (0, 1):  # a layer of cells adds to the control points on both its sides
        parallel_range(lump, (layers + 1 - parity) // 2, parity)
    return sums[:-LANES].reshape(TERMS, *weights.shape)


def cell_spans(has_data: Array, cell: int) -> Array:
    """`[layer, row, vector]`: whether the cells under each vector of voxels touch a control point that has data."""
    near = has_data[1:] | has_data[:-1]
    near = near[:, 1:] | near[:, :-1]
    near = near[:, :, 1:] | near[:, :, :-1]
    return np.logical_or.reduceat(near, np.arange(0, near.shape[2], LANES // cell), axis=2)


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


@inner
def _add_cells(fixed: Array, warped: Array, first: int, cell: int, softness: float, room: Array, to: int) -> None:
    """The cells under one vector of voxels, from the flat position of the first."""
    width, plane, line = fixed.shape[2], fixed.shape[1] * fixed.shape[2], room.shape[3]
    for k in range(cell):
        xx = yy = zz = xy = xz = yz = xr = yr = zr = splat(np.float32(0))
        xx2 = yy2 = zz2 = xy2 = xz2 = yz2 = xr2 = yr2 = zr2 = xx
        for j in range(cell):
            at = first + k * plane + j * width
            r = load(warped, at) - load(fixed, at)
            x, y, z = _slope(fixed, warped, at, 1), _slope(fixed, warped, at, width), _slope(fixed, warped, at, plane)
            w = 1 / (r * r * softness + 1)
            a, b, c = w * x, w * y, w * z
            xx, yy, zz, xy, xz, yz = xx + a * x, yy + b * y, zz + c * z, xy + a * y, xz + a * z, yz + b * z
            xr, yr, zr = xr + a * r, yr + b * r, zr + c * r
            far = np.float32(j + 0.5) / np.float32(cell)
            a, b, c = a * far, b * far, c * far
            xx2, yy2, zz2, xy2, xz2, yz2 = xx2 + a * x, yy2 + b * y, zz2 + c * z, xy2 + a * y, xz2 + a * z, yz2 + b * z
            xr2, yr2, zr2 = xr2 + a * r, yr2 + b * r, zr2 + c * r
        share = np.float32(k + 0.5) / np.float32(cell)
        _add(room, to, xx, xx2, share)
        _add(room, to + line, yy, yy2, share)
        _add(room, to + 2 * line, zz, zz2, share)
        _add(room, to + 3 * line, xy, xy2, share)
        _add(room, to + 4 * line, xz, xz2, share)
        _add(room, to + 5 * line, yz, yz2, share)
        _add(room, to + 6 * line, xr, xr2, share)
        _add(room, to + 7 * line, yr, yr2, share)
        _add(room, to + 8 * line, zr, zr2, share)


@kernel
def _lump(
    layer: int,
    fixed: Array,
    warped: Array,
    weights: Array,
    spans: Array,
    cell: int,
    softness: float,
    room: Array,
    out: Array,
) -> None:
    """`room[row, layer, term, voxel]` gathers a row of cells; its first row is then complete and is summed along i."""
    rows, columns = spans.shape[1], (fixed.shape[2] - 2 - LANES) // cell
    line, half, zero = room.shape[3], room.size // 2, splat(np.float32(0))
    was_used = False
    for row in range(rows + 1):
        is_used = False
        for vector in range(spans.shape[2] if row < rows else 0):
            if spans[layer, row, vector]:
                first = ((layer * cell + 1) * fixed.shape[1] + row * cell + 1) * fixed.shape[2] + vector * LANES + 1
                _add_cells(fixed, warped, first, cell, softness, room, (vector + 1) * LANES)
                is_used = True
        if not (is_used or was_used):
            continue
        was_used = is_used
        for start in range(0, half, line):  # the tent, slid along each line in place
            store(room, start + LANES + columns * cell, zero)
            for at in range(start + LANES, start + LANES + columns * cell + 1, LANES):
                sums = zero
                for i in range(cell):
                    sums += (load(room, at + i) + load(room, at - i - 1)) * np.float32(cell - i - 0.5)
                store(room, at - LANES, sums * np.float32(1 / cell**4))
        for side in range(2):
            point = ((layer + side) * (rows + 1) + row) * (columns + 1)
            for column in range(0, columns + 1, LANES):
                places, weight = truncate(minimum(ramp() + column, columns) * cell), load(weights, point + column)
                for term in range(TERMS):
                    to = term * (weights.size - LANES) + point + column
                    sums = (
                        gather(room, places + (side * TERMS + term) * line) * weight * (CURVATURE if term < 6 else 1.0)
                    )
                    store_first(out, to, load(out, to) + sums, columns + 1 - column)
        for at in range(0, half, LANES):
            store(room, at, load(room, half + at))
            store(room, half + at, zero)
