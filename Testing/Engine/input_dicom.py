"""Volumes written as scanners write them, with pydicom."""

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset, uid

STUDY, FRAME_OF_REFERENCE = uid.generate_uid(), uid.generate_uid()


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def instance(sop_class, **tags):
    identity = {"PatientName": "Müller^Zoë", "PatientID": "4711", "StudyInstanceUID": STUDY}
    dataset = item(SpecificCharacterSet="ISO_IR 192", SOPClassUID=sop_class, SOPInstanceUID=uid.generate_uid())
    dataset.update({"SeriesInstanceUID": uid.generate_uid(), "FrameOfReferenceUID": FRAME_OF_REFERENCE})
    dataset.update(identity | tags)
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def pixel_tags(stored):
    return {
        "Rows": stored.shape[-2],
        "Columns": stored.shape[-1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": int(stored.dtype.kind == "i"),
        "PixelData": stored.tobytes(),
    }


def decimals(values):
    return [f"{value:.6f}" for value in values]


def ct_slices(volume, intercept=-1024, **tags):
    """One dataset for each k. The tags that careless readers take the geometry from are wrong on purpose."""
    grid = volume.grid
    shared = {
        "SeriesInstanceUID": uid.generate_uid(),
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ImageOrientationPatient": decimals(grid.direction.T[:2].ravel()),
        "PixelSpacing": decimals(grid.spacing_mm[1::-1]),
        "SliceThickness": 1.0,
        "SpacingBetweenSlices": -1.0,
        "RescaleSlope": 1,
        "RescaleIntercept": intercept,
    }
    return [
        instance(
            uid.CTImageStorage,
            InstanceNumber=grid.shape[0] - k,
            ImagePositionPatient=decimals(grid.to_mm((0, 0, k))),
            **(shared | pixel_tags((plane - intercept).astype("<i2")) | tags),
        )
        for k, plane in enumerate(volume.voxels)
    ]


def uneven_slices(volume, kept, **tags):
    """Only the slices `kept`, numbered without a break."""
    slices = ct_slices(volume, **tags)
    for number, k in enumerate(kept, 1):
        slices[k].InstanceNumber = number
    return [slices[k] for k in kept]


def spect(volume, step=1, **tags):
    """A reconstructed SPECT, stored from the feet up, or with a `step` of -1 from the head down."""
    grid = volume.grid.cropped(np.s_[::step, :, :])
    detector = item(
        ImagePositionPatient=decimals(grid.origin_mm), ImageOrientationPatient=decimals(grid.direction.T[:2].ravel())
    )
    defaults = {
        "Modality": "NM",
        "ImageType": ["ORIGINAL", "PRIMARY", "RECON TOMO", "EMISSION"],
        "DetectorInformationSequence": [detector],
        "PixelSpacing": decimals(grid.spacing_mm[1::-1]),
        "SpacingBetweenSlices": decimals([step * grid.spacing_mm[2]]),
        "NumberOfFrames": grid.shape[0],
        "SliceVector": list(range(1, grid.shape[0] + 1)),
    }
    return instance(
        uid.NuclearMedicineImageStorage, **defaults | pixel_tags(volume.voxels[::step].astype("<u2")) | tags
    )


def enhanced_ct(volumes, percents=None):
    """One multi-frame image, with an intercept that changes from frame to frame."""
    grid, frames, planes = volumes[0].grid, [], []
    for k in reversed(range(grid.shape[0])):
        for n, volume in enumerate(volumes):
            planes.append(volume.voxels[k] + 1024 + k)
            frame = item(
                PlanePositionSequence=[item(ImagePositionPatient=decimals(grid.to_mm((0, 0, k))))],
                PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1024 - k)],
            )
            if percents:
                frame.RespiratorySynchronizationSequence = [item(NominalPercentageOfRespiratoryPhase=percents[n])]
            frames.append(frame)
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=decimals(grid.direction.T[:2].ravel()))],
        PixelMeasuresSequence=[item(PixelSpacing=decimals(grid.spacing_mm[1::-1]))],
    )
    return instance(
        uid.EnhancedCTImageStorage,
        Modality="CT",
        NumberOfFrames=len(frames),
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
        **pixel_tags(np.array(planes, "<i2")),
    )


def compressed(dataset, codec, scratch):
    """With its pixels in RLE (by pydicom), or in lossless JPEG or JPEG2000 (by GDCM)."""
    if codec == "RLE":
        dataset.compress(uid.RLELossless)
        return dataset
    writer = sitk.ImageFileWriter()
    writer.SetImageIO("GDCMImageIO")
    writer.Execute(sitk.GetImageFromArray(dataset.pixel_array), str(scratch), True, -1)
    writer.SetCompressor(codec)
    writer.Execute(sitk.GetImageFromArray(dataset.pixel_array))
    encoded = pydicom.dcmread(scratch)
    assert encoded.file_meta.TransferSyntaxUID.is_compressed
    dataset.file_meta.TransferSyntaxUID = encoded.file_meta.TransferSyntaxUID
    dataset["PixelData"] = encoded["PixelData"]
    return dataset


def bystanders():
    """What lies among the slices of an export: structures, a dose, a scout and a screen capture."""
    pixels = pixel_tags(np.ones((6, 7), "<u2"))
    placed = {"ImagePositionPatient": [0, 0, 0], "ImageOrientationPatient": [1, 0, 0, 0, 0, 1], "PixelSpacing": [1, 1]}
    return [
        instance(uid.RTStructureSetStorage, Modality="RTSTRUCT"),
        instance(uid.RTDoseStorage, Modality="RTDOSE", **pixels, **placed),
        instance(uid.CTImageStorage, Modality="CT", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **pixels, **placed),
        instance(uid.SecondaryCaptureImageStorage, Modality="CT", **pixels),
    ]


def save(datasets, folder):
    """Under names that say nothing of the order. Returns the files in the order of `datasets`."""
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"IM{n}" for n in np.random.default_rng(0).permutation(len(datasets))]
    for dataset, file in zip(datasets, files, strict=True):
        dataset.save_as(file, enforce_file_format=True)
    return files


def save_export(volume, folder, codec):
    """A compressed series among other objects, with a DICOMDIR and a viewer's files beside it."""
    slices = [compressed(dataset, codec, folder.with_suffix(".dcm")) for dataset in ct_slices(volume)]
    save(slices + bystanders(), folder / "DICOM")
    index = instance(uid.MediaStorageDirectoryStorage, DirectoryRecordSequence=[item(DirectoryRecordType="PATIENT")])
    index.save_as(folder / "DICOMDIR", enforce_file_format=True)
    (folder / "README.TXT").write_text("Start the viewer.")
    (folder / "DICOM" / ".DS_Store").write_bytes(bytes(200))
    return folder
