"""Resampling, smoothing and the algebra of fields against SimpleITK and SciPy, on random oblique grids."""

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import compose, field_on, invert, jacobian, move_points, round_trip_mm
from lungreg.geometry.grid import Grid
from lungreg.geometry.resample import regrid, resample, sample
from lungreg.geometry.smoothing import TRUNCATE, box_mean, gaussian
from lungreg.geometry.volume import Volume
from lungreg.io.images import placed, to_sitk
from lungreg.kernels.threads import using_threads

seeds = pytest.mark.parametrize("seed", range(4))


def random_grid(random, extent_mm=60):
    direction = Rotation.random(random_state=random).as_matrix() * random.choice((-1, 1), 3)
    spacing_mm = random.uniform(1.5, 5, 3)
    size = (extent_mm / spacing_mm).astype(int) + random.integers(1, 4, 3)
    return Grid(size[::-1], spacing_mm, -direction @ (spacing_mm * size / 2), direction)


def random_field(random, grid, size_mm=4):
    waves = random.normal(0, 0.04, (3, 3))
    return Field(size_mm * np.sin(grid.points_mm() @ waves + random.uniform(0, 6, 3)), grid)


def itk_transform(field):
    image = sitk.GetImageFromArray(field.vectors_mm.astype(float), isVector=True)
    return sitk.DisplacementFieldTransform(placed(image, field.grid))


@seeds
@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("dtype", [np.int16, np.uint8, np.float64])
def test_resample_equals_itk(seed, parallel, dtype):
    random = np.random.default_rng(seed)
    source, grid = random_grid(random), random_grid(random)
    volume = Volume(random.uniform(0, 200, source.shape).astype(dtype), source)
    field = random_field(random, grid.respaced(7.0) if parallel else random_grid(random, 130))
    like, transform = to_sitk(Volume(np.zeros(grid.shape, np.uint8), grid)), itk_transform(field)
    for order, method in (("linear", sitk.sitkLinear), ("nearest", sitk.sitkNearestNeighbor)):
        expected = sitk.GetArrayFromImage(sitk.Resample(to_sitk(volume), like, transform, method, 7, sitk.sitkFloat32))
        found = resample(volume, grid, field, order=order, outside=7).voxels
        assert np.mean(np.abs(found - expected) > 0.02) < 1e-3  # all but ties
        at_points = sample(volume, move_points(field, grid.points_mm()), order=order, outside=7)
        assert np.mean(np.abs(at_points - expected) > 0.02) < 1e-3


@pytest.mark.parametrize("shape", [(1, 5, 7), (5, 1, 7), (5, 7, 1), (2, 3, 17)])
@pytest.mark.parametrize("outside", [None, -5.0, np.nan])
def test_thin_volumes_and_what_lies_outside(shape, outside):
    volume = Volume(np.random.default_rng(0).normal(size=shape), Grid(shape, (1, 2, 3)))
    wider = Grid(np.add(shape, 2), (1, 2, 3), (-1, -2, -3))
    expected = (
        np.pad(volume.voxels, 1, "edge") if outside is None else np.pad(volume.voxels, 1, constant_values=outside)
    )
    np.testing.assert_allclose(resample(volume, wider, outside=outside).voxels, expected, atol=1e-5)


@seeds
def test_smoothing_equals_scipy(seed):
    random = np.random.default_rng(seed)
    array = random.integers(-1000, 1000, random.integers(1, 40, 3)).astype(np.int16)
    sigma, radius = random.uniform(0, 3, 3), random.integers(0, 4, 3)
    expected = ndimage.gaussian_filter(array, sigma, output=float, mode="nearest", truncate=TRUNCATE)
    np.testing.assert_allclose(gaussian(array, sigma), expected, atol=0.01)
    expected = ndimage.uniform_filter(array, 2 * radius + 1, output=float, mode="nearest")
    np.testing.assert_allclose(box_mean(array, radius), expected, atol=0.01)


@seeds
@pytest.mark.parametrize("cubic", [False, True])
def test_regrid_keeps_a_ramp_in_place(seed, cubic):
    random = np.random.default_rng(seed)
    source, slope = random_grid(random, 150), random.normal(size=3)
    volume = Volume(source.points_mm() @ slope, source)
    shuffled = source.direction[:, random.permutation(3)] * random.choice((-1, 1), 3)
    for grid in (random_grid(random, 40), Grid.around(random.uniform(-20, 20, (9, 3)), (1, 3, 7), shuffled)):
        np.testing.assert_allclose(regrid(volume, grid, cubic=cubic).voxels, grid.points_mm() @ slope, atol=1e-2)


def test_regrid_does_not_alias():
    stripes = Volume(np.tile([1.0, -1.0], (4, 4, 50)), Grid((4, 4, 100)))
    assert np.abs(regrid(stripes, Grid((2, 2, 18), 4.0, (12, 0, 0))).voxels).max() < 0.01


@seeds
def test_compose_equals_itk(seed):
    random = np.random.default_rng(seed)
    first, then = random_field(random, random_grid(random, 40)), random_field(random, random_grid(random, 130))
    both = sitk.CompositeTransform([itk_transform(then), itk_transform(first)])
    points_mm = first.grid.points_mm().reshape(-1, 3)[::7]
    expected = [both.TransformPoint(point) for point in points_mm.tolist()]
    np.testing.assert_allclose(move_points(compose(first, then), points_mm), expected, atol=1e-3)
    np.testing.assert_allclose(
        move_points(field_on(then, first.grid), points_mm), move_points(then, points_mm), atol=1e-3
    )


@seeds
def test_a_field_on_a_parallel_grid_that_reaches_beyond_it(seed):
    random = np.random.default_rng(seed)
    field = random_field(random, random_grid(random, 40))
    grid = Grid.around(random.uniform(-40, 40, (9, 3)), random.uniform(2, 6, 3), field.grid.direction * (1, -1, 1))
    expected_mm = move_points(field, grid.points_mm()) - grid.points_mm()
    np.testing.assert_allclose(field_on(field, grid).vectors_mm, expected_mm, atol=1e-4)


@seeds
def test_itk_undoes_the_inverse(seed):
    random = np.random.default_rng(seed)
    field = random_field(random, random_grid(random, 130), size_mm=6)
    inverse = invert(field, random_grid(random, 40))
    points_mm, transform = inverse.grid.points_mm().reshape(-1, 3)[::7], itk_transform(field)
    back_mm = [transform.TransformPoint(point) for point in move_points(inverse, points_mm).tolist()]
    np.testing.assert_allclose(back_mm, points_mm, atol=2e-3)
    assert round_trip_mm(inverse, field).voxels.max() < 2e-3


def test_inverse_of_a_threefold_stretch_with_shear():
    grid = Grid((21, 21, 21), 4.0, -40)
    stretch = Field(grid.points_mm() @ np.array([[2, 0, 1.5], [0, -0.6, 0], [0, 0, 0]]), grid)
    assert round_trip_mm(invert(stretch, Grid((5, 6, 7), 3.0, -8)), stretch).voxels.max() < 2e-3


@seeds
def test_jacobian_equals_itk_however_the_grid_lies(seed):
    random = np.random.default_rng(seed)
    field = random_field(random, random_grid(random))
    # ITK's filter ignores the direction, so it is given the vectors along the grid's own axes.
    image = sitk.GetImageFromArray(field.vectors_mm @ field.grid.direction, isVector=True)
    image.SetSpacing(field.grid.spacing_mm)
    expected = sitk.GetArrayFromImage(sitk.DisplacementFieldJacobianDeterminant(image))
    inside = (slice(1, -1),) * 3
    np.testing.assert_allclose(jacobian(field).voxels[inside], expected[inside], atol=1e-4)


def test_threads_do_not_change_a_result():
    random = np.random.default_rng(0)
    grid = random_grid(random, 100)
    volume, field = Volume(random.normal(size=grid.shape), grid), random_field(random, grid.respaced(9.0))
    results = []
    for threads in (1, 3):
        with using_threads(threads):
            results.append(gaussian(resample(volume, grid, field).voxels, 1.3))
    np.testing.assert_array_equal(*results)
