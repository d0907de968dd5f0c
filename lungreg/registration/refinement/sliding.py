"""The refinement as a whole: the lungs and the body are refined apart, so that they can slide, and then joined."""

from __future__ import annotations

from dataclasses import replace

from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import field_on
from lungreg.progress import Progress
from lungreg.registration.assembly import joined
from lungreg.registration.pair import Pair
from lungreg.registration.refinement.refinement import RefinementLevel, refine
from lungreg.settings.registration import Part, RegistrationSettings

_STIFFNESS = {"lungs": 0.016, "body": 0.011}
_SMALL_CELL_STIFFENING = 3  # a cell of two voxels averages less noise away
_BONE_STIFFENING = {"lungs": 0.0, "body": 120.0}  # or the lungs would draw the ribs along their own length
_NOISE_HU = {"lungs": 12.0, "body": 35.0}  # much of the body has no detail but noise
_POLISH = {4: 1.2, 2: 2.1}  # by cell
_FINEST_SHARE = 0.7  # of the scans' voxels; finer levels would fit the interpolation


def refine_apart(pair: Pair, part: Part, field: Field, settings: RegistrationSettings, progress: Progress) -> Field:
    """All levels of the lungs, or all but the last of the body."""
    views, levels = pair.stretched(part), _levels(pair, part, settings)
    levels = levels if part == "lungs" else levels[:-1]
    for n, level in enumerate(levels):
        with progress.stage((n / len(levels)) ** 2, f"Refining the {part}"):
            field = refine(views, field_on(field, views[0].grid(level.grid_mm)), level)
    return field


def refine_wall(pair: Pair, body: Field, lungs: Field, settings: RegistrationSettings) -> Field:
    """The body's last level, with the lungs held to their own field: the slip goes where the images allow it."""
    level = _levels(pair, "body", settings)[-1]
    both, lung_share = joined(body, lungs, pair.lungs[0], pair.body[0].grid(level.grid_mm))
    return refine(pair.body, both, level, held=lung_share >= 1)


def _levels(pair: Pair, part: Part, settings: RegistrationSettings) -> list[RefinementLevel]:
    voxels_mm = settings.lung_finish_mm if part == "lungs" else settings.body_finish_mm
    cells = [4] * (len(voxels_mm) - 1) + [settings.finest_cell if part == "lungs" else 2]
    finest_mm, steps = _FINEST_SHARE * pair.voxel_mm, settings.finish_steps
    stiffness = _STIFFNESS[part] * settings.finish_smoothness
    levels = [
        RefinementLevel(
            max(voxel_mm, finest_mm),
            cell,
            steps,
            stiffness * (_SMALL_CELL_STIFFENING if cell == 2 else 1),
            _NOISE_HU[part],
            _BONE_STIFFENING[part],
        )
        for voxel_mm, cell in zip(voxels_mm, cells, strict=True)
    ]
    if len(levels) > 1:
        levels[0] = replace(levels[0], steps=2 * steps)
    if part == "lungs":
        levels[-1] = replace(levels[-1], polish=_POLISH[cells[-1]])
    return levels
