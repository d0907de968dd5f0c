"""The phantom as CT scans, with the truth that belongs to them.

A phase is a fraction of the cycle: 0 (and 1) is exhale, 0.5 is inhale.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from lungreg.errors import InputError
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.volume import Volume
from lungreg.phantom.anatomy import APEX_MM, MUSCLE_HU, Anatomy, cover, ellipsoid, paint
from lungreg.phantom.breathing import Breath
from lungreg.phantom.vessels import Vessels, deposit

EXHALE, INHALE = 0.0, 0.5
DEEPEST_BREATH_MM = 80.0
_LANDMARKS = 200


def breathing_thorax(
    voxel_mm: ArrayLike = 2.0,
    *,
    breath_mm: float = 20.0,
    seed: int = 0,
    noise_hu: float = 15.0,
    direction: ArrayLike | None = None,
    unevenness: float = 0.0,
    slab_mm: float = 20.0,
    hysteresis: float = 1.0,
) -> Thorax:
    """Generate a patient. Scans and truth are computed when they are first asked for.

    Parameters
    ----------
    voxel_mm
        One size, or one for each of (i, j, k).
    breath_mm
        How far the lungs' base descends: 20 is a tidal breath, 60 a breath-hold.
    seed
        Another seed gives another patient's anatomy.
    noise_hu
        The standard deviation of the noise, which is drawn anew for every phase.
    direction
        The voxel axes, as columns. The patient lies in patient space as before.
    unevenness, slab_mm
        Cine sorting: each slab of slices, `slab_mm` thick, is scanned in a breath of its own. `unevenness` is the
        standard deviation of those breaths' depths, as a share of `breath_mm`; real 4DCTs have about 0.15.
    hysteresis
        How much the way out of a breath differs from the way in. At 0 they are the same.
    """
    if not (0 <= unevenness <= 0.4 and slab_mm > 0):
        raise InputError("The phantom's unevenness lies between 0 and 0.4, and its slabs are thicker than 0 mm.")
    if not 0 <= breath_mm <= DEEPEST_BREATH_MM:
        raise InputError(f"The phantom breathes between 0 and {DEEPEST_BREATH_MM:g} mm, not {breath_mm:g}.")
    random = np.random.default_rng(seed)
    anatomy = Anatomy.drawn(random)
    half = np.array([anatomy.half_width_mm + 38, anatomy.half_depth_mm + 36])
    lowest = APEX_MM - anatomy.lung_height_mm - 85 - 1.2 * breath_mm
    corners = Grid((2, 2, 2), (*2 * half, APEX_MM + 22 - lowest), (*-half, lowest)).corners_mm()
    grid = Grid.around(corners, voxel_mm, direction)
    vessels = Vessels.grown(anatomy, random)
    slabs = (np.arange(grid.shape[0]) * grid.spacing_mm[2] / slab_mm + random.random()).astype(int)
    depths = 1 + unevenness * random.standard_normal(slabs[-1] + 1).clip(-2.5, 2.5)[slabs]
    return Thorax(anatomy, vessels, grid, breath_mm, noise_hu, seed, hysteresis, depths)


class Thorax:
    """A breathing patient. All volumes and fields lie on `grid`; points are rows of LPS mm.

    Scans and masks show each slice at its own depth of breath, `depths[k]`. Points, motion and ventilation are those of
    the even breath. Every breath starts from the same exhale.
    """

    def __init__(
        self,
        anatomy: Anatomy,
        vessels: Vessels,
        grid: Grid,
        breath_mm: float,
        noise_hu: float,
        seed: int,
        hysteresis: float = 1.0,
        depths: ArrayLike = 1.0,
    ):
        self.anatomy, self.vessels, self.grid = anatomy, vessels, grid
        self.breath_mm, self.noise_hu, self.seed = breath_mm, noise_hu, seed
        self.hysteresis, self.depths = hysteresis, np.full(grid.shape[0], depths, float)
        self._edge_mm = float(np.mean(grid.spacing_mm))
        points = np.ascontiguousarray(grid.points_mm().reshape(-1, 3).T, np.float32)
        cavity = anatomy.cavity(points)
        self._wall_hu = anatomy.chest_wall_hu(points, self._edge_mm)
        self._inner = np.flatnonzero(cavity > -self._edge_mm / 2)
        self._points, self._cavity = points[:, self._inner], cavity[self._inner]

    def with_depths(self, depths: ArrayLike) -> Thorax:
        """The same patient in a cine 4DCT whose slices were taken in breaths of these depths; 1 is the even breath."""
        return Thorax(
            self.anatomy, self.vessels, self.grid, self.breath_mm, self.noise_hu, self.seed, self.hysteresis, depths
        )

    def scan(self, phase: float) -> Volume:
        """The CT of a phase, int16 HU."""
        hu = self._wall_hu.copy()
        specks = self.vessels.specks(0.6 * float(self.grid.spacing_mm.min()))
        for breath, part in self._slabs(phase):
            hu[self._inner[part]] = self._inner_hu(breath, part, *specks)
        random = np.random.default_rng([self.seed, round(phase * 1e6) % 2**32])
        hu += self.noise_hu * random.standard_normal(hu.shape, np.float32)
        return Volume(np.rint(np.maximum(hu, -1024)).astype(np.int16).reshape(self.grid.shape), self.grid)

    def lungs(self, phase: float) -> Volume:
        """1 in the right lung and 2 in the left, with vessels and tumour, without airways."""
        at_exhale = self._at_exhale(phase)
        inside = (self.anatomy.lungs(at_exhale) > 0) & (self.anatomy.airways(at_exhale) < -1.5)
        return self._volume((inside * (1 + (at_exhale[0] > 0))).astype(np.uint8))

    def tumour(self, phase: float) -> Volume:
        return self._volume((self.anatomy.tumour(self._at_exhale(phase)) > 0).astype(np.uint8))

    def tumour_centre_mm(self, phase: float) -> Array:
        return self.move([self.anatomy.tumour_mm], EXHALE, phase)[0]

    def landmarks(self, phase: float) -> Array:
        """Branch points of the vessels, row by row the same in every phase."""
        forks = np.unique(self.vessels.starts_mm, axis=0)
        forks = np.random.default_rng(self.seed).permutation(forks[self.anatomy.lungs(forks.T) > 4])
        return self.move(forks[:_LANDMARKS], EXHALE, phase)

    def move(self, points_mm: ArrayLike, start: float, stop: float) -> Array:
        """Where points of the phase `start` lie in the phase `stop`."""
        return self._moved(points_mm, self._breath(start), self._breath(stop))

    def motion(self, fixed: float = EXHALE, moving: float = INHALE) -> Motion:
        """What a perfect registration of two phases gives. It jumps where the lungs slide along the wall."""
        points = self._points.T
        vectors = (self.move(points, start, stop) - points for start, stop in ((fixed, moving), (moving, fixed)))
        return Motion(*(Field(self._scattered(part), self.grid) for part in vectors))

    @cached_property
    def exhale(self) -> Volume:
        return self.scan(EXHALE)

    @cached_property
    def inhale(self) -> Volume:
        return self.scan(INHALE)

    @cached_property
    def exhale_lungs(self) -> Volume:
        return self.lungs(EXHALE)

    @cached_property
    def inhale_lungs(self) -> Volume:
        return self.lungs(INHALE)

    @cached_property
    def exhale_landmarks(self) -> Array:
        return self.landmarks(EXHALE)

    @cached_property
    def inhale_landmarks(self) -> Array:
        return self.landmarks(INHALE)

    @cached_property
    def ventilation(self) -> Volume:
        """The true `J - 1` on the exhale scan; 0 outside the lungs."""
        lungs = self.exhale_lungs.voxels > 0
        voxels = np.zeros(self.grid.shape, np.float32)
        voxels[lungs] = self._breath(INHALE).expansion(self.move(self.grid.points_mm(lungs), EXHALE, INHALE).T) - 1
        return Volume(voxels, self.grid)

    def _breath(self, phase: float, depth: float = 1.0) -> Breath:
        return Breath.at(self.anatomy, depth * self.breath_mm, phase, self.hysteresis)

    def _slabs(self, phase: float) -> Iterator[tuple[Breath, slice]]:
        """Each run of slices that one breath was scanned in, as a part of the inner points."""
        firsts = np.flatnonzero(np.diff(self.depths, prepend=np.inf))
        ends = np.searchsorted(self._inner, np.r_[firsts, len(self.depths)] * self.grid.size[:2].prod())
        for first, start, stop in zip(firsts, ends[:-1], ends[1:], strict=True):
            if start < stop:
                yield self._breath(phase, float(self.depths[first])), slice(start, stop)

    def _at_exhale(self, phase: float) -> Array:
        return np.hstack([breath.to_exhale(self._points[:, part]) for breath, part in self._slabs(phase)])

    def _moved(self, points_mm: ArrayLike, start: Breath, stop: Breath) -> Array:
        points = np.array(points_mm, np.float32).T
        inside = self.anatomy.cavity(points) > 0
        points[:, inside] = stop.from_exhale(start.to_exhale(points[:, inside]))
        return points.T.astype(float)

    def _inner_hu(self, breath: Breath, part: slice, specks_mm: Array, specks_mm3: Array) -> Array:
        anatomy, edge_mm, points, voxels = self.anatomy, self._edge_mm, self._points[:, part], self._inner[part]
        at_exhale = breath.to_exhale(points)
        hu = anatomy.organs_hu(at_exhale, edge_mm)

        share = cover(anatomy.lungs(at_exhale), edge_mm)
        lung = np.flatnonzero(share)
        reach_mm = 3 * self.grid.spacing_mm.max()
        near = (specks_mm[:, 2] > at_exhale[2].min() - reach_mm) & (specks_mm[:, 2] < at_exhale[2].max() + reach_mm)
        blood = _blurred(
            deposit(self._moved(specks_mm[near], self._breath(EXHALE), breath), specks_mm3[near], self.grid)
        )
        trapped_air = cover(ellipsoid(at_exhale[:, lung], anatomy.defect_mm, 30), 30)
        tissue = 0.19 + 0.03 * at_exhale[1, lung] / anatomy.half_depth_mm - 0.05 * trapped_air
        tissue = tissue / breath.expansion(points[:, lung]) + blood.ravel()[voxels[lung]]
        lung_hu = 1000 * np.minimum(tissue, 1.04) - 1000
        paint(lung_hu, cover(anatomy.tumour(at_exhale[:, lung]), edge_mm), MUSCLE_HU)

        hu += cover(-self._cavity[part], edge_mm) * (self._wall_hu[voxels] - hu)
        hu[lung] += share[lung] * (lung_hu - hu[lung])
        airways = anatomy.airways(at_exhale)
        paint(hu, cover(airways + 1.5, edge_mm), 0)
        paint(hu, cover(airways, edge_mm), -1000)
        return hu

    def _scattered(self, inner_values: Array) -> Array:
        values = np.zeros((self._wall_hu.size, *inner_values.shape[1:]), inner_values.dtype)
        values[self._inner] = inner_values
        return values.reshape(*self.grid.shape, *inner_values.shape[1:])

    def _volume(self, inner_values: Array) -> Volume:
        return Volume(self._scattered(inner_values), self.grid)


def _blurred(voxels: Array) -> Array:
    """The scanner's point spread, which keeps thin vessels from flickering as they cross voxels."""
    for axis in range(3):
        voxels = 0.8 * voxels + 0.1 * (np.roll(voxels, 1, axis) + np.roll(voxels, -1, axis))
    return voxels
