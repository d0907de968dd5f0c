"""Grid transform nodes to the engine's fields and back."""

import functools

import numpy as np
import slicer
import vtk

from lungreg.errors import InputError
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Grid
from LungRegLib.Nodes.Scene import Node, addNode
from LungRegLib.Nodes.Volumes import FLIP, extentOf, flipped
from LungRegLib.Nodes.Voxels import imageOf, voxelsOf

INTERPOLATION = "LungRegistration.Interpolation"
"""Marks our transforms, and sequences of them. Slicer loads every grid as cubic, which overshoots where lungs slide."""
_SAMPLING_MM = 3.0


def setField(node: Node, field: Field) -> None:
    """As in ITK, the field leads from where things land to where they come from: it is the transform from parent."""
    grid = field.grid.transformed(FLIP)
    # Double, as Slicer's own grids are: its writer of transform sequences takes no other type.
    image = imageOf(flipped(field.vectors_mm).astype(float))
    image.SetSpacing(grid.spacing_mm.tolist())
    image.SetOrigin(grid.origin_mm.tolist())
    direction = np.eye(4)
    direction[:3, :3] = grid.direction
    transform = slicer.vtkOrientedGridTransform()
    transform.SetDisplacementGridData(image)
    transform.SetGridDirectionMatrix(slicer.util.vtkMatrixFromArray(direction))
    transform.SetInterpolationModeToLinear()
    node.SetAndObserveTransformFromParent(transform)
    node.SetAttribute(INTERPOLATION, "linear")


def addTransform(field: Field, name: str, fixed: Node, moving: Node) -> Node:
    """A node that puts `moving` on `fixed`, with the references that SlicerRT's DICOM export looks for."""
    node = addNode("vtkMRMLGridTransformNode", name)
    setField(node, field)
    node.SetNodeReferenceID("spatialRegistrationFixed", fixed.GetID())
    node.SetNodeReferenceID("spatialRegistrationMoving", moving.GetID())
    return node


def parentsOf(node: Node) -> list[Node]:
    parent = node.GetParentTransformNode()
    return [parent, *parentsOf(parent)] if parent else []


def _storedGrid(node: Node, direction: str) -> Node | None:
    """The grid transform, if the node stores one in this direction and does not derive it by inversion."""
    transform = getattr(node, f"GetTransform{direction}As")("vtkOrientedGridTransform", False)
    if transform is not None:
        transform.Update()
    return None if transform is None or transform.GetInverseFlag() else transform


def fieldFromNode(node: Node) -> Field:
    transform = _storedGrid(node, "FromParent")
    if transform is None:
        raise InputError(
            f'"{node.GetName()}" has been inverted or edited since it was made. Undo that, or register again.'
        )
    image = transform.GetDisplacementGrid()
    vectors = voxelsOf(image)
    direction = slicer.util.arrayFromVTKMatrix(transform.GetGridDirectionMatrix())[:3, :3]
    grid = Grid(vectors.shape[:3], image.GetSpacing(), image.GetOrigin(), direction)
    return Field(flipped(vectors), grid.transformed(FLIP))


def sampledField(node: Node, grids: list[Grid]) -> Field:
    """Any transform node with its parents, from world, over the space that the grids fill."""
    if not isinstance(node, slicer.vtkMRMLTransformNode):
        raise InputError(f"The transform must be a transform node, not {node!r}.")
    grid = Grid.around(np.vstack([flipped(grid.corners_mm(0.5)) for grid in grids]), _SAMPLING_MM)
    fromWorld = vtk.vtkGeneralTransform()
    node.GetTransformFromWorld(fromWorld)
    sampler = vtk.vtkTransformToGrid()
    sampler.SetInput(fromWorld)
    sampler.SetGridScalarTypeToFloat()
    sampler.SetGridOrigin(grid.origin_mm.tolist())
    sampler.SetGridSpacing(grid.spacing_mm.tolist())
    sampler.SetGridExtent(extentOf(grid))
    sampler.Update()
    return Field(flipped(voxelsOf(sampler.GetOutput())), grid.transformed(FLIP))


def restoreInterpolation() -> None:
    """Make our transforms linear again, so that they move points as they did before the scene was saved."""
    nodes = [node for node in slicer.util.getNodesByClass("vtkMRMLTransformNode") if node.GetAttribute(INTERPOLATION)]
    for sequence in slicer.util.getNodesByClass("vtkMRMLSequenceNode"):
        if sequence.GetAttribute(INTERPOLATION):
            nodes += [sequence.GetNthDataNode(frame) for frame in range(sequence.GetNumberOfDataNodes())]
    for node in nodes:
        if transform := _storedGrid(node, "FromParent") or _storedGrid(node, "ToParent"):
            transform.SetInterpolationModeToLinear()


@functools.cache
def keepInterpolation(scene: Node) -> None:
    """From now on, restore the interpolation whenever a scene is loaded."""
    for event in (scene.EndImportEvent, scene.EndRestoreEvent):
        scene.AddObserver(event, lambda *_: restoreInterpolation())
    restoreInterpolation()
