"""How far each point may be from its true place, from the tree's exact marginals around a finished motion."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.field import Field
from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import parallel_map
from lungreg.registration.driver import Direction
from lungreg.registration.pair import View
from lungreg.registration.tree.search import Level, Problem, data_costs, image_trees, prior_steps, summed_marginals
from lungreg.registration.tree.stages import pyramid
from lungreg.settings.tree import TreeSettings

_LUNG_LEVEL = Level(TreeSettings(), voxel_mm=2.0, grid_mm=8.0, step_mm=2.0, radius=3)
_BODY_LEVEL = Level(TreeSettings(), voxel_mm=4.0, grid_mm=16.0, step_mm=4.0, radius=3)
_TEMPERATURE = 0.5


def uncertainty_mm(lungs: tuple[View, View], body: tuple[View, View], field: Field, seed: int) -> Volume:
    """On the field's grid, which lies over the first view of each part."""
    jobs = [(_LUNG_LEVEL, lungs), (_BODY_LEVEL, body)]
    in_lungs, in_body = (resample(v, field.grid).voxels for v in parallel_map(lambda j: _spread(*j, field, seed), jobs))
    return Volume(np.where(lungs[0].inside(field.grid, 5.0), in_lungs, in_body), field.grid)


def _spread(level: Level, views: tuple[View, View], field: Field, seed: int) -> Volume:
    """The root mean square of the labels' distances from the field, each weighted by its marginal probability."""
    fixed, moving = (pyramid(level, view) for view in views)
    problem: Problem = Direction(fixed, moving, field, None, True, np.random.default_rng(seed))
    trees = image_trees(level, problem)
    energies = summed_marginals(data_costs(level, problem)[:, 0], trees, level.stiffness, prior_steps(level, problem))
    energies = energies.reshape(len(energies), -1)
    odds = np.exp((energies.min(axis=1, keepdims=True) - energies) / np.float32(_TEMPERATURE * len(trees)))
    squares_mm = np.square((np.indices((2 * level.radius + 1,) * 3) - level.radius) * level.step_mm).sum(axis=0)
    spread_mm = np.sqrt(np.einsum("nl,l->n", odds, squares_mm.ravel().astype(np.float32)) / odds.sum(axis=1))
    return Volume(fixed.spread(spread_mm[:, None])[..., 0], fixed.grid)
