"""The figures of COPD research by lung and lobe: densitometry, the parametric response map (PRM) and mechanics."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from lungreg.analysis.regions.densitometry import LAA, MEASURES, RATIO, VOLUME, densitometry, density_ratio, in_phase
from lungreg.analysis.regions.lobes import lobe_sources
from lungreg.analysis.regions.mechanics import mechanics_table
from lungreg.analysis.regions.response_map import CLASSES, response_map, response_shares
from lungreg.analysis.regions.sums import REGION, Regions
from lungreg.analysis.table import Table
from lungreg.geometry.segment import Segment, pasted
from lungreg.geometry.volume import Volume
from lungreg.io.images import write_volume
from lungreg.io.segmentations import write_segments
from lungreg.io.tables import write_table
from lungreg.results.ventilation import Ventilation
from lungreg.settings.copd import CopdSettings

FORMER_KEYS = {
    "inhale_below_950_percent": in_phase(LAA[-950], "inhale"),
    "exhale_below_856_percent": in_phase(LAA[-856], "exhale"),
}
"""Columns that tables also have under the keys of the first release."""


@dataclass(frozen=True, eq=False)
class CopdFigures:
    """Everything lies on the exhale scan, and is computed when first asked for."""

    result: Ventilation
    settings: CopdSettings
    lobes: dict[str, Segment]

    @cached_property
    def response_map(self) -> Volume:
        """The PRM, with the labels of `lungreg.analysis.regions.response_map.CLASSES`."""
        pair = self.result
        return response_map(pair.exhale, pair.inhale, pair.motion.forward, pair.exhale_lungs, self.settings)

    @property
    def response_segments(self) -> dict[str, Segment]:
        grid, box = self.response_map.grid, self.response_map.bounding_box()
        return {
            name: Segment(pasted((self.response_map.voxels[box] == value).view(np.uint8), box, grid), grid, colour)
            for value, (name, colour) in CLASSES.items()
        }

    @cached_property
    def indices(self) -> dict[str, Volume]:
        """The anisotropic deformation index "adi" and the slab-rod index "sri", 0 outside the lungs."""
        return {name: self.result.extra_map(name) for name in ("adi", "sri")}

    @cached_property
    def densities(self) -> Table:
        pair = self.result
        phases = {
            "exhale": densitometry(pair.exhale, self.regions),
            "inhale": densitometry(pair.inhale, Regions(pair.inhale_lungs, pair.lobes_on_moving(self.lobes))),
        }
        measured = {in_phase(column, name): phase[column] for name, phase in phases.items() for column in MEASURES}
        columns = {
            REGION: self.regions.names,
            **{in_phase(VOLUME, name): phase[VOLUME] for name, phase in phases.items()},
            **{
                replace(column, key=key, help=f"The same as {column.key}."): measured[column]
                for key, column in FORMER_KEYS.items()
            },
            **response_shares(self.response_map, self.regions),
            **measured,
            RATIO: density_ratio(**phases),
        }
        notes = (
            self.settings.prm_description,
            "Thresholds are meant for scans at full inspiration and expiration; on a 4DCT they diagnose nothing.",
            lobe_sources(self.lobes),
        )
        return Table.of("Densitometry and PRM", columns, " ".join(filter(None, notes)))

    @cached_property
    def mechanics(self) -> Table:
        pair = self.result
        return mechanics_table(self.regions, pair.deformation_indices, pair.ventilation, self.settings.defect_threshold)

    @cached_property
    def regions(self) -> Regions:
        return Regions(self.result.exhale_lungs, self.lobes)

    def write_files(self, folder: Path, *, indices: bool = True) -> None:
        """The PRM and the two tables, and with `indices` their maps."""
        write_segments(self.response_segments, folder / "response_map.seg.nrrd")
        write_table(self.densities.rows, folder / "densities.csv")
        write_table(self.mechanics.rows, folder / "mechanics.csv")
        for name, volume in self.indices.items() if indices else ():
            write_volume(volume, folder / f"{name}.nrrd")
