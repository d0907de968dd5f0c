"""DICOM series as volumes. Geometry comes from the slices' positions alone, never from names, numbers or thickness."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lungreg.errors import InputError
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.scan import DicomSlice, Scan
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.files import dicom_files
from lungreg.io.dicom.slices import IDENTITY, PHASE_TAGS, HeaderReader, Slice, read_values
from lungreg.io.dicom.spacing import even_count, interpolated, is_even, missing_after, tolerance_mm
from lungreg.io.files import describe, natural_key
from lungreg.io.images.limits import MIN_SCAN_SIDE_VOXELS, check_scan_grid

_SAME_PLACE_MM = 0.01
_LISTED = 24
_NO_AGENT = re.compile(r"(?i)[\W0]*|n|n/?a|nil|unknown|(no|non|none|without|nativ|native|ohne|sans)\b.*")
_OF_A_SERIES = ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "SeriesNumber", "SeriesDescription")
_PROJECTION = re.compile(r"(?i)(?<![a-z])t?(mip|m(ax|in)[-_ ]?ip|m(ax|in)\w* intensity|(?<=\\)m(ax|in)imum)(?![a-z])")


@dataclass(frozen=True, eq=False)
class Series:
    """The parallel slices of one volume, in order along their normal. A series of several phases gives several."""

    slices: tuple[Slice, ...]
    path: Path
    """What the user named."""
    part: str = ""
    """What tells it from the other volumes of its series."""

    @property
    def tags(self) -> dict[str, str]:
        return self.slices[0].tags

    @property
    def uid(self) -> str:
        return self.tags.get("SeriesInstanceUID", "")

    @property
    def modality(self) -> str:
        return self.tags.get("Modality", "")

    @property
    def description(self) -> str:
        return " ".join(dict.fromkeys(filter(None, (self.tags.get("SeriesDescription"), self.part))))

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(one.file for one in self.slices))

    @property
    def identity(self) -> dict[str, str]:
        return {keyword: self.tags[keyword] for keyword in IDENTITY if keyword in self.tags}

    @property
    def sources(self) -> tuple[DicomSlice, ...]:
        return tuple(DicomSlice(one.tags.get("SOPInstanceUID", ""), one.position_mm, one.frame) for one in self.slices)

    def __str__(self) -> str:
        title = " ".join(
            filter(None, ("series", self.tags.get("SeriesNumber"), self.description and repr(self.description)))
        )
        return f"{title} ({self.modality or 'no modality'}, {len(self.slices)} slices)"


def find_series(path: str | os.PathLike[str], name: str = "the scan") -> list[Series]:
    """The volumes in a folder and below it; or, for a file, those of its series in its folder."""
    path = Path(path).expanduser()
    what = describe(name, path)
    reader = HeaderReader(what)
    if not path.exists():
        raise InputError(f"{what} does not exist.")
    named = [] if path.is_dir() or path.name.upper() == "DICOMDIR" else reader.slices(path)
    if named:
        files = [path] if len(named) > 1 else dicom_files(path.parent, recursive=False)
    elif path.is_dir() or path.name.upper() == "DICOMDIR":
        files = dicom_files(path if path.is_dir() else path.parent)
    else:
        raise InputError(
            f"{what} is a DICOM file, but no slice of a scan: an RT object, a scout, a picture, or SPECT projections "
            "that have not been reconstructed."
        )
    slices = [one for file in files for one in reader.slices(file)]
    if not slices:
        raise InputError(
            f"{what} holds no DICOM "
            + ("slices with a position." if files else "files. For an image file, give its name.")
        )
    found = [
        Series(tuple(volume), path, part)
        for series in _by_series(slices)
        if not named or any(one.file == path for one in series)
        for stack in _parallel(series)
        for part, volume in _volumes(stack, what)
    ]
    return sorted(
        found, key=lambda series: (natural_key(series.tags.get("SeriesNumber", "")), natural_key(series.part))
    )


def series_meant(path: str | os.PathLike[str], name: str = "the scan", *, functional: bool = False) -> Series:
    """The one volume that a folder or a file stands for, or an `InputError` that lists those to choose from.

    That is the CT of a PET/CT or SPECT/CT; or with `functional`, the other series.
    """
    path = Path(path).expanduser()
    found = preferred(find_series(path, name), lambda series: path in series.files)
    found = likeliest(preferred(found, lambda series: series.modality != "CT") if functional else found)
    if len(found) > 1:
        raise InputError(
            f"{describe(name, path)} holds {len(found)} scans. Choose one by giving a file of it instead, or give the "
            f"phases of a 4DCT to `lungreg phases` or `lungreg ventilation`:{listing(found)}"
        )
    return found[0]


def likeliest(found: list[Series]) -> list[Series]:
    """What is left without the series that nobody means while there are others."""
    found = preferred(found, lambda series: len(series.slices) >= MIN_SCAN_SIDE_VOXELS)
    found = preferred(found, lambda series: series.modality == "CT")
    found = preferred(found, lambda series: not is_projection(f"{series.description} {series.tags.get('ImageType')}"))
    return preferred(found, lambda series: abs(_normal(series.slices[0])[2]) > 0.7)  # not a coronal or sagittal copy


def states_contrast(scan: Scan) -> bool | None:
    """Whether a scan's DICOM tags say that it was taken with a contrast agent. None for other sources."""
    if "Modality" not in scan.dicom:
        return None
    agent, volume = (scan.dicom.get(f"ContrastBolus{part}", "") for part in ("Agent", "Volume"))
    return not _NO_AGENT.fullmatch(agent) or bool(re.search("[1-9]", volume))


def is_projection(text: str) -> bool:
    return bool(_PROJECTION.search(text))


def preferred[Item](items: list[Item], wanted: Callable[[Item], object]) -> list[Item]:
    return [item for item in items if wanted(item)] or items


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def listing(found: Sequence[Series]) -> str:
    lines = [f"\n  {series}: {series.slices[0].file}" for series in found[:_LISTED]]
    return "".join(lines) + (f"\n  and {len(found) - _LISTED} more" if len(found) > _LISTED else "")


def read_series(series: Series, name: str = "the scan") -> Volume:
    """The rescaled values, as int16 if they fit and otherwise as float32.

    A tilted gantry gives a sheared grid. Slices with uneven gaps are resampled to even ones.
    """
    what = describe(name, series.path)
    if series.tags.get("SamplesPerPixel", "1") != "1":
        raise InputError(f"{what} is an RGB image; a scan with one value in each voxel is needed.")
    grid = _grid(series.slices, what)
    voxels: Array = np.empty((len(series.slices), *grid.shape[1:]), np.int16)
    for numbered in grouped(enumerate(series.slices), lambda pair: pair[1].file):
        for (k, _), values in zip(numbered, read_values([one for _, one in numbered], what), strict=True):
            if voxels.dtype == np.int16 and (values.dtype.kind == "f" or values.min() < -32768 or values.max() > 32767):
                voxels = voxels.astype(np.float32)
            voxels[k] = values
    if not is_even(heights := _heights_mm(series.slices)):
        voxels = interpolated(voxels, heights, np.linspace(heights[0], heights[-1], grid.shape[0]))
    return Volume(voxels, grid)


def _by_series(slices: list[Slice]) -> list[list[Slice]]:
    """Some anonymisers give each slice a series UID of its own. Such slices go by whatever they still share."""
    series = grouped(slices, lambda one: one.tags.get("SeriesInstanceUID"))
    lone = [group[0] for group in series if len(group) == 1]

    def traits(one: Slice) -> list[tuple[str, object]]:
        return [("folder", one.file.parent), *((tag, one.tags.get(tag)) for tag in _OF_A_SERIES)]

    counts = Counter(trait for one in lone for trait in traits(one))
    joined = grouped(lone, lambda one: (one.tags.get("Modality"), *(its for its in traits(one) if counts[its] > 1)))
    return [group for group in series if len(group) > 1] + joined


def _normal(one: Slice) -> Array:
    return np.cross(one.orientation[:3], one.orientation[3:])


def _heights_mm(slices: Sequence[Slice]) -> Array:
    return np.array([one.position_mm for one in slices]) @ _normal(slices[0])


def _parallel(slices: list[Slice]) -> list[list[Slice]]:
    """The slices by size and orientation, each group in order along its normal."""
    stacks: list[list[Slice]] = []
    for alike in grouped(slices, lambda one: (one.shape, one.orientation + one.pixel_mm)):
        one = alike[0]
        for stack in stacks:
            other = stack[0]
            if one.shape == other.shape and np.allclose(
                one.orientation + one.pixel_mm, other.orientation + other.pixel_mm, 0, 2e-4
            ):
                stack += alike
                break
        else:
            stacks.append(alike)
    return [[stack[n] for n in np.argsort(_heights_mm(stack), kind="stable")] for stack in stacks]


def _places(stack: list[Slice]) -> list[list[Slice]]:
    """The slices at each height."""
    starts = [0, *(np.flatnonzero(np.diff(_heights_mm(stack)) > _SAME_PLACE_MM) + 1), len(stack)]
    return [stack[starts[n] : starts[n + 1]] for n in range(len(starts) - 1)]


def _volumes(stack: list[Slice], what: str) -> list[tuple[str, list[Slice]]]:
    """Split a stack that passes through the same places several times. What cannot be split is refused when read."""
    places = len(_places(stack))
    if places == len(stack):
        return _interleaved(stack) or [("", stack)]
    distinct = [one for place in _places(stack) for one in _without_copies(place, what)]
    for names in _namings(distinct, places):
        parts = _parts(distinct, names)
        if all(len(_places(part)) == len(part) > places / 2 for part in parts.values()):
            return list(parts.items())
    return [("", distinct)]


def _interleaved(stack: list[Slice]) -> list[tuple[str, list[Slice]]]:
    """Two passes over the same anatomy, at other heights, would pass for one stack with uneven gaps."""
    if not is_even(heights := _heights_mm(stack)):
        for names in _namings(stack, len(stack) // 2):
            parts = _parts(stack, names)
            if len(parts) > 1 and all(np.ptp(_heights_mm(part)) > 0.6 * np.ptp(heights) for part in parts.values()):
                return list(parts.items())
    return []


def _parts(stack: list[Slice], names: list[str]) -> dict[str, list[Slice]]:
    return {name: [one for one, its in zip(stack, names, strict=True) if its == name] for name in set(names)}


def _namings(stack: list[Slice], places: int) -> Iterator[list[str]]:
    """Each way in which the volumes of a series may have been told apart, as a name for every slice."""
    yield [""] * len(stack)
    for tag in PHASE_TAGS:
        names = [one.tags.get(tag, "") + "%" * ("Percentage" in tag) for one in stack]
        if len(set(names)) <= 2 * len(stack) / places:
            yield names
    numbers = [one.tags.get("InstanceNumber", "") for one in stack]
    if all(map(str.isdecimal, numbers)):  # one volume after the other; unsorted cine slices count place by place
        first = min(map(int, numbers))
        yield [str((int(number) - first) // places + 1) for number in numbers]
    yield [one.file.parent.name for one in stack]


def _without_copies(place: list[Slice], what: str) -> list[Slice]:
    """An image that was exported twice counts once. Its pixels tell, since anonymisers change and repeat UIDs."""
    kept = []
    for alike in grouped(place, lambda one: (one.frame, *map(one.tags.get, ("InstanceNumber", *PHASE_TAGS)))):
        copies = grouped(alike, lambda one: read_values([one], what)[0].tobytes()) if len(alike) > 1 else [alike]
        kept += [same[0] for same in copies]
    return kept


def _grid(slices: Sequence[Slice], what: str) -> Grid:
    first, count = slices[0], len(slices)
    positions = np.array([one.position_mm for one in slices])
    heights = _heights_mm(slices)
    gaps = np.diff(heights)

    def named(k: int) -> str:
        return f"{slices[k]} (at {heights[k]:.6g} mm)"

    if count > 1 and gaps.min() <= _SAME_PLACE_MM:
        k = int(gaps.argmin())
        raise InputError(f"{what} has a doubled slice: {named(k)} and {named(k + 1)} differ, but lie in one place.")
    even = count if is_even(heights) else even_count(heights)
    matrix = np.eye(4)
    matrix[:3, :2] = np.reshape(first.orientation, (2, 3)).T * first.pixel_mm
    matrix[:3, 2] = (positions[-1] - positions[0]) / (even - 1) if count > 1 else _normal(first)
    matrix[:3, 3] = positions[0]
    with np.errstate(invalid="ignore"):
        grid = Grid.from_matrix((even, *first.shape), matrix)
    check_scan_grid(grid, what)
    if (missing := missing_after(heights, [one.tags.get("InstanceNumber", "") for one in slices])).size:
        k = int(missing[0])
        raise InputError(
            f"{what} has a missing slice: {named(k)} and {named(k + 1)} are {gaps[k]:.4g} mm apart, where most slices "
            f"are {np.median(gaps):.4g} mm apart"
            + (f", and so it is in {missing.size - 1} more places" if missing.size > 1 else "")
            + ". Export the whole series again."
        )
    strays_mm = np.linalg.norm(grid.to_index(positions)[:, :2] * grid.spacing_mm[:2], axis=1)
    if strays_mm.max() > 1.5 * tolerance_mm(heights):  # rounding, along both axes
        k = int(strays_mm.argmax())
        raise InputError(f"{what} has slices out of line: {named(k)} is {strays_mm[k]:.2g} mm beside the stack.")
    return grid
