"""Which lobe a segment is, from where it lies in the lungs and from what its file calls it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import combinations

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import sample
from lungreg.geometry.segment import Segment
from lungreg.geometry.volume import Volume

LOBES = LUL, LLL, RUL, RML, RLL = (
    "Left upper lobe",
    "Left lower lobe",
    "Right upper lobe",
    "Right middle lobe",
    "Right lower lobe",
)
"""In the order of their labels, 1 to 5, in a saved lobe map."""
GIVEN_AS = "GivenAs"
"""The tag of a named lobe that holds what its file called it."""

_RIGHT, _LEFT = (RUL, RML, RLL), (LUL, LLL)
_FIRST_LABELS = (1, 10, 13)  # of lungmask, TotalSegmentator 2 and TotalSegmentator 1, which all count as LOBES does
_SYNONYMS = {
    **{"l": "left", "lt": "left", "r": "right", "rt": "right"},
    **{"superior": "upper", "sup": "upper", "inferior": "lower", "inf": "lower", "mid": "middle"},
    **{"".join(word[0] for word in lobe.lower().split()): lobe.lower() for lobe in LOBES},
}
_FILLERS = {"lung", "lungs", "lob", "of", "the", "mask", "seg", "label"}
_SAMPLE_MM = 4.0
_LEAST_SHARE = 0.005  # of the lungs, that a lobe without a name fills
_TIP = 0.05  # the share of a lung's volume that counts as its apex, or as the back of its base
_APEX_REACH, _BASE_REACH = 0.15, 0.35  # of both lungs' extent, by which a lobe may fall short of their tip
_FILLED = 0.85


def lobe_called(name: str) -> str | None:
    """The lobe that a name such as "lung_upper_lobe_left", "superior lobe of left lung" or "Lung_LUL" stands for."""
    parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    words = set(" ".join(_SYNONYMS.get(part.lower(), part.lower()) for part in parts).split()) - _FILLERS
    is_said = "lobe" in words or "lob" in map(str.lower, parts)
    return next((lobe for lobe in LOBES if is_said and words | {"lobe"} == set(lobe.lower().split())), None)


class LungPoints:
    """A point every few millimetres in a lung mask, at which segments are looked up."""

    def __init__(self, lungs: Volume) -> None:
        part = lungs.cropped(lungs.bounding_box())
        steps = np.maximum(np.minimum(_SAMPLE_MM // part.grid.spacing_mm, part.grid.size // 24), 1).astype(int)
        part = part.cropped(tuple(slice(None, None, step) for step in steps[::-1]))
        self.points_mm = part.grid.points_mm(part.voxels != 0)
        self.is_left = part.voxels[part.voxels != 0] == 2
        self.point_ml = part.grid.voxel_ml

    def inside(self, mask: Volume) -> Array:
        return sample(mask, self.points_mm, order="nearest", outside=0) != 0


def name_lobes(segments: Mapping[str, Array], lungs: LungPoints, what: str) -> dict[str, str]:
    """The lobes among some segments, each given as `lungs.inside` it, by the segment's name.

    A name that says which lobe it is holds, unless the segment lies elsewhere. Labels and other names are judged by
    position. Regions that cannot be lobes, such as two whole lungs or six zones, give nothing.
    """
    called = {name: lobe for name in segments if (lobe := lobe_called(name))}
    if not called:
        return _by_position(segments, lungs)
    if len(set(called.values())) == len(called) and _is_plausible(called, segments, lungs):
        return called
    placed = _by_position({name: segments[name] for name in called}, lungs)
    if len(placed) < len(called):
        raise InputError(f"{what} has lobes that do not lie where their names say. Is it mirrored or upside down?")
    return placed


def lobe_sources(lobes: Mapping[str, Segment]) -> str:
    """Which label or segment became which lobe, for those that were named by their position."""
    given = {lobe: mask.tags[GIVEN_AS] for lobe, mask in lobes.items() if GIVEN_AS in mask.tags}
    placed = [f"{name} is the {lobe.lower()}" for lobe, name in given.items() if lobe_called(name) != lobe]
    if lobes and not set(lobes) & set(LOBES):
        return "The segments do not lie as lobes do, and keep their own names."
    return f"By position, {'; '.join(placed)}." * bool(placed)


def lobe_labels(lobes: Mapping[str, Volume], grid: Grid) -> Volume:
    """Named lobes on `grid` as one label map."""
    labels = np.zeros(grid.shape, np.uint8)
    for name, mask in lobes.items():
        labels[mask.voxels != 0] = LOBES.index(name) + 1
    return Volume(labels, grid)


def lobe_segments(labels: Volume) -> dict[str, Segment]:
    masks = {lobe: labels.voxels == label for label, lobe in enumerate(LOBES, 1)}
    return {lobe: Segment(mask.view(np.uint8), labels.grid) for lobe, mask in masks.items() if mask.any()}


def _by_position(segments: Mapping[str, Array], lungs: LungPoints) -> dict[str, str]:
    sides: dict[bool, dict[str, Array]] = {False: {}, True: {}}
    for name, inside in segments.items():
        if inside.mean() >= _LEAST_SHARE and abs((left := lungs.is_left[inside].mean()) - 0.5) > 0.25:
            sides[bool(left > 0.5)][name] = inside
    masks = [*sides[False].values(), *sides[True].values()]
    is_divided = max(map(len, sides.values())) > 1 and len(sides[False]) <= 3 and len(sides[True]) <= 2
    if not is_divided or (filled := np.any(masks, axis=0)).mean() < 0.5 or np.sum(masks) > 1.1 * filled.sum():
        return {}
    numbered = _by_label([*sides[False], *sides[True]], segments, lungs)
    found: dict[str, str] = {}
    for is_left, parts in sides.items():
        lobes, lung = _LEFT if is_left else _RIGHT, lungs.is_left == is_left
        # After a lobectomy the other lobes fill the lung, and a middle lobe can lie where the upper one did.
        is_resected = 0 < len(parts) < len(lobes) and filled[lung].mean() > _FILLED
        found |= {name: numbered[name] for name in parts} if is_resected and numbered else _in_lung(parts, lobes, lungs)
    return {name: lobe for name, lobe in found.items() if list(found.values()).count(lobe) == 1}


def _in_lung(parts: dict[str, Array], lobes: tuple[str, ...], lungs: LungPoints) -> dict[str, str]:
    """The upper lobe holds the apex, and the lower lobe the back of the base. The middle lobe holds neither."""
    height_mm, depth_mm = _heights_and_depths(lungs)
    if len(parts) == len(lobes):
        upper = max(parts, key=lambda name: height_mm[parts[name]].mean())
        others = sorted(parts.keys() - {upper}, key=lambda name: depth_mm[parts[name]].mean())
        return dict(zip((upper, *others), lobes, strict=True))
    lung, found = lungs.is_left == (lobes == _LEFT), {}
    for name, inside in parts.items():
        has_apex = _holds_tip(inside, lung, height_mm, _APEX_REACH)
        has_base = _holds_tip(inside, lung, depth_mm, _BASE_REACH)
        if has_apex != has_base:
            found[name] = lobes[0] if has_apex else lobes[-1]
        elif not has_apex and lobes == _RIGHT:
            found[name] = RML
    return found


def _heights_and_depths(lungs: LungPoints) -> tuple[Array, Array]:
    """Each point's place towards the head, and across the oblique fissure towards the back of the base."""
    _, posterior_mm, superior_mm = lungs.points_mm.T
    return superior_mm, posterior_mm - superior_mm


def _holds_tip(inside: Array, lung: Array, place_mm: Array, reach: float) -> bool:
    tip = lung & (place_mm >= np.quantile(place_mm[lung], 1 - _TIP))
    return bool(inside[tip].mean() > 0.5 and place_mm.max() - place_mm[inside].max() < reach * np.ptp(place_mm))


def _by_label(names: list[str], segments: Mapping[str, Array], lungs: LungPoints) -> dict[str, str]:
    """The lobes under the one known numbering that agrees with their positions, if there is one."""
    fitting = []
    for first in _FIRST_LABELS:
        known = {f"Label {label}": lobe for label, lobe in enumerate(LOBES, first)}
        lobes = {name: known[name] for name in names if name in known}
        if len(lobes) == len(names) and _is_plausible(lobes, segments, lungs):
            fitting.append(lobes)
    return fitting[0] if len(fitting) == 1 else {}


def _is_plausible(lobes: dict[str, str], segments: Mapping[str, Array], lungs: LungPoints) -> bool:
    """Whether each lobe is on its side, an upper one above its neighbours, and a lower one behind the middle one."""
    height_mm, depth_mm = _heights_and_depths(lungs)
    masks = {lobe: segments[name] for name, lobe in lobes.items() if segments[name].any()}
    for side in (_RIGHT, _LEFT):
        present = [lobe for lobe in side if lobe in masks]
        if any((lungs.is_left[masks[lobe]].mean() > 0.5) != (side == _LEFT) for lobe in present):
            return False
        for first, second in combinations(present, 2):
            place_mm = depth_mm if first == RML else -height_mm
            if place_mm[masks[first]].mean() > place_mm[masks[second]].mean():
                return False
    return True
