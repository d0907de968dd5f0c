"""Colour tables, windows and legends. The tables are built here because Slicer reads its own from files."""

import colorsys
from typing import Any

import numpy as np
import slicer

from lungreg.geometry.grid import Array
from LungRegLib.Nodes.Scene import Node

_TABLES = {
    "Ventilation": ("#30125e", "#2c5fa8", "#1fa39a", "#8fd345", "#fdf03a"),
    "Jacobian": ("#1f4fb0", "#86b4e6", "#f4f4f4", "#f0a070", "#b5182b"),
    "Error": ("#140b34", "#6b1a7a", "#cf3f4a", "#fb9a1e", "#fcf6a4"),
}
_ENDS = {"Ventilation": ("violet", "yellow"), "Jacobian": ("blue", "red"), "Error": ("black", "yellow")}
_HUES = {15: "red", 42: "orange", 70: "yellow", 165: "green", 190: "cyan", 255: "blue", 290: "violet", 340: "magenta"}
"""By the angle at which each ends."""
_SCHEME = "99LUNGREG"
_LEGEND_VIEW = "vtkMRMLSliceNodeYellow"
_MARK = "LungRegistration.Colours"


def colourTable(name: str) -> Node:
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in _TABLES[name]]) / 255
    channels = [np.interp(np.linspace(0, 1, 256), np.linspace(0, 1, len(stops)), channel) for channel in stops.T]
    return _table(name, np.column_stack([*channels, np.ones(256)]))


def labelTable(count: int) -> Node:
    """Slicer's own tables end at a few hundred labels. Label 0 is transparent."""
    colours = np.random.default_rng(0).uniform(0.2, 1.0, (2 ** count.bit_length(), 4))
    colours[:, 3] = np.arange(len(colours)) > 0
    return _table(f"Labels {len(colours)}", colours)


def _table(name: str, colours: Array) -> Node:
    """Made once for a scene, and saved with it."""
    for node in slicer.util.getNodesByClass("vtkMRMLColorTableNode"):
        if node.GetAttribute(_MARK) == name:
            return node
    node = slicer.vtkMRMLColorTableNode()
    node.SetTypeToUser()
    node.SetName(f"LungRegistration {name}")
    node.SetAttribute(_MARK, name)
    node.SetNumberOfColors(len(colours))
    node.GetLookupTable().SetNanColor(0.5, 0.5, 0.5, 1.0)
    for index, colour in enumerate(colours.tolist()):
        node.SetColor(index, str(index), *colour)
    return slicer.mrmlScene.AddNode(node)


def setWindow(node: Node, low: float, high: float, colourID: str | None = None) -> None:
    display = node.GetDisplayNode()
    display.SetAutoWindowLevel(False)
    display.SetWindowLevelMinMax(low, high)
    if colourID:
        display.SetAndObserveColorNodeID(colourID)


def windowOf(node: Node) -> tuple[float, float]:
    return node.GetDisplayNode().GetWindowLevelMin(), node.GetDisplayNode().GetWindowLevelMax()


def lungWindow(storedRange: tuple[float, float] | None = None) -> tuple[float, float]:
    """For a node that stores these values for -1000 and 1000 HU."""
    low, high = storedRange or (-1000, 1000)
    return low, low + 0.6 * (high - low)


def fromZero(low: float, high: float) -> tuple[float, float]:
    return min(low, 0.0), max(high, 1e-6)


def describeMap(node: Node, quantity: str, units: str, table: str, window: tuple[float, float]) -> None:
    """Give a map its quantity, its UCUM units, which the data probe shows, and its colours."""
    node.SetVoxelValueQuantity(_code(quantity, _SCHEME, quantity))
    node.SetVoxelValueUnits(_code(units, "UCUM", "no units" if units == "1" else units))
    setWindow(node, *window, colourTable(table).GetID())


def _code(value: str, scheme: str, meaning: str) -> Any:
    entry = slicer.vtkCodedEntry()
    entry.SetValueSchemeMeaning(value, scheme, meaning)
    return entry


def unitsOf(node: Node) -> str:
    units = node.GetVoxelValueUnits().GetCodeValue()
    return "" if units == "1" else f" ({units})"


def isOurMap(node: Node) -> bool:
    quantity = node.GetVoxelValueQuantity()
    return bool(quantity) and quantity.GetCodingSchemeDesignator() == _SCHEME


def nameOf(colour: tuple[float, float, float]) -> str:
    hue, saturation, _ = colorsys.rgb_to_hsv(*colour)
    return "grey" if saturation < 0.15 else next((name for end, name in _HUES.items() if 360 * hue < end), "red")


def scaleOf(node: Node) -> str:
    """A sentence on what a map's colours mean."""
    quantity = node.GetVoxelValueQuantity().GetCodeMeaning()
    table = node.GetDisplayNode().GetColorNode()
    names = _ENDS.get(table and table.GetAttribute(_MARK), ("the first colour", "the last"))
    low, high = (f"{name} at {_labelFormat(node) % end}" for name, end in zip(names, windowOf(node), strict=True))
    return f"{quantity[0].upper()}{quantity[1:]}{unitsOf(node)}, from {low} to {high}."


def _labelFormat(node: Node) -> str:
    largest = max(map(abs, windowOf(node)))
    return "%.2g" if largest < 0.1 else "%.2f" if largest < 10 else "%.0f"


def addLegend(node: Node, title: str) -> None:
    """In the sagittal view, where the chest is narrow enough to leave room for it."""
    legend = slicer.modules.colors.logic().AddDefaultColorLegendDisplayNode(node)
    with slicer.util.NodeModify(legend):
        legend.SetViewNodeIDs([_LEGEND_VIEW])
        legend.SetTitleText(title)
        legend.SetLabelFormat(_labelFormat(node))
        legend.SetPosition(0.98, 0.4)
        legend.SetSize(0.1, 0.55)
        for text in (legend.GetTitleTextProperty(), legend.GetLabelTextProperty()):
            text.SetFontFamilyToArial()
            text.SetBackgroundColor(0, 0, 0)
            text.SetBackgroundOpacity(0.8)
