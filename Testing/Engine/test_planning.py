"""From a ventilation result of the phantom to dose figures, DICOM and the report."""

import csv
import re
from dataclasses import replace
from html import escape
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from scipy.stats import spearmanr

import lungreg
from lungreg.analysis.checks.verdict import Check
from lungreg.cli import run
from lungreg.errors import FailedChecksError, InputError, OutputError
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.grid import Grid
from lungreg.geometry.resample import sample
from lungreg.geometry.volume import Volume
from lungreg.io.images import read_volume
from lungreg.io.segmentations import write_segments
from lungreg.io.volumes import load_volume
from lungreg.jobs.register.run import checked_result
from lungreg.phantom import breathing_thorax
from lungreg.progress import Progress
from lungreg.results.planning import PLAN_FILES
from Testing.Engine.input_dicom import ct_slices, save
from Testing.Engine.planning_dicom import ball_contours, dice, dicom_errors, load_segments, save_dose, save_structures

MIDWAY = 0.25
PATIENT = {"PatientName": "<script>Müller^Zoë", "PatientID": "ID-90210"}


def ramp(points_mm):
    return np.clip(22 + points_mm @ (0.1, 0, 0.12), 0, None)


@pytest.fixture(scope="module")
def case(thorax, tmp_path_factory):
    """Three DICOM series in a folder named after the patient. The planning CT is midway through the breath."""
    home = tmp_path_factory.mktemp("Müller_Zoë")
    for name, scan in (("exhale", thorax.exhale), ("inhale", thorax.inhale), ("plan", thorax.scan(MIDWAY))):
        save(ct_slices(scan, **PATIENT), home / name)
    result = lungreg.ventilation(home / "inhale", home / "exhale", preset="fast")
    assert result.passed
    tumour = ball_contours(thorax.grid, thorax.tumour_centre_mm(MIDWAY), 25)
    return SimpleNamespace(
        home=home,
        result=result,
        folder=result.save(home / "result"),
        ct=home / "plan",
        dose_grid=(dose_grid := Grid.around(thorax.grid.corners_mm(), (6, 7, 8))),
        dose=save_dose(home / "RD", dose_grid, ramp),
        structures=save_structures(home / "RS", {"PTV": tumour, "GTV 1": tumour, "unused": []}),
    )


@pytest.fixture(scope="module")
def plan(case):
    return lungreg.functional_lung(case.folder, planning_ct=case.ct, dose=case.dose, structures=case.structures).plan


def text_of(page):
    return re.sub(r'"data:[^"]*"', '""', page.read_text("utf-8"))


def test_the_map_follows_the_tissue_to_the_planning_ct(thorax, case, plan):
    exhale_mm = thorax.grid.points_mm(thorax.exhale_lungs.voxels > 0)[::7]
    there = sample(case.result.ventilation, exhale_mm, order="nearest")
    carried = sample(plan.map, thorax.move(exhale_mm, 0, MIDWAY), order="nearest")
    unmoved = sample(plan.map, exhale_mm, order="nearest")
    both = (there != 0) & (carried != 0) & (unmoved != 0)
    assert plan.passed
    assert spearmanr(there[both], carried[both]).statistic > 0.98
    assert np.abs(carried - there)[both].mean() < 0.75 * np.abs(unmoved - there)[both].mean()
    assert np.count_nonzero(plan.map.voxels[plan.lungs.voxels > 0] == 0) < 0.002 * np.count_nonzero(plan.lungs.voxels)


def test_dose_figures_are_for_the_lungs_minus_the_tumour(thorax, plan):
    points_mm = thorax.grid.points_mm()
    lungs = (thorax.lungs(MIDWAY).voxels > 0) & (
        np.linalg.norm(points_mm - thorax.tumour_centre_mm(MIDWAY), axis=-1) > 25
    )
    assert dice(plan.lungs.voxels, lungs) > 0.96
    assert sample(plan.lungs, thorax.tumour_centre_mm(MIDWAY) + 18 * np.eye(3), order="nearest").max() == 0
    inside = plan.lungs.voxels > 0
    dose_gy, function = ramp(points_mm[inside]), np.maximum(plan.map.voxels[inside], 0)
    assert plan.dose_figures["Ordinary"]["mean_dose_gy"] == pytest.approx(dose_gy.mean(), rel=0.005)
    assert plan.dose_figures["Weighted"]["v20_percent"] == pytest.approx(
        100 * np.average(dose_gy >= 20, weights=function), rel=0.005
    )
    assert "minus GTV 1" in plan.dose_figures.note


def test_an_absolute_map_keeps_its_sum_on_other_voxels(thorax, case):
    result = replace(case.result, measured=replace(case.result.measured, map="absolute"))
    finer = breathing_thorax((4.4, 3.1, 3.3)).scan(MIDWAY)
    total = result.ventilation.voxels.sum(dtype=float)
    assert lungreg.functional_lung(result, planning_ct=finer).plan.map.voxels.sum(dtype=float) == pytest.approx(
        total, rel=1e-3
    )
    assert lungreg.apply(result, result.ventilation, to="inhale").voxels.sum(dtype=float) == pytest.approx(
        total, rel=1e-3
    )


def test_contours_in_memory_are_chosen_by_their_usual_names(thorax, case):
    sides = thorax.exhale_lungs.voxels
    masks = {"Lung_R": sides == 1, "left lung": sides == 2, "Lungs-GTV": sides == 1, "iGTV": thorax.tumour(0).voxels}
    structures = {name: Volume(mask, thorax.grid) for name, mask in masks.items()}
    dose = Volume(ramp(case.dose_grid.points_mm()), case.dose_grid)

    def plan(**options):
        return lungreg.functional_lung(case.result, planning_ct=thorax.exhale, dose=dose, **options).plan

    assert np.array_equal(plan(structures=structures).lungs.voxels, (sides > 0) & (masks["iGTV"] == 0))
    assert np.array_equal(plan(structures=structures, lungs="lung_r", tumour="none").lungs.voxels, sides == 1)
    assert not plan(structures=structures | {"Lungs": structures["Lung_R"]}).passed
    with pytest.raises(InputError, match=r"2 structures that could be the GTV.*Lung_R, left lung"):
        plan(structures=structures | {"GTVn": structures["iGTV"]})
    with pytest.raises(InputError, match="no structure called 'CTV'"):
        plan(structures=structures, tumour="CTV")


@pytest.mark.parametrize(
    ("tags", "slices", "cause"),
    [
        ({"FrameOfReferenceUID": "1.2.5"}, None, "another frame of reference"),
        ({"DoseUnits": "RELATIVE"}, None, "relative dose"),
        ({}, 25, "covers only"),
    ],
)
def test_a_dose_that_does_not_fit_is_refused_by_name(case, tmp_path, capsys, tags, slices, cause):
    dose = save_dose(tmp_path / "RD", case.dose_grid.cropped(np.s_[:slices, :, :]), ramp, **tags)
    options = "--planning-ct", case.home / "exhale", "--dose", dose, "-o", tmp_path / "report.html"
    assert run(["report", case.folder, *options]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "report.html").exists()


def test_contours_from_another_scan_are_refused(thorax, case, tmp_path):
    other = save_structures(tmp_path / "RS", {"GTV": ball_contours(thorax.grid, np.zeros(3), 20)}, "1.2.5")
    with pytest.raises(InputError, match="another frame of reference"):
        lungreg.functional_lung(case.result, planning_ct=case.ct, structures=other)
    with pytest.raises(InputError, match="no contour of 'unused'"):
        lungreg.functional_lung(case.result, planning_ct=case.ct, structures=case.structures, tumour="unused")


def test_lobes_give_the_same_table_from_either_scan(thorax, case):
    points_mm, level_mm = thorax.grid.points_mm(), np.median(thorax.exhale_landmarks[:, 2])
    at_exhale = thorax.move(points_mm.reshape(-1, 3), 0.5, 0).reshape(points_mm.shape)
    volumes_ml = []
    for lungs, places_mm in ((thorax.exhale_lungs, points_mm), (thorax.inhale_lungs, at_exhale)):
        lobes = Volume(lungs.voxels * np.where(places_mm[..., 2] > level_mm, 1, 10), thorax.grid)
        table = lungreg.functional_lung(case.result, lobes=lobes).regions
        volumes_ml.append([table[f"Label {label}"]["volume_ml"] for label in (1, 2, 10, 20)])
    assert volumes_ml[1] == pytest.approx(volumes_ml[0], rel=0.04)


def test_export_refers_to_the_planning_ct_and_is_valid(case, plan, tmp_path):
    assert run(["export", case.folder, "--planning-ct", case.ct, "--structures", case.structures, "-o", tmp_path]) == 0
    for name, mask in load_segments(tmp_path / "functional_lung.dcm", "it", plan.ct.grid).items():
        assert np.array_equal(mask.voxels, plan.segments[name].voxels)
    assert load_volume(tmp_path / "ventilation", "it").voxels == pytest.approx(plan.map.voxels, abs=1e-4)
    for name in ("functional_lung.dcm", "registration.dcm", "ventilation/0040.dcm"):
        written = pydicom.dcmread(tmp_path / name)
        for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
            assert written[keyword].value == plan.ct.dicom[keyword]
        assert dicom_errors(tmp_path / name) == set()
    motion = pydicom.dcmread(tmp_path / "registration.dcm").DeformableRegistrationSequence[0]
    assert (
        motion.ReferencedImageSequence[0].ReferencedSOPInstanceUID
        == case.result.inhale.dicom_slices[0].sop_instance_uid
    )
    assert (
        motion.DeformableRegistrationGridSequence[0].VectorGridData == case.result.motion.forward.vectors_mm.tobytes()
    )


def test_a_spoiled_field_does_not_reach_a_plan_unless_overridden(thorax, case, tmp_path, capsys):
    good = case.result
    grid, lower_mm = good.motion.forward.grid, thorax.exhale_landmarks[thorax.exhale_landmarks[:, 2].argsort()[20]]
    bump = np.exp(-((np.linalg.norm(grid.points_mm() - lower_mm, axis=-1) / 60) ** 4))
    motion = Motion(Field(good.motion.forward.vectors_mm + bump[..., None] * (0, 0, 10), grid), good.motion.backward)
    checks = checked_result(
        (good.fixed, good.moving), (good.fixed_lungs, good.moving_lungs), motion, good.settings, Progress()
    ).checks
    spoiled = replace(good, motion=motion, checks=checks).save(tmp_path / "spoiled")
    command = ["export", spoiled, "--planning-ct", case.home / "exhale", "-o", tmp_path / "dicom"]
    assert run(command) == 3
    assert "Regional image match" in capsys.readouterr().err
    assert not (tmp_path / "dicom").exists()
    assert run([*command, "--ignore-checks"]) == 3
    assert all(
        "FAILED CHECKS" in pydicom.dcmread(file).SeriesDescription for file in (tmp_path / "dicom").rglob("*.dcm")
    )
    assert (tmp_path / "dicom" / "functional_lung.dcm").exists()


def test_another_patients_planning_ct_is_refused(case, tmp_path):
    save(ct_slices(breathing_thorax(4.0, seed=5).exhale, **PATIENT), tmp_path / "other")
    with pytest.raises(FailedChecksError, match="One patient"):
        lungreg.export(case.folder, tmp_path / "dicom", planning_ct=tmp_path / "other")
    with pytest.raises(InputError, match="must be a DICOM series"):
        lungreg.export(case.folder, tmp_path / "dicom", planning_ct=case.folder / "exhale.nrrd")


def test_the_report_holds_everything_and_names_nobody(thorax, thorax_files, case, plan, tmp_path):
    folder, lobes = case.result.save(tmp_path / "result"), tmp_path / "lobes.seg.nrrd"
    names = "<script>alert(1)</script>", "=1+1"
    write_segments(
        {name: Volume(thorax.exhale_lungs.voxels == n, thorax.grid) for n, name in enumerate(names, 1)}, lobes
    )
    points = "--points", thorax_files.inhale_landmarks, thorax_files.exhale_landmarks
    planned = "--planning-ct", case.ct, "--dose", case.dose, "--structures", case.structures
    assert run(["report", folder, *points, "--lobes", lobes, *planned]) == 0

    page = text_of(folder / "report.html")
    headings = "TG-132", "Before registration", "Displacement", "Jacobian", "Uncertainty", "Regional ventilation"
    headings += "Three-way volume check", "Dose-function histogram", "Cumulative landmark error", "Settings"
    places = [re.search(f"<(h2|h3|caption)>[^<]*{heading}", page).start() for heading in headings]
    assert places == sorted(places)
    assert f"{plan.dose_figures['Weighted']['mean_dose_gy']:.2f}" in page
    assert re.search(r'Landmark error</th><td class="pass"', page)
    assert escape(names[0]) in page
    for secret in ("<script", "Müller", "90210", "://", ".nrrd", tmp_path.name, plan.ct.dicom["StudyInstanceUID"]):
        assert secret not in page

    with (folder / "regions.csv").open(encoding="utf-8-sig") as file:
        rows = {row["region"]: row for row in csv.DictReader(file)}
    assert float(rows["'=1+1"]["volume_ml"]) == pytest.approx(float(rows["Left lung"]["volume_ml"]), rel=0.05)
    functional = load_segments(folder / "functional_lung.seg.nrrd", "it", thorax.grid)["Lung_Func_P25"]
    assert np.array_equal(functional.voxels, read_volume(folder / "percentiles.nrrd").voxels > 25)
    case.result.save(folder, overwrite=True)
    assert not (folder / "dose.csv").exists()


def test_a_later_report_leaves_no_figures_of_an_earlier_plan(case, tmp_path):
    folder = case.result.save(tmp_path / "result")
    lungreg.report(folder)
    without_plan = set(folder.iterdir())
    lungreg.report(folder, planning_ct=case.home / "exhale", dose=case.dose)
    assert {file.name for file in set(folder.iterdir()) - without_plan} == set(PLAN_FILES)
    lungreg.report(folder)
    assert set(folder.iterdir()) == without_plan


def test_saved_tables_spare_the_users_files_of_the_same_names(case, tmp_path):
    functional = lungreg.functional_lung(case.result)
    for name in ("regions.csv", "dose.csv"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(OutputError, match=r"regions\.csv is in the way"):
        functional.save(tmp_path)
    (tmp_path / "regions.csv").unlink()
    assert functional.save(tmp_path) == functional.save(tmp_path)
    assert (tmp_path / "dose.csv").read_text() == "mine"


def test_an_export_never_replaces_its_own_result(case, tmp_path):
    folder = case.result.save(tmp_path / "result")
    with pytest.raises(OutputError, match="the result itself"):
        lungreg.export(folder, folder, planning_ct=case.ct, overwrite=True)
    assert lungreg.load(folder).passed


def test_the_patient_is_named_on_request(case, tmp_path):
    page = text_of(lungreg.report(case.folder, tmp_path / "page.html", name_patient=True).path)
    assert "&lt;script&gt;Müller, Zoë · ID ID-90210" in page


def test_a_plain_registration_reports_its_failures(thorax, case, tmp_path):
    good = case.result
    parts = (good.fixed, good.moving), (good.fixed_lungs, good.moving_lungs)
    result = checked_result(*parts, good.motion, good.settings, Progress())
    result.checks.append(Check("Depth of breath", "fail", "Too shallow."))
    written = lungreg.report(result, tmp_path / "page.html", points=(thorax.inhale_landmarks, thorax.exhale_landmarks))
    assert not written.passed
    assert "Failed: Landmark error, Depth of breath." in text_of(written.path)
    assert "in the order of the scans?" in text_of(written.path)
    with pytest.raises(InputError, match="need a map"):
        lungreg.report(result, tmp_path / "page.html", planning_ct=case.ct)


def test_a_map_of_part_of_the_lungs_fails_and_leaves_the_rest_unranked(thorax, case):
    right = case.result.exhale_lungs.voxels == 1
    result = replace(case.result, fixed_lungs=Volume(right.view(np.uint8), case.result.exhale.grid))
    plan = lungreg.functional_lung(result, planning_ct=thorax.exhale).plan
    assert [check.name for check in plan.checks if check.status == "fail"] == ["Map covers the lungs"]
    assert dice(plan.percentiles.voxels, right) > 0.99
