"""The scans that a user chose, and their place in a result."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import slicer

from lungreg.errors import InputError
from LungRegLib.Nodes.Dicom import sourceFile
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Nodes.Volumes import Part, addVolume, isProxy, nameOf, split, volumeFromNode, voxelsOf
from LungRegLib.Process.Handover import Shown
from LungRegLib.Result import Result


class ChosenScan:
    """A scan as the views showed it when the job started."""

    def __init__(self, part: Part, name: str) -> None:
        volume = volumeFromNode(part, name)
        node, frame = split(part)
        self.source = node
        self.shown = Shown(volume.voxels, volume.grid, nameOf(part), sourceFile(node) if frame is None else None)
        self._isStored = (
            frame is None and not isProxy(node) and np.may_share_memory(volume.voxels, voxelsOf(node.GetImageData()))
        )
        if frame is None and isProxy(node):
            self.shown = replace(self.shown, voxels=volume.voxels.copy())

    def record(self, result: Result, role: str) -> Node:
        """Give the scan its role. A frame, or a scan that had to be resampled, becomes a node of its own."""
        if self._isStored and self.source.GetScene():
            result.refer(role, self.source, self.shown)
            return self.source
        name = self.shown.name + " (as registered)" * (self.shown.name == self.source.GetName())
        return result.add(role, addVolume(self.shown, name, autoWindow=True), self.shown)


def partsOf(scans: Node | Sequence[Part]) -> list[Part]:
    """The phases of a 4DCT."""
    if isinstance(scans, slicer.vtkMRMLSequenceNode):
        scans = [(scans, frame) for frame in range(scans.GetNumberOfDataNodes())]
    if not isinstance(scans, list | tuple) or len(scans) < 2:
        raise InputError("A 4DCT is a sequence, or a list, of two or more volumes.")
    return list(scans)
