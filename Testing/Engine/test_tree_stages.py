"""The tree method's stages, each against a plain version or a library."""

import itertools

import numpy as np
import pytest
from scipy import linalg, ndimage

from lungreg.features import descriptors
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import jacobian, round_trip_mm
from lungreg.geometry.grid import Grid
from lungreg.geometry.smoothing import TRUNCATE
from lungreg.geometry.volume import Volume
from lungreg.registration.tree.diffeomorphism import exponential, meet_half_way
from lungreg.registration.tree.label_costs import label_costs
from lungreg.registration.tree.lattice import Lattice, b_spline

GRID = Grid((21, 25, 19), (4, 3, 3.5), (-36, -36, -35))
MIDDLE = (slice(7, -7),) * 3


def smooth(array, sigma):
    return ndimage.gaussian_filter(array, sigma, mode="nearest", truncate=TRUNCATE)


@pytest.mark.parametrize(("radius", "stride"), [(1, 1), (2, 3), (4, 1), (7, 2), (8, 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_label_costs_equal_a_plain_loop(radius, stride, dtype):
    random = np.random.default_rng(radius)
    count, reach = 2 * radius + 1, 2 * radius * stride + 1
    moving = random.integers(0, 2**20, (reach + 3, reach + 4, reach + 2 + 2 * stride)).astype(dtype)
    corners, cube = np.array([(0, 0, 0), (1, 2, stride), (1, 0, 2 * stride)]), np.argwhere(np.ones((3, 3, 3)))
    picks, values = random.integers(0, 27, (3, 5)), random.integers(0, 2**20, (3, 2, 5)).astype(dtype)
    expected = np.zeros((3, 2, count, count, count))
    for node, table, n in np.ndindex(values.shape):
        seen = moving[tuple(slice(at, at + reach, stride) for at in corners[node] + cube[picks[node, n]])]
        value = values[node, table, n]
        expected[node, table] += (np.abs(seen - value) if dtype == np.float32 else np.bitwise_count(seen ^ value)) / 5
    np.testing.assert_allclose(label_costs(values, moving, corners, cube, picks, radius, stride), expected, rtol=1e-5)


def test_self_similarity_equals_a_plain_version_and_ignores_contrast():
    image = smooth(np.random.default_rng(0).normal(0, 500, (13, 14, 27)), 1).astype(np.float32)
    neighbours = [sign * axis for axis in np.eye(3, dtype=int) for sign in (1, -1)]
    shifted = [np.roll(image, -step, (0, 1, 2)) for step in neighbours]
    pairs = [(a, b) for a, b in itertools.combinations(range(6), 2) if a // 2 != b // 2]
    distances = np.array([smooth(np.square(shifted[a] - shifted[b]), 0.8) for a, b in pairs])
    places = (distances - distances.min(axis=0)) / (distances.mean(axis=0) - distances.min(axis=0) + 1)
    levels = np.digitize(places, (0.45, 1.2))

    codes, inside = descriptors.self_similarity(image, 1.0), (slice(4, -4),) * 3
    expected = np.abs(levels - levels[:, 6:7, 6:7, 9:10]).sum(axis=0)
    assert np.mean(np.bitwise_count(codes ^ codes[6, 6, 9])[inside] == expected[inside]) > 0.99
    assert np.mean(descriptors.self_similarity(300 - 2 * image, 2.0) == codes) > 0.99


def test_local_normalisation_equals_a_plain_version():
    image = np.random.default_rng(0).normal(-800, 100, (9, 12, 21)).astype(np.float32)
    detail = image - smooth(image, (1, 1.5, 2))
    expected = detail / np.sqrt(smooth(detail**2, (1, 1.5, 2)) + 30**2)
    np.testing.assert_allclose(descriptors.normalised(image, (1, 1.5, 2), 30), expected, atol=1e-4)


def test_edge_weights_compare_neighbouring_cubes():
    random = np.random.default_rng(0)
    nodes, voxels = random.random((3, 4, 5)) < 0.8, random.normal(size=(9, 12, 15)).astype(np.float32)
    edges, weights = Lattice(Grid(nodes.shape, 3), nodes, Volume(voxels, Grid(voxels.shape)), 3).edges()
    cubes = [voxels[tuple(slice(3 * n, 3 * n + 3) for n in place)] for place in np.argwhere(nodes)]
    np.testing.assert_allclose(weights, [np.abs(cubes[a] - cubes[b]).mean() for a, b in edges], rtol=1e-5)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_b_splines_equal_scipys(order):
    coefficients = Field(np.random.default_rng(order).normal(size=(*GRID.shape, 3)), GRID)
    spline = b_spline(coefficients, order)
    index = np.moveaxis(GRID.to_index(spline.grid.points_mm())[..., ::-1], -1, 0)
    values = coefficients.vectors_mm[..., 1]
    expected = ndimage.map_coordinates(values, index, order=order, prefilter=False, mode="nearest")
    np.testing.assert_allclose(spline.vectors_mm[..., 1], expected, atol=1e-5)


def test_scaling_and_squaring_is_the_exponential():
    rates = np.array([[-0.3, 0.2, 0], [-0.2, 0.1, 0.1], [0, 0.1, -0.4]])
    expected = GRID.points_mm() @ (linalg.expm(rates) - np.eye(3)).T
    found = exponential(Field(GRID.points_mm() @ rates.T, GRID))
    np.testing.assert_allclose(found.vectors_mm[MIDDLE], expected[MIDDLE], atol=0.1)


def test_scaling_and_squaring_undoes_a_fold():
    folded = Field(8 * np.sin(GRID.points_mm() / 6) * (1, 0, 0), GRID)
    assert jacobian(folded).voxels.min() < 0 < jacobian(exponential(folded)).voxels.min()


def test_two_directions_that_disagree_meet_half_way():
    wave = np.sin(GRID.points_mm()[..., ::-1] / 20)
    motion = meet_half_way(Field(np.add(wave, (4, 0, 0)), GRID), Field(-wave - (2, 0, 0), GRID))
    assert round_trip_mm(motion.forward, motion.backward).voxels[MIDDLE].max() < 0.02
    assert motion.forward.vectors_mm[MIDDLE][..., 0].mean() == pytest.approx(3, abs=0.1)
