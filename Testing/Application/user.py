"""In Slicer: someone at a small screen, who uses the mouse and the keyboard, and answers dialogs."""

import time
import types
from pathlib import Path

import ctk
import qt
import slicer
from DICOMLib import DICOMUtils

SCREEN = 1366, 740
PANEL_WIDTH = 420


def settle(seconds=0.15):
    """Counted in the application's turns, so that a busy computer gets as far as an idle one."""
    for _ in range(round(seconds / 0.01)):
        slicer.app.processEvents()
        time.sleep(0.01)


def ancestors(widget):
    while widget := widget.parentWidget():
        yield widget


def is_in_view(widget):
    """Whether all of it can be seen without scrolling."""
    return widget.visible and widget.visibleRegion().boundingRect() == widget.rect


def mouse_click(widget, point=None):
    """Through the window, so that whatever covers the widget gets the click."""
    place = widget.mapTo(widget.window(), point or widget.rect.center())
    target = widget.window().childAt(place)
    assert widget in (target, *ancestors(target)), f"{widget.name} is covered by {target}"
    local = qt.QPointF(target.mapFrom(widget.window(), place))
    for kind, held in ((qt.QEvent.MouseButtonPress, qt.Qt.LeftButton), (qt.QEvent.MouseButtonRelease, qt.Qt.NoButton)):
        qt.QApplication.sendEvent(target, qt.QMouseEvent(kind, local, qt.Qt.LeftButton, held, qt.Qt.NoModifier))


def key(widget, code, text=""):
    for kind in (qt.QEvent.KeyPress, qt.QEvent.KeyRelease):
        qt.QApplication.sendEvent(widget, qt.QKeyEvent(kind, code, qt.Qt.NoModifier, text))


class User:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.messages, self.opened, self.path = [], [], ""
        self.window = slicer.util.mainWindow()
        self.window.resize(*SCREEN)
        slicer.app.temporaryPath = str(self.folder / "temporary")
        DICOMUtils.openTemporaryDatabase(str(self.folder / "database"))
        qt.QCoreApplication.setAttribute(qt.Qt.AA_DontUseNativeDialogs)
        qt.QDesktopServices = types.SimpleNamespace(openUrl=lambda url: self.opened.append(Path(url.toLocalFile())))
        self._dialogs = qt.QTimer()
        self._dialogs.connect("timeout()", self._answer)
        self._dialogs.start(100)

    def _answer(self):
        dialog = qt.QApplication.activeModalWidget()
        if dialog and dialog.inherits("QMessageBox"):
            self.messages.append(dialog.text)
            dialog.button(qt.QMessageBox.Ok).click()
        elif dialog and dialog.inherits("QFileDialog"):
            slicer.util.findChild(dialog, "fileNameEdit").text = str(self.path)
            dialog.accept()

    def open(self, module):
        slicer.util.selectModule(module)
        self.panel = slicer.util.getModuleWidget(module)
        self.ui = self.panel.ui
        settle()
        dock = slicer.util.findChild(self.window, "PanelDockWidget")
        self.window.resizeDocks([dock], [PANEL_WIDTH], qt.Qt.Horizontal)
        settle()
        return self.panel

    def reveal(self, widget):
        """Go to its tab, unfold its section, and scroll to it."""
        for parent in reversed(list(ancestors(widget))):
            if parent.inherits("QTabWidget"):
                tab = next(n for n in range(parent.count) if parent.widget(n).isAncestorOf(widget))
                mouse_click(parent.tabBar(), parent.tabBar().tabRect(tab).center())
            elif isinstance(parent, ctk.ctkCollapsibleButton):
                parent.collapsed = False
        settle(0.05)
        for parent in ancestors(widget):
            if parent.inherits("QScrollArea"):
                parent.ensureWidgetVisible(widget)
        settle(0.05)
        assert widget.visible and widget.enabled, f"{widget.name} cannot be used."
        return widget

    def click(self, text, wait=True):
        buttons = slicer.util.findChildren(self.panel.parent, className="Q*Button")
        found = [button for button in buttons if text in (button.text, button.name)]
        mouse_click(self.reveal(min(found, key=lambda button: button.isHidden())))
        if wait:
            self.wait()

    def wait(self, until=lambda: False):
        while self.panel.runner.job and not until():
            settle(0.02)
        settle(0.4)

    def choose(self, name, text):
        """From the list of a combo box or node selector."""
        box = self.reveal(getattr(self.ui, name))
        box = box if box.inherits("QComboBox") else slicer.util.findChildren(box, className="*ComboBox")[-1]
        offered = [box.itemText(n) for n in range(box.count)]
        assert text in offered, f"{name} offers only {offered}"
        mouse_click(box)
        box.view().setCurrentIndex(box.model().index(offered.index(text), 0, box.rootModelIndex()))
        key(box.view(), qt.Qt.Key_Enter)
        settle()

    def load(self, name):
        """A series of `scans.py`, through Slicer's DICOM database."""
        DICOMUtils.importDicom(str(self.folder / name))
        series = slicer.dicomDatabase.fileValue(str(next((self.folder / name).iterdir())), "0020,000e")
        (node,) = (
            node
            for node in map(slicer.mrmlScene.GetNodeByID, DICOMUtils.loadSeriesByUID([series]))
            if node.IsA("vtkMRMLScalarVolumeNode")
        )
        node.SetName(name)
        settle()
        return node

    def load_dose(self, name="dose.dcm"):
        """Without SlicerRT, the file is read as an image and scaled to Gy."""
        import pydicom

        header = pydicom.dcmread(self.folder / name)
        node = slicer.util.addVolumeFromArray(header.pixel_array * float(header.DoseGridScaling), name=Path(name).stem)
        node.SetIJKToRASDirections(-1, 0, 0, 0, -1, 0, 0, 0, 1)
        node.SetOrigin(
            *(float(value) * sign for value, sign in zip(header.ImagePositionPatient, (-1, -1, 1), strict=True))
        )
        node.SetSpacing(*map(float, (*header.PixelSpacing[::-1], header.GridFrameOffsetVector[1])))
        node.SetAttribute("DicomRtImport.DoseVolume", "1")
        node.AddDefaultStorageNode(str(self.folder / name))
        return node

    def apply(self, first, second):
        self.choose("firstSelector", first.GetName())
        self.choose("secondSelector", second.GetName())
        self.click("Apply")
        return self.panel.results.result

    def photograph(self, widget, path):
        settle(0.4)
        slicer.util.forceRenderAllViews()
        widget.grab().save(str(path))
