"""The moving image under the control points' displacements, in the cells where it is needed."""

from __future__ import annotations

from typing import Any

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.geometry.interpolation import trilinear
from lungreg.kernels.compiler import inner, kernel
from lungreg.kernels.simd import LANES, gather_pair, minimum, ramp, store_first, to_float, truncate
from lungreg.kernels.threads import parallel_range


def warp_cells(moving: Array, positions: Array, spans: Array, cell: int, out: Array) -> None:
    """Fill `out` within the `spans`, given the control points' `positions[3, k, j, i]` as indices of `moving`."""
    parallel_range(_warp, len(spans), moving, positions, spans, cell, out)


@inner
def _edge(positions: Array, start: int, cells: Any, share: Any) -> Any:
    left, right = gather_pair(positions, start, cells)
    return left + (right - left) * share


@inner
def _sides(positions: Array, start: int, cells: Any, share: Any) -> tuple[Any, Any, Any, Any]:
    """One coordinate along the cells' four edges: the lower layer's two rows, and the way to the upper layer's."""
    row, layer = positions.shape[3], positions.shape[2] * positions.shape[3]
    near, far = _edge(positions, start, cells, share), _edge(positions, start + row, cells, share)
    return (
        near,
        far,
        _edge(positions, start + layer, cells, share) - near,
        _edge(positions, start + layer + row, cells, share) - far,
    )


@inner
def _between(sides: tuple[Any, ...], v: float, w: float) -> Any:
    near = sides[0] + sides[2] * w
    return near + (sides[1] + sides[3] * w - near) * v


@kernel
def _warp(start: int, stop: int, moving: Array, positions: Array, spans: Array, cell: int, out: Array) -> None:
    rows, columns = positions.shape[2] - 1, positions.shape[3] - 1
    axis, group, step = positions.size // 3, LANES // cell, np.float32(1 / cell)
    lane_cells = truncate(ramp() * step)
    share = (ramp() + 0.5) * step - to_float(lane_cells)
    for layer in range(start, stop):
        for row in range(rows):
            first = (layer * (rows + 1) + row) * (columns + 1)
            for column in range(0, columns, group):
                if not spans[layer, row, column // group]:
                    continue
                cells = minimum(lane_cells + column, columns - 1)
                x, y = _sides(positions, first, cells, share), _sides(positions, first + axis, cells, share)
                z = _sides(positions, first + 2 * axis, cells, share)
                for k in range(cell):
                    for j in range(cell):
                        v, w = np.float32((j + 0.5) * step), np.float32((k + 0.5) * step)
                        values = trilinear(moving, _between(x, v, w), _between(y, v, w), _between(z, v, w))
                        at = ((layer * cell + k + 1) * out.shape[1] + row * cell + j + 1) * out.shape[2]
                        store_first(out, at + column * cell + 1, values, (columns - column) * cell)
