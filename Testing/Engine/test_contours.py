"""Masks to contours and back, against scikit-image and closed forms."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation
from skimage.measure import points_in_poly

from lungreg.geometry.contours import filled, slice_gap_mm, traced
from lungreg.geometry.grid import Grid
from lungreg.geometry.masks import moved_mask
from lungreg.geometry.volume import Volume

GRID = Grid((5, 23, 31), (1.1, 1.4, 2.5), (-12, 30, 7), Rotation.from_euler("xyz", (9, -14, 25), True).as_matrix())


def blobs(seed, sigma):
    noise = np.random.default_rng(seed).standard_normal(GRID.shape)
    return Volume((gaussian_filter(noise, (0, sigma, sigma)) > -0.1 / (1 + sigma)).astype(np.uint8), GRID)


def circle(centre_mm, radius_mm):
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    return centre_mm + radius_mm * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])


@pytest.mark.parametrize("sigma", [0, 0.8, 2])
@pytest.mark.parametrize("seed", range(4))
def test_traced_contours_fill_to_the_same_mask(seed, sigma):
    mask = blobs(seed, sigma)
    back = filled([points for _, points in traced(mask)], GRID)
    assert np.array_equal(moved_mask(back, GRID).voxels, mask.voxels)


@pytest.mark.parametrize("seed", range(4))
def test_holes_stay_for_a_reader_that_unites_contours(seed):
    mask = blobs(seed, 0.8)
    centres = np.argwhere(np.ones(GRID.shape[1:]))[:, ::-1] + (1e-3, 2e-3)
    united = np.zeros(GRID.shape, bool)
    for k, points in traced(mask):
        united[k] |= points_in_poly(centres, GRID.to_index(points)[:, :2].round(6)).reshape(GRID.shape[1:])
    assert np.array_equal(united, mask.voxels)


def test_nested_contours_make_a_hole_and_an_island():
    grid = Grid((3, 200, 180), (0.5, 0.4, 3), (-45, -40, -3))
    mask = filled([circle((1, 0, 0), radius) for radius in (30, 20, 10)], grid)
    assert mask.voxels.sum() * grid.voxel_ml == pytest.approx(np.pi * (900 - 400 + 100) * 3e-3, rel=0.005)


@pytest.mark.parametrize(
    "direction", [np.eye(3), np.eye(3)[:, [2, 0, 1]], GRID.direction], ids=["thinner", "other axis", "oblique"]
)
def test_contours_fill_a_grid_that_they_were_not_drawn_on(direction):
    rings = [circle((3, -2, z), 15) for z in np.arange(-12, 12.1, 3)]
    grid = Grid.around(
        np.array([[-45.0, -45, -45], [45, 45, 45], [45, -45, 0], [-45, 45, 0]]), (0.9, 1.1, 1), direction
    )
    mask = moved_mask(filled(rings, grid, slice_gap_mm(rings)), grid)
    assert mask.voxels.sum() * grid.voxel_ml == pytest.approx(np.pi * 225 * 27e-3, rel=0.03)
    assert grid.points_mm(mask.voxels).mean(axis=0) == pytest.approx((3, -2, 0), abs=0.55)


def test_contours_beyond_the_grid_fill_nothing():
    assert filled([circle((0, 0, 500), 10)], Grid((4, 5, 6))) is None
