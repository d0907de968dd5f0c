"""The voxels of each supervoxel, and which supervoxels touch."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.geometry.volume import Volume
from lungreg.kernels.compiler import kernel
from lungreg.registration.supervoxel.connectivity import framed


@dataclass(frozen=True, eq=False)
class Supervoxels:
    """A label map whose supervoxels are numbered from 0 without a gap."""

    labels: Volume

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.labels.voxels.ravel())

    @cached_property
    def first(self) -> Array:
        """Where each supervoxel's rows start in `members`, and where the last one's stop."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    @cached_property
    def members(self) -> Array:
        """Every voxel's (k, j, i), supervoxel after supervoxel, each in the order of the array."""
        members = np.empty((self.labels.voxels.size, 3), np.int16)
        _list_members(self.labels.voxels, self.first.copy(), members)
        return members

    @cached_property
    def centres_mm(self) -> Array:
        sums = np.add.reduceat(self.members, self.first[:-1], dtype=np.int64)
        return self.labels.grid.to_mm(sums[:, ::-1] / self.sizes[:, None])

    def means(self, voxels: Array) -> Array:
        return np.bincount(self.labels.voxels.ravel(), voxels.ravel()) / self.sizes

    def edges(self) -> Array:
        """The pairs that share a face, as rows with the lower number first."""
        labels, steps = framed(self.labels.voxels)
        edges = np.empty((3 * self.labels.voxels.size, 2), np.int32)
        last_met_by = np.full(len(self.sizes), -1, np.int32)
        return edges[: _list_edges(labels, steps, self.first, self.members, last_met_by, edges)].copy()


@kernel
def _list_members(labels: Array, next_row: Array, members: Array) -> None:
    for k in range(labels.shape[0]):
        for j in range(labels.shape[1]):
            for i in range(labels.shape[2]):
                row = next_row[labels[k, j, i]]
                next_row[labels[k, j, i]] = row + 1
                members[row, 0], members[row, 1], members[row, 2] = k, j, i


@kernel
def _list_edges(labels: Array, steps: Array, first: Array, members: Array, last_met_by: Array, edges: Array) -> int:
    count = 0
    for p in range(len(last_met_by)):
        for row in range(first[p], first[p + 1]):
            voxel = (members[row, 0] + 1) * steps[0] + (members[row, 1] + 1) * steps[1] + members[row, 2] + 1
            for side in range(6):
                q = max(labels[voxel + steps[side]], 0)
                if (q > p) & (last_met_by[q] != p):
                    last_met_by[q] = p
                    edges[count, 0], edges[count, 1] = p, q
                    count += 1
    return count
