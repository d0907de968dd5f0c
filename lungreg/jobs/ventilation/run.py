"""The ventilation job: an exhale and an inhale scan, in either order, in; a checked map out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from lungreg.analysis.checks.registration import check_breath
from lungreg.analysis.checks.verdict import Check
from lungreg.analysis.ventilation.contrast import enhanced_phase
from lungreg.analysis.ventilation.maps import check_balance, ventilation_map
from lungreg.analysis.ventilation.pair import Matched, covered_ml
from lungreg.errors import InputError
from lungreg.features.lung_masks import lung_masks, other_air, volume_ml
from lungreg.geometry.field import Motion
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.scans import offset_notes
from lungreg.jobs.declaration import Outcome
from lungreg.jobs.given_transform import given_motion
from lungreg.jobs.register.run import checked_result, register_scans
from lungreg.jobs.ventilation import JOINT_LABELS, VentilationJob
from lungreg.jobs.ventilation.inputs import Breath, read_breath
from lungreg.kernels.threads import parallel_map
from lungreg.progress import Progress
from lungreg.results.format import GIVEN
from lungreg.results.registration import Registration
from lungreg.results.ventilation import MapFigures, Ventilation
from lungreg.settings.maps import DEFAULT_MAP, MOTION_ONLY_MAP, MapSettings, map_kind

_NO_BREATH = 0.01
_NOTED_SHARE = 0.005
_MOST_BLOOD = 0.15  # of the lungs' mass, that a breath moves in or out


def run(job: VentilationJob, progress: Progress) -> Ventilation:
    breath = read_breath(job.first, job.second, job.masks, progress.part(0, 0.15))
    motion = _register(job, breath, progress.part(0.15, 0.88))
    pair = _matched(breath, motion, job.map_settings, progress.part(0.88, 0.92))
    if pair.expansion < 1 - _NO_BREATH:  # the larger lungs were the exhale ones, because the other scan is cut off
        breath = breath.swapped()
        motion = _register(job, breath, progress.part(0.92, 0.92))
        pair = _matched(breath, motion, job.map_settings, progress.part(0.92, 0.92))
    with progress.stage(0.92, "Mapping ventilation"):
        result = _mapped(job, breath, motion, pair)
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
        f"Exhale: {exhale}, {figures.exhale_ml:.0f} ml of lung.",
        f"Inhale: {inhale}, {figures.inhale_ml:.0f} ml of lung.",
        f"{kind.label} map ({kind.quantity}): mean {figures.mean:.3g}{' ml' * kind.is_amount}.",
        f"Breath: {figures.volume_change_ml:.0f} ml by the masks, {figures.jacobian_sum_ml:.0f} by the motion, "
        f"{figures.map_sum_ml:.0f} by the map.",
    ]
    return Outcome(result.checks, [*lines, *figures.notes, f"Saved in {job.output}."])


def _register(job: VentilationJob, breath: Breath, progress: Progress) -> Registration:
    maps = [*job.maps, *{JOINT_LABELS} - {*job.maps}] if job.is_joint else job.maps
    if job.transform is None:
        return register_scans(breath.scans, breath.lungs, job.settings, progress, maps, seed=job.seed)
    with progress.stage(0, "Reading the transform"):
        motion = given_motion(job.transform, breath.scans, breath.lungs)
    result = checked_result(
        breath.scans, breath.lungs, motion, job.settings, progress.part(0.8, 1), maps, seed=job.seed
    )
    return replace(result, is_given=True)


def _matched(breath: Breath, motion: Registration, settings: MapSettings, progress: Progress) -> Matched:
    with progress.stage(0, "Mapping ventilation"):
        airways = other_air(motion.fixed) if breath.has_own_mask[0] and settings.exclude_vessels else None
        pair = Matched.of(breath.scans, breath.lungs, motion.motion.forward, settings.exclude_vessels, airways)
    if not pair.parenchyma.any():
        raise InputError("The scans have no aerated lung in common. Do the masks outline the lungs of these scans?")
    return pair


def _mapped(job: VentilationJob, breath: Breath, motion: Registration, pair: Matched) -> Ventilation:
    asked, settings = job.map, job.map_settings
    exhale_ml, inhale_ml = _volumes_ml(breath.scans, breath.lungs, motion.motion)
    if max(pair.expansion, inhale_ml / exhale_ml) < 1 + _NO_BREATH:
        raise InputError(
            f"There is no breath between these scans: the lungs hold {exhale_ml:.0f} and {inhale_ml:.0f} ml. "
            "Ventilation needs an exhale and an inhale scan."
        )
    contrast = enhanced_phase(pair)
    name = asked or (MOTION_ONLY_MAP if contrast else DEFAULT_MAP)
    if contrast and map_kind(name).reads_density:
        raise InputError(
            f"Only the {contrast} scan has contrast agent, which the {name} map would take for a change of air. "
            f"Use the {MOTION_ONLY_MAP} map."
        )
    joint_labels = motion.maps[JOINT_LABELS] if job.is_joint else None
    volume, measured = ventilation_map(pair, breath.lungs[0], name, settings, motion.seed, joint_labels)
    if not asked and name != MOTION_ONLY_MAP and not _is_usual(measured["mass_ratio"]):
        name = MOTION_ONLY_MAP
        volume, measured = ventilation_map(pair, breath.lungs[0], name, settings)
    kind = map_kind(name)
    inside = breath.lungs[0].voxels > 0
    known = inside & resample(Volume(pair.covered, pair.grid), volume.grid, order="nearest").voxels
    shared_volumes = {"ventilation": volume, "reliability": Volume(known.astype("float32"), volume.grid)}
    measured |= {
        "unknown_share": 1 - known.sum() / inside.sum(),
        "exhale_ml": exhale_ml,
        "inhale_ml": inhale_ml,
        "volume_change_ml": inhale_ml - exhale_ml,
        "covered_share": exhale_ml / volume_ml(breath.lungs[0]),
    }
    rounded: dict[str, Any] = {
        key: round(value, 1) if key.endswith("_ml") else float(f"{value:.4g}") for key, value in measured.items()
    }
    figures = MapFigures(
        map=name,
        quantity=kind.quantity,
        units=kind.units,
        exhale_given=breath.exhale_given,
        contrast=contrast,
        transform=GIVEN if motion.is_given else None,
        **rounded,
    )
    shared = {declared.name: getattr(motion, declared.name) for declared in fields(Registration)}
    balance = check_balance(exhale_ml, inhale_ml, measured["jacobian_sum_ml"])
    if balance.status == "fail" and sum(breath.has_own_mask) == 1:
        balance = _automatic_balance(breath, motion.motion, pair.expansion) or balance
    shared["checks"] = [*motion.checks, check_breath(exhale_ml, inhale_ml), balance]
    figures = replace(figures, notes=_notes(breath, figures))
    return Ventilation(**shared | shared_volumes, map_settings=settings, measured=figures, cycle=breath.cycle)


def _volumes_ml(scans: Sequence[Scan], lungs: Sequence[Volume], motion: Motion) -> list[float]:
    sides = zip(lungs, (motion.forward, motion.backward), scans[::-1], strict=True)
    return parallel_map(lambda side: covered_ml(*side), sides)


def _automatic_balance(breath: Breath, motion: Motion, expansion: float) -> Check | None:
    """A user's mask and an automatic one draw the pleura differently, which can outweigh a breath. Two alike do not."""
    sides = zip(breath.scans, breath.lungs, breath.has_own_mask, strict=True)
    try:
        lungs = [lung_masks(scan) if is_own else mask for scan, mask, is_own in sides]
    except InputError:
        return None
    exhale_ml, inhale_ml = _volumes_ml(breath.scans, lungs, motion)
    return check_balance(exhale_ml, inhale_ml, (expansion - 1) * exhale_ml, "automatic masks of both scans")


def _is_usual(mass_ratio: float) -> bool:
    return abs(mass_ratio - 1) < _MOST_BLOOD


def _notes(breath: Breath, figures: MapFigures) -> list[str]:
    notes = offset_notes(*breath.scans)
    if figures.contrast:
        notes.append(f"Only the {figures.contrast} scan has contrast agent, so the map comes from the motion alone.")
    if figures.covered_share < 1 - _NOTED_SHARE:
        notes.append(
            f"{1 - figures.covered_share:.0%} of the exhale lungs lie outside the inhale scan. The map there is "
            "filled from the lung nearby, and the volumes leave it out."
        )
    if not figures.contrast and not _is_usual(figures.mass_ratio):
        notes.append(
            f"The lungs weigh {figures.mass_ratio:.2f} times as much at inhale as at exhale, which blood does not "
            f"explain. The scans' densities may not be comparable; the {MOTION_ONLY_MAP} map does not read them."
        )
    return notes
