"""4DCT with known ventilation: one real CT, deformed by a formula and sorted from slabs of different breaths.

As in `known_motion`, the motion is a formula and libraries do the resampling.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from lungreg.geometry.scan import AIR_HU
from lungreg.geometry.volume import Volume
from Testing.Benchmarks.known_motion import jacobian_of, plain_lungs, read_at, shrink, with_noise

_LATTICE_MM = 5.0
_DEPTHS = (0.0, 0.7, 1.4)  # between and a little beyond these, the motion is a parabola in the depth


@dataclass(frozen=True)
class Disease:
    defects: int = 3
    defect_mm: float = 60.0
    kept: float = 0.1
    """The share of its ventilation that a defect's core keeps. Below 0 it shrinks on inhalation."""
    dead_bases: tuple[int, ...] = ()
    """The sides, -1 for right and 1 for left, whose lower lobes move down without expanding."""


DEFECTS = Disease()


class Patient:
    """A real CT, taken as exhale, that can be scanned at any depth of breath. Depth 1 is a tidal breath."""

    def __init__(self, scan, disease=DEFECTS, seed=0, drop_mm=20.0):
        self.anatomy, self.lungs, self.random = scan, plain_lungs(scan), np.random.default_rng(seed)
        inside = scan.grid.points_mm(self.lungs.voxels)[::97]
        self.low, self.high = np.percentile(inside, [0.5, 99.5], axis=0)
        self.disease, self.drop_mm = disease, drop_mm
        deep = ndimage.distance_transform_edt(self.lungs.voxels[::2, ::2, ::2], 2 * scan.grid.spacing_mm[::-1]) > 15
        deep, self.centres = scan.grid.to_mm(2 * np.argwhere(deep)[:, ::-1]), []
        for _ in range(disease.defects):
            self.centres.append(self.random.choice(deep))
            deep = deep[np.linalg.norm(deep - self.centres[-1], axis=1) > 60]
        lattice = scan.grid.respaced(_LATTICE_MM)
        points = lattice.points_mm()
        shift = self._move(points) - points
        self.ventilation = Volume(read_at(Volume(jacobian_of(self._move, points) - 1, lattice), scan.grid), scan.grid)
        steps = np.moveaxis(shift / _LATTICE_MM @ lattice.direction, -1, 0)[::-1]
        index, self._pulls = np.indices(lattice.shape, float), []
        for depth in _DEPTHS[1:]:
            origin = index
            for _ in range(12):
                origin = index - depth * np.stack(
                    [ndimage.map_coordinates(c, origin, order=1, mode="nearest") for c in steps]
                )
            pull = (origin - index) * (_LATTICE_MM / scan.grid.spacing_mm[::-1])[:, None, None, None]
            self._pulls.append(np.stack([read_at(Volume(part, lattice), scan.grid) for part in pull]))

    def _inflate(self, points):
        size = self.high - self.low
        across, forward, down = np.moveaxis((self.high - points) / size, -1, 0)
        across, forward, down = (
            0.04 * (np.logaddexp(0, t / 0.04 + 2) - np.logaddexp(0, (t - 1.1) / 0.04)) - 0.08
            for t in (across, forward, down)
        )
        sick = sum(0.5 + 0.5 * np.tanh(side * (0.5 - across) / 0.04) for side in self.disease.dead_bases)
        alive = 1 - sick * (0.5 + 0.5 * np.tanh((down - 0.62) / 0.04))
        reached = down - sick * 0.02 * np.logaddexp(0, (down - 0.62) / 0.02)
        basal = 0.6 + 0.8 * down
        shift = [
            0.001 * size[0] * (across - 0.5) * basal * alive,
            0.0015 * size[1] * forward * basal * alive,
            (0.6 * reached + 0.4 * reached**2) * (1.1 - 0.2 * forward),
        ]
        return points - self.drop_mm * np.stack(shift, axis=-1)

    def _move(self, points):
        for centre in self.centres:
            scale = 60 / self.disease.defect_mm
            factor = jacobian_of(self._inflate, centre) ** (self.disease.kept - 1)
            points = centre + (shrink(centre + (points - centre) * scale, centre, factor) - centre) / scale
        return self._inflate(points)

    def scan(self, depths):
        """The CT whose slices were taken at these depths of breath, with fresh noise."""
        depths = np.broadcast_to(depths, len(self.anatomy.voxels)).astype(np.float32)[:, None, None]
        _, half, full = _DEPTHS
        weights = depths * (depths - full) / (half * (half - full)), depths * (depths - half) / (full * (full - half))
        index = np.indices(self.anatomy.grid.shape, np.float32) + sum(
            w * p for w, p in zip(weights, self._pulls, strict=True)
        )
        mass = ndimage.map_coordinates(self.anatomy.voxels - np.float32(AIR_HU), index, order=2, mode="nearest")
        lung, growth = (
            ndimage.map_coordinates(v.voxels.astype(np.float32), index, order=1) for v in (self.lungs, self.ventilation)
        )
        return with_noise(Volume(mass / (1 + lung * depths * growth) + AIR_HU, self.anatomy.grid), self.random)

    def breaths(self, spread, slab_mm=20.0):
        """For each slice, the level at which its breath starts and that breath's depth, as a cine scan has them."""
        heights = np.arange(len(self.anatomy.voxels)) * self.anatomy.grid.spacing_mm[2]
        slabs = ((heights + self.random.uniform(0, slab_mm)) // slab_mm).astype(int)
        rests, peaks = self.random.normal(0, spread, (2, slabs[-1] + 1)).clip(-2.5 * spread, 2.5 * spread)
        return rests[slabs] / 3, 1 + peaks[slabs]
