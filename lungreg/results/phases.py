"""A whole 4DCT's result, and the folder that holds it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from lungreg.analysis.checks.registration import check_breath
from lungreg.analysis.checks.verdict import Check, all_passed, worst_of
from lungreg.analysis.trajectory import Track
from lungreg.errors import InputError
from lungreg.features.lung_masks import volume_ml
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.field_algebra import compose, field_on
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.field_sequence import write_field_sequence
from lungreg.io.images import write_volume
from lungreg.io.output import output_folder
from lungreg.io.tables import write_table
from lungreg.io.transforms import write_field
from lungreg.kernels.threads import side_by_side
from lungreg.results.cycle import Cycle
from lungreg.results.format import FORMAT_VERSION, Summary, write_summary
from lungreg.results.registration import Registration

_SHARED_TAGS = ("StudyInstanceUID", "FrameOfReferenceUID")


@dataclass(frozen=True, eq=False, repr=False)
class Phases:
    """Phases are numbered from 0 in breathing order. The reference is the fixed scan of every registration."""

    cycle: Cycle
    reference: int
    registrations: dict[int, Registration]
    """For each phase but the reference."""
    motions: list[Motion]
    """For each phase: `forward` takes a point of the reference to it."""
    to_mid_position: Motion
    mid_position: Volume
    track: Track | None
    """All the structures that were followed, as one contour."""
    tracks: dict[str, Track]
    """Each of them by name."""
    seconds: dict[str, float]

    def __repr__(self) -> str:
        return f"<Phases: {len(self.labels)}, {'checks passed' if self.passed else 'CHECKS FAILED'}>"

    @property
    def labels(self) -> list[str]:
        return self.cycle.labels

    @property
    def volumes_ml(self) -> list[float]:
        return self.cycle.volumes_ml

    @property
    def exhale(self) -> int:
        return self.cycle.exhale

    @property
    def inhale(self) -> int:
        return self.cycle.inhale

    @property
    def structure(self) -> str:
        """The name of what `track` follows."""
        return " + ".join(self.tracks)

    @property
    def reference_scan(self) -> Scan:
        return self.cycle.scans[self.reference]

    def between(self, start: str | int, stop: str | int) -> tuple[Scan, Scan, Motion]:
        """Two phases, and the motion whose forward field lies over the second.

        Each is named as for `Cycle.number`, or is "reference" or "mid-position".
        """
        (source, to_source), (target, to_target) = self._place(start), self._place(stop)
        if to_source is to_target:
            raise InputError(
                f"Both scans are {source.name}. Name the phase that the input lies on.", option="from_phase"
            )
        if (still := self.motions[self.reference]) in (to_source, to_target):
            return source, target, to_source if to_target is still else to_target.swapped()
        forward, backward = (
            compose(to_target.backward, to_source.forward),
            compose(to_source.backward, to_target.forward),
        )
        return source, target, Motion(forward, backward)

    def _place(self, phase: str | int) -> tuple[Scan, Motion]:
        if phase in ("mid-position", "mid_position"):
            tags = {key: value for key, value in self.reference_scan.dicom.items() if key in _SHARED_TAGS}
            middle = Scan(self.mid_position.voxels, self.mid_position.grid, "the mid-position CT", dicom=tags)
            return middle, self.to_mid_position
        n = self.reference if phase == "reference" else self.cycle.number(phase)
        return replace(self.cycle.scans[n], name=f"the phase {self.labels[n]}"), self.motions[n]

    @cached_property
    def checks(self) -> list[Check]:
        """Each check in the phase where it came out worst, and the depth of the breath."""
        by_name: dict[str, list[Check]] = {}
        for n, result in self.registrations.items():
            for check in result.checks:
                named = replace(check, message=f"Phase {self.labels[n]}: {check.message}")
                by_name.setdefault(check.name, []).append(named)
        return [*map(worst_of, by_name.values()), check_breath(min(self.volumes_ml), max(self.volumes_ml))]

    @property
    def passed(self) -> bool:
        return all_passed(self.checks)

    @cached_property
    def sequence(self) -> list[Field]:
        """The resampling fields, on one grid, that deform the reference into each phase."""
        farthest = max(self.registrations, key=lambda n: abs(self.volumes_ml[n] - self.volumes_ml[self.reference]))
        return [field_on(motion.backward, self.motions[farthest].backward.grid) for motion in self.motions]

    @cached_property
    def table(self) -> list[dict[str, Any]]:
        """A row for each phase: the lung-volume curve, and the contour's volume and path."""
        rows = []
        for n, label in enumerate(self.labels):
            roles = [role for role in ("exhale", "inhale", "reference") if getattr(self, role) == n]
            row = {"number": n, "phase": label, "role": " ".join(roles), "lung_volume_ml": round(self.volumes_ml[n], 1)}
            if self.track:
                row |= _in_phase(self.track, n)
            rows.append(row | {"passed": n == self.reference or self.registrations[n].passed})
        return rows

    @cached_property
    def summary(self) -> Summary:
        """What `summary.json` holds. Each phase's own folder has its settings, inputs and checks."""
        first = next(iter(self.registrations.values()))
        return {
            "format_version": FORMAT_VERSION,
            "job": "phases",
            "passed": self.passed,
            "method": first.settings.method,
            "preset": first.settings.preset,
            "settings": asdict(first.settings),
            "versions": first.versions,
            **self.cycle.summary,
            "reference": self.labels[self.reference],
            "contour": self.track and self._contour_figures(self.structure, self.track),
            "structures": [self._contour_figures(name, track) for name, track in self.tracks.items()],
            "seconds": {stage: round(seconds, 3) for stage, seconds in self.seconds.items()},
            "checks": [asdict(check) for check in self.checks],
        }

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False, *, warped: bool = False) -> Path:
        """Write the result, whole or not at all. With `warped`, also each phase deformed onto the reference."""
        with output_folder(folder, overwrite) as staging:
            self.write(staging, warped=warped)
        return Path(folder).expanduser()

    def write(self, folder: Path, *, warped: bool = False) -> None:
        """Put the files into an existing folder, for a caller that makes the folder appear whole."""
        volumes = {"reference": self.reference_scan, "mid_position": self.mid_position}
        if self.track:
            volumes |= _masks(self.track, "")
        if len(self.tracks) > 1:
            rows = []
            for number, (name, track) in enumerate(self.tracks.items(), 1):
                volumes |= _masks(track, structure_folder(number, name))
                rows += [
                    {"structure": name, "number": n, "phase": label, **_in_phase(track, n)}
                    for n, label in enumerate(self.labels)
                ]
            write_table(rows, folder / "structures.csv")
        steps: list[Callable[[], object]] = [
            *(partial(write_volume, volume, folder / f"{stem}.nrrd") for stem, volume in volumes.items()),
            lambda: write_field_sequence(self.sequence, self.labels, folder / "reference_to_phases.seq.nrrd"),
            lambda: write_field(self.to_mid_position.backward, folder / "reference_to_mid_position.h5"),
            lambda: write_field(self.to_mid_position.forward, folder / "mid_position_to_reference.h5"),
            lambda: write_table(self.table, folder / "phases.csv"),
            lambda: write_summary(self.summary, folder),
        ]
        for n, result in self.registrations.items():
            steps.append(partial(result.save, folder / f"phase_{n:02}", scans=False, warped=warped))
        side_by_side(*steps)

    def _contour_figures(self, name: str, track: Track) -> dict[str, Any]:
        return {
            "name": name,
            "volume_ml": _in_phase(track, self.reference)["contour_ml"],
            "itv_ml": round(volume_ml(track.itv), 2),
            "range_lps_mm": np.ptp(track.path_mm, axis=0).round(2).tolist(),
            "path_lps_mm": track.path_mm.round(3).tolist(),
        }


def phase_motions(registrations: dict[int, Registration], count: int) -> list[Motion]:
    still = next(iter(registrations.values())).motion.forward.scaled(0)
    return [registrations[n].motion if n in registrations else Motion(still, still) for n in range(count)]


def structure_folder(number: int, name: str) -> str:
    return f"structures/{number}_{re.sub(r'[^A-Za-z0-9-]+', '_', name)[:40]}/"


def _in_phase(track: Track, n: int) -> dict[str, float]:
    centre = dict(zip(("l_mm", "p_mm", "s_mm"), track.path_mm[n].round(2).tolist(), strict=True))
    return {"contour_ml": round(volume_ml(track.contours[n]), 2), **centre}


def _masks(track: Track, place: str) -> dict[str, Volume]:
    """By their files' names without the suffix."""
    masks = {f"{place}contours/phase_{n:02}": contour for n, contour in enumerate(track.contours)}
    return masks | {f"{place}itv": track.itv, f"{place}mid_position_contour": track.mid_position}
