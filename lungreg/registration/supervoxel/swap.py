"""Alpha-beta swap (Boykov, Veksler and Zabih, 2001), run until no pair of labels lowers the energy."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import inner, kernel
from lungreg.registration.supervoxel.labelling import Problem
from lungreg.registration.supervoxel.max_flow import CUT_OFF, Network, max_flow, network_for
from lungreg.registration.supervoxel.swap_bounds import LEAST_GAIN, OpenMoves, open_moves


def swap_to_convergence(problem: Problem, start: Array) -> Array:
    """Labels that no swap improves, reached from `start` by swaps that each lower the energy."""
    labels = start.astype(np.int32)
    for _ in swap_rounds(problem, labels):
        pass
    return labels


def swap_rounds(problem: Problem, labels: Array) -> Iterator[int]:
    """Improve `labels` in place. After each round, yield how many pairs of labels the bounds left to max-flow."""
    count = len(labels)
    network = network_for(problem.graph)
    unsettled = np.ones(count, np.bool_)
    free, nodes = np.zeros(count, np.bool_), np.empty(count, np.int32)
    while unsettled.any():
        moves, pair_starts = _by_label_pair(open_moves(problem, labels, unsettled), problem.costs.shape[1])
        _swap_pairs(problem, moves, pair_starts, network, free, nodes, labels, unsettled)
        yield len(pair_starts) - 1


def _by_label_pair(moves: OpenMoves, label_count: int) -> tuple[OpenMoves, Array]:
    """The moves with those between the same two labels together, the most promising pair first."""
    alpha, beta = moves.rows[:, 2:].T.astype(np.int64)
    pairs, pair_of = np.unique(np.minimum(alpha, beta) * label_count + np.maximum(alpha, beta), return_inverse=True)
    promise = np.bincount(pair_of, moves.bounds, len(pairs))
    order = np.lexsort((pair_of, promise[pair_of]))
    pair_starts = np.flatnonzero(np.diff(pair_of[order], prepend=-1, append=-2))
    return moves._replace(rows=moves.rows[order], bounds=moves.bounds[order]), pair_starts


@kernel
def _swap_pairs(
    problem: Problem,
    moves: OpenMoves,
    pair_starts: Array,
    network: Network,
    free: Array,
    nodes: Array,
    labels: Array,
    unsettled: Array,
) -> None:
    """For each pair, cut the nodes that hold one of its labels and lie in a patch that might gain."""
    members, rows, _ = moves
    first, heads, _, _ = problem.graph
    for pair in range(len(pair_starts) - 1):
        alpha, beta = rows[pair_starts[pair], 2], rows[pair_starts[pair], 3]
        count = 0
        for row in range(pair_starts[pair], pair_starts[pair + 1]):
            for n in range(rows[row, 0], rows[row, 1]):
                p = members[n]
                if labels[p] == alpha or labels[p] == beta:
                    free[p], nodes[count] = True, p
                    count += 1
        if count == 0:
            continue
        present_cut = _pose_cut(problem, labels, alpha, beta, network, free, nodes, count)
        gains = max_flow(problem.graph, network, nodes, count) < present_cut - LEAST_GAIN
        for n in range(count):
            p = nodes[n]
            label = beta if network.height[p] == CUT_OFF else alpha
            free[p], network.height[p] = False, 0
            if gains and label != labels[p]:
                labels[p], unsettled[p] = label, True
                for arc in range(first[p], first[p + 1]):
                    unsettled[heads[arc]] = True


@inner
def _pose_cut(
    problem: Problem, labels: Array, alpha: int, beta: int, network: Network, free: Array, nodes: Array, count: int
) -> float:
    """Fill the network, in which the source's side takes β; return the cut that the labels make at present."""
    costs, moves, graph = problem
    gap = _gap(moves, alpha, beta)
    cut = 0.0
    for n in range(count):
        p = nodes[n]
        gain_of_beta = np.float64(costs[p, alpha]) - np.float64(costs[p, beta])
        for arc in range(graph.first[p], graph.first[p + 1]):
            q, weight = graph.heads[arc], graph.weights[arc]
            if free[q]:
                network.capacity[arc] = weight * gap
                if labels[p] == beta and labels[q] == alpha:
                    cut += weight * gap
            else:
                network.capacity[arc] = 0
                gain_of_beta += weight * (_gap(moves, alpha, labels[q]) - _gap(moves, beta, labels[q]))
        network.supply[p] = gain_of_beta
        cut += max(gain_of_beta if labels[p] == alpha else -gain_of_beta, 0.0)
    return cut


@inner
def _gap(moves: Array, a: int, b: int) -> float:
    """The squared distance between two labels."""
    dx = np.float64(moves[0, a]) - moves[0, b]
    dy = np.float64(moves[1, a]) - moves[1, b]
    dz = np.float64(moves[2, a]) - moves[2, b]
    return dx * dx + dy * dy + dz * dz
