"""Finding the phases of a 4DCT in a DICOM folder, a 4D file or a list, and putting them in breathing order."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.series import Series, find_series, grouped, is_projection, likeliest, listing, preferred
from lungreg.io.files import describe, natural_key
from lungreg.io.images import ImageHeader, is_image_file, read_header, read_voxels
from lungreg.io.images.limits import MAX_PHASES, check_scan_grid
from lungreg.io.phase_labels import Place, places
from lungreg.io.scans import Source, is_dicom_source, load_scan
from lungreg.io.volumes import load_volume

_NAME = "the 4DCT"
_LABELLED = ("SeriesDescription", "ImageComments", "ScanOptions")
_AVERAGE = re.compile(r"(?i)(?<![a-z])(average|averaged|avg|ave|ave?g?[-_ ]?ip|aip|mean|untag(ged)?)(?![a-z])")
_NOT_A_SCAN = re.compile(r"(?i)(?<![a-z])(masks?|labels?|labelmap|seg|segmentation|lobes|dose)(?![a-z])")


@dataclass(frozen=True, eq=False)
class Phase:
    """A volume that is read only when it is needed."""

    label: str
    source: Source | Callable[[], Volume]

    @property
    def texts(self) -> tuple[str, ...]:
        """Wherever a scanner or a person may have written the phase."""
        if not isinstance(self.source, Series):
            return self.label, "", "", "", ""
        tags = self.source.tags
        nominal = tags.get("NominalPercentageOfRespiratoryPhase", "") + "%"
        return self.source.part, *(tags.get(tag, "") for tag in _LABELLED), nominal

    def load(self) -> Scan:
        return load_scan(self._source(), f"the phase {self.label}")

    def stored(self) -> Volume:
        return load_volume(self._source(), f"the phase {self.label}")

    def _source(self) -> Source:
        return self.source() if callable(self.source) else self.source


@dataclass(frozen=True)
class Phases:
    phases: list[Phase]
    left_out: tuple[str, ...]
    """What else was found, each with the reason."""


def find_phases(sources: Source | Sequence[Source]) -> Phases:
    """Find two or more phases, and order them by the percentages in their names if each has its own.

    Otherwise the frames of a 4D file and volumes in memory keep their order. Files and series come as they are listed,
    named or numbered, unless their images show clearly that this is not the order of a breath.
    """
    given: list[Any] = list(sources) if isinstance(sources, list | tuple) else [sources]
    what = describe(_NAME, Path(given[0]) if len(given) == 1 and isinstance(given[0], str | os.PathLike) else None)
    left_out: list[str] = []
    phases: list[Phase] = []
    taken: set[Path] = set()  # a shell's wildcard names every file of a series
    for n, source in enumerate(given, 1):
        if not isinstance(source, str | os.PathLike):
            phases.append(_phase_in_memory(source, n))
        elif (path := Path(source).expanduser()) not in taken:
            found = _phases_at(path, len(given) > 1, left_out)
            taken.update(file for phase in found if isinstance(phase.source, Series) for file in phase.source.files)
            phases += found
    phases = _keeping(phases, lambda phase: not _is_blend(phase), "an average or a projection", left_out)
    if len(phases) < 2:
        held = f"only one scan, {phases[0].label}" if phases else "no scan"
        others = f" Left out: {'; '.join(left_out)}." if left_out else ""
        raise InputError(f"{what} holds {held}; two or more phases of the breath are needed.{others}")
    if len(phases) > MAX_PHASES:
        raise InputError(f"{what} holds {len(phases)} scans. The limit is {MAX_PHASES} phases.")
    placed = {place: phase for phase, place in zip(phases, _places(phases), strict=True) if place}
    if len(placed) == len(phases):
        phases = [replace(placed[place], label=str(place)) for place in sorted(placed, key=lambda place: place.rank)]
    is_settled = len(placed) == len(phases) and not any(place.half for place in placed)
    if not is_settled and len(phases) > 3 and all(isinstance(phase.source, Series | Path) for phase in phases):
        from lungreg.io.phase_order import breathing_order  # loads numba

        phases = [phases[n] for n in breathing_order([phase.stored for phase in phases])]
    counts = Counter(phase.label for phase in phases)
    phases = [replace(p, label=f"{p.label} ({n})") if counts[p.label] > 1 else p for n, p in enumerate(phases, 1)]
    return Phases(phases, tuple(left_out))


def _places(phases: list[Phase]) -> list[Place | None]:
    return places([phase.texts for phase in phases])


def _phase_in_memory(source: Source, number: int) -> Phase:
    if isinstance(source, Series):
        return _series_phase(source)
    if isinstance(source, Scan) and source.name not in ("scan", "the scan"):
        return Phase(source.name, source)
    return Phase(str(number), source)


def _phases_at(path: Path, is_listed: bool, left_out: list[str]) -> list[Phase]:
    if path.is_dir():
        files = sorted(
            (file for file in path.iterdir() if is_image_file(file) and file.name[0] != "."), key=natural_key
        )
        scans = preferred(files, lambda file: not _NOT_A_SCAN.search(file.name))
        if len(scans) < 2:
            return _dicom_phases(path, is_listed, left_out)
        left_out += [f"{file.name}: not a scan, by its name" for file in files if file not in scans]
        return [phase for file in scans for phase in _file_phases(file)]
    return _dicom_phases(path, is_listed, left_out) if is_dicom_source(path) else _file_phases(path)


def _file_phases(path: Path) -> list[Phase]:
    header = read_header(path, _NAME)
    check_scan_grid(header.grid, header.what)
    count = header.frames * header.components
    if count == 1:
        stem = re.sub(r"(?i)\.\w+(\.gz)?$", "", path.name)
        return [Phase(stem, path)]
    if header.components > 1 and (header.frames > 1 or header.is_8_bit):
        raise InputError(f"{header.what} is an RGB image, not a sequence of scans.")
    voxels = cache(partial(read_voxels, header))

    def frame(n: int) -> Volume:
        part = voxels()[n, ..., 0] if header.frames > 1 else voxels()[0, ..., n]
        return Volume(np.ascontiguousarray(part), header.grid)

    return [Phase(label, partial(frame, n)) for n, label in enumerate(_frame_labels(header, count))]


def _frame_labels(header: ImageHeader, count: int) -> list[str]:
    """Slicer writes a sequence's index values URL-encoded, with spaces between them."""
    labels = header.notes.get("axis 0 index values", header.notes.get("axis 3 index values", "")).split()
    return [unquote(label) for label in labels] if len(labels) == count else [str(n) for n in range(count)]


def _dicom_phases(path: Path, is_listed: bool, left_out: list[str]) -> list[Phase]:
    found = find_series(path, _NAME)
    if is_listed:
        found = preferred(found, lambda series: path in series.files)
    likely = likeliest(found)
    left_out += [
        f"{series}: a projection, a reformatted copy or no CT scan" for series in found if series not in likely
    ]
    series_of = {_series_phase(series): series for series in likely}
    phases = _keeping(list(series_of), lambda phase: not _is_blend(phase), "an average or a projection", left_out)
    place_of = dict(zip(phases, _places(phases), strict=True))
    if sum(map(bool, place_of.values())) > 2:
        phases = _keeping(phases, lambda phase: bool(place_of[phase]), "not labelled as a phase", left_out)
    what = describe(_NAME, path)
    if (
        len({(series_of[phase].tags.get("PatientID"), series_of[phase].tags.get("PatientName")) for phase in phases})
        > 1
    ):
        raise InputError(f"{what} holds scans of more than one patient:{listing(likely)}")
    if len(phases) <= 2:
        return phases
    sets = [alike for alike in grouped(phases, lambda phase: _reconstruction(series_of[phase])) if len(alike) > 1]
    known = [place for place in place_of.values() if place]
    if len(sets) != 1 or len(set(known)) < len(known):
        raise InputError(
            f"{what} holds several scans that are not the phases of one breath. Give a file of each phase instead:"
            + listing([series_of[phase] for phase in phases])
        )
    return _keeping(phases, lambda phase: phase in sets[0], "from another acquisition or reconstruction", left_out)


def _series_phase(series: Series) -> Phase:
    return Phase(series.description or f"series {series.tags.get('SeriesNumber', '')}".strip(), series)


def _reconstruction(series: Series) -> tuple[object, ...]:
    """What the phases of one 4DCT share. Not the number of slices: a phase that lacks one must be refused by name."""
    shared = "StudyInstanceUID", "ConvolutionKernel", "SliceThickness"
    first = series.slices[0]
    return first.shape, tuple(np.round(first.pixel_mm, 3)), *map(series.tags.get, shared)


def _is_blend(phase: Phase) -> bool:
    text = (
        f"{phase.label} {phase.source.tags.get('ImageType', '')}" if isinstance(phase.source, Series) else phase.label
    )
    return is_projection(text) or bool(_AVERAGE.search(text))


def _keeping(phases: list[Phase], wanted: Callable[[Phase], bool], reason: str, left_out: list[str]) -> list[Phase]:
    left_out += [f"{phase.label}: {reason}" for phase in phases if not wanted(phase)]
    return [phase for phase in phases if wanted(phase)]
