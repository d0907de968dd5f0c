"""Whether a scan's header has the patient the right way round, judged by the anatomy.

Lungs taper towards the apex and are hollow at the base. Their bulk lies beside the spine. The heart and the descending
aorta both push into the left one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lungreg.analysis.checks.lungs import Lungs
from lungreg.analysis.checks.verdict import Check, capitalised
from lungreg.features.lung_masks import LEFT, RIGHT
from lungreg.features.lung_masks.sides import midline_of
from lungreg.geometry.grid import Array
from lungreg.geometry.resample import sample

ORIENTATION = "Orientation"

_PITCHES = np.radians(np.arange(0, 180, 15))
_APEX_PITCH = np.radians(20)  # the direction in which lungs taper most leans this far back
_LEAST_TAPER = 0.12
_BONE_HU = 120
_MORE_BONE, _LEAST_BONE = 1.5, 0.1
_LEAST_OFFSET = 0.005  # of the lungs' width
_LEAST_SIDE, _LEAST_WHOLE_SIDE = 0.1, 0.3
_LEAST_WIDTH_MM, _LEAST_HEIGHT_MM = 160, 145
_FEWEST_POINTS = 200
_SMALLEST_HUMAN = 0.2


def check_orientation(both: Sequence[Lungs]) -> Check:
    found = {lungs.scan.name: _reversals(lungs) for lungs in both}
    note = ""
    if (size := both[0].size) < _SMALLEST_HUMAN:
        note = f"The lungs are {size:.0%} of an adult's across. If this is a person, the spacing is not in millimetres."
    findings = [f"in {name} {' and '.join(faults)}." for name, faults in found.items() if faults]
    if findings:
        failure = "The header's directions are wrong, so right and left may be swapped; or the anatomy is reversed."
        return Check(ORIENTATION, "fail", " ".join([*map(capitalised, findings), failure]), note=note)
    if all(faults is None for faults in found.values()):
        return Check(
            ORIENTATION, "not assessed", "Too little of the lungs is shown to tell their directions.", note=note
        )
    return Check(ORIENTATION, "pass", "Nothing in the anatomy contradicts the headers' directions.", note=note)


def _reversals(lungs: Lungs) -> list[str] | None:
    """What lies the wrong way round, as clauses. None if the lungs do not tell."""
    points_mm = lungs.points_mm[lungs.sides > 0] / lungs.size
    is_left = lungs.sides[lungs.sides > 0] == LEFT
    if len(points_mm) < _FEWEST_POINTS or not np.isin(lungs.sides, (0, RIGHT, LEFT)).all():
        return None
    smaller_side = min(is_left.mean(), 1 - is_left.mean())
    midline = midline_of(points_mm) if smaller_side > _LEAST_SIDE else None
    leftwards = midline.leftwards if midline else np.array([1.0, 0, 0])
    upwards = np.array([0, 0, 1.0]) - leftwards * leftwards[2]
    upwards /= np.linalg.norm(upwards)
    axes = np.stack([leftwards, np.cross(upwards, leftwards), upwards])
    if np.ptp(points_mm @ upwards) < _LEAST_HEIGHT_MM:
        return None
    tapers = _tapers(points_mm @ axes.T, is_left)
    if abs(taper := tapers[np.abs(tapers).argmax()]) < _LEAST_TAPER:
        return None
    pitch = _PITCHES[np.abs(tapers).argmax()] + np.pi * (taper < 0)
    is_upside_down = np.cos(pitch) < -0.75
    if not is_upside_down and np.cos(pitch) < 0.1:  # lungs that a small field of view cuts may taper in any direction
        return None
    faults = ["the patient is upside down"] if is_upside_down else []
    if not midline or smaller_side < _LEAST_WHOLE_SIDE or np.ptp(points_mm @ leftwards) < _LEAST_WIDTH_MM:
        return faults
    axes = _pitched(axes, pitch)
    ways = [_pitched(axes * [[1], [sign], [1]], -_APEX_PITCH) for sign in (1, -1)]
    bone = [_bone_behind(lungs, way, points_mm, midline.offset_mm) for way in ways]
    shows_spine = max(bone) > _MORE_BONE * min(bone) + _LEAST_BONE
    axes = ways[int(np.argmax(bone if shows_spine else [way[1, 1] for way in ways]))]
    left, back, up = axes @ points_mm.T
    if back.mean() > np.median(back):  # the lungs' bulk is not at that back
        return faults
    if axes[1, 1] < -0.2:
        faults.append("the spine is in front")
    if _is_mirrored(left, back, up, is_left):
        faults.append("the heart and the aorta lie on the right")
    return faults


def _pitched(axes: Array, pitch: float) -> Array:
    """Rows that point left, back and up, after leaning back by an angle."""
    cos, sin = np.cos(pitch), np.sin(pitch)
    return np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ axes


def _bone_behind(lungs: Lungs, axes: Array, points_mm: Array, midline_mm: float) -> float:
    """The share of bone where the spine would be, if `axes` point left, back and up."""
    _, back, up = axes @ points_mm.T
    ranges = midline_mm + np.array([-12, 12]), np.percentile(back, (70, 99)), np.percentile(up, (15, 90))
    lattice = np.stack(np.meshgrid(*map(np.linspace, *np.transpose(ranges), (5, 16, 30))), axis=-1)
    return float(np.mean(sample(lungs.hu, lattice @ axes * lungs.size) > _BONE_HU))


def _tapers(points_mm: Array, is_left: Array) -> Array:
    """For each pitch, how much nearer to its own axis each lung lies at the top than at the bottom: a correlation."""
    ups = np.stack([np.zeros_like(_PITCHES), np.sin(_PITCHES), np.cos(_PITCHES)])
    tapers = np.zeros(len(_PITCHES))
    for side in (is_left, ~is_left):
        if side.mean() > _LEAST_SIDE:
            arms = points_mm[side] - points_mm[side].mean(axis=0)
            along = _standardised(arms @ ups)
            radii = (arms @ np.linalg.pinv(np.cov(arms.T)) * arms).sum(axis=1, keepdims=True) - along**2
            tapers -= side.mean() * (_standardised(radii) * along).mean(axis=0)
    return tapers


def _standardised(columns: Array) -> Array:
    return (columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-9)


def _is_mirrored(left: Array, back: Array, up: Array, is_left: Array) -> bool:
    """A lung that has lost volume draws the heart to its side, but not the aorta, so both must lie on the right."""
    ends = np.percentile(left, (1, 99))

    def gap(where: Array) -> float:
        """The middle of the space between the lungs, as a share of their width."""
        if not (where & is_left).any() or not (where & ~is_left).any():
            return np.nan
        middle = (np.percentile(left[where & is_left], 4) + np.percentile(left[where & ~is_left], 96)) / 2
        return float((middle - ends.mean()) / np.ptp(ends))

    depth, height = (np.argsort(np.argsort(values)) / len(values) for values in (back, up))
    beside_spine = np.abs(height - 0.5) < 0.35
    heart = gap((depth < 0.45) & (height < 0.5))
    aorta = gap(beside_spine & (depth > 0.5) & (depth < 0.72)) - gap(beside_spine & (depth > 0.85))
    return max(heart, aorta) < -_LEAST_OFFSET
