"""Named masks from Slicer's `.seg.nrrd`, label maps, RTSTRUCT, DICOM SEG or memory, and into the first two."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from lungreg.errors import InputError, OutputError
from lungreg.geometry.grid import Array, Grid
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import Colour, Segment, unused_name
from lungreg.geometry.segmentation import Segmentation
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.files import is_dicom
from lungreg.io.files import describe
from lungreg.io.images import ImageHeader, is_image_file, placed, read_header, read_voxels, write_image
from lungreg.io.scans import Source, load_labels
from lungreg.io.structure_names import lung_names, partial_lung_names

type SegmentSource = "Source | Mapping[str, Volume]"
_SLICER_TAGS = ("ID", "Tags", "LabelValue")


def open_segments(source: SegmentSource, name: str = "the segmentation") -> Segmentation:
    """A label map's segments are called "Label 1" and so on."""
    if isinstance(source, Mapping):
        return Segmentation(describe(name), {str(key): partial(_given, mask) for key, mask in source.items()})
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path and not is_image_file(path):
        return _read_dicom(path, name)
    if path and has_segments(header := read_header(path, name)):
        return _read_seg_nrrd(header)
    labels = load_labels(source, name)
    values = np.unique(labels.voxels[labels.voxels != 0])
    readers = {f"Label {value}": partial(_labelled, labels, value, None, {}) for value in values}
    return Segmentation(describe(name, path), dict(readers))


def load_mask(source: SegmentSource, name: str, scan: Scan) -> Volume:
    """A lung mask on the grid of its scan, from a label map or from the segments that are lungs."""
    if not isinstance(source, Mapping) and not holds_segments(source, name):
        return load_labels(source, name, scan.grid)
    segmentation = open_segments(source, name)
    labels = np.zeros(scan.grid.shape, np.uint8)
    for value, segment in enumerate(_lungs_in(segmentation), 1):
        labels[segmentation.mask(segment, scan).voxels != 0] = min(value, 255)
    if not labels.any():
        raise InputError(f"{segmentation.what} is empty where its scan lies. Does it belong to another scan?")
    return Volume(labels, scan.grid)


def holds_segments(source: Source, name: str) -> bool:
    """Whether it is DICOM or a Slicer segmentation, and so no plain label map."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source).expanduser()
    return has_segments(read_header(path, name)) if is_image_file(path) else is_dicom(path)


def _lungs_in(segmentation: Segmentation) -> list[str]:
    """A structure set holds every organ. Other files are often made as a lung mask, and left with their first names."""
    drawn = segmentation.drawn
    if not drawn:
        raise InputError(f"{segmentation.what} is empty: nothing is drawn in it.")
    if both := lung_names(segmentation):
        return both
    is_structure_set = segmentation.header is not None and segmentation.header.Modality == "RTSTRUCT"
    some = partial_lung_names(segmentation)
    if len(drawn) == 1 or (not is_structure_set and (len(drawn) == 2 or not some)):
        return drawn
    if not some:
        raise InputError(
            f"{segmentation.what} has no structure that is named as lungs, such as Lungs, or Lung_R and Lung_L. "
            + segmentation.listing
        )
    return some


def _read_dicom(path: Path, name: str) -> Segmentation:
    from lungreg.io.dicom.objects import opened  # these load pydicom
    from lungreg.io.dicom.rtstruct import read_structures
    from lungreg.io.dicom.seg import read_seg

    with opened(path, name, "RTSTRUCT", "SEG") as (dataset, what):
        return read_seg(dataset, what) if dataset.Modality == "SEG" else read_structures(dataset, what)


def has_segments(header: ImageHeader) -> bool:
    return "Segment0_ID" in header.notes


def write_segments(segments: Mapping[str, Volume], path: str | os.PathLike[str]) -> None:
    """Write masks of one grid: as a Slicer segmentation if the name ends in `.nrrd`, otherwise as a label map.

    Segments keep the labels that they were read with, or count from 1. Those that overlap go into further layers,
    which only a `.seg.nrrd` can hold.
    """
    grid = next(iter(segments.values())).grid
    tags = [mask.tags if isinstance(mask, Segment) else {} for mask in segments.values()]
    values = [int(known.get("LabelValue") or n) for n, known in enumerate(tags, 1)]
    layers: list[Array] = []
    keys, identifiers, taken = _common_keys(grid), set[str](), set[tuple[int, int]]()
    for n, ((name, mask), value) in enumerate(zip(segments.items(), values, strict=True)):
        box = mask.bounding_box() if mask.voxels.any() else (slice(0, 0),) * 3
        inside = mask.voxels[box] != 0
        free = (m for m, labels in enumerate(layers) if (m, value) not in taken and not labels[box][inside].any())
        if (layer := next(free, len(layers))) == len(layers):
            layers.append(np.zeros(grid.shape, np.result_type(*map(np.min_scalar_type, values))))
        layers[layer][box][inside] = value
        entry = {
            "ID": unused_name(tags[n].get("ID") or f"Segment_{n + 1}", identifiers),
            "Name": name,
            "NameAutoGenerated": "0",
            "Layer": str(layer),
            "LabelValue": str(value),
            "Extent": " ".join(f"{part.start} {part.stop - 1}" for part in box[::-1]),
            "Color": " ".join(f"{share:.6g}" for share in getattr(mask, "colour", None) or ()),
            "Tags": tags[n].get("Tags", ""),
        }
        identifiers.add(entry["ID"])
        taken.add((layer, value))
        keys |= {f"Segment{n}_{key}": text for key, text in entry.items() if text}
    if len(layers) > 1 and not str(path).endswith(".seg.nrrd"):
        raise OutputError(f"Cannot write {path}: the segments overlap, which needs a name that ends in .seg.nrrd.")
    image = sitk.GetImageFromArray(np.stack(layers, axis=-1) if len(layers) > 1 else layers[0], len(layers) > 1)
    if str(path).endswith(".nrrd"):
        for key, text in keys.items():
            image.SetMetaData(key, text)
    write_image(placed(image, grid), path)


def _common_keys(grid: Grid) -> dict[str, str]:
    index_to_ras = np.diag([-1, -1, 1, 1]) @ grid.index_to_mm
    geometry = [*index_to_ras.ravel().tolist(), *(end for last in grid.size - 1 for end in (0, last))]
    return {
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
        "Segmentation_ConversionParameters": f"Reference image geometry|{';'.join(map(str, geometry))};|&",
    }


def _given(mask: Volume, *_: object) -> Volume:
    if not isinstance(mask, Volume):
        raise InputError(f"A named mask must be a lungreg.Volume, not {type(mask).__name__}.")
    return mask


def _labelled(labels: Volume, value: int | None, colour: Colour | None, tags: dict[str, str], *_: object) -> Segment:
    inside = labels.voxels != 0 if value is None else labels.voxels == value
    return Segment(inside.view(np.uint8), labels.grid, colour, tags)


def _read_seg_nrrd(header: ImageHeader) -> Segmentation:
    """Before Slicer 4.11 each segment had its own layer, and neither layer nor label was written down."""
    layers = np.moveaxis(read_voxels(header), -1, 1).reshape(-1, *header.grid.shape)
    segmentation = Segmentation(header.what, {})
    for n in itertools.takewhile(lambda n: f"Segment{n}_ID" in header.notes, itertools.count()):
        entry = {key: header.notes.get(f"Segment{n}_{key}", "") for key in ("Name", "Layer", "Color", *_SLICER_TAGS)}
        try:
            labels = layers[int(entry["Layer"] or n)]
            value = int(entry["LabelValue"]) if entry["LabelValue"] else None
            colour = tuple(map(float, entry["Color"].split())) or None
        except (IndexError, ValueError) as error:
            raise InputError(
                f"{header.what} is damaged: segment {n + 1} has no valid layer, label or colour."
            ) from error
        name = unused_name(entry["Name"] or entry["ID"], segmentation.readers)
        tags = {key: entry[key] for key in _SLICER_TAGS}
        segmentation.readers[name] = partial(_labelled, Volume(labels, header.grid), value, colour, tags)
        if not (labels if value is None else labels == value).any():
            segmentation.empty.add(name)
    return segmentation
