"""The nodes that a user chose, as the arguments of a job."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import slicer

from lungreg.errors import InputError
from lungreg.geometry.segment import Segment
from LungRegLib.Nodes.Dicom import doseUnits, sourceFile
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Nodes.Segmentations import regionsFromNode, segmentNames, segmentsFromNode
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


def phasesOf(scans: Node | Sequence[Part]) -> list[ChosenScan]:
    if isinstance(scans, slicer.vtkMRMLSequenceNode):
        scans = [(scans, frame) for frame in range(scans.GetNumberOfDataNodes())]
    if not isinstance(scans, list | tuple) or len(scans) < 2:
        raise InputError("A 4DCT is a sequence, or a list, of two or more volumes.")
    return [ChosenScan(part, f"phase {number}") for number, part in enumerate(scans, 1)]


class Plan:
    """The keywords of the jobs on functional lung. They mean what those of `lungreg.functional_lung` do."""

    def __init__(
        self,
        *,
        lobes: Part | None = None,
        planningCT: Part | None = None,
        dose: Node | None = None,
        structures: Node | None = None,
        tumour: str | Sequence[str] = (),
        lungs: str | Sequence[str] = (),
        segments: str = "percentile",
        threshold: float | None = None,
    ) -> None:
        tumour, lungs = ([names] if isinstance(names, str) else list(names) for names in (tumour, lungs))
        self.ct = ChosenScan(planningCT, "the planning CT") if planningCT else None
        self.arguments: dict[str, Any] = {
            "lobes": regionsFromNode(lobes, "the lobe map"),
            "planningCT": self.ct and self.ct.shown,
            "dose": dose and (ChosenScan(dose, "the dose").shown, doseUnits(dose)),
            "structures": structures and _structures(structures, tumour + lungs),
            "tumour": tumour,
            "lungs": lungs,
            "segments": segments,
            "threshold": threshold,
        }


def _structures(node: Node, named: list[str]) -> dict[str, Segment]:
    """Only those that the engine may choose, since a plan has dozens and each takes time to rasterise."""
    if not isinstance(node, slicer.vtkMRMLSegmentationNode):
        raise InputError("The structures must be a segmentation node.")
    names = segmentNames(node)
    likely = [key for key, name in names.items() if re.search("(?i)lung|gtv", name)]
    wanted = [*likely, *(name for name in named if name.casefold() != "none")]
    return segmentsFromNode((node, wanted or list(names)), "the structures")
