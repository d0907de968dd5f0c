"""The shape of the lungs' deformation (Amelon et al., J Biomech 44, 2011), and how uneven their ventilation is."""

from __future__ import annotations

import numpy as np

from lungreg.analysis.regions.sums import REGION, Regions
from lungreg.analysis.table import Column, Table, ratio
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array
from lungreg.geometry.resample import resample
from lungreg.geometry.segment import box_around, pasted, scattered
from lungreg.geometry.volume import Volume

ADI = Column("mean_adi", "ADI", "", 3, "Mean anisotropic deformation index, from exhale to inhale. 0 is isotropic.")
SRI = Column("mean_sri", "SRI", "", 3, "Mean slab-rod index, from exhale to inhale. 0 is a slab, and 1 a rod.")
DEFECT = Column(
    "defect_percent",
    "Defect",
    "%",
    help="Ventilation defect percentage: the share of lung below the defect threshold, a share of both lungs' mean.",
)
VARIATION = Column(
    "coefficient_of_variation", "CoV", "", 3, "Coefficient of variation of the ventilation map: its SD over its mean."
)
_ISOTROPIC = 1e-4  # the ADI that float32 displacements can fake
_NEITHER = 0.5
_LEAST_STRETCH = 1e-3
_RIM_WEIGHT = 1e-6  # of a gradient that reaches across the pleura, which decides only where no other is near


def deformation_indices(forward: Field, lungs: Volume) -> dict[str, Volume]:
    """The maps "adi" and "sri" on the grid of `lungs`, and 0 outside them.

    The lungs slide along the chest wall, which is no deformation of theirs. So the field is differentiated, and the
    indices are interpolated, among the grid points that lie in the lungs.
    """
    box = lungs.bounding_box()
    part = lungs.cropped(box)
    near = box_around(part.grid.corners_mm(0.5), forward.grid) or (slice(None),) * 3
    field = Field(forward.vectors_mm[near], forward.grid.cropped(near))
    inside = resample(part, field.grid, order="nearest", outside=0).voxels != 0
    index = np.flatnonzero(inside | _stand_ins(part, Volume(inside.view(np.uint8), field.grid)))
    gradients, is_within = _gradients(field, inside, index)
    weights = np.where(is_within, np.float32(1), np.float32(_RIM_WEIGHT))

    def spread(values: Array) -> Array:
        return resample(Volume(scattered(values, index, field.grid), field.grid), part.grid).voxels

    total, maps = spread(weights), {}
    is_lung = (part.voxels != 0) & (total > 0)
    for name, values in zip(("adi", "sri"), _indices(_stretches(gradients)), strict=True):
        mean = np.divide(spread(weights * values.astype(np.float32)), total, np.zeros_like(total), where=is_lung)
        maps[name] = Volume(pasted(mean, box, lungs.grid), lungs.grid)
    return maps


def mechanics_table(regions: Regions, indices: dict[str, Volume], map: Volume, defect_threshold: float) -> Table:
    """A mean that is not positive has neither defects nor a coefficient of variation."""
    values = regions.values(map).astype(float)
    mean, deviation = regions.means_and_deviations(values)
    is_defect = values < defect_threshold / 100 * mean[0]
    columns = {
        REGION: regions.names,
        ADI: regions.means(regions.values(indices["adi"])),
        SRI: regions.means(regions.values(indices["sri"])),
        DEFECT: regions.means(is_defect) * (100 if mean[0] > 0 else np.nan),
        VARIATION: ratio(deviation, np.maximum(mean, 0)),
    }
    note = (
        "ADI is the anisotropic deformation index, 0 for an equal stretch in all directions. SRI is the slab-rod "
        f"index, from 0 (slab) to 1 (rod). A defect is lung below {defect_threshold:g}% of the map's mean in both "
        "lungs. CoV is the map's coefficient of variation."
    )
    return Table.of("Mechanics and heterogeneity", columns, note)


def _stand_ins(lungs: Volume, inside: Volume) -> Array:
    """The grid point nearest to each lung voxel that has no grid point of the lungs around it, as in a thin edge."""
    grid = inside.grid
    stranded = (resample(inside, lungs.grid).voxels == 0) & (lungs.voxels != 0)
    nearest = np.clip(np.rint(grid.to_index(lungs.grid.points_mm(stranded))), 0, grid.size - 1).astype(int)
    reached = np.zeros(grid.shape, bool)
    reached[tuple(nearest.T[::-1])] = True
    return reached


def _gradients(field: Field, inside: Array, index: Array) -> tuple[Array, Array]:
    """The deformation gradients `[row, column, point]` at flat indices, and which come from lung points alone.

    Differences are one-sided at the pleura.
    """
    shape, vectors_mm, is_lung = field.grid.shape, field.vectors_mm.reshape(-1, 3), inside.ravel()
    slopes, is_within = np.empty((3, 3, len(index))), is_lung[index]
    for axis, (stride, count) in enumerate(zip((1, shape[2], shape[1] * shape[2]), shape[::-1], strict=True)):
        position = index // stride % count
        before, after = index - stride * (position > 0), index + stride * (position < count - 1)
        has_before, has_after = is_lung[before] & (before < index), is_lung[after] & (after > index)
        is_within &= has_before | has_after
        before = np.where(has_after & ~has_before, index, before)
        after = np.where(has_before & ~has_after, index, after)
        steps = np.maximum((after - before) // stride, 1)
        slopes[:, axis] = (vectors_mm.take(after, axis=0) - vectors_mm.take(before, axis=0)).T / steps
    return np.einsum("ran,ac->rcn", slopes, field.grid.mm_to_index[:3, :3]) + np.eye(3)[..., None], is_within


def _stretches(gradients: Array) -> Array:
    """The principal stretches, largest first. The cubic's closed form is several times faster than LAPACK here."""
    deviator = np.einsum("ran,rbn->abn", gradients, gradients)
    mean = deviator.trace() / 3
    deviator[range(3), range(3)] -= mean
    (a, d, e), (_, b, f), (_, _, c) = deviator
    radius = np.sqrt((a * a + b * b + c * c + 2 * (d * d + e * e + f * f)) / 6)
    determinant = a * (b * c - f * f) - d * (d * c - e * f) + e * (d * f - b * e)
    angle = np.arccos(np.clip(determinant / np.maximum(2 * radius * radius * radius, 1e-300), -1, 1)) / 3
    largest, least = mean + 2 * radius * np.cos(angle), mean + 2 * radius * np.cos(angle + 2 * np.pi / 3)
    return np.sqrt(np.maximum([largest, 3 * mean - largest - least, least], _LEAST_STRETCH**2))


def _indices(stretches: Array) -> tuple[Array, Array]:
    """ADI and SRI are the polar coordinates of the same two ratios. An isotropic point has no angle."""
    rod, slab = np.maximum(stretches[:2] / stretches[1:] - 1, 0)
    adi = np.sqrt(rod * rod + slab * slab)
    return adi, np.where(adi > _ISOTROPIC, np.arctan2(rod, slab) / (np.pi / 2), _NEITHER)
