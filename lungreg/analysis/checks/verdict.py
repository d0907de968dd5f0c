"""The verdict of a check."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

type Status = Literal["pass", "fail", "not assessed"]


@dataclass(frozen=True)
class Check:
    """One verdict. `dataclasses.asdict` makes it JSON, and `Check(**entry)` reads that back."""

    name: str
    status: Status
    message: str
    value: float | None = None
    limit: float | None = None
    note: str = ""
    """What the user must be told even if the check passes, such as the lung that a result leaves out."""
    unit: str = ""
    """Of `value` and `limit`: "mm", "ml", or "%" for a share, which is stored from 0 to 1."""


def all_passed(checks: Iterable[Check]) -> bool:
    """Whether no check failed. One that was not assessed does not count against a result."""
    return all(check.status != "fail" for check in checks)


def worst_of(checks: Iterable[Check]) -> Check:
    """Of several verdicts of one check, the one that fails most clearly or passes most narrowly."""

    def badness(check: Check) -> tuple[int, float]:
        margin = abs(check.value - check.limit) if check.value is not None and check.limit is not None else math.inf
        return ("not assessed", "pass", "fail").index(check.status), margin if check.status == "fail" else -margin

    return max(checks, key=badness)


def verdict(
    passed: bool, name: str, value: float, limit: float, finding: str, failure: str, *, unit: str = "", note: str = ""
) -> Check:
    message = finding if passed else f"{finding} {failure}".strip()
    status: Status = "pass" if passed else "fail"
    return Check(name, status, capitalised(message), float(value), float(limit), capitalised(note), unit)


def at_least(
    name: str, value: float, limit: float, finding: str, failure: str = "", *, unit: str = "", note: str = ""
) -> Check:
    """The verdict on a value. Its message is the `finding`, and then the `failure` if there is one."""
    failure = failure or f"At least {limit:.3g} is needed."
    return verdict(value >= limit, name, value, limit, finding, failure, unit=unit, note=note)


def at_most(
    name: str, value: float, limit: float, finding: str, failure: str = "", *, unit: str = "", note: str = ""
) -> Check:
    failure = failure or f"At most {limit:.3g} is allowed."
    return verdict(value <= limit, name, value, limit, finding, failure, unit=unit, note=note)


def capitalised(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]
