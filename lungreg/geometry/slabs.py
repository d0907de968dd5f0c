"""How thick the planes are that contours were drawn in. A structure set does not say."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lungreg.geometry.grid import Array

_WIDEST_GAP_MM = 10.5  # between CT slices; a wider one must repeat to count
_WIDER = 1.5
_NODULE_MM2 = np.pi * 15**2  # a nodule is at most 30 mm across
_WAIST = 1.1


@dataclass(frozen=True, eq=False)
class Sections:
    """What one structure shows in each of its planes, from the lowest up."""

    heights_mm: Array
    areas_mm2: Array
    boxes_mm: Array
    """`[plane, (low, high), (x, y)]`"""


def slabs_of_slices(heights_mm: Array) -> Array:
    """`[slice, (low, high)]`: each of two or more slices reaches halfway to its neighbours."""
    padded = np.pad(heights_mm, 1, "reflect", reflect_type="odd")
    edges = (padded[1:] + padded[:-1]) / 2
    return np.column_stack([edges[:-1], edges[1:]])


def slabs_on(heights_mm: Array, slices_mm: Array, tolerance_mm: float) -> Array | None:
    """The slabs of the slices that planes lie on, or None if some lie between them or all beyond."""
    slices_mm = np.sort(slices_mm)
    slabs = slabs_of_slices(slices_mm)
    nearest = np.abs(heights_mm[:, None] - slices_mm).argmin(axis=1)
    offsets_mm = heights_mm - slices_mm[nearest]
    is_beyond = (heights_mm < slabs[0, 0]) | (heights_mm > slabs[-1, 1])
    if is_beyond.all() or np.abs(offsets_mm[~is_beyond]).max() > tolerance_mm:
        return None
    return np.where(is_beyond[:, None], heights_mm[:, None], slabs[nearest])


def levels(heights_mm: Array, tolerance_mm: float) -> Array:
    """For each height the number of its plane, from the lowest up."""
    order = np.argsort(heights_mm)
    numbers = np.empty(len(order), int)
    numbers[order] = np.cumsum(np.diff(heights_mm[order], prepend=heights_mm[order[0]]) > tolerance_mm)
    return numbers


def inferred_slabs(structures: Sequence[Sections], tolerance_mm: float, fallback_mm: float) -> list[Array]:
    """Each structure's slabs, from all the planes of a file. `fallback_mm` serves where they show no spacing.

    Two planes of a structure meet halfway, unless the slices between them were left empty. Where one structure runs
    on across a gap, that is a gap between slices, and holds for every structure.
    """
    heights_mm = np.concatenate([one.heights_mm for one in structures])
    numbers = levels(heights_mm, tolerance_mm)
    planes_mm = np.bincount(numbers, heights_mm) / np.bincount(numbers)
    own_planes = np.split(numbers, np.cumsum([len(one.heights_mm) for one in structures])[:-1])
    joins = [_runs_on(one, np.diff(own) > 1) for one, own in zip(structures, own_planes, strict=True)]
    slice_gaps_mm = np.full(len(planes_mm) + 1, np.nan)  # below each plane of the file, and above the last
    for own, joined in zip(own_planes, joins, strict=True):
        upper = own[1:][joined & (np.diff(own) == 1)]
        slice_gaps_mm[upper] = planes_mm[upper] - planes_mm[upper - 1]
    usual_mm = fallback_mm if np.isnan(slice_gaps_mm).all() else float(np.nanmedian(slice_gaps_mm))

    slabs = []
    for one, own, joined in zip(structures, own_planes, joins, strict=True):
        around = np.column_stack([slice_gaps_mm[own], slice_gaps_mm[own + 1]])
        joined = joined | ((np.diff(own) == 1) & np.isfinite(around[1:, 0]))
        inner = np.pad(np.where(joined, np.diff(one.heights_mm), np.nan), 1, constant_values=np.nan)
        gaps = np.column_stack([inner[:-1], inner[1:]])
        around[(np.abs(gaps - around) > tolerance_mm).any(axis=1)] = np.nan  # it was not drawn on those slices
        gaps = np.where(np.isnan(gaps), around, gaps)
        gaps = np.nan_to_num(np.where(np.isnan(gaps), gaps[:, ::-1], gaps), nan=usual_mm)
        room = np.pad(np.diff(one.heights_mm), 1, constant_values=np.inf)
        slabs.append(one.heights_mm[:, None] + np.minimum(gaps, np.column_stack([room[:-1], room[1:]])) * (-0.5, 0.5))
    return slabs


def _runs_on(sections: Sections, skips: Array) -> Array:
    """Whether a structure fills each gap between its planes. `skips` says where other structures have planes in it."""
    gaps, areas, boxes = np.diff(sections.heights_mm), sections.areas_mm2, sections.boxes_mm
    if not len(gaps):
        return np.zeros(0, bool)
    beside = _neighbours(gaps, np.nan)
    overlaps = (np.maximum(boxes[1:, 0], boxes[:-1, 0]) < np.minimum(boxes[1:, 1], boxes[:-1, 1])).all(axis=1)
    repeats = (np.abs(beside - gaps) < 0.05 * gaps).any(axis=0)
    is_possible = overlaps & (gaps <= _WIDEST_GAP_MM * (1 + repeats))
    is_usual = gaps <= _WIDER * np.fmin(*beside)
    outer = _neighbours(areas, 0.0)
    is_waist = (outer[0, :-1] > _WAIST * areas[:-1]) & (outer[1, 1:] > _WAIST * areas[1:])
    steps = gaps / gaps.min()
    is_wide = steps > _WIDER
    has_one_spacing = (
        np.abs(steps - np.rint(steps)).max() < 0.1 and is_wide.mean() <= 1 / 3 and not (is_wide & repeats).any()
    )
    is_between_nodules = has_one_spacing & is_wide & (np.minimum(areas[:-1], areas[1:]) <= _NODULE_MM2)
    is_sparse = _neighbours(skips, False).any(axis=0)
    return is_possible & (is_usual | (~is_waist & ~is_between_nodules & (is_sparse | ~skips)))


def _neighbours(values: Array, beyond: float) -> Array:
    padded = np.pad(values, 1, constant_values=beyond)
    return np.array([padded[:-2], padded[2:]])
