"""A registration's result, and the folder that holds it."""

from __future__ import annotations

import json
import os
import platform
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from lungreg.analysis.checks.verdict import Check, all_passed
from lungreg.analysis.regions.lobes import lobe_segments
from lungreg.analysis.regions.mechanics import DeformationIndices
from lungreg.analysis.regions.propagation import propagated_lobes
from lungreg.errors import InputError
from lungreg.geometry.field import Motion
from lungreg.geometry.field_algebra import jacobian, move_points, round_trip_mm
from lungreg.geometry.resample import resample
from lungreg.geometry.scan import AIR_HU, Scan
from lungreg.geometry.segment import Segment
from lungreg.geometry.volume import Volume
from lungreg.io.images import write_volume
from lungreg.io.output import output_folder
from lungreg.io.transforms import write_field
from lungreg.kernels.threads import parallel_map, side_by_side
from lungreg.registration.pair import Pair
from lungreg.results.format import FORMAT_VERSION, GIVEN, Summary, write_summary
from lungreg.results.inputs import remember_input
from lungreg.results.scan_record import ScanRecord, dicom_references
from lungreg.settings import stored_settings
from lungreg.settings.registration import RegistrationSettings
from lungreg.version import VERSION

REFERENCES = "dicom_references.json"

_EVERY = 7  # of the lungs' grid points, for the means in the summary


@dataclass(frozen=True)
class Quality:
    """Figures of the motion that need no landmarks."""

    least_jacobian: float
    mean_lung_jacobian: float
    lung_jacobian_deviation: float
    mean_lung_displacement_mm: float
    mean_lung_round_trip_mm: float


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Registration:
    """Two scans and the motion between them.

    A subclass sets `job` and `roles`, and extends `summary`, `volumes` and `restored_fields`.
    """

    job: ClassVar[str] = "registration"
    roles: ClassVar[tuple[str, str]] = ("fixed", "moving")
    """What the fixed and the moving scan are called in file names and in the summary."""

    fixed: Scan
    moving: Scan
    motion: Motion
    fixed_lungs: Volume
    """On the scan's grid: 1 in the right lung, 2 in the left."""
    moving_lungs: Volume
    settings: RegistrationSettings
    checks: list[Check]
    lobes: tuple[Volume, Volume] | None = None
    """The fixed and the moving scan's, if both were given: label maps that count as `regions.lobes.LOBES` does."""
    lobe_dice: dict[str, float] = field(default_factory=dict)
    maps: dict[str, Volume] = field(default_factory=dict)
    """The extra volumes that were asked for, over the fixed scan."""
    seed: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=lambda: _versions())
    is_given: bool = False
    """Whether the motion is another tool's, so that the settings played no part in it."""
    has_scans: bool = True
    """False if the result was saved without its scans and they are gone: then only their grids are true."""

    def __repr__(self) -> str:
        verdict = "checks passed" if self.passed else "CHECKS FAILED"
        return f"<{type(self).__name__}: {self.method}, {self.settings.preset}, {verdict}>"

    @property
    def method(self) -> str:
        return GIVEN if self.is_given else self.settings.method

    @property
    def passed(self) -> bool:
        return all_passed(self.checks)

    @cached_property
    def moving_on_fixed(self) -> Volume:
        """The moving scan on the fixed scan's grid: in HU, or in its own units if it has none."""
        self.require_scans()
        warped = resample(self.moving, self.fixed.grid, self.motion.forward, outside=AIR_HU, dtype=np.int16)
        if self.moving.stored_range is None:
            return warped
        low, high = self.moving.stored_range
        return Volume((warped.voxels - np.float32(AIR_HU)) * np.float32((high - low) / 2000) + low, warped.grid)

    def require_scans(self) -> None:
        if not self.has_scans:
            raise InputError(
                "This result was saved without its scans, and the files it came from are gone or changed, or on "
                "another computer. Give the scans again.",
                option="scans",
            )

    def towards(self, role: str, option: str) -> tuple[Scan, Scan, Motion]:
        """The other scan, the scan called `role`, and the motion whose forward field lies over that one."""
        is_fixed = {"fixed": True, "moving": False} | dict(zip(self.roles, (True, False), strict=True))
        if role not in is_fixed:
            names = ", ".join(is_fixed)
            raise InputError(f"This result has no scan called {role!r}. Choose from: {names}.", option=option)
        if is_fixed[role]:
            return self.moving, self.fixed, self.motion
        return self.fixed, self.moving, self.motion.swapped()

    def lobes_on_moving(self, lobes: Mapping[str, Segment]) -> dict[str, Segment]:
        """Regions of the fixed scan on the moving one. The result's own lobes need not be propagated."""
        here, there = map(lobe_segments, self.lobes) if self.lobes else ({}, {})
        both = here.keys() & there.keys() & lobes.keys()
        own = {name: there[name] for name in both if np.array_equal(lobes[name].voxels, here[name].voxels)}
        others = {name: lobe for name, lobe in lobes.items() if name not in own}
        moved = own | propagated_lobes(others, self.fixed_lungs, self.moving_lungs, self.motion.swapped())
        return {name: moved[name] for name in lobes}

    def extra_map(self, name: str) -> Volume:
        """One of `maps`. Those that need no search are made when first wanted.

        They are "jacobian", "adi", "sri", "inverse_consistency" (mm) and "uncertainty" (mm).
        """
        if name in self.maps:
            return self.maps[name]
        if name == "jacobian":
            return jacobian(self.motion.forward)
        if name in ("adi", "sri"):
            return self.deformation_indices[name]
        if name == "inverse_consistency":
            return round_trip_mm(self.motion.forward, self.motion.backward)
        if name != "uncertainty":
            raise InputError(f"This result has no {name} map. Ask for it when you register.")
        from lungreg.registration.tree.uncertainty import uncertainty_mm

        self.require_scans()
        pair = Pair.of((self.fixed, self.moving), (self.fixed_lungs, self.moving_lungs))
        return uncertainty_mm(pair, self.motion, self.seed)

    @cached_property
    def deformation_indices(self) -> DeformationIndices:
        """The anisotropic deformation index "adi" and the slab-rod index "sri", in the fixed scan's lungs."""
        return DeformationIndices(self.motion.forward, self.fixed_lungs)

    @cached_property
    def summary(self) -> Summary:
        """What `summary.json` holds. It has no path, and nothing of the patient from the scans' headers."""
        sides = zip(self.roles, (self.fixed, self.moving), (self.fixed_lungs, self.moving_lungs), strict=True)
        return {
            "format_version": FORMAT_VERSION,
            "job": self.job,
            "passed": self.passed,
            "method": self.method,
            "settings_method": self.settings.method,
            "settings": asdict(self.settings),
            "seed": self.seed,
            "versions": self.versions,
            "inputs": {role: asdict(ScanRecord.of(scan, lungs)) for role, scan, lungs in sides},
            "seconds": {stage: round(seconds, 3) for stage, seconds in self.seconds.items()},
            "quality": asdict(self.quality) if self.quality else {},
            "checks": [asdict(check) for check in self.checks],
            "maps": list(self.maps),
        } | ({"lobe_dice": self.lobe_dice} if self.lobes else {})

    def volumes(self) -> dict[str, Volume]:
        """The volumes that are always saved, by file stem."""
        masks = zip(self.roles, (self.fixed_lungs, self.moving_lungs), strict=True)
        lobes = {f"{role}_lobes": labels for role, labels in zip(self.roles, self.lobes or (), strict=False)}
        return {f"{role}_lungs": mask for role, mask in masks} | lobes | self.maps

    def save(
        self, folder: str | os.PathLike[str], overwrite: bool = False, *, scans: bool = True, warped: bool = True
    ) -> Path:
        """Write the result, whole or not at all. With copies of the `scans`, the folder needs nothing else."""
        with output_folder(folder, overwrite) as staging:
            self.write(staging, scans=scans, warped=warped)
        return Path(folder).expanduser()

    def write(self, folder: Path, *, scans: bool = True, warped: bool = True) -> None:
        """Put the files into an existing folder, for a caller that makes the folder appear whole."""
        fixed, moving = self.roles
        sides = {fixed: self.fixed, moving: self.moving}
        volumes = self.volumes() | (sides if scans and self.has_scans else {})

        def write_transforms() -> None:
            write_field(self.motion.forward, folder / f"{moving}_to_{fixed}.h5")
            write_field(self.motion.backward, folder / f"{fixed}_to_{moving}.h5")

        def write_volumes() -> None:
            if warped and self.has_scans:
                volumes[f"{moving}_on_{fixed}"] = self.moving_on_fixed
            parallel_map(lambda stem: write_volume(volumes[stem], folder / f"{stem}.nrrd"), volumes)

        def write_records() -> None:
            write_summary(self.summary, folder)
            for role, scan in sides.items():
                if scan.path:
                    remember_input(ScanRecord(**self.summary["inputs"][role]).key, scan.path)
            if references := {role: dicom_references(scan) for role, scan in sides.items() if scan.dicom}:
                (folder / REFERENCES).write_text(json.dumps(references, default=lambda array: array.tolist()), "ascii")

        side_by_side(write_volumes, write_transforms, write_records)

    @classmethod
    def restored_fields(cls, summary: Summary, volume: Callable[[str], Volume]) -> dict[str, Any]:
        """The fields that come from a summary and from `volume(stem)`, which gives back one of `volumes()`."""
        return {
            "fixed_lungs": volume(f"{cls.roles[0]}_lungs"),
            "moving_lungs": volume(f"{cls.roles[1]}_lungs"),
            "lobes": tuple(volume(f"{role}_lobes") for role in cls.roles) if "lobe_dice" in summary else None,
            "lobe_dice": summary.get("lobe_dice", {}),
            "settings": stored_settings(summary["settings_method"], summary["settings"]),
            "is_given": summary["method"] == GIVEN,
            "checks": [Check(**check) for check in summary["checks"]],
            "maps": {name: volume(name) for name in summary["maps"]},
            **{name: summary[name] for name in ("seed", "seconds", "versions")},
        }

    @classmethod
    def restored(cls, summary: Summary, volume: Callable[[str], Volume], **given: Any) -> Self:
        """A result from its parts, wherever they were kept. `given` has `fixed`, `moving` and `motion`."""
        result = cls(**cls.restored_fields(summary, volume) | given)
        vars(result)["summary"] = summary
        return result

    @cached_property
    def quality(self) -> Quality | None:
        forward = self.motion.forward
        in_lungs = resample(self.fixed_lungs, forward.grid, order="nearest", outside=0).voxels > 0
        if not in_lungs.any():
            return None
        volume_ratio, some_mm = self.extra_map("jacobian").voxels, forward.grid.points_mm(in_lungs)[::_EVERY]
        moved_mm = move_points(forward, some_mm)
        returned_mm = move_points(self.motion.backward, moved_mm)
        figures = {
            "least_jacobian": volume_ratio.min(),
            "mean_lung_jacobian": volume_ratio[in_lungs].mean(),
            "lung_jacobian_deviation": volume_ratio[in_lungs].std(),
            "mean_lung_displacement_mm": np.linalg.norm(moved_mm - some_mm, axis=1).mean(),
            "mean_lung_round_trip_mm": np.linalg.norm(returned_mm - some_mm, axis=1).mean(),
        }
        return Quality(**{name: round(float(value), 4) for name, value in figures.items()})


def _versions() -> dict[str, str]:
    libraries = {name: sys.modules[name].__version__ for name in ("numpy", "numba", "SimpleITK")}
    return {"lungreg": VERSION, "python": platform.python_version(), **libraries}
