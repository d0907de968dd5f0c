"""Where a scan has data, and small offsets in its values."""

import numpy as np
import pytest

from lungreg.geometry.field import Field
from lungreg.geometry.volume import Volume
from lungreg.io.images import read_volume
from lungreg.io.scans import load_scan, offset_notes


@pytest.fixture(scope="module")
def shown(thorax):
    left, back, _ = np.moveaxis(thorax.grid.points_mm(), -1, 0)
    return np.hypot(left + 40, back) < 100


@pytest.mark.parametrize("padding", [-1000, -1024, -3024, np.nan])
def test_padding_of_any_value_is_found_and_found_again_in_a_copy(thorax, shown, padding):
    scan = load_scan(Volume(np.where(shown, np.maximum(thorax.exhale.voxels, -999), padding), thorax.grid))
    assert np.array_equal(scan.coverage.voxels, shown)
    assert np.array_equal(load_scan(Volume(scan.voxels, scan.grid)).coverage.voxels, shown)


def test_a_scan_has_data_inside_its_box_and_clear_of_its_padding(thorax, shown):
    scan = load_scan(Volume(np.where(shown, np.maximum(thorax.exhale.voxels, -999), -1000), thorax.grid))
    assert scan.has_data_at(np.array([[-40, 0, 0], [50, 0, 0], [70, 0, 0], [-40, 0, 900]])).tolist() == [1, 1, 0, 0]
    step_mm = scan.grid.index_to_mm[:3, 0] * 5
    field = Field(np.broadcast_to(step_mm, (2, 2, 2, 3)).astype(np.float32), scan.grid.cropped((slice(2),) * 3))
    assert np.array_equal(scan.has_data(scan.grid, field)[..., :-5], shown[..., 5:])


def test_without_padding_a_scan_has_data_to_the_faces_of_its_box(thorax):
    scan = load_scan(Volume(np.maximum(thorax.exhale.voxels, -999), thorax.grid))
    assert scan.coverage is None
    assert scan.has_data_at(scan.grid.corners_mm(0.45)).all()
    assert not scan.has_data_at(scan.grid.corners_mm(0.55)).any()


@pytest.mark.parametrize("name", ["dirlab10_2mm/inhale.nrrd", "thorax_512.nrrd"])
def test_clipped_room_air_is_no_padding(data, name):
    assert load_scan(data / name).coverage is None


@pytest.mark.parametrize("offset", [-120, -45, 30, 100])
def test_a_small_offset_is_removed_and_named(thorax, offset):
    scan = load_scan(Volume(thorax.exhale.voxels + np.int16(offset), thorax.grid))
    lungs = thorax.exhale_lungs.voxels > 0
    assert np.abs(scan.voxels[lungs] - thorax.exhale.voxels[lungs]).max() <= 3
    assert f"stored as HU {'+' if offset > 0 else '-'} " in offset_notes(scan)[0]


def test_padding_stays_padding_under_an_offset(thorax):
    hu = np.where(thorax.grid.points_mm()[..., 0] < 80, thorax.exhale.voxels - 60, -1024)
    scan = load_scan(Volume(hu, thorax.grid))
    assert scan.stored_offset_hu == pytest.approx(-60, abs=3)
    assert not scan.has_data_at(np.array([95.0, 0, 0]))


@pytest.mark.parametrize("name", ["dirlab01_2mm/exhale.nrrd", "dirlab10_2mm/inhale.nrrd", "inspiration_512.nrrd"])
def test_a_real_scans_offset_is_found_and_none_is_made_up(data, name):
    volume = read_volume(data / name).cropped(np.s_[::2, :, :])
    for offset in (0, -140, -50, 50, 80):
        found = load_scan(Volume(volume.voxels + np.int16(offset), volume.grid)).stored_offset_hu
        assert found == pytest.approx(offset, abs=3 if offset else 0)
