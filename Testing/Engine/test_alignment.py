"""The pair's frame: turned, cut and small subjects, and fields on their way in and out of it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import lungreg
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Grid
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.registration.pair import Pair, reframed_field
from lungreg.settings import METHODS


def affine(matrix, shift_mm=(0, 0, 0)):
    return np.block([[matrix, np.reshape(shift_mm, (3, 1))], [0, 0, 0, 1]])


def turn(degrees):
    return affine(Rotation.from_rotvec(degrees, degrees=True).as_matrix(), (40, -300, 25))


def applied(matrix, points_mm):
    return points_mm @ matrix[:3, :3].T + matrix[:3, 3]


def moved(volume, matrix):
    return Volume(volume.voxels, volume.grid.transformed(matrix))


def pair_of(thorax, matrix, exhale_lungs=None):
    scans = Scan(thorax.inhale.voxels, thorax.grid), Scan(thorax.exhale.voxels, thorax.grid.transformed(matrix))
    return Pair.of(scans, (thorax.inhale_lungs, moved(exhale_lungs or thorax.exhale_lungs, matrix)))


def degrees_left(pair, matrix):
    found = pair.to_patient[1] @ np.linalg.inv(pair.to_patient[0])
    return np.degrees(Rotation.from_matrix(found[:3, :3].T @ matrix[:3, :3]).magnitude())


def errors_mm(result, fixed_mm, moving_mm):
    return np.linalg.norm(move_points(result.motion.forward, fixed_mm) - moving_mm, axis=1)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.integers(0, 2**32))
def test_a_reframed_field_moves_the_reframed_points(seed):
    random = np.random.default_rng(seed)
    grid = Grid((4, 5, 6), (3, 4, 5), random.normal(0, 50, 3), Rotation.random(rng=random).as_matrix())
    field = Field(random.normal(0, 3, (*grid.shape, 3)), grid)
    here, there = (
        affine(Rotation.random(rng=random).as_matrix() * random.uniform(0.1, 2, 3), random.normal(0, 99, 3))
        for _ in range(2)
    )
    points_mm = grid.to_mm(random.uniform(0, grid.size - 1, (30, 3)))
    found_mm = move_points(reframed_field(field, here, there), applied(here, points_mm))
    np.testing.assert_allclose(found_mm, applied(there, move_points(field, points_mm)), atol=1e-3)


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([15, 30, 45]))
def test_a_turn_about_any_axis_is_found(thorax, seed, degrees):
    axis = np.random.default_rng(seed).normal(size=3)
    matrix = turn(degrees * axis / np.linalg.norm(axis))
    assert degrees_left(pair_of(thorax, matrix), matrix) < 4


@pytest.mark.parametrize("side", [1, 2])
def test_a_turn_is_found_from_one_lung(thorax, side):
    matrix, lungs = turn((0, 0, -30)), thorax.exhale_lungs.voxels
    assert degrees_left(pair_of(thorax, matrix, Volume(lungs * (lungs == side), thorax.grid)), matrix) < 6


def test_an_upright_tidal_breath_is_only_shifted(thorax):
    alignment = pair_of(thorax, turn((0, 0, 0))).alignment
    assert not alignment.is_turned
    assert alignment.breath is None


def test_a_turned_mouse_is_registered_like_an_adult(thorax):
    small = affine(0.07 * np.eye(3))
    turned = small @ turn((30, 0, 25))
    result = lungreg.register(moved(thorax.inhale, small), moved(thorax.exhale, turned), preset="fast")
    points_mm = applied(small, thorax.inhale_landmarks), applied(turned, thorax.exhale_landmarks)
    assert errors_mm(result, *points_mm).mean() < 0.07 * 0.8
    assert np.abs(move_points(result.motion.backward, points_mm[1]) - points_mm[0]).mean() < 0.07 * 0.8
    assert result.passed


@pytest.mark.parametrize("method", METHODS)
def test_lung_beyond_the_field_of_view_is_not_squeezed_into_it(thorax, method):
    def beyond_mm(points_mm):
        return np.linalg.norm(points_mm[..., :2] - (-50, 10), axis=-1) - 115

    cut = Volume(np.where(beyond_mm(thorax.grid.points_mm()) > 0, np.int16(-1000), thorax.exhale.voxels), thorax.grid)
    result = lungreg.register(thorax.inhale, cut, method=method, extra_search=False)
    found_mm, out_mm = (
        errors_mm(result, thorax.inhale_landmarks, thorax.exhale_landmarks),
        beyond_mm(thorax.exhale_landmarks),
    )
    assert np.count_nonzero(out_mm > 5) > 20
    assert found_mm[out_mm < -5].mean() < 0.7
    assert found_mm[out_mm > 5].mean() < 5
