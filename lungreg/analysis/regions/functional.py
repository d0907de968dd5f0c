"""Functional lung: a ventilation map as percentiles, and cut into segments."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lungreg.analysis.regions.specks import without_specks
from lungreg.errors import InputError
from lungreg.geometry.grid import Array
from lungreg.geometry.segment import Segment, scattered, union
from lungreg.geometry.volume import Volume
from lungreg.settings.functional import FunctionalSettings

_HIGH, _MEDIUM, _LOW = (0.90, 0.35, 0.10), (0.95, 0.80, 0.20), (0.20, 0.45, 0.80)
UNKNOWN, UNKNOWN_COLOUR = "Lung_Unknown", (0.62, 0.62, 0.62)
_GROWTH_MM = 5.0


def functional_segments(
    map: Volume, lungs: Volume, settings: FunctionalSettings, unknown: Volume | None = None
) -> tuple[Volume, dict[str, Segment]]:
    """The percentile map (1 to 100 in the lungs, 0 outside) and the segments, which together fill the lungs.

    The first segment is the functional lung. Names keep to the 16 characters that planning systems allow. Lung
    whose function is `unknown` has no percentile, and a last segment of its own.
    """
    index = np.flatnonzero(lungs.voxels != 0)
    is_unknown = np.zeros(len(index), bool) if unknown is None else unknown.voxels.ravel()[index] != 0
    index, unranked = index[~is_unknown], index[is_unknown]
    if not len(index):
        raise InputError("The function of the lungs is unknown everywhere, so there is no functional lung to find.")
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
    if len(unranked):
        segments[UNKNOWN] = Segment(scattered(np.ones(len(unranked), bool), unranked, grid), grid, UNKNOWN_COLOUR)
    return Volume(scattered(np.ceil(ranks).astype(np.uint8), index, grid), grid), segments


def usable_segments(segments: dict[str, Segment]) -> dict[str, Segment]:
    """Without specks. A speck of unknown lung must not join a neighbour, so it grows to a usable size instead."""
    cleaned = without_specks(segments)
    if UNKNOWN not in segments:
        return cleaned
    from scipy.ndimage import maximum_filter

    grid, unknown = segments[UNKNOWN].grid, segments[UNKNOWN].voxels != 0

    def with_unknown(parts: dict[str, Segment], more: Array) -> dict[str, Segment]:
        more = (more & union(parts.values(), grid)).view(np.uint8)
        voxels = {name: part.voxels | more if name == UNKNOWN else part.voxels & ~more for name, part in parts.items()}
        return {name: replace(part, voxels=voxels[name]) for name, part in parts.items()}

    joined = unknown & union((part for name, part in cleaned.items() if name != UNKNOWN), grid)
    if not joined.any():
        return cleaned
    widths = 2 * np.ceil(_GROWTH_MM / grid.spacing_mm[::-1]).astype(int) + 1
    return with_unknown(without_specks(with_unknown(segments, maximum_filter(joined, widths))), unknown)


def percentile_ranks(values: Array) -> Array:
    """The percentage of the values that lie below each, with equal ones counting half."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) * (100 / len(values)))[which]
