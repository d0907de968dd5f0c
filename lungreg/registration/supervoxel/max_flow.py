"""Maximum flow and minimum cut by push and relabel (Goldberg and Tarjan, 1988), on any subset of a graph's nodes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import inner, kernel
from lungreg.registration.supervoxel.graph import Graph

CUT_OFF = 1 << 30
"""The height of a node from which no more flow can reach the sink: the source's side of the minimum cut."""


class Network(NamedTuple):
    """The state of a flow. It is as large as the whole graph, so that one serves every cut without a copy."""

    capacity: Array
    """By arc: what it can still carry."""
    supply: Array
    """By node: what the source gives it if positive, what the sink can take from it if negative."""
    height: Array
    queue: Array


def network_for(graph: Graph) -> Network:
    count = len(graph.first) - 1
    return Network(np.zeros(len(graph.heads)), np.zeros(count), np.zeros(count, np.int32), np.zeros(count, np.int32))


@kernel
def max_flow(graph: Graph, network: Network, nodes: Array, count: int) -> float:
    """Send all that can go from the source to the sink through `nodes[:count]`, and return how much that is.

    Arcs to other nodes must have no capacity, and those nodes no height. Afterwards, the source's side of a minimum
    cut has the height `CUT_OFF`.
    """
    first, heads, twins, _ = graph
    capacity, supply, height, queue = network
    flow = 0.0
    for n in range(count):
        flow += max(supply[nodes[n]], 0.0)
    while True:
        _measure_heights(graph, network, nodes, count)
        waiting = 0
        for n in range(count):
            if supply[nodes[n]] > 0 and height[nodes[n]] < CUT_OFF:
                queue[waiting] = nodes[n]
                waiting += 1
        if waiting == 0:
            break
        # Heights drift as nodes are lifted one by one, so they are measured anew after `count` lifts.
        front, lifts = 0, 0
        while waiting and lifts < count:
            p = queue[front]
            front = front + 1 if front + 1 < count else 0
            waiting -= 1
            while supply[p] > 0 and height[p] <= count:
                lowest = CUT_OFF
                for arc in range(first[p], first[p + 1]):
                    q = heads[arc]
                    if capacity[arc] > 0 and height[q] >= height[p]:
                        lowest = min(lowest, height[q])
                    elif capacity[arc] > 0:
                        pushed = min(supply[p], capacity[arc])
                        capacity[arc] -= pushed
                        capacity[twins[arc]] += pushed
                        supply[p] -= pushed
                        if supply[q] <= 0 < supply[q] + pushed:
                            queue[(front + waiting) % count] = q
                            waiting += 1
                        supply[q] += pushed
                        if supply[p] == 0:
                            break
                if supply[p] > 0:
                    height[p] = lowest + 1
                    lifts += 1
    for n in range(count):
        flow -= max(supply[nodes[n]], 0.0)
    return flow


@inner
def _measure_heights(graph: Graph, network: Network, nodes: Array, count: int) -> None:
    """Each node's distance from the sink along arcs that are not full, by a search backwards from the sink."""
    first, heads, twins, _ = graph
    capacity, supply, height, queue = network
    found = 0
    for n in range(count):
        height[nodes[n]] = CUT_OFF
        if supply[nodes[n]] < 0:
            height[nodes[n]] = 1
            queue[found] = nodes[n]
            found += 1
    done = 0
    while done < found < count:
        p = queue[done]
        done += 1
        for arc in range(first[p], first[p + 1]):
            q = heads[arc]
            if height[q] == CUT_OFF and capacity[twins[arc]] > 0:
                height[q] = height[p] + 1
                queue[found] = q
                found += 1
