"""The phantom as CT scans, with the truth that belongs to them.

A phase is a fraction of the cycle: 0 (and 1) is exhale, 0.5 is inhale.
"""

from __future__ import annotations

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
    """
    if not 0 <= breath_mm <= DEEPEST_BREATH_MM:
        raise InputError(f"The phantom breathes between 0 and {DEEPEST_BREATH_MM:g} mm, not {breath_mm:g}.")
    random = np.random.default_rng(seed)
    anatomy = Anatomy.drawn(random)
    half = np.array([anatomy.half_width_mm + 38, anatomy.half_depth_mm + 36])
    lowest = APEX_MM - anatomy.lung_height_mm - 85 - 1.2 * breath_mm
    corners = Grid((2, 2, 2), (*2 * half, APEX_MM + 22 - lowest), (*-half, lowest)).corners_mm()
    grid = Grid.around(corners, voxel_mm, direction)
    return Thorax(anatomy, Vessels.grown(anatomy, random), grid, breath_mm, noise_hu, seed)


class Thorax:
    """A breathing patient. All volumes and fields lie on `grid`; points are rows of LPS mm."""

    def __init__(self, anatomy: Anatomy, vessels: Vessels, grid: Grid, breath_mm: float, noise_hu: float, seed: int):
        self.anatomy, self.vessels, self.grid = anatomy, vessels, grid
        self.breath_mm, self.noise_hu, self.seed = breath_mm, noise_hu, seed
        self._edge_mm = float(np.mean(grid.spacing_mm))
        points = np.ascontiguousarray(grid.points_mm().reshape(-1, 3).T, np.float32)
        cavity = anatomy.cavity(points)
        self._wall_hu = anatomy.chest_wall_hu(points, self._edge_mm)
        self._inner = np.flatnonzero(cavity > -self._edge_mm / 2)
        self._points, self._cavity = points[:, self._inner], cavity[self._inner]

    def scan(self, phase: float) -> Volume:
        """The CT of a phase, int16 HU."""
        anatomy, edge_mm, breath = self.anatomy, self._edge_mm, self._breath(phase)
        at_exhale = breath.to_exhale(self._points)
        inner_hu = anatomy.organs_hu(at_exhale, edge_mm)

        share = cover(anatomy.lungs(at_exhale), edge_mm)
        lung = np.flatnonzero(share)
        specks_mm, specks_mm3 = self.vessels.specks(0.6 * float(self.grid.spacing_mm.min()))
        blood = _blurred(deposit(self.move(specks_mm, EXHALE, phase), specks_mm3, self.grid))
        trapped_air = cover(ellipsoid(at_exhale[:, lung], anatomy.defect_mm, 30), 30)
        tissue = 0.19 + 0.03 * at_exhale[1, lung] / anatomy.half_depth_mm - 0.05 * trapped_air
        tissue = tissue / breath.expansion(self._points[:, lung]) + blood.ravel()[self._inner[lung]]
        lung_hu = 1000 * np.minimum(tissue, 1.04) - 1000
        paint(lung_hu, cover(anatomy.tumour(at_exhale[:, lung]), edge_mm), MUSCLE_HU)

        hu = self._wall_hu.copy()
        inner_hu += cover(-self._cavity, edge_mm) * (hu[self._inner] - inner_hu)
        inner_hu[lung] += share[lung] * (lung_hu - inner_hu[lung])
        airways = anatomy.airways(at_exhale)
        paint(inner_hu, cover(airways + 1.5, edge_mm), 0)
        paint(inner_hu, cover(airways, edge_mm), -1000)
        hu[self._inner] = inner_hu
        random = np.random.default_rng([self.seed, round(phase * 1e6) % 2**32])
        hu += self.noise_hu * random.standard_normal(hu.shape, np.float32)
        return Volume(np.rint(np.maximum(hu, -1024)).astype(np.int16).reshape(self.grid.shape), self.grid)

    def lungs(self, phase: float) -> Volume:
        """1 in the right lung and 2 in the left, with vessels and tumour, without airways."""
        at_exhale = self._breath(phase).to_exhale(self._points)
        inside = (self.anatomy.lungs(at_exhale) > 0) & (self.anatomy.airways(at_exhale) < -1.5)
        return self._volume((inside * (1 + (at_exhale[0] > 0))).astype(np.uint8))

    def tumour(self, phase: float) -> Volume:
        at_exhale = self._breath(phase).to_exhale(self._points)
        return self._volume((self.anatomy.tumour(at_exhale) > 0).astype(np.uint8))

    def tumour_centre_mm(self, phase: float) -> Array:
        return self.move([self.anatomy.tumour_mm], EXHALE, phase)[0]

    def landmarks(self, phase: float) -> Array:
        """Branch points of the vessels, row by row the same in every phase."""
        forks = np.unique(self.vessels.starts_mm, axis=0)
        forks = np.random.default_rng(self.seed).permutation(forks[self.anatomy.lungs(forks.T) > 4])
        return self.move(forks[:_LANDMARKS], EXHALE, phase)

    def move(self, points_mm: ArrayLike, start: float, stop: float) -> Array:
        """Where points of the phase `start` lie in the phase `stop`."""
        points = np.array(points_mm, np.float32).T
        inside = self.anatomy.cavity(points) > 0
        points[:, inside] = self._breath(stop).from_exhale(self._breath(start).to_exhale(points[:, inside]))
        return points.T.astype(float)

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

    def _breath(self, phase: float) -> Breath:
        return Breath.at(self.anatomy, self.breath_mm, phase)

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
