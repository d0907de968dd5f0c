"""The registration job: two scans in, a checked motion out."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from lungreg.analysis.checks.lobes import check_lobes, lobe_dice
from lungreg.analysis.checks.registration import check_registration
from lungreg.features.lung_masks import lungs_of
from lungreg.geometry.field import Motion
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.scans import Source, load_scan
from lungreg.io.segmentations import load_mask
from lungreg.jobs.declaration import Outcome
from lungreg.jobs.given_lobes import paired_lobes
from lungreg.jobs.given_transform import start_motion
from lungreg.jobs.register import RegisterJob
from lungreg.jobs.register.doubt import doubt
from lungreg.jobs.register.judging import in_units, judged
from lungreg.kernels.threads import parallel_map
from lungreg.progress import Progress
from lungreg.registration.pair import Pair
from lungreg.registration.pipeline import find_motion
from lungreg.results.registration import Registration
from lungreg.settings.registration import RegistrationSettings


def run(job: RegisterJob, progress: Progress) -> Registration:
    with progress.stage(0, "Reading"):
        need_hu = job.fixed_mask is None or job.moving_mask is None
        given = [(job.fixed, job.fixed_mask, "fixed"), (job.moving, job.moving_mask, "moving")]
        inputs = parallel_map(lambda side: _read(*side, need_hu), given)
        scans = inputs[0][0], inputs[1][0]
        start = None if job.start is None else start_motion(in_units(job.start, job.field_units, scans), scans)
    with progress.stage(0.1, "Finding the lungs"):
        fixed_lungs, moving_lungs = parallel_map(lambda side: lungs_of(*side), inputs)
        lungs = fixed_lungs, moving_lungs
        lobes = paired_lobes((job.fixed_lobes, job.moving_lobes), scans, lungs)
    if job.transform is None:
        return register_scans(scans, lungs, job.settings, progress.part(0.15, 1), job.maps, start, job.seed, lobes)
    with progress.stage(0.15, "Reading the transform"):
        given_way = judged(in_units(job.transform, job.field_units, scans), scans, lungs)
    result = checked_result(
        scans, lungs, given_way.motion, job.settings, progress.part(0.7, 1), job.maps, seed=job.seed, lobes=lobes
    )
    return replace(result, is_given=True, checks=given_way.checks(result.checks))


def write(job: RegisterJob, result: Registration, folder: Path) -> None:
    result.write(folder)


def outcome(job: RegisterJob, result: Registration) -> Outcome:
    return Outcome(result.checks, [f"Saved in {job.output}."])


def register_scans(
    scans: tuple[Scan, Scan],
    lungs: tuple[Volume, Volume],
    settings: RegistrationSettings,
    progress: Progress,
    maps: Collection[str] = (),
    start: Motion | None = None,
    seed: int = 0,
    lobes: tuple[Volume, Volume] | None = None,
) -> Registration:
    """`register` for other jobs, which have the fixed and the moving scan read and their lungs found.

    If a check doubts the motion, the search is run again more widely, and the best result is kept.
    """

    def attempt(pair: Pair, chosen: RegistrationSettings, start: Motion | None, bar: Progress) -> Registration:
        motion, found = find_motion(pair, chosen, bar.part(0.05, 0.9), maps, start and pair.in_frame(start), seed)
        motion = pair.in_patient(motion)
        return checked_result(scans, lungs, motion, settings, bar.part(0.9, 1), maps, found, seed, lobes)

    with progress.stage(0, "Aligning"):
        pair = Pair.of(scans, lungs, lobes)
    result = attempt(pair, settings, start, progress)
    if not settings.extra_search or not doubt(result.checks).failures:
        return result
    with progress.stage(1, "Searching again"):
        results = [result, attempt(pair, settings.wider(), None, Progress())]
        is_plain = not pair.alignment.is_turned and pair.alignment.breath is None
        if not is_plain and all(doubt(each.checks).is_lost for each in results):  # the masks may have misled the fit
            results.append(attempt(Pair.of(scans, lungs, lobes, shift_only=True), settings.wider(), None, Progress()))
    return replace(min(results, key=lambda each: doubt(each.checks)), seconds=progress.seconds)


def checked_result(
    scans: tuple[Scan, Scan],
    lungs: tuple[Volume, Volume],
    motion: Motion,
    settings: RegistrationSettings,
    progress: Progress,
    maps: Collection[str] = (),
    found: dict[str, Volume] | None = None,
    seed: int = 0,
    lobes: tuple[Volume, Volume] | None = None,
) -> Registration:
    """The result for a motion, wherever it comes from. `found` has the maps that only a search can make."""
    with progress.stage(0, "Checking"):
        checks = check_registration(*scans, motion, *lungs)
        dice = lobe_dice(lobes, scans, motion.forward) if lobes else {}
    result = Registration(
        fixed=scans[0],
        moving=scans[1],
        motion=motion,
        fixed_lungs=lungs[0],
        moving_lungs=lungs[1],
        settings=settings,
        checks=[*checks, check_lobes(dice)] if lobes else checks,
        lobes=lobes,
        lobe_dice=dice,
        maps=found or {},
        seed=int(seed),
        seconds=progress.seconds,
    )
    if not maps:
        return replace(result, maps={})
    with progress.stage(0.5, "Mapping"):
        return replace(result, maps={name: result.extra_map(name) for name in maps})


def _read(source: Source, mask: Source | None, role: str, need_hu: bool) -> tuple[Scan, Volume | None]:
    scan = load_scan(source, f"the {role} scan", need_hu=need_hu)
    return scan, None if mask is None else load_mask(mask, f"the {role} mask", scan)
