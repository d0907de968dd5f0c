"""Batches on a Dask worker inside this process. test_cluster.py has real worker processes."""

import csv
import os
import shutil
import threading

import numpy as np
import pytest
from distributed import LocalCluster

import lungreg
from lungreg.cli import run
from lungreg.errors import InputError, OutputError
from lungreg.geometry.volume import Volume
from lungreg.io.images import write_volume
from lungreg.io.segmentations import write_segments
from Testing.Engine.input_dicom import ct_slices, save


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


def rows_of(folder):
    with (folder / "results.csv").open(encoding="utf-8-sig") as table:
        return {row["id"]: row for row in csv.DictReader(table)}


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
    assert {path.name for path in out.iterdir()} == {".lungreg-batch", "results.csv", good["folder"]}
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


def test_an_interrupted_run_keeps_its_finished_cases(study, single, tmp_path, monkeypatch):
    begun, is_over = [], threading.Event()

    def only_the_first(job, progress):
        begun.append(job.fixed.stem)
        if len(begun) > 1:
            is_over.wait(60)
            raise InputError("The run is over.")
        return single

    def interrupt(row):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("lungreg.jobs.register.run.run", only_the_first)
        study(on_case=interrupt, warped=True)
    is_over.set()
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
