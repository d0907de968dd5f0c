"""Dose figures against closed forms, with the dose on another, oblique grid."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.special import ndtr

from lungreg.analysis.dose.figures import dose_figures
from lungreg.analysis.regions.functional import functional_segments
from lungreg.errors import InputError
from lungreg.geometry.grid import Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume
from lungreg.settings.functional import FunctionalSettings

CT = Grid((50, 58, 70), (2, 2.5, 3), (-69, -71.25, -13.5))
POINTS = CT.points_mm()
BLOCK = (np.abs(POINTS[..., :2]) < 60).all(axis=-1) & (np.abs(POINTS[..., 2] - 60) < 60)  # 120 mm a side, z from 0
OBLIQUE = Grid.around(CT.corners_mm(1), (2.2, 2.6, 3.1), Rotation.from_euler("xyz", (17, -11, 29), True).as_matrix())
KEYS = "mean_dose_gy", "v5_percent", "v20_percent", "v30_percent"
LEVELS = np.array([5, 20, 30])


def figures(dose, function, lungs=BLOCK):
    map, lungs = Volume((function * lungs).astype(np.float32), CT), Volume(lungs.astype(np.uint8), CT)
    return dose_figures(dose, map, lungs, functional_segments(map, lungs, FunctionalSettings())[1])


def on_oblique(formula):
    return Volume(formula(OBLIQUE.points_mm()).astype(np.float32), OBLIQUE)


def row(table, name):
    return [table[name][key] for key in KEYS]


def ramp():
    return on_oblique(lambda points: 47 * points[..., 2] / 120)


def test_a_ramp_along_the_slices():
    """With t = z / 120, the dose is 47 t and the function t."""
    table, histogram = figures(ramp(), POINTS[..., 2] / 120)
    t = LEVELS / 47
    assert row(table, "Ordinary") == pytest.approx([23.5, *100 * (1 - t)], rel=0.005)
    assert row(table, "Weighted") == pytest.approx([47 * 2 / 3, *100 * (1 - t**2)], rel=0.005)
    inside = [47 * 0.625, *100 * np.minimum((1 - t) / 0.75, 1)]
    assert row(table, "Structure-based: Lung_Func_P25") == pytest.approx(inside, rel=0.005)
    assert table.column("volume_ml") == pytest.approx([1728, 1296, 432, 1728])
    t = np.minimum(np.array(histogram.column("dose_gy")) / 47, 1)
    assert histogram.column("weighted_percent") == pytest.approx(100 * (1 - t**2), abs=0.1)
    assert histogram.column("ordinary_percent") == pytest.approx(100 * (1 - t), abs=0.1)


def test_a_round_dose():
    """The dose falls from 40 Gy at the centre to 0 at 58 mm; only the right half of the block has function."""
    dose = on_oblique(lambda points: 40 * np.maximum(1 - ((points - (0, 0, 60)) ** 2).sum(axis=-1) / 58**2, 0))
    table, _ = figures(dose, np.where(POINTS[..., 0] < 0, 0.3, -0.1))
    ball = 4 / 3 * np.pi * 58**3 / 120**3
    expected = [40 * 0.4 * ball, *100 * ball * (1 - LEVELS / 40) ** 1.5]
    assert row(table, "Ordinary") == pytest.approx(expected, rel=0.005)
    assert row(table, "Weighted") == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize("grid", [CT, OBLIQUE], ids=["same grid", "oblique"])
def test_a_dose_of_exactly_20_gy_counts_towards_v20(grid):
    table, _ = figures(Volume(np.full(grid.shape, np.nextafter(np.float32(20), 0)), grid), POINTS[..., 2])
    assert row(table, "Weighted") == pytest.approx([20, 100, 100, 0])


def test_a_map_without_function_has_no_weighted_figures():
    table, _ = figures(ramp(), -1 - POINTS[..., 2])
    assert np.isnan(row(table, "Weighted")).all()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda dose: dose.cropped(np.s_[: dose.grid.shape[0] // 2, :, :]), r"covers only \d+.*% of the lungs"),
        (lambda dose: Volume(dose.voxels, dose.grid.shifted((0, 0, 900))), "covers only 0% .* another CT"),
        (lambda dose: Volume(np.where(dose.voxels > 40, np.nan, dose.voxels), dose.grid), "not numbers"),
        (lambda dose: Volume(dose.voxels * 100, dose.grid), "cGy"),
        (lambda dose: Volume(dose.voxels - 20, dose.grid), "difference of doses"),
    ],
)
def test_a_dose_that_cannot_be_used_is_refused(spoil, cause):
    with pytest.raises(InputError, match=cause):
        figures(spoil(ramp()), POINTS[..., 2])


@pytest.mark.parametrize("grid", [CT, OBLIQUE], ids=["same grid", "oblique"])
@pytest.mark.parametrize("box", [np.s_[:35, :, :], np.s_[:, 8:, :], np.s_[:, :, 20:]])
def test_a_dose_that_was_padded_with_zeros_is_refused(grid, box):
    calculated = Volume(60 * np.exp(-np.linalg.norm(POINTS - (10, 0, 50), axis=-1) / 40), CT).cropped(box)
    with pytest.raises(InputError, match=r"covers only \d+.*% of the lungs.*padded"):
        figures(resample(calculated, grid, outside=0), POINTS[..., 2])


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y, z: np.round(60 * np.exp(z / 200) * ndtr((70 - z) / 4) * ndtr((30 - np.hypot(x, y)) / 4), 3),
        lambda x, y, z: np.maximum(0.4 * z + 0.1 * x - 20, 0),
        lambda x, y, z: 30.0 * (z < 60) + 20.0 * (z < 30),
        lambda x, y, z: (10 + z / 4) * (np.hypot(np.hypot(x, y), z - 60) > 20),
    ],
    ids=["protons", "clipped ramp", "blocks", "none in a bulla"],
)
def test_true_zeros_count_as_no_dose(formula):
    dose_gy = formula(*np.moveaxis(POINTS, -1, 0))
    assert np.mean(dose_gy[BLOCK] == 0) > 0.01
    table, _ = figures(Volume(dose_gy, CT), POINTS[..., 2])
    assert table["Ordinary"]["mean_dose_gy"] == pytest.approx(dose_gy[BLOCK].mean())
