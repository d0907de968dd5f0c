"""Which lung is the right one and which the left, as the scan's header has the patient. Lengths are an adult's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.features.components import dilated, eroded, largest_components, looked_up
from lungreg.features.flood import flood
from lungreg.features.subject_size import subject_size
from lungreg.geometry.grid import Array
from lungreg.geometry.volume import Volume

RIGHT, LEFT = 1, 2

_SAMPLES = 4000
_BIN_MM = 5.0
_TILTS_DEGREES = np.arange(-48, 49, 8)
_MOST_TILT_DEGREES = 56
_CLEAR_WAIST, _WIDEST_WAIST = 0.3, 0.6
_CLEAR_SHARE, _LEAST_SHARE = 0.25, 0.015
_CLEAR_OF_MIDLINE_MM = 30


@dataclass(frozen=True)
class Midline:
    """The plane between two lungs."""

    leftwards: Array
    offset_mm: float

    def left_of_mm(self, points_mm: Array) -> Array:
        return points_mm @ self.leftwards - self.offset_mm


def sided(mask: Volume) -> Volume:
    """Relabel a lung mask or lobe map, whatever its values, as `RIGHT` and `LEFT`. No voxel is added or dropped."""
    box = mask.bounding_box()
    part = mask.cropped(box)
    inside = part.voxels != 0
    # Labels that touch are pulled apart, so that the user's own border between the lungs is kept.
    cores = inside & (dilated(part.voxels) == eroded(part.voxels))
    labels, _ = largest_components(cores if cores.any() else inside)
    markers = side_markers(Volume(labels, part.grid.scaled(1 / subject_size(part))), inside)
    voxels = np.zeros(mask.grid.shape, np.uint8)
    voxels[box] = spread(np.zeros(inside.shape, np.uint8), markers, inside)
    return Volume(voxels, mask.grid)


def side_markers(parts: Volume, lungs: Array) -> Array:
    """The side of each numbered part of `lungs`. Where they are joined, only what is clear of the midline gets one."""
    whole_mm = even_sample_mm(Volume(lungs, parts.grid))
    midline = midline_of(whole_mm) or _beside(whole_mm)
    sample = _thinned(parts)
    owner, points_mm = sample.voxels[sample.voxels > 0], sample.grid.points_mm(sample.voxels)
    is_left = midline.left_of_mm(points_mm) > 0
    left_share = np.bincount(owner, is_left, 256) / np.maximum(np.bincount(owner, minlength=256), 1)
    side = np.where(left_share > 0.5, LEFT, RIGHT).astype(np.uint8) * np.isin(np.arange(256), owner)
    markers = looked_up(side, parts.voxels)
    if (is_joined := np.abs(left_share - 0.5) < 0.4).any():
        joined = looked_up(is_joined, parts.voxels)
        beyond_mm = midline.left_of_mm(parts.grid.points_mm(joined))
        clear_mm = min(_CLEAR_OF_MIDLINE_MM, beyond_mm.max() / 2, -beyond_mm.min() / 2)
        markers[joined] = RIGHT * (beyond_mm <= -clear_mm) + LEFT * (beyond_mm > clear_mm)
    return markers


def spread(heights: Array, markers: Array, lungs: Array) -> Array:
    """Give all of `lungs` a side. An island takes the nearest."""
    sides = flood(heights, markers, lungs)
    if (islands := lungs & (sides == 0)).any():
        sides[islands] = flood(np.zeros_like(heights), sides, np.ones_like(lungs))[islands]
    return sides


def midline_of(points_mm: Array) -> Midline | None:
    """The plane that parts an even sample of the lungs most clearly. None if there is only one lung.

    The sagittal plane serves if the lungs have a clear waist there. Otherwise the patient may lie at an angle.
    """
    best = _Waist.across(points_mm, np.array([1.0, 0, 0]))
    if best.width > _CLEAR_WAIST or best.smaller_share < _CLEAR_SHARE:
        back, up = np.sin(np.radians(np.meshgrid(_TILTS_DEGREES, _TILTS_DEGREES))).reshape(2, -1)
        near = np.hypot(back, up) < np.sin(np.radians(_MOST_TILT_DEGREES))
        normals = np.stack([np.sqrt(1 - back[near] ** 2 - up[near] ** 2), back[near], up[near]], axis=1)
        best = max((_Waist.across(points_mm, normal) for normal in normals), key=lambda waist: waist.merit)
    return best.midline if best.width < _WIDEST_WAIST and best.smaller_share > _LEAST_SHARE else None


@dataclass(frozen=True)
class _Waist:
    midline: Midline
    width: float
    """The lungs' section there, as a share of the widest on its smaller side."""
    smaller_share: float
    """Of the lungs' volume."""
    merit: float
    """A gap beside a stray piece of lung counts for less than one between two lungs, and so does a tilted one."""

    @classmethod
    def across(cls, points_mm: Array, leftwards: Array) -> _Waist:
        along_mm = points_mm @ leftwards
        counts = np.bincount(((along_mm - along_mm.min()) / _BIN_MM).astype(int)) / len(along_mm)
        sections = np.convolve(counts, (1, 2, 1))[1:-1]
        shoulders = np.minimum(np.maximum.accumulate(sections), np.maximum.accumulate(sections[::-1])[::-1])
        widths, before = sections / shoulders, np.cumsum(counts) - counts / 2
        shares = np.minimum(before, 1 - before)
        merits = np.sqrt(shares) * (1 - widths) ** 3 * leftwards[0] * (shares > _LEAST_SHARE)
        at = int(merits.argmax())
        return cls(Midline(leftwards, along_mm.min() + (at + 0.5) * _BIN_MM), widths[at], shares[at], merits[at])


def even_sample_mm(mask: Volume) -> Array:
    """A few thousand points of a mask, each moved within its cell, so that the lattice does not beat with any bins."""
    sample = _thinned(mask)
    index = np.argwhere(sample.voxels)[:, ::-1]
    return sample.grid.to_mm(index + np.random.default_rng(0).uniform(-0.5, 0.5, index.shape))


def _thinned(mask: Volume) -> Volume:
    step = max(int((np.count_nonzero(mask.voxels) / _SAMPLES) ** (1 / 3)), 1)
    return mask.cropped((slice(None, None, step),) * 3)


def _beside(points_mm: Array) -> Midline:
    """For a single lung, a plane on the side to which its apex leans."""
    left_mm, _, up_mm = points_mm.T
    is_right = left_mm @ (up_mm - up_mm.mean()) > 0
    return Midline(np.array([1.0, 0, 0]), float(left_mm.max() + 1 if is_right else left_mm.min() - 1))
