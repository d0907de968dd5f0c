"""What the application knows of a node's DICOM origin, and SlicerRT's marks on a dose."""

from pathlib import Path

import slicer

from LungRegLib.Nodes.Scene import Node, hierarchy

_DOSE = "DicomRtImport.DoseVolume"
_DOSE_UNIT = "DicomRtImport.DoseUnitName"


def sourceFile(node: Node) -> Path | None:
    """One file of the DICOM series that a node came from; or else the file that it was read from, which may be one."""
    item = hierarchy().GetItemByDataNode(node)
    keptWithItem = (
        hierarchy().GetItemUID(item, slicer.vtkMRMLSubjectHierarchyConstants.GetDICOMInstanceUIDName()) if item else ""
    )
    instances = (node.GetAttribute("DICOM.instanceUIDs") or keptWithItem).split()
    database = getattr(slicer, "dicomDatabase", None)
    names = [
        instances and database and database.isOpen and database.fileForInstance(instances[0]),
        node.GetStorageNode() and node.GetStorageNode().GetFileName(),
    ]
    return next((Path(name) for name in names if name and Path(name).is_file()), None)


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
