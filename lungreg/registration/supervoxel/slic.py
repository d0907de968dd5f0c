"""Supervoxels by simple linear iterative clustering (Achanta et al., 2012; Section 3.1 of the paper)."""

from __future__ import annotations

import itertools

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.geometry.volume import Volume
from lungreg.kernels.compiler import inner, kernel
from lungreg.kernels.simd import LANES, absolute, below, load, minimum, ramp, splat, store, total
from lungreg.kernels.threads import parallel_range
from lungreg.registration.supervoxel.connectivity import connected_labels

_SMALLEST_SHARE = 0.25  # of the wanted size; smaller pieces join a neighbour


def slic(image: Volume, voxels_each: int, compactness: float, *, rounds: int = 10) -> Volume:
    """Cut an image into connected supervoxels of about `voxels_each` voxels, numbered from 0.

    A voxel joins the centre with the least `(intensity difference / compactness)² + (distance / S)²`, where `S` is the
    side of a cube of that many voxels. Distances are in mm, so supervoxels are round on any grid.
    """
    depth, height, width = image.grid.shape
    spacing_mm = image.grid.spacing_mm[::-1]
    per_voxel = spacing_mm / np.cbrt(voxels_each * spacing_mm.prod())
    seed_counts = np.clip(np.rint(image.grid.shape * per_voxel), 1, image.grid.shape).astype(int)
    reach = np.ceil(np.maximum(image.grid.shape / seed_counts, 1 / per_voxel)).astype(np.float32)
    # Rows get room for a whole vector at their end, where no voxel ever joins a centre.
    shades = np.zeros((depth, height, width + LANES), np.float32)
    np.multiply(image.voxels, np.float32(1 / compactness), out=shades[..., :width], casting="unsafe")
    centres = _seeds(shades[..., :width], seed_counts)
    owners, distances = np.zeros_like(shades), np.zeros_like(shades)
    for round_ in range(rounds):
        if round_:
            parallel_range(_move_centres, len(centres), shades, owners, reach, centres)
        parallel_range(_assign, depth, shades, centres, reach, per_voxel.astype(np.float32), distances, owners)
    smallest = int(min(_SMALLEST_SHARE * voxels_each, image.voxels.size / len(centres) / 2))
    return Volume(connected_labels(owners[..., :width], image.voxels, smallest), image.grid)


def _seeds(shades: Array, counts: Array) -> Array:
    """Rows of (k, j, i, shade) on a regular lattice, each moved to the flattest of the 27 voxels around it."""
    shape = np.array(shades.shape)
    lattice = ((np.indices(counts.tolist()).reshape(3, -1).T + 0.5) * shape / counts).astype(int)
    around = np.array(list(itertools.product((0, -1, 1), repeat=3)))
    k, j, i = (np.clip(lattice[:, axis, None] + around[:, axis], 0, shape[axis] - 1) for axis in range(3))
    (k0, k1), (j0, j1), (i0, i1) = (
        (np.maximum(index - 1, 0), np.minimum(index + 1, count - 1))
        for index, count in zip((k, j, i), shape, strict=True)
    )
    steepness = (shades[k1, j, i] - shades[k0, j, i]) ** 2 + (shades[k, j1, i] - shades[k, j0, i]) ** 2
    steepness += (shades[k, j, i1] - shades[k, j, i0]) ** 2
    flattest = np.arange(len(lattice)), steepness.argmin(axis=1)
    index = k[flattest], j[flattest], i[flattest]
    return np.column_stack([*index, shades[index]]).astype(np.float32)


@inner
def _window(centre: float, reach: float, start: int, stop: int) -> tuple[int, int]:
    return max(int(centre - reach + 1), start), min(int(centre + reach) + 1, stop)


@kernel
def _assign(
    start: int, stop: int, shades: Array, centres: Array, reach: Array, scale: Array, distances: Array, owners: Array
) -> None:
    """Give each voxel of these slices to the nearest centre that has it in its window."""
    _, height, row = shades.shape
    for k in range(start, stop):
        for j in range(height):
            for i in range(row - LANES):
                distances[k, j, i] = np.inf
    for n in range(len(centres)):
        k0, k1 = _window(centres[n, 0], reach[0], start, stop)
        j0, j1 = _window(centres[n, 1], reach[1], 0, height)
        i0, i1 = _window(centres[n, 2], reach[2], 0, row - LANES)
        shade, number = centres[n, 3], np.float32(n)
        for i in range(i0, i1, LANES):
            di = (ramp() + (np.float32(i) - centres[n, 2])) * scale[2]
            along_i = di * di + below(np.float32(i1 - i - 1), ramp()) * np.float32(1e30)
            for k in range(k0, k1):
                dk = (np.float32(k) - centres[n, 0]) * scale[0]
                for j in range(j0, j1):
                    dj = (np.float32(j) - centres[n, 1]) * scale[1]
                    at = (k * height + j) * row + i
                    contrast = load(shades, at) - shade
                    distance = contrast * contrast + along_i + (dk * dk + dj * dj)
                    nearest, owner = load(distances, at), load(owners, at)
                    store(owners, at, owner + (number - owner) * below(distance, nearest))
                    store(distances, at, minimum(distance, nearest))


@kernel
def _move_centres(start: int, stop: int, shades: Array, owners: Array, reach: Array, centres: Array) -> None:
    """Move each centre to the mean place and shade of its voxels."""
    depth, height, row = shades.shape
    for n in range(start, stop):
        k0, k1 = _window(centres[n, 0], reach[0], 0, depth)
        j0, j1 = _window(centres[n, 1], reach[1], 0, height)
        i0, i1 = _window(centres[n, 2], reach[2], 0, row - LANES)
        count = sum_k = sum_j = sum_i = sum_shade = splat(np.float32(0))
        for i in range(i0, i1, LANES):
            columns = ramp() + np.float32(i)
            inside = below(columns, np.float32(i1))
            for k in range(k0, k1):
                for j in range(j0, j1):
                    at = (k * height + j) * row + i
                    own = below(absolute(load(owners, at) - np.float32(n)), np.float32(0.5)) * inside
                    count += own
                    sum_k += own * np.float32(k)
                    sum_j += own * np.float32(j)
                    sum_i += own * columns
                    sum_shade += own * load(shades, at)
        if total(count) > 0:
            for column, summed in enumerate((sum_k, sum_j, sum_i, sum_shade)):
                centres[n, column] = total(summed) / total(count)
