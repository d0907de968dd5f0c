"""The lower half of the panel: a result's checks and views, and the jobs that build on it."""

import functools
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import qt

from lungreg.geometry.segment import unused_name
from lungreg.settings.functional import DEFAULT_THRESHOLDS
from LungRegLib.Logic import Logic
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Nodes.Segmentations import segmentNames
from LungRegLib.Panel.Bindings import Bindings, Choices
from LungRegLib.Panel.Runner import Runner
from LungRegLib.Result import FORMAT_VERSION, MARK, Result
from LungRegLib.Views import VIEWS

_RULES = [("Above a percentile", "percentile"), ("Above a share of the maximum", "maximum"), ("By thirds", "thirds")]
_VIEW_COLUMNS = 4


class ResultSection:
    def __init__(self, ui: Any, logic: Logic, runner: Runner) -> None:
        self.ui, self.logic, self.runner = ui, logic, runner
        ui.resultSelector.addAttribute("vtkMRMLScriptedModuleNode", MARK, FORMAT_VERSION)
        self.viewButtons = {name: qt.QPushButton(view.label, ui.viewGrid) for name, view in VIEWS.items()}
        for column in range(_VIEW_COLUMNS):
            ui.viewGrid.layout().setColumnStretch(column, 1)
        self._captioned: Node | None = None

    def connect(self, state: Bindings) -> None:
        self.state = state
        state.choices |= {
            "to": self._targets,
            "segments": lambda: _RULES,
            "tumour": lambda: [("The one GTV", ""), ("None", "none"), *self._structureNames()],
            "lungs": lambda: [("Automatic", ""), *self._structureNames()],
        }
        for name, button in self.viewButtons.items():
            button.connect("clicked()", self.runner.guarded(functools.partial(self.show, name)))
        for name, action in (
            ("carry", self._carry),
            ("functional", self._functional),
            ("report", self._report),
            ("export", self._export),
        ):
            getattr(self.ui, f"{name}Button").connect("clicked()", self.runner.guarded(action))

    @property
    def result(self) -> Result:
        return Result(self.state["result"])

    def take(self, result: Result) -> None:
        self.state["result"] = result.node
        self.show(None)

    def show(self, view: str | None) -> None:
        self._caption(self.logic.show(self.result, view))

    def _caption(self, text: str) -> None:
        self._captioned = self.state["result"]
        self.ui.captionLabel.text, self.ui.captionLabel.visible = text, bool(text)

    def update(self) -> None:
        ui, state = self.ui, self.state
        result = state["result"] and self.result
        if self._captioned != state["result"] or not result:
            self._caption("")
        fitting = [name for name, view in VIEWS.items() if result and view.fits(result)]
        for name, button in self.viewButtons.items():
            ui.viewGrid.layout().removeWidget(button)
            if name in fitting:
                ui.viewGrid.layout().addWidget(button, *divmod(fitting.index(name), _VIEW_COLUMNS))
            button.visible = name in fitting
        ui.checksLabel.text = _verdict(result) if result else "Press Apply to make a result."
        ui.checksLabel.styleSheet = "color: #d03030; font-weight: bold" if result and not result.passed else ""
        ui.carrySection.visible = ui.reportSection.visible = bool(result and result.movingToFixed)
        ui.functionalSection.visible = bool(result and result.ventilation)
        ui.planSection.visible = bool(result and result.movingToFixed)
        for name in ("dose", "structures", "tumour", "lungs"):
            getattr(ui, f"{name}Label").visible = getattr(ui, f"{name}Row").visible = bool(
                result and result.ventilation
            )
        ui.thresholdSpinBox.visible = state["segments"] in DEFAULT_THRESHOLDS
        ui.thresholdSpinBox.specialValueText = f"{DEFAULT_THRESHOLDS.get(state['segments'], 0):g} % (default)"
        ui.functionalButton.text = "Find the functional lung" + " and its dose" * bool(state["dose"])
        ui.tumourRow.enabled = ui.lungsRow.enabled = bool(state["structures"])
        for name, missing in self._missing().items():
            button, label = getattr(ui, f"{name}Button"), getattr(ui, f"{name}Hint")
            button.enabled = not missing and not self.runner.job
            label.text, label.visible = missing, bool(missing)

    def _missing(self) -> dict[str, str]:
        state = self.state
        noCT = "Choose the planning CT." * (not state["planningCT"])
        plan = noCT * bool(state["dose"] or state["structures"])
        oneList = bool(state["fixedPoints"]) != bool(state["movingPoints"])
        return {
            "carry": "Choose what to carry." * (not state["item"]),
            "functional": plan,
            "report": plan or "Choose landmarks on both scans, or on neither." * oneList,
            "export": noCT,
        }

    def _targets(self) -> Choices:
        result = self.state["result"] and self.result
        return [
            (getattr(result, role).GetName(), role) for role in ("fixed", "moving") if result and getattr(result, role)
        ]

    def _structureNames(self) -> Choices:
        node = self.state["structures"]
        return [(name, name) for name in segmentNames(node).values()] if node else []

    def _functionalOptions(self, *names: str) -> dict[str, Any]:
        """The options with these names, and those that every job on functional lung takes."""
        if not self.result.ventilation:
            return {}
        options = {name: self.state[name] for name in (*names, "planningCT", "structures", "segments")}
        options |= {name: self.state[name] or () for name in ("tumour", "lungs") if self.state["structures"]}
        return options | {"threshold": self.state["threshold"] or None}

    def _carry(self) -> None:
        job = self.logic.apply.start(self.result, self.state["item"], to=self.state["to"])
        self.runner.run(job, lambda node: f'Made "{node.GetName()}".')

    def _functional(self) -> None:
        def done(result: Result) -> None:
            self.state["result"] = result.node
            self.show("plan" if result.planningCT else "functionalLung")

        self.runner.run(
            self.logic.functionalLung.start(self.result, show=False, **self._functionalOptions("lobes", "dose")), done
        )

    def _report(self) -> None:
        if not (
            path := qt.QFileDialog.getSaveFileName(
                self.ui.reportButton, "Save the report", "report.html", "Web page (*.html)"
            )
        ):
            return
        points = self.state["fixedPoints"] and (self.state["fixedPoints"], self.state["movingPoints"])
        options = {
            "points": points,
            "namePatient": self.state["namePatient"],
            **self._functionalOptions("lobes", "dose"),
        }

        def done(report: SimpleNamespace) -> str:
            qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(report.path))
            return " ".join([f"Wrote {report.path}.", *_failures(report.checks)])

        self.runner.run(
            self.logic.report.start(self.result, path if path.endswith(".html") else f"{path}.html", **options), done
        )

    def _export(self) -> None:
        if not (parent := qt.QFileDialog.getExistingDirectory(self.ui.exportButton, "Export DICOM into")):
            return
        folder = Path(parent, unused_name("LungRegistration", {entry.name for entry in Path(parent).iterdir()}))
        options = self._functionalOptions() | {name: self.state[name] for name in ("planningCT", "ignoreChecks")}

        def done(export: SimpleNamespace) -> str:
            self.state["ignoreChecks"] = False  # an override holds for one export
            return " ".join([f"Wrote {len(export.files)} files to {folder}.", *export.notes])

        self.runner.run(self.logic.export.start(self.result, folder, **options), done)


def _failures(checks: list[dict[str, Any]]) -> list[str]:
    return [f"{check['name']} failed: {check['message']}" for check in checks if check["status"] == "fail"]


def _verdict(result: Result) -> str:
    """Every failed check in full, the rest as a count, and what the engine wants the user to know."""
    failed = _failures(result.checks)
    open_ = [check["name"] for check in result.checks if check["status"] == "not assessed"]
    passed = len(result.checks) - len(failed) - len(open_)
    lines = failed or [f"{passed} checks passed."]
    if open_:
        lines.append(f"Not assessed: {', '.join(open_)}.")
    return "\n".join([*lines, *result.recall("notes")])
