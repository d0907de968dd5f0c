"""Images that ignore contrast: self-similarity for the search, and local normalisation for the refinement."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from lungreg.geometry.grid import Array
from lungreg.geometry.smoothing import gaussian
from lungreg.kernels.compiler import kernel
from lungreg.kernels.simd import LANES, below, load, minimum, splat, store_first, truncate
from lungreg.kernels.threads import parallel_map, parallel_range

_AXES = np.eye(3, dtype=int)
# The twelve edges of the octahedron around a voxel are six differences, each at two places.
_EDGES = [(_AXES[a], sign * _AXES[b]) for a, b in ((0, 1), (0, 2), (1, 2)) for sign in (1, -1)]
_PATCH_SIGMA = 0.8
_NEAR, _FAR = 0.45, 1.2


def self_similarity(voxels: Array, noise: float) -> Array:
    """For each voxel, how alike the patches at its six neighbours are, as one int32.

    Each of the twelve patch distances is placed between the least and the mean of them, and coded in two unary bits,
    so that the bits in which two descriptors differ measure how unlike they are. Differences well below `noise` count
    as none. After Heinrich et al., "Towards realtime multimodal fusion for image-guided interventions", MICCAI 2013.
    """
    wide = np.pad(voxels.astype(np.float32, copy=False), 1, "edge")
    flat, steps = wide.ravel(), np.array(wide.strides) // wide.itemsize
    distances = np.empty(len(_EDGES) * wide.size + LANES, np.float32)

    def measure(n: int) -> list[int]:
        a, b = (int(end @ steps) for end in _EDGES[n])
        squares = np.zeros_like(flat)
        np.subtract(flat[a - b :], flat[: b - a], out=squares[: b - a])
        np.square(squares, out=squares)
        distances[n * wide.size : (n + 1) * wide.size] = gaussian(squares.reshape(wide.shape), _PATCH_SIGMA).ravel()
        return [n * wide.size + b, n * wide.size - a]

    reads = np.ravel(parallel_map(measure, range(len(_EDGES)))) + steps.sum()
    codes = np.empty(voxels.shape, np.int32)
    parallel_range(_encode, len(codes), distances, reads, np.float32(noise**2), codes)
    return codes


@kernel
def _encode(start: int, stop: int, distances: Array, reads: Array, floor: float, codes: Array) -> None:
    _, height, width = codes.shape
    for k in range(start, stop):
        for j in range(height):
            for i in range(0, width, LANES):
                at = (k * (height + 2) + j) * (width + 2) + i
                low, sums = splat(np.float32(np.inf)), splat(np.float32(0))
                for read in reads:
                    low = minimum(low, load(distances, at + read))
                    sums += load(distances, at + read)
                spread = sums * (1 / reads.size) - low + floor
                near, far, code = low + spread * _NEAR, low + spread * _FAR, splat(0)
                for read in reads:
                    distance = load(distances, at + read)
                    code = code * 4 + truncate(below(near, distance) + below(far, distance) * 2)
                store_first(codes, (k * height + j) * width + i, code, width - i)


def normalised(voxels: Array, sigma_voxels: ArrayLike, noise: float) -> Array:
    """The image less its local mean, in units of `sqrt(local variance + noise²)`."""
    detail = np.empty(voxels.shape, np.float32)

    def squared_detail(k: int, mean: Array) -> None:
        np.square(np.subtract(voxels[k], mean, out=detail[k]), out=mean)

    def scaled_detail(k: int, variance: Array) -> None:
        variance += np.float32(noise**2)
        np.divide(detail[k], np.sqrt(variance, out=variance), out=variance)

    return gaussian(gaussian(voxels, sigma_voxels, squared_detail), sigma_voxels, scaled_detail)
