"""The lungs of a scan, on a coarse grid on which the subject has an adult's size.

Every body of air has a core, which thin walls and narrow bronchi do not connect to any other. A watershed on HU grows
the cores back, so that they meet on the walls between them, and each region is then judged as a whole.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.features.components import dilated, eroded, looked_up
from lungreg.features.flood import flood
from lungreg.features.lung_masks.cores import LUMEN_ABOVE_AIR_HU, SOFT_TISSUE_HU, Cores
from lungreg.features.lung_masks.dense import dense_lung, dense_lung_may_leave
from lungreg.features.lung_masks.sides import side_markers, spread
from lungreg.features.subject_size import largest_size_within, subject_size
from lungreg.geometry.coverage import is_lung_only
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid
from lungreg.geometry.scan import AIR_HU, Scan
from lungreg.geometry.volume import Volume

PLEURA_HU = -300  # half way from dense lung to chest wall; less would lose more of the lungs at exhale than at inhale

_VOXEL_MM = 3.0
_COARSEST_MM = 8.0  # a subject so small that its voxels would be coarser in an adult cannot be segmented
_SIZE_ROUNDS = 5
_SAME_SIZE = 0.8
_LEAST_SHARE_OF_BODY = 0.06
_CORE_HU = (-550, -350)
_DENSE_LUNG_ML = 80
_AIR_SPREAD_HU = 30
_OPENING_HU = 350  # a pass that lies less far above a region's core is no wall
_THIN_WALL_HU = 100  # above the lung beside it
_PIECE_CONTACT, _BULLA_CONTACT = 0.005, 0.2  # the share of a region's surface that must open into lung
_MARGIN_MM, _DENSE_MARGIN_MM = 12, 120


@dataclass(frozen=True, eq=False)
class Segmentation:
    sides: Volume
    """Its grid is the patient's, enlarged by 1 / `size`."""
    other_air: Array
    pleura_hu: Array | None
    """Where dense lung was found, the value up to which each voxel is lung. Otherwise that is `PLEURA_HU`."""
    size: float


def segment(scan: Scan) -> Segmentation | None:
    """The size that the lungs are sought at is corrected until it is the size of what is found."""
    size, best = largest_size_within(scan.grid), None
    for _ in range(_SIZE_ROUNDS):
        if found := _segment_at(scan, size):
            best, measured = found, subject_size(Volume(found.sides.voxels, found.sides.grid.scaled(size)))
            if _SAME_SIZE < measured / size < 1 / _SAME_SIZE:
                break
            size = measured
        elif best:
            break
        else:
            size /= 2
        if np.median(scan.grid.spacing_mm) > _COARSEST_MM * size:
            break
    return best


def _segment_at(scan: Scan, size: float) -> Segmentation | None:
    hu, padding = _working_copy(scan, size)
    # Lungs as dense as a mouse's or an infant's at exhale would have no core under the first threshold.
    between = eroded((hu.voxels > _CORE_HU[0] - _AIR_SPREAD_HU) & (hu.voxels < _CORE_HU[1]))
    is_dense = np.count_nonzero(between) * hu.grid.voxel_ml > _DENSE_LUNG_ML
    for core_hu in _CORE_HU[int(is_dense) :]:
        if (cores := Cores.of(hu, core_hu)).is_lung.any():
            break
    else:
        return None
    in_lung = Volume(cores.in_lung, hu.grid)
    if size < 1 and not _fills_a_chest(in_lung, hu.voxels):
        return None
    box = in_lung.bounding_box(3 * _MARGIN_MM)
    if dense_lung_may_leave(box, hu.voxels, padding):
        box = in_lung.bounding_box(_DENSE_MARGIN_MM)
    hu, padding = hu.cropped(box), padding[box]
    cores = cores.split(box, hu)
    heights = np.clip((hu.voxels - AIR_HU) * np.float32(0.125), 0, 255).astype(np.uint8)
    regions = flood(heights, cores.labels, hu.voxels < PLEURA_HU)
    is_lung = _lung_regions(regions, hu.voxels, cores)
    lungs = looked_up(is_lung, regions)
    other_air = (regions > 0) & ~lungs
    pleura_hu = None
    if dense := dense_lung(hu, lungs, other_air | padding, looked_up(~cores.is_enclosed, regions) & other_air):
        lungs = lungs | dense[0]
        pleura_hu = np.where(dilated(dense[0]), dense[1], PLEURA_HU).astype(np.int16)
    markers = side_markers(Volume(cores.labels * looked_up(is_lung, cores.labels), hu.grid), lungs)
    sides = Volume(spread(heights, markers, lungs), hu.grid)
    near = sides.bounding_box(_MARGIN_MM)
    return Segmentation(sides.cropped(near), other_air[near], None if pleura_hu is None else pleura_hu[near], size)


def _working_copy(scan: Scan, size: float) -> tuple[Volume, Array]:
    """The scan and its padding. The axes are the scan's, as near to L, P and S as they can run."""
    upright = scan.grid.upright()
    grid = Grid.around(scan.grid.corners_mm(), np.maximum(upright.spacing_mm, _VOXEL_MM * size), upright.direction)
    source = Volume(np.where(scan.voxels > AIR_HU, scan.voxels, 0), scan.grid) if is_lung_only(scan.voxels) else scan
    hu = regrid(source, grid).voxels
    padding = np.zeros(grid.shape, bool)
    if scan.coverage:
        share = regrid(scan.coverage, grid).voxels
        padding = share < 0.5
        # The air that the rim has taken in is taken out again. The rest is neither air nor tissue, so that a lung
        # which the field of view cuts does not open into the air around the patient.
        hu = (hu - AIR_HU) / np.maximum(share, np.float32(0.5)) + AIR_HU
        hu[padding] = PLEURA_HU
    return Volume(hu, grid.scaled(1 / size)), padding


def _fills_a_chest(lungs: Volume, hu: Array) -> bool:
    """Whether these are a small subject's lungs, and not a bubble of gas in a large one."""
    slices = lungs.bounding_box()[0]
    return bool(np.count_nonzero(lungs.voxels) > _LEAST_SHARE_OF_BODY * np.count_nonzero(hu[slices] > SOFT_TISSUE_HU))


def _lung_regions(regions: Array, hu: Array, cores: Cores) -> Array:
    """For each region, whether it is lung: a lung's own, a piece that opens into one, or a bulla that lies in one."""
    count = len(cores.is_lung)
    # Air without tissue in it is airway or gas unless lung surrounds it. Dense lung opens at dense passes.
    lumen_hu = min(cores.air_hu + LUMEN_ABOVE_AIR_HU, cores.mean_hu[cores.is_lung].min() + _AIR_SPREAD_HU)
    is_hollow = (cores.mean_hu < lumen_hu) | cores.is_cavity
    open_hu = np.minimum(cores.mean_hu + _OPENING_HU, PLEURA_HU)
    surface, (touching, contact) = np.zeros(count), np.zeros((2, count * count))
    flat, hu = regions.ravel(), hu.ravel()
    for step in (1, regions.shape[2], regions[0].size):
        at = np.flatnonzero(flat[step:] != flat[:-step])
        ends, pass_hu = (flat[at].astype(int), flat[at + step].astype(int)), np.maximum(hu[at], hu[at + step])
        for own, other in (ends, ends[::-1]):
            limit_hu = np.where(cores.is_cavity[own], cores.mean_hu[other] + _THIN_WALL_HU, open_hu[own])
            surface += np.bincount(own, minlength=count)
            touching += np.bincount(own * count + other, minlength=count * count)
            contact += np.bincount(own * count + other, pass_hu < limit_hu, count * count)
    touching, contact = touching.reshape(count, count), contact.reshape(count, count)
    is_lung = cores.is_lung | cores.is_from_lung & ~is_hollow
    while True:
        needed = surface * np.where(is_hollow, _BULLA_CONTACT, _PIECE_CONTACT)
        needed = np.where(cores.is_cavity, np.minimum(needed, touching @ is_lung / 2), needed)
        joining = cores.is_enclosed & ~is_lung & (contact @ is_lung > needed)
        if not joining.any():
            return is_lung
        is_lung = is_lung | joining
