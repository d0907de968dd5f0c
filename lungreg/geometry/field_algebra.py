"""What can be done with displacement fields: move points, compose, invert and differentiate."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.separable import Taps, filtered
from lungreg.geometry.volume import Volume
from lungreg.kernels.compiler import inner, kernel
from lungreg.kernels.threads import parallel_range

Triple = tuple[float, float, float]

_INVERSE_TOLERANCE_MM = 1e-3
_INVERSE_STEPS = 60
_LEAST_POINTS = 10_000  # for a thread
_FIT_GAIN, _FIT_INERTIA = 1.7, 0.3


def vectors_at(field: Field, index: Array) -> Array:
    """The displacements at fractional indices `[..., (i, j, k)]` of the field's grid."""
    out = np.array(index, np.float32, order="C")
    parallel_range(_read_in_place, out.size // 3, field.vectors_mm, out.reshape(-1, 3), least=_LEAST_POINTS)
    return out


def mapped(vectors: Array, matrix: Array, offset: ArrayLike = 0.0, *, planar: bool = False) -> Array:
    """`matrix @ v + offset` for float32 vectors `[..., 3]`. With `planar` the components come first."""
    out = np.empty((3, *vectors.shape[:-1]) if planar else vectors.shape, np.float32)
    affine = np.column_stack([matrix, np.full(3, offset)]).astype(np.float32)
    count = vectors.size // 3
    steps = (1, count) if planar else (3, 1)
    parallel_range(_map, count, vectors.reshape(-1, 3), affine, *steps, out.ravel(), least=_LEAST_POINTS)
    return out


def move_points(field: Field, points_mm: ArrayLike) -> Array:
    """Where the field takes points `[..., 3]`."""
    return np.asarray(points_mm, float) + vectors_at(field, field.grid.to_index(points_mm))


def field_on(field: Field, grid: Grid) -> Field:
    """The field read at the points of another grid."""
    if grid.matches(field.grid):
        return Field(field.vectors_mm, grid)
    matrix = field.grid.mm_to_index @ grid.index_to_mm
    if np.abs(matrix[:3, :3] - np.diag(matrix.diagonal()[:3])).max() > 1e-9:
        return compose(Field.identity(grid), field)
    # Between parallel grids, filter each row as one run of numbers, in which a component recurs at every third.
    along_i, along_j, along_k = (
        Taps.linear(matrix[axis, axis] * np.arange(grid.size[axis]) + matrix[axis, 3], field.grid.size[axis])
        for axis in range(3)
    )
    weights = np.zeros((4, 3 * grid.shape[2]))
    weights[::3] = along_i.weights.repeat(3, axis=1)
    along_row = Taps((3 * along_i.first[:, None] + np.arange(3)).ravel(), weights)
    rows = field.vectors_mm.reshape(*field.grid.shape[:2], -1)
    return Field(filtered(rows, along_k, along_j, along_row).reshape(*grid.shape, 3), grid)


def compose(first: Field, then: Field) -> Field:
    """The map `x -> then(first(x))`, on the grid of `first`."""
    out = first.vectors_mm.copy()
    to_then = then.grid.mm_to_index
    parallel_range(_compose, len(out), then.vectors_mm, to_then @ first.grid.index_to_mm, to_then, out)
    return Field(out, first.grid)


def invert(field: Field, grid: Grid, start: Field | None = None, *, after: Field | None = None) -> Field:
    """The inverse map at the points of `grid`, by Newton's method from `start` or from no displacement.

    With `after`, the map `x -> inverse(after(x))`, without the error of a grid between the two.
    """
    still = Field.identity(grid)
    out = field_on(start or still, grid).vectors_mm.copy()
    targets, to_field = field_on(after or still, grid).vectors_mm, field.grid.mm_to_index
    parallel_range(_invert, len(out), field.vectors_mm, to_field @ grid.index_to_mm, to_field, targets, out)
    return Field(out, grid)


def fitted(field: Field, points_mm: Array, vectors_mm: Array, rounds: int = 2) -> Field:
    """The field, changed around some points (rows) so that it comes closer to these vectors there.

    A field that is exact at its grid points misses in between; this shares the error out, as least squares would.
    """
    out, index = Field(field.vectors_mm.copy(), field.grid), field.grid.to_index(points_mm).astype(np.float32)
    sums = np.zeros((*field.grid.shape, 4), np.float32)
    for _ in range(rounds):
        misses_mm = np.subtract(vectors_mm, vectors_at(out, index), dtype=np.float32)
        parallel_range(_spread_misses, len(sums), index, misses_mm, sums, out.vectors_mm)
    return out


def jacobian(field: Field) -> Volume:
    """The factor by which volume changes at each grid point, from central differences (one-sided at the edge)."""
    out = np.empty(field.grid.shape, np.float32)
    parallel_range(_jacobian, len(out), field.vectors_mm, field.grid.index_to_mm, out)
    return Volume(out, field.grid)


def round_trip_mm(forward: Field, backward: Field) -> Volume:
    """How far from itself each point of the forward grid lands, there and back."""
    miss_mm = compose(forward, backward).vectors_mm
    return Volume(np.sqrt(np.einsum("...c,...c->...", miss_mm, miss_mm)), forward.grid)


@inner
def _cell(position: float, count: int) -> tuple[int, int, float]:
    position = min(position, count - 1.0) if position > 0 else 0.0
    first = min(int(position), max(count - 2, 0))
    return first, min(first + 1, count - 1), position - first


@inner
def _blend(a: Triple, b: Triple, share: float) -> Triple:
    return a[0] + (b[0] - a[0]) * share, a[1] + (b[1] - a[1]) * share, a[2] + (b[2] - a[2]) * share


@inner
def _plus(a: Triple, b: Triple, factor: float) -> Triple:
    return a[0] + b[0] * factor, a[1] + b[1] * factor, a[2] + b[2] * factor


@inner
def _vector(vectors: Array, k: int, j: int, i: int) -> Triple:
    z, y, x = np.uintp(k), np.uintp(j), np.uintp(i)  # unsigned, so that numba need not wrap negative indices
    return np.float64(vectors[z, y, x, 0]), np.float64(vectors[z, y, x, 1]), np.float64(vectors[z, y, x, 2])


@inner
def _read(vectors: Array, index: Triple) -> tuple[Triple, Triple, Triple, Triple]:
    """The vector at an index, and its slopes along i, j and k."""
    i0, i1, u = _cell(index[0], vectors.shape[2])
    j0, j1, v = _cell(index[1], vectors.shape[1])
    k0, k1, w = _cell(index[2], vectors.shape[0])
    a, b = _vector(vectors, k0, j0, i0), _vector(vectors, k0, j0, i1)
    c, d = _vector(vectors, k0, j1, i0), _vector(vectors, k0, j1, i1)
    e, f = _vector(vectors, k1, j0, i0), _vector(vectors, k1, j0, i1)
    g, h = _vector(vectors, k1, j1, i0), _vector(vectors, k1, j1, i1)
    ae, bf, cg, dh = _blend(a, e, w), _blend(b, f, w), _blend(c, g, w), _blend(d, h, w)
    left, right = _blend(ae, cg, v), _blend(bf, dh, v)
    along_j = _plus(_blend(cg, dh, u), _blend(ae, bf, u), -1.0)
    along_k = _plus(_blend(_blend(e, f, u), _blend(g, h, u), v), _blend(_blend(a, b, u), _blend(c, d, u), v), -1.0)
    return _blend(left, right, u), _plus(right, left, -1.0), along_j, along_k


@inner
def _column(matrix: Array, n: int) -> Triple:
    return matrix[0, n], matrix[1, n], matrix[2, n]


@inner
def _times(matrix: Array, vector: Triple, start: Triple) -> Triple:
    start = _plus(_plus(start, _column(matrix, 0), vector[0]), _column(matrix, 1), vector[1])
    return _plus(start, _column(matrix, 2), vector[2])


@inner
def determinant(a: Triple, b: Triple, c: Triple) -> float:
    return a[0] * (b[1] * c[2] - b[2] * c[1]) + a[1] * (b[2] * c[0] - b[0] * c[2]) + a[2] * (b[0] * c[1] - b[1] * c[0])


@kernel
def _read_in_place(start: int, stop: int, vectors: Array, rows: Array) -> None:
    for n in range(start, stop):
        index = np.float64(rows[n, 0]), np.float64(rows[n, 1]), np.float64(rows[n, 2])
        rows[n, 0], rows[n, 1], rows[n, 2] = _read(vectors, index)[0]


@kernel
def _map(start: int, stop: int, rows: Array, affine: Array, row_step: int, axis_step: int, out: Array) -> None:
    for n in range(np.uintp(start), np.uintp(stop)):
        x, y, z = rows[n, 0], rows[n, 1], rows[n, 2]
        for axis in range(3):
            value = affine[axis, 0] * x + affine[axis, 1] * y + affine[axis, 2] * z + affine[axis, 3]
            out[n * np.uintp(row_step) + np.uintp(axis * axis_step)] = value


@kernel
def _compose(start: int, stop: int, then: Array, index_to_then: Array, mm_to_then: Array, out: Array) -> None:
    for k in range(start, stop):
        for j in range(out.shape[1]):
            for i in range(out.shape[2]):
                here = _times(index_to_then, (float(i), float(j), float(k)), _column(index_to_then, 3))
                first = _vector(out, k, j, i)
                both = _plus(first, _read(then, _times(mm_to_then, first, here))[0], 1.0)
                out[k, j, i, 0], out[k, j, i, 1], out[k, j, i, 2] = both


@kernel
def _invert(
    start: int, stop: int, vectors: Array, index_to_field: Array, mm_to_field: Array, targets: Array, out: Array
) -> None:
    """Solve `v + u(y + v) = target`. A step that does not lessen the miss is halved."""
    zero = (0.0, 0.0, 0.0)
    for k in range(start, stop):
        for j in range(out.shape[1]):
            correction = zero  # what the point before needed is a good guess
            for i in range(out.shape[2]):
                here = _times(index_to_field, (float(i), float(j), float(k)), _column(index_to_field, 3))
                best = trial = _plus(_vector(out, k, j, i), correction, 1.0)
                least = np.inf
                for _ in range(_INVERSE_STEPS):
                    index = _times(mm_to_field, trial, here)
                    forward, di, dj, dk = _read(vectors, index)
                    miss = _plus(_plus(trial, forward, 1.0), _vector(targets, k, j, i), -1.0)
                    size = miss[0] ** 2 + miss[1] ** 2 + miss[2] ** 2
                    if size >= least:
                        trial = _blend(best, trial, 0.5)
                        least *= 1.05  # lets a point leave the crease between two cells
                        continue
                    best, least = trial, size
                    if size < _INVERSE_TOLERANCE_MM**2:
                        break
                    di = di if 0 < index[0] < vectors.shape[2] - 1 else zero
                    dj = dj if 0 < index[1] < vectors.shape[1] - 1 else zero
                    dk = dk if 0 < index[2] < vectors.shape[0] - 1 else zero
                    m = mm_to_field
                    a = _plus(_plus(_plus((1.0, 0.0, 0.0), di, m[0, 0]), dj, m[1, 0]), dk, m[2, 0])
                    b = _plus(_plus(_plus((0.0, 1.0, 0.0), di, m[0, 1]), dj, m[1, 1]), dk, m[2, 1])
                    c = _plus(_plus(_plus((0.0, 0.0, 1.0), di, m[0, 2]), dj, m[1, 2]), dk, m[2, 2])
                    volume = determinant(a, b, c)
                    if volume > 0.01:
                        step = determinant(miss, b, c), determinant(a, miss, c), determinant(a, b, miss)
                        trial = _plus(trial, step, -1 / volume)
                    else:
                        trial = _plus(trial, miss, -0.5)
                correction = _plus(best, _vector(out, k, j, i), -1.0) if least < 1 else zero
                out[k, j, i, 0], out[k, j, i, 1], out[k, j, i, 2] = best


@kernel
def _spread_misses(start: int, stop: int, index: Array, misses: Array, sums: Array, vectors: Array) -> None:
    """Move the grid points of some planes by the mean miss of the points under their tents."""
    depth, height, width, _ = vectors.shape
    for n in range(len(index)):
        k0, k1, w = _cell(np.float64(index[n, 2]), depth)
        if k1 < start or k0 >= stop:
            continue
        (i0, i1, u), (j0, j1, v) = _cell(np.float64(index[n, 0]), width), _cell(np.float64(index[n, 1]), height)
        for corner in range(8):
            i, j, k = i1 if corner & 1 else i0, j1 if corner & 2 else j0, k1 if corner & 4 else k0
            if start <= k < stop:
                share = (u if corner & 1 else 1 - u) * (v if corner & 2 else 1 - v) * (w if corner & 4 else 1 - w)
                for axis in range(3):
                    sums[np.uintp(k), np.uintp(j), np.uintp(i), axis] += share * misses[n, axis]
                sums[np.uintp(k), np.uintp(j), np.uintp(i), 3] += share
    for k in range(start, stop):
        for j in range(height):
            for i in range(width):
                if sums[k, j, i, 3] > 0:
                    gain, sums[k, j, i, 3] = _FIT_GAIN / (sums[k, j, i, 3] + _FIT_INERTIA), 0
                    for axis in range(3):
                        vectors[k, j, i, axis] += gain * sums[k, j, i, axis]
                        sums[k, j, i, axis] = 0


@kernel
def _jacobian(start: int, stop: int, vectors: Array, index_to_mm: Array, out: Array) -> None:
    depth, height, width = out.shape
    along_i, along_j, along_k = _column(index_to_mm, 0), _column(index_to_mm, 1), _column(index_to_mm, 2)
    cell = determinant(along_i, along_j, along_k)
    for k in range(start, stop):
        k0, k1 = max(k - 1, 0), min(k + 1, depth - 1)
        for j in range(height):
            j0, j1 = max(j - 1, 0), min(j + 1, height - 1)
            for i in range(width):
                i0, i1 = max(i - 1, 0), min(i + 1, width - 1)
                a = _plus(
                    along_i, _plus(_vector(vectors, k, j, i1), _vector(vectors, k, j, i0), -1.0), 1 / max(i1 - i0, 1)
                )
                b = _plus(
                    along_j, _plus(_vector(vectors, k, j1, i), _vector(vectors, k, j0, i), -1.0), 1 / max(j1 - j0, 1)
                )
                c = _plus(
                    along_k, _plus(_vector(vectors, k1, j, i), _vector(vectors, k0, j, i), -1.0), 1 / max(k1 - k0, 1)
                )
                out[k, j, i] = determinant(a, b, c) / cell
