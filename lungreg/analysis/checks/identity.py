"""Whether two DICOM headers name one patient."""

from __future__ import annotations

from collections.abc import Mapping


def identity_conflict(first: Mapping[str, str], second: Mapping[str, str]) -> str | None:
    """What sets two DICOM identities apart. Name and birth date outweigh the ID, which differs between hospitals."""
    same = {}
    for keyword in ("PatientID", "PatientName", "PatientBirthDate"):
        a, b = ("".join(filter(str.isalnum, header.get(keyword, ""))).casefold() for header in (first, second))
        if a and b:
            same[keyword] = a == b
    if same.get("PatientID") or (same.get("PatientName") and same.get("PatientBirthDate")):
        return None
    return " and ".join(keyword for keyword, equal in same.items() if not equal) or None
