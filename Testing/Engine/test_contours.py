"""Masks to contours and back, against scikit-image and closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, label
from scipy.spatial.transform import Rotation
from skimage.measure import points_in_poly

from lungreg.geometry.contours import Contours
from lungreg.geometry.grid import Grid
from lungreg.geometry.masks import moved_mask
from lungreg.geometry.outlines import traced
from lungreg.geometry.volume import Volume

GRID = Grid((5, 23, 31), (1.1, 1.4, 2.5), (-12, 30, 7), Rotation.from_euler("xyz", (9, -14, 25), True).as_matrix())


SEEDED = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def filled(rings, grid, others=(), slices_mm=None):
    return Contours({"it": rings, "others": list(others)}).filled("it", grid, slices_mm)


def millilitres(mask):
    return np.count_nonzero(mask.voxels) * mask.grid.voxel_ml


def scan_grid(spacing_mm, shift_mm=0.0):
    return Grid.around(Grid((2, 2, 2), (130, 130, 240), (-65, -65, -120)).corners_mm(), spacing_mm).shifted(shift_mm)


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
    mask = filled(rings, grid)
    assert mask.voxels.sum() * grid.voxel_ml == pytest.approx(np.pi * 225 * 27e-3, rel=0.01)
    assert mask.grid.points_mm(mask.voxels).mean(axis=0) == pytest.approx((3, -2, 0), abs=0.55)


def ball(centre_mm, radius_mm, heights_mm):
    near = [z for z in heights_mm if abs(z - centre_mm[2]) < radius_mm]
    return [circle((*centre_mm[:2], z), np.sqrt(radius_mm**2 - (z - centre_mm[2]) ** 2)) for z in near]


@SEEDED
@given(
    gaps_mm=st.lists(st.integers(10, 100).map(lambda n: n / 10), min_size=2, max_size=14),
    radius_mm=st.floats(16, 30),
    taper=st.sampled_from([0, 0.1]),
    tilt=st.sampled_from([0, 0.05, 0.5]) | st.floats(0, 15),
    heading=st.floats(0, 6.28),
    spacing_mm=st.sampled_from([(1, 1, 1.25), (0.98, 0.98, 3), (2, 2, 2), (1.4, 1.1, 5)]),
    shift_mm=st.floats(0, 3),
)
def test_volumes_for_any_gaps_tilt_and_one_decimal(gaps_mm, radius_mm, taper, tilt, heading, spacing_mm, shift_mm):
    """A cylinder or a cone. Each plane stands for the slab to its neighbours."""
    heights_mm = np.cumsum([0, *gaps_mm]) - sum(gaps_mm) // 2
    radii_mm = radius_mm + taper * (heights_mm - heights_mm[0])
    turn = Rotation.from_rotvec(tilt * np.array([np.cos(heading), np.sin(heading), 0]), degrees=True)
    rings = [turn.apply(circle((0.3, 0.7, z), r)).round(1) for z, r in zip(heights_mm, radii_mm, strict=True)]
    mask = filled(rings, scan_grid(spacing_mm, shift_mm))
    assert millilitres(mask) == pytest.approx(np.pi * radii_mm**2 @ np.gradient(heights_mm) / 1000, rel=0.02)


@SEEDED
@given(
    gap_mm=st.sampled_from([1, 2, 2.5, 3, 5]),
    empty_slices=st.integers(1, 12),
    is_round=st.booleans(),
    has_body=st.booleans(),
    tilt=st.sampled_from([0, 0.05, 9]),
)
def test_two_nodules_of_one_structure_stay_apart(gap_mm, empty_slices, is_round, has_body, tilt):
    lower = -gap_mm * np.arange(4, -1, -1) - 30
    radii_mm = 12 * np.sqrt(1 - np.linspace(-0.8, 0.8, 5) ** 2) if is_round else np.full(5, 12)
    heights_mm = np.r_[lower, lower + gap_mm * (5 + empty_slices)]
    turn = Rotation.from_euler("y", tilt, degrees=True)
    rings = [turn.apply(circle((0, 0, z), r)).round(1) for z, r in zip(heights_mm, np.tile(radii_mm, 2), strict=True)]
    body = [turn.apply(circle((0, 0, z), 50)).round(1) for z in lower[0] + gap_mm * np.arange(-2, 24)]
    mask = filled(rings, scan_grid((0.7, 0.7, 0.5)), body if has_body else ())
    assert millilitres(mask) == pytest.approx(2 * np.pi * (radii_mm**2).sum() * gap_mm / 1000, rel=0.02)
    assert label(mask.voxels)[1] == 2


@pytest.mark.parametrize("radius_mm", [6, 10, 20])
def test_a_small_structure_on_the_slices_keeps_its_volume(radius_mm):
    """Counting centres would be 3 to 12% out."""
    mask = filled([circle((0, 0, z), radius_mm) for z in range(0, 20, 2)], Grid((20, 41, 41), 2, (-40, -40, -10)))
    assert millilitres(mask) == pytest.approx(np.pi * radius_mm**2 * 0.02, rel=0.01)


def test_structures_of_one_file_keep_their_own_spacing():
    coarse, fine = ([circle((0, 0, z), 20) for z in np.arange(0, 41, gap)] for gap in (5, 1))
    grid = scan_grid((1, 1, 2))
    assert millilitres(filled(coarse, grid, fine)) == pytest.approx(np.pi * 0.4 * 45, rel=0.01)
    assert millilitres(filled(fine, grid, coarse)) == pytest.approx(np.pi * 0.4 * 41, rel=0.01)


def test_a_single_plane_is_as_thick_as_its_slice():
    slices_mm = np.array([(0, 0, z) for z in (-16, -8, 0, 2, 4, 6)], float)
    grid, disc = scan_grid((1, 1, 2)), [circle((0, 0, 0), 10)]
    body = [circle(place, 50) for place in slices_mm]
    for mask in filled(disc, grid, slices_mm=slices_mm), filled(disc, grid, body):
        assert millilitres(mask) == pytest.approx(np.pi * 0.1 * 5, rel=0.02)
        assert mask.grid.points_mm(mask.voxels)[:, 2].mean() == pytest.approx(-1.5, abs=0.3)


def test_a_ball_on_uneven_tilted_planes_keeps_its_shape():
    turn = Rotation.from_euler("xy", (8, -11), degrees=True)
    rings = [turn.apply(ring).round(1) for ring in ball((0, 0, 0), 40, np.r_[-45:0:5, 0:45:2])]
    grid = scan_grid((1.5, 1.5, 2))
    mask = filled(rings, grid)
    distances_mm = np.linalg.norm(mask.grid.points_mm(), axis=-1)
    assert np.abs(distances_mm[mask.voxels != (distances_mm < 40)] - 40).max() < 3
    assert millilitres(mask) == pytest.approx(4 / 3 * np.pi * 64, rel=0.01)


def test_structures_in_planes_of_other_directions():
    axial = [circle((0, 0, z), 20) for z in np.arange(0, 31, 3)]
    sagittal = [ring[:, [2, 0, 1]] - (0, 0, 60) for ring in axial]
    grid = scan_grid((1, 1, 2))
    assert millilitres(filled(sagittal, grid, axial)) == pytest.approx(np.pi * 0.4 * 33, rel=0.02)
    assert millilitres(filled(sagittal + axial, grid)) == pytest.approx(2 * np.pi * 0.4 * 33, rel=0.02)


def test_contours_beyond_the_grid_fill_nothing():
    assert filled([circle((0, 0, 500), 10)], Grid((4, 5, 6))) is None
