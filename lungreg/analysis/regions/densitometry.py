"""Lung densitometry, with the definitions of the Chest Imaging Platform's parenchyma phenotypes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lungreg.analysis.regions.sums import Regions
from lungreg.analysis.table import Column, ratio
from lungreg.geometry.grid import Array
from lungreg.geometry.volume import Volume

VOLUME = Column("ml", "Volume", "ml", 0, "Lung volume")
LAA = {
    hu: Column(f"laa{-hu}_percent", f"LAA{hu}", "%", help=f"LAA{hu}: the share of lung below {hu} HU")
    for hu in (-950, -910, -856)
}
PERC15 = Column("perc15_hu", "Perc15", "HU", 0, "Perc15: the 15th percentile of the lung's HU")
MEAN = Column("mean_density_hu", "Mean density", "HU", 0, "Mean lung density")
AIR = Column("air_ml", "Air", "ml", 0, "Air volume, with −1000 HU as air and 0 HU as tissue")
TISSUE = Column("tissue_ml", "Tissue", "ml", 0, "Tissue volume: lung volume less air volume")
MASS = Column("mass_g", "Mass", "g", 0, "Lung mass, by the Chest Imaging Platform's conversion of HU to density")
MEASURES = (VOLUME, *LAA.values(), PERC15, MEAN, AIR, TISSUE, MASS)
RATIO = Column(
    "exhale_inhale_ratio", "E/I ratio", "", 3, "Exhale-to-inhale ratio: mean lung density in HU, exhale over inhale."
)


def in_phase(column: Column, phase: str) -> Column:
    """One of `MEASURES` as a column of a table that has both scans."""
    label = f"{phase.title()} {column.label if column in (*LAA.values(), PERC15) else column.label.lower()}"
    return replace(column, key=f"{phase}_{column.key}", label=label, help=f"{column.help}, in the {phase} scan.")


def densitometry(scan: Volume, regions: Regions) -> dict[Column, Array]:
    """Each of `MEASURES` for each region of a scan in whole HU."""
    values = regions.values(scan).astype(np.intp)
    hu = np.arange(values.min(initial=-1000), values.max(initial=0) + 1)
    counts, voxel_ml = regions.histograms(values - hu[0], len(hu)), scan.grid.voxel_ml
    air_ml = (counts * np.clip(hu / -1000, 0, 1)).sum(axis=1) * voxel_ml
    return {
        VOLUME: regions.volumes_ml,
        **{column: 100 * regions.per_voxel(counts[:, hu < limit].sum(axis=1)) for limit, column in LAA.items()},
        PERC15: np.array([_percentile(hu, histogram, 15) for histogram in counts]),
        MEAN: regions.per_voxel(counts @ hu),
        AIR: air_ml,
        TISSUE: regions.volumes_ml - air_ml,
        MASS: (counts * _density_g_per_ml(hu)).sum(axis=1) * voxel_ml,
    }


def density_ratio(exhale: dict[Column, Array], inhale: dict[Column, Array]) -> Array:
    return ratio(exhale[MEAN], inhale[MEAN])


def _percentile(values: Array, counts: Array, percent: float) -> float:
    """As `numpy.percentile` gives it for the voxels themselves."""
    if not counts.any():
        return np.nan
    rank = (counts.sum() - 1) * percent / 100
    below, above = values[np.searchsorted(np.cumsum(counts), (np.floor(rank), np.ceil(rank)), "right")]
    return float(below + (above - below) * (rank % 1))


def _density_g_per_ml(hu: Array) -> Array:
    """The four straight lines that the Chest Imaging Platform takes from Schneider et al. (2000)."""
    return np.select(
        [hu < -98, hu <= 18, hu <= 100],
        [np.interp(hu, (-1000, -98), (1.21e-3, 0.93)), 1.018 + 0.893e-3 * hu, 1.003 + 1.169e-3 * hu],
        1.017 + 0.592e-3 * hu,
    )
