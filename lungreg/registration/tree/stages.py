"""The tree method as stages of the level driver (Fig. 1)."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from lungreg.errors import InputError
from lungreg.features.descriptors import self_similarity
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import compose
from lungreg.geometry.volume import Volume
from lungreg.registration.driver import Stages
from lungreg.registration.tree.diffeomorphism import exponential, meet_half_way
from lungreg.registration.tree.hyper_labels import search_with_density
from lungreg.registration.tree.lattice import Lattice, b_spline
from lungreg.registration.tree.search import NOISE_HU, Labels, Level, Problem, search
from lungreg.registration.view import View
from lungreg.settings.tree import TreeSettings

_AXIAL_ROUNDS = 2  # of each level, to make up in part for the missing labels


def stages(settings: TreeSettings, maps: Collection[str] = ()) -> Stages[Level, Lattice, Labels]:
    """Hyper-labels join the search if their map is asked for."""
    if "hyper_label" in maps and settings.cost != "sad":
        raise InputError('Joint hyper-labels need the cost "sad", as in the paper preset: descriptors ignore density.')
    if "hyper_label" in maps and settings.optimiser != "tree":
        raise InputError('Joint hyper-labels need the optimiser "tree".')
    rounds = _AXIAL_ROUNDS if settings.labels == "axial" else 1
    return Stages(
        {part: [level for level in levels for _ in range(rounds)] for part, levels in settings.levels(Level).items()},
        pyramid,
        search_with_density if "hyper_label" in maps else search,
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
