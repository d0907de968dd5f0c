"""Functional lung: segments and tables on the exhale scan, and on a planning CT."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lungreg.analysis.checks.verdict import Check, all_passed
from lungreg.analysis.dose.figures import dose_figures
from lungreg.analysis.dose.plans import figures_side_by_side, histograms_side_by_side
from lungreg.analysis.regions.functional import functional_segments
from lungreg.analysis.regions.sums import regional_table
from lungreg.analysis.table import Table
from lungreg.analysis.ventilation.map_checks import MAP_CHECKS
from lungreg.geometry.dose import Dose
from lungreg.geometry.field import Motion
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import Segment
from lungreg.geometry.volume import Volume
from lungreg.io.images import write_volume
from lungreg.io.output import adding_to_result
from lungreg.io.segmentations import write_segments
from lungreg.io.tables import write_table
from lungreg.kernels.threads import side_by_side
from lungreg.results.copd import CopdFigures
from lungreg.results.format import SUMMARY
from lungreg.results.function_map import FunctionMap
from lungreg.results.ventilation import Ventilation
from lungreg.settings.functional import FunctionalSettings

if TYPE_CHECKING:
    from pydicom import Dataset

PLAN_MAP, PLAN_SEGMENTS = "planning_ventilation.nrrd", "planning_functional_lung.seg.nrrd"
PLAN_FILES = PLAN_MAP, PLAN_SEGMENTS, "dose.csv", "dose_function_histogram.csv"
"""Written only with a planning CT, or its dose. Those of one plan must not stay beside those of another."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """Everything here but `source` lies on the planning CT."""

    function: FunctionMap
    source: FunctionMap
    """The map before it was warped, on its own scan."""
    motion: Motion
    """Its forward field takes a point of the planning CT to that scan."""
    lungs: Volume
    """The lungs minus the tumour."""
    tumour: Volume | None
    tumour_name: str
    percentiles: Volume
    segments: dict[str, Segment]
    checks: list[Check]
    """Those of the registration that warped the map, and of how the map and the contours fit."""
    description: str
    """Which contours were used."""
    structure_set: Dataset | None
    doses: dict[str, Dose]
    """By the name of the plan."""
    levels_gy: tuple[float, ...]

    @property
    def ct(self) -> Scan:
        return self.function.scan

    @property
    def map(self) -> Volume:
        return self.function.values

    @property
    def dose(self) -> Dose | None:
        """That of the first plan."""
        return next(iter(self.doses.values()), None)

    @property
    def passed(self) -> bool:
        return all_passed(self.checks)

    @property
    def figures_by_plan(self) -> dict[str, Table]:
        return {name: tables[0] for name, tables in self._dose_tables.items()}

    @property
    def histograms_by_plan(self) -> dict[str, Table]:
        return {name: tables[1] for name, tables in self._dose_tables.items()}

    @cached_property
    def dose_figures(self) -> Table | None:
        """With several plans it has a column for the plan, and rows of differences."""
        return replace(figures_side_by_side(self.figures_by_plan), note=self._note) if self.doses else None

    @cached_property
    def histogram(self) -> Table | None:
        return histograms_side_by_side(self.histograms_by_plan) if self.doses else None

    @cached_property
    def unknown_ml(self) -> float:
        """The part of `lungs` in which the map has no measured value."""
        return np.count_nonzero((self.lungs.voxels != 0) & (self.function.known.voxels == 0)) * self.ct.grid.voxel_ml

    @cached_property
    def _dose_tables(self) -> dict[str, tuple[Table, Table]]:
        known = (
            Volume(self.map.voxels * self.function.known.voxels, self.map.grid) if self.function.unknown else self.map
        )
        return {
            name: dose_figures(dose, known, self.lungs, self.segments, self.levels_gy)
            for name, dose in self.doses.items()
        }

    @property
    def _note(self) -> str:
        notes = [self.description]
        if self.unknown_ml >= 0.5:
            share = self.unknown_ml / (np.count_nonzero(self.lungs.voxels) * self.ct.grid.voxel_ml)
            notes.append(
                f"Function is unknown in {self.unknown_ml:.0f} ml ({share:.1%}), with any lung that the map does not "
                "reach. That has no weight, and is neither functional nor low-function lung."
            )
        for name, dose in self.doses.items():
            notes.append(_dose_note("The dose" if len(self.doses) == 1 else f"The dose of {name}", dose))
        return " ".join(filter(None, notes))


@dataclass(frozen=True, eq=False)
class FunctionalLung:
    """What `functional_lung` gives. All but `plan` lies on the exhale scan, and is computed when first asked for."""

    result: Ventilation
    function: FunctionMap
    """The result's map, or the one that was given in its place."""
    source: FunctionMap
    """The same on its own scan."""
    settings: FunctionalSettings
    copd: CopdFigures
    plan: Plan | None

    @property
    def lobes(self) -> dict[str, Segment]:
        return self.copd.lobes

    @property
    def result_checks(self) -> list[Check]:
        """The result's checks, without those of its map if another stands in its place."""
        return [check for check in self.result.checks if self.function.is_ours or check.name not in MAP_CHECKS]

    @property
    def added_checks(self) -> list[Check]:
        return [*self.function.checks, *(self.plan.checks if self.plan else [])]

    @property
    def percentiles(self) -> Volume:
        """Each lung voxel's percentile of the map, from 1 to 100; 0 outside the lungs, and in unknown lung."""
        return self._cut[0]

    @property
    def segments(self) -> dict[str, Segment]:
        """The functional lung first, and then the rest of the lungs."""
        return self._cut[1]

    @cached_property
    def regions(self) -> Table:
        functional = next(iter(self.segments.values()))
        return regional_table(self.function.values, self.function.lungs, functional, self.lobes)

    @property
    def response_map(self) -> Volume:
        return self.copd.response_map

    @property
    def response_segments(self) -> dict[str, Segment]:
        return self.copd.response_segments

    @property
    def densities(self) -> Table:
        return self.copd.densities

    @property
    def mechanics(self) -> Table:
        return self.copd.mechanics

    @property
    def tables(self) -> dict[str, Table]:
        """Every table, by the name of its file."""
        return {"densities": self.densities, "mechanics": self.mechanics} | self._own_tables

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Add the maps, segments and tables to a folder, usually the result's. Returns the files."""
        is_result = Path(folder, SUMMARY).expanduser().is_file()
        with adding_to_result(folder, PLAN_FILES if self.plan else (), is_result=is_result) as staging:
            self.write_files(staging)
            return [Path(folder, file.name) for file in sorted(staging.iterdir())]

    def write_files(self, folder: Path) -> None:
        steps: list[Callable[[], object]] = [
            partial(self.copd.write_files, folder),
            partial(write_volume, self.percentiles, folder / "percentiles.nrrd"),
            partial(write_segments, self.segments, folder / "functional_lung.seg.nrrd"),
            *(partial(write_table, table.rows, folder / f"{name}.csv") for name, table in self._own_tables.items()),
        ]
        if self.plan:
            steps.append(partial(write_volume, self.plan.map, folder / PLAN_MAP))
            steps.append(partial(write_segments, self.plan.segments, folder / PLAN_SEGMENTS))
        side_by_side(*steps)

    @property
    def _own_tables(self) -> dict[str, Table]:
        tables = {"regions": self.regions}
        if self.plan and self.plan.dose_figures and self.plan.histogram:
            tables |= {"dose": self.plan.dose_figures, "dose_function_histogram": self.plan.histogram}
        return tables

    @cached_property
    def _cut(self) -> tuple[Volume, dict[str, Segment]]:
        return functional_segments(self.function.values, self.function.lungs, self.settings, self.function.unknown)


def _dose_note(subject: str, dose: Dose) -> str:
    if dose.header is None or (summation := dose.header.get("DoseSummationType") or "PLAN") in ("PLAN", "MULTI_PLAN"):
        return ""
    if (comment := str(dose.header.get("DoseComment", ""))).startswith("Sum of ") and comment.endswith(" beam doses"):
        return f"{subject} is the {comment.lower()}."
    return f"{subject} is not that of a whole plan: its type is {summation}."
