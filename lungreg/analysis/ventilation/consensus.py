"""Motion and density as two witnesses of one volume change: what they agree on, and where they can be trusted.

Slabs also differ in the heartbeat and in the way that the patient breathes, which one depth for each slice cannot
describe. That leaves flat, local bands, which as a rule only one witness shows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lungreg.analysis.ventilation.samples import Means, Samples
from lungreg.geometry.grid import Array
from lungreg.geometry.smoothing import gaussian

_FAINT_TISSUE = 0.04  # at this tissue fraction (-960 HU) the density counts half as much as in normal lung
_DENSITY_SHARE = 0.5
_REGIONAL_SHARE = 0.3  # the densities show small defects best, and the motion the level of whole regions
_BAND_MM = 20.0  # what a Gaussian of this width takes out, from head to foot, is a band
_BAND_WIDTH_MM = 14.0  # of the Gaussian within the slices that a band outlasts, and a small defect does not
_REGION_MM = 20.0  # over which the witnesses are compared
_DOUBT = 1.0  # weighs the bands' disagreement against what they have in common
_BANDED = 1.1, 2.2  # the disagreement's slope across the slices over that within them, squared: none and full doubt
_SUPPORT_MM, _FULL_SUPPORT = 9.0, 0.3  # this share of a point's surroundings is readable at a flat pleura
_FILL_MM = 15.0
_LEAST_LEVEL = 0.03


def density_trust(means: Means) -> Array:
    """From 1 in normal lung to 0 where emphysema leaves no tissue to weigh."""
    tissue = np.maximum(means.inhale, 0) ** 2
    return tissue / (tissue + _FAINT_TISSUE**2)


def combined(means: Means) -> Array:
    return means.by_motion + _DENSITY_SHARE * density_trust(means) * (means.by_density - means.by_motion)


@dataclass(frozen=True, eq=False)
class Witnesses:
    """One lung, smoothed."""

    lung: Samples
    means: Means
    axis: int
    """The array axis that crosses the slices."""
    level: float
    """The mean volume change of both lungs."""

    @cached_property
    def disagreement(self) -> Array:
        """The density's volume change less the motion's, as far as there is tissue to weigh."""
        return density_trust(self.means) * (self.means.by_density - self.means.by_motion)

    @cached_property
    def agreement(self) -> Array:
        """1 where the witnesses agree, and 1/2 where they differ by as much as the lungs' mean volume change."""
        return 1 / (1 + (self.disagreement / max(self.level, _LEAST_LEVEL)) ** 2)

    @cached_property
    def support(self) -> Array:
        """Below 1 where little lung was measured nearby: in the recesses, in a tumour and at a scan's end."""
        return np.minimum(gaussian(self.lung.readable, self._voxels(_SUPPORT_MM)) / _FULL_SUPPORT, 1)

    def correction(self) -> Array:
        """What to add to the combined map, so that it shows only what both witnesses can vouch for."""
        plain = combined(self.means)
        (regional,) = self._means([self.disagreement], self._voxels(_REGION_MM))
        values = plain + (_REGIONAL_SHARE - _DENSITY_SHARE) * regional + self._unshared_bands()
        trust = self.agreement * self.support
        weight, sigma = self.lung.moving * trust**2, self._voxels(_FILL_MM)
        faint = np.float32(1e-4)
        nearby = (gaussian(values * weight, sigma) + faint * values) / (gaussian(weight, sigma) + faint)
        return nearby + trust * (values - nearby) - plain

    def _unshared_bands(self) -> Array | float:
        """A Wiener filter for the bands, in which the signal is what both witnesses show. That part is kept whole.

        It acts only as far as the disagreement is itself banded: plain noise has no direction.
        """
        doubt = np.interp(self._bandedness(), _BANDED, (0, 1))
        if doubt == 0:
            return 0.0
        upright = self._voxels(_BAND_MM) * (np.arange(3) == self.axis)
        maps = self.means.by_motion, self.disagreement, combined(self.means)
        arrays = self._means(maps, self._voxels(_BAND_WIDTH_MM) * (np.arange(3) != self.axis))
        motion, gap, both = (values - mean for values, mean in zip(arrays, self._means(arrays, upright), strict=True))
        noise, lean, shared = self._means((gap**2, -motion * gap, motion * (motion + gap)), self._voxels(_REGION_MM))
        quietest = motion + np.clip(lean / (noise + 1e-12), 0, 1) * gap
        signal = np.maximum(shared, 0)
        return np.float32(doubt) * (quietest * signal / (signal + _DOUBT * noise + 1e-12) - both)

    def _bandedness(self) -> float:
        if min(self.lung.grid.shape) < 2:
            return 1.0
        slopes = np.gradient(self.disagreement, *self.lung.grid.spacing_mm[::-1].tolist())
        powers = [float((slope**2 * self.lung.readable).sum()) for slope in slopes]
        return 2 * powers[self.axis] / (sum(powers) - powers[self.axis] + 1e-12)

    def _means(self, arrays: Sequence[Array], sigma: Array) -> list[Array]:
        faint = np.float32(1e-4)
        total = gaussian(self.lung.moving, sigma) + faint
        return [(gaussian(values * self.lung.moving, sigma) + faint * values) / total for values in arrays]

    def _voxels(self, length_mm: float) -> Array:
        return length_mm * self.lung.size / self.lung.grid.spacing_mm[::-1]
