"""How two maps of the same lungs agree, as in the VAMPIRE challenge, and how they differ. Values are lung voxels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.analysis.dose.figures import reaches
from lungreg.analysis.regions.sums import Regions
from lungreg.analysis.table import Column, Table, ratio
from lungreg.errors import InputError
from lungreg.geometry.grid import Array

ZONE_PERCENT = 25.0
SPARED_GY = 5.0
BIN_EDGES_GY = (0, 5, 10, 20, 30, 40, 50, 60)
_LEAST_SPARED = 0.15  # of the lungs
_FAINT = 0.25  # of the mean; below it a ratio is mostly noise
_RANK_BINS = 200

CHANGE = Column("change_percent", "Change", "%", help="Of the mean, once both maps stand for one depth of breath.")


@dataclass(frozen=True)
class Agreement:
    spearman: float
    dice_high: float
    """Of each map's best quarter."""
    dice_low: float

    @classmethod
    def of(cls, first_ranks: Array, second_ranks: Array) -> Agreement:
        """From `percentile_ranks`."""
        high, low = 100 - ZONE_PERCENT, ZONE_PERCENT
        zones = _dice(first_ranks > high, second_ranks > high), _dice(first_ranks < low, second_ranks < low)
        return cls(_correlation(first_ranks, second_ranks), *zones)


def spearman_by_region(first_ranks: Array, second_ranks: Array, regions: Regions) -> Array:
    """From each region's joint histogram of the lungs' percentiles, which spares sorting every region."""
    first, second = ((ranks * (_RANK_BINS / 100)).astype(np.intp) for ranks in (first_ranks, second_ranks))
    joint = regions.histograms(first * _RANK_BINS + second, _RANK_BINS**2).reshape(-1, _RANK_BINS, _RANK_BINS)
    counts = np.array([joint.sum(axis=2), joint.sum(axis=1)], float)
    ranks = counts.cumsum(axis=2) - counts / 2 - counts.sum(axis=2, keepdims=True) / 2
    return ratio(
        np.einsum("ri,rij,rj->r", ranks[0], joint, ranks[1]), np.sqrt((counts * ranks**2).sum(axis=2).prod(axis=0))
    )


def breath_scale(first: Array, second: Array, dose_gy: Array | None) -> tuple[float, str]:
    """How much larger the second map is in lung that has not changed, and in words how that was found.

    The ratio of the two breaths would not do: it would turn part of a loss into a gain everywhere else.
    """
    if dose_gy is None:
        judged = (first > _FAINT * np.abs(first).mean()) & (second > _FAINT * np.abs(second).mean())
        scale, how = np.median(second[judged] / first[judged]) if judged.any() else 0.0, "the median of their ratio"
    else:
        limit_gy = max(SPARED_GY, float(np.quantile(dose_gy, _LEAST_SPARED)))
        spared = dose_gy <= limit_gy
        scale = float(ratio(second[spared].sum(dtype=float), first[spared].sum(dtype=float)))
        how = f"the ratio of their means in lung with up to {limit_gy:.3g} Gy"
    if not scale > 0:
        raise InputError(
            "The maps cannot be scaled to one depth of breath: one shows no ventilation where the other does."
        )
    return float(scale), how


def change_columns(counts: Array, voxel_ml: float, first_sums: Array, second_sums: Array) -> dict[Column, Array]:
    first, second = ratio(first_sums, counts), ratio(second_sums, counts)
    decimals = int(np.clip(2 - np.floor(np.log10(np.nanmax(np.abs(first)) + 1e-12)), 0, 8))
    return {
        Column("volume_ml", "Volume", "ml", 0): counts * voxel_ml,
        Column("first_mean", "First", decimals=decimals): first,
        Column("second_mean", "Second, scaled", decimals=decimals): second,
        CHANGE: 100 * ratio(second - first, np.where(first > 0, first, 0)),
    }


def dose_response(first: Array, second: Array, dose_gy: Array, voxel_ml: float) -> Table:
    """The change in each bin of dose that holds lung."""
    bins = np.sum([reaches(dose_gy, edge) for edge in BIN_EDGES_GY[1:]], axis=0)
    held = np.unique(bins)
    counts, doses, *sums = (np.bincount(bins, values)[held] for values in (None, dose_gy, first, second))
    low, high = np.array(BIN_EDGES_GY, float)[held], np.array([*BIN_EDGES_GY[1:], np.nan])[held]
    names = [f"{a:g} to {b:g}" if np.isfinite(b) else f"{a:g} or more" for a, b in zip(low, high, strict=True)]
    columns = {
        Column("dose_bin", "Dose", "Gy"): names,
        Column("dose_from_gy", "From", "Gy", 0): low,
        Column("dose_to_gy", "Under", "Gy", 0): high,
        Column("mean_dose_gy", "Mean dose", "Gy"): doses / counts,
        **change_columns(counts, voxel_ml, *sums),
    }
    return Table.of("Change by dose", columns)


def _correlation(first: Array, second: Array) -> float:
    first, second = first - first.mean(), second - second.mean()
    return float(ratio(first @ second, np.sqrt((first @ first) * (second @ second))))


def _dice(first: Array, second: Array) -> float:
    return 2 * int((first & second).sum()) / max(int(first.sum() + second.sum()), 1)
