"""Connected parts of a mask, and erosion and dilation. SciPy's labelling takes four times as long."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import inner, kernel

_MOST_PARTS = 250


def components(mask: Array) -> tuple[Array, Array]:
    """Number the face-connected parts of a 3D mask from 1, the largest first.

    Returns the numbers (int32) and the voxel count of each number; that of the background, 0, is given as 0.
    """
    mask = np.ascontiguousarray(mask, bool)
    labels = np.zeros(mask.shape, np.int32)
    parent, length = np.empty((2, mask.shape[0] * mask.shape[1] * (mask.shape[2] // 2 + 1) + 1), np.int32)
    runs = _join_runs(mask, labels, parent, length)
    sizes = np.bincount(parent[1:runs], length[1:runs], runs).astype(np.int64)
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    rank = np.zeros(runs, np.int32)
    rank[order] = np.arange(1, len(order) + 1)
    _renumber(labels.ravel(), rank[parent[:runs]])
    return labels, np.concatenate([[0], sizes[order]])


def largest_components(mask: Array) -> tuple[Array, Array]:
    """`components`, as uint8 and without the specks that do not fit."""
    labels, sizes = components(mask)
    return labels.astype(np.uint8) * (labels <= _MOST_PARTS), sizes[: _MOST_PARTS + 1]


def looked_up(table: Array, labels: Array) -> Array:
    """`table[labels]` for uint8 labels and a table of bool or uint8, without NumPy's copy of the labels as indices."""
    flat = np.frombuffer(bytearray(labels.tobytes()).translate(table.tobytes().ljust(256, b"\0")), table.dtype)
    return flat.reshape(labels.shape)


def means_under(labels: Array, values: Array, count: int) -> Array:
    """The mean value under each of `count` uint8 labels; 0 for the background and for labels that are absent."""
    totals = np.zeros((2, count))
    _add_up(labels.ravel(), np.ascontiguousarray(values, np.float32).ravel(), totals)
    return totals[0] / np.maximum(totals[1], 1)


def dilated(voxels: Array) -> Array:
    """The largest value among each voxel and its six neighbours."""
    return _with_neighbours(voxels, np.maximum)


def eroded(voxels: Array) -> Array:
    """The smallest value among each voxel and its six neighbours. The array's border does not erode."""
    return _with_neighbours(voxels, np.minimum)


def _with_neighbours(voxels: Array, choose: np.ufunc) -> Array:
    source = voxels.view(np.uint8) if voxels.dtype == bool else voxels
    result = source.copy()
    for axis in range(3):
        into, taken = result.swapaxes(0, axis), source.swapaxes(0, axis)
        choose(into[1:], taken[:-1], out=into[1:])
        choose(into[:-1], taken[1:], out=into[:-1])
    return result.view(voxels.dtype)


@inner
def _root(parent: Array, run: int) -> int:
    while parent[run] != run:
        parent[run] = parent[parent[run]]
        run = parent[run]
    return run


@inner
def _join(parent: Array, first: int, second: int) -> None:
    a, b = _root(parent, first), _root(parent, second)
    parent[max(a, b)] = min(a, b)


@kernel
def _join_runs(mask: Array, labels: Array, parent: Array, length: Array) -> int:
    """Give each run along a row a number, and leave in `parent` the first run of the part that it belongs to."""
    run = 0
    parent[0] = 0
    for k in range(mask.shape[0]):
        for j in range(mask.shape[1]):
            i = 0
            while i < mask.shape[2]:
                if mask[k, j, i]:
                    run += 1
                    parent[run] = run
                    start = i
                    above = behind = 0
                    while i < mask.shape[2] and mask[k, j, i]:
                        labels[k, j, i] = run
                        if j > 0 and labels[k, j - 1, i] != above:
                            above = labels[k, j - 1, i]
                            if above:
                                _join(parent, run, above)
                        if k > 0 and labels[k - 1, j, i] != behind:
                            behind = labels[k - 1, j, i]
                            if behind:
                                _join(parent, run, behind)
                        i += 1
                    length[run] = i - start
                i += 1
    for n in range(run + 1):
        parent[n] = parent[parent[n]]
    return run + 1


@kernel
def _renumber(labels: Array, numbers: Array) -> None:
    for n in range(labels.size):
        labels[n] = numbers[labels[n]]


@kernel
def _add_up(labels: Array, values: Array, totals: Array) -> None:
    start, total = 0, 0.0
    for n in range(labels.size):
        total += values[n]
        if n + 1 == labels.size or labels[n + 1] != labels[n]:
            if labels[n]:
                totals[0, labels[n]] += total
                totals[1, labels[n]] += n + 1 - start
            start, total = n + 1, 0.0
