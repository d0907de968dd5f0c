"""Stand-ins for the CTK and qMRML widgets that the panels use. They have only members that the real ones have."""

import vtk
from PySide6 import QtCore, QtWidgets


def stored(kind, name, default):
    """A Qt property that is kept in the widget and shown by its `_refresh`."""

    def write(self, value):
        setattr(self, f"_{name}", value)
        self._refresh()

    return QtCore.Property(kind, lambda self: getattr(self, f"_{name}", default), write)


class qMRMLWidget(QtWidgets.QWidget):
    def setMRMLScene(self, scene):
        """Reaches no child: in Slicer that needs a connection in the .ui file."""


class ctkCollapsibleButton(QtWidgets.QWidget):
    text = stored(str, "text", "")
    collapsedHeight = stored(int, "collapsedHeight", 14)
    collapsed = stored(bool, "collapsed", False)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._header = QtWidgets.QPushButton(self)
        self._header.setStyleSheet("text-align: left; padding-left: 6px")
        self._header.clicked.connect(lambda: self.setProperty("collapsed", not self.collapsed))
        self.setContentsMargins(0, 24, 0, 0)

    def _refresh(self):
        self._header.setText(("▸ " if self.collapsed else "▾ ") + self.text)
        self.setMinimumHeight(24 if self.collapsed else 0)
        self.setMaximumHeight(24 if self.collapsed else 16777215)

    def resizeEvent(self, event):
        self._header.setGeometry(0, 0, self.width(), 24)


class qMRMLSortFilterProxyModel(QtCore.QObject):
    hiddenNodeIDs = stored("QStringList", "hiddenNodeIDs", [])

    def _refresh(self):
        self.parent()._refresh()


class qMRMLNodeComboBox(QtWidgets.QWidget):
    currentNodeIDChanged = QtCore.Signal(str)
    nodeActivated = QtCore.Signal(object)
    foreign_signatures = ("nodeActivated(vtkMRMLNode*)",)
    nodeTypes = stored("QStringList", "nodeTypes", [])
    noneEnabled = stored(bool, "noneEnabled", False)
    noneDisplay = stored(str, "noneDisplay", "None")
    addEnabled = stored(bool, "addEnabled", True)
    removeEnabled = stored(bool, "removeEnabled", True)
    showHidden = stored(bool, "showHidden", False)
    showChildNodeTypes = stored(bool, "showChildNodeTypes", True)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._scene, self._current, self._text, self._attributes = None, "", "", {}
        self._model, self._isImporting = qMRMLSortFilterProxyModel(self), False
        self._box = QtWidgets.QComboBox()
        self._box.setSizeAdjustPolicy(QtWidgets.QComboBox.AdjustToMinimumContentsLengthWithIcon)
        self._box.activated.connect(self._activate)
        layout = QtWidgets.QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._box)
        self.setSizePolicy(QtWidgets.QSizePolicy.Expanding, QtWidgets.QSizePolicy.Fixed)
        self.setEnabled(False)

    def setMRMLScene(self, scene):
        if self._scene:
            for tag in self._tags:
                self._scene.RemoveObserver(tag)
        self._scene = scene
        self._tags = []
        if scene:  # with the priorities of qMRMLSceneModel
            self._tags = [
                scene.AddObserver(scene.NodeAddedEvent, self._changed, 10),
                scene.AddObserver(scene.NodeRemovedEvent, self._changed, 10),
                scene.AddObserver(scene.NodeAboutToBeRemovedEvent, self._leave, -10),
                scene.AddObserver(scene.StartImportEvent, self._empty),
                scene.AddObserver(scene.EndBatchProcessEvent, self._refill),
            ]
        self.setEnabled(scene is not None)
        self._refresh()

    def _empty(self, *_):
        """The real one offers no node until the batch of an import has ended, which is after the import has."""
        self._isImporting = True
        self._box.clear()
        self._select("")

    def _refill(self, *_):
        self._isImporting = False
        self._refresh()

    def sortFilterProxyModel(self):
        return self._model

    def addAttribute(self, nodeType, name, value):
        self._attributes[nodeType] = name, value  # one for each type, as in Slicer
        self._refresh()

    def _accepts(self, node):
        named = node.IsA if self.showChildNodeTypes else node.GetClassName().__eq__
        return (
            any(map(named, self.nodeTypes))
            and node.GetID() not in self._model.hiddenNodeIDs
            and (self.showHidden or not node.GetHideFromEditors())
            and all(
                node.GetAttribute(name) == value for kind, (name, value) in self._attributes.items() if node.IsA(kind)
            )
        )

    def nodes(self):
        return list(filter(self._accepts, self._scene.GetNodes())) if self._scene else []

    def _refresh(self):
        if self._isImporting or (self._scene and self._scene.IsBatchProcessing()):
            return
        self._box.clear()
        if self.noneEnabled:
            self._box.addItem(self.noneDisplay, "")
        for node in self.nodes():
            self._box.addItem(node.GetName(), node.GetID())
        self._select(self._current)

    def _select(self, nodeID):
        """The real one signals when its text changes, not its node."""
        self._box.setCurrentIndex(max(self._box.findData(nodeID), 0))
        before, self._current, self._text = self._text, self._box.currentData() or "", self._box.currentText()
        if self._text != before:
            self.currentNodeIDChanged.emit(self._current)

    def _activate(self, index):
        self._select(self._box.itemData(index))
        self.nodeActivated.emit(self.currentNode())

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _changed(self, scene, event, node):
        if any(map(node.IsA, self.nodeTypes)):
            self._refresh()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _leave(self, scene, event, node):
        """A combo box whose row is removed moves to a neighbour."""
        if node.GetID() == self._current:
            row = self._box.currentIndex()
            self._select(self._box.itemData(row + 1 if row + 1 < self._box.count() else row - 1))

    def setCurrentNodeID(self, nodeID):
        self._refresh()
        self._select(nodeID or "")

    currentNodeID = QtCore.Property(str, lambda self: self._current, setCurrentNodeID)

    def setCurrentNode(self, node):
        self.setCurrentNodeID(node.GetID() if node else "")

    def currentNode(self):
        return self._scene.GetNodeByID(self._current) if self._current else None


class qMRMLCheckableNodeComboBox(qMRMLNodeComboBox):
    checkedNodesChanged = QtCore.Signal()
    _checked = frozenset()

    def checkedNodes(self):
        return [node for node in self.nodes() if node in self._checked]

    def uncheckedNodes(self):
        return [node for node in self.nodes() if node not in self._checked]

    def setCheckState(self, node, state):
        before = self._checked
        self._checked = before | {node} if state == QtCore.Qt.Checked else before - {node}
        self._refresh()
        if self._checked != before:
            self.checkedNodesChanged.emit()

    def _refresh(self):
        self._box.clear()
        self._box.addItem(", ".join(node.GetName() for node in self.checkedNodes()) or "None")
