"""How well a registration aligns the lobes that were given for both scans."""

from __future__ import annotations

import numpy as np

from lungreg.analysis.checks.verdict import Check, at_least
from lungreg.analysis.regions.lobes import LOBES
from lungreg.geometry.field import Field
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume

LOBE_DICE = "Lobe Dice"
LOWEST_LOBE_DICE = 0.8  # AAPM TG-132, for contours


def lobe_dice(lobes: tuple[Volume, Volume], scans: tuple[Scan, Scan], forward: Field) -> dict[str, float]:
    """The Dice of each lobe that both label maps have, on the fixed scan and where both scans have data."""
    fixed, moving = lobes
    warped = resample(moving, fixed.grid, forward, order="nearest", outside=0).voxels
    count = len(LOBES) + 1
    both = Volume(fixed.voxels * np.uint8(count) + warped, fixed.grid)
    part = both.cropped(both.bounding_box())
    covered = scans[0].has_data(part.grid) & scans[1].has_data(part.grid, forward)
    pairs = np.bincount(part.voxels[covered & (part.voxels != 0)], minlength=count**2).reshape(count, count)
    in_fixed, in_moving = pairs.sum(axis=1), pairs.sum(axis=0)
    return {
        lobe: round(float(2 * pairs[n, n] / (in_fixed[n] + in_moving[n])), 4)
        for n, lobe in enumerate(LOBES, 1)
        if in_fixed[n] and in_moving[n]
    }


def check_lobes(dice: dict[str, float]) -> Check:
    """The mean is judged, since a small middle lobe loses much of its Dice to a voxel at its fissures."""
    if not dice:
        return Check(LOBE_DICE, "fail", "The two lobe maps have no lobe in common.", 0.0, LOWEST_LOBE_DICE)
    mean = float(np.mean(list(dice.values())))
    each = ", ".join(f"{lobe.lower().removesuffix(' lobe')} {value:.3f}" for lobe, value in dice.items())
    finding = f"The registered lobes overlap with a mean Dice of {mean:.3f}: {each}."
    return at_least(LOBE_DICE, mean, LOWEST_LOBE_DICE, finding, "The registration or a lobe map is wrong.")
