"""The case of a 4DCT's result: its planning CT and the margin of its ITV."""

from __future__ import annotations

from typing import Any

import numpy as np

from lungreg.analysis.checks.verdict import Check, at_least
from lungreg.errors import InputError
from lungreg.features.lung_masks import lung_masks
from lungreg.geometry.references import check_frame
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import Scan
from lungreg.jobs.given_patient import check_headers, identity_of
from lungreg.jobs.given_result import is_same
from lungreg.jobs.planning import PlanningJob
from lungreg.jobs.planning.planning_ct import read_planning_ct
from lungreg.jobs.planning.recall import Recall
from lungreg.results.itv import ItvPlan
from lungreg.results.phases import Phases

FIT = "Planning CT fits the 4DCT"
LEAST_FIT = 0.85
_FOR_MAPS = ("segments", "threshold", "structures", "tumour", "lungs", "ventilation", "ventilation_ct")
_FOR_FIGURES = ("lobes", "dose", "plans", "levels", "points")
_COARSE_MM = 4.0


def itv_plan(job: PlanningJob[Any], phases: Phases, recall: Recall) -> ItvPlan:
    for declared in job.options():
        if declared.name in _FOR_MAPS + _FOR_FIGURES and getattr(job, declared.name) not in (None, ()):
            raise InputError(
                f'"{declared.label}" does not apply to a result of phases. Functional lung and dose figures need a '
                "result of ventilation, which takes the same 4DCT.",
                option=declared.name,
            )
    margin_mm = recall.choice("margin_mm", job.margin_mm, 0.0)
    if margin_mm and not phases.track:
        raise InputError("This result followed no contour, so it has no ITV to add a margin to.", option="margin_mm")
    reference, ct = phases.reference_scan, read_planning_ct(job.planning_ct, recall)
    if ct is None:
        return ItvPlan(phases, reference, margin_mm, [])
    checks = check_headers({"the 4DCT": identity_of(reference), ct.name: ct.dicom}, job.ignore_checks)
    check_frame(reference.dicom.get("FrameOfReferenceUID", ""), ct, "The 4DCT")
    if phases.track:
        part = phases.track.itv.cropped(phases.track.itv.bounding_box())
        if not ct.grid.contains(part.grid.points_mm(part.voxels != 0)).all():
            raise InputError("The planning CT does not hold the whole ITV.", option="planning_ct")
    return ItvPlan(phases, ct, margin_mm, checks + ([] if is_same(ct, reference) else [_fit(phases, ct)]))


def _fit(phases: Phases, ct: Scan) -> Check:
    """The ITV goes onto the planning CT by its coordinates, so the lungs must lie there as in some phase."""
    grid = phases.reference_scan.grid.respaced(_COARSE_MM)
    planned = resample(lung_masks(ct), grid, order="nearest", outside=0).voxels != 0
    covered, dices = ct.has_data(grid), []
    for lungs in phases.cycle.lungs.values():
        inside = covered & (resample(lungs, grid, order="nearest", outside=0).voxels != 0)
        dices.append(2 * np.count_nonzero(inside & planned) / max(int(inside.sum() + planned.sum()), 1))
    finding = f"The lungs of the planning CT and of the nearest phase overlap with a Dice of {max(dices):.2f}."
    return at_least(FIT, max(dices), LEAST_FIT, finding, "The patient lies or breathes otherwise than in the 4DCT.")
