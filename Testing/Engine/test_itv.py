"""From a result of phases to the planning system."""

import re
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest

import lungreg
from lungreg.cli import run
from lungreg.errors import InputError
from lungreg.geometry.grid import Grid
from lungreg.geometry.margin import with_margin
from lungreg.geometry.volume import Volume
from lungreg.io.images import read_volume, write_volume
from lungreg.io.scans import load_scan
from Testing.Engine.input_dicom import ct_slices, save
from Testing.Engine.planning_dicom import dice, dicom_errors, load_segments, plastimatch_masks

TIMES = (0, 0.25, 0.5, 0.75)


@pytest.fixture(scope="module")
def study(thorax, tmp_path_factory):
    home, scans = tmp_path_factory.mktemp("Müller"), [thorax.scan(time) for time in TIMES]
    for n, scan in enumerate(scans):
        save(ct_slices(scan, SeriesDescription=f"{25 * n}%"), home / "4dct" / str(n))
    save(ct_slices(Volume(np.mean([scan.voxels for scan in scans], axis=0), thorax.grid)), home / "average")
    result = lungreg.phases(home / "4dct", contour={"GTV": thorax.tumour(0)}, preset="fast")
    return SimpleNamespace(home=home, result=result, folder=result.save(home / "result"))


def test_the_itv_and_the_mid_position_ct_reach_the_plan_as_reported(thorax, study, tmp_path):
    report = lungreg.report(study.folder, planning_ct=study.home / "average", margin_mm=5)
    page = re.sub(r'"data:[^"]*"', '""', report.path.read_text("utf-8"))
    amplitude_mm = np.ptp(study.result.track.path_mm[:, 2])
    assert amplitude_mm == pytest.approx(np.ptp([thorax.tumour_centre_mm(time)[2] for time in TIMES]), abs=1)
    assert f"<td>{amplitude_mm:.1f}</td>" in page
    assert "Müller" not in page

    write_volume(thorax.exhale_lungs, tmp_path / "lungs.nrrd")
    out = tmp_path / "dicom"
    assert run(["export", study.folder, "-o", out, "--masks", tmp_path / "lungs.nrrd"]) == 0
    masks = plastimatch_masks(out / "itv.dcm", study.home / "average", tmp_path / "masks")
    assert dice(masks["ITV"], study.result.track.itv.voxels) > 0.98
    assert dice(masks["ITV_5mm"], with_margin(study.result.track.itv, 5).voxels) > 0.98
    middle = load_scan(out / "mid_position")
    assert np.array_equal(middle.voxels, load_scan(study.result.mid_position).voxels)
    on_images = {
        "mid_position_contours.dcm": (middle, "GTV", study.result.track.mid_position.voxels),
        "phases/phase_02.dcm": (study.result.cycle.scans[2], "GTV", study.result.track.contours[2].voxels),
        "masks.dcm": (load_scan(study.home / "average"), "Label 2", thorax.exhale_lungs.voxels == 2),
    }
    for name, (scan, structure, expected) in on_images.items():
        assert dice(load_segments(out / name, "it", scan)[structure].voxels, expected) > 0.99
    for name in (*on_images, "itv.dcm", "mid_position/0030.dcm"):
        written = pydicom.dcmread(out / name)
        assert written.PatientID == "4711"
        assert name.startswith(("phases", "masks")) or written.SeriesInstanceUID in page
        assert dicom_errors(out / name) == set()


def test_apply_goes_from_any_phase_to_any_other(thorax, study, tmp_path):
    points_mm = thorax.landmarks(0.25)
    moved_mm = lungreg.apply(study.folder, points_mm, from_phase="25%", to="inhale")
    assert np.linalg.norm(moved_mm - thorax.landmarks(0.5), axis=1).mean() < 1.5
    write_volume(thorax.tumour(0), tmp_path / "mask.nrrd")
    assert run(["apply", study.folder, tmp_path / "mask.nrrd", "--to", "50", "-o", tmp_path / "RS.dcm"]) == 0
    (mask,) = load_segments(tmp_path / "RS.dcm", "it", study.result.cycle.scans[2]).values()
    assert np.array_equal(mask.voxels, study.result.track.contours[2].voxels)
    assert dicom_errors(tmp_path / "RS.dcm") == set()
    assert run(["apply", study.folder, tmp_path / "RS.dcm", "--to", "reference", "-o", tmp_path / "back.nrrd"]) == 0
    assert dice(read_volume(tmp_path / "back.nrrd").voxels, thorax.tumour(0).voxels) > 0.9


def test_what_does_not_fit_a_4dct_is_refused(thorax, study, tmp_path):
    save(ct_slices(thorax.exhale, FrameOfReferenceUID="1.2.5"), tmp_path / "other")
    with pytest.raises(InputError, match="another frame of reference"):
        lungreg.export(study.result, tmp_path / "out", planning_ct=tmp_path / "other")
    with pytest.raises(InputError, match="does not apply to a result of phases"):
        lungreg.report(study.result, tmp_path / "page.html", dose=thorax.ventilation)
    moved = Volume(thorax.exhale.voxels, thorax.grid.shifted((0, 25, 0)))
    assert not lungreg.report(study.result, tmp_path / "page.html", planning_ct=moved).passed


@pytest.mark.parametrize("margin_mm", [3, 5, 10])
def test_a_margin_grows_a_ball_by_its_width(margin_mm):
    grid = Grid((28, 70, 60), (1.2, 1.0, 3.0), (-35.3, -34.6, -41.1))
    ball = Volume(np.linalg.norm(grid.points_mm(), axis=-1) < 15, grid)
    radius_mm = (with_margin(ball, margin_mm).voxels.sum() * grid.voxel_ml * 750 / np.pi) ** (1 / 3)
    assert radius_mm == pytest.approx(15 + margin_mm, abs=0.35)
