"""Ways to look at a result in the slice views. What a view needs besides the result's nodes goes with the next view."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import slicer
import vtk

from lungreg.errors import InputError
from lungreg.geometry.grid import Array
from lungreg.geometry.volume import Volume
from LungRegLib import Colours
from LungRegLib.Nodes.Scene import Node, removeVolume
from LungRegLib.Nodes.Tables import showChart, showTable
from LungRegLib.Nodes.Volumes import addColourVolume, addVolume, flipped, nearestOn, volumeFromNode
from LungRegLib.Nodes.Voxels import imageOf
from LungRegLib.Result import Result

_TEMPORARY = "LungRegistration.View"
_SEGMENTATIONS = ("functionalLung", "responseMap", "planFunctionalLung", "playingContour", "itv")
_CHECKER_MM = 40.0


@dataclass(frozen=True)
class View:
    label: str
    needs: tuple[str, ...]
    """The roles of the nodes that it shows."""
    draw: Callable[[Result], str]
    """Sets the views up, and returns what to look for."""

    def fits(self, result: Result) -> bool:
        return all(getattr(result, role) for role in self.needs)


def show(result: Result, name: str | None = None) -> str:
    """Show a view, and return its caption. Without a name: the first that fits, centred on the lungs."""
    fitting = [key for key, view in VIEWS.items() if view.fits(result)]
    if name not in (None, *fitting) or not fitting:
        raise InputError(f'"{result.name}" has no view {name!r}. It has: {", ".join(fitting) or "none"}.')
    earlier = [node for node in slicer.util.getNodesByClass("vtkMRMLVolumeNode") if node.GetAttribute(_TEMPORARY)]
    hideSegments()
    caption = VIEWS[name or fitting[0]].draw(result)
    for node in earlier:
        removeVolume(node)
    if name is None:
        _centre(result.recall("centre"))
    return caption


def hideSegments() -> None:
    for result in Result.inScene():
        for node in filter(None, (getattr(result, role) for role in _SEGMENTATIONS)):
            node.SetDisplayVisibility(False)


def showScan(node: Node) -> None:
    _layers(node)
    slicer.util.setSliceViewerLayers(fit=True)


def _centre(point: list[float]) -> None:
    slicer.util.setSliceViewerLayers(fit=True)
    for view in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        view.JumpSliceByOffsetting(*flipped(np.array(point)).tolist())


def _layers(
    back: Node, front: Node | None = None, opacity: float = 0.0, *, label: Node | None = None, add: bool = False
) -> None:
    slicer.util.setSliceViewerLayers(
        background=back, foreground=front, label=label, foregroundOpacity=opacity, labelOpacity=0.35 if label else 1.0
    )
    for layers in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
        layers.SetCompositing(layers.Add if add else layers.Alpha)


def _temporary(result: Result, node: Node) -> Node:
    node.SetAttribute(_TEMPORARY, "1")
    return result.file(node)


def _lungWindow(result: Result, role: str) -> tuple[float, float]:
    return Colours.lungWindow(result.recall("storedRanges").get(role))


def _ct(result: Result, role: str = "fixed") -> Node:
    """A scan for the background. A window that the user has set stays."""
    node = result.required(role)
    node.CreateDefaultDisplayNodes()
    if node.GetDisplayNode().GetAutoWindowLevel():
        Colours.setWindow(node, *_lungWindow(result, role))
    return node


def _plain(role: str, caption: str) -> Callable[[Result], str]:
    def draw(result: Result) -> str:
        _layers(_ct(result, role))
        return caption

    return draw


def _overlay(result: Result, role: str, scan: str, inside: Callable[[Volume], Array], title: str) -> None:
    """A map over a scan. Any number could be a value of the map, so a copy marks with NaN where there is none."""
    source = result.required(role)
    volume = volumeFromNode(source, "the map")
    mask = Volume(inside(volume), volume.grid)
    box = mask.bounding_box(2 * volume.grid.spacing_mm.max())
    values = np.where(mask.voxels[box], volume.voxels[box], np.float32(np.nan))
    for axis in range(3):  # one voxel more, since interpolation spreads NaN by as much
        rows = np.moveaxis(values, axis, 0)
        for empty, beside in ((rows[1:], rows[:-1]), (rows[:-1], rows[1:])):
            np.copyto(empty, beside, where=np.isnan(empty))
    node = _temporary(result, addVolume(Volume(values, volume.grid.cropped(box)), f"{source.GetName()} (view)"))
    low, high = Colours.windowOf(source)
    Colours.setWindow(node, low, high, source.GetDisplayNode().GetColorNodeID())
    node.GetDisplayNode().SetThreshold(float(np.nanmin(values)) - 1, float(np.nanmax(values)) + 1)
    node.GetDisplayNode().SetApplyThreshold(True)
    _layers(_ct(result, scan), node, 0.6)
    Colours.addLegend(
        node, title + Colours.unitsOf(source)
    )  # last: a legend looks only once whether its volume is shown


def _inLungs(result: Result) -> Callable[[Volume], Array]:
    return lambda volume: nearestOn(result.volume("fixedLungs"), volume.grid) > 0


def _map(role: str, caption: str) -> Callable[[Result], str]:
    def draw(result: Result) -> str:
        _overlay(result, role, "fixed", _inLungs(result), VIEWS[role].label)
        return f"{result.required(role).GetVoxelValueQuantity().GetCodeMeaning().capitalize()}. {caption}"

    return draw


def _twoColours(role: str, caption: str) -> Callable[[Result], str]:
    def draw(result: Result) -> str:
        layers = []
        for scan, colour in (("fixed", "Magenta"), (role, "Green")):
            name = f"{result.required(scan).GetName()} ({colour.lower()})"
            layers.append(_temporary(result, addVolume(result.volume(scan), name)))
            Colours.setWindow(layers[-1], *_lungWindow(result, scan), f"vtkMRMLColorTableNode{colour}")
        _layers(layers[0], layers[1], 1.0, add=True)
        return f"{result.fixed.GetName()} is magenta, {result.required(role).GetName()} green. {caption}"

    return draw


def _checkerboard(result: Result) -> str:
    fixed, warped = result.volume("fixed"), result.volume("movingOnFixed")
    (low, high), (otherLow, otherHigh) = (result.recall("storedRanges")[role] for role in ("fixed", "movingOnFixed"))
    k, j, i = (
        (np.arange(count) * step // _CHECKER_MM % 2).astype(bool)
        for count, step in zip(fixed.grid.shape, fixed.grid.spacing_mm[::-1], strict=True)
    )
    voxels = (warped.voxels - np.float32(otherLow)) * np.float32((high - low) / (otherHigh - otherLow)) + np.float32(
        low
    )
    np.copyto(voxels, fixed.voxels, where=k[:, None, None] ^ (j[:, None] ^ i))
    node = _temporary(result, addVolume(Volume(voxels, fixed.grid), f"{result.name} (checkerboard)"))
    Colours.setWindow(node, *_lungWindow(result, "fixed"))
    _layers(node)
    return "Squares of the two scans after registration. Vessels and the lungs' edges should run on across them."


def _field(result: Result) -> str:
    """Each slice view gets a volume of its own, in which hue is the direction in that view's plane."""
    field = result.motion().forward
    vectors = flipped(field.vectors_mm)
    inside = _inLungs(result)(Volume(field.vectors_mm[..., 0], field.grid))
    full = max(float(np.percentile(np.linalg.norm(vectors[inside], axis=1), 98)), 1.0)
    scan, (air, bone) = result.volume("fixed"), result.recall("storedRanges")["fixed"]
    body = inside | (nearestOn(scan, field.grid, air) > 0.75 * air + 0.25 * bone)
    _layers(_ct(result), None, 0.6)
    logics = slicer.app.applicationLogic().GetSliceLogics()
    for logic in logics or ():
        axes = slicer.util.arrayFromVTKMatrix(logic.GetSliceNode().GetSliceToRAS())[:3, :2].astype(np.float32)
        right, up = np.moveaxis(vectors @ axes, -1, 0)
        hsv = np.arctan2(up, right) / (2 * np.pi) % 1, np.minimum(np.hypot(right, up) / full, 1), body
        converter = vtk.vtkImageHSVToRGB()
        converter.SetInputData(imageOf((np.stack(hsv, axis=-1) * 255).astype(np.uint8)))
        converter.Update()
        name = f"{result.name} (field, {logic.GetSliceNode().GetLayoutName()} view)"
        node = _temporary(result, addColourVolume(converter.GetOutput(), field.grid, name))
        Colours.setWindow(node, 0, 255)
        node.GetDisplayNode().SetThreshold(1, 255)  # black is the air around the patient
        node.GetDisplayNode().SetApplyThreshold(True)
        logic.GetSliceCompositeNode().SetForegroundVolumeID(node.GetID())
    return (
        f"Motion from {result.fixed.GetName()} in each view's plane: red to the right, yellow-green up, cyan to the "
        f"left, violet down. White is none; full colour is {full:.0f} mm."
    )


def _supervoxels(result: Result) -> str:
    _layers(_ct(result), label=result.supervoxels)
    return "The supervoxels of the finest level."


def _functional(segments: str, table: str, caption: str) -> Callable[[Result], str]:
    def draw(result: Result) -> str:
        _layers(_ct(result))
        result.required(segments).SetDisplayVisibility(True)
        showTable(result.required(table))
        return " ".join(
            filter(None, (caption, *(result.required(role).GetDescription() for role in (segments, table))))
        )

    return draw


def _plan(result: Result) -> str:
    _overlay(result, "planVentilation", "planningCT", lambda volume: volume.voxels != 0, "Ventilation")
    result.planFunctionalLung.SetDisplayVisibility(True)
    if result.doseFigures and result.histogramChart:
        showChart(result.histogramChart)
        showTable(result.doseFigures)
    return "The map and the functional lung on the planning CT."


def _cycle(result: Result) -> str:
    _layers(_ct(result, "playingScan"))
    for node in filter(None, (result.playingContour, result.itv)):
        node.SetDisplayVisibility(True)
    if result.curveChart:
        showChart(result.curveChart)
    slicer.modules.sequences.showSequenceBrowser(result.browser)
    return (
        f"Press play in the sequence toolbar. Whatever was drawn on {result.fixed.GetName()} breathes along under "
        f"the transform {result.playingTransform.GetName()}."
    )


_WARPED = "fixed", "movingOnFixed"
_LUNGS = "fixed", "fixedLungs"
VIEWS = {
    "ventilation": View(
        "Ventilation", (*_LUNGS, "ventilation"), _map("ventilation", "Yellow lung takes in most air, violet least.")
    ),
    "after": View("After", _WARPED, _twoColours("movingOnFixed", "What matches is grey.")),
    "before": View("Before", ("fixed", "moving"), _twoColours("moving", "Colour is motion.")),
    "checkerboard": View("Checkerboard", _WARPED, _checkerboard),
    "field": View("Field", (*_LUNGS, "movingToFixed", "fixedToMoving"), _field),
    "jacobian": View(
        "Jacobian", (*_LUNGS, "jacobian"), _map("jacobian", "Red lung is larger in the moving scan, blue smaller.")
    ),
    "uncertainty": View("Uncertainty", (*_LUNGS, "uncertainty"), _map("uncertainty", "Bright is unsure.")),
    "inverseConsistency": View(
        "Consistency",
        (*_LUNGS, "inverseConsistency"),
        _map("inverseConsistency", "How far from its start a point ends after moving there and back."),
    ),
    "hyperLabel": View("Hyper-labels", (*_LUNGS, "hyperLabel"), _map("hyperLabel", "Yellow lung expands most.")),
    "supervoxels": View("Supervoxels", ("fixed", "supervoxels"), _supervoxels),
    "functionalLung": View(
        "Functional lung", ("fixed", "functionalLung", "regions"), _functional("functionalLung", "regions", "")
    ),
    "responseMap": View(
        "Response map",
        ("fixed", "responseMap", "densities"),
        _functional("responseMap", "densities", "The parametric response map, meant for breath-hold scans."),
    ),
    "plan": View("Plan", ("planningCT", "planVentilation", "planFunctionalLung"), _plan),
    "cycle": View("Cycle", ("fixed", "browser", "playingScan", "playingTransform"), _cycle),
    "midPosition": View(
        "Mid-position", ("midPosition",), _plain("midPosition", "Every tissue at its mean place over the breath.")
    ),
    "scan": View("Scan only", ("fixed",), _plain("fixed", "")),
}
