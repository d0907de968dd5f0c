"""The data term of Eq. 6: the mean absolute MIND difference of each supervoxel under each displacement."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from lungreg.features.mind import MIND_BITS
from lungreg.geometry.grid import Array, Grid
from lungreg.kernels.compiler import kernel
from lungreg.kernels.simd import LANES, bit_count, load, splat, store_first, to_float
from lungreg.kernels.threads import parallel_range
from lungreg.registration.supervoxel.adjacency import Supervoxels

_ROWS_AT_ONCE = 4


@dataclass(frozen=True)
class LabelCube:
    """The displacements of up to `steps` steps each way along each axis of a grid, with i running fastest."""

    step_voxels: Fraction
    steps: int

    @property
    def side(self) -> int:
        return 2 * self.steps + 1

    def moves_mm(self, grid: Grid) -> Array:
        index = np.indices((self.side,) * 3).reshape(3, -1).T[:, ::-1] - self.steps
        return grid.to_mm(index * float(self.step_voxels)) - grid.origin_mm


def fill_mind_costs(
    costs: Array,
    supervoxels: Supervoxels,
    fixed_words: Array,
    moving_words_on: Callable[[Grid], Array],
    cube: LabelCube,
    *,
    most_samples: int | None = None,
    nodes: Array | None = None,
) -> None:
    """Write `costs[supervoxel, label]`, from 0 to 1, from all voxels or from `most_samples` spread over each.

    With the mask `nodes`, only those supervoxels have a row.

    Descriptors are never interpolated, which would blur them and so favour some labels. Where steps are fractions of
    a voxel, the moving image is described anew on a grid shifted by each fraction that occurs.
    """
    grid = supervoxels.labels.grid
    stride, fractions = cube.step_voxels.numerator, cube.step_voxels.denominator
    margin = -(-cube.steps * stride // fractions)
    wider = Grid(np.add(grid.shape, 2 * margin), grid.spacing_mm, grid.to_mm([-margin] * 3), grid.direction)
    run = -(-wider.shape[2] * fractions // stride)
    row = run * stride
    first, (k, j, i) = _samples(supervoxels, most_samples, slice(None) if nodes is None else nodes)
    words = fixed_words[k, j, i]
    leftmost = (i + margin) * fractions - cube.steps * stride
    positions = (k * wider.shape[1] + j) * row + leftmost % stride * run + leftmost // stride
    whole, fraction = np.divmod(np.arange(-cube.steps, cube.steps + 1) * stride, fractions)
    row_offsets = ((whole[:, None] + margin) * wider.shape[1] + whole + margin) * row
    row_labels = np.arange(cube.side**2).reshape(cube.side, cube.side) * cube.side
    for along_k in np.unique(fraction):
        for along_j in np.unique(fraction):
            shifts_mm = [wider.to_mm(np.divide((n, along_j, along_k), fractions)) for n in range(fractions)]
            table = _label_order([moving_words_on(wider.shifted(at - wider.origin_mm)) for at in shifts_mm], stride)
            chosen = (fraction[:, None] == along_k) & (fraction == along_j)
            rows = np.column_stack([row_offsets[chosen], row_labels[chosen]])
            parallel_range(_sum_differences, len(costs), first, words, positions, table, rows, cube.side, costs)


def _samples(supervoxels: Supervoxels, most: int | None, nodes: Array | slice) -> tuple[Array, Array]:
    """Where each node's samples start, and their (k, j, i) as columns."""
    sizes, starts = supervoxels.sizes[nodes], supervoxels.first[:-1][nodes]
    counts = sizes if most is None else np.minimum(sizes, most)
    first = np.concatenate([[0], np.cumsum(counts)])
    rank = np.arange(first[-1]) - np.repeat(first[:-1], counts)
    rows = np.repeat(starts, counts) + (rank + 0.5) * np.repeat(sizes / counts, counts)
    return first, supervoxels.members[rows.astype(int)].T.astype(np.int32)


def _label_order(shifted_words: list[Array], stride: int) -> Array:
    """Flat words in which those of successive labels along i lie side by side, with room for a vector at the end.

    The copies that are shifted along i are interleaved into one fine row, which is then dealt out into `stride` runs.
    """
    depth, height, width = shifted_words[0].shape
    fractions = len(shifted_words)
    run = -(-width * fractions // stride)
    table = np.zeros(depth * height * stride * run + LANES, np.int32)
    runs = table[:-LANES].reshape(depth, height, stride, run)
    for n, words in enumerate(shifted_words):
        for column in range(min(stride, width)):
            along, which = divmod(column * fractions + n, stride)
            part = words[..., column::stride]
            runs[:, :, which, along::fractions][..., : part.shape[2]] = part
    return table


@kernel
def _sum_differences(
    start: int,
    stop: int,
    first: Array,
    words: Array,
    positions: Array,
    table: Array,
    rows: Array,
    side: int,
    costs: Array,
) -> None:
    """`rows` gives, for rows of labels along i, their offset in `table` and their first label."""
    last = len(rows) - 1
    for p in range(start, stop):
        scale = np.float32(1 / (MIND_BITS * (first[p + 1] - first[p])))
        for row in range(0, len(rows), _ROWS_AT_ONCE):
            for lane in range(0, side, LANES):
                a, b = rows[row, 0] + lane, rows[min(row + 1, last), 0] + lane
                c, d = rows[min(row + 2, last), 0] + lane, rows[min(row + 3, last), 0] + lane
                sum_a = sum_b = sum_c = sum_d = splat(0)
                for sample in range(np.uint64(first[p]), np.uint64(first[p + 1])):
                    word, at = words[sample], positions[sample]
                    sum_a += bit_count(load(table, at + a) ^ word)
                    sum_b += bit_count(load(table, at + b) ^ word)
                    sum_c += bit_count(load(table, at + c) ^ word)
                    sum_d += bit_count(load(table, at + d) ^ word)
                for n, bits in enumerate((sum_a, sum_b, sum_c, sum_d)):
                    label = rows[min(row + n, last), 1] + lane
                    store_first(costs, p * costs.shape[1] + label, to_float(bits) * scale, side - lane)
