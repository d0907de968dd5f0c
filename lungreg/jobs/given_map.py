"""A map of lung function that the user gives, and any such map warped to another scan of the same lungs."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lungreg.analysis.checks.verdict import Check, at_least
from lungreg.analysis.ventilation.foreign_map import check_place, map_in_lungs
from lungreg.analysis.ventilation.warped_map import carried_map
from lungreg.errors import InputError
from lungreg.features.lung_masks import lung_masks
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.references import check_frame
from lungreg.geometry.scan import AIR_HU, Scan
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.series import Series, find_series, likeliest, series_meant
from lungreg.io.files import describe
from lungreg.io.scans import Source, is_dicom_source, load_scan
from lungreg.io.volumes import load_volume
from lungreg.jobs.given_result import is_same
from lungreg.jobs.register.run import register_scans
from lungreg.progress import Progress
from lungreg.results.function_map import FunctionMap, mask_or_none
from lungreg.settings import load_settings

REACH = "Map covers the lungs"
LEAST_REACH = 0.95
FWHM = math.sqrt(8 * math.log(2))
"""A Gaussian's full width at half maximum, in standard deviations."""
_MODALITIES = {"NM": ("SPECT", 15.0), "PT": ("PET", 7.0), "MR": ("MRI", 0.0)}  # with a usual FWHM in mm


@dataclass(frozen=True, eq=False)
class MapImage:
    """A map as it was read."""

    volume: Volume
    what: str
    dicom: dict[str, str] = field(default_factory=dict)
    ct: Series | None = None
    """The CT that was exported with it, in the same frame of reference."""


def read_map(source: Source | MapImage, name: str) -> MapImage:
    image = source if isinstance(source, MapImage) else _read(source, name)
    if image.dicom.get("Modality") == "CT" or np.mean(image.volume.voxels < AIR_HU / 2) > 0.05:
        raise InputError(f"{image.what} is a CT. A map of ventilation is needed.")
    return image


def _read(source: Source, name: str) -> MapImage:
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path and is_dicom_source(path):
        source = series_meant(path, name, functional=True)
    image = MapImage(load_volume(source, name), describe(name, path))
    if isinstance(source, Series):
        frame = source.tags.get("FrameOfReferenceUID")
        beside = find_series(path, name) if path and path.is_dir() else []
        cts = likeliest(
            [one for one in beside if one.modality == "CT" and one.tags.get("FrameOfReferenceUID") == frame]
        )
        image = replace(image, dicom=source.identity, ct=cts[0] if len(cts) == 1 else None)
    return image


def on_its_ct(image: MapImage, ct: Scan | None, known: Sequence[tuple[Scan, Volume]], option: str) -> FunctionMap:
    """The map in the lungs of `ct`. Without one it lies on its own, or on the first `known` scan of its frame."""
    frame = image.dicom.get("FrameOfReferenceUID", "")
    ct = ct or (load_scan(image.ct, "the map's CT") if image.ct else None)
    if ct:
        check_frame(frame, ct, image.what)
        lungs = next((lungs for scan, lungs in known if is_same(scan, ct)), None) or lung_masks(ct)
    elif fitting := [pair for pair in known if not frame or pair[0].dicom.get("FrameOfReferenceUID", frame) == frame]:
        ct, lungs = fitting[0]
    else:
        raise InputError(
            f"{image.what} is in another frame of reference than {known[0][0].name}. Give the CT that it lies on.",
            option=option,
        )
    values, unknown = map_in_lungs(image.volume, lungs)
    measured = values.voxels[(lungs.voxels != 0) & ~unknown]
    if not measured.size or not (measured > 0).any():
        raise InputError(f"{image.what} has no signal in the lungs of {ct.name}. Does it lie on that?", option=option)
    if np.ptp(measured) <= 1e-5 * measured.max():
        raise InputError(f"{image.what} has one value throughout the lungs, as a mask has.")
    label, fwhm_mm = _MODALITIES.get(image.dicom.get("Modality", ""), ("Given map", 0.0))
    return FunctionMap(
        values,
        ct,
        lungs,
        mask_or_none(unknown, lungs),
        label,
        "values as they were given",
        blur_mm=max(fwhm_mm, float(image.volume.grid.spacing_mm.mean())) / FWHM,
        image=image.volume,
        dicom=image.dicom,
        checks=[check_place(image.volume, lungs)],
    )


def registered(
    fixed: Scan, fixed_lungs: Volume, moving: Scan, moving_lungs: Volume, progress: Progress
) -> tuple[Motion, list[Check]]:
    """A registration with the default preset, and its checks. One scan twice needs neither."""
    if is_same(fixed, moving):
        still = Field.identity(fixed.grid.respaced(fixed.grid.spacing_mm * fixed.grid.size / 4))
        return Motion(still, still), []
    found = register_scans((fixed, moving), (fixed_lungs, moving_lungs), load_settings(), progress)
    return found.motion, found.checks


def warped(map: FunctionMap, scan: Scan, lungs: Volume, motion: Motion, checks: Sequence[Check]) -> FunctionMap:
    """The map in the part of `lungs` that it reaches. The motion's forward field lies over `scan`."""
    if is_same(scan, map.scan) and np.array_equal(lungs.voxels != 0, map.lungs.voxels != 0):
        return replace(map, scan=scan, lungs=lungs)
    checks = [*map.checks, *checks]
    if map.image:
        values, missing = map_in_lungs(map.image, lungs, motion.forward)
        return replace(map, values=values, scan=scan, lungs=lungs, unknown=mask_or_none(missing, lungs), checks=checks)
    values, reached = carried_map(map.values, map.lungs, motion, lungs, map.is_amount)
    unknown = None
    if map.unknown:
        share = Volume(map.unknown.voxels.astype(np.float32), map.unknown.grid)
        unknown = mask_or_none(carried_map(share, map.lungs, motion, lungs, False)[0].voxels > 0.5, lungs)
    inside = Volume(lungs.voxels * (reached.voxels != 0), scan.grid)
    return replace(map, values=values, scan=scan, lungs=inside, unknown=unknown, checks=checks)


def check_reach(map: FunctionMap, lungs: Volume) -> Check:
    """Our own map is judged for its unknown lung when it is made. In any other, that is lung without data."""
    inside = lungs.voxels != 0
    share = np.count_nonzero(inside & ((map.lungs if map.is_ours else map.known).voxels != 0)) / np.count_nonzero(
        inside
    )
    finding = f"The map reaches {share:.1%} of the lungs on {map.scan.name}."
    return at_least(REACH, share, LEAST_REACH, finding, "The figures leave out the rest.", unit="%")
