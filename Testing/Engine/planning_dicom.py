"""RT objects written as planning systems write them, and other programs as readers of ours."""

import shutil
import subprocess

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid

from lungreg.io.segmentations import open_segments
from Testing.Engine.input_dicom import FRAME_OF_REFERENCE, decimals, instance, item, pixel_tags


def save_dose(path, grid, formula, offsets_mm=None, **tags):
    """`formula` gives Gy at patient positions. The frames lie at `offsets_mm` along the grid's third axis."""
    offsets_mm = np.arange(grid.shape[0]) * grid.spacing_mm[2] if offsets_mm is None else np.array(offsets_mm, float)
    points_mm = grid.cropped(np.s_[:1, :, :]).points_mm() + offsets_mm[:, None, None, None] * grid.direction[:, 2]
    plan = item(ReferencedSOPClassUID=uid.RTPlanStorage, ReferencedSOPInstanceUID="1.2.3.4")
    defaults = {
        "Modality": "RTDOSE",
        "DoseUnits": "GY",
        "DoseType": "PHYSICAL",
        "DoseSummationType": "PLAN",
        "DoseGridScaling": 0.002,
        "ReferencedRTPlanSequence": [plan],
        "NumberOfFrames": len(offsets_mm),
        "FrameIncrementPointer": 0x3004000C,
        "GridFrameOffsetVector": decimals(offsets_mm),
        "ImagePositionPatient": decimals(grid.origin_mm),
        "ImageOrientationPatient": decimals(grid.direction.T[:2].ravel()),
        "PixelSpacing": decimals(grid.spacing_mm[1::-1]),
    }
    pixels = pixel_tags(np.rint(formula(points_mm) / 0.002).astype("<u2"))
    instance(uid.RTDoseStorage, **(defaults | pixels | tags)).save_as(path, enforce_file_format=True)
    return path


def ball_contours(grid, centre_mm, radius_mm):
    """A ball's circle on each slice of `grid` that cuts it."""
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)]) @ grid.direction.T[:2]
    heights_mm = (np.arange(grid.shape[0]) - grid.to_index(centre_mm)[2]) * grid.spacing_mm[2]
    return [
        centre_mm + height * grid.direction[:, 2] + np.sqrt(radius_mm**2 - height**2) * circle
        for height in heights_mm[np.abs(heights_mm) < radius_mm]
    ]


def save_structures(path, structures, frame=FRAME_OF_REFERENCE, **tags):
    """`structures` holds a list of contours by name. A contour of one point is a marker."""
    dataset = instance(uid.RTStructureSetStorage, Modality="RTSTRUCT", StructureSetLabel="Plan", **tags)
    dataset.StructureSetROISequence, dataset.ROIContourSequence, dataset.RTROIObservationsSequence = [], [], []
    for number, (name, contours) in enumerate(structures.items(), 7):
        parts = [
            item(
                ContourGeometricType="POINT" if len(points) == 1 else "CLOSED_PLANAR",
                NumberOfContourPoints=len(points),
                ContourData=decimals(np.ravel(points)),
            )
            for points in contours
        ]
        roi = item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame)
        drawn = item(ReferencedROINumber=number, ROIDisplayColor=[255, 51, 0], ContourSequence=parts)
        dataset.StructureSetROISequence.append(roi)
        dataset.ROIContourSequence.insert(0, drawn)
        dataset.RTROIObservationsSequence.append(item(ReferencedROINumber=number, RTROIInterpretedType="GTV"))
    dataset.save_as(path, enforce_file_format=True)
    return path


def drawn_on(slices):
    """The tags by which a structure set names its series."""
    series = item(SeriesInstanceUID=slices[0].SeriesInstanceUID)
    series.ContourImageSequence = [item(ReferencedSOPInstanceUID=one.SOPInstanceUID) for one in slices]
    studies = [item(RTReferencedSeriesSequence=[series])]
    return {"ReferencedFrameOfReferenceSequence": [item(RTReferencedStudySequence=studies)]}


def save_seg(path, masks, grid, kind="BINARY", kept=None, measures=None, **tags):
    """A DICOM SEG of arrays by name, from the head down, without its empty frames or the slices that are not `kept`."""
    layers = list(masks.values())
    if kind == "LABELMAP":
        layers = [sum(n * mask for n, mask in enumerate(layers, 1))]
    levels = (kept or range(grid.shape[0]))[::-1]
    frames = [(n, k, layer[k]) for n, layer in enumerate(layers, 1) for k in levels if layer[k].any()]
    stored = np.array([pixels for *_, pixels in frames], np.uint8)
    if kind == "FRACTIONAL":
        stored = np.where(stored, 60, 40).astype(np.uint8)
    data = (np.packbits(stored, bitorder="little") if kind == "BINARY" else stored).tobytes()
    measures = {"SpacingBetweenSlices": decimals(grid.spacing_mm[2:])} if measures is None else measures
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=decimals(grid.direction.T[:2].ravel()))],
        PixelMeasuresSequence=[item(PixelSpacing=decimals(grid.spacing_mm[1::-1]), **measures)],
    )
    bits = 1 if kind == "BINARY" else 8
    dataset = instance(uid.SegmentationStorage, Modality="SEG", SegmentationType=kind, **pixel_tags(stored) | tags)
    dataset.update({"BitsAllocated": bits, "BitsStored": bits, "HighBit": bits - 1, "MaximumFractionalValue": 100})
    dataset.update({"NumberOfFrames": len(frames), "PixelData": data + bytes(len(data) % 2)})
    dataset.SegmentSequence = [
        item(SegmentNumber=n, SegmentLabel=name, RecommendedDisplayCIELabValue=[34891, 53480, 50166])  # red
        for n, name in enumerate(masks, 1)
    ]
    dataset.SharedFunctionalGroupsSequence = [shared]
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=decimals(grid.to_mm((0, 0, k))))],
            SegmentIdentificationSequence=[item(ReferencedSegmentNumber=n)],
        )
        for n, k, _ in frames
    ]
    dataset.save_as(path, enforce_file_format=True)
    return path


def program(name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    return name


def dicom_errors(file):
    """What dicom3tools' validator calls an error."""
    found = subprocess.run([program("dciodvfy"), file], capture_output=True, text=True, errors="replace", check=False)
    assert found.returncode >= 0, found.stderr
    return {line for line in (found.stdout + found.stderr).splitlines() if "Error" in line or "Abort" in line}


def plastimatch_masks(structures, ct_folder, scratch, *options):
    """Each structure's voxels as Plastimatch, the engine of SlicerRT, fills them."""
    command = [program("plastimatch"), "convert", "--input", structures, "--referenced-ct", ct_folder, *options]
    subprocess.run([*command, "--output-prefix", scratch, "--prefix-format", "nrrd"], check=True, capture_output=True)
    return {file.stem: sitk.GetArrayFromImage(sitk.ReadImage(file)) > 0 for file in scratch.glob("*.nrrd")}


def registration_transform(grid_item):
    """A Deformable Registration Grid as a SimpleITK transform, by the equation of DICOM PS3.3 C.20.3.1.1."""
    vectors = np.frombuffer(grid_item.VectorGridData, "<f4").reshape(*grid_item.GridDimensions[::-1], 3)
    row, column = np.array(grid_item.ImageOrientationPatient, float).reshape(2, 3)
    image = sitk.GetImageFromArray(vectors.astype(float), isVector=True)
    image.SetOrigin([float(value) for value in grid_item.ImagePositionPatient])
    image.SetSpacing(list(grid_item.GridResolution))
    image.SetDirection(np.column_stack([row, column, np.cross(row, column)]).ravel())
    return sitk.DisplacementFieldTransform(image)


def dice(first, second):
    return 2 * np.count_nonzero((first != 0) & (second != 0)) / (np.count_nonzero(first) + np.count_nonzero(second))


def load_segments(source, name, grid):
    segmentation = open_segments(source, name)
    return {key: segmentation.mask(key, grid) for key in segmentation.readers}
