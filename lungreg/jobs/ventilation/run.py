"""The ventilation job: an exhale and an inhale scan, in either order, in; a checked map out."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from lungreg.analysis.checks.sorting import SORTING
from lungreg.analysis.checks.verdict import all_passed
from lungreg.analysis.ventilation.all_phases import along_the_breath
from lungreg.analysis.ventilation.map_checks import format_ml
from lungreg.analysis.ventilation.pair import Matched
from lungreg.errors import InputError
from lungreg.features.lung_masks import other_air
from lungreg.jobs.declaration import Outcome
from lungreg.jobs.given_lobes import paired_lobes
from lungreg.jobs.given_transform import given_motion
from lungreg.jobs.register.run import checked_result, register_scans
from lungreg.jobs.ventilation import JOINT_LABELS, VentilationJob
from lungreg.jobs.ventilation.inputs import Breath, read_breath
from lungreg.jobs.ventilation.mapping import NO_BREATH, mapped, require_breath
from lungreg.kernels.threads import parallel_map
from lungreg.progress import Progress
from lungreg.results.registration import Registration
from lungreg.results.ventilation import Ventilation
from lungreg.settings.maps import MapSettings


def run(job: VentilationJob, progress: Progress) -> Ventilation:
    settings = job.map_settings
    all_phases = job.second is None and settings.all_phases and job.transform is None and not job.is_joint
    registered = 0.35 if all_phases else 0.88
    breath = read_breath(job.first, job.second, job.masks, all_phases, progress.part(0, 0.15))
    motion = _register(job, breath, progress.part(0.15, registered))
    pair = _matched(breath, motion, settings, progress.part(registered, registered))
    if pair.expansion < 1 - NO_BREATH:  # the larger lungs were the exhale ones, because the other scan is cut off
        breath = breath.swapped()
        motion = _register(job, breath, progress.part(registered, registered))
        pair = _matched(breath, motion, settings, progress.part(registered, registered))
    volumes_ml = require_breath(breath, motion.motion, pair)
    others = _other_phases(job, breath, motion, pair, progress.part(registered, 0.92)) if all_phases else []
    with progress.stage(0.92, "Mapping ventilation"):
        whole = along_the_breath(pair, others) if others else pair
        result = mapped(job, breath, motion, pair, volumes_ml, whole, 2 + len(others))
    return replace(result, maps={name: result.maps[name] for name in job.maps})


def write(job: VentilationJob, result: Ventilation, folder: Path) -> None:
    result.write(folder)


def outcome(job: VentilationJob, result: Ventilation) -> Outcome:
    figures, kind = result.measured, result.kind
    if result.cycle:
        exhale, inhale = (f"phase {result.cycle[role]}" for role in result.roles)
    else:
        exhale, inhale = map(str, (job.second, job.first) if result.exhale_given else (job.first, job.second))
    lines = [
        f"Exhale: {exhale}, {format_ml(figures.exhale_ml)} ml of lung.",
        f"Inhale: {inhale}, {format_ml(figures.inhale_ml)} ml of lung.",
        f"{kind.label} map ({kind.quantity}): mean {figures.mean:.3g}{' ml' * kind.is_amount}.",
        f"Breath: {format_ml(figures.volume_change_ml)} ml by the masks, "
        f"{format_ml(figures.jacobian_sum_ml)} by the motion, {format_ml(figures.map_sum_ml)} by the map.",
    ]
    return Outcome(result.checks, [*lines, *figures.notes, f"Saved in {job.output}."])


def _register(job: VentilationJob, breath: Breath, progress: Progress) -> Registration:
    maps = [*job.maps, *{JOINT_LABELS} - {*job.maps}] if job.is_joint else job.maps
    lobes = paired_lobes(job.lobes and job.lobes[:: -1 if breath.exhale_given else 1], breath.scans, breath.lungs)
    if job.transform is None:
        return register_scans(breath.scans, breath.lungs, job.settings, progress, maps, seed=job.seed, lobes=lobes)
    with progress.stage(0, "Reading the transform"):
        motion = given_motion(job.transform, breath.scans, breath.lungs)
    result = checked_result(
        breath.scans, breath.lungs, motion, job.settings, progress.part(0.8, 1), maps, seed=job.seed, lobes=lobes
    )
    return replace(result, is_given=True)


def _matched(breath: Breath, motion: Registration, settings: MapSettings, progress: Progress) -> Matched:
    with progress.stage(0, "Mapping ventilation"):
        airways = other_air(motion.fixed) if breath.has_own_mask[0] and settings.exclude_vessels else None
        pair = Matched.of(breath.scans, breath.lungs, motion.motion.forward, settings.exclude_vessels, airways)
    if not pair.parenchyma.any():
        raise InputError("The scans have no aerated lung in common. Do the masks outline the lungs of these scans?")
    return pair


def _other_phases(
    job: VentilationJob, breath: Breath, motion: Registration, pair: Matched, progress: Progress
) -> list[Matched]:
    """The phases between the extremes, but for those whose registration fails a check."""
    from lungreg.jobs.phases.following import register_phases

    assert breath.cycle
    exhale, inhale = breath.phases
    with progress.stage(0, "Registering the phases"):
        phases = register_phases(breath.cycle, exhale, job.settings, job.seed, progress, motion)

    def matched(phase: Registration) -> Matched:
        scans, lungs = (phase.fixed, phase.moving), (phase.fixed_lungs, phase.moving_lungs)
        return Matched.of(scans, lungs, phase.motion.forward, job.map_settings.exclude_vessels, size=pair.size)

    sound = [
        phase
        for n, phase in phases.items()
        if n != inhale and not phase.moving.hu_doubt and all_passed(c for c in phase.checks if c.name != SORTING)
    ]
    return parallel_map(matched, sound)
