"""Doses on the moving phantom, against their formulas at the places where its tissue truly goes."""

import json
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest

import lungreg
from lungreg.analysis.dose.accumulation import dose_spread
from lungreg.cli import run
from lungreg.errors import FailedChecksError, InputError
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Grid
from lungreg.geometry.resample import sample
from lungreg.geometry.volume import Volume
from lungreg.io.doses import load_dose
from lungreg.io.images import read_volume
from lungreg.phantom import breathing_thorax
from Testing.Engine.input_dicom import ct_slices, save
from Testing.Engine.planning_dicom import dicom_errors, save_dose


@pytest.fixture(scope="module")
def study(thorax, tmp_path_factory):
    home = tmp_path_factory.mktemp("Müller")
    save(ct_slices(thorax.exhale), home / "exhale")
    save(ct_slices(thorax.inhale), home / "inhale")
    grid, centre_mm = Grid.around(thorax.grid.corners_mm(), (3, 3.5, 4)), thorax.tumour_centre_mm(0)

    def first(points_mm):
        return 60 * np.exp(-np.square(points_mm - centre_mm).sum(axis=-1) / 70**2)

    def second(points_mm):
        return np.clip(12 + points_mm @ (0.03, 0, -0.08), 0, None)

    save_dose(home / "first.dcm", grid, first)
    save_dose(home / "second.dcm", grid, second)
    return SimpleNamespace(home=home, grid=grid, first=first, second=second)


def table(study, text):
    (study.home / "doses.csv").write_text(text)
    return study.home / "doses.csv"


def test_phases_and_courses_add_up_as_their_formulas_do(thorax, study, tmp_path):
    rows = (
        "CT;Dose;Weight;Fractions;Course\nexhale;first.dcm;0,4;30;A\ninhale;first.dcm;0,6;;a\ninhale;second.dcm;;3;\n"
    )
    assert (
        run(["accumulate", table(study, rows), "--on", study.home / "exhale", "-o", tmp_path, "--alpha-beta", 2.5]) == 0
    )
    lungs = read_volume(tmp_path / "lungs.nrrd").voxels != 0
    here_mm = thorax.grid.points_mm(lungs)
    there_mm = thorax.move(here_mm, 0, 0.5)
    courses = {30: 0.4 * study.first(here_mm) + 0.6 * study.first(there_mm), 3: study.second(there_mm)}
    truths = {"dose": sum(courses.values()), "eqd2": sum(gy * (gy / n + 2.5) / 4.5 for n, gy in courses.items())}
    summary, page = json.loads((tmp_path / "summary.json").read_text()), (tmp_path / "report.html").read_text("utf-8")
    for name, truth_gy in truths.items():
        found_gy, figures = read_volume(tmp_path / f"{name}.nrrd").voxels[lungs], summary["lungs"][name]
        expected = pytest.approx([truth_gy.mean(), 100 * np.mean(truth_gy >= 20)], 0.01)
        assert [found_gy.mean(), 100 * np.mean(found_gy >= 20)] == expected
        assert [figures["mean_dose_gy"], figures["v20_percent"]] == expected
        spread_gy = sample(read_volume(tmp_path / f"{name}_uncertainty.nrrd"), here_mm)
        assert np.mean(np.abs(found_gy - truth_gy) <= spread_gy + 0.05) > 0.9
        assert spread_gy.mean() < 0.05 * truth_gy.mean()
        assert sample(load_dose(tmp_path / f"{name}.dcm"), here_mm) == pytest.approx(found_gy, abs=0.01)
        assert pydicom.dcmread(tmp_path / f"{name}.dcm").SeriesInstanceUID in page
        assert dicom_errors(tmp_path / f"{name}.dcm") == set()
    assert [bool(row["checks"]) for row in summary["doses"]] == [False, True, True]
    assert "Müller" not in page + json.dumps(summary, ensure_ascii=False)


def test_the_spread_is_the_slope_times_the_doubt(thorax):
    dose = Volume((30 + thorax.grid.points_mm() @ (0.06, 0, 0.08)).astype(np.float32), thorax.grid)
    grid = Grid((4, 5, 6), 7.0)
    doubt_mm = np.random.default_rng(0).uniform(0, 4, grid.shape).astype(np.float32)
    assert dose_spread(dose, Field.identity(grid), Volume(doubt_mm, grid)) == pytest.approx(0.1 * doubt_mm, abs=1e-4)


@pytest.mark.parametrize(
    ("rows", "tags", "cause"),
    [
        ("ct,dose\nexhale,bad.dcm", {"FrameOfReferenceUID": "1.2.5"}, "line 2 is in another frame of reference"),
        ("ct,dose\nexhale,bad.dcm", {"DoseUnits": "RELATIVE"}, "relative dose"),
        ("ct,dose\nexhale,bad.dcm", {"PatientID": "7", "PatientName": "Roe^Jo"}, "two patients"),
        ("ct,dose\nexhale,first.dcm\nexhale,bad.dcm", {}, "line 3 covers only"),
        ("ct,dose,fractions\nexhale,first.dcm,30\nexhale,second.dcm,", None, "no fractions in line 3"),
        ("ct,dose,fractions,course\nexhale,first.dcm,30,A\nexhale,second.dcm,5,A", None, "different numbers"),
        ("ct,dose,weight\nexhale,first.dcm,-1", None, "the weight -1"),
        ("ct,dose,weights\nexhale,first.dcm,2", None, "Call it weight"),
        ("ct,dose\nexhale,gone.dcm", None, "does not exist"),
    ],
)
def test_bad_input_is_refused_by_its_line(study, tmp_path, capsys, rows, tags, cause):
    if tags is not None:
        save_dose(study.home / "bad.dcm", study.grid.cropped(np.s_[:40:2, ::4, ::4]), study.first, **tags)
    assert run(["accumulate", table(study, rows), "--on", study.home / "exhale", "-o", tmp_path / "out"]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_rows_in_memory_need_fractions_for_eqd2_and_one_patient(thorax, study):
    dose = Volume(study.first(study.grid.points_mm()), study.grid)
    row = {"ct": thorax.exhale, "dose": dose}
    result = lungreg.accumulate([row, row | {"weight": 0.5}], on=thorax.exhale, structures={"GTV": thorax.tumour(0)})
    inside_gy = study.first(thorax.grid.points_mm(thorax.tumour(0).voxels != 0))
    assert result.dose_figures["GTV"]["mean_dose_gy"] == pytest.approx(1.5 * inside_gy.mean(), 0.005)
    assert result.eqd2 is None
    with pytest.raises(InputError, match="EQD2 needs the number of fractions"):
        lungreg.accumulate([row], on=thorax.exhale, alpha_beta=3)
    with pytest.raises(FailedChecksError, match="One patient"):
        lungreg.accumulate([row], on=breathing_thorax(4.0, seed=5).exhale, preset="fast")
