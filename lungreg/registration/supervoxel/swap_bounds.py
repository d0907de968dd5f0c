"""Which swaps could lower the energy, found without solving any.

A patch is a connected set of nodes with one label. The change from a swap of α and β is at least the sum of the
changes from moving each patch's part by itself, since two neighbours that trade labels stay as far apart as they
were. So a swap can only gain if some part of some patch gains by moving to the other label.

That question is a minimum cut within the patch, and any flow bounds it from below. The flow used here takes one pass
for 16 labels at a time: from the rim of the patch to its first node, each node hands its gain or loss on to the
neighbours before it, as far as the edges carry it. The gain that is left over is the bound.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import inner, kernel
from lungreg.kernels.simd import LANES, least, load, maximum, minimum, splat, store
from lungreg.registration.supervoxel.labelling import Problem, label_offsets

LEAST_GAIN = 1e-6
"""A change in energy smaller than this is rounding: costs are float32, and of the order of 1."""


class OpenMoves(NamedTuple):
    """The moves of a patch to another label that the bound could not rule out, one in each row."""

    members: Array
    """The nodes, patch after patch."""
    rows: Array
    """Where the patch starts and stops in `members`, its label, and the other label."""
    bounds: Array


class _Scratch(NamedTuple):
    """What is known of each node of one patch, by its place in `members`."""

    place: Array
    terms: Array
    """The weight and the pull (x, y, z) of its edges out of the patch, the weight of those back, and its cost."""
    first: Array
    later: Array
    later_weights: Array
    """The last three list its neighbours in the patch that come after it."""
    handed_on: Array


def open_moves(problem: Problem, labels: Array, unsettled: Array) -> OpenMoves:
    """Look at the patches that hold an unsettled node, and mark them settled.

    Should the list run full, the remaining patches stay unsettled for the next call.
    """
    count, width = problem.costs.shape
    arcs, room = len(problem.graph.heads), 4 * (count + width)
    found = OpenMoves(np.empty(count, np.int32), np.empty((room, 4), np.int32), np.empty(room, np.float32))
    scratch = _Scratch(
        np.full(count, -1, np.int32),
        np.empty((count, 6), np.float32),
        np.zeros(count + 1, np.int32),
        np.empty(arcs, np.int32),
        np.empty(arcs, np.float32),
        np.empty((count + 1, LANES), np.float32),
    )
    used = _bound_patches(problem, labels, unsettled, scratch, found)
    return OpenMoves(found.members, found.rows[:used], found.bounds[:used])


@kernel
def _bound_patches(problem: Problem, labels: Array, unsettled: Array, scratch: _Scratch, found: OpenMoves) -> int:
    costs, moves, _ = problem
    _, terms, first, later, later_weights, handed_on = scratch
    members, rows, bounds = found
    count, width = costs.shape
    used, stop = 0, 0
    for seed in range(count):
        if not unsettled[seed] or used + width > len(bounds):
            continue
        start, alpha = stop, labels[seed]
        members[start] = seed
        stop = _grow_patch(problem, labels, unsettled, scratch, members, start)
        x, y, z = moves[0, alpha], moves[1, alpha], moves[2, alpha]
        for block in range(0, width, LANES):
            dx, dy, dz = label_offsets(moves, block, x, y, z)
            gap = dx * dx + dy * dy + dz * dz
            bound = splat(np.float32(0))
            for n in range(stop - 1, start - 1, -1):
                change = load(costs, members[n] * width + block) - terms[n, 5]
                change += gap * terms[n, 0] + dx * terms[n, 1] + dy * terms[n, 2] + dz * terms[n, 3]
                for link in range(first[n], first[n + 1]):
                    change += load(handed_on, later[link] * LANES) * later_weights[link]
                bound += minimum(change + gap * terms[n, 4], 0)
                per_weight = change * (np.float32(1) / max(terms[n, 4], np.float32(1e-20)))
                store(handed_on, n * LANES, maximum(minimum(per_weight, gap), 0 - gap))
            if least(bound) < -LEAST_GAIN:
                store(handed_on, count * LANES, bound)
                for lane in range(LANES):
                    if handed_on[count, lane] < -LEAST_GAIN:
                        rows[used, 0], rows[used, 1], rows[used, 2], rows[used, 3] = start, stop, alpha, block + lane
                        bounds[used] = handed_on[count, lane]
                        used += 1
    return used


@inner
def _grow_patch(
    problem: Problem, labels: Array, unsettled: Array, scratch: _Scratch, members: Array, start: int
) -> int:
    """List the patch of `members[start]` from there on, breadth first, with its terms; return where it stops."""
    costs, moves, graph = problem
    place, terms, first, later, later_weights, _ = scratch
    alpha = labels[members[start]]
    place[members[start]] = start
    n, stop, links = start, start + 1, first[start]
    while n < stop:
        p = members[n]
        unsettled[p] = False
        for term in range(5):
            terms[n, term] = 0
        terms[n, 5] = costs[p, alpha]
        for arc in range(graph.first[p], graph.first[p + 1]):
            q, weight = graph.heads[arc], graph.weights[arc]
            if labels[q] != alpha:
                terms[n, 0] += weight
                for axis in range(3):
                    terms[n, 1 + axis] += 2 * weight * (moves[axis, alpha] - moves[axis, labels[q]])
            elif 0 <= place[q] < n:
                terms[n, 4] += weight
            else:
                if place[q] < 0:
                    place[q], members[stop] = stop, q
                    stop += 1
                later[links], later_weights[links] = place[q], weight
                links += 1
        n += 1
        first[n] = links
    return stop
