"""From a prepared pair to its motion: the method's search, the continuous finish, and the assembly."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from importlib import import_module
from typing import Any

from lungreg.geometry.field import Field, Motion
from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import side_by_side
from lungreg.progress import Progress
from lungreg.registration.assembly import assembled
from lungreg.registration.driver import Stages, coarse_to_fine
from lungreg.registration.pair import Pair
from lungreg.registration.refinement.sliding import finish_apart, finish_wall
from lungreg.settings.registration import Part, RegistrationSettings


def stages_of(settings: RegistrationSettings, maps: Collection[str] = ()) -> Stages[Any, Any, Any]:
    return import_module(f"lungreg.registration.{settings.method}.stages").stages(settings, maps)


def find_motion(
    pair: Pair,
    stages: Stages[Any, Any, Any],
    settings: RegistrationSettings,
    seed: int,
    progress: Progress,
    start: Motion | None = None,
) -> tuple[Motion, dict[str, Volume]]:
    """The motion in the pair's frame, and the search's maps over the fixed scan.

    A `start` (in the frame) that is right to a few millimetres takes the place of the search.
    """
    has_finish = bool(settings.lung_finish_mm)
    searched: list[Part] = [] if start and has_finish else sorted(stages.levels, reverse=True)
    bar = progress.part(0, 0.75 if has_finish else 0.9)
    starts: dict[Part, Motion] = {"body": start} if start else {}
    answers: dict[Part, list[Any]] = {}

    def search(part: Part, share: Progress) -> None:
        starts[part], answers[part] = coarse_to_fine(stages, part, pair.views(part), seed, share)

    if searched == ["body"]:
        search("body", bar.part(0, 0.4 if has_finish else 1))

    def solve(part: Part) -> Field:
        share = bar if part == "lungs" else replace(bar, callback=None)  # the lungs take longer, on the caller's thread
        if "lungs" in searched:
            search(part, share.part(0, 0.4 if has_finish else 1))
        field = starts.get(part, starts.get("body")).forward  # type: ignore[union-attr]
        return finish_apart(pair, part, field, settings, share.part(0.4, 1)) if has_finish else field

    lungs, body = side_by_side(lambda: solve("lungs"), lambda: solve("body"))
    if has_finish:
        with progress.stage(0.75, "Refining the chest wall"):
            body = finish_wall(pair, body, lungs, settings)
    with progress.stage(0.9, "Inverting"):
        motion = assembled(pair, body, None if lungs is body else lungs, starts["body"].backward)
    return motion, _maps(pair, stages, answers[searched[0]], motion) if searched else {}


def _maps(pair: Pair, stages: Stages[Any, Any, Any], answers: list[Any], motion: Motion) -> dict[str, Volume]:
    """If only the direction from the moving scan was searched, its maps are carried over."""

    def over_fixed(volume: Volume) -> Volume:
        if pair.is_swapped and len(answers) == 1:
            grid = pair.lungs[1].grid(volume.grid.spacing_mm)
            volume = resample(volume, grid, motion.backward, order="nearest", outside=0)
        return pair.over_fixed(volume)

    return {name: over_fixed(volume) for name, volume in stages.maps(answers[-pair.is_swapped]).items()}
