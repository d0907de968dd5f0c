"""In the worker: each job is run, and what the scene needs of its result becomes one of `Answers`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from lungreg.analysis.table import Column, Table
from lungreg.errors import InputError
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import Segment
from lungreg.geometry.volume import Volume
from lungreg.io.scans import offset_notes
from lungreg.jobs import job_class
from lungreg.jobs.apply import ApplyJob
from lungreg.jobs.compare import CompareJob
from lungreg.jobs.field import FieldJob
from lungreg.jobs.phases import PhasesJob
from lungreg.jobs.planning import FunctionalLungJob
from lungreg.jobs.register import RegisterJob
from lungreg.jobs.ventilation import VentilationJob
from lungreg.progress import ProgressCallback
from lungreg.results.planning import Plan
from lungreg.results.registration import Registration
from LungRegLib.Process import Answers, PlanJobs
from LungRegLib.Process.Arguments import jobOf
from LungRegLib.Process.Measures import centreOf, mapOf, storedRangeOf

_DEMO_VOXEL_MM = 2.5


def answer(name: str, arguments: dict[str, Any], progress: ProgressCallback) -> object:
    if name in _CHORES:
        return _CHORES[name](progress)
    progress(0.0, "Reading")
    job = jobOf(job_class(name), arguments)
    return _ON_SERIES[name](job, arguments, progress) if name in _ON_SERIES else _JOBS[name](job, progress)


def _register(job: RegisterJob, progress: ProgressCallback) -> Answers.Pair:
    result = job.run(progress)
    return _pair(result, [0, 1], offset_notes(result.fixed, result.moving))


def _ventilation(job: VentilationJob, progress: ProgressCallback) -> Answers.Pair:
    result = job.run(progress)
    given = cast(list[Scan], job.first if job.second is None else [job.first, job.second])
    order = [_place(scan, given) for scan in (result.exhale, result.inhale)]
    exhale, inhale = (given[number].name for number in order)
    figures = result.measured
    breath = f"Exhale: {exhale}, {figures.exhale_ml:.0f} ml. Inhale: {inhale}, {figures.inhale_ml:.0f} ml."
    pair = _pair(result, order, [breath, *figures.notes])
    return replace(
        pair,
        ventilation=mapOf(result.ventilation, result.exhale_lungs),
        mapName=result.map_name,
        reliability=result.reliability,
    )


def _phases(job: PhasesJob, progress: ProgressCallback) -> Answers.Cycle:
    """A number for the reference is a place among the scans given, whatever their order in the breath."""
    from lungreg.io.phases import find_phases

    given = cast(list[Scan], job.scans)
    found = find_phases(given)
    order = [given.index(cast(Scan, phase.source)) for phase in found.phases]
    reference = job.reference
    if isinstance(reference, int):
        if reference not in order:
            raise InputError(f"The reference must be one of the phases, numbered from 0, not {reference}.")
        reference = order.index(reference)
    result = replace(job, scans=[given[n] for n in order], reference=reference).run(progress)
    track = result.track
    columns: dict[Column, object] = {
        Column("phase", "Phase"): result.labels,
        Column("lung_volume_ml", "Lung volume", "ml", 0): result.volumes_ml,
    }
    if track:
        ras = track.path_mm * (-1, -1, 1)
        columns |= {Column(axis, f"Contour centre {axis}", "mm"): ras[:, n] for n, axis in enumerate("RAS")}
    verdict = Answers.Verdict(
        result.summary,
        result.checks,
        [f"Left out: {reason}." for reason in found.left_out],
        track.path_mm[result.reference].tolist() if track else centreOf(result.cycle.lungs[result.reference]),
        dict.fromkeys(("fixed", "playingScan"), storedRangeOf(result.reference_scan)),
    )
    return Answers.Cycle(
        verdict,
        [_place(scan, given) for _, scan in sorted(result.cycle.scans.items())],
        result.reference,
        result.labels,
        result.sequence,
        result.mid_position,
        Table.of("Breathing cycle", columns),
        Answers.Track([_cropped(mask) for mask in track.contours], _cropped(track.itv), track.path_mm)
        if track
        else None,
    )


def _apply(job: ApplyJob, progress: ProgressCallback) -> Volume | Array | dict[str, Segment]:
    moved = job.run(progress)
    return _croppedAll(moved) if isinstance(moved, dict) else moved


def _field(job: FieldJob, progress: ProgressCallback) -> Field | Array | None:
    """A field that went to a file need not be handed over too."""
    field = job.run(progress)
    return field if job.output is None else None


def _functionalLung(job: FunctionalLungJob, progress: ProgressCallback) -> Answers.Functional:
    found = job.run(progress)
    return Answers.Functional(
        found.percentiles,
        _croppedAll(found.segments),
        _croppedAll(found.response_segments),
        found.settings.description,
        found.regions,
        found.densities,
        found.copd.mechanics,
        {name: mapOf(volume, found.result.exhale_lungs) for name, volume in found.copd.indices.items()},
        _onPlanningCT(found.plan) if found.plan else None,
    )


def _onPlanningCT(plan: Plan) -> Answers.OnPlanningCT:
    return Answers.OnPlanningCT(
        mapOf(plan.map, plan.lungs),
        _croppedAll(plan.segments),
        [replace(check, name=f"{check.name} (planning CT)") for check in plan.checks],
        storedRangeOf(plan.ct),
        plan.dose_figures,
        plan.histogram,
    )


def _compare(job: CompareJob, progress: ProgressCallback) -> Answers.Comparison:
    found = job.run(progress)
    checks = [
        replace(check, name=f"{check.name} ({heading.lower()})")
        for heading, group in list(found.check_groups.items())[1:]  # the result shows its own already
        for check in group
    ]
    change = mapOf(found.change, found.lungs)
    return Answers.Comparison(
        change, found.second, found.agreement, found.regions, found.dose_response, checks, found.summary
    )


def _demo(progress: ProgressCallback) -> dict[str, Answers.DemoPhase]:
    from lungreg.phantom import breathing_thorax

    progress(0.0, "Generating a thorax")
    thorax = breathing_thorax(_DEMO_VOXEL_MM)
    return {
        "exhale": Answers.DemoPhase(thorax.exhale, thorax.exhale_landmarks),
        "inhale": Answers.DemoPhase(thorax.inhale, thorax.inhale_landmarks),
    }


def _warmUp(progress: ProgressCallback) -> None:
    from lungreg.jobs.warm_up import warm_up

    warm_up(progress)


_JOBS: dict[str, Callable[[Any, ProgressCallback], object]] = {
    "register": _register,
    "ventilation": _ventilation,
    "phases": _phases,
    "apply": _apply,
    "field": _field,
    "functional_lung": _functionalLung,
    "compare": _compare,
}
_ON_SERIES: dict[str, Callable[[Any, dict[str, Any], ProgressCallback], object]] = {
    "report": PlanJobs.report,
    "export": PlanJobs.export,
    "accumulate": PlanJobs.accumulate,
}
_CHORES: dict[str, Callable[[ProgressCallback], object]] = {"loadDemo": _demo, "warmUp": _warmUp}


def _place(scan: Scan, given: list[Scan]) -> int:
    """The engine renames a scan, and keeps its voxels."""
    return next(number for number, other in enumerate(given) if other.voxels is scan.voxels)


def _pair(result: Registration, order: list[int], notes: list[str]) -> Answers.Pair:
    ranges = {
        "fixed": storedRangeOf(result.fixed),
        "moving": storedRangeOf(result.moving),
        "movingOnFixed": result.moving.stored_range or (-1000, 1000),
    }
    return Answers.Pair(
        Answers.Verdict(result.summary, result.checks, notes, centreOf(result.fixed_lungs), ranges),
        order,
        result.motion,
        result.moving_on_fixed,
        result.fixed_lungs,
        result.moving_lungs,
        {name: mapOf(volume, result.fixed_lungs) for name, volume in result.maps.items()},
        lobes=result.lobes,
    )


def _cropped[Mask: Volume](mask: Mask) -> Mask:
    part = mask.cropped(mask.bounding_box() if mask.voxels.any() else (slice(0, 1),) * 3)
    return replace(mask, voxels=part.voxels, grid=part.grid)


def _croppedAll(segments: dict[str, Segment]) -> dict[str, Segment]:
    return {name: _cropped(mask) for name, mask in segments.items()}
