"""In Slicer: the tutorial by clicks, DICOM through the database, and scenes. An error in Slicer's log fails a test."""

import logging
import re
import sys
import unittest
from pathlib import Path

import numpy as np
import pydicom
import qt
import slicer

from Testing.Application.user import PANEL_WIDTH, User, is_in_view, key, settle

CHECKOUT = Path(__file__).parents[2]
MODULES = "LungMRFReg", "LungSupervoxelGC"
SERIOUS = "Error", "Critical", "Fatal"
SLICERS_OWN = re.compile(
    "per-segment subject hierarchy node cannot be created"  # whenever a scene with several segmentations closes
    "|itkImageSeriesReader|Non uniform sampling"  # when it reads an uneven series
)


def nodes(kind):
    return slicer.util.getNodesByClass(f"vtkMRML{kind}Node")


def layers(view="Green"):
    return slicer.app.layoutManager().sliceWidget(view).mrmlSliceCompositeNode()


def folder_of(node):
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    return hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node))


def on_screen():
    """The nodes that the views show."""
    shown = [layers().GetBackgroundVolumeID(), layers().GetForegroundVolumeID()]
    shown += [view.GetTableNodeID() for view in nodes("TableView")]
    shown += [view.GetPlotChartNodeID() for view in nodes("PlotView")]
    visible = [node for node in (*nodes("Segmentation"), *nodes("Model")) if node.GetDisplayVisibility()]
    shown += [node.GetID() for node in visible if not node.GetHideFromEditors()]
    return list(map(slicer.mrmlScene.GetNodeByID, filter(None, shown)))


class Case(unittest.TestCase):
    user: User

    def setUp(self):
        slicer.mrmlScene.Clear()
        slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
        self.user.messages.clear()
        self.panel = self.user.open(MODULES[0])
        self.ui = self.panel.ui
        self.logged = slicer.app.errorLogModel().rowCount()

    def tearDown(self):
        settle()
        log = slicer.app.errorLogModel()
        entries = [[log.index(row, column).data() for column in (2, 4)] for row in range(self.logged, log.rowCount())]
        self.assertEqual([text for level, text in entries if level in SERIOUS and not SLICERS_OWN.search(text)], [])
        self.assertEqual([text for text in self.user.messages if "install them now?" not in text], [])
        self.assertEqual(list(Path(slicer.app.temporaryPath).glob("LungRegistration-*")), [])

    def ventilation(self, first="CT 50%", second="CT 0%"):
        self.user.choose("presetComboBox", "Fast")
        return self.user.apply(self.user.load(first), self.user.load(second))

    def reopen(self):
        path = self.user.folder / "scene.mrb"
        self.assertTrue(slicer.util.saveScene(str(path)))
        slicer.mrmlScene.Clear()
        slicer.util.loadScene(str(path))
        settle()

    def assert_only_shown(self, result, other):
        self.assertIn(result.folder, map(folder_of, on_screen()))
        self.assertEqual([node.GetName() for node in on_screen() if folder_of(node) == other.folder], [])


class Tutorial(Case):
    def test_an_error_in_the_log_is_noticed(self):
        logging.error("This error is meant.")
        self.assertRaises(AssertionError, self.tearDown)
        self.setUp()

    def test_0_installing_compiles_the_kernels(self):
        if not self.ui.installRow.visible:
            self.skipTest("The engine is installed already. Use --first-use.")
        stages = set()
        self.user.click("Load the demo pair")
        self.assertEqual(self.user.messages[0].count("numba"), 1)
        self.user.click("Apply", wait=False)
        self.user.wait(until=lambda: self.panel.runner.job and stages.add(self.panel.runner.job.stage))
        self.assertEqual([stage for stage in stages if "ompiling" in stage], [])
        self.assertFalse(self.ui.installRow.visible)

    def test_both_modules_from_the_demo_to_the_report(self):
        for module in MODULES:
            panel = self.user.open(module)
            self.user.click("Load the demo pair")
            self.user.click("Apply")
            self.assertTrue(panel.results.result.passed)
            self.user.click("functionalButton")
            pictures = []
            for button in panel.results.viewButtons.values():
                if not button.isHidden():
                    self.user.click(button.text)
                    self.assertRegex(panel.ui.captionLabel.text, r"(?i)\b(yellow|grey|red|blue|black|colour)")
                    slicer.util.forceRenderAllViews()
                    image = slicer.app.layoutManager().sliceWidget("Green").sliceView().grab().toImage()
                    self.assertNotIn(image, pictures, button.text)
                    pictures.append(image)
            self.assertGreater(len(pictures), 8)
            self.user.path = self.user.folder / f"{module} é.html"
            self.user.click("reportButton")
            self.assertRegex(self.user.opened[-1].read_text("utf-8"), "TRE|Landmark")

    def test_compare_add_up_warp_and_save_the_field(self):
        later = self.ventilation(second="CT 30%")
        result = self.user.apply(later.fixed, self.user.load("CT 0%"))
        dose, state = self.user.load_dose(), self.panel.state
        self.user.choose("laterResultSelector", later.name)
        self.user.choose("compare_doseSelector", dose.GetName())
        self.user.click("compareButton")
        self.assertLessEqual({result.comparison, result.doseResponseChart}, set(on_screen()))

        self.user.choose("itemSelector", dose.GetName())
        self.user.choose("toComboBox", result.moving.GetName())
        self.user.click("warpButton")
        self.assertEqual(self.ui.statusLabel.text, 'Made "dose on CT 0%".')
        self.user.path = self.user.folder / "dvf.nrrd"
        self.user.click("fieldButton")
        self.assertTrue(self.user.path.is_file())

        state["accumulate_on"] = state["dose1_ct"] = state["dose2_ct"] = result.fixed
        state["dose1_dose"] = state["dose2_dose"] = dose
        state["dose2_weight"] = "0.5"
        self.user.click("accumulateButton")
        summed = self.panel.results.result
        self.assert_only_shown(summed, result)
        highest = [slicer.util.arrayFromVolume(node).max() for node in (summed.summedDose, dose)]
        self.assertAlmostEqual(highest[0] / highest[1], 1.5, delta=0.03)

    def test_the_self_tests(self):
        for module in MODULES:
            self.user.open(module)
            test = getattr(sys.modules[module], f"{module}Test")()
            test.delayDisplay = lambda *_: None
            test.runTest()

    def test_the_console_examples(self):
        console = {"slicer": slicer}
        for example in re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/slicer.md").read_text("utf-8"), re.DOTALL):
            exec(example, console)
        settle()
        self.assertIs(self.ui.resultSelector.currentNode(), console["result"].node)

    def test_cancel_is_in_view_from_any_step_and_leaves_nothing(self):
        self.ventilation()
        before = set(slicer.mrmlScene.GetNodes())
        self.user.click("functionalButton", wait=False)
        job = self.panel.runner.job
        self.user.reveal(self.ui.namePatientCheckBox)
        self.assertTrue(is_in_view(self.ui.progressBar) and is_in_view(self.ui.cancelButton))
        self.user.click("Cancel")
        self.assertIsNotNone(job.process.returncode)
        self.assertEqual((self.ui.statusLabel.text, set(slicer.mrmlScene.GetNodes())), ("Cancelled.", before))

    def test_phases_play_and_are_on_the_axis(self):
        phases = [self.user.load(name) for name in ("CT 50%", "CT 0%", "CT 30%")]
        self.panel.state["task"], self.panel.state["phases"], self.panel.state["preset"] = "phases", phases, "fast"
        self.user.click("Apply")
        result = self.panel.results.result
        series = result.curveChart.GetPlotSeriesNode()
        self.assertEqual(folder_of(series), result.folder)
        self.assertEqual(slicer.util.arrayFromTableColumn(result.curve, series.GetXColumnName()).tolist(), [0, 30, 50])

    def test_frames_keep_their_patient(self):
        phases = [self.user.load(name) for name in ("CT 50%", "CT 0%")]
        cycle = self.panel.logic.phases(phases, preset="fast")
        frame = cycle.browser.GetSequenceNode(cycle.playingScan), 1
        result = self.panel.logic.register(frame, self.user.load("Stranger"), preset="fast")
        self.assertIn("One patient", [check["name"] for check in result.checks if check["status"] == "fail"])


class Panel(Case):
    def test_it_fits_a_small_screen_after_a_good_and_a_failed_result(self):
        for second, status in (("CT 0%", r"s\.$"), ("Stranger", "failed")):
            self.ventilation(second=second)
            self.assertRegex(self.ui.statusLabel.text, status)
            self.assertLessEqual(slicer.util.findChild(self.user.window, "PanelDockWidget").width, PANEL_WIDTH)
            for section in slicer.util.findChildren(self.panel.parent, className="ctkCollapsibleButton"):
                section.collapsed = False
            for tab in range(self.ui.stepTabs.count):
                self.ui.stepTabs.currentIndex = tab
                settle()
                self.assertTrue(all(map(is_in_view, (self.ui.verdictLabel, self.ui.statusLabel, self.ui.stepTabs))))
                (area,) = slicer.util.findChildren(self.ui.stepTabs.currentWidget(), className="QScrollArea")
                self.assertLessEqual(area.widget().width, area.viewport().width)
                for label in slicer.util.findChildren(self.panel.parent, className="QLabel"):
                    if label.visible and label.wordWrap:
                        self.assertGreaterEqual(label.height, label.heightForWidth(label.width), label.name)
            for section in slicer.util.findChildren(self.panel.parent, className="ctkCollapsibleButton"):
                section.collapsed = True

    def test_up_on_the_default_threshold_adds_one(self):
        self.ventilation()
        key(self.user.reveal(self.ui.thresholdSpinBox), qt.Qt.Key_Up)
        self.assertEqual(self.ui.thresholdSpinBox.value, 26)

    def test_the_demos_landmarks_stay_with_the_demo(self):
        self.user.click("Load the demo pair")
        self.ventilation()
        self.assertIsNone(self.ui.fixedPointsSelector.currentNode())

    def test_our_maps_are_not_offered_as_scans(self):
        self.ventilation()
        self.assertEqual([node.GetName() for node in self.offered(self.ui.firstSelector)], ["CT 50%", "CT 0%"])

    def offered(self, selector):
        return [selector.nodeFromIndex(n) for n in range(selector.nodeCount())]


class Views(Case):
    def test_they_follow_the_chosen_result(self):
        good = self.ventilation()
        self.panel.state["planningCT"], self.panel.state["dose"] = good.fixed, self.user.load_dose()
        self.user.click("functionalButton")
        self.assertIn(good.histogramChart, on_screen())
        failed = self.user.apply(good.fixed, self.user.load("Stranger"))
        self.assert_only_shown(failed, good)
        self.assertIsNone(self.ui.doseSelector.currentNode())
        self.assertEqual(slicer.app.layoutManager().layout, slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
        self.user.choose("resultSelector", good.name)
        self.assert_only_shown(good, failed)
        self.user.click("Plan")
        self.assertIn(good.name, good.histogramChart.GetTitle())

    def test_other_data_is_not_added_or_painted_on(self):
        result = self.ventilation()
        for view in ("After", "Ventilation"):
            self.user.click(view)
            self.user.load("Stranger")
            self.assertEqual(layers().GetCompositing(), layers().Alpha)
            self.assertNotIn(result.folder, map(folder_of, on_screen()))

    def test_dicom_gets_a_lung_window(self):
        self.assertLess(self.ventilation().fixed.GetDisplayNode().GetWindowLevelMin(), -900)

    def test_the_3d_view_shows_the_map_and_the_legend_stands_aside(self):
        result = self.ventilation()
        (lungs,) = (node for node in on_screen() if node.IsA("vtkMRMLModelNode"))
        self.assertIs(lungs.GetDisplayNode().GetColorNode(), result.ventilation.GetDisplayNode().GetColorNode())
        (legend,) = nodes("ColorLegendDisplay")
        self.assertFalse(legend.IsDisplayableInView("vtkMRMLSliceNodeGreen"))


class Dicom(Case):
    def test_uneven_slices_keep_their_identity(self):
        result = self.ventilation()
        for name in ("Rounded", "Uneven"):
            ct = self.user.load(name)
            self.assertIsNotNone(ct.GetParentTransformNode(), "Slicer gave it no acquisition transform.")
            self.panel.logic.export(result, self.user.folder / f"out {name}", planningCT=ct)
            structures = pydicom.dcmread(self.user.folder / f"out {name}" / "functional_lung.dcm")
            referred = {part.value for part in structures.iterall() if part.keyword == "ReferencedSOPInstanceUID"}
            self.assertLessEqual(set(ct.GetAttribute("DICOM.instanceUIDs").split()), referred)
            with self.assertRaisesRegex(ValueError, "another frame of reference"):
                self.panel.logic.functionalLung(result, planningCT=ct, dose=self.user.load_dose("foreign dose.dcm"))

    def test_export_by_its_button(self):
        result = self.ventilation()
        self.user.choose("planningCTSelector", result.fixed.GetName())
        self.user.path = self.user.folder / "out"
        self.user.path.mkdir()
        self.user.click("exportButton")
        self.assertTrue((self.user.path / "LungRegistration" / "registration.dcm").is_file())


class Scenes(Case):
    def test_loading_with_the_panel_open_restores_it(self):
        result = self.ventilation()
        self.user.choose("planningCTSelector", "CT 0%")
        name, voxels = result.name, slicer.util.arrayFromVolume(result.ventilation).copy()
        self.reopen()
        selectors = (getattr(self.ui, f"{part}Selector") for part in ("first", "second", "planningCT", "result"))
        chosen = [selector.currentNode() and selector.currentNode().GetName() for selector in selectors]
        self.assertEqual(chosen, ["CT 50%", "CT 0%", "CT 0%", name])
        self.assertTrue(np.array_equal(slicer.util.arrayFromVolume(self.panel.results.result.ventilation), voxels))

    def test_a_scene_of_release_0_1_opens_whole(self):
        slicer.util.loadScene(str(CHECKOUT / "Testing" / "Stored" / "0.1.0.mrb"))
        settle()
        result, state = self.panel.results.result, self.panel.state
        self.assertEqual(
            (state["first"], state["planningCT"], state["segments"]), (result.fixed, result.fixed, "thirds")
        )
        for button in self.panel.results.viewButtons.values():
            if not button.isHidden():
                self.user.click(button.text)
        self.user.click("functionalButton")
        self.assertRegex(self.ui.statusLabel.text, "^Done")


class Outcome(unittest.TextTestResult):
    """Says at once why a test failed, since the whole run takes minutes."""

    def addFailure(self, test, error):
        super().addFailure(test, error)
        self.stream.writeln(self.failures[-1][1])

    def addError(self, test, error):
        super().addError(test, error)
        self.stream.writeln(self.errors[-1][1])

    def printErrors(self):
        self.stream.writeln("\n".join(f"Failed: {test}" for test, _ in self.failures + self.errors))


def main(folder, *names):
    Case.user = User(folder)
    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{name}*" for name in names] or None
    suite = unittest.TestSuite(map(loader.loadTestsFromTestCase, (Tutorial, Panel, Views, Dicom, Scenes)))
    outcome = unittest.TextTestRunner(sys.__stdout__, verbosity=2, resultclass=Outcome).run(suite)
    return int(not (outcome.wasSuccessful() and outcome.testsRun))
