"""Zeros that a program put around a calculated dose, and that would count as lung without dose."""

from __future__ import annotations

import itertools

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.geometry.volume import Volume

_FAINT = 0.02  # of the highest dose: below this, planning systems may drop the tails themselves
_LEVEL = 1 / 6  # a dose that changes by less of itself from voxel to voxel is not about to reach zero
_FEWEST_VALUES = 9  # with fewer, a dose was drawn in blocks, whose edges are sharp
_ABOVE_CUT_OFF = 2.0
_FLAT = 0.5  # the share of the rays that meet the dose in one plane, if that is the face of a box


def zero_padding(dose: Volume) -> Volume:
    """The zeros that run in from the grid's edge to where the dose sets in at full height.

    A calculated dose that reaches zero, as that of protons does, falls towards it.
    """
    padding = np.zeros(dose.grid.shape, bool)
    if not _is_drawn(dose):
        faint_gy = _FAINT * np.nanmax(dose.voxels)
        for axis, step in itertools.product(range(3), (1, -1)):
            rays, marks = (np.moveaxis(array, axis, 0)[::step] for array in (dose.voxels, padding))
            marks |= np.arange(len(rays))[:, None, None] < _padded_lengths(rays, faint_gy)
    return Volume(padding.view(np.uint8), dose.grid)


def _is_drawn(dose: Volume) -> bool:
    present = dose.voxels[dose.voxels != 0]
    return len(np.unique(present[:: len(present) // 100_000 + 1])) < _FEWEST_VALUES


def _padded_lengths(rays: Array, faint_gy: float) -> Array:
    """The number of zeros at the start of each ray of `[step, row, column]`, or 0 if the dose rises out of them."""
    first = (rays != 0).argmax(axis=0)
    steps = first + np.arange(1, 5)[:, None, None]  # resampling may have blended the first value with the zeros
    onset = np.take_along_axis(rays, np.minimum(steps, len(rays) - 1), axis=0).astype(np.float32)
    is_entered = (first > 0) & (steps[-1] < len(rays))
    is_level = is_entered & (np.abs(np.diff(onset, axis=0)).max(axis=0) < _LEVEL * onset[0])
    return first * (is_level & ((onset[0] > faint_gy) | _is_no_cut_off(rays, first, onset[0], is_entered, is_level)))


def _is_no_cut_off(rays: Array, first: Array, onset_gy: Array, is_entered: Array, is_level: Array) -> Array:
    """Where a faint dose ends at the edge of a calculation, and not because its tails were dropped.

    Dropped tails end on an isodose surface: at one dose all round, and curved. A calculation ends at whatever dose
    there is, or else, in an even bath of scatter, on a plane.
    """
    if not is_level.any():
        return is_level
    if _flat_share(first, is_level, rays.any(axis=0)) >= _FLAT and _falls_short(rays, onset_gy[is_level]):
        return is_level
    if is_level.sum() < is_entered.sum() / 2:  # a few rays through the noise of a Monte Carlo dose are level by chance
        return np.zeros_like(is_level)
    return onset_gy > _ABOVE_CUT_OFF * np.percentile(onset_gy[is_level], 1)


def _flat_share(first: Array, is_level: Array, has_dose: Array) -> float:
    """The share of the rays that meet the dose in one plane, at any angle: there the slopes of `first` agree."""
    down, along = (count // 6 + 1 for count in first.shape)
    here, below, beside = np.s_[:-down, :-along], np.s_[down:, :-along], np.s_[:-down, along:]
    counts = is_level[here] & is_level[below] & is_level[beside]
    if not counts.any():
        return 0.0
    slopes = np.array([(first[there] - first[here])[counts] for there in (below, beside)])
    agrees = (np.abs(slopes - np.median(slopes, axis=1, keepdims=True)) <= 1).all(axis=0)
    return np.count_nonzero(agrees) / np.count_nonzero(has_dose[here] & has_dose[below] & has_dose[beside])


def _falls_short(rays: Array, onset_gy: Array) -> bool:
    """Whether the dose ends well above the step in which it is stored, below which any dose reads as zero."""
    values = np.unique(rays[:, :: len(rays[0]) // 16 + 1])
    return bool(np.median(onset_gy) > 4 * np.diff(values).min(initial=np.inf))
