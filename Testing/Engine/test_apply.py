"""`apply` on a result whose motion is a known affine map, between scans on different oblique grids."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import lungreg
from lungreg.analysis.checks.verdict import Check
from lungreg.cli import run
from lungreg.geometry.dose import Dose
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.grid import Grid
from lungreg.geometry.segment import Segment
from lungreg.geometry.volume import Volume
from lungreg.io.doses import load_dose
from lungreg.io.images import read_volume, to_sitk, write_volume
from lungreg.io.points import load_points
from lungreg.io.scans import load_scan
from lungreg.io.segmentations import write_segments
from lungreg.results.registration import Registration
from Testing.Engine.input_dicom import ct_slices, save, spect
from Testing.Engine.planning_dicom import (
    ball_contours,
    dice,
    dicom_errors,
    drawn_on,
    load_segments,
    registration_transform,
    save_dose,
    save_seg,
    save_structures,
)

MATRIX, SHIFT_MM = np.array([[1.05, 0.04, 0], [0, 1, -0.03], [0.02, 0, 1.15]]), np.array([4.0, -6, 9])
CUBE = Grid((2, 2, 2), 100, -50).corners_mm()
FIXED = Grid.around(CUBE, (2, 2.2, 3), Rotation.from_euler("xz", (20, 35), True).as_matrix())
MOVING = Grid.around(1.2 * CUBE, (2.4, 2.1, 2.8), Rotation.from_euler("yz", (-15, 10), True).as_matrix())
CENTRE_MM = np.array([12.0, -5, 20])  # of a ball in the moving scan


def to_moving(points_mm):
    return points_mm @ MATRIX.T + SHIFT_MM


def to_fixed(points_mm):
    return (points_mm - SHIFT_MM) @ np.linalg.inv(MATRIX).T


def ball(points_mm, radius_mm=24):
    return (np.linalg.norm(points_mm - CENTRE_MM, axis=-1) < radius_mm).astype(np.uint8)


def ramp(points_mm):
    return 60 + points_mm @ (0.1, -0.15, 0.2)


FIXED_IN_MOVING = to_moving(FIXED.points_mm())
WELL_INSIDE = (np.abs(FIXED_IN_MOVING) < 45).all(axis=-1)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """Its scans come from DICOM, each in a frame of reference of its own."""
    scans = []
    for grid, frame in ((FIXED, "1.2.1"), (MOVING, "1.2.2")):
        folder = tmp_path_factory.mktemp("scan")
        hu = (
            1040 * ball(grid.points_mm(), 50).astype(int)
            - 1000
            + np.random.default_rng(0).integers(-20, 20, grid.shape)
        )
        save(ct_slices(Volume(hu, grid), FrameOfReferenceUID=frame), folder)
        scans.append(load_scan(folder, f"the {'moving' if scans else 'fixed'} scan"))
    fields = [
        Field(move(grid.points_mm()) - grid.points_mm(), grid)
        for move, grid in ((to_moving, FIXED.respaced(6)), (to_fixed, MOVING.respaced(6)))
    ]
    return Registration(
        fixed=scans[0],
        moving=scans[1],
        motion=Motion(*fields),
        fixed_lungs=Volume(ball(FIXED_IN_MOVING), FIXED),
        moving_lungs=Volume(ball(MOVING.points_mm()), MOVING),
        settings=lungreg.load_settings(),
        checks=[],
    )


@pytest.fixture(scope="module")
def folder(result, tmp_path_factory):
    return result.save(tmp_path_factory.mktemp("result"))


def applied(folder, source, output, *options, to="fixed"):
    assert run(["apply", folder, source, "--to", to, "-o", output, *options]) == 0
    return output


def test_a_dicom_scan_lands_as_simpleitk_resamples_it(result, folder, tmp_path):
    moved = read_volume(applied(folder, result.moving.path, tmp_path / "ct.nii.gz"))
    transform = sitk.ReadTransform(str(folder / "moving_to_fixed.h5"))
    expected = sitk.Resample(
        to_sitk(result.moving), to_sitk(result.fixed), transform, sitk.sitkLinear, -1000, sitk.sitkFloat32
    )
    assert moved.grid.matches(FIXED)
    assert moved.voxels.dtype == np.int16
    assert np.percentile(np.abs(moved.voxels - sitk.GetArrayFromImage(expected)), 99.9) < 0.6


def test_points_go_both_ways_and_keep_their_labels(result, folder, tmp_path):
    (tmp_path / "in.csv").write_text("label,r,a,s\ncarina,-12,5,20\napex,3,4,-30\n")
    moved = load_points(applied(folder, tmp_path / "in.csv", tmp_path / "out.mrk.json"))
    assert moved.labels == ("carina", "apex")
    assert moved.positions_mm == pytest.approx(to_fixed(np.array([CENTRE_MM, (-3, -4, -30)])), abs=1e-3)
    assert lungreg.apply(result, moved.positions_mm, to="moving")[0] == pytest.approx(CENTRE_MM, abs=1e-3)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
def test_a_label_map_gets_no_new_labels(result, dtype):
    labels = (90 * ball(MOVING.points_mm()) - 83 * ball(MOVING.points_mm(), 15)).astype(dtype)
    moved = lungreg.apply(result, Volume(labels, MOVING), to="fixed")
    assert set(np.unique(moved.voxels)) == {0, 7, 90}
    assert dice(moved.voxels, ball(FIXED_IN_MOVING)) > 0.96


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_map_is_interpolated(result, dtype):
    waves = 128 + 100 * np.sin(MOVING.points_mm() @ (0.05, 0.04, 0.03))
    moved = lungreg.apply(result, Volume(np.rint(waves).astype(dtype), MOVING), to="fixed")
    expected = 128 + 100 * np.sin(FIXED_IN_MOVING @ (0.05, 0.04, 0.03))
    assert np.abs(moved.voxels - expected)[WELL_INSIDE].max() < 1.6


def test_an_amount_keeps_its_sum(result):
    amount = Volume(ball(MOVING.points_mm()) * np.float32(0.003), MOVING)
    moved = lungreg.apply(result, amount, to="fixed", kind="amount")
    assert moved.voxels.sum() == pytest.approx(amount.voxels.sum(), rel=1e-4)
    assert moved.voxels.max() == pytest.approx(
        0.003 * np.linalg.det(MATRIX) * FIXED.voxel_ml / MOVING.voxel_ml, rel=0.01
    )


def test_a_cropped_segmentation_loses_nothing_on_oblique_grids(folder, tmp_path):
    box = Volume(ball(MOVING.points_mm()), MOVING).bounding_box()
    part = MOVING.cropped(box)
    segments = {
        f"r = {mm}": Segment(ball(part.points_mm(), mm), part, (0.5, 0, 1), {"ID": f"id{mm}", "LabelValue": "300"})
        for mm in (24, 18)
    }
    write_segments(segments, tmp_path / "in.seg.nrrd")
    moved = load_segments(applied(folder, tmp_path / "in.seg.nrrd", tmp_path / "out.seg.nrrd"), "it", FIXED)
    for mm in (24, 18):
        segment, expected = moved[f"r = {mm}"], ball(FIXED_IN_MOVING, mm)
        assert dice(segment.voxels, expected) > 0.95
        assert np.count_nonzero(segment.voxels) == pytest.approx(np.count_nonzero(expected), rel=0.02)
        assert (segment.colour, segment.tags["ID"], segment.tags["LabelValue"]) == ((0.5, 0, 1), f"id{mm}", "300")


def test_a_structure_set_stays_one_on_the_other_scan(result, folder, tmp_path):
    structures = {"GTV": ball_contours(MOVING, CENTRE_MM, 24), "iso": [[CENTRE_MM]]}
    output = applied(folder, save_structures(tmp_path / "RS", structures, "1.2.2"), tmp_path / "out.dcm")
    moved, written = load_segments(output, "it", FIXED), pydicom.dcmread(output)
    assert dice(moved["GTV"].voxels, ball(FIXED_IN_MOVING)) > 0.95
    assert moved["iso"].markers[0][1][0] == pytest.approx(to_fixed(CENTRE_MM), abs=1e-3)
    series = written.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0].RTReferencedSeriesSequence[0]
    assert series.SeriesInstanceUID == result.fixed.dicom["SeriesInstanceUID"]
    assert (written.PatientID, written.RTROIObservationsSequence[0].RTROIInterpretedType) == ("4711", "GTV")
    assert dicom_errors(output) == set()


def test_contours_of_another_phase_or_of_the_target_are_refused(result, folder, tmp_path, capsys):
    """All share the frame of reference, as the phases of a 4DCT do."""
    fixed, moving = ([*map(pydicom.dcmread, scan.path.iterdir())] for scan in (result.fixed, result.moving))
    structures, output = {"GTV": ball_contours(MOVING, CENTRE_MM, 24)}, tmp_path / "out.nrrd"
    for slices, cause in (fixed, "belongs to the fixed scan already"), (ct_slices(result.moving), "was not drawn on"):
        file = save_structures(tmp_path / "RS", structures, "1.2.2", **drawn_on(slices))
        assert run(["apply", folder, file, "--to", "fixed", "-o", output]) == 2
        assert cause in " ".join(capsys.readouterr().err.split())
    applied(folder, save_structures(tmp_path / "RS", structures, "1.2.2", **drawn_on(moving)), output)
    assert dice(read_volume(output).voxels, ball(FIXED_IN_MOVING)) > 0.95


@pytest.mark.parametrize("name", ["out.seg.nrrd", "out.dcm"])
def test_a_dicom_seg_is_propagated_segment_by_segment(folder, tmp_path, name):
    masks = {f"r = {mm}": ball(MOVING.points_mm(), mm) for mm in (24, 18)}
    source = save_seg(tmp_path / "SEG", masks, MOVING, FrameOfReferenceUID="1.2.2")
    moved = load_segments(applied(folder, source, tmp_path / name), "it", FIXED)
    assert min(dice(moved[f"r = {mm}"].voxels, ball(FIXED_IN_MOVING, mm)) for mm in (24, 18)) > 0.95


def test_a_spect_of_few_counts_is_interpolated(folder, tmp_path):
    (source,) = save([spect(Volume(3 * ball(MOVING.points_mm()), MOVING), -1)], tmp_path)
    moved = read_volume(applied(folder, source, tmp_path / "out.nrrd")).voxels
    assert dice(moved > 1.5, ball(FIXED_IN_MOVING)) > 0.96
    assert len(np.unique(moved)) > 100


def test_a_dose_stays_a_dose(result, folder, tmp_path):
    source = save_dose(tmp_path / "RD", Grid((26, 35, 41), (2.5, 3, 4), -50), ramp, FrameOfReferenceUID="1.2.2")
    moved = load_dose(applied(folder, source, tmp_path / "out.dcm"))
    in_moving = to_moving(moved.grid.points_mm())
    assert np.abs(moved.voxels - ramp(in_moving))[(np.abs(in_moving) < 45).all(axis=-1)].max() < 0.005
    assert (moved.units, moved.frame_of_reference, moved.voxels.min()) == ("GY", "1.2.1", 0)
    image = read_volume(applied(folder, source, tmp_path / "out.nrrd"))
    assert np.abs(image.voxels - ramp(FIXED_IN_MOVING))[WELL_INSIDE].max() < 0.005
    whole_numbers = Dose(20 * ball(MOVING.points_mm()), MOVING, "RELATIVE")
    in_memory = lungreg.apply(result, whole_numbers, to="fixed")
    assert in_memory.units == "RELATIVE"
    assert len(np.unique(in_memory.voxels)) > 100


def test_what_cannot_be_right_is_refused_and_nothing_is_lost(folder, tmp_path, capsys):
    far, labels = tmp_path / "far.nrrd", folder / "moving_lungs.nrrd"
    write_volume(Volume(ball(MOVING.points_mm()), MOVING.shifted((0, 0, 900))), far)
    before, output = far.read_bytes(), tmp_path / "out.nrrd"
    for source, to, target, cause in [
        (save_dose(tmp_path / "RD", MOVING, ramp, FrameOfReferenceUID="1.2.1"), "fixed", output, "frame of reference"),
        (far, "fixed", output, "lies outside the moving scan"),
        (labels, "moving", output, "on the grid of the moving scan already"),
        (labels, "exhale", output, "no scan called 'exhale'"),
        (labels, "fixed", far, "exists"),
        (folder / "moving.nrrd", "fixed", tmp_path / "out.dcm", "only an RTDOSE, contours or a mask"),
        (labels, "fixed", tmp_path / "out.png", ".nrrd"),
        (tmp_path / "missing.nrrd", "fixed", output, "does not exist"),
    ]:
        assert run(["apply", folder, source, "--to", to, "-o", target]) == 2
        assert cause in capsys.readouterr().err
    assert far.read_bytes() == before
    assert sorted(file.name for file in tmp_path.iterdir()) == ["RD", "far.nrrd"]


def test_the_command_says_that_the_result_failed(result, tmp_path, capsys):
    failed = replace(result, checks=[Check("Folds", "fail", "It folds.")]).save(tmp_path / "failed", scans=False)
    assert run(["apply", failed, failed / "moving_lungs.nrrd", "--to", "fixed", "-o", tmp_path / "out.nrrd"]) == 3
    assert "It folds." in capsys.readouterr().err
    assert (tmp_path / "out.nrrd").exists()


def test_a_registration_without_a_map_exports_its_motion_alone(result, folder, tmp_path):
    assert run(["export", folder, "--planning-ct", result.moving.path, "-o", tmp_path / "dicom"]) == 0
    (written,) = map(pydicom.dcmread, (tmp_path / "dicom").glob("*.dcm"))
    entry = written.DeformableRegistrationSequence[0]
    assert (written.FrameOfReferenceUID, entry.SourceFrameOfReferenceUID) == ("1.2.1", "1.2.2")
    transform = registration_transform(entry.DeformableRegistrationGridSequence[0])
    assert transform.TransformPoint(to_fixed(CENTRE_MM)) == pytest.approx(CENTRE_MM, abs=1e-3)
    save(ct_slices(Volume(result.fixed.voxels[::-1], FIXED), FrameOfReferenceUID="1.2.3"), tmp_path / "other")
    with pytest.raises(lungreg.InputError, match="shares no frame of reference"):
        lungreg.export(folder, tmp_path / "again", planning_ct=tmp_path / "other")
