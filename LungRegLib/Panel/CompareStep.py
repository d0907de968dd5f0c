"""The fourth step: the map against another, and the sum of several doses."""

import functools
from collections.abc import Callable
from typing import Any, override

from lungreg.errors import InputError
from lungreg.jobs.option import Option, Takes
from LungRegLib.Panel import Layout
from LungRegLib.Panel.OptionRows import OptionRows, optionsOf
from LungRegLib.Panel.Step import Step
from LungRegLib.Process.Job import Job
from LungRegLib.Result import Result

_MOST_DOSES = 60
_OF_A_DOSE = (  # the columns of the command's table
    Option("CT", "The scan that this dose was calculated on.", Takes.SCAN, name="ct"),
    Option("Dose", "In Gy.", Takes.DOSE, name="dose"),
    Option(
        "Weight", "What the dose is multiplied by, such as a phase's share.", float, default_text="1", name="weight"
    ),
    Option("Fractions", "For EQD2: the number of fractions of the dose's course.", int, name="fractions"),
    Option("Course", "Doses of one course are summed before EQD2.", default_text="its own", name="course"),
)


class CompareStep(Step):
    title = "Compare"

    @override
    def build(self) -> None:
        form = self.form("compare", "Compare the map with another", collapsed=False)
        later = self.ui.resultChooser("laterResult", "A later ventilation result of the same patient.")
        form.addRow("laterResult", "Second result", later)
        self.state.bind([later], ofResult=True)
        self._comparing = OptionRows(self.state, "compare_")
        self._comparing.add(form, optionsOf("compare"))
        self._addSaving("compare", form)

        form = self.form("accumulate", "Add up doses")
        self._summing = OptionRows(self.state, "accumulate_", ofResult=False)
        self._summing.add(form, optionsOf("accumulate"))
        self._addSaving("accumulate", form)
        count = self.ui.spinBox("doseCount", "How many doses to add up.", 1, _MOST_DOSES)
        count.value = 2
        form.addRow("doseCount", "Doses", count)
        self.state.bind([count])
        self._doseForm = form
        self._doses: list[tuple[Layout.Form, OptionRows]] = []

        tips = (
            "Rank correlation, Dice of the high and low zones, a change map, and with a dose the change by dose.",
            "Register each dose's CT to one scan, and add the doses up there. This makes a new result.",
        )
        compare = self.action("compare", "Compare maps", tips[0], self._compare)
        self.place([compare, self.action("accumulate", "Add up doses", tips[1], self._accumulate)])

    def _addSaving(self, job: str, form: Layout.Form) -> None:
        box = self.ui.checkBox(f"{job}Saved", "Save a report too", "Ask for a folder for the report and the files.")
        form.addRow(f"{job}Saved", "", box)
        self.state.bind([box])

    @override
    def prepare(self) -> None:
        while len(self._doses) < self.state.stored("doseCount"):
            number = len(self._doses) + 1
            form = self._doseForm.part(f"dose{number}", f"Dose {number}")
            rows = OptionRows(self.state, f"dose{number}_", ofResult=False)
            rows.add(form, _OF_A_DOSE)
            self._doses.append((form, rows))

    @override
    def update(self) -> None:
        self._comparing.show(self.ui, self._applies)
        for number, (form, _) in enumerate(self._doses):
            form.widget.visible = number < self.state["doseCount"]
        super().update()

    def _applies(self, option: Option) -> bool:
        if option.name in ("second", "second_ct", "resolution_mm"):
            return not self.state["laterResult"]
        return option.name != "planning_ct" or bool(self.state["compare_dose"])

    def _compare(self) -> Callable[[], None]:
        result, later = self.result, self.state["laterResult"]
        if not result.ventilation:
            raise InputError("To compare, choose a ventilation result.")
        if later is result.node or not (later or self.state["compare_second"]):
            raise InputError("To compare, choose a second result or map.")
        options = self._comparing.values(filter(self._applies, optionsOf("compare")))
        second = Result(later) if later else options.pop("second")
        start = functools.partial(self.logic.compare.start, result, second, threads=self.shared["threads"], **options)
        return functools.partial(self._run, "compare", start, "change")

    def _accumulate(self) -> Callable[[], None]:
        if not self.state["accumulate_on"]:
            raise InputError("To add up doses, choose the CT to add them on.")
        table = [rows.values(_OF_A_DOSE) for _, rows in self._doses[: self.state["doseCount"]]]
        for number, row in enumerate(table, 1):
            if not {"ct", "dose"} <= row.keys():
                raise InputError(f"Choose dose {number} and its CT.")
        options = self._summing.values(optionsOf("accumulate")) | self.shared
        start = functools.partial(self.logic.accumulate.start, table, **options)
        return functools.partial(self._run, "accumulate", start, "summedDose")

    def _run(self, job: str, start: Callable[..., Job], view: str) -> None:
        saving: dict[str, Any] = {}
        if self.state[f"{job}Saved"]:
            if not (folder := self.newFolder("Save the report into")):
                return
            saving["output"] = folder

        def done(result: Result) -> Result:
            self.show(result, view)
            self.ui.stepTabs.currentIndex = 1
            if saving:
                self.openPage(saving["output"] / "report.html")
            return result

        started = start(show=False, **saving)
        self.state[f"{job}_ignoreChecks"] = False  # an override holds for one job
        self.runner.run(started, done)
