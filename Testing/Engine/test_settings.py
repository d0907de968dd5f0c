"""Presets, and settings as users type them."""

import subprocess
import sys

import pytest

from lungreg.cli import command, run
from lungreg.errors import InputError
from lungreg.settings import METHODS, PRESETS, load_settings


@pytest.mark.parametrize("method", METHODS)
def test_the_presets_differ_and_only_paper_lacks_the_finish(method):
    presets = [load_settings(method, name) for name in PRESETS]
    assert len(set(presets)) == len(PRESETS)
    assert [settings.preset for settings in presets if not settings.lung_finish_mm] == ["paper"]


def test_a_preset_file_of_format_1_as_notepad_saves_it(tmp_path):
    path = tmp_path / "my lungs.toml"
    path.write_bytes(b'\xef\xbb\xbfformat_version = 1\r\nmethod = "supervoxel"\r\nbased_on = "fast"\r\nkappa = 0.1\r\n')
    assert load_settings(None, path) == load_settings("supervoxel", "fast", kappa=0.1)
    with pytest.raises(InputError, match="is for the supervoxel method"):
        load_settings("tree", path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("alfa = 1", "Did you mean alpha"),
        ("alpha = 0,5", "cannot be read as TOML"),
        ("alpha = -1", "alpha must be a number from 0"),
        ("alpha = nan", "alpha must be a number"),
        ("trees = 1.5", "trees must be a whole number"),
        ("trees = true", "trees must be a whole number"),
        ('cost = "ssd"', "one of descriptor, sad"),
        ("radius = 3", "one value for each level"),
        ("radius = [3]", "radius has 1"),
        ("step_mm = [5, 8, 5, 2]", "do not fit together"),
        ('parts = ["lungs", "lungs", "lungs", "lungs"]', "covers the body"),
        ("lung_finish_mm = []", "both be empty"),
        ('based_on = "best"', "not on 'best'"),
        ("format_version = 2", "later release"),
    ],
)
def test_a_faulty_preset_is_refused_by_cause(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_settings("tree", tmp_path / "mine.toml")


def test_single_settings_on_the_command_line(monkeypatch, capsys):
    jobs = []
    monkeypatch.setattr(command, "_run", lambda job, quiet: jobs.append(job))
    line = ["register", "a", "b", "-o", "out", "--preset", "fast"]
    assert run([*line, "--set", "alpha=0.5", "--set", "cost = sad", "--set", "lung-finish-mm=[3, 2]"]) == 0
    assert jobs[0].settings == load_settings("tree", "fast", alpha=0.5, cost="sad", lung_finish_mm=(3, 2))
    assert run([*line, "--set", "alpha"]) == 2
    assert "NAME=VALUE" in capsys.readouterr().err


def test_help_and_settings_load_no_numerical_library():
    program = (
        "import sys, lungreg.cli; lungreg.load_settings('supervoxel', 'paper'); lungreg.cli.run(['--help']);"
        "print({'numpy', 'numba', 'SimpleITK'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "ventilation" in printed
    assert printed.endswith("set()\n")
