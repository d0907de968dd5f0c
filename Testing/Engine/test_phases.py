"""A whole 4DCT: the phantom as six DICOM series with wrong labels, and a structure set drawn on one of them."""

import csv
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk

import lungreg
from lungreg.analysis.trajectory import Track, mean_motion, mid_position_ct
from lungreg.cli import run
from lungreg.errors import InputError
from lungreg.geometry.field import Field, Motion
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Grid
from lungreg.geometry.volume import Volume
from lungreg.io.field_sequence import write_field_sequence
from lungreg.io.images import read_volume, write_volume
from lungreg.io.phases import find_phases
from lungreg.io.transforms import read_field
from lungreg.jobs.phases import following
from lungreg.jobs.phases.cycle import read_cycle
from Testing.Engine.input_dicom import ct_slices, item, save
from Testing.Engine.planning_dicom import ball_contours, dice, save_structures

TIMES = (np.arange(6) + 2) % 6 / 6  # so the series labelled 15% is inhale, and 60% is exhale
LABELS = [f"{15 * n}%" for n in range(6)]
DRAWN_ON = 5


@pytest.fixture(scope="module")
def study(thorax, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    scans = [thorax.scan(time) for time in TIMES]
    series = [ct_slices(scan, SeriesDescription=f"4D {label}") for scan, label in zip(scans, LABELS, strict=True)]
    brightest = Volume(np.max([scan.voxels for scan in scans], axis=0), thorax.grid)
    save(
        [image for images in (*series, ct_slices(brightest, SeriesDescription="4D MIP")) for image in images],
        folder / "ct",
    )
    tumour = ball_contours(thorax.grid, thorax.tumour_centre_mm(TIMES[DRAWN_ON]), thorax.anatomy.tumour_radius_mm)
    structures = {"GTV": tumour, "Cord": ball_contours(thorax.grid, np.array([0, 80, 0]), 6)}
    drawn_on = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series[DRAWN_ON][0].SeriesInstanceUID)])
    frames = [item(RTReferencedStudySequence=[drawn_on])]
    save_structures(folder / "rs.dcm", structures, ReferencedFrameOfReferenceSequence=frames)
    save_structures(folder / "rs_elsewhere.dcm", structures)
    return SimpleNamespace(folder=folder, scans=scans)


@pytest.fixture(scope="module")
def saved(study):
    options = ["--contour", study.folder / "rs.dcm", "--structure", "gtv", "--preset", "fast"]
    assert run(["phases", study.folder / "ct", "-o", study.folder / "out", *options]) == 0
    return study.folder / "out"


def test_extremes_go_by_lung_volume_and_the_reference_by_the_structure_set(saved):
    summary = json.loads((saved / "summary.json").read_text())
    assert summary["phases"] == LABELS
    assert (summary["inhale"], summary["exhale"], summary["reference"]) == ("15%", "60%", LABELS[DRAWN_ON])
    assert "MIP" in summary["left_out"][0]
    assert not any("ller^Zo" in file.read_text() for file in saved.rglob("*.json"))


def test_each_phase_is_a_registration_that_follows_the_true_motion(thorax, saved):
    start_mm = thorax.landmarks(TIMES[DRAWN_ON])
    for n in set(range(6)) - {DRAWN_ON}:
        moved_mm = move_points(read_field(saved / f"phase_{n:02}" / "moving_to_fixed.h5"), start_mm)
        assert np.linalg.norm(moved_mm - thorax.landmarks(TIMES[n]), axis=1).mean() < 1
    assert lungreg.load(saved / "phase_02").has_scans


def test_the_contour_its_path_and_its_union_follow_the_tumour(thorax, saved):
    with (saved / "phases.csv").open() as table:
        path_mm = np.array([[float(row[f"{axis}_mm"]) for axis in "lps"] for row in csv.DictReader(table)])
    true_mm = np.array([thorax.tumour_centre_mm(time) for time in TIMES])
    assert np.linalg.norm((path_mm - path_mm[DRAWN_ON]) - (true_mm - true_mm[DRAWN_ON]), axis=1).max() < 1
    contours = [read_volume(saved / "contours" / f"phase_{n:02}.nrrd").voxels > 0 for n in range(6)]
    assert (
        min(dice(contour, thorax.tumour(time).voxels > 0) for contour, time in zip(contours, TIMES, strict=True)) > 0.8
    )
    assert np.array_equal(read_volume(saved / "itv.nrrd").voxels > 0, np.any(contours, axis=0))


def test_the_mid_position_ct_has_a_sharp_tumour_at_its_mean_place(thorax, study, saved):
    centre_mm = np.mean([thorax.tumour_centre_mm(time) for time in TIMES], axis=0)
    distance_mm = np.linalg.norm(thorax.grid.points_mm() - centre_mm, axis=-1)
    middle, blurred = read_volume(saved / "mid_position.nrrd").voxels, np.mean([s.voxels for s in study.scans], axis=0)
    rim = np.abs(distance_mm - 9.5) < 1  # just inside the tumour, which is 45 HU
    assert middle[rim].mean() > -30 > blurred[rim].mean()
    to_middle = sitk.ReadTransform(saved / "mid_position_to_reference.h5")
    assert to_middle.TransformPoint(thorax.tumour_centre_mm(TIMES[DRAWN_ON])) == pytest.approx(centre_mm, abs=1)


def test_slicer_reads_the_sequence_and_makes_the_reference_breathe(thorax, saved, tmp_path):
    slicer = pytest.importorskip("slicer")

    def read(path):
        scene = slicer.vtkMRMLScene()
        sequence, storage = slicer.vtkMRMLSequenceNode(), slicer.vtkMRMLTransformSequenceStorageNode()
        scene.AddNode(sequence)
        scene.AddNode(storage)
        assert storage.SupportedFileType(str(path))
        storage.SetFileName(str(path))
        assert storage.ReadData(sequence)
        return sequence

    to_ras = np.array([-1, -1, 1])
    sequence = read(saved / "reference_to_phases.seq.nrrd")
    for label, time in zip(LABELS, TIMES, strict=True):
        transform = sequence.GetDataNodeAtValue(label).GetTransformToParent()
        shown_ras = transform.TransformPoint(thorax.tumour_centre_mm(TIMES[DRAWN_ON]) * to_ras)
        assert shown_ras == pytest.approx(thorax.tumour_centre_mm(time) * to_ras, abs=1)

    grid = Grid((4, 5, 6), (7, 8, 9), (1, 2, 3), thorax.grid.direction[:, [1, 2, 0]])
    field = Field(np.random.default_rng(0).normal(size=(*grid.shape, 3)), grid)
    write_field_sequence([field, field], ["50% Ex", "fase é\n2"], tmp_path / "a.seq.nrrd")
    sequence, point_mm = read(tmp_path / "a.seq.nrrd"), grid.to_mm((2.5, 1.2, 2))
    assert [sequence.GetNthIndexValue(n) for n in range(2)] == ["50% Ex", "fase é 2"]
    moved_ras = sequence.GetNthDataNode(1).GetTransformFromParent().TransformPoint(point_mm * to_ras)
    assert moved_ras == pytest.approx(move_points(field, point_mm) * to_ras, abs=1e-3)


@pytest.mark.parametrize(
    ("contour", "options", "cause"),
    [
        ("rs.dcm", {}, "several structures. It holds: GTV, Cord"),
        ("rs.dcm", {"structure": "GTV", "reference": "inhale"}, "drawn on the phase 75%, not on 15%"),
        ("rs_elsewhere.dcm", {"structure": "GTV"}, "does not refer to one of the phases"),
        (None, {"reference": "20"}, "no phase '20'. Choose exhale, inhale or one of: 0%, 15%"),
        (None, {"structure": "GTV"}, "no contour file"),
    ],
)
def test_a_contour_or_reference_in_doubt_is_refused(study, contour, options, cause):
    with pytest.raises(InputError, match=cause):
        lungreg.phases(study.folder / "ct", contour=contour and study.folder / contour, **options)


def test_every_structure_is_followed(thorax, study, tmp_path):
    options = ["--contour", study.folder / "rs.dcm", "--structure", "gtv", "--structure", "Cord", "--preset", "fast"]
    files = [phase.source.files[0] for phase in find_phases(study.folder / "ct").phases]
    assert run(["phases", files[1], files[DRAWN_ON], "-o", tmp_path / "out", *options]) == 0
    tumour, cord = json.loads((tmp_path / "out" / "summary.json").read_text())["structures"]
    assert (tumour["name"], cord["name"]) == ("GTV", "Cord")
    true_mm = thorax.tumour_centre_mm(TIMES[1]) - thorax.tumour_centre_mm(TIMES[DRAWN_ON])
    assert np.subtract(*tumour["path_lps_mm"]) == pytest.approx(true_mm, abs=1)
    assert np.subtract(*cord["path_lps_mm"]) == pytest.approx(0, abs=1.5)
    each = [read_volume(tmp_path / "out" / "structures" / name / "itv.nrrd").voxels for name in ("1_GTV", "2_Cord")]
    assert np.array_equal(read_volume(tmp_path / "out" / "itv.nrrd").voxels, each[0] | each[1])
    assert (tmp_path / "out" / "structures.csv").read_text().count("Cord,") == 2


def test_only_the_extremes_are_kept_for_ventilation(study):
    cycle = read_cycle(study.scans, extremes_only=True)
    assert (cycle.inhale, cycle.exhale) == (1, 4)
    assert set(cycle.scans) == set(cycle.lungs) == {1, 4}


def test_a_phase_that_its_neighbour_misleads_is_searched_afresh(thorax, study, monkeypatch):
    searched, register_scans = [], following.register_scans

    def counted(*arguments, start, seed):
        searched.append(start is None)
        return register_scans(*arguments, start=start, seed=seed)

    monkeypatch.setattr(following, "register_scans", counted)
    aside = replace(study.scans[3], grid=thorax.grid.shifted((0, 25, 0)))
    result = lungreg.phases([study.scans[4], study.scans[5], study.scans[1], aside], preset="fast", threads=1)
    assert searched == [True, False, False, True]
    moved_mm = move_points(result.motions[3].forward, thorax.exhale_landmarks)
    assert np.linalg.norm(moved_mm - thorax.landmarks(TIMES[3]) - (0, 25, 0), axis=1).mean() < 1


def test_the_report_on_a_phase_does_not_show_the_names_of_its_files(thorax, tmp_path):
    files = [tmp_path / f"Okafor_{n}.nrrd" for n in range(2)]
    for scan, file in zip((thorax.exhale, thorax.inhale), files, strict=True):
        write_volume(scan, file)
    folder = lungreg.phases(files, preset="fast").save(tmp_path / "out")
    page = lungreg.report(folder / "phase_01").path.read_text("utf-8")
    assert "The largest jump between slices" in page
    assert "Okafor" not in page


def test_shifted_copies_give_the_exact_path_and_mid_position():
    grid = Grid((12, 9, 10), (1, 2, 3))
    ramp = 10 * grid.points_mm()[..., 2]
    shifts_mm = np.array([(0, 0, 0), (0, 0, 3), (0, 0, 15)])
    fields = [Field(np.broadcast_to(shift, (*grid.shape, 3)), grid) for shift in shifts_mm]
    motions = [Motion(field, field.scaled(-1)) for field in fields]
    scans = [Volume((ramp - 10 * shift[2]).astype(np.int16), grid) for shift in shifts_mm]
    to_middle = mean_motion(motions)
    assert np.array_equal(mid_position_ct(scans, motions, to_middle, grid).voxels, ramp - 60)
    dot = np.zeros(grid.shape, np.uint8)
    dot[2, 3, 4] = 1
    track = Track.of(Volume(dot, grid), motions, to_middle)
    assert track.path_mm == pytest.approx(shifts_mm + grid.to_mm((4, 3, 2)))
    assert np.argwhere(track.itv.voxels).tolist() == [[2, 3, 4], [3, 3, 4], [7, 3, 4]]
    assert np.argwhere(track.mid_position.voxels).tolist() == [[4, 3, 4]]
