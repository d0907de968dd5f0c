"""The settings that both methods have: those of the continuous refinement."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, Self

from lungreg.errors import InputError
from lungreg.settings.declaration import checked, setting

type LevelValues = tuple[Any, ...]
"""One level's value of each setting in `per_level`."""
Part = Literal["body", "lungs"]
PARTS: tuple[Part, ...] = ("body", "lungs")


@dataclass(frozen=True)
class RegistrationSettings:
    """A method's class adds its own fields. Their defaults are the `default` preset."""

    method: ClassVar[str]
    maps: ClassVar[tuple[str, ...]] = ("jacobian", "inverse_consistency", "uncertainty", "adi", "sri")
    """The extra volumes that the method can make."""
    per_level: ClassVar[tuple[str, ...]] = ()
    """The fields that hold one value for each level of the search."""
    deep_levels: ClassVar[tuple[LevelValues, ...]] = ()
    wide_levels: ClassVar[tuple[LevelValues, ...]] = ()

    preset: str = field(default="default", compare=False)
    lung_finish_mm: tuple[float, ...] = setting(
        (3.0, 1.8, 1.5),
        "Lung refinement voxels",
        "Voxel size on each level of the continuous refinement in the lungs. Empty for none.",
        unit="mm",
        limits=(0.8, 10),
    )
    body_finish_mm: tuple[float, ...] = setting(
        (4.0, 2.5),
        "Body refinement voxels",
        "Voxel size on each level of the continuous refinement outside the lungs.",
        unit="mm",
        limits=(1.5, 10),
    )
    finest_cell: int = setting(
        2, "Finest cell", "Voxels between control points on the last level in the lungs.", unit="voxels", choices=(2, 4)
    )
    finish_steps: int = setting(
        5, "Refinement steps", "Gauss-Newton steps on a level; twice as many on the first.", limits=(1, 50)
    )
    finish_smoothness: float = setting(
        1.0, "Refinement smoothness", "More gives a smoother field, less a closer match.", limits=(0.05, 20)
    )
    extra_search: bool = setting(
        True, "Search further", "Add finer levels for a deep breath, and search again more widely if a check fails."
    )

    def __post_init__(self) -> None:
        for declared in fields(self):
            if declared.metadata:
                object.__setattr__(self, declared.name, checked(declared, getattr(self, declared.name)))
        if bool(self.lung_finish_mm) != bool(self.body_finish_mm):
            raise InputError("The settings lung_finish_mm and body_finish_mm must both have levels, or both be empty.")
        counts = {name: len(getattr(self, name)) for name in self.per_level}
        if len(set(counts.values())) > 1 or 0 in counts.values():
            found = ", ".join(f"{name} has {count}" for name, count in counts.items())
            raise InputError(f"These settings need one value for each level of the search, but {found}.")
        if "body" not in self.levels(lambda *_: None):
            raise InputError("The setting parts needs a level that covers the body.")

    def deeper(self) -> Self:
        """The search for a deep breath: both directions, and the method's `deep_levels` after those of the lungs."""
        added = self.deep_levels if "lungs" in self.levels(lambda *_: None) else ()
        return self._with_levels([*self._level_values(), *added])

    def wider(self) -> Self:
        """The second search: both directions, with the method's `wide_levels` before each part's own."""
        parts = self.levels(lambda *_: None)
        return self._with_levels([*(level for level in self.wide_levels if level[0] in parts), *self._level_values()])

    def _level_values(self) -> list[LevelValues]:
        return list(zip(*(getattr(self, name) for name in self.per_level), strict=True))

    def _with_levels(self, levels: list[LevelValues]) -> Self:
        changes: dict[str, Any] = dict(zip(self.per_level, zip(*levels, strict=True), strict=True), symmetric=True)
        return replace(self, **changes)

    def levels[Level](self, make: Callable[..., Level]) -> dict[Part, list[Level]]:
        """For each part, `make(self, ...)` of each level's values. `per_level` starts with the level's part."""
        levels: dict[Part, list[Level]] = {}
        for part, *values in self._level_values():
            levels.setdefault(part, []).append(make(self, *values))
        return levels
