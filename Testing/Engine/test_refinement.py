"""The kernels of the continuous refinement and of the assembly, against plain versions."""

import itertools

import numpy as np
import pytest
from scipy import linalg, ndimage
from scipy.spatial.transform import Rotation

from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import field_on, fitted, move_points
from lungreg.geometry.grid import Grid
from lungreg.kernels.simd import LANES
from lungreg.registration.refinement.normal_equations import CURVATURE, cell_spans, normal_equations
from lungreg.registration.refinement.relaxation import Regulariser
from lungreg.registration.refinement.warping import warp_cells
from lungreg.registration.unfolding import LEAST_JACOBIAN, unfolded
from lungreg.registration.view import FISSURE_STIFFNESS
from Testing.Engine.plain_geometry import least_corner_jacobian

BLOCK = [(0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2)]
lattices = pytest.mark.parametrize(
    ("shape", "cell"), [((4, 5, 7), 4), ((5, 4, 19), 2), ((2, 2, 17), 4), ((3, 6, 9), 2)]
)


def image_shape(shape, cell):
    return np.subtract(shape, 1) * cell + (2, 2, 2 + LANES)


def tents(count, cell):
    """`[control point, voxel]`."""
    return np.maximum(1 - np.abs((np.arange((count - 1) * cell) + 0.5) / cell - np.arange(count)[:, None]), 0)


@lattices
def test_normal_equations_equal_a_plain_sum(shape, cell):
    random = np.random.default_rng(0)
    fixed, warped = random.normal(size=(2, *image_shape(shape, cell))).astype(np.float32)
    has_data = random.random(shape) < 0.1
    inside = np.s_[1:-1, 1:-1, 1 : -1 - LANES]
    r, g = (warped - fixed)[inside], [slope[inside] for slope in np.gradient((fixed + warped) / 2)[::-1]]
    terms = np.array([CURVATURE * g[a] * g[b] for a, b in BLOCK] + [slope * r for slope in g]) / (1 + (r / 0.7) ** 2)
    expected = np.einsum("tkji,ak,bj,ci->tabc", terms, *(tents(n, cell) / cell for n in shape), optimize=True)
    found = normal_equations(fixed, warped, has_data, cell_spans(has_data, cell), cell, 0.7)
    np.testing.assert_allclose(found, expected * has_data, atol=1e-5)


@lattices
def test_warping_equals_scipy(shape, cell):
    random = np.random.default_rng(0)
    moving = random.normal(size=(9, 11, 13)).astype(np.float32)
    positions = random.uniform(-2, 14, (3, *shape)).astype(np.float32)
    out = np.zeros(image_shape(shape, cell), np.float32)
    warp_cells(moving, positions, cell_spans(np.ones(shape, bool), cell), cell, out)
    dense = np.einsum("tabc,ak,bj,ci->tkji", positions, *(tents(n, cell) for n in shape), optimize=True)
    expected = ndimage.map_coordinates(moving, dense[::-1], order=1, mode="nearest")
    np.testing.assert_allclose(out, np.pad(expected, ((1, 1), (1, 1), (1, 1 + LANES))), atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 4, 5), (4, 5, 6), (2, 2, 2)])
def test_relaxation_solves_the_linear_system(shape):
    random = np.random.default_rng(0)
    count, knee, damping = np.prod(shape), 0.8, 0.01
    slopes, x = random.normal(size=(count, 3, 2)), random.normal(size=(3, *shape)).astype(np.float32)
    blocks, b, stiffness = slopes @ slopes.swapaxes(1, 2), random.normal(size=(count, 3)), random.uniform(1, 2, shape)
    data = linalg.block_diag(*(blocks + damping * np.eye(3)))
    lobes = random.integers(3, size=shape)
    start, laplacian = x.reshape(3, -1).T, np.zeros((count, count))
    for place, step in itertools.product(np.ndindex(shape), np.eye(3, dtype=int)):
        if np.all(place + step < shape):
            p, q = np.ravel_multi_index(np.transpose([place, place + step]), shape)
            weight = stiffness.flat[[p, q]].min() / np.hypot(1, np.linalg.norm(start[p] - start[q]) / knee)
            weight *= FISSURE_STIFFNESS if set(lobes.flat[[p, q]]) == {1, 2} else 1
            laplacian[np.ix_((p, q), (p, q))] += weight * np.array([[1, -1], [-1, 1]])
    expected = np.linalg.solve(data + np.kron(laplacian, np.eye(3)), data @ start.ravel() - b.ravel())

    terms = np.array([blocks[:, i, j] for i, j in BLOCK] + list(b.T), np.float32).reshape(9, *shape)
    Regulariser(stiffness, lobes).relax(terms, x, knee, damping, sweeps=80)
    np.testing.assert_allclose(x.reshape(3, -1).T.ravel(), expected, atol=1e-3)


@pytest.mark.parametrize("size_mm", [3, 10, 40])
def test_unfolding_leaves_no_fold_and_stays_local(size_mm):
    random = np.random.default_rng(size_mm)
    grid = Grid((14, 15, 50), (3, 4, 5), 7, Rotation.random(random_state=random).as_matrix() * (1, -1, 1))
    vectors_mm = np.zeros((*grid.shape, 3))
    vectors_mm[4:9, 4:9, 4:9] = random.normal(0, size_mm, (5, 5, 5, 3))
    field = Field(vectors_mm, grid)
    mended = unfolded(field)
    assert least_corner_jacobian(field) < 0
    assert least_corner_jacobian(mended) > 0.99 * LEAST_JACOBIAN
    assert not mended.vectors_mm[:, :, 40:].any()
    np.testing.assert_allclose(unfolded(mended).vectors_mm, mended.vectors_mm, atol=0.1)


def test_a_fit_lies_closer_than_interpolation():
    fine, coarse = Grid((41, 41, 41), 1.0), Grid((11, 11, 11), 4.0)
    truth = Field(2 * np.sin(fine.points_mm() / 4), fine)
    points_mm, trial_mm = np.random.default_rng(0).uniform(0, 40, (2, 8000, 3))
    plain = field_on(truth, coarse)
    better = fitted(plain, points_mm, move_points(truth, points_mm) - points_mm)
    before, after = (np.abs(move_points(f, trial_mm) - move_points(truth, trial_mm)).mean() for f in (plain, better))
    assert after < 0.6 * before
