"""The supervoxel method as stages of the level driver."""

from __future__ import annotations

from collections.abc import Collection

from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import compose
from lungreg.geometry.volume import Volume
from lungreg.registration.driver import Stages
from lungreg.registration.supervoxel.guided_filter import guided_filter
from lungreg.registration.supervoxel.search import INTENSITY_RANGE_HU, Labelling, Level, Task, search
from lungreg.registration.supervoxel.symmetry import average_with_inverses
from lungreg.registration.view import View
from lungreg.settings.supervoxel import SupervoxelSettings


def stages(settings: SupervoxelSettings, maps: Collection[str] = ()) -> Stages[Level, Volume, Labelling]:
    """The label map comes with every search, so `maps` changes nothing."""
    levels = settings.levels(Level)
    return Stages(levels, pyramid, search, densify, average_with_inverses if settings.symmetric else None, label_map)


def pyramid(level: Level, view: View) -> Volume:
    grid = view.grid(level.voxel_mm)
    level.check_size(grid)
    return view.image(grid)


def densify(level: Level, task: Task, labelling: Labelling) -> Field:
    settings, vectors_mm = level.settings, labelling.moves_mm.take(labelling.supervoxels.labels.voxels, axis=0)
    if settings.filter_radius:
        guide = task.fixed.voxels / INTENSITY_RANGE_HU
        vectors_mm = guided_filter(vectors_mm, guide, settings.filter_radius, settings.filter_smoothness)
    return compose(Field(vectors_mm, task.fixed.grid), task.prior)


def label_map(labelling: Labelling) -> dict[str, Volume]:
    """Numbered from 1, since 0 is the background of a label map."""
    labels = labelling.supervoxels.labels
    return {"supervoxels": Volume(labels.voxels + 1, labels.grid)}
