"""From a prepared pair to its motion: the method's search, the continuous finish, and the assembly."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from importlib import import_module
from typing import Any

from lungreg.geometry.field import Field, Motion
from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import parallel_map
from lungreg.progress import Progress
from lungreg.registration.assembly import assembled
from lungreg.registration.driver import Stages, coarse_to_fine
from lungreg.registration.finish.refinement import Tuning, refine
from lungreg.registration.pair import Pair, Part
from lungreg.settings.registration import RegistrationSettings

_TUNING = {"lungs": Tuning(), "body": Tuning()}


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
    searched: dict[Part, Motion] = {}
    maps: dict[str, Volume] = {}
    finish_mm = {"lungs": settings.lung_finish_mm, "body": settings.body_finish_mm}
    if start and all(finish_mm.values()):
        searched["body"] = start
    else:
        parts = sorted(stages.levels)
        searching = progress.part(0, 0.5 if any(finish_mm.values()) else 0.9)
        for n, part in enumerate(parts):
            share = searching.part(n / len(parts), (n + 1) / len(parts))
            searched[part], answers = coarse_to_fine(stages, part, pair.views(part), seed, share)
            side = min(pair.is_swapped, len(answers) - 1)
            maps = stages.maps(answers[side])

    def finished(part: Part) -> Field:
        field = searched.get(part, searched["body"]).forward
        tuning = _TUNING[part]
        tuning = replace(tuning, steps=settings.finish_steps, stiffness=tuning.stiffness * settings.finish_smoothness)
        for voxel_mm in finish_mm[part]:
            field = refine(pair.views(part), field, voxel_mm, tuning)
        return field

    lungs, body = searched["lungs"].forward if "lungs" in searched else None, searched["body"].forward
    if any(finish_mm.values()):
        with progress.stage(0.5, "Refining"):
            lungs, body = parallel_map(finished, ("lungs", "body"))
    with progress.stage(0.9, "Inverting"):
        motion = assembled(pair, body, lungs, searched["body"].backward)
    if maps and side != pair.is_swapped:  # only the other direction was searched
        maps = {name: _carried(volume, pair, motion) for name, volume in maps.items()}
    return motion, {name: pair.over_fixed(volume) for name, volume in maps.items()}


def _carried(volume: Volume, pair: Pair, motion: Motion) -> Volume:
    grid = pair.lungs[1].grid(volume.grid.spacing_mm)
    return resample(volume, grid, motion.backward, order="nearest", outside=0)
