"""One level of the refinement: Gauss-Newton steps on locally normalised images."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.features.descriptors import normalised
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import mapped
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid, sample
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume
from lungreg.kernels.simd import LANES
from lungreg.kernels.threads import parallel_map
from lungreg.registration.refinement.normal_equations import cell_spans, normal_equations
from lungreg.registration.refinement.relaxation import Regulariser
from lungreg.registration.refinement.warping import warp_cells
from lungreg.registration.view import OUTLINE_MM, View

_WINDOW_VOXELS = 1.6  # of the local normalisation
_THIN_SLICE_MM, _BLUR_VOXELS = 2.0, 0.6
_MARGIN_MM = 5.0  # takes in the part's surface
_LOSS_SCALE = 2.0
_KNEE_STRAIN, _POLISH_KNEE_MM = 0.15, 0.3
_SLACK = 0.3  # of the stiffness outside the part
_DAMPING, _HOLD = 3e-4, 1e3
_SWEEPS = 8
_CLEAR, _REACH = 0.9, 0.5  # a control point needs this share of data, within this share of a cell
_BONE_HU = 60, 150  # once averaged over a cell


@dataclass(frozen=True)
class RefinementLevel:
    voxel_mm: float
    cell: int
    """Voxels from one control point to the next."""
    steps: int
    stiffness: float
    noise_hu: float
    """Detail well below this counts for little."""
    bone_stiffening: float = 0.0
    polish: float = 0.0
    """The weight of a last, edge-preserving smoothing, which takes out what the noise has put in."""

    @property
    def grid_mm(self) -> float:
        return self.cell * self.voxel_mm


def refine(views: tuple[View, View], field: Field, level: RefinementLevel, held: Array | None = None) -> Field:
    """Improve a field whose grid has the level's spacing. Control points that are `held` stay as they are."""
    nodes, voxel_mm, cell = field.grid, level.voxel_mm, level.cell
    voxels = Grid((np.array(nodes.shape) - 1) * cell + (2, 2, 2 + LANES), voxel_mm, nodes.origin_mm - voxel_mm / 2)
    # One lattice for both, so that a scan matches itself exactly.
    grids = voxels, voxels.continued(views[1].grid(level.grid_mm).corners_mm(0.5 / cell))
    coarsest_mm = np.maximum(views[0].voxel_mm, views[1].voxel_mm)
    fixed, moving = parallel_map(lambda job: _detail(*job, coarsest_mm, level.noise_hu), zip(views, grids, strict=True))

    x = mapped(field.vectors_mm, np.eye(3) / voxel_mm, planar=True)
    rest = np.indices(nodes.shape, np.float32)[::-1] * np.float32(cell)
    rest += moving.grid.to_index(nodes.origin_mm).astype(np.float32)[:, None, None, None]
    in_part = views[0].inside(nodes, _MARGIN_MM)
    has_data = in_part.copy()
    for view, index in zip(views, (rest, rest + x), strict=True):
        has_data &= _shown(view, moving.grid, index, level.grid_mm * _REACH)
    if held is not None:
        has_data &= ~held
    spans = cell_spans(has_data, cell)
    stiffness = np.where(in_part, np.float32(level.stiffness), np.float32(level.stiffness * _SLACK))
    if level.bone_stiffening:
        stiffness *= 1 + level.bone_stiffening * _bone_share(views[0], nodes)
    regulariser = Regulariser(stiffness, views[0].lobes_on(nodes) if views[0].lobes else None)
    warped, positions = fixed.voxels.copy(), np.empty_like(x)
    for _ in range(level.steps):
        warp_cells(moving.voxels, np.add(rest, x, out=positions), spans, cell, warped)
        terms = normal_equations(fixed.voxels, warped, has_data, spans, cell, _LOSS_SCALE)
        if held is not None:
            terms[:3] += held * np.float32(_HOLD)
        regulariser.relax(terms, x, _KNEE_STRAIN * cell, _DAMPING, _SWEEPS)
    if level.polish:
        regulariser.relax(None, x, _POLISH_KNEE_MM / voxel_mm, level.stiffness / level.polish, _SWEEPS)
    x *= np.float32(voxel_mm)
    return Field(np.moveaxis(x, 0, -1), nodes)


def _detail(view: View, grid: Grid, coarsest_mm: Array, noise_hu: float) -> Volume:
    """The normalised image. Along axes where the scan is coarser than the grid, it is made on the scan's own voxels."""
    is_coarser = view.voxel_mm > grid.spacing_mm
    spacing_mm = np.maximum(view.voxel_mm, grid.spacing_mm)
    lattice = Grid(grid.shape, spacing_mm, np.where(is_coarser, view.scan.grid.origin_mm, grid.origin_mm))
    image = view.image(lattice.continued(grid.corners_mm()))
    # Detail as fine as thick slices cannot be interpolated, and would draw the field to whole slices. The scan with
    # the thinner slices is also given the other's partial volume, so that the two look alike.
    coarsest_mm = np.maximum(coarsest_mm, grid.spacing_mm)
    thickness = np.clip(coarsest_mm - _THIN_SLICE_MM, 0, 1) * (coarsest_mm > grid.spacing_mm)
    variance_mm2 = thickness * (_BLUR_VOXELS * coarsest_mm) ** 2 + (coarsest_mm**2 - spacing_mm**2) / 12
    blur_voxels = np.sqrt(variance_mm2) / spacing_mm
    voxels = gaussian(image.voxels, blur_voxels[::-1]) if blur_voxels.any() else image.voxels
    detail = Volume(normalised(voxels, _WINDOW_VOXELS * (grid.spacing_mm / spacing_mm)[::-1], noise_hu), image.grid)
    return regrid(detail, grid, cubic=True) if is_coarser.any() else detail


def _bone_share(view: View, grid: Grid) -> Array:
    return ((view.image(grid).voxels - _BONE_HU[0]) / (_BONE_HU[1] - _BONE_HU[0])).clip(0, 1)


def _shown(view: View, grid: Grid, index: Array, reach_mm: float) -> Array:
    """Whether the scan has data at positions `index[3, ...]` on a grid, and no padding within about `reach_mm`."""
    matrix = (view.scan.grid.mm_to_index @ grid.index_to_mm).astype(np.float32)
    shown = np.ones(index.shape[1:], bool)
    for row, count in zip(matrix[:3], view.scan.grid.size.tolist(), strict=True):
        along = sum(row[axis] * index[axis] for axis in range(3) if abs(row[axis]) > 1e-6)
        shown &= np.abs(along + (row[3] - (count - 1) / 2)) <= count / 2
    if view.coverage:
        clear = Volume(gaussian(view.coverage.voxels, reach_mm / OUTLINE_MM), view.coverage.grid)
        shown &= sample(clear, grid.to_mm(np.moveaxis(index, 0, -1))) > _CLEAR
    return shown
