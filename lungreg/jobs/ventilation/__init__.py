"""`lungreg ventilation`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, override

from lungreg.errors import InputError
from lungreg.jobs.declaration import Registering
from lungreg.jobs.option import Option, Takes, argument, option
from lungreg.jobs.register import PairJob
from lungreg.settings.maps import AS_PUBLISHED, DEFAULT_MAP, MAPS, MapSettings, map_kind
from lungreg.settings.registration import RegistrationSettings

if TYPE_CHECKING:
    from lungreg.io.scans import Source
    from lungreg.io.segmentations import SegmentSource
    from lungreg.jobs.given_transform import Transform
    from lungreg.results.ventilation import Ventilation  # noqa: F401

JOINT_LABELS = "hyper_label"


def finds_labels_jointly(map: str | None, settings: RegistrationSettings, has_transform: bool) -> bool:
    """Whether the hyper-labels are estimated with the motion, which only a cost that compares HU can do."""
    is_able = JOINT_LABELS in settings.maps and getattr(settings, "cost", None) == "sad"
    return map == "hyper-label" and not has_transform and is_able


def usual_map_settings(map: str | None, settings: RegistrationSettings, has_transform: bool) -> MapSettings:
    return AS_PUBLISHED if finds_labels_jointly(map, settings, has_transform) else MapSettings()


@dataclass(frozen=True, eq=False)
class MapJob[Answer](Registering[Answer]):
    """A job that can map ventilation. Each field of `MapSettings` is one of its options."""

    map: str | None = option(
        None, "Map", "The kind of ventilation map.", choices=tuple(MAPS), metavar="NAME", default_text=DEFAULT_MAP
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        map_kind(self.map or DEFAULT_MAP)
        MapSettings(**self.map_changes)

    @classmethod
    @override
    def options(cls) -> list[Option]:
        declared = super().options()
        after = [part.name for part in declared].index("map") + 1
        return [*declared[:after], *map(Option.of_setting, fields(MapSettings)), *declared[after:]]

    @property
    def map_changes(self) -> dict[str, Any]:
        return {part.name: self.changes[part.name] for part in fields(MapSettings) if part.name in self.changes}


@dataclass(frozen=True, eq=False)
class VentilationJob(MapJob["Ventilation"], PairJob["Ventilation"]):
    """Map ventilation from an exhale and an inhale CT, or from a 4DCT. The map lies on the exhale scan.

    The folder gets ventilation.nrrd, exhale_lungs.nrrd, inhale_to_exhale.h5, exhale_to_inhale.h5 and summary.json.
    """

    first: Source | Sequence[Source] = argument(
        "First scan", "The exhale or the inhale CT; or, alone, a 4DCT.", Takes.SCAN, metavar="SCAN"
    )
    second: Source | None = option(
        None, "Second scan", "The other of the two scans.", takes=Takes.SCAN, metavar="OTHER", on_command="argument"
    )
    masks: Sequence[Source | None] | None = option(
        None, "Mask", "Your own lung masks, in the order of the scans.", takes=Takes.MASK, count="two"
    )
    lobes: Sequence[SegmentSource | None] | None = option(
        None,
        "Lobes",
        "The lobes of both scans, in the order of the scans. The registration aligns them.",
        takes=Takes.SEGMENTS,
        count="two",
    )
    transform: Transform | None = option(
        None, "Transform", "Another tool's registration of the pair, either way round.", takes=Takes.TRANSFORM
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, given in (("masks", self.masks), ("lobe maps", self.lobes)):
            if given is not None and self.second is None:
                raise InputError(
                    f"{name.capitalize()} go with two scans. Of a 4DCT, it is not known beforehand which is exhale."
                )
            if given is not None and (not isinstance(given, list | tuple) or len(given) != 2):
                raise InputError(f"Give two {name}, one for each scan, in the order of the scans.")

    @property
    def is_joint(self) -> bool:
        return finds_labels_jointly(self.map, self.settings, self.transform is not None)

    @property
    def map_settings(self) -> MapSettings:
        return replace(usual_map_settings(self.map, self.settings, self.transform is not None), **self.map_changes)
