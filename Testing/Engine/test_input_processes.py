"""The command as a process of its own: under limits, interrupted, killed, and with its kernel cache in trouble."""

import os
import subprocess
import sys

import pytest

from lungreg.cli import run

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs resource limits and signals")

COMMAND = "from lungreg.cli import main; main()"
ONE_KERNEL = (
    "import numpy as np; from lungreg.geometry.smoothing import gaussian; "
    "print(round(gaussian(np.full((4, 5, 6), 7, np.float32), 1).mean()))"
)


def start(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    )


def finish(process):
    output, errors = process.communicate(timeout=300)
    return process.returncode, output, errors


def limited(name, limit):
    return f"import resource; resource.setrlimit(resource.RLIMIT_{name}, ({limit}, {limit})); "


def everything_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def earlier(thorax_files, tmp_path_factory):
    """A folder that holds a result, and the command that would replace it."""
    folder = tmp_path_factory.mktemp("earlier")
    command = ["register", thorax_files.inhale, thorax_files.exhale, "-o", folder / "out", "--preset", "fast"]
    assert run(command) == 0
    return folder, [*command, "--overwrite"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize(
    ("command", "sizes", "cause"),
    [
        ("register", "8000 8000 8000", "is too large: 8000×8000×8000 voxels"),
        ("ventilation", "1024 1024 2001", "is too large: 1024×1024×2001 voxels"),
        ("register", "1024 1024 1200", "does not fit into the memory"),
    ],
)
def test_under_a_2_gb_cap_a_huge_scan_gets_one_message(thorax_files, tmp_path, command, sizes, cause):
    header = (
        f"NRRD0004\ntype: short\ndimension: 3\nsizes: {sizes}\nspacings: .3 .3 .3\nendian: little\nencoding: raw\n\n"
    )
    (tmp_path / "huge.nrrd").write_text(header)
    arguments = command, tmp_path / "huge.nrrd", thorax_files.exhale, "-o", tmp_path / "out"
    status, _, message = finish(start(limited("AS", 2 * 10**9) + COMMAND, *arguments))
    assert (status, message.count("\n")) == (2, 1)
    assert f"huge.nrrd) {cause}" in message


def test_an_earlier_result_is_not_replaced_unasked(earlier, capsys):
    folder, command = earlier
    before = everything_in(folder)
    assert run(command[:-1]) == 2
    assert "holds an earlier result" in capsys.readouterr().err
    assert everything_in(folder) == before


def test_a_write_that_fails_leaves_the_earlier_result(earlier):
    folder, command = earlier
    before = everything_in(folder)
    status, _, message = finish(start(limited("FSIZE", 500_000) + COMMAND, *command, TMPDIR=str(folder)))
    assert (status, message.count("\n")) == (2, 1)
    assert message.startswith(f"Error: Cannot write {folder / 'out'}")
    assert everything_in(folder) == before


@pytest.mark.parametrize("signal", ["SIGINT", "SIGKILL"])
def test_a_run_that_is_stopped_while_it_writes_leaves_the_earlier_result(earlier, signal):
    folder, command = earlier
    before = everything_in(folder)
    stop = (
        "import os, signal, SimpleITK as sitk; write = sitk.WriteImage; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"sitk.WriteImage = lambda *given: (write(*given), os.kill(os.getpid(), signal.{signal})); "
    )
    status, _, message = finish(start(stop + COMMAND, *command, TMPDIR=str(folder)))
    if signal == "SIGINT":
        assert (status, message.strip()) == (130, "Interrupted. Nothing was left half written.")
    else:
        assert status == -9
        assert run(command[:-1]) == 2  # even a run that is refused clears up
    assert everything_in(folder) == before


def test_two_first_runs_at_once_and_an_upgrade_fill_the_cache(tmp_path):
    both = [start(ONE_KERNEL, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert [finish(process) for process in both] == [(0, "7\n", "")] * 2
    upgrade = "import lungreg.version; lungreg.version.VERSION = '99'; "
    assert finish(start(upgrade + ONE_KERNEL, NUMBA_CACHE_DIR=str(tmp_path))) == (0, "7\n", "")
    assert len({file.parent for file in tmp_path.rglob("*.nbc")}) == 2


def test_an_unwritable_cache_is_placed_elsewhere(tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder in it
    places = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(tmp_path / "file"))
    assert finish(start(ONE_KERNEL, TMPDIR=str(tmp_path), **places)) == (0, "7\n", "")
    assert list(tmp_path.rglob("*.nbc"))
