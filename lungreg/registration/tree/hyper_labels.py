"""The search with a fourth label axis for the change in density (section II-G).

`nu` is the fractional gain in volume from exhale to inhale: exhale density = (1 + nu) × inhale density. It means the
same in both directions, each of which has it on its own control points.
"""

from __future__ import annotations

import numpy as np

from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume
from lungreg.registration.tree.search import (
    Labels,
    Level,
    Problem,
    as_update,
    data_costs,
    prior_steps,
    solve,
    spanning_trees,
)

_LABELS = 5
_FIRST_STEP = 0.15


def search_with_density(level: Level, problem: Problem) -> Labels:
    """Each level halves the step, and centres its labels on the level before, as far as they stay at 0 or more."""
    lattice, earlier = problem.fixed, problem.earlier
    step, lowest = _FIRST_STEP, np.zeros(lattice.count)
    if earlier and earlier.nu:
        step = earlier.nu_step / 2
        lowest = np.maximum(resample(earlier.nu, lattice.grid).voxels[lattice.nodes] - _LABELS // 2 * step, 0)
    gains = 1 + lowest[:, None] + step * np.arange(_LABELS)

    if problem.is_forward:  # the fixed scan is the inhale one
        costs = data_costs(level, problem, gains)
    else:  # |I - g J| = g |I / g - J|
        costs = data_costs(level, problem, 1 / gains)
        costs *= gains.astype(np.float32)[..., None, None, None]
    stiffness = level.stiffness * np.array([level.settings.beta, 1, 1, 1])
    offsets = np.column_stack([lowest / step, prior_steps(level, problem)])
    labels = solve(costs, spanning_trees(level, problem), stiffness, offsets, np.array([np.inf, *[level.knee] * 3]))
    nu = lattice.spread((lowest + step * labels[:, 0])[:, None])[..., 0]
    return Labels(as_update(level, lattice, labels), Volume(nu, lattice.grid), step)
