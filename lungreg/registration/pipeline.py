"""From a prepared pair to its motion: the method's search, the continuous refinement, and the assembly."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from lungreg.geometry.field import Field, Motion
from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import side_by_side
from lungreg.progress import Progress
from lungreg.registration.assembly import assembled
from lungreg.registration.driver import Stages, coarse_to_fine
from lungreg.registration.pair import Pair, reframed, reframed_field
from lungreg.registration.refinement.sliding import refine_apart, refine_wall
from lungreg.settings.registration import Part, RegistrationSettings

type AnyStages = Stages[Any, Any, Any]


def find_motion(
    pair: Pair,
    settings: RegistrationSettings,
    progress: Progress,
    maps: Collection[str] = (),
    start: Motion | None = None,
    seed: int = 0,
) -> tuple[Motion, dict[str, Volume]]:
    """The motion in the pair's frame, and the search's maps over the fixed scan.

    A `start` (in the frame) that is right to a few millimetres is refined without a search. If there is no refinement,
    or one of `maps` comes from the search, the search begins at it.
    """
    if settings.extra_search and pair.alignment.breath is not None:
        settings = settings.deeper()
    stages: AnyStages = import_module(f"lungreg.registration.{settings.method}.stages").stages(settings, maps)
    refines = bool(settings.lung_finish_mm)
    needs_search = not (start and refines and set(maps) <= set(RegistrationSettings.maps))
    searched: list[Part] = sorted(stages.levels, reverse=True) if needs_search else []
    bar = progress.part(0, 0.75 if refines else 0.9)
    starts: dict[Part, Motion] = {"body": start} if start else {}
    answers: dict[Part, list[Any]] = {}

    def stretched(motion: Motion, part: Part) -> Motion:
        return reframed(motion, np.eye(4), np.linalg.inv(pair.stretch(part)))

    def search(part: Part, share: Progress) -> None:
        prior = start and stretched(start, part)
        starts[part], answers[part] = coarse_to_fine(stages, part, pair.stretched(part), seed, share, prior)

    if searched == ["body"]:
        search("body", bar.part(0, 0.4 if refines else 1))

    def solve(part: Part) -> Field:
        share = bar if part == "lungs" else replace(bar, callback=None)  # the lungs take longer, on the caller's thread
        if "lungs" in searched:
            search(part, share.part(0, 0.4 if refines else 1))
        field = (starts.get(part) or stretched(starts["body"], part)).forward
        if refines:
            field = refine_apart(pair, part, field, settings, share.part(0.4, 1))
        return reframed_field(field, np.eye(4), pair.stretch(part))

    if refines or "lungs" in searched:
        lungs, body = side_by_side(lambda: solve("lungs"), lambda: solve("body"))
    else:
        lungs, body = None, starts["body"].forward
    if refines:
        with progress.stage(0.75, "Refining the chest wall"):
            body = refine_wall(pair, body, lungs, settings)
    with progress.stage(0.9, "Inverting"):
        motion = assembled(pair, body, lungs, starts["body"].backward)
    return motion, _maps(pair, stages, searched[0], answers[searched[0]], motion) if searched else {}


def _maps(pair: Pair, stages: AnyStages, part: Part, answers: list[Any], motion: Motion) -> dict[str, Volume]:
    """If only the direction from the moving scan was searched, its maps are warped onto the fixed one."""

    def over_fixed(volume: Volume) -> Volume:
        if pair.is_swapped and len(answers) == 1:
            grid = pair.lungs[1].grid(volume.grid.spacing_mm)
            volume = resample(volume, grid, motion.backward, order="nearest", outside=0)
        elif pair.is_swapped:
            volume = Volume(volume.voxels, volume.grid.transformed(pair.stretch(part)))
        return pair.over_fixed(volume)

    return {name: over_fixed(volume) for name, volume in stages.maps(answers[-pair.is_swapped]).items()}
