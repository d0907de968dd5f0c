"""The nodes that a job left in the scene. They are all that a later job needs, and they are saved with the scene."""

import json
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import slicer

from lungreg.errors import InputError
from lungreg.geometry.field import Motion
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.volume import Volume
from LungRegLib.Nodes.Dicom import originOf
from LungRegLib.Nodes.Scene import Node, hierarchy, parentItem
from LungRegLib.Nodes.Transforms import fieldFromNode
from LungRegLib.Nodes.Voxels import checksumOf, voxelsOf
from LungRegLib.Process.Handover import Shown

MARK = "LungRegistration.Result"
"""The attribute of a result's node. Its value is the format version."""
FORMAT_VERSION = "1"

MAP_ROLES = {
    "jacobian": "jacobian",
    "uncertainty": "uncertainty",
    "inverse_consistency": "inverseConsistency",
    "supervoxels": "supervoxels",
    "hyper_label": "hyperLabel",
    "adi": "adi",
    "sri": "sri",
}
"""The role of each of the engine's extra maps."""
LOBE_ROLES = ("fixedLobes", "movingLobes")
ROLES = (
    *("fixed", "moving", "movingToFixed", "fixedToMoving", "movingOnFixed", "fixedLungs", "movingLungs"),
    *MAP_ROLES.values(),
    *LOBE_ROLES,
    "mechanics",
    *("ventilation", "reliability", "percentiles", "functionalLung", "regions", "responseMap", "densities"),
    *("planningCT", "planVentilation", "planFunctionalLung", "doseFigures", "histogram", "histogramChart"),
    *("browser", "playingScan", "transforms", "playingTransform", "midPosition", "curve", "curveChart"),
    *("contours", "playingContour", "itv", "path"),
    *("change", "comparedMap", "comparison", "comparisonRegions", "doseResponse", "doseResponseChart"),
    *("summedDose", "eqd2", "doseUncertainty", "accumulation"),
)


class Result:
    """Each of `ROLES` is an attribute: a node, or None. In a ventilation result, the fixed scan is exhale."""

    def __init__(self, node: Node) -> None:
        if node.GetAttribute(MARK) != FORMAT_VERSION:
            raise InputError(f'"{node.GetName()}" is not a result that this version of LungRegistration can read.')
        self.node = node

    @classmethod
    def create(cls, name: str, beside: Node) -> "Result":
        """An empty result, with its folder in the study of `beside`."""
        node = slicer.vtkMRMLScriptedModuleNode()
        node.SetName(slicer.mrmlScene.GetUniqueNameByString(name))
        node.SetAttribute(MARK, FORMAT_VERSION)
        slicer.mrmlScene.AddNode(node)
        hierarchy().CreateItem(hierarchy().CreateFolderItem(parentItem(beside), node.GetName()), node)
        return cls(node)

    @classmethod
    def inScene(cls) -> list["Result"]:
        nodes = slicer.util.getNodesByClass("vtkMRMLScriptedModuleNode")
        return [cls(node) for node in nodes if node.GetAttribute(MARK) == FORMAT_VERSION]

    def __getattr__(self, role: str) -> Node:
        if role not in ROLES:
            raise AttributeError(f"A result has no {role!r}.")
        return self.node.GetNodeReference(role)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *ROLES]

    def __repr__(self) -> str:
        return f"<Result {self.name!r}: {', '.join(role for role in ROLES if getattr(self, role))}>"

    @property
    def name(self) -> str:
        return self.node.GetName()

    @property
    def folder(self) -> int:
        """The subject hierarchy item that holds the nodes."""
        return parentItem(self.node)

    @property
    def summary(self) -> dict[str, Any]:
        """What the command line writes to summary.json."""
        return self.recall("summary")

    @property
    def checks(self) -> list[dict[str, Any]]:
        """Each with "name", "status" and "message". Those of a planning CT and of a comparison come last."""
        return self.recall("checks") + (self.recall("planChecks") or []) + (self.recall("comparisonChecks") or [])

    @property
    def passed(self) -> bool:
        return all(check["status"] != "fail" for check in self.checks)

    def remember(self, **values: Any) -> None:
        for key, value in values.items():
            self.node.SetParameter(key, json.dumps(value))

    def recall(self, key: str) -> Any:
        return json.loads(self.node.GetParameter(key) or "null")

    def file(self, node: Node) -> Node:
        """Put a node in the folder, and a chart's curves with it."""
        curves = range(node.GetNumberOfPlotSeriesNodes()) if node.IsA("vtkMRMLPlotChartNode") else ()
        for part in (node, *(node.GetNthPlotSeriesNode(number) for number in curves)):
            hierarchy().CreateItem(self.folder, part)
        return node

    def holds(self, node: Node) -> bool:
        """Whether a node is in the folder."""
        return parentItem(node) == self.folder != hierarchy().GetSceneItemID()

    def refersTo(self, node: Node) -> bool:
        roles = map(self.node.GetNthNodeReferenceRole, range(self.node.GetNumberOfNodeReferenceRoles()))
        return any(self.node.HasNodeReferenceID(role, node.GetID()) for role in roles)

    def refer(self, role: str, node: Node | None, volume: Volume | None = None) -> None:
        """Give a node a role. If a later job will need its voxels, `volume` is what they are now."""
        self.node.SetNodeReferenceID(role, node and node.GetID())
        if volume:
            self.remember(**{role: [volume.grid.index_to_mm.tolist(), checksumOf(volume.voxels)]})

    def add(self, role: str, node: Node, volume: Volume | None = None) -> Node:
        self.refer(role, self.file(node), volume)
        return node

    def required(self, role: str) -> Node:
        if node := getattr(self, role):
            return node
        raise InputError(f'"{self.name}" has no {role} node. It was not asked for, or has been deleted.')

    def volume(self, role: str, later: list[Callable[[], object]] | None = None) -> Volume:
        """A volume where it lay when the job ran, whichever transform it has been put under since.

        One that has been changed is refused. That takes a pass over its voxels, which may be left for `later`.
        """
        node = self.required(role)
        matrix, recorded = self.recall(role)

        def verified(*orders: Array) -> Array:
            for voxels in orders:
                if _isAsRecorded(voxels, recorded):
                    return voxels
            raise InputError(f'"{node.GetName()}" has been changed since "{self.name}" was made. Press Apply again.')

        voxels = voxelsOf(node.GetImageData()) if node.GetImageData() else verified()
        if later is None or np.linalg.det(matrix) < 0:
            voxels = verified(voxels, voxels[::-1])  # Slicer reverses a left-handed volume's slices when it loads it
        else:
            later.append(lambda: verified(voxels))
        return Volume(voxels, Grid.from_matrix(voxels.shape, matrix))

    def glance(self, role: str) -> Volume:
        """`volume` for a view, which shows the voxels as they are now."""
        return self.volume(role, [])

    def scan(self, role: str, later: list[Callable[[], object]] | None = None) -> Shown:
        volume, node = self.volume(role, later), self.required(role)
        origin = originOf(node)
        starts = None if origin.indices is None else volume.grid.to_mm(origin.indices)
        return Shown(volume.voxels, volume.grid, node.GetName(), origin.file, starts)

    def motion(self) -> Motion:
        return Motion(*(fieldFromNode(self.required(role)) for role in ("movingToFixed", "fixedToMoving")))


def _isAsRecorded(voxels: Array, recorded: str | list[int]) -> bool:
    if isinstance(recorded, str):
        return checksumOf(voxels) == recorded
    return [*voxels.shape, zlib.crc32(voxels[::2, ::3, ::3].tobytes())] == recorded  # as release 0.1 saved it
