"""From a ventilation map to functional lung: segments and tables on the exhale scan, and on a planning CT."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from lungreg.analysis.regions.functional import functional_segments
from lungreg.analysis.regions.response_map import CLASSES, density_table, response_map
from lungreg.analysis.regions.sums import regional_table
from lungreg.analysis.table import Table
from lungreg.errors import InputError
from lungreg.geometry.masks import moved_mask
from lungreg.geometry.resample import resample
from lungreg.geometry.segment import Segment, pasted, union
from lungreg.geometry.volume import Volume
from lungreg.io.images import write_volume
from lungreg.io.output import adding_to_result
from lungreg.io.scans import Source
from lungreg.io.segmentations import SegmentSource, open_segments, write_segments
from lungreg.io.tables import write_table
from lungreg.jobs.given_result import ResultSource, as_ventilation, check_frame
from lungreg.jobs.planning.planning_ct import Plan, plan_on
from lungreg.jobs.ventilation.run import Ventilation
from lungreg.kernels.threads import parallel_map, using_threads
from lungreg.progress import Progress, ProgressCallback
from lungreg.results.registration import SUMMARY, Registration
from lungreg.settings.functional import FunctionalSettings

PLAN_FILES = (
    "planning_ventilation.nrrd",
    "planning_functional_lung.seg.nrrd",
    "dose.csv",
    "dose_function_histogram.csv",
)
"""Written only with a planning CT, or its dose. Earlier ones must not stay beside the files of a run without."""
_CLEARLY_BETTER = 0.01  # in Dice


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


def functional_lung(
    result: ResultSource,
    *,
    lobes: SegmentSource | None = None,
    planning_ct: Source | None = None,
    dose: Source | None = None,
    structures: SegmentSource | None = None,
    tumour: str | Sequence[str] = (),
    lungs: str | Sequence[str] = (),
    segments: str = "percentile",
    threshold: float | None = None,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
) -> FunctionalLung:
    """Find the functional lung of a ventilation result, and with a planning CT and its dose, the dose to it.

    Parameters
    ----------
    result
        What `lungreg.ventilation` gave, or its folder.
    lobes
        A label map, a segmentation or masks by name, drawn on either scan.
    planning_ct
        The scan that the map is carried to, by registration.
    dose
        An RTDOSE, or a volume in Gy, on any grid.
    structures
        An RTSTRUCT, a segmentation or masks by name, on the planning CT.
    tumour
        The structures to subtract from the lungs. By default the one GTV; "none" subtracts nothing.
    lungs
        The structures that make up the lungs. By default those named as lungs, or else the lungs found on the CT.
    segments, threshold
        See `lungreg.settings.functional.FunctionalSettings`.
    """
    settings = FunctionalSettings(segments, threshold)
    tumour, lungs = ([names] if isinstance(names, str) else list(names) for names in (tumour, lungs))
    if planning_ct is None and (dose is not None or structures is not None or tumour or lungs):
        raise InputError("A dose and its structures need the CT that they were made on. Give it with --planning-ct.")
    ventilation = as_ventilation(result)
    with using_threads(threads):
        on_exhale = {} if lobes is None else load_lobes(lobes, ventilation)
        plan = None
        if planning_ct is not None:
            plan = plan_on(ventilation, planning_ct, dose, structures, tumour, lungs, settings, Progress(progress))
    return FunctionalLung(ventilation, settings, on_exhale, plan)


def load_lobes(source: SegmentSource, result: Registration) -> dict[str, Segment]:
    """Lobes on the fixed (exhale) scan. If they fit the other scan's lungs clearly better, they are moved from it."""
    segmentation = open_segments(source, "the lobe map")
    frames = set(segmentation.frames.values())
    drawn_on = result.moving if frames == {result.moving.dicom.get("FrameOfReferenceUID")} else result.fixed
    for frame in frames:
        check_frame(frame, drawn_on, segmentation.what)
    lobes = {name: read(drawn_on.grid) for name, read in segmentation.readers.items()}
    on_fixed, on_moving = (_fit(lobes, lungs) for lungs in (result.fixed_lungs, result.moving_lungs))
    if max(on_fixed, on_moving) == 0:
        raise InputError(f"{segmentation.what} lies outside the lungs. Does it belong to another scan?")
    motion = result.motion if on_moving > on_fixed + _CLEARLY_BETTER else None
    return {name: moved_mask(lobe, result.fixed.grid, motion) for name, lobe in lobes.items()}


def _fit(lobes: dict[str, Volume], lungs: Volume) -> float:
    """The Dice of all lobes with the lungs, from a voxel every few millimetres."""
    grid = lungs.grid.cropped(tuple(slice(None, None, max(int(3 / mm), 1)) for mm in lungs.grid.spacing_mm[::-1]))
    inside = resample(lungs, grid, order="nearest").voxels != 0
    drawn = union((resample(lobe, grid, order="nearest", outside=0) for lobe in lobes.values()), grid)
    return 2 * int((drawn & inside).sum()) / max(int(drawn.sum() + inside.sum()), 1)
