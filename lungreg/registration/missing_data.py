"""What a label costs where a scan has no data: as much as a fair match, so that it neither draws nor repels."""

from __future__ import annotations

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


def discount_unseen(
    costs: Array, views: tuple[View, View], prior: Field, centres_mm: Array, width_mm: float, step_mm: Array
) -> None:
    """Draw `costs[node, table, dk, dj, di]` towards a fair match, as far as either scan lacks data for them.

    A node reads about `width_mm` around its centre. Its labels lie `step_mm` apart, and come before the prior.
    """
    if not any(view.is_cut for view in views):
        return
    here, there = (_seen_share(view, width_mm) for view in views)
    side = costs.shape[-1]
    lattice = Grid.around(centres_mm, step_mm).continued(centres_mm)
    wide = Grid(np.add(lattice.shape, side - 1), step_mm, lattice.to_mm([-(side // 2)] * 3))
    windows = sliding_window_view(resample(there, wide, prior, outside=0).voxels, (side,) * 3)
    i, j, k = np.rint(lattice.to_index(centres_mm)).astype(int).T
    own = sample(here, centres_mm, outside=0)
    is_whole = np.minimum(own, windows[k, j, i, side // 2, side // 2, side // 2]) > 0.9
    best = costs.reshape(len(costs), -1).min(axis=1)
    fair = np.float32(np.percentile(best[is_whole] if is_whole.any() else best, _FAIR_PERCENT))
    for start in range(0, len(costs), 64):
        some = slice(start, start + 64)
        trust = windows[k[some], j[some], i[some]]
        np.minimum(trust, own[some, None, None, None], out=trust)
        costs[some] -= fair
        costs[some] *= trust[:, None]
        costs[some] += fair


def _seen_share(view: View, width_mm: float) -> Volume:
    margin = int(np.ceil(width_mm / OUTLINE_MM))
    grid = view.shown.grid
    share = gaussian(np.pad(view.shown.voxels, margin), _BLUR * width_mm / grid.spacing_mm[::-1])
    share = np.clip((share - _LEAST_SHARE) / (1 - _LEAST_SHARE), 0, 1)
    return Volume(share, Grid(share.shape, grid.spacing_mm, grid.to_mm([-margin] * 3), grid.direction))
