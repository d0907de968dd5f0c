"""Each hot kernel's rate on one core, against the most that this processor does of the same work.

    python -m Testing.Benchmarks.kernels

The ceilings are measured too. Searches are held against bit counts, or additions and minima, on numbers in the
first-level cache. Filters are held against a plain copy of their input and output, which none of them can beat.
"""

import timeit
from fractions import Fraction
from functools import partial

import numba
import numpy as np

from lungreg.features.descriptors import self_similarity
from lungreg.features.mind import mind
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import compose
from lungreg.geometry.grid import Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.smoothing import gaussian
from lungreg.geometry.volume import Volume
from lungreg.kernels.simd import LANES, bit_count, least, load, minimum, splat, total
from lungreg.kernels.threads import using_threads
from lungreg.registration.supervoxel.adjacency import Supervoxels
from lungreg.registration.supervoxel.mind_cost import LabelCube, fill_mind_costs
from lungreg.registration.supervoxel.slic import slic
from lungreg.registration.tree.label_costs import label_costs
from lungreg.registration.tree.min_sum import min_marginals
from lungreg.registration.tree.spanning_tree import minimum_spanning_tree
from Testing.Benchmarks.processes import machine, markdown_table

_CACHED, _REPEATS = 4096, 4096
_RADIUS, _SIDE, _NODES, _SAMPLES = 7, 15, 2000, 64


@numba.njit
def _count_bits(words):
    a = b = c = d = splat(0)
    for word in range(_REPEATS):
        for at in range(0, _CACHED, 4 * LANES):
            a += bit_count(load(words, at) ^ word)
            b += bit_count(load(words, at + LANES) ^ word)
            c += bit_count(load(words, at + 2 * LANES) ^ word)
            d += bit_count(load(words, at + 3 * LANES) ^ word)
    return total(a + b + c + d)


@numba.njit
def _add_and_compare(values):
    a = b = c = d = splat(np.float32(np.inf))
    for penalty in values[:_REPEATS]:
        for at in range(0, _CACHED, 4 * LANES):
            a = minimum(a, load(values, at) + penalty)
            b = minimum(b, load(values, at + LANES) + penalty)
            c = minimum(c, load(values, at + 2 * LANES) + penalty)
            d = minimum(d, load(values, at + 3 * LANES) + penalty)
    return least(a + b + c + d)


def rate(count, call):
    """Per second, from the best of four calls, of which the first may compile."""
    return count / min(timeit.repeat(call, number=1, repeat=4))


def search_rows(random, image):
    bit_counts = rate(_CACHED * _REPEATS, partial(_count_bits, np.arange(_CACHED, dtype=np.int32)))
    minima = rate(_CACHED * _REPEATS, partial(_add_and_compare, random.random(_CACHED, np.float32)))
    words, labels = mind(image.voxels), _SIDE**3

    cube, picks = np.argwhere(np.ones((4, 4, 4))), np.arange(_SAMPLES)[None]
    corners = 4 * np.argwhere(np.ones((10, 10, _NODES // 100)))
    values = random.choice(words.ravel(), (_NODES, 1, _SAMPLES))
    compared = rate(_NODES * _SAMPLES * labels, lambda: label_costs(values, words, corners, cube, picks, _RADIUS, 1))
    yield "Tree costs", "comparisons", compared, bit_counts

    box = np.s_[:40, :50, :64]
    cut, fixed = Supervoxels(slic(image.cropped(box), _SAMPLES, 1e4)), words[box]
    costs, label_cube = np.empty((len(cut.sizes), labels), np.float32), LabelCube(Fraction(1), _RADIUS)

    def moving_on(grid):
        return words[tuple(map(slice, grid.shape))]

    compared = rate(fixed.size * labels, lambda: fill_mind_costs(costs, cut, fixed, moving_on, label_cube))
    yield "Supervoxel costs", "comparisons", compared, bit_counts

    chain = np.column_stack([np.arange(_NODES - 1), np.arange(1, _NODES)])
    tree = minimum_spanning_tree(_NODES, chain, np.ones(len(chain)))
    tables = random.random((_NODES, _SIDE, _SIDE, _SIDE), np.float32)
    tried = 2 * _NODES * labels * 3 * _SIDE  # two messages a node, each along three axes
    yield "Min-sum", "sums compared", rate(tried, lambda: min_marginals(tables, tree, 0.1)), minima


def filter_rows(image):
    voxels, grid = image.voxels, image.grid
    coarse = grid.respaced(4.0)
    field = Field(3 * np.sin(coarse.points_mm() / 20), coarse)
    dense = Field(3 * np.sin(grid.points_mm() / 20), grid)
    copied = rate(voxels.size, voxels.copy)
    for name, call, floats in (
        ("Gaussian, 1.6 voxels", lambda: gaussian(voxels, 1.6), 1),
        ("Warp", lambda: resample(image, grid, field), 1),
        ("Compose", lambda: compose(dense, dense), 3),
        ("Self-similarity", lambda: self_similarity(voxels, 15.0), 1),
        ("MIND", lambda: mind(voxels), 1),
        ("SLIC, three rounds", lambda: slic(image, 125, 200, rounds=3), 3),
    ):
        yield name, "voxels", rate(voxels.size, call), copied / floats


def main():
    random = np.random.default_rng(0)
    grid = Grid((110, 120, 150))
    image = Volume(gaussian(random.normal(0, 3000, grid.shape).astype(np.float32), 2), grid)
    with using_threads(1):
        rows = [*search_rows(random, image), *filter_rows(image)]
    table = [
        [name, unit, f"{own / 1e6:,.0f}", f"{most / 1e6:,.0f}", f"{own / most:.1%}"] for name, unit, own, most in rows
    ]
    print(f"{machine()}, of which one is used.\n")
    print(markdown_table(["Kernel", "Counted in", "Millions a second", "Ceiling", "Share"], table))


if __name__ == "__main__":
    main()
