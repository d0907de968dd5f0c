"""What adding doses needs: EQD2, how far a warped dose could be off, and the figures of a sum."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from lungreg.analysis.dose.figures import level_column, reaches
from lungreg.analysis.table import Column, Table
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Array
from lungreg.geometry.resample import sample
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import parallel_map
from lungreg.settings.functional import LEVELS_GY

_SLAB_VOXELS = 50_000
_BINS_PER_GY = 10
_NEAR_MAXIMUM = 0.98


def eqd2(dose_gy: Array, fractions: float, alpha_beta_gy: float) -> Array:
    """The dose in fractions of 2 Gy that has the same effect, by the linear-quadratic model."""
    equivalent = dose_gy * np.float32(1 / (fractions * (2 + alpha_beta_gy)))
    equivalent += np.float32(alpha_beta_gy / (2 + alpha_beta_gy))
    equivalent *= dose_gy
    return equivalent


def dose_spread(dose: Volume, field: Field, doubt_mm: Volume) -> Array:
    """At each point of `doubt_mm`, the most that the dose changes if the field is off by that much along its slope."""
    grid, spread_gy = doubt_mm.grid, np.zeros(doubt_mm.grid.shape, np.float32)
    lit = doubt_mm.voxels > 0
    slopes = _slopes(dose)
    index = np.argwhere(lit)

    def fill(first: int) -> None:
        where = tuple(index[first : first + _SLAB_VOXELS].T)
        points_mm = move_points(field, grid.to_mm(np.stack(where[::-1], axis=-1)))
        uphill = np.stack([sample(slope, points_mm) for slope in slopes], axis=-1) @ dose.grid.mm_to_index[:3, :3]
        uphill *= (doubt_mm.voxels[where] / np.maximum(np.linalg.norm(uphill, axis=1), 1e-9))[:, None]
        here, up, down = (sample(dose, points_mm + side * uphill) for side in (0, 1, -1))
        spread_gy[where] = np.maximum(np.abs(up - here), np.abs(down - here)) * dose.grid.contains(points_mm)

    parallel_map(fill, range(0, len(index), _SLAB_VOXELS))
    return spread_gy


def region_figures(
    doses_gy: Mapping[str, Array], spreads_gy: Mapping[str, Array], volumes_ml: Sequence[float], title: str
) -> Table:
    """For each region's voxels: the mean, D2% and the shares above the levels, with how far off they could be."""
    pairs = [(doses_gy[name], spreads_gy[name]) for name in doses_gy]
    means = np.array([[values.mean(dtype=float) for values in pair] for pair in pairs])
    highest = np.array([np.quantile([dose, dose + spread], _NEAR_MAXIMUM, axis=1) for dose, spread in pairs])
    v20 = np.array([[100 * reaches(dose + side * spread, 20).mean() for side in (-1, 0, 1)] for dose, spread in pairs])
    columns = {
        Column("region", "Region"): list(doses_gy),
        Column("volume_ml", "Volume", "ml", 0): volumes_ml,
        Column("mean_dose_gy", "Mean", "Gy", 2): means[:, 0],
        Column("mean_dose_uncertainty_gy", "±", "Gy", 2): means[:, 1],
        Column("d2_gy", "D2%", "Gy"): highest[:, 0],
        Column("d2_uncertainty_gy", "+", "Gy"): highest[:, 1] - highest[:, 0],
        Column("max_dose_gy", "Max", "Gy"): [float(dose.max()) for dose, _ in pairs],
    }
    for gy in LEVELS_GY:
        columns[level_column(gy)] = [100 * float(reaches(dose, gy).mean()) for dose, _ in pairs]
        if gy == 20:
            columns[Column("v20_uncertainty_percent", "±", "%")] = np.diff(v20).max(axis=1)
    return Table.of(title, columns)


def band_histogram(dose_gy: Array, spread_gy: Array, equivalent_gy: Array | None) -> Table:
    curves = {
        Column("dose_percent", "Summed dose", "%"): dose_gy,
        Column("low_percent", "Lowest", "%"): np.maximum(dose_gy - spread_gy, 0),
        Column("high_percent", "Highest", "%"): dose_gy + spread_gy,
    }
    if equivalent_gy is not None:
        curves[Column("eqd2_percent", "EQD2", "%")] = equivalent_gy
    bins = {column: (values * _BINS_PER_GY + 1e-4).astype(np.intp) for column, values in curves.items()}
    count = max(numbers.max() for numbers in bins.values()) + 2
    shares = {
        column: 100 * np.bincount(numbers, None, count)[::-1].cumsum()[::-1] / len(numbers)
        for column, numbers in bins.items()
    }
    return Table.of(
        "Dose-volume histogram of the lungs",
        {Column("dose_gy", "Dose", "Gy"): np.arange(count) / _BINS_PER_GY} | shares,
    )


def _slopes(dose: Volume) -> list[Volume]:
    """Along i, j and k, in Gy a voxel."""
    return [Volume(slope, dose.grid) for slope in np.gradient(dose.voxels.astype(np.float32, copy=False))[::-1]]
