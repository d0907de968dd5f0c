"""Clusters made connected: each large piece becomes a supervoxel, and each small one joins a neighbour."""

from __future__ import annotations

import numpy as np

from lungreg.geometry.grid import Array
from lungreg.kernels.compiler import kernel

_INSIDE = np.s_[1:-1, 1:-1, 1:-1]


def framed(voxels: Array) -> tuple[Array, Array]:
    """Whole numbers as flat int32 within a frame of −1, and the steps from a voxel to its six neighbours there."""
    frame = np.full(np.add(voxels.shape, 2), -1, np.int32)
    frame[_INSIDE] = voxels
    steps = np.array(frame.strides) // frame.itemsize
    return frame.ravel(), np.concatenate([steps, -steps])


def connected_labels(clusters: Array, image: Array, smallest: int) -> Array:
    """Labels from 0 whose voxels are joined by faces, as int32.

    A piece of fewer than `smallest` voxels joins the touching supervoxel whose mean in `image` is nearest its own.
    """
    owners, steps = framed(clusters)
    pieces = np.full_like(owners, -1)
    voxels, starts = np.empty(clusters.size, np.int32), np.zeros(clusters.size + 1, np.int32)
    count = _flood_pieces(owners, steps, pieces, voxels, starts)
    piece_of = pieces.reshape(np.add(clusters.shape, 2))[_INSIDE]
    sizes = np.diff(starts[: count + 1])
    means = np.bincount(piece_of.ravel(), image.ravel(), count) / sizes
    large = sizes >= min(smallest, sizes.max())
    hosts = np.where(large, np.arange(count), -1)
    _find_hosts(pieces, steps, voxels, starts, means, hosts)
    return (np.cumsum(large, dtype=np.int32) - 1)[hosts][piece_of]


@kernel
def _flood_pieces(owners: Array, steps: Array, pieces: Array, voxels: Array, starts: Array) -> int:
    """Number the connected pieces, and list each one's `voxels` from its place in `starts`. Wipes `owners`."""
    count, listed = 0, 0
    for seed in range(len(owners)):
        owner = owners[seed]
        if owner < 0:
            continue
        done = listed
        voxels[listed], owners[seed] = seed, -1
        listed += 1
        while done < listed:
            voxel = voxels[done]
            pieces[voxel] = count
            done += 1
            for side in range(6):
                if owners[voxel + steps[side]] == owner:
                    voxels[listed], owners[voxel + steps[side]] = voxel + steps[side], -1
                    listed += 1
        count += 1
        starts[count] = listed
    return count


@kernel
def _find_hosts(pieces: Array, steps: Array, voxels: Array, starts: Array, means: Array, hosts: Array) -> None:
    homeless = True
    while homeless:
        homeless = False
        for piece in range(len(hosts)):
            if hosts[piece] >= 0:
                continue
            best, least_contrast = -1, np.inf
            for n in range(starts[piece], starts[piece + 1]):
                for side in range(6):
                    other = pieces[voxels[n] + steps[side]]
                    if other >= 0 and hosts[other] >= 0 and abs(means[hosts[other]] - means[piece]) < least_contrast:
                        best, least_contrast = hosts[other], abs(means[hosts[other]] - means[piece])
            hosts[piece] = best
            homeless |= best < 0
