"""Two maps of the same lungs, compared on the first one's exhale scan."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from lungreg.analysis.checks.verdict import Check, all_passed
from lungreg.analysis.dose.figures import reaches
from lungreg.analysis.regions.functional import percentile_ranks
from lungreg.analysis.regions.sums import REGION, Regions
from lungreg.analysis.table import Column, Table, ratio
from lungreg.analysis.ventilation.agreement import (
    ZONE_PERCENT,
    Agreement,
    breath_scale,
    change_columns,
    dose_response,
    spearman_by_region,
)
from lungreg.geometry.dose import Dose
from lungreg.geometry.field import Motion
from lungreg.geometry.grid import Array
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import Segment, scattered
from lungreg.geometry.volume import Volume
from lungreg.io.images import write_volume
from lungreg.io.tables import write_table
from lungreg.kernels.threads import parallel_map, side_by_side
from lungreg.results.format import FORMAT_VERSION, Summary, write_summary
from lungreg.results.function_map import FunctionMap
from lungreg.results.ventilation import Ventilation
from lungreg.version import VERSION

HIGH_DOSE_GY = 20.0


@dataclass(frozen=True, eq=False)
class PlacedDose:
    dose: Dose
    ct: Scan
    """The scan that it was calculated on."""
    motion: Motion
    """Its forward field takes a point of the exhale scan there."""
    values_gy: Array
    """At the compared voxels."""


@dataclass(frozen=True)
class ComparisonFigures:
    """docs/comparing.md explains each."""

    spearman: float
    dice_high: float
    dice_low: float
    compared_ml: float
    smoothing_mm: float
    first_smoothing_mm: float
    second_smoothing_mm: float
    breath_scale: float
    change_above_20_gy_percent: float | None


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Comparison:
    result: Ventilation
    second_map: FunctionMap
    """As it was given, on its own scan."""
    second_result: Ventilation | None
    motion: Motion
    """Its forward field takes a point of the exhale scan to the second map's scan."""
    lungs: Volume
    """The lung in which both maps are known: 1 on the right and 2 on the left."""
    values: tuple[Array, Array]
    """Both maps at the voxels of `lungs`, at one resolution but not yet scaled."""
    smoothing_mm: float
    added_smoothing_mm: tuple[float, float]
    lobes: dict[str, Segment]
    dose: PlacedDose | None
    check_groups: dict[str, list[Check]]

    def __repr__(self) -> str:
        verdict = "checks passed" if self.passed else "CHECKS FAILED"
        return f"<Comparison: Spearman {self.measured.spearman:.3f}, {verdict}>"

    @property
    def checks(self) -> list[Check]:
        return [check for group in self.check_groups.values() for check in group]

    @property
    def passed(self) -> bool:
        return all_passed(self.checks)

    @cached_property
    def scaling(self) -> tuple[float, str]:
        """What the second map is divided by, and how that was found."""
        return breath_scale(*self.values, self.dose.values_gy if self.dose else None)

    @cached_property
    def ranks(self) -> list[Array]:
        return parallel_map(percentile_ranks, self.values)

    @cached_property
    def first(self) -> Volume:
        return self._volume(self.values[0])

    @cached_property
    def second(self) -> Volume:
        """In the units of the first map, and at its depth of breath."""
        return self._volume(self._scaled)

    @cached_property
    def change(self) -> Volume:
        """`second` minus `first`."""
        return self._volume(self._scaled - self.values[0])

    @cached_property
    def measured(self) -> ComparisonFigures:
        first, loss = self.values[0], None
        if self.dose and (high := reaches(self.dose.values_gy, HIGH_DOSE_GY)).any() and first[high].sum() > 0:
            loss = 100 * float(self._scaled[high].sum(dtype=float) / first[high].sum(dtype=float) - 1)
        return ComparisonFigures(
            **asdict(Agreement.of(*self.ranks)),
            compared_ml=len(first) * self.lungs.grid.voxel_ml,
            smoothing_mm=self.smoothing_mm,
            first_smoothing_mm=self.added_smoothing_mm[0],
            second_smoothing_mm=self.added_smoothing_mm[1],
            breath_scale=self.scaling[0],
            change_above_20_gy_percent=loss,
        )

    @property
    def figures(self) -> Summary:
        """`measured` by name."""
        return {name: value and round(float(value), 4) for name, value in asdict(self.measured).items()}

    @cached_property
    def agreement(self) -> Table:
        figures = self.measured
        columns = {
            Column("region", "Region"): ["Lung known in both"],
            Column("volume_ml", "Volume", "ml", 0): [figures.compared_ml],
            Column("spearman", "Spearman", decimals=3): [figures.spearman],
            Column("dice_high", "Dice, high zones", decimals=3): [figures.dice_high],
            Column("dice_low", "Dice, low zones", decimals=3): [figures.dice_low],
        }
        if figures.change_above_20_gy_percent is not None:
            columns[Column("change", "Change at 20 Gy or more", "%")] = [figures.change_above_20_gy_percent]
        note = (
            f"The zones are each map's top and bottom {ZONE_PERCENT:g}%. Both maps were brought to a resolution of "
            f"σ = {figures.smoothing_mm:.3g} mm, by a further Gaussian of σ = {figures.first_smoothing_mm:g} mm for "
            f"the first and σ = {figures.second_smoothing_mm:g} mm for the second, inside the lungs (normalised "
            f"convolution). For the depth of breath, the second was divided by {figures.breath_scale:.3g}, "
            f"{self.scaling[1]}."
        )
        return Table.of("Agreement", columns, note)

    @cached_property
    def regions(self) -> Table:
        regions, both = self._regions, (self.values[0], self._scaled)
        shares = [100 * ratio(sums, sums[0]) for sums in (regions.sums(np.maximum(values, 0)) for values in both)]
        columns = {
            REGION: regions.names,
            **change_columns(regions.counts, self.lungs.grid.voxel_ml, *map(regions.sums, both)),
            Column("first_function_percent", "Share of first", "%"): shares[0],
            Column("second_function_percent", "Share of second", "%"): shares[1],
            Column("spearman", "Spearman", decimals=2): spearman_by_region(self.ranks[0], self.ranks[1], regions),
        }
        return Table.of("By lung, third and lobe", columns, "A share is that of the lungs' summed function.")

    @cached_property
    def dose_response(self) -> Table | None:
        voxel_ml = self.lungs.grid.voxel_ml
        return dose_response(self.values[0], self._scaled, self.dose.values_gy, voxel_ml) if self.dose else None

    @cached_property
    def summary(self) -> Summary:
        return {
            "format_version": FORMAT_VERSION,
            "job": "compare",
            "passed": self.passed,
            "versions": {"lungreg": VERSION},
            "second": self.second_map.label,
            "comparison": self.figures,
            "checks": [asdict(check) | {"of": of} for of, group in self.check_groups.items() for check in group],
        }

    def write(self, folder: Path) -> None:
        """All but the report."""
        volumes = {"change": self.change, "first": self.first, "second": self.second, "lungs": self.lungs}
        tables = {"regions": self.regions, "dose_response": self.dose_response}
        steps: list[Callable[[], object]] = [
            *(partial(write_volume, volume, folder / f"{stem}.nrrd") for stem, volume in volumes.items()),
            *(partial(write_table, table.rows, folder / f"{stem}.csv") for stem, table in tables.items() if table),
            partial(write_summary, self.summary, folder),
        ]
        side_by_side(*steps)

    @cached_property
    def _scaled(self) -> Array:
        return self.values[1] / np.float32(self.scaling[0])

    @cached_property
    def _regions(self) -> Regions:
        return Regions(self.lungs, self.lobes, thirds=True)

    def _volume(self, values: Array) -> Volume:
        return Volume(scattered(values, self._regions.index, self.lungs.grid), self.lungs.grid)
