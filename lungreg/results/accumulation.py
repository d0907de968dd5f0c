"""Doses added up on one CT."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from lungreg.analysis.checks.verdict import Check, all_passed, worst_of
from lungreg.analysis.dose.accumulation import band_histogram, region_figures
from lungreg.analysis.table import Table
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.images import write_volume
from lungreg.io.tables import write_table
from lungreg.kernels.threads import side_by_side
from lungreg.results.format import FORMAT_VERSION, Summary, write_summary
from lungreg.settings.registration import RegistrationSettings
from lungreg.version import VERSION

LUNGS = "Lungs"


@dataclass(frozen=True, eq=False)
class AddedDose:
    """A row of the table."""

    weight: float
    fractions: float | None
    course: int
    """Courses are numbered from 1, since a name may be the patient's."""
    ct_line: str
    dose_line: str
    plan_uids: tuple[str, ...]
    mean_lung_dose_gy: float
    """With its weight, in the lungs of the CT of the sum."""
    checks: list[Check]
    """Of its registration. Empty if it lay on that CT."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Accumulation:
    ct: Scan
    dose: Volume
    """In Gy, on the grid of `ct`. Each dose adds nothing beyond its own grid."""
    eqd2: Volume | None
    uncertainty: Volume
    """In Gy, on a coarser grid: how far `dose` could be off if every registration errs the same way."""
    eqd2_uncertainty: Volume | None
    alpha_beta_gy: float | None
    regions: dict[str, Volume]
    """The lungs, and then the user's structures."""
    rows: list[AddedDose]
    further_checks: list[Check]
    """Those of the inputs as a whole."""
    worst_match: tuple[int, Scan, Field] | None
    """The number, the CT and the field of the row whose registration looks worst."""
    settings: RegistrationSettings

    def __repr__(self) -> str:
        return f"<Accumulation: {len(self.rows)} doses, {'checks passed' if self.passed else 'CHECKS FAILED'}>"

    @cached_property
    def checks(self) -> list[Check]:
        """Each check in the row where it came out worst."""
        by_name: dict[str, list[Check]] = {}
        for number, row in enumerate(self.rows, 1):
            for check in row.checks:
                note = check.note and f"Dose {number}: {check.note}"
                by_name.setdefault(check.name, []).append(
                    replace(check, message=f"Dose {number}: {check.message}", note=note)
                )
        return [*map(worst_of, by_name.values()), *self.further_checks]

    @property
    def passed(self) -> bool:
        return all_passed(self.checks)

    @cached_property
    def dose_figures(self) -> Table:
        return self._figures(self.dose, self.uncertainty, "Summed dose")

    @cached_property
    def eqd2_figures(self) -> Table | None:
        if not self.eqd2 or not self.eqd2_uncertainty:
            return None
        return self._figures(self.eqd2, self.eqd2_uncertainty, f"EQD2, with α/β = {self.alpha_beta_gy:g} Gy")

    @cached_property
    def histogram(self) -> Table:
        dose_gy, spread_gy = (self._values(volume, LUNGS) for volume in (self.dose, self.uncertainty))
        return band_histogram(dose_gy, spread_gy, self._values(self.eqd2, LUNGS) if self.eqd2 else None)

    @property
    def table(self) -> list[Summary]:
        """The rows of `dose.csv`."""
        tables = {"dose": self.dose_figures, "eqd2": self.eqd2_figures}
        return [{"quantity": name} | row for name, table in tables.items() if table for row in table.rows]

    @cached_property
    def summary(self) -> Summary:
        def lung_figures(table: Table | None) -> Summary | None:
            return {key: round(value, 4) for key, value in table[LUNGS].items() if key != "region"} if table else None

        kept = ("weight", "fractions", "course", "mean_lung_dose_gy")
        return {
            "format_version": FORMAT_VERSION,
            "job": "accumulate",
            "passed": self.passed,
            "versions": {"lungreg": VERSION},
            "alpha_beta_gy": self.alpha_beta_gy,
            "lungs": {"dose": lung_figures(self.dose_figures), "eqd2": lung_figures(self.eqd2_figures)},
            "doses": [
                {name: getattr(row, name) for name in kept} | {"checks": [asdict(check) for check in row.checks]}
                for row in self.rows
            ],
            "checks": [asdict(check) for check in self.checks],
        }

    def write(self, folder: Path) -> None:
        """All but the report and the DICOM objects."""
        volumes = {"dose": self.dose, "eqd2": self.eqd2, "lungs": self.regions[LUNGS]}
        volumes |= {"dose_uncertainty": self.uncertainty, "eqd2_uncertainty": self.eqd2_uncertainty}
        steps: list[Callable[[], object]] = [
            *(partial(write_volume, volume, folder / f"{stem}.nrrd") for stem, volume in volumes.items() if volume),
            partial(write_table, self.table, folder / "dose.csv"),
            partial(write_table, self.histogram.rows, folder / "dose_volume_histogram.csv"),
            partial(write_summary, self.summary, folder),
        ]
        side_by_side(*steps)

    def _figures(self, dose: Volume, spread: Volume, title: str) -> Table:
        doses_gy, spreads_gy = (
            {name: self._values(volume, name) for name in self.regions} for volume in (dose, spread)
        )
        volumes_ml = [np.count_nonzero(mask.voxels) * mask.grid.voxel_ml for mask in self.regions.values()]
        return region_figures(doses_gy, spreads_gy, volumes_ml, title)

    def _values(self, volume: Volume, region: str) -> Array:
        mask = self.regions[region]
        box = mask.bounding_box()
        part = volume.voxels[box] if volume.grid.matches(mask.grid) else resample(volume, mask.grid.cropped(box)).voxels
        return part[mask.voxels[box] != 0]
