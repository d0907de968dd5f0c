"""From a ventilation map to functional lung: segments and tables on the exhale scan, and on a planning CT."""

from __future__ import annotations

from typing import Any

from lungreg.errors import InputError
from lungreg.geometry.masks import moved_mask
from lungreg.geometry.resample import resample
from lungreg.geometry.segment import Segment, union
from lungreg.geometry.volume import Volume
from lungreg.io.segmentations import SegmentSource, open_segments
from lungreg.jobs.given_result import as_ventilation, check_frame
from lungreg.jobs.planning import PlanningJob
from lungreg.jobs.planning.planning_ct import plan_on
from lungreg.progress import Progress
from lungreg.results.planning import FunctionalLung
from lungreg.results.registration import Registration

_CLEARLY_BETTER = 0.01  # in Dice


def run(job: PlanningJob[Any], progress: Progress) -> FunctionalLung:
    progress.report(0, "Finding the functional lung")
    result = as_ventilation(job.loaded)
    lobes = {} if job.lobes is None else load_lobes(job.lobes, result)
    plan = None if job.planning_ct is None else plan_on(result, job.planning_ct, job, progress)
    return FunctionalLung(result, job.rule, lobes, plan)


def load_lobes(source: SegmentSource, result: Registration) -> dict[str, Segment]:
    """Lobes on the fixed (exhale) scan. If they fit the other scan's lungs clearly better, they are moved from it."""
    segmentation = open_segments(source, "the lobe map")
    frames = set(segmentation.frames.values())
    drawn_on = result.moving if frames == {result.moving.dicom.get("FrameOfReferenceUID")} else result.fixed
    for frame in frames:
        check_frame(frame, drawn_on, segmentation.what)
    lobes = {name: read(drawn_on.grid) for name, read in segmentation.readers.items()}
    on_fixed, on_moving = (_fit(lobes, lungs) for lungs in (result.fixed_lungs, result.moving_lungs))
    if max(on_fixed, on_moving) == 0:
        raise InputError(f"{segmentation.what} lies outside the lungs. Does it belong to another scan?")
    motion = result.motion if on_moving > on_fixed + _CLEARLY_BETTER else None
    return {name: moved_mask(lobe, result.fixed.grid, motion) for name, lobe in lobes.items()}


def _fit(lobes: dict[str, Volume], lungs: Volume) -> float:
    """The Dice of all lobes with the lungs, from a voxel every few millimetres."""
    grid = lungs.grid.cropped(tuple(slice(None, None, max(int(3 / mm), 1)) for mm in lungs.grid.spacing_mm[::-1]))
    inside = resample(lungs, grid, order="nearest").voxels != 0
    drawn = union((resample(lobe, grid, order="nearest", outside=0) for lobe in lobes.values()), grid)
    return 2 * int((drawn & inside).sum()) / max(int(drawn.sum() + inside.sum()), 1)
