"""Lung masks to measure with: left and right apart, vessels in, trachea, main bronchi and bowel gas out.

Every body of air has a core, which thin walls and narrow bronchi do not connect to any other. A watershed on HU grows
the cores back, so that they meet on the walls between them, and each region is then judged as a whole.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lungreg.errors import InputError
from lungreg.features.components import components, dilated, eroded
from lungreg.features.flood import flood
from lungreg.geometry.grid import Array, Box, Grid
from lungreg.geometry.resample import regrid, resample
from lungreg.geometry.scan import AIR_HU, Scan
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume

RIGHT, LEFT = 1, 2

_VOXEL_MM = 2.5
_PLEURA_HU = -350  # about half way from lung to chest wall, so that a voxel counts if it is mostly lung
_CORE_HU = -550
_WALL_CONTRAST_HU = 130
_SOFT_TISSUE_HU = -200
_LUMEN_HU = -890
_MOST_CORES = 250
_LEAST_ENCLOSED = 0.7
_LEAST_LUNG_ML = 50
_LEAST_PADDING_ML = 300
_LEAST_MASS_SHARE = 0.1
_PIECE_CONTACT, _BULLA_CONTACT = 0.02, 0.2  # the share of a region's surface that must open into lung
_CLEAR_OF_MIDLINE_MM = 30
_VESSEL_SIGMA_MM = 6.0
_MARGIN_MM = 12
_SURE = 4


def lungs_of(scan: Scan, mask: Volume | None) -> Volume:
    """The user's mask on the scan's grid, with its sides told apart; without one, `lung_masks(scan)`."""
    if mask is None:
        return lung_masks(scan)
    on_scan = mask if mask.grid.matches(scan.grid) else resample(mask, scan.grid, order="nearest", outside=0)
    return sided(Volume(on_scan.voxels, scan.grid))


def volume_ml(mask: Volume) -> float:
    return np.count_nonzero(mask.voxels) * mask.grid.voxel_ml


def lung_masks(scan: Volume) -> Volume:
    """Segment a CT in HU: `RIGHT` and `LEFT` as uint8, on the scan's grid."""
    found = _segment(scan)
    if found is None:
        raise InputError(f"No lungs were found in {getattr(scan, 'name', 'the scan')}. Give a lung mask for it.")
    return _on_scan(*found, scan)


def other_air(scan: Volume) -> Volume | None:
    """The air around the lungs that is not theirs, such as the large airways, on a coarse grid. None without lungs."""
    found = _segment(scan)
    return Volume(found[1], found[0].grid) if found else None


def sided(mask: Volume) -> Volume:
    """Relabel a lung mask or lobe map, whatever its values, as `RIGHT` and `LEFT`. No voxel is added or dropped."""
    box = mask.bounding_box()
    part = mask.cropped(box)
    inside = part.voxels != 0
    # Labels that touch are pulled apart, so that the user's own border between the lungs is kept.
    cores = inside & (dilated(part.voxels) == eroded(part.voxels))
    labels, _ = _largest(cores if cores.any() else inside)
    markers = _side_markers(Volume(labels, part.grid))
    sides = flood(np.zeros(inside.shape, np.uint8), markers, inside)
    if (islands := inside & (sides == 0)).any():
        sides[islands] = flood(np.zeros(inside.shape, np.uint8), sides, np.ones_like(inside))[islands]
    voxels = np.zeros(mask.grid.shape, np.uint8)
    voxels[box] = sides
    return Volume(voxels, mask.grid)


def _segment(scan: Volume) -> tuple[Volume, Array] | None:
    """The aerated lungs by side, and all other air, on a coarse grid around them."""
    hu = regrid(scan, scan.grid.respaced(np.maximum(scan.grid.spacing_mm, _VOXEL_MM)))
    padding = _padding(hu)
    hu.voxels[padding] = _PLEURA_HU  # neither air nor tissue: a lung that the field of view cuts must not open into it
    cores = _Cores.of(hu)
    if not cores.is_lung.any():
        return None
    box = Volume(cores.is_lung[cores.labels], hu.grid).bounding_box(3 * _MARGIN_MM)
    hu = hu.cropped(box)
    cores = cores.split(box, hu)
    heights = _heights(hu.voxels)
    regions = flood(heights, cores.labels, hu.voxels < _PLEURA_HU)
    lungs = _lung_regions(regions, hu.voxels, cores)[regions]
    markers = _side_markers(Volume(cores.labels * cores.is_lung[cores.labels], hu.grid))
    sides = Volume(flood(heights, markers, lungs), hu.grid)
    near = sides.bounding_box(_MARGIN_MM)
    return sides.cropped(near), ((regions > 0) & ~lungs | padding[box])[near]


def _padding(hu: Volume) -> Array:
    """Large regions that are exactly air, which no measured air is, and their blurred rim."""
    blank = np.abs(hu.voxels - AIR_HU) < 0.01
    least = _LEAST_PADDING_ML / hu.grid.voxel_ml
    if np.count_nonzero(blank) < least:
        return np.zeros_like(blank)
    labels, sizes = components(blank)
    return dilated(blank & (labels <= np.count_nonzero(sizes > least)))


def _every(grid: Grid, step_mm: float) -> Box:
    return tuple(slice(None, None, max(round(step_mm / spacing), 1)) for spacing in grid.spacing_mm[::-1])


def _heights(hu: Array) -> Array:
    return np.clip((hu - AIR_HU) * np.float32(0.125), 0, 255).astype(np.uint8)


def _largest(mask: Array) -> tuple[Array, Array]:
    """`components`, as uint8 and without the specks that do not fit."""
    labels, sizes = components(mask)
    return labels.astype(np.uint8) * (labels <= _MOST_CORES), sizes[: _MOST_CORES + 1]


@dataclass(frozen=True, eq=False)
class _Cores:
    """The insides of the bodies of air. The arrays other than `labels` have one entry for each label."""

    labels: Array
    mean_hu: Array
    is_enclosed: Array
    is_lung: Array

    @classmethod
    def of(cls, hu: Volume) -> _Cores:
        labels, sizes = _largest(eroded(hu.voxels < _CORE_HU))
        every = _every(hu.grid, 5.0)
        is_enclosed = _means(labels[every], _enclosure(hu.cropped(every)), len(sizes)) > _LEAST_ENCLOSED
        return cls._weighed(labels, sizes, is_enclosed, hu)

    def split(self, box: Box, hu: Volume) -> _Cores:
        """The cores in `box`, with the lungs' ones shrunk until no airway leads into them.

        The darker the lungs, the darker the thin walls of the bronchi look, so the threshold follows the lungs' HU.
        """
        labels = self.labels[box]
        in_lung = self.is_lung[labels]
        deep = in_lung & eroded(hu.voxels < (self.mean_hu + _WALL_CONTRAST_HU).astype(np.float32)[labels])
        if hu.grid.spacing_mm.min() < 1.5 * _VOXEL_MM:
            deep = eroded(deep)
        parts, sizes = _largest(deep | (labels > 0) & ~in_lung)
        is_enclosed = _means(parts, self.is_enclosed[labels], len(sizes)) > 0.5
        finer = self._weighed(parts, sizes, is_enclosed, hu)
        for lung in np.flatnonzero(self.is_lung):  # however it broke up, its heaviest piece is still lung
            mass = np.bincount(parts[labels == lung], minlength=len(sizes)) * (finer.mean_hu - AIR_HU).clip(1)
            if not mass[1:].any():
                return replace(self, labels=labels)
            finer.is_lung[1 + mass[1:].argmax()] = True
        return finer

    @classmethod
    def _weighed(cls, labels: Array, sizes: Array, is_enclosed: Array, hu: Volume) -> _Cores:
        mean_hu = _means(labels * is_enclosed[labels], hu.voxels, len(sizes))
        # Gas weighs nothing, so that even a full stomach is light beside a lung.
        mass = sizes * np.maximum(mean_hu - AIR_HU, 1) * is_enclosed
        is_lung = (mass > _LEAST_MASS_SHARE * mass.max()) & (sizes * hu.grid.voxel_ml > _LEAST_LUNG_ML)
        return cls(labels, mean_hu, is_enclosed, is_lung)


def _means(labels: Array, values: Array, count: int) -> Array:
    """The mean value under each label; 0 for the background."""
    inside = labels > 0
    owner = labels[inside]
    return np.bincount(owner, values[inside], count) / np.maximum(np.bincount(owner, minlength=count), 1)


def _enclosure(hu: Volume) -> Array:
    """The share of the four horizontal directions in which a voxel has tissue before it."""
    tissue = (hu.voxels > _SOFT_TISSUE_HU).view(np.uint8)
    upright = 2 - np.abs(hu.grid.direction[2]).argmax()
    walls = np.zeros(tissue.shape, np.uint8)
    for axis in {0, 1, 2} - {upright}:
        walls += np.maximum.accumulate(tissue, axis)
        walls += np.flip(np.maximum.accumulate(np.flip(tissue, axis), axis), axis)
    return walls / np.float32(4)


def _lung_regions(regions: Array, hu: Array, cores: _Cores) -> Array:
    """For each region, whether it is lung: a lung's own, a piece that opens into one, or a bulla that lies in one."""
    count = len(cores.is_lung)
    surface, openings = np.zeros(count), np.zeros(count * count)
    flat, is_open = regions.ravel(), hu.ravel() < _CORE_HU
    for step in (1, regions.shape[2], regions[0].size):
        at = np.flatnonzero(flat[step:] != flat[:-step])
        a, b = flat[at].astype(int), flat[at + step].astype(int)
        surface += np.bincount(np.concatenate([a, b]), minlength=count)
        openings += np.bincount(a * count + b, is_open[at] & is_open[at + step], count * count)
    openings = openings.reshape(count, count)
    contact = (openings + openings.T) / np.maximum(surface, 1)[:, None]
    is_hollow = cores.mean_hu < min(_LUMEN_HU, cores.mean_hu[cores.is_lung].min())
    needed = np.where(is_hollow, _BULLA_CONTACT, _PIECE_CONTACT)
    is_lung = cores.is_lung
    while (joining := cores.is_enclosed & ~is_lung & (contact @ is_lung > needed)).any():
        is_lung = is_lung | joining
    return is_lung


def _side_markers(parts: Volume) -> Array:
    """The side of each numbered part. Where the lungs are joined, only what is well clear of the midline gets one."""
    voxels = np.flatnonzero(parts.voxels)
    picks = voxels[:: len(voxels) // 20_000 + 1]
    owner, (left_mm, _, up_mm) = parts.voxels.ravel()[picks], _places_mm(parts.grid, picks)
    midline_mm = _midline_mm(left_mm, up_mm)
    left_share = np.bincount(owner, left_mm > midline_mm, 256) / np.maximum(np.bincount(owner, minlength=256), 1)
    side = np.where(left_share > 0.5, LEFT, RIGHT).astype(np.uint8) * np.isin(np.arange(256), owner)
    markers = side[parts.voxels]
    joined = voxels[(np.abs(left_share - 0.5) < 0.35)[parts.voxels.ravel()[voxels]]]
    beyond_mm = _places_mm(parts.grid, joined)[0] - midline_mm
    clear_mm = min(_CLEAR_OF_MIDLINE_MM, np.abs(beyond_mm).max(initial=0) / 2)
    markers.ravel()[joined] = RIGHT * (beyond_mm <= -clear_mm) + LEFT * (beyond_mm > clear_mm)
    return markers


def _places_mm(grid: Grid, voxels: Array) -> Array:
    """Three rows: L, P and S."""
    return grid.to_mm(np.transpose(np.unravel_index(voxels, grid.shape)[::-1])).T


def _midline_mm(left_mm: Array, up_mm: Array) -> float:
    """The sagittal plane between two lungs. With only one, a plane beside it, where its apex leans."""
    counts, edges = np.histogram(left_mm, max(int(np.ptp(left_mm) / 10), 1))
    shoulders = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    waist = int((shoulders - counts).argmax())
    if counts[waist] < 0.6 * shoulders[waist] and shoulders[waist] > 0.1 * counts.max():
        return float(edges[waist : waist + 2].mean())
    return float(edges[-1] + 1 if left_mm @ (up_mm - up_mm.mean()) > 0 else edges[0] - 1)


def _with_vessels(lung: Array, grid: Grid) -> Array:
    """One lung with what it surrounds on most sides (vessels), or on all (a tumour)."""
    closed = lung | (gaussian(lung.astype(np.float32), _VESSEL_SIGMA_MM / grid.spacing_mm[::-1]) > 0.6)
    return components(np.pad(~closed, 1, constant_values=True))[0][1:-1, 1:-1, 1:-1] != 1


def _on_scan(sides: Volume, barred: Array, scan: Volume) -> Volume:
    """Fill in the vessels, and draw the pleura on the scan's own voxels."""
    filled = sides.voxels.copy()
    for side in (RIGHT, LEFT):
        if (lung := Volume(sides.voxels == side, sides.grid)).voxels.any():
            box = lung.bounding_box(_VESSEL_SIGMA_MM)
            added = _with_vessels(lung.voxels[box], sides.grid) & ~barred[box] & (filled[box] == 0)
            filled[box] += added * np.uint8(side)
    inside = filled > 0
    near = np.where(inside, filled, dilated(filled) * ~dilated(barred))
    codes = Volume(near + np.uint8(_SURE) * eroded(inside), sides.grid)
    index = scan.grid.to_index(sides.grid.corners_mm(0.5))
    box = tuple(slice(max(int(low), 0), int(high) + 2) for low, high in zip(index.min(0), index.max(0), strict=True))
    box = box[::-1]
    code = resample(codes, scan.grid.cropped(box), order="nearest", outside=0).voxels
    voxels = np.zeros(scan.grid.shape, np.uint8)
    voxels[box] = (code & (_SURE - 1)) * ((code >= _SURE) | (scan.voxels[box] < _PLEURA_HU))
    return Volume(voxels, scan.grid)
