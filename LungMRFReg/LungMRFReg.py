"""Lung registration and ventilation by a Markov random field on a minimum spanning tree."""

import sys
from pathlib import Path

if not Path(__file__).with_name("LungRegLib").is_dir():  # in a checkout, the shared packages are one folder up
    sys.path.append(str(Path(__file__).resolve().parents[1]))

from LungRegLib import Logic, Module, SelfTest
from LungRegLib.Panel import Widget


class LungMRFReg(Module.Module):
    title = "Lung Registration (Tree MRF)"
    about = (
        "Aligns inhale and exhale lung CT, and turns the motion into a ventilation map. Thousands of displacements are "
        "tried at every control point, and the best smooth choice is found exactly on a tree that follows the anatomy, "
        "so the lungs may slide along the ribs. Start with this module."
    )
    citation = (
        "M. P. Heinrich, M. Jenkinson, M. Brady and J. A. Schnabel. MRF-based deformable registration and ventilation "
        "estimation of lung CT. <i>IEEE Transactions on Medical Imaging</i> 32(7):1239–1248, 2013."
    )


class LungMRFRegLogic(Logic.Logic):
    method = "tree"


class LungMRFRegWidget(Widget.Widget):
    logicClass = LungMRFRegLogic
    introduction = "Lung registration on a tree. For research use."


class LungMRFRegTest(SelfTest.SelfTest):
    pass
