"""The six-neighbour MIND descriptor (Heinrich et al., Med. Image Anal. 16:1423, 2012), one word to a voxel.

Each of the six values, `exp(−(D − min D) / mean D)` of the patch distance `D` to a neighbour, is rounded to fifths and
written as that many set bits. The bits in which two words differ then count the absolute difference of the values.
"""

from __future__ import annotations

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import inner, kernel
from lungreg.kernels.simd import LANES, Vector, below, load, minimum, splat, store, store_first, truncate
from lungreg.kernels.threads import parallel_range

BITS_PER_VALUE = 5
MIND_BITS = 6 * BITS_PER_VALUE
"""The differing bits divided by this give the mean absolute difference of two descriptors."""

_BORDER = 2  # one voxel to the neighbour, and one for its patch
_LIMITS = tuple(np.float32(-np.log((bit + 0.5) / BITS_PER_VALUE)) for bit in range(BITS_PER_VALUE))


def mind(voxels: Array, *, patch_sigma_voxels: float = 0.5, noise: float = 1.0) -> Array:
    """The descriptor of each voxel as int32. The image continues its edge.

    Patches are 3×3×3 with Gaussian weights. `noise`, in the image's units, keeps flat regions from dividing by zero.
    """
    image = np.pad(voxels.astype(np.float32, copy=False), ((_BORDER, _BORDER + 1),) + ((_BORDER, _BORDER),) * 2, "edge")
    side = np.exp(-0.5 / patch_sigma_voxels**2)
    weights = np.float32(side / (1 + 2 * side)), np.float32(1 / (1 + 2 * side))
    words = np.empty(voxels.shape, np.int32)

    def describe(start: int, stop: int) -> None:
        planes = np.zeros((6, image[0].size + image.shape[2] + 2 * LANES), np.float32)
        _describe_slices(start, stop, image, *weights, np.float32(noise**2), planes, words)

    parallel_range(describe, len(voxels))
    return words


@kernel
def _describe_slices(
    start: int, stop: int, image: Array, side: float, middle: float, floor: float, planes: Array, words: Array
) -> None:
    """Planes 0 and 1 hold the distances to the next voxel along i and j, 2 and 3 by turns those along k."""
    row, length = image.shape[2], planes.shape[1]
    steps = (1, row, row * image.shape[1])
    for k in range(start - 1, stop):
        up, down = (2 + k % 2) * length, (3 - k % 2) * length
        for axis in range(0 if k >= start else 2, 3):
            _patch_distances(image, k + _BORDER, steps[axis], side, middle, planes, up if axis == 2 else axis * length)
        for j in range(words.shape[1] if k >= start else 0):
            for i in range(0, words.shape[2], LANES):
                at = (j + _BORDER - 1) * row + i + _BORDER - 1
                distances = (
                    load(planes, at),
                    load(planes, at - 1),
                    load(planes, length + at),
                    load(planes, length + at - row),
                    load(planes, up + at),
                    load(planes, down + at),
                )
                position = (k * words.shape[1] + j) * words.shape[2] + i
                store_first(words, position, _encode(distances, floor), words.shape[2] - i)


@inner
def _patch_distances(image: Array, k: int, step: int, side: float, middle: float, planes: Array, to: int) -> None:
    """Smooth the squared differences along k, j and i. The last two passes shift the plane back by a voxel each."""
    row, area, length = image.shape[2], image.shape[1] * image.shape[2], planes.shape[1]
    along_k, along_j = 4 * length, 5 * length
    for at in range(0, area, LANES):
        here = min(at, area - LANES)
        before = load(image, (k - 1) * area + here + step) - load(image, (k - 1) * area + here)
        level = load(image, k * area + here + step) - load(image, k * area + here)
        after = load(image, (k + 1) * area + here + step) - load(image, (k + 1) * area + here)
        store(planes, along_k + here, (before * before + after * after) * side + level * level * middle)
    for source, target, gap in ((along_k, along_j, row), (along_j, to, 1)):
        for at in range(0, area - row, LANES):
            ends = load(planes, source + at) + load(planes, source + at + 2 * gap)
            store(planes, target + at, ends * side + load(planes, source + at + gap) * middle)


@inner
def _encode(distances: tuple[Vector, ...], floor: float) -> Vector:
    lowest, total = distances[0], distances[0]
    for n in range(1, 6):
        lowest, total = minimum(lowest, distances[n]), total + distances[n]
    scale = 1 / (total * np.float32(1 / 6) + floor)
    word = splat(0)
    for n in range(6):
        exponent = (distances[n] - lowest) * scale
        bits = splat(np.float32(0))
        for limit in _LIMITS:
            bits = bits + bits + below(exponent, limit)
        word = word * (1 << BITS_PER_VALUE) + truncate(bits)
    return word
