"""What the ventilation job is given: two scans or a 4DCT, and their masks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from lungreg.errors import InputError
from lungreg.features.lung_masks import lungs_of, volume_ml
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.scans import Source, load_scan, require_true_hu
from lungreg.io.segmentations import load_mask
from lungreg.kernels.threads import parallel_map
from lungreg.progress import Progress
from lungreg.results.cycle import Cycle
from lungreg.results.format import Summary

_ORDINALS = ("first", "second")


@dataclass(frozen=True, eq=False)
class Breath:
    """Each pair has exhale first."""

    scans: tuple[Scan, Scan]
    lungs: tuple[Volume, Volume]
    has_own_mask: tuple[bool, bool] = (False, False)
    exhale_given: int = 0
    cycle: Cycle | None = None
    """The 4DCT that they are the extremes of."""

    def __post_init__(self) -> None:
        named = replace(self.scans[0], name="the exhale scan"), replace(self.scans[1], name="the inhale scan")
        object.__setattr__(self, "scans", named)

    def swapped(self) -> Breath:
        return Breath(self.scans[::-1], self.lungs[::-1], self.has_own_mask[::-1], 1 - self.exhale_given, self.cycle)

    @property
    def phases(self) -> tuple[int, int]:
        """The numbers of the two scans in their cycle."""
        assert self.cycle
        return (self.cycle.inhale, self.cycle.exhale) if self.exhale_given else (self.cycle.exhale, self.cycle.inhale)

    @property
    def cycle_summary(self) -> Summary | None:
        if self.cycle is None:
            return None
        exhale, inhale = (self.cycle.labels[n] for n in self.phases)
        return self.cycle.summary | {"exhale": exhale, "inhale": inhale}


def read_breath(
    first: Source | Sequence[Source],
    second: Source | None,
    masks: Sequence[Source | None] | None,
    all_phases: bool,
    progress: Progress,
) -> Breath:
    """Read the scans and find their lungs. The scan with the smaller lungs is exhale."""
    if second is None:
        return _extremes(first, all_phases, progress)
    if isinstance(first, Sequence) and not isinstance(first, str):
        raise InputError("Give two scans, or the phases of a 4DCT alone.")
    masks = (None, None) if masks is None else masks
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


def _read(source: Source, mask: Source | None, ordinal: str) -> tuple[Scan, Volume | None]:
    scan = load_scan(source, f"the {ordinal} scan", need_hu=False)
    require_true_hu(scan)
    return scan, None if mask is None else load_mask(mask, f"the {ordinal} mask", scan)


def _extremes(source: Source | Sequence[Source], all_phases: bool, progress: Progress) -> Breath:
    from lungreg.jobs.phases.cycle import PhaseSources, read_cycle  # may load pydicom

    cycle = read_cycle(cast("PhaseSources", source), progress, extremes_only=not all_phases)
    if cycle.exhale == cycle.inhale:
        raise InputError("There is no breath: the lungs have the same volume in every phase.")
    scans = cycle.scans[cycle.exhale], cycle.scans[cycle.inhale]
    require_true_hu(*scans)
    return Breath(scans, (cycle.lungs[cycle.exhale], cycle.lungs[cycle.inhale]), cycle=cycle)
