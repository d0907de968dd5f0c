"""Hyper-labels found after the motion: section II-G of Heinrich et al. (2013), with the displacements held fixed.

The labels are signed, even steps in `log(1 + ν)`, so that they cover lung that shrinks as well as a breath-hold.
"""

from __future__ import annotations

import numpy as np

from lungreg.analysis.ventilation.pair import LEAST_TISSUE, Matched
from lungreg.analysis.ventilation.smoothing import SmoothingInside
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.resample import regrid, resample
from lungreg.geometry.volume import Volume
from lungreg.registration.tree.min_sum import best_labels
from lungreg.registration.tree.spanning_tree import lattice_edges, minimum_spanning_tree

_STEP = 0.02
_FACTORS = np.exp(_STEP * np.arange(-25, 71), dtype=np.float32)  # 1 + ν, from 0.61 to 4.06
_SAMPLE_MM = 4.0  # a node owns two samples along each axis
_BLUR_MM = 2.0  # on raw voxels, noise in the inhale scan would pull the least SAD toward small factors
_BETA = 4.0  # weighs a squared step in log(1 + ν) against the SAD as a share of the mean exhale density
_TREES = 3


def hyper_labels(lung: Matched, mass_ratio: float, smoothing_mm: float, seed: int) -> Array:
    """`ν` on the lung's grid: the mean of the best labellings on a few image-derived trees, smoothed."""
    sample_mm = _SAMPLE_MM * lung.size
    nodes = lung.grid.respaced(2 * sample_mm)
    samples = Grid(2 * np.array(nodes.shape), sample_mm, nodes.to_mm([-0.25] * 3), nodes.direction)
    blurred = SmoothingInside(Volume(lung.readable, lung.grid), _BLUR_MM * lung.size, lung.size)
    exhale, inhale, weight = (
        _by_node(regrid(Volume(values, lung.grid), samples).voxels)
        for values in (blurred(lung.exhale), blurred(lung.inhale) / np.float32(mass_ratio), lung.readable)
    )
    inside = weight.sum(axis=-1) > 0
    exhale, inhale, weight = exhale[inside], inhale[inside], weight[inside]
    costs = _sad(exhale, inhale, weight)
    edges = lattice_edges(inside)[0]
    unlike = np.abs(exhale[edges[:, 0]] - exhale[edges[:, 1]]).mean(axis=1)
    random = np.random.default_rng(seed)
    labels = np.zeros(nodes.shape, np.float32)
    for _ in range(_TREES):
        tree = minimum_spanning_tree(len(costs), edges, unlike * random.uniform(0.2, 1, len(edges)))
        labels[inside] += (_FACTORS[best_labels(costs.copy(), tree, _BETA * _STEP**2)[:, 0]] - 1) / _TREES
    trust = np.zeros(nodes.shape, np.float32)
    trust[inside] = weight.mean(axis=1)
    rest_mm = np.sqrt(max(smoothing_mm**2 - sample_mm**2, 0))
    smoothed = SmoothingInside(Volume(trust, nodes), rest_mm, lung.size)(labels)
    return resample(Volume(smoothed, nodes), lung.grid).voxels


def _by_node(samples: Array) -> Array:
    """`[k, j, i, 8]`."""
    k, j, i = (count // 2 for count in samples.shape)
    return samples.reshape(k, 2, j, 2, i, 2).transpose(0, 2, 4, 1, 3, 5).reshape(k, j, i, 8)


def _sad(exhale: Array, inhale: Array, weight: Array) -> Array:
    """The data term of Eq. 7, `[node, label]`."""
    scale = weight / np.float32(8 * max(np.average(exhale, weights=weight), LEAST_TISSUE))
    costs = np.zeros((len(exhale), len(_FACTORS)), np.float32)
    for before, after in zip((exhale * scale).T, (inhale * scale).T, strict=True):
        costs += np.abs(before[:, None] - _FACTORS * after[:, None])
    return costs
