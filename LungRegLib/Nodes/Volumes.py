"""Volume nodes to the engine's volumes and back. Nodes are in RAS and may have parents; the engine is in world LPS."""

from typing import Any

import numpy as np
import slicer
import vtk

from lungreg.errors import InputError
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.volume import Volume
from lungreg.io.dicom import spacing
from lungreg.io.files import describe
from LungRegLib.Nodes.Scene import Node, addNode
from LungRegLib.Nodes.Voxels import imageOf, voxelsOf

Part = Any
"""A node; or a pair that names a part of one: (sequence, frame number), or (segmentation, segment name or names)."""

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
"""RAS to LPS, and back."""
_UNMOVED_MM = 0.1


def flipped(points: Array) -> Array:
    """Points or vectors from RAS to LPS, or back."""
    return points * np.array([-1, -1, 1], points.dtype)


def split(part: Part) -> tuple[Node, Any]:
    return part if isinstance(part, tuple) else (part, None)


def playedFrame(part: Part) -> Part | None:
    """The frame that a node shows, if a sequence browser replaces its voxels as it plays."""
    node, frame = split(part)
    browser = frame is None and slicer.modules.sequences.logic().GetFirstBrowserNodeForProxyNode(node)
    if not browser:
        return None
    sequence = browser.GetSequenceNode(node)
    value = browser.GetMasterSequenceNode().GetNthIndexValue(max(browser.GetSelectedItemNumber(), 0))
    return sequence, max(sequence.GetItemNumberFromIndexValue(value, False), 0)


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
    if node.IsA("vtkMRMLSequenceNode") and frame not in range(count := node.GetNumberOfDataNodes()):
        raise InputError(f"{describe(name)} is a sequence of {count} frames: give it as (sequence, frame from 0).")
    node, parent = _storedAndParent(part)
    image = node.GetImageData() if node.IsA("vtkMRMLVolumeNode") else None
    if image is None or not image.GetNumberOfPoints():
        raise InputError(f'{describe(name)}, "{node.GetName()}", holds no image.')
    if image.GetNumberOfScalarComponents() != 1:
        raise InputError(
            f'{describe(name)}, "{node.GetName()}", has several values a voxel. Load a 4DCT as a sequence.'
        )
    return volumeInWorld(image, _ijkToRas(node), parent, labels=labels)


def _storedAndParent(part: Part) -> tuple[Node, Node | None]:
    """The node that holds the voxels, and the transform that the views show them under."""
    node, frame = split(part)
    if not node.IsA("vtkMRMLSequenceNode"):
        return node, node.GetParentTransformNode() if node.IsA("vtkMRMLTransformableNode") else None
    browser = browserOf(node)
    proxy = browser and browser.GetProxyNode(node)
    return node.GetNthDataNode(frame), proxy and proxy.GetParentTransformNode()


def _ijkToRas(node: Node) -> Any:
    matrix = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return matrix


def placesOf(part: Part, indices: Array | None = None) -> Array:
    """Where the views show these (i, j, k) of a volume; by default, the first voxel of each slice."""
    node, parent = _storedAndParent(part)
    if indices is None:
        indices = np.outer(range(node.GetImageData().GetDimensions()[2]), (0, 0, 1))
    toWorld = vtk.vtkGeneralTransform()
    if parent:
        parent.GetTransformToWorld(toWorld)
    local = Grid.from_matrix((1, 1, 1), slicer.util.arrayFromVTKMatrix(_ijkToRas(node))).to_mm(indices)
    return flipped(np.array([toWorld.TransformPoint(point) for point in local.tolist()]))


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
    if (heights := _sliceHeights(local, parent)) is not None:
        even = _evenlySpaced(Volume(voxels, local), heights, labels)
        return Volume(even.voxels, even.grid.transformed(FLIP))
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


def _sliceHeights(local: Grid, parent: Node) -> Array | None:
    """Along the slice axis, if the parent is the acquisition transform that Slicer gives unevenly spaced DICOM.

    That is a grid through the corners of each slice. None if it is anything else, or also mends a gantry's tilt.
    """
    transform = parent.GetTransformToParentAs("vtkOrientedGridTransform", False)
    if transform is None or parent.GetParentTransformNode():
        return None
    transform.Update()
    corners = transform.GetDisplacementGrid()
    if transform.GetInverseFlag() or corners.GetDimensions() != (2, 2, local.shape[0]):
        return None
    shifts = voxelsOf(corners) @ local.direction
    along = shifts[:, 0, 0, 2]
    heights = np.arange(local.shape[0]) * local.spacing_mm[2] + along
    isAlong = np.abs(shifts - along[:, None, None, None] * (0, 0, 1)).max() < _UNMOVED_MM
    isOwn = np.allclose(corners.GetOrigin(), local.origin_mm, atol=_UNMOVED_MM)
    return heights if isAlong and isOwn and (np.diff(heights) > 0).all() else None


def _evenlySpaced(stored: Volume, heights: Array, labels: bool) -> Volume:
    """As the engine reads such a series. Positions that were only rounded leave the voxels as they are."""
    grid = stored.grid
    if np.abs(heights - np.arange(len(heights)) * grid.spacing_mm[2]).max() < _UNMOVED_MM:
        return stored
    isEven = spacing.is_even(heights)
    wanted = np.linspace(heights[0], heights[-1], len(heights) if isEven else spacing.even_count(heights))
    if isEven:
        voxels = stored.voxels
    elif labels:
        voxels = stored.voxels[np.abs(wanted[:, None] - heights).argmin(axis=1)]
    else:
        voxels = spacing.interpolated(stored.voxels, heights, wanted)
    origin = grid.origin_mm + heights[0] * grid.direction[:, 2]
    return Volume(voxels, Grid(voxels.shape, (*grid.spacing_mm[:2], wanted[1] - wanted[0]), origin, grid.direction))


def extentOf(grid: Grid) -> list[int]:
    return [end for count in grid.size.tolist() for end in (0, count - 1)]


def _gridAround(local: Grid, toWorld: Any) -> Grid:
    """A square-cornered grid around the moved voxels, whose axes and spacing follow theirs on average."""
    index = np.indices((9, 9, 9)).reshape(3, -1).T / 8 * (local.size - 1)
    moved = np.array([toWorld.TransformPoint(point) for point in local.to_mm(index).tolist()])
    steps = np.linalg.lstsq(index - index.mean(axis=0), moved - moved.mean(axis=0), rcond=None)[0].T
    left, _, right = np.linalg.svd(steps)
    lengths = np.where(local.size > 1, np.linalg.norm(steps, axis=0), local.spacing_mm)
    return Grid.around(moved, lengths, left @ right)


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
    node.SetAndObserveImageData(imageOf(volume.voxels))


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
