"""From a ventilation result of the phantom to dose figures, DICOM and the report."""

import csv
import re
import shutil
from dataclasses import replace
from html import escape
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from scipy.ndimage import binary_erosion
from scipy.stats import spearmanr

import lungreg
from lungreg.analysis.checks.verdict import Check
from lungreg.cli import run
from lungreg.errors import FailedChecksError, InputError, OutputError
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.grid import Grid
from lungreg.geometry.resample import sample
from lungreg.geometry.volume import Volume
from lungreg.io.images import read_volume, write_volume
from lungreg.io.segmentations import write_segments
from lungreg.io.volumes import load_volume
from lungreg.jobs.register.run import checked_result
from lungreg.phantom import breathing_thorax
from lungreg.progress import Progress
from lungreg.results.planning import PLAN_FILES
from Testing.Engine.input_dicom import ct_slices, save
from Testing.Engine.planning_dicom import (
    ball_contours,
    dice,
    dicom_errors,
    load_segments,
    plastimatch_masks,
    save_dose,
    save_structures,
)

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
        dose=save_dose(home / "RD", dose_grid, ramp, **PATIENT),
        structures=save_structures(home / "RS", {"PTV": tumour, "GTV 1": tumour, "unused": []}, **PATIENT),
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
        ({"PatientID": "7", "PatientName": "Roe^Jo"}, None, "two patients"),
        ({}, 25, "covers only"),
    ],
)
def test_a_dose_that_does_not_fit_is_refused_by_name(case, tmp_path, capsys, tags, slices, cause):
    dose = save_dose(tmp_path / "RD", case.dose_grid.cropped(np.s_[:slices, :, :]), ramp, **PATIENT | tags)
    options = "--planning-ct", case.home / "exhale", "--dose", dose, "-o", tmp_path / "report.html"
    assert run(["report", case.folder, *options]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "report.html").exists()


def test_contours_from_another_scan_are_refused(thorax, case, tmp_path):
    other = save_structures(tmp_path / "RS", {"GTV": ball_contours(thorax.grid, np.zeros(3), 20)}, "1.2.5", **PATIENT)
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
        volumes_ml.append(table.column("volume_ml")[-4:])
        assert len(table.rows) == len(lungreg.functional_lung(case.result).regions.rows) + 4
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
    headings = "TG-132", "Dose-function histogram", "Before registration", "Displacement", "Jacobian", "Uncertainty"
    headings += "Reliability", "Regional ventilation", "Three-way volume check", "Cumulative landmark error", "Settings"
    places = [re.search(f"<(h2|h3|caption)>[^<]*{heading}", page).start() for heading in headings]
    assert places == sorted(places)
    front = page[page.index('class="front"') : page.index("</section>")]
    assert f"{plan.dose_figures['Weighted']['mean_dose_gy']:.2f}" in front
    uids = [pydicom.dcmread(file).SOPInstanceUID for file in (case.dose, case.structures)]
    uids += [scan.dicom["SeriesInstanceUID"] for scan in (case.result.exhale, case.result.inhale, plan.ct)]
    for words in (*uids, "No check failed", "inhale to exhale", "≥ 0.85", "GTV 1", "20 Gy", "fV20", "Signature"):
        assert words in front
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
    assert lungreg.functional_lung(folder).plan is None


def test_a_later_report_keeps_the_plan_until_a_fresh_start_is_asked_for(case, tmp_path):
    folder = case.result.save(tmp_path / "result")
    lungreg.report(folder, planning_ct=case.home / "exhale", dose=case.dose, segments="thirds", levels=[12.5])
    with_plan, figures = set(folder.iterdir()), (folder / "dose.csv").read_text()
    assert "v12.5_percent" in figures
    assert "Lung_Func_High" in text_of(lungreg.report(folder).path)
    assert (folder / "dose.csv").read_text() == figures
    assert "Lung_Func_P25" in text_of(lungreg.report(folder, fresh=True).path)
    assert {file.name for file in with_plan - set(folder.iterdir())} == set(PLAN_FILES)


def test_the_export_is_what_the_report_showed_and_vouched_for(thorax, case, tmp_path):
    folder, tumour = (
        case.result.save(tmp_path / "result"),
        ball_contours(thorax.grid, thorax.tumour_centre_mm(MIDWAY), 20),
    )
    structures = save_structures(tmp_path / "RS", {"GTV": tumour}, **PATIENT)
    report = lungreg.report(folder, planning_ct=case.ct, dose=case.dose, structures=structures, segments="thirds")
    plan, page = report.functional.plan, text_of(report.path)
    assert str(case.home).encode() not in (folder / "report.json").read_bytes()
    (tmp_path / "RS").unlink()
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert run(["export", copy, "-o", tmp_path / "dicom"]) == 0
    for name in ("functional_lung.dcm", "registration.dcm", "ventilation/0001.dcm"):
        assert pydicom.dcmread(tmp_path / "dicom" / name).SeriesInstanceUID in page

    masks = plastimatch_masks(tmp_path / "dicom" / "functional_lung.dcm", case.ct, tmp_path / "masks")
    assert set(masks) >= {"Lung_Func_High", "Lung_Func_Mid", "Lung_Func_Low"}
    dose_gy = ramp(plan.ct.grid.points_mm())
    for name in ("Lung_Func_High", "Lung_Func_Low"):
        row, inside = plan.dose_figures[f"Structure-based: {name}"], dose_gy[masks[name]]
        assert [inside.mean(), 100 * np.mean(inside >= 20)] == pytest.approx(
            [row["mean_dose_gy"], row["v20_percent"]], 0.01
        )
    with pytest.raises(InputError, match="a structure set, which has since been moved"):
        lungreg.export(folder, tmp_path / "other", segments="percentile")


def test_an_export_that_is_told_otherwise_says_so_and_has_other_uids(case, tmp_path):
    folder, ct = case.result.save(tmp_path / "result"), case.home / "exhale"
    report = lungreg.report(folder, tmp_path / "page.html", planning_ct=ct, structures=case.structures, threshold=40)
    assert lungreg.export(folder, tmp_path / "same").uids == report.uids
    other = lungreg.export(folder, tmp_path / "other", segments="maximum")
    assert other.uids["functional_lung.dcm"] != report.uids["functional_lung.dcm"]
    assert re.search(r"minus GTV 1.*above 30% of the map's maximum.*differs from the report", " ".join(other.notes))


def test_a_folder_of_the_first_release_keeps_its_rule_and_its_dose_figures(case, tmp_path):
    folder = case.result.save(tmp_path / "result")
    lungreg.functional_lung(folder, planning_ct=case.home / "exhale", dose=case.dose, segments="maximum").save(folder)
    report = lungreg.report(folder)
    assert "Lung_Func_M30" in report.functional.segments
    assert (folder / "dose.csv").exists()
    assert "dose.csv" in report.notes[-1]


def test_named_plans_stand_side_by_side(case, tmp_path):
    folder, name = case.result.save(tmp_path / "result"), "<b>$Spared^$"
    lower = save_dose(tmp_path / "RD", case.dose_grid, lambda points_mm: 0.8 * ramp(points_mm), **PATIENT)
    plans = "--plan", f"Standard={case.dose}", "--plan", f"{name}={lower}"
    assert run(["report", folder, "--planning-ct", case.home / "exhale", *plans, "--level", 20, "--level", 16]) == 0
    with (folder / "dose.csv").open(encoding="utf-8-sig") as file:
        rows = {row["plan"]: row for row in csv.DictReader(file) if row["form"] == "Weighted"}
    standard, spared, change = (rows[key] for key in ("Standard", name, f"{name} minus Standard"))
    assert float(change["mean_dose_gy"]) == pytest.approx(-0.2 * float(standard["mean_dose_gy"]), 1e-3)
    assert float(spared["v16_percent"]) == pytest.approx(float(standard["v20_percent"]), 1e-3)
    assert f"{escape(name)} minus Standard" in text_of(folder / "report.html")
    histogram = lungreg.functional_lung(folder).plan.histogram
    assert histogram.rows[160][f"{name}: weighted_percent"] == pytest.approx(float(spared["v16_percent"]), 1e-3)


def test_unknown_lung_is_never_low_function(thorax, case):
    lungs, heights_mm = case.result.exhale_lungs.voxels != 0, thorax.grid.points_mm()[..., 2]
    unknown = lungs & (heights_mm > np.percentile(heights_mm[lungs], 80))
    unknown.ravel()[np.flatnonzero(lungs)[5000]] = True
    result = replace(case.result, reliability=Volume((lungs & ~unknown).astype(np.float32), case.result.exhale.grid))
    functional = lungreg.functional_lung(result, planning_ct=case.home / "exhale", dose=case.dose)
    for segments in (functional.segments, functional.plan.segments):
        assert not (segments["Lung_Low_P25"].voxels & unknown).any()
        assert dice(segments["Lung_Unknown"].voxels, unknown) > 0.98
        assert segments["Lung_Low_P25"].voxels.sum() == pytest.approx(0.25 * (lungs & ~unknown).sum(), 0.03)
    figures, known = functional.plan.dose_figures, lungs & ~unknown
    assert f"unknown in {unknown.sum() * thorax.grid.voxel_ml:.0f} ml" in figures.note
    expected = np.average(ramp(thorax.grid.points_mm(known)), weights=result.ventilation.voxels[known].clip(0))
    assert figures["Weighted"]["mean_dose_gy"] == pytest.approx(expected, 0.005)


def test_another_tools_map_takes_the_place_of_ours(thorax, case, tmp_path):
    """It rises towards the head, against ours, and was cut with a tighter lung mask."""
    lungs, heights_mm = case.result.exhale_lungs.voxels != 0, thorax.grid.points_mm()[..., 2]
    function = heights_mm - heights_mm[lungs].min() + 50
    write_volume(Volume((function * binary_erosion(lungs)).astype(np.float32), thorax.grid), tmp_path / "map.nrrd")
    folder, plan = case.result.save(tmp_path / "result"), {"planning_ct": case.home / "exhale", "dose": case.dose}
    report = lungreg.report(folder, ventilation=tmp_path / "map.nrrd", **plan)
    assert report.passed
    expected = np.average(ramp(thorax.grid.points_mm(lungs)), weights=function[lungs])
    assert report.functional.plan.dose_figures["Weighted"]["mean_dose_gy"] == pytest.approx(expected, 0.005)
    lungreg.export(folder, tmp_path / "dicom")
    low = load_segments(tmp_path / "dicom" / "functional_lung.dcm", "it", thorax.grid)["Lung_Low_P25"]
    assert dice(low.voxels, lungs & (function < np.percentile(function[lungs], 25))) > 0.95
    assert lungreg.functional_lung(folder, ventilation="own").function.is_ours
    shifted = Volume(function * lungs, thorax.grid.shifted((0, 0, 30)))
    checks = lungreg.functional_lung(case.result, ventilation=shifted).added_checks
    assert "Map lies on the lungs" in [check.name for check in checks if check.status == "fail"]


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
