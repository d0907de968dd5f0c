"""The pose that brings two scans' lungs together, wherever they lie and however they are turned or cut off."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import vectors_at
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid, sample
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume

_VOXEL_MM = 15.0
_CLASH = 0.4  # what lung on other tissue costs, where lung on lung gains 1; what a scan does not show is free
_NEAR_MM = 45.0

_FIT_VOXEL_MM = 10.0
_FIT_POINTS = 2500
_FIT_STEPS = 30
_SETTLED_MM = 0.3
_ARM_MM = 100.0  # turns angles and stretches into lengths
_OUTLIER_SHARE = 0.4  # the scale of the Cauchy loss, as a difference in the share of lung
_STRETCH_PRIOR = 0.02
_GOOD_OVERLAP = 0.9
_CLEAR_OVERLAP = 0.1  # by which one lung must fit better than both
_OTHER_START_DEGREES = 32.0
_CLEAR_GAIN = 0.03  # of the lungs, by which another start must beat the upright one
_LEAST_TURN_DEGREES = 8.0  # the searches follow less, and a scan that is not turned is read more sharply
_MOST_TURN_DEGREES = 60.0
_LEAST_STRETCH = 0.16  # summed logarithms; a tidal breath has less
_MOST_STRETCH = 0.7  # one logarithm


@dataclass(frozen=True, eq=False)
class Outline:
    """One scan's shapes, each from 0 to 1 on the same axis-parallel grid."""

    lungs: Volume
    body: Volume
    shown: Volume
    """Where the scan has data."""

    @cached_property
    def lung_grid(self) -> Grid:
        return self.lungs.grid.cropped(Volume(self.lungs.voxels > 0.3, self.lungs.grid).bounding_box(2 * _VOXEL_MM))

    @cached_property
    def soft_lungs(self) -> Volume:
        """The share of lung in what the scan shows around each point, so that a cut is no border."""
        grid = self.lung_grid.respaced(_FIT_VOXEL_MM)
        parts = Volume(self.lungs.voxels * self.shown.voxels, self.lungs.grid), self.shown
        lungs, shown = (gaussian(regrid(part, grid).voxels, 0.6) for part in parts)
        return Volume(lungs / np.maximum(shown, 0.05), grid)

    @cached_property
    def slopes(self) -> Field:
        """The gradient of `soft_lungs`, per mm."""
        slopes = [np.gradient(self.soft_lungs.voxels, _FIT_VOXEL_MM, axis=axis) for axis in (2, 1, 0)]
        return Field(np.stack(slopes, axis=-1), self.soft_lungs.grid)

    def shows(self, points_mm: Array) -> Array:
        return sample(self.shown, points_mm, outside=0) > 0.5


@dataclass(frozen=True, eq=False)
class Pose:
    """The map `x -> target + rotation @ (stretch * (x - centre))` from the first scan's lungs to the second's."""

    centre_mm: Array
    target_mm: Array
    rotation: Array
    stretch: Array

    @property
    def degrees(self) -> float:
        return float(np.degrees(np.arccos(np.clip((self.rotation.trace() - 1) / 2, -1, 1))))

    @property
    def matrix(self) -> Array:
        matrix = np.eye(4)
        matrix[:3, :3] = self.rotation * self.stretch
        matrix[:3, 3] = self.target_mm - matrix[:3, :3] @ self.centre_mm
        return matrix

    def move(self, points_mm: Array) -> Array:
        return self.target_mm + (points_mm - self.centre_mm) @ (self.rotation * self.stretch).T


@dataclass(frozen=True, eq=False)
class Alignment:
    placement: Array
    """The rigid 4×4 map from the first scan to the second."""
    breath: Array | None = None
    """For a deep breath, the 4×4 stretch along the first scan's axes that comes before the placement."""

    @property
    def is_turned(self) -> bool:
        return not np.array_equal(self.placement[:3, :3], np.eye(3))


def align(first: Outline, second: Outline, sides: Iterable[Outline] = ()) -> Alignment:
    """Fit a pose to the lungs, and keep as much of it as the searches need.

    `sides` are the first scan's single lungs, which are tried if both together fit the second scan badly.
    """
    overlap, pose = _best_pose(first, second)
    if overlap < _GOOD_OVERLAP:
        fits = [(overlap + _CLEAR_OVERLAP, pose, first), *((*_best_pose(side, second), side) for side in sides)]
        _, pose, first = max(fits, key=lambda fit: fit[0])
    is_turned = pose.degrees >= _LEAST_TURN_DEGREES
    placement = replace(pose, stretch=np.ones(3)).matrix if is_turned else shifted(first, second).placement
    if np.abs(np.log(pose.stretch)).sum() < _LEAST_STRETCH:
        return Alignment(placement)
    return Alignment(placement, np.linalg.inv(placement) @ replace(pose, rotation=placement[:3, :3]).matrix)


def shifted(first: Outline, second: Outline) -> Alignment:
    """The alignment by a translation alone."""
    placement = np.eye(4)
    placement[:3, 3] = _shift_mm(first, second, None)
    return Alignment(placement)


def _best_pose(first: Outline, second: Outline) -> tuple[float, Pose]:
    """The fit from the upright start or, if that leaves the lungs apart, from starts that are turned every way.

    It comes with its overlap, which is a Dice coefficient.
    """
    points_mm = first.soft_lungs.grid.points_mm(first.soft_lungs.voxels > 0.02)
    points_mm = points_mm[np.random.default_rng(0).permutation(len(points_mm))[:_FIT_POINTS]]
    if (shown := first.shows(points_mm)).any():
        points_mm = points_mm[shown]
    shares = sample(first.soft_lungs, points_mm)
    centre_mm = np.average(points_mm, axis=0, weights=shares)

    def fitted_from(rotation: Array | None) -> tuple[float, float, Pose]:
        turn = np.eye(3) if rotation is None else rotation
        start = Pose(centre_mm, turn @ (centre_mm + _shift_mm(first, second, rotation)), turn, np.ones(3))
        pose = _fitted(start, points_mm, shares, second)
        if pose.degrees > _MOST_TURN_DEGREES or np.abs(np.log(pose.stretch)).max() > _MOST_STRETCH:
            pose = start
        moved_mm = pose.move(points_mm)
        here, there = (part[second.shows(moved_mm)] for part in (shares, sample(second.soft_lungs, moved_mm)))
        common, apart = float(np.minimum(here, there).sum()), float(np.abs(here - there).sum())
        return (common - apart) / float(shares.sum()), common / (common + apart / 2 + 1e-6), pose

    upright = fitted_from(None)
    if upright[1] >= _GOOD_OVERLAP:
        return upright[1:]
    axes = np.array([axis for axis in itertools.product((-1, 0, 1), repeat=3) if np.count_nonzero(axis) in (1, 3)])
    turns = np.radians(_OTHER_START_DEGREES) * axes / np.linalg.norm(axes, axis=1, keepdims=True)
    best = max((fitted_from(_rotation(turn)) for turn in turns), key=lambda fit: fit[0])
    return best[1:] if best[0] > upright[0] + _CLEAR_GAIN else upright[1:]


def _shift_mm(first: Outline, second: Outline, rotation: Array | None) -> Array:
    """From the first scan to the second, once that has been turned back by `rotation`.

    All translations are tried, by correlation.
    """
    (lungs_a, tissue_a, grid_a), (lungs_b, tissue_b, grid_b) = _coarse(first, None), _coarse(second, rotation)
    shape = tuple(-(-(np.add(grid_a.shape, grid_b.shape) - 1) // 8) * 8)
    la, ta, lb, tb = (np.fft.rfftn(part, shape, (0, 1, 2)) for part in (lungs_a, tissue_a, lungs_b, tissue_b))
    scores = np.fft.irfftn(la.conj() * (lb - _CLASH * tb) - _CLASH * ta.conj() * lb, shape, (0, 1, 2))
    scores = np.roll(scores, np.subtract(grid_a.shape, 1), (0, 1, 2))
    # The middle of the summit, which is flat where small lungs fit into large ones.
    summit = np.maximum(scores - (scores.max() - 0.15 * abs(scores.max()) - 1e-9), 0)
    peak = np.unravel_index(scores.argmax(), shape)
    steps = np.argwhere(summit)
    steps = steps[np.abs(steps - peak).max(axis=1) * _VOXEL_MM <= _NEAR_MM]
    best = np.average(steps, axis=0, weights=summit[tuple(steps.T)]) - np.subtract(grid_a.shape, 1)
    return grid_b.origin_mm - grid_a.origin_mm + best[::-1] * _VOXEL_MM


def _coarse(outline: Outline, rotation: Array | None) -> tuple[Array, Array, Grid]:
    grid = Grid.around(outline.lung_grid.corners_mm(), _VOXEL_MM, rotation)
    lungs, body = (regrid(part, grid).voxels for part in (outline.lungs, outline.body))
    if rotation is None:
        return lungs, body - lungs, grid
    shown = outline.shows(grid.points_mm())
    return lungs * shown, (body - lungs) * shown, Grid(grid.shape, _VOXEL_MM, rotation.T @ grid.origin_mm)


def _fitted(pose: Pose, points_mm: Array, shares: Array, second: Outline) -> Pose:
    """Gauss-Newton steps on the difference in the share of lung, at the points that the second scan shows."""
    for _ in range(_FIT_STEPS):
        moved_mm = pose.move(points_mm)
        residuals = sample(second.soft_lungs, moved_mm) - shares
        slopes = vectors_at(second.slopes, second.slopes.grid.to_index(moved_mm)) @ pose.rotation
        arms = (points_mm - pose.centre_mm) * pose.stretch / _ARM_MM
        rows = np.column_stack([slopes, np.cross(arms, slopes), arms * slopes])
        weighted = rows.T * (second.shows(moved_mm) / (1 + (residuals / _OUTLIER_SHARE) ** 2))
        system, pull = weighted @ rows, weighted @ residuals
        typical = system[:3, :3].trace() / 3 + 1e-9
        system += typical * np.diag([1e-3] * 6 + [_STRETCH_PRIOR] * 3)
        pull[6:] += typical * _STRETCH_PRIOR * _ARM_MM * np.log(pose.stretch)
        step_mm = -np.linalg.solve(system, pull)
        step_mm *= min(1.5, 2 * _FIT_VOXEL_MM / (np.abs(step_mm).max() + 1e-9))
        shift_mm, turn, growth = step_mm[:3], step_mm[3:6] / _ARM_MM, np.exp(step_mm[6:] / _ARM_MM)
        target_mm = pose.target_mm + pose.rotation @ shift_mm
        pose = Pose(pose.centre_mm, target_mm, pose.rotation @ _rotation(turn), pose.stretch * growth)
        if np.abs(step_mm).max() < _SETTLED_MM:
            break
    return pose


def _rotation(turn: Array) -> Array:
    """Rodrigues' formula, for an axis whose length is the angle in radians."""
    angle, cross = np.linalg.norm(turn), np.cross(np.eye(3), turn)
    return np.eye(3) + np.sinc(angle / np.pi) * cross + np.sinc(angle / (2 * np.pi)) ** 2 / 2 * cross @ cross
