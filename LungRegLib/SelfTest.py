"""What "Reload and Test" runs: the panel, from the demo pair to every view. It clears nothing from the scene."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest


class SelfTest(ScriptedLoadableModuleTest):
    def runTest(self, **_: Any) -> None:
        self.test_panel()

    def test_panel(self) -> None:
        panel = slicer.util.getModuleWidget(type(self).__name__.removesuffix("Test"))
        state, earlier = panel.state, len(panel.logic.results())
        self._press(panel, panel.ui.demoButton, "Generating the demo pair")
        state["task"], state["preset"] = "ventilation", "fast"

        panel.ui.applyButton.click()
        self.assertIsNotNone(panel.runner.job, panel.ui.applyHint.text)
        panel.ui.cancelButton.click()
        self.assertEqual(len(panel.logic.results()), earlier)

        self._press(panel, panel.ui.applyButton, "Making a ventilation map")
        state["preset"] = "default"
        self.assertEqual(len(panel.logic.results()), earlier + 1, panel.ui.statusLabel.text)
        result = panel.results.result
        self.assertTrue(result.passed, panel.ui.failuresLabel.text)

        exhale, inhale = (
            slicer.util.arrayFromMarkupsControlPoints(state[name]) for name in ("fixedPoints", "movingPoints")
        )
        moved = np.array(
            [result.movingToFixed.GetTransformToParent().TransformPoint(point) for point in inhale.tolist()]
        )
        error = np.linalg.norm(moved - exhale, axis=1).mean()
        self.assertLess(error, 1.0)

        self._press(panel, panel.ui.functionalButton, "Finding the functional lung")
        self.assertIsNotNone(result.regions, panel.ui.statusLabel.text)
        with tempfile.TemporaryDirectory() as folder:
            self.assertTrue(panel.logic.report(result, Path(folder, "report.html")).passed)
        for button in reversed(panel.results.viewButtons.values()):
            if not button.isHidden():
                self._press(panel, button, f"Showing {button.text}")
        self.delayDisplay(f"Test passed. The mean TRE is {error:.2f} mm.")

    def _press(self, panel: Any, button: Any, message: str) -> None:
        self.delayDisplay(message)
        self.assertTrue(button.enabled, message)
        button.click()
        while panel.runner.job:
            slicer.app.processEvents()
            time.sleep(0.01)
