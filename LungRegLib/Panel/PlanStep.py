"""The third step: functional lung and its dose, the report, and the export to a planning system."""

from collections.abc import Callable
from typing import Any, override

import qt

from lungreg.errors import InputError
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
_OF_ANY_RESULT = "planning_ct", "masks", "name_patient", "ignore_checks"
_OF_PHASES, _OF_PAIRS = "margin_mm", "points"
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
        form = self.form("functional", "Further plans, lobes and PRM")
        self.rows.add(form, (option for option in functional if option.name not in (_OF_PHASES, *_OF_ANY_RESULT)))
        form = self.form("report", "Report and export")
        self.rows.add(form, (option for option in optionsOf("report") if option.name != "ignore_checks"))
        self.rows.add(form, optionsOf("export"))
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
        isCycle = bool(self.chosen and self.chosen.transforms)
        if option.name in (_OF_PHASES, _OF_PAIRS):
            return isCycle == (option.name == _OF_PHASES)
        if self.chosen and not self.chosen.ventilation:
            return option.name in _OF_ANY_RESULT
        if option.name == "ventilation_ct":
            return bool(self.state["ventilation"])
        if option.name == "threshold":
            return self.state["segments"] in DEFAULT_THRESHOLDS
        return option.name not in _AMONG_STRUCTURES or bool(self.state["structures"])

    def _structureNames(self) -> Choices:
        node = self.state["structures"]
        return [(name, name) for name in segmentNames(node).values()] if node else []

    def _options(self, job: str) -> dict[str, Any]:
        if not (self.result.movingToFixed or self.result.transforms):
            raise InputError("This needs a result of the first step.")
        options = self.rows.values(filter(self._applies, optionsOf(job)))
        if "planningCT" not in options and options.keys() & {"dose", "plans", "structures"}:
            raise InputError("Choose the planning CT.")
        if job != "export" and not self.result.ventilation:
            options.pop("planningCT", None)
        return options | {"threads": self.shared["threads"], "fresh": True}  # the tab shows all that is used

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
            self.openPage(report.path)
            return " ".join([f"Wrote {report.path}.", *failuresOf(report.checks)])

        def save() -> None:
            if path := qt.QFileDialog.getSaveFileName(self.page, "Save the report", "report.html", "Web page (*.html)"):
                page = path if path.lower().endswith((".html", ".htm")) else f"{path}.html"
                self.runner.run(self.logic.report.start(result, page, **options), done)

        return save

    def _export(self) -> Callable[[], None]:
        result, options = self.result, self._options("export")
        if "planningCT" not in options and not result.transforms:
            raise InputError("To export, choose the planning CT.")

        def export() -> None:
            if not (folder := self.newFolder("Export DICOM into")):
                return
            job = self.logic.export.start(result, folder, **options)
            self.state["ignoreChecks"] = False  # an override holds for one export
            self.runner.run(job, lambda done: " ".join([f"Wrote {len(done.files)} files to {folder}.", *done.notes]))

        return export
