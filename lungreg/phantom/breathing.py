"""The phantom's motion: the cavity's contents slide down the chest wall and swing forward."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.phantom.anatomy import APEX_MM, Anatomy

_DEFECT_RADIUS_MM = 32.0
_DEFECT_LOSS = 0.95
_TOLERANCE_MM = 2e-3


def _ramp(x: Array, bend: float) -> Array:
    """`max(x, 0)` with a parabolic bend between -bend and +bend."""
    return np.maximum(x, 0) + np.maximum(bend - np.abs(x), 0) ** 2 / (4 * bend)


@dataclass(frozen=True)
class Breath:
    """One moment of the cycle. Its maps take the cavity onto itself, and are smooth a little beyond it."""

    anatomy: Anatomy
    descent_mm: float
    swing_mm: float

    @classmethod
    def at(cls, anatomy: Anatomy, breath_mm: float, phase: float, hysteresis: float = 1.0) -> Breath:
        """The swing runs ahead of the descent, so that the way in differs from the way out."""
        depth = (1 - math.cos(2 * math.pi * phase)) / 2
        swing = 0.15 * depth + 0.18 * hysteresis * math.sin(2 * math.pi * phase)
        return cls(anatomy, breath_mm * depth, breath_mm * swing)

    def to_exhale(self, points: Array) -> Array:
        anatomy = self.anatomy
        left, back, s = points
        across, through = anatomy.to_cavity(points)
        reach = anatomy.lung_height_mm + 40 + self.descent_mm
        depth = APEX_MM - 10 - s
        stretched = _ramp(depth, 15) - _ramp(depth - reach, 25)

        # The defect takes its share out of the stretch of every column that passes through it.
        defect_left, defect_back, defect_s = anatomy.defect_mm
        column = np.exp(-((((left - defect_left) ** 2 + (back - defect_back) ** 2) / _DEFECT_RADIUS_MM**2) ** 1.5) / 2)
        passed = 1 + np.tanh((defect_s - 0.5 * self.descent_mm - s) / _DEFECT_RADIUS_MM)
        stretched -= _DEFECT_LOSS * _DEFECT_RADIUS_MM * column * passed

        share = stretched / reach
        outer, spine = anatomy.wall_radii(across, through)
        free = np.maximum(1 - outer**2, -0.3) * (1 - 1 / np.maximum(spine, 0.7))
        through = through + 1.5 * self.swing_mm / anatomy.half_depth_mm * free * share
        return anatomy.from_cavity(across, through, s + self.descent_mm * share * (1 + 0.25 * np.tanh(through)))

    def from_exhale(self, points: Array) -> Array:
        """The inverse of `to_exhale`, which contracts, by fixed-point iteration."""
        moved = points.copy()
        unsettled = np.arange(points.shape[1])
        for _ in range(100):
            miss = points[:, unsettled] - self.to_exhale(moved[:, unsettled])
            moved[:, unsettled] += miss
            unsettled = unsettled[np.abs(miss).max(axis=0) > _TOLERANCE_MM]
            if not unsettled.size:
                break
        return moved

    def expansion(self, points: Array) -> Array:
        """The volume of the tissue at these points, relative to its volume at exhale."""
        step_mm = 0.25
        here = self.to_exhale(points - step_mm / 4)
        a, b, c = (self.to_exhale(points - step_mm / 4 + step) - here for step in _steps(step_mm))
        return step_mm**3 / (a * np.cross(b, c, axis=0)).sum(axis=0)


def _steps(length_mm: float) -> Array:
    return length_mm * np.eye(3, dtype=np.float32)[:, :, None]
