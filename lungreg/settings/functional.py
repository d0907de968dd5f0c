"""How a ventilation map is cut into functional lung. Panels and `--help` read this with the standard library alone."""

from __future__ import annotations

from dataclasses import dataclass, field

from lungreg.errors import InputError

SEGMENT_RULES = ("percentile", "maximum", "thirds")
DEFAULT_THRESHOLDS = {"percentile": 25.0, "maximum": 30.0}
ITEM_KINDS = ("image", "labels", "dose", "amount")
"""What `apply` can be told that a volume is."""


@dataclass(frozen=True)
class FunctionalSettings:
    """Each field is also a keyword of `lungreg.functional_lung`, `lungreg.report` and `lungreg.export`."""

    segments: str = field(
        default="percentile",
        metadata={
            "label": "Functional lung",
            "choices": SEGMENT_RULES,
            "help": "Lung above a percentile, above a share of the map's maximum, or in three equal volumes.",
        },
    )
    threshold: float | None = field(
        default=None,
        metadata={
            "label": "Threshold",
            "unit": "%",
            "help": "The percentile (25 if not given) or the share of the maximum (30 if not given).",
        },
    )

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
