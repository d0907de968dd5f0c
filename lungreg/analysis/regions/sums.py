"""Sums over the parts of the lungs: sides, thirds of each side's height, and the user's lobes."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy

import numpy as np

from lungreg.analysis.table import Column, Table, ratio
from lungreg.geometry.grid import Array
from lungreg.geometry.volume import Volume

REGION = Column("region", "Region")
WHOLE = "Both lungs"
_SIDES = ("Right", "Left")  # the labels 1 and 2 of a lung mask
_THIRDS = ("upper", "middle", "lower")


class Regions:
    """The voxels of a lung mask, sorted into regions. Lobes lie on the mask's grid and count inside the lungs."""

    def __init__(self, lungs: Volume, lobes: Mapping[str, Volume] | None = None, *, thirds: bool = False) -> None:
        self.index = np.flatnonzero(lungs.voxels != 0)
        side = (self.values(lungs) == 2).astype(np.intp)
        self._cells = 3 * side + (self._thirds(lungs, side) if thirds else 0)
        self._groups = {WHOLE: list(range(6))}
        self._groups |= {f"{name} lung": [3 * n, 3 * n + 1, 3 * n + 2] for n, name in enumerate(_SIDES)}
        if thirds:
            self._groups |= {f"{third.title()} thirds": [m, m + 3] for m, third in enumerate(_THIRDS)}
            for n, name in enumerate(_SIDES):
                self._groups |= {f"{name} {third} third": [3 * n + m] for m, third in enumerate(_THIRDS)}
        self._lobes = [np.flatnonzero(self.values(lobe) != 0) for lobe in (lobes or {}).values()]
        self.names = [*self._groups, *(lobes or {})]
        self.counts = self._counted()
        self.volumes_ml = self.counts * lungs.grid.voxel_ml

    def thinned(self, most: int) -> Regions:
        """The same regions with every so many of their voxels, for means that are costly to take."""
        some, step = copy(self), max(-(-len(self.index) // most), 1)
        some.index, some._cells = self.index[::step], self._cells[::step]
        some._lobes = [lobe[lobe % step == 0] // step for lobe in self._lobes]
        some.counts = some._counted()
        return some

    def values(self, volume: Volume) -> Array:
        """A volume's values at the lungs' voxels."""
        return volume.voxels.ravel()[self.index]

    def sums(self, values: Array) -> Array:
        cells = np.bincount(self._cells, values, 6)
        groups = [cells[group].sum() for group in self._groups.values()]
        return np.array(groups + [values[lobe].sum(dtype=float) for lobe in self._lobes])

    def means(self, values: Array) -> Array:
        return self.per_voxel(self.sums(values))

    def per_voxel(self, sums: Array) -> Array:
        return ratio(sums, self.counts)

    def means_and_deviations(self, values: Array) -> tuple[Array, Array]:
        mean = self.means(values)
        return mean, np.sqrt(np.maximum(self.means(values**2) - mean**2, 0))

    def histograms(self, bins: Array, count: int) -> Array:
        """`[region, bin]`: how many voxels have each whole number from 0 to below `count`."""
        cells = np.bincount(self._cells * count + bins, minlength=6 * count).reshape(6, count)
        groups = [cells[group].sum(axis=0) for group in self._groups.values()]
        return np.array(groups + [np.bincount(bins[lobe], minlength=count) for lobe in self._lobes])

    def _counted(self) -> Array:
        cells = np.bincount(self._cells, minlength=6)
        return np.array([*(cells[group].sum() for group in self._groups.values()), *map(len, self._lobes)], float)

    def _thirds(self, lungs: Volume, side: Array) -> Array:
        """0 in the top third of each lung's height, 2 in the bottom one."""
        steps_mm = lungs.grid.index_to_mm[2, 2::-1]
        depth_mm = -steps_mm @ np.unravel_index(self.index, lungs.grid.shape)
        voxel_mm = np.abs(steps_mm).sum()
        thirds = np.zeros(len(side), np.intp)
        for lung in (side == 0, side == 1):
            if lung.any():
                from_top_mm = depth_mm[lung] - depth_mm[lung].min() + voxel_mm / 2
                thirds[lung] = 3 * from_top_mm / (from_top_mm.max() + voxel_mm / 2)
        return thirds


def regional_table(
    map: Volume, lungs: Volume, functional: Volume | None = None, lobes: Mapping[str, Volume] | None = None
) -> Table:
    """Volume and ventilation by region. All volumes lie on one grid; `lungs` is 1 on the right and 2 on the left."""
    regions = Regions(lungs, lobes, thirds=True)
    values = regions.values(map).astype(float)
    (mean, deviation), function = regions.means_and_deviations(values), regions.sums(np.maximum(values, 0))
    decimals = int(np.clip(2 - np.floor(np.log10(np.abs(mean[0]) + deviation[0] + 1e-12)), 3, 8))
    columns = {
        REGION: regions.names,
        Column("volume_ml", "Volume", "ml", 0): regions.volumes_ml,
        Column("volume_percent", "Share of volume", "%"): 100 * ratio(regions.counts, regions.counts[0]),
        Column("function_percent", "Share of function", "%"): 100 * ratio(function, function[0]),
        Column("mean", "Mean", decimals=decimals): mean,
        Column("deviation", "SD", decimals=decimals): deviation,
    }
    if functional is not None:
        columns[Column("functional_percent", "Functional lung", "%")] = 100 * regions.means(regions.values(functional))
    note = "On the exhale scan. Thirds divide each lung's height. Function is the map, clipped at zero."
    return Table.of("Regional ventilation", columns, note)
