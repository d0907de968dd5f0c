"""The ventilation maps. docs/ventilation.md gives each formula and the evidence for the default."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lungreg.analysis.ventilation.consensus import Witnesses, combined
from lungreg.analysis.ventilation.evening import USABLE_DEPTH, Evened
from lungreg.analysis.ventilation.hyper_labels import hyper_labels
from lungreg.analysis.ventilation.map_checks import Consistency
from lungreg.analysis.ventilation.pair import LEAST_TISSUE, Matched
from lungreg.analysis.ventilation.samples import Means, Samples
from lungreg.analysis.ventilation.slices import Slip
from lungreg.analysis.ventilation.smoothing import SmoothingInside
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid, resample
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import parallel_map
from lungreg.settings.maps import MAPS, MapSettings

_WITNESS_MM = 9.0  # the smoothing at which motion and density are compared
_FINE_MM = 6.0  # less smoothing than this needs the pair's own voxels
_UNEVEN = 0.01, 0.02  # between these spreads of the depths, a scan begins to count as made of slabs
_FULL_DEPTH = 0.7  # from which on a breath is as good as any
_LEAST_RELIABILITY = 0.01  # 0 is kept for lung that is unknown

_FORMULAS: dict[str, Callable[[Means], Array]] = {
    "combined": combined,
    "jacobian": lambda means: means.by_motion,
    "density": lambda means: means.by_density,
    "specific": lambda means: means.by_density / means.exhale_air,
    "corrected-jacobian": lambda means: means.air_gained / means.exhale_air,
    "absolute": lambda means: means.air_gained,
}


@dataclass(frozen=True, eq=False)
class LungMap:
    """Both volumes lie on the grid of the exhale lungs, and are 0 outside them."""

    values: Volume
    reliability: Volume
    mean: float
    unknown_share: float
    sum_ml: float
    uncorrected_sum_ml: float
    """Without the mass correction."""


@dataclass(frozen=True, eq=False)
class _Lung:
    side: int
    matched: Matched
    coarse: Samples
    witnessed: Means
    """On the coarse grid, at the witnesses' smoothing."""
    covered: Array
    """How much of each coarse voxel is lung that both scans show."""


class Mapper:
    """What all maps of one pair have in common."""

    def __init__(self, pair: Matched, settings: MapSettings, slips: Sequence[Slip] = ()) -> None:
        self.settings, self.evened = settings, Evened.of(pair, settings, slips)
        self._lungs = parallel_map(self._measured, zip(self.evened.lungs, self.evened.coarse, strict=True))
        self.mass_ratio = _mass_ratio(self._lungs)
        self._applied = self.mass_ratio if settings.mass_correction else 1.0
        axis = 2 - int(np.abs(self.evened.slices.exhale_normal @ pair.grid.direction).argmax())
        self._witnesses = [
            Witnesses(lung.coarse, lung.witnessed.corrected(self._applied), axis, pair.expansion - 1)
            for lung in self._lungs
        ]
        self.consistency = Consistency.of(self._witnesses, self.evened.slices)

    def map(self, name: str, lungs: Volume, seed: int = 0, joint_labels: Volume | None = None) -> LungMap:
        """One of `MAPS`, in the exhale `lungs`.

        `joint_labels` are hyper-labels that were found with the motion. Without them they are solved for here.
        """
        kind = MAPS[name]
        voxels, reliability = np.zeros((2, *lungs.grid.shape), np.float32)

        def draw(task: tuple[_Lung, Witnesses]) -> Array:
            """Write one lung's map, and return its corrected and uncorrected sum in ml."""
            lung, witnesses = task
            values, uncorrected = self._values(name, lung, witnesses, seed, joint_labels)
            mask = Volume(lungs.voxels == lung.side, lungs.grid)
            box = mask.bounding_box()
            mask = mask.cropped(box)
            unit = np.float32(lungs.grid.voxel_ml if kind.is_amount else 1)
            np.copyto(voxels[box], resample(values, mask.grid).voxels * unit, where=mask.voxels)
            trust = _reliability(lung, witnesses, kind.reads_density, mask.grid)
            np.copyto(reliability[box], trust, where=mask.voxels)
            weight = lung.covered * (lung.witnessed.exhale_air if kind.is_specific else 1) * lung.coarse.grid.voxel_ml
            parts = (regrid(part, lung.coarse.grid).voxels for part in (values, uncorrected))
            return np.array([(part * weight).sum(dtype=float) for part in parts])

        sums_ml = np.sum(parallel_map(draw, zip(self._lungs, self._witnesses, strict=True)), axis=0)
        box = lungs.bounding_box()
        inside, values = lungs.voxels[box] > 0, voxels[box]
        if len(self._lungs) == 1:  # if there is a second lung, nothing is known of it
            drawn = lungs.voxels[box] == self._lungs[0].side
            values[inside & ~drawn] = values[drawn].mean()
        return LungMap(
            Volume(voxels, lungs.grid),
            Volume(reliability, lungs.grid),
            mean=float(values[inside].mean(dtype=float)),
            unknown_share=float(1 - np.count_nonzero(reliability[box]) / np.count_nonzero(inside)),
            sum_ml=float(sums_ml[0]),
            uncorrected_sum_ml=float(sums_ml[1]),
        )

    def _measured(self, task: tuple[int, Samples]) -> _Lung:
        side, coarse = task
        matched, coarse = self.evened.lungs[side], self.evened.corrected(coarse)
        covered = regrid(Volume(matched.covered, matched.grid), coarse.grid).voxels
        return _Lung(side, matched, coarse, coarse.means(_WITNESS_MM * matched.size), covered)

    def _values(
        self, name: str, lung: _Lung, witnesses: Witnesses, seed: int, joint_labels: Volume | None
    ) -> tuple[Volume, Volume]:
        """The map of one lung, and the same without the mass correction."""
        smoothing_mm, witness_mm = self.settings.smoothing_mm, _WITNESS_MM * lung.matched.size
        is_fine = smoothing_mm < _FINE_MM * lung.matched.size
        samples = self.evened.corrected(Samples.of(lung.matched)) if is_fine else lung.coarse
        means = lung.witnessed if np.isclose(smoothing_mm, witness_mm) else samples.means(smoothing_mm)
        if name not in _FORMULAS:
            grid = lung.matched.grid
            labels = self._labels(lung.matched, seed, joint_labels)
            depth = resample(Volume(np.full(samples.grid.shape, means.density_depth, np.float32), samples.grid), grid)
            return Volume(labels / depth.voxels, grid), Volume(((1 + labels) / self._applied - 1) / depth.voxels, grid)
        values, uncorrected = (_FORMULAS[name](means.corrected(ratio)) for ratio in (self._applied, 1.0))
        unevenness = np.interp(self.evened.depths.spread, _UNEVEN, (0, 1)) if self.evened.depths else 0
        if name == "combined" and unevenness > 0:
            correction = np.float32(unevenness) * witnesses.correction()
            if smoothing_mm > witness_mm:
                weight, more_mm = Volume(lung.coarse.moving, samples.grid), np.sqrt(smoothing_mm**2 - witness_mm**2)
                correction = SmoothingInside(weight, more_mm, lung.matched.size)(correction)
            values = values + resample(Volume(correction, lung.coarse.grid), samples.grid).voxels
        return Volume(values, samples.grid), Volume(uncorrected, samples.grid)

    def _labels(self, lung: Matched, seed: int, joint: Volume | None) -> Array:
        if joint is None:
            return hyper_labels(self.evened.unshaded(lung), self._applied, self.settings.smoothing_mm, seed)
        smoothed = SmoothingInside(Volume(lung.parenchyma, lung.grid), self.settings.smoothing_mm, lung.size)
        return (1 + smoothed(regrid(joint, lung.grid).voxels)) * np.float32(self._applied) - 1


def _mass_ratio(lungs: list[_Lung]) -> float:
    """Inhale over exhale mass of the same tissue. Two masks would not do: a voxel of chest wall weighs five of lung."""
    inhale = exhale = 0.0
    for lung in lungs:
        means = lung.witnessed
        inhale += (lung.covered * means.jacobian * np.maximum(means.inhale, LEAST_TISSUE)).sum(dtype=float)
        exhale += (lung.covered * np.maximum(means.exhale, LEAST_TISSUE)).sum(dtype=float)
    return float(inhale / exhale)


def _reliability(lung: _Lung, witnesses: Witnesses, reads_density: bool, grid: Grid) -> Array:
    """The product of how much was measured nearby, how deep its breath was, and how well the witnesses agree."""
    trust = witnesses.support * (witnesses.agreement if reads_density else 1)
    if lung.coarse.depth is not None:
        trust = trust * np.clip((lung.coarse.depth - USABLE_DEPTH / 2) / (_FULL_DEPTH - USABLE_DEPTH / 2), 0, 1)
    voxels = resample(Volume(trust, lung.coarse.grid), grid).voxels.clip(_LEAST_RELIABILITY, 1)
    unknown = (lung.matched.sides > 0) & ~lung.matched.known
    if unknown.any():  # the mask's rim, which the pair's voxels miss, follows the lung next to it
        share, total = (
            resample(Volume(part, lung.matched.grid), grid).voxels for part in (unknown, lung.matched.sides > 0)
        )
        voxels[2 * share > total] = 0
    return voxels
