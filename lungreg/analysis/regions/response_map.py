"""The parametric response map of a COPD pair (Galbán et al., Nature Medicine 18, 2012), from plain HU."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from lungreg.analysis.regions.sums import REGION, Regions
from lungreg.analysis.table import Column, Table
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.masks import moved_mask
from lungreg.geometry.resample import resample
from lungreg.geometry.segment import pasted
from lungreg.geometry.volume import Volume

EMPHYSEMA_HU, AIR_TRAPPING_HU = -950, -856
NORMAL, SMALL_AIRWAYS, EMPHYSEMA, UNCLASSIFIED = 1, 2, 3, 4
CLASSES = {
    NORMAL: ("Normal", (0.20, 0.65, 0.30)),
    SMALL_AIRWAYS: ("Small airways", (0.95, 0.85, 0.15)),
    EMPHYSEMA: ("Emphysema", (0.85, 0.15, 0.15)),
    UNCLASSIFIED: ("Unclassified", (0.60, 0.55, 0.75)),
}
_NOT_SCANNED = np.iinfo(np.int16).min


def response_map(exhale: Volume, inhale: Volume, forward: Field, exhale_lungs: Volume) -> Volume:
    """The class of each exhale lung voxel. What the inhale scan does not cover is unclassified."""
    box = exhale_lungs.bounding_box()
    # Nearest, since interpolation would narrow the noise and so lower the share under a threshold.
    inhale_hu = resample(inhale, exhale.grid.cropped(box), forward, order="nearest", outside=_NOT_SCANNED).voxels
    trapped, empty = exhale.voxels[box] < AIR_TRAPPING_HU, inhale_hu < EMPHYSEMA_HU
    classes = np.array([NORMAL, SMALL_AIRWAYS, UNCLASSIFIED, EMPHYSEMA], np.uint8)[trapped + empty * np.uint8(2)]
    classes[inhale_hu == _NOT_SCANNED] = UNCLASSIFIED
    return Volume(pasted(classes * (exhale_lungs.voxels[box] != 0), box, exhale.grid), exhale.grid)


def density_table(
    exhale: Volume,
    inhale: Volume,
    motion: Motion,
    exhale_lungs: Volume,
    inhale_lungs: Volume,
    response: Volume,
    lobes: Mapping[str, Volume] | None = None,
) -> Table:
    """Volumes, low-attenuation shares and response classes by lung and lobe. The lobes lie on the exhale scan."""
    inhale_lobes = {name: moved_mask(lobe, inhale.grid, motion.swapped()) for name, lobe in (lobes or {}).items()}
    out, deep = Regions(exhale_lungs, lobes), Regions(inhale_lungs, inhale_lobes)
    empty, trapped = deep.means(deep.values(inhale) < EMPHYSEMA_HU), out.means(out.values(exhale) < AIR_TRAPPING_HU)
    columns = {
        REGION: out.names,
        Column("exhale_ml", "Exhale", "ml", 0): out.volumes_ml,
        Column("inhale_ml", "Inhale", "ml", 0): deep.volumes_ml,
        Column("inhale_below_950_percent", "Inhale < −950 HU", "%"): 100 * empty,
        Column("exhale_below_856_percent", "Exhale < −856 HU", "%"): 100 * trapped,
    }
    classes = out.values(response)
    for value, (name, _) in CLASSES.items():
        columns[Column(f"{name.lower().replace(' ', '_')}_percent", name, "%")] = 100 * out.means(classes == value)
    note = "The thresholds are meant for scans at full inspiration and expiration; on a 4DCT they diagnose nothing."
    return Table.of("Density and parametric response", columns, note)
