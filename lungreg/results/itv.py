"""What a 4DCT gives to a plan: the internal target volume (ITV), and the contours of each phase."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lungreg.analysis.checks.verdict import Check
from lungreg.geometry.margin import with_margin
from lungreg.geometry.masks import moved_mask
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import Colour, Segment
from lungreg.geometry.volume import Volume
from lungreg.results.phases import Phases

ITV = "ITV"
_DRAWN, _ENVELOPE, _MARGIN = (1.0, 0.18, 0.18), (1.0, 0.85, 0.3), (0.5, 0.83, 1.0)
_LONGEST_NAME = 56  # of the 64 characters that DICOM allows, with room for a prefix or a phase


@dataclass(frozen=True, eq=False)
class ItvPlan:
    phases: Phases
    ct: Scan
    """The planning CT, in the coordinates of the 4DCT; or else the reference phase."""
    margin_mm: float
    checks: list[Check]
    """Of how the planning CT fits."""

    @cached_property
    def targets(self) -> dict[str, Segment]:
        """On `ct`: the ITV of all that was followed, that with its margin, and with several structures each one's."""
        if not self.phases.track:
            return {}
        targets = {ITV: _segment(moved_mask(self.phases.track.itv, self.ct.grid), _ENVELOPE)}
        if self.margin_mm:
            targets[f"{ITV}_{self.margin_mm:g}mm"] = _segment(with_margin(targets[ITV], self.margin_mm), _MARGIN)
        if len(self.phases.tracks) > 1:
            for name, track in self.phases.tracks.items():
                targets[f"{ITV}_{_name(name)}"] = _segment(moved_mask(track.itv, self.ct.grid), _ENVELOPE)
        return targets

    def contours(self, phase: int | None) -> dict[str, Segment]:
        """Each structure on the grid of a phase, or without one on the mid-position CT."""
        grid = (self.phases.mid_position if phase is None else self.phases.cycle.scans[phase]).grid
        return {
            _name(name): _segment(moved_mask(track.mid_position if phase is None else track.contours[phase], grid))
            for name, track in self.phases.tracks.items()
        }


def _segment(mask: Volume, colour: Colour = _DRAWN) -> Segment:
    """Nothing says what was followed, so the structure has no type."""
    return Segment((mask.voxels != 0).view(np.uint8), mask.grid, colour, {"RTROIInterpretedType": ""})


def _name(name: str) -> str:
    return name.replace("\\", "/")[:_LONGEST_NAME]
