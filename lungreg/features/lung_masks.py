"""Lung masks to measure with: left and right apart, vessels in, trachea, main bronchi and bowel gas out.

Every body of air has a core, which thin walls and narrow bronchi do not connect to any other. A watershed on HU grows
the cores back, so that they meet on the walls between them, and each region is then judged as a whole.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lungreg.errors import InputError
from lungreg.features.components import components, dilated, eroded, looked_up, means_under
from lungreg.features.flood import flood
from lungreg.geometry.grid import Array, Box, Grid
from lungreg.geometry.resample import regrid, resample
from lungreg.geometry.scan import AIR_HU, Scan
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume

RIGHT, LEFT = 1, 2

_VOXEL_MM = 3.0
_THICK_MM = 4.5
_PLEURA_HU = -300  # half way from dense lung to chest wall; less would lose more of the lungs at exhale than at inhale
_CORE_HU = (-550, -400)  # the second for lungs so dense that the first finds none
_WALL_CONTRAST_HU = 130
_SOFT_TISSUE_HU = -200
_LUMEN_HU, _AIR_SPREAD_HU = -890, 30
_OPENING_HU = 350  # a pass that lies less far above a region's core is no wall
_MOST_CORES = 250
_THINNEST_WALL_MM = 8
_MOST_EXPOSED = 0.3
_OPEN_LUNG_ML = 150
_LEAST_CORE_ML, _LEAST_CORE_G = 10, 8  # bowel gas can be as large as a lung, but hardly as heavy
_LARGEST_GAS_ML = 700
_LEAST_PADDING_ML = 300
_LEAST_MASS_SHARE, _LEAST_LOBE_SHARE = 0.1, 0.03  # of the heaviest core; the second if it is too dense to be gas
_PIECE_CONTACT, _BULLA_CONTACT = 0.005, 0.2  # the share of a region's surface that must open into lung
_CLEAR_OF_MIDLINE_MM = 30
_VESSEL_SIGMA_MM = 6.0
_SIDE_SAMPLES = 3000
_MARGIN_MM = 12
_SURE = 4


def lungs_of(scan: Scan, mask: Volume | None) -> Volume:
    """The user's mask on the scan's grid, with its sides told apart; without one, `lung_masks(scan)`."""
    if mask is None:
        return lung_masks(scan)
    on_scan = mask if mask.grid.matches(scan.grid) else resample(mask, scan.grid, order="nearest", outside=0)
    return sided(Volume(on_scan.voxels, scan.grid))


def volume_ml(mask: Volume) -> float:
    return int(np.count_nonzero(mask.voxels)) * mask.grid.voxel_ml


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
    voxels = np.zeros(mask.grid.shape, np.uint8)
    voxels[box] = _spread(np.zeros(inside.shape, np.uint8), markers, inside)
    return Volume(voxels, mask.grid)


def _segment(scan: Volume) -> tuple[Volume, Array] | None:
    """The aerated lungs by side, and all other air, on a coarse grid around them."""
    hu = regrid(scan, _working_grid(scan.grid))
    padding = _padding(hu)
    # Neither air nor tissue: a lung that the field of view cuts must not open into the air around the patient.
    np.copyto(hu.voxels, _PLEURA_HU, where=padding)
    for core_hu in _CORE_HU:
        if (cores := _Cores.of(hu, core_hu)).is_lung.any():
            break
    else:
        return None
    box = Volume(cores.in_lung, hu.grid).bounding_box(3 * _MARGIN_MM)
    hu = hu.cropped(box)
    cores = cores.split(box, hu)
    heights = _heights(hu.voxels)
    regions = flood(heights, cores.labels, hu.voxels < _PLEURA_HU)
    lungs = looked_up(_lung_regions(regions, hu.voxels, cores), regions)
    markers = _side_markers(Volume(cores.labels * cores.in_lung, hu.grid))
    sides = Volume(_spread(heights, markers, lungs), hu.grid)
    near = sides.bounding_box(_MARGIN_MM)
    return sides.cropped(near), ((regions > 0) & ~lungs | padding[box])[near]


def _working_grid(grid: Grid) -> Grid:
    """Coarse, along the scan's axes, which run as nearly as they can to L, P and S however they were stored."""
    upright = grid.upright()
    return Grid.around(grid.corners_mm(), np.maximum(upright.spacing_mm, _VOXEL_MM), upright.direction)


def _padding(hu: Volume) -> Array:
    """Large regions that are exactly air, which no measured air is, and their blurred rim."""
    blank = np.abs(hu.voxels - AIR_HU) < 0.01
    least = _LEAST_PADDING_ML / hu.grid.voxel_ml
    if np.count_nonzero(blank) < least:
        return np.zeros_like(blank)
    labels, sizes = components(blank)
    return dilated(blank & (labels <= np.count_nonzero(sizes > least)))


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
    is_from_lung: Array
    """Whether it was split from a lung's core."""
    is_lung: Array

    @property
    def in_lung(self) -> Array:
        return looked_up(self.is_lung, self.labels)

    @classmethod
    def of(cls, hu: Volume, below_hu: float) -> _Cores:
        cores, every = eroded(hu.voxels < below_hu), (slice(None, None, 2),) * 3
        exposure = _exposure(hu.cropped(every))
        labels, sizes = _largest(cores)
        is_enclosed = means_under(labels[every], exposure.voxels, len(sizes)) < _MOST_EXPOSED
        inner = Volume((exposure.voxels == 0) & ~looked_up(is_enclosed, labels[every]), exposure.grid)
        if volume_ml(inner) > _OPEN_LUNG_ML:  # a lung is joined to the room, through an open mouth or a tube
            within = resample(inner, hu.grid, order="nearest").voxels
            labels, sizes = _largest(cores & (within | ~dilated(within) | looked_up(is_enclosed, labels)))
            is_enclosed = means_under(labels[every], exposure.voxels, len(sizes)) < _MOST_EXPOSED
        mean_hu, core_ml = means_under(labels, hu.voxels, len(sizes)), sizes * hu.grid.voxel_ml
        mass_g = _mass_g(core_ml, mean_hu) * is_enclosed
        share = np.where(mean_hu < _LUMEN_HU, _LEAST_MASS_SHARE, _LEAST_LOBE_SHARE)
        is_lung = (mass_g > share * mass_g.max()) & (core_ml > _LEAST_CORE_ML)
        is_lung &= mass_g.max() > _LEAST_CORE_G or core_ml[mass_g.argmax()] > _LARGEST_GAS_ML
        return cls(labels, mean_hu, is_enclosed, is_lung, is_lung)

    def split(self, box: Box, hu: Volume) -> _Cores:
        """The cores in `box`, with the lungs' ones shrunk until no airway leads into them.

        The darker the lungs, the darker the thin walls of the bronchi look, so the threshold follows the lungs' HU.
        """
        whole = replace(self, labels=np.ascontiguousarray(self.labels[box]))
        deep = np.zeros(hu.grid.shape, bool)
        for lung in np.flatnonzero(self.is_lung):
            deep |= (whole.labels == int(lung)) & eroded(hu.voxels < float(self.mean_hu[lung] + _WALL_CONTRAST_HU))
        if hu.grid.spacing_mm.min() < _THICK_MM:
            deep = eroded(deep)
        labels, sizes = _largest(deep | (whole.labels > 0) & ~whole.in_lung)
        parent = np.rint(means_under(labels, whole.labels, len(sizes))).astype(int)
        mean_hu = means_under(labels, hu.voxels, len(sizes))
        mass_g = _mass_g(sizes * hu.grid.voxel_ml, mean_hu)
        is_lung = np.zeros(len(sizes), bool)
        for lung in np.flatnonzero(self.is_lung):
            if lung not in parent:
                return whole
            is_lung |= (parent == lung) & (mass_g > _LEAST_MASS_SHARE * mass_g[parent == lung].max())
        return _Cores(labels, mean_hu, self.is_enclosed[parent], self.is_lung[parent], is_lung)


def _mass_g(volume_ml: Array, mean_hu: Array) -> Array:
    return volume_ml * np.maximum(1 - mean_hu / AIR_HU, 0.001)


def _exposure(hu: Volume) -> Volume:
    """The share of the four horizontal directions in which no wall of tissue, thicker than a couch's shell, lies."""
    tissue = (hu.voxels > _SOFT_TISSUE_HU).view(np.uint8)
    exposed = np.zeros(tissue.shape, np.uint8)
    for axis in (1, 2):
        before, least = np.cumsum(tissue, axis, np.int16), int(_THINNEST_WALL_MM // hu.grid.spacing_mm[2 - axis]) + 1
        exposed += before < least
        exposed += before.take([-1], axis) - before < least
    return Volume(exposed / np.float32(4), hu.grid)


def _lung_regions(regions: Array, hu: Array, cores: _Cores) -> Array:
    """For each region, whether it is lung: a lung's own, a piece that opens into one, or a bulla that lies in one."""
    count = len(cores.is_lung)
    # Air without tissue in it is airway or gas unless lung surrounds it. Dense lung opens at dense passes.
    is_hollow = cores.mean_hu < min(_LUMEN_HU, cores.mean_hu[cores.is_lung].min() + _AIR_SPREAD_HU)
    open_hu = np.minimum(cores.mean_hu + _OPENING_HU, _PLEURA_HU)
    surface, contact = np.zeros(count), np.zeros(count * count)
    flat, hu = regions.ravel(), hu.ravel()
    for step in (1, regions.shape[2], regions[0].size):
        at = np.flatnonzero(flat[step:] != flat[:-step])
        ends, pass_hu = (flat[at].astype(int), flat[at + step].astype(int)), np.maximum(hu[at], hu[at + step])
        for own, other in (ends, ends[::-1]):
            surface += np.bincount(own, minlength=count)
            contact += np.bincount(own * count + other, pass_hu < open_hu[own], count * count)
    contact = contact.reshape(count, count) / np.maximum(surface, 1)[:, None]
    needed = np.where(is_hollow, _BULLA_CONTACT, _PIECE_CONTACT)
    is_lung = cores.is_lung | cores.is_from_lung & ~is_hollow
    while (joining := cores.is_enclosed & ~is_lung & (contact @ is_lung > needed)).any():
        is_lung = is_lung | joining
    return is_lung


def _side_markers(parts: Volume) -> Array:
    """The side of each numbered part. Where the lungs are joined, only what is well clear of the midline gets one."""
    step = max(int((np.count_nonzero(parts.voxels) / _SIDE_SAMPLES) ** (1 / 3)), 1)
    sample = parts.cropped((slice(None, None, step),) * 3)
    owner, (left_mm, _, up_mm) = sample.voxels[sample.voxels > 0], sample.grid.points_mm(sample.voxels).T
    jitter = np.random.default_rng(0).uniform(-0.5, 0.5, (len(owner), 3))  # or the lattice would beat with the bins
    midline_mm = _midline_mm(left_mm + jitter @ sample.grid.index_to_mm[0, :3], up_mm)
    left_share = np.bincount(owner, left_mm > midline_mm, 256) / np.maximum(np.bincount(owner, minlength=256), 1)
    side = np.where(left_share > 0.5, LEFT, RIGHT).astype(np.uint8) * np.isin(np.arange(256), owner)
    markers = looked_up(side, parts.voxels)
    if (is_joined := np.abs(left_share - 0.5) < 0.35).any():
        joined = looked_up(is_joined, parts.voxels)
        beyond_mm = parts.grid.points_mm(joined)[:, 0] - midline_mm
        clear_mm = min(_CLEAR_OF_MIDLINE_MM, np.abs(beyond_mm).max() / 2)
        markers[joined] = RIGHT * (beyond_mm <= -clear_mm) + LEFT * (beyond_mm > clear_mm)
    return markers


def _spread(heights: Array, markers: Array, lungs: Array) -> Array:
    """Give all of `lungs` a side. An island takes the nearest."""
    sides = flood(heights, markers, lungs)
    if (islands := lungs & (sides == 0)).any():
        sides[islands] = flood(np.zeros_like(heights), sides, np.ones_like(lungs))[islands]
    return sides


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
    closed = eroded(eroded(dilated(dilated(np.pad(lung, 2)))))[2:-2, 2:-2, 2:-2]
    closed = closed | (gaussian(closed, _VESSEL_SIGMA_MM / grid.spacing_mm[::-1]) > 0.6)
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
