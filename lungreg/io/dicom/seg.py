"""DICOM Segmentation objects (PS3.3 C.8.20): binary, fractional or label map. Empty frames are usually left out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydicom.dataset import Dataset
from pydicom.pixels import iter_pixels

from lungreg.errors import InputError
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.segment import Colour, Segment, unused_name
from lungreg.geometry.segmentation import Segmentation
from lungreg.geometry.slabs import Sections, inferred_slabs, levels, slabs_on
from lungreg.io.dicom.objects import references_in
from lungreg.io.dicom.spacing import ROUNDING_MM
from lungreg.io.images.limits import check_grid

_XYZ_TO_RGB = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]])
_WHITE = (0.9505, 1.0, 1.089)


@dataclass(frozen=True, eq=False)
class _Patch:
    """What one frame holds of one segment, cropped to it."""

    pixels: Array
    index: Array
    """Of its first pixel, in the first frame's lattice: column, row, and height in mm."""


@dataclass(frozen=True, eq=False)
class _Frames:
    """Where a file's frames lie."""

    lattice: Grid
    heights_mm: Array
    """Of the planes that have a frame, rising."""
    spacing_mm: float
    """What the file says; 0 if nothing."""

    def slabs(self, slices_mm: Array | None, fallback_mm: float) -> Array:
        """The tags may be those of the CT's thickness and not of its spacing, so they must fit the positions."""
        heights_mm = self.heights_mm
        if slices_mm is not None:
            slabs = slabs_on(heights_mm, self.lattice.to_index(slices_mm)[:, 2], ROUNDING_MM)
            if slabs is not None:
                return slabs
        gaps = np.diff(heights_mm)
        for guess_mm in filter(None, (self.spacing_mm, gaps.min() if len(gaps) > 1 else 0)):
            steps = np.maximum(np.rint(gaps / guess_mm), 1)
            step_mm = gaps.sum() / steps.sum() if len(gaps) else guess_mm
            is_run = (steps[1:] > 1) & (steps[1:] == steps[:-1])  # thicker slices, and not frames left out
            if np.abs([*(gaps - steps * step_mm), step_mm - guess_mm]).max() <= ROUNDING_MM and not is_run.any():
                return heights_mm[:, None] + np.array([-0.5, 0.5]) * step_mm
        everywhere = np.broadcast_to([[0, 0], [1, 1]], (len(heights_mm), 2, 2))
        sections = Sections(heights_mm, np.full(len(heights_mm), np.inf), everywhere)
        return inferred_slabs([sections], ROUNDING_MM, self.spacing_mm or fallback_mm)[0]


def read_seg(dataset: Dataset, what: str) -> Segmentation:
    shared = dataset.get("SharedFunctionalGroupsSequence") or []
    groups = [(frame, *shared) for frame in dataset.PerFrameFunctionalGroupsSequence]
    frames, places = _geometry(dataset, groups, what)
    patches = defaultdict(list)
    for group, place, pixels in zip(groups, places, _pixels(dataset, what), strict=True):
        for number, inside in _segments_in(pixels, dataset, group):
            if (rows := np.flatnonzero(inside.any(axis=1))).size:
                columns = np.flatnonzero(inside.any(axis=0))
                cropped = inside[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].astype(bool)
                patches[number].append(_Patch(cropped, np.add(place, (columns[0], rows[0], 0))))
    del dataset.PixelData
    segmentation = Segmentation(what, {}, {}, dataset, references_in(dataset))
    for entry in dataset.SegmentSequence:
        if number := int(entry.SegmentNumber):  # 0 is a label map's background
            name = unused_name(str(entry.get("SegmentLabel") or f"Segment {number}"), segmentation.readers)
            lab = entry.get("RecommendedDisplayCIELabValue")
            segmentation.readers[name] = partial(_segment, patches[number], frames, lab and _colour(lab), what)
            segmentation.frames[name] = str(dataset.get("FrameOfReferenceUID", ""))
            if not patches[number]:
                segmentation.empty.add(name)
    return segmentation


def _macro(group: tuple[Dataset, ...], keyword: str) -> Dataset:
    """A frame's own item, or the one that all frames share."""
    return next((items[0] for one in group if (items := one.get(keyword))), Dataset())


def _geometry(dataset: Dataset, groups: list[tuple[Dataset, ...]], what: str) -> tuple[_Frames, Array]:
    """The frames' lattice, and where the first pixel of each lies in it."""
    try:
        positions_mm = np.array([_macro(one, "PlanePositionSequence").ImagePositionPatient for one in groups], float)
        axes = np.array([_macro(one, "PlaneOrientationSequence").ImageOrientationPatient for one in groups], float)
        measures = [_macro(one, "PixelMeasuresSequence") for one in groups]
        pixels_mm = np.array([one.PixelSpacing for one in measures], float)
    except AttributeError as error:
        raise InputError(f"{what} does not say where its frames lie in the patient.") from error
    if max(np.ptp(axes, axis=0).max(), np.ptp(pixels_mm, axis=0).max()) > 1e-3:
        raise InputError(f"{what} has frames of several orientations or pixel sizes. Export one scan's segments.")
    row, column = axes[0].reshape(2, 3)
    direction = np.column_stack([row, column, np.cross(row, column)])
    lattice = Grid((1, dataset.Rows, dataset.Columns), (*pixels_mm[0, ::-1], 1), positions_mm[0], direction)
    check_grid(lattice, what)
    places = lattice.to_index(positions_mm)
    shift = places[np.abs(places[:, 2]).argmax()]
    if abs(shift[2]) > ROUNDING_MM and np.abs(places - np.outer(places[:, 2] / shift[2], shift)).max() < 0.25:
        matrix = lattice.index_to_mm.copy()  # a tilted gantry shears the stack
        matrix[:3, 2] = (lattice.to_mm(shift) - lattice.origin_mm) / shift[2]
        lattice = Grid.from_matrix(lattice.shape, matrix)
        places = lattice.to_index(positions_mm)
    numbers = levels(places[:, 2], min(ROUNDING_MM, pixels_mm.min() / 4))
    spacing_mm = abs(float(measures[0].get("SpacingBetweenSlices") or measures[0].get("SliceThickness") or 0))
    return _Frames(lattice, np.bincount(numbers, places[:, 2]) / np.bincount(numbers), spacing_mm), places


def _pixels(dataset: Dataset, what: str) -> Iterator[Array]:
    """Frame by frame, since a hundred organs unpacked at once fill gigabytes."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if dataset.BitsAllocated != 1 or syntax.is_compressed:
        try:
            yield from iter_pixels(dataset)
        except (RuntimeError, NotImplementedError) as error:
            raise InputError(f"{what} cannot be decoded ({syntax.name}). Export it uncompressed.") from error
        return
    packed, size = np.frombuffer(dataset.PixelData, np.uint8), dataset.Rows * dataset.Columns
    for start in range(0, int(dataset.get("NumberOfFrames", 1)) * size, size):  # frames do not start on whole bytes
        bits = np.unpackbits(packed[start // 8 : (start + size) // 8 + 1], bitorder="little")
        yield bits[start % 8 :][:size].reshape(dataset.Rows, dataset.Columns)


def _segments_in(pixels: Array, dataset: Dataset, group: tuple[Dataset, ...]) -> list[tuple[int, Array]]:
    kind = dataset.get("SegmentationType")
    if kind == "LABELMAP":
        return [(int(value), pixels == value) for value in np.unique(pixels) if value]
    only = dataset.SegmentSequence[0].SegmentNumber if len(dataset.SegmentSequence) == 1 else None
    number = int(_macro(group, "SegmentIdentificationSequence").get("ReferencedSegmentNumber", only))
    return [(number, pixels >= int(dataset.MaximumFractionalValue) / 2 if kind == "FRACTIONAL" else pixels)]


def _segment(
    patches: list[_Patch], frames: _Frames, colour: Colour | None, what: str, grid: Grid, slices_mm: Array | None
) -> Segment:
    """On a box of the file's own pixels. Where its slices differ in thickness, thin ones make up each."""
    slabs = frames.slabs(slices_mm, float(grid.spacing_mm[2]))
    own = slabs[[np.abs(frames.heights_mm - patch.index[2]).argmin() for patch in patches]]
    thicknesses_mm = np.diff(own).ravel()
    if not thicknesses_mm.any():
        return Segment(np.zeros(grid.shape, np.uint8), grid, colour)
    step_mm = np.median(thicknesses_mm)
    if np.ptp(thicknesses_mm) > ROUNDING_MM:
        step_mm = thicknesses_mm[thicknesses_mm > 0].min() / 4
    count = round(np.ptp(own) / step_mm)
    step_mm = np.ptp(own) / count
    starts = np.array([patch.index[:2] for patch in patches])
    corner = starts.min(axis=0)
    starts = np.rint(starts - corner).astype(int)
    stops = starts + [patch.pixels.shape[::-1] for patch in patches]
    lattice = frames.lattice
    origin_mm = lattice.to_mm((*corner, own.min() + step_mm / 2))
    box = Grid((count, *stops.max(axis=0)[::-1]), lattice.spacing_mm * (1, 1, step_mm), origin_mm, lattice.direction)
    check_grid(box, what)
    voxels = np.zeros(box.shape, bool)
    spans = np.rint((own - own.min()) / step_mm).astype(int)
    for patch, (low, high), start, stop in zip(patches, spans, starts, stops, strict=True):
        voxels[low:high, start[1] : stop[1], start[0] : stop[0]] |= patch.pixels
    return Segment(voxels.view(np.uint8), box, colour)


def _colour(stored: list[int]) -> Colour:
    """CIELab, scaled as in PS3.3 C.10.7.1.1, as sRGB."""
    lightness, a, b = np.array(stored) / 65535 * (100, 255, 255) - (0, 128, 128)
    roots = (lightness + 16) / 116 + np.array([a / 500, 0, -b / 200])
    xyz = np.where(roots > 6 / 29, roots**3, 3 * (6 / 29) ** 2 * (roots - 4 / 29)) * _WHITE
    linear = (_XYZ_TO_RGB @ xyz).clip(0, 1)
    return tuple(np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear).tolist())
