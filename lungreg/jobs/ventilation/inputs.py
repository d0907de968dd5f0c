"""What the ventilation job is given: two scans or a 4DCT, their masks, and perhaps another tool's transform."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lungreg.analysis.ventilation.direction import runs_from_exhale
from lungreg.errors import InputError
from lungreg.features.lung_masks import lungs_of, volume_ml
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.field_algebra import field_on, invert
from lungreg.geometry.grid import Grid
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.scans import Source, load_labels, load_scan, require_true_hu
from lungreg.io.transforms import read_field, read_transform
from lungreg.kernels.threads import parallel_map
from lungreg.progress import Progress

type Transform = "str | os.PathLike[str] | Field | Motion"

_ORDINALS = ("first", "second")
_FIELD_MM = 3.0


@dataclass(frozen=True, eq=False)
class Breath:
    """Each pair has exhale first."""

    scans: tuple[Scan, Scan]
    lungs: tuple[Volume, Volume]
    has_own_mask: tuple[bool, bool] = (False, False)
    exhale_given: int = 0
    cycle: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        named = replace(self.scans[0], name="the exhale scan"), replace(self.scans[1], name="the inhale scan")
        object.__setattr__(self, "scans", named)

    def swapped(self) -> Breath:
        cycle = self.cycle and self.cycle | {"exhale": self.cycle["inhale"], "inhale": self.cycle["exhale"]}
        return Breath(self.scans[::-1], self.lungs[::-1], self.has_own_mask[::-1], 1 - self.exhale_given, cycle)


def read_breath(first: Any, second: Source | None, masks: Sequence[Source | None] | None, progress: Progress) -> Breath:
    """Read the scans and find their lungs. The scan with the smaller lungs is exhale."""
    if second is None:
        if masks is not None:
            raise InputError("Masks go with two scans. With a 4DCT it is not known beforehand which phases are used.")
        return _extremes(first, progress)
    masks = (None, None) if masks is None else masks
    if not isinstance(masks, list | tuple) or len(masks) != 2:
        raise InputError("Give two masks, one for each scan, in the order of the scans.")
    with progress.stage(0, "Reading"):
        inputs = parallel_map(lambda side: _read(*side), zip((first, second), masks, _ORDINALS, strict=True))
    (a, a_mask), (b, b_mask) = inputs
    if a.grid.matches(b.grid) and all(np.array_equal(*planes) for planes in zip(a.voxels, b.voxels, strict=True)):
        raise InputError(
            "There is no breath: the same scan was given twice. Ventilation needs an exhale and an inhale."
        )
    with progress.stage(0.6, "Finding the lungs"):
        a_lungs, b_lungs = parallel_map(lambda side: lungs_of(*side), inputs)
    breath = Breath((a, b), (a_lungs, b_lungs), (a_mask is not None, b_mask is not None))
    return breath.swapped() if volume_ml(a_lungs) > volume_ml(b_lungs) else breath


def given_motion(transform: Transform, breath: Breath) -> Motion:
    """Another tool's transform and its inverse, with the forward field over the exhale scan."""
    if isinstance(transform, Motion):
        fields = transform.forward, transform.forward
        return transform if runs_from_exhale(breath.scans, breath.lungs, fields) else transform.swapped()
    grids = [scan.grid.respaced(np.maximum(scan.grid.spacing_mm, _FIELD_MM)) for scan in breath.scans]
    over = _read_over(transform, grids)
    side = 0 if runs_from_exhale(breath.scans, breath.lungs, over) else 1
    motion = Motion(over[side], invert(over[side], grids[1 - side]))
    return motion.swapped() if side else motion


def _read(source: Source, mask: Source | None, ordinal: str) -> tuple[Scan, Volume | None]:
    scan = load_scan(source, f"the {ordinal} scan", need_hu=False)
    require_true_hu(scan)
    return scan, None if mask is None else load_labels(mask, f"the {ordinal} mask", scan.grid)


def _extremes(source: Any, progress: Progress) -> Breath:
    from lungreg.jobs.phases.cycle import read_cycle  # may load pydicom

    cycle = read_cycle(source, progress, extremes_only=True)
    if cycle.exhale == cycle.inhale:
        raise InputError("There is no breath: the lungs have the same volume in every phase.")
    scans = cycle.scans[cycle.exhale], cycle.scans[cycle.inhale]
    require_true_hu(*scans)
    return Breath(scans, (cycle.lungs[cycle.exhale], cycle.lungs[cycle.inhale]), cycle=cycle.summary)


def _read_over(transform: str | os.PathLike[str] | Field, grids: list[Grid]) -> list[Field]:
    if isinstance(transform, str | os.PathLike):
        path = Path(transform)
        try:
            transform = read_field(path)
        except InputError:  # any other kind is evaluated by ITK, which also names the fault of a bad file
            return [read_transform(path, grid) for grid in grids]
    if not isinstance(transform, Field):
        raise InputError(f"The transform must be a path, a Field or a Motion, not {type(transform).__name__}.")
    if not np.isfinite(transform.vectors_mm).all():
        raise InputError("The transform holds displacements that are not numbers.")
    return [field_on(transform, grid) for grid in grids]
