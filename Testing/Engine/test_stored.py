"""What release 0.1.0 stored opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import lungreg


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "Stored" / "0.1.0.tar.xz", tmp_path, filter="data")
    return tmp_path


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


@pytest.mark.parametrize("name", ["registration", "ventilation", "phases/phase_02", "batch/one"])
def test_a_result_has_its_figures_and_moves_points_as_it_did(stored, name):
    then, points = (
        json.loads(file.read_text()) for file in (stored / name / "summary.json", stored / "moved_points.json")
    )
    result = lungreg.load(stored / name)
    assert np.abs(lungreg.apply(result, points["points_mm"], to="moving") - points[name]).max() < 1e-3
    assert result.passed and result.summary["quality"] == then["quality"]
    assert [(check.name, check.value) for check in result.checks] == [(c["name"], c["value"]) for c in then["checks"]]
    assert result.settings.lung_finish_mm == tuple(then["settings"]["lung_finish_mm"])
    assert np.array_equal(result.fixed_lungs.voxels, voxels(stored / name / f"{result.roles[0]}_lungs.nrrd"))
    assert list(result.maps) == then["maps"]
    if "ventilation" in then:
        assert result.figures.items() >= then["ventilation"].items()
        assert np.array_equal(result.ventilation.voxels, voxels(stored / name / "ventilation.nrrd"))


def test_a_map_is_reported_on_and_saved_again_without_its_paths(stored):
    assert "Ventilation" in lungreg.report(stored / "ventilation").path.read_text("utf-8")
    result = lungreg.load(stored / "ventilation")
    result.save(stored / "again")
    assert "exhale.nrrd" not in (stored / "again" / "summary.json").read_text()
    again = lungreg.load(stored / "again")
    assert np.array_equal(again.exhale.voxels, voxels(stored / "scans" / "exhale.nrrd"))
    assert np.array_equal(again.ventilation.voxels, result.ventilation.voxels)


def test_a_result_without_scans_finds_them_by_its_paths_or_takes_them_again(stored):
    case, scans = stored / "batch" / "one", [stored / "scans" / f"{name}.nrrd" for name in ("inhale", "exhale")]
    assert not lungreg.load(case).has_scans
    assert np.array_equal(lungreg.load(case, scans=scans).inhale.voxels, voxels(scans[0]))
    summary = json.loads((case / "summary.json").read_text())
    for role, about in summary["inputs"].items():
        about["path"] = str(stored / "scans" / f"{role}.nrrd")
    (case / "summary.json").write_text(json.dumps(summary))
    assert np.array_equal(lungreg.load(case).inhale.voxels, voxels(scans[0]))


def test_the_preset(stored):
    settings = lungreg.load_settings(preset=stored / "preset.toml")
    assert settings == lungreg.load_settings("tree", "fast", finish_smoothness=2.0, lung_finish_mm=(3.2, 2.0))


def test_a_batch_knows_its_folder_and_repeats_the_cases_of_another_release(stored):
    result = lungreg.batch(stored / "cases.csv", stored / "batch", preset="fast", workers=1)
    assert not result.reused and result.rows[0]["status"] != "error"
    assert lungreg.load(stored / "batch" / "one").versions["lungreg"] == lungreg.__version__ != "0.1.0"
