"""The ventilation map on a planning CT, and the dose figures there."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lungreg.analysis.checks.verdict import Check, at_least
from lungreg.analysis.regions.functional import functional_segments
from lungreg.analysis.ventilation.warped_map import carried_map
from lungreg.errors import InputError
from lungreg.features.lung_masks import lung_masks, volume_ml
from lungreg.geometry.dose import Dose
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import union
from lungreg.geometry.volume import Volume
from lungreg.io.files import describe
from lungreg.io.scans import Source, load_scan
from lungreg.io.segmentations import Segmentation, open_segments
from lungreg.jobs.given_result import check_frame, is_same
from lungreg.jobs.planning import PlanningJob
from lungreg.jobs.register.run import register_scans
from lungreg.progress import Progress
from lungreg.results.planning import Plan
from lungreg.results.ventilation import Ventilation
from lungreg.settings import load_settings

REACH, CONTOURS = "Map covers the lungs", "Lung contours"
LEAST_REACH = 0.95
LEAST_CONTOUR_SHARE = 0.75
_NAME = "the planning CT"
_LUNG_NAMES = (  # once case and punctuation are gone
    r"lungs|(both|total|whole)lungs?|lungs?(both|total)",
    r"(r|rt|right)lung|lung(r|rt|right)",
    r"(l|lt|left)lung|lung(l|lt|left)",
)


def plan_on(result: Ventilation, planning_ct: Source, job: PlanningJob[Any], progress: Progress) -> Plan:
    """Register the exhale scan to the planning CT, and warp the map with it."""
    progress.report(0, "Reading the plan")
    ct = load_scan(planning_ct, _NAME)
    segmentation = None if job.structures is None else open_segments(job.structures, "the structure set")
    checked_dose = None if job.dose is None else _usable_dose(job.dose, ct, segmentation)
    lung_names, tumour_names = _chosen(segmentation, job.lungs, job.tumour)
    drawn, removed = (_united(segmentation, names, ct) for names in (lung_names, tumour_names))
    found = lung_masks(ct)

    motion, checks = _registration(result, ct, found, progress.part(0.15, 0.8))
    progress.report(0.8, "Warping the map")
    support = Volume(union([found, drawn], ct.grid), ct.grid) if drawn else found
    map, reached = carried_map(result.ventilation, result.exhale_lungs, motion, support, result.kind.is_amount)
    healthy = (drawn or found).voxels != 0
    if removed:
        healthy &= ~removed.voxels
    measured = Volume(healthy & reached.voxels.view(bool), ct.grid)
    if not measured.voxels.any():
        raise InputError("No lung with ventilation is left on the planning CT. Check the lung and tumour contours.")
    checks.append(_reach(float(np.count_nonzero(measured.voxels) / np.count_nonzero(healthy))))
    if drawn and not job.lungs:
        checks.append(_contours(drawn, found))
    description = f"Lungs: {' + '.join(lung_names) or 'found on the planning CT'}"
    description += f", minus {' + '.join(tumour_names)}." if tumour_names else ". No tumour was subtracted."
    percentiles, segments = functional_segments(map, measured, job.rule)
    healthy_lungs = Volume(healthy.view(np.uint8), ct.grid)
    plan = Plan(ct, motion, map, healthy_lungs, percentiles, segments, checks, description, checked_dose)
    _ = plan.dose_figures  # a dose that cannot be used is refused here
    return plan


def _registration(result: Ventilation, ct: Scan, lungs: Volume, progress: Progress) -> tuple[Motion, list[Check]]:
    """A plan made on one of the result's own scans needs no further registration."""
    still = Field.identity(result.motion.forward.grid)
    for scan, motion in ((result.exhale, Motion(still, still)), (result.inhale, result.motion.swapped())):
        if is_same(ct, scan):
            return motion, []
    scans = ct, replace(result.exhale, name="the exhale scan")
    carried = register_scans(scans, (lungs, result.exhale_lungs), load_settings(), progress)
    return carried.motion, carried.checks


def _usable_dose(source: Source, ct: Scan, segmentation: Segmentation | None) -> Dose:
    from lungreg.io.dicom.rtdose import load_dose

    dose = load_dose(source)
    what = describe("the dose", Path(source) if isinstance(source, str | os.PathLike) else None)
    if dose.units != "GY":
        raise InputError(f"{what} is a relative dose (DoseUnits is {dose.units}). Export it in Gy.")
    if dose.header is not None and dose.header.get("DoseType") == "ERROR":
        raise InputError(f"{what} is a difference of doses (DoseType is ERROR).")
    check_frame(dose.frame_of_reference, ct, what)
    frames = set(filter(None, segmentation.frames.values())) if segmentation else set()
    if dose.frame_of_reference and frames and dose.frame_of_reference not in frames and not ct.dicom:
        raise InputError(f"{what} is in another frame of reference than the structure set.")
    return dose


def _chosen(
    segmentation: Segmentation | None, lungs: Sequence[str], tumour: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The names of the lung and tumour contours: those asked for, or else those that leave no doubt."""
    if segmentation is None:
        if lungs or tumour:
            raise InputError("Contours can be chosen by name only from a structure set.", option="structures")
        return [], []
    names = list(segmentation.readers)
    choice = f"It holds: {', '.join(names) or 'nothing'}."

    def named(asked: str) -> str:
        found = [name for name in names if name == asked] or [name for name in names if _plain(name) == _plain(asked)]
        if len(found) != 1:
            raise InputError(f"{segmentation.what} has no structure called {asked!r}. {choice}")
        return found[0]

    both, right, left = ([name for name in names if re.fullmatch(form, _letters(name))] for form in _LUNG_NAMES)
    lung_names = [named(name) for name in lungs] or both[:1] or (right[:1] + left[:1] if right and left else [])
    if [_plain(name) for name in tumour] == ["none"]:
        return lung_names, []
    tumours = [named(name) for name in tumour] or [name for name in names if re.match("i?gtv", _letters(name))]
    if not tumour and len(tumours) != 1:
        raise InputError(
            f"{segmentation.what} has {len(tumours) or 'no'} structures that could be the GTV. Name each part of "
            f'the tumour, or say "none". {choice}',
            option="tumour",
        )
    return lung_names, tumours


def _plain(name: str) -> str:
    return name.strip().casefold()


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _united(segmentation: Segmentation | None, names: list[str], ct: Scan) -> Volume | None:
    if segmentation is None or not names:
        return None
    masks = []
    for name in names:
        check_frame(segmentation.frames.get(name, ""), ct, segmentation.what)
        masks.append(segmentation.mask(name, ct.grid))
        if not masks[-1].voxels.any():
            raise InputError(f"{segmentation.what} has no contour of {name!r} on the planning CT.")
    return Volume(union(masks, ct.grid), ct.grid)


def _reach(share: float) -> Check:
    finding = f"The map reaches {share:.1%} of the lungs on the planning CT."
    return at_least(REACH, share, LEAST_REACH, finding, "The rest would count as lung without function.")


def _contours(drawn: Volume, found: Volume) -> Check:
    """Contours that were taken for both lungs by their names may be unfinished, or drawn on every other slice."""
    share = volume_ml(Volume(drawn.voxels & (found.voxels != 0), found.grid)) / volume_ml(found)
    finding = f"The lung contours hold {share:.0%} of the lungs that the planning CT shows."
    return at_least(CONTOURS, share, LEAST_CONTOUR_SHARE, finding, "Name the right lung contours.")
