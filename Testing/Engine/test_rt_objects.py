"""Doses, structure sets, segmentations, PET series and registration objects, against other readers and writers."""

import subprocess
import sys

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.sr.codedict import codes
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from lungreg.errors import InputError, OutputError
from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Grid
from lungreg.geometry.scan import Scan
from lungreg.geometry.segment import Segment
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.pet_series import write_pet_series
from lungreg.io.dicom.rtdose import write_dose
from lungreg.io.dicom.rtstruct import write_structures
from lungreg.io.dicom.series import read_series, series_meant
from lungreg.io.dicom.spatial_registration import write_registration
from lungreg.io.doses import load_dose
from lungreg.io.images import from_sitk
from lungreg.io.segmentations import write_segments
from Testing.Engine.input_dicom import decimals, save, uneven_slices
from Testing.Engine.planning_dicom import (
    ball_contours,
    dicom_errors,
    load_segments,
    plastimatch_masks,
    registration_transform,
    save_dose,
    save_structures,
)

TURN = Rotation.from_euler("xyz", (9, -14, 25), True).as_matrix()
AXIAL = Grid((12, 40, 52), (1.5, 2, 3), (-40, -37, -15))
OBLIQUE = Grid(AXIAL.shape, AXIAL.spacing_mm, AXIAL.origin_mm, TURN)
TILTED = Grid(AXIAL.shape, AXIAL.spacing_mm, AXIAL.origin_mm, TURN @ [[1, 0, 0], [0, 1, 0.28], [0, 0, 0.96]])


def ramp(points_mm):
    return 40 + points_mm @ (0.1, -0.15, 0.3)


def dicom_scan(grid, folder, kept=None, **tags):
    save(uneven_slices(Volume(np.zeros(grid.shape, np.int16), grid), kept or range(grid.shape[0]), **tags), folder)
    series = series_meant(folder)
    volume = read_series(series)
    return Scan(volume.voxels, volume.grid, dicom=series.identity, dicom_slices=series.sources)


def sponge(grid, seed=0):
    """Full of holes, and of islands in holes."""
    noise = gaussian_filter(np.random.default_rng(seed).standard_normal(grid.shape), (0, 1, 1))
    return Segment(np.pad(noise[:, 1:-1, 1:-1] > -0.15, [(0, 0), (1, 1), (1, 1)]).astype(np.uint8), grid, (1, 0.2, 0))


@pytest.mark.parametrize(
    ("grid", "offsets_mm", "tags"),
    [
        (OBLIQUE, None, {}),
        (OBLIQUE, [0, -3, -6, -9], {}),
        (OBLIQUE, [0, 5, 10, 12, 14, 17], {}),
        (AXIAL, [0, 3, 6], {"GridFrameOffsetVector": decimals([-15, -12, -9])}),
    ],
    ids=["plain", "descending", "uneven", "absolute offsets"],
)
def test_a_dose_is_read_with_its_scaling_and_offsets(tmp_path, grid, offsets_mm, tags):
    save_dose(tmp_path / "RD", grid, ramp, offsets_mm, **tags)
    dose = load_dose(tmp_path)
    assert dose.voxels == pytest.approx(ramp(dose.grid.points_mm()), abs=0.002)
    assert (dose.grid.shape[0] - 1) * dose.grid.spacing_mm[2] == pytest.approx(abs((offsets_mm or [33])[-1]))


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"DoseGridScaling": None}, "no DoseGridScaling"),
        ({"GridFrameOffsetVector": [0] * 12}, "GridFrameOffsetVector"),
        ({"NumberOfFrames": 1}, "single plane"),
        ({"PixelData": bytes(100)}, "truncated"),
        ({"Modality": "RTPLAN"}, "RTPLAN object, not an RTDOSE"),
    ],
)
def test_a_damaged_dose_is_refused(tmp_path, tags, cause):
    with pytest.raises(InputError, match=cause):
        load_dose(save_dose(tmp_path / "RD", OBLIQUE, ramp, **tags))


def test_a_written_dose_is_valid_and_keeps_its_plan(tmp_path):
    dose = load_dose(save_dose(tmp_path / "RD", OBLIQUE, ramp))
    write_dose(dose, dicom_scan(AXIAL, tmp_path / "ct", FrameOfReferenceUID="1.2.99"), tmp_path / "out.dcm")
    written = pydicom.dcmread(tmp_path / "out.dcm")
    assert written.pixel_array * written.DoseGridScaling == pytest.approx(dose.voxels, abs=0.001)
    assert from_sitk(sitk.ReadImage(tmp_path / "out.dcm")).grid.matches(OBLIQUE)
    assert (written.FrameOfReferenceUID, written.PatientName) == ("1.2.99", "Müller^Zoë")
    assert written.ReferencedRTPlanSequence[0].ReferencedSOPInstanceUID == "1.2.3.4"
    assert dicom_errors(tmp_path / "out.dcm") == set()


def test_structures_are_filled_with_holes_and_keep_their_markers(tmp_path):
    centre = OBLIQUE.to_mm((25, 20, 5.3))
    shell = ball_contours(OBLIQUE, centre, 15) + ball_contours(OBLIQUE, centre, 8)
    file = save_structures(tmp_path / "RS", {"Hülle": shell, "iso": [[centre]], "unused": []})
    segments = load_segments(file, "the set", OBLIQUE)
    radii = np.linalg.norm(OBLIQUE.points_mm() - centre, axis=-1)
    assert np.count_nonzero(segments["Hülle"].voxels != ((radii > 8) & (radii < 15))) < 10
    assert segments["Hülle"].colour == (1, 0.2, 0)
    assert segments["iso"].markers[0][1] == pytest.approx(centre[None], abs=1e-5)
    assert not segments["unused"].voxels.any()


def test_a_truncated_structure_set_is_refused(tmp_path):
    file = save_structures(tmp_path / "RS", {"GTV": ball_contours(AXIAL, np.zeros(3), 15)})
    file.write_bytes(file.read_bytes()[:-3000])
    with pytest.raises(InputError, match="truncated"):
        load_segments(file, "the set", AXIAL)


@pytest.mark.parametrize("options", [("--xor-contours",), ()], ids=["exclusive or", "union"])
def test_plastimatch_reads_written_structures_with_their_holes(tmp_path, options):
    ct, mask = dicom_scan(AXIAL, tmp_path / "ct"), sponge(AXIAL)
    write_structures({"Sponge": mask}, ct, ct.dicom, tmp_path / "rs.dcm", "Test")
    found = plastimatch_masks(tmp_path / "rs.dcm", tmp_path / "ct", tmp_path / "masks", *options)
    assert np.array_equal(found["Sponge"], mask.voxels)


@pytest.mark.parametrize("grid", [OBLIQUE, TILTED], ids=["oblique", "tilted gantry"])
def test_written_structures_refer_to_the_slices_that_they_lie_on(tmp_path, grid):
    ct = dicom_scan(grid, tmp_path / "ct")
    masks = {"肺 =1+1": sponge(ct.grid), "Empty": Segment(np.zeros(ct.grid.shape, np.uint8), ct.grid)}
    write_structures(masks, ct, ct.dicom, tmp_path / "rs.dcm", "Test")
    positions = {
        image.SOPInstanceUID: image.ImagePositionPatient for image in map(pydicom.dcmread, (tmp_path / "ct").iterdir())
    }
    for contour in pydicom.dcmread(tmp_path / "rs.dcm").ROIContourSequence[0].ContourSequence:
        offsets = (
            np.reshape(contour.ContourData, (-1, 3))
            - positions[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
        )
        assert np.abs(offsets @ TURN[:, 2]).max() < 1e-3
    for name, mask in load_segments(tmp_path / "rs.dcm", "the set", ct.grid).items():
        assert np.array_equal(mask.voxels, masks[name].voxels)
    assert dicom_errors(tmp_path / "rs.dcm") == set()


@pytest.mark.parametrize("size", [1, 1e-4])
def test_simpleitk_reads_the_pet_series_as_the_map(tmp_path, size):
    ct = dicom_scan(OBLIQUE, tmp_path / "ct")
    map = Volume((size * (ramp(ct.grid.points_mm()) - 40) / 30).astype(np.float32), ct.grid)
    files = write_pet_series(map, ct, tmp_path / "pet", "Ventilation", "A test")
    back = from_sitk(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "pet"))))
    assert back.grid.matches(ct.grid)
    assert back.voxels == pytest.approx(map.voxels, abs=2e-5 * size)
    assert dicom_errors(files[3]) == set()


@pytest.mark.parametrize(
    ("position", "meanings"), [("HFS", ("supine", "headfirst")), ("FFDL", ("left lateral decubitus", "feet-first"))]
)
def test_the_pet_series_says_how_the_patient_lay(tmp_path, position, meanings):
    ct = dicom_scan(AXIAL, tmp_path / "ct", PatientPosition=position)
    file = write_pet_series(Volume(ramp(ct.grid.points_mm()), ct.grid), ct, tmp_path / "pet", "Map", "A test")[0]
    image = pydicom.dcmread(file)
    (lying,), (entry,) = image.PatientOrientationCodeSequence, image.PatientGantryRelationshipCodeSequence
    (posture,) = lying.PatientOrientationModifierCodeSequence
    assert (lying.CodeMeaning, posture.CodeMeaning, entry.CodeMeaning) == ("recumbent", *meanings)
    for code, group in ((lying, codes.cid19), (posture, codes.cid20), (entry, codes.cid21)):
        assert (code.CodeValue, code.CodingSchemeDesignator, code.CodeMeaning) in [
            c[:3] for c in group.concepts.values()
        ]
    assert dicom_errors(file) == set()


def test_exports_lie_on_the_original_slices_of_an_uneven_ct(tmp_path):
    kept = [0, 2, 4, 5, 6, 7, 9, 11]
    ct = dicom_scan(OBLIQUE, tmp_path / "ct", kept)
    files = write_pet_series(Volume(ramp(ct.grid.points_mm()), ct.grid), ct, tmp_path / "pet", "Map", "A test")
    for k, image in zip(kept, map(pydicom.dcmread, files), strict=True):
        assert np.array(image.ImagePositionPatient, float) == pytest.approx(OBLIQUE.to_mm((0, 0, k)), abs=1e-4)
        assert image.pixel_array * image.RescaleSlope == pytest.approx(ramp(OBLIQUE.points_mm()[k]), abs=0.01)
    write_structures({"Sponge": sponge(ct.grid)}, ct, ct.dicom, tmp_path / "rs.dcm", "Test")
    levels = {
        (contour.ContourImageSequence[0].ReferencedSOPInstanceUID, level)
        for contour in pydicom.dcmread(tmp_path / "rs.dcm").ROIContourSequence[0].ContourSequence
        for level in OBLIQUE.to_index(np.reshape(contour.ContourData, (-1, 3)))[:, 2].round(3)
    }
    assert levels == {(image.sop_instance_uid, k) for image, k in zip(ct.dicom_slices, kept, strict=True)}


@pytest.mark.parametrize("direction", [TURN, TURN * (1, 1, -1)], ids=["right-handed", "left-handed"])
def test_the_registration_object_moves_points_as_the_field_does(tmp_path, direction):
    fixed, moving = (
        dicom_scan(AXIAL, tmp_path / "a"),
        dicom_scan(AXIAL, tmp_path / "b", StudyInstanceUID="1.2.7", FrameOfReferenceUID="1.2.8"),
    )
    grid = Grid((6, 8, 9), (5, 6, 7), (3, 2, 1), direction)
    field = Field(np.random.default_rng(0).normal(0, 3, (*grid.shape, 3)), grid)
    write_registration(field, fixed, moving, fixed.dicom, tmp_path / "reg.dcm", "Test")
    written = pydicom.dcmread(tmp_path / "reg.dcm")
    entry = written.DeformableRegistrationSequence[0]
    assert (written.FrameOfReferenceUID, entry.SourceFrameOfReferenceUID) == (
        fixed.dicom["FrameOfReferenceUID"],
        "1.2.8",
    )
    points = grid.to_mm(np.random.default_rng(1).uniform(0, 5, (50, 3)))
    transform = registration_transform(entry.DeformableRegistrationGridSequence[0])
    assert np.array([transform.TransformPoint(point) for point in points]) == pytest.approx(
        move_points(field, points), abs=1e-3
    )
    assert dicom_errors(tmp_path / "reg.dcm") == set()


_THROUGH_SLICER = """
import sys, slicer
scene = slicer.vtkMRMLScene()
node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
storage = scene.AddNewNodeByClass("vtkMRMLSegmentationStorageNode")
storage.SetFileName(sys.argv[1])
assert storage.ReadData(node)
storage.SetFileName(sys.argv[2])
storage.SetCropToMinimumExtent(True)
assert storage.WriteData(node)
"""


def test_overlapping_segments_survive_slicers_reader_and_writer(tmp_path):
    pytest.importorskip("slicer")
    masks = {"<script>": sponge(OBLIQUE), "Oberlappen ü": sponge(OBLIQUE, 1)}
    masks["Rest"] = Segment(1 - (masks["<script>"].voxels | masks["Oberlappen ü"].voxels), OBLIQUE, (0, 0, 1))
    for mask in masks.values():
        mask.voxels[:2] = 0
    files = tmp_path / "ours.seg.nrrd", tmp_path / "slicers.seg.nrrd"
    write_segments(masks, files[0])
    subprocess.run([sys.executable, "-c", _THROUGH_SLICER, *files], check=True)
    back = load_segments(files[1], "the segmentation", OBLIQUE)
    assert list(back) == list(masks)
    for name, mask in back.items():
        assert np.array_equal(mask.voxels, masks[name].voxels)
        assert mask.colour == pytest.approx(masks[name].colour)
    with pytest.raises(OutputError, match="overlap"):
        write_segments(masks, tmp_path / "labels.nii.gz")
