"""What is on screen: whose it is, and how it goes away again. It always belongs to one result, or to none."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import qt
import slicer
import vtk

from LungRegLib import Colours
from LungRegLib.Nodes.Scene import Node, removeWithDisplay
from LungRegLib.Nodes.Volumes import flipped
from LungRegLib.Result import Result

_TEMPORARY = "LungRegistration.View"
_RECORD = "LungRegistrationScreen"
_WINDOWED = "LungRegistration.Windowed"
_LAYOUTS = slicer.vtkMRMLLayoutNode
_WITH_FIGURES = {  # by whether there is a table, and a chart
    (True, False): _LAYOUTS.SlicerLayoutFourUpTableView,
    (False, True): _LAYOUTS.SlicerLayoutFourUpPlotView,
    (True, True): _LAYOUTS.SlicerLayoutFourUpPlotTableView,
}
_PAUSE_MS = 20
_changing: list[bool] = []
_chores: list[Callable[[], None]] = []


@dataclass(frozen=True)
class Showing:
    result: Node | None
    view: str
    """Empty once the user has turned to other data."""
    caption: str


def record() -> Node:
    """The node that says what is shown. It is saved with the scene, and both modules' panels follow it."""
    if node := slicer.mrmlScene.GetSingletonNode(_RECORD, "vtkMRMLScriptedModuleNode"):
        return node
    node = slicer.vtkMRMLScriptedModuleNode()
    node.SetSingletonTag(_RECORD)
    node.SetName(_RECORD)
    return slicer.mrmlScene.AddNode(node)


def showing() -> Showing | None:
    """None until a view has been shown in this scene."""
    node = slicer.mrmlScene.GetSingletonNode(_RECORD, "vtkMRMLScriptedModuleNode")
    if node is None or "view" not in node.GetParameterNames():
        return None
    return Showing(node.GetNodeReference("result"), node.GetParameter("view"), node.GetParameter("caption"))


def note(result: Result | None, view: str = "", caption: str = "") -> None:
    with slicer.util.NodeModify(node := record()):
        node.SetNodeReferenceID("result", result and result.node.GetID())
        node.SetParameter("view", view)
        node.SetParameter("caption", caption)
        node.Modified()


@contextlib.contextmanager
def replacing() -> Iterator[None]:
    """The block draws on a screen without any result. What only the earlier view needed leaves afterwards."""
    _chores.clear()
    earlier = temporaries()
    with _ourOwnChanges():
        _release(earlier)
        yield
    _chores[:0] = (functools.partial(removeWithDisplay, node) for node in earlier)


def afterwards(chore: Callable[[], None]) -> None:
    """Leave something of a view until its slices have been drawn."""
    _chores.append(chore)


def finish(gradually: bool) -> None:
    """Do what was left for afterwards: now, or one thing in each of the application's turns."""
    while _chores and not gradually:
        with _ourOwnChanges():
            _chores.pop(0)()
    if _chores:
        qt.QTimer.singleShot(_PAUSE_MS, _doChore)


def _doChore() -> None:
    now = showing()
    if not (now and now.result and now.view):  # the result has left the views, or the scene
        _chores.clear()
    if _chores:
        with _ourOwnChanges():
            _chores.pop(0)()
    finish(gradually=True)


@contextlib.contextmanager
def _ourOwnChanges() -> Iterator[None]:
    """No view renders meanwhile: one that is overdue would otherwise draw a half-made node."""
    _changing.append(True)
    slicer.app.applicationLogic().PauseRender()
    try:
        yield
    finally:
        slicer.app.applicationLogic().ResumeRender()
        _changing.pop()


def temporary(result: Result, node: Node) -> Node:
    """Mark a node that goes with the next view."""
    node.SetAttribute(_TEMPORARY, "1")
    node.SetName(re.sub(r"\)_\d+$", ")", node.GetName()))  # its namesake is about to go
    return result.file(node)


def isTemporary(node: Node | None) -> bool:
    return bool(node and node.GetAttribute(_TEMPORARY))


def temporaries() -> list[Node]:
    return list(filter(isTemporary, _all("Displayable")))


def _all(kind: str) -> list[Node]:
    return slicer.util.getNodesByClass(f"vtkMRML{kind}Node")


def _node(nodeID: str | None) -> Node | None:
    return slicer.mrmlScene.GetNodeByID(nodeID) if nodeID else None


def _isMade(node: Node | None) -> bool:
    return bool(node) and any(result.holds(node) for result in Result.inScene())


def _release(temporary: list[Node]) -> None:
    """Take every result out of the views, and leave the user's own data there."""
    for view in _all("SliceComposite"):
        back, front = _node(view.GetBackgroundVolumeID()), _node(view.GetForegroundVolumeID())
        if isTemporary(front):
            view.SetCompositing(view.Alpha)
        if isTemporary(back):
            view.SetBackgroundVolumeID(None)
        if isTemporary(front) or _isMade(front):
            view.SetForegroundVolumeID(None)
        if _isMade(_node(view.GetLabelVolumeID())):
            view.SetLabelVolumeID(None)
    for node in (*temporary, *filter(_isMade, (*_all("Segmentation"), *_all("Markups")))):
        if not node.IsA("vtkMRMLVolumeNode"):
            node.SetDisplayVisibility(False)


@functools.cache
def watch(scene: Node) -> None:
    """From now on, a result leaves the views as soon as they turn to data that is not its own."""

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def observe(_scene: Node, _event: str, node: Node) -> None:
        if node.IsA("vtkMRMLSliceCompositeNode"):
            node.AddObserver(vtk.vtkCommand.ModifiedEvent, _layersChanged)

    scene.AddObserver(scene.NodeAddedEvent, observe)
    for view in _all("SliceComposite"):
        observe(scene, "", view)


def _layersChanged(view: Node, _event: str) -> None:
    now = None if _changing or slicer.mrmlScene.IsBatchProcessing() else showing()
    if not (now and now.view and now.result):
        return
    result, back = Result(now.result), _node(view.GetBackgroundVolumeID())
    pair = [isTemporary(back), isTemporary(_node(view.GetForegroundVolumeID()))]
    if view.GetCompositing() == view.Add and pair.count(True) == 1:
        view.SetCompositing(view.Alpha)
    if back and not result.holds(back) and not result.refersTo(back):
        leave(result)


def leave(result: Result | None) -> None:
    """Show no result. No node is removed, so this may be called while the scene changes."""
    with _ourOwnChanges():
        _release(temporaries())
        showFigures(None)
    note(result)


def showLayers(
    back: Node, front: Node | None = None, opacity: float = 0.0, *, label: Node | None = None, add: bool = False
) -> None:
    slicer.util.setSliceViewerLayers(
        background=back, foreground=front, label=label, foregroundOpacity=opacity, labelOpacity=0.35 if label else 1.0
    )
    for view in _all("SliceComposite"):
        view.SetCompositing(view.Add if add else view.Alpha)


def lungWindowOf(result: Result, role: str) -> tuple[float, float]:
    return Colours.lungWindow(result.recall("storedRanges").get(role))


def scanOf(result: Result, role: str = "fixed") -> Node:
    """A scan for the background. The first time, a window that is automatic or hides the lungs becomes theirs."""
    node = result.required(role)
    node.CreateDefaultDisplayNodes()
    display, (low, high) = node.GetDisplayNode(), lungWindowOf(result, role)
    hidesLungs = display.GetWindowLevelMin() > 0.8 * low + 0.2 * high
    if display.GetAutoWindowLevel() or (hidesLungs and not display.GetAttribute(_WINDOWED)):
        Colours.setWindow(node, low, high)
    display.SetAttribute(_WINDOWED, "1")
    return node


def showFigures(result: Result | None, table: Node | None = None, chart: Node | None = None) -> None:
    """Show these under the result's name, in place of any other of ours. Without them the earlier layout returns."""
    application = slicer.app.applicationLogic()
    selection = application.GetSelectionNode()
    for view in _all("TableView"):
        if _isMade(view.GetTableNode()):
            view.SetTableNodeID(None)
    for view in _all("PlotView"):
        if _isMade(view.GetPlotChartNode()):
            view.SetPlotChartNodeID(None)
    active = [_node(selection.GetActiveTableID()), _node(selection.GetActivePlotChartID())]
    hadTable, hadChart = map(_isMade, active)
    _arrange(_WITH_FIGURES.get((bool(table), bool(chart))), all(map(_isMade, filter(None, active))))
    if table or hadTable:
        selection.SetActiveTableID(table and table.GetID())
    if chart or hadChart:
        selection.SetActivePlotChartID(chart and chart.GetID())
    if result and table:
        table.SetColumnTitle(table.GetColumnName(0), result.name)
        application.PropagateTableSelection()
    if result and chart:
        chart.SetTitle(f"{chart.GetTitle().partition('\n')[0]}\n{result.name}")
        application.PropagatePlotChartSelection()


def _arrange(wanted: int | None, mayLeave: bool) -> None:
    """A layout with figures is left again unless it shows the user's own."""
    for layout in _all("Layout"):  # there is none without a main window
        now = layout.GetViewArrangement()
        isOurs = mayLeave and now in _WITH_FIGURES.values()
        if wanted and not isOurs:
            layout.SetAttribute(_RECORD, str(now))
        if wanted or isOurs:
            layout.SetViewArrangement(wanted or int(layout.GetAttribute(_RECORD) or _LAYOUTS.SlicerLayoutFourUpView))


def centre(pointMm: list[float]) -> None:
    slicer.util.setSliceViewerLayers(fit=True)
    for view in _all("Slice"):
        view.JumpSliceByOffsetting(*flipped(np.array(pointMm)).tolist())
