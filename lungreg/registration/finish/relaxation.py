"""The linear system of a Gauss-Newton step, solved by red-black over-relaxation.

The control grid is laid out flat with odd sides, so that a point's colour is the parity of its position. Each colour
is then an array of its own, in which the six neighbours of successive points are successive too.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import inner, kernel
from lungreg.kernels.simd import LANES, load, padded, root, splat, store

_OVER_RELAXATION = 1.7


class Membrane:
    """Control points joined by springs that give way under strain."""

    def __init__(self, shape: tuple[int, ...], stiffness: Array) -> None:
        """`stiffness[axis, k, j, i]` belongs to the spring from a point to the next along that array axis."""
        self._shape = shape
        self._odd = (shape[0], shape[1] | 1, shape[2] | 1)
        self._steps = np.array([self._odd[1] * self._odd[2], self._odd[2], 1])
        self._margin = padded(int(self._steps[0]) // 2 + 1)
        self._length = padded(-(-int(np.prod(self._odd)) // 2)) + 2 * self._margin
        springs = stiffness.copy()
        springs[0, -1] = springs[1, :, -1] = springs[2, :, :, -1] = 0
        self._springs = self._split(springs)

    def relax(self, terms: Array, start: Array, knee: float, damping: float, sweeps: int) -> Array:
        """The `x[3, k, j, i]` that minimises `½ dᵀ(H + damping) d + bᵀd` plus the springs' energy, for `d = x - start`.

        `terms` holds `H` and `b` as `normal_equations` gives them. A spring that `start` stretches by `s` has its
        stiffness divided by `sqrt(1 + (s / knee)²)`.
        """
        x, system, weights = self._split(start), self._split(terms), np.zeros_like(self._springs)
        _soften(x, self._springs, self._steps, self._margin, np.float32(knee**-2), weights)
        _invert_blocks(x, weights, self._steps, self._margin, np.float32(damping), system)
        _sweep(system, weights, self._steps, self._margin, sweeps, x)
        return self._joined(x)

    def _split(self, channels: Array) -> Array:
        """`[colour, channel, position]`."""
        flat = np.zeros((len(channels), 2 * self._length), np.float32)
        self._grid_in(flat)[:] = channels
        return np.ascontiguousarray(flat.reshape(len(channels), -1, 2).transpose(2, 0, 1))

    def _joined(self, colours: Array) -> Array:
        flat = np.empty((colours.shape[1], 2 * self._length), np.float32)
        flat[:, ::2], flat[:, 1::2] = colours
        return self._grid_in(flat)

    def _grid_in(self, flat: Array) -> Array:
        whole = flat[:, 2 * self._margin : 2 * self._margin + int(np.prod(self._odd))].reshape(-1, *self._odd)
        return whole[:, :, : self._shape[1], : self._shape[2]]


@inner
def _vectors(x: Array, colour: int, at: int) -> tuple[Any, Any, Any]:
    length = x.shape[2]
    at += colour * 3 * length
    return load(x, at), load(x, at + length), load(x, at + 2 * length)


@inner
def _neighbours(step: int, colour: int, at: int) -> tuple[int, int]:
    """The positions, in the other colour, of the points before and after."""
    return at + colour - (step + 1) // 2, at + colour + (step - 1) // 2


@inner
def _springs(weights: Array, axis: int, colour: int, at: int, before: int) -> tuple[Any, Any]:
    length = weights.shape[2]
    return load(weights, ((1 - colour) * 3 + axis) * length + before), load(weights, (colour * 3 + axis) * length + at)


@kernel
def _soften(x: Array, springs: Array, steps: Array, margin: int, softness: float, weights: Array) -> None:
    length = x.shape[2]
    for colour in range(2):
        for at in range(margin, length - margin, LANES):
            a, b, c = _vectors(x, colour, at)
            for axis in range(3):
                d, e, f = _vectors(x, 1 - colour, _neighbours(steps[axis], colour, at)[1])
                strain = (a - d) * (a - d) + (b - e) * (b - e) + (c - f) * (c - f)
                spring = (colour * 3 + axis) * length + at
                store(weights, spring, load(springs, spring) / root(strain * softness + 1))


@kernel
def _invert_blocks(x: Array, weights: Array, steps: Array, margin: int, damping: float, system: Array) -> None:
    """Turn each point's `H` and `b` into the inverse of its diagonal block and its right-hand side."""
    n = x.shape[2]
    for colour in range(2):
        for at in range(margin, n - margin, LANES):
            pull = splat(np.float32(0))
            for axis in range(3):
                back, ahead = _springs(weights, axis, colour, at, _neighbours(steps[axis], colour, at)[0])
                pull += back + ahead
            s = colour * 9 * n + at
            xx, yy, zz = load(system, s) + damping, load(system, s + n) + damping, load(system, s + 2 * n) + damping
            xy, xz, yz = load(system, s + 3 * n), load(system, s + 4 * n), load(system, s + 5 * n)
            a, b, c = _vectors(x, colour, at)
            store(system, s + 6 * n, xx * a + xy * b + xz * c - load(system, s + 6 * n))
            store(system, s + 7 * n, xy * a + yy * b + yz * c - load(system, s + 7 * n))
            store(system, s + 8 * n, xz * a + yz * b + zz * c - load(system, s + 8 * n))
            xx, yy, zz = xx + pull, yy + pull, zz + pull
            first, second, third = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
            scale = 1 / (xx * first + xy * second + xz * third)
            store(system, s, first * scale)
            store(system, s + n, (xx * zz - xz * xz) * scale)
            store(system, s + 2 * n, (xx * yy - xy * xy) * scale)
            store(system, s + 3 * n, second * scale)
            store(system, s + 4 * n, third * scale)
            store(system, s + 5 * n, (xy * xz - xx * yz) * scale)


@kernel
def _sweep(system: Array, weights: Array, steps: Array, margin: int, sweeps: int, x: Array) -> None:
    n = x.shape[2]
    for half_sweep in range(2 * sweeps):
        colour = half_sweep & 1
        for at in range(margin, n - margin, LANES):
            s = colour * 9 * n + at
            p, q, r = load(system, s + 6 * n), load(system, s + 7 * n), load(system, s + 8 * n)
            for axis in range(3):
                before, after = _neighbours(steps[axis], colour, at)
                back, ahead = _springs(weights, axis, colour, at, before)
                (a, b, c), (d, e, f) = _vectors(x, 1 - colour, before), _vectors(x, 1 - colour, after)
                p, q, r = p + back * a + ahead * d, q + back * b + ahead * e, r + back * c + ahead * f
            xy, xz, yz = load(system, s + 3 * n), load(system, s + 4 * n), load(system, s + 5 * n)
            a, b, c = _vectors(x, colour, at)
            to = colour * 3 * n + at
            store(x, to, a + (load(system, s) * p + xy * q + xz * r - a) * _OVER_RELAXATION)
            store(x, to + n, b + (xy * p + load(system, s + n) * q + yz * r - b) * _OVER_RELAXATION)
            store(x, to + 2 * n, c + (xz * p + yz * q + load(system, s + 2 * n) * r - c) * _OVER_RELAXATION)
