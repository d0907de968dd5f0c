"""Both panels, through the strict stand-in for PythonQt."""

import dataclasses

import pytest
import qt
import slicer
from PySide6 import QtWidgets

from lungreg import InputError
from lungreg.geometry.segment import Segment
from lungreg.jobs.option import Option
from lungreg.jobs.report import ReportJob
from lungreg.jobs.ventilation import VentilationJob
from lungreg.settings import load_settings, settings_class
from LungRegLib.Nodes.Segmentations import addSegmentation
from LungRegLib.Nodes.Volumes import addLabelMap, addVolume
from Testing.Host import python_qt
from Testing.Host.application import CHECKOUT, MODULES
from Testing.Slicer import scene_facts as facts


@pytest.fixture(params=MODULES)
def panel(host, request):
    return host.open_panel(request.param)


@pytest.fixture
def ready(panel, pair):
    panel.ui.firstSelector.setCurrentNode(pair.inhale)
    panel.ui.secondSelector.setCurrentNode(pair.exhale)
    choose(panel.ui.presetComboBox, "Fast")
    return panel


def choose(box, text):
    assert box.findText(text) >= 0
    box.currentIndex = box.findText(text)
    python_qt.unwrap(box).activated.emit(box.currentIndex)


def setting(panel, name):
    forms = panel.inputs.methodForm.widgets + panel.inputs.mapForm.widgets
    return next(widget for widget in forms if widget.name.removesuffix("Edit") == f"setting_{name}")


def run_until_under_way(host, panel):
    panel.ui.applyButton.click()
    job = panel.runner.job
    host.wait(panel, until=lambda: panel.ui.progressBar.format != "Starting")
    assert panel.runner.job and panel.ui.cancelButton.visible and not panel.ui.applyButton.enabled
    return job


def test_the_stand_in_refuses_what_pythonqt_refuses():
    box = qt.QComboBox()
    with pytest.raises(TypeError):
        box.currentIndex()
    with pytest.raises(AttributeError):
        box.myOwnAttribute = 1
    with pytest.raises(TypeError):
        box.addItem("a", userData=1)
    with pytest.raises(ValueError, match="no signal"):
        box.connect("currentIndexChanged(bool)", print)


@pytest.mark.parametrize("name", MODULES)
def test_a_module_describes_itself(name):
    module = getattr(slicer.modules, name.lower())
    assert module.title.startswith("Lung Registration") and module.categories == ["Registration"]
    assert "research use" in module.helpText and "Schnabel" in module.acknowledgementText
    assert not qt.QImage(str(CHECKOUT / name / "Resources" / "Icons" / f"{name}.png")).isNull()


def test_a_disabled_apply_says_why(panel, thorax):
    ui = panel.ui

    def reason():
        assert ui.applyButton.enabled != ui.applyHint.visible
        return ui.applyHint.text

    assert reason() == "Choose the exhale scan, or load the demo pair."
    first, second = addVolume(thorax.exhale, "A"), addVolume(thorax.inhale, "B")
    ui.firstSelector.setCurrentNode(first)
    choose(ui.taskComboBox, "Registration only")
    assert reason() == "Choose the moving scan."
    ui.secondSelector.setCurrentNode(first)
    assert "two different scans" in reason()
    ui.secondSelector.setCurrentNode(second)
    assert reason() == ""
    for text, expected in (("2,5", "with a point for decimals"), ("0", "from 1 to 50"), ("", "one number"), ("4", "")):
        setting(panel, "finish_steps").text = text
        assert expected in reason() and bool(expected) == bool(reason())
    choose(ui.taskComboBox, "All phases of a 4DCT")
    assert "tick two or more" in reason()
    for node in (first, second):
        ui.phasesMultiSelector.setCheckState(node, qt.Qt.Checked)
    assert reason() == ""


def test_parameters_are_folded_away_explained_and_follow_the_preset(host, ready, tmp_path):
    panel, method = ready, ready.logic.method
    assert panel.ui.parametersSection.collapsed
    rows = [part for part in dataclasses.fields(settings_class(method)) if part.metadata]
    labels = [label.text() for label in python_qt.unwrap(panel.ui.parametersSection).findChildren(QtWidgets.QLabel)]
    for part, widget, label in zip(rows, panel.inputs.methodForm.widgets, labels[:-2], strict=True):
        assert part.name in widget.toolTip and part.metadata.get("unit", "") in label

    def settings():
        options = panel.inputs.request().keywords
        return load_settings(
            method, options["preset"], **{part.name: options[part.name] for part in rows if part.name in options}
        )

    for text, preset in (("As published", "paper"), ("Fast", "fast"), ("Default", "default")):
        setting(panel, "finish_steps").text = "17"
        choose(panel.ui.presetComboBox, text)
        assert settings() == load_settings(method, preset)
    setting(panel, "body_finish_mm").text = "6, 3.5"
    assert settings().body_finish_mm == (6, 3.5)
    panel.ui.resetButton.click()
    assert settings() == load_settings(method)
    (tmp_path / "mine.toml").write_text("finish_steps = 9")
    host.user.chosen_path = str(tmp_path / "mine.toml")
    panel.ui.presetButton.click()
    assert (panel.ui.presetComboBox.currentText, setting(panel, "finish_steps").text) == ("mine.toml", "9")


def test_apply_shows_progress_then_the_map_and_all_survives_save_and_load(host, ready, thorax, tmp_path):
    panel, ui = ready, ready.ui
    ui.firstMaskSelector.setCurrentNode(addLabelMap(thorax.inhale_lungs, "My inhale lungs"))
    ui.secondMaskSelector.setCurrentNode(addLabelMap(thorax.exhale_lungs, "My lungs"))
    setting(panel, "smoothing_mm").text = "8"
    ui.seedSpinBox.value = 5
    own = {"tree": "inverseConsistency", "supervoxel": "supervoxels"}[panel.logic.method]
    for name in {"inverse_consistency", "supervoxels", "hyper_label"} & {*settings_class(panel.logic.method).maps}:
        getattr(ui, f"{name}CheckBox").checked = True  # hyper-labels are not on offer with this preset
    seen = set()
    ui.applyButton.click()
    host.wait(panel, until=lambda: seen.add((ui.progressBar.value, ui.progressBar.format)))
    assert len({text for _, text in seen}) > 3 and max(seen)[0] > 50
    assert ui.statusLabel.text.startswith("Done in") and not ui.progressRow.visible and not host.user.messages
    assert "checks passed" in ui.verdictLabel.text and "Exhale: Exhale, " in ui.notesLabel.text
    shown = host.views.logics["Red"].GetSliceCompositeNode()
    assert host.scene.GetNodeByID(shown.GetBackgroundVolumeID()).GetName() == "Exhale"
    assert host.scene.GetNodeByID(shown.GetForegroundVolumeID()).GetName().startswith("Ventilation")
    before = facts.placed_under(panel.results.result.movingToFixed, thorax.inhale_landmarks)

    assert host.scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    host.scene.Clear()
    assert (ui.firstSelector.currentNode(), ui.presetComboBox.currentText, ui.seedSpinBox.value) == (None, "Default", 0)
    assert not ui.applyButton.enabled and not ui.reportButton.enabled
    assert host.scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    chosen = [
        selector.currentNode().GetName() for selector in (ui.firstSelector, ui.secondSelector, ui.secondMaskSelector)
    ]
    assert chosen == ["Inhale", "Exhale", "My lungs"]
    assert (ui.presetComboBox.currentText, setting(panel, "smoothing_mm").text, ui.seedSpinBox.value) == (
        "Fast",
        "8",
        5,
    )
    result = panel.results.result
    summary = result.summary
    assert (summary["method"], summary["seed"], summary["map_settings"]["smoothing_mm"]) == (panel.logic.method, 5, 8)
    assert facts.distances(facts.placed_under(result.movingToFixed, thorax.inhale_landmarks), before).max() < 1e-6
    offered = {name: button for name, button in panel.results.viewButtons.items() if button.visible}
    assert {"ventilation", "before", "after", "checkerboard", "field", "jacobian", "uncertainty", own} <= set(offered)
    pictures = set()
    for button in offered.values():
        button.click()
        pictures.add(host.views.layers("Green").tobytes())
    assert len(pictures) == len(offered) and not host.user.messages


def test_cancel_a_killed_worker_and_closing_the_scene(host, ready):
    panel, ui, before = ready, ready.ui, facts.everything()
    job = run_until_under_way(host, panel)
    ui.cancelButton.click()
    assert job.process.returncode is not None  # by the time that the click returns
    assert ui.statusLabel.text == "Cancelled." and ui.applyButton.enabled and not host.user.messages
    assert facts.everything() == before

    run_until_under_way(host, panel).process.kill()
    host.wait(panel)
    (message,) = host.user.messages
    assert "stopped from outside or crashed" in message and ui.applyButton.enabled
    assert facts.everything() == before

    job = run_until_under_way(host, panel)
    host.scene.Clear()
    assert job.process.returncode is not None
    host.wait(panel)
    assert ui.statusLabel.text == "Cancelled." and not panel.logic.results() and len(host.user.messages) == 1


def test_a_deleted_mask_is_not_replaced_by_its_neighbour_and_twins_are_told_apart(host, ready, thorax):
    first, second = (addLabelMap(thorax.exhale_lungs, "Lungs") for _ in range(2))
    second.SetName(first.GetName())
    selector = ready.ui.firstMaskSelector
    selector.setCurrentNode(first)
    python_qt.unwrap(selector).findChild(QtWidgets.QComboBox).activated.emit(4)
    assert ready.logic.getParameterNode().GetNodeReference("firstMask") is second
    host.scene.RemoveNode(second)
    assert selector.currentNode() is None


def test_a_sequence_offers_its_frames_or_the_whole_cycle(host, thorax):
    panel = host.open_panel("LungMRFReg")
    ui = panel.ui
    sequence, _ = facts.sequence_of([addVolume(thorax.scan(phase), "Phase") for phase in (0.25, 0.5, 0.0)], range(3))
    sequence.SetAttribute("MultiVolume.FrameLabels", "20,50,90")
    ui.firstSelector.setCurrentNode(sequence)
    assert ui.firstFrameComboBox.currentText == "By lung volume" and not ui.secondRow.visible
    choose(ui.presetComboBox, "Fast")
    host.press(panel, "applyButton")
    result = panel.results.result
    assert (result.fixed.GetName(), result.moving.GetName()) == ("4DCT [90]", "4DCT [50]")
    assert result.movingToFixed.GetNodeReference("spatialRegistrationFixed") is result.fixed

    choose(ui.taskComboBox, "Registration only")
    ui.secondSelector.setCurrentNode(sequence)
    assert "two different frames" in ui.applyHint.text
    choose(ui.secondFrameComboBox, "90")
    assert panel.inputs.request().args == ((sequence, 0), (sequence, 2))

    choose(ui.taskComboBox, "All phases of a 4DCT")
    ui.cycleSelector.setCurrentNode(sequence)
    masks = {name: Segment(thorax.tumour(0.5).voxels, thorax.grid) for name in ("Node", "GTV")}
    ui.contourSelector.setCurrentNode(addSegmentation(masks, "Contours", result.fixed))
    choose(ui.contourSegmentComboBox, "GTV")
    choose(ui.referenceComboBox, "50")
    host.press(panel, "applyButton")
    result = panel.results.result
    assert (result.fixed.GetName()[:9], result.itv.GetName()) == ("4DCT [50]", "ITV of GTV")
    assert host.shown_browsers[-1] is result.browser


def test_joint_hyper_labels_are_smoothed_as_the_engine_smooths_them(host, pair):
    panel = host.open_panel("LungMRFReg")
    panel.state["first"], panel.state["second"] = pair.exhale, pair.inhale
    shown = set()
    for preset, cost, transform in (
        ("paper", "sad", None),
        ("paper", "sad", facts.shift((0, 0, 0))),
        ("default", load_settings("tree").cost, None),
        ("default", "sad", None),
    ):
        for name, value in {
            "preset": preset,
            "setting_cost": cost,
            "transform": transform,
            "map": "hyper-label",
        }.items():
            panel.state[name] = value
        options = {name: value for name, value in panel.inputs.request().keywords.items() if name != "show"}
        assert "smoothing_mm" not in options  # so the engine may still fit it to the subject
        expected = VentilationJob.of("a", "b", **options).map_settings.smoothing_mm
        assert float(setting(panel, "smoothing_mm").text) == expected
        shown.add(expected)
    assert len(shown) == 2


def test_a_declared_option_gets_its_row_and_reaches_the_job(host, monkeypatch):
    declared = Option("Wobble", "How much.", float, "many", unit="mm", default_text="2", name="wobble_mm", default=())
    usual = ReportJob.options()
    monkeypatch.setattr(ReportJob, "options", lambda: [*usual, declared])
    panel = host.open_panel("LungMRFReg")
    rows, edit = panel.plan.rows, panel.ui.wobbleMmEdit
    assert (panel.ui.wobbleMmLabel.text, edit.placeholderText, rows.values([declared])) == ("Wobble (mm):", "2", {})
    edit.text = "1.5, 3"
    assert rows.values([declared]) == {"wobbleMm": [1.5, 3]}
    edit.text = "1,5"
    with pytest.raises(InputError, match="Wobble needs numbers"):
        rows.values([declared])
