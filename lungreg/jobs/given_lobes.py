"""Lobes that the user gives: a label map, a segmentation, or a folder with a file for each lobe."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lungreg.analysis.regions.lobes import (
    GIVEN_AS,
    LOBES,
    LungPoints,
    lobe_called,
    lobe_labels,
    lobe_segments,
    name_lobes,
)
from lungreg.analysis.regions.propagation import propagated_lobes
from lungreg.errors import InputError
from lungreg.features.lung_masks import volume_ml
from lungreg.geometry.grid import Array
from lungreg.geometry.masks import moved_mask
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import Segment, unused_name
from lungreg.geometry.segmentation import Segmentation
from lungreg.geometry.volume import Volume
from lungreg.io.files import describe
from lungreg.io.images import is_image_file, read_volume
from lungreg.io.scans import load_labels
from lungreg.io.segmentations import SegmentSource, holds_segments, open_segments
from lungreg.results.registration import Registration

_CLEARLY_BETTER = 0.01  # in Dice
_IN_LUNG = 0.5  # the share of a segment that makes it a part of the lungs, and not an organ beside them
_WELL_IN_LUNG = 0.75


@dataclass(frozen=True, eq=False)
class _Drawing:
    """A file's segments, and how they lie in the lungs of each of two scans."""

    what: str
    parts: dict[str, Segment]
    lungs: Sequence[LungPoints]
    inside: Sequence[dict[str, Array]]
    """For each scan, the lung points that each segment holds."""

    @classmethod
    def of(cls, segmentation: Segmentation, scan: Scan, lungs: Sequence[LungPoints]) -> _Drawing:
        parts = {name: _cropped(segmentation.part(name, scan)) for name in segmentation.readers}
        inside = [{name: points.inside(part) for name, part in parts.items()} for points in lungs]
        drawing = cls(segmentation.what, parts, lungs, inside)
        if not any(found.any() for side in inside for found in side.values()):
            raise InputError(f"{segmentation.what} lies outside the lungs. Does it belong to another scan?")
        is_own = all(scan.grid.continued(part.grid.corners_mm()).matches(part.grid) for part in parts.values())
        if not is_own and not any(drawing.lies_on(side) for side in (0, 1)):
            raise InputError(
                f"{segmentation.what} does not lie on the lungs. Does it belong to another scan, or has it lost its "
                "spacing or position?"
            )
        return drawing

    def lies_on(self, side: int) -> bool:
        """Whether the segments cover the lungs, or lie in them. Beside lobes, other organs may lie anywhere."""
        inside, within = self.inside[side], self.in_lungs(side, _WELL_IN_LUNG)
        names = [name for name, part in self.parts.items() if part.voxels.any()]
        names = [name for name in names if lobe_called(name)] or names

        def covered(names: list[str]) -> float:
            return float(np.mean(np.any([inside[name] for name in names], axis=0)))

        return covered(names) >= _WELL_IN_LUNG or covered(within) >= _IN_LUNG or set(names) <= set(within)

    def in_lungs(self, side: int, share: float = _IN_LUNG) -> list[str]:
        found_ml = {name: found.sum() * self.lungs[side].point_ml for name, found in self.inside[side].items()}
        return [name for name, part in self.parts.items() if found_ml[name] > share * volume_ml(part)]

    def fit(self, side: int) -> float:
        """The Dice of the lobes with a scan's lungs. Other organs in the file do not count."""
        names = [name for name in self.parts if lobe_called(name)]
        names = names or list({*self.in_lungs(0), *self.in_lungs(1)}) or list(self.parts)
        held, point_ml = np.any([self.inside[side][name] for name in names], axis=0), self.lungs[side].point_ml
        return 2 * held.sum() * point_ml / (held.size * point_ml + sum(volume_ml(self.parts[name]) for name in names))

    def named(self, side: int) -> dict[str, Segment]:
        """The lobes under their own names, then the other parts of the lungs. Without lobes, all as they were named."""
        kept = self.in_lungs(side)
        judged = {name: found for name, found in self.inside[side].items() if name in kept or lobe_called(name)}
        lobes = name_lobes(judged, self.lungs[side], self.what)
        named = {}
        for name in sorted(lobes, key=lambda name: LOBES.index(lobes[name])):
            if (part := self.parts[name]).voxels.any():
                named[lobes[name]] = replace(part, tags=part.tags | {GIVEN_AS: name})
        for name in kept if lobes else self.parts:
            if name not in lobes:
                named[unused_name(name, named)] = self.parts[name]
        return named


def load_lobes(source: SegmentSource | None, result: Registration) -> dict[str, Segment]:
    """Lobes on the fixed (exhale) scan; by default those that the result was registered with.

    If they were drawn on the other scan, or fit its lungs clearly better, they are propagated from it.
    """
    if source is None:
        return lobe_segments(result.lobes[0]) if result.lobes else {}
    segmentation, scans = _opened(source, "the lobe map"), (result.fixed, result.moving)
    side = _stated_side(segmentation, scans)
    drawing = _Drawing.of(
        segmentation, scans[side or 0], [LungPoints(lungs) for lungs in (result.fixed_lungs, result.moving_lungs)]
    )
    if side is None:
        side = int(drawing.fit(1) > drawing.fit(0) + _CLEARLY_BETTER)
    if side:
        return propagated_lobes(drawing.named(side), result.moving_lungs, result.fixed_lungs, result.motion)
    return {name: moved_mask(lobe, result.fixed.grid) for name, lobe in drawing.named(side).items()}


def paired_lobes(
    sources: Sequence[SegmentSource | None] | None, scans: Sequence[Scan], lungs: Sequence[Volume]
) -> tuple[Volume, Volume] | None:
    """Each scan's lobes as a label map on its grid, for a registration."""
    if sources is None or all(source is None for source in sources):
        return None
    if any(source is None for source in sources):
        raise InputError("A registration needs the lobes of both scans. Those of one scan go to the report.")
    points = [LungPoints(mask) for mask in lungs]
    first, second = (
        _Drawing.of(_opened(source, f"the lobe map of {scan.name}"), scan, points)
        for source, scan in zip(sources, scans, strict=True)
        if source is not None
    )
    if first.fit(1) + second.fit(0) > first.fit(0) + second.fit(1) + 2 * _CLEARLY_BETTER:
        raise InputError("Each lobe map fits the other scan's lungs better than its own. Were they exchanged?")
    labels = _labels(first, 0, scans[0]), _labels(second, 1, scans[1])
    if np.array_equal(labels[0].voxels, labels[1].voxels) and not np.array_equal(scans[0].voxels, scans[1].voxels):
        raise InputError("The same lobes were given for both scans. Each needs its own.")
    return labels


def _labels(drawing: _Drawing, side: int, scan: Scan) -> Volume:
    lobes = {name: part for name, part in drawing.named(side).items() if name in LOBES}
    if not lobes:
        raise InputError(
            f"{drawing.what} holds no lobes: up to three parts of the right lung and two of the left were expected. "
            "Does it belong to that scan?"
        )
    return lobe_labels({name: moved_mask(part, scan.grid) for name, part in lobes.items()}, scan.grid)


def _opened(source: SegmentSource, name: str) -> Segmentation:
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path and path.is_dir() and (files := [file for file in sorted(path.iterdir()) if is_image_file(file)]):
        return _folder(path, files, name)
    if isinstance(source, Mapping) or (path and not is_image_file(path)) or holds_segments(source, name):
        return open_segments(source, name)
    labels = load_labels(source, name)
    is_byte = labels.voxels.dtype == np.uint8
    return replace(open_segments(_split(labels) if is_byte else labels, name), what=describe(name, path))


def _split(labels: Volume) -> dict[str, Volume]:
    """Each label in its own box, found in one pass: a whole-body map has over a hundred."""
    from scipy.ndimage import find_objects  # slow to import

    parts = {value: labels.cropped(box) for value, box in enumerate(find_objects(labels.voxels), 1) if box}
    return {f"Label {n}": Segment((part.voxels == n).view(np.uint8), part.grid) for n, part in parts.items()}


def _folder(folder: Path, files: list[Path], name: str) -> Segmentation:
    """Of a folder such as TotalSegmentator's, the images that are named as lobes."""
    what, masks = describe(name, folder), dict[str, Volume]()
    for file in files:
        stem = file.name.removesuffix(".gz").rpartition(".")[0]
        if (lobe := lobe_called(stem)) and not file.name.startswith("."):
            if lobe in masks:
                raise InputError(f"{what} has two files for the {lobe.lower()}.")
            volume = read_volume(file, name)
            masks[lobe] = _cropped(Segment((volume.voxels > 0.5).view(np.uint8), volume.grid))
    if not masks:
        raise InputError(f"{what} has no file that is named as a lobe, such as lung_upper_lobe_left.nii.gz.")
    return replace(open_segments(masks), what=what)


def _stated_side(segmentation: Segmentation, scans: Sequence[Scan]) -> int | None:
    """The scan that a DICOM object refers to, or whose frame of reference it shares with no other."""
    frames = set(segmentation.frames.values())
    for matches in (
        [bool(segmentation.references.refer_to(scan)) for scan in scans],
        [frames == {scan.dicom.get("FrameOfReferenceUID")} for scan in scans],
    ):
        if sum(matches) == 1:
            return matches.index(True)
    return None


def _cropped(mask: Volume) -> Segment:
    """A whole-body segmentation has a hundred segments, each on the scan's whole grid."""
    segment = moved_mask(mask, mask.grid)
    part = segment.cropped(segment.bounding_box() if segment.voxels.any() else (slice(0, 1),) * 3)
    return replace(segment, voxels=part.voxels.copy(), grid=part.grid)
