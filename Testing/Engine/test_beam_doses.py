"""A dose that comes as a file for each beam or for each plane."""

import numpy as np
import pydicom
import pytest
from pydicom import uid

from lungreg.errors import InputError
from lungreg.geometry.grid import Grid
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.dicom.rtdose import write_dose
from lungreg.io.doses import load_dose
from Testing.Engine.input_dicom import instance, item
from Testing.Engine.planning_dicom import dicom_errors, save_dose

GRID = Grid((9, 10, 12), (2, 2.5, 3), (-10, -12, -15), [[0.8, 0, 0.6], [0, 1, 0], [-0.6, 0, 0.8]])


def ramp(points_mm):
    return 20 + points_mm @ (0.1, -0.15, 0.3)


def of_beam(number, plan="1.2.3.4"):
    group = item(ReferencedFractionGroupNumber=1, ReferencedBeamSequence=[item(ReferencedBeamNumber=number)])
    reference = item(ReferencedSOPClassUID=uid.RTPlanStorage, ReferencedSOPInstanceUID=plan)
    reference.ReferencedFractionGroupSequence = [group]
    return {"DoseSummationType": "BEAM", "ReferencedRTPlanSequence": [reference]}


def save_beams(folder, grids=(GRID, GRID)):
    """Beam n gives n times the ramp."""
    return [
        save_dose(folder / f"beam{n}", grid, lambda points, n=n: n * ramp(points), **of_beam(n))
        for n, grid in enumerate(grids, 1)
    ]


def save_planes(folder, prefix="", **tags):
    """Under names that run against their places."""
    planes = [GRID.cropped(np.s_[k : k + 1, :, :]) for k in range(GRID.shape[0])]
    return [save_dose(folder / f"{prefix}{20 - k}", plane, ramp, **tags) for k, plane in enumerate(planes)]


def assert_ramp(dose, times, grid=GRID):
    assert dose.grid.matches(grid)
    assert dose.voxels == pytest.approx(times * ramp(grid.points_mm()), abs=0.01)


def test_beams_are_summed_from_a_list_or_a_folder(tmp_path):
    files = save_beams(tmp_path)
    for dose in load_dose(files), load_dose(tmp_path), load_dose([load_dose(file) for file in files]):
        assert_ramp(dose, 3)
        assert dose.header.DoseComment == "Sum of 2 beam doses"
    write_dose(dose, Scan(dose.voxels, GRID), tmp_path / "sum.dcm")
    (group,) = pydicom.dcmread(tmp_path / "sum.dcm").ReferencedRTPlanSequence[0].ReferencedFractionGroupSequence
    assert [beam.ReferencedBeamNumber for beam in group.ReferencedBeamSequence] == [1, 2]
    assert dicom_errors(tmp_path / "sum.dcm") == set()


def test_beams_on_other_grids_are_summed_where_all_were_calculated(tmp_path):
    box = np.s_[2:9, 1:8, 0:11]
    save_beams(tmp_path, (GRID, GRID.cropped(box).cropped(np.s_[::2, ::2, ::2])))
    dose = load_dose(tmp_path)
    assert dose.grid.contains(GRID.cropped(box).corners_mm()).all()
    assert dose.grid.shape < GRID.shape
    inner = dose.cropped(np.s_[1:-1, 1:-1, 1:-1])
    assert_ramp(inner, 3, inner.grid)


def test_a_folder_with_the_plan_dose_and_its_beams_gives_the_plan_dose(tmp_path):
    files = [*save_beams(tmp_path), save_dose(tmp_path / "plan", GRID, lambda points: 4 * ramp(points))]
    assert_ramp(load_dose(tmp_path), 4)
    with pytest.raises(InputError, match="not the beams of one plan"):
        load_dose(files)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({}, {}, r"not added: a \(PLAN\), b \(PLAN\)"),
        (of_beam(1), of_beam(2, "1.2.3.5"), "not the beams of one plan"),
        (of_beam(1), of_beam(1), "one beam twice"),
        (of_beam(1), of_beam(2) | {"DoseUnits": "RELATIVE"}, "not all in Gy"),
        (of_beam(1), of_beam(2) | {"FrameOfReferenceUID": "1.2.9"}, "one frame of reference"),
    ],
)
def test_what_is_not_one_plan_is_not_summed(tmp_path, first, second, cause):
    for name, tags in ("a", first), ("b", second):
        save_dose(tmp_path / name, GRID, ramp, **tags)
    with pytest.raises(InputError, match=cause):
        load_dose(tmp_path)


def test_a_file_twice_and_images_are_not_summed(tmp_path):
    file = save_dose(tmp_path / "a", GRID, ramp, DoseSummationType="BEAM")
    with pytest.raises(InputError, match="given twice"):
        load_dose([file, file])
    with pytest.raises(InputError, match="not the beams of one plan"):
        load_dose([Volume(ramp(GRID.points_mm()), GRID)] * 2)


def test_the_plan_shows_that_a_beam_is_missing(tmp_path):
    save_beams(tmp_path)
    beams = [item(ReferencedBeamNumber=n, BeamMeterset=units) for n, units in ((1, 90), (2, 80), (3, 0), (4, 70))]
    plan = instance(uid.RTPlanStorage, Modality="RTPLAN", FractionGroupSequence=[item(ReferencedBeamSequence=beams)])
    plan.SOPInstanceUID = "1.2.3.4"
    plan.save_as(tmp_path / "RP", enforce_file_format=True)
    with pytest.raises(InputError, match="lacks the dose of beam 4"):
        load_dose(tmp_path)


def test_planes_are_stacked_by_their_places(tmp_path):
    files = save_planes(tmp_path)
    for source in tmp_path, files, files[3]:
        assert_ramp(load_dose(source), 1)
    files[4].unlink()
    with pytest.raises(InputError, match="missing plane, between 17 and 15"):
        load_dose(tmp_path)


def test_planes_of_two_beams_are_summed_and_those_of_two_plans_are_not(tmp_path):
    for n in 1, 2:
        save_planes(tmp_path, f"{n}_", **of_beam(n))
    assert_ramp(load_dose(tmp_path), 2)
    for n in 1, 2:
        save_planes(tmp_path, f"{n}_", SeriesInstanceUID=f"1.2.{n}")
    with pytest.raises(InputError, match="2 doses that are not the beams"):
        load_dose(tmp_path)
