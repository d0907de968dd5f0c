"""What the application knows of a node's DICOM origin, and SlicerRT's marks on a dose."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import slicer

from lungreg.geometry.grid import Array, Grid
from LungRegLib.Nodes.Scene import Node, hierarchy
from LungRegLib.Nodes.Volumes import Part, playedFrame, split

_DOSE = "DicomRtImport.DoseVolume"
_DOSE_UNIT = "DicomRtImport.DoseUnitName"
_INSTANCES = "DICOM.instanceUIDs"
_COPIED = "LungRegistration.Origins"
"""On our copy of a scan, or sequence of copies: the origin of each. Slicer's own mark promises an image a slice."""


@dataclass(frozen=True)
class Origin:
    """One image of the series that a scan came from: its UID in Slicer's database, or else a file, which may be one."""

    instance: str = ""
    fileName: str = ""
    sliceStarts: list[list[float]] | None = None
    """In a copy: the (i, j, k) of the first pixel of each image."""

    @property
    def file(self) -> Path | None:
        database = getattr(slicer, "dicomDatabase", None)
        listed = self.instance and database and database.isOpen and database.fileForInstance(self.instance)
        return next((Path(name) for name in (listed, self.fileName) if name and Path(name).is_file()), None)

    @property
    def indices(self) -> Array | None:
        return None if self.sliceStarts is None else np.array(self.sliceStarts)

    def ofCopy(self, grid: Grid, sliceStartsMm: Array) -> "Origin":
        fileName = "" if self.instance else self.fileName
        return Origin(self.instance, fileName, grid.to_index(sliceStartsMm).round(4).tolist())


def originOf(part: Part) -> Origin:
    node, frame = split(playedFrame(part) or part)
    count = 1 if frame is None else node.GetNumberOfDataNodes()
    if len(copied := json.loads(node.GetAttribute(_COPIED) or "[]")) == count:
        return Origin(**copied[frame or 0])
    if frame is None:
        item = hierarchy().GetItemByDataNode(node)
        uidName = slicer.vtkMRMLSubjectHierarchyConstants.GetDICOMInstanceUIDName()
        instances = node.GetAttribute(_INSTANCES) or (hierarchy().GetItemUID(item, uidName) if item else "")
        storage = node.GetStorageNode()
        return Origin(_firstOf(instances.split()), (storage and storage.GetFileName()) or "")
    # The importers of 4D series mark either each frame, or the sequence with one frame's images after another's.
    own = (node.GetNthDataNode(frame).GetAttribute(_INSTANCES) or "").split()
    instances = (node.GetAttribute(_INSTANCES) or "").split()
    files = (node.GetAttribute("MultiVolume.FrameFileList") or "").split(",")
    return Origin(_firstOf(own) or _firstOf(instances, frame, count), _firstOf(files, frame, count))


def _firstOf(images: list[str], frame: int = 0, count: int = 1) -> str:
    return images[frame * len(images) // count] if images and len(images) % count == 0 else ""


def markCopy(node: Node, origins: Sequence[Origin]) -> None:
    """Let a volume, or each frame of a sequence, keep the identity of the scan that it is a copy of."""
    if any(origin.instance or origin.fileName for origin in origins):
        node.SetAttribute(_COPIED, json.dumps([asdict(origin) for origin in origins]))


def patientOf(node: Node) -> str:
    """The name under which the Data module lists a node's patient, if it does."""
    item = hierarchy().GetItemByDataNode(node)
    level = slicer.vtkMRMLSubjectHierarchyConstants.GetDICOMLevelPatient()
    patient = item and hierarchy().GetItemAncestorAtLevel(item, level)
    return hierarchy().GetItemName(patient) if patient else ""


def isDose(node: Node) -> bool:
    return node.GetAttribute(_DOSE) is not None


def doseUnits(node: Node) -> str:
    """SlicerRT keeps the unit with the study. A volume that names none is taken to be in Gy."""
    item = hierarchy().GetItemByDataNode(node)
    ofStudy = item and hierarchy().GetAttributeFromItemAncestor(item, _DOSE_UNIT)
    return (node.GetAttribute(_DOSE_UNIT) or ofStudy or "GY").upper()


def markAsDose(node: Node, units: str) -> None:
    node.SetAttribute(_DOSE, "1")
    node.SetAttribute(_DOSE_UNIT, units)
