"""Slices whose gaps differ, as those of a planning CT or a dose may."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.grid import Array

ROUNDING_MM = 0.11  # scanners write positions with as little as one decimal
_WIDEST_GAP_MM = 10.5


def tolerance_mm(heights_mm: Array) -> float:
    return min(ROUNDING_MM, float(np.median(np.diff(heights_mm))) / 4)


def is_even(heights_mm: Array) -> bool:
    even_mm = np.linspace(heights_mm[0], heights_mm[-1], len(heights_mm))
    return len(heights_mm) < 3 or bool(np.abs(heights_mm - even_mm).max() <= tolerance_mm(heights_mm))


def missing_after(heights_mm: Array, numbers: list[str]) -> Array:
    """The slices after which one is missing. `numbers` are their instance numbers.

    A change of spacing lasts for several slices. A lost slice leaves a single gap that is a multiple of all the
    others, or a wider gap at which the numbers skip.
    """
    gaps = np.diff(heights_mm)
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    steps = gaps / usual
    is_wide = steps > 1.5
    is_missing = is_wide & (gaps > _WIDEST_GAP_MM)
    is_run = (is_wide[1:] & is_wide[:-1]).any()
    if not is_run and is_wide.mean() <= 1 / 3 and np.abs(steps - np.rint(steps)).max() < 0.1 < steps.min() - 0.8:
        is_missing |= is_wide
    if all(map(str.isdecimal, numbers)):
        skips = np.diff([int(number) for number in numbers])
        if (skips > 0).all() or (skips < 0).all():
            is_missing |= (np.abs(skips) > np.median(np.abs(skips))) & (gaps > 1.5 * gaps.min())
    return np.flatnonzero(is_missing)


def even_count(heights_mm: Array) -> int:
    """How many even slices keep the detail of the thinnest, a stray narrow gap aside."""
    gaps = np.sort(np.diff(heights_mm))
    step_mm = max(gaps[min(2, len(gaps) // 4)], gaps.mean() / 8)
    return round((heights_mm[-1] - heights_mm[0]) / step_mm) + 1


def interpolated(planes: Array, heights_mm: Array, wanted_mm: Array) -> Array:
    """Planes at rising heights, read linearly at others. Whole numbers stay whole."""
    result = np.empty((len(wanted_mm), *planes.shape[1:]), planes.dtype)
    for k, place in enumerate(np.interp(wanted_mm, heights_mm, np.arange(len(planes)))):
        below = min(int(place), len(planes) - 2)
        share = np.float32(place - below)
        blend = planes[below] * (1 - share) + planes[below + 1] * share
        result[k] = blend if planes.dtype.kind == "f" else np.rint(blend)
    return result
