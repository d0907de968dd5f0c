"""One tab of the panel: a step of the user's work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import qt

from lungreg.errors import InputError
from lungreg.geometry.segment import unused_name
from LungRegLib import Views
from LungRegLib.Logic import Logic
from LungRegLib.Panel import Layout
from LungRegLib.Panel.Bindings import Bindings
from LungRegLib.Panel.Runner import Runner
from LungRegLib.Result import Result


@dataclass(frozen=True)
class Action:
    button: Layout.Widget
    hint: Layout.Widget
    prepare: Callable[[], Callable[[], None]]
    """Gives what the button would do, or raises an `InputError` that says what is missing."""


class Step:
    """Its rows scroll, above buttons that stay in view."""

    title: str

    def __init__(self, ui: Layout.Widgets, state: Bindings, logic: Logic, runner: Runner) -> None:
        self.ui, self.state, self.logic, self.runner = ui, state, logic, runner
        self._actions: list[Action] = []
        self.page = qt.QWidget()
        self._outer = Layout.column(self.page, 4)
        area, content = ui.add(f"{self.title.lower()}Area", qt.QScrollArea()), qt.QWidget()
        self.column = Layout.column(content)
        area.setWidget(content)
        area.widgetResizable = True
        area.setFrameShape(qt.QFrame.NoFrame)
        area.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Ignored)
        area.setHorizontalScrollBarPolicy(qt.Qt.ScrollBarAlwaysOff)
        self._outer.addWidget(area, 1)
        self.build()
        self.column.addStretch(1)

    def build(self) -> None:
        """Make the widgets."""

    def prepare(self) -> None:
        """Before the widgets show the state: set the defaults that depend on it."""

    def update(self) -> None:
        """After the widgets show the state. A disabled button says why, and each reason stands once."""
        said = set()
        for action in self._actions:
            try:
                action.prepare()
                missing = ""
            except InputError as error:
                missing = str(error)
            action.button.enabled = not missing and not self.runner.job
            reason = action.button.parent(), missing
            isNew = reason not in said and not action.button.isHidden()
            Layout.say(action.hint, missing * isNew)
            said |= {reason} if isNew else set()

    @property
    def chosen(self) -> Result | None:
        node = self.state.stored("result")
        return Result(node) if node else None

    @property
    def result(self) -> Result:
        if result := self.chosen:
            return result
        raise InputError("Make a result first, under Scans.")

    @property
    def shared(self) -> dict[str, Any]:
        """The options of every job that registers."""
        return {"preset": self.state["preset"], "seed": self.state["seed"], "threads": self.state["threads"] or None}

    def show(self, result: Result, view: str | None = None) -> None:
        Views.show(result, view, gradually=True)

    def newFolder(self, question: str) -> Path | None:
        """One that does not exist yet, within a folder that the user chooses."""
        if not (parent := qt.QFileDialog.getExistingDirectory(self.page, question)):
            return None
        return Path(parent, unused_name("LungRegistration", {entry.name for entry in Path(parent).iterdir()}))

    @staticmethod
    def openPage(path: Path | str) -> None:
        qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(path)))

    def form(self, name: str, title: str = "", collapsed: bool = True) -> Layout.Form:
        return Layout.Form(self.ui, name, self.column, title, collapsed)

    def action(self, name: str, text: str, tip: str, prepare: Callable[[], Callable[[], None]]) -> Action:
        action = Action(self.ui.button(name, text, tip), self.ui.text(f"{name}Hint"), prepare)
        action.hint.styleSheet = "font-style: italic"
        action.button.connect("clicked()", self.runner.guarded(lambda: prepare()()))
        self._actions.append(action)
        return action

    def place(self, actions: Sequence[Action], form: Layout.Form | None = None) -> None:
        """At the end of a form, or else at the foot of the tab."""
        buttons = Layout.row(*(action.button for action in actions), stretched=len(actions))
        for widget in (*(action.hint for action in actions), buttons):
            (form.addWide if form else self._outer.addWidget)(widget)
