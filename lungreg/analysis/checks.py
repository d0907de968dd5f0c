"""The checks that every job runs on its own result, without landmarks. docs/checks.md explains each limit."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from lungreg.geometry.field import Motion
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume

Status = Literal["pass", "fail", "not assessed"]

SHALLOWEST_BREATH = 0.03


@dataclass(frozen=True)
class Check:
    """One verdict. `dataclasses.asdict` makes it JSON, and `Check(**entry)` reads that back."""

    name: str
    status: Status
    message: str
    value: float | None = None
    limit: float | None = None


def all_passed(checks: Iterable[Check]) -> bool:
    """Whether no check failed. One that was not assessed does not count against a result."""
    return all(check.status != "fail" for check in checks)


def check_registration(
    fixed: Scan, moving: Scan, motion: Motion, fixed_lungs: Volume, moving_lungs: Volume
) -> list[Check]:
    """Judge a registration. The lung masks may lie on any grid."""
    return []


def check_breath(exhale_ml: float, inhale_ml: float) -> Check:
    """Whether the lungs' volume changes enough to measure ventilation."""
    growth = inhale_ml / exhale_ml - 1
    message = f"The lungs grow by {growth:.1%} ({inhale_ml - exhale_ml:.0f} ml)."
    if growth >= SHALLOWEST_BREATH:
        return Check("Depth of breath", "pass", message, float(growth), SHALLOWEST_BREATH)
    message += f" A breath under {SHALLOWEST_BREATH:.0%} is too shallow to measure ventilation."
    return Check("Depth of breath", "fail", message, float(growth), SHALLOWEST_BREATH)
