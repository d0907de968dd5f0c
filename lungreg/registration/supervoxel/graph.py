"""An undirected graph with weighted edges, in the form that the kernels read."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lungreg.geometry.grid import Array


class Graph(NamedTuple):
    """Each edge is two arcs. Those that leave node `p` are `first[p]` up to `first[p + 1]`."""

    first: Array
    heads: Array
    """The node at which each arc ends."""
    twins: Array
    """The arc that runs the other way."""
    weights: Array

    @property
    def tails(self) -> Array:
        """The node at which each arc starts."""
        return self.heads[self.twins]


def graph_of(node_count: int, edges: Array, weights: Array) -> Graph:
    """The graph with these rows of two nodes as its edges."""
    ends = edges.ravel()
    order = np.argsort(ends, kind="stable")
    arc_of_end = np.empty(len(ends), np.int32)
    arc_of_end[order] = np.arange(len(ends))
    first = np.searchsorted(ends[order], np.arange(node_count + 1))
    return Graph(
        first.astype(np.int32),
        ends[order ^ 1].astype(np.int32),
        arc_of_end[order ^ 1],
        weights[order // 2].astype(np.float32),
    )
