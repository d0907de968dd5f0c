import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage.segmentation import watershed

from lungreg.errors import InputError
from lungreg.features.components import components, dilated, eroded
from lungreg.features.flood import flood
from lungreg.features.lung_masks import LEFT, RIGHT, lung_masks, lungs_of, other_air, sided, volume_ml
from lungreg.features.subject_size import subject_size
from lungreg.geometry.grid import Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume
from lungreg.io.scans import load_labels, load_scan


def dice(a, b):
    return 2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b))


def ball(grid, centre_mm, radius_mm):
    return np.linalg.norm(grid.points_mm() - centre_mm, axis=-1) < radius_mm


def painted(scan, where, hu):
    noise = np.random.default_rng(0).normal(0, 10, scan.grid.shape)
    return Volume(np.where(where, hu + noise, scan.voxels).astype(np.int16), scan.grid)


@pytest.fixture(scope="module")
def found(thorax):
    return lung_masks(thorax.exhale)


@pytest.mark.parametrize("share", [0, 0.2, 0.35, 0.6, 1])
def test_components_equal_scipys(share):
    mask = np.random.default_rng(1).random((9, 14, 23)) < share
    labels, sizes = components(mask)
    expected, count = ndimage.label(mask)
    assert labels.max() == count == len(np.unique(np.stack([labels[mask], expected[mask]]), axis=1).T)
    assert np.array_equal(labels > 0, mask)
    assert list(sizes[1:]) == list(np.bincount(labels.ravel())[1:]) == sorted(sizes[1:], reverse=True)


def test_erosion_and_dilation_equal_scipys():
    mask = np.random.default_rng(2).random((7, 9, 12)) < 0.8
    assert np.array_equal(eroded(mask), ndimage.binary_erosion(mask, border_value=1))
    assert np.array_equal(dilated(~mask), ndimage.binary_dilation(~mask))


def test_flood_equals_scikit_images_watershed_where_no_heights_tie():
    random = np.random.default_rng(3)
    for _ in range(20):
        heights = random.permutation(252).astype(np.uint8).reshape(4, 7, 9)
        where = random.random(heights.shape) < 0.8
        markers = np.zeros(heights.shape, np.uint8)
        markers.flat[random.choice(np.flatnonzero(where), 4, replace=False)] = 1, 2, 3, 4
        assert np.array_equal(flood(heights, markers, where), watershed(heights, markers, mask=where))


def test_each_lung_is_found_with_its_vessels_and_without_the_trachea(thorax, found):
    truth, hu = thorax.exhale_lungs.voxels, thorax.exhale.voxels
    assert found.voxels.dtype == np.uint8
    for side in (RIGHT, LEFT):
        assert dice(found.voxels == side, truth == side) > 0.96
    vessels = ndimage.binary_erosion(truth > 0, iterations=3) & (hu > -350)
    assert (found.voxels[vessels] > 0).mean() > 0.9
    air = resample(other_air(thorax.exhale), thorax.grid, order="nearest", outside=0).voxels
    trachea = (
        (hu < -900) & (np.abs(thorax.grid.points_mm()[..., 0]) < 10) & ndimage.binary_dilation(truth, iterations=6)
    )
    assert trachea.sum() > 20
    assert not found.voxels[trachea].any()
    assert air[trachea].mean() > 0.9


def test_the_order_and_sense_of_the_axes_do_not_matter(thorax, found):
    grid = thorax.grid.cropped((slice(None, None, -1), slice(None), slice(None, None, -1)))
    turned = Grid(grid.shape[::-1], grid.spacing_mm[::-1], grid.origin_mm, grid.direction[:, ::-1])
    again = lung_masks(resample(thorax.exhale, turned, order="nearest"))
    assert (resample(again, thorax.grid, order="nearest").voxels != found.voxels).sum() < 0.005 * (
        found.voxels > 0
    ).sum()


def test_gas_under_a_paper_thin_diaphragm_stays_out(thorax, found):
    lung = thorax.exhale_lungs.voxels == LEFT
    points = thorax.grid.points_mm(lung)
    column = points[np.linalg.norm(points[:, :2] - points[:, :2].mean(axis=0), axis=1) < 6]
    stomach = ball(thorax.grid, column[column[:, 2].argmin()] - (0, 0, 22), 36) & ~lung
    diaphragm = stomach & ndimage.binary_dilation(lung)
    again = lung_masks(painted(painted(thorax.exhale, stomach, -1000), diaphragm, -450))
    assert (again.voxels[stomach & ~diaphragm] > 0).mean() < 0.02
    assert dice(again.voxels == LEFT, lung) > 0.95


@pytest.mark.parametrize("hu", [-990, 40], ids=["bulla", "tumour"])
def test_what_lies_in_a_lung_belongs_to_it(thorax, hu):
    depth = ndimage.distance_transform_edt(thorax.exhale_lungs.voxels == RIGHT)
    inside = ball(thorax.grid, thorax.grid.points_mm(depth == depth.max())[0], 17)
    assert (lung_masks(painted(thorax.exhale, inside, hu)).voxels[inside] == RIGHT).mean() > 0.95


def test_lungs_that_touch_are_told_apart(thorax):
    truth = thorax.exhale_lungs
    centre = truth.grid.points_mm(truth.voxels > 0).mean(axis=0)
    bridge = ball(thorax.grid, (0, centre[1] - 35, centre[2]), 30)
    assert ndimage.label(bridge | (truth.voxels > 0))[1] < ndimage.label(truth.voxels > 0)[1]
    for sides in (
        lung_masks(painted(thorax.exhale, bridge, -800)),
        sided(Volume(bridge | (truth.voxels > 0), truth.grid)),
    ):
        for side in (RIGHT, LEFT):
            assert (sides.voxels[truth.voxels == side] == RIGHT + LEFT - side).mean() < 0.01


@pytest.mark.parametrize("side", [RIGHT, LEFT])
def test_one_lung_keeps_its_side(thorax, side):
    truth = thorax.exhale_lungs.voxels
    again = lung_masks(painted(thorax.exhale, ndimage.binary_dilation(truth == RIGHT + LEFT - side), 30))
    assert set(np.unique(again.voxels)) == {0, side}
    assert dice(again.voxels == side, truth == side) > 0.96


def test_a_lung_that_opens_into_padding_is_kept_and_the_padding_is_not(thorax):
    truth = thorax.exhale_lungs.voxels
    padding = thorax.grid.points_mm()[..., 0] > thorax.grid.points_mm(truth == LEFT)[:, 0].max() - 20
    again = lung_masks(load_scan(Volume(np.where(padding, -3024, thorax.exhale.voxels), thorax.grid)))
    assert not again.voxels[padding].any()
    assert dice(again.voxels == LEFT, (truth == LEFT) & ~padding) > 0.9


def assert_sides_are_met(found, truth, least=0.93):
    for side in (RIGHT, LEFT):
        assert dice(found.voxels == side, truth == side) > least


@pytest.mark.parametrize(("centre_mm", "diameter_mm"), [(-50, 230), (50, 230), (0, 170)])
def test_lungs_that_a_round_field_of_view_cuts_are_kept(thorax, centre_mm, diameter_mm):
    left, back, _ = np.moveaxis(thorax.grid.points_mm(), -1, 0)
    shown = np.hypot(left - centre_mm, back) < diameter_mm / 2
    found = lung_masks(Volume(np.where(shown, thorax.exhale.voxels, np.int16(-1000)), thorax.grid))
    assert not found.voxels[~shown].any()
    assert_sides_are_met(found, thorax.exhale_lungs.voxels * shown, 0.9)


@pytest.mark.parametrize(("size", "margin"), [(0.35, 0), (0.35, 60), (0.07, 0), (0.07, 60)])
def test_a_small_subject_gets_an_adults_mask_in_any_field_of_view(thorax, found, size, margin):
    around = ((0, 0), (margin, margin), (margin, margin))
    voxels = np.pad(thorax.exhale.voxels, around, constant_values=-995)
    small = lung_masks(load_scan(Volume(voxels, Grid(voxels.shape, thorax.grid.spacing_mm * size))))
    assert_sides_are_met(small, np.pad(found.voxels, around), 0.98)
    assert subject_size(small) == pytest.approx(size, rel=0.15)


def test_an_adults_size_is_one_with_a_single_or_a_cut_lung(thorax):
    lungs = thorax.exhale_lungs
    base = lungs.cropped(np.s_[: lungs.bounding_box()[0].start + 15, :, :])
    assert subject_size(lungs) == subject_size(Volume(lungs.voxels == LEFT, lungs.grid)) == subject_size(base) == 1


@pytest.mark.parametrize("degrees", [(0, 0, 45), (0, -45, 0), (45, 0, 0), (20, 25, -30)])
def test_sides_follow_a_patient_who_lies_at_an_angle(thorax, degrees):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    grid = thorax.grid.transformed(turn)
    upright = Grid.around(grid.corners_mm(), 4)
    truth = resample(Volume(thorax.exhale_lungs.voxels, grid), upright, order="nearest", outside=0).voxels
    scan = resample(Volume(thorax.exhale.voxels, grid), upright, outside=-1000, dtype=np.int16)
    assert_sides_are_met(lung_masks(scan), truth)
    assert_sides_are_met(sided(Volume(truth > 0, upright)), truth, 0.995)


def test_a_large_stomach_that_opens_into_the_lung_stays_out(thorax):
    lung = thorax.exhale_lungs.voxels == LEFT
    under = (np.cumsum(lung[::-1], axis=0)[::-1] > 10) & (np.cumsum(lung, axis=0) == 0)
    points = thorax.grid.points_mm(lung)
    centre = np.append(points[:, :2].mean(axis=0), np.percentile(points[:, 2], 3))
    stomach = ball(thorax.grid, centre, 55) & under
    wall = stomach & ndimage.binary_dilation(lung)
    hole = ball(thorax.grid, (*centre[:2], thorax.grid.points_mm(stomach)[:, 2].max()), 14)
    scan = painted(painted(thorax.exhale, stomach, -985), wall & ~hole, -480)
    assert (lung_masks(scan).voxels[stomach & ~wall] > 0).mean() < 0.05


@pytest.mark.parametrize("sides", [[LEFT], [RIGHT, LEFT]])
def test_a_lung_as_dense_as_a_mouses_is_kept(thorax, sides):
    truth, hu = thorax.exhale_lungs.voxels, thorax.exhale.voxels
    assert_sides_are_met(
        lung_masks(Volume(np.where(np.isin(truth, sides), hu * 0.6, hu).astype(np.int16), thorax.grid)), truth
    )


def test_dense_fibrosis_is_lung(thorax):
    truth, heights = thorax.exhale_lungs.voxels, thorax.grid.points_mm()[..., 2]
    fibrosis = (truth > 0) & (heights < np.percentile(heights[truth > 0], 30))
    found = lung_masks(painted(thorax.exhale, fibrosis, -250))
    assert (found.voxels[fibrosis] > 0).mean() > 0.9
    assert_sides_are_met(found, truth, 0.95)


def test_a_scan_that_shows_only_the_lungs_needs_no_mask(thorax):
    truth = thorax.exhale_lungs.voxels
    scan = load_scan(Volume(np.where(truth, thorax.exhale.voxels, np.int16(-1000)), thorax.grid))
    assert_sides_are_met(lung_masks(scan), truth)


def test_gas_in_an_adult_without_lungs_is_no_small_subject(thorax):
    solid = painted(thorax.exhale, ndimage.binary_dilation(thorax.exhale_lungs.voxels, iterations=2), 30)
    with pytest.raises(InputError, match="No lungs"):
        lung_masks(painted(solid, ball(thorax.grid, (50, 0, 0), 19), -800))


def test_a_lung_that_opens_to_the_room_is_found(thorax):
    truth = thorax.exhale_lungs.voxels
    x, y, z = np.moveaxis(thorax.grid.points_mm() - thorax.grid.points_mm(truth == RIGHT).mean(axis=0), -1, 0)
    again = lung_masks(painted(thorax.exhale, (np.hypot(x, z) < 10) & (y < 0) & (truth == 0), -1000))
    for side in (RIGHT, LEFT):
        assert dice(again.voxels == side, truth == side) > 0.95


def test_a_couch_of_foam_in_a_shell_is_no_lung(thorax, found):
    rows = thorax.grid.shape[1]
    couch = np.full((thorax.grid.shape[0], 20, thorax.grid.shape[2]), -1000, np.int16)
    couch[:, 1:17, 3:-3] = 0
    couch[:, 3:15, 5:-5] = -900
    voxels = np.concatenate([thorax.exhale.voxels, couch], axis=1)
    grid = thorax.grid
    again = lung_masks(Volume(voxels, Grid(voxels.shape, grid.spacing_mm, grid.origin_mm, grid.direction)))
    assert not again.voxels[:, rows:].any()
    assert dice(again.voxels[:, :rows] > 0, found.voxels > 0) > 0.99


def test_a_scan_without_lungs_is_refused(thorax):
    scan = painted(thorax.exhale, ndimage.binary_dilation(thorax.exhale_lungs.voxels, iterations=2), 30)
    with pytest.raises(InputError, match="No lungs"):
        lung_masks(scan)


def test_a_users_lobes_become_sides_and_keep_every_voxel(thorax):
    truth = thorax.exhale_lungs
    upper = np.indices(truth.grid.shape)[0] > truth.grid.shape[0] * 0.6
    lobes = Volume(np.choose(truth.voxels, [0, 700, 3]).astype(np.int32) * (1 + upper), truth.grid)
    assert np.array_equal(lungs_of(load_scan(thorax.exhale), lobes).voxels, truth.voxels)


def test_real_masks_of_a_cropped_lung_are_met(data):
    for name in ("fixed", "moving"):
        lungs = lung_masks(load_scan(data / "elastix_spread" / f"{name}.nrrd"))
        theirs = load_labels(data / "elastix_spread" / f"{name}_mask.nrrd", grid=lungs.grid)
        assert dice(lungs.voxels == RIGHT, theirs.voxels > 0) > 0.96


@pytest.mark.parametrize("case", ["01", "04", "05", "10"])
def test_real_lungs_lie_apart_and_grow_on_both_sides(data, case):
    exhale, inhale = (lung_masks(load_scan(data / f"dirlab{case}_2mm/{phase}.nrrd")) for phase in ("exhale", "inhale"))
    for side in (RIGHT, LEFT):
        before, after = (volume_ml(Volume(lungs.voxels == side, lungs.grid)) for lungs in (exhale, inhale))
        assert 1.05 < after / before < 1.25
    for lungs in (exhale, inhale):  # a trachea would join the two
        assert np.count_nonzero(dilated(lungs.voxels == RIGHT) & (lungs.voxels == LEFT)) < 300
