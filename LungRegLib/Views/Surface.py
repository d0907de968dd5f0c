"""The lungs in the 3D view, in the colours of the map just under their surface."""

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from lungreg.geometry.grid import Array, neighbours
from lungreg.geometry.volume import Volume
from LungRegLib import Colours
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Nodes.Volumes import flipped
from LungRegLib.Nodes.Voxels import imageOf
from LungRegLib.Result import Result
from LungRegLib.Views import Screen

_CELLS = 64
"""Along the scan's longest side."""
_PLAIN = 0.78, 0.78, 0.8


def showLungs(result: Result, lungs: Volume, values: Array | None = None, like: Node | None = None) -> None:
    """`values` lie on the lungs' grid, with NaN where there is none, and take the colours of the node `like`."""
    grid = lungs.grid
    steps = np.maximum((grid.size * grid.spacing_mm).max() / _CELLS // grid.spacing_mm, 1).astype(int)
    every = tuple(slice(None, None, step) for step in steps[::-1].tolist())
    inside = lungs.voxels[every] != 0
    contour = vtk.vtkFlyingEdges3D()
    contour.SetInputData(imageOf(_blurred(inside)))
    contour.SetValue(0, 0.5)
    contour.ComputeNormalsOff()
    contour.ComputeScalarsOff()
    contour.Update()
    mesh = contour.GetOutput()
    if not mesh.GetNumberOfPoints():
        return
    indices = numpy_support.vtk_to_numpy(mesh.GetPoints().GetData()).copy()
    points = flipped(grid.cropped(every).to_mm(indices - 1))
    mesh.GetPoints().SetData(numpy_support.numpy_to_vtk(points, deep=True))
    if values is not None:
        known = inside & np.isfinite(values[every])
        at = tuple(np.rint(indices).astype(int).T[::-1])
        sums, weights = (_blurred(part)[at] for part in (np.where(known, values[every], 0), known))
        scalars = numpy_support.numpy_to_vtk(sums / np.where(weights > 0, weights, np.nan), deep=True)
        scalars.SetName("Map")
        mesh.GetPointData().SetScalars(scalars)
    smooth = vtk.vtkWindowedSincPolyDataFilter()
    smooth.SetInputData(mesh)
    smooth.SetPassBand(0.02)
    smooth.NormalizeCoordinatesOn()
    normals = vtk.vtkPolyDataNormals()
    normals.SetInputConnection(smooth.GetOutputPort())
    normals.SplittingOff()
    normals.AutoOrientNormalsOn()
    normals.Update()
    model = Screen.temporary(result, slicer.modules.models.logic().AddModel(normals.GetOutput()))
    model.SetName(f"{result.name} (lung surface)")
    with slicer.util.NodeModify(display := model.GetDisplayNode()):
        display.SetColor(_PLAIN)
        display.SetAmbient(0.15)
        if like:
            display.SetScalarRangeFlag(display.UseManualScalarRange)
            display.SetScalarRange(*Colours.windowOf(like))
            display.SetActiveScalar("Map", vtk.vtkAssignAttribute.POINT_DATA)
            display.SetAndObserveColorNodeID(like.GetDisplayNode().GetColorNodeID())
            display.SetScalarVisibility(True)


def showPlainLungs(result: Result) -> None:
    """Unless the view has drawn them with a map."""
    if result.fixedLungs and not _surfaces():
        showLungs(result, result.glance("fixedLungs"))


def _blurred(voxels: Array) -> Array:
    """By (1, 2, 1) along each axis, with an empty voxel added all round so that the surface closes."""
    result = np.pad(voxels.astype(np.float32), 1)
    for axis in range(3):
        (here, there), before = neighbours(axis), result / 4
        result /= 2
        result[here] += before[there]
        result[there] += before[here]
    return result


def _surfaces() -> list[Node]:
    return [node for node in Screen.temporaries() if node.IsA("vtkMRMLModelNode")]


def faceLungs() -> None:
    """Let the 3D views look at the lungs from the front."""
    models = _surfaces()
    if not models or not slicer.app.layoutManager():
        return
    slicer.app.layoutManager().resetThreeDViews()
    bounds = np.reshape(models[0].GetPolyData().GetBounds(), (3, 2))
    middle, size = bounds.mean(axis=1), np.ptp(bounds, axis=1).max()
    for camera in slicer.util.getNodesByClass("vtkMRMLCameraNode"):
        camera.SetFocalPoint(*middle)
        camera.SetPosition(*middle + np.array([0, 2.5 * size, 0]))
        camera.SetViewUp(0, 0, 1)
        camera.ResetClippingRange()
