"""Plans side by side, the remembered case, a 4DCT's export, comparison and accumulation, through the logic."""

import numpy as np
import pydicom
import pytest
import slicer

from lungreg import Grid, Volume
from lungreg.io.scans import load_scan
from LungRegLib.Nodes.Points import addPoints
from LungRegLib.Nodes.Segmentations import addSegmentation
from LungRegLib.Nodes.Volumes import addVolume
from Testing.Engine.input_dicom import ct_slices, save
from Testing.Engine.planning_dicom import load_segments
from Testing.Slicer import scene_facts as facts
from Testing.Slicer.planning_nodes import gray, tumour_of


def dose_node(thorax, name, factor=1.0):
    grid = Grid.around(thorax.grid.corners_mm(), (6, 7, 8))
    return addVolume(Volume((factor * gray(grid.points_mm())).astype(np.float32), grid), name)


def test_plans_stand_side_by_side_and_the_export_follows_the_report(logic, result, thorax, database, tmp_path):
    ct = database(result.fixed, save(ct_slices(thorax.exhale), tmp_path / "ct"))
    plans = [dose_node(thorax, "Standard"), dose_node(thorax, "Spared", 0.75)]
    logic.functionalLung(result, planningCT=ct, plans=plans, show=False)
    table = result.doseFigures
    rows = [[table.GetCellText(row, column) for column in (1, 3)] for row in range(3)]
    assert [name for name, _ in rows] == ["Standard", "Spared", "Spared minus Standard"]
    assert float(rows[2][1]) == pytest.approx(-0.25 * float(rows[0][1]), abs=0.02)

    structures = addSegmentation(tumour_of(thorax, 0), "Structures", ct)
    page = logic.report(
        result, tmp_path / "page.html", planningCT=ct, plans=plans, structures=structures, segments="thirds"
    )
    written = logic.export(result, tmp_path / "dicom")
    exported = pydicom.dcmread(tmp_path / "dicom" / "functional_lung.dcm")
    assert exported.StructureSetROISequence[0].ROIName == "Lung_Func_High"
    assert exported.SeriesInstanceUID == page.uids["functional_lung.dcm"]
    assert "minus GTV" in " ".join(written.notes)


def test_a_4dct_reaches_the_plan(logic, thorax, database, tmp_path):
    scans = []
    for n, time in enumerate((0, 0.25, 0.5)):
        scan = thorax.scan(time)
        scans.append(database(addVolume(scan, f"{25 * n}%"), save(ct_slices(scan), tmp_path / f"ct{n}")))
    cycle = logic.phases(scans, contour=addSegmentation(tumour_of(thorax, 0), "GTV", scans[0]), preset="fast")
    page = logic.report(cycle, tmp_path / "page.html", marginMm=5)
    assert page.passed
    assert logic.export(cycle, tmp_path / "dicom").uids == page.uids
    masks = load_segments(tmp_path / "dicom" / "itv.dcm", "it", load_scan(tmp_path / "ct0"))
    assert set(masks) == {"ITV", "ITV_5mm"}
    assert facts.dice(masks["ITV"].voxels, facts.segment_mask(cycle.itv, "ITV", scans[0])) > 0.99
    points = addPoints(thorax.landmarks(0.25)[:30], [""] * 30, "Points")
    moved = slicer.util.arrayFromMarkupsControlPoints(logic.apply(cycle, points, fromPhase="25%", to="inhale"))
    assert facts.distances(moved * facts.RAS, thorax.inhale_landmarks[:30]).mean() < 1.5


def test_a_map_is_compared_and_doses_are_added(logic, result, thorax, tmp_path):
    ours, high = slicer.util.arrayFromVolume(result.ventilation), gray(thorax.grid.points_mm()) >= 20
    later = addVolume(Volume((2 * ours * np.where(high, 0.6, 1)).astype(np.float32), thorax.grid), "Later")
    dose = dose_node(thorax, "Dose")
    logic.compare(result, later, dose=dose, resolutionMm=21.2)
    assert slicer.util.arrayFromVolume(result.change)[~high] == pytest.approx(0, abs=0.02)
    assert facts.table_rows(result.doseResponse)["20 to 30"]["Change (%)"] == pytest.approx(-40, abs=1)
    assert result.doseResponseChart.GetNthPlotSeriesNode(0).GetXColumnName() == "Mean dose (Gy)"
    assert result.recall("comparisonChecks")

    rows = [
        {"ct": ct, "dose": dose, "weight": 0.5, "fractions": 10, "course": "A"} for ct in (result.fixed, result.moving)
    ]
    total = logic.accumulate(rows, on=result.fixed, alphaBeta=10, preset="fast", output=tmp_path / "sum")
    lungs = thorax.exhale_lungs.voxels > 0
    points_mm = thorax.grid.points_mm(lungs)
    expected = (gray(points_mm) + gray(thorax.move(points_mm, 0, 0.5))) / 2
    assert total.passed and total.summedDose.GetAttribute("DicomRtImport.DoseVolume")
    assert np.abs(slicer.util.arrayFromVolume(total.summedDose)[lungs] - expected).mean() < 0.05
    assert slicer.util.arrayFromVolume(total.eqd2)[lungs].mean() == pytest.approx(
        np.mean(expected * (expected / 10 + 10) / 12), 0.005
    )
    assert (tmp_path / "sum" / "report.html").exists()
