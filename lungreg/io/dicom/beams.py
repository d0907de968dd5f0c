"""Which doses may be added: those of the beams of one plan, each once (DICOM PS3.3 C.8.8.3, Dose Summation Type)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydicom.dataset import Dataset

from lungreg.errors import InputError
from lungreg.geometry.dose import Dose
from lungreg.geometry.grid import Array
from lungreg.geometry.resample import resample
from lungreg.io.dicom.objects import items_in

_OF_BEAMS = ("BEAM", "BEAM_SESSION")
_GROUPS = "ReferencedRTPlanSequence", "ReferencedFractionGroupSequence"


class BeamKey(NamedTuple):
    """What a dose is the dose of."""

    summation: str
    plans: frozenset[str]
    beams: frozenset[int]


def beam_key(header: Dataset | None) -> BeamKey:
    header = header or Dataset()
    return BeamKey(
        str(header.get("DoseSummationType") or ""),
        frozenset(str(plan.get("ReferencedSOPInstanceUID")) for plan in items_in(header, _GROUPS[0])),
        _beam_numbers(items_in(header, *_GROUPS, "ReferencedBeamSequence")),
    )


def summed(doses: Mapping[str, Dose], what: str, plans: Sequence[Dataset] = (), *, may_choose: bool = False) -> Dose:
    """The one dose that several, by name, stand for. `plans` are RTPLANs, which show whether a beam is missing.

    With `may_choose`, as for a folder, the dose of a whole plan is taken in place of those of its beams.
    """
    if len(doses) == 1:
        return next(iter(doses.values()))
    keys = {name: beam_key(dose.header) for name, dose in doses.items()}
    whole = [name for name, key in keys.items() if key.summation not in _OF_BEAMS]
    is_one_plan = len({key.plans for key in keys.values()}) == 1
    if may_choose and is_one_plan and len(whole) == 1 and keys[whole[0]].summation == "PLAN":
        return doses[whole[0]]
    if whole or not is_one_plan:
        listed = ", ".join(f"{name} ({key.summation or 'no summation type'})" for name, key in keys.items())
        raise InputError(
            f"{what} is {len(doses)} doses that are not the beams of one plan, so they are not added: {listed}. "
            "Give one plan's dose, or the doses of its beams."
        )
    parts = list(doses.values())
    kinds = {(one.units, one.frame_of_reference, one.header.get("DoseType"), beam_key(one.header)[0]) for one in parts}
    if len(kinds) > 1 or parts[0].units != "GY":
        raise InputError(f"{what} has beam doses that are not all in Gy, of one type and in one frame of reference.")
    _check_beams(doses, keys, plans, what)
    return replace(_added(parts, what), header=_joint_header(parts))


def _beam_numbers(beams: list[Dataset]) -> frozenset[int]:
    return frozenset(int(beam.ReferencedBeamNumber) for beam in beams if beam.get("ReferencedBeamNumber") is not None)


def _check_beams(doses: Mapping[str, Dose], keys: Mapping[str, BeamKey], plans: Sequence[Dataset], what: str) -> None:
    seen: dict[object, str] = {}
    for name, key in keys.items():
        for mark in (*key.beams, doses[name].header.get("SOPInstanceUID") or name):
            if seen.setdefault(mark, name) != name:
                raise InputError(f"{what} has the dose of one beam twice: {seen[mark]} and {name}.")
    if not all(key.beams for key in keys.values()):
        return
    for plan in plans:
        if plan.get("SOPInstanceUID") in next(iter(keys.values())).plans:
            beams = items_in(plan, "FractionGroupSequence", "ReferencedBeamSequence")
            treated = _beam_numbers([beam for beam in beams if beam.get("BeamMeterset")])  # a set-up beam has none
            if missing := sorted(treated.difference(seen)):
                raise InputError(f"{what} lacks the dose of beam {missing[0]} of its plan. Export every beam's dose.")


def _added(parts: list[Dose], what: str) -> Dose:
    """On the finest grid, and only where every beam was calculated: beyond that the sum is unknown, not smaller."""
    finest = min(parts, key=lambda part: part.grid.voxel_ml)
    low, high = np.zeros(3), finest.grid.size - 1.0
    for part in parts:
        axes = np.abs(np.linalg.solve(finest.grid.direction, part.grid.direction))
        if np.abs(axes - np.rint(axes)).max() > 1e-3:
            raise InputError(f"{what} has beam doses on grids that are not parallel. Export the plan's dose.")
        corners: Array = finest.grid.to_index(part.grid.corners_mm(0.5))
        low, high = np.maximum(low, np.ceil(corners.min(axis=0))), np.minimum(high, np.floor(corners.max(axis=0)))
    if (high <= low).any():
        raise InputError(f"{what} has beam doses on grids that do not overlap. Export the plan's dose.")
    grid = finest.grid.cropped(tuple(map(slice, low[::-1].astype(int), high[::-1].astype(int) + 1)))
    total = np.zeros(grid.shape, np.float32)
    for part in parts:
        total += part.voxels if part.grid.matches(grid) else resample(part, grid).voxels
    return replace(finest, voxels=total, grid=grid)


def _joint_header(parts: list[Dose]) -> Dataset:
    """The first beam's, referring to all of them."""
    header = deepcopy(parts[0].header)
    header.DoseComment = f"Sum of {len(parts)} beam doses"
    for group in items_in(header, *_GROUPS)[:1]:
        beams = [beam for part in parts for beam in items_in(part.header, *_GROUPS, "ReferencedBeamSequence")]
        group.ReferencedBeamSequence = beams
    return header
