"""What the names of a 4DCT's scans say about their places in the breath."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

_HALF = r"in(?:h[a-z]*|sp[a-z]*)?|ex(?:h[a-z]*|p[a-z]*)?"
_PERCENT = re.compile(rf"(?i)(?:(?<![a-z])({_HALF})[ _:-]*)?(\d+(?:[.,]\d+)?) ?%(?:[ _]?({_HALF})(?![a-z]))?")


@dataclass(frozen=True)
class Place:
    percent: float
    half: str = ""
    """With "In" or "Ex", the percentage is a share of the breath's depth on the way there; otherwise of time."""

    def __str__(self) -> str:
        return f"{self.percent:g}% {self.half}".strip()

    @property
    def rank(self) -> float:
        """Depths rise through "In" and fall through "Ex"."""
        return 1000 - self.percent if self.half == "Ex" else self.percent


def places(names: Sequence[Sequence[str]]) -> list[Place | None]:
    """Each scan's place, from the same texts of each, such as its description and its comments.

    A name may hold other percentages, such as a reconstruction's strength. The phase is the one that varies most.
    """
    found = [[_percentages(text) for text in texts] for texts in names]
    slots = sorted({(n, m) for texts in found for n, text in enumerate(texts) for m in range(len(text))})
    columns = [[texts[n][m] if m < len(texts[n]) else None for texts in found] for n, m in slots]
    columns.append([next((text[0] for text in texts if text), None) for texts in found])  # of mixed sources
    best = max(columns, key=lambda column: len(set(column) - {None}))
    known = [place for place in best if place]
    if not known or (len(set(known)) == 1 < len(known)):
        return [None] * len(names)
    return best if _is_depth(known) else [place and Place(place.percent) for place in best]


def _percentages(text: str) -> list[Place]:
    return [
        Place(float(number.replace(",", ".")), (after or before)[:2].title())
        for before, number, after in _PERCENT.findall(text)
    ]


def _is_depth(known: list[Place]) -> bool:
    """`Inhale 0%` to `Exhale 50%` count time: each percentage comes once, and each half is one stretch of the cycle."""
    percents = [place.percent for place in known]
    if len({place.half for place in known} - {""}) < 2:
        return False
    halves = [place.half for place in sorted(known, key=lambda place: place.percent)]
    changes = sum(half != halves[n - 1] for n, half in enumerate(halves))
    return len(set(percents)) < len(percents) or (all(halves) and (changes > 2 or max(percents) == 100))
