"""The tree method as stages of the level driver (Fig. 1)."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import compose
from lungreg.registration.driver import Stages
from lungreg.registration.pair import Part, View
from lungreg.registration.tree.diffeomorphism import exponential, meet_half_way
from lungreg.registration.tree.lattice import Lattice, b_spline
from lungreg.registration.tree.search import Labels, Level, Problem, image_trees, search
from lungreg.settings.tree import TreeSettings


def stages(settings: TreeSettings, maps: Collection[str] = ()) -> Stages[Level, Lattice, Labels]:
    rows = list(zip(*(getattr(settings, name) for name in settings.per_level), strict=True))
    levels: dict[Part, Sequence[Level]] = {
        part: [Level(settings, *sizes) for covered, *sizes in rows if covered == part] for part, *_ in rows
    }
    return Stages(
        levels, pyramid, partial(search, trees=image_trees), densify, meet_half_way if settings.symmetric else None
    )


def pyramid(level: Level, view: View) -> Lattice:
    return Lattice.over(view, level.grid_mm * level.stretch, round(level.grid_mm / level.voxel_mm))


def densify(level: Level, problem: Problem, labels: Labels) -> Field:
    return compose(exponential(b_spline(labels.update, level.settings.spline_order)), problem.prior)
