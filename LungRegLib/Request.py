"""A call of the logic, read as its job's declaration says: each input from the kind of node that it takes."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING
from pathlib import Path
from typing import Any

import slicer

from lungreg.errors import InputError, LungRegError
from lungreg.geometry.segment import Segment, unused_name
from lungreg.jobs import job_class
from lungreg.jobs.declaration import Registering
from lungreg.jobs.option import Option, Takes
from LungRegLib.Inputs import ChosenScan, partsOf
from LungRegLib.Jobs.Cycle import shownCycle
from LungRegLib.Nodes import Dicom, Points, Transforms
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Nodes.Segmentations import everySegment, regionsFromNode, segmentNames, segmentsFromNode
from LungRegLib.Nodes.Volumes import Part
from LungRegLib.Process.Handover import ShownCycle, ShownDose, ShownResult
from LungRegLib.Process.Job import Job, labelled
from LungRegLib.Result import LOBE_ROLES, MAP_ROLES, Result

_TAKE_PHASES = ("apply", "report", "export")


def keywordOf(option: Option) -> str:
    """An option's name as the logic and the panel spell it: `planning_ct` is `planningCT`."""
    return re.sub(r"_(ct$|.)", lambda found: found[1].upper(), option.name)


class Request:
    """What is plainly wrong with the options is refused here, before a worker starts."""

    def __init__(self, name: str, keywords: Mapping[str, Any], *, withMaps: bool = False) -> None:
        self.name, self.kind, self._withMaps = name, job_class(name), withMaps
        self.scans: dict[str, list[ChosenScan]] = {}
        """By option, the scans as the views showed them."""
        self._checks: list[Callable[[], object]] = []
        declared = {spelling: option for option in self.kind.options() for spelling in (option.name, keywordOf(option))}
        self._given = {declared[key].name if key in declared else key: value for key, value in keywords.items()}
        self.arguments = dict(self._given)
        for option in self.kind.options():  # scans come first, and a transform is sampled over them
            if isinstance(option.takes, Takes) and option.name in self._given:
                self.arguments[option.name] = self._values(option, self._given[option.name])
        try:
            job = self.kind.of(**self.arguments)
        except LungRegError as error:
            raise labelled(error, name) from None
        if isinstance(job, Registering):
            self.arguments["preset"] = job.settings

    @property
    def allScans(self) -> list[ChosenScan]:
        return [scan for scans in self.scans.values() for scan in scans]

    def start(self, finish: Callable[[Any], Any]) -> Job:
        """`finish` turns the worker's answer into the job's result."""
        return Job(self.name, self.arguments, finish, output=self.arguments.get("output"), checks=self._checks)

    def _values(self, option: Option, value: Any) -> object:
        if option.count == "two":
            if value is None or not any(part is not None for part in value):
                return None
            names = (option.words.replace("the", f"the {ordinal}", 1) for ordinal in ("first", "second"))
            return [part and self._read(option, part, name) for part, name in zip(value, names, strict=True)]
        if value is None and (option.default is not MISSING or option.on_command != "argument"):
            return None
        if option.name == "plans":
            return _plans(value)
        if option.name == "table" and isinstance(value, list | tuple):
            return [_doseRow(row, number) for number, row in enumerate(value, 1)]
        if option.count == "many" and option.takes is not Takes.PHASES:
            parts = value if isinstance(value, list) or value == () else [value]
            return [self._read(option, part, option.words) for part in parts]
        return self._read(option, value, option.words)

    def _read(self, option: Option, part: Any, name: str) -> object:
        match option.takes:
            case Takes.SCAN if not isinstance(part, list):
                self.scans.setdefault(option.name, []).append(ChosenScan(part, name))
                return self.scans[option.name][-1].shown
            case Takes.SCAN | Takes.PHASES:
                self.scans[option.name] = [ChosenScan(one, f"phase {n}") for n, one in enumerate(partsOf(part), 1)]
                return [scan.shown for scan in self.scans[option.name]]
            case Takes.MAP:
                return self._result(part) if isinstance(part, Result) else ChosenScan(part, name).shown
            case Takes.MASK | Takes.SEGMENTS:
                return regionsFromNode(part, name)
            case Takes.STRUCTURES:
                return self._structures(part)
            case Takes.DOSE:
                return _dose(part, name)
            case Takes.POINTS:
                return Points.pointsFromNode(part, name)
            case Takes.TRANSFORM:
                return Transforms.sampledField(part, [scan.shown.grid for scan in self.allScans])
            case Takes.RESULT:
                return self._result(part)
            case Takes.ITEM:
                return _item(part)
            case Takes.PATH:
                return Path(part)
        raise InputError(f"{option.label or option.name} cannot be given in Slicer.")

    def _structures(self, node: Node) -> dict[str, Segment]:
        """Only those that the engine may choose, since a plan has dozens and each takes time to rasterise."""
        if not isinstance(node, slicer.vtkMRMLSegmentationNode):
            raise InputError("The structures must be a segmentation node.")
        if not hasattr(self.kind, "tumour"):  # the job gives figures for each
            return segmentsFromNode(everySegment(node), "the structures")
        named = [self._given.get(key) or () for key in ("tumour", "lungs")]
        asked = [name for names in named for name in ([names] if isinstance(names, str) else names)]
        names = segmentNames(node)
        likely = [key for key, name in names.items() if re.search("(?i)lung|gtv", name)]
        wanted = [*likely, *(name for name in asked if name.casefold() != "none")]
        return segmentsFromNode((node, wanted or list(names)), "the structures")

    def _result(self, result: Result) -> ShownResult | ShownCycle:
        if isinstance(result, Result) and result.transforms and self.name in _TAKE_PHASES:
            return shownCycle(result)
        if not isinstance(result, Result) or result.transforms or result.summedDose:
            raise InputError("This needs the result of `register` or `ventilation`.")
        volume = functools.partial(result.volume, later=self._checks)
        stems = (f"{role}_lobes" for role in result.summary["inputs"])
        lobes = {stem: volume(role) for stem, role in zip(stems, LOBE_ROLES, strict=True) if result.recall(role)}
        return ShownResult(
            result.summary,
            [result.scan(role, self._checks) for role in ("fixed", "moving")],
            [volume(role) for role in ("fixedLungs", "movingLungs")],
            result.motion(),
            {role: volume(role) for role in ("ventilation", "reliability") if result.recall(role)} | lobes,
            {key: volume(role) for key, role in MAP_ROLES.items() if self._withMaps and getattr(result, role)},
            result.recall("report"),
        )


def _dose(node: Node, name: str) -> ShownDose:
    return ShownDose(**vars(ChosenScan(node, name).shown), units=Dicom.doseUnits(node))


def _plans(plans: Mapping[str, Any] | list[Node] | Node) -> dict[str, list[ShownDose]]:
    """Doses by name, each perhaps a list of beams; or nodes, each a plan under its own name."""
    if not isinstance(plans, Mapping):
        nodes, plans = plans if isinstance(plans, list | tuple) else [plans], {}
        for node in nodes:
            plans[unused_name(ChosenScan(node, "a plan's dose").shown.name, plans)] = node
    return {
        name: [_dose(beam, f"the dose of {name}") for beam in (beams if isinstance(beams, list) else [beams])]
        for name, beams in plans.items()
    }


def _doseRow(row: Mapping[str, Any], number: int) -> dict[str, object]:
    ct = ChosenScan(row.get("ct"), f"the CT in row {number}").shown
    return {**row, "ct": ct, "dose": _dose(row.get("dose"), f"the dose in row {number}")}


def _item(node: Part) -> object:
    if isinstance(node, slicer.vtkMRMLSegmentationNode):
        return segmentsFromNode(everySegment(node), "the segmentation")
    if isinstance(node, slicer.vtkMRMLMarkupsNode):
        return Points.pointsFromNode(node, "the points")
    if isinstance(node, slicer.vtkMRMLLabelMapVolumeNode):
        return regionsFromNode(node, "the label map")
    isDose = isinstance(node, slicer.vtkMRMLNode) and Dicom.isDose(node)
    return _dose(node, "the dose") if isDose else ChosenScan(node, "the volume").shown
