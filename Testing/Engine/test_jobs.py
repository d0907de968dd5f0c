"""What every interface makes of a job's declaration, and what a result records of its inputs."""

import inspect
import json
from dataclasses import dataclass, replace

import numpy as np
import pytest

import lungreg
from lungreg import InputError
from lungreg.cli import command, run, with_wildcards_expanded
from lungreg.io.images import read_volume, write_volume
from lungreg.jobs import JOBS, job_class
from lungreg.jobs.option import option
from lungreg.jobs.report import ReportJob


@pytest.fixture
def started(monkeypatch):
    """The jobs that command lines stand for, which are not run."""
    jobs = []
    monkeypatch.setattr(command, "_run", lambda job, quiet: jobs.append(job))
    return jobs


@pytest.fixture(scope="module")
def pair(thorax_files):
    return lungreg.register(thorax_files.inhale, thorax_files.exhale, preset="fast")


@pytest.mark.parametrize("name", JOBS)
def test_each_option_is_a_documented_keyword_and_in_the_help(name, capsys):
    kind, function = job_class(name), getattr(lungreg, name)
    shown = kind.is_command and run([name, "--help"]) == 0 and capsys.readouterr().out
    for declared in kind.options():
        assert declared.name in inspect.signature(function).parameters and f"\n{declared.name}\n" in function.__doc__
        assert not kind.is_command or declared.on_command in ("argument", "absent") or declared.flag in shown


def test_one_more_field_is_all_that_a_new_option_needs(started):
    @dataclass(frozen=True, eq=False)
    class WithMargin(ReportJob):
        rim_mm: float = option(0.0, "Rim", "Around the tumour.", takes=float)

    command.Command("report", WithMargin)(["result", "--rim-mm", "2.5"], standalone_mode=False)
    assert started[0].rim_mm == 2.5
    assert inspect.signature(WithMargin.function("report")).parameters["rim_mm"].default == 0


@pytest.mark.parametrize(
    "line",
    [
        "report out --structures a.dcm --planning-ct ct --structures b.dcm",
        "register a b -o one --output two",
        "ventilation a b -o out --masks a b --masks c d",
        "ventilation a b -o out --smoothing-mm=3 --smoothing-mm 4",
    ],
)
def test_an_option_that_takes_one_value_is_refused_twice(line, started, capsys):
    assert run(line.split()) == 2 and not started
    assert "was given 2 times" in capsys.readouterr().err


def test_an_option_that_takes_several_keeps_them_all(started):
    assert run(["report", "out", "--planning-ct", "ct", "--tumour", "A", "--tumor", "B", "-q", "-q"]) == 0
    assert started[0].tumour == ("A", "B")


@pytest.mark.parametrize("line", ["batch cases.csv -o out", "ventilation a b -o out"])
def test_the_maps_settings_can_be_set_like_the_others(line, started):
    assert run([*line.split(), "--set", "smoothing_mm=4", "--set", "alpha=0.5", "--no-mass-correction"]) == 0
    assert started[0].map_changes == {"smoothing_mm": 4, "mass_correction": False} and started[0].settings.alpha == 0.5


def test_only_the_command_names_a_flag(capsys):
    with pytest.raises(InputError) as caught:
        lungreg.demo(voxel_mm=9)
    assert "--" not in str(caught.value) and caught.value.option == "voxel_mm"
    assert run(["demo", "--voxel-mm", "9"]) == 2
    assert "(See --voxel-mm.)" in capsys.readouterr().err


def test_a_start_may_be_a_field_or_a_file(pair, thorax, tmp_path):
    pair.save(tmp_path / "pair")
    for start in (pair.motion.forward, tmp_path / "pair" / "moving_to_fixed.h5"):
        result = lungreg.register(pair.fixed, pair.moving, preset="fast", start=start)
        moved_mm = lungreg.apply(result, thorax.inhale_landmarks, to="moving")
        assert np.linalg.norm(moved_mm - thorax.exhale_landmarks, axis=1).mean() < 1.0
        assert set(result.seconds) < set(pair.seconds) | {"Reading"} and len(result.seconds) < len(pair.seconds)


def test_a_given_transform_keeps_its_detail_in_a_mouse(pair, thorax):
    shrink = np.diag([0.07, 0.07, 0.07, 1])
    fixed, moving = (lungreg.Volume(scan.voxels, scan.grid.transformed(shrink)) for scan in (pair.fixed, pair.moving))
    field = lungreg.Field(pair.motion.forward.vectors_mm * 0.07, pair.motion.forward.grid.transformed(shrink))
    moved_mm = lungreg.apply(
        lungreg.register(fixed, moving, transform=field), 0.07 * thorax.inhale_landmarks, to="moving"
    )
    assert np.abs(moved_mm / 0.07 - lungreg.apply(pair, thorax.inhale_landmarks, to="moving")).mean() < 0.1


def test_a_given_transform_is_not_called_ours_and_no_file_holds_a_path(pair, thorax_files, tmp_path):
    home = tmp_path / "Doe_Jane"
    pair.save(home)
    lungreg.ventilation(
        home / "fixed.nrrd", home / "moving.nrrd", transform=home / "moving_to_fixed.h5", output=tmp_path / "map"
    )
    lungreg.report(tmp_path / "map")
    assert json.loads((tmp_path / "map" / "summary.json").read_text())["method"] == "given"
    assert lungreg.load(tmp_path / "map").method == "given"
    assert not [file for file in (tmp_path / "map").rglob("*") if file.is_file() and b"Doe_Jane" in file.read_bytes()]


def test_scans_are_found_again_on_this_computer_and_asked_for_elsewhere(pair, thorax_files, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "here"))
    pair.save(tmp_path / "out", scans=False)
    assert np.array_equal(lungreg.load(tmp_path / "out").moving.voxels, pair.moving.voxels)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    with pytest.raises(InputError, match="Give the scans again"):
        lungreg.report(tmp_path / "out")
    assert lungreg.load(tmp_path / "out", scans=[thorax_files.exhale, thorax_files.inhale]).has_scans


def test_a_scan_that_differs_in_one_voxel_is_not_taken_for_the_results(pair, thorax_files, tmp_path):
    pair.save(tmp_path / "out", scans=False)
    voxels = pair.fixed.voxels.copy()
    voxels[20, 29, 30] += 1
    with pytest.raises(InputError, match="not one of the two"):
        lungreg.load(tmp_path / "out", scans=[replace(pair.fixed, voxels=voxels)])


def test_a_map_takes_the_room_of_its_lungs_and_not_of_its_scan(thorax, tmp_path):
    values = np.random.default_rng(0).random(thorax.grid.shape, np.float32) * (thorax.exhale_lungs.voxels > 0)
    write_volume(lungreg.Volume(values, thorax.grid), tmp_path / "map.nrrd")
    assert (tmp_path / "map.nrrd").stat().st_size < values.nbytes / 4
    assert np.array_equal(read_volume(tmp_path / "map.nrrd").voxels, values)


def test_wildcards_as_windows_leaves_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("T1 [a].nrrd", "T0 [a].nrrd", "T0 a.nrrd"):
        (tmp_path / name).touch()
    words = ["T? [a].nrrd", "none*", "50%"]
    assert with_wildcards_expanded(words) == ["T0 [a].nrrd", "T1 [a].nrrd", "none*", "50%"]
