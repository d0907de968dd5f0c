"""The third step: functional lung and its dose, the report, and the export to a planning system."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, override

import qt

from lungreg.errors import InputError
from lungreg.geometry.segment import unused_name
from lungreg.jobs.option import Option
from lungreg.settings.functional import DEFAULT_THRESHOLDS
from LungRegLib.Nodes.Segmentations import segmentNames
from LungRegLib.Panel.Bindings import Choices
from LungRegLib.Panel.OptionRows import OptionRows, optionsOf
from LungRegLib.Panel.Step import Step
from LungRegLib.Panel.Verdict import failuresOf
from LungRegLib.Process import Answers
from LungRegLib.Result import Result

_RULES = [("Above a percentile", "percentile"), ("Above a share of the maximum", "maximum"), ("By thirds", "thirds")]
_FIRST = "planning_ct", "dose", "structures", "tumour", "lungs", "segments", "threshold"
"""The options that are always in view. Any other goes under the heading of its job."""
_AMONG_STRUCTURES = "tumour", "lungs"


class PlanStep(Step):
    title = "Plan"

    @override
    def build(self) -> None:
        self.rows = OptionRows(self.state)
        functional = optionsOf("functional_lung")
        choices = {
            "segments": lambda: _RULES,
            "tumour": lambda: [("The GTV, if there is only one", ""), ("None", "none"), *self._structureNames()],
            "lungs": lambda: [("Automatic", ""), *self._structureNames()],
        }
        threshold = self.ui.spinBox("threshold", "The percentile, or the share of the map's maximum.", 1, 99)
        first = [option for name in _FIRST for option in functional if option.name == name]
        self.rows.add(self.form("plan"), first, choices, {"threshold": threshold})
        self.rows.add(self.form("functional", "Lobes, PRM and further figures"), functional)
        self.rows.add(self.form("report", "Report"), optionsOf("report"))
        self.rows.add(self.form("export", "Export"), optionsOf("export"))
        self.ui.segmentsComboBox.connect("activated(int)", lambda: self.state.forget(["threshold"]))
        tips = (
            "Segments, percentiles, regional tables and the PRM. With a planning CT and a dose, the dose figures too.",
            "One printable web page: checks, pictures, tables and settings.",
            "Segments (RTSTRUCT), the map (a PET series) and the motion (REG), for the planning system.",
        )
        functionalLung = self.action("functional", "Find functional lung", tips[0], self._functional)
        report = self.action("report", "Save report…", tips[1], self._report)
        self.place([functionalLung, report, self.action("export", "Export DICOM…", tips[2], self._export)])

    @override
    def prepare(self) -> None:
        self.state.defaults["threshold"] = round(
            DEFAULT_THRESHOLDS.get(self.state.stored("segments") or _RULES[0][1], 1)
        )

    @override
    def update(self) -> None:
        ui, state = self.ui, self.state
        self.rows.show(ui, self._applies)
        hasMap = not self.chosen or bool(self.chosen.ventilation)
        ui.functionalSection.visible = ui.functionalButton.visible = hasMap
        ui.planArea.enabled = bool(self.chosen)
        ui.thresholdSpinBox.suffix = " %" + " (default)" * (state["threshold"] == state.defaults["threshold"])
        super().update()

    def _applies(self, option: Option) -> bool:
        if option.name != "planning_ct" and self.chosen and not self.chosen.ventilation:
            return all(option.name != other.name for other in optionsOf("functional_lung"))
        if option.name == "threshold":
            return self.state["segments"] in DEFAULT_THRESHOLDS
        return option.name not in _AMONG_STRUCTURES or bool(self.state["structures"])

    def _structureNames(self) -> Choices:
        node = self.state["structures"]
        return [(name, name) for name in segmentNames(node).values()] if node else []

    def _options(self, job: str) -> dict[str, Any]:
        options = self.rows.values(filter(self._applies, optionsOf(job)))
        if "planningCT" not in options and options.keys() & {"dose", "structures"}:
            raise InputError("Choose the planning CT.")
        if job != "export" and not self.result.ventilation:
            options.pop("planningCT", None)
        return options | {"threads": self.shared["threads"]}

    def _functional(self) -> Callable[[], None]:
        result, options = self.result, self._options("functional_lung")

        def done(_: Result) -> Result:
            self.show(result, "plan" if result.planningCT else "functionalLung")
            self.ui.stepTabs.currentIndex = 1
            return result

        return lambda: self.runner.run(self.logic.functionalLung.start(result, show=False, **options), done)

    def _report(self) -> Callable[[], None]:
        result, options = self.result, self._options("report")

        def done(report: Answers.Report) -> str:
            qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(report.path))
            return " ".join([f"Wrote {report.path}.", *failuresOf(report.checks)])

        def save() -> None:
            if path := qt.QFileDialog.getSaveFileName(self.page, "Save the report", "report.html", "Web page (*.html)"):
                page = path if path.lower().endswith((".html", ".htm")) else f"{path}.html"
                self.runner.run(self.logic.report.start(result, page, **options), done)

        return save

    def _export(self) -> Callable[[], None]:
        result = self.result
        if not self.state["planningCT"]:
            raise InputError("To export, choose the planning CT.")
        options = self._options("export")

        def export() -> None:
            if not (parent := qt.QFileDialog.getExistingDirectory(self.page, "Export DICOM into")):
                return
            folder = Path(parent, unused_name("LungRegistration", {entry.name for entry in Path(parent).iterdir()}))
            job = self.logic.export.start(result, folder, **options)
            self.state["ignoreChecks"] = False  # an override holds for one export
            self.runner.run(job, lambda done: " ".join([f"Wrote {len(done.files)} files to {folder}.", *done.notes]))

        return export
