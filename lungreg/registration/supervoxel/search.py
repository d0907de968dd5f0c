"""One level of the supervoxel method in one direction: clusters, their graph, costs, and the labels of the swaps."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from lungreg.errors import InputError
from lungreg.features.mind import mind
from lungreg.geometry.field_algebra import vectors_at
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume
from lungreg.registration.driver import Direction
from lungreg.registration.label_terms import Nodes
from lungreg.registration.supervoxel.adjacency import Supervoxels
from lungreg.registration.supervoxel.graph import Graph, graph_of
from lungreg.registration.supervoxel.labelling import add_offsets, blank_problem, coupled_start
from lungreg.registration.supervoxel.mind_cost import LabelCube, fill_mind_costs
from lungreg.registration.supervoxel.slic import slic
from lungreg.registration.supervoxel.swap import swap_to_convergence
from lungreg.registration.view import FISSURE_STIFFNESS, View, across_fissure
from lungreg.settings.supervoxel import SupervoxelSettings

INTENSITY_RANGE_HU = 2000.0
"""The paper's threshold and filter take intensities from 0 to 1, which are −1000 to 1000 HU here."""

_CONTRAST_FLOOR_HU = 200.0  # keeps Eq. 5 finite between equal means
_NOISE_HU = 5.0
_LEAST_INSIDE = 0.4  # of a supervoxel, for it to be a node
_MOST_COSTS = 2**28  # 1 GB


@dataclass(frozen=True, eq=False)
class Level:
    settings: SupervoxelSettings
    voxel_mm: float
    supervoxel_voxels: int
    reach_voxels: float
    step_voxels: float

    @property
    def cube(self) -> LabelCube:
        return LabelCube(Fraction(self.step_voxels), int(self.reach_voxels // self.step_voxels))

    @property
    def supervoxel_mm(self) -> float:
        return self.voxel_mm * self.supervoxel_voxels ** (1 / 3)

    def check_size(self, grid: Grid) -> None:
        nodes, labels = int(grid.size.prod()) // self.supervoxel_voxels, self.cube.side**3
        if nodes * labels > _MOST_COSTS:
            raise InputError(
                f"The level with voxels of {self.voxel_mm:g} mm has {nodes:,} supervoxels and {labels:,} labels, whose "
                "costs need more than 1 GB. Raise voxel_mm or supervoxel_voxels, or lower reach_voxels."
            )


@dataclass(frozen=True, eq=False)
class Labelling:
    supervoxels: Supervoxels
    moves_mm: Array
    """Each supervoxel's displacement, before the prior's."""


Task = Direction[Volume, Labelling]


def search(level: Level, task: Task) -> Labelling:
    settings, fixed = level.settings, task.fixed
    supervoxels = Supervoxels(
        slic(fixed, level.supervoxel_voxels, settings.compactness_hu, rounds=settings.slic_rounds)
    )
    edges = supervoxels.edges()
    nodes = _nodes(supervoxels, task.views[0])
    centres_mm, means_hu = supervoxels.centres_mm[nodes], supervoxels.means(fixed.voxels)[nodes]
    inner_edges = (np.cumsum(nodes) - 1)[edges[nodes[edges].all(axis=1)]]
    graph = relaxed_graph(level, inner_edges, means_hu, task.views[0].lobes_at(centres_mm))
    problem = blank_problem(level.cube.moves_mm(fixed.grid), graph)
    fill_mind_costs(
        problem.costs,
        supervoxels,
        _described(fixed, settings),
        lambda grid: _described(resample(task.moving, grid, task.prior), settings),
        level.cube,
        most_samples=settings.samples or None,
        nodes=nodes,
    )
    side, step_mm = level.cube.side, fixed.grid.spacing_mm * level.step_voxels
    tables = problem.costs[:, : side**3].reshape(-1, 1, side, side, side, copy=False)
    Nodes(task.views, task.prior, centres_mm, level.supervoxel_mm, step_mm).adjust(tables)
    if settings.regularise_total:
        add_offsets(problem, vectors_at(task.prior, task.prior.grid.to_index(centres_mm)))
    labels = swap_to_convergence(problem, coupled_start(problem))
    return Labelling(supervoxels, _spread(problem.moves.T[labels], nodes, edges))


def relaxed_graph(level: Level, edges: Array, means_hu: Array, lobes: Array) -> Graph:
    """The edges with the weights of Eq. 5, less what those between unlike supervoxels or lobes lose.

    Displacements count in supervoxel widths, so that one kappa serves every level.
    """
    settings, contrast_hu = level.settings, np.abs(means_hu[edges[:, 0]] - means_hu[edges[:, 1]])
    weights = settings.kappa / level.supervoxel_mm**2 / (1 + contrast_hu / _CONTRAST_FLOOR_HU)
    margin = 1 - contrast_hu / INTENSITY_RANGE_HU - settings.relaxation
    kept = (1 + np.tanh(margin / settings.relaxation_width / 2)) / 2 if settings.relaxation_width else margin >= 0
    weights *= np.maximum(kept, settings.relaxed_share)
    weights[across_fissure(*lobes[edges.T])] *= FISSURE_STIFFNESS
    return graph_of(len(means_hu), edges[weights > 0], weights[weights > 0])


def _nodes(supervoxels: Supervoxels, view: View) -> Array:
    """Which supervoxels take part. Around the lungs the view shows no detail, and would only hold them back."""
    if (
        view.part == "lungs"
        and (inside := supervoxels.means(view.inside(supervoxels.labels.grid)) > _LEAST_INSIDE).any()
    ):
        return inside
    return np.ones(len(supervoxels.sizes), bool)


def _spread(moves_mm: Array, nodes: Array, edges: Array) -> Array:
    """The nodes' displacements for all supervoxels: ring by ring, the others take the mean of their neighbours."""
    out, known = np.zeros((len(nodes), 3), np.float32), nodes.copy()
    out[nodes] = moves_mm
    arcs = np.concatenate([edges, edges[:, ::-1]])
    while len(arcs := arcs[~known[arcs[:, 1]]]):
        tails, heads = arcs[known[arcs[:, 0]]].T
        np.add.at(out, heads, out[tails] / np.bincount(heads)[heads, None])
        known[heads] = True
    return out


def _described(image: Volume, settings: SupervoxelSettings) -> Array:
    return mind(image.voxels, patch_sigma_voxels=settings.patch_sigma_voxels, noise=_NOISE_HU)
