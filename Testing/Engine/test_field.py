"""The dense field in other tools' hands, other tools' fields in ours, and the conversions of Volume and Field."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.ndimage import map_coordinates

import lungreg
from lungreg import Field, Grid, InputError, Motion, Volume
from lungreg.cli import run
from lungreg.errors import OutputError
from lungreg.geometry.field_algebra import field_on, move_points
from lungreg.geometry.resample import resample


@pytest.fixture(scope="module")
def scans(thorax):
    """Oblique, and stored in two ways: one is flipped, and the other has its axes exchanged and is cut."""
    exhale = thorax.exhale.cropped((slice(None, None, -1), slice(None), slice(None, None, -1)))
    grid = thorax.grid
    turned = Grid(
        np.take(grid.shape, (0, 2, 1)), grid.spacing_mm[[1, 0, 2]], grid.origin_mm, grid.direction[:, [1, 0, 2]]
    )
    inhale = Volume(thorax.inhale.voxels.transpose(0, 2, 1), turned).cropped((slice(None), slice(2, None), slice(None)))
    return exhale, inhale


@pytest.fixture(scope="module")
def judge(thorax, scans):
    def judge(transform, **options):
        masks = {"fixed_mask": thorax.exhale_lungs, "moving_mask": thorax.inhale_lungs}
        return lungreg.register(*scans, **masks, transform=transform, **options)

    return judge


@pytest.fixture(scope="module")
def result(judge):
    return judge(None, preset="fast")


@pytest.fixture(scope="module")
def folder(result, tmp_path_factory):
    return result.save(tmp_path_factory.mktemp("field") / "result")


def statuses(result):
    return {check.name: check.status for check in result.checks}


@pytest.mark.parametrize(("on", "name"), [("fixed", "u.nii"), ("moving", "u.nrrd")])
def test_simpleitk_warps_as_we_do(result, folder, tmp_path, on, name):
    assert run(["field", folder, "--on", on, "-o", tmp_path / name]) == 0
    other, scan, motion = result.towards(on, "on")
    image = sitk.ReadImage(tmp_path / name, sitk.sitkVectorFloat64)
    assert image.GetSize() == tuple(scan.grid.size)
    transform = sitk.DisplacementFieldTransform(image)
    theirs = sitk.Resample(other.to_sitk(), scan.to_sitk(), transform, sitk.sitkLinear, -1000, sitk.sitkFloat32)
    ours = resample(other, scan.grid, motion.forward, outside=-1000)
    assert np.abs(sitk.GetArrayViewFromImage(theirs) - ours.voxels).mean() < 0.1


def test_voxels_index_the_other_scan_as_nibabel_holds_it(thorax, result, folder, tmp_path):
    assert run(["field", folder, "--on", "fixed", "--units", "voxels", "-o", tmp_path / "u.nii"]) == 0
    steps = nibabel.load(tmp_path / "u.nii").get_fdata()
    assert np.array_equal(steps, lungreg.field(result, on="fixed", units="voxels"))
    moving, index = result.moving.to_nibabel().get_fdata(), np.indices(steps.shape[:3]) + np.moveaxis(steps, -1, 0)
    warped = map_coordinates(moving, index, order=1, mode="nearest").T
    assert np.abs(warped - result.moving_on_fixed.voxels)[result.fixed_lungs.voxels > 0].mean() < 0.3
    here = result.fixed.grid.to_index(thorax.exhale_landmarks)
    there = here + np.column_stack([map_coordinates(steps[..., axis], here.T, order=1) for axis in range(3)])
    ours_mm = move_points(result.motion.forward, thorax.exhale_landmarks)
    assert np.abs(result.moving.grid.to_mm(there) - ours_mm).mean() < 0.02


def test_the_field_replaces_nothing_and_names_what_it_cannot_do(result, tmp_path):
    (tmp_path / "mine.nrrd").write_text("mine")
    for options, kind, cause in (
        ({"output": tmp_path / "mine.nrrd"}, OutputError, "exists"),
        ({"output": tmp_path / "u.npz"}, OutputError, "must end in"),
        ({"output": tmp_path / "u.nrrd", "units": "voxels"}, OutputError, "in voxels"),
        ({"units": "cm"}, InputError, "mm or voxels"),
        ({"on": "inhale"}, InputError, "no scan called"),
    ):
        with pytest.raises(kind, match=cause):
            lungreg.field(result, **{"on": "fixed"} | options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", ["u.npz", "u.npy", "u.nii"])
def test_a_field_in_voxels_is_judged_as_the_same_field_in_mm(result, judge, tmp_path, name):
    lungreg.field(result, on="fixed", units="voxels", output=tmp_path / name)
    judged = judge(tmp_path / name, field_units="voxels")
    assert np.abs(judged.motion.forward.vectors_mm - np.asarray(lungreg.field(result, on="fixed"))).max() < 1e-3
    assert (judged.passed, judged.method) == (True, "given")
    assert statuses(judged)["Inverse consistency"] == "not assessed"


def test_a_transform_the_other_way_round_is_turned_with_a_note(result, judge, folder):
    judged = judge(folder / "fixed_to_moving.h5")
    assert np.array_equal(judged.motion.backward.vectors_mm, result.motion.backward.vectors_mm)
    assert "takes moving points" in judged.checks[-1].note


def test_a_poor_transform_fails_its_checks_and_is_not_refused(result, judge, tmp_path):
    sitk.WriteTransform(sitk.TranslationTransform(3, (0, 0, 15)), tmp_path / "shift.tfm")
    assert statuses(judge(tmp_path / "shift.tfm"))["Regional image match"] == "fail"
    fine = field_on(result.motion.forward, result.fixed.grid.respaced((1.5, 8, 8)))
    fine.vectors_mm[15, 15, 60] += 4 * fine.grid.direction[:, 0]
    assert statuses(judge(fine))["Folds"] == "fail"


def test_a_field_that_cannot_be_meant_is_refused(result, judge):
    steps = lungreg.field(result, on="fixed", units="voxels")
    for transform, options, cause in (
        (steps.T, {"field_units": "voxels"}, "its scan needs"),
        (steps * np.nan, {"field_units": "voxels"}, "not numbers"),
        (steps, {}, "in voxels"),
        (result.motion, {"start": result.motion}, "not both"),
    ):
        with pytest.raises(InputError, match=cause):
            judge(transform, **options)


def test_conversions_agree_with_the_libraries_own_files(scans, result, tmp_path):
    for kind, item in ((Volume, scans[1]), (Field, lungreg.field(result, on="moving"))):
        item.save(tmp_path / "ours.nii")
        item.to_nibabel().to_filename(tmp_path / "nibabel.nii")
        sitk.WriteImage(item.to_sitk(), tmp_path / "itk.nii")
        for back in (
            kind.load(tmp_path / "ours.nii"),
            kind.from_sitk(sitk.ReadImage(tmp_path / "nibabel.nii")),
            kind.from_nibabel(nibabel.load(tmp_path / "itk.nii")),
            kind.from_numpy(item.to_numpy(), item.grid),
        ):
            assert back.grid.matches(item.grid)
            assert np.array_equal(back, item)
        with pytest.raises(InputError, match="shape"):
            kind.from_numpy(np.asarray(item).T, item.grid)
    assert isinstance(result.motion, Motion)
