"""One level of the tree method in one direction: data costs, trees, and the labels that min-sum finds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import field_on
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import AIR_HU
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import parallel_map
from lungreg.registration.driver import Direction
from lungreg.registration.label_terms import Nodes
from lungreg.registration.tree.label_costs import label_costs
from lungreg.registration.tree.lattice import Lattice
from lungreg.registration.tree.min_sum import best_labels, min_marginals
from lungreg.registration.tree.spanning_tree import Tree, lattice_edges, minimum_spanning_tree
from lungreg.registration.view import across_fissure
from lungreg.settings.tree import TreeSettings

NOISE_HU = 15.0
_PERTURBATION = 0.6
_LARGEST_TABLES_GB = 8
_FORBIDDEN = np.float32(1e7)


@dataclass(frozen=True, eq=False)
class Level:
    settings: TreeSettings
    voxel_mm: float
    grid_mm: float
    step_mm: float
    radius: int

    @property
    def stretch(self) -> Array:
        return np.array([1, 1, self.settings.slice_ratio])

    @property
    def stiffness(self) -> float:
        """The cost of one step between neighbours (Eq. 2)."""
        return self.settings.alpha * self.step_mm**2 / self.grid_mm

    @property
    def knee(self) -> float:
        """The difference between neighbours, in steps, beyond which its cost grows only linearly."""
        return self.settings.slip_strain * self.grid_mm / self.step_mm or np.inf


@dataclass(frozen=True, eq=False)
class Labels:
    """What a search found at each point of the control grid."""

    update: Field
    nu: Volume | None = None
    """The hyper-label, if there is one."""
    nu_step: float = 0.0


Problem = Direction[Lattice, Labels]


def search(level: Level, problem: Problem) -> Labels:
    costs = data_costs(level, problem)[:, 0]
    if level.settings.optimiser == "graph-cut":
        from lungreg.registration.tree.graph_cut import cut_labels  # loads the other method's kernels

        labels = cut_labels(costs, lattice_edges(problem.fixed.nodes)[0], level.stiffness)
    else:
        labels = solve(costs, spanning_trees(level, problem), level.stiffness, prior_steps(level, problem), level.knee)
    return Labels(as_update(level, problem.fixed, labels))


def spanning_trees(level: Level, problem: Problem) -> list[Tree]:
    """The minimum spanning tree of the fixed image; if more are asked for, trees on perturbed weights.

    Known fissures are crossed last, so that each lobe hangs on the others by one edge.
    """
    lattice, trees = problem.fixed, level.settings.trees
    edges, differences = lattice.edges()
    if level.settings.tree_edges == "random":
        weights = problem.random.random((trees, len(edges)))
    elif trees == 1:
        weights = differences[None]
    else:
        weights = (differences + NOISE_HU) * np.exp(_PERTURBATION * problem.random.standard_normal((trees, len(edges))))
    if problem.views[0].lobes:
        lobes = problem.views[0].lobes_on(lattice.grid)[lattice.nodes]
        weights = weights + across_fissure(*lobes[edges.T]) * weights.max(initial=0)
    return [minimum_spanning_tree(lattice.count, edges, each) for each in weights]


def data_costs(level: Level, problem: Problem, scales: Array | None = None) -> Array:
    """`[node, table, dk, dj, di]`, against the moving image as the prior has warped it.

    There is one table, or with SAD one for each of `scales[node, table]`, which multiply the fixed density.
    """
    lattice, fine_mm = problem.fixed, min(level.voxel_mm, level.step_mm)
    per_voxel, per_step = round(level.voxel_mm / fine_mm), round(level.step_mm / fine_mm)
    _check_size(level, lattice.count * (1 if scales is None else scales.shape[1]))
    grid, margin = lattice.image.grid, level.radius * per_step
    shape = (np.array(grid.shape) - 1) * per_voxel + 1 + 2 * margin
    wide = Grid(shape, grid.spacing_mm / per_voxel, grid.to_mm([-margin / per_voxel] * 3))
    fixed = (lattice.descriptors or lattice.image).voxels
    if problem.moving.descriptors:
        moving = resample(problem.moving.descriptors, wide, problem.prior, order="nearest").voxels
    else:
        moving = resample(problem.moving.image, wide, problem.prior).voxels

    corners, cube = np.argwhere(lattice.nodes) * lattice.cube, np.argwhere(np.ones((lattice.cube,) * 3))
    picks = _picks(len(corners), len(cube), level.settings.samples, problem.random)
    starts, offsets = (index @ np.array(fixed.strides) // fixed.itemsize for index in (corners, cube))
    values = fixed.ravel()[starts[:, None] + offsets[picks]][:, None]
    if scales is not None:
        values = (values - AIR_HU) * scales[..., None].astype(np.float32) + AIR_HU
    costs = label_costs(values, moving, corners * per_voxel, cube * per_voxel, picks, level.radius, per_step)
    centres_mm = lattice.grid.points_mm(lattice.nodes)
    Nodes(problem.views, problem.prior, centres_mm, level.grid_mm, level.step_mm * level.stretch).adjust(costs)
    if level.settings.labels == "axial":
        costs += _FORBIDDEN * (np.count_nonzero(np.indices(costs.shape[2:]) - level.radius, axis=0) > 1)
    return costs


def prior_steps(level: Level, problem: Problem) -> Array:
    """The prior at the nodes, in label steps along the label axes."""
    prior_mm = field_on(problem.prior, problem.fixed.grid).vectors_mm[problem.fixed.nodes]
    return (prior_mm / (level.step_mm * level.stretch))[:, ::-1]


def solve(costs: Array, trees: list[Tree], stiffness: Array | float, offsets: Array, knee: Array | float) -> Array:
    """Labels `[node, axis]`: the exact optimum on one tree, or the least of the marginals of several."""
    if len(trees) == 1:
        return best_labels(costs, trees[0], stiffness, offsets, knee)
    marginals = summed_marginals(costs, trees, stiffness, offsets, knee)
    return np.transpose(np.unravel_index(marginals.reshape(len(costs), -1).argmin(axis=1), costs.shape[1:]))


def summed_marginals(
    costs: Array, trees: list[Tree], stiffness: Array | float, offsets: Array, knee: Array | float = np.inf
) -> Array:
    total, *others = parallel_map(lambda tree: min_marginals(costs.copy(), tree, stiffness, offsets, knee), trees)
    for marginals in others:
        total += marginals
    return total


def as_update(level: Level, lattice: Lattice, labels: Array) -> Field:
    steps = labels[:, :-4:-1] - level.radius
    return Field(lattice.spread(steps * level.step_mm * level.stretch), lattice.grid)


def _check_size(level: Level, tables: int) -> None:
    copies = 1 + level.settings.trees * (level.settings.trees > 1)
    size_gb = copies * tables * max((2 * level.radius + 1) ** 3, 4 * level.settings.samples) * 4e-9
    if size_gb > _LARGEST_TABLES_GB:
        raise InputError(
            f"The search on the {level.grid_mm:g} mm grid would need {size_gb:.0f} GB; the limit is "
            f"{_LARGEST_TABLES_GB} GB. Crop the scans to the chest, or choose a wider grid or a smaller radius."
        )


def _picks(nodes: int, voxels: int, samples: int, random: np.random.Generator) -> Array:
    """For each node, one random voxel from each of `samples` equal shares of its cube; or all of them."""
    if samples >= voxels:
        return np.arange(voxels)[None]
    bounds = np.arange(samples + 1, dtype=np.int32) * voxels // samples
    return bounds[:-1] + (random.random((nodes, samples), np.float32) * np.diff(bounds)).astype(np.int32)
