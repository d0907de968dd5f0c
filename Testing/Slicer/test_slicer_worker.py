"""The worker process when things go wrong. The `host` fixture checks that no scan is left on disk."""

import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import psutil
import pytest
import slicer

from lungreg import LungRegError
from lungreg.errors import OutputError
from LungRegLib import Outputs
from LungRegLib.Process import Installation, Job, Packages, Worker
from LungRegLib.Process.Installation import Cancelled
from Testing.Slicer import scene_facts as facts


@pytest.fixture
def unchanged(pair):
    before = facts.everything()
    yield pair.exhale, pair.inhale
    assert facts.everything() == before


def test_a_crash_with_bytes_that_are_not_utf8_gives_one_message(logic, unchanged, monkeypatch, tmp_path, caplog):
    (tmp_path / "crash.py").write_text("import os; os.write(2, b'Zugriff verweigert \\xfc\\xff'); os._exit(9)")
    monkeypatch.setattr(Job, "WORKER", tmp_path / "crash.py")
    with pytest.raises(LungRegError, match=r"crashed \(exit code 9\)"):
        logic.register(*unchanged)
    assert "Zugriff verweigert" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="limits the worker's files with prlimit")
def test_a_full_disk_is_named(logic, unchanged):
    import resource

    job = logic.register.start(*unchanged, preset="fast")
    resource.prlimit(job.process.pid, resource.RLIMIT_FSIZE, (400_000, 400_000))
    with pytest.raises(OutputError, match="Is the disk full"):
        job.wait()


def test_running_out_of_memory_is_named():
    assert "ran out of memory" in Worker.describe(MemoryError())[1]


def test_ctrl_c_in_the_console_ends_the_worker(logic, unchanged):
    def interrupt(share, stage):
        raise KeyboardInterrupt

    job = logic.register.start(*unchanged)
    with pytest.raises(KeyboardInterrupt):
        job.wait(interrupt)
    assert job.process.returncode is not None


@pytest.mark.skipif(os.name == "nt", reason="the launcher here is a shell script")
def test_cancel_reaches_the_worker_behind_slicers_launcher(logic, unchanged, monkeypatch, tmp_path):
    launcher = tmp_path / "PythonSlicer"
    launcher.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    launcher.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    job = logic.register.start(*unchanged)
    while job.stage == "Starting":
        assert not job.poll()
        time.sleep(0.01)
    (worker,) = psutil.Process(job.process.pid).children()
    job.cancel()
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE


def test_the_worker_takes_the_scans_away_if_the_application_dies(logic, unchanged):
    job = logic.register.start(*unchanged)
    assert list(Path(slicer.app.temporaryPath).rglob("*.npy"))
    job.process.stdin.close()
    assert job.process.wait(60) != 0
    assert not list(Path(slicer.app.temporaryPath).iterdir())
    job.cancel()


def test_two_jobs_at_once_of_which_one_fails_at_its_last_step(logic, pair, monkeypatch):
    def no_memory(*_):
        raise MemoryError

    failing, other = (logic.register.start(pair.exhale, pair.inhale, preset="fast") for _ in range(2))
    before = facts.everything()
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Outputs, "addLabelMap", no_memory)
        failing.wait()
    assert facts.everything() == before
    slicer.mrmlScene.RemoveNode(pair.inhale)  # the user tidies up meanwhile
    assert other.wait().moving.GetName() == "Inhale (as registered)"


@pytest.fixture
def first_use(monkeypatch, tmp_path):
    monkeypatch.setattr(Installation, "isInstalled", lambda: False)
    monkeypatch.setattr(Installation, "packagesFolder", lambda: tmp_path / "data" / "packages")
    return tmp_path / "data"


def test_first_use_asks_and_takes_no_for_an_answer(host, logic, unchanged, first_use):
    host.user.agrees = False
    with pytest.raises(Cancelled):
        logic.register(*unchanged)
    (question,) = host.user.messages
    assert question.count("numba") == 1 and str(first_use) in question and not first_use.exists()


def test_without_a_network_the_message_says_how_to_use_wheels(host, pair, first_use, monkeypatch):
    for name, value in {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "", "PIP_CONFIG_FILE": os.devnull}.items():
        monkeypatch.setenv(name, value)
    panel = host.open_panel("LungMRFReg")
    assert panel.ui.installRow.visible
    host.press(panel, "installButton")
    (message,) = host.user.messages
    assert "pip download --only-binary :all:" in message and "Install from wheels" in message
    assert not list(first_use.iterdir())


def test_a_folder_of_wheels_is_installed_privately(monkeypatch, tmp_path):
    with zipfile.ZipFile(tmp_path / "tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    before = Packages.folderName()
    monkeypatch.setattr(Packages, "requirements", lambda: ["tiny>=1"])
    assert Packages.folderName() != before  # so an upgrade that needs other packages installs them
    Packages.install(tmp_path / "data" / "packages", tmp_path, str(tmp_path), lambda *_: None)
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("tiny.py")] == ["data/packages/tiny.py"]


def test_an_installation_removes_this_pythons_earlier_packages_only(monkeypatch, tmp_path):
    earlier, foreign = tmp_path / Packages.folderName(), tmp_path / "packages-cpython-39-linux-x86_64-01234567"
    for folder in (earlier, foreign):
        (folder / "numba").mkdir(parents=True)
    monkeypatch.setattr(Packages, "requirements", lambda: ["tiny>=1"])
    commands = []

    def pip(command, env, **options):
        commands.append(command)
        Path(env["PIP_TARGET"]).mkdir()
        return start([sys.executable, "-S", "-c", ""], **options)

    start = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", pip)
    Packages.install(tmp_path / Packages.folderName(), tmp_path / "é", str(tmp_path / "肺"), lambda *_: None)
    assert set(tmp_path.iterdir()) == {foreign, tmp_path / Packages.folderName()}
    assert all(word.isascii() for word in commands[0][1:])


def test_the_worker_gets_only_ascii_arguments(logic, unchanged):
    job = logic.register.start(*unchanged)
    job.cancel()
    assert not slicer.app.temporaryPath.isascii() and all(word.isascii() for word in job.process.args[1:])


def test_wheels_for_an_intel_slicer_are_named_as_such_on_apple_silicon(monkeypatch):
    monkeypatch.setattr(Packages.sysconfig, "get_platform", lambda: "macosx-14.0-x86_64")
    monkeypatch.setattr(Packages.platform, "machine", lambda: "x86_64")
    assert " --platform macosx_14_0_x86_64 " in Packages._failure("")
