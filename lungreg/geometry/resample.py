"""Volumes read on other grids, through fields, and at points."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lungreg.geometry import interpolation
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import mapped, vectors_at
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.separable import Taps, as_kernel_input, filtered
from lungreg.geometry.smoothing import TRUNCATE
from lungreg.geometry.volume import Volume
from lungreg.kernels.simd import padded
from lungreg.kernels.threads import parallel_range

Order = Literal["linear", "nearest"]

_SLAB_VOXELS = 40_000  # a slab's positions stay in the processor's cache
_BLUR = 0.4  # the standard deviation, in voxels, of the blur that an image on any grid is taken to have


def resample(
    volume: Volume,
    grid: Grid,
    field: Field | None = None,
    *,
    order: Order = "linear",
    outside: float | None = None,
    dtype: DTypeLike | None = None,
) -> Volume:
    """The volume read at `x + u(x)` for each point `x` of `grid`.

    Parameters
    ----------
    outside
        The value beyond the volume's voxels. None continues the edge.
    dtype
        By default float32, or with "nearest" the volume's own. Integers are rounded.
    """
    read = _reader(volume.voxels, order, outside)
    out = np.empty(grid.shape, dtype or _type_read(volume, order))
    matrix = volume.grid.mm_to_index @ grid.index_to_mm
    displace = _displacer(field, grid, volume.grid) if field else None
    depth, height, width = grid.shape
    planes = max(1, _SLAB_VOXELS // (height * width))

    def fill(start: int, stop: int) -> None:
        room = np.empty(3 * planes * height * padded(width), np.float32)
        for k in range(start, stop, planes):
            slab = out[k : min(k + planes, stop)]
            positions = room[: room.size // planes * len(slab)].reshape(3, len(slab), height, -1)
            interpolation.lattice_positions(k, matrix, positions)
            if displace:
                displace(k, positions)
            read(positions.ravel(), slab.reshape(-1, width))

    parallel_range(fill, depth)
    return Volume(out, grid)


def sample(volume: Volume, points_mm: ArrayLike, *, order: Order = "linear", outside: float | None = None) -> Array:
    """The volume's values at points `[..., 3]`. The options are those of `resample`."""
    index = volume.grid.to_index(points_mm)
    out = np.empty(index.shape[:-1], _type_read(volume, order))
    positions = np.zeros((3, padded(out.size)), np.float32)
    positions[:, : out.size] = index.reshape(-1, 3).T
    _reader(volume.voxels, order, outside)(positions.ravel(), out.reshape(1, out.size))
    return out


def regrid(volume: Volume, grid: Grid, *, cubic: bool = False) -> Volume:
    """The volume as float32 on another grid, smoothed where that is coarser, so that nothing aliases.

    The edge is continued. Between parallel grids, `cubic` keeps more detail but may overshoot.
    """
    matrix = volume.grid.mm_to_index @ grid.index_to_mm
    axes = np.abs(matrix[:3, :3]).argmax(axis=1)  # the new axis along which each old one runs
    steps = matrix[np.arange(3), axes]
    drift = (np.abs(matrix[:3, :3]) @ grid.size - np.abs(steps) * grid.size[axes]).max()
    if drift > 0.01 or len(set(axes)) < 3:
        spacing_mm = grid.spacing_mm[axes]
        finer_mm = np.minimum(np.maximum(volume.grid.spacing_mm, spacing_mm / 2), spacing_mm * 0.7)
        between = Grid.around(grid.corners_mm(), finer_mm, volume.grid.direction)
        return resample(_regrid_parallel(volume, between, np.arange(3), spacing_mm, cubic), grid)
    return _regrid_parallel(volume, grid, axes, grid.spacing_mm[axes], cubic)


def _regrid_parallel(volume: Volume, grid: Grid, axes: Array, resolution_mm: Array, cubic: bool) -> Volume:
    matrix = volume.grid.mm_to_index @ grid.index_to_mm
    ratios = resolution_mm / volume.grid.spacing_mm
    taps = [
        _resampling_taps(matrix[old, new] * np.arange(grid.size[new]) + matrix[old, 3], count, ratio, cubic)
        for old, (new, count, ratio) in enumerate(zip(axes, volume.grid.size, ratios, strict=True))
    ]
    voxels = filtered(volume.voxels, *taps[::-1])
    return Volume(np.ascontiguousarray(voxels.transpose(np.argsort(2 - axes[::-1]))), grid)


def _resampling_taps(positions: Array, count: int, ratio: float, cubic: bool) -> Taps:
    """Interpolation (linear or Catmull-Rom) after the Gaussian that brings the blur to that of the new voxels."""
    first, weights = Taps.linear(positions, count)
    if cubic:
        first, t = first - 1, weights[1]
        weights = np.array([t * (t * (2 - t) - 1), t * t * (3 * t - 5) + 2, t * (t * (4 - 3 * t) + 1), t * t * (t - 1)])
    sigma = _BLUR * np.sqrt(max(ratio**2 - 1, 1e-12))
    radius = int(TRUNCATE * sigma + 0.3)
    blurred = np.zeros((len(weights) + 2 * radius, len(first)))
    for offset in range(2 * radius + 1):
        blurred[offset : offset + len(weights)] += weights * np.exp(-0.5 * ((offset - radius) / sigma) ** 2)
    return Taps(first - radius, blurred / blurred.sum(axis=0))


def _type_read(volume: Volume, order: Order) -> np.dtype:
    return volume.voxels.dtype if order == "nearest" else np.dtype(np.float32)


def _reader(voxels: Array, order: Order, outside: float | None) -> Callable[[Array, Array], None]:
    """A function that fills `out[rows, columns]` with the values at positions."""
    if order == "nearest":
        flat = voxels.ravel()

        def read_nearest(positions: Array, out: Array) -> None:
            at = np.empty(out.shape, np.int32)
            interpolation.nearest(*voxels.shape, positions, outside is not None, at)
            out[:] = flat[at]
            if outside is not None:
                out[at < 0] = outside

        return read_nearest
    if voxels.shape[2] == 1 or (outside is not None and not np.isfinite(outside)):
        return _masked_reader(voxels, outside)
    source, fill = as_kernel_input(voxels), np.nan if outside is None else float(outside)

    def read_linear(positions: Array, out: Array) -> None:
        values = out if out.dtype == np.float32 else np.empty(out.shape, np.float32)
        interpolation.linear(source, positions, fill, values)
        if values is not out:
            out[:] = values if out.dtype.kind == "f" else np.rint(values, out=values)

    return read_linear


def _masked_reader(voxels: Array, outside: float | None) -> Callable[[Array, Array], None]:
    """For what the linear kernel cannot take: a single column, or NaN as the value outside."""
    read_inside = _reader(voxels.repeat(2, axis=2) if voxels.shape[2] == 1 else voxels, "linear", None)

    def read(positions: Array, out: Array) -> None:
        read_inside(positions, out)
        if outside is not None:
            at = np.empty(out.shape, np.int32)
            interpolation.nearest(*voxels.shape, positions, True, at)
            out[at < 0] = outside

    return read


def _displacer(field: Field, grid: Grid, source: Grid) -> Callable[[int, Array], None]:
    """A function that adds the field, in the source's voxels, to the positions of a slab of `grid`."""
    to_voxels = source.mm_to_index[:3, :3]
    to_field = field.grid.mm_to_index @ grid.index_to_mm
    scale, shift = to_field.diagonal()[:3].copy(), to_field[:3, 3].copy()
    if np.abs(to_field[:3, :3] - np.diag(scale)).max() < 1e-6 and min(field.grid.shape) > 1:
        offsets = mapped(field.vectors_mm, to_voxels, planar=True)
        room = field.grid.shape[1] * padded(grid.shape[2]) + field.grid.shape[2]
        return lambda k, positions: interpolation.add_parallel_field(
            k, offsets, scale, shift, np.empty(room, np.float32), positions
        )

    def displace(k: int, positions: Array) -> None:
        in_field = np.empty_like(positions)
        interpolation.lattice_positions(k, to_field, in_field)
        positions += mapped(vectors_at(field, np.moveaxis(in_field, 0, -1)), to_voxels, planar=True)

    return displace
