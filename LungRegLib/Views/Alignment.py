"""Views of the registration itself. Each function draws, and returns its caption."""

import math

import numpy as np
import slicer
import vtk

from lungreg.geometry.field import Field
from lungreg.geometry.volume import Volume
from LungRegLib import Colours
from LungRegLib.Nodes.Transforms import fieldFromNode
from LungRegLib.Nodes.Volumes import addColourVolume, addVolume, flipped, nearestOn
from LungRegLib.Nodes.Voxels import imageOf, lent
from LungRegLib.Result import Result
from LungRegLib.Views import Screen

_CHECKER_MM = 40.0
_MOST_VECTORS = 600_000


def showTwoColours(result: Result, role: str) -> str:
    layers = []
    for scan, colour in (("fixed", "Magenta"), (role, "Green")):
        name = f"{result.required(scan).GetName()} ({colour.lower()})"
        volume = result.glance(scan)
        volume = Volume(lent(result.required(scan).GetImageData(), volume.voxels), volume.grid)
        layers.append(Screen.temporary(result, addVolume(volume, name)))
        Colours.setWindow(layers[-1], *Screen.lungWindowOf(result, scan), f"vtkMRMLColorTableNode{colour}")
    Screen.showLayers(layers[0], layers[1], 1.0, add=True)
    return f"Magenta: {result.fixed.GetName()}. Green: {result.required(role).GetName()}. What matches is grey."


def showCheckerboard(result: Result) -> str:
    fixed, warped = result.glance("fixed"), result.glance("movingOnFixed").voxels
    own, other = (result.recall("storedRanges")[role] for role in ("fixed", "movingOnFixed"))
    if own != other:
        warped = (warped - np.float32(other[0])) * np.float32(np.ptp(own) / np.ptp(other)) + np.float32(own[0])
    k, j, i = (
        (np.arange(count) * step // _CHECKER_MM % 2).astype(bool)
        for count, step in zip(fixed.grid.shape, fixed.grid.spacing_mm[::-1], strict=True)
    )
    voxels = np.where(k[:, None, None] ^ (j[:, None] ^ i), fixed.voxels, warped)
    node = Screen.temporary(
        result, addVolume(Volume(voxels, fixed.grid), f"Checkerboard on {result.fixed.GetName()} (view)")
    )
    Colours.setWindow(node, *Screen.lungWindowOf(result, "fixed"))
    Screen.showLayers(node)
    return (
        "Squares of both scans, in grey, after registration. Vessels and the lungs' edges should continue across them."
    )


def showField(result: Result) -> str:
    """Each slice view gets a volume of its own, in which hue is the direction in that view's plane."""
    field = fieldFromNode(result.movingToFixed)
    every = (slice(None, None, math.ceil(np.cbrt(np.prod(field.grid.shape) / _MOST_VECTORS))),) * 3
    field = Field(field.vectors_mm[every], field.grid.cropped(every))
    vectors = flipped(field.vectors_mm).astype(np.float32, copy=False)
    inside = nearestOn(result.glance("fixedLungs"), field.grid) > 0
    full = max(float(np.percentile(np.linalg.norm(vectors[inside], axis=1), 98)), 1.0)
    air, bone = result.recall("storedRanges")["fixed"]
    body = inside | (nearestOn(result.glance("fixed"), field.grid, air) > 0.75 * air + 0.25 * bone)
    Screen.showLayers(Screen.scanOf(result), None, 0.6)
    for logic in slicer.app.applicationLogic().GetSliceLogics() or ():
        axes = slicer.util.arrayFromVTKMatrix(logic.GetSliceNode().GetSliceToRAS())[:3, :2].astype(np.float32)
        right, up = np.moveaxis(vectors @ axes, -1, 0)
        hsv = np.arctan2(up, right) / (2 * np.pi) % 1, np.minimum(np.hypot(right, up) / full, 1), body
        converter = vtk.vtkImageHSVToRGB()
        converter.SetInputData(imageOf((np.stack(hsv, axis=-1) * 255).astype(np.uint8)))
        converter.Update()
        name = f"DVF on {result.fixed.GetName()} ({logic.GetSliceNode().GetLayoutName()} view)"
        node = Screen.temporary(result, addColourVolume(converter.GetOutput(), field.grid, name))
        Colours.setWindow(node, 0, 255)
        node.GetDisplayNode().SetThreshold(1, 255)  # black is the air around the patient
        node.GetDisplayNode().SetApplyThreshold(True)
        logic.GetSliceCompositeNode().SetForegroundVolumeID(node.GetID())
    return (
        f"The deformation vector field from {result.fixed.GetName()}, in each view's plane: red to the right, "
        f"yellow-green up, cyan to the left, violet down. White is no motion, and full colour {full:.0f} mm."
    )
