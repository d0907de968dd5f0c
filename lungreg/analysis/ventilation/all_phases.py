"""All phases of a 4DCT as one pair: ventilation is the slope of each place's volume against the depth of breath.

The slope of a straight line through all phases has less noise than the difference of two. The way out of a breath
differs from the way in, and the heart beats as it will, but neither follows the depth, so both cancel.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lungreg.analysis.trajectory import weighted_sum
from lungreg.analysis.ventilation.pair import Matched
from lungreg.geometry.grid import Array


def along_the_breath(pair: Matched, others: Sequence[Matched]) -> Matched:
    """The pair as the lines through all phases have it at its two ends. The `others` share its exhale scan."""
    phases = [pair, *others]
    parenchyma = np.logical_and.reduce([phase.parenchyma for phase in phases])
    if not parenchyma.any():
        return pair
    growths = np.array([0, *(phase.jacobian[parenchyma].mean(dtype=float) - 1 for phase in phases)])
    if growths[1] <= 0:
        return pair
    depths = growths / growths[1]
    slopes = (depths - depths.mean()) / ((depths - depths.mean()) ** 2).sum()
    at_exhale = 1 / len(depths) - depths.mean() * slopes
    tissue = [pair.exhale, *(phase.inhale for phase in phases)]
    moved = list(zip(slopes[1:].tolist(), (phase.forward for phase in phases), strict=True))
    return replace(
        pair,
        exhale=_sum(at_exhale, tissue),
        inhale=_sum(at_exhale + slopes, tissue),
        jacobian=1 + _sum(slopes[1:], [phase.jacobian - 1 for phase in phases]),
        parenchyma=parenchyma,
        forward=weighted_sum(moved, pair.forward.grid),
    )


def _sum(weights: Array, arrays: list[Array]) -> Array:
    total = np.zeros_like(arrays[0])
    for weight, array in zip(weights.tolist(), arrays, strict=True):
        total += weight * array
    return total
