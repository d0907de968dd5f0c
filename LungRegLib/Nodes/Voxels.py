"""Arrays as VTK images and back, without a second pass over a large one."""

import weakref
from typing import Any

import numpy as np
import vtk
from vtk.util import numpy_support

from lungreg.geometry.grid import Array
from lungreg.results.inputs import checksum

_NARROWER = {"bool": np.uint8, "int64": np.int32}
_checksums: dict[int, str] = {}
_images: dict[int, Any] = {}
"""By the identity of an array, for as long as that lives."""


def voxelsOf(image: Any) -> Array:
    values = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars())
    return values.reshape(*image.GetDimensions()[::-1], *values.shape[1:])


def imageOf(voxels: Array) -> Any:
    """`[k, j, i]` or `[k, j, i, component]` as an image in index space, with voxels of its own unless `lent`."""
    if ready := _images.pop(id(voxels), None):
        return ready
    values = voxels.astype(_NARROWER.get(voxels.dtype.name, voxels.dtype), copy=False)
    image = vtk.vtkImageData()
    image.SetDimensions(values.shape[2::-1])
    image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(values.reshape(-1, *values.shape[3:]), deep=True))
    return image


def readyForNode(array: Array) -> Array:
    """A volume's voxels in VTK's memory, so that `imageOf` has nothing to copy. Any other array stays as it is."""
    if array.ndim != 3 or not array.size or array.dtype.name in _NARROWER:
        return array
    image = imageOf(array)
    voxels = voxelsOf(image)
    _keep(_images, voxels, image)
    return voxels


def lent(image: Any, voxels: Array) -> Array:
    """For a node that is only looked at: if `voxels` are the image's, in its order, `imageOf` will share them."""
    if voxels.flags.c_contiguous and np.may_share_memory(voxels, voxelsOf(image)):
        twin = vtk.vtkImageData()
        twin.ShallowCopy(image)
        _keep(_images, voxels, twin)
    return voxels


def checksumOf(voxels: Array) -> str:
    """As the array was when this was first asked. `voxelsOf` gives a new array each time."""
    if id(voxels) not in _checksums:
        _keep(_checksums, voxels, checksum(voxels))
    return _checksums[id(voxels)]


def _keep[Value](known: dict[int, Value], array: Array, value: Value) -> None:
    known[id(array)] = value
    weakref.finalize(array, known.pop, id(array), None)
