"""The header of an RTDOSE that is a sum of others."""

from __future__ import annotations

from collections.abc import Iterable

from pydicom.dataset import Dataset
from pydicom.uid import RTPlanStorage, generate_uid

from lungreg.geometry.scan import Scan
from lungreg.io.dicom.objects import item


def summed_header(ct: Scan, plan_uids: Iterable[str], is_physical: bool) -> Dataset:
    """For `write_dose`. An RTDOSE must name a plan, so a sum of doses that named none gets a UID that no plan has."""
    study = ct.dicom.get("StudyInstanceUID") or generate_uid(None)
    plans = list(dict.fromkeys(plan_uids)) or [generate_uid(entropy_srcs=[study, "no plan"])]
    return item(
        StudyInstanceUID=study,
        DoseType="PHYSICAL" if is_physical else "EFFECTIVE",
        DoseSummationType="MULTI_PLAN" if len(plans) > 1 else "PLAN",
        ReferencedRTPlanSequence=[
            item(ReferencedSOPClassUID=RTPlanStorage, ReferencedSOPInstanceUID=uid) for uid in plans
        ],
    )
