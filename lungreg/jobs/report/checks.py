"""The checks of a report, under their headings."""

from __future__ import annotations

from collections.abc import Sequence

from lungreg.analysis.checks.registration import TG132
from lungreg.analysis.checks.verdict import Check, at_most
from lungreg.jobs.given_landmarks import LandmarkError

LANDMARKS = "Landmark error"


def own_checks(checks: Sequence[Check], landmarks: Check | None = None) -> dict[str, list[Check]]:
    """Those of AAPM TG-132 first, whether or not they could be assessed."""
    known = {check.name: check for check in checks}
    landmarks = landmarks or Check(LANDMARKS, "not assessed", "No landmarks were given.")
    return {
        "AAPM TG-132": [landmarks, *(known.get(name) or Check(name, "not assessed", "") for name in TG132)],
        "Further checks": [check for check in checks if check.name not in TG132],
    }


def landmark_check(error: LandmarkError, limit_mm: float) -> Check:
    before_mm, mean_mm = error.before_mm.mean(), error.after_mm.mean()
    finding = (
        f"Mapped from {error.direction}, {len(error.after_mm)} landmarks have a mean TRE of {mean_mm:.2f} mm "
        f"({before_mm:.2f} mm before), and {error.after_mm.max():.1f} mm at most."
    )
    failure = f"The mean may be one voxel, {limit_mm:.3g} mm."
    failure += " Were the two lists given in the order of the scans?" * bool(mean_mm > 1.5 * before_mm)
    return at_most(LANDMARKS, mean_mm, limit_mm, finding, failure, unit="mm", note=finding)
