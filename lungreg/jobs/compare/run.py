"""The comparison of two maps: the second is registered to the first, and both are brought to one resolution."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from lungreg.analysis.checks.verdict import Check
from lungreg.analysis.dose.figures import check_dose_covers, dose_at
from lungreg.analysis.ventilation.smoothing import SmoothingInside
from lungreg.errors import InputError, OutputError
from lungreg.features.lung_masks import lung_masks
from lungreg.geometry.dose import Dose
from lungreg.geometry.grid import Array
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.scans import load_scan
from lungreg.jobs.compare import CompareJob
from lungreg.jobs.declaration import Outcome
from lungreg.jobs.given_dose import absolute_dose, check_dose_on
from lungreg.jobs.given_lobes import load_lobes
from lungreg.jobs.given_map import FWHM, check_reach, on_its_ct, read_map, registered, warped
from lungreg.jobs.given_patient import check_anatomy, check_headers, identity_of, patient_named, person_in
from lungreg.jobs.given_result import is_same
from lungreg.jobs.planning.planning_ct import read_planning_ct
from lungreg.jobs.planning.recall import Recall
from lungreg.kernels.threads import parallel_map, side_by_side
from lungreg.progress import Progress
from lungreg.reporting import while_loading
from lungreg.results.case import Case, case_of, home_of
from lungreg.results.comparison import Comparison, PlacedDose
from lungreg.results.format import SUMMARY
from lungreg.results.function_map import FunctionMap
from lungreg.results.loading import load
from lungreg.results.registration import Registration
from lungreg.results.ventilation import Ventilation


def run(job: CompareJob, progress: Progress) -> Comparison:
    return while_loading(lambda: _compared(job, progress)) if job.output else _compared(job, progress)


def _compared(job: CompareJob, progress: Progress) -> Comparison:
    progress.report(0, "Reading")
    result, (second_result, given_ct) = _ventilation(job.loaded, "first"), _second(job)
    for home in filter(None, (home_of(one) for one in (result, second_result) if one)):
        if job.output is not None and home.resolve() == Path(job.output).expanduser().resolve():
            raise OutputError(f"{job.output} holds one of the two results. Choose another folder.")
    first, exhale, lungs = FunctionMap.of(result), result.exhale, result.exhale_lungs
    dose, planning_ct = _dose(job, result) if job.dose else (None, exhale)
    headers = {"the first result's scans": identity_of(exhale), "the dose": person_in(dose.header if dose else None)}
    headers["the planning CT"] = planning_ct.dicom
    if second_result:
        source = replace(
            FunctionMap.of(second_result), scan=replace(second_result.exhale, name="the second exhale scan")
        )
        named = check_headers(headers | {"the second result's": identity_of(source.scan)}, job.ignore_checks)
    else:
        image = read_map(job.second, "the second map")  # type: ignore[arg-type]
        headers |= {"the second map": image.dicom, "its CT": given_ct.dicom if given_ct else {}}
        named = check_headers(headers, job.ignore_checks)
        source = on_its_ct(image, given_ct, [(exhale, lungs)], "second_ct")
    if job.resolution_mm is not None:
        source = replace(source, blur_mm=job.resolution_mm / FWHM)
    lobes = load_lobes(job.lobes, result)

    motion, checks = registered(exhale, lungs, source.scan, source.lungs, progress.part(0.1, 0.6 if dose else 0.85))
    check_anatomy(checks, "the scans of the two maps", job.ignore_checks)
    second = warped(source, exhale, lungs, motion, checks)
    shared = Volume(lungs.voxels * (first.known.voxels & second.known.voxels), exhale.grid)
    if not shared.voxels.any():
        raise InputError("The two maps have no lung in common.")
    placed, dose_checks = (
        _placed(dose, planning_ct, result, shared, job, progress.part(0.6, 0.85)) if dose else (None, [])
    )

    progress.report(0.85, "Comparing")
    smoothing_mm = max(first.blur_mm, second.blur_mm, job.smoothing_mm or 0)
    first_mm, second_mm = (round(math.sqrt(smoothing_mm**2 - map.blur_mm**2), 1) for map in (first, second))
    first_values, second_values = parallel_map(
        lambda side: _smoothed(*side, shared), [(first, first_mm), (second, second_mm)]
    )
    comparison = Comparison(
        result=result,
        second_map=source,
        second_result=second_result,
        motion=motion,
        lungs=shared,
        values=(first_values, second_values),
        smoothing_mm=smoothing_mm,
        added_smoothing_mm=(first_mm, second_mm),
        lobes=lobes,
        dose=placed,
        check_groups={
            "The first result": result.checks,
            "The second result": second_result.checks if second_result else [],
            "Second map to first": [*named, *second.checks, check_reach(second, lungs)],
            "Planning CT to first": dose_checks,
        },
    )
    _ = comparison.measured  # maps that cannot be scaled are refused here
    return comparison


def write(job: CompareJob, comparison: Comparison, folder: Path) -> None:
    side_by_side(lambda: comparison.write(folder), lambda: _write_report(job, comparison, folder))


def outcome(job: CompareJob, comparison: Comparison) -> Outcome:
    figures = comparison.measured
    lines = [
        f"Spearman {figures.spearman:.3f}; Dice {figures.dice_high:.3f} of the high zones and {figures.dice_low:.3f} "
        f"of the low zones, at a smoothing of {figures.smoothing_mm:.3g} mm.",
        f"The second map was divided by {figures.breath_scale:.3g}, {comparison.scaling[1]}.",
    ]
    if figures.change_above_20_gy_percent is not None:
        lines.append(f"Change in lung with 20 Gy or more: {figures.change_above_20_gy_percent:+.1f}%.")
    return Outcome(comparison.checks, [*lines, f"Saved in {job.output}."])


def _write_report(job: CompareJob, comparison: Comparison, folder: Path) -> None:
    from lungreg.reporting.comparison import comparison_page

    patient = patient_named([comparison.result.exhale, comparison.second_map.scan]) if job.name_patient else ""
    comparison_page(comparison, patient).write(folder)


def _ventilation(result: Registration, which: str) -> Ventilation:
    if not isinstance(result, Ventilation):
        raise InputError(f"The {which} result has no map: one of ventilation is needed, and this is a registration.")
    result.require_scans()
    return result


def _second(job: CompareJob) -> tuple[Ventilation | None, Scan | None]:
    """The second result, or the CT of a second map."""
    second = job.second
    is_folder = isinstance(second, str | os.PathLike) and Path(second, SUMMARY).expanduser().is_file()
    if not is_folder and not isinstance(second, Registration):
        return None, None if job.second_ct is None else load_scan(job.second_ct, "the second map's CT")
    if job.second_ct is not None:
        raise InputError("The second map is a result, which has its own scans.", option="second_ct")
    return _ventilation(load(second), "second"), None  # type: ignore[arg-type]


def _dose(job: CompareJob, result: Ventilation) -> tuple[Dose, Scan]:
    """The dose, and the scan that it was calculated on."""
    dose = absolute_dose(*job.dose)  # type: ignore[misc]
    ct = read_planning_ct(job.planning_ct, Recall(case_of(result) if job.planning_ct is None else Case()))
    if ct and job.planning_ct is None:
        with suppress(InputError):
            check_dose_on(dose, ct)
            return dose, ct
        ct = None
    try:
        check_dose_on(dose, ct or result.exhale)
    except InputError as error:
        raise InputError(f"{error} Give the CT that it was calculated on.", option="planning_ct") from error
    return dose, ct or result.exhale


def _placed(
    dose: Dose, ct: Scan, result: Ventilation, shared: Volume, job: CompareJob, progress: Progress
) -> tuple[PlacedDose, list[Check]]:
    is_exhale, is_inhale = is_same(ct, result.exhale), is_same(ct, result.inhale)
    lungs = result.exhale_lungs if is_exhale else result.inhale_lungs if is_inhale else lung_masks(ct)
    check_dose_covers(dose, lungs)
    motion, checks = (
        (result.motion, []) if is_inhale else registered(result.exhale, result.exhale_lungs, ct, lungs, progress)
    )
    check_anatomy(checks, "the exhale scan and the planning CT", job.ignore_checks)
    return PlacedDose(dose, ct, motion, dose_at(dose, shared, motion.forward)), checks


def _smoothed(map: FunctionMap, sigma_mm: float, lungs: Volume) -> Array:
    box = lungs.bounding_box()
    inside, values = lungs.voxels[box] != 0, map.values.voxels[box].astype(np.float32, copy=False)
    if sigma_mm:
        values = SmoothingInside(Volume(inside.view(np.uint8), lungs.grid.cropped(box)), sigma_mm)(values)
    return values[inside]
