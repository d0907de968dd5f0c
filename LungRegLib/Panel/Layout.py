"""The panel's building blocks. Each widget has a name, by which `ui` holds it and `Bindings` knows its kind."""

import html
from types import SimpleNamespace
from typing import Any

import ctk
import qt
import slicer

from LungRegLib.Result import FORMAT_VERSION, MARK

Widget = Any

SCALAR_VOLUME = "vtkMRMLScalarVolumeNode"
SEQUENCE = "vtkMRMLSequenceNode"
FAILED = "font-weight: bold; color: white; background: #b3261e"
PASSED = "font-weight: bold; color: white; background: #2b7a3b"
_RESULT = "vtkMRMLScriptedModuleNode"
_LABEL_WIDTH = 100
_SPACING = 4


class Widgets(SimpleNamespace):
    """Every widget, by its name."""

    def add(self, name: str, widget: Widget, tip: str = "") -> Widget:
        widget.objectName = name
        if tip:
            widget.toolTip = f"<p>{html.escape(tip)}</p>"
        setattr(self, name, widget)
        return widget

    def text(self, name: str, text: str = "") -> Widget:
        """A paragraph. It shows users' names as they are, and never widens the panel."""
        label = self.add(name, qt.QLabel(text))
        label.setTextFormat(qt.Qt.PlainText)
        label.setTextInteractionFlags(qt.Qt.TextSelectableByMouse)
        label.wordWrap = True
        label.setMinimumWidth(1)
        return label

    def button(self, name: str, text: str, tip: str) -> Widget:
        return self.add(f"{name}Button", qt.QPushButton(text), tip)

    def checkBox(self, name: str, text: str, tip: str, checked: bool = False) -> Widget:
        box = self.add(f"{name}CheckBox", qt.QCheckBox(text), tip)
        box.checked = checked
        return box

    def comboBox(self, name: str, tip: str = "") -> Widget:
        box = self.add(f"{name}ComboBox", qt.QComboBox(), tip)
        box.setSizeAdjustPolicy(qt.QComboBox.AdjustToMinimumContentsLengthWithIcon)
        box.minimumContentsLength = 4
        return box

    def spinBox(self, name: str, tip: str, low: int, high: int) -> Widget:
        box = self.add(f"{name}SpinBox", qt.QSpinBox(), tip)
        box.setRange(low, high)
        return box

    def edit(self, name: str, tip: str, placeholder: str = "") -> Widget:
        edit = self.add(f"{name}Edit", qt.QLineEdit(), tip)
        edit.placeholderText = placeholder
        return edit

    def selector(self, name: str, tip: str, types: tuple[str, ...], none: str = "None", many: bool = False) -> Widget:
        if many:
            selector = self.add(f"{name}MultiSelector", slicer.qMRMLCheckableNodeComboBox(), tip)
        else:
            selector = self.add(f"{name}Selector", slicer.qMRMLNodeComboBox(), tip)
            selector.noneEnabled, selector.noneDisplay = True, none
        selector.nodeTypes = list(types)
        selector.addEnabled = selector.removeEnabled = selector.showChildNodeTypes = False
        selector.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        if SEQUENCE in types:
            selector.addAttribute(SEQUENCE, "DataNodeClassName", SCALAR_VOLUME)
        selector.setMRMLScene(slicer.mrmlScene)
        return selector

    def resultChooser(self, name: str, tip: str) -> Widget:
        selector = self.selector(name, tip, (_RESULT,))
        selector.showHidden = True
        selector.addAttribute(_RESULT, MARK, FORMAT_VERSION)
        return selector


def say(label: Widget, text: str) -> None:
    label.text, label.visible = text, bool(text)


def column(parent: Widget, margin: int = 0) -> Widget:
    return _tight(qt.QVBoxLayout(parent), margin)


def grid(parent: Widget, margin: int = 0) -> Widget:
    return _tight(qt.QGridLayout(parent), margin)


def row(*widgets: Widget, stretched: int = 1) -> Widget:
    """The widgets side by side, of which the first `stretched` share the spare width."""
    holder = qt.QWidget()
    layout = _tight(qt.QHBoxLayout(holder), 0)
    for number, widget in enumerate(widgets):
        layout.addWidget(widget, int(number < stretched))
    return holder


def _tight(layout: Widget, margin: int) -> Widget:
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(_SPACING)
    return layout


class Form:
    """Labelled rows in a column, under a heading that folds them away if there is a `title`."""

    def __init__(self, ui: Widgets, name: str, parent: Widget, title: str = "", collapsed: bool = True) -> None:
        self.ui = ui
        self.widget = ui.add(f"{name}Section", ctk.ctkCollapsibleButton() if title else qt.QWidget())
        rows = qt.QWidget()  # a row that is made visible right under a folded heading would show
        column(self.widget, _SPACING if title else 0).addWidget(rows)
        self._grid = grid(rows)  # a hidden row of a QFormLayout keeps its spacing
        self._grid.setColumnMinimumWidth(0, _LABEL_WIDTH)
        self._grid.setColumnStretch(1, 1)
        self._count = 0
        if title:
            self.widget.text, self.widget.collapsedHeight, self.widget.collapsed = title, 0, collapsed
        parent.addWidget(self.widget)

    def addRow(self, name: str, label: str, *widgets: Widget, stretched: int = 1) -> None:
        self._grid.addWidget(self.ui.add(f"{name}Label", qt.QLabel(label and f"{label}:")), self._count, 0)
        self._grid.addWidget(self.ui.add(f"{name}Row", row(*widgets, stretched=stretched)), self._count, 1)
        self._count += 1

    def part(self, name: str, title: str) -> "Form":
        """A form within this one."""
        holder = qt.QWidget()
        self.addWide(holder)
        return Form(self.ui, name, column(holder), title, collapsed=False)

    def addWide(self, widget: Widget) -> None:
        self._grid.addWidget(widget, self._count, 0, 1, 2)
        self._count += 1


def showRow(ui: Widgets, name: str, visible: bool) -> None:
    getattr(ui, f"{name}Label").visible = getattr(ui, f"{name}Row").visible = visible
