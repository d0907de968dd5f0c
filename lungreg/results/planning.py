"""Functional lung: segments and tables on the exhale scan, and on a planning CT."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from lungreg.analysis.checks.verdict import Check, all_passed
from lungreg.analysis.dose.figures import dose_figures
from lungreg.analysis.regions.functional import functional_segments
from lungreg.analysis.regions.response_map import CLASSES, density_table, response_map
from lungreg.analysis.regions.sums import regional_table
from lungreg.analysis.table import Table
from lungreg.geometry.dose import Dose
from lungreg.geometry.field import Motion
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import Segment, pasted
from lungreg.geometry.volume import Volume
from lungreg.io.images import write_volume
from lungreg.io.output import adding_to_result
from lungreg.io.segmentations import write_segments
from lungreg.io.tables import write_table
from lungreg.kernels.threads import parallel_map
from lungreg.results.format import SUMMARY
from lungreg.results.ventilation import Ventilation
from lungreg.settings.functional import FunctionalSettings

PLAN_FILES = (
    "planning_ventilation.nrrd",
    "planning_functional_lung.seg.nrrd",
    "dose.csv",
    "dose_function_histogram.csv",
)
"""Written only with a planning CT, or its dose. Earlier ones must not stay beside the files of a run without."""


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything here lies on the planning CT."""

    ct: Scan
    motion: Motion
    """Its forward field takes a point of the planning CT to the exhale scan."""
    map: Volume
    lungs: Volume
    """The lungs minus the tumour."""
    percentiles: Volume
    segments: dict[str, Segment]
    checks: list[Check]
    """Those of the registration that carried the map, and of how the map and the contours fit."""
    description: str
    """Which contours were used."""
    dose: Dose | None = None

    @property
    def passed(self) -> bool:
        return all_passed(self.checks)

    @property
    def dose_figures(self) -> Table | None:
        return self._dose_tables and self._dose_tables[0]

    @property
    def histogram(self) -> Table | None:
        return self._dose_tables and self._dose_tables[1]

    @cached_property
    def _dose_tables(self) -> tuple[Table, Table] | None:
        if self.dose is None:
            return None
        figures, histogram = dose_figures(self.dose, self.map, self.lungs, self.segments)
        return replace(figures, note=f"{self.description} {_dose_note(self.dose)}".strip()), histogram


@dataclass(frozen=True, eq=False)
class FunctionalLung:
    """What `functional_lung` gives. All but `plan` lies on the exhale scan, and is computed when first asked for."""

    result: Ventilation
    settings: FunctionalSettings
    lobes: dict[str, Segment]
    plan: Plan | None

    @property
    def percentiles(self) -> Volume:
        """Each lung voxel's percentile of the map, from 1 to 100; 0 outside the lungs."""
        return self._cut[0]

    @property
    def segments(self) -> dict[str, Segment]:
        """The functional lung first, and then the rest of the lungs."""
        return self._cut[1]

    @cached_property
    def regions(self) -> Table:
        functional = next(iter(self.segments.values()))
        return regional_table(self.result.ventilation, self.result.exhale_lungs, functional, self.lobes)

    @cached_property
    def response_map(self) -> Volume:
        """The parametric response map, with the labels of `lungreg.analysis.regions.response_map.CLASSES`."""
        pair = self.result
        return response_map(pair.exhale, pair.inhale, pair.motion.forward, pair.exhale_lungs)

    @property
    def response_segments(self) -> dict[str, Segment]:
        grid, box = self.response_map.grid, self.response_map.bounding_box()
        return {
            name: Segment(pasted((self.response_map.voxels[box] == value).view(np.uint8), box, grid), grid, colour)
            for value, (name, colour) in CLASSES.items()
        }

    @cached_property
    def densities(self) -> Table:
        pair = self.result
        scans, lungs = (pair.exhale, pair.inhale), (pair.exhale_lungs, pair.inhale_lungs)
        return density_table(*scans, pair.motion, *lungs, self.response_map, self.lobes)

    @property
    def tables(self) -> dict[str, Table]:
        """Every table, by the name of its file."""
        tables = {"regions": self.regions, "densities": self.densities}
        if self.plan and self.plan.dose_figures and self.plan.histogram:
            tables |= {"dose": self.plan.dose_figures, "dose_function_histogram": self.plan.histogram}
        return tables

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Add the maps, segments and tables to a folder, usually the result's. Returns the files."""
        is_result = Path(folder, SUMMARY).expanduser().is_file()
        with adding_to_result(folder, PLAN_FILES, is_result=is_result) as staging:
            self.write_files(staging)
            return [Path(folder, file.name) for file in sorted(staging.iterdir())]

    def write_files(self, folder: Path) -> None:
        files = [
            (write_volume, self.percentiles, "percentiles.nrrd"),
            (write_segments, self.segments, "functional_lung.seg.nrrd"),
            (write_segments, self.response_segments, "response_map.seg.nrrd"),
            *((write_table, table.rows, f"{name}.csv") for name, table in self.tables.items()),
        ]
        if self.plan:
            files.append((write_volume, self.plan.map, "planning_ventilation.nrrd"))
            files.append((write_segments, self.plan.segments, "planning_functional_lung.seg.nrrd"))
        parallel_map(lambda file: file[0](file[1], folder / file[2]), files)  # type: ignore[operator]

    @cached_property
    def _cut(self) -> tuple[Volume, dict[str, Segment]]:
        return functional_segments(self.result.ventilation, self.result.exhale_lungs, self.settings)


def _dose_note(dose: Dose) -> str:
    summation = "PLAN" if dose.header is None else dose.header.get("DoseSummationType") or "PLAN"
    return (
        "" if summation in ("PLAN", "MULTI_PLAN") else f"The dose is not that of a whole plan: its type is {summation}."
    )
