"""The map of function on a planning CT, and the doses there."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from lungreg.analysis.checks.verdict import Check
from lungreg.analysis.dose.figures import check_dose_covers
from lungreg.analysis.regions.functional import functional_segments, usable_segments
from lungreg.errors import InputError
from lungreg.features.lung_masks import lung_masks
from lungreg.geometry.dose import Dose
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import union
from lungreg.geometry.volume import Volume
from lungreg.io.files import describe
from lungreg.io.scans import load_scan
from lungreg.jobs.given_dose import absolute_dose, check_dose_on, naming_dose
from lungreg.jobs.given_map import check_reach, registered, warped
from lungreg.jobs.given_patient import check_headers, identity_of, person_in
from lungreg.jobs.given_result import is_same
from lungreg.jobs.planning import ONLY_PLAN, FiguresJob, PlanningJob
from lungreg.jobs.planning.contours import Contours, read_contours
from lungreg.jobs.planning.recall import Recall
from lungreg.progress import Progress
from lungreg.results.function_map import FunctionMap
from lungreg.results.inputs import checksum
from lungreg.results.planning import Plan
from lungreg.results.ventilation import Ventilation
from lungreg.settings.functional import LEVELS_GY, FunctionalSettings


@dataclass(frozen=True, eq=False)
class PlanInputs:
    ct: Scan
    contours: Contours
    doses: dict[str, Dose]
    levels_gy: tuple[float, ...]
    checks: list[Check]

    @cached_property
    def found_lungs(self) -> Volume:
        return lung_masks(self.ct)


def read_planning_ct(source: object, recall: Recall) -> Scan | None:
    load = partial(load_scan, name="the planning CT")
    return recall.read("planning_ct", "a planning CT", source, load, lambda scan: checksum(scan.voxels))


def read_plan(job: PlanningJob[Any], result: Ventilation, recall: Recall) -> PlanInputs | None:
    """Earlier contours and doses are taken over only with the planning CT that they were made on."""
    ct = read_planning_ct(job.planning_ct, recall)
    if ct is None:
        if any((isinstance(job, FiguresJob) and job.doses, job.structures, job.tumour, job.lungs)):
            raise InputError("A dose and its structures need the CT that they were made on.", option="planning_ct")
        return None
    inherit = recall.is_as_before("planning_ct")
    contours = read_contours(job, ct, recall, inherit)
    doses = _doses(job, recall, inherit) if isinstance(job, FiguresJob) else {}
    levels_gy = recall.choice("levels", job.levels or None, LEVELS_GY) if isinstance(job, FiguresJob) else LEVELS_GY
    segmentation = contours.segmentation
    headers = {
        "the planning CT": ct.dicom,
        "the structure set": person_in(segmentation.header if segmentation else None),
    }
    frames = set(filter(None, segmentation.frames.values())) if segmentation else set()
    for name, dose in doses.items():
        check_dose_on(dose, ct, _dose_name(name))
        if dose.frame_of_reference and frames and dose.frame_of_reference not in frames:
            raise InputError(f"{describe(_dose_name(name))} is in another frame of reference than the structure set.")
        headers[_dose_name(name)] = person_in(dose.header)
    checks = check_headers({"the result's scans": identity_of(result.exhale)} | headers, job.ignore_checks)
    return PlanInputs(ct, contours, doses, tuple(levels_gy), checks)


def plan_on(
    result: Ventilation, source: FunctionMap, given: PlanInputs, rule: FunctionalSettings, progress: Progress
) -> Plan:
    """Register the map's scan to the planning CT, and warp the map with it."""
    ct, contours, found = given.ct, given.contours, given.found_lungs
    inside = (contours.lungs or found).voxels != 0
    if contours.tumour:
        inside &= ~contours.tumour.voxels
    healthy = Volume(inside.view(np.uint8), ct.grid)
    if not inside.any():
        raise InputError("No lung is left on the planning CT. Check the lung and tumour contours.")
    for name, dose in given.doses.items():
        with naming_dose(_dose_name(name)):
            check_dose_covers(dose, healthy)

    if is_same(source.scan, result.exhale) and is_same(ct, result.inhale):
        motion, checks = result.motion.swapped(), list[Check]()
    else:
        motion, checks = registered(ct, found, source.scan, source.lungs, progress.part(0, 0.8))
    progress.report(0.8, "Warping the map")
    support = Volume(union([found, contours.lungs], ct.grid).view(np.uint8), ct.grid) if contours.lungs else found
    map = warped(source, ct, support, motion, checks)
    measured = Volume(inside & (map.lungs.voxels != 0), ct.grid)
    if not measured.voxels.any():
        raise InputError("No lung with ventilation is left on the planning CT. Check the lung and tumour contours.")
    percentiles, segments = functional_segments(map.values, measured, rule, map.unknown)
    plan = Plan(
        function=map,
        source=source,
        motion=motion,
        lungs=healthy,
        tumour=contours.tumour,
        tumour_name=" + ".join(contours.tumour_names),
        percentiles=percentiles,
        segments=usable_segments(segments),
        checks=[*given.checks, *map.checks[len(source.checks) :], check_reach(map, healthy), *contours.checks(found)],
        description=contours.description,
        structure_set=contours.segmentation.header if contours.segmentation else None,
        doses=given.doses,
        levels_gy=given.levels_gy,
    )
    _ = plan.dose_figures  # a dose that cannot be used is refused here at the latest
    return plan


def _doses(job: FiguresJob[Any], recall: Recall, inherit: bool) -> dict[str, Dose]:
    doses = {}
    for name in recall.choice("plans", list(job.doses) or (None if inherit else []), []):
        key, what = ("dose", "a dose") if name == ONLY_PLAN else (f"plans:{name}", _dose_name(name))
        load = partial(absolute_dose, name=_dose_name(name))
        if dose := recall.read(key, what, job.doses.get(name), load, lambda dose: checksum(dose.voxels)):
            doses[name] = dose
    return doses


def _dose_name(plan: str) -> str:
    return "the dose" if plan == ONLY_PLAN else f"the dose of {plan!r}"
