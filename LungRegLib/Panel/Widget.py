"""The panel that both modules show."""

import types
from pathlib import Path
from typing import Any

import qt
import slicer
import vtk
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget
from slicer.util import VTKObservationMixin

from lungreg.errors import InputError
from LungRegLib.Logic import Logic
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Panel.Bindings import Bindings
from LungRegLib.Panel.InputSection import InputSection
from LungRegLib.Panel.ResultSection import ResultSection
from LungRegLib.Panel.Runner import Runner
from LungRegLib.Process import Installation

_SHARED_UI = Path(__file__).parents[1] / "Resources" / "UI" / "LungRegPanel.ui"


class Widget(ScriptedLoadableModuleWidget, VTKObservationMixin):
    """A module's own .ui file introduces its method, and has check boxes for the maps that only it makes."""

    logicClass: type[Logic]

    def __init__(self, parent: Any = None) -> None:
        VTKObservationMixin.__init__(self)  # first, since without a parent the base class calls `setup`
        ScriptedLoadableModuleWidget.__init__(self, parent)

    def setup(self) -> None:
        ScriptedLoadableModuleWidget.setup(self)
        self.logic = self.logicClass()
        forms = [slicer.util.loadUI(path) for path in (self.resourcePath(f"UI/{self.moduleName}.ui"), str(_SHARED_UI))]
        widgets = {
            name: child for form in forms for name, child in vars(slicer.util.childWidgetVariables(form)).items()
        }
        ui = self.ui = types.SimpleNamespace(**widgets)
        for form in forms:
            self.layout.addWidget(form)
        ui.mapsRow.layout().addWidget(ui.methodMaps, 1, 1)
        self.runner = Runner(ui, self.update)
        self.inputs, self.results = InputSection(ui, self.logic), ResultSection(ui, self.logic, self.runner)
        for name, widget in widgets.items():
            if name.endswith("Selector"):
                widget.setMRMLScene(slicer.mrmlScene)
        self.state = Bindings([*widgets.values(), *self.inputs.methodForm.widgets, *self.inputs.mapForm.widgets])
        self.inputs.connect(self.state)
        self.results.connect(self.state)
        for name, action in (
            ("apply", self._apply),
            ("demo", self._loadDemo),
            ("install", self._install),
            ("wheels", self._installWheels),
        ):
            getattr(ui, f"{name}Button").connect("clicked()", self.runner.guarded(action))

        # A selector whose node is removed jumps to its neighbour. That is not the user's choice, so it is not stored.
        scene = slicer.mrmlScene
        for event in (scene.StartBatchProcessEvent, scene.NodeAboutToBeRemovedEvent):
            self.addObserver(scene, event, self._pause)
        for event in (scene.EndBatchProcessEvent, scene.NodeRemovedEvent):
            self.addObserver(scene, event, self._resume)
        self._resume()

    def enter(self) -> None:
        self.update()  # segments and frames may have changed in another module

    def cleanup(self) -> None:
        self.runner.guarded(self.runner.cancel)()
        self._pause()
        self.removeObservers()

    def _pause(self, *_: Any) -> None:
        if self.state.node:
            self.removeObserver(self.state.node, vtk.vtkCommand.ModifiedEvent, self.update)
        self.state.node = None

    def _resume(self, *_: Any) -> None:
        if not slicer.mrmlScene.IsBatchProcessing() and not self.state.node:
            self.state.node = self.logic.getParameterNode()
            self.addObserver(self.state.node, vtk.vtkCommand.ModifiedEvent, self.update)
            self.update()

    def update(self, *_: Any) -> None:
        if not self.state.node:
            return
        self.inputs.prepare()
        self.state.show()
        self.inputs.update()
        self.results.update()
        try:
            self.inputs.request()
            missing = ""
        except InputError as error:
            missing = str(error)
        ui, isIdle = self.ui, not self.runner.job
        ui.applyButton.enabled = isIdle and not missing
        ui.applyHint.text, ui.applyHint.visible = missing, bool(missing)
        ui.demoButton.enabled = ui.installRow.enabled = isIdle
        ui.installRow.visible = not Installation.isInstalled()

    def _apply(self) -> None:
        self.runner.run(self.inputs.request()(), self.results.take)

    def _loadDemo(self) -> None:
        def choose(nodes: dict[str, Node]) -> str:
            chosen = {
                "first": "exhale",
                "second": "inhale",
                "fixedPoints": "exhalePoints",
                "movingPoints": "inhalePoints",
            }
            for name in (*chosen, "firstMask", "secondMask", "transform"):
                self.state[name] = nodes.get(chosen.get(name, ""))
            if self.state["task"] == "phases":
                self.state["task"] = "ventilation"
            return "Loaded a generated pair. Press Apply."

        self.runner.run(self.logic.loadDemo.start(), choose)

    def _install(self, wheels: str | None = None) -> None:
        self.runner.run(self.logic.installEngine.start(wheels), lambda _: "The engine is installed.")

    def _installWheels(self) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(self.ui.wheelsButton, "Choose the folder of wheels"):
            self._install(folder)
