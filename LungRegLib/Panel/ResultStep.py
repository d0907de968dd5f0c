"""The second step: a result's checks and views, and what its transform can do."""

import functools
from collections.abc import Callable
from typing import Any, override

import qt

from LungRegLib.Nodes.Dicom import patientOf
from LungRegLib.Panel import Layout
from LungRegLib.Panel.Bindings import Choices
from LungRegLib.Panel.OptionRows import OptionRows, optionsOf
from LungRegLib.Panel.Step import Step
from LungRegLib.Panel.Verdict import describe, failuresOf
from LungRegLib.Result import Result
from LungRegLib.Views import VIEWS, Screen, viewsOf

_VIEW_COLUMNS = 4
_UNITS = [("mm, for ITK, ANTs and Slicer", "mm"), ("Voxels, for Learn2Reg", "voxels")]
_FIELD_FILES = {"mm": "Images (*.nii.gz *.nrrd *.mha *.h5)", "voxels": "Arrays (*.nii.gz *.npz *.npy)"}


class ResultStep(Step):
    title = "Result"

    @override
    def build(self) -> None:
        ui = self.ui
        self.column.addWidget(ui.text("failuresLabel"))
        ui.failuresLabel.styleSheet = "background: rgba(179, 38, 30, 50); padding: 3px; border-radius: 3px"
        self.column.addWidget(ui.add("viewGrid", qt.QWidget()))
        self._grid = Layout.grid(ui.viewGrid)
        self.viewButtons = {name: self._viewButton(name) for name in VIEWS}
        for column in range(_VIEW_COLUMNS):
            self._grid.setColumnStretch(column, 1)
        self.column.addWidget(ui.text("captionLabel"))
        self.column.addWidget(ui.text("notesLabel"))
        self.form("checks", "All checks").addWide(ui.text("checksLabel"))

        form = self.form("warp", "Warp contours, dose or points")
        self._warping = OptionRows(self.state)
        self._warping.add(form, optionsOf("apply"), {"to": self._scans, "from_phase": self._phases})
        tip = "Make a copy on the other scan. Each kind of input gets the interpolation and direction that it needs."
        self.place([self.action("warp", "Warp", tip, self._warp)], form)

        form = self.form("field", "Save the deformation vector field")
        self._field = OptionRows(self.state, "field_")
        self._field.add(form, optionsOf("field"), {"on": self._scans, "units": lambda: _UNITS})
        tip = "The displacement at every voxel of that scan, towards the other."
        self.place([self.action("field", "Save the DVF…", tip, lambda: self._saveField)], form)

    def _viewButton(self, name: str) -> Layout.Widget:
        button = self.ui.add(f"{name}ViewButton", qt.QToolButton(self.ui.viewGrid))
        button.text, button.checkable = VIEWS[name].label, True
        button.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        button.connect("clicked()", self.runner.guarded(functools.partial(self._show, name)))
        return button

    def _show(self, view: str) -> None:
        self.show(self.result, view)

    @override
    def update(self) -> None:
        ui, result, showing = self.ui, self.chosen, Screen.showing()
        view = showing.view if showing and result and showing.result is result.node else ""
        fitting = viewsOf(result) if result else []
        for name, button in self.viewButtons.items():
            self._grid.removeWidget(button)
            if name in fitting:
                self._grid.addWidget(button, *divmod(fitting.index(name), _VIEW_COLUMNS))
            button.visible, button.checked = name in fitting, name == view
        idle = "The views show other data. Press a button to return." if result else "Make a result first, under Scans."
        Layout.say(ui.captionLabel, showing.caption if showing and view else idle)
        Layout.say(ui.failuresLabel, "\n".join(failuresOf(result.checks)) if result else "")
        Layout.say(ui.notesLabel, "\n".join(_notesOf(result)) if result else "")
        ui.checksLabel.text = "\n\n".join(map(describe, result.checks)) if result else ""
        ui.checksSection.visible = bool(result)
        ui.warpSection.visible = bool(result and (result.movingToFixed or result.transforms))
        ui.fieldSection.visible = bool(result and result.movingToFixed)
        self._warping.show(ui, lambda option: option.name != "from_phase" or bool(self._phases()))
        super().update()

    def _phases(self) -> Choices:
        curve = self.chosen and self.chosen.curve
        labels = [curve.GetCellText(row, 0) for row in range(curve.GetNumberOfRows())] if curve else []
        return [("The reference", "reference"), *zip(labels, labels, strict=True)] * bool(curve)

    def _scans(self) -> Choices:
        if phases := self._phases():
            return [("Mid-position", "mid-position"), *phases]
        scans = {role: getattr(self.chosen, role, None) for role in ("fixed", "moving")}
        return [(node.GetName(), role) for role, node in scans.items() if node]

    def _warp(self) -> Callable[[], None]:
        options: dict[str, Any] = self._warping.values(optionsOf("apply"))
        start = functools.partial(self.logic.apply.start, self.result, options.pop("item"), **options)
        return lambda: self.runner.run(start(), lambda node: f'Made "{node.GetName()}".')

    def _saveField(self) -> None:
        options = self._field.values(optionsOf("field"))
        if path := qt.QFileDialog.getSaveFileName(
            self.page, "Save the DVF", "dvf.nii.gz", _FIELD_FILES[options["units"]]
        ):
            job = self.logic.field.start(self.result, output=path, overwrite=True, **options)  # the dialog has asked
            self.runner.run(job, lambda _: f"Wrote {path}.")


def _notesOf(result: Result) -> list[str]:
    """Whose result it is, and what the engine wants the user to know although no check failed for it."""
    patient = result.fixed and patientOf(result.fixed)
    skipped = ", ".join(check["name"] for check in result.checks if check["status"] == "not assessed")
    notes = [
        patient and f"Patient: {patient}",
        *result.recall("notes"),
        *(check.get("note") for check in result.checks),
    ]
    return list(dict.fromkeys(filter(None, [*notes, skipped and f"Not assessed: {skipped}."])))
