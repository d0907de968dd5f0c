"""From a ventilation map to functional lung: segments and tables on the exhale scan, and on a planning CT."""

from __future__ import annotations

import os
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from lungreg.errors import InputError
from lungreg.geometry.segment import Segment
from lungreg.io.scans import load_scan
from lungreg.jobs.given_lobes import load_lobes
from lungreg.jobs.given_map import check_reach, on_its_ct, read_map, registered, warped
from lungreg.jobs.given_patient import check_headers, identity_of
from lungreg.jobs.given_result import as_ventilation
from lungreg.jobs.planning import OWN_MAP, FiguresJob, PlanningJob
from lungreg.jobs.planning.planning_ct import PlanInputs, plan_on, read_plan
from lungreg.jobs.planning.recall import Recall
from lungreg.progress import Progress
from lungreg.results.case import Case, case_of, masks_checksum
from lungreg.results.copd import CopdFigures
from lungreg.results.function_map import FunctionMap
from lungreg.results.inputs import checksum
from lungreg.results.planning import FunctionalLung
from lungreg.results.ventilation import Ventilation
from lungreg.settings.copd import CopdSettings
from lungreg.settings.functional import SEGMENT_RULES, FunctionalSettings


def run(job: PlanningJob[Any], progress: Progress) -> FunctionalLung:
    return find_functional_lung(job, as_ventilation(job.loaded), recall_for(job, job.loaded), progress)


def recall_for(job: PlanningJob[Any], result: object) -> Recall:
    return Recall(Case() if job.fresh else case_of(result))


def find_functional_lung(
    job: PlanningJob[Any], result: Ventilation, recall: Recall, progress: Progress
) -> FunctionalLung:
    if job.margin_mm:
        raise InputError("A margin goes around an ITV, which only a result of phases has.", option="margin_mm")
    progress.report(0, "Reading the plan")
    rule, copd = _rule(job, recall), CopdFigures(result, CopdSettings(), {})
    if isinstance(job, FiguresJob):
        settings = CopdSettings(**recall.choice("copd", None, {}) | job.copd_changes)
        recall.choice("copd", asdict(settings), {})
        copd = CopdFigures(result, settings, _lobes(job, result, recall))
    given = read_plan(job, result, recall)
    source = map = _other_map(job, result, given, recall) or FunctionMap.of(result)
    if not source.is_ours:
        found = registered(result.exhale, result.exhale_lungs, source.scan, source.lungs, progress.part(0.15, 0.4))
        map = warped(source, result.exhale, result.exhale_lungs, *found)
        map = replace(map, checks=[*map.checks, check_reach(map, result.exhale_lungs)])
    plan = plan_on(result, source, given, rule, progress.part(0.15 if source.is_ours else 0.4, 1)) if given else None
    return FunctionalLung(result, map, source, rule, copd, plan)


def note_case(case: Case, functional: FunctionalLung) -> Case:
    """Add what an export says of the map and the segments."""
    map, plan = functional.function, functional.plan
    case.map = {"label": map.label, "quantity": map.quantity, "is_amount": map.is_amount}
    case.notes = [f"Map: {map.label}.", *([plan.description] if plan else []), functional.settings.description]
    return case


def _rule(job: PlanningJob[Any], recall: Recall) -> FunctionalSettings:
    """An earlier threshold goes only with its own rule."""
    earlier = recall.earlier.choices.get("segments", SEGMENT_RULES[0])
    segments = job.segments or (SEGMENT_RULES[0] if earlier == "thirds" and job.threshold else earlier)
    threshold = job.threshold or (recall.earlier.choices.get("threshold") if segments == earlier else None)
    recall.case.choices |= {"segments": segments, "threshold": threshold}
    return FunctionalSettings(segments, threshold)


def _lobes(job: FiguresJob[Any], result: Ventilation, recall: Recall) -> dict[str, Segment]:
    lobes = recall.read("lobes", "a lobe map", job.lobes, lambda source: load_lobes(source, result), masks_checksum)
    return lobes or load_lobes(None, result)


def _other_map(
    job: PlanningJob[Any], result: Ventilation, plan: PlanInputs | None, recall: Recall
) -> FunctionMap | None:
    if isinstance(job.ventilation, str | os.PathLike) and os.fspath(job.ventilation) == OWN_MAP:
        return None
    load = partial(read_map, name="the other map")
    image = recall.read("ventilation", "another map", job.ventilation, load, lambda one: checksum(one.volume.voxels))
    if image is None:
        if job.ventilation_ct is not None:
            raise InputError("The CT of another map was given, but not the map.", option="ventilation")
        return None
    ct = recall.read(
        "ventilation_ct",
        "the CT of another map",
        job.ventilation_ct,
        partial(load_scan, name="the other map's CT"),
        lambda scan: checksum(scan.voxels),
        inherit=recall.is_as_before("ventilation"),
    )
    headers = {"the result's scans": identity_of(result.exhale), "the other map": image.dicom}
    checks = check_headers(headers | ({ct.name: ct.dicom} if ct else {}), job.ignore_checks)
    known = [(result.exhale, result.exhale_lungs), *([(plan.ct, plan.found_lungs)] if plan else [])]
    map = on_its_ct(image, ct, known, "ventilation_ct")
    return replace(map, checks=[*checks, *map.checks])
