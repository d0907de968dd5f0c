"""What Slicer lists of both modules."""

from typing import Any

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

from LungRegLib.Nodes.Transforms import keepInterpolation
from LungRegLib.Views import Screen

_USE = """
<p>Choose two CT scans of one chest and press <b>Apply</b>, or try <b>Load the demo pair</b> first. For a ventilation
map the scans may come in either order: the one with the smaller lungs is taken as exhale. Masks are optional.</p>
<p>Every result is checked without landmarks, and the panel says what failed. Its nodes lie in one folder of the Data
module. <b>Result</b> shows it, and warps contours and dose. <b>Plan</b> finds the functional lung, writes a report and
exports DICOM. <b>Compare</b> sets the map against another, and adds up doses.</p>
<p>For research use. The maps have not been validated against a measured ventilation scan.</p>
"""


class Module(ScriptedLoadableModule):
    title: str
    about: str
    citation: str

    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = self.title
        parent.categories = ["Registration"]
        parent.dependencies = [
            "Colors",
            "Markups",
            "Models",
            "Plots",
            "Segmentations",
            "Sequences",
            "Tables",
            "Transforms",
            "Volumes",
        ]
        parent.contributors = ["The LungRegistration contributors"]
        parent.helpText = f"<p>{self.about}</p>{_USE}"
        parent.acknowledgementText = f"<p>An independent implementation of:</p><p>{self.citation}</p>"

    def setup(self) -> None:
        """Slicer calls this at start-up, so a saved scene loads rightly even if the panel is never opened."""
        keepInterpolation(slicer.mrmlScene)
        Screen.watch(slicer.mrmlScene)
