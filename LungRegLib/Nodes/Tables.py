"""The engine's tables as table and plot nodes."""

import itertools

import slicer
import vtk

from lungreg.analysis.table import Table
from LungRegLib.Nodes.Scene import Node, addNode

# Told apart with any colour vision.
_LINE_COLOURS = ((0.0, 0.45, 0.7), (0.84, 0.37, 0.0), (0.0, 0.62, 0.45), (0.8, 0.47, 0.65), (0.0, 0.0, 0.0))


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


def addChart(table: Node, name: str, columns: range, yTitle: str) -> Node:
    """Plot the columns with these numbers against the first. Text in the first becomes the labels of the axis."""
    isLabelled = isinstance(table.GetTable().GetColumn(0), vtk.vtkStringArray)
    chart = addNode("vtkMRMLPlotChartNode", name)
    chart.SetTitle(name)
    chart.SetXAxisTitle(table.GetColumnName(0))
    chart.SetYAxisTitle(yTitle)
    chart.SetLegendVisibility(len(columns) > 1)
    for heading, colour in zip(map(table.GetColumnName, columns), itertools.cycle(_LINE_COLOURS), strict=False):
        series = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLPlotSeriesNode", heading)  # the legend shows its name
        series.SetPlotType(series.PlotTypeLine if isLabelled else series.PlotTypeScatter)
        series.SetAndObserveTableNodeID(table.GetID())
        (series.SetLabelColumnName if isLabelled else series.SetXColumnName)(table.GetColumnName(0))
        series.SetYColumnName(heading)
        series.SetColor(colour)
        series.SetMarkerStyle(series.MarkerStyleCircle if isLabelled else series.MarkerStyleNone)
        chart.AddAndObservePlotSeriesNodeID(series.GetID())
    return chart


def showChart(chart: Node) -> None:
    slicer.modules.plots.logic().ShowChartInLayout(chart)


def showTable(table: Node) -> None:
    if layout := slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode"):  # there is none without a main window
        layout.SetViewArrangement(slicer.vtkSlicerTablesLogic.GetLayoutWithTable(layout.GetViewArrangement()))
    application = slicer.app.applicationLogic()
    application.GetSelectionNode().SetActiveTableID(table.GetID())
    application.PropagateTableSelection()
