"""The 4DCT job: every phase registered to a reference phase."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lungreg.analysis.checks.registration import MATCH, SORTING
from lungreg.analysis.checks.verdict import all_passed
from lungreg.analysis.trajectory import Track, mean_motion, mid_position_ct, weighted_sum
from lungreg.errors import InputError
from lungreg.geometry.field import Motion
from lungreg.geometry.references import References
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import union
from lungreg.geometry.segmentation import Segmentation
from lungreg.geometry.volume import Volume
from lungreg.io.segmentations import open_segments
from lungreg.jobs.declaration import Outcome
from lungreg.jobs.phases import PhasesJob
from lungreg.jobs.phases.cycle import read_cycle
from lungreg.jobs.register.run import register_scans
from lungreg.kernels.threads import parallel_map
from lungreg.progress import Progress
from lungreg.results.cycle import Cycle
from lungreg.results.phases import Phases
from lungreg.results.registration import Registration
from lungreg.settings.registration import RegistrationSettings

_BAR_WIDTH = 24
_FOLLOWING_STEPS = 3
_WORSE_MATCH = 0.15  # than between the extremes: more of a region is mismatched, so the start has misled the finish


def run(job: PhasesJob, progress: Progress) -> Phases:
    segmentation = None if job.contour is None else open_segments(job.contour, "the contour")
    names = _structures(segmentation, job.structure) if segmentation else []
    cycle = read_cycle(job.scans, progress.part(0, 0.2))
    fixed = _reference(cycle, job.reference, segmentation)
    drawn = _drawn(segmentation, names, cycle.scans[fixed]) if segmentation else {}
    with progress.stage(0.2, "Registering the phases"):
        registrations = _register_all(cycle, fixed, job.settings, job.seed, progress.part(0.2, 0.9))
    motions = _motions(registrations, len(cycle.labels))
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


def _register_all(
    cycle: Cycle, fixed: int, settings: RegistrationSettings, seed: int, progress: Progress
) -> dict[int, Registration]:
    """Search only for the phase that differs most. Then go round the cycle to it, both ways, from phase to phase.

    A phase starts from its neighbour's motion, plus as much of the whole breath as their lung volumes differ by.
    """
    count, volumes_ml = len(cycle.labels), cycle.volumes_ml
    done: dict[int, Registration] = {}
    can_follow = bool(settings.lung_finish_mm and settings.body_finish_mm)  # only the finish takes a start
    reporting = threading.Lock()

    def register(n: int, start: Motion | None = None) -> Registration:
        # A label may be a file's name, and so a patient's. It must not reach the checks, which a report prints.
        scans = replace(cycle.scans[fixed], name="the reference"), replace(cycle.scans[n], name="the moving phase")
        lungs = cycle.lungs[fixed], cycle.lungs[n]
        chosen = _following(settings) if start else settings
        return register_scans(scans, lungs, chosen, Progress(), start=start, seed=seed)

    def go_round(step: int) -> None:
        before = fixed
        while (n := (before + step) % count) != far:
            share = (volumes_ml[n] - volumes_ml[before]) / (volumes_ml[far] - volumes_ml[fixed] or 1)
            terms = [(share, done[far].motion)] + ([(1.0, done[before].motion)] if before != fixed else [])
            result = register(n, _sum(terms) if can_follow else None)
            if can_follow and _mismatch(result) > _mismatch(done[far]) + _WORSE_MATCH:
                result = min(register(n), result, key=_mismatch)
            with reporting:
                done[n], before = result, n
                progress.report((len(done) + 2) / (count + 1), "Registering the phases")

    far = max(set(range(count)) - {fixed}, key=lambda n: abs(volumes_ml[n] - volumes_ml[fixed]))
    done[far] = register(far)
    parallel_map(go_round, (1, -1))
    return dict(sorted(done.items()))


def _following(settings: RegistrationSettings) -> RegistrationSettings:
    """A start that is right to a millimetre or two needs less of the finish."""
    return replace(
        settings,
        lung_finish_mm=settings.lung_finish_mm[:2],
        body_finish_mm=settings.body_finish_mm[:1],
        finish_steps=min(settings.finish_steps, _FOLLOWING_STEPS),
    )


def _sum(terms: list[tuple[float, Motion]]) -> Motion:
    grids = terms[-1][1].forward.grid, terms[-1][1].backward.grid
    return Motion(
        weighted_sum([(weight, motion.forward) for weight, motion in terms], grids[0]),
        weighted_sum([(weight, motion.backward) for weight, motion in terms], grids[1]),
    )


def _mismatch(result: Registration) -> float:
    """The regional mismatch, and 1 more if a check fails that a better registration could pass."""
    share = next((check.value for check in result.checks if check.name == MATCH), None) or 0.0
    return share + (not all_passed(check for check in result.checks if check.name != SORTING))


def _motions(registrations: dict[int, Registration], count: int) -> list[Motion]:
    still = next(iter(registrations.values())).motion.forward.scaled(0)
    return [registrations[n].motion if n in registrations else Motion(still, still) for n in range(count)]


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
