"""How a ventilation map is cut into functional lung. Panels and `--help` read this with the standard library alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from lungreg.errors import InputError

SEGMENT_RULES = ("percentile", "maximum", "thirds")
DEFAULT_THRESHOLDS = {"percentile": 25.0, "maximum": 30.0}
LEVELS_GY = (5.0, 10.0, 13.0, 20.0, 30.0)


def checked_levels(levels_gy: Sequence[float]) -> tuple[float, ...]:
    """Dose levels in rising order."""
    for level in levels_gy:
        if isinstance(level, str) or not 0 < level <= 500:
            raise InputError(f"A dose level is a number of Gy, above 0 and up to 500, not {level!r}.", option="levels")
    return tuple(sorted(set(map(float, levels_gy))))


@dataclass(frozen=True)
class FunctionalSettings:
    segments: str = "percentile"
    threshold: float | None = None

    def __post_init__(self) -> None:
        if self.segments not in SEGMENT_RULES:
            raise InputError(f"Segments cannot be made by {self.segments!r}. Choose from: {', '.join(SEGMENT_RULES)}.")
        if self.threshold is not None and not 1 <= self.threshold <= 99:
            raise InputError(f"The threshold is a percentage from 1 to 99, not {self.threshold:g}.")

    @property
    def percent(self) -> float:
        """The threshold in force. Thirds have none."""
        return DEFAULT_THRESHOLDS[self.segments] if self.threshold is None else self.threshold

    @property
    def description(self) -> str:
        if self.segments == "thirds":
            return "Functional lung is the best-ventilated third of the lungs."
        if self.segments == "maximum":
            return f"Functional lung lies above {self.percent:g}% of the map's maximum."
        return f"Functional lung lies above percentile {self.percent:g} of the map."
