"""Padding beside a faint dose, told from tails that a planning system dropped."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from lungreg.analysis.dose.padding import zero_padding
from lungreg.geometry.grid import Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume

GRID = Grid((60, 58, 70), (3, 3.5, 4), (-104, -100, -40))
OBLIQUE = Grid.around(GRID.corners_mm(), (3.2, 3.6, 4.1), Rotation.from_euler("xyz", (17, -11, 29), True).as_matrix())
DISTANCE_MM = np.linalg.norm(GRID.points_mm() - (20, 0, 0), axis=-1)
TARGET = 60 * np.exp(-((DISTANCE_MM / 25) ** 2))
SCATTER = TARGET + 4 * np.exp(-DISTANCE_MM / 50)


@pytest.mark.parametrize("grid", [GRID, OBLIQUE], ids=["same grid", "oblique"])
@pytest.mark.parametrize("dose_gy", [SCATTER, SCATTER.round(3), TARGET + 0.4], ids=["scatter", "stored", "even bath"])
def test_padding_beside_a_faint_dose_is_found(grid, dose_gy):
    calculated = Volume(dose_gy, GRID).cropped(np.s_[:35, :, :])
    assert calculated.voxels[-1].max() < 0.015 * dose_gy.max()
    found = resample(zero_padding(resample(calculated, grid, outside=0)), GRID, order="nearest")
    assert found.voxels[37:].mean() > 0.3


@pytest.mark.parametrize("grid", [GRID, OBLIQUE], ids=["same grid", "oblique"])
@pytest.mark.parametrize(
    "dose_gy",
    [
        SCATTER * (SCATTER > 0.6),
        SCATTER * (SCATTER > 0.15),
        SCATTER.round(0),
        np.floor(4 * SCATTER) / 4,
        np.random.default_rng(0).gamma(np.random.default_rng(1).poisson(2 * SCATTER**2), 0.5 / SCATTER),
    ],
    ids=["cut at 1%", "cut lower", "whole Gy", "coarse steps", "Monte Carlo"],
)
def test_dropped_tails_are_no_padding(grid, dose_gy):
    assert np.mean(dose_gy == 0) > 0.1
    found = resample(zero_padding(resample(Volume(dose_gy, GRID), grid)), GRID, order="nearest")
    assert found.voxels.mean() < 0.001
