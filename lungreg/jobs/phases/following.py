"""Every phase of a 4DCT registered to one of them, each starting from its neighbour."""

from __future__ import annotations

import threading
from dataclasses import replace

from lungreg.analysis.checks.registration import MATCH
from lungreg.analysis.checks.sorting import SORTING
from lungreg.analysis.checks.verdict import all_passed
from lungreg.analysis.trajectory import weighted_sum
from lungreg.geometry.field import Motion
from lungreg.jobs.register.run import register_scans
from lungreg.kernels.threads import parallel_map
from lungreg.progress import Progress
from lungreg.results.cycle import Cycle
from lungreg.results.registration import Registration
from lungreg.settings.registration import RegistrationSettings

_FOLLOWING_STEPS = 3
_WORSE_MATCH = 0.15  # than between the extremes: more of a region is mismatched, so the start has misled the refinement


def register_phases(
    cycle: Cycle,
    fixed: int,
    settings: RegistrationSettings,
    seed: int,
    progress: Progress,
    farthest: Registration | None = None,
) -> dict[int, Registration]:
    """Search only for the phase that differs most. Then go round the cycle to it, both ways, from phase to phase.

    A phase starts from its neighbour's motion, plus as much of the whole breath as their lung volumes differ by.
    `farthest` is the registration of the phase that differs most, if the caller has it.
    """
    count, volumes_ml = len(cycle.labels), cycle.volumes_ml
    done: dict[int, Registration] = {}
    can_follow = bool(settings.lung_finish_mm and settings.body_finish_mm)  # only the refinement takes a start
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
    done[far] = farthest or register(far)
    parallel_map(go_round, (1, -1))
    return dict(sorted(done.items()))


def _following(settings: RegistrationSettings) -> RegistrationSettings:
    """A start that is right to a millimetre or two needs less refinement. If it misleads, the full settings search."""
    return replace(
        settings,
        extra_search=False,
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
