"""Keeps widgets and the scene alike, so that the panel's state is saved with it.

What is chosen for one result, such as its planning CT, is kept in that result's node, and so never reaches another
patient. The rest is in the module's parameter node.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import qt
import slicer

from LungRegLib import Colours
from LungRegLib.Nodes.Dicom import isDose
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Panel.Layout import Widget
from LungRegLib.Result import Result
from LungRegLib.Views import Screen

Choices = Sequence[tuple[str, str]]
"""The text and the value of each entry of a combo box."""

FORMAT_VERSION = "1"
_CHOSEN = "chosen_"
"""Before the name of a parameter in a result's node."""


@dataclass(frozen=True)
class Kind:
    signals: tuple[str, ...]
    holder: str
    """The widget's property, or its getter of nodes."""


_KINDS = {  # by the end of the widget's name; the rest of the name is the parameter's
    "MultiSelector": Kind(("checkedNodesChanged()",), "checkedNodes"),
    # The first signal follows the text, so it misses a change between two nodes of one name.
    "Selector": Kind(("currentNodeIDChanged(QString)", "nodeActivated(vtkMRMLNode*)"), "currentNode"),
    "CheckBox": Kind(("toggled(bool)",), "checked"),
    "ComboBox": Kind(("currentIndexChanged(int)",), "currentData"),
    "SpinBox": Kind(("valueChanged(int)",), "value"),
    "Edit": Kind(("textChanged(QString)",), "text"),
}


class Bindings:
    """`bindings[name]` is a widget's value. Setting it, or using the widget, writes the parameter node."""

    def __init__(self) -> None:
        self.node: Node | None = None
        """None while changes of the widgets are not the user's, such as while the scene closes."""
        self.defaults: dict[str, Any] = {}
        self.choices: dict[str, Callable[[], Choices]] = {}
        """For each combo box, what it lists. That may depend on the node selectors."""
        self._widgets: dict[str, tuple[Widget, str]] = {}
        self.withoutMaps: set[str] = set()
        """The selectors that do not offer our own maps and warped scans."""
        self._ofResult: set[str] = set()
        self._isShowing = False

    def bind(self, widgets: Iterable[Widget], *, ofResult: bool = False) -> None:
        for widget in widgets:
            if ending := next(filter(widget.name.endswith, _KINDS), None):
                name = widget.name.removesuffix(ending)
                self._bind(name, widget, _KINDS[ending])
                self._ofResult |= {name} if ofResult else set()

    def _bind(self, name: str, widget: Widget, kind: Kind) -> None:
        self._widgets[name] = widget, kind.holder
        self.defaults[name] = self[name]

        def changed() -> None:
            if self.node and not self._isShowing:
                self[name] = self[name]

        for signal in kind.signals:
            widget.connect(signal, changed)

    def __getitem__(self, name: str) -> Any:
        widget, holder = self._widgets[name]
        if holder == "currentData":
            return widget.itemData(widget.currentIndex) or ""
        value = getattr(widget, holder)
        return value() if holder.endswith(("Node", "Nodes")) else value

    def __setitem__(self, name: str, value: Any) -> None:
        assert self.node
        with slicer.util.NodeModify(self.node):
            self.node.SetParameter("formatVersion", FORMAT_VERSION)
            node, key = self._place(name)
            if self._holdsNodes(name):
                _refer(node, key, value if self._widgets[name][1] == "checkedNodes" else [value])
            else:
                node.SetParameter(key, json.dumps(value))
            self.node.Modified()

    def _holdsNodes(self, name: str) -> bool:
        return self._widgets[name][1].endswith(("Node", "Nodes"))

    def _place(self, name: str) -> tuple[Node, str]:
        result = name in self._ofResult and self.stored("result")
        return (result, _CHOSEN + name) if result else (self.node, name)

    def stored(self, name: str) -> Any:
        """What the scene holds, which the widget may not show yet. Of a selector, the first node."""
        node, key = self._place(name)
        if self._holdsNodes(name):
            return node and node.GetNodeReference(key)
        isKnown = node is not self.node or (node and node.GetParameter("formatVersion") == FORMAT_VERSION)
        text = node and isKnown and node.GetParameter(key)
        return json.loads(text) if text else self.defaults[name]

    def forget(self, names: Iterable[str]) -> None:
        assert self.node
        with slicer.util.NodeModify(self.node):
            for node, key in map(self._place, names):
                node.UnsetParameter(key)
            self.node.Modified()

    def copyChoices(self, source: Node, result: Node, prefix: str = _CHOSEN) -> None:
        for name in self._ofResult:
            if nodes := _referred(source, prefix + name):
                _refer(result, _CHOSEN + name, nodes)
            elif text := source.GetParameter(prefix + name):
                result.SetParameter(_CHOSEN + name, text)

    def adoptChoices(self) -> None:
        """Move to the chosen result what the parameter node holds for it, as in scenes of release 0.1."""
        node, result = self.node, self.stored("result")
        assert node
        if held := [name for name in self._ofResult if result and (node.GetParameter(name) or _referred(node, name))]:
            with slicer.util.NodeModify(node):
                if node.GetParameter("threshold") == "0":  # which stood for the default
                    node.UnsetParameter("threshold")
                self.copyChoices(node, result, "")
                for name in held:
                    node.UnsetParameter(name)
                    node.RemoveNodeReferenceIDs(name)

    def show(self) -> None:
        """Make the widgets show the scene. Node selectors come first, since choices depend on them."""
        self._isShowing = True
        try:
            self._hideOurOwn()
            for name in sorted(self._widgets, key=lambda name: not self._holdsNodes(name)):
                self._show(name, *self._widgets[name])
        finally:
            self._isShowing = False

    def _hideOurOwn(self) -> None:
        volumes = slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")
        made = filter(
            None, (node for result in Result.inScene() for node in (result.movingOnFixed, result.supervoxels))
        )
        temporary = tuple(node.GetID() for node in volumes if Screen.isTemporary(node))
        maps = tuple(node.GetID() for node in (*made, *filter(Colours.isOurMap, volumes)) if not isDose(node))
        for name in filter(self._holdsNodes, self._widgets):
            model, hidden = self._widgets[name][0].sortFilterProxyModel(), temporary + maps * (name in self.withoutMaps)
            if tuple(model.hiddenNodeIDs) != hidden:
                model.hiddenNodeIDs = list(hidden)

    def _show(self, name: str, widget: Widget, holder: str) -> None:
        if holder == "currentNode":
            widget.setCurrentNodeID(node.GetID() if (node := self.stored(name)) else "")
        elif holder == "checkedNodes":
            nodes = _referred(*self._place(name))
            for node in (*widget.checkedNodes(), *widget.uncheckedNodes()):
                widget.setCheckState(node, qt.Qt.Checked if node in nodes else qt.Qt.Unchecked)
        elif holder == "currentData":
            choices = list(self.choices[name]())
            if choices != [(widget.itemText(n), widget.itemData(n) or "") for n in range(widget.count)]:
                widget.clear()
                for text, value in choices:
                    widget.addItem(text, value)
            values = [value for _, value in choices]
            widget.currentIndex = values.index(self.stored(name)) if self.stored(name) in values else 0
        elif getattr(widget, holder) != self.stored(name):  # setting the same text would move the cursor
            setattr(widget, holder, self.stored(name))


def _referred(node: Node, role: str) -> list[Node]:
    return list(filter(None, (node.GetNthNodeReference(role, n) for n in range(node.GetNumberOfNodeReferences(role)))))


def _refer(node: Node, role: str, chosen: Iterable[Node | None]) -> None:
    with slicer.util.NodeModify(node):
        node.RemoveNodeReferenceIDs(role)
        for part in filter(None, chosen):
            node.AddNodeReferenceID(role, part.GetID())
