"""Kernels that read an array between its voxels. Positions are rows of `i`, `j` and `k`, padded to whole vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import inner, kernel
from lungreg.kernels.simd import (
    LANES,
    below,
    gather_pair,
    load,
    maximum,
    minimum,
    ramp,
    store,
    store_first,
    to_float,
    truncate,
)


@inner
def _cell(position: Any, count: int) -> tuple[Any, Any]:
    """The voxel before a position, and the way from it to the next. Beyond the ends, the ends."""
    position = minimum(maximum(position, 0), count - 1)
    first = minimum(truncate(position), max(count - 2, 0))
    return first, position - to_float(first)


@inner
def _within(position: Any, count: int) -> Any:
    return below(-0.5001, position) * below(position, count - 0.4999)


@inner
def _along_row(array: Array, at: Any, share: Any, start: int) -> Any:
    left, right = gather_pair(array, start, at)
    return to_float(left) + (to_float(right) - to_float(left)) * share


@inner
def trilinear(source: Array, x: Any, y: Any, z: Any) -> Any:
    """The values at 16 positions. The source has two voxels or more along `i`, and continues its edge."""
    depth, height, width = source.shape
    next_row, next_plane = width * (height > 1), width * height * (depth > 1)
    (i, u), (j, v), (k, w) = _cell(x, width), _cell(y, height), _cell(z, depth)
    corner = (k * height + j) * width + i
    a, b = _along_row(source, corner, u, np.intp(0)), _along_row(source, corner, u, next_row)
    c, d = _along_row(source, corner, u, next_plane), _along_row(source, corner, u, next_plane + next_row)
    near, far = a + (b - a) * v, c + (d - c) * v
    return near + (far - near) * w


@kernel
def lattice_positions(k: int, matrix: Array, out: Array) -> None:
    """Fill `out[3, planes, rows, columns]` with `matrix @ (i, j, k, 1)`, for the planes from `k` on."""
    _, planes, rows, columns = out.shape
    at = 0
    for axis in range(3):
        for plane in range(planes):
            for j in range(rows):
                first = matrix[axis, 1] * j + matrix[axis, 2] * (k + plane) + matrix[axis, 3]
                for i in range(0, columns, LANES):
                    store(out, at, (ramp() + i) * matrix[axis, 0] + first)
                    at += LANES


@kernel
def add_parallel_field(k: int, offsets: Array, scale: Array, shift: Array, rows: Array, out: Array) -> None:
    """Add `offsets[3, ...]`, whose grid is parallel to the positions': there, index = `scale * (i, j, k) + shift`.

    `rows` is room for one plane of offsets, drawn out to the length of a row of positions, and for one more row.
    """
    _, depth, height, width = offsets.shape
    _, planes, count, columns = out.shape
    spare = height * columns
    for axis in range(3):
        for plane in range(planes):
            z = min(max(scale[2] * (k + plane) + shift[2], 0.0), depth - 1.0)
            z0 = min(int(z), depth - 2)
            for y in range(height):
                for x in range(width):
                    low = offsets[axis, z0, y, x]
                    rows[spare + x] = low + (offsets[axis, z0 + 1, y, x] - low) * np.float32(z - z0)
                for i in range(0, columns, LANES):
                    first, share = _cell((ramp() + i) * scale[0] + shift[0], width)
                    store(rows, y * columns + i, _along_row(rows, first, share, spare))
            for j in range(count):
                v = min(max(scale[1] * j + shift[1], 0.0), height - 1.0)
                y0 = min(int(v), height - 2)
                at = ((axis * planes + plane) * count + j) * columns
                for i in range(0, columns, LANES):
                    near = load(rows, y0 * columns + i)
                    offset = near + (load(rows, (y0 + 1) * columns + i) - near) * (v - y0)
                    store(out, at + i, load(out, at + i) + offset)


@kernel
def linear(source: Array, positions: Array, outside: float, out: Array) -> None:
    """Fill `out[rows, columns]`. An `outside` of NaN continues the edge."""
    depth, height, width = source.shape
    rows, columns = out.shape
    axis = positions.size // 3
    at = 0
    for row in range(rows):
        for column in range(0, columns, LANES):
            x, y, z = load(positions, at), load(positions, axis + at), load(positions, 2 * axis + at)
            values = trilinear(source, x, y, z)
            if outside == outside:
                within = _within(x, width) * _within(y, height) * _within(z, depth)
                values = values * within + (1 - within) * outside
            store_first(out, row * columns + column, values, columns - column)
            at += LANES


@kernel
def nearest(depth: int, height: int, width: int, positions: Array, mark_outside: bool, out: Array) -> None:
    """Fill `out[rows, columns]` with the flat position of the nearest voxel; or with -1 outside, if asked."""
    rows, columns = out.shape
    axis = positions.size // 3
    at = 0
    for row in range(rows):
        for column in range(0, columns, LANES):
            x, y, z = load(positions, at), load(positions, axis + at), load(positions, 2 * axis + at)
            voxel = truncate(minimum(maximum(z + 0.5, 0), depth - 1)) * height
            voxel = (voxel + truncate(minimum(maximum(y + 0.5, 0), height - 1))) * width
            voxel += truncate(minimum(maximum(x + 0.5, 0), width - 1))
            if mark_outside:
                voxel = (voxel + 1) * truncate(_within(x, width) * _within(y, height) * _within(z, depth)) - 1
            store_first(out, row * columns + column, voxel, columns - column)
            at += LANES
