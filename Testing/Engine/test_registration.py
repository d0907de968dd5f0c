"""The registration job, from Python and the command line, judged with SimpleITK on the files that it saves."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import lungreg
from lungreg.cli import run
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.resample import sample
from lungreg.io.images import read_volume
from lungreg.settings import METHODS
from Testing.Benchmarks.pairs import DIRLAB, load_pair
from Testing.Engine.plain_geometry import least_corner_jacobian

COARSE_PAPER = {"preset": "paper", "voxel_mm": (2, 2, 2), "grid_mm": (16, 12, 8), "step_mm": (4, 2, 1)}


def itk_mover(path):
    transform = sitk.ReadTransform(str(path))
    return lambda points_mm: np.array([transform.TransformPoint(point) for point in points_mm.tolist()])


def mean_distance(a, b):
    return np.linalg.norm(a - b, axis=1).mean()


def error_mm(result, thorax):
    return mean_distance(move_points(result.motion.forward, thorax.inhale_landmarks), thorax.exhale_landmarks)


@pytest.fixture(scope="module")
def saved(thorax_files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("registration") / "result"
    assert run(["register", thorax_files.inhale, thorax_files.exhale, "-o", folder, "--with", "uncertainty"]) == 0
    return folder


def test_the_saved_transforms_go_the_way_their_names_say(saved, thorax):
    forward, backward = (itk_mover(saved / name) for name in ("moving_to_fixed.h5", "fixed_to_moving.h5"))
    inhale, exhale = thorax.inhale_landmarks, thorax.exhale_landmarks
    assert mean_distance(inhale, exhale) > 5
    assert mean_distance(forward(inhale), exhale) < 0.6
    assert mean_distance(backward(exhale), inhale) < 0.6
    assert mean_distance(backward(forward(inhale)), inhale) < 0.1


def test_the_fields_cover_their_scans_and_do_not_fold(saved, thorax):
    motion = lungreg.load(saved).motion
    for field in (motion.forward, motion.backward):
        index = field.grid.to_index(thorax.grid.corners_mm(0.5))
        assert np.all((index >= 0) & (index <= field.grid.size - 1))
        assert least_corner_jacobian(field) > 0


def test_the_ribs_stay_while_the_lungs_slide(saved, thorax):
    bone_mm = thorax.grid.points_mm(thorax.inhale.voxels > 300)[::5]
    assert mean_distance(thorax.inhale_landmarks, thorax.exhale_landmarks) > 5
    assert mean_distance(itk_mover(saved / "moving_to_fixed.h5")(bone_mm), bone_mm) < 1.0


def test_the_warped_scan_is_what_itk_makes_of_the_transform(saved, thorax_files):
    fixed, moving = (sitk.ReadImage(saved / f"{role}.nrrd", sitk.sitkFloat32) for role in ("fixed", "moving"))
    expected = sitk.Resample(
        moving, fixed, sitk.ReadTransform(str(saved / "moving_to_fixed.h5")), defaultPixelValue=-1000
    )
    found = sitk.ReadImage(saved / "moving_on_fixed.nrrd", sitk.sitkFloat32)
    assert np.mean(np.abs(sitk.GetArrayFromImage(found - expected)) > 1) < 1e-4


def test_a_result_opens_whole_and_saves_the_same(saved, tmp_path):
    summary = json.loads((saved / "summary.json").read_text())
    assert summary["format_version"] == 2
    assert summary["versions"]["lungreg"] == lungreg.__version__
    assert "inhale.nrrd" not in json.dumps(summary)
    assert summary["quality"]["least_jacobian"] > 0
    assert sum(summary["seconds"].values()) > 0
    result = lungreg.load(saved)
    assert result.settings == lungreg.load_settings()
    again = result.save(tmp_path / "again")
    assert (again / "summary.json").read_bytes() == (saved / "summary.json").read_bytes()
    for name in ("fixed", "moving", "fixed_lungs", "moving_lungs", "uncertainty"):
        first, second = (read_volume(folder / f"{name}.nrrd") for folder in (saved, again))
        assert first.grid.matches(second.grid)
        np.testing.assert_array_equal(first.voxels, second.voxels)


def test_a_result_without_its_scans_finds_them_or_says_so(thorax_files, tmp_path):
    copy = tmp_path / "only.nrrd"  # an equal scan that another test has read would be found in its place
    sitk.WriteImage(sitk.ReadImage(thorax_files.inhale) + 1, copy)
    folder = lungreg.register(copy, thorax_files.exhale, preset="fast").save(tmp_path / "lean", scans=False)
    assert lungreg.load(folder).moving_on_fixed.voxels.std() > 100
    shutil.copy(thorax_files.exhale, copy)
    with pytest.raises(lungreg.InputError, match="gone or changed"):
        lungreg.load(folder).extra_map("uncertainty")


@pytest.mark.parametrize(
    ("change", "cause"), [({"format_version": 3}, "later release"), ({"settings": None}, "damaged")]
)
def test_a_result_that_cannot_be_read_is_refused(saved, tmp_path, change, cause):
    folder = shutil.copytree(saved, tmp_path / "copy")
    (folder / "summary.json").write_text(json.dumps(json.loads((saved / "summary.json").read_text()) | change))
    with pytest.raises(lungreg.InputError, match=cause):
        lungreg.load(folder)


def test_the_thread_count_changes_nothing_and_progress_only_rises(saved, thorax_files):
    shares = []
    result = lungreg.register(
        thorax_files.inhale, thorax_files.exhale, threads=1, progress=lambda share, _: shares.append(share)
    )
    np.testing.assert_array_equal(result.motion.backward.vectors_mm, lungreg.load(saved).motion.backward.vectors_mm)
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)


def test_uncertainty_rises_where_the_field_is_wrong(saved, thorax):
    result = replace(lungreg.load(saved), maps={})
    forward = result.motion.forward
    shifted = replace(result.motion, forward=replace(forward, vectors_mm=np.add(forward.vectors_mm, (3, 0, 0))))
    good, bad = (
        sample(each.extra_map("uncertainty"), thorax.inhale_landmarks).mean()
        for each in (result, replace(result, motion=shifted))
    )
    assert 0 < good < bad - 1


@pytest.mark.parametrize("order", [1, 3])
def test_the_paper_method_finds_the_motion(thorax, order):
    result = lungreg.register(thorax.inhale, thorax.exhale, spline_order=order, radius=(4, 3, 2), **COARSE_PAPER)
    assert error_mm(result, thorax) < 1.5


def test_joint_hyper_labels_measure_the_breath(thorax):
    result = lungreg.register(thorax.exhale, thorax.inhale, maps=["hyper_label"], radius=(4, 3, 2), **COARSE_PAPER)
    found, truth = (sample(nu, thorax.exhale_landmarks) for nu in (result.maps["hyper_label"], thorax.ventilation))
    assert found.mean() == pytest.approx(truth.mean(), abs=0.04)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--threads", "0"], "threads must be 1 or more"),
        (["--seed", "-1"], "seed must be"),
        (["--method", "demons"], "no method called"),
        (["--preset", "best"], "no preset called"),
        (["--with", "supervoxels"], "makes no 'supervoxels' map"),
        (["--with", "hyper_label"], "need the cost"),
        (["--preset", "paper", "--set", "grid_mm=[4,3,3]", "--set", "radius=[15,1,1]"], "the limit is 8 GB"),
    ],
)
def test_a_bad_option_is_one_message_and_status_2(thorax_files, tmp_path, capsys, options, cause):
    assert run(["register", thorax_files.inhale, thorax_files.exhale, "-o", tmp_path / "out", *options]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert not any(tmp_path.iterdir())


def test_a_mask_of_a_few_voxels_is_refused(thorax):
    speck = np.zeros(thorax.grid.shape, np.uint8)
    speck[30, 30, 30:33] = 1
    with pytest.raises(lungreg.InputError, match="mask of the moving scan holds less than 10 ml"):
        lungreg.register(thorax.inhale, thorax.exhale, moving_mask=lungreg.Volume(speck, thorax.grid))


@pytest.mark.parametrize("method", METHODS)
def test_accuracy_on_real_scans(data, method, tmp_path):
    scores = []
    for pair in (load_pair(data / name) for name in DIRLAB):
        assert run(["register", *pair.files, "-o", tmp_path, "--method", method, "--overwrite"]) == 0
        forward, backward = (itk_mover(tmp_path / name) for name in ("moving_to_fixed.h5", "fixed_to_moving.h5"))
        lung_mm = pair.fixed.grid.points_mm(lungreg.load(tmp_path).fixed_lungs.voxels)[::100]
        reverse_mm = mean_distance(backward(pair.moving_points_mm), pair.fixed_points_mm)
        trip_mm = mean_distance(backward(forward(lung_mm)), lung_mm)
        scores.append((pair.errors_mm(forward).mean(), reverse_mm, trip_mm, pair.wall_residual_hu(forward)))
    np.testing.assert_array_less(np.mean(scores, axis=0), (1.15, 1.25, 0.1, 14.7))


@pytest.mark.parametrize("with_masks", [False, True])
def test_accuracy_on_one_cropped_lung(data, with_masks):
    pair = load_pair(data / "elastix_spread")
    masks = dict(zip(("fixed_mask", "moving_mask"), pair.masks, strict=True)) if with_masks else {}
    forward = lungreg.register(*pair.files, **masks).motion.forward
    assert pair.errors_mm(lambda points_mm: move_points(forward, points_mm)).mean() < 1.4
