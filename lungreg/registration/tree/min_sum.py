"""Exact min-sum on a tree, for labels along any number of axes (sections II-B and II-C of the paper).

`costs[node, a, b, ...]` is each node's table. An edge from `p` to `q` costs, summed over the label axes,
`stiffness * ((label_p + offset_p) - (label_q + offset_q))²`. The offsets, in label steps, are what the nodes have
been given before, so that the total is regularised and not the update (Eq. 4). Beyond a difference of `knee` steps the
square gives way to a straight line (Huber's loss), so that one large slip costs little more than many small ones.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import inner, kernel
from lungreg.kernels.simd import LANES, absolute, least, load, minimum, ramp, splat, store, store_first
from lungreg.registration.tree.spanning_tree import Tree

_INFINITY = np.float32(np.inf)
_ROWS = 4  # rows of a table that are convolved at once, to hide the latency of `minimum`


def best_labels(
    costs: Array, tree: Tree, stiffness: ArrayLike, offsets: Array | None = None, knee: ArrayLike = np.inf
) -> Array:
    """The labelling of least energy, `[node, axis]`. The tables (float32) are used up."""
    problem = _problem(costs, tree, stiffness, offsets, knee)
    _pass_messages(*problem, _room(costs), True)
    labels = np.empty((len(costs), costs.ndim - 1), np.int64)
    _read_labels(*problem, _room(costs), labels)
    return labels


def min_marginals(
    costs: Array, tree: Tree, stiffness: ArrayLike, offsets: Array | None = None, knee: ArrayLike = np.inf
) -> Array:
    """For each node and label, the least energy of a labelling that holds it, up to a constant for each node.

    They take the place of the tables (float32).
    """
    problem = _problem(costs, tree, stiffness, offsets, knee)
    for upward in (True, False):
        _pass_messages(*problem, _room(costs), upward)
    return costs


def _problem(
    costs: Array, tree: Tree, stiffness: ArrayLike, offsets: Array | None, knee: ArrayLike
) -> tuple[Array, ...]:
    if costs.dtype != np.float32 or not costs.flags.c_contiguous:
        raise ValueError("The tables are changed in place, so they must be contiguous float32.")
    axes = costs.ndim - 1
    offsets = np.zeros((len(costs), axes)) if offsets is None else offsets
    shifts = np.ascontiguousarray(offsets - offsets[tree.parents], np.float32)
    counts = np.array(costs.shape[1:], np.int64)
    penalty = np.array([np.full(axes, stiffness), np.full(axes, knee)], np.float32)
    return costs.reshape(len(costs), -1), counts, penalty, shifts, tree.parents, tree.order


def _room(costs: Array) -> Array:
    """Two tables to alternate between, and the edge costs along one axis."""
    return np.zeros((3, max(costs[0].size + 2 * _ROWS * LANES, max(costs.shape[1:]) * LANES)), np.float32)


@inner
def _convolve_axis(
    room: Array, source: int, target: int, size: int, count: int, weight: float, knee: float, shift: float
) -> None:
    """`target[r, t] = min over s of source[s, r] + weight * huber(s + shift - t)`: the first axis becomes the last.

    At a few dozen labels an axis, trying all of them in vectors is faster than the lower envelope.
    """
    rows, edge = size // count, 2 * room.shape[1]
    for t in range(0, count, LANES):
        for s in range(count):
            distance = absolute(ramp() + (t - s - shift))
            near = minimum(distance, knee)
            store(room, edge + s * LANES, near * (distance + distance - near) * weight)
        for r in range(0, rows, _ROWS):
            a = b = c = d = splat(_INFINITY)
            for s in range(count):
                cost, at = load(room, edge + s * LANES), np.uintp(s * rows + r)
                a = minimum(a, cost + room[source, at])
                b = minimum(b, cost + room[source, at + np.uintp(1)])
                c = minimum(c, cost + room[source, at + np.uintp(2)])
                d = minimum(d, cost + room[source, at + np.uintp(3)])
            out = target * room.shape[1] + r * count + t
            keep = LANES if count <= LANES else count - t  # a short row's spare lanes are overwritten by the next
            store_first(room, out, a, keep)
            if r + 1 < rows:
                store_first(room, out + count, b, keep)
            if r + 2 < rows:
                store_first(room, out + 2 * count, c, keep)
            if r + 3 < rows:
                store_first(room, out + 3 * count, d, keep)


@kernel
def _convolve(room: Array, size: int, counts: Array, penalty: Array, shifts: Array, sign: float) -> int:
    """Turn the table in `room[0]` into a message with a least value of 0. Returns the row that holds it."""
    at = np.intp(0)
    for axis in range(counts.size):
        _convolve_axis(room, at, 1 - at, size, counts[axis], penalty[0, axis], penalty[1, axis], sign * shifts[axis])
        at = 1 - at
    start = at * room.shape[1]
    store(room, start + size, splat(_INFINITY))
    lows = splat(_INFINITY)
    for n in range(start, start + size, LANES):
        lows = minimum(lows, load(room, n))
    low = least(lows)
    for n in range(start, start + size, LANES):
        store(room, n, load(room, n) - low)
    return int(at)


@kernel
def _pass_messages(
    tables: Array,
    counts: Array,
    penalty: Array,
    shifts: Array,
    parents: Array,
    order: Array,
    room: Array,
    upward: bool,
) -> None:
    """Upward, add each node's message to its parent's table (Eq. 3). Downward, add the parent's to the node's."""
    size = tables.shape[1]
    for turn in range(order.size):
        node = order[order.size - 1 - turn if upward else turn]
        parent = parents[node]
        if parent < 0:
            continue
        for n in range(size):
            room[0, n] = tables[node, n]
        message = room[_convolve(room, size, counts, penalty, shifts[node], 1.0)]
        if not upward:  # the message was made again, which is cheaper than to have kept it
            for n in range(size):
                room[0, n] = tables[parent, n] - message[n]
            message = room[_convolve(room, size, counts, penalty, shifts[node], -1.0)]
        table = tables[parent if upward else node]
        for n in range(size):
            table[n] += message[n]


@kernel
def _read_labels(
    tables: Array,
    counts: Array,
    penalty: Array,
    shifts: Array,
    parents: Array,
    order: Array,
    room: Array,
    labels: Array,
) -> None:
    """From the roots down, give each node the best label for its parent's."""
    edge = room[0]
    for node in order:
        parent, size = parents[node], 1
        edge[0] = 0
        for axis in range(counts.size - 1, -1, -1):
            for label in range(counts[axis] - 1, -1, -1):
                cost = np.float32(0)
                if parent >= 0:
                    distance = abs(label + shifts[node, axis] - labels[parent, axis])
                    near = min(distance, penalty[1, axis])
                    cost = np.float32(penalty[0, axis] * near * (2 * distance - near))
                for n in range(size):
                    edge[np.uintp(label * size + n)] = edge[n] + cost
            size *= counts[axis]
        best, low = 0, _INFINITY
        for n in range(size):
            if tables[node, n] + edge[n] < low:
                best, low = n, tables[node, n] + edge[n]
        for axis in range(counts.size - 1, -1, -1):
            best, labels[node, axis] = divmod(best, counts[axis])
