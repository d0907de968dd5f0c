"""The phantom's truth must be true, since other tests are judged by it."""

import numpy as np
import pytest
from scipy import ndimage

from lungreg.errors import InputError
from lungreg.phantom import breathing_thorax


def at(volume, points_mm):
    return ndimage.map_coordinates(volume.voxels, volume.grid.to_index(points_mm)[:, ::-1].T, float, order=1)


def test_motion_takes_the_exhale_vessels_to_the_inhale_vessels(thorax):
    points = thorax.grid.points_mm(ndimage.binary_erosion(thorax.exhale_lungs.voxels, iterations=2))
    exhale = at(thorax.exhale, points)
    assert np.corrcoef(exhale, at(thorax.inhale, thorax.move(points, 0, 0.5)))[0, 1] > 0.95
    assert np.corrcoef(exhale, at(thorax.inhale, points))[0, 1] < 0.5


def test_landmarks_lie_on_vessels_and_follow_the_field(thorax):
    assert np.median(at(thorax.inhale, thorax.inhale_landmarks)) > -700
    assert np.median(thorax.inhale.voxels[thorax.inhale_lungs.voxels > 0]) < -750
    index = thorax.grid.to_index(thorax.exhale_landmarks)[:, ::-1].T
    vectors = np.moveaxis(thorax.motion().forward.vectors_mm, -1, 0)
    moved = np.transpose([ndimage.map_coordinates(part, index, order=1) for part in vectors])
    assert np.linalg.norm(thorax.exhale_landmarks + moved - thorax.inhale_landmarks, axis=1).mean() < 0.05


def test_ventilation_sums_to_the_breath_and_mass_is_kept(thorax):
    exhale, inhale = thorax.exhale_lungs.voxels > 0, thorax.inhale_lungs.voxels > 0
    assert thorax.ventilation.voxels.sum() == pytest.approx(inhale.sum() - exhale.sum(), rel=0.03)
    mass = (thorax.exhale.voxels[exhale] + 1000.0).sum()
    assert (thorax.inhale.voxels[inhale] + 1000.0).sum() == pytest.approx(mass, rel=0.02)


def test_one_region_is_poorly_ventilated(thorax):
    usual = np.median(thorax.ventilation.voxels[thorax.exhale_lungs.voxels > 0])
    assert at(thorax.ventilation, [thorax.anatomy.defect_mm])[0] < usual / 3


def test_ribs_stay_while_the_lungs_slide(thorax):
    bone = thorax.exhale.voxels > 400
    assert np.abs(thorax.inhale.voxels[bone] - thorax.exhale.voxels[bone]).mean() < 1.5 * thorax.noise_hu
    beside_bone = ndimage.binary_dilation(bone, iterations=2) & (thorax.exhale_lungs.voxels > 0)
    points = thorax.grid.points_mm(beside_bone)
    assert np.linalg.norm(thorax.move(points, 0, 0.5) - points, axis=1).max() > 15


def test_the_way_out_differs_from_the_way_in(thorax):
    assert np.linalg.norm(thorax.tumour_centre_mm(0.25) - thorax.tumour_centre_mm(0.75)) > 1.5
    assert thorax.tumour_centre_mm(1) == pytest.approx(thorax.tumour_centre_mm(0), abs=1e-3)


def test_the_deepest_breath_can_be_undone_and_stays_in_the_scan():
    deep = breathing_thorax(6, breath_mm=80)
    assert deep.move(deep.inhale_landmarks, 0.5, 0) == pytest.approx(deep.exhale_landmarks, abs=0.02)
    assert not deep.inhale_lungs.voxels[[0, -1]].any()
    with pytest.raises(InputError, match="between 0 and 80 mm"):
        breathing_thorax(6, breath_mm=81)


def test_a_seed_is_a_patient():
    first, again, other = (breathing_thorax(8, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.exhale.voxels, again.exhale.voxels)
    assert first.anatomy != other.anatomy


def test_each_slab_of_a_cine_scan_is_that_of_its_own_breath():
    cine = breathing_thorax(7, unevenness=0.2, slab_mm=42)
    assert 0.05 < cine.depths.std() < 0.4
    slab = cine.depths == cine.depths[len(cine.depths) // 2]
    even = cine.with_depths(cine.depths[slab][0])
    assert np.count_nonzero(slab) == 6
    assert np.abs(cine.inhale.voxels[slab] - even.inhale.voxels[slab]).max() <= 1
    assert np.array_equal(cine.inhale_lungs.voxels[slab], even.inhale_lungs.voxels[slab])
    assert np.abs(cine.inhale.voxels - even.inhale.voxels).max() > 100


def test_without_hysteresis_the_way_out_is_the_way_in():
    plain = breathing_thorax(8, hysteresis=0)
    assert plain.tumour_centre_mm(0.25) == pytest.approx(plain.tumour_centre_mm(0.75), abs=0.01)
