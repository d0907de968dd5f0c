"""Each check passes on the phantom's true motion, and fails on the fault that it is there for."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import lungreg
from lungreg.analysis.checks import registration as names
from lungreg.analysis.checks.coverage import COVERAGE, MASKS
from lungreg.analysis.checks.lungs import Lungs
from lungreg.analysis.checks.orientation import check_orientation
from lungreg.analysis.checks.registration import check_breath, check_registration
from lungreg.analysis.checks.verdict import Check, worst_of
from lungreg.features.lung_masks import lung_masks, sided
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.field_algebra import invert
from lungreg.geometry.grid import Grid
from lungreg.geometry.volume import Volume
from lungreg.io.scans import load_scan
from lungreg.phantom import breathing_thorax
from lungreg.phantom.breathing import Breath
from Testing.Benchmarks.spoiling import point_in_lung, scattered, spoiled, with_slab


@pytest.fixture(scope="module")
def sound(thorax):
    """The cavity's motion, continued smoothly through the chest wall so that nothing folds."""
    grid = thorax.grid.respaced(6)
    points = grid.points_mm().reshape(-1, 3)
    inner = np.clip(points, (-125, -85, -999), (125, 85, 999))
    vectors = Breath.at(thorax.anatomy, thorax.breath_mm, 0.5).to_exhale(inner.T).T - inner
    forward = Field(vectors.reshape(*grid.shape, 3), grid)
    return SimpleNamespace(
        fixed=load_scan(thorax.inhale, "the fixed scan"),
        moving=load_scan(thorax.exhale, "the moving scan"),
        motion=Motion(forward, invert(forward, grid)),
        fixed_lungs=thorax.inhale_lungs,
        moving_lungs=thorax.exhale_lungs,
    )


def checked(sound, **changes):
    return {check.name: check for check in check_registration(**vars(sound) | changes)}


def failed(sound, **changes):
    return {name: check.message for name, check in checked(sound, **changes).items() if check.status == "fail"}


def test_the_true_motion_passes_every_check(sound):
    checks = checked(sound)
    assert {check.status for check in checks.values()} == {"pass"}
    assert tuple(checks)[:4] == names.TG132


def test_an_unregistered_pair_fails(sound):
    still = sound.motion.forward.scaled(0)
    assert names.MATCH in failed(sound, motion=Motion(still, still))


@pytest.mark.parametrize(("height", "error_mm", "place"), [(0.3, (0, 0, 10), "lower"), (0.75, (0, 10, 0), "upper")])
def test_only_the_vessels_show_a_spoiled_lobe_and_says_where(sound, height, error_mm, place):
    faults = failed(sound, motion=spoiled(sound.motion, point_in_lung(sound.fixed_lungs, height), error_mm))
    assert set(faults) - {names.RESIDUAL} == {names.MATCH}
    assert f"{place} left" in faults[names.MATCH]


def test_a_fold_and_a_wrong_inverse_fail(sound):
    vectors = sound.motion.forward.vectors_mm.copy()
    vectors[2, 2, 2, 0] += 20
    folded = Motion(Field(vectors, sound.motion.forward.grid), sound.motion.backward)
    assert list(failed(sound, motion=folded)) == [names.FOLDS]
    assert list(failed(sound, motion=Motion(sound.motion.forward, sound.motion.backward.scaled(0.6)))) == [
        names.INVERSE
    ]


def test_lungs_that_do_not_meet_fail_by_their_outlines(sound):
    aside = Volume(sound.moving_lungs.voxels, sound.moving_lungs.grid.shifted((15, 0, 0)))
    assert {names.DICE, names.SURFACE} <= set(failed(sound, moving_lungs=aside))


def test_two_patients_fail_after_registration(thorax):
    result = lungreg.register(thorax.inhale, breathing_thorax(4, seed=5).exhale, preset="fast")
    assert "two patients" in next(c.message for c in result.checks if c.name == names.PATIENT and c.status == "fail")


@pytest.mark.parametrize(
    ("other", "status"),
    [
        ({"PatientID": "8", "PatientName": "Roe^Al", "PatientBirthDate": "19500101"}, "fail"),
        ({"PatientID": "8", "PatientName": "DOE^JO^^", "PatientBirthDate": "19500101"}, "pass"),
        ({"PatientID": "7", "PatientName": "Doe-Roe^Jo"}, "pass"),
        ({"PatientID": "", "PatientName": ""}, "pass"),
    ],
)
def test_dicom_identities_are_compared_but_not_shown(sound, other, status):
    own = {"PatientID": "7", "PatientName": "Doe^Jo", "PatientBirthDate": "19500101"}
    check = checked(sound, fixed=replace(sound.fixed, dicom=own), moving=replace(sound.moving, dicom=other))[
        names.PATIENT
    ]
    assert check.status == status
    assert "oe^" not in check.message


@pytest.mark.parametrize("slices_first", [True, False])
def test_a_displaced_slab_is_found_in_its_scan_and_at_its_level(sound, slices_first):
    centre_mm = point_in_lung(sound.moving_lungs, 0.4)
    scan = replace(sound.moving, voxels=with_slab(sound.moving, centre_mm, 12).voxels)
    if not slices_first:
        grid = Grid.from_matrix(scan.grid.shape[::-1], scan.grid.index_to_mm[:, [2, 1, 0, 3]])
        scan = replace(scan, voxels=np.ascontiguousarray(scan.voxels.T), grid=grid)
    message = failed(sound, moving=scan)[names.SORTING]
    assert "the moving scan" in message
    assert abs(int(message.split("S = ")[1].split()[0]) - centre_mm[2]) < 15


def test_noise_in_an_emptied_lung_is_no_mismatch_and_confirms_nothing(sound):
    random = np.random.default_rng(0)

    def diseased(scan, lungs):
        hu = np.where(lungs.voxels == 1, (scan.voxels + 1000) * 0.2 - 1000, scan.voxels)
        return replace(scan, voxels=random.normal(hu, 35).astype(np.int16))

    scans = {"fixed": diseased(sound.fixed, sound.fixed_lungs), "moving": diseased(sound.moving, sound.moving_lungs)}
    faults = failed(sound, **scans)
    assert list(faults) == [names.RESIDUAL]
    assert "elsewhere in 0%" in faults[names.RESIDUAL]


def test_what_one_scan_does_not_cover_is_named_and_not_judged(sound):
    part = sound.moving.cropped(np.s_[int(sound.moving.grid.to_index((0, 0, -10))[2]) :, :, :])
    checks = checked(sound, moving=replace(sound.moving, voxels=part.voxels, grid=part.grid))
    assert {check.status for check in checks.values()} == {"pass"}
    assert "of the lungs in the fixed scan, at the" in checks[COVERAGE].note
    away = replace(sound.moving, grid=sound.moving.grid.shifted((0, 0, 500)))
    assert COVERAGE in failed(sound, moving=away, moving_lungs=Volume(sound.moving_lungs.voxels, away.grid))


def test_a_collapsed_and_a_missing_lung_are_named(sound):
    right = sound.moving_lungs.voxels == 1
    moving = replace(sound.moving, voxels=np.where(right, np.int16(30), sound.moving.voxels))
    left = Volume(sound.moving_lungs.voxels * ~right, sound.moving.grid)
    message = checked(sound, moving=moving, moving_lungs=left)[COVERAGE].message
    assert "of the lungs in the fixed scan, at the right, holds no air in the moving scan" in message
    assert "Only the left lung is outlined in the moving scan." in message


def test_a_whole_pair_has_nothing_to_note(sound):
    assert [check.note for check in checked(sound).values() if check.note] == []


@pytest.mark.parametrize("size", [1, 0.07])
def test_a_quarter_of_the_lung_10_mm_off_fails_however_it_is_scattered(sound, size):
    def scaled(error_mm):
        motion = scattered(sound.motion, sound.fixed_lungs, error_mm)
        fields = (
            Field(size * field.vectors_mm, field.grid.scaled(size)) for field in (motion.forward, motion.backward)
        )
        parts = {name: part for name, part in vars(sound).items() if name != "motion"}
        return {name: replace(part, grid=part.grid.scaled(size)) for name, part in parts.items()} | {
            "motion": Motion(*fields)
        }

    assert {check.status for check in checked(sound, **scaled(np.zeros(3))).values()} == {"pass"}
    assert "fit better somewhere else" in failed(sound, **scaled(np.array([0, 10, 0])))[names.RESIDUAL]


@pytest.mark.parametrize("role", ["fixed", "moving"])
def test_a_lung_that_both_scans_show_and_one_mask_lacks_fails(sound, role):
    mask = getattr(sound, f"{role}_lungs")
    message = failed(sound, **{f"{role}_lungs": Volume(mask.voxels * (mask.voxels == 1), mask.grid)})[MASKS]
    assert f"at the left, is missing from the mask of the {role} scan" in message


def test_masks_that_agree_with_each_other_and_not_with_the_scans_fail(sound):
    shifted = {
        name: Volume(mask.voxels, mask.grid.shifted((0, 18, 0)))
        for name, mask in vars(sound).items()
        if "lungs" in name
    }
    assert "lost its position" in failed(sound, **shifted)[MASKS]


def test_lung_beyond_a_round_field_of_view_is_named_and_not_judged(sound):
    left, back, _ = np.moveaxis(sound.moving.grid.points_mm(), -1, 0)
    shown = np.hypot(left + 50, back) < 125
    moving = replace(sound.moving, voxels=np.where(shown, sound.moving.voxels, np.int16(-1000)))
    checks = checked(sound, moving=moving, moving_lungs=Volume(sound.moving_lungs.voxels * shown, moving.grid))
    assert {check.status for check in checks.values()} == {"pass"}
    lungs_mm = sound.moving.grid.points_mm(sound.moving_lungs.voxels)
    share = np.mean(np.hypot(lungs_mm[:, 0] + 50, lungs_mm[:, 1]) >= 125)
    assert int(checks[COVERAGE].note.split("%")[0]) == pytest.approx(100 * share, abs=4)
    assert "left" in checks[COVERAGE].note


def test_a_new_tumour_is_named_and_is_no_mismatch(sound):
    tumour = np.linalg.norm(sound.moving.grid.points_mm() - point_in_lung(sound.moving_lungs, 0.5), axis=-1) < 28
    checks = checked(sound, moving=replace(sound.moving, voxels=np.where(tumour, np.int16(30), sound.moving.voxels)))
    assert checks[names.MATCH].status == "pass"
    assert "holds no air in the moving scan" in checks[COVERAGE].note


@pytest.mark.parametrize("stored", [lambda hu: hu, lambda hu: (hu + 1000) / 2000], ids=["HU", "rescaled"])
def test_scans_that_show_only_the_lungs_are_one_patient(sound, stored):
    scans = {
        role: load_scan(Volume(stored(np.where(lungs.voxels, scan.voxels, -1000)), scan.grid), need_hu=False)
        for role, scan, lungs in (
            ("fixed", sound.fixed, sound.fixed_lungs),
            ("moving", sound.moving, sound.moving_lungs),
        )
    }
    checks = checked(sound, **scans)
    assert {check.status for check in checks.values()} == {"pass"}
    assert checks[COVERAGE].note == ""


def reversed_as(scan, lungs, signs):
    grid = scan.grid.transformed(np.diag([*signs, 1.0]))
    return Lungs.of(Volume(scan.voxels, grid), sided(Volume(lungs.voxels, grid)))


def assert_each_reversal_is_named(scan, lungs):
    for signs in itertools.product((1, -1), repeat=3):
        check = check_orientation([reversed_as(scan, lungs, signs)])
        assert check.status == ("fail" if -1 in signs else "pass")
        named = [words in check.message for words in ("lie on the right", "spine is in front", "upside down")]
        assert named == [sign < 0 for sign in signs]


def test_a_reversed_header_is_told_from_the_anatomy(sound):
    assert_each_reversal_is_named(sound.moving, sound.moving_lungs)


@pytest.mark.parametrize("case", ["01", "10"])
def test_a_reversed_header_is_told_from_real_anatomy(data, case):
    scan = load_scan(data / f"dirlab{case}_2mm/exhale.nrrd")
    assert_each_reversal_is_named(scan, lung_masks(scan))


def test_a_shallow_breath_fails():
    assert check_breath(3000, 3050).status == "fail"
    assert check_breath(3000, 3200).status == "pass"


def test_the_worst_verdict_is_the_clearest_failure_or_the_narrowest_pass():
    unknown, wide, narrow = Check("", "not assessed", ""), Check("", "pass", "", 9, 5), Check("", "pass", "", 6, 5)
    slight, gross = Check("", "fail", "", 4, 5), Check("", "fail", "", 1, 5)
    assert worst_of([unknown, wide, narrow]) is narrow
    assert worst_of([narrow, gross, slight]) is gross
