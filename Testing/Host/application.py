"""Starts a real MRML scene with Slicer's module logics, and gives `slicer` the parts that only the application has."""

import importlib.util
import os
import sys
import tempfile
import time
import types
from pathlib import Path

import slicer
import vtk
from PySide6 import QtCore, QtWidgets

from Testing.Host import python_qt, scripted_module, widgets
from Testing.Host.slice_views import SliceViews

CHECKOUT = Path(__file__).resolve().parents[2]
MODULES = ("LungMRFReg", "LungSupervoxelGC")
LOGICS = {
    "Colors": slicer.vtkSlicerColorLogic,
    "Markups": slicer.vtkSlicerMarkupsLogic,
    "Models": slicer.vtkSlicerModelsLogic,
    "Plots": slicer.vtkSlicerPlotsLogic,
    "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic,
    "Sequences": slicer.vtkSlicerSequencesLogic,
    "SubjectHierarchy": slicer.vtkSlicerSubjectHierarchyModuleLogic,
    "Tables": slicer.vtkSlicerTablesLogic,
    "Transforms": slicer.vtkSlicerTransformLogic,
    "Volumes": slicer.vtkSlicerVolumesLogic,
}
IN_HIERARCHY = [
    f"vtkMRML{kind}Node"
    for kind in ("Volume", "Transform", "Segmentation", "Markups", "Model", "Table", "PlotChart", "PlotSeries")
]


class User:
    """Whoever answers dialogs. Tests set the answers and read what was shown."""

    def __init__(self):
        self.agrees = True
        self.chosen_path = ""
        self.messages = []
        self.opened = []

    def message_box(self, text, parent=None, **properties):
        box = python_qt.wrap(QtWidgets.QMessageBox())
        for name, value in properties.items():
            setattr(box, name, value)
        self.messages.append(text)
        return QtWidgets.QMessageBox.Ok if self.agrees else QtWidgets.QMessageBox.Cancel

    def dialogs(self):
        def choose(*_):
            return self.chosen_path  # PythonQt gives the path alone, without PySide6's filter

        def open_url(url):
            self.opened.append(Path(url.toLocalFile()))

        return {
            "QFileDialog": types.SimpleNamespace(
                getOpenFileName=choose, getSaveFileName=choose, getExistingDirectory=choose
            ),
            "QDesktopServices": types.SimpleNamespace(openUrl=open_url),
        }


def print_unless_offscreen(kind, context, message):
    if "propagateSizeHints" not in message:
        print(message, file=sys.stderr)


class Application:
    """`slicer.app`."""

    applicationName = "Slicer"

    def __init__(self, logic, views):
        self._logic, self._views = logic, views
        self._qt = QtWidgets.QApplication.instance() or QtWidgets.QApplication(["Slicer"])
        QtCore.qInstallMessageHandler(print_unless_offscreen)
        self._temporary = tempfile.TemporaryDirectory(prefix="Slicer é 肺 ")
        self.temporaryPath = self._temporary.name

    def applicationLogic(self):
        return self._logic

    def layoutManager(self):
        return self._views

    def processEvents(self):
        self._qt.processEvents()

    def testingEnabled(self):
        return False


class ModuleHolder:
    """`slicer.modules.<name>` of a scripted module. The slots are the properties of the real one."""

    __slots__ = (
        "acknowledgementText", "categories", "contributors", "dependencies", "helpText", "icon", "path", "title",
    )  # fmt: skip


@vtk.calldata_type(vtk.VTK_OBJECT)
def add_to_hierarchy(scene, event, node):
    """This and the next are the work of the application's subject hierarchy plugins."""
    if not scene.IsImporting() and not node.GetHideFromEditors() and any(map(node.IsA, IN_HIERARCHY)):
        hierarchy = scene.GetSubjectHierarchyNode()
        hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)


@vtk.calldata_type(vtk.VTK_OBJECT)
def remove_from_hierarchy(scene, event, node):
    if not scene.IsClosing() and not node.IsA("vtkMRMLSubjectHierarchyNode"):
        hierarchy = scene.GetSubjectHierarchyNode()
        if item := hierarchy.GetItemByDataNode(node):
            hierarchy.RemoveItem(item, False, False)


def end_import(scene, event):
    """The application removes the imported subject hierarchy once it has merged it, before the batch ends."""
    scene.RemoveNode(scene.AddNewNodeByClass("vtkMRMLScriptedModuleNode"))


class Host:
    def __init__(self):
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
        self.user = User()
        self.scene = slicer.mrmlScene = slicer.vtkMRMLScene()
        self.logic = slicer.vtkSlicerApplicationLogic()
        self.logic.SetMRMLScene(self.scene)
        self.logic.SetSliceLogics(vtk.vtkCollection())
        self.logic.SetViewLogics(vtk.vtkCollection())
        self._start_logics()
        self.scene.AddObserver(self.scene.NodeAddedEvent, add_to_hierarchy)
        self.scene.AddObserver(self.scene.NodeAboutToBeRemovedEvent, remove_from_hierarchy)
        self.scene.AddObserver(self.scene.EndImportEvent, end_import)
        self.views = SliceViews(self.scene, self.logic)
        slicer.app = Application(self.logic, self.views)
        slicer.dicomDatabase = None
        self._files = slicer.vtkMRMLRemoteIOLogic()
        self._files.SetMRMLScene(self.scene)
        self._cache = tempfile.TemporaryDirectory()
        self._files.GetCacheManager().SetRemoteCacheDirectory(self._cache.name)
        self._files.AddDataIOToScene()
        sys.modules["qt"] = python_qt.make_module(self.user.dialogs())
        sys.modules["ctk"] = types.SimpleNamespace(
            ctkCollapsibleButton=python_qt.ClassProxy(widgets.ctkCollapsibleButton)
        )
        for cls in (widgets.qMRMLNodeComboBox, widgets.qMRMLCheckableNodeComboBox):
            setattr(slicer, cls.__name__, python_qt.ClassProxy(cls))
        sys.modules["slicer.ScriptedLoadableModule"] = scripted_module
        self._window = python_qt.wrap(QtWidgets.QWidget())
        slicer.util.mainWindow = lambda: self._window
        slicer.util.messageBox = self.user.message_box
        self.panels = {}
        slicer.util.getModuleWidget = self.panels.__getitem__

    def _start_logics(self):
        slicer.modules = types.SimpleNamespace()
        vtk.vtkObject.GlobalWarningDisplayOff()  # the colour logic looks for the application's colour files
        for name, cls in LOGICS.items():
            logic = cls()
            logic.SetMRMLApplicationLogic(self.logic)
            logic.SetMRMLScene(self.scene)
            self.logic.SetModuleLogic(name, logic)
            setattr(slicer.modules, name.lower(), types.SimpleNamespace(logic=lambda logic=logic: logic))
        vtk.vtkObject.GlobalWarningDisplayOn()
        self.shown_browsers = []
        slicer.modules.sequences.showSequenceBrowser = self.shown_browsers.append

    def load_module(self, path):
        """Load a module's file as Slicer does, with its own folder as the only addition to the path."""
        path = Path(path)
        sys.path.append(str(path.parent))
        specification = importlib.util.spec_from_file_location(path.stem, path)
        source = sys.modules[path.stem] = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(source)
        holder = ModuleHolder()
        holder.path = str(path)
        setattr(slicer.modules, path.stem.lower(), holder)
        instance = getattr(source, path.stem)(holder)
        setattr(slicer.modules, f"{path.stem}Instance", instance)
        instance.setup()
        return source

    def load_checkout(self):
        return {name: self.load_module(CHECKOUT / name / f"{name}.py") for name in MODULES}

    def open_panel(self, name):
        parent = widgets.qMRMLWidget()
        QtWidgets.QVBoxLayout(parent)
        panel = getattr(sys.modules[name], f"{name}Widget")(python_qt.wrap(parent))
        self.panels[name] = panel
        panel.setup()
        panel.enter()
        parent.resize(420, 400)
        parent.show()
        return panel

    def press(self, panel, button):
        assert getattr(panel.ui, button).enabled
        getattr(panel.ui, button).click()
        self.wait(panel)

    def wait(self, panel, until=lambda: False):
        """Run the event loop while the panel's job lasts."""
        while panel.runner.job and not until():
            slicer.app.processEvents()
            time.sleep(0.01)
        if python_qt.slot_errors:
            raise python_qt.slot_errors.pop()

    def close_panel(self, panel):
        panel.cleanup()
        for selector in python_qt.unwrap(panel.parent).findChildren(widgets.qMRMLNodeComboBox):
            selector.setMRMLScene(None)
        panel.parent.hide()

    def save_and_reload(self, path):
        assert self.scene.WriteToMRB(str(path))
        self.scene.Clear()
        assert self.scene.ReadFromMRB(str(path), True)


def start():
    """The process's one host."""
    if not hasattr(slicer, "_host"):
        slicer._host = Host()
    return slicer._host
