"""The paper's comparison (section IV-B): graph cuts on the six-neighbour lattice in place of min-sum on a tree."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.registration.supervoxel.graph import graph_of
from lungreg.registration.supervoxel.labelling import blank_problem, coupled_start
from lungreg.registration.supervoxel.swap import swap_to_convergence


def cut_labels(costs: Array, edges: Array, stiffness: float) -> Array:
    """Labels `[node, axis]` for `costs[node, dk, dj, di]`. As in the paper, only the update is regularised."""
    labels = np.argwhere(np.ones(costs.shape[1:]))
    problem = blank_problem(labels - labels.mean(axis=0), graph_of(len(costs), edges, np.full(len(edges), stiffness)))
    problem.costs[:, : len(labels)] = costs.reshape(len(costs), -1)
    return labels[swap_to_convergence(problem, coupled_start(problem))]
