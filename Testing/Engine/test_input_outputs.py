"""Outputs appear whole or not at all, and leave what was there alone."""

import locale
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk

from lungreg import Field, Grid, Volume
from lungreg.errors import OutputError
from lungreg.io.files import itk_name
from lungreg.io.images import write_volume
from lungreg.io.output import adding_to_result, check_output_folder, output_file, output_folder
from lungreg.io.transforms import write_field


def content(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != ".lungreg-files")
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def write(folder, files, overwrite=False):
    with output_folder(folder, overwrite) as staging:
        for name, value in files.items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_bytes(value)


def test_an_earlier_result_is_replaced_whole_and_only_on_request(tmp_path):
    write(tmp_path, {"a": b"1", "maps/b": b"1"})
    with adding_to_result(tmp_path) as staging:
        (staging / "report").write_bytes(b"1")
    (tmp_path / "notes").write_bytes(b"mine")
    with pytest.raises(OutputError, match="holds an earlier result"):
        check_output_folder(tmp_path)
    write(tmp_path, {"a": b"2", "c": b"2"}, overwrite=True)
    assert content(tmp_path) == {"a": b"2", "c": b"2", "notes": b"mine"}


def test_what_was_added_to_a_result_inside_a_result_goes_with_it(tmp_path):
    def write_phases(value):
        with output_folder(tmp_path, overwrite=True) as staging:
            write(staging / "phase", {"a": value})

    write_phases(b"1")
    with adding_to_result(tmp_path / "phase") as staging:
        (staging / "report").write_bytes(b"1")
    (tmp_path / "phase" / "notes").write_bytes(b"mine")
    write_phases(b"2")
    assert content(tmp_path) == {"phase/a": b"2", "phase/notes": b"mine"}


def test_a_users_file_is_never_replaced(tmp_path):
    (tmp_path / "a").write_bytes(b"mine")
    with pytest.raises(OutputError, match="holds other files, such as a"):
        write(tmp_path, {"b": b"1"})
    with pytest.raises(OutputError, match="is in the way"):
        write(tmp_path, {"a": b"1"}, overwrite=True)
    assert content(tmp_path) == {"a": b"mine"}


@pytest.mark.parametrize("step", range(6))
def test_ctrl_c_at_any_rename_leaves_the_earlier_result(tmp_path, monkeypatch, step):
    write(tmp_path, {"a": b"1", "b": b"1"})
    rename, calls = Path.rename, iter(range(99))

    def interrupted(source, target):
        rename(source, target)
        if next(calls) == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, {"a": b"2", "c": b"2"}, overwrite=True)
    assert content(tmp_path) == {"a": b"1", "b": b"1"}


def test_a_failed_write_leaves_the_earlier_file_and_names_the_cause(tmp_path):
    (tmp_path / "a").write_bytes(b"1")
    with pytest.raises(OutputError, match=r"Cannot write .*a: No space"), output_file(tmp_path / "a") as file:
        file.write_bytes(b"half")
        raise OSError(28, "No space left on device")
    assert content(tmp_path) == {"a": b"1"}


def test_what_a_killed_run_left_is_no_result_and_the_next_run_removes_it(tmp_path):
    code = (
        "import os, sys, lungreg.io.output as o\n"
        "with o.output_folder(sys.argv[1]) as staging: (staging / 'a').write_text('half'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "out"]).returncode == 9
    assert not (tmp_path / "out").exists()
    write(tmp_path / "out", {"a": b"1"})
    assert content(tmp_path) == {"out/a": b"1"}


@pytest.mark.parametrize("exists", [False, True])
def test_of_two_runs_into_one_folder_one_wins_whole(tmp_path, exists):
    folder, both_written = tmp_path if exists else tmp_path / "out", threading.Barrier(2)

    def run(name):
        with output_folder(folder) as staging:
            (staging / name).write_bytes(b"1")
            both_written.wait(30)

    with ThreadPoolExecutor(2) as pool:
        runs = {name: pool.submit(run, name) for name in "ab"}
    (winner,) = [name for name, done in runs.items() if done.exception() is None]
    assert content(folder) == {winner: b"1"}
    assert any(isinstance(done.exception(), OutputError) for done in runs.values())


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("code", [5, 32])
def test_a_rename_waits_while_a_virus_scanner_holds_the_file(tmp_path, monkeypatch, code, exists):
    if exists:
        write(tmp_path / "out", {"a": b"1"})
    tries = Counter()

    def held_at_first(step):
        def refusing(path, *rest):
            tries[path] += 1
            if tries[path] % 2:
                error = PermissionError(13, "Access is denied")
                error.winerror = code
                raise error
            return step(path, *rest)

        return refusing

    for name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(Path, name, held_at_first(getattr(Path, name)))
    write(tmp_path / "out", {"a": b"2"}, overwrite=True)
    with output_file(tmp_path / "b") as file:
        file.write_bytes(b"3")
    assert content(tmp_path) == {"out/a": b"2", "b": b"3"}


def test_on_windows_a_name_beyond_ascii_reaches_itk_under_a_utf8_locale(monkeypatch):
    settings = ["English_United States.1252"]

    def setlocale(category, name=None):
        assert category == locale.LC_CTYPE, "numbers must keep their decimal point"
        settings.extend(["English_United States.utf8"] * (name == ".UTF-8"))
        return settings[-1]

    monkeypatch.setattr(locale, "setlocale", setlocale)
    monkeypatch.setattr("lungreg.io.files.sys", SimpleNamespace(platform="win32"))
    for file, changes in (("plain.nrrd", 0), ("肺.nrrd", 1), ("é.nrrd", 1)):
        with itk_name(Path(file)) as name:
            assert (name, len(settings) - 1) == (file, changes)


def test_no_image_takes_the_room_that_the_trial_found_for_a_transform(tmp_path, monkeypatch):
    at_work, beside_hdf5, both = set(), [], threading.Barrier(2, timeout=20)

    def slowly(_, name, *options):
        at_work.add(name := Path(name))
        if name.stem in ("1", "2"):
            both.wait()  # images are still written side by side
        name.touch()
        time.sleep(0.01)
        beside_hdf5.extend(at_work - {name} if name.suffix == ".h5" else ())
        at_work.remove(name)

    def write_one(n):
        grid = Grid((2, 3, 4))
        if n % 3:
            write_volume(Volume(np.zeros(grid.shape), grid), tmp_path / f"{n}.nrrd")
        else:
            write_field(Field.identity(grid), tmp_path / f"{n}.h5")

    monkeypatch.setattr(sitk, "WriteImage", slowly)
    monkeypatch.setattr(sitk, "WriteTransform", slowly)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_one, range(18)))
    assert beside_hdf5 == []
