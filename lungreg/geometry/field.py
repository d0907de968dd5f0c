"""Displacement fields, and the pair of them that a registration gives."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lungreg.geometry.grid import Array, Grid


@dataclass(frozen=True, eq=False)
class Field:
    """The map `x -> x + u(x)`, with `u` given as `vectors_mm[k, j, i, (l, p, s)]`, float32.

    `u` is linear between grid points and continues its edge value beyond them.
    """

    vectors_mm: Array
    grid: Grid

    def __post_init__(self) -> None:
        if self.vectors_mm.shape != (*self.grid.shape, 3):
            raise ValueError(f"Vectors of shape {self.vectors_mm.shape} do not fit a grid of shape {self.grid.shape}.")
        object.__setattr__(self, "vectors_mm", np.ascontiguousarray(self.vectors_mm, np.float32))

    @classmethod
    def identity(cls, grid: Grid) -> Field:
        return cls(np.zeros((*grid.shape, 3), np.float32), grid)

    def scaled(self, factor: float) -> Field:
        return Field(self.vectors_mm * np.float32(factor), self.grid)


@dataclass(frozen=True, eq=False)
class Motion:
    """Both directions of a registration, named by how they move points.

    `forward` lies over the fixed scan and takes a fixed point to its place in the moving scan. It therefore
    resamples the moving scan onto the fixed one, and is what `moving_to_fixed.h5` holds. `backward` is its inverse.
    """

    forward: Field
    backward: Field

    def swapped(self) -> Motion:
        return Motion(self.backward, self.forward)
