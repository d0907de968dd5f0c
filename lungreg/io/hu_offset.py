"""A small offset in values that are nearly HU, read off the histogram's peaks of air, fat and muscle."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lungreg.geometry.grid import Array
from lungreg.geometry.scan import AIR_HU

FAT_HU, MUSCLE_HU = -105, 45

_LOWEST_HU, _HIGHEST_HU = -1200, 400
_LEAST_HU, _MOST_HU = 18, 150  # less lies within a scanner's calibration
_LEAST_WITHOUT_AIR_HU = 40
_TISSUE_SPREAD_HU = 42  # between patients
_USUAL_FLOOR_HU = -1024  # most scanners clip there
_PEAK_REACH_HU = 45
_SMOOTHING_HU, _NARROW_HU = 7, 25
_LEAST_PEAK = 0.015  # of the voxels, within 20 HU
_MOST_SPIKES = 0.25  # with more voxels in spikes of tissue, the values were drawn and not measured
_LEAST_FLOOR = 0.005  # of the voxels, at the lowest value, where air was clipped
_SPIKE = 4  # times the counts around it


@dataclass(frozen=True, eq=False)
class Histogram:
    counts: Array
    density: Array
    """Smoothed, for each HU, without the spikes that padding and clipping leave."""
    padding: int | None
    """The value of the highest spike near air."""

    @classmethod
    def of(cls, values: Array) -> Histogram:
        shown = values[(values >= _LOWEST_HU) & (values < _HIGHEST_HU)]
        counts = np.bincount(np.rint(shown - _LOWEST_HU).astype(int), minlength=_HIGHEST_HU - _LOWEST_HU + 1)
        usual = np.sort(sliding_window_view(np.pad(counts, 8), 17), axis=1)[:, -3]
        is_spike = counts > _SPIKE * (usual + 1)
        spikes = (counts * is_spike)[: AIR_HU + _MOST_HU - _LOWEST_HU]
        is_drawn = (counts * is_spike).sum() - spikes.sum() > _MOST_SPIKES * (len(values) - spikes.sum())
        measured = np.where(is_spike, usual, counts) * (not is_drawn)
        bell = np.exp(-0.5 * np.linspace(-3, 3, 6 * _SMOOTHING_HU + 1) ** 2)
        density = np.convolve(measured / max(measured.sum(), 1), bell / bell.sum(), "same")
        return cls(counts, density, int(spikes.argmax()) + _LOWEST_HU if spikes.max() > 0.01 * len(values) else None)

    def offset(self) -> int:
        """What was added to the values; 0 unless two of air, fat and muscle agree on it.

        Air gives the amount where it shows, because fat and muscle vary between patients.
        """
        highest = sliding_window_view(np.pad(self.density, _PEAK_REACH_HU), 2 * _PEAK_REACH_HU + 1).max(axis=1)
        peaks = np.flatnonzero((self.density == highest) & (self.density * 40 > _LEAST_PEAK)) + _LOWEST_HU
        if len(peaks) < 2:
            return 0
        air = self._air(int(peaks[0]))
        is_noisy = self._half_width(air) > _NARROW_HU
        floor = int((self.counts > 0).argmax())
        is_clipped = self.counts[floor] > _LEAST_FLOOR * self.counts.sum() and floor + _LOWEST_HU != _USUAL_FLOOR_HU
        # If most of the air was clipped, the peak is only what lies just above it.
        is_at_floor = not is_noisy and self.density[floor + _SMOOTHING_HU] > self.density[air - _LOWEST_HU] / 2
        is_at_floor &= self.counts[floor] > 10 * self.counts[air - _LOWEST_HU]
        if is_clipped and (is_at_floor or not self._is_darkest(air)):
            air, is_noisy = floor + _LOWEST_HU, False
        elif not self._is_darkest(air):
            return _by_tissue(peaks)
        offset = air - AIR_HU
        if abs(offset) < (_LEAST_WITHOUT_AIR_HU if is_noisy else _LEAST_HU):
            return 0
        is_in_place = all(np.abs(peaks - hu).min() < _LEAST_HU for hu in (FAT_HU, MUSCLE_HU))
        if is_in_place and abs(offset) >= _LEAST_WITHOUT_AIR_HU:  # that was not air, but the couch's foam
            return 0
        fat, muscle = (_near(peaks - hu, offset) for hu in (FAT_HU, MUSCLE_HU))
        # Without room air, the lungs may be the darkest peak, and the muscle then looks like lifted fat.
        is_shown = len(muscle) > 0 or (len(fat) > 0 and offset < (MUSCLE_HU - FAT_HU) / 2)
        agrees = is_shown and abs(np.mean([*fat, *muscle]) / offset - 1) < (0.2 if is_noisy else 0.7)
        return offset if agrees and abs(offset) <= _MOST_HU else _by_tissue(peaks)

    def _air(self, peak: int) -> int:
        """The most frequent value near a narrow peak. Smoothing moves a peak whose lower half was clipped."""
        if self._half_width(peak) > _NARROW_HU:
            return peak
        first = max(peak - _LOWEST_HU - 2 * _SMOOTHING_HU - 2, 0)
        return first + int(self.counts[first : peak - _LOWEST_HU + 5].argmax()) + _LOWEST_HU

    def _half_width(self, peak: int) -> int:
        """How far above a peak the density has fallen to half."""
        above = self.density[peak - _LOWEST_HU :]
        return int((above <= above[0] / 2).argmax())

    def _is_darkest(self, air: int) -> bool:
        """Whether little but noise lies below a value."""
        width = self._half_width(air)
        return bool(
            self.density[: max(air - _LOWEST_HU - 20 - width, 0)].sum() < (0.002 if width <= _NARROW_HU else 0.05)
        )


def _near(offsets: Array, offset: int) -> Array:
    return offsets[np.abs(offsets - offset) < _TISSUE_SPREAD_HU]


def _by_tissue(peaks: Array) -> int:
    """The offset on which fat and muscle agree, if neither's usual place has a peak."""
    fats, muscles = peaks - FAT_HU, peaks - MUSCLE_HU
    if np.abs([fats, muscles]).min() >= _LEAST_WITHOUT_AIR_HU:
        for fat in fats[np.abs(fats) <= _MOST_HU]:
            if len(muscle := _near(muscles, fat)):
                return round((fat + muscle[0]) / 2)
    return 0
