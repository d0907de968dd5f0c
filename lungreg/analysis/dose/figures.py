"""Dose to the lungs: ordinary, inside the functional segments, and weighted by function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from lungreg.analysis.dose.padding import zero_padding
from lungreg.analysis.table import Column, Table, ratio
from lungreg.errors import InputError
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample, sample
from lungreg.geometry.segment import box_around
from lungreg.geometry.volume import Volume
from lungreg.settings.functional import LEVELS_GY

ORDINARY, STRUCTURE_BASED, WEIGHTED = "Ordinary", "Structure-based", "Weighted"
MOST_UNCOVERED = 0.001
HIGHEST_DOSE_GY = 500.0
_BINS_PER_GY = 10
_ROUNDING = 1 + 1e-6  # 20 Gy that scaling or float32 made 19.999999 still counts towards V20
_LEAST_SAMPLES = 1_000_000
_BEYOND, _MOST_MISSED = -1e6, 0.005
_CHECKED_VOXELS = 100_000
_R3 = 1.2207440846057596 ** -np.arange(1.0, 4.0)  # steps of a low-discrepancy sequence in the unit cube


def dose_figures(
    dose: Volume, map: Volume, lungs: Volume, segments: Mapping[str, Volume], levels_gy: Sequence[float] = LEVELS_GY
) -> tuple[Table, Table]:
    """Mean lung dose with the share at or above each level, and the cumulative dose-function histogram.

    `dose` is in Gy, on any grid. The other volumes lie on the planning CT's grid.
    """
    index = np.flatnonzero(lungs.voxels != 0)
    dose_gy = _dose_in(dose, lungs, index)
    _check_padding(dose, lungs, index, dose_gy[0] == 0)
    weights = {ORDINARY: np.ones(len(index))}
    weights |= {f"{STRUCTURE_BASED}: {name}": mask.voxels.ravel()[index] != 0 for name, mask in segments.items()}
    weights[WEIGHTED] = np.maximum(map.voxels.ravel()[index], 0)

    bins = (dose_gy.astype(float) * (_BINS_PER_GY * _ROUNDING)).astype(np.intp)
    count = bins.max() + 2
    totals = np.array([weight.sum(dtype=float) for weight in weights.values()])
    histograms = np.array([sum(np.bincount(row, weight, count) for row in bins) for weight in weights.values()])
    at_least = 100 * ratio(histograms[:, ::-1].cumsum(axis=1)[:, ::-1], totals[:, None] * len(bins))

    def means(samples: Array) -> Array:
        by_voxel = samples.mean(axis=0, dtype=float)
        return ratio(np.array([(by_voxel * weight).sum() for weight in weights.values()]), totals)

    figures = {
        Column("form", "Form"): list(weights),
        Column("volume_ml", "Volume", "ml", 0): np.append(totals[:-1], totals[0]) * lungs.grid.voxel_ml,
        Column("mean_dose_gy", "Mean dose", "Gy", 2): means(dose_gy),
        **{level_column(gy): 100 * means(reaches(dose_gy, gy)) for gy in levels_gy},
    }
    curves = {Column("dose_gy", "Dose", "Gy"): np.arange(count) / _BINS_PER_GY}
    keys = ["ordinary", *(name.lower() for name in segments), "weighted"]
    for key, name, curve in zip(keys, weights, at_least, strict=True):
        curves[Column(f"{key}_percent", name, "%")] = curve
    return Table.of("Dose to the lungs", figures), Table.of("Dose-function histogram", curves)


def level_column(level_gy: float) -> Column:
    return Column(f"v{level_gy:g}_percent", f"V{level_gy:g}", "%")


def reaches(dose_gy: Array, level_gy: float) -> Array:
    return dose_gy >= level_gy / _ROUNDING


def check_dose_covers(dose: Volume, lungs: Volume) -> None:
    """Refuse what `dose_figures` would, from a sample of the lungs' voxels."""
    index = np.flatnonzero(lungs.voxels != 0)
    index = index[:: len(index) // _CHECKED_VOXELS + 1]
    dose_gy = _checked(sample(dose, _covered_centres_mm(dose, lungs.grid, index)))
    _check_padding(dose, lungs, index, dose_gy == 0)


def dose_at(dose: Volume, lungs: Volume, field: Field | None) -> Array:
    """The dose at each voxel of the lungs, read through a registration that may miss its grid by a little."""
    box = lungs.bounding_box()
    grid, inside = lungs.grid.cropped(box), lungs.voxels[box] != 0
    dose_gy = resample(dose, grid, field, outside=_BEYOND).voxels[inside]
    if (is_beyond := dose_gy == _BEYOND).mean() > _MOST_MISSED:
        raise _partial(is_beyond.mean(), "Its CT or its grid ends inside the lungs of the scan that it is warped to.")
    return _checked(np.where(is_beyond, 0, dose_gy))


def _covered_centres_mm(dose: Volume, grid: Grid, index: Array) -> Array:
    centres_mm = _centres_mm(grid, index)
    uncovered = 1 - dose.grid.contains(centres_mm).mean()
    if uncovered > MOST_UNCOVERED:
        cause = "Calculate it on a grid that holds both lungs." if uncovered < 1 else "Is it from another CT?"
        raise _partial(uncovered, cause)
    return centres_mm


def _dose_in(dose: Volume, lungs: Volume, index: Array) -> Array:
    """The dose at places in each voxel, `[place, voxel]`.

    The places are spread evenly through the voxels: at their centres alone, an isodose surface that runs along the
    slices would move V20 in steps of a whole slice. A dose on the very same grid is taken voxel by voxel.
    """
    grid = lungs.grid
    if dose.grid.matches(grid):
        return _checked(dose.voxels.ravel()[index][None])
    centres_mm = _covered_centres_mm(dose, grid, index)
    places = -(-_LEAST_SAMPLES // len(index))
    offsets = np.arange(places * len(index), dtype=float)[:, None] * _R3
    offsets -= np.floor(offsets) + 0.5
    offsets_mm = (offsets @ grid.index_to_mm[:3, :3].T).reshape(len(index), places, 3)
    points_mm = (centres_mm[:, None] + offsets_mm).reshape(-1, 3)
    return _checked(sample(_unflattened(_near(dose, lungs, 2)), points_mm).reshape(len(index), places).T)


def _check_padding(dose: Volume, lungs: Volume, index: Array, is_zero: Array) -> None:
    if is_zero.mean() > MOST_UNCOVERED:
        padding = zero_padding(_near(dose, lungs, 5))
        padded = sample(padding, _centres_mm(lungs.grid, index[is_zero]), order="nearest")
        if np.count_nonzero(padded) > MOST_UNCOVERED * len(index):
            cause = "It drops to zero in one step, as if padded. Calculate it on a grid that holds both lungs."
            raise _partial(is_zero.mean(), cause)


def _partial(uncovered: float, cause: str) -> InputError:
    return InputError(f"The dose covers only {np.floor(1000 * (1 - uncovered)) / 10:g}% of the lungs. {cause}")


def _centres_mm(grid: Grid, index: Array) -> Array:
    return grid.to_mm(np.stack(np.unravel_index(index, grid.shape)[::-1], axis=-1))


def _near(dose: Volume, lungs: Volume, margin_voxels: int) -> Volume:
    corners_mm = lungs.grid.cropped(lungs.bounding_box()).corners_mm(0.5)
    return dose.cropped(box_around(corners_mm, dose.grid, margin_voxels) or np.s_[:, :, :])


def _unflattened(dose: Volume) -> Volume:
    """Undo, on average, how linear interpolation cuts across a curve: by a twelfth of the second difference.

    Of three neighbouring differences the smallest counts, and none if their signs differ, so edges do not overshoot.
    """
    voxels = dose.voxels.astype(np.float32)
    for axis in range(3):
        if voxels.shape[axis] >= 5:
            bend = np.diff(np.moveaxis(dose.voxels, axis, 0).astype(np.float32, copy=False), 2, axis=0)
            low = np.minimum(np.minimum(bend[:-2], bend[2:]), bend[1:-1])
            high = np.maximum(np.maximum(bend[:-2], bend[2:]), bend[1:-1])
            np.moveaxis(voxels, axis, 0)[2:-2] -= (np.fmax(low, 0) + np.fmin(high, 0)) / 12
    return Volume(voxels, dose.grid)


def _checked(dose_gy: Array) -> Array:
    if not np.isfinite(dose_gy).all():
        raise InputError("The dose covers only part of the lungs: some of its values there are not numbers.")
    low, high = dose_gy.min(), dose_gy.max()
    if high > HIGHEST_DOSE_GY:
        raise InputError(f"The dose reaches {high:.0f} in the lungs, so it is not in Gy. Is it in cGy, or unscaled?")
    if low < -0.01 * high - 1e-3:
        raise InputError(f"The dose falls to {low:.3g} in the lungs. A difference of doses, or a CT, cannot be used.")
    return np.maximum(dose_gy, 0)
