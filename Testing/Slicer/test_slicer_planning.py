"""From a map to a plan, through the panel and the logic. The result that they start from was saved and loaded."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
import slicer

from lungreg import Grid, InputError, Volume
from lungreg.errors import FailedChecksError
from lungreg.geometry.segment import Segment
from LungRegLib.Nodes.Points import addPoints, labelsOf
from LungRegLib.Nodes.Segmentations import addSegmentation
from LungRegLib.Nodes.Volumes import addLabelMap, addVolume
from Testing.Engine.input_dicom import ct_slices, save
from Testing.Engine.planning_dicom import save_dose
from Testing.Slicer import scene_facts as facts
from Testing.Slicer.planning_nodes import gray, tumour_of

DOSE, UNIT = "DicomRtImport.DoseVolume", "DicomRtImport.DoseUnitName"


@pytest.fixture
def panel(host, result):
    opened = host.open_panel("LungMRFReg")
    opened.state["result"] = result.node
    return opened


def dose_in_study(grid, unit="GY"):
    """As SlicerRT loads it."""
    node, hierarchy = (
        addVolume(Volume(gray(grid.points_mm()).astype(np.float32), grid), "Dose"),
        slicer.mrmlScene.GetSubjectHierarchyNode(),
    )
    node.SetAttribute(DOSE, "1")
    study = hierarchy.CreateStudyItem(hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "Patient"), "Study")
    hierarchy.SetItemAttribute(study, UNIT, unit)
    hierarchy.CreateItem(study, node)
    return node


def test_contours_labels_points_and_dose_are_warped(host, panel, logic, result, thorax):
    contours = addSegmentation(tumour_of(thorax, 0.5), "Contours", result.moving)
    panel.state["item"], panel.state["to"] = contours, "fixed"
    host.press(panel, "warpButton")
    assert panel.ui.statusLabel.text == 'Made "Contours on Exhale".'
    moved = slicer.util.getNode("Contours on Exhale")
    assert facts.dice(facts.segment_mask(moved, "GTV", result.fixed), thorax.tumour(0).voxels) > 0.8
    assert moved.GetSegmentation().GetNthSegment(0).GetColor() == (1.0, 0.0, 0.5)

    labels = logic.apply(result, addLabelMap(Volume(thorax.exhale_lungs.voxels * 9, thorax.grid), "Sides"), to="inhale")
    assert labels.IsA("vtkMRMLLabelMapVolumeNode") and set(np.unique(slicer.util.arrayFromVolume(labels))) == {0, 9, 18}
    assert facts.dice(slicer.util.arrayFromVolume(labels), thorax.inhale_lungs.voxels) > 0.95

    names = [f"P{n}" for n in range(len(thorax.exhale_landmarks))]
    points = logic.apply(result, addPoints(thorax.exhale_landmarks, names, "Points"), to="moving")
    landed = slicer.util.arrayFromMarkupsControlPoints(points) * facts.RAS
    assert facts.distances(landed, thorax.inhale_landmarks).mean() < 1.5 and labelsOf(points) == names

    dose = logic.apply(result, dose_in_study(Grid.around(thorax.grid.corners_mm(), (6, 7, 8))), to="exhale")
    lungs, hierarchy = thorax.exhale_lungs.voxels > 0, slicer.mrmlScene.GetSubjectHierarchyNode()
    expected = gray(thorax.move(thorax.grid.points_mm(lungs), 0, 0.5))
    assert np.abs(slicer.util.arrayFromVolume(dose)[lungs] - expected).mean() < 0.1
    assert (
        dose.GetAttribute(DOSE)
        and hierarchy.GetAttributeFromItemAncestor(hierarchy.GetItemByDataNode(dose), UNIT) == "GY"
    )

    contours.SetAndObserveTransformNodeID(result.movingToFixed.GetID())
    with pytest.raises(InputError, match="would be moved twice"):
        logic.apply(result, contours, to="fixed")


def test_dose_figures_and_report_with_names_that_stay_text(host, panel, result, thorax, tmp_path):
    result.moving.SetAndObserveTransformNodeID(result.movingToFixed.GetID())  # as users do, to look at the result
    sides = {
        name: Segment((thorax.exhale_lungs.voxels == n).view(np.uint8), thorax.grid)
        for n, name in enumerate(("<script>", "=1+1"), 1)
    }
    panel.state["lobes"] = addSegmentation(sides, "Lobes", result.fixed)
    panel.state["dose"] = dose_in_study(Grid.around(thorax.grid.corners_mm(), (6, 7, 8)))
    assert not panel.ui.functionalButton.enabled and panel.ui.functionalHint.text == "Choose the planning CT."
    panel.state["planningCT"] = addVolume(thorax.scan(0.25), "Planning CT")
    panel.state["structures"] = addSegmentation(
        tumour_of(thorax, 0.25, "Target"), "Structures", panel.state["planningCT"]
    )
    panel.state["tumour"], panel.state["threshold"] = "Target", 40
    host.press(panel, "functionalButton")

    assert result.passed and any(check["name"].endswith("(planning CT)") for check in result.checks)
    regions = facts.table_rows(result.regions)
    assert regions["<script>"]["Volume (ml)"] == pytest.approx(regions["Right lung"]["Volume (ml)"], rel=0.05)
    assert "=1+1" in regions
    functional = slicer.util.arrayFromSegmentBinaryLabelmap(
        result.functionalLung, result.functionalLung.GetSegmentation().GetNthSegmentID(0), result.fixed
    )
    assert functional.sum() / np.count_nonzero(slicer.util.arrayFromVolume(result.fixedLungs)) == pytest.approx(
        0.6, abs=0.01
    )
    healthy = (thorax.lungs(0.25).voxels > 0) & (thorax.tumour(0.25).voxels == 0)
    ordinary = next(iter(facts.table_rows(result.doseFigures).values()))
    mean_gy = next(value for heading, value in ordinary.items() if heading.endswith("(Gy)"))
    assert mean_gy == pytest.approx(gray(thorax.grid.points_mm(healthy)).mean(), rel=0.01)
    chart = result.histogramChart
    curves = [chart.GetNthPlotSeriesNode(n).GetYColumnName() for n in range(chart.GetNumberOfPlotSeriesNodes())]
    assert (len(curves), curves[0], curves[-1]) == (4, "Ordinary (%)", "Weighted (%)")
    assert host.logic.GetSelectionNode().GetActivePlotChartID() == result.histogramChart.GetID()
    assert host.views.logics["Red"].GetSliceCompositeNode().GetBackgroundVolumeID() == result.planningCT.GetID()

    panel.state["planningCT"] = panel.state["dose"] = panel.state["structures"] = None
    panel.state["fixedPoints"] = addPoints(thorax.exhale_landmarks[:20], [""] * 20, "A")
    assert not panel.ui.reportButton.enabled
    panel.state["movingPoints"] = addPoints(thorax.inhale_landmarks[:20], [""] * 20, "B")
    host.user.chosen_path = str(tmp_path / "report é.html")
    host.press(panel, "reportButton")
    (page,) = (path.read_text("utf-8") for path in host.user.opened)
    assert "&lt;script&gt;" in page and "<script>" not in page and "Landmark" in page


def test_a_dose_that_cannot_be_used_is_refused_by_name(logic, result, thorax, database, tmp_path):
    grid = Grid.around(thorax.grid.corners_mm(), (6, 7, 8))
    ct = database(result.fixed, save(ct_slices(thorax.exhale), tmp_path / "ct"))
    save_dose(tmp_path / "dose.dcm", grid, gray, FrameOfReferenceUID="1.2.3.999")
    relative, foreign = dose_in_study(grid, "RELATIVE"), database(dose_in_study(grid), [tmp_path / "dose.dcm"])
    before = facts.everything()
    for dose, message in ((relative, "relative dose"), (foreign, "another frame of reference")):
        with pytest.raises(InputError, match=message):
            logic.functionalLung(result, planningCT=ct, dose=dose)
    assert facts.everything() == before


def test_export_refers_to_the_dicom_series_of_the_nodes(host, panel, logic, result, thorax, database, tmp_path):
    series = {role: ct_slices(scan) for role, scan in (("fixed", thorax.exhale), ("moving", thorax.inhale))}
    for role, slices in series.items():
        database(getattr(result, role), save(slices, tmp_path / role))
    panel.state["planningCT"], host.user.chosen_path = result.fixed, str(tmp_path)
    host.press(panel, "exportButton")
    folder = tmp_path / "LungRegistration"
    assert panel.ui.statusLabel.text.startswith(f"Wrote {thorax.grid.shape[0] + 2} files to {folder}.")
    for name, roles in (("functional_lung.dcm", ["fixed"]), ("registration.dcm", ["fixed", "moving"])):
        referenced = {
            part.value
            for part in pydicom.dcmread(folder / name).iterall()
            if part.keyword == "ReferencedSOPInstanceUID"
        }
        assert referenced >= {image.SOPInstanceUID for role in roles for image in series[role]}

    result.fixed.SetAndObserveTransformNodeID(facts.shift((0, 0, 30)).GetID())
    with pytest.raises(InputError, match="must be a DICOM series as it was loaded"):
        logic.export(result, tmp_path / "moved", planningCT=result.fixed)


def test_two_patients_fail_the_checks_and_export_refuses(host, logic, pair, thorax, database, tmp_path):
    database(pair.exhale, save(ct_slices(thorax.exhale), tmp_path / "a"))
    database(pair.inhale, save(ct_slices(thorax.inhale, PatientID="0815", PatientName="Other"), tmp_path / "b"))
    result = logic.register(pair.exhale, pair.inhale, preset="fast")
    panel = host.open_panel("LungMRFReg")
    panel.state["result"], panel.state["planningCT"] = result.node, pair.exhale
    assert not result.passed and panel.ui.failuresLabel.text.startswith('Failed, "One patient": ')
    assert panel.ui.verdictLabel.text == "✗ 1 check failed: One patient"
    with pytest.raises(FailedChecksError, match='"Override checks"'):
        logic.export(result, tmp_path / "out", planningCT=pair.exhale)
    assert not (tmp_path / "out").exists()
    panel.ui.ignoreChecksCheckBox.checked, host.user.chosen_path = True, str(tmp_path)
    host.press(panel, "exportButton")
    assert "FAILED" in pydicom.dcmread(Path(tmp_path, "LungRegistration", "registration.dcm")).SeriesDescription
    assert not panel.ui.ignoreChecksCheckBox.checked
