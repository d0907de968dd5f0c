"""The first step: the task, its scans, its outputs and the method's parameters."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, override

import qt
import slicer

from lungreg.errors import InputError
from lungreg.jobs.ventilation import JOINT_LABELS, finds_labels_jointly, usual_map_settings
from lungreg.settings import PRESETS, load_settings, settings_class
from lungreg.settings.maps import DEFAULT_MAP, MAPS, MapSettings
from lungreg.settings.registration import RegistrationSettings
from LungRegLib.Nodes.Dicom import patientOf
from LungRegLib.Nodes.Points import OF_SCAN
from LungRegLib.Nodes.Scene import Node
from LungRegLib.Nodes.Segmentations import segmentNames
from LungRegLib.Nodes.Volumes import Part, frameLabels
from LungRegLib.Panel import Layout
from LungRegLib.Panel.Bindings import Choices
from LungRegLib.Panel.OptionRows import REGIONS, TRANSFORMS
from LungRegLib.Panel.SettingsForm import SettingsForm
from LungRegLib.Panel.Step import Step
from LungRegLib.Process.Job import Job
from LungRegLib.Result import Result

_TASKS = [("Ventilation map", "ventilation"), ("Registration only", "register"), ("All phases of a 4DCT", "phases")]
_PRESETS = {"default": "Default", "fast": "Fast", "paper": "As published"}
_EXTRA_MAPS = {  # its label, its tip, and whether it is ticked at first
    "jacobian": ("Jacobian", "The local change of volume. 1 is none, and 0 or less is a fold.", True),
    "uncertainty": ("Uncertainty", "Where the motion is least certain.", True),
    "inverse_consistency": ("Inverse consistency", "How far from its start a point ends, there and back.", False),
    "adi": ("ADI", "The anisotropic deformation index: how unevenly the lung stretches.", False),
    "sri": ("SRI", "The slab-rod index: whether it stretches along two directions or one.", False),
    "supervoxels": ("Supervoxels", "The supervoxels of the finest level, as a label map.", False),
    JOINT_LABELS: (
        "Hyper-labels",
        'The change of volume, estimated with the motion. This needs the cost "sad" of the published preset.',
        False,
    ),
}
_SCANS = Layout.SCALAR_VOLUME, Layout.SEQUENCE
_PAIR = "first", "second"
_OWN_REGIONS = "firstMask", "secondMask", "firstLobes", "secondLobes"
_OWN = *_OWN_REGIONS, "transform", "start"
_OWN_TITLE = "Your own masks, lobes or transform"


def _isSequence(node: Any) -> bool:
    return isinstance(node, slicer.vtkMRMLSequenceNode)


def _scansOf(result: Result) -> list[object]:
    """The place, the checksum and the patient of each."""
    scans = {role: getattr(result, role) for role in ("fixed", "moving")}
    return [(result.recall(role), node and patientOf(node)) for role, node in scans.items()]


class ScansStep(Step):
    title = "Scans"

    @override
    def build(self) -> None:
        known = set(vars(self.ui))
        self._addScans(self.form("scans"))
        self._addOwnInputs(self.form("own", _OWN_TITLE))
        outputs = self.form("outputs", "Extra maps")
        for name in settings_class(self.logic.method).maps:
            outputs.addWide(self.ui.checkBox(name, *_EXTRA_MAPS[name]))
        self._addParameters()
        self.state.bind(widget for name, widget in vars(self.ui).items() if name not in known)
        self.state.withoutMaps |= {*_PAIR, *_OWN_REGIONS, "phases", "contour"}
        self.state.choices |= {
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
        demoTip = "Generate a breathing thorax with a poorly ventilated region, and choose its scans."
        demo = self.action("demo", "Load the demo pair", demoTip, lambda: self._loadDemo)
        self.place([demo, self.action("apply", "Apply", "Slicer stays usable while this runs.", self._apply)])
        self.ui.applyButton.styleSheet = "font-weight: bold"

    def _addScans(self, form: Layout.Form) -> None:
        ui = self.ui
        form.addRow("task", "Task", ui.comboBox("task", "A ventilation map includes the registration."))
        tips = (
            "A CT volume, or a sequence. For a ventilation map the scans may come in either order.",
            "The other CT of the same chest. It need not be aligned.",
        )
        for name, tip in zip(_PAIR, tips, strict=True):
            frame = ui.comboBox(f"{name}Frame", 'The frame of the sequence. "By lung volume" finds exhale and inhale.')
            form.addRow(name, "", ui.selector(name, tip, _SCANS), frame, stretched=2)
        tip = "A 4DCT that was loaded as a sequence."
        form.addRow("cycle", "Sequence", ui.selector("cycle", tip, (Layout.SEQUENCE,), "The volumes below"))
        tip = "Tick every phase. They are ordered by the percentages in their names, or else as listed."
        form.addRow("phases", "Volumes", ui.selector("phases", tip, (Layout.SCALAR_VOLUME,), many=True))
        tip = "The phase that the others are registered to. A contour must be drawn on this one."
        form.addRow("reference", "Reference", ui.comboBox("reference", tip))
        tip = "A tumour on the reference phase, to propagate through the breath. It gives a path and an ITV."
        segment = ui.comboBox("contourSegment", "The segment to propagate.")
        form.addRow("contour", "Contour", ui.selector("contour", tip, REGIONS), segment, stretched=2)
        form.addRow("map", "Map", ui.comboBox("map"))
        tip = '"Default" is the most accurate. "Fast" is a little less so. "As published" is the paper\'s method alone.'
        load = ui.button("preset", "Load…", "Load your own preset from a TOML file.")
        form.addRow("preset", "Preset", ui.comboBox("preset", tip), load)

    def _addOwnInputs(self, form: Layout.Form) -> None:
        tip = "A label map, or a segmentation's visible segments, in place of the automatic lung mask."
        for name in ("firstMask", "secondMask"):
            form.addRow(name, "", self.ui.selector(name, tip, REGIONS, "Automatic"))
        tip = "A label map or segmentation of lobes. With those of both scans, the registration aligns them."
        for name in ("firstLobes", "secondLobes"):
            form.addRow(name, "", self.ui.selector(name, tip, REGIONS))
        tip = "A transform that is right to a few millimetres, to refine without a search."
        form.addRow("start", "Start", self.ui.selector("start", tip, TRANSFORMS))
        tip = "Another tool's transform, which then takes the place of our registration."
        form.addRow("transform", "Transform", self.ui.selector("transform", tip, TRANSFORMS, "Register the scans"))

    def _addParameters(self) -> None:
        ui, form = self.ui, self.form("parameters", "Registration parameters")
        self.methodForm = SettingsForm(settings_class(self.logic.method), form)
        form.addWide(ui.button("reset", "Back to the preset's values", "Undo the changes above."))
        form.addRow("seed", "Seed", ui.spinBox("seed", "The same seed gives the same result.", 0, 999999))
        form.addRow("threads", "Threads", ui.spinBox("threads", "How many cores a job may use.", 0, 512))
        ui.threadsSpinBox.specialValueText = "All cores"
        self.mapForm = SettingsForm(MapSettings, self.form("mapParameters", "Map parameters"))

    @override
    def prepare(self) -> None:
        try:
            settings = load_settings(self.logic.method, self.state.stored("preset") or PRESETS[0])
        except InputError:  # `request` says what is wrong with the file
            settings = load_settings(self.logic.method)
        self.methodForm.baseOn(settings, self.state)
        usual = usual_map_settings(self.state.stored("map"), self._settings(), bool(self.state.stored("transform")))
        self.mapForm.baseOn(usual, self.state)

    def _settings(self) -> RegistrationSettings:
        """Those that Apply would use; while they hold a mistake, the default ones."""
        try:
            changes = self.methodForm.changes(self.state)
            return load_settings(self.logic.method, self.state.stored("preset") or PRESETS[0], **changes)
        except InputError:
            return load_settings(self.logic.method)

    @override
    def update(self) -> None:
        ui, state = self.ui, self.state
        task = state["task"]
        isPair, isWhole = task != "phases", self._isWholeCycle()
        rows = {
            "first": isPair,
            "second": isPair and not isWhole,
            "cycle": not isPair,
            "phases": not isPair and not state["cycle"],
            "contour": not isPair,
            "reference": not isPair,
            "map": task == "ventilation",
            "start": task == "register",
        }
        for name, visible in rows.items():
            Layout.showRow(ui, name, visible)
        for name, text in zip(_PAIR, self._scanNames(), strict=True):
            getattr(ui, f"{name}Label").text = "4DCT:" if isWhole else f"{text.capitalize()} scan:"
            getattr(ui, f"{name}MaskLabel").text = f"{text.capitalize()} lungs:"
            getattr(ui, f"{name}LobesLabel").text = f"{text.capitalize()} lobes:"
            getattr(ui, f"{name}FrameComboBox").visible = _isSequence(state[name])
        ui.contourSegmentComboBox.visible = isinstance(state["contour"], slicer.vtkMRMLSegmentationNode)
        ui.ownSection.visible = isPair and not isWhole
        ui.ownSection.text = _OWN_TITLE + " (in use)" * any(state[name] for name in _OWN)
        ui.outputsSection.visible = isPair
        ui.mapParametersSection.visible = task == "ventilation"
        ui.mapComboBox.toolTip = MAPS[state["map"] or DEFAULT_MAP].help
        for name in set(settings_class(self.logic.method).maps) - set(RegistrationSettings.maps):
            isAble = name != JOINT_LABELS or finds_labels_jointly("hyper-label", self._settings(), False)
            getattr(ui, f"{name}CheckBox").enabled = isAble and not state["transform"]  # these come from our search
        super().update()

    def request(self) -> Callable[[], Job]:
        """What Apply would start, or an `InputError` that says what is missing."""
        state, task = self.state, self.state["task"]
        scans = self._cycle() if task == "phases" else self._pair()
        changes = self.methodForm.changes(state)
        load_settings(self.logic.method, state["preset"], **changes)
        options = changes | self.shared
        if task == "phases":
            reference, contour = state["reference"], state["contour"]
            options["reference"] = int(reference) if reference.isdigit() else reference
            options["contour"] = (contour, state["contourSegment"]) if state["contourSegment"] else contour
        else:
            boxes = {name: getattr(self.ui, f"{name}CheckBox") for name in settings_class(self.logic.method).maps}
            options["maps"] = [name for name, box in boxes.items() if box.checked and box.enabled]
        if task != "phases" and not self._isWholeCycle():
            options |= self._ownInputs()
        if task == "ventilation":
            ofMap = self.mapForm.changes(state)
            MapSettings(**ofMap)
            options |= ofMap | {"map": state["map"] or None}
        return functools.partial(getattr(self.logic, task).start, *scans, show=False, **options)

    def _ownInputs(self) -> dict[str, Any]:
        state = self.state
        masks, lobes = ((state[f"first{kind}"], state[f"second{kind}"]) for kind in ("Mask", "Lobes"))
        if state["task"] == "ventilation":
            return {"masks": masks, "lobes": lobes, "transform": state["transform"]}
        names = "fixedMask", "movingMask", "fixedLobes", "movingLobes", "transform", "start"
        return dict(zip(names, (*masks, *lobes, state["transform"], state["start"]), strict=True))

    def _apply(self) -> Callable[[], None]:
        start = self.request()
        return lambda: self.runner.run(start(), self._take)

    def _take(self, result: Result) -> Result:
        """What was chosen for the earlier result stays chosen only if the scans are the same."""
        earlier = self.chosen
        if earlier and _scansOf(earlier) == _scansOf(result):
            self.state.copyChoices(earlier.node, result.node)
        self.state["result"] = result.node
        landmarks = [scan and scan.GetNodeReference(OF_SCAN) for scan in (result.fixed, result.moving)]
        if all(landmarks):
            self.state["fixedPoints"], self.state["movingPoints"] = landmarks
        self.ui.stepTabs.currentIndex = 1
        return result

    def _loadDemo(self) -> None:
        def choose(nodes: dict[str, Node]) -> str:
            self.state["first"], self.state["second"] = nodes["exhale"], nodes["inhale"]
            for name in _OWN:
                self.state[name] = None
            if self.state["task"] == "phases":
                self.state["task"] = "ventilation"
            return "Loaded a generated pair. Press Apply."

        self.runner.run(self.logic.loadDemo.start(), choose)

    def _scanNames(self) -> tuple[str, str]:
        return ("fixed", "moving") if self.state["task"] == "register" else ("exhale", "inhale")

    def _isWholeCycle(self) -> bool:
        return self.state["task"] == "ventilation" and _isSequence(self.state["first"]) and not self.state["firstFrame"]

    def _pair(self) -> list[Part]:
        if self._isWholeCycle():
            return [self.state["first"]]
        scans: list[Part] = []
        for name, text in zip(_PAIR, self._scanNames(), strict=True):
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
