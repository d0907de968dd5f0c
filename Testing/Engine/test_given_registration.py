"""DICOM REG as a given transform: our own export, and objects written by the standard's equations."""

import numpy as np
import pytest
from pydicom import uid
from scipy.spatial.transform import Rotation

import lungreg
from lungreg.errors import InputError
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Grid
from lungreg.geometry.scan import DicomSlice, Scan
from lungreg.io.dicom.spatial_registration import write_registration
from lungreg.io.scans import load_scan
from lungreg.jobs.given_transform import start_motion
from Testing.Engine.input_dicom import ct_slices, decimals, instance, item, save

GRID = Grid((7, 8, 9), (11, 12, 13), (-40, -45, -35), Rotation.from_euler("z", 20, True).as_matrix())
POINTS = GRID.to_mm(np.random.default_rng(0).uniform(2, 4, (20, 3)))


def scan(frame, image="1.9"):
    tags = {"FrameOfReferenceUID": frame}
    return Scan(np.zeros(GRID.shape, np.int16), GRID, dicom=tags, dicom_slices=(DicomSlice(image, (0, 0, 0)),))


def matrix(degrees, shift_mm):
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = Rotation.from_euler("xyz", degrees, True).as_matrix(), shift_mm
    return result


def mapped(transform, points_mm):
    return points_mm @ transform[:3, :3].T + transform[:3, 3]


def matrices(*transforms):
    return [item(FrameOfReferenceTransformationMatrix=decimals(one.ravel())) for one in transforms]


def saved(folder, **tags):
    return save([instance(uid.SpatialRegistrationStorage, Modality="REG", FrameOfReferenceUID="1.1", **tags)], folder)[
        0
    ]


def rigid(frame, *transforms):
    return item(FrameOfReferenceUID=frame, MatrixRegistrationSequence=[item(MatrixSequence=matrices(*transforms))])


A, B = matrix((3, -4, 5), (2, -3, 4)), matrix((-5, 2, 1), (-4, 1, 3))


def test_a_rigid_matrix_takes_the_source_to_the_registered_frame(tmp_path):
    file = saved(tmp_path, RegistrationSequence=[rigid("1.2", A, B), rigid("1.1", np.eye(4))])
    registered, source = scan("1.1"), scan("1.2")
    expected = pytest.approx(mapped(B @ A, POINTS), abs=0.01)
    assert move_points(start_motion(file, [registered, source]).backward, POINTS) == expected
    assert move_points(start_motion(file, [source, registered]).forward, POINTS) == expected
    with pytest.raises(InputError, match="registers other scans"):
        start_motion(file, [registered, scan("1.3")])


def test_two_sources_are_registered_through_the_objects_frame(tmp_path):
    file = saved(tmp_path, RegistrationSequence=[rigid("1.1", np.eye(4)), rigid("1.2", A), rigid("1.3", B)])
    forward = start_motion(file, [scan("1.2"), scan("1.3")]).forward
    assert move_points(forward, POINTS) == pytest.approx(mapped(np.linalg.inv(B) @ A, POINTS), abs=0.01)
    with pytest.raises(InputError, match="holds 2 registrations"):
        start_motion(file, [scan(""), scan("")])


def test_a_deformation_takes_the_registered_frame_to_the_source(tmp_path):
    offsets_mm = (GRID.points_mm() * (0.02, -0.03, 0.05)).astype("<f4")
    offsets_mm[0] = np.nan
    grid = item(
        ImagePositionPatient=decimals(GRID.origin_mm),
        ImageOrientationPatient=decimals(GRID.direction.T[:2].ravel()),
        GridDimensions=GRID.size.tolist(),
        GridResolution=GRID.spacing_mm.tolist(),
        VectorGridData=offsets_mm.tobytes(),
    )
    entry = item(
        SourceFrameOfReferenceUID="1.1",
        ReferencedImageSequence=[item(ReferencedSOPInstanceUID="1.8")],
        PreDeformationMatrixRegistrationSequence=matrices(A),
        DeformableRegistrationGridSequence=[grid],
        PostDeformationMatrixRegistrationSequence=matrices(B),
    )
    file = saved(tmp_path, DeformableRegistrationSequence=[entry])
    registered, source = scan("1.1"), scan("1.1", "1.8")
    expected = pytest.approx(mapped(B, mapped(A, POINTS) + POINTS * (0.02, -0.03, 0.05)), abs=0.01)
    assert move_points(start_motion(file, [registered, source]).forward, POINTS) == expected
    assert move_points(start_motion(file, [source, registered]).backward, POINTS) == expected
    with pytest.raises(InputError, match="registers other scans"):
        start_motion(file, [registered, scan("1.1", "1.7")])


@pytest.mark.parametrize("is_dicom", [True, False])
def test_our_own_export_gives_the_same_motion_again(thorax, tmp_path, is_dicom):
    scans = [tmp_path / "inhale", tmp_path / "exhale"]
    for folder in scans:
        save(ct_slices(getattr(thorax, folder.name)), folder)
    if not is_dicom:
        scans = [thorax.inhale, thorax.exhale]
    result = lungreg.register(*scans, preset="fast")
    ct = load_scan(tmp_path / "exhale")
    write_registration(result.motion.forward, result.fixed, result.moving, ct.dicom, tmp_path / "reg.dcm", "Test")
    again = lungreg.ventilation(*scans, transform=tmp_path / "reg.dcm")
    moved_mm = move_points(again.motion.backward, thorax.inhale_landmarks)
    assert np.linalg.norm(moved_mm - move_points(result.motion.forward, thorax.inhale_landmarks), axis=1).mean() < 0.2
