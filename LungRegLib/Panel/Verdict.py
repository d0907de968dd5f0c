"""A result's checks in words."""

from collections.abc import Sequence

from lungreg.results.format import Summary

_OUTCOMES = {"pass": "Passed", "fail": "Failed", "not assessed": "Not assessed"}


def describe(check: Summary) -> str:
    return f'{_OUTCOMES[check["status"]]}, "{check["name"]}": {check["message"]}'


def failuresOf(checks: Sequence[Summary]) -> list[str]:
    return [describe(check) for check in checks if check["status"] == "fail"]


def countOf(checks: Sequence[Summary], status: str) -> str:
    """Such as "2 checks", or nothing if there is none."""
    count = sum(check["status"] == status for check in checks)
    return f"{count} check{'s' * (count > 1)}" * bool(count)


def headline(checks: Sequence[Summary]) -> str:
    if failed := countOf(checks, "fail"):
        return f"✗ {failed} failed: {', '.join(check['name'] for check in checks if check['status'] == 'fail')}"
    passed, skipped = countOf(checks, "pass"), sum(check["status"] == "not assessed" for check in checks)
    return f"✓ {passed} passed" + f", {skipped} not assessed" * bool(skipped) if passed else "Not checked"
