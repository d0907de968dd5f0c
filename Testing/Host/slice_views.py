"""Slicer's three slice views, on its real slice logics, rendered off screen."""

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

VIEWS = {"Red": "Axial", "Green": "Coronal", "Yellow": "Sagittal"}
OVERLAYS = ("vtkMRMLSegmentationsDisplayableManager2D", "vtkMRMLColorLegendDisplayableManager")


def pixels(image):
    width, height, _ = image.GetDimensions()
    return vtk_to_numpy(image.GetPointData().GetScalars()).reshape(height, width, -1)[::-1, :, :3].copy()


class SliceViews:
    """Also stands in for the layout manager."""

    def __init__(self, scene, application_logic, size=(520, 340)):
        self.size = size
        self._application_logic = application_logic
        self._windows = {}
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

    def open_windows(self):
        """Before anything is shown, since Slicer draws only the legends that it sees arrive."""
        self._windows = {name: self._open(name) for name in VIEWS}

    def picture(self, names=tuple(VIEWS)):
        """The views side by side, with segments and legends."""
        return np.hstack([self._render(name) for name in names])

    def _render(self, name):
        window, mapper, *_ = self._windows[name]
        mapper.SetInputConnection(self.logics[name].GetImageDataConnection())
        window.Render()
        grab = vtk.vtkWindowToImageFilter()
        grab.SetInput(window)
        grab.ReadFrontBufferOff()
        grab.Update()
        return pixels(grab.GetOutput())

    def _open(self, name):
        mapper, actor, renderer = vtk.vtkImageMapper(), vtk.vtkActor2D(), vtk.vtkRenderer()
        mapper.SetColorWindow(255)
        mapper.SetColorLevel(127.5)
        actor.SetMapper(mapper)
        renderer.AddViewProp(actor)
        window, interactor = vtk.vtkRenderWindow(), vtk.vtkGenericRenderWindowInteractor()
        window.SetOffScreenRendering(True)
        window.SetSize(*self.size)
        window.AddRenderer(renderer)
        window.SetInteractor(interactor)
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        factory.SetMRMLApplicationLogic(self._application_logic)
        for manager in OVERLAYS:
            if not factory.IsDisplayableManagerRegistered(manager):
                factory.RegisterDisplayableManager(manager)
        managers = factory.InstantiateDisplayableManagers(renderer)
        managers.SetMRMLDisplayableNode(self.logics[name].GetSliceNode())
        return window, mapper, managers, interactor
