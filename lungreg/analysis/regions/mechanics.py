"""The shape of the lungs' deformation (Amelon et al., J Biomech 44, 2011), and how uneven their ventilation is."""

from __future__ import annotations

import numpy as np

from lungreg.analysis.regions.sums import REGION, Regions
from lungreg.analysis.table import Column, Table, ratio
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample, sample
from lungreg.geometry.segment import box_around, pasted, scattered
from lungreg.geometry.smoothing import box_mean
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
_RINGS = 2  # of grid points around the lungs that take their values
_MOST_SAMPLES = 400_000


class DeformationIndices:
    """The anisotropic deformation index "adi" and the slab-rod index "sri" of a field, in the lungs that it lies over.

    The lungs slide along the chest wall, which is no deformation of theirs. So the field is differentiated among the
    grid points that lie in the lungs, and the points around them take the indices of their neighbours.
    """

    def __init__(self, forward: Field, lungs: Volume) -> None:
        self._lungs, self._box = lungs, lungs.bounding_box()
        near = box_around(lungs.grid.cropped(self._box).corners_mm(0.5), forward.grid) or (slice(None),) * 3
        field = Field(forward.vectors_mm[near], forward.grid.cropped(near))
        inside = resample(lungs, field.grid, order="nearest", outside=0).voxels != 0
        index = np.flatnonzero(inside)
        gradients, is_within = _gradients(field, inside, index)
        if not is_within.any():  # a grid as coarse as the lungs
            index, inside = np.arange(inside.size), np.ones_like(inside)
            gradients, is_within = _gradients(field, inside, index)[0], inside.ravel()
        values = _indices(_stretches(gradients[..., is_within]))
        self._coarse = dict(zip(("adi", "sri"), _continued(values, index[is_within], field.grid), strict=True))

    def __getitem__(self, name: str) -> Volume:
        """A map on the lungs' grid, 0 outside them."""
        part, grid = self._lungs.cropped(self._box), self._lungs.grid
        return Volume(
            pasted(resample(self._coarse[name], part.grid).voxels * (part.voxels != 0), self._box, grid), grid
        )

    def means(self, regions: Regions) -> list[Array]:
        """Of both maps. In a large scan, from an even sample of its voxels."""
        some, grid = regions.thinned(_MOST_SAMPLES), self._lungs.grid
        points_mm = grid.to_mm(np.column_stack(np.unravel_index(some.index, grid.shape)[::-1]))
        return [some.means(sample(volume, points_mm)) for volume in self._coarse.values()]


def mechanics_table(regions: Regions, indices: DeformationIndices, map: Volume, defect_threshold: float) -> Table:
    """A mean that is not positive has neither defects nor a coefficient of variation."""
    values = regions.values(map).astype(float)
    mean, deviation = regions.means_and_deviations(values)
    is_defect = values < defect_threshold / 100 * mean[0]
    columns = {
        REGION: regions.names,
        **dict(zip((ADI, SRI), indices.means(regions), strict=True)),
        DEFECT: regions.means(is_defect) * (100 if mean[0] > 0 else np.nan),
        VARIATION: ratio(deviation, np.maximum(mean, 0)),
    }
    note = (
        "ADI is the anisotropic deformation index, 0 for an equal stretch in all directions. SRI is the slab-rod "
        f"index, from 0 (slab) to 1 (rod). A defect is lung below {defect_threshold:g}% of the map's mean in both "
        "lungs. CoV is the map's coefficient of variation."
    )
    return Table.of("Mechanics and heterogeneity", columns, note)


def _continued(maps: tuple[Array, ...], index: Array, grid: Grid) -> list[Volume]:
    """Values at flat indices, with the mean of their neighbours in the rings around them, and of all further out."""
    known = scattered(np.ones(len(index), np.float32), index, grid)
    filled = [scattered(values.astype(np.float32), index, grid) for values in maps]
    for _ in range(_RINGS):
        share = box_mean(known, 1)
        ring = (known == 0) & (share > 0)
        for values in filled:
            values[ring] = box_mean(values, 1)[ring] / share[ring]
        known[ring] = 1
    for values, own in zip(filled, maps, strict=True):
        values[known == 0] = own.mean()
    return [Volume(values, grid) for values in filled]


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
