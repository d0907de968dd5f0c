"""The jobs on nodes. A logic computes nothing: it hands arrays to the worker, and makes nodes of the answer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from lungreg.errors import InputError
from lungreg.geometry.field import Field
from lungreg.jobs.option import FileName
from LungRegLib import Outputs, Views
from LungRegLib.Inputs import partsOf
from LungRegLib.Jobs.Case import rememberCase, withCase
from LungRegLib.Jobs.FollowUp import FollowUpCalls
from LungRegLib.Nodes import Points, Transforms
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Nodes.Volumes import Part, split
from LungRegLib.Process import Answers
from LungRegLib.Process.Job import Job, blocking
from LungRegLib.Request import Request
from LungRegLib.Result import Result


class Logic(FollowUpCalls, ScriptedLoadableModuleLogic):
    """Each job waits for its result while the application keeps answering, and takes `progress=callback(share, stage)`.

    The options are those of the engine's function, in camelCase: `planning_ct` is `planningCT`.
    A scan is a volume node, or `(sequence, frame)`. A mask is a label map, a segmentation (its visible segments), or
    `(segmentation, names)`. Bad input raises `lungreg.InputError`, and leaves the scene as it was.
    """

    method: str

    def __init__(self) -> None:
        super().__init__()
        Transforms.keepInterpolation(slicer.mrmlScene)

    @blocking
    def register(self, fixed: Part, moving: Part, *, show: bool = True, **options: Any) -> Job:
        """Align `moving` with `fixed`, and give a `Result`. With `transform`, a node from any tool, only check that."""
        return self._pair("register", {"fixed": fixed, "moving": moving, **options}, show)

    @blocking
    def ventilation(
        self, first: Part | Sequence[Part], second: Part | None = None, *, show: bool = True, **options: Any
    ) -> Job:
        """A ventilation map from two scans in either order, or from a whole 4DCT, as a `Result`.

        With `transform`, a node from any tool in either direction, no registration is run.
        """
        if second is None:
            phases = partsOf(first)
            first, second = phases if len(phases) == 2 else (phases, None)
        return self._pair("ventilation", {"first": first, "second": second, **options}, show)

    @blocking
    def phases(self, scans: Node | Sequence[Part], *, show: bool = True, **options: Any) -> Job:
        """Register every phase of a sequence, or of a list of volumes, to one of them, and give a `Result`.

        `reference` is "exhale", "inhale", or a place in `scans` from 0. `contour` is a mask drawn on that phase.
        """
        request = Request("phases", {"scans": scans, "method": self.method, **options})
        mask = request.arguments.get("contour")
        name = " + ".join(mask) if isinstance(mask, dict) else split(options["contour"])[0].GetName() if mask else ""
        sequence = scans if isinstance(scans, slicer.vtkMRMLSequenceNode) else None
        return request.start(
            lambda answer: Views.shown(Outputs.addPhases(answer, request.allScans, sequence, name), show)
        )

    @blocking
    def apply(self, result: Result, item: Node, *, to: str, **options: Any) -> Job:
        """Warp a volume, label map, segmentation, dose, point list or curve onto a scan, and give the new node.

        `to` is "fixed" or "moving"; for a ventilation result also "exhale" or "inhale". In a result of `phases`, `to`
        and `fromPhase` are each a phase's label, "exhale", "inhale", "reference" or "mid-position".
        """
        kind = "labels" if isinstance(item, slicer.vtkMRMLLabelMapVolumeNode) else None
        request = Request("apply", {"result": result, "item": item, "to": to, "kind": kind, **options})
        if {result.movingToFixed, result.fixedToMoving, result.playingTransform} & set(Transforms.parentsOf(item)):
            raise InputError(f'"{item.GetName()}" lies under a transform of this result, and would be moved twice.')
        labels = Points.labelsOf(item) if isinstance(item, slicer.vtkMRMLMarkupsNode) else []
        target = result.required("fixed" if result.transforms or to in ("fixed", "exhale") else "moving")
        name = f"{item.GetName()} on {to if result.transforms else target.GetName()}"
        return request.start(lambda moved: Outputs.addMoved(moved, result, item, target, labels, name))

    @blocking
    def field(self, result: Result, *, on: str, **options: Any) -> Job:
        """The displacement at every voxel of a scan: a new vector volume, or with `units="voxels"` an array.

        With `output` it goes to that file instead, and the path is given.
        """
        request = Request("field", {"result": result, "on": on, **options})
        scan = result.required("fixed" if on in ("fixed", "exhale") else "moving")

        def finish(field: object) -> object:
            if isinstance(field, Field):
                return Outputs.addField(field, result, scan)
            return request.arguments["output"] if field is None else field

        return request.start(finish)

    @blocking
    def functionalLung(self, result: Result, *, show: bool = True, **options: Any) -> Job:
        """Add the functional lung, the PRM and their tables to a ventilation result, and give it back."""
        request = Request("functional_lung", {"result": result, **options})
        result.required("ventilation")
        (ct,) = request.scans.get("planning_ct", [None])
        view = "plan" if ct else "functionalLung"
        return request.start(lambda answer: Views.shown(Outputs.addFunctionalLung(answer, result, ct), show, view))

    @blocking
    def report(self, result: Result, path: FileName, **options: Any) -> Job:
        """Write the printable HTML report, and give its `.path`, `.checks`, `.passed` and `.uids`.

        The result remembers the options. The next report and the export take over those that they are not given.
        """
        options = withCase(result, "report", options)
        request = Request("report", {"result": result, "output": path, **options}, withMaps=True)
        return request.start(lambda page: rememberCase(result, options, page))

    @blocking
    def export(self, result: Result, folder: FileName, **options: Any) -> Job:
        """Write DICOM for the planning system into a new folder, and give its `.files`, `.notes` and `.uids`.

        `planningCT` must have been loaded from DICOM. A failed check raises `FailedChecksError`.
        """
        used = withCase(result, "export", {name: options[name] for name in options if name not in ("lobes", "dose")})
        return Request("export", {"result": result, "output": folder, **used}).start(lambda written: written)

    @blocking
    def loadDemo(self) -> Job:
        """Generate a breathing thorax, and give its nodes: "exhale", "inhale", "exhalePoints" and "inhalePoints"."""

        def finish(answer: dict[str, Answers.DemoPhase]) -> dict[str, Node]:
            nodes = Outputs.addDemo(answer)
            Views.showScan(nodes["exhale"])
            return nodes

        return Job("loadDemo", {}, finish)

    @blocking
    def installEngine(self, wheels: FileName | None = None) -> Job:
        """Install the engine's packages without asking, from the network or a folder, and compile every kernel."""
        return Job("warmUp", {}, lambda _: None, install=True, wheels=Path(wheels).expanduser() if wheels else None)

    def show(self, result: Result, view: str | None = None) -> str:
        """Show one of `LungRegLib.Views.VIEWS`, and return its caption."""
        return Views.show(result, view)

    def results(self) -> list[Result]:
        """Every result in the scene, oldest first."""
        return Result.inScene()

    def _pair(self, name: str, keywords: dict[str, Any], show: bool) -> Job:
        request = Request(name, {"method": self.method, **keywords})
        return request.start(lambda answer: Views.shown(Outputs.addRegistration(answer, request.allScans), show))
