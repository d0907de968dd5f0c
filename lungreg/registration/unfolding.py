"""The least change that leaves a field without folds.

A field is linear between its grid points, so a cell is judged by the Jacobians at its eight corners. A Jacobian from
central differences is the mean of eight of these, and therefore positive too.
"""

from __future__ import annotations

import numpy as np

from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import mapped
from lungreg.geometry.grid import Array
from lungreg.geometry.smoothing import box_mean, gaussian
from lungreg.kernels.compiler import inner, kernel
from lungreg.kernels.threads import parallel_range

LEAST_JACOBIAN = 0.05

_AIM = 0.12  # well above the limit, so that mending one corner does not at once spoil the next
_SAFE_STRAIN = 0.9  # no matrix this near to the identity has a determinant under 0.1
_PASSES = 40
_LONGEST_MOVE = 0.3


def unfolded(field: Field, mobility: Array | None = None) -> Field:
    """The field with no corner's Jacobian below `LEAST_JACOBIAN`. More `mobility` (float32) gives way first."""
    axes = field.grid.index_to_mm[:3, :3]
    offsets = mapped(field.vectors_mm, np.linalg.inv(axes))
    mobility = np.ones(field.grid.shape, np.float32) if mobility is None else mobility
    suspects = np.empty(field.grid.shape, bool)
    parallel_range(_find_suspects, len(suspects), offsets, suspects)
    if not _mend(offsets, mobility, suspects):
        return field
    reach = 1
    while True:
        if not any(not _mend(offsets, mobility, suspects) for _ in range(_PASSES)):
            # A tangle that small moves do not undo: smooth it, ever more widely. A constant field has no fold.
            share = np.minimum(3 * gaussian(box_mean(suspects, reach) > 1e-6, reach / 2), 1)
            for component in np.moveaxis(offsets, -1, 0):
                component += share * (gaussian(component, 0.7 * reach) - component)
            suspects |= box_mean(share > 0, 1) > 1e-6
            reach += 1
        else:
            return Field(mapped(offsets, axes), field.grid)


@inner
def _edge(offsets: Array, here: tuple[int, int, int], there: tuple[int, int, int]) -> tuple[float, float, float]:
    """From one moved point to another, in cells along i, j and k."""
    return (
        there[2] - here[2] + offsets[there[0], there[1], there[2], 0] - offsets[here[0], here[1], here[2], 0],
        there[1] - here[1] + offsets[there[0], there[1], there[2], 1] - offsets[here[0], here[1], here[2], 1],
        there[0] - here[0] + offsets[there[0], there[1], there[2], 2] - offsets[here[0], here[1], here[2], 2],
    )


@inner
def _cross(a: tuple[float, ...], b: tuple[float, ...]) -> tuple[float, float, float]:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inner
def _dot(a: tuple[float, ...], b: tuple[float, ...]) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _find_suspects(start: int, stop: int, offsets: Array, suspects: Array) -> None:
    """Mark the points whose six edges are strained so much that a corner could be flat."""
    depth, height, width = suspects.shape
    for k in range(start, stop):
        for j in range(height):
            row, rows = (
                offsets[k, j],
                (
                    offsets[max(k - 1, 0), j],
                    offsets[min(k + 1, depth - 1), j],
                    offsets[k, max(j - 1, 0)],
                    offsets[k, min(j + 1, height - 1)],
                ),
            )
            for i in range(width):
                strain, before, after = np.float32(0), np.uintp(max(i - 1, 0)), np.uintp(min(i + 1, width - 1))
                for axis in range(3):
                    here = row[i, axis]
                    strain += (row[before, axis] - here) ** 2 + (row[after, axis] - here) ** 2
                    strain += (rows[0][i, axis] - here) ** 2 + (rows[1][i, axis] - here) ** 2
                    strain += (rows[2][i, axis] - here) ** 2 + (rows[3][i, axis] - here) ** 2
                suspects[k, j, i] = strain > _SAFE_STRAIN**2


@kernel
def _mend(offsets: Array, mobility: Array, suspects: Array) -> int:
    """Push each flat corner at a suspect point open, along its Jacobian's gradient. Returns how many there were."""
    depth, height, width = suspects.shape
    mended = 0
    for k in range(depth):
        for j in range(height):
            for i in range(width):
                if not suspects[k, j, i]:
                    continue
                suspects[k, j, i] = False
                for corner in range(8):
                    di, dj, dk = 2 * (corner & 1) - 1, (corner & 2) - 1, (corner & 4) // 2 - 1
                    if not (0 <= i + di < width and 0 <= j + dj < height and 0 <= k + dk < depth):
                        continue
                    points = (k, j, i), (k, j, i + di), (k, j + dj, i), (k + dk, j, i)
                    a, b = _edge(offsets, points[0], points[1]), _edge(offsets, points[0], points[2])
                    c, sign = _edge(offsets, points[0], points[3]), di * dj * dk
                    volume = sign * _dot(a, _cross(b, c))
                    if not volume < LEAST_JACOBIAN:
                        continue
                    mended += 1
                    p, q, r = _cross(b, c), _cross(c, a), _cross(a, b)
                    slopes = (-p[0] - q[0] - r[0], -p[1] - q[1] - r[1], -p[2] - q[2] - r[2]), p, q, r
                    effect, longest = 1e-9, 1e-9
                    for n in range(4):
                        effect += mobility[points[n]] * _dot(slopes[n], slopes[n])
                        longest = max(longest, mobility[points[n]] * np.sqrt(_dot(slopes[n], slopes[n])))
                    push = sign * min((_AIM - volume) / effect, _LONGEST_MOVE / longest)
                    for n in range(4):
                        z, y, x = points[n]
                        for axis in range(3):
                            offsets[z, y, x, axis] += push * mobility[z, y, x] * slopes[n][axis]
                        for side in (-1, 1):
                            suspects[min(max(z + side, 0), depth - 1), y, x] = True
                            suspects[z, min(max(y + side, 0), height - 1), x] = True
                            suspects[z, y, min(max(x + side, 0), width - 1)] = True
                        suspects[z, y, x] = True
    return mended
