"""A phantom's map against a SPECT of its truth, and against a later map with a planted loss."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation
from scipy.stats import spearmanr

import lungreg
from lungreg.analysis.ventilation.foreign_map import check_place, map_in_lungs
from lungreg.cli import run
from lungreg.errors import FailedChecksError, InputError, OutputError
from lungreg.geometry.grid import Grid
from lungreg.geometry.resample import resample
from lungreg.geometry.volume import Volume
from lungreg.io.images import read_volume
from lungreg.phantom import breathing_thorax
from Testing.Engine.input_dicom import ct_slices, save, spect
from Testing.Engine.planning_dicom import dice, save_dose

ELSEWHERE = np.eye(4)
ELSEWHERE[:3] = np.column_stack([Rotation.from_euler("zx", (4, -3), degrees=True).as_matrix(), (25, -140, 610)])


@pytest.fixture(scope="module")
def first(thorax, tmp_path_factory):
    home = tmp_path_factory.mktemp("first")
    save(ct_slices(thorax.exhale), home / "exhale")
    return lungreg.ventilation(home / "exhale", thorax.inhale, preset="fast").save(home / "result")


@pytest.fixture(scope="module")
def counts(thorax):
    blurred = gaussian_filter(thorax.ventilation.voxels.clip(0), 6.4 / thorax.grid.spacing_mm[::-1])
    return Volume(np.random.default_rng(0).poisson(300 * blurred + 1).astype(np.float32), thorax.grid)


def in_lungs(values, lungs, sigma_mm, grid):
    sigma = sigma_mm / grid.spacing_mm[::-1]
    return gaussian_filter(values * lungs, sigma)[lungs] / gaussian_filter(lungs.astype(float), sigma)[lungs]


def test_a_spect_in_another_position_ranks_as_the_aligned_arrays_do(thorax, first, counts, tmp_path):
    there, frame = thorax.grid.transformed(ELSEWHERE), {"FrameOfReferenceUID": "1.2.3.9"}
    camera = Grid.around(there.corners_mm(), 4.4)
    measured = resample(Volume(counts.voxels, there), camera, outside=0, dtype=np.int16)
    save([spect(measured, -1, **frame)], tmp_path / "nm")
    save(ct_slices(Volume(thorax.scan(1.0).voxels, there), **frame), tmp_path / "ct")
    with pytest.raises(InputError, match="another frame of reference"):
        lungreg.compare(first, tmp_path / "nm")
    assert run(["compare", first, tmp_path / "nm", "--second-ct", tmp_path / "ct", "-o", tmp_path / "out"]) == 0

    figures, result = json.loads((tmp_path / "out" / "summary.json").read_text())["comparison"], lungreg.load(first)
    lungs = result.exhale_lungs.voxels != 0
    ours = in_lungs(result.ventilation.voxels, lungs, figures["first_smoothing_mm"], thorax.grid)
    aligned = resample(measured, there).voxels
    theirs = in_lungs(aligned, lungs, figures["second_smoothing_mm"], thorax.grid)
    assert figures["spearman"] == pytest.approx(spearmanr(ours, theirs).statistic, abs=0.02)
    compared = [read_volume(tmp_path / "out" / f"{name}.nrrd").voxels[lungs] for name in ("first", "second")]
    assert np.abs(compared[1] * figures["breath_scale"] - theirs).mean() < 0.02 * theirs.mean()
    for key, side in (("dice_high", 1), ("dice_low", -1)):
        zones = [side * values > np.percentile(side * values, 75) for values in compared]
        assert figures[key] == pytest.approx(dice(*zones), abs=0.001)
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert f"σ = {figures['second_smoothing_mm']:g} mm" in page
    assert "Müller" not in page


def test_a_loss_above_20_gy_is_recovered_from_a_deeper_breath(thorax, first, tmp_path):
    def dose(points_mm):
        return 60 * np.exp(
            -np.square(points_mm - (70, 10, np.median(thorax.exhale_landmarks[:, 2]))).sum(axis=-1) / 80**2
        )

    result = lungreg.load(first)
    high = dose(thorax.grid.points_mm()) >= 20
    later = Volume(result.ventilation.voxels * np.where(high, 0.7, 1).astype(np.float32) * 1.3, result.exhale.grid)
    second = replace(result, ventilation=later).save(tmp_path / "second")
    planned = save_dose(tmp_path / "RD", Grid.around(thorax.grid.corners_mm(), 5), dose)
    assert run(["compare", first, second, "--dose", planned, "-o", tmp_path / "out"]) == 0
    figures = json.loads((tmp_path / "out" / "summary.json").read_text())["comparison"]
    assert figures["breath_scale"] == pytest.approx(1.3, 0.001)
    assert figures["change_above_20_gy_percent"] == pytest.approx(-30, abs=0.5)
    with (tmp_path / "out" / "dose_response.csv").open() as file:
        for row in csv.DictReader(file):
            assert float(row["change_percent"]) == pytest.approx(-30 * (float(row["dose_from_gy"]) >= 20), abs=1.5)
    change = read_volume(tmp_path / "out" / "change.nrrd").voxels
    assert change == pytest.approx(-0.3 * high * result.ventilation.voxels, abs=1e-3)

    without_dose = lungreg.compare(result, second, lobes={"Treated": Volume(high, thorax.grid)})
    assert without_dose.measured.breath_scale == pytest.approx(1.3, 0.001)
    assert without_dose.regions["Treated"]["change_percent"] == pytest.approx(-30, abs=0.1)
    left = without_dose.lungs.voxels == 2
    expected = spearmanr(result.ventilation.voxels[left], later.voxels[left]).statistic
    assert without_dose.regions["Left lung"]["spearman"] == pytest.approx(expected, abs=0.002)


def test_bad_input_is_refused_and_nothing_is_written(thorax, first, counts, tmp_path):
    save([spect(counts, PatientID="7", PatientName="Roe^Jo")], tmp_path / "nm")
    other, out = breathing_thorax(4.0, seed=5), tmp_path / "out"
    short = Volume(np.ones((20, 80, 80), np.float32), Grid((20, 80, 80), 5, np.add(thorax.grid.origin_mm, (0, 0, 150))))
    for second, options, error, cause in (
        (tmp_path / "nm", {}, InputError, "two patients"),
        (other.ventilation, {"second_ct": other.exhale}, FailedChecksError, "One patient"),
        (thorax.inhale, {}, InputError, "is a CT"),
        (Volume(counts.voxels, thorax.grid.shifted(900)), {}, InputError, "no signal in the lungs"),
        (counts, {"dose": short}, InputError, "covers only"),
    ):
        with pytest.raises(error, match=cause):
            lungreg.compare(first, second, output=out, **options)
        assert not out.exists()
    with pytest.raises(OutputError, match="one of the two results"):
        lungreg.compare(first, counts, output=first, overwrite=True)


@pytest.mark.parametrize(
    ("shift_mm", "status"), [((0, 0, 0), "pass"), ((3, 2, -4), "pass"), ((0, 0, 30), "fail"), ((20, 0, 0), "fail")]
)
def test_a_map_that_lies_beside_the_lungs_fails(thorax, counts, shift_mm, status):
    assert check_place(Volume(counts.voxels, thorax.grid.shifted(shift_mm)), thorax.exhale_lungs).status == status


def test_a_dead_lung_is_low_and_lung_without_data_is_unknown(thorax):
    sides = thorax.exhale_lungs.voxels
    dead, unknown = map_in_lungs(Volume((sides == 1).astype(np.float32), thorax.grid), thorax.exhale_lungs)
    assert not unknown.any()
    assert np.median(dead.voxels[sides == 2]) < 0.01
    _, unknown = map_in_lungs(
        Volume(np.where(sides == 2, np.nan, thorax.ventilation.voxels), thorax.grid), thorax.exhale_lungs
    )
    assert dice(unknown, sides == 2) > 0.99
