"""Keeps widgets and the parameter node alike, so that the panel's state is saved with the scene."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import qt

from LungRegLib.Nodes.Scene import Node

Widget = Any
Choices = Sequence[tuple[str, str]]
"""The text and the value of each entry of a combo box."""

FORMAT_VERSION = "1"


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

    def __init__(self, widgets: Iterable[Widget]) -> None:
        self.node: Node | None = None
        """None while changes of the widgets are not the user's, such as while the scene closes."""
        self.defaults: dict[str, Any] = {}
        self.choices: dict[str, Callable[[], Choices]] = {}
        """For each combo box, what it lists. That may depend on the node selectors."""
        self._widgets: dict[str, tuple[Widget, str]] = {}
        self._isShowing = False
        for widget in widgets:
            if ending := next(filter(widget.name.endswith, _KINDS), None):
                self._bind(widget.name.removesuffix(ending), widget, _KINDS[ending])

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
        node, holder = self.node, self._widgets[name][1]
        assert node
        changing = node.StartModify()
        node.SetParameter("formatVersion", FORMAT_VERSION)
        if holder.endswith(("Node", "Nodes")):
            node.RemoveNodeReferenceIDs(name)
            for chosen in filter(None, value if holder == "checkedNodes" else [value]):
                node.AddNodeReferenceID(name, chosen.GetID())
            node.Modified()
        else:
            node.SetParameter(name, json.dumps(value))
        node.EndModify(changing)

    def stored(self, name: str) -> Any:
        text = self.node and self.node.GetParameter("formatVersion") == FORMAT_VERSION and self.node.GetParameter(name)
        return json.loads(text) if text else self.defaults[name]

    def forget(self, names: Iterable[str]) -> None:
        assert self.node
        changing = self.node.StartModify()
        for name in names:
            self.node.UnsetParameter(name)
        self.node.EndModify(changing)

    def show(self) -> None:
        """Make the widgets show the parameter node. Node selectors come first, since choices depend on them."""
        self._isShowing = True
        try:
            for name in sorted(self._widgets, key=lambda name: "Node" not in self._widgets[name][1]):
                self._show(name, *self._widgets[name])
        finally:
            self._isShowing = False

    def _show(self, name: str, widget: Widget, holder: str) -> None:
        assert self.node
        nodes = [self.node.GetNthNodeReference(name, n) for n in range(self.node.GetNumberOfNodeReferences(name))]
        if holder == "currentNode":
            widget.setCurrentNodeID(nodes[0].GetID() if nodes and nodes[0] else "")
        elif holder == "checkedNodes":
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
