"""The ventilation maps. docs/ventilation.md gives each formula and the evidence for the default."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lungreg.analysis.checks.verdict import Check, at_most
from lungreg.analysis.ventilation.hyper_labels import hyper_labels
from lungreg.analysis.ventilation.pair import LEAST_TISSUE, Matched
from lungreg.analysis.ventilation.smoothing import SmoothingInside
from lungreg.geometry.grid import Array
from lungreg.geometry.resample import regrid, resample
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import parallel_map
from lungreg.settings.maps import MAPS, MapSettings

BALANCE = "Volume balance"

_IMBALANCE_OF_BREATH, _IMBALANCE_OF_LUNGS = 0.3, 0.03  # the second is what two masks may differ by unaided
_LEAST_AIR = 0.05
_DENSITY_SHARE = 0.5
_FAINT_TISSUE = 0.04  # at this tissue fraction (-960 HU) the density counts half as much as in normal lung
_RANKED_VOXELS = 20_000


@dataclass(frozen=True, eq=False)
class _Means:
    """Local means of the Jacobian and the two tissue fractions. Masses are smoothed first and divided afterwards."""

    jacobian: Array
    exhale: Array
    inhale: Array

    @classmethod
    def of(cls, lung: Matched, smoothing_mm: float) -> _Means:
        moving, readable = (
            SmoothingInside(Volume(mask, lung.grid), smoothing_mm) for mask in (lung.parenchyma, lung.readable)
        )
        return cls(moving(lung.jacobian), readable(lung.exhale), readable(lung.inhale))

    def corrected(self, mass_ratio: float) -> _Means:
        return _Means(self.jacobian, self.exhale, self.inhale / np.float32(mass_ratio))

    def at(self, where: Array) -> _Means:
        return _Means(self.jacobian[where], self.exhale[where], self.inhale[where])

    @property
    def exhale_air(self) -> Array:
        return np.maximum(1 - self.exhale, _LEAST_AIR)


def _jacobian(means: _Means) -> Array:
    return means.jacobian - 1


def _density(means: _Means) -> Array:
    return (means.exhale - means.inhale) / np.maximum(means.inhale, LEAST_TISSUE)


def _combined(means: _Means) -> Array:
    """Where emphysema leaves hardly any tissue to weigh, the motion takes over."""
    tissue = np.maximum(means.inhale, 0) ** 2
    share = _DENSITY_SHARE * tissue / (tissue + _FAINT_TISSUE**2)
    return share * _density(means) + (1 - share) * _jacobian(means)


def _air_gained(means: _Means) -> Array:
    return means.jacobian * (1 - means.inhale) - (1 - means.exhale)


_FORMULAS: dict[str, Callable[[_Means], Array]] = {
    "combined": _combined,
    "jacobian": _jacobian,
    "density": _density,
    "specific": lambda means: _density(means) / means.exhale_air,
    "corrected-jacobian": lambda means: _air_gained(means) / means.exhale_air,
    "absolute": _air_gained,
}


def ventilation_map(
    pair: Matched, lungs: Volume, name: str, settings: MapSettings, seed: int = 0, joint_labels: Volume | None = None
) -> tuple[Volume, dict[str, float]]:
    """One of `MAPS` on the grid of the exhale `lungs`, 0 outside them, and the figures by which to judge it.

    `joint_labels` are hyper-labels that were found with the motion. Without them they are solved for here.
    """
    parts = pair.lungs()
    means = parallel_map(lambda lung: _Means.of(lung, settings.smoothing_mm), parts.values())
    covered = [local.at(lung.covered) for local, lung in zip(means, parts.values(), strict=True)]
    mass_ratio = _mass_ratio(covered)
    applied = mass_ratio if settings.mass_correction else 1.0
    voxels = np.zeros(lungs.grid.shape, np.float32)

    def draw(task: tuple[int, Matched, _Means, _Means]) -> Array:
        """Write one lung's map, and return its corrected and uncorrected sum in voxels of the pair."""
        side, lung, local, inside = task
        if name in _FORMULAS:
            values = _FORMULAS[name](local.corrected(applied))
            uncorrected = _FORMULAS[name](inside)
        else:
            values = _labels(lung, applied, settings, seed, joint_labels)
            uncorrected = (1 + values[lung.covered]) / applied - 1
        _paint(voxels, Volume(lungs.voxels == side, lungs.grid), Volume(values, lung.grid), MAPS[name].is_amount)
        weight = inside.exhale_air if MAPS[name].is_specific else 1
        return np.array([(part * weight).sum(dtype=float) for part in (values[lung.covered], uncorrected)])

    sums = parallel_map(draw, zip(parts, parts.values(), means, covered, strict=True))
    sums_ml = np.sum(sums, axis=0) * pair.grid.voxel_ml
    box = lungs.bounding_box()
    inside, values = lungs.voxels[box] > 0, voxels[box]
    if len(parts) == 1:  # if there is a second lung, the inhale scan shows none of it
        drawn = lungs.voxels[box] == next(iter(parts))
        values[inside & ~drawn] = values[drawn].mean()
    return Volume(voxels, lungs.grid), {
        "jacobian_sum_ml": (pair.expansion - 1) * sum(len(lung.jacobian) for lung in covered) * pair.grid.voxel_ml,
        "map_sum_ml": float(sums_ml[0]),
        "uncorrected_map_sum_ml": float(sums_ml[1]),
        "mass_ratio": mass_ratio,
        "mean": float(values[inside].mean(dtype=float)),
        "motion_density_correlation": _agreement([local.corrected(applied) for local in covered]),
    }


def check_balance(exhale_ml: float, inhale_ml: float, jacobian_sum_ml: float, masks: str = "the masks") -> Check:
    """Whether the motion accounts for the change in the lungs' volume. It sets the level of every map."""
    breath_ml = inhale_ml - exhale_ml
    miss_ml = abs(jacobian_sum_ml - breath_ml)
    limit_ml = max(_IMBALANCE_OF_BREATH * breath_ml, _IMBALANCE_OF_LUNGS * exhale_ml)
    finding = f"The lungs gain {breath_ml:.0f} ml by {masks} and {jacobian_sum_ml:.0f} ml by the motion."
    return at_most(BALANCE, miss_ml, limit_ml, finding, "The motion or one of the masks is wrong.")


def _mass_ratio(lungs: list[_Means]) -> float:
    """Inhale over exhale mass of the same tissue. Two masks would not do: a voxel of chest wall weighs five of lung."""
    inhale = sum((lung.jacobian * np.maximum(lung.inhale, LEAST_TISSUE)).sum(dtype=float) for lung in lungs)
    return float(inhale / sum(np.maximum(lung.exhale, LEAST_TISSUE).sum(dtype=float) for lung in lungs))


def _labels(lung: Matched, mass_ratio: float, settings: MapSettings, seed: int, joint: Volume | None) -> Array:
    if joint is None:
        return hyper_labels(lung, mass_ratio, settings.smoothing_mm, seed)
    smoothed = SmoothingInside(Volume(lung.parenchyma, lung.grid), settings.smoothing_mm)
    return (1 + smoothed(regrid(joint, lung.grid).voxels)) * np.float32(mass_ratio) - 1


def _paint(voxels: Array, mask: Volume, values: Volume, is_amount: bool) -> None:
    box = mask.bounding_box()
    fine = resample(values, mask.grid.cropped(box)).voxels
    if is_amount:
        fine *= np.float32(mask.grid.voxel_ml)
    np.copyto(voxels[box], fine, where=mask.voxels[box])


def _agreement(lungs: list[_Means]) -> float:
    """The rank correlation of the Jacobian and density maps."""
    maps = [np.concatenate([formula(lung) for lung in lungs]) for formula in (_jacobian, _density)]
    ranks = [values[:: len(values) // _RANKED_VOXELS + 1].argsort().argsort() for values in maps]
    return float(np.corrcoef(np.stack(ranks)).flat[1])
