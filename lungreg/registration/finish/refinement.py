"""Gauss-Newton refinement of a field on locally normalised images."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.features.descriptors import normalised
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import field_on
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume
from lungreg.kernels.simd import LANES
from lungreg.kernels.threads import parallel_map
from lungreg.registration.finish.normal_equations import CELL, normal_equations
from lungreg.registration.finish.relaxation import Membrane
from lungreg.registration.pair import View


@dataclass(frozen=True)
class Tuning:
    stiffness: float = 0.012
    knee: float = 0.15
    window_voxels: float = 1.6
    noise_hu: float = 30.0
    scale: float = 0.5
    damping: float = 0.001
    sweeps: int = 15
    trend_mm: float = 0.0
    margin_mm: float = 5.0
    steps: int = 5
    renormalise: bool = False
    outside: float = 1.0
    power: float = 0.0


def refine(views: tuple[View, View], field: Field, voxel_mm: float, tuning: Tuning) -> Field:
    """One level: a control point every `CELL` voxels of this size."""
    nodes = views[0].grid(CELL * voxel_mm)
    cells = np.subtract(nodes.shape, 1)
    voxels = Grid(cells * CELL + (2, 2, 2 + LANES), voxel_mm, nodes.origin_mm - voxel_mm / 2)

    def prepared(view: View, grid: Grid) -> Volume:
        return Volume(normalised(view.image(grid).voxels, tuning.window_voxels, tuning.noise_hu), grid)

    fixed, moving = parallel_map(lambda job: prepared(*job), [(views[0], voxels), (views[1], views[1].grid(voxel_mm))])
    if tuning.renormalise:
        moving = views[1].image(moving.grid)
    field = field_on(field, nodes)
    points_mm = nodes.points_mm()
    has_data = views[0].inside(nodes, tuning.margin_mm) & views[0].scan.grid.contains(points_mm)
    has_data &= views[1].scan.grid.contains(points_mm + field.vectors_mm)
    active = _touched_cells(has_data)
    k = tuning.stiffness * (voxel_mm / 1.8) ** tuning.power
    membrane = Membrane(nodes.shape, np.repeat(np.where(has_data, k, k * tuning.outside)[None], 3, 0).astype(np.float32))
    x = np.moveaxis(field.vectors_mm, -1, 0) / np.float32(voxel_mm)
    for _ in range(tuning.steps):
        warped = resample(moving, voxels, field).voxels
        if tuning.renormalise:
            warped = normalised(warped, tuning.window_voxels, tuning.noise_hu)
        terms = normal_equations(fixed.voxels, warped, active, tuning.scale)
        terms *= has_data
        trend = np.stack([gaussian(c, tuning.trend_mm / (CELL * voxel_mm)) for c in x]) if tuning.trend_mm else 0
        x = trend + membrane.relax(terms, x - trend, tuning.knee * CELL, tuning.damping, tuning.sweeps)
        field = Field(np.moveaxis(x, 0, -1) * np.float32(voxel_mm), nodes)
    return field


def _touched_cells(nodes: Array) -> Array:
    nodes = nodes[1:] | nodes[:-1]
    nodes = nodes[:, 1:] | nodes[:, :-1]
    return nodes[:, :, 1:] | nodes[:, :, :-1]
