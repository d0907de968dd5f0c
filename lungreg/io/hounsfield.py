"""What a scan's stored values mean, judged from a sample of them, and their conversion to HU."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.scan import AIR_HU
from lungreg.io.hu_offset import MUSCLE_HU, Histogram

PADDING_BELOW_HU = -1200  # noise in air stays above this; scanners pad with -2000 or less
METAL_HU = 3071
_OFFSETS = (1000, 1024)
_AIR_SPREAD_HU, _BLOOD_SPREAD_HU = 10, 20  # between scanners and patients
_WIDER_THAN_LUNGS_MM = 350
_SAMPLE_VOXELS = 150_000
_SLAB_VOXELS = 1 << 18  # conversion goes slab by slab, which stays in the cache and needs no second volume


@dataclass(frozen=True)
class Calibration:
    """HU = (stored - offset) × scale."""

    offset: float = 0.0
    scale: float = 1.0
    is_hu: bool = True
    doubt: str = ""
    padding: float | None = None
    """A stored value that stands for no data, although the offset would lift it above air."""


def sample_of(voxels: Array) -> Array:
    """The finite values on a regular sub-lattice."""
    step = max(1, round((voxels.size / _SAMPLE_VOXELS) ** (1 / 3)))
    sample = voxels[tuple(slice(min(step, count) // 2, None, step) for count in voxels.shape)].ravel()
    return sample[np.isfinite(sample)]


def calibrate(sample: Array, grid: Grid) -> Calibration:
    """Read the offset off the peaks of gas and of soft tissue, which in CT lie 1000 apart."""
    values = np.sort(sample)
    middle = sum(_OFFSETS) / 2
    plain, shifted = _likeness(values, 0), _likeness(values, middle)
    if plain == shifted == 0 and _is_lung_alone(values):
        return Calibration()
    if plain == shifted == 0:
        found = f"its values run from {values[0]:.4g} to {values[-1]:.4g}, without air near -1000 and tissue near 0"
        return stretched(values, f"{found} (MR, a rescaled or windowed CT, or no lungs)")
    if plain >= shifted:
        histogram = Histogram.of(values)
        if offset := histogram.offset():
            return Calibration(offset, padding=histogram.padding)
        tissue = float(np.median(_between(values, -300, 400)))
        if abs(tissue) > 150:
            return Calibration(doubt=f"its soft tissue lies at {tissue:.0f} HU, so its values have an unknown offset")
        return Calibration()
    return _settled_offset(values, shows_outside=np.median(grid.size * grid.spacing_mm) > _WIDER_THAN_LUNGS_MM)


def stretched(sample: Array, cause: str) -> Calibration:
    """For values that are not HU: the darkest become air, and the bulk of the bright ones soft tissue."""
    low, high = np.percentile(sample, [1, 99])
    if high == low:
        low, high = sample.min(), sample.max()
    tissue = np.median(sample[sample > low + (float(high) - float(low)) / 4])
    return Calibration(float(tissue), -AIR_HU / (float(tissue) - float(low)), False, cause)


def to_hu(voxels: Array, calibration: Calibration, *, may_reuse: bool) -> Array:
    """Contiguous int16 HU, with padding and NaN as air and metal capped. With `may_reuse`, in `voxels`' memory."""
    is_plain = voxels.dtype == np.int16 and calibration.scale == 1 and calibration.is_hu
    hu = voxels if may_reuse and voxels.dtype == np.int16 and voxels.flags.c_contiguous else None
    if hu is None:
        hu = np.empty(voxels.shape, np.int16)
    offset = int(calibration.offset) if is_plain else calibration.offset
    slices = max(1, _SLAB_VOXELS // voxels[0].size)
    for k in range(0, len(voxels), slices):
        source, target = voxels[k : k + slices], hu[k : k + slices]
        marked = None if calibration.padding is None else source == calibration.padding
        if is_plain:
            padding = source < PADDING_BELOW_HU + offset
            np.clip(source, np.int16(PADDING_BELOW_HU + min(offset, 0)), np.int16(METAL_HU + offset), out=target)
            if offset:
                target -= np.int16(offset)
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                values = (source.astype(np.float32) - np.float32(offset)) * np.float32(calibration.scale)
            padding = ~((values >= PADDING_BELOW_HU) & (values < np.inf))
            values[padding] = AIR_HU
            target[...] = np.rint(np.minimum(values, METAL_HU, out=values), out=values)
        np.copyto(target, np.int16(AIR_HU), where=padding if marked is None else padding | marked)
    return hu


def _between(values: Array, low: float, high: float) -> Array:
    """The part of sorted `values` in a range."""
    first, last = np.searchsorted(values, [low, high])
    return values[first:last]


def _likeness(values: Array, offset: float) -> float:
    """How much of sorted `values` is lung, times how much is soft tissue, at this offset; 0 if it is no CT."""

    def share(low_hu: float, high_hu: float = np.inf) -> float:
        return len(_between(values, low_hu + offset, high_hu + offset)) / len(values)

    air, lung, tissue = share(-1100, -950), share(-950, -500), share(-200, 200)
    # With no negative values to tell CT from MR, only CT's narrow peak of soft tissue does.
    narrowness = 0.7 if offset else 0.3
    if air + lung < 0.005 or tissue < 0.002 or tissue < narrowness * share(-500):
        return 0.0
    return (lung + air / 100) * tissue


def _peak(values: Array, low: float, high: float, width: int, steepness: float) -> float | None:
    """Where sorted `values` are densest in a range, if that holds 1% of them and they thin out this much above it."""

    def near(centres: Array) -> Array:
        return np.searchsorted(values, centres + width, "right") - np.searchsorted(values, centres - width)

    centres = np.arange(low, high + 1)
    best = centres[near(centres).argmax()]
    if near(best) < 0.01 * len(values) or near(best) < steepness * near(best + np.arange(9 * width)).min():
        return None
    return float(np.median(_between(values, best - width, best + width + 0.5)))


def _is_lung_alone(values: Array) -> bool:
    """Whether sorted `values` are a CT in which all but the lungs was set to air."""
    shown = _between(values, AIR_HU + 1, np.inf)
    return len(_between(shown, -980, -400)) > 0.6 * len(shown) > 0 and values[len(values) // 4] <= AIR_HU


def _settled_offset(values: Array, shows_outside: bool) -> Calibration:
    values = _between(values, -150, np.inf)
    blood = _peak(values, 990, 1200, 15, 2)
    # The lowest value may be padding, or the end of the scale that cuts off noise: it is air only if nothing is near.
    lowest, above = values[values == values[0]], values[values > values[0]]
    is_noise_free = len(_between(above, values[0], values[0] + 60)) < len(lowest) / 4
    # In a scan cropped to the lungs, only a narrow peak is air and not emphysema.
    air = _peak(above, -50, 80, 4, 1.3 if shows_outside else 2)
    if air is None and is_noise_free and values[0] != 0:
        air = _peak(values, -50, 80, 4, 2)
    if air is None or blood is None:
        missing = "blood or muscle" if blood is None else "air"
        return Calibration(
            max(_OFFSETS), doubt=f"its values are HU plus about 1000, and it shows no {missing} to tell by how much"
        )

    def misfit(offset: float) -> float:
        return ((air - offset - AIR_HU) / _AIR_SPREAD_HU) ** 2 + ((blood - offset - MUSCLE_HU) / _BLOOD_SPREAD_HU) ** 2

    best, other = sorted(_OFFSETS, key=misfit)
    if misfit(best) > 12 or misfit(other) - misfit(best) < 3:  # chi-square: fits neither, or both alike
        found = f"its air ({air:.0f}) and blood ({blood:.0f})"
        return Calibration(best, doubt=f"{found} do not settle whether its values are HU + 1000 or HU + 1024")
    return Calibration(best)
