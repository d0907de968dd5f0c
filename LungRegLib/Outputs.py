"""The worker's answers as nodes. Each function is the last step of one job."""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import slicer

from lungreg.analysis.table import Column, Table
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array
from lungreg.geometry.segment import Segment
from lungreg.geometry.volume import Volume
from lungreg.settings.maps import MAPS
from LungRegLib import Colours
from LungRegLib.Inputs import ChosenScan
from LungRegLib.Nodes import Dicom, Points, Sequences, Tables, Transforms
from LungRegLib.Nodes.Scene import Node, addNode, hierarchy, parentItem
from LungRegLib.Nodes.Segmentations import addSegmentation, setSegments
from LungRegLib.Nodes.Volumes import FLIP, addLabelMap, addVolume, browserOf, flipped, setVolume
from LungRegLib.Nodes.Voxels import imageOf
from LungRegLib.Process import Answers
from LungRegLib.Result import LOBE_ROLES, MAP_ROLES, Result

_MAPS = {  # name, quantity, units, colour table
    "jacobian": ("Jacobian", "volume ratio", "1", "Jacobian"),
    "uncertainty": ("Uncertainty", "uncertainty of the motion", "mm", "Error"),
    "inverse_consistency": ("Inverse consistency", "round-trip error", "mm", "Error"),
    "hyper_label": ("Hyper-labels", MAPS["hyper-label"].quantity, "1", "Ventilation"),
    "adi": ("ADI", "anisotropic deformation index", "1", "Error"),
    "sri": ("SRI", "slab-rod index", "1", "Jacobian"),
}
_ITV_COLOUR = (1.0, 0.82, 0.1)


def addRegistration(answer: Answers.Pair, scans: Sequence[ChosenScan]) -> Result:
    fixed, moving = (scans[number] for number in answer.order)
    here, there = fixed.shown.name, moving.shown.name
    result = _start(f"Ventilation of {here}" if answer.ventilation else f"{there} to {here}", fixed, answer.verdict)
    nodes = fixed.record(result, "fixed"), moving.record(result, "moving")
    motion = answer.motion
    result.add("movingToFixed", Transforms.addTransform(motion.forward, f"Transform {there} to {here}", *nodes))
    result.add("fixedToMoving", Transforms.addTransform(motion.backward, f"Transform {here} to {there}", *nodes[::-1]))
    result.add("movingOnFixed", addVolume(answer.movingOnFixed, f"{there} on {here}"), answer.movingOnFixed)
    Colours.setWindow(result.movingOnFixed, *Colours.lungWindow(answer.verdict.storedRanges["movingOnFixed"]))
    for role, name, mask in (("fixedLungs", here, answer.fixedLungs), ("movingLungs", there, answer.movingLungs)):
        result.add(role, addLabelMap(mask, f"Lungs of {name}"), mask)
    for role, name, labels in zip(LOBE_ROLES, (here, there), answer.lobes or (), strict=False):
        result.add(role, addLabelMap(labels, f"Lobes of {name}"), labels)
    for key, extra in answer.maps.items():
        result.add(MAP_ROLES[key], _extraMap(key, extra.volume, extra.usual, here), extra.volume)
    if map := answer.ventilation:
        name = f"Ventilation ({MAPS[answer.mapName].label.lower()}) on {here}"
        result.remember(mapName=answer.mapName)
        result.add("ventilation", _ventilation(result, map, name), map.volume)
    if volume := answer.reliability:
        node = result.add("reliability", addVolume(volume, f"Reliability on {here}"), volume)
        Colours.describeMap(node, "reliability of the map", "1", "Error", (0, 1))
    return result


def _start(name: str, scan: ChosenScan, verdict: Answers.Verdict) -> Result:
    result = Result.create(name, scan.source)
    result.remember(**asdict(verdict))
    return result


def _extraMap(key: str, volume: Volume, usual: tuple[float, float], scanName: str) -> Node:
    if key == "supervoxels":
        node = addLabelMap(volume, f"Supervoxels of {scanName}")
        node.GetDisplayNode().SetAndObserveColorNodeID(Colours.labelTable(int(volume.voxels.max()) + 1).GetID())
        return node
    name, quantity, units, table = _MAPS[key]
    node = addVolume(volume, f"{name} on {scanName}")
    reach = max(abs(value - 1) for value in usual)
    window = {"jacobian": (1 - reach, 1 + reach), "sri": (0.0, 1.0)}.get(key) or Colours.fromZero(*usual)
    Colours.describeMap(node, quantity, units, table, window)
    return node


def _ventilation(result: Result, map: Answers.Map, name: str) -> Node:
    node, kind = addVolume(map.volume, name), MAPS[result.recall("mapName")]
    Colours.describeMap(node, kind.quantity, kind.units, "Ventilation", Colours.fromZero(*map.usual))
    return node


def addMoved(
    moved: Volume | Array | dict[str, Segment], result: Result, item: Node, target: Node, labels: list[str], name: str
) -> Node:
    if isinstance(moved, dict):
        return result.file(addSegmentation(moved, name, target))
    if not isinstance(moved, Volume):
        return result.file(Points.addPoints(moved, labels, name, item.GetClassName()))
    node = addVolume(moved, name, item.GetClassName(), autoWindow=True)
    node.SetVoxelValueQuantity(item.GetVoxelValueQuantity())
    node.SetVoxelValueUnits(item.GetVoxelValueUnits())
    if item.GetDisplayNode():
        node.GetDisplayNode().CopyContent(item.GetDisplayNode())
        node.GetDisplayNode().SetAndObserveColorNodeID(item.GetDisplayNode().GetColorNodeID())
    if not Dicom.isDose(item):
        return result.file(node)
    Dicom.markAsDose(node, Dicom.doseUnits(item))
    hierarchy().CreateItem(parentItem(item), node)  # SlicerRT reads a dose's unit from its study
    return node


def addField(field: Field, result: Result, scan: Node) -> Node:
    """A vector volume in RAS, as the Transforms module makes one of a transform."""
    node = addNode("vtkMRMLVectorVolumeNode", f"DVF on {scan.GetName()}")
    node.SetVoxelVectorType(node.VoxelVectorTypeSpatial)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(FLIP @ field.grid.index_to_mm))
    node.SetAndObserveImageData(imageOf(flipped(field.vectors_mm)))
    node.CreateDefaultDisplayNodes()
    return result.file(node)


def addFunctionalLung(answer: Answers.Functional, result: Result, planningCT: ChosenScan | None) -> Result:
    exhale = result.required("fixed")
    here = exhale.GetName()
    for node in filter(None, (result.functionalLung, result.responseMap, result.planFunctionalLung)):
        node.SetDisplayVisibility(False)  # an earlier run's stay in the folder, since the user may have edited them
    percentiles = result.add("percentiles", addVolume(answer.percentiles, f"Ventilation percentiles on {here}"))
    Colours.describeMap(percentiles, "percentile", "%", "Ventilation", (0, 100))
    result.add("functionalLung", addSegmentation(answer.segments, f"Functional lung on {here}", exhale))
    result.functionalLung.SetDescription(answer.rule)
    result.add("responseMap", addSegmentation(answer.responseSegments, f"PRM on {here}", exhale))
    result.responseMap.SetDisplayVisibility(False)
    for key, index in answer.indices.items():
        if not getattr(result, MAP_ROLES[key]):
            result.add(MAP_ROLES[key], _extraMap(key, index.volume, index.usual, here), index.volume)
    for role in ("regions", "densities", "mechanics"):
        figures = getattr(answer, role)
        result.add(role, Tables.addTable(figures, figures.title))
    for role in ("planningCT", "planVentilation", "planFunctionalLung", "doseFigures", "histogram", "histogramChart"):
        result.refer(role, None)
    plan = answer.plan
    result.remember(planChecks=plan and [asdict(check) for check in plan.checks])
    if plan and planningCT:
        ct = planningCT.record(result, "planningCT")
        there = ct.GetName()
        result.remember(storedRanges=result.recall("storedRanges") | {"planningCT": plan.storedRange})
        result.add("planVentilation", _ventilation(result, plan.map, f"Ventilation on {there}"))
        result.add("planFunctionalLung", addSegmentation(plan.segments, f"Functional lung on {there}", ct))
        result.planFunctionalLung.GetDisplayNode().SetVisibility2DFill(False)  # outlines, over the map
    if plan and plan.doseFigures and (histogram := plan.histogram):
        result.add("doseFigures", Tables.addTable(plan.doseFigures, plan.doseFigures.title))
        table = result.add("histogram", Tables.addTable(histogram, f"{histogram.title} (table)"))
        curves = range(1, len(histogram.columns))
        result.add("histogramChart", Tables.addChart(table, histogram.title, curves, "Share of lung (%)"))
    return result


def addPhases(answer: Answers.Cycle, given: Sequence[ChosenScan], sequence: Node | None, contourName: str) -> Result:
    """The transforms and contours join the browser of the user's sequence, or a new one for a list of volumes."""
    scans = [given[number] for number in answer.order]
    reference = scans[answer.reference]
    here = reference.shown.name
    result = _start(f"Breathing cycle of {sequence.GetName() if sequence else here}", reference, answer.verdict)
    fixed = reference.record(result, "fixed")
    isGiven = sequence is not None
    if sequence:
        values = [sequence.GetNthIndexValue(number) for number in answer.order]
    else:
        values = answer.labels
        frames = (_frame(slicer.vtkMRMLScalarVolumeNode, setVolume, scan.shown) for scan in scans)
        sequence = result.file(Sequences.addSequence(zip(values, frames, strict=True), "Phases"))
        Dicom.markCopy(sequence, [scan.origin for scan in scans])
    browser = browserOf(sequence) or addNode("vtkMRMLSequenceBrowserNode", result.name)
    result.refer("browser", browser)
    result.remember(phaseValues=values)
    result.refer("playingScan", Sequences.play(sequence, browser))
    if not isGiven:
        Colours.setWindow(result.file(result.playingScan), *Colours.lungWindow(answer.verdict.storedRanges["fixed"]))

    def addPlaying(roles: tuple[str, str], name: str, frames: Any) -> None:
        node = result.add(roles[0], Sequences.addSequence(zip(values, frames, strict=True), name, sequence))
        result.add(roles[1], Sequences.play(node, browser))

    # Slicer loads a sequence's transforms as this class, and replaces a proxy of any other, stranding what is under it.
    fields = (_frame(slicer.vtkMRMLTransformNode, Transforms.setField, field) for field in answer.fields)
    addPlaying(("transforms", "playingTransform"), f"Transform {here} to each phase", fields)
    for node in (result.transforms, result.playingTransform):
        node.SetAttribute(Transforms.INTERPOLATION, "linear")
    middle = result.add("midPosition", addVolume(answer.midPosition, "Mid-position CT"))
    Colours.setWindow(middle, *Colours.lungWindow())
    table = result.add("curve", Tables.addTable(_withPhaseAxis(answer.curve), f"{answer.curve.title} (table)"))
    axis = table.GetNumberOfColumns() - 1
    result.add("curveChart", Tables.addChart(table, "Lung volume", range(1, 2), table.GetColumnName(1), axis))
    if track := answer.track:
        masks = ({contourName: Segment(mask.voxels, mask.grid, (0.9, 0.2, 0.2))} for mask in track.contours)
        frames = (_frame(slicer.vtkMRMLSegmentationNode, setSegments, mask) for mask in masks)
        addPlaying(("contours", "playingContour"), f"{contourName} in each phase", frames)
        itv = Segment(track.itv.voxels, track.itv.grid, _ITV_COLOUR)
        result.add("itv", addSegmentation({"ITV": itv}, f"ITV of {contourName}", fixed))
        path = Points.addPoints(track.path, answer.labels, f"Path of {contourName}", "vtkMRMLMarkupsClosedCurveNode")
        result.add("path", path)
    return result


def _withPhaseAxis(curve: Table) -> Table:
    """Slicer puts only numbers on an axis: the phases' percentages if their labels rise by those, or else a count."""
    found = [re.search(r"(\d+(?:\.\d+)?) ?%", label) for label in curve.column(curve.columns[0].key)]
    numbers = [float(match[1]) for match in found if match]
    axis = Column("axis", "Phase of the cycle", "%")
    if len(numbers) < len(found) or numbers != sorted(set(numbers)):
        axis, numbers = Column("axis", "Phase number"), list(range(1, len(found) + 1))
    rows = [row | {"axis": number} for row, number in zip(curve.rows, numbers, strict=True)]
    return replace(curve, columns=(*curve.columns, axis), rows=rows)


def _frame(nodeClass: type, fill: Any, content: Any) -> Node:
    node = nodeClass()
    fill(node, content)
    return node


def addDemo(answer: dict[str, Answers.DemoPhase]) -> dict[str, Node]:
    folder = hierarchy().CreateFolderItem(hierarchy().GetSceneItemID(), "Lung demo (generated)")
    nodes = {}
    for phase in ("exhale", "inhale"):
        nodes[phase] = addVolume(answer[phase].scan, f"Demo {phase}")
        Colours.setWindow(nodes[phase], *Colours.lungWindow())
        points = answer[phase].landmarks
        labels = [str(number + 1) for number in range(len(points))]
        nodes[f"{phase}Points"] = Points.addPoints(points, labels, f"Demo {phase} landmarks")
        nodes[f"{phase}Points"].SetDisplayVisibility(False)
        nodes[phase].SetNodeReferenceID(Points.OF_SCAN, nodes[f"{phase}Points"].GetID())
    for node in nodes.values():
        hierarchy().CreateItem(folder, node)
    return nodes
