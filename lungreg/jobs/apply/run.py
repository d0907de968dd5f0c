"""Move anything that lies on one scan of a result to the other, each kind in the way that it needs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lungreg.analysis.ventilation.warped_map import with_sum_kept
from lungreg.errors import InputError, OutputError
from lungreg.geometry.dose import Dose
from lungreg.geometry.field import Motion
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.masks import moved_box, moved_mask
from lungreg.geometry.references import References, check_frame
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import AIR_HU, Scan
from lungreg.geometry.segmentation import Segmentation
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.series import read_series, series_meant
from lungreg.io.files import describe
from lungreg.io.hounsfield import sample_of
from lungreg.io.images import is_image_file, read_header, whole_labels, write_volume
from lungreg.io.output import check_output_file
from lungreg.io.points import Points, is_points_file, load_points, write_points
from lungreg.io.scans import is_dicom_source
from lungreg.io.segmentations import has_segments, open_segments, write_segments
from lungreg.io.volumes import load_volume
from lungreg.jobs.apply import ApplyJob
from lungreg.jobs.declaration import Outcome
from lungreg.jobs.given_patient import dicom_scan
from lungreg.jobs.given_result import is_same
from lungreg.progress import Progress
from lungreg.results.phases import Phases
from lungreg.results.registration import Registration
from lungreg.results.ventilation import Ventilation

_NAME = "the input"
_MOST_LABELS = 255


def run(job: ApplyJob, progress: Progress) -> Any:
    """The moved item. Points from a file come back with their labels."""
    item, kind = job.item, job.kind
    check_output_file(job.output, job.overwrite)
    progress.report(0, "Warping")
    result = job.pair_or_phases
    source, target, motion = _direction(job, result)
    what = describe(_NAME, Path(item) if isinstance(item, str | os.PathLike) else None)
    found, kind = (
        _read_dicom(Path(item).expanduser(), kind, source, target, what)
        if _is_dicom(item)
        else (_read(item, job.frame, source), kind)
    )
    _check_place(found, source, target, what)
    if (
        kind is None
        and isinstance(result, Ventilation)
        and result.kind.is_amount
        and is_same(found, result.ventilation)
    ):
        kind = "amount"
    masks = isinstance(found, Segmentation) and {name: found.part(name, source) for name in found.readers}
    moved = move(masks or found, motion, target.grid, kind)
    if job.output is not None:
        _write(moved, found, motion, target, Path(job.output))
    is_array = isinstance(moved, Points) and not isinstance(item, str | os.PathLike | Points)
    return moved.positions_mm if is_array else moved


def outcome(job: ApplyJob, moved: object) -> Outcome:
    return Outcome(job.pair_or_phases.checks, [f"Saved as {job.output}."])


def move(item: Any, motion: Motion, grid: Grid, kind: str | None = None) -> Any:
    """`apply` for what is in memory. `motion.forward` lies over `grid`, the target scan's."""
    if isinstance(item, Mapping):
        return {name: moved_mask(mask, grid, motion) for name, mask in item.items()}
    if isinstance(item, Points):
        return replace(item, positions_mm=move_points(motion.backward, item.positions_mm))
    if not isinstance(item, Volume):
        return move_points(motion.backward, load_points(item).positions_mm)
    if isinstance(item, Dose) or kind == "dose":
        dose = item if isinstance(item, Dose) else Dose(item.voxels, item.grid)
        voxels = resample(dose, grid, motion.forward, outside=0).voxels
        return replace(dose, voxels=voxels, grid=grid, frame_of_reference="")
    if kind == "amount":
        return with_sum_kept(resample(item, grid, motion.forward, outside=0), item, motion, grid)
    if kind != "image":
        labels = Volume(whole_labels(item.voxels), item.grid)
        if kind == "labels" or _is_labels(labels.voxels):
            return resample(labels, grid, motion.forward, order="nearest", outside=0)
    is_ct = np.mean(sample_of(item.voxels) < AIR_HU / 2) > 0.01
    dtype = item.voxels.dtype if item.voxels.dtype.kind in "iu" else np.float32
    return resample(item, grid, motion.forward, outside=AIR_HU if is_ct else 0, dtype=dtype)


def _direction(job: ApplyJob, result: Registration | Phases) -> tuple[Scan, Scan, Motion]:
    """Source, target, and the motion whose forward field lies over the target."""
    if isinstance(result, Phases):
        return result.between(_drawn_on(job.item, result) if job.from_phase is None else job.from_phase, job.to)
    if job.from_phase is not None:
        raise InputError("Only a result of phases has more than one scan to move from.", option="from_phase")
    return result.towards(job.to, "to")


def _drawn_on(item: object, result: Phases) -> int:
    """The phase that an RTSTRUCT or a SEG refers to, or else the reference."""
    if isinstance(item, str | os.PathLike) and _is_dicom(item):
        from lungreg.io.dicom.objects import modalities_at

        if set(modalities_at(Path(item).expanduser(), _NAME)) in ({"RTSTRUCT"}, {"SEG"}):
            references = open_segments(item, _NAME).references
            return next((n for n, scan in result.cycle.scans.items() if references.refer_to(scan)), result.reference)
    return result.reference


def _read(item: Any, frame: str | None, source: Scan) -> Volume | Segmentation | Points:
    if isinstance(item, Mapping):
        return open_segments(item, _NAME)
    if isinstance(item, np.ndarray | list | tuple | Points):
        return load_points(item, _NAME, frame=frame, grid=source)  # type: ignore[arg-type]
    if not isinstance(item, str | os.PathLike):
        return load_volume(item, _NAME)
    path = Path(item).expanduser()
    if is_image_file(path):
        return open_segments(path, _NAME) if has_segments(read_header(path, _NAME)) else load_volume(path, _NAME)
    return load_points(path, _NAME, frame=frame, grid=source) if is_points_file(path) else load_volume(path, _NAME)


def _is_dicom(item: object) -> bool:
    return isinstance(item, str | os.PathLike) and is_dicom_source(Path(item).expanduser())


def _read_dicom(
    path: Path, kind: str | None, source: Scan, target: Scan, what: str
) -> tuple[Volume | Segmentation, str | None]:
    """The object or series, and its kind."""
    from lungreg.io.dicom.objects import modalities_at  # these load pydicom
    from lungreg.io.doses import load_dose

    modalities = set(modalities_at(path, _NAME)) - {"RTPLAN"}
    if modalities == {"RTDOSE"} or (kind == "dose" and "RTDOSE" in modalities):
        return load_dose(path, _NAME), kind
    if modalities in ({"RTSTRUCT"}, {"SEG"}):
        return open_segments(path, _NAME), kind
    series = series_meant(path, _NAME)
    images = References(images=frozenset((image.sop_instance_uid, image.frame) for image in series.sources))
    _check_direction(images, source, target, what)
    if (frame := series.tags.get("FrameOfReferenceUID", "")) == target.dicom.get("FrameOfReferenceUID"):
        check_frame(frame, source, what)
    volume = read_series(series, _NAME)
    if series.modality in ("NM", "PT"):  # counts are whole numbers, and may be few
        return Volume(volume.voxels.astype(np.float32, copy=False), volume.grid), kind or "image"
    return volume, kind


def _check_direction(references: References, source: Scan, target: Scan, what: str) -> None:
    if references.refer_to(target) and not references.refer_to(source):
        raise InputError(f"{what} belongs to {target.name} already. Name the other scan.", option="to")


def _check_place(found: Volume | Segmentation | Points, source: Scan, target: Scan, what: str) -> None:
    """Refuse what plainly does not lie on the scan that it is to be moved from."""
    if isinstance(found, Segmentation):
        if not found.readers:
            raise InputError(f"{what} holds no segments.")
        _check_direction(found.references, source, target, what)
        return
    if isinstance(found, Dose):
        check_frame(found.frame_of_reference, source, what)
    if isinstance(found, Points):
        overlaps = bool(source.grid.contains(found.positions_mm).any())
    elif found.grid.matches(target.grid) and not found.grid.matches(source.grid):
        raise InputError(f"{what} lies on the grid of {target.name} already. Name the other scan.", option="to")
    else:
        overlaps = any(
            one.contains(other.respaced(other.size * other.spacing_mm / 16).points_mm()).any()
            for one, other in ((source.grid, found.grid), (found.grid, source.grid))
        )
    if not overlaps:
        raise InputError(
            f"{what} lies outside {source.name}, from which it is to be moved. Is that the right way?", option="to"
        )


def _is_labels(voxels: Array) -> bool:
    """Whole numbers, and either few of them or in flat patches. An image has many, and neighbours that differ."""
    rows = voxels.reshape(-1, voxels.shape[2])
    rows = rows[np.flatnonzero(rows.any(axis=1))]
    rows = rows[:: max(rows.size // 500_000, 1)]
    values = np.unique(rows)
    if len(values) <= 2 or not np.all(values == np.rint(values)):
        return len(values) <= 2 and not np.any(values < AIR_HU / 2)
    if values[0] < AIR_HU / 2 or len(values) > _MOST_LABELS:
        return False
    inside = (rows[:, 1:] != 0) & (rows[:, :-1] != 0)
    return len(values) <= 32 or bool(np.mean(rows[:, 1:][inside] == rows[:, :-1][inside]) > 0.7)


def _write(moved: Any, found: Volume | Segmentation | Points, motion: Motion, target: Scan, path: Path) -> None:
    if isinstance(moved, Points):
        write_points(moved, path)
    elif path.suffix.lower() != ".dcm":
        (write_segments if isinstance(moved, dict) else write_volume)(moved, path)
    elif isinstance(found, Dose) and found.header is not None:
        from lungreg.io.dicom.rtdose import write_dose

        # Only as far as the dose was calculated: zeros beyond that would pass for a dose that covers the lungs.
        box = moved_box(found.grid, target.grid, motion)
        part = moved.cropped(box) if box else moved
        write_dose(replace(moved, voxels=part.voxels, grid=part.grid), target, path)
    elif isinstance(found, Segmentation) and found.header is not None:
        from lungreg.io.dicom.objects import identity_on
        from lungreg.io.dicom.rtstruct import write_structures

        write_structures(moved, target, identity_on(target, found.header), path, "Deformed")
    elif isinstance(moved, dict) or (not isinstance(moved, Dose) and _is_labels(moved.voxels)):
        from lungreg.io.dicom.rtstruct import write_structures

        ct, segmentation = dicom_scan(target, "scans"), open_segments(moved, _NAME)
        write_structures(
            {name: segmentation.mask(name, ct) for name in segmentation.readers}, ct, ct.dicom, path, "Deformed"
        )
    else:
        raise OutputError(
            f"Cannot write {path}: only an RTDOSE, contours or a mask become DICOM. End the name in .nrrd."
        )
