"""Linear filters that act on one axis after another: smoothing, and resampling between parallel grids."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import kernel
from lungreg.kernels.simd import LANES, gather, load, padded, splat, store, store_first, to_float
from lungreg.kernels.threads import parallel_range

_ZERO = np.float32(0)


class Taps(NamedTuple):
    """Along one axis, `out[n] = sum over t of weights[t, n] * array[first[n] + t]`. The array continues its edge."""

    first: Array
    weights: Array

    @classmethod
    def sliding(cls, count: int, weights: Array) -> Taps:
        """The same centred weights at each of `count` positions."""
        return cls(np.arange(count) - len(weights) // 2, np.repeat(np.asarray(weights)[:, None], count, axis=1))

    @classmethod
    def from_matrix(cls, matrix: Array) -> Taps:
        """The band of a matrix `[out, in]`."""
        used = matrix != 0
        first = used.argmax(axis=1)
        width = int(np.max((matrix.shape[1] - used[:, ::-1].argmax(axis=1) - first) * used.any(axis=1), initial=1))
        wide = np.pad(matrix, ((0, 0), (0, width)))
        return cls(first, np.take_along_axis(wide, first[:, None] + np.arange(width), axis=1).T)


def as_kernel_input(array: Array) -> Array:
    """The array in one of the three types for which the image kernels are compiled."""
    if array.dtype == bool:
        array = array.view(np.uint8)
    return np.require(array, array.dtype if array.dtype in (np.int16, np.uint8) else np.float32, "CAW")


def filtered(array: Array, along_k: Taps, along_j: Taps, along_i: Taps) -> Array:
    """Apply the taps to an array `[k, j, i]`. The result is float32."""
    source = as_kernel_input(array)
    out = np.empty([len(taps.first) for taps in (along_k, along_j, along_i)], np.float32)
    planes, rows, columns = source.shape
    k_reads, j_reads = (
        np.ascontiguousarray(
            np.clip(taps.first[:, None] + np.arange(len(taps.weights)), 0, count - 1) * stride, np.intp
        )
        for taps, count, stride in ((along_k, planes, rows * columns), (along_j, rows, columns))
    )
    k_weights, j_weights = (np.ascontiguousarray(taps.weights.T, np.float32) for taps in (along_k, along_j))
    spare = padded(out.shape[2]) - out.shape[2]
    before = max(0, -int(along_i.first.min()))
    i_first = np.pad(along_i.first + before, (0, spare), "edge").astype(np.int32)
    i_weights = np.ascontiguousarray(np.pad(along_i.weights, ((0, 0), (0, spare))), np.float32)
    length = max(before + columns, int(i_first.max()) + len(i_weights)) + LANES
    slides = bool(np.all(np.diff(along_i.first) == 1))

    def filter_slices(start: int, stop: int) -> None:
        plane, row = np.zeros(rows * columns + LANES, np.float32), np.zeros(length, np.float32)
        for k in range(start, stop):
            _combine_planes(source, k_reads[k], k_weights[k], plane)
            _filter_plane(plane, columns, j_reads, j_weights, row, before, i_first, i_weights, slides, out[k])

    parallel_range(filter_slices, len(out))
    return out


@kernel
def _combine_planes(source: Array, reads: Array, weights: Array, plane: Array) -> None:
    count = plane.size - LANES
    whole = count - count % LANES
    for at in range(0, whole, LANES):
        sums = splat(_ZERO)
        for t in range(reads.size):
            sums += to_float(load(source, reads[t] + at)) * weights[t]
        store(plane, at, sums)
    for at in range(whole, count):
        plane[at] = 0
        for t in range(reads.size):
            plane[at] += source.flat[reads[t] + at] * weights[t]


@kernel
def _filter_plane(
    plane: Array,
    columns: int,
    j_reads: Array,
    j_weights: Array,
    row: Array,
    before: int,
    i_first: Array,
    i_weights: Array,
    slides: bool,
    out: Array,
) -> None:
    count = out.shape[1]
    for j in range(out.shape[0]):
        for i in range(0, columns, LANES):
            sums = splat(_ZERO)
            for t in range(j_reads.shape[1]):
                sums += load(plane, j_reads[j, t] + i) * j_weights[j, t]
            store(row, before + i, sums)
        for i in range(before):
            row[i] = row[before]
        for i in range(before + columns, row.size):
            row[i] = row[before + columns - 1]
        for i in range(0, count, LANES):
            sums = splat(_ZERO)
            if slides:
                for t in range(i_weights.shape[0]):
                    sums += load(row, i_first[i] + t) * load(i_weights, t * i_first.size + i)
            else:
                first = load(i_first, i)
                for t in range(i_weights.shape[0]):
                    sums += gather(row, first + t) * load(i_weights, t * i_first.size + i)
            store_first(out, j * count + i, sums, count - i)
