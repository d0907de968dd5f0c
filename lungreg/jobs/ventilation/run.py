"""The ventilation job: an exhale and an inhale scan, in either order, in; a checked map out."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any

from lungreg.analysis.checks.registration import check_breath
from lungreg.analysis.checks.verdict import Check
from lungreg.analysis.ventilation.contrast import enhanced_phase
from lungreg.analysis.ventilation.maps import check_balance, ventilation_map
from lungreg.analysis.ventilation.pair import Matched, covered_ml
from lungreg.errors import InputError
from lungreg.features.lung_masks import lung_masks, other_air, volume_ml
from lungreg.geometry.field import Motion
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.scans import Source, offset_notes
from lungreg.jobs.register.run import Preset, check_request, checked_result, register_scans
from lungreg.jobs.ventilation.inputs import Breath, Transform, given_motion, read_breath
from lungreg.kernels.threads import parallel_map, using_threads
from lungreg.progress import Progress, ProgressCallback
from lungreg.results.registration import Registration
from lungreg.settings import load_settings
from lungreg.settings.maps import AS_PUBLISHED, DEFAULT_MAP, MOTION_ONLY_MAP, MapKind, MapSettings, map_kind
from lungreg.settings.registration import RegistrationSettings

_JOINT_LABELS = "hyper_label"
_NO_BREATH = 0.01
_NOTED_SHARE = 0.005
_MOST_BLOOD = 0.15  # of the lungs' mass, that a breath moves in or out


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Ventilation(Registration):
    """A registration with exhale fixed and inhale moving, and the map that comes of it."""

    job = "ventilation"
    roles = ("exhale", "inhale")

    ventilation: Volume
    """Float32 on the exhale grid, 0 outside `exhale_lungs`."""
    map_settings: MapSettings
    figures: dict[str, Any]
    """Which map it is, the three-way volume check and notes for the user. docs/ventilation.md lists them."""
    cycle: dict[str, Any] | None = None
    """For a 4DCT: its phases, their lung volumes and the two that were chosen."""

    @property
    def exhale(self) -> Scan:
        return self.fixed

    @property
    def inhale(self) -> Scan:
        return self.moving

    @property
    def exhale_lungs(self) -> Volume:
        return self.fixed_lungs

    @property
    def inhale_lungs(self) -> Volume:
        return self.moving_lungs

    @property
    def map_name(self) -> str:
        return self.figures["map"]

    @property
    def kind(self) -> MapKind:
        return map_kind(self.map_name)

    @property
    def exhale_given(self) -> int:
        """Which of the two scans was exhale: 0 or 1. For a 4DCT, 0."""
        return self.figures["exhale_given"]

    @cached_property
    def summary(self) -> dict[str, Any]:
        own = {"ventilation": self.figures, "map_settings": asdict(self.map_settings)}
        return super().summary | own | ({"cycle": self.cycle} if self.cycle else {})

    def volumes(self) -> dict[str, Volume]:
        return super().volumes() | {"ventilation": self.ventilation}

    @classmethod
    def restored_fields(cls, summary: dict[str, Any], volume: Any) -> dict[str, Any]:
        return super().restored_fields(summary, volume) | {
            "ventilation": volume("ventilation"),
            "map_settings": MapSettings(**summary["map_settings"]),
            "figures": summary["ventilation"],
            "cycle": summary.get("cycle"),
        }


def ventilation(
    first: Source | Sequence[Source],
    second: Source | None = None,
    *,
    map: str | None = None,
    masks: Sequence[Source | None] | None = None,
    transform: Transform | None = None,
    method: str | None = None,
    preset: Preset = "default",
    maps: Collection[str] = (),
    seed: int = 0,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
    **overrides: Any,
) -> Ventilation:
    """Map the ventilation of the lungs, on the exhale scan.

    Parameters
    ----------
    first, second
        The exhale and the inhale CT, in either order. Or `first` alone is a 4DCT (a DICOM folder, a 4D file or a
        list of phases), of which the phases with the smallest and the largest lungs are taken.
    map
        "combined", "hyper-label", "jacobian", "density", "specific", "corrected-jacobian" or "absolute". By default
        "combined", or "jacobian" if the densities cannot be compared, as with contrast agent in one scan.
    masks
        A lung mask or lobe map for each scan, in the scans' order. Either may be None.
    transform
        Another tool's registration of the pair, either way round, in place of ours: an ITK transform file, a
        displacement image, a `Field` or a `Motion`.
    method, preset, maps, seed, threads, progress
        As for `register`.
    **overrides
        `smoothing_mm`, `mass_correction` and `exclude_vessels`, and single settings of the registration.

    Returns
    -------
    Ventilation
        Also if a check fails: see its `passed` and `checks`.
    """
    chosen = {option.name: overrides.pop(option.name, None) for option in fields(MapSettings)}
    settings = load_settings(method, preset, **overrides)
    check_request(settings, maps, seed)
    map_kind(map or DEFAULT_MAP)
    is_joint = map == "hyper-label" and transform is None and _searches_labels(settings)
    chosen = {name: value for name, value in chosen.items() if value is not None}
    map_settings = replace(AS_PUBLISHED if is_joint else MapSettings(), **chosen)
    wanted = [*maps, *{_JOINT_LABELS} - {*maps}] if is_joint else maps
    bar = Progress(progress)
    with using_threads(threads):
        breath = read_breath(first, second, masks, bar.part(0, 0.15))
        motion = _register(breath, transform, settings, bar.part(0.15, 0.88), wanted, seed)
        pair = _matched(breath, motion, map_settings, bar.part(0.88, 0.92))
        if pair.expansion < 1 - _NO_BREATH:  # the larger lungs were the exhale ones, because the other scan is cut off
            breath = breath.swapped()
            motion = _register(breath, transform, settings, bar.part(0.92, 0.92), wanted, seed)
            pair = _matched(breath, motion, map_settings, bar.part(0.92, 0.92))
        with bar.stage(0.92, "Mapping ventilation"):
            result = _mapped(breath, motion, pair, map, map_settings, is_joint, _origin(transform))
    bar.report(1, "Done")
    return replace(result, maps={name: result.maps[name] for name in maps})


def _searches_labels(settings: RegistrationSettings) -> bool:
    """Only a cost that compares HU can estimate the hyper-labels with the motion."""
    return _JOINT_LABELS in settings.maps and getattr(settings, "cost", None) == "sad"


def _register(
    breath: Breath,
    transform: Transform | None,
    settings: RegistrationSettings,
    progress: Progress,
    maps: Collection[str],
    seed: int,
) -> Registration:
    if transform is None:
        return register_scans(breath.scans, breath.lungs, settings, progress, maps, seed=seed)
    with progress.stage(0, "Reading the transform"):
        motion = given_motion(transform, breath)
    return checked_result(breath.scans, breath.lungs, motion, settings, progress.part(0.8, 1), maps, seed=seed)


def _origin(transform: Transform | None) -> str | None:
    if isinstance(transform, str | os.PathLike):
        return os.path.abspath(transform)  # noqa: PTH100
    return None if transform is None else "given in memory"


def _matched(breath: Breath, motion: Registration, settings: MapSettings, progress: Progress) -> Matched:
    with progress.stage(0, "Mapping ventilation"):
        airways = other_air(motion.fixed) if breath.has_own_mask[0] and settings.exclude_vessels else None
        pair = Matched.of(breath.scans, breath.lungs, motion.motion.forward, settings.exclude_vessels, airways)
    if not pair.parenchyma.any():
        raise InputError("The scans have no aerated lung in common. Do the masks outline the lungs of these scans?")
    return pair


def _mapped(
    breath: Breath,
    motion: Registration,
    pair: Matched,
    asked: str | None,
    settings: MapSettings,
    is_joint: bool,
    transform: str | None,
) -> Ventilation:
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
    joint_labels = motion.maps[_JOINT_LABELS] if is_joint else None
    volume, measured = ventilation_map(pair, breath.lungs[0], name, settings, motion.seed, joint_labels)
    if not asked and name != MOTION_ONLY_MAP and not _is_usual(measured["mass_ratio"]):
        name = MOTION_ONLY_MAP
        volume, measured = ventilation_map(pair, breath.lungs[0], name, settings)
    kind = map_kind(name)
    measured |= {
        "exhale_ml": exhale_ml,
        "inhale_ml": inhale_ml,
        "volume_change_ml": inhale_ml - exhale_ml,
        "covered_share": exhale_ml / volume_ml(breath.lungs[0]),
    }
    figures = {"map": name, "quantity": kind.quantity, "units": kind.units, "exhale_given": breath.exhale_given}
    figures |= {
        key: round(value, 1) if key.endswith("_ml") else float(f"{value:.4g}") for key, value in measured.items()
    }
    figures |= {"contrast": contrast, "transform": transform}
    shared = {declared.name: getattr(motion, declared.name) for declared in fields(Registration)}
    balance = check_balance(exhale_ml, inhale_ml, measured["jacobian_sum_ml"])
    if balance.status == "fail" and sum(breath.has_own_mask) == 1:
        balance = _automatic_balance(breath, motion.motion, pair.expansion) or balance
    shared["checks"] = [*motion.checks, check_breath(exhale_ml, inhale_ml), balance]
    figures["notes"] = _notes(breath, figures)
    return Ventilation(**shared, ventilation=volume, map_settings=settings, figures=figures, cycle=breath.cycle)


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


def _notes(breath: Breath, figures: dict[str, Any]) -> list[str]:
    notes = offset_notes(*breath.scans)
    if figures["contrast"]:
        notes.append(f"Only the {figures['contrast']} scan has contrast agent, so the map comes from the motion alone.")
    if figures["covered_share"] < 1 - _NOTED_SHARE:
        notes.append(
            f"{1 - figures['covered_share']:.0%} of the exhale lungs lie outside the inhale scan. The map there is "
            "filled from the lung nearby, and the volumes leave it out."
        )
    if not figures["contrast"] and not _is_usual(figures["mass_ratio"]):
        notes.append(
            f"The lungs weigh {figures['mass_ratio']:.2f} times as much at inhale as at exhale, which blood does not "
            f"explain. The scans' densities may not be comparable; the {MOTION_ONLY_MAP} map does not read them."
        )
    return notes
