"""The UIDs of an export. They follow from what it holds, so a report can name them before it is written."""

from __future__ import annotations

from collections.abc import Mapping

from lungreg.geometry.field import Field
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.results.case import masks_checksum, series_uid
from lungreg.results.inputs import checksum
from lungreg.results.itv import ItvPlan

SEGMENTS, MAP, MOTION = "functional_lung.dcm", "ventilation/", "registration.dcm"
ITV, MID_POSITION, MID_CONTOURS = "itv.dcm", "mid_position/", "mid_position_contours.dcm"


def map_uids(ct: Scan, map: Volume, segments: Mapping[str, Volume], forward: Field, failed: bool) -> dict[str, str]:
    """By file or folder. None unless the planning CT is DICOM."""
    contents = {SEGMENTS: masks_checksum(segments), MAP: checksum(map.voxels), MOTION: checksum(forward.vectors_mm)}
    return _uids(ct, contents, failed)


def itv_uids(plan: ItvPlan, failed: bool) -> dict[str, str]:
    phases = plan.phases
    contents = {ITV: masks_checksum(plan.targets)} if phases.track else {}
    if phases.reference_scan.is_hu:
        contents[MID_POSITION] = middle = checksum(phases.mid_position.voxels)
        if phases.track:
            contents[MID_CONTOURS] = middle + masks_checksum(plan.contours(None))
    return _uids(plan.ct, contents, failed)


def _uids(ct: Scan, contents: Mapping[str, str], failed: bool) -> dict[str, str]:
    if not ct.dicom_slices:
        return {}
    images = ct.dicom.get("SeriesInstanceUID"), ct.dicom_slices[0].sop_instance_uid
    return {name: series_uid(name, content, *map(str, images), failed) for name, content in contents.items()}
