"""The data term: how well each control point's samples match under each displacement (section II-F)."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import overload

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import kernel
from lungreg.kernels.simd import LANES, Floats, absolute, bit_count, load, padded, splat, store_first, to_float
from lungreg.kernels.threads import parallel_range

_ROWS = 3  # rows of labels that share one reading of the samples


def label_costs(
    values: Array, moving: Array, corners: Array, cube: Array, picks: Array, radius: int, stride: int
) -> Array:
    """The mean distance between samples and the moving image, `[node, table, dk, dj, di]`.

    Parameters
    ----------
    values
        The fixed image's samples `[node, table, sample]`. Floats are compared by absolute difference, int32
        descriptors by the number of bits that differ.
    moving
        An array of the same type, with a margin of `radius * stride` around the cubes.
    corners, cube, picks
        Sample `s` of node `n`, under the first label, lies at `corners[n] + cube[picks[n, s]]` in `moving`. The
        corners' `i` are multiples of `stride`, the distance between labels.
    """
    count = 2 * radius + 1
    depth, height, width = moving.shape
    # Columns are dealt into `stride` runs, so that a row of labels reads neighbouring numbers.
    run = -(-width // stride)
    row = stride * run
    dealt = np.zeros((depth * height + _ROWS * stride) * row + padded(count), moving.dtype)
    runs = dealt[: depth * height * row].reshape(depth, height, stride, run)
    for first in range(stride):
        runs[:, :, first, : len(range(first, width, stride))] = moving[:, :, first::stride]
    starts, offsets = (
        (k.astype(np.int64) * height + j) * row + i % stride * run + i // stride for k, j, i in (corners.T, cube.T)
    )
    costs = np.empty((*values.shape[:2], count, count, count), np.float32)
    reads = (starts[:, None] + offsets[picks]).astype(np.uint32)
    parallel_range(_fill, len(costs), values, dealt, reads, stride * row, stride * row * height, costs)
    return costs


def _distance(a: Any, b: Any) -> Any:
    """Between a vector and a number, as its type asks."""


@overload(_distance, jit_options={"forceinline": True})
def _choose_distance(a: Any, b: Any) -> Any:
    def difference(a: Any, b: Any) -> Any:
        return absolute(a - b)

    def bits(a: Any, b: Any) -> Any:
        return bit_count(a ^ b)

    return difference if a == Floats else bits


@kernel
def _fill(start: int, stop: int, values: Array, moving: Array, reads: Array, row: int, plane: int, out: Array) -> None:
    _, tables, samples = values.shape
    count, share = out.shape[2], np.float32(1 / samples)
    for node in range(start, stop):
        for table in range(tables):
            for dk in range(count):
                for dj in range(0, count, _ROWS):
                    for di in range(0, count, LANES):
                        label = dk * plane + dj * row + di
                        a = b = c = splat(values.dtype.type(0))
                        for sample in range(samples):
                            at, value = label + reads[np.uintp(node), sample], values[np.uintp(node), table, sample]
                            a += _distance(load(moving, at), value)
                            b += _distance(load(moving, at + row), value)
                            c += _distance(load(moving, at + 2 * row), value)
                        to = (((node * tables + table) * count + dk) * count + dj) * count + di
                        # Spare lanes may run into the plane's next rows, which are written later.
                        keep = LANES if count <= LANES and (count - dj - _ROWS + 1) * count >= LANES else count - di
                        store_first(out, to, to_float(a) * share, keep)
                        if dj + 1 < count:
                            store_first(out, to + count, to_float(b) * share, keep)
                        if dj + 2 < count:
                            store_first(out, to + 2 * count, to_float(c) * share, keep)
