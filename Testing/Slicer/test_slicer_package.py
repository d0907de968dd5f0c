"""The archive, the CMake build, and first use from the archive."""

import json
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import slicer

from Packaging.archive import ROOT, write_archive

MODULES = "lib/Slicer-5.12/qt-scripted-modules"
BUNDLED = (
    "slicer-core==5.12.4.0",
    "numpy==2.4.6",
    "scipy==1.17.1",
    "SimpleITK==2.5.5",
    "pydicom==3.0.2",
    "packaging",
    "pillow",
)


def files_under(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


@pytest.fixture
def installed(tmp_path):
    """The archive, unpacked by Slicer's own library."""
    archive, home = write_archive(tmp_path), tmp_path / "Erweiterungen é 肺"
    home.mkdir()
    assert slicer.vtkArchive.UnZip(str(archive), str(home))
    (top,) = home.iterdir()
    return top


def test_the_archive_has_a_description_and_both_versions(installed):
    lines = (installed / "share/Slicer-5.12/LungRegistration.s4ext").read_text().splitlines()
    description = dict(line.split(" ", 1) for line in lines)
    assert description.keys() >= {"scm", "scmurl", "depends", "homepage", "contributors", "iconurl", "description"}
    entry = json.loads((ROOT / "Packaging" / "LungRegistration.json").read_text())
    assert (description["category"], description["depends"]) == (entry["category"], "NA")
    for key in ("iconurl", "screenshoturls"):
        assert (ROOT / description[key].removeprefix(description["homepage"] + "/")).is_file()
    assert files_under(installed / "lib/Slicer-5.10") == files_under(installed / "lib/Slicer-5.12")
    assert sorted(path.name for path in (installed / MODULES).glob("*.py")) == ["LungMRFReg.py", "LungSupervoxelGC.py"]


def test_the_macos_archive_holds_the_revision(tmp_path):
    inside = "Slicer.app/Contents/Extensions-34567/LungRegistration/"
    plain, macos = (zipfile.ZipFile(write_archive(tmp_path, revision)).namelist() for revision in (None, 34567))
    assert [name.split("/", 1)[1] for name in macos] == [inside + name.split("/", 1)[1] for name in plain]


@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")
def test_cmake_installs_the_files_of_the_archive(installed, tmp_path):
    stub = ROOT / "Testing" / "Host" / "CMake"
    subprocess.run(["cmake", "-S", ROOT, "-B", tmp_path / "build", f"-DSlicer_DIR={stub}"], check=True)
    subprocess.run(["cmake", "--install", tmp_path / "build", "--prefix", tmp_path / "prefix"], check=True)
    assert files_under(tmp_path / "prefix" / MODULES) == files_under(installed / MODULES)


@pytest.fixture
def slicer_python():
    """A Python with the packages that Slicer 5.12 bundles, and no numba. It is kept in build/ for the next run."""
    if given := os.environ.get("LUNGREG_SLICER_PYTHON"):
        return given
    home = ROOT / "build" / f"slicer-python-{sys.implementation.cache_tag}"
    python = home / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not (home / "ready").exists():
        venv.create(home, clear=True, with_pip=True, symlinks=os.name != "nt")
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "--no-compile", *BUNDLED, "PySide6-Essentials"], check=True
        )
        (home / "ready").touch()
    return python


def test_first_use_from_the_archive_to_nodes_in_the_scene(installed, slicer_python, tmp_path):
    """This downloads the engine's packages, and compiles its kernels from nothing."""
    shutil.copytree(ROOT / "Testing" / "Host", tmp_path / "application" / "Testing" / "Host")
    script = shutil.copy(Path(__file__).with_name("first_use.py"), tmp_path / "application")
    data, before = tmp_path / "Zoë 肺", files_under(installed)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "NUMBA"))}
    environment |= {"XDG_DATA_HOME": str(data), "NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    run = subprocess.run(
        [slicer_python, script, installed / MODULES],
        env=environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    shutil.rmtree(data, ignore_errors=True)
    assert run.returncode == 0, run.stderr
    facts = json.loads(run.stdout.splitlines()[-1])
    (question,) = facts["messages"]
    assert "Download and install them now?" in question and str(data) in question
    assert facts["offered"] == [True, False]
    assert any(stage.startswith("Fetching") for stage in facts["stages"])
    assert any(stage.startswith("Compiling") for stage in facts["stages"])
    assert [result[:2] for result in facts["results"]] == [["tree", True], ["supervoxel", True]]
    assert all(Path(source).is_relative_to(installed) for source in facts["sources"])
    assert (facts["numpy"], facts["numba"]) == ("2.4.6", False)
    assert files_under(installed) == before  # so the folder may be read-only
