"""A fresh Slicer with the extension just installed: `python first_use.py MODULES_FOLDER`."""

import importlib.util
import json
import sys
from pathlib import Path

import numpy as np

from Testing.Host import application


def main(modules):
    host = application.start()
    tree, supervoxel = (host.load_module(modules / f"{name}.py") for name in application.MODULES)
    panels = [host.open_panel(name) for name in application.MODULES]
    stages, offered = set(), panels[0].ui.installRow.visible
    watch = sys.modules["qt"].QTimer()
    watch.connect("timeout()", lambda: stages.add(panels[0].ui.progressBar.format))
    watch.start(20)
    tree.LungMRFRegTest().runTest()
    logic = supervoxel.LungSupervoxelGCLogic()
    logic.register(panels[0].state["first"], panels[0].state["second"], preset="fast")
    facts = {
        "offered": [offered, panels[0].ui.installRow.visible],
        "messages": host.user.messages,
        "stages": sorted(stages),
        "results": [
            (result.summary["method"], result.passed, result.movingOnFixed.GetName()) for result in logic.results()
        ],
        "sources": [sys.modules[name].__file__ for name in ("lungreg", "LungRegLib")],
        "numpy": np.__version__,
        "numba": importlib.util.find_spec("numba") is not None,
    }
    print(json.dumps(facts))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
