"""The lung and tumour contours of a plan."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lungreg.analysis.checks.verdict import Check, at_least
from lungreg.errors import InputError
from lungreg.features.lung_masks import volume_ml
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import union
from lungreg.geometry.segmentation import Segmentation
from lungreg.geometry.volume import Volume
from lungreg.io.fingerprint import digest
from lungreg.io.segmentations import SegmentSource, open_segments
from lungreg.io.structure_names import lung_names, tumour_names
from lungreg.jobs.planning import PlanningJob
from lungreg.jobs.planning.recall import Recall
from lungreg.results.case import masks_checksum

CONTOURS = "Lung contours"
LEAST_CONTOUR_SHARE = 0.75


@dataclass(frozen=True, eq=False)
class Contours:
    segmentation: Segmentation | None = None
    lung_names: Sequence[str] = ()
    tumour_names: Sequence[str] = ()
    lungs: Volume | None = None
    tumour: Volume | None = None
    are_lungs_named: bool = False
    """Whether the user chose the lungs, who may mean only a part of them."""

    @classmethod
    def of(cls, segmentation: Segmentation, ct: Scan, lungs: Sequence[str], tumour: Sequence[str]) -> Contours:
        """Those that are asked for by name, or else those that leave no doubt."""
        of_lungs = [segmentation.named(name, "lungs") for name in lungs] or lung_names(segmentation)
        of_tumour = _tumour_names(segmentation, tumour)
        drawn, removed = (_united(segmentation, names, ct) for names in (of_lungs, of_tumour))
        return cls(segmentation, of_lungs, of_tumour, drawn, removed, bool(lungs))

    @property
    def description(self) -> str:
        lungs = f"Lungs: {' + '.join(self.lung_names) or 'found on the planning CT'}"
        return lungs + (f", minus {' + '.join(self.tumour_names)}." if self.tumour else ". No tumour was subtracted.")

    def checks(self, found: Volume) -> list[Check]:
        """Contours that were taken for both lungs by their names may be unfinished, or drawn on every other slice."""
        if not self.lungs or self.are_lungs_named:
            return []
        share = volume_ml(Volume(self.lungs.voxels & (found.voxels != 0), found.grid)) / volume_ml(found)
        finding = f"The lung contours hold {share:.0%} of the lungs that the planning CT shows."
        return [at_least(CONTOURS, share, LEAST_CONTOUR_SHARE, finding, "Name the right lung contours.", unit="%")]


def read_contours(job: PlanningJob[Any], ct: Scan, recall: Recall, inherit: bool) -> Contours:
    def load(source: SegmentSource) -> tuple[Segmentation, str]:
        segmentation = open_segments(source, "the structure set")
        if isinstance(source, str | os.PathLike) and (file := Path(source).expanduser()).is_file():
            return segmentation, digest([file])[:32]
        uid = segmentation.header and segmentation.header.get("SOPInstanceUID")
        return segmentation, str(uid or masks_checksum({n: segmentation.part(n, ct) for n in segmentation.readers}))

    found = recall.read("structures", "a structure set", job.structures, load, lambda pair: pair[1], inherit=inherit)
    if found is None:
        if job.lungs or job.tumour:
            raise InputError("Contours can be chosen by name only from a structure set.", option="structures")
        return Contours()
    segmentation, names = found[0], {}
    for name, given in (("lungs", job.lungs), ("tumour", job.tumour)):
        before = recall.earlier.choices.get(name, [])
        still_fits = recall.is_as_before("structures") or (not _is_none(before) and _holds(segmentation, before))
        names[name] = recall.choice(name, given or (None if still_fits else ()), ())
    return Contours.of(segmentation, ct, **names)


def _holds(segmentation: Segmentation, names: Sequence[str]) -> bool:
    return {name.strip().casefold() for name in names} <= {name.strip().casefold() for name in segmentation.drawn}


def _is_none(names: Sequence[str]) -> bool:
    return [name.strip().casefold() for name in names] == ["none"]


def _tumour_names(segmentation: Segmentation, asked: Sequence[str]) -> list[str]:
    if _is_none(asked):
        return []
    names = [segmentation.named(name, "tumour") for name in asked] or tumour_names(segmentation)
    if not asked and len(names) != 1:
        raise InputError(
            f"{segmentation.what} has {len(names) or 'no'} structures that could be the GTV. Name each part of "
            f'the tumour, or say "none". {segmentation.listing}',
            option="tumour",
        )
    return names


def _united(segmentation: Segmentation, names: list[str], ct: Scan) -> Volume | None:
    masks = {name: segmentation.mask(name, ct) for name in names}
    for name, mask in masks.items():
        if not mask.voxels.any():
            raise InputError(f"{segmentation.what} has no contour of {name!r} on the planning CT.")
    return Volume(union(masks.values(), ct.grid), ct.grid) if masks else None
