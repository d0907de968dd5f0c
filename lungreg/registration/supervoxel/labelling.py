"""The labelling problem of Eq. 2, and a start from which the swaps have little left to do."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import inner, kernel
from lungreg.kernels.simd import LANES, Vector, least, load, padded
from lungreg.kernels.threads import parallel_range
from lungreg.registration.supervoxel.graph import Graph

_COUPLINGS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)  # times the summed weight of a typical node's edges
_SMOOTHING_SWEEPS = 20
_NODES_AT_ONCE = 64


class Problem(NamedTuple):
    """Give each node a label, so that their costs plus `weight × |f_p − f_q|²` over the edges is least."""

    costs: Array
    """`[node, label]`, float32, filled up to whole vectors with infinity."""
    moves: Array
    """`[axis, label]`, float32: the displacement `f` that each label stands for."""
    graph: Graph


def blank_problem(moves: Array, graph: Graph) -> Problem:
    """A problem with these rows as its labels' displacements, whose costs the caller fills in."""
    count = len(moves)
    costs = np.empty((len(graph.first) - 1, padded(count)), np.float32)
    costs[:, count:] = np.inf
    table = np.zeros((3, padded(count)), np.float32)
    table[:, :count] = moves.T
    return Problem(costs, table, graph)


def add_offsets(problem: Problem, offsets: Array) -> None:
    """Make the edges charge for `f + offsets[node]` in place of `f`. The square's mixed term is a cost of each node."""
    costs, moves, graph = problem
    strain = graph.weights[:, None] * (offsets[graph.tails] - offsets[graph.heads])
    pulls = np.column_stack([np.bincount(graph.tails, part, len(costs)) for part in strain.T]).astype(np.float32)
    for start in range(0, len(costs), _NODES_AT_ONCE):
        some = slice(start, start + _NODES_AT_ONCE)
        costs[some] += np.einsum("nc,cl->nl", 2 * pulls[some], moves)


def energy(problem: Problem, labels: Array) -> float:
    costs, moves, graph = problem
    gaps = moves[:, labels[graph.tails]].astype(float) - moves[:, labels[graph.heads]]
    return float(costs[np.arange(len(labels)), labels].sum(dtype=float) + (graph.weights * gaps**2).sum() / 2)


def coupled_start(problem: Problem) -> Array:
    """Labels near a good minimum: the cheapest ones, drawn ever more firmly to a smoothed copy of themselves.

    A swap moves nodes of one label at a time, so from a poor start it cannot shift a region that holds many.
    """
    costs, moves, graph = problem
    count = len(costs)
    labels = np.empty(count, np.int32)
    smooth = np.zeros((count, 3), np.float32)
    typical_weight = max(float(graph.weights.sum(dtype=float)) / count, 1e-12)
    for coupling in np.float32(typical_weight) * np.array(_COUPLINGS, np.float32):
        parallel_range(_choose_labels, count, costs, moves, smooth, coupling, labels)
        _smooth_on_graph(graph, moves, labels, coupling, smooth)
    return labels


@inner
def label_offsets(moves: Array, label: int, x: float, y: float, z: float) -> tuple[Vector, Vector, Vector]:
    """From a point to the displacements of 16 labels."""
    width = moves.shape[1]
    return load(moves, label) - x, load(moves, width + label) - y, load(moves, 2 * width + label) - z


@kernel
def _choose_labels(
    start: int, stop: int, costs: Array, moves: Array, smooth: Array, coupling: float, labels: Array
) -> None:
    width = costs.shape[1]
    for p in range(start, stop):
        x, y, z = smooth[p, 0], smooth[p, 1], smooth[p, 2]
        best, best_block = np.float32(np.inf), 0
        for block in range(0, width, LANES):
            dx, dy, dz = label_offsets(moves, block, x, y, z)
            lowest = least(load(costs, p * width + block) + (dx * dx + dy * dy + dz * dz) * coupling)
            if lowest < best:
                best, best_block = lowest, block
        best = np.float32(np.inf)
        for label in range(best_block, best_block + LANES):
            gap = (moves[0, label] - x) ** 2 + (moves[1, label] - y) ** 2 + (moves[2, label] - z) ** 2
            if costs[p, label] + coupling * gap < best:
                best = costs[p, label] + coupling * gap
                labels[p] = label


@kernel
def _smooth_on_graph(graph: Graph, moves: Array, labels: Array, coupling: float, smooth: Array) -> None:
    """Gauss-Seidel sweeps on `coupling × |smooth − f|²` plus the smoothness term of `smooth`."""
    first, heads, _, weights = graph
    for _sweep in range(_SMOOTHING_SWEEPS):
        for p in range(len(labels)):
            label, total = labels[p], coupling
            x, y, z = coupling * moves[0, label], coupling * moves[1, label], coupling * moves[2, label]
            for arc in range(first[p], first[p + 1]):
                q, weight = heads[arc], weights[arc]
                x += weight * smooth[q, 0]
                y += weight * smooth[q, 1]
                z += weight * smooth[q, 2]
                total += weight
            smooth[p, 0], smooth[p, 1], smooth[p, 2] = x / total, y / total, z / total
