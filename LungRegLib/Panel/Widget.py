"""The panel that both modules show: the chosen result with its verdict, the running job, and a tab for each step."""

from typing import Any

import qt
import slicer
import vtk
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget
from slicer.util import VTKObservationMixin

from LungRegLib import Views
from LungRegLib.Logic import Logic
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Panel import Layout, Verdict
from LungRegLib.Panel.Bindings import Bindings
from LungRegLib.Panel.CompareStep import CompareStep
from LungRegLib.Panel.PlanStep import PlanStep
from LungRegLib.Panel.ResultStep import ResultStep
from LungRegLib.Panel.Runner import Runner
from LungRegLib.Panel.ScansStep import ScansStep
from LungRegLib.Process import Installation
from LungRegLib.Views import Screen

_SELECTABLE = "Volume", "Segmentation", "Markups", "Transform", "Sequence", "ScriptedModule"
_LEAST_TAB_HEIGHT = 160
_MODIFIED = vtk.vtkCommand.ModifiedEvent


class Widget(ScriptedLoadableModuleWidget, VTKObservationMixin):
    logicClass: type[Logic]
    introduction: str

    def __init__(self, parent: Any = None) -> None:
        VTKObservationMixin.__init__(self)  # first, since without a parent the base class calls `setup`
        ScriptedLoadableModuleWidget.__init__(self, parent)

    def setup(self) -> None:
        ScriptedLoadableModuleWidget.setup(self)
        self.logic, self.ui, self.state = self.logicClass(), Layout.Widgets(), Bindings()
        self._isBatch = self._isUpdating = False
        top = qt.QWidget()
        self.layout.addWidget(top, 1)
        self._soon = qt.QTimer(top)
        self._soon.setSingleShot(True)
        self._soon.connect("timeout()", self.update)
        column = Layout.column(top)
        self._addVerdict(column)
        self.runner = Runner(self.ui, column, self.update)
        self._addInstallation(column)
        self._addSteps(column)

        # A selector whose node is removed jumps to its neighbour, and one that is refilled passes through None. That is
        # not the user's choice, so nothing is stored from before the selectors hear of it until after they have.
        scene = slicer.mrmlScene
        self.addObserver(scene, scene.StartBatchProcessEvent, self._batchStarts, priority=100)
        self.addObserver(scene, scene.EndBatchProcessEvent, self._batchEnds, priority=-100)
        self.addObserver(scene, scene.NodeAboutToBeRemovedEvent, self._nodeLeaves, priority=100)
        self.addObserver(scene, scene.NodeRemovedEvent, self._resume, priority=-100)
        self.addObserver(scene, scene.NodeAddedEvent, self._updateSoon)
        self._resume()

    def _addVerdict(self, column: Layout.Widget) -> None:
        tip = "Every result in the scene. Its nodes are in the folder of this name in the Data module."
        selector = self.ui.resultChooser("result", tip)
        self.state.bind([selector])
        column.addWidget(self.ui.add("resultRow", Layout.row(qt.QLabel("Result:"), selector, stretched=0)))
        self.ui.resultRow.layout().setStretch(1, 1)
        column.addWidget(self.ui.text("verdictLabel"))

    def _addInstallation(self, column: Layout.Widget) -> None:
        tip = "Download the engine's packages into a private folder, and compile it. This takes a few minutes, once."
        install = self.ui.button("install", "Install the engine", tip)
        wheels = self.ui.button("wheels", "Install from wheels…", "Without a network: install from a folder of wheels.")
        install.connect("clicked()", self.runner.guarded(lambda: self._install(None)))
        wheels.connect("clicked()", self.runner.guarded(self._installWheels))
        column.addWidget(self.ui.add("installRow", Layout.row(install, wheels, stretched=2)))

    def _addSteps(self, column: Layout.Widget) -> None:
        """The tabs take whatever height is left and scroll inside, so that what is above them stays in view."""
        tabs = self.ui.add("stepTabs", qt.QTabWidget())
        tabs.setSizePolicy(qt.QSizePolicy.Preferred, qt.QSizePolicy.Ignored)
        tabs.setMinimumHeight(_LEAST_TAB_HEIGHT)
        column.addWidget(tabs, 1)
        parts = self.ui, self.state, self.logic, self.runner
        self.inputs, self.results, self.plan = ScansStep(*parts), ResultStep(*parts), PlanStep(*parts)
        self.steps = [self.inputs, self.results, self.plan, CompareStep(*parts)]
        for number, step in enumerate(self.steps, 1):
            tabs.addTab(step.page, f"{number}  {step.title}")

    def enter(self) -> None:
        self.update()  # segments and frames may have changed in another module

    def cleanup(self) -> None:
        self.runner.guarded(self.runner.cancel)()
        self._pause()
        self.removeObservers()

    def _batchStarts(self, *_: Any) -> None:
        self._isBatch = True  # the scene's own flag is down already while the last steps of an import remove nodes
        self._pause()

    def _batchEnds(self, *_: Any) -> None:
        self._isBatch = False
        self._resume()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _nodeLeaves(self, _scene: Node, _event: str, node: Node) -> None:
        if any(node.IsA(f"vtkMRML{kind}Node") for kind in _SELECTABLE) and not Screen.isTemporary(node):
            self._pause()

    def _pause(self) -> None:
        self.removeObservers(self.update)
        self.removeObservers(self._followScreen)
        self.state.node = None

    def _resume(self, *_: Any) -> None:
        if self._isBatch or slicer.mrmlScene.IsBatchProcessing() or self.state.node:
            return
        self.state.node = self.logic.getParameterNode()
        self._takeShownResult()
        self.addObserver(self.state.node, _MODIFIED, self.update)
        self.addObserver(Screen.record(), _MODIFIED, self._followScreen)
        self._refresh()
        self._updateSoon()  # the views are not redrawn while the scene is still telling of its change

    def _updateSoon(self, *_: Any) -> None:
        self._soon.start(0)

    def _takeShownResult(self) -> None:
        """The console and the other module's panel show results too."""
        showing = Screen.showing()
        if showing and showing.result is not self.state.stored("result"):
            self.state["result"] = showing.result

    def _followScreen(self, *_: Any) -> None:
        self._takeShownResult()
        self.update()

    def update(self, *_: Any) -> None:
        if self._isUpdating or not self.state.node:
            return
        self._isUpdating = True
        try:
            self.runner.guarded(self._showChosenResult)()
            self._refresh()
        finally:
            self._isUpdating = False

    def _showChosenResult(self) -> None:
        result, showing = self.results.chosen, Screen.showing()
        if result is None:
            if showing and (showing.result or showing.view):
                Screen.leave(None)
        elif not showing or showing.result is not result.node:
            self.runner.tell("")
            if Views.viewsOf(result):
                self.results.show(result)
            else:
                Screen.leave(result)

    def _refresh(self) -> None:
        self.state.adoptChoices()
        for step in self.steps:
            step.prepare()
        self.state.show()
        for step in self.steps:
            step.update()
        ui, result = self.ui, self.results.chosen
        ui.verdictLabel.text = Verdict.headline(result.checks) if result else self.introduction
        colours = "" if result is None else Layout.PASSED if result.passed else Layout.FAILED
        ui.verdictLabel.styleSheet = f"padding: 3px; border-radius: 3px; {colours}"
        ui.installRow.enabled, ui.installRow.visible = not self.runner.job, not Installation.isInstalled()

    def _install(self, wheels: str | None) -> None:
        self.runner.run(self.logic.installEngine.start(wheels), lambda _: "The engine is installed.")

    def _installWheels(self) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(self.ui.wheelsButton, "Choose the folder of wheels"):
            self._install(folder)
