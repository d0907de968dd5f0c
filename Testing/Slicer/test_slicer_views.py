"""What is on screen, and what is chosen, belongs to one result."""

import numpy as np
import pytest
import slicer

from lungreg import Grid, Volume
from lungreg.analysis.table import Column, Table
from LungRegLib import Colours
from LungRegLib.Nodes import Points, Tables
from LungRegLib.Nodes.Volumes import addVolume
from LungRegLib.Result import Result
from LungRegLib.Views import VIEWS

FAILED = {"name": "Folds", "status": "fail", "message": "The motion folds."}
NOTED = {"name": "Coverage", "status": "pass", "message": "Enough.", "note": "The left apex is left out."}


@pytest.fixture
def panel(host, result):
    opened = host.open_panel("LungMRFReg")
    opened.state["result"] = result.node
    return opened


@pytest.fixture
def other(result, thorax):
    """Another patient's result, with nothing but its scan."""
    scan = addVolume(thorax.inhale, "Other")
    made = Result.create("Other patient", scan)
    made.refer("fixed", scan, thorax.inhale)
    made.remember(checks=[FAILED, NOTED], notes=[], centre=[0, 0, 0], storedRanges={})
    return made


def layers(host):
    view = host.views.logics["Red"].GetSliceCompositeNode()
    shown = view.GetBackgroundVolumeID(), view.GetForegroundVolumeID()
    return [node_id and host.scene.GetNodeByID(node_id) for node_id in shown], view.GetCompositing() == view.Add


def test_views_tables_verdict_and_choices_follow_the_chosen_result(host, panel, logic, result, other, monkeypatch):
    figures = Table.of("Figures", {Column("dose", "Dose"): [0.0, 1.0], Column("share", "Share"): [100.0, 50.0]})
    table = result.add("regions", Tables.addTable(figures, "Figures"))
    chart = result.add("curveChart", Tables.addChart(table, "Curve", range(1, 2), "Share"))
    assert result.holds(chart.GetPlotSeriesNode())
    monkeypatch.setitem(VIEWS, "scan", type(VIEWS["scan"])("", (), VIEWS["scan"].draw, "", "regions", "curveChart"))
    logic.show(result, "scan")
    selection = host.logic.GetSelectionNode()
    assert (selection.GetActiveTableID(), selection.GetActivePlotChartID()) == (table.GetID(), chart.GetID())
    assert result.name in chart.GetTitle() and table.GetColumnTitle("Dose") == result.name
    panel.state["fixedPoints"] = points = Points.addPoints(np.zeros((1, 3)), ["A"], "Landmarks")

    ui = panel.ui
    ui.resultSelector.setCurrentNode(other.node)
    assert layers(host) == ([other.fixed, None], False)
    assert not selection.GetActiveTableID() and not selection.GetActivePlotChartID()
    assert (ui.verdictLabel.text, ui.notesLabel.text) == ("✗ 1 check failed: Folds", NOTED["note"])
    assert ui.fixedPointsSelector.currentNode() is None

    logic.show(result, "jacobian")  # from the console
    assert ui.resultSelector.currentNode() is result.node and ui.verdictLabel.text.startswith("✓")
    assert panel.results.viewButtons["jacobian"].checked and ui.fixedPointsSelector.currentNode() is points
    ui.resultSelector.setCurrentNode(None)
    assert layers(host)[0][1] is None


@pytest.mark.parametrize("view", ["after", "ventilation"])
def test_a_result_leaves_the_views_when_they_turn_to_other_data(host, panel, result, other, view):
    panel.results.viewButtons[view].click()
    assert result.holds(layers(host)[0][1]) and layers(host)[1] == (view == "after")
    slicer.util.setSliceViewerLayers(background=other.fixed)
    assert layers(host) == ([other.fixed, None], False)
    assert not panel.results.viewButtons[view].checked and "other data" in panel.ui.captionLabel.text


def test_a_soft_tissue_window_gives_way_once(logic, result):
    display = result.fixed.GetDisplayNode()
    display.RemoveAttribute("LungRegistration.Windowed")
    for expected in (-1000, -160):
        Colours.setWindow(result.fixed, -160, 240)
        logic.show(result, "scan")
        assert display.GetWindowLevelMin() == expected


def test_the_lung_surface_lies_on_the_lungs_and_has_the_maps_values(logic, result, thorax):
    logic.show(result, "ventilation")
    (model,) = filter(result.holds, slicer.util.getNodesByClass("vtkMRMLModelNode"))
    points, lungs = slicer.util.arrayFromModelPoints(model), thorax.grid.points_mm(thorax.exhale_lungs.voxels > 0)
    for end in (np.min, np.max):
        assert end(points * (-1, -1, 1), axis=0) == pytest.approx(end(lungs, axis=0), abs=10)
    inside = slicer.util.arrayFromVolume(result.ventilation)[slicer.util.arrayFromVolume(result.fixedLungs) > 0]
    assert np.nanmean(slicer.util.arrayFromModelPointData(model, "Map")) == pytest.approx(inside.mean(), rel=0.3)


def test_lung_of_unknown_ventilation_is_left_uncoloured(host, logic, result):
    def coloured():
        caption = logic.show(result, "ventilation")
        return np.count_nonzero(np.ptp(host.views.layers("Green"), axis=-1)), caption

    whole, _ = coloured()
    reliability = slicer.util.arrayFromVolume(result.reliability)
    reliability[: len(reliability) // 2] = 0
    part, caption = coloured()
    assert 0.1 * whole < part < 0.8 * whole and "unknown" in caption


def test_scan_selectors_offer_no_map_of_ours(panel, result):
    addVolume(Volume(np.zeros((2, 2, 2), np.int16), Grid((2, 2, 2))), "Mine")
    panel.update()
    assert [node.GetName() for node in panel.ui.firstSelector.nodes()] == ["Exhale", "Inhale", "Mine"]
    assert result.ventilation in panel.ui.itemSelector.nodes()


def test_the_threshold_steps_from_the_rules_default(panel):
    box = panel.ui.thresholdSpinBox
    assert box.text == "25 % (default)"
    box.stepUp()
    assert box.text == "26 %"
