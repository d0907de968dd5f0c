import json
import tarfile

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from scipy.stats import spearmanr

import lungreg
from lungreg.analysis.checks.registration import BREATH
from lungreg.analysis.ventilation.contrast import enhanced_phase
from lungreg.analysis.ventilation.map_checks import BALANCE
from lungreg.analysis.ventilation.pair import Matched
from lungreg.cli import run
from lungreg.errors import InputError
from lungreg.geometry.field import Field
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.images import read_volume, write_volume
from lungreg.io.transforms import write_field
from lungreg.phantom import breathing_thorax
from lungreg.settings.maps import AS_PUBLISHED


@pytest.fixture(scope="module")
def result(thorax):
    return lungreg.ventilation(thorax.exhale, thorax.inhale)


def in_lungs(result, volume=None):
    return (volume or result.ventilation).voxels[result.exhale_lungs.voxels > 0]


def agreement(result, thorax):
    both = (result.exhale_lungs.voxels > 0) & (thorax.exhale_lungs.voxels > 0)
    return spearmanr(result.ventilation.voxels[both], thorax.ventilation.voxels[both])[0]


def balance(result):
    return next(check for check in result.checks if check.name == BALANCE)


def with_contrast(scan, lungs, where):
    hu = scan.voxels
    blood = (hu > -300) & (lungs.voxels > 0)
    if where == "heart":
        points = scan.grid.points_mm()
        centre = points[lungs.voxels > 0].mean(axis=0) - (0, 25, 20)
        blood = (np.linalg.norm(points - centre, axis=-1) < 50) & (abs(hu - 30) < 60)
    return Volume(hu + np.int16(250) * blood, scan.grid)


def test_the_default_map_follows_the_truth_on_voxels_of_clinical_size():
    thorax = breathing_thorax((2.0, 2.2, 2.5), seed=1)
    result = lungreg.ventilation(thorax.exhale, thorax.inhale)
    assert result.passed
    assert (result.map_name, result.exhale_given, result.figures["contrast"]) == ("combined", 0, None)
    assert agreement(result, thorax) > 0.85
    assert result.figures["mean"] == pytest.approx(
        thorax.ventilation.voxels[thorax.exhale_lungs.voxels > 0].mean(), rel=0.1
    )
    for way in ("jacobian_sum_ml", "map_sum_ml"):
        assert result.figures[way] == pytest.approx(result.figures["volume_change_ml"], rel=0.1)


def test_the_command_gives_the_same_map_for_the_other_order_and_says_so(result, thorax_files, tmp_path, capsys):
    assert run(["ventilation", thorax_files.inhale, thorax_files.exhale, "-o", tmp_path, "--with", "jacobian"]) == 0
    assert f"Exhale: {thorax_files.exhale}" in capsys.readouterr().out
    promised = (
        "ventilation.nrrd reliability.nrrd exhale_lungs.nrrd inhale_to_exhale.h5 exhale_to_inhale.h5 summary.json"
    )
    assert {*promised.split(), "jacobian.nrrd"} <= {path.name for path in tmp_path.iterdir()}
    assert in_lungs(result, read_volume(tmp_path / "ventilation.nrrd")) == pytest.approx(in_lungs(result), abs=0.01)
    assert json.loads((tmp_path / "summary.json").read_text())["ventilation"]["exhale_given"] == 1


def test_the_saved_transform_takes_exhale_points_to_inhale_and_the_result_comes_back(result, thorax, tmp_path):
    result.save(tmp_path)
    transform = sitk.ReadTransform(tmp_path / "inhale_to_exhale.h5")
    moved = np.array([transform.TransformPoint(point) for point in thorax.exhale_landmarks])
    assert np.linalg.norm(moved - thorax.inhale_landmarks, axis=1).mean() < 1.5
    again = lungreg.load(tmp_path)
    assert type(again) is type(result)
    assert (again.figures, again.map_settings, again.checks) == (result.figures, result.map_settings, result.checks)
    for name in ("ventilation", "reliability", "exhale", "inhale", "exhale_lungs", "inhale_lungs"):
        assert np.array_equal(getattr(again, name).voxels, getattr(result, name).voxels)


def test_hyper_labels_after_the_motion_follow_the_truth_on_any_number_of_threads(result, thorax):
    one, two = (
        lungreg.ventilation(thorax.exhale, thorax.inhale, map="hyper-label", transform=result.motion, threads=threads)
        for threads in (1, 2)
    )
    assert agreement(one, thorax) > 0.8
    assert np.array_equal(one.ventilation.voxels, two.ventilation.voxels)


def test_the_paper_preset_passes_on_the_labels_of_its_search(thorax):
    coarse = {
        "voxel_mm": (4, 4, 4),
        "grid_mm": (24, 16, 12),
        "step_mm": (4, 2, 2),
        "radius": (4, 3, 2),
        "slice_ratio": 1,
    }
    joint = lungreg.ventilation(
        thorax.inhale, thorax.exhale, map="hyper-label", preset="paper", maps=["hyper_label"], **coarse
    )
    labels = resample(joint.maps["hyper_label"], thorax.grid)
    assert joint.map_settings == AS_PUBLISHED
    assert in_lungs(joint) == pytest.approx(in_lungs(joint, labels), abs=0.01)
    assert agreement(joint, thorax) > 0.2  # with every label at 0, or at any one value, there is no pattern
    assert joint.figures["map_sum_ml"] == pytest.approx(joint.figures["volume_change_ml"], rel=0.5)


def test_the_supervoxel_method_gives_a_map_too(thorax):
    assert (
        agreement(lungreg.ventilation(thorax.inhale, thorax.exhale, method="supervoxel", preset="fast"), thorax) > 0.8
    )


@pytest.mark.parametrize(("way", "name"), [("forward", "field.h5"), ("backward", "field.nii.gz"), ("backward", None)])
def test_another_tools_transform_is_taken_either_way_round(result, thorax, tmp_path, way, name):
    transform = getattr(result.motion, way)
    if name:
        write_field(transform, transform := tmp_path / name)
    again = lungreg.ventilation(thorax.inhale, thorax.exhale, transform=transform)
    assert np.abs(in_lungs(again) - in_lungs(result)).mean() < 0.005
    assert again.figures["transform"]
    assert "Searching the lungs" not in again.seconds


def test_a_b_spline_transform_is_taken(result, thorax, tmp_path):
    forward = result.motion.forward
    images = [sitk.GetImageFromArray(forward.vectors_mm[::2, ::2, ::2, axis].astype(float)) for axis in range(3)]
    for image in images:
        image.SetSpacing(2 * forward.grid.spacing_mm)
        image.SetOrigin(forward.grid.origin_mm)
        image.SetDirection(forward.grid.direction.ravel())
    sitk.WriteTransform(sitk.BSplineTransform(images), tmp_path / "spline.tfm")
    again = lungreg.ventilation(thorax.exhale, thorax.inhale, transform=tmp_path / "spline.tfm")
    assert np.abs(in_lungs(again) - in_lungs(result)).mean() < 0.01


@pytest.mark.parametrize(
    ("factor", "shift_mm"), [(0, 0), (1 / 4, 0), (1, 8)], ids=["identity", "in voxels", "misplaced"]
)
def test_a_transform_that_does_not_align_the_scans_is_refused(result, thorax, factor, shift_mm):
    field = result.motion.forward
    with pytest.raises(InputError, match="direction"):
        lungreg.ventilation(
            thorax.exhale, thorax.inhale, transform=Field(field.vectors_mm * factor + shift_mm, field.grid)
        )


@pytest.mark.parametrize(("phase", "where"), [("inhale", "heart"), ("exhale", "lung vessels")])
def test_contrast_in_one_scan_leaves_the_jacobian_map_only(result, thorax, phase, where):
    scans = {"exhale": thorax.exhale, "inhale": thorax.inhale}
    scans[phase] = with_contrast(scans[phase], getattr(thorax, f"{phase}_lungs"), where)
    again = lungreg.ventilation(*scans.values(), transform=result.motion)
    assert (again.map_name, again.figures["contrast"]) == ("jacobian", phase)
    assert "contrast agent" in again.figures["notes"][0]
    with pytest.raises(InputError, match=f"Only the {phase} scan has contrast"):
        lungreg.ventilation(*scans.values(), transform=result.motion, map="density")


def test_the_user_can_overrule_the_search_for_contrast(result, thorax):
    enhanced = with_contrast(thorax.inhale, thorax.inhale_lungs, "heart")
    denied = lungreg.ventilation(thorax.exhale, enhanced, transform=result.motion, contrast="none", map="density")
    named = lungreg.ventilation(thorax.exhale, thorax.inhale, transform=result.motion, contrast="exhale")
    assert [(each.map_name, each.figures["contrast"]) for each in (denied, named)] == [
        ("density", None),
        ("jacobian", "exhale"),
    ]


def test_dicom_decides_on_contrast_unless_the_heart_shows_otherwise(result, thorax):
    def found(inhale, agents):
        scans = [
            Scan(scan.voxels, scan.grid, dicom={"Modality": "CT", "ContrastBolusAgent": agent})
            for scan, agent in zip((thorax.exhale, inhale), agents, strict=True)
        ]
        return lungreg.ventilation(*scans, transform=result.motion).figures["contrast"]

    assert found(thorax.inhale, ("Iohexol", "")) == "exhale"
    assert found(with_contrast(thorax.inhale, thorax.inhale_lungs, "heart"), ("Iohexol", "")) == "inhale"


@pytest.mark.parametrize("change", ["noise", "sharp kernel", "offset"])
def test_noise_kernels_and_offsets_are_no_contrast(result, thorax, change):
    hu = thorax.exhale.voxels.astype(np.float32)
    hu += {
        "noise": np.random.default_rng(0).normal(0, 60, hu.shape),
        "sharp kernel": hu - ndimage.gaussian_filter(hu, (0, 0.6, 0.6)),
        "offset": 70,
    }[change]
    lungs = result.exhale_lungs, result.inhale_lungs
    assert enhanced_phase(Matched.of([Volume(hu, thorax.grid), thorax.inhale], lungs, result.motion.forward)) is None


def test_contrast_in_both_scans_is_no_obstacle(result, thorax):
    scans = [
        with_contrast(getattr(thorax, p), getattr(thorax, f"{p}_lungs"), "lung vessels") for p in ("exhale", "inhale")
    ]
    assert lungreg.ventilation(*scans, transform=result.motion).map_name == "combined"


def test_densities_that_blood_cannot_explain_are_not_read_by_default(result, thorax):
    hu = thorax.inhale.voxels
    brighter = Volume(hu + np.int16(50) * (thorax.inhale_lungs.voxels > 0), thorax.grid)
    again = lungreg.ventilation(thorax.exhale, brighter, transform=result.motion)
    assert again.map_name == "jacobian"
    assert "times as much" in again.figures["notes"][0]


def test_own_masks_replace_ours_and_follow_their_scans(result, thorax):
    masks = thorax.inhale_lungs, thorax.exhale_lungs
    again = lungreg.ventilation(thorax.inhale, thorax.exhale, masks=masks, transform=result.motion)
    assert np.array_equal(again.exhale_lungs.voxels, thorax.exhale_lungs.voxels)
    assert np.array_equal(again.ventilation.voxels != 0, thorax.exhale_lungs.voxels > 0)


def test_masks_that_disagree_with_the_motion_fail_a_check(result, thorax):
    generous = Volume(ndimage.binary_dilation(thorax.inhale_lungs.voxels), thorax.grid)
    masks = result.exhale_lungs, generous
    again = lungreg.ventilation(thorax.exhale, thorax.inhale, masks=masks, transform=result.motion)
    assert [balance(result).status, balance(again).status] == ["pass", "fail"]


@pytest.mark.parametrize("side", [0, 1])
def test_with_one_own_mask_the_balance_compares_like_masks(result, thorax, side, monkeypatch):
    lungs = thorax.exhale_lungs.voxels
    tight, generous = ndimage.binary_erosion(lungs), ndimage.binary_dilation(thorax.inhale_lungs.voxels)
    masks = [Volume(mask, thorax.grid) if n == side else None for n, mask in enumerate((tight, generous))]
    sound = balance(lungreg.ventilation(thorax.exhale, thorax.inhale, masks=masks, transform=result.motion))
    assert (sound.status, "automatic masks" in sound.message) == ("pass", True)
    monkeypatch.setattr(Matched, "expansion", 1.02)
    wrong = balance(lungreg.ventilation(thorax.exhale, thorax.inhale, masks=masks, transform=result.motion))
    assert wrong.status == "fail"


def test_an_offset_in_the_stored_values_is_removed_and_named(result, thorax):
    raw = [Volume(scan.voxels + np.int16(1024), scan.grid) for scan in (thorax.exhale, thorax.inhale)]
    again = lungreg.ventilation(*raw, transform=result.motion)
    assert in_lungs(again) == pytest.approx(in_lungs(result), abs=1e-4)
    assert "HU + 1024" in again.figures["notes"][0]


def test_an_inhale_scan_that_is_cut_off_is_still_inhale(thorax):
    first, last = np.flatnonzero(thorax.inhale_lungs.voxels.any(axis=(1, 2)))[[0, -1]]
    cut = thorax.inhale.cropped((slice((2 * first + last) // 3, None), slice(None), slice(None)))
    again = lungreg.ventilation(cut, thorax.exhale, preset="fast")
    assert np.count_nonzero(again.inhale_lungs.voxels) < np.count_nonzero(again.exhale_lungs.voxels)
    assert again.exhale_given == 1
    assert again.figures["jacobian_sum_ml"] == pytest.approx(again.figures["volume_change_ml"], rel=0.25)
    assert "outside the inhale scan" in again.figures["notes"][0]


def test_no_breath_is_refused_and_a_shallow_one_is_marked(thorax, thorax_files, tmp_path, capsys):
    assert run(["ventilation", thorax_files.exhale, thorax_files.exhale, "-o", tmp_path / "out"]) == 2
    assert "same scan" in capsys.readouterr().err
    with pytest.raises(InputError, match="no breath"):
        lungreg.ventilation(thorax.exhale, thorax.scan(1e-4), preset="fast")
    write_volume(thorax.scan(0.1), tmp_path / "shallow.nrrd")
    assert (
        run(["ventilation", thorax_files.exhale, tmp_path / "shallow.nrrd", "-o", tmp_path / "out", "--preset", "fast"])
        == 3
    )
    assert f"FAILED: {BREATH}" in capsys.readouterr().err
    assert not lungreg.load(tmp_path / "out").passed


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"map": "perfusion"}, "no ventilation map called"),
        ({"masks": "lungs.nrrd"}, "two masks"),
        ({"transform": "nowhere.h5"}, r"nowhere\.h5"),
        ({"transform": 3}, "must be a path"),
        ({"smoothing": 3}, "no setting called smoothing"),
    ],
)
def test_bad_requests_name_their_cause(thorax, options, cause):
    with pytest.raises(InputError, match=cause):
        lungreg.ventilation(thorax.exhale, thorax.inhale, **options)


def test_of_a_4dct_the_extremes_are_taken(result, thorax):
    again = lungreg.ventilation(
        [thorax.scan(0.25), thorax.inhale, thorax.scan(0.75), thorax.exhale], transform=result.motion
    )
    assert [again.cycle["phases"].index(again.cycle[role]) for role in ("exhale", "inhale")] == [3, 1]
    assert np.array_equal(again.ventilation.voxels, result.ventilation.voxels)


def test_a_real_4dct_folder_gives_a_map(data, tmp_path, capsys):
    with tarfile.open(data / "4dct_dicom.tar.xz") as archive:
        archive.extractall(tmp_path / "dicom", filter="data")
    assert run(["ventilation", tmp_path / "dicom", "-o", tmp_path / "out", "--preset", "fast"]) == 0
    assert "Exhale: phase" in capsys.readouterr().out
    saved = lungreg.load(tmp_path / "out")
    volumes_ml = saved.cycle["lung_volumes_ml"]
    assert len(volumes_ml) == saved.figures["phases_used"] == 10
    assert (saved.map_name, saved.figures["contrast"]) == ("combined", None)
    assert saved.figures["map_sum_ml"] == pytest.approx(max(volumes_ml) - min(volumes_ml), rel=0.25)
