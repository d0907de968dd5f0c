"""Whose scans a job was given. A saved result holds no name, so that is read from where its scans came from."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from lungreg.analysis.checks.identity import identity_conflict
from lungreg.analysis.checks.registration import PATIENT
from lungreg.analysis.checks.verdict import Check
from lungreg.errors import FailedChecksError, InputError
from lungreg.geometry.scan import Scan
from lungreg.io.dicom.series import find_series
from lungreg.io.files import describe
from lungreg.io.scans import is_dicom_source

if TYPE_CHECKING:
    from pydicom import Dataset

_PERSON = ("PatientID", "PatientName", "PatientBirthDate")
_REFERRED_TO = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPClassUID")


def identity_of(scan: Scan) -> dict[str, str]:
    """The whole DICOM identity, as far as it can still be read."""
    if scan.path and scan.dicom and "Modality" not in scan.dicom and is_dicom_source(scan.path):
        with suppress(InputError):
            for series in find_series(scan.path):
                if series.uid == scan.dicom.get("SeriesInstanceUID"):
                    return series.identity
    return scan.dicom


def dicom_scan(scan: Scan, option: str | None = None) -> Scan:
    """The scan with its whole identity, if a DICOM object can be made on it."""
    what = describe(scan.name, scan.path)
    if not scan.dicom_slices:
        raise InputError(f"{what} must be a DICOM series, since what is written refers to its images.", option=option)
    identity = identity_of(scan)
    if "Modality" not in identity:
        raise InputError(
            f"The result does not name the patient, and the DICOM files of {scan.name} are no longer where they were "
            "on this computer. Give them again.",
            option=option,
        )
    if missing := [keyword for keyword in _REFERRED_TO if not identity.get(keyword)]:
        raise InputError(f"{what} has no {' and no '.join(missing)}, which what is written must refer to.")
    return replace(scan, dicom=identity)


def person_in(header: Dataset | None) -> dict[str, str]:
    return {keyword: str(header.get(keyword) or "") for keyword in _PERSON} if header is not None else {}


def patient_named(scans: Iterable[Scan]) -> str:
    for scan in sorted(scans, key=lambda scan: "PatientName" not in scan.dicom):
        identity = identity_of(scan)
        name = ", ".join(filter(None, identity.get("PatientName", "").split("=")[0].split("^")))
        if words := [word for word in (name, identity.get("PatientID") and f"ID {identity['PatientID']}") if word]:
            return " · ".join(words)
    return "not named in any DICOM header that could be read"


def check_headers(headers: Mapping[str, Mapping[str, str]], ignore: bool) -> list[Check]:
    """Refuse inputs, given by what they are called, that name two patients. If that is ignored, a check fails."""
    for (first, one), (second, other) in itertools.combinations(headers.items(), 2):
        if conflict := identity_conflict(one, other):
            message = f"{describe(first)} and {second} are of two patients: their DICOM headers differ in {conflict}."
            if ignore:
                return [Check(PATIENT, "fail", message)]
            raise InputError(f"{message} For one person under two names, override the checks.", option="ignore_checks")
    return []


def check_anatomy(checks: Iterable[Check], both: str, ignore: bool) -> None:
    """Refuse scans whose registration shows two patients."""
    for check in checks:
        if check.name == PATIENT and check.status == "fail" and not ignore:
            message = f'{describe(both)} fail the check "{PATIENT}", so nothing was written. {check.message}'
            raise FailedChecksError(message, option="ignore_checks")
