"""Sorting artefacts: jumps in a scan's anatomy, where a 4DCT has stacked slabs from different depths of breath."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lungreg.analysis.checks.verdict import Check, at_most, worst_of
from lungreg.geometry.grid import Array
from lungreg.geometry.volume import Volume

SORTING = "Sorting artefacts"

_REACH_MM = 21.0  # the largest jump that is measured
_SMALLEST_SECTION = 0.25  # of the largest: at the apex and in the recesses, slices differ too much by nature
_CAP_HU = 100  # so that a flat diaphragm, which is no artefact, weighs little
_CANDIDATES = 4
_THICKEST_MM = 5.05  # thicker slices have too few vessels in common to give a scale
_PIXELS = 1500
_ALIKE = 0.8  # of the difference between neighbours, below which two slices show the same anatomy
_COPIED = 0.25
_SMALLEST_JUMP_MM, _SMALLEST_JUMP_SLICES = 3.5, 1.25


@dataclass(frozen=True, eq=False)
class Boundary:
    """Two neighbouring slices whose anatomy does not join."""

    jump_mm: float
    """How much anatomy is missing, or is shown twice."""
    point_mm: Array
    """A point between the two slices."""
    limit_mm: float
    """A smaller jump cannot be told from the slices' usual differences."""
    is_doubled: bool = False
    is_copied: bool = False
    """Whether the doubled slices are so alike that no second breath can have made them."""

    @property
    def level_mm(self) -> float:
        """Its superior coordinate."""
        return float(self.point_mm[2])


def check_sorting(names: Sequence[str], parts: Sequence[tuple[Volume, Array]], size: float = 1.0) -> Check:
    """The verdict on the worst jump in any of the scans. `parts` has each one's HU and lungs, on pixels of 3 mm."""
    checks = [Check(SORTING, "not assessed", "The slices are too few or too thick to show a sorting artefact.")]
    for name, (hu, lungs) in zip(names, parts, strict=True):
        for boundary in slab_boundaries(hu, lungs, size):
            place = f"in {name} at S = {boundary.level_mm:.0f} mm"
            finding = f"The largest jump between slices is {boundary.jump_mm:.{1 if size > 0.3 else 2}f} mm, {place}."
            cause = "Slices are doubled" if boundary.is_doubled else "A slab comes from another depth of breath"
            failure = f"{cause}, and the motion near it is false."
            checks.append(at_most(SORTING, boundary.jump_mm, boundary.limit_mm, finding, failure, unit="mm"))
    return worst_of(checks)


def slab_boundaries(scan: Volume, lungs: Array, size: float = 1.0) -> list[Boundary]:
    """The largest jumps in the anatomy between slices; none if the slices are too few or too thick to tell.

    `size` is the subject's, relative to an adult.
    """
    axis = int(np.abs(scan.grid.direction[2]).argmax())
    spacing_mm = float(scan.grid.spacing_mm[axis])
    hu, lungs = (np.moveaxis(array, 2 - axis, 0) for array in (scan.voxels, lungs))
    areas = np.count_nonzero(lungs, axis=(1, 2))
    judged = np.flatnonzero(np.minimum(areas[:-1], areas[1:]) > _SMALLEST_SECTION * areas.max())
    judged = judged[(judged >= 2) & (judged < len(hu) - 3)]
    if len(judged) < 5:
        return []
    differences = _differences(hu, lungs, min(max(round(_REACH_MM * size / spacing_mm), 2), len(hu) - 1))
    limit_mm = max(_SMALLEST_JUMP_MM * size, _SMALLEST_JUMP_SLICES * spacing_mm)

    def boundary(k: int, slices: float, likeness: float = 1.0) -> Boundary:
        index = (scan.grid.size - 1) / 2
        index[axis] = k + 0.5
        return Boundary(slices * spacing_mm, scan.grid.to_mm(index), limit_mm, likeness < _ALIKE, likeness < _COPIED)

    doubled = _doubled(differences, judged)
    found = [boundary(*entry) for entry in doubled]
    if spacing_mm <= _THICKEST_MM * size:
        steps = differences[:, 1]
        around = np.median(steps[judged[:, None] + (-2, -1, 1, 2)], axis=1)
        candidates = judged[np.argsort(steps[judged] / (around + 1))[-_CANDIDATES:]].tolist()
        found += [boundary(k, _missing(differences, k)) for k in candidates if all(k != n for n, _, _ in doubled)]
    return found


def _differences(hu: Array, lungs: Array, reach: int) -> Array:
    """`[k, gap]`: the mean difference in the lungs between slices `k` and `k + gap`. Infinite beyond the scan."""
    shown = np.flatnonzero(lungs.any(axis=0))
    shown = shown[:: len(shown) // (2 * _PIXELS) + 1]
    hu, lungs = (array.reshape(len(array), -1)[:, shown] for array in (hu, lungs))
    differences = np.full((len(hu), reach + 1), np.inf)
    for gap in range(1, reach + 1):
        where = lungs[gap:] | lungs[:-gap]
        capped = np.minimum(np.abs(hu[gap:] - hu[:-gap]), _CAP_HU)
        differences[:-gap, gap] = (capped * where).sum(axis=1) / np.maximum(where.sum(axis=1), 1)
    return differences


def _doubled(differences: Array, judged: Array) -> list[tuple[int, int, float]]:
    """The slice before each repetition, its length in slices, and how much it differs relative to neighbours.

    If `n` slices come twice, the last of the first set is like the last of the second, and so are the first ones.
    """
    found = []
    for k in judged.tolist():
        usual = np.median(differences[max(k - 4, 0) : min(k + 5, len(differences) - 1), 1]) + 1e-6
        lengths = np.arange(1, min(differences.shape[1], k + 2))
        likeness = np.maximum(differences[k, lengths], differences[k + 1 - lengths, lengths]) / usual
        likeness[0] *= _ALIKE / _COPIED  # neighbours are often alike, where slices were interpolated
        if likeness.min() < _ALIKE:
            found.append((k, int(lengths[likeness.argmin()]), float(likeness.min())))
    return found


def _missing(differences: Array, k: int) -> float:
    """How many slices are missing after `k`.

    Slices differ more the further apart they are. Those on either side give that scale, on which the boundary's own
    difference is read.
    """
    gaps = np.arange(1, differences.shape[1])
    below = differences[np.maximum(k - gaps, 0), np.minimum(gaps, k)]
    above = differences[k + 1, np.minimum(gaps, len(differences) - k - 2)]
    return float(np.interp(differences[k, 1], np.maximum.accumulate((below + above) / 2), gaps - 1))
