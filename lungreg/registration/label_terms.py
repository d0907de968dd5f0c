"""What both searches add to the images' costs: allowance for where a scan has no data, and the lobes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample, sample
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume
from lungreg.registration.view import OUTLINE_MM, View

_FAIR_PERCENT = 75  # of the nodes have a better match than this
_BLUR = 0.3  # of a node's width
_LEAST_SHARE = 0.3  # a node that sees less counts for nothing
_LOBE_WEIGHT = 1.0  # what a wrong lobe costs, where a chance match costs 1 more than the best
_NODES_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Nodes:
    """The nodes of one search. Each reads about `width_mm` around its centre, under a cube of labels."""

    views: tuple[View, View]
    prior: Field
    """It follows a label's displacement."""
    centres_mm: Array
    width_mm: float
    step_mm: Array

    def adjust(self, costs: Array) -> None:
        """Change `costs[node, table, dk, dj, di]` in place."""
        if self.views[0].lobes and self.views[1].lobes:
            self._charge_for_lobes(costs)
        if any(view.is_cut for view in self.views):
            self._discount_unseen(costs)

    def _discount_unseen(self, costs: Array) -> None:
        """As far as a scan lacks data for a label, it costs as much as a fair match, and neither draws nor repels."""
        here, there = (self._seen_share(view) for view in self.views)
        side = costs.shape[-1]
        own, windows = sample(here, self.centres_mm, outside=0), self._windows(there, side)
        k, j, i = self._places
        is_whole = np.minimum(own, windows[k, j, i, side // 2, side // 2, side // 2]) > 0.9
        is_whole &= sample(self.views[0].region, self.centres_mm) > 0.5
        best = costs.min(axis=(1, 2, 3, 4))
        fair = np.float32(np.percentile(best[is_whole] if is_whole.any() else best, _FAIR_PERCENT))
        for start in range(0, len(costs), _NODES_AT_ONCE):
            some = slice(start, start + _NODES_AT_ONCE)
            trust = np.minimum(windows[k[some], j[some], i[some]], own[some, None, None, None])
            costs[some] -= fair
            costs[some] *= trust[:, None]
            costs[some] += fair

    def _charge_for_lobes(self, costs: Array) -> None:
        """A node should have as much of other lobes around it in the moving scan as it has in the fixed."""
        some = costs[:: len(costs) // _NODES_AT_ONCE + 1]
        weight = np.float32(_LOBE_WEIGHT * np.mean(some.mean(axis=(1, 2, 3, 4)) - some.min(axis=(1, 2, 3, 4))))
        lobes, (k, j, i) = self.views[0].lobes_at(self.centres_mm), self._places
        for lobe in np.unique(lobes[lobes > 0]):
            here, there = (self._other_lobes(view, lobe) for view in self.views)
            own, windows = sample(here, self.centres_mm), self._windows(there, costs.shape[-1])
            for node in np.flatnonzero(lobes == lobe):
                costs[node] += weight * np.abs(windows[k[node], j[node], i[node]] - own[node])

    @cached_property
    def _lattice(self) -> Grid:
        return Grid((1, 1, 1), self.step_mm, self.centres_mm[0]).continued(self.centres_mm)

    @cached_property
    def _places(self) -> Array:
        """The nodes' nearest points of the lattice, as the rows k, j and i."""
        return np.rint(self._lattice.to_index(self.centres_mm)).astype(int).T[::-1]

    def _windows(self, moving: Volume, side: int) -> Array:
        """`[k, j, i, dk, dj, di]`: what each point of the lattice reads under each label."""
        wide = Grid(np.add(self._lattice.shape, side - 1), self.step_mm, self._lattice.to_mm([-(side // 2)] * 3))
        return sliding_window_view(resample(moving, wide, self.prior, outside=0).voxels, (side,) * 3)

    def _blurred(self, voxels: Array, grid: Grid) -> Array:
        return gaussian(voxels, _BLUR * self.width_mm / grid.spacing_mm[::-1])

    def _seen_share(self, view: View) -> Volume:
        margin, grid = int(np.ceil(self.width_mm / OUTLINE_MM)), view.shown.grid
        share = self._blurred(np.pad(view.shown.voxels, margin), grid)
        share = np.clip((share - _LEAST_SHARE) / (1 - _LEAST_SHARE), 0, 1)
        return Volume(share, Grid(share.shape, grid.spacing_mm, grid.to_mm([-margin] * 3), grid.direction))

    def _other_lobes(self, view: View, lobe: int) -> Volume:
        grid = view.grid(OUTLINE_MM / 2)
        lobes = view.lobes_on(grid)
        return Volume(self._blurred((lobes > 0) & (lobes != lobe), grid), grid)
