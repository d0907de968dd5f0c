"""Functional lung: a ventilation map as percentiles, and cut into segments."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.geometry.segment import Segment, scattered
from lungreg.geometry.volume import Volume
from lungreg.settings.functional import FunctionalSettings

_HIGH, _MEDIUM, _LOW = (0.90, 0.35, 0.10), (0.95, 0.80, 0.20), (0.20, 0.45, 0.80)


def functional_segments(map: Volume, lungs: Volume, settings: FunctionalSettings) -> tuple[Volume, dict[str, Segment]]:
    """The percentile map (1 to 100 in the lungs, 0 outside) and the segments, which together fill the lungs.

    The first segment is the functional lung. Names keep to the 16 characters that planning systems allow.
    """
    index = np.flatnonzero(lungs.voxels != 0)
    values = map.voxels.ravel()[index]
    ranks = percentile_ranks(values)
    if settings.segments == "thirds":
        third = np.digitize(ranks, (100 / 3, 200 / 3), right=True)
        parts = {"Lung_Func_High": (third == 2, _HIGH), "Lung_Func_Mid": (third == 1, _MEDIUM)}
        parts["Lung_Func_Low"] = third == 0, _LOW
    else:
        by_rank = settings.segments == "percentile"
        above = ranks > settings.percent if by_rank else values > settings.percent / 100 * max(values.max(), 0)
        rule = f"{'P' if by_rank else 'M'}{settings.percent:.3g}"
        parts = {f"Lung_Func_{rule}": (above, _HIGH), f"Lung_Low_{rule}": (~above, _LOW)}
    grid = map.grid
    segments = {name: Segment(scattered(inside, index, grid), grid, colour) for name, (inside, colour) in parts.items()}
    return Volume(scattered(np.ceil(ranks).astype(np.uint8), index, grid), grid), segments


def percentile_ranks(values: Array) -> Array:
    """The percentage of the values that lie below each, with equal ones counting half."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) * (100 / len(values)))[which]
