"""The scans that a user chose, and their place in a result."""

from collections.abc import Sequence

import numpy as np
import slicer

from lungreg.errors import InputError
from LungRegLib.Nodes.Dicom import markCopy, originOf
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Nodes.Volumes import Part, addVolume, nameOf, placesOf, playedFrame, split, volumeFromNode
from LungRegLib.Nodes.Voxels import voxelsOf
from LungRegLib.Process.Handover import Shown
from LungRegLib.Result import Result


class ChosenScan:
    """A scan as the views showed it when the job started."""

    def __init__(self, part: Part, name: str) -> None:
        volume = volumeFromNode(part, name)
        node, frame = split(part)
        self.source = node
        voxels = volume.voxels.copy() if playedFrame(part) else volume.voxels
        origin = originOf(part)
        starts = placesOf(part, origin.indices)
        self.shown = Shown(voxels, volume.grid, nameOf(part), origin.file, starts)
        self.origin = origin.ofCopy(volume.grid, starts)
        self._isStored = frame is None and np.may_share_memory(voxels, voxelsOf(node.GetImageData()))

    def record(self, result: Result, role: str) -> Node:
        """Give the scan its role. A frame, or a scan that had to be resampled, becomes a node of its own."""
        if self._isStored and self.source.GetScene():
            result.refer(role, self.source, self.shown)
            return self.source
        name = self.shown.name + " (as registered)" * (self.shown.name == self.source.GetName())
        copy = addVolume(self.shown, name, autoWindow=True)
        markCopy(copy, [self.origin])
        return result.add(role, copy, self.shown)


def partsOf(scans: Node | Sequence[Part]) -> list[Part]:
    """The phases of a 4DCT."""
    if isinstance(scans, slicer.vtkMRMLSequenceNode):
        scans = [(scans, frame) for frame in range(scans.GetNumberOfDataNodes())]
    if not isinstance(scans, list | tuple) or len(scans) < 2:
        raise InputError("A 4DCT is a sequence, or a list, of two or more volumes.")
    return list(scans)
