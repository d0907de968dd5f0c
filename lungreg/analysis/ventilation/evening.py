"""A pair as one even breath would have shown it: without the slabs' depths, and without shading."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lungreg.analysis.ventilation.depths import Columns, Depths, fitted_depths
from lungreg.analysis.ventilation.pair import Matched
from lungreg.analysis.ventilation.samples import Samples
from lungreg.analysis.ventilation.shading import Shading
from lungreg.analysis.ventilation.slices import Slices, Slip, heights_along
from lungreg.kernels.threads import parallel_map
from lungreg.settings.maps import MapSettings

BREATH_HOLD = 1.4
"""Lungs that grow by this factor were not scanned in free breathing, so they have no slabs."""
USABLE_DEPTH = 0.35
_SLIP_MM = 10.0  # on either side of doubled or missing slices, the motion is false
_LEVELS = 0.5, 2.0


@dataclass(frozen=True, eq=False)
class Evened:
    pair: Matched
    """With the lung that shows no usable breath marked as unknown."""
    lungs: dict[int, Matched]
    coarse: list[Samples]
    """Of each lung, as measured."""
    slices: Slices
    depths: Depths | None
    """None if they were not asked for, or cannot be measured."""
    shading: Shading | None

    @classmethod
    def of(cls, pair: Matched, settings: MapSettings, slips: Sequence[Slip] = ()) -> Evened:
        slices = Slices.of(pair, slips)
        if slips:
            heights_mm = slices.heights_mm(pair.grid)
            for slip in slips:
                apart_mm = np.abs(heights_mm[slip.in_inhale] - slip.height_mm)
                pair = pair.without(apart_mm < abs(slip.rise_mm) + _SLIP_MM * pair.size)
        evened = cls._as_measured(pair, slices)
        columns = Columns.of(evened.coarse, slices)
        if columns is None:
            return evened
        depths, shading = None, None
        if settings.even_breathing and pair.expansion < BREATH_HOLD:
            depths, shading = fitted_depths(columns)
            depths = replace(depths, breath=_tidal_depth(evened.coarse, depths))
            if any((depths.on(lung.grid)[lung.moving > 0.5] < USABLE_DEPTH).any() for lung in evened.coarse):
                evened = cls._as_measured(pair.without(depths.on(pair.grid) < USABLE_DEPTH), slices)
        elif settings.mass_correction:
            shading = columns.shading(columns.jacobian)
        return replace(evened, depths=depths, shading=shading if settings.mass_correction else None)

    @classmethod
    def _as_measured(cls, pair: Matched, slices: Slices) -> Evened:
        lungs = pair.lungs()
        return cls(
            pair, lungs, parallel_map(lambda lung: Samples.of(lung).coarse(), lungs.values()), slices, None, None
        )

    def corrected(self, lung: Samples) -> Samples:
        """One of the lungs, on any grid."""
        lung = self.unshaded(lung)
        return self.depths.evened(lung) if self.depths else lung

    def unshaded[Lung: (Matched, Samples)](self, lung: Lung) -> Lung:
        return replace(lung, inhale=lung.inhale - self.shading.on(lung.grid)) if self.shading else lung

    def depth_by_slice(self) -> tuple[list[float], list[float]]:
        """The superior coordinate of each slice of the lungs, from foot to head, and its mean depth of breath."""
        if self.depths is None:
            return [], []
        grid, lungs = self.pair.grid, (self.pair.sides > 0) & self.pair.covered
        axis = int(np.abs(self.slices.exhale_normal @ grid.direction).argmax())
        thinned = tuple(slice(None, None, 1 if n == axis else 3) for n in (2, 1, 0))
        grid, lungs = grid.cropped(thinned), lungs[thinned]
        rows, counts = np.nonzero(lungs)[2 - axis], lungs.sum(axis=tuple({0, 1, 2} - {2 - axis}))
        levels_mm, depths = (
            np.bincount(rows, values[lungs], len(counts))[counts > 0] / counts[counts > 0]
            for values in (heights_along(np.eye(3)[2], grid), self.depths.on(grid))
        )
        order = levels_mm.argsort()
        return levels_mm[order].round(2).tolist(), depths[order].round(3).tolist()


def _tidal_depth(lungs: list[Samples], depths: Depths) -> float:
    """The depth of the even breath that fills the lungs with as much air as was measured."""
    measured = sum(((lung.jacobian - 1) * lung.moving).sum(dtype=float) for lung in lungs)
    even = 0.0
    for lung in map(depths.evened, lungs):
        assert lung.depth is not None
        even += ((lung.jacobian - 1) / np.maximum(lung.depth, USABLE_DEPTH) * lung.moving).sum(dtype=float)
    return float(np.clip(measured / even, *_LEVELS)) if even > 0 else 1.0
