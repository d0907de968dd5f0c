"""From a registered pair to its result: the choice of map, its checks, its figures and the notes for the user."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace

from lungreg.analysis.checks.lungs import Lungs
from lungreg.analysis.checks.registration import check_breath
from lungreg.analysis.checks.sorting import SORTING, slab_boundaries
from lungreg.analysis.checks.verdict import Check
from lungreg.analysis.ventilation.boundaries import Jumps, judged_jumps
from lungreg.analysis.ventilation.contrast import enhanced_phase
from lungreg.analysis.ventilation.evening import BREATH_HOLD
from lungreg.analysis.ventilation.map_checks import MOST_BANDS, check_agreement, check_balance, check_bands, format_ml
from lungreg.analysis.ventilation.maps import Mapper
from lungreg.analysis.ventilation.pair import Matched, covered_ml
from lungreg.errors import InputError
from lungreg.features.lung_masks import lung_masks, volume_ml
from lungreg.geometry.field import Motion
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.scans import offset_notes
from lungreg.jobs.ventilation import JOINT_LABELS, VentilationJob
from lungreg.jobs.ventilation.inputs import Breath
from lungreg.kernels.threads import parallel_map
from lungreg.results.format import GIVEN
from lungreg.results.registration import Registration
from lungreg.results.ventilation import MapFigures, Ventilation
from lungreg.settings.maps import DEFAULT_MAP, MOTION_ONLY_MAP, map_kind

NO_BREATH = 0.01
_NOTED_SHARE = 0.005
_NOTED_SHADING_HU = 5.0
_NOTED_DEPTHS = 0.15
_MOST_BLOOD = 0.15  # of the lungs' mass, that a breath moves in or out


def require_breath(breath: Breath, motion: Motion, pair: Matched) -> list[float]:
    """The volumes of the exhale and the inhale lungs, as far as both scans cover them."""
    exhale_ml, inhale_ml = volumes_ml = _volumes_ml(breath.scans, breath.lungs, motion, pair.size)
    if max(pair.expansion, inhale_ml / exhale_ml) < 1 + NO_BREATH:
        raise InputError(
            f"There is no breath between these scans: the lungs hold {format_ml(exhale_ml)} and "
            f"{format_ml(inhale_ml)} ml. Ventilation needs an exhale and an inhale scan."
        )
    return volumes_ml


def mapped(
    job: VentilationJob,
    breath: Breath,
    motion: Registration,
    pair: Matched,
    volumes_ml: Sequence[float],
    whole: Matched,
    phases_used: int,
) -> Ventilation:
    """`whole` is what the map is made from: the `pair` itself, or the line through all phases."""
    settings, (exhale_ml, inhale_ml) = job.map_settings, volumes_ml
    if "smoothing_mm" not in job.map_changes:
        settings = replace(settings, smoothing_mm=round(settings.smoothing_mm * pair.size, 3))
    contrast = _contrast(settings.contrast, breath, pair)
    if contrast and job.map and map_kind(job.map).reads_density:
        raise InputError(
            f"Only the {contrast} scan has contrast agent, which the {job.map} map would take for a change of air. "
            f"Use the {MOTION_ONLY_MAP} map, or set the contrast agent to none if that is mistaken.",
            option="contrast",
        )
    is_broken = any(check.name == SORTING and check.status == "fail" for check in motion.checks)
    jumps = _jumps(breath, pair) if is_broken and settings.even_breathing else Jumps()
    mapper = Mapper(whole, settings, jumps.slips)
    may_have_slabs = pair.expansion < BREATH_HOLD
    if not breath.cycle and not _is_usual(mapper.mass_ratio) and mapper.consistency.bands > MOST_BANDS:
        may_have_slabs = False  # the phases of one 4DCT share their HU. These densities are no witness of any depth
        mapper = Mapper(whole, replace(settings, even_breathing=False), jumps.slips)
    name = job.map or (DEFAULT_MAP if not contrast and _is_usual(mapper.mass_ratio) else MOTION_ONLY_MAP)
    kind = map_kind(name)
    drawn = mapper.map(name, breath.lungs[0], motion.seed, motion.maps[JOINT_LABELS] if job.is_joint else None)

    levels_mm, depths = mapper.evened.depth_by_slice()
    figures = MapFigures(
        map=name,
        quantity=kind.quantity,
        units=kind.units,
        exhale_given=breath.exhale_given,
        mean=_rounded(drawn.mean),
        exhale_ml=_rounded_ml(exhale_ml),
        inhale_ml=_rounded_ml(inhale_ml),
        volume_change_ml=_rounded_ml(inhale_ml - exhale_ml),
        jacobian_sum_ml=_rounded_ml(pair.breath_ml),
        map_sum_ml=_rounded_ml(drawn.sum_ml),
        uncorrected_map_sum_ml=_rounded_ml(drawn.uncorrected_sum_ml),
        mass_ratio=_rounded(mapper.mass_ratio),
        motion_density_correlation=_rounded(mapper.consistency.correlation),
        covered_share=_rounded(exhale_ml / volume_ml(breath.lungs[0])),
        contrast=contrast,
        transform=GIVEN if motion.is_given else None,
        unknown_share=_rounded(drawn.unknown_share),
        slice_levels_mm=levels_mm,
        slice_depths=depths,
        shading_hu=round(mapper.evened.shading.strength_hu, 1) if mapper.evened.shading else 0.0,
        phases_used=phases_used,
    )
    is_allowed_for = jumps.are_breaths and bool(depths)
    checks = [
        *(_allowed_for(check) if is_allowed_for and check.name == SORTING else check for check in motion.checks),
        check_breath(exhale_ml, inhale_ml),
        _balance(breath, motion.motion, pair, volumes_ml),
        check_bands(mapper.consistency, may_have_slabs),
        check_agreement(mapper.consistency, kind.reads_density),
    ]
    shared = {declared.name: getattr(motion, declared.name) for declared in fields(Registration)}
    shared["checks"] = checks
    return Ventilation(
        **shared,
        ventilation=drawn.values,
        reliability=drawn.reliability,
        map_settings=settings,
        measured=replace(figures, notes=_notes(breath, figures)),
        cycle=breath.cycle_summary,
    )


def _contrast(chosen: str, breath: Breath, pair: Matched) -> str | None:
    if chosen != "auto":
        return None if chosen == "none" else chosen
    if not all(scan.dicom for scan in breath.scans) or breath.cycle:  # one acquisition: its headers are all alike
        return enhanced_phase(pair)
    from lungreg.io.dicom.series import states_contrast  # loads pydicom

    return enhanced_phase(pair, (states_contrast(breath.scans[0]), states_contrast(breath.scans[1])))


def _jumps(breath: Breath, pair: Matched) -> Jumps:
    parts = parallel_map(lambda side: Lungs.of(*side, size=pair.size), zip(breath.scans, breath.lungs, strict=True))
    return judged_jumps([slab_boundaries(part.hu, part.inside, pair.size) for part in parts], pair)


def _allowed_for(sorting: Check) -> Check:
    """The transform rightly follows a change in the depth of breath, and the map is corrected for it."""
    finding = sorting.message.partition(". ")[0]
    message = f"{finding}. Uneven breathing explains it, and the map allows for that."
    return Check(SORTING, "pass", message, sorting.value, note=message, unit=sorting.unit)


def _volumes_ml(scans: Sequence[Scan], lungs: Sequence[Volume], motion: Motion, size: float) -> list[float]:
    sides = zip(lungs, (motion.forward, motion.backward), scans[::-1], strict=True)
    return parallel_map(lambda side: covered_ml(*side, size=size), sides)


def _balance(breath: Breath, motion: Motion, pair: Matched, volumes_ml: Sequence[float]) -> Check:
    """A user's mask and an automatic one draw the pleura differently, which can outweigh a breath. Two alike do not."""
    balance = check_balance(volumes_ml[0], volumes_ml[1], pair.breath_ml)
    if balance.status != "fail" or sum(breath.has_own_mask) != 1:
        return balance
    sides = zip(breath.scans, breath.lungs, breath.has_own_mask, strict=True)
    try:
        lungs = [lung_masks(scan) if is_own else mask for scan, mask, is_own in sides]
    except InputError:
        return balance
    exhale_ml, inhale_ml = _volumes_ml(breath.scans, lungs, motion, pair.size)
    return check_balance(exhale_ml, inhale_ml, (pair.expansion - 1) * exhale_ml, "automatic masks of both scans")


def _is_usual(mass_ratio: float) -> bool:
    return abs(mass_ratio - 1) < _MOST_BLOOD


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def _rounded_ml(volume_ml: float) -> float:
    return round(volume_ml, 1) if abs(volume_ml) >= 100 else _rounded(volume_ml)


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
    if (unusable := (figures.unknown_share or 0) - (1 - figures.covered_share)) > 4 * _NOTED_SHARE:
        notes.append(
            f"{unusable:.0%} of the lungs show no usable breath. They are marked as unknown, and the map there is "
            "filled from the lung nearby."
        )
    if figures.slice_depths and max(figures.slice_depths) - min(figures.slice_depths) > _NOTED_DEPTHS:
        notes.append(
            f"The slices were taken at {max(min(figures.slice_depths), 0):.0%} to {max(figures.slice_depths):.0%} of "
            "the mean depth of breath. The map is that of one even breath."
        )
    if figures.shading_hu > _NOTED_SHADING_HU and map_kind(figures.map).reads_density:
        notes.append(f"The scans' HU drift apart across the lungs by {figures.shading_hu:.0f} HU, which was taken out.")
    return notes
