"""What a result leaves out: lung that one scan does not show, and lung that a mask lacks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lungreg.analysis.checks.lungs import AERATED_HU, SOLID_HU, Lungs
from lungreg.analysis.checks.verdict import Check, at_least, at_most, capitalised, worst_of
from lungreg.features.components import dilated, eroded
from lungreg.features.lung_masks import LEFT, RIGHT
from lungreg.geometry.coverage import is_lung_only
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Array
from lungreg.geometry.resample import sample

COVERAGE, MASKS = "Coverage", "Lung masks"

LEAST_COVERAGE = 0.4
MOST_LACKING = 0.05
MOST_SOLID, MOST_SOLID_IF_CUTTING = 0.6, 0.05

_WORTH_A_NOTE = 0.01
_CUTS_LUNG = 0.06  # of the shell around a mask
_EMPTY_HU = -950
_EDGE_MM = 6.0


@dataclass(frozen=True, eq=False)
class Counterparts:
    """What the other scan shows where the sample points of one scan's lungs land."""

    here: Lungs
    there: Lungs
    uncovered: Array
    """Beyond it, or in its padding."""
    airless: Array
    """Solid tissue, where this scan holds air: a collapse, an effusion or a new tumour."""
    unmasked: Array
    """Aerated lung, as here, that lies outside its mask."""

    @classmethod
    def of(cls, here: Lungs, there: Lungs, field: Field) -> Counterparts:
        moved_mm = move_points(field, here.points_mm)
        uncovered = ~there.scan.has_data_at(moved_mm)
        own_hu = sample(here.hu, here.points_mm)
        strays = np.flatnonzero(~uncovered & (own_hu < AERATED_HU))
        strays = strays[(sample(there.share, moved_mm[strays]) == 0) | (sample(there.hu, moved_mm[strays]) > SOLID_HU)]
        hu, share = (there.around(volume, moved_mm[strays]) for volume in (there.hu, there.share))
        airless, unmasked = np.zeros((2, len(moved_mm)), bool)
        airless[strays] = (hu > SOLID_HU).all(axis=1)
        is_alike = (hu[:, 0] < AERATED_HU) & ((hu[:, 0] > _EMPTY_HU) | (own_hu[strays] < _EMPTY_HU + 50))
        unmasked[strays] = is_alike & (share == 0).all(axis=1)
        return cls(here, there, uncovered, airless, unmasked)

    def finding(self, points: Array, words: str) -> str:
        place = self.here.place(self.here.points_mm[points].mean(axis=0))
        return f"{points.mean():.0%} of the lungs in {self.here.scan.name}, {place}, {words} {self.there.scan.name}."


def check_coverage(directions: Sequence[Counterparts]) -> Check:
    findings = [
        way.finding(points, words)
        for way in directions
        for points, words in ((way.uncovered, "is not covered by"), (way.airless, "holds no air in"))
        if points.mean() >= _WORTH_A_NOTE
    ]
    if findings:
        findings.append("The motion there is a guess.")
    findings += _incomplete([way.here for way in directions])
    note = " ".join(findings)
    covered = max(1 - way.uncovered.mean() for way in directions)
    finding, failure = note or "Each scan covers the other's lungs.", "The scans have too little lung in common."
    return at_least(COVERAGE, covered, LEAST_COVERAGE, finding, failure, unit="%", note=note)


def check_masks(directions: Sequence[Counterparts]) -> Check:
    """Whether each mask lies on its scan's lungs, and holds the lung that the other one holds."""
    checks, notes = [], []
    for way in directions:
        lacking = way.unmasked.mean()
        finding = "Each mask holds the lung that the other one holds."
        if lacking >= _WORTH_A_NOTE:
            finding = way.finding(way.unmasked, "is missing from the mask of")
            notes.append(finding)
        failure = "Both scans show that lung, so the masks must both hold it."
        checks.append(at_most(MASKS, lacking, MOST_LACKING, finding, failure, unit="%"))
        if way.here.scan.is_hu and not is_lung_only(way.here.scan.voxels):
            solid, cuts_lung = _fit(way.here)
            if solid > (limit := MOST_SOLID_IF_CUTTING if cuts_lung else MOST_SOLID):
                finding = f"{solid:.0%} of the mask of {way.here.scan.name} lies in solid tissue."
                failure = "It belongs to another scan, or has lost its position."
                return at_most(MASKS, solid, limit, finding, failure, unit="%")
            if cuts_lung:
                notes.append(f"The mask of {way.here.scan.name} ends within aerated lung, whose rest is left out.")
    return replace(worst_of(checks), note=capitalised(" ".join(notes)))


def _fit(lungs: Lungs) -> tuple[float, bool]:
    """The share of a mask that is solid throughout, and whether much of the shell around it is lung."""
    hu = lungs.hu.voxels
    solid = float(eroded(hu > SOLID_HU)[lungs.inside].mean()) if lungs.inside.any() else 0.0
    near = dilated(lungs.inside)
    shell = dilated(near) & ~near
    in_lung = np.count_nonzero(eroded((hu > _EMPTY_HU) & (hu < AERATED_HU)) & shell)
    return solid, bool(in_lung > _CUTS_LUNG * np.count_nonzero(shell))


def _incomplete(both: Sequence[Lungs]) -> Iterator[str]:
    """Sentences on lung that neither scan's mask can hold."""
    for label, side in ((RIGHT, "right"), (LEFT, "left")):
        if alone := [lungs.scan.name for lungs in both if set(lungs.sides.tolist()) - {0} == {label}]:
            yield f"Only the {side} lung is outlined in {' and '.join(alone)}."
    edges = [_at_edge(lungs) for lungs in both]
    if all(edge.mean() >= _WORTH_A_NOTE for edge in edges):
        place = both[0].place(both[0].points_mm[edges[0]].mean(axis=0)).replace("at the middle", "on several sides")
        yield f"The field of view cuts the lungs in both scans, {place}. Volumes and means are of the rest."


def _at_edge(lungs: Lungs) -> Array:
    """Which of the points lie near the edge of the scan's data."""
    steps_mm = np.vstack([np.eye(3), -np.eye(3)]) * _EDGE_MM * lungs.size
    if not lungs.scan.coverage and lungs.scan.has_data_at(lungs.mask.grid.corners_mm(1)).all():
        return np.zeros(len(lungs.points_mm), bool)
    return ~lungs.scan.has_data_at(lungs.points_mm[:, None] + steps_mm).all(axis=1)
