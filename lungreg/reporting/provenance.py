"""The lines that say what a report was made from. They hold no path, and no free text of a DICOM header."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from lungreg.geometry.dose import Dose
from lungreg.geometry.scan import Scan
from lungreg.results.function_map import FunctionMap
from lungreg.results.inputs import checksum
from lungreg.results.registration import Registration
from lungreg.results.ventilation import Ventilation

if TYPE_CHECKING:
    from pydicom import Dataset

_PHASE = (
    r"(?i)((t|tp|ph|phase|in|ex|inhale|exhale)[ _=-]?)?\d{1,3}(\.\d+)?%?([ _]?(in|ex|inhale|exhale))?|inhale|exhale"
)


def scan_line(scan: Scan, phase: str = "") -> str:
    words = [
        f"Phase {phase}" * bool(phase),
        _size(scan),
        series_line(scan.dicom) or f"checksum {checksum(scan.voxels)}",
    ]
    if scan.stored_offset_hu:
        words.insert(2, f"stored as {scan.stored_as}")
    return _joined(*words)


def scan_rows(result: Registration, prefix: str = "") -> list[tuple[str, str]]:
    cycle = result.cycle if isinstance(result, Ventilation) else None
    rows = []
    for role, scan in zip(result.roles, (result.fixed, result.moving), strict=True):
        phase = (
            f"{phase_label(cycle[role], cycle['phases'].index(cycle[role]))} of {len(cycle['phases'])}" if cycle else ""
        )
        rows.append((f"{prefix}{role} scan".capitalize(), scan_line(scan, phase)))
    return rows


def map_line(map: FunctionMap) -> str:
    return (
        map.label
        if map.is_ours
        else _joined(map.label, series_line(map.dicom) or f"checksum {checksum(map.values.voxels)}")
    )


def series_line(tags: Mapping[str, str]) -> str:
    """Empty for what did not come from DICOM."""
    number, uid = tags.get("SeriesNumber"), tags.get("SeriesInstanceUID")
    day = _date(tags.get("SeriesDate") or tags.get("StudyDate"))
    return _joined(f"series {number}" * bool(number), day, f"UID\xa0{uid}" * bool(uid))


def dose_line(dose: Dose) -> str:
    highest = f"Up to {dose.voxels.max():.1f} Gy"
    if dose.header is None:
        return _joined(highest, _size(dose), f"checksum {checksum(dose.voxels)}")
    is_sum = str(dose.header.get("DoseComment", "")).startswith("Sum of ")
    plans = [
        f"plan UID\xa0{plan.get('ReferencedSOPInstanceUID')}"
        for plan in dose.header.get("ReferencedRTPlanSequence", [])
    ]
    return _joined(highest, *(["a sum of beams", *plans[:1]] if is_sum else [object_line(dose.header)]))


def object_line(header: Dataset | None) -> str:
    if header is None:
        return ""
    days = (header.get(keyword) for keyword in ("StructureSetDate", "ContentDate", "InstanceCreationDate"))
    day = _date(str(next(filter(None, days), "")))
    return _joined(f"{header.Modality} of {day}" if day else header.Modality, f"UID\xa0{header.get('SOPInstanceUID')}")


def phase_label(label: str, number: int) -> str:
    """A label may be a file's name, and so a patient's."""
    return label if re.fullmatch(_PHASE, label) else f"no. {number}"


def _size(volume: Scan | Dose) -> str:
    grid = volume.grid
    return f"{'×'.join(map(str, grid.size))} at {'×'.join(f'{mm:.3g}' for mm in grid.spacing_mm)} mm"


def _date(text: str | None) -> str:
    return f"{text[:4]}-{text[4:6]}-{text[6:]}" if text and re.fullmatch(r"\d{8}", text) else ""


def _joined(*words: str) -> str:
    return " · ".join(filter(None, words))
