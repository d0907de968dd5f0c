"""Volume nodes to the engine's volumes and back. Nodes are in RAS and may have parents; the engine is in world LPS."""

from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from lungreg.errors import InputError
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.volume import Volume
from lungreg.io.files import describe
from LungRegLib.Nodes.Scene import Node, addNode

Part = Any
"""A node; or a pair that names a part of one: (sequence, frame number), or (segmentation, segment name or names)."""

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
"""RAS to LPS, and back."""


def flipped(points: Array) -> Array:
    """Points or vectors from RAS to LPS, or back."""
    return points * np.array([-1, -1, 1], points.dtype)


def split(part: Part) -> tuple[Node, Any]:
    return part if isinstance(part, tuple) else (part, None)


def isProxy(node: Node) -> bool:
    """Whether a sequence browser replaces the node's voxels as it plays."""
    return slicer.modules.sequences.logic().GetFirstBrowserNodeForProxyNode(node) is not None


def nameOf(part: Part) -> str:
    node, frame = split(part)
    return node.GetName() if frame is None else f"{node.GetName()} [{frameLabels(node)[frame]}]"


def frameLabels(sequence: Node) -> list[str]:
    """What the scanner called each frame, if the importer kept that; otherwise the index values."""
    values = [sequence.GetNthIndexValue(frame) for frame in range(sequence.GetNumberOfDataNodes())]
    labels = (sequence.GetAttribute("MultiVolume.FrameLabels") or "").split(",")
    return labels if len(labels) == len(values) > 1 else values


def browserOf(sequence: Node) -> Node | None:
    return slicer.modules.sequences.logic().GetFirstBrowserNodeForSequenceNode(sequence)


def volumeFromNode(part: Part, name: str, *, labels: bool = False) -> Volume:
    """A volume node or a frame, as the views show it. The voxels may be the node's own: use them at once."""
    node, frame = split(part)
    if not isinstance(node, slicer.vtkMRMLNode):
        raise InputError(f"{describe(name)} must be a node, not {node!r}.")
    shown = node
    if node.IsA("vtkMRMLSequenceNode"):
        count = node.GetNumberOfDataNodes()
        if frame not in range(count):
            raise InputError(f"{describe(name)} is a sequence of {count} frames: give it as (sequence, frame from 0).")
        browser = browserOf(node)
        shown, node = browser and browser.GetProxyNode(node), node.GetNthDataNode(frame)
    image = node.GetImageData() if node.IsA("vtkMRMLVolumeNode") else None
    if image is None or not image.GetNumberOfPoints():
        raise InputError(f'{describe(name)}, "{node.GetName()}", holds no image.')
    if image.GetNumberOfScalarComponents() != 1:
        raise InputError(
            f'{describe(name)}, "{node.GetName()}", has several values a voxel. Load a 4DCT as a sequence.'
        )
    matrix = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return volumeInWorld(image, matrix, shown and shown.GetParentTransformNode(), labels=labels)


def volumeInWorld(image: Any, ijkToRas: Any, parent: Node | None, *, labels: bool) -> Volume:
    """A rotation, shift or scaling only moves the grid. A shear or a warp needs the voxels resampled."""
    voxels = voxelsOf(image)
    fromFirstVoxel = np.eye(4)
    fromFirstVoxel[:3, 3] = image.GetExtent()[::2]
    local = Grid.from_matrix(voxels.shape, slicer.util.arrayFromVTKMatrix(ijkToRas) @ fromFirstVoxel)
    if parent is None:
        return Volume(voxels, local.transformed(FLIP))
    if parent.IsTransformToWorldLinear():
        world = local.transformed(FLIP @ slicer.util.arrayFromTransformMatrix(parent, toWorld=True))
        if np.allclose(world.direction.T @ world.direction, np.eye(3), atol=1e-4):
            return Volume(voxels, world)
    toWorld, fromWorld = vtk.vtkGeneralTransform(), vtk.vtkGeneralTransform()
    parent.GetTransformToWorld(toWorld)
    parent.GetTransformFromWorld(fromWorld)
    world = _gridAround(local, toWorld)
    reading = vtk.vtkGeneralTransform()
    reading.PostMultiply()
    reading.Concatenate(slicer.util.vtkMatrixFromArray(world.index_to_mm))
    reading.Concatenate(fromWorld)
    reading.Concatenate(slicer.util.vtkMatrixFromArray(local.mm_to_index))
    outside = 0 if labels else image.GetScalarRange()[0]
    return Volume(_resampled(voxels, reading, world, labels, outside), world.transformed(FLIP))


def voxelsOf(image: Any) -> Array:
    values = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars())
    return values.reshape(*image.GetDimensions()[::-1], *values.shape[1:])


def extentOf(grid: Grid) -> list[int]:
    return [end for count in grid.size.tolist() for end in (0, count - 1)]


def _gridAround(local: Grid, toWorld: Any) -> Grid:
    """A square-cornered grid around the moved voxels, whose axes and spacing follow theirs on average."""
    index = np.indices((9, 9, 9)).reshape(3, -1).T / 8 * (local.size - 1)
    moved = np.array([toWorld.TransformPoint(point) for point in local.to_mm(index).tolist()])
    steps = np.linalg.lstsq(index - index.mean(axis=0), moved - moved.mean(axis=0), rcond=None)[0].T
    left, _, right = np.linalg.svd(steps)
    spacing = np.where(local.size > 1, np.linalg.norm(steps, axis=0), local.spacing_mm)
    return Grid.around(moved, spacing, left @ right)


def imageOf(voxels: Array) -> Any:
    """A copy of `[k, j, i]` or `[k, j, i, component]`, in index space."""
    image = vtk.vtkImageData()
    image.SetDimensions(voxels.shape[2::-1])
    image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(voxels.reshape(-1, *voxels.shape[3:]), deep=True))
    return image


def nearestOn(volume: Volume, grid: Grid, outside: float = 0) -> Array:
    if volume.grid.matches(grid):
        return volume.voxels
    reading = vtk.vtkTransform()
    reading.SetMatrix((volume.grid.mm_to_index @ grid.index_to_mm).ravel())
    return _resampled(volume.voxels, reading, grid, True, outside)


def _resampled(voxels: Array, reading: Any, grid: Grid, nearest: bool, outside: float) -> Array:
    """`reading` takes the indices of `grid` to those of `voxels`."""
    indexed = imageOf(voxels)
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(indexed)
    reslice.SetResliceTransform(reading)
    reslice.SetInterpolationMode(vtk.VTK_NEAREST_INTERPOLATION if nearest else vtk.VTK_LINEAR_INTERPOLATION)
    reslice.SetBackgroundLevel(outside)
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    reslice.SetOutputExtent(extentOf(grid))
    reslice.Update()
    return voxelsOf(reslice.GetOutput())


def setVolume(node: Node, volume: Volume) -> None:
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(FLIP @ volume.grid.index_to_mm))
    narrower = {"bool": np.uint8, "int64": np.int32}.get(volume.voxels.dtype.name, volume.voxels.dtype)
    slicer.util.updateVolumeFromArray(node, volume.voxels.astype(narrower, copy=False))


def addVolume(
    volume: Volume, name: str, className: str = "vtkMRMLScalarVolumeNode", *, autoWindow: bool = False
) -> Node:
    """Without `autoWindow` the caller sets the window, which saves a histogram of the voxels."""
    node = addNode(className, name)
    node.CreateDefaultDisplayNodes()
    if node.GetDisplayNode().IsA("vtkMRMLScalarVolumeDisplayNode"):
        node.GetDisplayNode().SetAutoWindowLevel(autoWindow)
    setVolume(node, volume)
    return node


def addLabelMap(volume: Volume, name: str) -> Node:
    node = addVolume(volume, name, "vtkMRMLLabelMapVolumeNode")
    node.GetDisplayNode().SetAndObserveColorNodeID("vtkMRMLColorTableNodeLabels")
    return node


def addColourVolume(image: Any, grid: Grid, name: str) -> Node:
    node = addNode("vtkMRMLVectorVolumeNode", name)
    node.SetVoxelVectorType(node.VoxelVectorTypeColorRGB)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(FLIP @ grid.index_to_mm))
    node.SetAndObserveImageData(image)
    node.CreateDefaultDisplayNodes()
    return node
