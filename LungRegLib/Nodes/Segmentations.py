"""Segmentation nodes to masks and back. Slicer's own export of a warped segment is not used: it crops."""

from collections.abc import Iterable

import numpy as np
import slicer
import vtk

from lungreg.errors import InputError
from lungreg.geometry.segment import Segment, unused_name
from lungreg.geometry.volume import Volume
from lungreg.io.files import describe
from LungRegLib.Nodes.Scene import Node, addNode
from LungRegLib.Nodes.Volumes import FLIP, Part, split, volumeFromNode, volumeInWorld
from LungRegLib.Nodes.Voxels import imageOf

_LABELMAP = "Binary labelmap"


def segmentNames(node: Node) -> dict[str, str]:
    """Each segment's name by its ID."""
    segmentation = node.GetSegmentation()
    return {segmentID: segmentation.GetSegment(segmentID).GetName() for segmentID in segmentation.GetSegmentIDs()}


def everySegment(node: Node) -> Part:
    return node, list(segmentNames(node))


def _chosen(node: Node, wanted: str | Iterable[str] | None) -> list[str]:
    names = segmentNames(node)
    if wanted is None:
        display = node.GetDisplayNode()
        return [segmentID for segmentID in names if display is None or display.GetSegmentVisibility(segmentID)]
    chosen = []
    for key in [wanted] if isinstance(wanted, str) else wanted:
        found = [key] if key in names else [segmentID for segmentID, name in names.items() if name == key]
        if not found:
            raise InputError(f'"{node.GetName()}" has no segment "{key}". It has: {", ".join(names.values())}.')
        chosen += found
    return list(dict.fromkeys(chosen))


def segmentsFromNode(part: Part, name: str) -> dict[str, Segment]:
    """The named segments, or else the visible ones, in world space. Empty ones are left out."""
    node, wanted = split(part)
    if not isinstance(node, slicer.vtkMRMLSegmentationNode):
        raise InputError(f"{describe(name)} must be a segmentation node.")
    source, chosen = node.GetSegmentation(), _chosen(node, wanted)
    if not source.ContainsRepresentation(_LABELMAP):  # contours or surfaces: convert a copy, not the user's node
        source = slicer.vtkSegmentation()
        source.SetSourceRepresentationName(node.GetSegmentation().GetSourceRepresentationName())
        source.CopyConversionParameters(node.GetSegmentation())
        for segmentID in chosen:
            source.CopySegmentFromSegmentation(node.GetSegmentation(), segmentID)
        source.CreateRepresentation(_LABELMAP)
    segments: dict[str, Segment] = {}
    for segment in map(source.GetSegment, chosen):
        image = segment.GetRepresentation(_LABELMAP)
        if image is None or image.IsEmpty():
            continue
        matrix = vtk.vtkMatrix4x4()
        image.GetImageToWorldMatrix(matrix)
        layer = volumeInWorld(image, matrix, node.GetParentTransformNode(), labels=True)
        mask = Volume((layer.voxels == segment.GetLabelValue()).view(np.uint8), layer.grid)
        if mask.voxels.any():
            cropped = mask.cropped(mask.bounding_box(2 * mask.grid.spacing_mm.max()))
            tags = {"terminology": segment.GetTerminology()}
            key = unused_name(segment.GetName(), segments)
            segments[key] = Segment(cropped.voxels, cropped.grid, segment.GetColor(), tags)
    if not segments:
        raise InputError(f'{describe(name)}, "{node.GetName()}", is empty: no visible or chosen segment has a voxel.')
    return segments


def regionsFromNode(part: Part | None, name: str) -> Volume | dict[str, Segment] | None:
    """A label map as a Volume, a segmentation as named masks, and None as None."""
    if part is None:
        return None
    if isinstance(split(part)[0], slicer.vtkMRMLSegmentationNode):
        return segmentsFromNode(part, name)
    return volumeFromNode(part, name, labels=True)


def addSegmentation(segments: dict[str, Segment], name: str, reference: Node) -> Node:
    node = addNode("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    node.SetReferenceImageGeometryParameterFromVolumeNode(reference)
    setSegments(node, segments)
    return node


def setSegments(node: Node, segments: dict[str, Segment]) -> None:
    for segmentName, mask in segments.items():
        image = slicer.vtkOrientedImageData()
        image.ShallowCopy(imageOf((mask.voxels != 0).view(np.uint8)))
        image.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(FLIP @ mask.grid.index_to_mm))
        segment = slicer.vtkSegment()
        segment.SetName(segmentName)
        if mask.colour:
            segment.SetColor(*mask.colour)
        if mask.tags.get("terminology"):
            segment.SetTerminology(mask.tags["terminology"])
        segment.AddRepresentation(_LABELMAP, image)
        node.GetSegmentation().AddSegment(segment)
