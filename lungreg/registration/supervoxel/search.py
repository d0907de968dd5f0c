"""One level of the supervoxel method in one direction: clusters, their graph, costs, and the labels of the swaps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from lungreg.errors import InputError
from lungreg.features.mind import mind
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume
from lungreg.registration.driver import Direction
from lungreg.registration.missing_data import discount_unseen
from lungreg.registration.supervoxel.adjacency import Supervoxels
from lungreg.registration.supervoxel.graph import Graph, graph_of
from lungreg.registration.supervoxel.labelling import blank_problem, coupled_start
from lungreg.registration.supervoxel.mind_cost import LabelCube, fill_mind_costs
from lungreg.registration.supervoxel.slic import slic
from lungreg.registration.supervoxel.swap import swap_to_convergence
from lungreg.settings.supervoxel import SupervoxelSettings

INTENSITY_RANGE_HU = 2000.0
"""The paper's threshold and filter take intensities from 0 to 1, which are −1000 to 1000 HU here."""

_CONTRAST_FLOOR_HU = 200.0  # keeps Eq. 5 finite between equal means
_PATCH_SIGMA_VOXELS = 0.35
_NOISE_HU = 5.0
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
Relaxation = Callable[[Array, float], Array]
"""From the likeness of two supervoxels (0 to 1) and the threshold, the share of its weight that their edge keeps."""


def search(level: Level, task: Task, relaxation: Relaxation = np.greater_equal) -> Labelling:
    settings, fixed = level.settings, task.fixed
    supervoxels = Supervoxels(
        slic(fixed, level.supervoxel_voxels, settings.compactness_hu, rounds=settings.slic_rounds)
    )
    problem = blank_problem(level.cube.moves_mm(fixed.grid), relaxed_graph(level, supervoxels, fixed, relaxation))
    fill_mind_costs(
        problem.costs,
        supervoxels,
        _described(fixed),
        lambda grid: _described(resample(task.moving, grid, task.prior)),
        level.cube,
        most_samples=settings.samples or None,
    )
    side, step_mm = level.cube.side, fixed.grid.spacing_mm * level.step_voxels
    tables = problem.costs[:, : side**3].reshape(-1, 1, side, side, side, copy=False)
    discount_unseen(tables, task.views, task.prior, supervoxels.centres_mm, level.supervoxel_mm, step_mm)
    labels = swap_to_convergence(problem, coupled_start(problem))
    return Labelling(supervoxels, problem.moves.T[labels])


def relaxed_graph(level: Level, supervoxels: Supervoxels, image: Volume, relaxation: Relaxation) -> Graph:
    """The edges between supervoxels that are alike, with the weights of Eq. 5.

    Displacements count in supervoxel widths, so that one kappa serves every level.
    """
    edges, means_hu = supervoxels.edges(), supervoxels.means(image.voxels)
    contrast_hu = np.abs(means_hu[edges[:, 0]] - means_hu[edges[:, 1]])
    weights = level.settings.kappa / level.supervoxel_mm**2 / (1 + contrast_hu / _CONTRAST_FLOOR_HU)
    weights *= relaxation(1 - contrast_hu / INTENSITY_RANGE_HU, level.settings.relaxation)
    return graph_of(len(means_hu), edges[weights > 0], weights[weights > 0])


def _described(image: Volume) -> Array:
    return mind(image.voxels, patch_sigma_voxels=_PATCH_SIGMA_VOXELS, noise=_NOISE_HU)
