"""Lung registration and ventilation by graph cuts on supervoxels."""

import sys
from pathlib import Path

if not Path(__file__).with_name("LungRegLib").is_dir():  # in a checkout, the shared packages are one folder up
    sys.path.append(str(Path(__file__).resolve().parents[1]))

from LungRegLib import Logic, Module, SelfTest
from LungRegLib.Panel import Widget


class LungSupervoxelGC(Module.Module):
    title = "Lung Registration (Supervoxel Graph Cuts)"
    about = (
        "Aligns inhale and exhale lung CT, and turns the motion into a ventilation map. The scan is cut into "
        "supervoxels, graph cuts choose a displacement for each, and a filter guided by the image makes the field "
        "dense without blurring it where the lungs slide."
    )
    citation = (
        "A. Szmul, B. W. Papież, R. Bates, A. Hallack, J. A. Schnabel and V. Grau. Graph cuts-based registration "
        "revisited: a novel approach for lung image registration using supervoxels and image-guided filtering. 2016."
    )


class LungSupervoxelGCLogic(Logic.Logic):
    method = "supervoxel"


class LungSupervoxelGCWidget(Widget.Widget):
    logicClass = LungSupervoxelGCLogic
    introduction = "Lung registration by graph cuts. For research use."


class LungSupervoxelGCTest(SelfTest.SelfTest):
    pass
