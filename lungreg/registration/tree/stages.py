"""The tree method as stages of the level driver (Fig. 1)."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from lungreg.errors import InputError
from lungreg.features.descriptors import self_similarity
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import compose
from lungreg.geometry.volume import Volume
from lungreg.registration.driver import Stages
from lungreg.registration.tree.diffeomorphism import exponential, meet_half_way
from lungreg.registration.tree.hyper_labels import search_with_density
from lungreg.registration.tree.lattice import Lattice, b_spline
from lungreg.registration.tree.search import NOISE_HU, Labels, Level, Problem, image_trees, search
from lungreg.registration.view import View
from lungreg.settings.tree import TreeSettings


def stages(settings: TreeSettings, maps: Collection[str] = ()) -> Stages[Level, Lattice, Labels]:
    """Hyper-labels join the search if their map is asked for."""
    if "hyper_label" in maps and settings.cost != "sad":
        raise InputError('Joint hyper-labels need the cost "sad", as in the paper preset: descriptors ignore density.')
    return Stages(
        settings.levels(Level),
        pyramid,
        search_with_density if "hyper_label" in maps else partial(search, trees=image_trees),
        densify,
        meet_half_way if settings.symmetric else None,
        lambda labels: {"hyper_label": labels.nu} if labels.nu else {},
        is_bulky="hyper_label" in maps,
    )


def pyramid(level: Level, view: View) -> Lattice:
    lattice = Lattice.over(view, level.grid_mm * level.stretch, round(level.grid_mm / level.voxel_mm))
    if level.settings.cost == "sad":
        return lattice
    return replace(lattice, descriptors=Volume(self_similarity(lattice.image.voxels, NOISE_HU), lattice.image.grid))


def densify(level: Level, problem: Problem, labels: Labels) -> Field:
    return compose(exponential(b_spline(labels.update, level.settings.spline_order)), problem.prior)
