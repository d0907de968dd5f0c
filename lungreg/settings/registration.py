"""The settings that both methods have: those of the continuous finish."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import ClassVar

from lungreg.errors import InputError
from lungreg.settings.declaration import checked, setting

PARTS = ("body", "lungs")


@dataclass(frozen=True)
class RegistrationSettings:
    """A method's class adds its own fields. Their defaults are the `default` preset."""

    method: ClassVar[str]
    maps: ClassVar[tuple[str, ...]] = ("jacobian", "inverse_consistency", "uncertainty")
    """The extra volumes that the method can make."""
    per_level: ClassVar[tuple[str, ...]] = ()
    """The fields that hold one value for each level of the search."""

    preset: str = field(default="default", compare=False)
    lung_finish_mm: tuple[float, ...] = setting(
        (2.5, 1.8, 1.25),
        "Lung finish voxels",
        "Voxel size on each level of the continuous finish in the lungs. Empty for no finish.",
        unit="mm",
        limits=(0.8, 10),
    )
    body_finish_mm: tuple[float, ...] = setting(
        (4.0, 2.5),
        "Body finish voxels",
        "Voxel size on each level of the continuous finish outside the lungs.",
        unit="mm",
        limits=(1.5, 10),
    )
    finish_steps: int = setting(5, "Finish steps", "Gauss-Newton steps on each level of the finish.", limits=(1, 50))
    finish_smoothness: float = setting(
        1.0, "Finish smoothness", "More gives a smoother field, less a closer match.", limits=(0.05, 20)
    )

    def __post_init__(self) -> None:
        for declared in fields(self):
            if declared.metadata:
                object.__setattr__(self, declared.name, checked(declared, getattr(self, declared.name)))
        counts = {name: len(getattr(self, name)) for name in self.per_level}
        if len(set(counts.values())) > 1 or 0 in counts.values():
            found = ", ".join(f"{name} has {count}" for name, count in counts.items())
            raise InputError(f"These settings need one value for each level of the search, but {found}.")
