"""The order of a 4DCT's phases from their images: neighbours in the breath look most alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import parallel_map

_SAMPLES = 400_000
_CLEARLY_LONGER = 1.1
_LONGER_THAN_ANY_BREATH = 1.5  # a quick inhale and a slow exhale make a longer trip than even steps would


def breathing_order(readers: Sequence[Callable[[], Volume]]) -> list[int]:
    """The given order, unless a round trip through the phases in another is clearly shorter.

    It starts with the first. Images do not show which way round time runs, so it stays nearest to the given way.
    """
    first = readers[0]()
    grid = first.grid.respaced(max(np.cbrt(first.voxels.size / _SAMPLES), 1) * np.cbrt(1000 * first.grid.voxel_ml))
    others = parallel_map(lambda read: _samples(read(), grid), readers[1:])
    samples = [_samples(first, grid), *others]
    distances = np.zeros((len(samples), len(samples)))
    for a, b in combinations(range(len(samples)), 2):
        distances[a, b] = distances[b, a] = np.mean(np.square(samples[a] - samples[b]))
    return shortest_cycle(distances)


def shortest_cycle(distances: Array) -> list[int]:
    """From the mean squared differences, in which noise is a constant and even steps make the shortest trip."""
    given = np.arange(len(distances))

    def length(order: Array) -> float:
        return float(distances[order, np.roll(order, 1)].sum())

    best = min((_untangled(np.argsort(row), distances) for row in distances[:20]), key=length)
    noise = len(distances) * distances[~np.eye(len(distances), dtype=bool)].min() / 2
    allowed = _LONGER_THAN_ANY_BREATH if _goes_in_and_out(distances) else _CLEARLY_LONGER
    if length(given) - noise <= allowed * (length(best) - noise):
        return given.tolist()
    best = np.roll(best, -int(best.argmin()))
    return min(best, np.roll(best[::-1], 1), key=lambda order: np.abs(order - given).sum()).tolist()


def _goes_in_and_out(distances: Array) -> bool:
    """Whether the given order runs once from one extreme to the other and back."""
    a, b = np.unravel_index(distances.argmax(), distances.shape)
    depth = distances[a] - distances[b]
    return bool(np.abs(depth - np.roll(depth, 1)).sum() <= 2.1 * np.ptp(depth))


def _samples(volume: Volume, grid: Grid) -> Array:
    """Scaled to a spread of one, so that an offset in one file does not count."""
    values = np.nan_to_num(resample(volume, grid).voxels.ravel())
    return (values - values.mean()) / (values.std() or 1)


def _untangled(order: Array, distances: Array) -> Array:
    """Reverse the stretch that shortens the cycle most, until none does (2-opt)."""
    while True:
        after = np.roll(order, -1)
        legs = distances[order, after]
        gains = np.triu(legs[:, None] + legs - distances[np.ix_(order, order)] - distances[np.ix_(after, after)], 2)
        a, b = np.unravel_index(gains.argmax(), gains.shape)
        if not gains[a, b] > 1e-9:
            return order
        order[a + 1 : b + 1] = order[b:a:-1].copy()
