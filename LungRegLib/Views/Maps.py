"""Views of maps and segments over a scan. Each function draws, and returns its caption."""

import functools
from typing import Literal

import numpy as np
import slicer

from lungreg.geometry.grid import Array
from lungreg.geometry.volume import Volume
from LungRegLib import Colours
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Nodes.Volumes import addVolume, nearestOn, volumeFromNode
from LungRegLib.Result import Result
from LungRegLib.Views import Screen, Surface

type Where = Literal["lungs", "known", "nonzero", "dose"]
"""What is coloured: the fixed scan's lungs, their part with a known breath, all but zero, or all but a faint dose."""
_FAINT = 0.05


def showScan(result: Result, role: str = "fixed") -> str:
    Screen.showLayers(Screen.scanOf(result, role))
    return f"{result.required(role).GetName()}: air is black, and soft tissue light."


def showMap(result: Result, role: str, title: str, scan: str = "fixed", *, where: Where = "lungs") -> str:
    source = result.required(role)
    volume = volumeFromNode(source, "the map")
    if where in ("lungs", "known"):
        mask = Volume(nearestOn(result.glance("fixedLungs"), volume.grid), volume.grid)
    else:
        lowest = _FAINT * Colours.windowOf(source)[1]
        mask = Volume(volume.voxels > lowest if where == "dose" else volume.voxels != 0, volume.grid)
    box = mask.bounding_box(2 * volume.grid.spacing_mm.max()) if mask.voxels.any() else (slice(0, 1),) * 3
    grid = volume.grid.cropped(box)
    known = inside = mask.voxels[box] != 0
    if where == "known" and result.reliability:
        known = inside & (nearestOn(result.glance("reliability"), volume.grid)[box] > 0)
    values = np.where(known, volume.voxels[box], np.float32(np.nan))
    if where != "dose":
        Screen.afterwards(functools.partial(Surface.showLungs, result, Volume(inside, grid), values.copy(), source))
    _overlay(result, Volume(_widened(values), grid), source, Screen.scanOf(result, scan), title)
    isWhole = np.count_nonzero(known) == np.count_nonzero(inside)
    return Colours.scaleOf(source) + " Uncoloured lung is unknown: it has no usable breath." * (not isWhole)


def _widened(values: Array) -> Array:
    """By one voxel, since interpolation spreads NaN by as much."""
    for axis in range(3):
        rows = np.moveaxis(values, axis, 0)
        for empty, beside in ((rows[1:], rows[:-1]), (rows[:-1], rows[1:])):
            np.copyto(empty, beside, where=np.isnan(empty))
    return values


def _overlay(result: Result, values: Volume, source: Node, scan: Node, title: str) -> None:
    """Any number could be a value of the map, so a copy marks with NaN where there is none."""
    node = Screen.temporary(result, addVolume(values, f"{source.GetName()} (view)"))
    with slicer.util.NodeModify(display := node.GetDisplayNode()):
        Colours.setWindow(node, *Colours.windowOf(source), source.GetDisplayNode().GetColorNodeID())
        display.SetThreshold(-1e30, 1e30)
        display.SetApplyThreshold(True)
    Screen.showLayers(scan, node, 0.6)
    # Last: a legend looks only once whether its volume is shown.
    Colours.addLegend(node, title + Colours.unitsOf(source))


def showSegments(result: Result, role: str) -> str:
    node = result.required(role)
    node.SetDisplayVisibility(True)
    segmentation = node.GetSegmentation()
    segments = map(segmentation.GetSegment, segmentation.GetSegmentIDs())
    return " ".join(f"{Colours.nameOf(part.GetColor()).capitalize()}: {part.GetName()}." for part in segments)


def showLobes(result: Result) -> str:
    Screen.showLayers(Screen.scanOf(result), label=result.fixedLobes)
    return "Each colour is one lobe, as the registration used it."


def showSupervoxels(result: Result) -> str:
    Screen.showLayers(Screen.scanOf(result), label=result.supervoxels)
    return "Each patch of colour is a supervoxel of the finest level. The colours are random."
