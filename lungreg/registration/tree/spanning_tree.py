"""The minimum spanning tree over the control points (section II-B of the paper)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.geometry.grid import Array, neighbours
from lungreg.kernels.compiler import inner, kernel


@dataclass(frozen=True, eq=False)
class Tree:
    """A tree, or several if the graph is not connected."""

    parents: Array
    """Each node's parent; -1 for a root."""
    order: Array
    """The nodes, each after its parent."""


def lattice_edges(nodes: Array) -> tuple[Array, Array]:
    """The six-neighbour graph on the set points of a mask, which are numbered in array order.

    Returns the edges as rows of two numbers, and a mask `[axis, k, j, i]` of the points at which they start.
    """
    numbers = np.cumsum(nodes, dtype=np.int32).reshape(nodes.shape) - 1
    starts = np.zeros((3, *nodes.shape), bool)
    edges = []
    for axis in range(3):
        first, second = neighbours(axis)
        starts[axis][first] = joined = nodes[first] & nodes[second]
        edges.append(np.stack([numbers[first][joined], numbers[second][joined]], axis=1))
    return np.concatenate(edges), starts


def minimum_spanning_tree(count: int, edges: Array, weights: Array) -> Tree:
    """The lightest tree on `count` nodes. Of equal edges, the earlier one is preferred."""
    by_weight = np.ascontiguousarray(edges[np.argsort(weights, kind="stable")], np.int32)
    tree = Tree(np.full(count, -1, np.int32), np.empty(count, np.int32))
    groups, last = np.arange(count, dtype=np.int32), np.full(count, -1, np.int32)
    _grow(by_weight.ravel(), groups, last, np.empty(by_weight.size, np.int32), tree.parents, tree.order)
    return tree


@inner
def _group(groups: Array, node: int) -> int:
    while groups[node] != node:
        groups[node] = groups[groups[node]]
        node = groups[node]
    return node


@kernel
def _grow(ends: Array, groups: Array, last: Array, earlier: Array, parents: Array, order: Array) -> None:
    """Kruskal's algorithm, which finds the same tree as Prim's. `last` and `earlier` chain each node's edge ends."""
    for end in range(0, ends.size, 2):
        a, b = _group(groups, ends[end]), _group(groups, ends[end + 1])
        if a != b:
            groups[a] = b
            for at in (end, end + 1):
                earlier[at], last[ends[at]] = last[ends[at]], at
    # Depth first, so that a node's table is still in the cache when its parent wants it.
    # The stack grows down from the end of `order`, which the placed nodes never reach.
    placed, top = 0, order.size
    for root in range(order.size):
        if groups[root] == root:
            top -= 1
            order[top] = root
        while top < order.size:
            node = order[placed] = order[top]
            placed, top = placed + 1, top + 1
            at = last[node]
            while at >= 0:
                if ends[at ^ 1] != parents[node]:
                    top -= 1
                    order[top], parents[ends[at ^ 1]] = ends[at ^ 1], node
                at = earlier[at]
