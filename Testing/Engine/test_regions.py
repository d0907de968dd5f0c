"""Percentiles, segments and the regional table, on blocks whose answers are known."""

import numpy as np
import pytest
from scipy.stats import rankdata

from lungreg.analysis.regions.functional import functional_segments, percentile_ranks
from lungreg.analysis.regions.sums import regional_table
from lungreg.errors import InputError
from lungreg.geometry.grid import Grid
from lungreg.geometry.volume import Volume
from lungreg.settings.functional import FunctionalSettings

# i runs from head to feet, and k from right to left
GRID = Grid((20, 10, 36), (2, 3, 5), (-47.5, 0, 65), [[0, 0, 1], [0, 1, 0], [-1, 0, 0]])
X, _, Z = np.moveaxis(GRID.points_mm(), -1, 0)
LUNGS = Volume((((Z > 0) & (Z < 60)) * ((X < -10) + 2 * (X > 30))).astype(np.uint8), GRID)
MAP = Volume((Z / 60 * (LUNGS.voxels > 0)).astype(np.float32), GRID)


def test_percentiles_agree_with_scipy_on_ties():
    values = np.random.default_rng(0).integers(0, 40, 500)
    assert percentile_ranks(values) == pytest.approx((rankdata(values) - 0.5) / 5)


@pytest.mark.parametrize(
    ("settings", "lowest_mm"),
    [
        (FunctionalSettings(threshold=20), {"Lung_Func_P20": 13, "Lung_Low_P20": 1}),
        (FunctionalSettings("maximum", 70), {"Lung_Func_M70": 43, "Lung_Low_M70": 1}),
        (FunctionalSettings("thirds"), {"Lung_Func_High": 41, "Lung_Func_Mid": 21, "Lung_Func_Low": 1}),
    ],
)
def test_segments_divide_the_lungs_where_the_rule_says(settings, lowest_mm):
    percentiles, segments = functional_segments(MAP, LUNGS, settings)
    assert {name: Z[mask.voxels > 0].min() for name, mask in segments.items()} == pytest.approx(lowest_mm)
    assert np.array_equal(sum(mask.voxels for mask in segments.values()), LUNGS.voxels > 0)
    assert np.abs(percentiles.voxels - 100 * MAP.voxels).max() <= 1.001


@pytest.mark.parametrize("options", [{"segments": "halves"}, {"threshold": 0.25}, {"threshold": float("nan")}])
def test_a_rule_that_makes_no_sense_is_refused(options):
    with pytest.raises(InputError):
        FunctionalSettings(**options)


def test_regions_follow_the_patient_and_not_the_array():
    lobes = {"top": Volume(Z > 30, GRID), "elsewhere": Volume(Z > 62, GRID)}
    table = regional_table(MAP, LUNGS, Volume(Z > 40, GRID), lobes)
    assert table["Right lung"]["volume_ml"] == pytest.approx(40 * 30 * 60e-3)
    assert table["Left lung"]["volume_percent"] == pytest.approx(100 / 3)
    assert table["Both lungs"]["deviation"] == pytest.approx(12**-0.5, rel=1e-3)
    thirds = [table[f"{name} thirds"] for name in ("Upper", "Middle", "Lower")]
    assert [row["function_percent"] for row in thirds] == pytest.approx([500 / 9, 300 / 9, 100 / 9])
    assert [row["functional_percent"] for row in thirds] == [100, 0, 0]
    assert table["Left upper third"]["mean"] == pytest.approx(5 / 6)
    assert (table["top"]["volume_percent"], table["top"]["function_percent"]) == pytest.approx((50, 75))
    assert table["elsewhere"]["volume_ml"] == 0
    assert np.isnan(table["elsewhere"]["mean"])


def test_one_lung_leaves_the_other_rows_empty():
    table = regional_table(MAP, Volume(LUNGS.voxels * (LUNGS.voxels == 2), GRID))
    assert (table["Right lung"]["volume_ml"], table["Left lung"]["function_percent"]) == (0, 100)
