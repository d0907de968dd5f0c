"""The depth of breath in each slice of a 4DCT's two phases.

If the inhale slice at height `z'` was taken at depth `a(z')` and the exhale slice at `z` at depth `b(z)`, a perfect
registration finds `a - b` times the motion `u` of an even breath. The densities then show `a - b` times the volume
change. So does the Jacobian, but wherever the depth changes it also gains `u (J a' - b')`: lung that was scanned twice,
or not at all. The Jacobian's excess over the densities therefore measures the slopes of `a` and `b`, and they are
fitted to it by generalised least squares, in columns of lung from head to foot.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lungreg.analysis.ventilation.pair import LEAST_TISSUE
from lungreg.analysis.ventilation.samples import SHALLOWEST, Samples
from lungreg.analysis.ventilation.shading import Shading
from lungreg.analysis.ventilation.slices import Slices
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume

_COLUMN_MM = 22.0
_KNOT_MM = 4.0
_LEAST_WEIGHT = 0.1
_SHORTEST_COLUMN_MM = 20.0
_FEWEST_COLUMNS = 8
_EVEN_MOTION_MM = 15.0  # `u` is the motion over the depth, each averaged over about a slab
_SPREADS = 0.15, 0.1  # of the depths at inhale and at exhale, before anything is measured
_UNEVENNESS = 0.02, 2.0  # the least and the most by which the scans can scale those
_SLAB_MM = 10.0  # the distance over which depths are alike
_DRIFT_MM = 30.0  # the distance over which the densities' errors are alike
_INDEPENDENT = 0.3  # neighbouring columns share their errors, so each counts as less than one witness
_LEAST_NOISE = 0.004
_ROUNDS = 3
_TABLE_STEPS = 8  # between two knots


@dataclass(frozen=True, eq=False)
class Depths:
    """`a - 1` and `b` as tables over the height in their scans. The mean of `a - b` over the lungs is 1."""

    slices: Slices
    starts_mm: tuple[float, float]
    """The first height of the exhale and of the inhale table."""
    step_mm: float
    exhale: Array
    inhale: Array
    spread: float
    """The standard deviation of the inhale depths that best explains the scans. It is nearly 0 for an even breath."""
    breath: float = 1.0
    """The depth of the breath that is mapped."""

    def on(self, grid: Grid) -> Array:
        """`a - b` at each point."""
        return self._depth(*self._rows(self.slices.heights_mm(grid)))

    def evened(self, lung: Samples) -> Samples:
        """The lung without the Jacobian's excess, and with the depth by which its volume changes are to be divided."""
        heights_mm = self.slices.heights_mm(lung.grid)
        exhale, inhale = self._rows(heights_mm)
        depth = self._depth(exhale, inhale)
        sigma = _EVEN_MOTION_MM * lung.size / lung.grid.spacing_mm[::-1]
        sigma *= np.where(np.abs(self.slices.exhale_normal @ lung.grid.direction)[::-1] > 0.7, 1, 0.5)
        travel, mean_depth = (
            gaussian(values * lung.moving, sigma)
            for values in (self.slices.travel_mm(*heights_mm), np.maximum(depth, SHALLOWEST / 2))
        )
        slopes = [np.gradient(table, self.step_mm).astype(np.float32) for table in (self.exhale, self.inhale)]
        excess = travel / (mean_depth + np.float32(1e-9)) * (lung.jacobian * slopes[1][inhale] - slopes[0][exhale])
        return replace(lung, jacobian=lung.jacobian - excess, depth=depth / np.float32(self.breath))

    def _rows(self, heights_mm: tuple[Array, Array]) -> list[Array]:
        return [
            ((heights - np.float32(start)) / np.float32(self.step_mm) + 0.5).clip(0, len(table) - 1).astype(np.intp)
            for heights, start, table in zip(heights_mm, self.starts_mm, (self.exhale, self.inhale), strict=True)
        ]

    def _depth(self, exhale_rows: Array, inhale_rows: Array) -> Array:
        return 1 + self.inhale[inhale_rows] - self.exhale[exhale_rows]


@dataclass(frozen=True, eq=False)
class Columns:
    """Both lungs as `[column, cell]`, each column a stack of flat cells from foot to head."""

    slices: Slices
    size: float
    cell_mm: float
    weight: Array
    jacobian: Array
    exhale: Array
    inhale: Array
    exhale_mm: Array
    """The height of each cell in the exhale scan."""
    inhale_mm: Array
    points_mm: Array

    @classmethod
    def of(cls, lungs: Sequence[Samples], slices: Slices) -> Columns | None:
        """None if there is too little lung to measure anything by."""
        size, axes = lungs[0].size, slices.axes
        cell_mm = max(_KNOT_MM * size, float(np.abs(slices.exhale_normal @ lungs[0].grid.index_to_mm[:3, :3]).max()))
        spacing_mm = _COLUMN_MM * size, _COLUMN_MM * size, cell_mm
        grids = [Grid.around(lung.grid.corners_mm(), spacing_mm, axes) for lung in lungs]
        cells = max(grid.shape[0] for grid in grids)
        parts = []
        for lung, own in zip(lungs, grids, strict=True):
            grid = Grid((cells, *own.shape[1:]), own.spacing_mm, own.origin_mm, axes)
            flat, points_mm = lung.on(grid), grid.points_mm()
            exhale_mm, inhale_mm = slices.heights_mm(lung.grid)
            rise_mm = regrid(Volume((inhale_mm - exhale_mm) * lung.moving, lung.grid), grid).voxels
            exhale_mm = points_mm @ slices.exhale_normal
            inhale_mm = exhale_mm + rise_mm / np.maximum(flat.moving, 1e-6)
            in_box = np.abs(lung.grid.to_index(points_mm) - (lung.grid.size - 1) / 2) < lung.grid.size / 2 + 1
            weight = flat.readable * (flat.readable > _LEAST_WEIGHT) * in_box.all(axis=-1)
            used = np.count_nonzero(weight, axis=0) * cell_mm > _SHORTEST_COLUMN_MM * size
            arrays = weight, flat.jacobian, flat.exhale, flat.inhale, exhale_mm, inhale_mm, points_mm
            parts.append([array[:, used].swapaxes(0, 1).astype(float) for array in arrays])
        joined = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
        return cls(slices, size, cell_mm, *joined) if len(joined[0]) >= _FEWEST_COLUMNS else None

    @cached_property
    def apart_mm(self) -> Array:
        """The distances between the cells of a column, as they would be in an adult."""
        heights_mm = np.arange(self.weight.shape[1]) * self.cell_mm / self.size
        return np.abs(np.subtract.outer(heights_mm, heights_mm))

    def along(self, values: Array) -> Array:
        """Smoothed along each column, over about a slab."""
        near = np.exp(-0.5 * (self.apart_mm / _EVEN_MOTION_MM) ** 2)
        return (values * self.weight) @ near / (self.weight @ near + 1e-9)

    def shading(self, jacobian: Array) -> Shading | None:
        """The shading that the densities show beside this Jacobian."""
        used = self.weight > 0
        excess = self.inhale[used] - self.exhale[used] / np.maximum(jacobian[used], 0.3)
        return Shading.fitted(self.points_mm[used], excess, self.inhale[used], self.weight[used])

    def by_density(self, jacobian: Array, shading: Shading | None) -> Array:
        """The volume ratio that the densities show, if the lungs' mass is kept."""
        inhale = np.maximum(self.inhale - (shading.at(self.points_mm) if shading else 0), LEAST_TISSUE)
        mass = np.maximum(self.exhale, LEAST_TISSUE)
        return mass / inhale * (jacobian * inhale * self.weight).sum() / (mass * self.weight).sum()


def fitted_depths(columns: Columns) -> tuple[Depths, Shading | None]:
    """The depths, and the shading that must be taken out of the densities before they can be a witness."""
    weight, step_mm = columns.weight, columns.cell_mm
    heights_mm = columns.exhale_mm, columns.inhale_mm
    starts_mm = [float(heights[weight > 0].min()) - 2 * step_mm for heights in heights_mm]
    count = max(int(np.ptp(heights[weight > 0]) / step_mm) for heights in heights_mm) + 6
    (b, b_slope), (a, a_slope) = (
        _splines((heights - start) / step_mm, count) for heights, start in zip(heights_mm, starts_mm, strict=True)
    )
    # Each `..._of` is the matrix that gives a quantity from the knots of `a - 1` and of `b`.
    depth_of = np.concatenate([a, -b], axis=-1)
    mean_depth_of = np.tensordot(weight.astype(np.float32), depth_of, 2) / weight.sum()
    slope_of = np.concatenate([a_slope * columns.jacobian[..., None].astype(np.float32), -b_slope], axis=-1)
    # The Jacobian's noise is in that matrix and in the misfit alike, and least squares would shrink it by a false
    # trend in the depths. With the mean Jacobian in its place, the matrix serves as an instrumental variable.
    steady_slope_of = np.concatenate([a_slope * np.float32(np.average(columns.jacobian, weights=weight)), -b_slope], -1)
    travel_mm = columns.along(columns.slices.travel_mm(*heights_mm))

    knots, unevenness, jacobian = np.zeros(2 * count), 1.0, columns.jacobian
    for _ in range(_ROUNDS):
        by_density = columns.by_density(jacobian, columns.shading(jacobian))
        even_motion = travel_mm / np.maximum(columns.along(1 + depth_of @ knots.astype(np.float32)), SHALLOWEST)
        per_knot = (even_motion / step_mm).astype(np.float32)[..., None]
        excess_of = slope_of * per_knot
        weighted = (_precision(columns, jacobian - by_density) @ (steady_slope_of * per_knot)).reshape(-1, 2 * count)
        normal = (weighted.T @ excess_of.reshape(weighted.shape)).astype(float)
        right = ((columns.jacobian - by_density) * (weight > 0)).ravel() @ weighted
        for _ in range(_ROUNDS + 1):  # MacKay's update of a prior's width: an even breath ends with no depths at all
            prior = _prior(knots / unevenness, step_mm / columns.size) / unevenness**2
            covariance = np.linalg.inv(normal + prior + 1e5 * np.outer(mean_depth_of, mean_depth_of))
            knots = covariance @ right
            measured = max((covariance * normal.T).sum(), 1e-9)
            unevenness = float(np.clip(unevenness * np.sqrt(knots @ prior @ knots / measured), *_UNEVENNESS))
        jacobian = columns.jacobian - excess_of @ knots.astype(np.float32)

    table = _splines(np.arange(1, count - 2, 1 / _TABLE_STEPS), count)[0]
    inhale, exhale = (table @ part.astype(np.float32) for part in np.split(knots, 2))
    first_mm = starts_mm[0] + step_mm, starts_mm[1] + step_mm
    depths = Depths(columns.slices, first_mm, step_mm / _TABLE_STEPS, exhale, inhale, unevenness * _SPREADS[0])
    return depths, columns.shading(jacobian)


def _precision(columns: Columns, misfit: Array) -> Array:
    """`[column, cell, cell]`: the inverse covariance of the errors, which are noise and a slow drift along a column."""
    weight, used = columns.weight, columns.weight > 0
    slow = columns.along(misfit)
    fast = (misfit - slow) * np.sqrt(weight)
    noise = max(_spread(fast[used]), _LEAST_NOISE)
    across = slow - (slow * weight).sum(axis=0) / (weight.sum(axis=0) + 1e-9)  # which no slab can cause
    variance = (1 + (fast / noise) ** 2 / 6) / (weight + 1e-6)  # outliers count less
    apart = np.sqrt(3) * columns.apart_mm / _DRIFT_MM
    drift = max(1, (_spread(across[used]) / noise) ** 2) * (1 + apart) * np.exp(-apart)  # Matérn's covariance
    covariance = drift + variance[..., None] * np.eye(len(drift))
    return (np.linalg.inv(covariance) * (_INDEPENDENT / noise**2)).astype(np.float32)


def _spread(values: Array) -> float:
    """The standard deviation about zero, unmoved by outliers."""
    return 1.48 * float(np.median(np.abs(values)))


def _splines(positions: Array, count: int) -> tuple[Array, Array]:
    """`[..., knot]`: the quadratic B-splines on `count` knots at positions counted in knots, and their slopes."""
    nearest = np.rint(positions).clip(1, count - 2)
    t = (positions - nearest).clip(-0.5, 0.5)[..., None]
    knots = nearest.astype(np.intp)[..., None] + (-1, 0, 1)
    values, slopes = np.zeros((2, *positions.shape, count), np.float32)
    np.put_along_axis(values, knots, np.concatenate([(0.5 - t) ** 2 / 2, 0.75 - t**2, (0.5 + t) ** 2 / 2], -1), -1)
    np.put_along_axis(slopes, knots, np.concatenate([t - 0.5, -2 * t, t + 0.5], -1), -1)
    return values, slopes


def _prior(knots: Array, step_mm: float) -> Array:
    """The precision of depths that wander about their mean, and change in few large steps rather than many small."""
    count = len(knots) // 2
    steps_of, prior = np.diff(np.eye(count), axis=0), np.zeros((2 * count, 2 * count))
    for part, spread in zip((slice(count), slice(count, None)), _SPREADS, strict=True):
        step = spread * np.sqrt(2 * step_mm / _SLAB_MM)
        stiffness = 1 / np.sqrt(0.05 + (steps_of @ knots[part] / step) ** 2) if knots.any() else np.ones(count - 1)
        prior[part, part] = np.eye(count) * step_mm / (2 * _SLAB_MM * spread**2)
        prior[part, part] += steps_of.T @ (steps_of * stiffness[:, None]) / step**2
    return prior
