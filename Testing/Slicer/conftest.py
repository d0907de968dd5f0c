"""One stand-in application for all tests, and one small generated pair, whose arrays no test may change."""

from pathlib import Path
from types import SimpleNamespace

import pydicom
import pytest
import slicer
from scipy.spatial.transform import Rotation

from lungreg.phantom import breathing_thorax
from Testing.Host import application, python_qt

HOST = application.start()  # before the tests are collected, since they import LungRegLib, which needs `qt`
SOURCES = HOST.load_checkout()


@pytest.fixture(scope="session")
def thorax():
    return breathing_thorax((4.4, 4.7, 5.2), direction=Rotation.from_euler("xz", (8, 15), degrees=True).as_matrix())


@pytest.fixture
def host():
    """An empty scene. Afterwards no slot may have failed, and nothing may be left in the temporary folder."""
    HOST.scene.Clear()
    vars(HOST.user).update(vars(application.User()))
    yield HOST
    while HOST.panels:
        HOST.close_panel(HOST.panels.popitem()[1])
    errors, python_qt.slot_errors[:] = python_qt.slot_errors[:], []
    assert not errors
    assert not list(Path(slicer.app.temporaryPath).iterdir())


@pytest.fixture
def logic(host):
    return SOURCES["LungMRFReg"].LungMRFRegLogic()


def add_pair(thorax):
    from LungRegLib.Nodes.Volumes import addVolume

    return SimpleNamespace(exhale=addVolume(thorax.exhale, "Exhale"), inhale=addVolume(thorax.inhale, "Inhale"))


@pytest.fixture
def pair(host, thorax):
    return add_pair(thorax)


@pytest.fixture(scope="session")
def saved_scene(thorax, tmp_path_factory):
    HOST.scene.Clear()
    scans = add_pair(thorax)
    maps = ("jacobian", "uncertainty", "inverse_consistency")
    SOURCES["LungMRFReg"].LungMRFRegLogic().ventilation(scans.inhale, scans.exhale, preset="fast", maps=maps)
    path = tmp_path_factory.mktemp("scene") / "ventilation.mrb"
    assert HOST.scene.WriteToMRB(str(path))
    return path


@pytest.fixture
def result(saved_scene, host, logic):
    """A ventilation result, from a scene that was saved and loaded."""
    assert host.scene.ReadFromMRB(str(saved_scene), True)
    (found,) = logic.results()
    return found


@pytest.fixture
def database(monkeypatch):
    """Slicer's DICOM database, of which only the file of an instance is asked."""
    files = {}
    monkeypatch.setattr(
        slicer, "dicomDatabase", SimpleNamespace(isOpen=True, fileForInstance=lambda uid: files.get(uid, ""))
    )

    def remember(node, paths):
        instances = {pydicom.dcmread(path).SOPInstanceUID: str(path) for path in paths}
        files.update(instances)
        node.SetAttribute("DICOM.instanceUIDs", " ".join(instances))
        return node

    return remember
