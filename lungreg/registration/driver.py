"""The coarse-to-fine loop that every method runs, with the method's own stages."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from lungreg.geometry.field import Field, Motion
from lungreg.geometry.field_algebra import invert
from lungreg.geometry.volume import Volume
from lungreg.kernels.threads import parallel_map
from lungreg.progress import Progress
from lungreg.registration.view import View
from lungreg.settings.registration import Part

Level = TypeVar("Level")
Layer = TypeVar("Layer")
Answer = TypeVar("Answer")

_ROUGH_MM = 12.0  # the spacing of an inverse that only serves as a start


@dataclass(frozen=True, eq=False)
class Direction[Layer, Answer]:
    """One of a level's two searches."""

    fixed: Layer
    moving: Layer
    views: tuple[View, View]
    """What `fixed` and `moving` were made from."""
    prior: Field
    """What the levels before have found, from `fixed` to `moving`."""
    earlier: Answer | None
    """The same direction's answer on the level before."""
    is_forward: bool
    """Whether `fixed` is the scan with the larger lungs."""
    random: np.random.Generator


@dataclass(frozen=True, eq=False)
class Stages[Level, Layer, Answer]:
    """A registration method."""

    levels: Mapping[Part, Sequence[Level]]
    """Coarse to fine, for the body, for the lungs or for both."""
    pyramid: Callable[[Level, View], Layer]
    """One scan as a level sees it."""
    search: Callable[[Level, Direction[Layer, Answer]], Answer]
    densify: Callable[[Level, Direction[Layer, Answer], Answer], Field]
    """The total field, prior included."""
    symmetrise: Callable[[Field, Field], Motion] | None
    """Makes one motion of the two directions. Without it only the forward direction is searched."""
    maps: Callable[[Answer], dict[str, Volume]] = lambda answer: {}
    """What the last level's answer can show, over its fixed scan."""
    is_bulky: bool = False
    """Whether a search needs so much memory that the two directions take turns."""


def coarse_to_fine[Answer](
    stages: Stages[Any, Any, Answer],
    part: Part,
    views: tuple[View, View],
    seed: int,
    progress: Progress,
    start: Motion | None = None,
) -> tuple[Motion, list[Answer]]:
    """The motion of a part, and the last level's answers, forward first."""
    motion = start or Motion(*(Field.identity(view.grid(1000.0)) for view in views))
    answers: list[Any] = [None, None] if stages.symmetrise else [None]
    levels = stages.levels[part]
    for number, level in enumerate(levels):
        with progress.stage(number / len(levels), f"Searching the {part}"):
            motion, answers = _run_level(stages, level, views, motion, answers, (seed, number))
    return motion, answers


def _run_level[Level](
    stages: Stages[Level, Any, Any],
    level: Level,
    views: tuple[View, View],
    motion: Motion,
    earlier: list[Any],
    seed: tuple[int, ...],
) -> tuple[Motion, list[Any]]:
    layers = parallel_map(lambda view: stages.pyramid(level, view), views)

    def solve(side: int) -> tuple[Field, Any]:
        prior = motion.backward if side else motion.forward
        random = np.random.default_rng([*seed, side])
        direction = Direction(
            layers[side], layers[1 - side], (views[side], views[1 - side]), prior, earlier[side], side == 0, random
        )
        answer = stages.search(level, direction)
        return stages.densify(level, direction, answer), answer

    sides = range(len(earlier))
    fields, answers = zip(*(map(solve, sides) if stages.is_bulky else parallel_map(solve, sides)), strict=True)
    if stages.symmetrise:
        return stages.symmetrise(*fields), list(answers)
    return Motion(fields[0], invert(fields[0], views[1].grid(_ROUGH_MM))), list(answers)
