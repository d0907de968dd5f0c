"""Slicer's three slice views, on its real slice logics."""

import slicer
from vtk.util.numpy_support import vtk_to_numpy

VIEWS = {"Red": "Axial", "Green": "Coronal", "Yellow": "Sagittal"}


def pixels(image):
    width, height, _ = image.GetDimensions()
    return vtk_to_numpy(image.GetPointData().GetScalars()).reshape(height, width, -1)[::-1, :, :3].copy()


class SliceViews:
    """Also stands in for the layout manager."""

    def __init__(self, scene, application_logic, size=(520, 340)):
        self._application_logic = application_logic
        self.logics = {}
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene, True)
        for name, orientation in VIEWS.items():
            logic = self.logics[name] = slicer.vtkMRMLSliceLogic()
            logic.SetMRMLApplicationLogic(application_logic)
            logic.SetMRMLScene(scene)
            node = logic.AddSliceNode(name)
            node.SetDefaultOrientation(orientation)
            node.SetOrientation(orientation)
            logic.ResizeSliceNode(*size)
            application_logic.GetSliceLogics().AddItem(logic)
        self._layouts = slicer.vtkMRMLLayoutLogic()
        self._layouts.SetMRMLScene(scene)
        # The application's views keep their size when a scene is closed.
        scene.AddObserver(
            scene.EndCloseEvent, lambda *_: [view.ResizeSliceNode(*size) for view in self.logics.values()]
        )

    def mrmlSliceLogics(self):
        return self._application_logic.GetSliceLogics()

    def resetThreeDViews(self):
        """There is no 3D view."""

    def layers(self, name):
        """The blended volume layers of a view, `[row, column, rgb]`. Needs no OpenGL."""
        source = self.logics[name].GetImageDataConnection().GetProducer()
        source.Update()
        return pixels(source.GetOutputDataObject(0))
