"""Markups nodes to rows of world LPS points and back."""

import numpy as np
import slicer

from lungreg.errors import InputError
from lungreg.geometry.grid import Array
from lungreg.io.files import describe
from LungRegLib.Nodes.Scene import Node, addNode
from LungRegLib.Nodes.Volumes import flipped

POINT_LIST = "vtkMRMLMarkupsFiducialNode"
OF_SCAN = "LungRegistration.Landmarks"
"""The reference from a demo scan to its landmarks."""


def pointsFromNode(node: Node, name: str) -> Array:
    if not isinstance(node, slicer.vtkMRMLMarkupsFiducialNode | slicer.vtkMRMLMarkupsCurveNode):
        raise InputError(f"{describe(name)} must be a point list or a curve.")
    count = node.GetNumberOfControlPoints()
    if not count or node.GetNumberOfDefinedControlPoints() < count:
        problem = "has points that are not placed" if count else "has no points"
        raise InputError(f'{describe(name)}, "{node.GetName()}", {problem}.')
    return flipped(slicer.util.arrayFromMarkupsControlPoints(node, world=True))


def labelsOf(node: Node) -> list[str]:
    return [node.GetNthControlPointLabel(n) for n in range(node.GetNumberOfControlPoints())]


def addPoints(points: Array, labels: list[str], name: str, className: str = POINT_LIST) -> Node:
    node = addNode(className, name)
    node.CreateDefaultDisplayNodes()
    with slicer.util.NodeModify(node):
        for point, label in zip(flipped(np.asarray(points)).tolist(), labels, strict=True):
            node.AddControlPoint(point, label)
    node.SetLocked(True)
    return node
