"""What holds for every grid: turned, mirrored, anisotropic or sheared, in memory and through files."""

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from lungreg import Field, Grid, Volume
from lungreg.geometry.field_algebra import invert, jacobian, move_points
from lungreg.geometry.resample import resample
from lungreg.io.images import read_volume, to_sitk, write_volume

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def triples(low, high):
    return st.tuples(*[st.floats(low, high)] * 3).map(np.array)


@st.composite
def grids(draw, may_shear=True):
    degrees = draw(triples(-180, 180) | st.tuples(*[st.sampled_from([0, 90, 180, 270])] * 3))
    direction = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    direction = direction * draw(st.tuples(*[st.sampled_from([1, -1])] * 3))
    tilt = np.radians(draw(st.sampled_from([0, 0, 12, -25]))) * may_shear
    direction[:, 2] = np.cos(tilt) * direction[:, 2] + np.sin(tilt) * direction[:, 1]
    return Grid(draw(st.tuples(*[st.integers(3, 9)] * 3)), draw(triples(0.4, 6)), draw(triples(-900, 900)), direction)


def numbered(grid):
    return Volume(np.arange(np.prod(grid.shape), dtype=np.int16).reshape(grid.shape), grid)


@seeded
@given(grids(), triples(-20, 20))
def test_indices_and_positions_are_those_of_itk(grid, index):
    point_mm = to_sitk(numbered(grid)).TransformContinuousIndexToPhysicalPoint(index.tolist())
    np.testing.assert_allclose(grid.to_mm(index), point_mm, atol=1e-9)
    np.testing.assert_allclose(grid.to_index(point_mm), index, atol=1e-9)


@seeded
@given(grids(), st.tuples(*[st.sampled_from([np.s_[:], np.s_[1:], np.s_[::-1], np.s_[:-1:2], np.s_[-2::-3]])] * 3))
def test_cropping_and_flipping_leave_each_voxel_in_its_place(grid, box):
    np.testing.assert_allclose(grid.cropped(box).points_mm(), grid.points_mm()[box], atol=1e-9)


@seeded
@given(grids(may_shear=False))
def test_turning_upright_only_reorders_the_voxels(grid):
    upright = grid.upright()
    assert upright.direction.diagonal().min() >= 0
    turned = resample(numbered(grid), upright, order="nearest", outside=-1)
    expected_mm = grid.points_mm().reshape(-1, 3)[turned.voxels.astype(int)]
    assert turned.voxels.size == np.prod(grid.shape)
    np.testing.assert_allclose(upright.points_mm(), expected_mm, atol=1e-6)


@seeded
@given(grids(), triples(0.5, 9))
def test_a_respaced_grid_encloses_the_voxels_and_is_no_larger_than_it_must_be(grid, spacing_mm):
    other = grid.respaced(spacing_mm)
    index = other.to_index(grid.corners_mm())
    for margin in (index.min(axis=0), other.size - 1 - index.max(axis=0)):
        assert np.all((margin > -1e-3) & (margin <= 0.5))


@seeded
@given(grids(), grids(), triples(-1, 1))
def test_resampling_keeps_a_ramp_in_patient_space(source, other, slope):
    centre_mm = source.corners_mm().mean(axis=0)
    target = other.shifted(centre_mm - other.to_mm((1, 1, 1)))  # so that one voxel at least lies inside
    ramp = Volume((source.points_mm() - centre_mm) @ slope, source)
    inside = np.all(np.abs(source.to_index(target.points_mm()) - (source.size - 1) / 2) <= (source.size - 1) / 2, -1)
    expected = (target.points_mm() - centre_mm) @ slope
    np.testing.assert_allclose(resample(ramp, target).voxels[inside], expected[inside], atol=1e-3)


@seeded
@given(grids(), st.tuples(*[triples(-0.2, 0.2)] * 3).map(np.array))
def test_a_linear_motion_has_its_determinant_as_jacobian_and_is_undone_by_its_inverse(grid, strain):
    centre_mm = grid.corners_mm().mean(axis=0)
    field = Field((grid.points_mm() - centre_mm) @ strain.T, grid)
    np.testing.assert_allclose(jacobian(field).voxels[1:-1, 1:-1, 1:-1], np.linalg.det(np.eye(3) + strain), atol=1e-4)
    small = Grid((2, 2, 2), 0.05, centre_mm)
    back_mm = move_points(field, move_points(invert(field, small), small.points_mm()))
    np.testing.assert_allclose(back_mm, small.points_mm(), atol=5e-3)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha", ".nii.gz"])
@seeded
@given(data=st.data())
def test_a_file_keeps_each_voxel_in_its_place_for_us_and_for_itk(tmp_path_factory, suffix, data):
    volume = numbered(data.draw(grids(may_shear=suffix != ".nii.gz")))
    write_volume(volume, file := tmp_path_factory.getbasetemp() / f"any{suffix}")
    found = read_volume(file)
    np.testing.assert_array_equal(found.voxels, volume.voxels)
    np.testing.assert_allclose(found.grid.corners_mm(), volume.grid.corners_mm(), atol=1e-3)
    by_itk = sitk.ReadImage(file).TransformIndexToPhysicalPoint((2, 1, 2))
    np.testing.assert_allclose(found.grid.to_mm((2, 1, 2)), by_itk, atol=1e-3)
