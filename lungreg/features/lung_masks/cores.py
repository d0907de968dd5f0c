"""The insides of a scan's bodies of air, and which of them are lungs. Lengths and volumes are an adult's."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lungreg.features.components import components, dilated, eroded, largest_components, looked_up, means_under
from lungreg.geometry.grid import Array, Box
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import AIR_HU
from lungreg.geometry.volume import Volume

SOFT_TISSUE_HU = -200
LUMEN_ABOVE_AIR_HU = 110

_EVERY_OTHER = (slice(None, None, 2),) * 3
_THICK_MM = 4.5
_WALL_CONTRAST_HU = 130
_THINNEST_WALL_MM = 8
_MOST_EXPOSED = 0.3
_OPEN_LUNG_ML = 150
_LEAST_CORE_ML, _LEAST_CORE_G = 10, 8  # bowel gas can be as large as a lung, but hardly as heavy
_LARGEST_GAS_ML = 700
_LEAST_MASS_SHARE, _LEAST_LOBE_SHARE = 0.1, 0.03  # of the heaviest core; the second if it is too dense to be gas
_FURTHEST_LUNG_MM = 170  # above or below the heaviest core, between their centres
_ROOM_EXPOSURE = 0.6
_ROOM_SPREAD_HU = 30
_MORE_OPEN_ENDS = 0.45
# What makes a core a cut lung, by its exposure: a share of the lungs' density, and HU above air.
_CUT_EXPOSURE, _CUT_DENSITY, _CUT_ABOVE_AIR_HU = (0.35, 0.6, 0.72), (0.35, 0.55, 0.8), (35, 90, 170)
_CAVITY_DENSITY = 0.3  # of the lung's
_LEAST_CAVITY_ML = 8


@dataclass(frozen=True, eq=False)
class Cores:
    """The arrays other than `labels` have one entry for each label."""

    labels: Array
    air_hu: float
    """What air measures in this scan. Scatter lifts it in cone-beam CT."""
    mean_hu: Array
    is_enclosed: Array
    is_lung: Array
    is_from_lung: Array
    """Whether it was split from a lung's core."""
    is_cavity: Array
    """Whether it is a wide space without tissue that was split from a lung's core: a bulla, or gas beside the lung."""

    @property
    def in_lung(self) -> Array:
        return looked_up(self.is_lung, self.labels)

    @classmethod
    def of(cls, hu: Volume, below_hu: float) -> Cores:
        cores, coarse = eroded(hu.voxels < below_hu), hu.cropped(_EVERY_OTHER)
        sideways, lengthways = _exposure(coarse, (1, 2)), _exposure(coarse, (0,))
        labels, sizes = largest_components(cores)
        exposure = means_under(labels[_EVERY_OTHER], sideways, len(sizes))
        enclosed = looked_up(exposure < _MOST_EXPOSED, labels)
        inner = (sideways == 0) & ~enclosed[_EVERY_OTHER]
        if np.count_nonzero(inner) * coarse.grid.voxel_ml > _OPEN_LUNG_ML:  # joined to the room by the mouth or a tube
            within = resample(Volume(inner, coarse.grid), hu.grid, order="nearest").voxels
            labels, sizes = largest_components(cores & (within | ~dilated(within) | enclosed))
            exposure = means_under(labels[_EVERY_OTHER], sideways, len(sizes))
        mean_hu, core_ml = means_under(labels, hu.voxels, len(sizes)), sizes * hu.grid.voxel_ml
        open_ends = means_under(labels[_EVERY_OTHER], lengthways, len(sizes))
        air_hu, is_cut_lung = _cut_lungs(mean_hu, core_ml, exposure, open_ends)
        is_enclosed = (exposure < _MOST_EXPOSED) | is_cut_lung
        mass_g = _mass_g(core_ml, mean_hu, air_hu) * is_enclosed
        share = np.where(mean_hu < air_hu + LUMEN_ABOVE_AIR_HU, _LEAST_MASS_SHARE, _LEAST_LOBE_SHARE)
        is_lung = (mass_g > share * mass_g.max()) & (core_ml > _LEAST_CORE_ML)
        is_lung &= mass_g.max() > _LEAST_CORE_G or core_ml[mass_g.argmax()] > _LARGEST_GAS_ML
        heights_mm = np.arange(coarse.grid.shape[0], dtype=np.float32)[:, None, None] * coarse.grid.spacing_mm[2]
        height_mm = means_under(labels[_EVERY_OTHER], np.broadcast_to(heights_mm, coarse.grid.shape), len(sizes))
        is_lung &= np.abs(height_mm - height_mm[mass_g.argmax()]) < _FURTHEST_LUNG_MM
        return cls(labels, air_hu, mean_hu, is_enclosed, is_lung, is_lung, np.zeros_like(is_lung))

    def split(self, box: Box, hu: Volume) -> Cores:
        """The cores in `box`, with the lungs' ones shrunk until no airway leads into them, and without their cavities.

        The darker the lungs, the darker the thin walls of the bronchi look, so the threshold follows the lungs' HU.
        """
        whole = replace(self, labels=np.ascontiguousarray(self.labels[box]))
        cavities = whole._cavities(hu)
        deep = np.zeros(hu.grid.shape, bool)
        for lung in np.flatnonzero(self.is_lung):
            own, lung_hu = whole.labels == int(lung), float(self.mean_hu[lung])
            if cavities is not None and (rest := own & ~cavities).any():
                lung_hu = float(hu.voxels[rest].mean())
            deep |= own & eroded(hu.voxels < lung_hu + _WALL_CONTRAST_HU)
        if hu.grid.spacing_mm.min() < _THICK_MM:
            deep = eroded(deep)
        if cavities is not None:
            deep = deep & ~dilated(dilated(cavities)) | cavities
        labels, sizes = largest_components(deep | (whole.labels > 0) & ~whole.in_lung)
        parent = np.rint(means_under(labels, whole.labels, len(sizes))).astype(int)
        mean_hu = means_under(labels, hu.voxels, len(sizes))
        is_lung, is_cavity = np.zeros((2, len(sizes)), bool)
        if cavities is not None:
            is_cavity = means_under(labels, cavities, len(sizes)) > 0.5
        mass_g = _mass_g(sizes * hu.grid.voxel_ml, mean_hu, self.air_hu) * ~is_cavity
        for lung in np.flatnonzero(self.is_lung):
            if lung not in parent:
                return whole
            is_lung |= (parent == lung) & (mass_g > _LEAST_MASS_SHARE * mass_g[parent == lung].max())
        if not is_lung.any():
            return whole
        return Cores(labels, self.air_hu, mean_hu, self.is_enclosed[parent], is_lung, self.is_lung[parent], is_cavity)

    def _cavities(self, hu: Volume) -> Array | None:
        """The spaces in the lungs' cores that are nearly empty, and wider than the trachea."""
        lung_hu = self.mean_hu[self.is_lung].max()
        if lung_hu < self.air_hu + LUMEN_ABOVE_AIR_HU:
            return None
        empty = self.in_lung & (hu.voxels < float(self.air_hu + _CAVITY_DENSITY * (lung_hu - self.air_hu)))
        middles = eroded(eroded(eroded(empty)))
        least = _LEAST_CAVITY_ML / hu.grid.voxel_ml
        if np.count_nonzero(middles) < least:
            return None
        labels, sizes = components(middles)
        middles &= labels <= np.count_nonzero(sizes > least)
        return dilated(dilated(dilated(middles))) if middles.any() else None


def _cut_lungs(mean_hu: Array, core_ml: Array, sideways: Array, lengthways: Array) -> tuple[float, Array]:
    """The scan's value for air, and which cores are lung although the field of view may have cut their wall away.

    Such a lung lies open like the room, so the more open a core is, the nearer it must be to a lung's density.
    """
    is_large, exposure = core_ml > _LEAST_CORE_ML, (2 * sideways + lengthways) / 3
    is_walled = is_large & (exposure < _ROOM_EXPOSURE)
    candidates = is_walled if is_walled.any() else is_large & (mean_hu > AIR_HU + 2 * LUMEN_ABOVE_AIR_HU)
    if not candidates.any():
        return AIR_HU, candidates
    mass_g = _mass_g(core_ml, mean_hu, AIR_HU) * candidates
    lung_hu = mean_hu[mass_g.argmax()]
    room_hu = mean_hu[is_large & ~is_walled].min(initial=np.inf) - _ROOM_SPREAD_HU
    air_hu = (
        max(AIR_HU, min(room_hu, lung_hu - LUMEN_ABOVE_AIR_HU)) if room_hu < lung_hu - 2 * _ROOM_SPREAD_HU else AIR_HU
    )
    needed_hu = np.maximum(np.multiply(_CUT_DENSITY, lung_hu - air_hu), _CUT_ABOVE_AIR_HU)
    # The room runs through the whole scan, and a lung ends where the other one does.
    is_large &= lengthways < lengthways[mass_g > _LEAST_MASS_SHARE * mass_g.max()].min() + _MORE_OPEN_ENDS
    return float(air_hu), is_large & (mean_hu - air_hu > np.interp(exposure, _CUT_EXPOSURE, needed_hu, right=np.inf))


def _mass_g(volume_ml: Array, mean_hu: Array, air_hu: float) -> Array:
    return volume_ml * np.maximum((mean_hu - air_hu) / 1000, 0.001)


def _exposure(hu: Volume, axes: tuple[int, ...]) -> Array:
    """The share of the directions along array axes in which no wall of tissue, thicker than a couch's shell, lies."""
    tissue = (hu.voxels > SOFT_TISSUE_HU).view(np.uint8)
    exposed = np.zeros(tissue.shape, np.uint8)
    for axis in axes:
        before, least = np.cumsum(tissue, axis, np.int16), int(_THINNEST_WALL_MM // hu.grid.spacing_mm[2 - axis]) + 1
        exposed += before < least
        exposed += before.take([-1], axis) - before < least
    return exposed / np.float32(2 * len(axes))
