"""Linear filters that act on one axis after another: smoothing, and resampling between parallel grids."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import inner, kernel
from lungreg.kernels.simd import LANES, gather_pair, load, padded, splat, store, store_first, to_float
from lungreg.kernels.threads import parallel_range

PlaneHook = Callable[[int, Array], Any]

_ZERO = np.float32(0)
_BLOCK = 4 * LANES  # sums that are kept going at once
_LINES = 8  # rows between the two passes of a plane; reading one at once would wait for its stores


class Taps(NamedTuple):
    """Along one axis, `out[n] = sum over t of weights[t, n] * array[first[n] + t]`. The array continues its edge."""

    first: Array
    weights: Array

    @classmethod
    def sliding(cls, count: int, weights: Array) -> Taps:
        """The same centred weights at each of `count` positions."""
        return cls(np.arange(count) - len(weights) // 2, np.repeat(np.asarray(weights)[:, None], count, axis=1))

    @classmethod
    def linear(cls, positions: Array, count: int) -> Taps:
        """Interpolation at fractional positions in an axis of `count` items."""
        first, share = np.divmod(positions.clip(0, count - 1), 1)
        return cls(first.astype(int), np.array([1 - share, share]))

    def reads(self, count: int, stride: int) -> tuple[Array, Array]:
        """The flat places `[out, tap]` in an axis of `count` items, and their weights."""
        places = (self.first[:, None] + np.arange(len(self.weights))).clip(0, count - 1) * stride
        return places.astype(np.intp), np.ascontiguousarray(self.weights.T, np.float32)


def as_kernel_input(array: Array) -> Array:
    """The array in one of the three types for which the image kernels are compiled."""
    if array.dtype == bool:
        array = array.view(np.uint8)
    return np.require(array, array.dtype if array.dtype in (np.int16, np.uint8) else np.float32, ["C", "A", "W"])


def filtered(array: Array, along_k: Taps, along_j: Taps, along_i: Taps, *, then: PlaneHook | None = None) -> Array:
    """Apply the taps to an array `[k, j, i]`. The result is float32.

    `then(k, plane)` may change each finished plane while it is still in the processor's cache.
    """
    source = as_kernel_input(array)
    out = np.empty([len(taps.first) for taps in (along_k, along_j, along_i)], np.float32)
    planes, rows, columns = source.shape
    k_reads, k_weights = along_k.reads(planes, rows * columns)
    j_reads, j_weights = along_j.reads(rows, columns)
    count, width = out.shape[2], len(along_i.weights)
    before = max(0, -int(along_i.first.min()))
    length = max(before + columns, int(along_i.first.max()) + before + width) + _BLOCK
    if np.all(np.diff(along_i.first) == 1) and np.all(along_i.weights == along_i.weights[:, :1]):
        i_reads, i_weights = along_i.first[0] + before + np.arange(width), along_i.weights[:, 0]
    else:
        i_reads, i_weights = np.zeros(padded(count), int), np.zeros((width + width % 2, padded(count)))
        i_reads[:count], i_weights[:width, :count] = along_i.first + before, along_i.weights
    across = before, i_reads.astype(np.int32), i_weights.astype(np.float32).ravel()

    def filter_slices(start: int, stop: int) -> None:
        plane, lines = np.zeros(rows * columns + _BLOCK, np.float32), np.zeros((_LINES, length), np.float32)
        for k in range(start, stop):
            _combine_planes(source, k_reads[k], k_weights[k], plane)
            _filter_plane(plane, columns, j_reads, j_weights, lines, *across, out[k])
            if then:
                then(k, out[k])

    parallel_range(filter_slices, len(out))
    return out


@inner
def _weighted_block(source: Array, at: int, reads: Array, weights: Array, first: int, count: int) -> tuple[Any, ...]:
    a = b = c = d = splat(_ZERO)
    for t in range(first, first + count):
        read, weight = at + reads.flat[t], weights.flat[t]
        a += to_float(load(source, read)) * weight
        b += to_float(load(source, read + LANES)) * weight
        c += to_float(load(source, read + 2 * LANES)) * weight
        d += to_float(load(source, read + 3 * LANES)) * weight
    return a, b, c, d


@inner
def _store_block(out: Array, at: int, block: tuple[Any, ...], count: int) -> None:
    store_first(out, at, block[0], count)
    if count > LANES:
        store_first(out, at + LANES, block[1], count - LANES)
    if count > 2 * LANES:
        store_first(out, at + 2 * LANES, block[2], count - 2 * LANES)
    if count > 3 * LANES:
        store_first(out, at + 3 * LANES, block[3], count - 3 * LANES)


@kernel
def _combine_planes(source: Array, reads: Array, weights: Array, plane: Array) -> None:
    count = plane.size - _BLOCK
    for at in range(0, count if count >= _BLOCK else 0, _BLOCK):
        at = min(at, count - _BLOCK)
        a, b, c, d = _weighted_block(source, at, reads, weights, np.intp(0), reads.size)
        store(plane, at, a)
        store(plane, at + LANES, b)
        store(plane, at + 2 * LANES, c)
        store(plane, at + 3 * LANES, d)
    for at in range(count if count < _BLOCK else 0):
        plane[at] = 0
        for t in range(reads.size):
            plane[at] += source.flat[reads[t] + at] * weights[t]


@kernel
def _filter_plane(
    plane: Array,
    columns: int,
    j_reads: Array,
    j_weights: Array,
    lines: Array,
    before: int,
    i_reads: Array,
    i_weights: Array,
    out: Array,
) -> None:
    """`i_reads` has either each tap's place, if one set of weights slides along the row, or each output's first."""
    (rows, count), length, taps = out.shape, lines.shape[1], j_reads.shape[1]
    for top in range(0, rows, _LINES):
        for j in range(top, min(top + _LINES, rows)):
            line = (j - top) * length
            for i in range(0, columns, _BLOCK):
                _store_block(
                    lines, line + before + i, _weighted_block(plane, i, j_reads, j_weights, j * taps, taps), _BLOCK
                )
            for i in range(line, line + before):
                lines.flat[i] = lines.flat[line + before]
            last = splat(lines.flat[line + before + columns - 1])
            for i in range(before + columns, length - LANES, LANES):
                store(lines, line + i, last)
        for j in range(top, min(top + _LINES, rows)):
            line, room = (j - top) * length, (rows - j) * count  # what runs past a row is overwritten by the next
            if i_reads.size == i_weights.size:
                for i in range(0, count, _BLOCK):
                    block = _weighted_block(lines, line + i, i_reads, i_weights, np.intp(0), i_reads.size)
                    _store_block(out, j * count + i, block, room - i)
                continue
            for i in range(0, count, LANES):
                sums, first = splat(_ZERO), load(i_reads, i)
                for t in range(0, i_weights.size // i_reads.size, 2):
                    left, right = gather_pair(lines, line + t, first)
                    at = t * i_reads.size + i
                    sums += left * load(i_weights, at) + right * load(i_weights, at + i_reads.size)
                store_first(out, j * count + i, sums, room - i)
