"""One generated patient at exhale, as shapes that can be read at any point.

Points are `[(l, p, s), ...]` in mm, with the lungs' apex at s = `APEX_MM`. A shape is given by its depth: roughly
the distance to its surface in mm, positive inside. The chest cavity is a tapered tube, notched by the spine.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lungreg.geometry.grid import Array

APEX_MM = 115.0
FAT_HU, MUSCLE_HU, BLOOD_HU, LIVER_HU, MARROW_HU, BONE_HU = -95.0, 45.0, 40.0, 60.0, 220.0, 650.0


def cover(depth_mm: Array, edge_mm: float) -> Array:
    """The share of a voxel that a shape fills."""
    return np.clip(depth_mm / edge_mm + 0.5, 0, 1)


def paint(hu: Array, share: Array, value: Array | float) -> None:
    hu += share * (value - hu)


def ellipsoid(points: Array, centre_mm: ArrayLike, radii_mm: ArrayLike) -> Array:
    centre, radii = np.asarray(centre_mm).tolist(), np.full(3, radii_mm).tolist()
    return (1 - np.sqrt(sum(((x - c) / r) ** 2 for x, c, r in zip(points, centre, radii, strict=True)))) * min(radii)


def tube(points: Array, start_mm: ArrayLike, stop_mm: ArrayLike, radius_mm: float) -> Array:
    start = np.asarray(start_mm, np.float32)[:, None]
    axis = np.asarray(stop_mm, np.float32)[:, None] - start
    offset = points - start
    along = np.clip((offset * axis).sum(axis=0) / (axis**2).sum(), 0, 1)
    return radius_mm - np.sqrt(((offset - along * axis) ** 2).sum(axis=0))


def _rounded_min(first: Array, second: Array, radius_mm: float) -> Array:
    """The intersection of two shapes, with its edges rounded."""
    overlap = np.maximum(radius_mm - np.abs(first - second), 0)
    return np.minimum(first, second) - overlap**2 / (4 * radius_mm)


@dataclass(frozen=True)
class Anatomy:
    half_width_mm: float
    half_depth_mm: float
    lung_height_mm: float
    """From the apex to the top of the right diaphragm."""
    heart_mm: float
    fat_mm: float
    rib_pitch_mm: float
    tumour_mm: tuple[float, float, float]
    defect_mm: tuple[float, float, float]
    """Where the poorly ventilated region lies."""
    tumour_radius_mm: float = 12.0

    @classmethod
    def drawn(cls, random: np.random.Generator) -> Anatomy:
        width, depth, height = random.uniform((118, 80, 150), (134, 92, 175)).tolist()
        heart, fat, pitch = random.uniform((46, 6, 22), (56, 12, 27)).tolist()
        left, back, up = random.uniform(-6, 6, 3).tolist()
        tumour = (-0.55 * width + left, 0.3 * depth + back, APEX_MM - 0.78 * height + up)
        defect = (0.56 * width + back, 0.35 * depth + up, APEX_MM - 0.7 * height + left)
        return cls(width, depth, height, heart, fat, pitch, tumour, defect)

    def _taper(self, s: Array) -> Array:
        return 1 - 0.45 * np.exp(-((np.maximum(APEX_MM + 20 - s, 0) / 85) ** 2))

    def to_cavity(self, points: Array) -> tuple[Array, Array]:
        """Coordinates across and through the chest, in which the cavity is the unit circle at every height."""
        taper = self._taper(points[2])
        return points[0] / (self.half_width_mm * taper), (points[1] / self.half_depth_mm - 0.6) / taper + 0.6

    def from_cavity(self, across: Array, through: Array, s: Array) -> Array:
        taper = self._taper(s)
        return np.stack([across * taper * self.half_width_mm, ((through - 0.6) * taper + 0.6) * self.half_depth_mm, s])

    @staticmethod
    def wall_radii(across: Array, through: Array) -> tuple[Array, Array]:
        """Radii about the cavity's axis and about the spine. Each is 1 on its part of the wall."""
        outer = np.sqrt(across**2 + through**2 - 0.35 * np.minimum((across * through) ** 2, 0.5))
        return outer, np.sqrt((across / 0.21) ** 2 + ((through - 0.9) / 0.5) ** 2)

    def cavity(self, points: Array) -> Array:
        """Everything that moves. It slides along the chest wall, which stays."""
        outer, spine = self.wall_radii(*self.to_cavity(points))
        return np.minimum((1 - outer) * 100, (spine - 1) * 30) * self._taper(points[2])

    def chest_wall_hu(self, points: Array, edge_mm: float) -> Array:
        """Air, fat, muscle, ribs, sternum and spine."""
        left, back, s = points
        across, through = self.to_cavity(points)
        outside = (self.wall_radii(across, through)[0] - 1) * 100 * self._taper(s)
        skin = (1 - np.hypot(left / (self.half_width_mm + 30), back / (self.half_depth_mm + 28))) * 120
        hu = np.full(s.shape, -1000, np.float32)
        paint(hu, cover(skin, edge_mm), FAT_HU)
        paint(hu, cover(np.minimum(skin - self.fat_mm, np.abs(outside - 26) - 3), edge_mm), MUSCLE_HU)
        pitch = self.rib_pitch_mm
        from_rib = (s - 28 * through) % pitch - pitch / 2
        rib = (1 - np.hypot((outside - 7) / 4.5, from_rib / 6.5)) * 5
        sternum = np.minimum(5 - np.abs(outside - 7), np.minimum(14 - np.abs(left), np.minimum(-through * 50, s + 50)))
        paint(hu, cover(np.maximum(np.minimum(rib, (through + 0.88) * 80), sternum), edge_mm), BONE_HU)
        behind = back - 0.66 * self.half_depth_mm
        vertebra = 13 + 4 * self._taper(s) ** 4 - np.hypot(left, behind)
        between_discs = np.abs(s % pitch - pitch / 2) - 2.5
        arch = np.maximum(3.5 - np.abs(np.hypot(left, behind - 25) - 10), 4 - np.hypot(left, (behind - 42) / 2.5))
        paint(hu, cover(np.minimum(np.maximum(vertebra, arch), between_discs), edge_mm), BONE_HU)
        paint(hu, cover(np.minimum(vertebra - 2.5, between_discs - 1), edge_mm), MARROW_HU)
        return hu

    def _above_diaphragm(self, points: Array) -> Array:
        left, back, s = points
        dome = ((np.abs(left) / self.half_width_mm - 0.42) / 0.6) ** 2 + (back / self.half_depth_mm + 0.2) ** 2
        return 0.8 * (s - (APEX_MM - self.lung_height_mm - 6 - 6 * np.tanh(left / 30) - 42 * dome))

    def _heart(self, points: Array) -> Array:
        centre = (18, -0.42 * self.half_depth_mm, APEX_MM - self.lung_height_mm + 12)
        return ellipsoid(points, centre, self.heart_mm * np.array([1.15, 0.9, 1.05]))

    def _aorta(self, points: Array) -> Array:
        back = 0.27 * self.half_depth_mm
        return tube(points, (17, back, APEX_MM - 55), (12, back - 4, -400), 11)

    def hilum_mm(self, side: int) -> Array:
        """Where the vessels enter the right (-1) or left (+1) lung."""
        return np.array([side * 30.0, 2.0, APEX_MM - 0.58 * self.lung_height_mm])

    def airways(self, points: Array) -> Array:
        carina = (0, 4, APEX_MM - 0.42 * self.lung_height_mm)
        bronchi = [tube(points, carina, self.hilum_mm(side) * (1.4, 4, 1), 5.5) for side in (-1, 1)]
        return np.maximum.reduce([tube(points, (0, 12, 300), carina, 8), *bronchi])

    def lungs(self, points: Array) -> Array:
        """Both lungs, with the tumour and the ends of the bronchi."""
        left, back, s = points
        below_apex = APEX_MM - s - ((np.abs(left) - 42) ** 2 + (back - 22) ** 2) / 55
        beside_middle = np.abs(left) - 8 - 14 * np.exp(-(((back - 5) / 45) ** 2))
        organs = np.maximum(self._heart(points), self._aorta(points))
        depth = _rounded_min(self.cavity(points), 0.6 * below_apex, 10)
        depth = _rounded_min(depth, _rounded_min(beside_middle, -organs - 3, 12), 8)
        return _rounded_min(depth, self._above_diaphragm(points), 6)

    def tumour(self, points: Array) -> Array:
        return ellipsoid(points, self.tumour_mm, self.tumour_radius_mm)

    def organs_hu(self, points: Array, edge_mm: float) -> Array:
        """What fills the cavity apart from the lungs and airways."""
        base = APEX_MM - self.lung_height_mm
        below = -self._above_diaphragm(points)
        hu = np.full(below.shape, FAT_HU / 2, np.float32)
        paint(hu, cover(np.maximum(self._heart(points), self._aorta(points)), edge_mm), BLOOD_HU)
        liver = ellipsoid(points, (-55, -5, base - 30), (105, 110, 75))
        spleen = ellipsoid(points, (85, 40, base - 55), (40, 45, 50))
        paint(hu, cover(np.minimum(np.maximum(np.maximum(liver, spleen), 4 - below), below + 3), edge_mm), LIVER_HU)
        paint(hu, cover(ellipsoid(points, (62, -22, base - 52), (18, 15, 11)), edge_mm), -950)  # stomach gas
        return hu
