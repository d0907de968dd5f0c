"""How far the checks doubt a motion, by which a second search is started and its result compared with the first."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from lungreg.analysis.checks.lobes import LOBE_DICE
from lungreg.analysis.checks.registration import DICE, MATCH, PATIENT, RESIDUAL, TG132
from lungreg.analysis.checks.verdict import Check

_OF_MOTION = (*TG132, LOBE_DICE, MATCH, PATIENT, RESIDUAL)
"""The checks that another search could satisfy. The others judge the scans or their masks."""


class Doubt(NamedTuple):
    """Less is better, in the order of the fields."""

    is_lost: bool
    """Whether the lungs fail to match as a whole."""
    failures: int
    mismatch: float


def doubt(checks: Iterable[Check]) -> Doubt:
    measured = [check for check in checks if check.name in _OF_MOTION and check.value is not None]
    failed = {check.name for check in measured if check.status == "fail"}
    values = {check.name: check.value or 0.0 for check in measured}
    mismatch = values.get(MATCH, 0) / 4 - values.get(PATIENT, 0)  # the first is of one region
    return Doubt(not measured[1:] or bool(failed & {DICE, PATIENT}), len(failed), mismatch)
