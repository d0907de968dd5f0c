"""The upper half of the panel: the task, its scans, its outputs and the method's parameters."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import qt
import slicer

from lungreg.errors import InputError
from lungreg.settings import PRESETS, load_settings, settings_class
from lungreg.settings.maps import AS_PUBLISHED, DEFAULT_MAP, MAPS, MapSettings
from LungRegLib.Logic import Logic
from LungRegLib.Nodes.Segmentations import segmentNames
from LungRegLib.Nodes.Volumes import Part, frameLabels
from LungRegLib.Panel.Bindings import Bindings, Choices
from LungRegLib.Panel.SettingsForm import SettingsForm
from LungRegLib.Process.Job import Job

_TASKS = [("Ventilation map", "ventilation"), ("Registration only", "register"), ("All phases of a 4DCT", "phases")]
_PRESETS = {"default": "Default", "fast": "Fast", "paper": "As published"}


def _isSequence(node: Any) -> bool:
    return isinstance(node, slicer.vtkMRMLSequenceNode)


class InputSection:
    def __init__(self, ui: Any, logic: Logic) -> None:
        self.ui, self.logic = ui, logic
        self.methodForm = SettingsForm(settings_class(logic.method), ui.methodForm)
        self.mapForm = SettingsForm(MapSettings, ui.mapForm)
        for selector in (ui.firstSelector, ui.secondSelector, ui.cycleSelector):
            selector.addAttribute("vtkMRMLSequenceNode", "DataNodeClassName", "vtkMRMLScalarVolumeNode")

    def connect(self, state: Bindings) -> None:
        self.state = state
        state.choices |= {
            "task": lambda: _TASKS,
            "preset": self._presets,
            "map": lambda: [(kind.label, "" if name == DEFAULT_MAP else name) for name, kind in MAPS.items()],
            "firstFrame": functools.partial(self._frames, "first"),
            "secondFrame": functools.partial(self._frames, "second"),
            "contourSegment": self._contourSegments,
            "reference": self._references,
        }
        self.ui.presetComboBox.connect("activated(int)", self._resetSettings)
        self.ui.resetButton.connect("clicked()", self._resetSettings)
        self.ui.presetButton.connect("clicked()", self._choosePreset)

    def prepare(self) -> None:
        """Before the widgets are updated: the parameters' rows follow the preset."""
        try:
            settings = load_settings(self.logic.method, self.state.stored("preset") or PRESETS[0])
        except InputError:  # `request` says what is wrong with the file
            settings = load_settings(self.logic.method)
        self.methodForm.baseOn(settings, self.state)
        isPublished = (self.logic.method, settings.preset, self.state.stored("map")) == ("tree", "paper", "hyper-label")
        self.mapForm.baseOn(AS_PUBLISHED if isPublished else MapSettings(), self.state)

    def update(self) -> None:
        ui, state = self.ui, self.state
        task = state["task"]
        isPair, isWhole = task != "phases", self._isWholeCycle()
        rows = {
            "first": isPair,
            "second": isPair and not isWhole,
            "firstMask": isPair and not isWhole,
            "secondMask": isPair and not isWhole,
            "transform": task == "ventilation" and not isWhole,
            "cycle": not isPair,
            "phases": not isPair and not state["cycle"],
            "contour": not isPair,
            "reference": not isPair,
            "map": task == "ventilation",
        }
        for name, visible in rows.items():
            getattr(ui, f"{name}Label").visible = getattr(ui, f"{name}Row").visible = visible
        for name, text in zip(("first", "second"), self._scanNames(), strict=True):
            getattr(ui, f"{name}Label").text = "4DCT:" if isWhole else f"{text.capitalize()} scan:"
            getattr(ui, f"{name}MaskLabel").text = f"{text.capitalize()} lungs:"
            getattr(ui, f"{name}FrameComboBox").visible = _isSequence(state[name])
        ui.contourSegmentComboBox.visible = isinstance(state["contour"], slicer.vtkMRMLSegmentationNode)
        ui.outputsSection.visible = isPair
        ui.mapForm.visible = task == "ventilation"
        ui.mapComboBox.toolTip = MAPS[state["map"] or DEFAULT_MAP].help

    def request(self) -> Callable[[], Job]:
        """What Apply would start, or an `InputError` that says what is missing."""
        state, task = self.state, self.state["task"]
        scans = self._cycle() if task == "phases" else self._pair()
        values = self.methodForm.values(state)
        load_settings(self.logic.method, state["preset"], **values)
        options = values | {"preset": state["preset"], "seed": state["seed"], "threads": state["threads"] or None}
        if task == "phases":
            reference, contour = state["reference"], state["contour"]
            options["reference"] = int(reference) if reference.isdigit() else reference
            options["contour"] = (contour, state["contourSegment"]) if state["contourSegment"] else contour
        else:
            offered = settings_class(self.logic.method).maps
            options["maps"] = [name for name in offered if state[name] and getattr(self.ui, f"{name}CheckBox").enabled]
        if task == "register":
            options |= {"fixedMask": state["firstMask"], "movingMask": state["secondMask"]}
        if task == "ventilation":
            ofMap = self.mapForm.values(state)
            MapSettings(**ofMap)
            options |= ofMap | {"map": state["map"] or None}
            if not self._isWholeCycle():
                options |= {"masks": (state["firstMask"], state["secondMask"]), "transform": state["transform"]}
        return functools.partial(getattr(self.logic, task).start, *scans, show=False, **options)

    def _scanNames(self) -> tuple[str, str]:
        return ("fixed", "moving") if self.state["task"] == "register" else ("exhale", "inhale")

    def _isWholeCycle(self) -> bool:
        return self.state["task"] == "ventilation" and _isSequence(self.state["first"]) and not self.state["firstFrame"]

    def _pair(self) -> list[Part]:
        if self._isWholeCycle():
            return [self.state["first"]]
        scans: list[Part] = []
        for name, text in zip(("first", "second"), self._scanNames(), strict=True):
            node, frame = self.state[name], self.state[f"{name}Frame"]
            if node is None:
                raise InputError(f"Choose the {text} scan" + ("." if scans else ", or load the demo pair."))
            scans.append((node, int(frame)) if frame else node)
        if scans[0] == scans[1]:
            raise InputError("Choose two different scans, or two different frames.")
        return scans

    def _cycle(self) -> list[Any]:
        if not self.state["cycle"] and len(self.state["phases"]) < 2:
            raise InputError("Choose a sequence, or tick two or more volumes.")
        return [self.state["cycle"] or list(self.state["phases"])]

    def _frames(self, name: str) -> Choices:
        if not _isSequence(self.state[name]):
            return []
        frames = [(label, str(frame)) for frame, label in enumerate(frameLabels(self.state[name]))]
        return [("By lung volume", "")] * (
            name == "first" and self.state.stored("task") in ("", "ventilation")
        ) + frames

    def _references(self) -> Choices:
        cycle = self.state["cycle"]
        labels = frameLabels(cycle) if cycle else [node.GetName() for node in self.state["phases"]]
        extremes = [("Exhale (smallest lungs)", "exhale"), ("Inhale (largest lungs)", "inhale")]
        return extremes + [(label, str(number)) for number, label in enumerate(labels)]

    def _contourSegments(self) -> Choices:
        node = self.state["contour"]
        names = segmentNames(node) if isinstance(node, slicer.vtkMRMLSegmentationNode) else {}
        return [(name, segmentID) for segmentID, name in names.items()]

    def _presets(self) -> Choices:
        own = self.state.stored("preset")
        return [(_PRESETS[name], name) for name in PRESETS] + [(Path(own).name, own)] * (own not in ("", *PRESETS))

    def _choosePreset(self) -> None:
        if path := qt.QFileDialog.getOpenFileName(self.ui.presetButton, "Load a preset", "", "Presets (*.toml)"):
            self.state["preset"] = path
            self._resetSettings()

    def _resetSettings(self) -> None:
        self.state.forget(self.methodForm.names)
