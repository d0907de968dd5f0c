"""The 4DCT job: every phase registered to a reference phase."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lungreg.analysis.trajectory import Track, mean_motion, mid_position_ct
from lungreg.errors import InputError
from lungreg.geometry.references import References
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import union
from lungreg.geometry.segmentation import Segmentation
from lungreg.geometry.volume import Volume
from lungreg.io.segmentations import open_segments
from lungreg.jobs.declaration import Outcome
from lungreg.jobs.phases import PhasesJob
from lungreg.jobs.phases.cycle import read_cycle
from lungreg.jobs.phases.following import register_phases
from lungreg.progress import Progress
from lungreg.results.cycle import Cycle
from lungreg.results.phases import Phases, phase_motions

_BAR_WIDTH = 24


def run(job: PhasesJob, progress: Progress) -> Phases:
    segmentation = None if job.contour is None else open_segments(job.contour, "the contour")
    names = _structures(segmentation, job.structure) if segmentation else []
    cycle = read_cycle(job.scans, progress.part(0, 0.2))
    fixed = _reference(cycle, job.reference, segmentation)
    drawn = _drawn(segmentation, names, cycle.scans[fixed]) if segmentation else {}
    with progress.stage(0.2, "Registering the phases"):
        registrations = register_phases(cycle, fixed, job.settings, job.seed, progress.part(0.2, 0.9))
    motions = phase_motions(registrations, len(cycle.labels))
    with progress.stage(0.9, "Making the mid-position CT"):
        to_middle = mean_motion(motions)
        middle = mid_position_ct(list(cycle.scans.values()), motions, to_middle, cycle.scans[fixed].grid)
        tracks = {name: Track.of(mask, motions, to_middle) for name, mask in drawn.items()}
        track = next(iter(tracks.values()), None)
        if len(tracks) > 1:
            track = Track.of(Volume(union(drawn.values(), middle.grid), middle.grid), motions, to_middle)
    return Phases(cycle, fixed, registrations, motions, to_middle, middle, track, tracks, progress.seconds)


def write(job: PhasesJob, result: Phases, folder: Path) -> None:
    from lungreg.reporting.cycle_plot import draw_cycle

    result.write(folder, warped=job.warped)
    draw_cycle(result, folder / "cycle.png")


def outcome(job: PhasesJob, result: Phases) -> Outcome:
    return Outcome(result.checks, [*_lines(result), f"Saved in {job.output}."])


def _lines(result: Phases) -> Iterator[str]:
    yield from (f"Left out: {series}." for series in result.cycle.left_out)
    low, high, width = min(result.volumes_ml), max(result.volumes_ml), max(map(len, result.labels))
    for row in result.table:
        bar = "#" * (1 + round((_BAR_WIDTH - 1) * max(row["lung_volume_ml"] - low, 0) / max(high - low, 1)))
        yield f"{row['phase']:>{width}} {row['lung_volume_ml']:6.0f} ml  {bar:{_BAR_WIDTH}}  {row['role']}".rstrip()
    for figures in result.summary["structures"]:
        left, back, up = figures["range_lps_mm"]
        yield f"{figures['name']}, taken as drawn on the phase {result.labels[result.reference]}:"
        yield f"  {figures['volume_ml']:.1f} ml, with an ITV of {figures['itv_ml']:.1f} ml."
        yield f"  Its centre moves {left:.1f} mm left-right, {back:.1f} mm front-back and {up:.1f} mm head-foot."


def _structures(segmentation: Segmentation, wanted: Sequence[str]) -> list[str]:
    if wanted:
        return list(dict.fromkeys(segmentation.named(str(name), "structure") for name in wanted))
    if len(segmentation.drawn) != 1:
        trouble = "has several structures" if segmentation.drawn else "has no structure to follow"
        raise InputError(f"{segmentation.what} {trouble}. {segmentation.listing}", option="structure")
    return segmentation.drawn


def _reference(cycle: Cycle, wanted: str | int | None, segmentation: Segmentation | None) -> int:
    """A contour that is put on another phase than its own would follow the wrong tissue."""
    if segmentation is None or segmentation.header is None:
        return cycle.number("exhale" if wanted is None else wanted)
    drawn_on = [n for n, scan in cycle.scans.items() if segmentation.references.refer_to(scan)]
    if wanted is None and len(drawn_on) != 1:
        raise InputError(
            f"{segmentation.what} does not refer to one of the phases; it may have been drawn on the average CT. "
            "If it belongs to a phase, name that as the reference.",
            option="reference",
        )
    chosen = drawn_on[0] if wanted is None else cycle.number(wanted)
    if drawn_on and chosen not in drawn_on:
        raise InputError(
            f"{segmentation.what} was drawn on the phase {cycle.labels[drawn_on[0]]}, not on {cycle.labels[chosen]}. "
            "Name no reference.",
            option="reference",
        )
    return chosen


def _drawn(segmentation: Segmentation, names: list[str], scan: Scan) -> dict[str, Volume]:
    if not segmentation.references.refer_to(scan):  # it refers to no phase, and the user has named its own
        segmentation = replace(segmentation, references=References())
    masks: dict[str, Volume] = {name: segmentation.mask(name, scan) for name in names}
    for name, mask in masks.items():
        if not mask.voxels.any():
            raise InputError(f"{segmentation.what} has no voxel of {name} inside {scan.name}.")
    return masks
