"""The linear system of a Gauss-Newton step, solved by red-black over-relaxation.

The control grid is laid out flat with odd sides, so that a point's colour is the parity of its position. Each colour
is then an array of its own, in which the six neighbours of successive points are successive too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lungreg.geometry.grid import Array, neighbours
from lungreg.kernels.compiler import inner, kernel
from lungreg.kernels.simd import LANES, load, padded, root, splat, store
from lungreg.kernels.threads import parallel_map, parallel_range, thread_count
from lungreg.registration.view import FISSURE_STIFFNESS, across_fissure

_OVER_RELAXATION = 1.6
_LEAST_PIECE = 600  # vectors; less is done before another thread wakes


class Regulariser:
    """Diffusion between neighbouring control points, which gives way under strain and at fissures."""

    def __init__(self, stiffness: Array, lobes: Array | None = None) -> None:
        """An edge has the lesser `stiffness[k, j, i]` of its two ends, and little of it between two `lobes`."""
        self._shape = depth, height, width = stiffness.shape
        self._steps = np.array([(height | 1) * (width | 1), width | 1, 1])
        self._margin = padded(int(self._steps[0]) // 2 + 1)
        length = padded(-(-depth * int(self._steps[0]) // 2)) + 2 * self._margin
        self._edges, self._weights, self._x = np.zeros((3, 2, 3, length), np.float32)
        self._system = np.zeros((2, 9, length), np.float32)
        edges = np.zeros((3, *stiffness.shape), np.float32)
        for axis in range(3):
            first, second = neighbours(axis)
            np.minimum(stiffness[first], stiffness[second], out=edges[axis][first])
            if lobes is not None:
                edges[axis][first][across_fissure(lobes[first], lobes[second])] *= FISSURE_STIFFNESS
        self._deal(edges, self._edges)

    def relax(self, terms: Array | None, x: Array, knee: float, damping: float, sweeps: int) -> None:
        """Move `x[3, k, j, i]` by the `d` that minimises `½ dᵀ(H + damping) d + bᵀd` plus the edges' energy.

        `terms` holds `H` and `b` as `normal_equations` gives them; without, `x` is only smoothed. An edge that `x`
        stretches by `s` has its stiffness divided by `sqrt(1 + (s / knee)²)`.
        """
        self._deal(x, self._x)
        parallel_map(lambda colour: colour.fill(0), self._system)
        if terms is not None:
            self._deal(terms, self._system)
        self._each_point(_soften, self._x, self._edges, np.float32(knee**-2), self._weights)
        self._each_point(_invert_blocks, self._x, self._weights, np.float32(damping), self._system)
        for half_sweep in range(2 * sweeps):
            self._each_point(_sweep, self._system, self._weights, half_sweep % 2, self._x)
        self._deal(x, self._x, back=True)

    def _deal(self, channels: Array, colours: Array, back: bool = False) -> None:
        parallel_range(_deal, self._shape[0], self._steps, self._margin, channels, colours, back)

    def _each_point(self, step: Callable[..., None], *arguments: Any) -> None:
        vectors = (self._x.shape[2] - 2 * self._margin) // LANES
        pieces = max(1, min(thread_count(), vectors // _LEAST_PIECE))
        ends = [self._margin + vectors * n // pieces * LANES for n in range(pieces + 1)]
        parallel_map(lambda n: step(ends[n], ends[n + 1], self._steps, *arguments), range(pieces))


@kernel
def _deal(start: int, stop: int, steps: Array, margin: int, channels: Array, colours: Array, back: bool) -> None:
    """Copy `channels[channel, k, j, i]` into `colours[colour, channel, position]`, or back."""
    for channel in range(len(channels)):
        for k in range(start, stop):
            for j in range(channels.shape[2]):
                first, row = k * steps[0] + j * steps[1], channels[channel, k, j]
                for i in range(2):
                    line = colours[(first + i) & 1, channel, margin + (first + i) // 2 :]
                    for n in range((row.size + 1 - i) // 2):
                        if back:
                            row[np.uintp(2 * n + i)] = line[n]
                        else:
                            line[n] = row[np.uintp(2 * n + i)]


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
def _edge_weights(weights: Array, axis: int, colour: int, at: int, before: int) -> tuple[Any, Any]:
    length = weights.shape[2]
    return load(weights, ((1 - colour) * 3 + axis) * length + before), load(weights, (colour * 3 + axis) * length + at)


@kernel
def _soften(start: int, stop: int, steps: Array, x: Array, edges: Array, softness: float, weights: Array) -> None:
    length = x.shape[2]
    for colour in range(2):
        for at in range(start, stop, LANES):
            a, b, c = _vectors(x, colour, at)
            for axis in range(3):
                d, e, f = _vectors(x, 1 - colour, _neighbours(steps[axis], colour, at)[1])
                strain = (a - d) * (a - d) + (b - e) * (b - e) + (c - f) * (c - f)
                edge = (colour * 3 + axis) * length + at
                store(weights, edge, load(edges, edge) / root(strain * softness + 1))


@kernel
def _invert_blocks(
    start: int, stop: int, steps: Array, x: Array, weights: Array, damping: float, system: Array
) -> None:
    """Turn each point's `H` and `b` into the inverse of its diagonal block and its right-hand side."""
    n = x.shape[2]
    for colour in range(2):
        for at in range(start, stop, LANES):
            pull = splat(np.float32(0))
            for axis in range(3):
                back, ahead = _edge_weights(weights, axis, colour, at, _neighbours(steps[axis], colour, at)[0])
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
def _sweep(start: int, stop: int, steps: Array, system: Array, weights: Array, colour: int, x: Array) -> None:
    n = x.shape[2]
    for at in range(start, stop, LANES):
        s = colour * 9 * n + at
        p, q, r = load(system, s + 6 * n), load(system, s + 7 * n), load(system, s + 8 * n)
        for axis in range(3):
            before, after = _neighbours(steps[axis], colour, at)
            back, ahead = _edge_weights(weights, axis, colour, at, before)
            (a, b, c), (d, e, f) = _vectors(x, 1 - colour, before), _vectors(x, 1 - colour, after)
            p, q, r = p + back * a + ahead * d, q + back * b + ahead * e, r + back * c + ahead * f
        xy, xz, yz = load(system, s + 3 * n), load(system, s + 4 * n), load(system, s + 5 * n)
        a, b, c = _vectors(x, colour, at)
        to = colour * 3 * n + at
        store(x, to, a + (load(system, s) * p + xy * q + xz * r - a) * _OVER_RELAXATION)
        store(x, to + n, b + (xy * p + load(system, s + n) * q + yz * r - b) * _OVER_RELAXATION)
        store(x, to + 2 * n, c + (xz * p + yz * q + load(system, s + 2 * n) * r - c) * _OVER_RELAXATION)
