"""A plan as a clinic exports it, through the command: uneven CT slices, a template of structures, a dose per beam."""

import csv
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest

import lungreg
from lungreg.cli import run
from lungreg.errors import InputError
from lungreg.geometry.outlines import traced
from lungreg.geometry.references import image_levels
from lungreg.geometry.volume import Volume
from lungreg.io.images import read_volume
from lungreg.io.scans import load_scan
from lungreg.io.segmentations import open_segments
from Testing.Engine.input_dicom import ct_slices, item, save, uneven_slices
from Testing.Engine.planning_dicom import dice, drawn_on, save_dose, save_seg, save_structures


@pytest.fixture(scope="module")
def case(thorax, tmp_path_factory):
    home, grid = tmp_path_factory.mktemp("clinic"), thorax.grid
    phases = {name: ct_slices(getattr(thorax, name)) for name in ("inhale", "exhale")}
    masks = []
    for name, slices in phases.items():
        save(slices, home / name)
        lungs = getattr(thorax, f"{name}_lungs").voxels
        series = [item(SeriesInstanceUID=slices[0].SeriesInstanceUID)]
        segments = {"Right lung": lungs == 1, "Left lung": lungs == 2}
        masks.append(save_seg(home / f"{name}.dcm", segments, grid, ReferencedSeriesSequence=series))
    scans = [home / name for name in phases]
    assert run(["ventilation", *scans, "--masks", *masks, "--preset", "fast", "-o", home / "result"]) == 0

    kept = [*range(0, 30, 2), *range(30, grid.shape[0])]
    plan = uneven_slices(thorax.exhale, kept)
    save(plan, home / "plan")
    structures = {"Lungs": [], "GTV": []}
    for value, name in enumerate(("Lung_R", "Lung_L"), 1):
        structures[name] = [ring for k, ring in traced(Volume(thorax.exhale_lungs.voxels == value, grid)) if k in kept]
    structures["GTVp"] = [ring for k, ring in traced(thorax.tumour(0)) if k in kept]
    options = [
        "--planning-ct",
        home / "plan",
        "--structures",
        save_structures(home / "RS", structures, **drawn_on(plan)),
    ]
    save_structures(home / "RS of exhale", structures, **drawn_on(phases["exhale"]))
    return SimpleNamespace(home=home, result=home / "result", options=options, masks=masks)


@pytest.fixture(scope="module")
def dose_rows(thorax, case):
    doses = []
    for gy in (12, 18):
        file = case.home / f"RD{gy}"
        save_dose(
            file, thorax.grid.respaced(9), lambda points, gy=gy: gy + 0 * points[..., 0], DoseSummationType="BEAM"
        )
        doses += ["--dose", file]
    assert run(["report", case.result, *case.options, *doses]) == 0
    with (case.result / "dose.csv").open(encoding="utf-8-sig") as table:
        return list(csv.DictReader(table))


def test_a_seg_with_a_segment_for_each_lung_is_a_mask(thorax, case):
    assert dice(read_volume(case.result / "exhale_lungs.nrrd").voxels, thorax.exhale_lungs.voxels) > 0.99


def test_beams_are_summed_in_the_lungs_that_were_drawn(thorax, case, dose_rows):
    assert float(dose_rows[0]["mean_dose_gy"]) == pytest.approx(30, abs=0.01)
    lungs_ml = np.count_nonzero(thorax.exhale_lungs.voxels) * thorax.grid.voxel_ml
    assert float(dose_rows[0]["volume_ml"]) == pytest.approx(lungs_ml, rel=0.02)
    assert "Lung_R + Lung_L, minus GTVp" in (case.result / "report.html").read_text("utf-8")


def test_the_export_has_no_specks_and_holds_the_reports_segments_on_each_image(case, dose_rows):
    assert run(["export", case.result, *case.options, "-o", case.home / "export"]) == 0
    file, ct = case.home / "export" / "functional_lung.dcm", load_scan(case.home / "plan")
    for roi in pydicom.dcmread(file).ROIContourSequence:
        for contour in roi.ContourSequence:
            points_mm = np.reshape(contour.ContourData, (-1, 3))
            assert np.linalg.norm(np.cross(points_mm, np.roll(points_mm, 1, axis=0)).sum(axis=0)) / 2 > 100
    exported, levels = open_segments(file), np.rint(image_levels(ct)).astype(int)
    reported = open_segments(case.result / "planning_functional_lung.seg.nrrd")
    assert exported.drawn == reported.drawn
    for name in exported.drawn:
        (row,) = [row for row in dose_rows if row["form"].endswith(name)]
        voxels = reported.mask(name, ct).voxels
        assert np.count_nonzero(voxels) * ct.grid.voxel_ml == pytest.approx(float(row["volume_ml"]), abs=0.01)
        np.testing.assert_array_equal(exported.mask(name, ct).voxels[levels], voxels[levels])


def test_contours_and_masks_of_another_series_are_refused(case):
    with pytest.raises(InputError, match="was not drawn on the planning CT"):
        lungreg.functional_lung(case.result, planning_ct=case.home / "plan", structures=case.home / "RS of exhale")
    with pytest.raises(InputError, match="was not drawn on"):
        lungreg.functional_lung(case.result, lobes=case.home / "RS")
    with pytest.raises(InputError, match="was not drawn on the fixed scan"):
        lungreg.register(case.home / "exhale", case.home / "inhale", fixed_mask=case.masks[0])
