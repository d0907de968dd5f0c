"""Batches on a Dask worker inside this process. test_cluster.py has real worker processes."""

import csv
import json
import os
import re
import shutil
import threading
import time
from urllib.parse import unquote

import numpy as np
import pytest
from distributed import LocalCluster

import lungreg
from lungreg.cli import run
from lungreg.errors import InputError, OutputError
from lungreg.geometry.volume import Volume
from lungreg.io.images import write_volume
from lungreg.io.segmentations import write_segments
from lungreg.jobs.batch.findings import Findings
from lungreg.jobs.batch.review import worst_first
from Testing.Engine.input_dicom import ct_slices, save
from Testing.Engine.lobe_maps import breathing_lobes, relabelled

COHORT_FILES = ("results.csv", "results_by_region.csv", "data_dictionary.csv", "review.html")


@pytest.fixture(scope="module")
def scheduler():
    web = {"dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "scheduler_kwargs": web}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, memory_limit=0, **options) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def single(thorax_files):
    return lungreg.register(thorax_files.inhale, thorax_files.exhale, preset="fast")


@pytest.fixture
def study(thorax_files, single, tmp_path, monkeypatch, scheduler):
    """Runs a table of three cases, and gives the ids that were registered. One registration stands for all."""
    registered = []

    def register(job, progress):
        fixed = job.fixed
        registered.append(fixed.stem)
        return single

    def run_batch(**options):
        registered.clear()
        run_batch.result = lungreg.batch(tmp_path / "cases.csv", tmp_path / "out", scheduler=scheduler, **options)
        return sorted(registered)  # Dask chooses the order

    monkeypatch.setattr("lungreg.jobs.register.run.run", register)
    for name in "abc":
        shutil.copy(thorax_files.inhale, tmp_path / f"{name}.nrrd")
    (tmp_path / "cases.csv").write_text(
        "id,fixed,moving\n" + "".join(f"{n},{n}.nrrd,{thorax_files.exhale}\n" for n in "abc")
    )
    return run_batch


def read(file):
    with file.open(encoding="utf-8-sig") as table:
        return list(csv.DictReader(table))


def rows_of(folder):
    return {row["id"]: row for row in read(folder / "results.csv")}


def test_bad_cases_are_recorded_and_a_good_one_equals_a_single_run(thorax_files, single, scheduler, tmp_path, capsys):
    files = thorax_files
    (tmp_path / "cut.nrrd").write_bytes(files.inhale.read_bytes()[:5000])
    (tmp_path / "cases.csv").write_text(
        "id;fixed;moving;fixed_landmarks;moving_landmarks;lobes\n"
        f"cut;cut.nrrd;{files.exhale}\n"
        f"=1+1;{files.inhale};{files.exhale};{files.inhale_landmarks};{files.exhale_landmarks};{files.inhale_lungs}\n"
        f"gone;gone.nrrd;{files.exhale}\nblank;{files.inhale};\n"
    )
    out = tmp_path / "out"
    assert (
        run(
            ["batch", tmp_path / "cases.csv", "-o", out, "--scheduler", scheduler.scheduler_address, "--preset", "fast"]
        )
        == 2
    )
    assert "1 ok, 0 with failed checks, 3 with errors" in capsys.readouterr().out
    rows = rows_of(out)
    assert list(rows) == ["cut", "'=1+1", "gone", "blank"]
    for name, cause in (("cut", "truncated"), ("gone", "gone.nrrd does not exist"), ("blank", "moving scan is empty")):
        assert rows[name]["status"] == "error"
        assert cause in rows[name]["message"]
    good = rows["'=1+1"]
    assert float(good["landmark_mean_mm"]) < 1 < float(good["landmark_before_mm"])
    assert float(good["lobe_1_moving_ml"]) == pytest.approx(float(good["right_lung_moving_ml"]), rel=0.1)
    assert good["check_regional_image_match"] == "pass"
    assert np.array_equal(
        lungreg.load(out / good["folder"]).motion.forward.vectors_mm, single.motion.forward.vectors_mm
    )
    assert {path.name for path in out.iterdir()} == {".lungreg-batch", *COHORT_FILES, good["folder"]}
    assert not (out / good["folder"] / "moving_on_fixed.nrrd").exists()


def test_ventilation_figures_by_lung_and_lobe_with_kernels_and_swapped_scans(thorax, thorax_files, scheduler, tmp_path):
    for name, kernel in (("inhale", "B31f"), ("exhale", "B70f")):
        save(ct_slices(getattr(thorax, name), ConvolutionKernel=kernel), tmp_path / name)
    lungs, is_upper = thorax.exhale_lungs.voxels, thorax.grid.points_mm()[..., 2] > 20
    write_volume(Volume((lungs + 2 * is_upper * (lungs > 0)).astype(np.uint8), thorax.grid), tmp_path / "lobes.nrrd")
    files = thorax_files
    (tmp_path / "cases.csv").write_text(
        "id,inhale,exhale,inhale_mask,exhale_mask,lobes,inhale_landmarks,exhale_landmarks\n"
        f"swapped,exhale,inhale,{files.exhale_lungs},{files.inhale_lungs},lobes.nrrd,"
        f"{files.exhale_landmarks},{files.inhale_landmarks}\n"
    )
    (row,) = lungreg.batch(tmp_path / "cases.csv", tmp_path / "out", scheduler=scheduler, preset="fast").rows
    assert (row["status"], row["scans_swapped"]) == ("ok", True)
    assert (row["kernel_mismatch"], row["inhale_kernel"], row["exhale_kernel"]) == ("yes", "B31f", "B70f")
    assert row["landmark_mean_mm"] < 1
    lobe = (lungs == 2) & ~is_upper
    assert row["lobe_2_exhale_ml"] == pytest.approx(lobe.sum() * thorax.grid.voxel_ml, rel=1e-3)
    trapped = 100 * (thorax.exhale.voxels[lobe] < -856).mean()
    assert row["lobe_2_exhale_below_856_percent"] == pytest.approx(trapped, rel=1e-3)
    classes = ("normal", "small_airways", "emphysema", "unclassified")
    assert sum(row[f"left_lung_{name}_percent"] for name in classes) == pytest.approx(100, abs=0.01)
    assert row["inhale_ml"] == pytest.approx(
        np.count_nonzero(thorax.inhale_lungs.voxels) * thorax.grid.voxel_ml, rel=1e-3
    )
    assert row["mean_ventilation"] == pytest.approx(thorax.ventilation.voxels[lungs > 0].mean(), abs=0.03)


def test_a_segment_named_as_a_lung_gets_columns_of_its_own(study, thorax, thorax_files, single, tmp_path):
    lungs, is_upper = thorax.inhale_lungs.voxels, thorax.grid.points_mm()[..., 2] > 20
    parts = {"right lung": (lungs == 1) & is_upper, "Rest": (lungs == 2) | (lungs == 1) & ~is_upper}
    write_segments({name: Volume(mask, thorax.grid) for name, mask in parts.items()}, tmp_path / "lobes.seg.nrrd")
    (tmp_path / "cases.csv").write_text(f"id,fixed,moving,lobes\na,a.nrrd,{thorax_files.exhale},lobes.seg.nrrd\n")
    study()
    (row,) = study.result.rows
    right_ml = np.count_nonzero(single.fixed_lungs.voxels == 1) * thorax.grid.voxel_ml
    assert row["right_lung_fixed_ml"] == pytest.approx(right_ml, rel=1e-4)
    assert 0 < row["right_lung_2_fixed_ml"] < 0.9 * right_ml


def test_a_second_run_does_only_what_is_missing_or_changed(study, thorax_files, tmp_path):
    assert study() == ["a", "b", "c"]
    first = (tmp_path / "out" / "results.csv").read_bytes()
    os.utime(tmp_path / "a.nrrd")
    assert study() == []
    assert sorted(study.result.reused) == ["a", "b", "c"]
    assert (tmp_path / "out" / "results.csv").read_bytes() == first

    shutil.copy(thorax_files.exhale, tmp_path / "b.nrrd")
    (tmp_path / "out" / "c" / "fixed_to_moving.h5").unlink()
    (tmp_path / "out" / "b" / "notes.txt").write_text("mine")
    assert study() == ["b", "c"]
    assert (tmp_path / "out" / "b" / "notes.txt").read_text() == "mine"
    assert study(finish_steps=2) == ["a", "b", "c"]


def test_an_interrupted_run_keeps_its_finished_cases(study, single, scheduler, tmp_path, monkeypatch):
    begun, is_over = [], threading.Event()

    def only_the_first(job, progress):
        begun.append(job.fixed.stem)
        if len(begun) > 1:
            is_over.wait(60)
            raise InputError("The run is over.")
        return single

    def interrupt(row):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("lungreg.jobs.register.run.run", only_the_first)
        with pytest.raises(KeyboardInterrupt):
            study(on_case=interrupt, warped=True)
        is_over.set()
        while scheduler.workers[0].state.executing:
            time.sleep(0.02)
    assert {path.name for path in (tmp_path / "out").iterdir()} == {".lungreg-batch", begun[0]}
    assert study(warped=True) == sorted({"a", "b", "c"} - {begun[0]})
    assert (tmp_path / "out" / begun[0] / "moving_on_fixed.nrrd").exists()


def test_what_is_not_from_a_batch_is_never_replaced(study, single, tmp_path):
    single.save(tmp_path / "out" / "b", scans=False)
    (tmp_path / "out" / "results.csv").write_text("mine")
    with pytest.raises(OutputError, match="in the way"):
        study()
    (tmp_path / "out" / "results.csv").unlink()
    assert study() == ["a", "c"]
    assert "without the case.json" in study.result.rows[1]["message"]
    with pytest.raises(InputError, match="inhale, exhale"):
        study(map="jacobian")


def test_a_cohort_is_ready_for_statistics_and_review(thorax, thorax_files, scheduler, tmp_path):
    files, out = thorax_files, tmp_path / "out"
    relabelled(breathing_lobes(thorax)[1], range(10, 15)).save(tmp_path / "lobes.nrrd")
    (tmp_path / "cases.csv").write_text(
        "id,inhale,exhale,lobes,inhale_landmarks,exhale_landmarks,GOLD,FEV1 (z),status\n"
        f"#1 a,{files.inhale},{files.exhale},lobes.nrrd,{files.inhale_landmarks},{files.exhale_landmarks},3,-2.5,ill\n"
        f"<b>,gone.nrrd,{files.exhale},,,,007,,\n"
    )
    prm = {"prm_exhale_hu": -800, "prm_filter_voxels": 3}
    lungreg.batch(tmp_path / "cases.csv", out, scheduler=scheduler, preset="fast", maps="adi", **prm)
    good, bad = read(out / "results.csv")
    assert (good["status"], good["status_given"], good["FEV1 (z)"], bad["GOLD"]) == ("ok", "ill", "-2.5", "007")
    assert good["lobe_13_exhale_ml"] == good["right_middle_lobe_exhale_ml"]

    case = out / good["folder"]
    alone = lungreg.functional_lung(case, lobes=tmp_path / "lobes.nrrd", **prm)
    long = read(out / "results_by_region.csv")
    assert [row["region"] for row in long] == [*alone.densities.column("region"), ""]
    assert (long[6]["region"], long[6]["GOLD"]) == ("Right middle lobe", "3")
    expected = alone.densities["Right middle lobe"] | alone.mechanics["Right middle lobe"]
    for key in ("small_airways_percent", "inhale_perc15_hu", "exhale_mass_g", "mean_sri", "defect_percent"):
        assert float(long[6][key]) == float(good[f"right_middle_lobe_{key}"]) == pytest.approx(expected[key], rel=1e-5)
    assert np.array_equal(Volume.load(case / "response_map.seg.nrrd"), alone.response_map)
    in_lungs = Volume.load(case / "adi.nrrd").voxels[alone.response_map.voxels > 0]
    assert float(good["mean_adi"]) == pytest.approx(in_lungs.mean(), rel=1e-4)

    entries = read(out / "data_dictionary.csv")
    assert [entry["column"] for entry in entries] == [*good, *long[0]]
    for entry in entries:
        unit = {"ml": "ml", "mm": "mm", "hu": "HU", "g": "g", "percent": "%"}.get(entry["column"].rpartition("_")[2])
        assert entry["meaning"]
        assert unit in (None, entry["unit"])
    assert "−800 HU" in next(entry["meaning"] for entry in entries if entry["column"] == "small_airways_percent")

    page = (out / "review.html").read_text("utf-8")
    assert re.findall("<h2>(.*?)</h2>", page) == ["&lt;b&gt;", "#1 a"]
    (picture,) = re.findall(r'<img[^>]* src="([^"#]*)"', page)
    assert (out / unquote(picture)).is_file()
    assert not [file for file in case.iterdir() if tmp_path.name.encode() in file.read_bytes()]

    report = lungreg.report(case, points=(files.exhale_landmarks, files.inhale_landmarks))
    (landmarks,) = (check for check in report.checks if re.search("Landmark|TRE", check.name))
    assert landmarks.value == pytest.approx(float(good["landmark_mean_mm"]), rel=1e-5)
    assert good["landmark_direction"] == "inhale to exhale"
    assert "inhale to exhale" in landmarks.message


def test_a_4dct_with_its_plan_gives_dose_figures(thorax, scheduler, tmp_path):
    (tmp_path / "4d").mkdir()
    for percent in (0, 25, 50, 75):
        thorax.scan(percent / 100).save(tmp_path / "4d" / f"phase{percent:02}.nrrd")
    Volume(np.full(thorax.grid.shape, 25, np.float32), thorax.grid).save(tmp_path / "dose.nrrd")
    write_segments({"GTV 1": thorax.tumour(0.5), "GTV old": thorax.tumour(0)}, tmp_path / "RS.seg.nrrd")
    (tmp_path / "cases.csv").write_text(
        "id,4dct,planning_ct,dose,structures,tumour\na,4d,4d/phase50.nrrd,dose.nrrd,RS.seg.nrrd,GTV 1\n"
    )
    (row,) = lungreg.batch(
        tmp_path / "cases.csv", tmp_path / "out", scheduler=scheduler, preset="fast", segments="thirds"
    ).rows
    assert row["status"] == "ok", row["message"]
    assert not row["scans_swapped"]
    assert (row["weighted_mean_dose_gy"], row["ordinary_v20_percent"], row["ordinary_v30_percent"]) == (25, 100, 0)
    assert "Lung_Func_High" in (tmp_path / "out" / "a" / "dose.csv").read_text("utf-8")
    assert not [file for file in (tmp_path / "out" / "a").iterdir() if tmp_path.name.encode() in file.read_bytes()]


def test_the_worst_cases_come_first_whatever_the_units_of_their_checks():
    def case(status, dice, distance_mm):
        verdicts = {f"check_{n}": "fail" for n, margin in enumerate((dice, distance_mm)) if margin < 0}
        return Findings({"status": status, **verdicts}, margins={"Dice": dice, "Distance": distance_mm})

    found = {
        "best": case("ok", 0.12, 2.5),
        "usual": case("ok", 0.1, 2),
        "narrow": case("ok", 0.1, 0.3),
        "failed": case("failed checks", -0.3, 2),
        "failed twice": case("failed checks", -0.1, -1),
        "error": Findings.of_error(""),
    }
    assert [name for name, _ in worst_first(found)] == list(found)[::-1]
    assert dict(worst_first(found))["narrow"] == "Distance"


def test_a_folder_of_the_first_release_is_taken_up_but_not_the_users_files_in_it(study, tmp_path):
    study()
    out = tmp_path / "out"
    (out / ".lungreg-batch").write_text('{"format_version": 1}')
    record = json.loads((out / "a" / "case.json").read_text())
    old = {key: record[key] for key in ("recipe", "stamp", "digest", "files", "row")} | {"format_version": 1}
    (out / "a" / "case.json").write_text(json.dumps(old))
    with pytest.raises(OutputError, match=r"results_by_region\.csv is in the way"):
        study()
    for name in COHORT_FILES[1:]:
        (out / name).unlink()
    assert study() == ["a"]
    assert study.result.passed
