"""In the worker: each job of the logic as a call of the engine. Arguments and answers pass through Handover."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

import lungreg
from lungreg.geometry.field import Motion
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample, sample
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import Segment, union
from lungreg.geometry.volume import Volume
from lungreg.io.scans import offset_notes
from lungreg.kernels.threads import parallel_map
from lungreg.progress import ProgressCallback
from lungreg.results.format import migrated
from lungreg.results.loading import result_class
from lungreg.results.registration import Registration
from lungreg.settings import settings_class
from LungRegLib.Process import Origin
from LungRegLib.Process.Handover import Shown

Answer = dict[str, Any]
Regions = Volume | dict[str, Segment] | None

_DEMO_VOXEL_MM = 2.5


def register(scans: list[Shown], masks: list[Regions], method: str, settings: dict[str, Any], **options: Any) -> Answer:
    fixed, moving = _scans(scans, ("the fixed scan", "the moving scan"), needHu=None in masks)
    fixedMask, movingMask = _mask(masks[0], fixed.grid), _mask(masks[1], moving.grid)
    preset = settings_class(method)(**settings)
    result = lungreg.register(fixed, moving, preset=preset, fixed_mask=fixedMask, moving_mask=movingMask, **options)
    return _pair(result) | {"order": (0, 1)}


def ventilation(
    scans: list[Shown], masks: list[Regions], method: str, settings: dict[str, Any], **options: Any
) -> Answer:
    options["preset"] = settings_class(method)(**settings)
    if len(scans) == 2:
        given = _scans(scans, ("the first scan", "the second scan"))
        lungs = [_mask(mask, scan.grid) for mask, scan in zip(masks, given, strict=True)]
        result = lungreg.ventilation(*given, masks=lungs, method=method, **options)
    else:
        given = _scans(scans, [scan.name for scan in scans])
        result = lungreg.ventilation(given, method=method, **options)
    answer = _pair(result) | {"ventilation": result.ventilation, "mapName": result.map_name}
    answer["ranges"]["ventilation"] = _usualRange(result.ventilation, result.exhale_lungs)
    order, figures = [_place(scan, given) for scan in (result.exhale, result.inhale)], result.figures
    exhale, inhale = (scans[number].name for number in order)
    breath = f"Exhale is {exhale} ({figures['exhale_ml']:.0f} ml), inhale is {inhale} ({figures['inhale_ml']:.0f} ml)."
    return answer | {"order": order, "notes": [breath, *figures["notes"]]}


def phases(
    scans: list[Shown], reference: str | int, contour: Regions, method: str, settings: dict[str, Any], **options: Any
) -> Answer:
    from lungreg.analysis.table import Column, Table
    from lungreg.io.phases import find_phases

    given = _scans(scans, [scan.name for scan in scans])
    found = find_phases(given)
    order = [given.index(phase.source) for phase in found.phases]  # type: ignore[arg-type]
    if not isinstance(reference, str):
        if reference not in order:
            raise lungreg.InputError(f"The reference must be one of the phases, numbered from 0, not {reference}.")
        reference = order.index(reference)
    mask = _mask(contour, given[order[reference if isinstance(reference, int) else 0]].grid)
    preset = settings_class(method)(**settings)
    result = lungreg.phases(
        [given[n] for n in order], reference=reference, contour=mask, method=method, preset=preset, **options
    )
    track = result.track
    columns = {
        Column("phase", "Phase"): result.labels,
        Column("lung_volume_ml", "Lung volume", "ml", 0): result.volumes_ml,
    }
    if track:
        ras = track.path_mm * (-1, -1, 1)
        columns |= {Column(axis, f"Contour centre {axis}", "mm"): ras[:, n] for n, axis in enumerate("RAS")}
    return _verdict(result) | {
        "notes": [f"Left out: {reason}." for reason in found.left_out],
        "centre": track.path_mm[result.reference].tolist() if track else _centre(result.cycle.lungs[result.reference]),
        "storedRanges": dict.fromkeys(("fixed", "playingScan"), _storedRange(result.reference_scan)),
        "order": order,
        "reference": result.reference,
        "labels": result.labels,
        "fields": result.sequence,
        "midPosition": result.mid_position,
        "curve": Table.of("Breathing cycle", columns),
        "contours": track and [_cropped(mask) for mask in track.contours],
        "itv": track and _cropped(track.itv),
        "path": track and track.path_mm,
    }


def apply(result: Answer, item: Any, progress: ProgressCallback, **options: Any) -> Any:
    progress(0.0, "Carrying")
    restored = _restored(**result)
    if options["kind"] == "dose":
        item = Origin.doseOf(item, "GY")
    moved = lungreg.apply(restored, item, **options)
    return _croppedAll(moved) if isinstance(moved, dict) else moved


def functionalLung(result: Answer, progress: ProgressCallback, **options: Any) -> Answer:
    progress(0.0, "Finding the functional lung")
    found = lungreg.functional_lung(_restored(**result), progress=progress, **_plan(options))
    answer = {
        "percentiles": found.percentiles,
        "segments": _croppedAll(found.segments),
        "responseSegments": _croppedAll(found.response_segments),
        "rule": found.settings.description,
        "regions": found.regions,
        "densities": found.densities,
    }
    if plan := found.plan:
        answer |= {
            "planMap": plan.map,
            "planSegments": _croppedAll(plan.segments),
            "planChecks": [asdict(replace(check, name=f"{check.name} (planning CT)")) for check in plan.checks],
            "storedRange": _storedRange(plan.ct),
            "range": _usualRange(plan.map, plan.lungs),
            "doseFigures": plan.dose_figures,
            "histogram": plan.histogram,
        }
    return answer


def report(result: Answer, output: str, progress: ProgressCallback, **options: Any) -> Answer:
    progress(0.0, "Writing the report")
    written = lungreg.report(_restored(**result), output, progress=progress, **_plan(options))
    return {"path": written.path, "checks": [asdict(check) for check in written.checks], "passed": written.passed}


def export(result: Answer, output: str, planningCT: Shown, progress: ProgressCallback, **options: Any) -> Answer:
    progress(0.0, "Reading the DICOM series")
    ct, restored = Origin.planningSeries(planningCT), _restored(**result)
    references = {}
    for role, shown in zip(("fixed", "moving"), result["scans"], strict=True):
        scan = getattr(restored, role)
        if series := Origin.seriesOf(shown, scan.name):
            slices = series.dicom_slices[:: 1 if series.grid.matches(scan.grid) else -1]
            references[role] = replace(scan, dicom=series.dicom, dicom_slices=slices)
    written = lungreg.export(replace(restored, **references), output, planning_ct=ct, progress=progress, **options)
    return {"files": written.files, "notes": written.notes}


def demo(progress: ProgressCallback) -> Answer:
    from lungreg.phantom import breathing_thorax

    progress(0.0, "Generating a thorax")
    thorax = breathing_thorax(_DEMO_VOXEL_MM)
    points = {"exhalePoints": thorax.exhale_landmarks, "inhalePoints": thorax.inhale_landmarks}
    return {"exhale": thorax.exhale, "inhale": thorax.inhale, **points}


def warmUp(progress: ProgressCallback) -> None:
    from lungreg.jobs.warm_up import warm_up

    warm_up(progress)


def _scans(scans: Sequence[Shown], names: Sequence[str], *, needHu: bool = True) -> list[Scan]:
    return parallel_map(lambda pair: Origin.scanOf(*pair, needHu=needHu), list(zip(scans, names, strict=True)))


def _place(scan: Scan, given: list[Scan]) -> int:
    """The engine renames a scan, and keeps its voxels."""
    return next(number for number, other in enumerate(given) if other.voxels is scan.voxels)


def _mask(regions: Regions, grid: Grid) -> Volume | None:
    if not isinstance(regions, dict):
        return regions
    parts = (resample(mask, grid, order="nearest", outside=0) for mask in regions.values())
    return Volume(union(parts, grid).view(np.uint8), grid)


def _plan(options: dict[str, Any]) -> dict[str, Any]:
    ct, dose = options.pop("planningCT"), options.pop("dose")
    return options | {"planning_ct": ct and Origin.scanOf(ct, "the planning CT"), "dose": dose and Origin.doseOf(*dose)}


def _restored(
    scans: list[Shown],
    lungs: list[Volume],
    motion: Motion,
    summary: Answer,
    ventilation: Volume | None,
    maps: dict[str, Volume],
) -> Registration:
    summary = migrated(summary)
    kind = result_class(summary)
    fixed, moving = _scans(scans, [f"the {role} scan" for role in kind.roles], needHu=False)
    volumes = {f"{role}_lungs": mask for role, mask in zip(kind.roles, lungs, strict=True)} | {
        "ventilation": ventilation
    }
    return kind.restored(
        summary | {"maps": list(maps)}, (volumes | maps).get, fixed=fixed, moving=moving, motion=motion
    )


def _verdict(result: Any) -> Answer:
    return {"summary": result.summary, "checks": [asdict(check) for check in result.checks]}


def _pair(result: Registration) -> Answer:
    scans = {"fixed": result.fixed, "moving": result.moving}
    return _verdict(result) | {
        "notes": offset_notes(*scans.values()),
        "centre": _centre(result.fixed_lungs),
        "storedRanges": {role: _storedRange(scan) for role, scan in scans.items()}
        | {"movingOnFixed": result.moving.stored_range or (-1000, 1000)},
        "motion": result.motion,
        "movingOnFixed": result.moving_on_fixed,
        "fixedLungs": result.fixed_lungs,
        "movingLungs": result.moving_lungs,
        "maps": result.maps,
        "ranges": {name: _usualRange(volume, result.fixed_lungs) for name, volume in result.maps.items()},
    }


def _storedRange(scan: Scan) -> tuple[float, float]:
    """The node's values for -1000 and 1000 HU."""
    return scan.stored_range or (scan.stored_offset_hu - 1000, scan.stored_offset_hu + 1000)


def _somePoints(mask: Volume) -> Array:
    every = (slice(None, None, 3),) * 3
    return mask.grid.cropped(every).points_mm(mask.voxels[every] != 0)


def _centre(lungs: Volume) -> list[float]:
    """A point from which the three views all cut through lung: the middle of the right one."""
    points = _somePoints(lungs)
    return np.median(points[points[:, 0] <= np.median(points[:, 0])], axis=0).tolist()


def _usualRange(volume: Volume, lungs: Volume) -> list[float]:
    """Without the extremes, which would flatten the colours."""
    return np.percentile(sample(volume, _somePoints(lungs), order="nearest"), (1, 99)).tolist()


def _cropped(mask: Volume) -> Any:
    part = mask.cropped(mask.bounding_box() if mask.voxels.any() else (slice(0, 1),) * 3)
    return replace(mask, voxels=part.voxels, grid=part.grid)


def _croppedAll(segments: dict[str, Segment]) -> dict[str, Segment]:
    return {name: _cropped(mask) for name, mask in segments.items()}
