"""The engine's tables as table and plot nodes."""

import itertools

import slicer
import vtk

from lungreg.analysis.table import Table
from LungRegLib.Nodes.Scene import Node, addNode

# Told apart with any colour vision.
_LINE_COLOURS = ((0.0, 0.45, 0.7), (0.84, 0.37, 0.0), (0.0, 0.62, 0.45), (0.8, 0.47, 0.65), (0.0, 0.0, 0.0))
_FONT_SIZE = 11


def addTable(table: Table, name: str) -> Node:
    content = vtk.vtkTable()
    for column in table.columns:
        values = table.column(column.key)
        isText = any(isinstance(value, str) for value in values)
        cells = vtk.vtkStringArray() if isText else vtk.vtkDoubleArray()
        cells.SetName(column.heading)
        for value in values:
            cells.InsertNextValue(value if isText else round(value, column.decimals))
        content.AddColumn(cells)
    node = addNode("vtkMRMLTableNode", name)
    node.SetAndObserveTable(content)
    node.SetUseColumnTitleAsColumnHeader(True)
    node.SetDescription(table.note)
    node.SetLocked(True)
    return node


def addChart(table: Node, name: str, columns: range, yTitle: str, against: int = 0) -> Node:
    """Plot the columns with these numbers against one of numbers. Text in the first column labels the points."""
    isLabelled = isinstance(table.GetTable().GetColumn(0), vtk.vtkStringArray)
    chart = addNode("vtkMRMLPlotChartNode", name)
    chart.SetTitle(name)
    chart.SetXAxisTitle(table.GetColumnName(against))
    chart.SetYAxisTitle(yTitle)
    for part in ("Title", "AxisTitle", "AxisLabel", "Legend"):  # Slicer's sizes do not fit a quarter of a small screen
        getattr(chart, f"Set{part}FontSize")(_FONT_SIZE)
    chart.SetLegendVisibility(len(columns) > 1)
    for heading, colour in zip(map(table.GetColumnName, columns), itertools.cycle(_LINE_COLOURS), strict=False):
        series = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLPlotSeriesNode", heading)  # the legend shows its name
        series.SetPlotType(series.PlotTypeScatter)
        series.SetAndObserveTableNodeID(table.GetID())
        series.SetXColumnName(table.GetColumnName(against))
        series.SetLabelColumnName(table.GetColumnName(0) if isLabelled else "")
        series.SetYColumnName(heading)
        series.SetColor(colour)
        series.SetMarkerStyle(series.MarkerStyleCircle if isLabelled else series.MarkerStyleNone)
        chart.AddAndObservePlotSeriesNodeID(series.GetID())
    return chart
