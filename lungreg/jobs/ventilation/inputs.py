"""What the ventilation job is given: two scans or a 4DCT, and their masks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lungreg.errors import InputError
from lungreg.features.lung_masks import lungs_of, volume_ml
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.scans import Source, load_labels, load_scan, require_true_hu
from lungreg.kernels.threads import parallel_map
from lungreg.progress import Progress

_ORDINALS = ("first", "second")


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


def read_breath(
    first: Source | Sequence[Source], second: Source | None, masks: Sequence[Source | None] | None, progress: Progress
) -> Breath:
    """Read the scans and find their lungs. The scan with the smaller lungs is exhale."""
    if second is None:
        if masks is not None:
            raise InputError("Masks go with two scans. With a 4DCT it is not known beforehand which phases are used.")
        return _extremes(first, progress)
    if isinstance(first, Sequence) and not isinstance(first, str):
        raise InputError("Give two scans, or the phases of a 4DCT alone.")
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
