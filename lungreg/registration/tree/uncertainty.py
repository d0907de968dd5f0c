"""How far each point may be from its true place, from the tree's exact marginals around a finished motion."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.field import Field, Motion
from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import parallel_map
from lungreg.registration.driver import Direction
from lungreg.registration.pair import Pair
from lungreg.registration.tree.search import Level, Problem, data_costs, prior_steps, spanning_trees, summed_marginals
from lungreg.registration.tree.stages import pyramid
from lungreg.registration.view import View
from lungreg.settings.registration import Part
from lungreg.settings.tree import TreeSettings

_LEVELS: dict[Part, Level] = {
    "lungs": Level(TreeSettings(), voxel_mm=2.0, grid_mm=8.0, step_mm=2.0, radius=2),
    "body": Level(TreeSettings(), voxel_mm=4.0, grid_mm=16.0, step_mm=4.0, radius=2),
}
_TEMPERATURE = 0.4  # chosen so that the spread is about the size of real errors


def uncertainty_mm(pair: Pair, motion: Motion, seed: int) -> Volume:
    """On the grid of the forward field."""
    in_frame = pair.in_frame(motion)
    field = in_frame.backward if pair.is_swapped else in_frame.forward
    in_lungs, in_body = parallel_map(
        lambda part: resample(_spread(_LEVELS[part], pair.fixed_first(part), field, seed), field.grid).voxels, _LEVELS
    )
    spread_mm = np.where(pair.fixed_first("lungs")[0].inside(field.grid, 5.0), in_lungs, in_body)
    return Volume(spread_mm * np.float32(pair.size), motion.forward.grid)


def _spread(level: Level, views: tuple[View, View], field: Field, seed: int) -> Volume:
    """The root mean square of the labels' distances from the field, each weighted by its marginal probability."""
    fixed, moving = (pyramid(level, view) for view in views)
    problem: Problem = Direction(fixed, moving, views, field, None, True, np.random.default_rng(seed))
    trees = spanning_trees(level, problem)
    energies = summed_marginals(data_costs(level, problem)[:, 0], trees, level.stiffness, prior_steps(level, problem))
    energies = energies.reshape(len(energies), -1)
    odds = np.exp((energies.min(axis=1, keepdims=True) - energies) / np.float32(_TEMPERATURE * len(trees)))
    squares_mm = np.square((np.indices((2 * level.radius + 1,) * 3) - level.radius) * level.step_mm).sum(axis=0)
    spread_mm = np.sqrt(np.einsum("nl,l->n", odds, squares_mm.ravel().astype(np.float32)) / odds.sum(axis=1))
    return Volume(fixed.spread(spread_mm[:, None])[..., 0], fixed.grid)
