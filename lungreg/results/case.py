"""What a result remembers of its last report, so that the next report and the export show the same case."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from lungreg.analysis.checks.verdict import Check
from lungreg.errors import InputError
from lungreg.geometry.volume import Volume
from lungreg.io.images import read_header
from lungreg.results.inputs import checksum, remember_input

CASE = "report.json"
_VERSION = 1
_UID_SPACE = uuid.UUID("0f6a6c0e-6a0b-4d0e-9a52-3f1c8d5b7e21")


@dataclass(frozen=True)
class InputRecord:
    checksum: str
    parts: int = 1
    """How many files or folders were given, as for the beams of a dose."""

    @property
    def keys(self) -> list[str]:
        """By which this computer remembers where each part lay."""
        return [f"{self.checksum}-{n}" for n in range(self.parts)]


@dataclass
class Case:
    """Its file holds no path, and nothing of the patient."""

    choices: dict[str, Any] = field(default_factory=dict)
    """By option."""
    inputs: dict[str, InputRecord] = field(default_factory=dict)
    date: str = ""
    """Of the report. Empty if there was none."""
    notes: list[str] = field(default_factory=list)
    """The choices in words."""
    checks: list[Check] = field(default_factory=list)
    """All that the report showed."""
    landmarks: list[dict[str, Any]] = field(default_factory=list)
    """The distances in each direction."""
    map: dict[str, Any] = field(default_factory=dict)
    """What the map on the planning CT is."""
    uids: dict[str, str] = field(default_factory=dict)
    """The series UID of each part of the export that the report vouches for."""
    sources: dict[str, tuple[Any, ...]] = field(default_factory=dict, repr=False)
    """The inputs as they were given. They last only as long as this process."""

    def write(self, folder: Path) -> None:
        stored = {
            "format_version": _VERSION,
            **{name: getattr(self, name) for name in ("date", "choices", "notes", "landmarks", "map", "uids")},
            "inputs": {name: asdict(record) for name, record in self.inputs.items()},
            "checks": [asdict(check) for check in self.checks],
        }
        (folder / CASE).write_text(json.dumps(stored, indent=2) + "\n", "ascii")
        for name, sources in self.sources.items():
            for key, source in zip(self.inputs[name].keys, sources, strict=True):
                if isinstance(source, Path):
                    remember_input(key, source)

    @classmethod
    def read(cls, folder: Path) -> Case:
        if not (folder / CASE).exists():
            return cls(_rule_of_segments(folder / "functional_lung.seg.nrrd"))
        try:
            stored = json.loads((folder / CASE).read_text("utf-8"))
            if stored.pop("format_version") > _VERSION:
                raise ValueError("it was written by a later release")
            inputs = {name: InputRecord(**record) for name, record in stored["inputs"].items()}
            return cls(**stored | {"inputs": inputs, "checks": [Check(**check) for check in stored["checks"]]})
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"{folder / CASE} cannot be read ({cause}). Report afresh.", option="fresh") from error


_homes: WeakKeyDictionary[object, Path] = WeakKeyDictionary()
_cases: WeakKeyDictionary[object, Case] = WeakKeyDictionary()


def set_home(result: object, folder: Path) -> None:
    """Note the folder from which a result was loaded."""
    _homes[result] = folder.absolute()


def home_of(result: object) -> Path | None:
    return _homes.get(result)


def case_of(result: object) -> Case:
    """That of the last report on this very object, or else that of its folder."""
    home = home_of(result)
    return _cases.get(result) or (Case.read(home) if home else Case())


def keep_case(result: object, case: Case) -> None:
    _cases[result] = case


def series_uid(*content: object) -> str:
    """The same content gives the same UID, and any other content another (DICOM PS3.5 B.2)."""
    return f"2.25.{uuid.uuid5(_UID_SPACE, repr(content)).int}"


def masks_checksum(masks: Mapping[str, Volume]) -> str:
    return uuid.uuid5(_UID_SPACE, repr([(name, checksum(mask.voxels != 0)) for name, mask in masks.items()])).hex


def _rule_of_segments(file: Path) -> dict[str, Any]:
    """A report of release 0.1 left its rule only in the names of its segments."""
    name = read_header(file, "the result's file").notes.get("Segment0_Name", "") if file.is_file() else ""
    if rule := re.fullmatch(r"Lung_Func_([PM])([\d.]+)", name):
        return {"segments": "percentile" if rule[1] == "P" else "maximum", "threshold": float(rule[2])}
    return {"segments": "thirds"} if name == "Lung_Func_High" else {}
