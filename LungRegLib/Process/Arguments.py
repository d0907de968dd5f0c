"""In the worker: what the application read from nodes, as the job that its declaration describes."""

from dataclasses import replace
from typing import Any

import numpy as np

from lungreg.geometry.grid import Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import Segment, union
from lungreg.geometry.volume import Volume
from lungreg.io.files import describe
from lungreg.jobs.declaration import Job
from lungreg.jobs.given_map import MapImage
from lungreg.jobs.option import Option, Takes
from lungreg.kernels.threads import parallel_map
from lungreg.results.format import migrated
from lungreg.results.loading import result_class
from lungreg.results.registration import Registration
from LungRegLib.Process import Origin
from LungRegLib.Process.Handover import Shown, ShownCycle, ShownDose, ShownResult
from LungRegLib.Process.RestoredCycle import restoredCycle


def jobOf(kind: type[Job[Any]], arguments: dict[str, object]) -> Job[Any]:
    declared = {option.name: option for option in kind.options()}
    values = parallel_map(lambda name: _input(declared.get(name), arguments[name]), arguments)
    return kind.of(**dict(zip(arguments, values, strict=True)))


def _input(option: Option | None, value: object) -> object:
    match value:
        case ShownResult():
            return _restored(value)
        case ShownCycle():
            return restoredCycle(value)
        case ShownDose():
            return Origin.doseOf(value, value.units)
        case _ if option is None or not isinstance(option.takes, Takes):
            return value
        case Shown() if option.takes in (Takes.SCAN, Takes.PHASES):
            # It keeps its node's name, by which phases are ordered, until the job gives it a role.
            return replace(Origin.scanOf(value, option.words, needHu=False), name=value.name)
        case Shown() if option.takes is Takes.MAP:
            return _map(value, option.words)
        case list() if option.name == "table":
            return [row | {"ct": Origin.scanOf(row["ct"], "a CT"), "dose": _input(None, row["dose"])} for row in value]
        case dict() if option.takes is Takes.DOSE:
            return {name: _input(option, dose) for name, dose in value.items()}
        case list():
            return parallel_map(lambda item: _input(option, item), value)
        case dict() if option.takes is Takes.MASK:
            return _united(value)
    return value


def _map(shown: Shown, name: str) -> MapImage:
    """It lies where the views show it, whatever its frame of reference was."""
    identity = {keyword: text for keyword, text in Origin.identityOf(shown).items() if keyword != "FrameOfReferenceUID"}
    return MapImage(shown, f'{describe(name)}, "{shown.name}",', identity)


def _united(segments: dict[str, Segment]) -> Volume:
    """On the voxels of the first, continued as far as the others reach."""
    first = next(iter(segments.values())).grid
    index = np.rint(first.to_index(np.vstack([mask.grid.corners_mm() for mask in segments.values()])))
    low, high = index.min(axis=0) - 1, index.max(axis=0) + 1
    grid = Grid((high - low + 1)[::-1], first.spacing_mm, first.to_mm(low), first.direction)
    parts = (resample(mask, grid, order="nearest", outside=0) for mask in segments.values())
    return Volume(union(parts, grid).view(np.uint8), grid)


def _restored(shown: ShownResult) -> Registration:
    summary = migrated(shown.summary) | {"maps": list(shown.maps)}
    kind = result_class(summary)

    def scan(number: int) -> Scan:
        return Origin.scanOf(shown.scans[number], f"the {kind.roles[number]} scan", needHu=False)

    fixed, moving = parallel_map(scan, (0, 1))
    volumes = {f"{role}_lungs": mask for role, mask in zip(kind.roles, shown.lungs, strict=True)}
    volumes |= shown.volumes | shown.maps
    return kind.restored(summary, volumes.__getitem__, fixed=fixed, moving=moving, motion=shown.motion)
