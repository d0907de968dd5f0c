"""The jobs on nodes. A logic computes nothing: it hands arrays to the worker, and makes nodes of the answer."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from lungreg.errors import InputError
from lungreg.settings import load_settings
from lungreg.settings.maps import MapSettings
from LungRegLib import Outputs, Views
from LungRegLib.Inputs import ChosenScan, Plan, phasesOf
from LungRegLib.Nodes import Dicom, Points, Transforms
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Nodes.Segmentations import everySegment, regionsFromNode, segmentsFromNode
from LungRegLib.Nodes.Volumes import Part, split
from LungRegLib.Process.Job import Job, blocking
from LungRegLib.Result import MAP_ROLES, Result

FileName = str | os.PathLike[str]


class Logic(ScriptedLoadableModuleLogic):
    """Each job waits for its result while the application keeps answering, and takes `progress=callback(share, stage)`.

    A scan is a volume node, or `(sequence, frame)`. A mask is a label map, a segmentation (its visible segments), or
    `(segmentation, names)`. Bad input raises `lungreg.InputError`, and leaves the scene as it was.
    """

    method: str

    def __init__(self) -> None:
        super().__init__()
        Transforms.keepInterpolation(slicer.mrmlScene)

    @blocking
    def register(
        self,
        fixed: Part,
        moving: Part,
        *,
        fixedMask: Part | None = None,
        movingMask: Part | None = None,
        maps: Sequence[str] = (),
        show: bool = True,
        **settings: Any,
    ) -> Job:
        """Align `moving` with `fixed`, and give a `Result`. `maps` and `settings` are those of `lungreg.register`."""
        scans = ChosenScan(fixed, "the fixed scan"), ChosenScan(moving, "the moving scan")
        masks = regionsFromNode(fixedMask, "the fixed mask"), regionsFromNode(movingMask, "the moving mask")
        arguments = {"scans": [scan.shown for scan in scans], "masks": masks, "maps": maps}
        return self._job("register", arguments, settings, lambda answer: Outputs.addRegistration(answer, scans), show)

    @blocking
    def ventilation(
        self,
        first: Part | Sequence[Part],
        second: Part | None = None,
        *,
        map: str | None = None,
        masks: tuple[Part | None, Part | None] = (None, None),
        transform: Node | None = None,
        maps: Sequence[str] = (),
        show: bool = True,
        **settings: Any,
    ) -> Job:
        """A ventilation map from two scans in either order, or from a whole 4DCT, as a `Result`.

        With `transform`, a node from any tool in either direction, no registration is run.
        """
        if second is None:
            scans = phasesOf(first)
        else:
            scans = [ChosenScan(first, "the first scan"), ChosenScan(second, "the second scan")]
        ofMap = {
            part.name: settings.pop(part.name) for part in dataclasses.fields(MapSettings) if part.name in settings
        }
        arguments = ofMap | {
            "scans": [scan.shown for scan in scans],
            "masks": [regionsFromNode(masks[0], "the first mask"), regionsFromNode(masks[1], "the second mask")],
            "transform": transform and Transforms.sampledField(transform, [scan.shown.grid for scan in scans]),
            "map": map,
            "maps": maps,
        }
        return self._job(
            "ventilation", arguments, settings, lambda answer: Outputs.addRegistration(answer, scans), show
        )

    @blocking
    def phases(
        self,
        scans: Node | Sequence[Part],
        *,
        reference: str | int = "exhale",
        contour: Part | None = None,
        show: bool = True,
        **settings: Any,
    ) -> Job:
        """Register every phase of a sequence, or of a list of volumes, to one of them, and give a `Result`.

        `reference` is "exhale", "inhale", or a place in `scans` from 0. `contour` is a mask drawn on that phase.
        """
        chosen = phasesOf(scans)
        mask = regionsFromNode(contour, "the contour")
        name = " + ".join(mask) if isinstance(mask, dict) else split(contour)[0].GetName() if mask else ""
        sequence = scans if isinstance(scans, slicer.vtkMRMLSequenceNode) else None
        arguments = {"scans": [scan.shown for scan in chosen], "reference": reference, "contour": mask}
        return self._job(
            "phases", arguments, settings, lambda answer: Outputs.addPhases(answer, chosen, sequence, name), show
        )

    @blocking
    def apply(self, result: Result, item: Node, *, to: str) -> Job:
        """Carry a volume, label map, segmentation, dose, point list or curve to a scan, and give the new node.

        `to` is "fixed" or "moving"; for a ventilation result also "exhale" or "inhale".
        """
        content: Any
        kind, labels = None, []
        if isinstance(item, slicer.vtkMRMLSegmentationNode):
            content = segmentsFromNode(everySegment(item), "the segmentation")
        elif isinstance(item, slicer.vtkMRMLMarkupsNode):
            content, labels = Points.pointsFromNode(item, "the points"), Points.labelsOf(item)
        elif isinstance(item, slicer.vtkMRMLLabelMapVolumeNode):
            content, kind = regionsFromNode(item, "the label map"), "labels"
        else:
            content, kind = ChosenScan(item, "the volume").shown, "dose" if Dicom.isDose(item) else None
        parts = _parts(result)
        if {result.movingToFixed, result.fixedToMoving} & set(Transforms.parentsOf(item)):
            raise InputError(f'"{item.GetName()}" lies under a transform of this result, and would be moved twice.')
        target = result.required("fixed" if to in ("fixed", "exhale") else "moving")
        arguments = {"result": parts, "item": content, "kind": kind, "to": to}
        return Job("apply", arguments, lambda moved: Outputs.addMoved(moved, result, item, target, labels))

    @blocking
    def functionalLung(self, result: Result, *, show: bool = True, **options: Any) -> Job:
        """Add the functional lung, the response map and their tables to a ventilation result, and give it back.

        The options are `lobes`, `segments` and `threshold`; `planningCT`, to which the map is then carried; and for
        the dose figures there, `dose`, `structures`, and the names of the `tumour` and `lungs` among those.
        """
        parts, plan = _parts(result), Plan(**options)
        result.required("ventilation")

        def finish(answer: Outputs.Answer) -> Result:
            Outputs.addFunctionalLung(answer, result, plan.ct)
            if show:
                Views.show(result, "plan" if plan.ct else "functionalLung")
            return result

        return Job("functionalLung", plan.arguments | {"result": parts}, finish)

    @blocking
    def report(
        self,
        result: Result,
        path: FileName,
        *,
        points: Sequence[Node] | None = None,
        namePatient: bool = False,
        **options: Any,
    ) -> Job:
        """Write the printable HTML report, and give its `.path`, `.checks` and `.passed`.

        `points` are the same landmarks on the fixed and on the moving scan. The options are those of `functionalLung`.
        """
        arguments = Plan(**options).arguments | {
            "result": _parts(result, withMaps=True),
            "output": Path(path),
            "points": points and [Points.pointsFromNode(node, "the landmark list") for node in points],
            "name_patient": namePatient,
        }
        return Job("report", arguments, lambda answer: SimpleNamespace(**answer), output=Path(path))

    @blocking
    def export(
        self, result: Result, folder: FileName, *, planningCT: Node, ignoreChecks: bool = False, **options: Any
    ) -> Job:
        """Write DICOM for the planning system into a new folder, and give its `.files` and `.notes`.

        `planningCT` must have been loaded from DICOM. The options are those of `functionalLung`, of which the lobes and
        the dose play no part. A failed check raises `FailedChecksError`.
        """
        if planningCT is None:
            raise InputError("An export needs the planning CT.")
        arguments = Plan(planningCT=planningCT, **options).arguments
        del arguments["lobes"], arguments["dose"]
        arguments |= {"result": _parts(result), "output": Path(folder), "ignore_checks": ignoreChecks}
        return Job("export", arguments, lambda answer: SimpleNamespace(**answer), output=Path(folder))

    @blocking
    def loadDemo(self) -> Job:
        """Generate a breathing thorax, and give its nodes: "exhale", "inhale", "exhalePoints" and "inhalePoints"."""

        def finish(answer: Outputs.Answer) -> dict[str, Node]:
            nodes = Outputs.addDemo(answer)
            Views.showScan(nodes["exhale"])
            return nodes

        return Job("demo", {}, finish)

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

    def _job(
        self, name: str, arguments: dict[str, Any], settings: dict[str, Any], add: Callable[[Any], Result], show: bool
    ) -> Job:
        """A job that registers. Its settings are checked here, so that a mistake is named at once."""
        settings = dict(settings)
        run = {key: settings.pop(key) for key in ("seed", "threads") if key in settings}
        chosen = dataclasses.asdict(load_settings(self.method, **settings))

        def finish(answer: Outputs.Answer) -> Result:
            result = add(answer)
            if show:
                Views.show(result)
            return result

        return Job(name, arguments | run | {"method": self.method, "settings": chosen}, finish)


def _parts(result: Result, *, withMaps: bool = False) -> dict[str, Any]:
    """What the worker needs to rebuild the engine's result."""
    if not isinstance(result, Result) or result.transforms:
        raise InputError("This needs the result of `register` or `ventilation`.")
    return {
        "scans": [result.scan(role) for role in ("fixed", "moving")],
        "lungs": [result.volume(role) for role in ("fixedLungs", "movingLungs")],
        "motion": result.motion(),
        "summary": result.summary,
        "ventilation": result.recall("mapName") and result.volume("ventilation"),
        "maps": {key: result.volume(role) for key, role in MAP_ROLES.items() if withMaps and getattr(result, role)},
    }
