"""Dose accumulation: each dose is warped to one CT and weighted, and each course is converted to EQD2."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lungreg.analysis.checks.registration import MATCH
from lungreg.analysis.checks.verdict import Check, all_passed
from lungreg.analysis.dose.accumulation import dose_spread, eqd2
from lungreg.analysis.dose.figures import check_dose_covers, dose_at
from lungreg.errors import InputError
from lungreg.features.lung_masks import lung_masks
from lungreg.geometry.dose import Dose
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import unused_name
from lungreg.geometry.volume import Volume
from lungreg.io.scans import load_scan
from lungreg.io.segmentations import open_segments
from lungreg.jobs.accumulate import ALPHA_BETA_GY, AccumulateJob
from lungreg.jobs.accumulate.table import DoseRow, courses_of, read_rows
from lungreg.jobs.declaration import Outcome
from lungreg.jobs.given_dose import absolute_dose, check_dose_on, naming_dose
from lungreg.jobs.given_patient import check_anatomy, check_headers, patient_named, person_in
from lungreg.jobs.given_result import is_same
from lungreg.jobs.register.run import register_scans
from lungreg.kernels.threads import side_by_side
from lungreg.progress import Progress
from lungreg.reporting import while_loading
from lungreg.reporting.provenance import dose_line, scan_line
from lungreg.results.accumulation import LUNGS, Accumulation, AddedDose
from lungreg.results.case import series_uid
from lungreg.results.inputs import checksum

_SPREAD_MM = 3.0
_OUTSIDE_HU = -900
_WARNING_NAME = "FAILED CHECKS"


@dataclass(frozen=True, eq=False)
class _Link:
    """From the CT of the sum to the CT of a dose. It keeps none of that CT's voxels, as there may be dozens."""

    line: str
    field: Field | None = None
    doubt_mm: Volume | None = None
    checks: Sequence[Check] = ()

    @property
    def mismatch(self) -> float:
        return (not all_passed(self.checks)) + sum(check.value or 0 for check in self.checks if check.name == MATCH)


class _Warper:
    """Brings doses onto one CT. Each other CT is registered once."""

    def __init__(self, job: AccumulateJob, ct: Scan) -> None:
        self._job, self.ct, self.lungs = job, ct, lung_masks(ct)
        self.coarse = ct.grid.respaced(np.maximum(ct.grid.spacing_mm, _SPREAD_MM))
        self._subject = (resample(ct, self.coarse).voxels > _OUTSIDE_HU) | (
            resample(self.lungs, self.coarse).voxels > 0
        )
        self._links: dict[object, _Link] = {}
        self.header_checks: list[Check] = []
        self.worst: tuple[float, int, Scan, Field] | None = None

    def linked(self, row: DoseRow, number: int, progress: Progress) -> tuple[Dose, _Link]:
        name, is_own = f"the dose in {row.place}", _identity(row.ct) == _identity(self._job.on)
        dose, scan = side_by_side(
            lambda: absolute_dose(row.dose, name=name),
            lambda: self.ct if is_own else load_scan(row.ct, f"the CT in {row.place}"),
        )
        headers = {self.ct.name: self.ct.dicom, scan.name: scan.dicom, name: person_in(dose.header)}
        self.header_checks = self.header_checks or check_headers(headers, self._job.ignore_checks)
        check_dose_on(dose, scan, name)
        is_own = is_own or is_same(scan, self.ct)
        lungs = self.lungs if is_own else lung_masks(scan)
        with naming_dose(name):
            check_dose_covers(dose, lungs)
        key = checksum(scan.voxels), scan.grid.index_to_mm.tobytes()
        if key not in self._links:
            self._links[key] = _Link(scan_line(scan)) if is_own else self._registered(scan, lungs, number, progress)
        return dose, self._links[key]

    def _registered(self, scan: Scan, lungs: Volume, number: int, progress: Progress) -> _Link:
        job = self._job
        found = register_scans((self.ct, scan), (self.lungs, lungs), job.settings, progress, seed=job.seed)
        check_anatomy(found.checks, f"{self.ct.name} and {scan.name}", job.ignore_checks)
        doubt_mm = resample(found.extra_map("uncertainty"), self.coarse).voxels * self._subject
        link = _Link(scan_line(scan), found.motion.forward, Volume(doubt_mm, self.coarse), found.checks)
        if not self.worst or link.mismatch > self.worst[0]:
            self.worst = link.mismatch, number, scan, found.motion.forward
        return link


def run(job: AccumulateJob, progress: Progress) -> Accumulation:
    return while_loading(lambda: _summed(job, progress)) if job.output else _summed(job, progress)


def _summed(job: AccumulateJob, progress: Progress) -> Accumulation:
    progress.report(0, "Reading")
    rows = read_rows(job.table)
    if job.alpha_beta is not None and not rows[0].fractions:
        raise InputError("EQD2 needs the number of fractions of each course. Add a column fractions to the table.")
    for row in rows:
        for kind, source in (("CT", row.ct), ("dose", row.dose)):
            if isinstance(source, str | os.PathLike) and not Path(source).expanduser().exists():
                raise InputError(f"The {kind} in {row.place} ({source}) does not exist.")
    alpha_beta_gy = (job.alpha_beta or ALPHA_BETA_GY) if rows[0].fractions else None
    warper = _Warper(job, load_scan(job.on, "the CT of the sum"))
    ct, coarse, regions = warper.ct, warper.coarse, _regions(job, warper)

    sums: dict[str, Array] = {}
    added: dict[DoseRow, AddedDose] = {}
    for number, course in enumerate(courses_of(rows), 1):
        parts: dict[str, Array] = {"spread": np.zeros(coarse.shape, np.float32)}
        for row in course:
            stretch = progress.part(0.05 + 0.9 * len(added) / len(rows), 0.05 + 0.9 * (len(added) + 1) / len(rows))
            dose, link = warper.linked(row, rows.index(row) + 1, stretch)
            with naming_dose(f"the dose in {row.place}"):
                mean_gy = row.weight * float(dose_at(dose, warper.lungs, link.field).mean(dtype=float))
            weighted = Volume(np.nan_to_num(dose.voxels).clip(0) * np.float32(row.weight), dose.grid)
            _add(parts, "dose", resample(weighted, ct.grid, link.field, outside=0).voxels)
            if link.field and link.doubt_mm:
                _add(parts, "spread", dose_spread(weighted, link.field, link.doubt_mm))
            added[row] = AddedDose(
                row.weight, row.fractions, number, link.line, dose_line(dose), _plans(dose), mean_gy, [*link.checks]
            )
        if alpha_beta_gy and (fractions := course[0].fractions):
            dose_gy = resample(Volume(parts["dose"], ct.grid), coarse).voxels
            higher, usual = (eqd2(values, fractions, alpha_beta_gy) for values in (dose_gy + parts["spread"], dose_gy))
            parts |= {"eqd2": eqd2(parts["dose"], fractions, alpha_beta_gy), "eqd2 spread": higher - usual}
        for name, values in parts.items():
            _add(sums, name, values)
    return Accumulation(
        ct=ct,
        dose=Volume(sums["dose"], ct.grid),
        eqd2=Volume(sums["eqd2"], ct.grid) if alpha_beta_gy else None,
        uncertainty=Volume(sums["spread"], coarse),
        eqd2_uncertainty=Volume(sums["eqd2 spread"], coarse) if alpha_beta_gy else None,
        alpha_beta_gy=alpha_beta_gy,
        regions=regions,
        rows=[added[row] for row in rows],
        further_checks=warper.header_checks,
        worst_match=warper.worst[1:] if warper.worst else None,
        settings=job.settings,
    )


def write(job: AccumulateJob, result: Accumulation, folder: Path) -> None:
    doses = {"dose.dcm": result.dose, "eqd2.dcm": result.eqd2} if result.ct.dicom_slices else {}
    series = result.ct.dicom.get("SeriesInstanceUID")
    uids = {
        name: series_uid(name, checksum(dose.voxels), series, result.passed) for name, dose in doses.items() if dose
    }
    _ = result.summary  # once, before the threads need it
    side_by_side(
        lambda: _write_report(job, result, uids, folder),
        lambda: result.write(folder),
        lambda: _write_dicom(result, uids, folder),
    )


def outcome(job: AccumulateJob, result: Accumulation) -> Outcome:
    lines = [
        f"{table.title}: mean lung dose {lungs['mean_dose_gy']:.2f} ± {lungs['mean_dose_uncertainty_gy']:.2f} Gy, "
        f"V20 {lungs['v20_percent']:.1f} ± {lungs['v20_uncertainty_percent']:.1f}%."
        for table in (result.dose_figures, result.eqd2_figures)
        if table and (lungs := table[LUNGS])
    ]
    return Outcome(result.checks, [*lines, f"Saved in {job.output}."])


def _write_report(job: AccumulateJob, result: Accumulation, uids: dict[str, str], folder: Path) -> None:
    from lungreg.reporting.accumulation import accumulation_page

    accumulation_page(result, uids, patient_named([result.ct]) if job.name_patient else "").write(folder)


def _write_dicom(result: Accumulation, uids: dict[str, str], folder: Path) -> None:
    for name, uid in uids.items():
        from lungreg.io.dicom.rtdose import write_dose  # these load pydicom
        from lungreg.io.dicom.summed_dose import summed_header

        plans = [plan for row in result.rows for plan in row.plan_uids]
        is_physical = name == "dose.dcm"
        volume, header = result.dose if is_physical else result.eqd2, summed_header(result.ct, plans, is_physical)
        assert volume is not None
        description = "Accumulated dose" if is_physical else f"Accumulated EQD2, alpha/beta {result.alpha_beta_gy:g} Gy"
        description = description if result.passed else f"{_WARNING_NAME} {description}"
        dose = Dose(volume.voxels, volume.grid, header=header)
        write_dose(dose, result.ct, folder / name, description=description, series_uid=uid)


def _regions(job: AccumulateJob, warper: _Warper) -> dict[str, Volume]:
    regions = {LUNGS: warper.lungs}
    segmentation = None if job.structures is None else open_segments(job.structures, "the structure set")
    for name in segmentation.drawn if segmentation else ():
        if segmentation and (mask := segmentation.mask(name, warper.ct)).voxels.any():
            regions[unused_name(name, regions)] = mask
    if segmentation and len(regions) == 1:
        raise InputError(f"{segmentation.what} has no contour on {warper.ct.name}.", option="structures")
    return regions


def _identity(source: object) -> object:
    return Path(source).expanduser().resolve() if isinstance(source, str | os.PathLike) else id(source)


def _plans(dose: Dose) -> tuple[str, ...]:
    plans: Sequence[dict[str, str]] = dose.header.get("ReferencedRTPlanSequence", []) if dose.header is not None else []
    return tuple(str(uid) for plan in plans if (uid := plan.get("ReferencedSOPInstanceUID")))


def _add(sums: dict[str, Array], name: str, values: Array) -> None:
    if name in sums:
        sums[name] += values
    else:
        sums[name] = values
